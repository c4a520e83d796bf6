"""Many small files as few chunks, so that no task is spent on a handful of reads.

Files that are unusual in any way, or damaged, are read one by one instead. So a bundle changes no
result and no message of damage. A warning that all its files deserve, as of protein, names the
first. Records stay whole, so one that is far larger than its file suggests can pass a memory cap.
"""

import math
import re
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import islice, pairwise

import numpy as np

from sbf_dask.errors import InputError
from sbf_dask.reads.backend import ReadBackend
from sbf_dask.reads.bam import FLAGS_OFFSET, run_length
from sbf_dask.reads.chunk import Array, BamRecords, Chunk, FileSpan, Format
from sbf_dask.reads.chunker import ChunkOptions
from sbf_dask.reads.density import chunk_bytes_for
from sbf_dask.reads.inputs import Access, FastxInput
from sbf_dask.reads.last_record import LINE_FEED, with_line_feeds
from sbf_dask.reads.small_files import Joined, SmallFile
from sbf_dask.reads.sniffing import HEAD_BYTES, Start, is_protein_sample, sniff_head
from sbf_dask.reads.streams import USUAL_RATIO
from sbf_dask.reads.text import MemoryText, StoredFile, Text
from sbf_dask.reads.windows import TextWindow

_MANY_FILES = 16
_TELLING_BYTES = 1 << 14  # a smaller file says little of how others compress
_DIGIT = re.compile(rb"\d")

Lane = tuple[FastxInput, ...]
_Group = Sequence[Lane]
LaneChunks = Generator[tuple[Chunk, ...], None, None]


def bundled(
    lanes: Sequence[Lane],
    backend: ReadBackend,
    chunk_bytes: int,
    step: int,
    each_alone: Callable[[Lane], LaneChunks],
) -> LaneChunks:
    """A chunk for each file of a lane, with equally many records: a multiple of `step`."""

    def fetch(group: _Group) -> tuple[_Group, Future[list[Array]] | None]:
        return group, helper.submit(_fetched, group, backend) if len(group) > 1 else None

    # One group's files are read while the group before it is decoded.
    with ThreadPoolExecutor(1, thread_name_prefix="sbf-dask-read") as helper:
        groups = _groups(lanes, chunk_bytes)
        waiting: deque[tuple[_Group, Future[list[Array]] | None]] = deque()
        while True:
            waiting.extend(map(fetch, islice(groups, max(2 - len(waiting), 0))))
            if not waiting:
                return
            (group, fetching), chunks = waiting.popleft(), None
            try:
                if fetching:
                    chunks = _bundle(group, fetching.result(), backend, 2 * chunk_bytes, step)
            except _Apart as apart:
                cuts = pairwise(sorted({0, *apart.args, len(group)}))
                waiting.extendleft(reversed([fetch(group[start:stop]) for start, stop in cuts]))
                continue
            except InputError:
                pass
            del fetching
            if chunks:
                yield chunks
                continue
            for lane in group:
                with closing(each_alone(lane)) as lane_chunks:
                    yield from lane_chunks


def bundle_again(sources: Sequence[FastxInput], backend: ReadBackend, most_bytes: int) -> Chunk:
    """Load one side of a bundle that another process has read before."""
    group = [*zip(sources)]
    chunks = _bundle(group, _fetched(group, backend), backend, most_bytes, step=1)
    assert chunks
    return chunks[0]


@dataclass(frozen=True)
class Bundle:
    """Small files of single reads as one input. Every chunk has whole records, and `parts`."""

    sources: tuple[FastxInput, ...]
    access = Access.STREAM

    @property
    def name(self) -> str:
        return self.sources[0].name

    @property
    def files(self) -> tuple[StoredFile, ...]:
        return tuple(file for source in self.sources for file in source.files)

    def chunks(self, cutting: ChunkOptions) -> Generator[Chunk, None, None]:
        size = cutting.chunk_bytes

        def each_alone(lane: Lane) -> LaneChunks:
            with lane[0].window(cutting, size) as window:
                for chunk in lane[0].cutter(window, cutting, size).chunks():
                    records, lines = chunk.origin or (0, 0)
                    yield (replace(chunk, parts=(FileSpan(chunk.file, -records, -lines),)),)

        # Several are read at once, so none may pass a chunk, even by twice its likely size.
        lanes = [*zip(self.sources)]
        found = bundled(lanes, cutting.backend, size // 2, 1, each_alone)
        with closing(found):
            for (chunk,) in found:
                yield (
                    replace(chunk, gaps=self.sources[0].gaps) if chunk.format == "fasta" else chunk
                )


def with_bundles(sources: Sequence[FastxInput], chunk_bytes: int) -> list[FastxInput | Bundle]:
    if len(sources) == 1:
        return [*sources]
    groups = ([lane[0] for lane in group] for group in _groups([*zip(sources)], chunk_bytes))
    return [Bundle(tuple(group)) if len(group) > 1 else group[0] for group in groups]


def bundled_if_many(
    sources: Sequence[FastxInput], cutting: ChunkOptions
) -> list[FastxInput | Bundle]:
    """A few files gain nothing, and alone each gets the more exact warnings."""
    is_many = len(sources) >= _MANY_FILES
    return with_bundles(sources, cutting.chunk_bytes // 2) if is_many else [*sources]


def label_of(file: str, parts: Sequence[FileSpan]) -> str:
    """For a message about something in a chunk."""
    return file + " or the files after it" * (len(parts) > 1)


def names_in(source: FastxInput | Bundle) -> list[str]:
    return [each.name for each in source.sources] if isinstance(source, Bundle) else [source.name]


class _Apart(Exception):
    """A group can be bundled only in parts. The arguments say before which lanes to cut."""


def _set_apart(is_odd: Sequence[bool] | np.ndarray) -> None:
    if lanes := np.flatnonzero(is_odd).tolist():
        raise _Apart(*lanes, *(lane + 1 for lane in lanes))


def _groups(lanes: Sequence[Lane], chunk_bytes: int) -> Iterator[_Group]:
    """Neighbours that should fit a chunk together."""
    group: list[Lane] = []
    total, ratio = 0.0, None
    for lane in lanes:
        ratio = ratio or _ratio_of(lane[0])
        size = sum(_likely_bytes(each, ratio or USUAL_RATIO) for each in lane)
        if group and total + size > chunk_bytes:
            yield group
            group, total, ratio = [], 0, None
        group.append(lane)
        total += size
    yield group


def _ratio_of(source: FastxInput) -> float | None:
    """Only an index gives the size of BGZF's text, so one file speaks for those that follow it."""
    if source.form == "bgzf" and source.files[0].size > _TELLING_BYTES and source.text:
        return source.text.size / source.files[0].size
    return None


def _likely_bytes(source: FastxInput, ratio: float) -> float:
    if source.file is None or (source.header and source.header.was_aligned):
        return math.inf
    # A bundle knows its files by their names, and the names of URLs lack the queries.
    if source.file.is_remote and not (source.file.sends_ranges and source.name == source.file.path):
        return math.inf
    if source.form == "plain":
        return source.file.size
    return (
        source.stated_bytes if source.stated_bytes > source.file.size else ratio * source.file.size
    )


def _small_files(sources: Sequence[FastxInput]) -> list[SmallFile]:
    return [SmallFile(source.files[0], source.form) for source in sources]


def _fetched(group: _Group, backend: ReadBackend) -> list[Array]:
    """For each file of a lane."""
    with backend.slot("upload"):
        return [backend.fetch_files(_small_files(side)) for side in zip(*group, strict=True)]


def _bundle(
    group: _Group, fetched: list[Array], backend: ReadBackend, most_bytes: int, step: int
) -> tuple[Chunk, ...] | None:
    chunks: list[Chunk] = []
    counts = []
    for sources, stored in zip(zip(*group, strict=True), fetched, strict=True):
        with backend.slot("cut"):
            if not (joined := backend.load_files(_small_files(sources), stored, most_bytes)):
                raise _Apart(len(group) // 2)
            is_bam = any(source.header for source in sources)
            found = (_bam_chunk if is_bam else _text_chunk)(sources, joined, backend)
        if not found:
            return None
        most_bytes -= len(joined.data)
        chunks.append(found[0])
        counts.append(found[1])
    if len(chunks) == 1 and (records := chunks[0].bam):
        step = 2 if records.header.has_pairs else step
        with backend.slot("cut"):
            data = backend.load(records.data)
            flags = backend.download(data[backend.find_bam_records(data)[:-1] + FLAGS_OFFSET])
        if run_length(flags) < len(flags):
            return None
    is_in_step = np.array_equal(counts[0], counts[-1]) and not np.any(counts[0] % step)
    return tuple(chunks) if is_in_step else None


def _text_chunk(
    sources: Sequence[FastxInput], joined: Joined, backend: ReadBackend
) -> tuple[Chunk, np.ndarray] | None:
    """With the records before each file, and in all."""
    bounds, sizes = _bounds(joined.sizes), np.minimum(joined.sizes, HEAD_BYTES)
    heads = backend.download(backend.join_ranges(joined.data, bounds[:-1], sizes))
    starts = {
        lane: sniff_head(sources[lane].name, heads[start:stop].tobytes())
        for lane, (start, stop) in enumerate(pairwise(_bounds(sizes).tolist()))
        if start < stop
    }
    if len({start.format for start in starts.values()}) != 1:
        return None
    first = next(iter(starts.values()))
    is_protein = is_protein_sample(first.sample)
    _set_apart([_is_unusual(starts.get(lane), is_protein) for lane in range(len(sizes))])
    data, kind, sizes = joined.data, first.format, np.array(joined.sizes)
    if 2 * chunk_bytes_for(TextWindow(MemoryText(heads), 0), kind, 0, len(heads)) < len(heads):
        return None  # their lines are so short that a bundle would take too much memory
    last_bytes = backend.download(data[backend.upload(bounds[1:] - 1)])
    if (is_lacking := (last_bytes != LINE_FEED) & (sizes > 0)).any():
        data = with_line_feeds(data, sizes, is_lacking, backend)
        bounds = _bounds(sizes + is_lacking)
    offsets, lines, problem, _ = backend.find_records(data, kind, is_final=True)
    if problem or (firsts := _records_at(bounds, offsets, backend)) is None:
        return None
    around = np.stack([firsts - 1, firsts])
    last_titles, before = backend.download(lines[backend.upload(around.clip(0))])
    if kind == "fastq":  # a file may end in an empty read with no quality line
        _set_apart((before - last_titles < 4)[1:] & (sizes > 0))
    chunk = _chunk(sources, joined, firsts, before.tolist(), kind, backend.hold(data))
    added = tuple((bounds[1:][is_lacking] - 1).tolist())
    return replace(chunk, added=added, sample=first.sample * is_protein), firsts


def _is_unusual(start: Start | None, among_protein: bool) -> bool:
    """It does not begin with a title, or its letters deserve a message that names the file."""
    if start is None:
        return among_protein
    is_alike = is_protein_sample(start.sample) == among_protein
    return bool(start.record or not is_alike or _DIGIT.search(start.sample))


def _bam_chunk(
    sources: Sequence[FastxInput], joined: Joined, backend: ReadBackend
) -> tuple[Chunk, np.ndarray] | None:
    _set_apart([not source.header for source in sources])
    headers = [source.header for source in sources if source.header]
    sizes = np.subtract(joined.sizes, [header.size for header in headers]).clip(0)
    pairing = {header.has_pairs for header, size in zip(headers, sizes, strict=True) if size}
    data = backend.join_ranges(joined.data, np.cumsum(joined.sizes) - sizes, sizes)
    offsets = backend.find_bam_records(data)
    firsts = _records_at(_bounds(sizes), offsets, backend)
    if firsts is None or len(pairing) != 1:
        return None
    stored = BamRecords(headers[0]._replace(has_pairs=pairing.pop()), backend.hold(data))
    text = backend.hold(backend.spell_fastq(data, offsets))
    return _chunk(sources, joined, firsts, firsts.tolist(), "fastq", text, stored), firsts


def _bounds(sizes: Sequence[int] | np.ndarray) -> np.ndarray:
    return np.concatenate([[0], np.cumsum(sizes)])


def _records_at(bounds: np.ndarray, offsets: Array, backend: ReadBackend) -> np.ndarray | None:
    """None unless every file ends where a record does."""
    xp = backend.xp
    records = xp.minimum(xp.searchsorted(offsets, backend.upload(bounds)), len(offsets) - 1)
    is_whole = np.array_equal(backend.download(offsets[records]), bounds)
    return backend.download(records) if is_whole else None


def _chunk(
    sources: Sequence[FastxInput],
    joined: Joined,
    firsts: np.ndarray,
    lines: list[int],
    kind: Format,
    text: Text,
    stored: BamRecords | None = None,
) -> Chunk:
    names = [source.name for source in sources]
    return Chunk(
        *(names[0], kind, text),
        input_bytes=sum(file.size for source in sources for file in source.files),
        origin=(0, 0),
        is_host_decoded=joined.is_host_decoded,
        bam=stored,
        parts=tuple(map(FileSpan, names, firsts.tolist(), lines)),
    )
