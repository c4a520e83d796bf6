"""Many small files as few chunks, so that no task is spent on a handful of reads.

Files that are unusual in any way, or damaged, are read one by one instead. So a bundle changes no
result and no message.
"""

import re
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from sbf_dask.errors import InputError
from sbf_dask.reads.backend import Array, ReadBackend
from sbf_dask.reads.chunk import BamRecords, Chunk, Format, Part
from sbf_dask.reads.chunker import Cutting
from sbf_dask.reads.density import affordable
from sbf_dask.reads.endings import LINE_FEED, with_line_feeds
from sbf_dask.reads.inputs import Access, FastxInput
from sbf_dask.reads.small_files import Joined, SmallFile
from sbf_dask.reads.sniffing import HEAD_BYTES, Start, is_protein_sample, sniff_head
from sbf_dask.reads.text import MemoryText, StoredFile, Text
from sbf_dask.reads.whole_records import RecordCutter
from sbf_dask.reads.windows import TextWindow

_MANY_REFERENCES = 16
_DIGIT = re.compile(rb"\d")

Lane = tuple[FastxInput, ...]
LaneChunks = Generator[tuple[Chunk, ...], None, None]


def bundled(
    lanes: Sequence[Lane],
    backend: ReadBackend,
    chunk_bytes: int,
    step: int,
    each_alone: Callable[[Lane], LaneChunks],
) -> LaneChunks:
    """A chunk for each file of a lane, with equally many records: a multiple of `step`."""

    def fetch(group: _Group) -> Future[list[Array]] | None:
        return helper.submit(_fetched, group, backend) if len(group) > 1 else None

    # One group's files are read while the group before it is decoded.
    with ThreadPoolExecutor(1, thread_name_prefix="sbf-dask-read") as helper:
        groups = _groups(lanes, chunk_bytes)
        coming = fetch(group := next(groups))
        while group:
            chunks, fetching, coming = None, coming, fetch(following := next(groups, []))
            if fetching:
                with suppress(InputError):
                    chunks = _bundle(group, fetching.result(), backend, 2 * chunk_bytes, step)
            del fetching
            if chunks:
                yield chunks
            else:
                for lane, _ in group:
                    with closing(each_alone(lane)) as lane_chunks:
                        yield from lane_chunks
            group = following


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

    def chunks(self, cutting: Cutting) -> Generator[Chunk, None, None]:
        size = cutting.chunk_bytes

        def each_alone(lane: Lane) -> LaneChunks:
            with lane[0].window(cutting, size) as window:
                for chunk in RecordCutter(lane[0].name, window, cutting, size).chunks():
                    records, lines = chunk.origin or (0, 0)
                    yield (replace(chunk, parts=(Part(chunk.file, -records, -lines),)),)

        with closing(bundled([*zip(self.sources)], cutting.backend, size, 1, each_alone)) as found:
            for (chunk,) in found:
                yield (
                    replace(chunk, gaps=self.sources[0].gaps) if chunk.format == "fasta" else chunk
                )


def with_bundles(sources: Sequence[FastxInput], chunk_bytes: int) -> list[FastxInput | Bundle]:
    if len(sources) == 1:
        return [*sources]
    groups = ([lane[0] for lane, _ in group] for group in _groups([*zip(sources)], chunk_bytes))
    return [Bundle(tuple(group)) if len(group) > 1 else group[0] for group in groups]


def bundled_references(
    sources: Sequence[FastxInput], cutting: Cutting
) -> list[FastxInput | Bundle]:
    """A few files gain nothing, and alone each gets the more exact warnings."""
    is_many = len(sources) >= _MANY_REFERENCES
    return with_bundles(sources, cutting.chunk_bytes // 2) if is_many else [*sources]


def names_in(source: FastxInput | Bundle) -> list[str]:
    return [each.name for each in source.sources] if isinstance(source, Bundle) else [source.name]


_Group = list[tuple[Lane, list[SmallFile]]]


def _groups(lanes: Sequence[Lane], chunk_bytes: int) -> Iterator[_Group]:
    """Neighbours that should fit a chunk together."""
    group: _Group = []
    total = 0
    for lane in lanes:
        files = [SmallFile(each.file, each.text, each.stated_bytes) for each in lane if each.file]
        is_stored = len(files) == len(lane)
        size = sum(file.likely_bytes for file in files) if is_stored else chunk_bytes + 1
        if group and total + size > chunk_bytes:
            yield group
            group, total = [], 0
        group.append((lane, files))
        total += size
    yield group


def _fetched(group: _Group, backend: ReadBackend) -> list[Array]:
    """For each file of a lane."""
    sides = zip(*(files for _, files in group), strict=True)
    with backend.slot("upload"):
        return [backend.fetch_files(files) for files in sides]


def _bundle(
    group: _Group, fetched: list[Array], backend: ReadBackend, most_bytes: int, step: int
) -> tuple[Chunk, ...] | None:
    chunks: list[Chunk] = []
    counts = []
    for side, stored in enumerate(fetched):
        sources = [lane[side] for lane, _ in group]
        with backend.slot("cut"):
            joined = backend.load_files([files[side] for _, files in group], stored, most_bytes)
            found = joined and (_bam_chunk if sources[0].header else _text_chunk)(
                sources, joined, backend
            )
        if not joined or not found:
            return None
        most_bytes -= len(joined.data)
        chunks.append(found[0])
        counts.append(found[1])
    if len(chunks) == 1 and chunks[0].bam and chunks[0].bam.header.has_pairs:
        step = 2
    is_in_step = np.array_equal(counts[0], counts[-1]) and not np.any(counts[0] % step)
    return tuple(chunks) if is_in_step else None


def _text_chunk(
    sources: Sequence[FastxInput], joined: Joined, backend: ReadBackend
) -> tuple[Chunk, np.ndarray] | None:
    """With the records before each file, and in all."""
    bounds, sizes = _bounds(joined.sizes), np.minimum(joined.sizes, HEAD_BYTES)
    heads = backend.download(backend.join_ranges(joined.data, bounds[:-1], sizes))
    starts = [
        sniff_head(source.name, heads[start:stop].tobytes())
        for source, (start, stop) in zip(sources, pairwise(_bounds(sizes).tolist()), strict=True)
        if start < stop
    ]
    kinds = {start.format for start in starts}
    if len(kinds) != 1 or any(map(_is_unusual, starts)):
        return None
    if 2 * affordable(TextWindow(MemoryText(heads), 0), starts[0].format, 0, len(heads)) < len(
        heads
    ):
        return None  # their lines are so short that a bundle would take too much memory
    data, kind, sizes = joined.data, starts[0].format, np.array(joined.sizes)
    last_bytes = backend.download(data[backend.upload(bounds[1:] - 1)])
    if (is_lacking := (last_bytes != LINE_FEED) & (sizes > 0)).any():
        data = with_line_feeds(data, sizes, is_lacking, backend)
        bounds = _bounds(sizes + is_lacking)
    offsets, lines, problem = backend.find_records(data, kind, is_final=True)
    if problem or (firsts := _records_at(bounds, offsets, backend)) is None:
        return None
    around = np.stack([firsts - 1, firsts])
    last_titles, before = backend.download(lines[backend.upload(around.clip(0))])
    if kind == "fastq" and np.any((before - last_titles < 4) & (firsts > 0)):
        return None  # a file may end in an empty read with no quality line
    chunk = _chunk(sources, joined, firsts, before.tolist(), kind, backend.hold(data))
    return replace(chunk, added=tuple((bounds[1:][is_lacking] - 1).tolist())), firsts


def _is_unusual(start: Start) -> bool:
    """It does not begin with a title, or its letters deserve a message that names the file."""
    return bool(start.record or is_protein_sample(start.sample) or _DIGIT.search(start.sample))


def _bam_chunk(
    sources: Sequence[FastxInput], joined: Joined, backend: ReadBackend
) -> tuple[Chunk, np.ndarray] | None:
    headers = [source.header for source in sources if source.header]
    if len(headers) < len(sources):
        return None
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
        parts=tuple(map(Part, names, firsts.tolist(), lines)),
    )
