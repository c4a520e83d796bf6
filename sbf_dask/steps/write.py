"""Writing reads by their fate. This is the only step that copies their text."""

import os
import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from sbf_dask.backends.interface import Backend
from sbf_dask.backends.sums import Fate
from sbf_dask.backends.titles import Titles
from sbf_dask.engine.run import Context
from sbf_dask.errors import InputError, UsageError
from sbf_dask.outputs.reads import Encoded, ReadFile, format_named, takes_bam
from sbf_dask.pipeline.batch import Batch
from sbf_dask.pipeline.spans import Spans
from sbf_dask.pipeline.step import Collector, Sample, Step, Workplace
from sbf_dask.reads.chunk import Array, Format
from sbf_dask.reads.first_reads import begin_as_mates, first_reads_of
from sbf_dask.reads.folders import SEQUENCE_ENDING
from sbf_dask.storage.atomic import Target, is_stream
from sbf_dask.storage.compression import compression_of
from sbf_dask.system.queues import WorkBehind

COMPRESSIONS = {"gzip": ".gz", "zstd": ".zst", "none": None}

_CHUNKS_BEHIND = 2
_SINGLE_READS = 2  # the place of their file after those of the mates
_OTHER_ENDING = re.compile(r"\.(gzip|bgzf|zstd|bzip2|lzma|lz4|7z|tar|tgz|parquet)$", re.IGNORECASE)


class Form(NamedTuple):
    """How one file is written."""

    is_bam: bool
    compression: str | None


_BAM = Form(True, ".gz")


@dataclass(frozen=True)
class ReadOutput(ABC):
    """Where the reads of some fates go: to one file, or to one for each mate."""

    fates: tuple[Fate, ...]

    @abstractmethod
    def targets(self, sample: Sample) -> Sequence[Target]: ...

    @abstractmethod
    def forms(self, batch: Batch) -> Sequence[Form]:
        """Return a form for each file that the sample's pairs would go to."""


@dataclass(frozen=True)
class NamedReads(ReadOutput):
    files: tuple[Target, ...]

    def targets(self, sample: Sample) -> Sequence[Target]:
        """Two files of mates have no place for the single reads that aligned input may have."""
        if len(self.files) == 1 or not sample.reads.was_aligned or is_stream(self.files[0]):
            return self.files
        return *self.files, self.file_of_single_reads

    @property
    def file_of_single_reads(self) -> str:
        name = os.fspath(self.files[0])
        ending = SEQUENCE_ENDING.search(name)
        stem = name[: ending.start()] if ending else name.removesuffix(compression_of(name) or "")
        return f"{stem}.single{name[len(stem) :]}"

    def forms(self, batch: Batch) -> Sequence[Form]:
        return [
            _BAM
            if batch.chunks[0].bam and takes_bam(file) is not False
            else Form(False, compression_of(file))
            for file in self.files
        ]


@dataclass(frozen=True)
class ReadsInFolder(ReadOutput):
    """BAM stays BAM, with its pairs in one file."""

    folder: Path = field(repr=False)
    kind: str
    compression: str | None

    def targets(self, sample: Sample) -> Sequence[Target]:
        stem, reads = f"{sample.name}.{self.kind}", sample.reads
        if reads.is_bam:
            return [self.folder / f"{stem}.bam"]
        ending = f".{reads.format or format_named(reads.sources[0].name) or 'fastq'}"
        mates = ("_1", "_2") if reads.paired else ("",)
        return [self.folder / f"{stem}{mate}{ending}{self.compression or ''}" for mate in mates]

    def forms(self, batch: Batch) -> Sequence[Form]:
        files = 2 if batch.is_foreseen else 1
        return [_BAM] if batch.chunks[0].bam else [Form(False, self.compression)] * files


class _Untitled(NamedTuple):
    """Records that wait for their numbers, which depend on the chunks before.

    They are on the device, unless they have come from another process.
    """

    encoded: Encoded  # still without its pieces
    spans: Spans
    places: Array  # from 0, among the reads or pairs that the chunk writes anywhere
    compression: str | None
    is_on_host: bool


class WrittenReads(NamedTuple):
    # For each output, by its file: of all reads; or of first mates, second mates and single reads.
    files: list[dict[int, Encoded | _Untitled]]
    count: int  # type: ignore[assignment]  # of the reads or pairs that are renamed
    format: Format | None  # of the text, if the chunk has records
    paired: bool
    was_aligned: bool


@dataclass(frozen=True)
class WriteReads(Step[WrittenReads]):
    """If it renames, it leaves for a report whether each read or pair has got a number."""

    key = "write"
    writes_reads = True

    outputs: tuple[ReadOutput, ...]
    rename: bool = False

    def __call__(self, batch: Batch, context: Context) -> WrittenReads:
        backend, xp, mates = batch.backend, batch.backend.xp, batch.mates
        headers = tuple(chunk.bam.header for chunk in batch.chunks if chunk.bam)
        fates = [fate for output in self.outputs for fate in output.fates]
        renamed = backend.find_fates(batch.fate, fates, mates) if self.rename else ()
        if self.rename and batch.is_reported and len(batch.fate):
            batch.findings[self.key] = np.isin(backend.download(batch.fate)[::mates], fates)

        def share(form: Form, mate: int | None, rows: Array) -> Encoded | _Untitled:
            spans = batch.spans(form.is_bam, mate).take(rows)
            own_headers = headers if form.is_bam else ()
            if not self.rename or not len(rows):
                return spans.encode(backend, form.compression, own_headers)
            spans, owed = spans.ending_as_stored(backend)
            own_places = xp.searchsorted(renamed, rows // mates if mate is None else rows)
            if context.is_remote:
                spans, own_places = spans.on_host(backend), backend.download(own_places)
            encoded = Encoded([], owed, own_headers)
            return _Untitled(encoded, spans, own_places, form.compression, context.is_remote)

        files = []
        for output in self.outputs:
            forms = output.forms(batch)
            if len(forms) == 1 or not batch.paired:
                file = 0 if len(forms) == 1 else _SINGLE_READS
                rows = backend.find_fates(batch.fate, output.fates, 1)
                files.append({file: share(forms[0], None, rows)})
            else:
                rows = backend.find_fates(batch.fate, output.fates, mates)
                files.append({mate: share(forms[mate], mate, rows) for mate in range(mates)})
        return WrittenReads(
            files,
            len(renamed),
            format=batch.chunks[0].format if len(batch.fate) else None,
            paired=batch.paired,
            was_aligned=any(header.was_aligned for header in headers),
        )

    def targets(self, sample: Sample) -> Sequence[Target]:
        return [target for output in self.outputs for target in output.targets(sample)]

    def check(self, sample: Sample, others: Sequence[Target]) -> None:
        for output in self.outputs:
            if isinstance(output, NamedReads):
                for target in output.files:
                    _check_name_fits(target, sample)
                    _check_not_the_mates(target, sample)
                _check_no_single_reads_stay(output, others)

    def collector(self, place: Workplace) -> Collector[WrittenReads]:
        return _Files(self, place)


def title_prefix(sample: str) -> str:
    return f"{sample.replace(' ', '_')}_"


def _check_name_fits(target: Target, sample: Sample) -> None:
    reads, name = sample.reads, os.fspath(target)
    if other := _OTHER_ENDING.search(name):
        raise UsageError(
            f"{name}: sbf-dask does not write {other[0]}; to compress reads, end the name in .gz, "
            ".zst, .bz2 or .xz"
        )
    if not takes_bam(name):
        if (named := format_named(name)) and reads.format not in (None, named):
            raise UsageError(
                f"{name}: the reads are {str(reads.format).upper()}, and are not converted; give "
                "the output a name that says so"
            )
        return
    for source in reads.sources:
        if source.file and source.file.size and not source.header:
            raise UsageError(
                f"{name}: sbf-dask does not write bam unless it reads BAM, and {source.name} is "
                "not; use another ending, and `samtools import` for BAM"
            )
    if any(source.file is None for lane in reads.lanes[1:] for source in lane):
        raise UsageError(
            f"{name}: its header must have the lines of every input, so only the first lane can "
            "be a pipe"
        )


def _check_not_the_mates(target: Target, sample: Sample) -> None:
    """In `--unmatched R1 R2`, a forgotten name has made R1 the output."""
    source = sample.reads.sources[0]
    if sample.reads.paired or source.file is None or is_stream(target):
        return
    mates = first_reads_of(os.fspath(target))
    if mates and begin_as_mates(mates, first_reads_of(source.file.path) or []):
        raise UsageError(
            f"{target}: this output holds the mates of {source.name}; check the order of the "
            "arguments, or remove the file if it is to be replaced"
        )


def _check_no_single_reads_stay(output: NamedReads, used: Sequence[Target]) -> None:
    """Those of an earlier run on aligned input would pass for a part of the new outputs."""
    earlier = output.file_of_single_reads
    if not (os.path.isfile(output.files[0]) and first_reads_of(earlier)):
        return
    if os.path.realpath(earlier) not in map(os.path.realpath, used):
        raise UsageError(
            f"{earlier}: these reads of an earlier run would stay beside the new "
            f"{output.files[0]}; move or remove the file"
        )


class _Files(Collector[WrittenReads]):
    """Each file has a thread, since one core cannot write as fast as a GPU deflates."""

    def __init__(self, step: WriteReads, place: Workplace) -> None:
        self._place = place
        self._numbered = 0  # reads or pairs
        self._pairings: set[bool] = set()  # of the chunks that have been written as text
        headers = None if step.rename else place.sample.reads.headers
        self._outputs = [
            [
                # A write to a pipe may never return, so an interrupt must be able to reach it.
                (
                    ReadFile(place.drafts.open(target), target, headers),
                    WorkBehind(0 if is_stream(target) else _CHUNKS_BEHIND),
                )
                for target in output.targets(place.sample)
            ]
            for output in step.outputs
        ]
        self._files = [each for output in self._outputs for each in output]

    def add(self, share: WrittenReads, /) -> None:
        for output, parts in zip(self._outputs, share.files, strict=True):
            for number, part in parts.items():
                if not self._has_room(share, part, files=len(output), number=number):
                    continue
                file, thread = output[number]
                file.check_format(share.format)
                if isinstance(part, Encoded):
                    thread.submit(partial(file.add, part))
                else:
                    backend, before = self._place.backend(), self._numbered
                    thread.submit(
                        partial(self._add_renamed, backend, file, part, before, share.count)
                    )
        self._numbered += share.count

    def _has_room(
        self, share: WrittenReads, part: Encoded | _Untitled, *, files: int, number: int
    ) -> bool:
        """Refuse single reads that a reader of the output would pair by their position."""
        name, encoded = self._place.sample.name, part if isinstance(part, Encoded) else part.encoded
        if isinstance(part, Encoded) and not part.pieces:
            return number < files
        if number >= files:
            raise InputError(
                f"sample {name} has single reads, which have no place in two files of mates; "
                f"name one {'' if share.was_aligned else 'BAM '}output for them all"
            )
        if number == _SINGLE_READS:
            self._place.warnings.append(
                f"sample {name} has reads with no mate, which are in the file named with .single"
            )
        if not (encoded.headers or share.was_aligned):
            self._pairings.add(share.paired)
        if len(self._pairings) > 1:
            raise InputError(
                f"sample {name} has pairs and single reads, which one file of text cannot tell "
                "apart; screen them one by one or, if they are BAM, write BAM"
            )
        return True

    def _add_renamed(
        self, backend: Backend, file: ReadFile, part: _Untitled, before: int, count: int
    ) -> None:
        name = self._place.sample.name
        arrays: Sequence[np.ndarray] = (*part.spans[:3], part.places)
        with backend.slot():
            text, starts, stops, places = map(backend.upload, arrays) if part.is_on_host else arrays
            titles = Titles(
                prefix=title_prefix(self._place.name).encode(),
                first=before + 1,
                places=places,
                last=before + count,
                is_bam=bool(part.encoded.headers),
            )
            if (renamed := backend.rename(text, starts, stops, titles)) is None:
                raise InputError(
                    f"sample {name}: a BAM record has damaged tags, so it cannot be renamed; "
                    "get a fresh copy of the file"
                )
            pieces = backend.encode(*renamed, part.compression)
        file.add(part.encoded._replace(pieces=pieces))

    def finish(self) -> None:
        for file, thread in self._files:
            thread.finish()
            file.finish()

    def close(self) -> None:
        for _, thread in self._files:
            thread.close()
