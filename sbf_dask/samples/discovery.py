"""Which lanes make up each sample of a folder.

Lanes are joined only if their names differ in nothing but lane and batch marks, or if their folder
plainly names the one sample that they belong to. No read is counted twice, or left out in silence.
Whatever has two readings is refused.
"""

import logging
import os
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from sbf_dask.errors import InputError
from sbf_dask.reads.folders import files_of, in_counting_order, some_of
from sbf_dask.reads.inputs import Source
from sbf_dask.samples import spellings
from sbf_dask.samples.earlier import without_our_outputs
from sbf_dask.samples.joining import (
    check_joined,
    labels_of,
    may_be_one,
    refusal,
    series_of,
    words_of,
)
from sbf_dask.samples.lanes import Lane, lanes_of
from sbf_dask.samples.names import valid_name
from sbf_dask.samples.sheet import SampleFiles
from sbf_dask.urls import unescaped

logger = logging.getLogger(__name__)


class _Named(NamedTuple):
    name: str  # of its sample
    key: tuple[str, str]  # lanes of one name must share it, or could be two samples
    lane: Lane


def find_samples(
    root: str,
    skipped: Collection[str] = (),
    check_names: bool = True,
    reference: Source | None = None,
) -> list[SampleFiles]:
    """The samples in a sequencer's output, in the order of their names."""
    paths = _without_failed_reads(without_our_outputs(files_of(root, skipped)))
    if isinstance(reference, str | os.PathLike):  # which a provider may send with its CRAM
        genome = os.path.realpath(reference)
        paths = [path for path in paths if os.path.realpath(path) != genome] or paths
    by_name: dict[str, list[_Named]] = defaultdict(list)
    for each in _named(root, lanes_of(paths, check_names)):
        by_name[each.name.casefold()].append(each)
    samples: list[SampleFiles] = []
    for key in sorted(by_name, key=in_counting_order):
        first, *others = by_name[key]
        for other in others:
            if other[:2] != first[:2]:
                pair = first.lane, other.lane
                raise refusal(*pair, f"could be one sample, {first.name}, or two")
        lanes = [each.lane for each in by_name[key]]
        check_joined(lanes)
        pairs, singles = _by_pairing(lanes)
        if pairs and (bams := [lane for lane in singles if spellings.BAM.search(lane.path)]):
            raise refusal(pairs[0], bams[0], "may hold the same reads")
        name = f"{first.name}_unpaired" if pairs else first.name
        if pairs:
            samples.append(_sample(first.name, pairs))
        if pairs and singles and name.casefold() in by_name:
            raise refusal(singles[0], by_name[name.casefold()][0].lane, f"would both be {name}")
        if singles:
            samples.append(_sample(name, singles))
    return samples


def lanes_of_one_sample(source: str, is_meant: bool, check_names: bool = True) -> list[Lane]:
    """A folder's or pattern's. Unless it `is_meant` to join them, they must be one sample's."""
    lanes = lanes_of(without_our_outputs(files_of(source)), check_names)
    if not (is_meant or _are_batches(source, lanes) or _is_named_by(source, lanes)):
        first, *others = _named(source, lanes)
        if other := next((each for each in others if each[:2] != first[:2]), None):
            raise InputError(
                f"{source} seems to hold several samples, as in {first.lane.path} and "
                f"{other.lane.path}. Give it to --samples to keep them apart. To join them, give "
                "a pattern in quotes, or list them under one name in a sheet"
            )
    check_joined(lanes, is_meant)
    pairs, singles = _by_pairing(lanes)
    if pairs and singles:
        raise refusal(
            pairs[0], singles[0], "are pairs and single reads, which --samples keeps apart"
        )
    return lanes


def _sample(name: str, lanes: Sequence[Lane]) -> SampleFiles:
    sides = zip(*(lane.files for lane in lanes), strict=True)
    return SampleFiles(name, *(tuple(file.path for file in side) for side in sides))


def _without_failed_reads(paths: list[str]) -> list[str]:
    """PacBio puts failed reads and controls, and the barcodes' sequences, beside its good reads."""
    cells = {os.path.dirname(os.path.dirname(path)) for path in paths if "hifi_reads" in path}
    folders = {os.path.join(cell, name) for cell in cells for name in ("fail_reads", "metadata")}
    left_out = {
        path
        for path in paths
        if os.path.dirname(path) in folders or (cells and ".fail_reads." in path)
    }
    if left_out:
        logger.warning("leaving out PacBio's failed reads and metadata: %s", some_of(left_out))
    return [path for path in paths if path not in left_out]


def _named(root: str, lanes: Sequence[Lane]) -> Iterator[_Named]:
    by_folder: dict[str, list[Lane]] = defaultdict(list)
    for lane in lanes:
        by_folder[lane.folder].append(lane)
    stems = Counter(lane.stem for lane in lanes)
    has_barcodes = any(_name_of(folder).startswith("barcode") for folder in by_folder)
    for folder, found in by_folder.items():
        is_below = os.path.relpath(folder, root) != os.curdir
        if _is_of_barcode(folder, found, is_below=is_below, has_barcodes=has_barcodes) or (
            is_below and _is_of_one_sample(folder, found)
        ):
            yield from (_Named(_valid(_name_of(folder)), (folder, ""), lane) for lane in found)
            continue
        _check_plain_names(found, is_below)
        is_one_series = len({*map(series_of, found)}) == 1
        for lane in found:
            name = _own_name(lane, is_one_series) or spellings.FULL_LANE.sub("", lane.stem)
            # BaseSpace has a folder for each lane, and SRA's `x` goes with `x_1` and `x_2`.
            is_anywhere = stems[lane.stem] == 1 and spellings.ILLUMINA_SAMPLE.match(lane.stem)
            key = "" if is_anywhere else folder, series_of(lane).rstrip("._-*")
            yield _Named(_valid(name), key, lane)


def _own_name(lane: Lane, is_one_series: bool = True) -> str | None:
    """The sample that a lane's name tells of, if it has a form that does."""
    if "*" in lane.stem:
        start, read = lane.stem.partition("*")[0], lane.files[0].read
        is_illumina = read and read.start("read") >= len(start)  # unlike `WT_R1.L1.read*`
        end = spellings.ILLUMINA_END if is_illumina else spellings.LANE
        return end.sub("", start) or _name_of(lane.folder)
    if barcode := spellings.BARCODE.search(lane.stem):
        return barcode[0]
    if batch := spellings.NANOPORE_BATCH.fullmatch(lane.stem):
        is_of_run = spellings.NANOPORE_FOLDER.fullmatch(_name_of(lane.folder))
        folder = f"{lane.folder}/.." if is_of_run else lane.folder
        return batch["alias"] if batch["alias"] and not is_one_series else _name_of(folder)
    return lane.stem if spellings.WHOLE_NAME.match(lane.stem) else None


def _is_of_barcode(
    folder: str, lanes: Sequence[Lane], *, is_below: bool, has_barcodes: bool
) -> bool:
    """MinKNOW and Dorado name a folder for a barcode, or for its alias."""
    is_barcode = has_barcodes and spellings.BARCODE.fullmatch(_name_of(folder))
    is_alias = (
        is_below
        and spellings.NANOPORE_FOLDER.fullmatch(_name_of(f"{folder}/.."))
        and (len({*map(series_of, lanes)}) == 1 or any(lane.is_nanopore for lane in lanes))
    )
    names = {_own_name(lane) for lane in lanes if "*" in lane.stem}
    return bool(is_barcode or is_alias) and len(names) < 2 and may_be_one(lanes)


def _is_of_one_sample(folder: str, lanes: Sequence[Lane]) -> bool:
    """Its name starts those of its files; or theirs tell of no sample, and are one series."""
    if _is_named_by(folder, lanes):
        return True
    is_whole = spellings.WHOLE_NAME.match(lanes[0].stem)
    if (_own_name(lanes[0]) and not is_whole) or len({*map(series_of, lanes)}) > 1:
        return False
    is_plain = not is_whole and (len(lanes) == 1 or spellings.BATCH.search(lanes[0].stem))
    is_of_run = spellings.RUN_FOLDER.fullmatch(_name_of(folder))
    return bool(is_plain or not is_of_run) and _may_count_batches(lanes) and may_be_one(lanes)


def _may_count_batches(lanes: Sequence[Lane]) -> bool:
    """Bare numbers count batches if they are small or begin at 1, as a laboratory's seldom do."""
    stems = {spellings.BATCH.sub("#", lane.stem) for lane in lanes}
    are_small = len(stems) == 1 or all(map(spellings.SMALL_NUMBER.search, stems))
    return are_small or lanes[0].is_nanopore or any(map(spellings.FIRST_BATCH.search, stems))


def _is_named_by(folder: str, lanes: Sequence[Lane]) -> bool:
    """A provider starts the name of each file with that of its sample's folder.

    So does a laboratory with a project or a date. The files of one sample then differ only in
    lanes or batches, or else each tells where it was sequenced.
    """
    name = _name_of(folder)
    starts = tuple(name + mark for mark in "._-")
    if spellings.RUN_FOLDER.fullmatch(name):
        return False
    rests = [spellings.ORPHANS.sub("", lane.stem).removeprefix(name) for lane in lanes]
    marks = spellings.BATCH, spellings.SEQUENCING, spellings.ORPHANS
    are_placed = all(
        not words_of(rest) or any(mark.search(lane.stem.removeprefix(name)) for mark in marks)
        for lane, rest in zip(lanes, rests, strict=True)
    )
    return (
        all(f"{lane.stem}.".startswith(starts) for lane in lanes)
        and (are_placed or len({*map(words_of, rests)}) == 1)
        and len({(*spellings.ORDINARY_WORD.findall(rest),) for rest in rests} - {()}) < 2
        and may_be_one(lanes)
    )


def _are_batches(root: str, lanes: Sequence[Lane]) -> bool:
    places = (os.path.relpath(folder, root) for folder in {lane.folder for lane in lanes})
    stems = {spellings.BATCH.sub("#", lane.stem) for lane in lanes}
    if spellings.FIRST_BATCH.search(lanes[0].stem):
        stems = {spellings.LOOSE_BATCH.sub("#", stem) for stem in stems}
    folders = {spellings.BATCH.sub("#", place) for place in places}
    return len(folders) == len(stems) == 1 and may_be_one(lanes)


def _check_plain_names(lanes: Sequence[Lane], is_below: bool) -> None:
    """Each file whose name has no known form is a sample, unless they could be parts of one."""
    plain = [lane for lane in lanes if not _own_name(lane)]
    if is_below and len(plain) == len(lanes) > 1 and len({*map(labels_of, plain)}) < len(plain):
        problem = "could be one sample or several; given to --samples, their folder is several"
        raise refusal(plain[0], plain[1], problem)
    firsts: dict[str, Lane] = {}
    for lane in plain:
        is_early = re.search(r"[._][0-4]$", lane.stem) and not spellings.ORPHANS.search(lane.stem)
        if is_early and (first := firsts.setdefault(series_of(lane), lane)) is not lane:
            raise refusal(first, lane, "could be two samples, or parts of one")


def _by_pairing(lanes: Sequence[Lane]) -> tuple[list[Lane], list[Lane]]:
    pairs = [lane for lane in lanes if lane.is_paired]
    return pairs, [lane for lane in lanes if not lane.is_paired]


def _name_of(folder: str) -> str:
    return os.path.basename(os.path.abspath(unescaped(folder)))


def _valid(name: str) -> str:
    return valid_name(unicodedata.normalize("NFC", name))
