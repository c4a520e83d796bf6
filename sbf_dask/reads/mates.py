"""A sample's reads, cut by record number so that mates always share a chunk."""

from collections.abc import Generator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace

from sbf_dask.errors import InputError, ParseError, size_text
from sbf_dask.reads.backend import Array, ReadBackend
from sbf_dask.reads.chunk import MAX_TITLE_BYTES, Chunk, RecordStarts
from sbf_dask.reads.chunker import Cutting
from sbf_dask.reads.inputs import Access, FastxInput
from sbf_dask.reads.sniffing import quoted_id, sniff
from sbf_dask.reads.text import StoredFile
from sbf_dask.reads.windows import StreamWindow
from sbf_dask.staging import MAX_CHUNK_BYTES

_PIPE_AHEAD_BYTES = 256 << 20

Lane = tuple[FastxInput, ...]


@dataclass(frozen=True)
class MatedInput:
    """Lanes that are read one after the other, each one file or two files of mates.

    Its chunks are tuples with a `Chunk` for each file of a lane, of equally many records. If it is
    `interleaved`, each lane is one file, and each chunk holds whole pairs. Names are left for the
    chunk's task to check.
    """

    lanes: tuple[Lane, ...]
    interleaved: bool = False

    @property
    def access(self) -> Access:
        has_pipe = any(source.file is None for lane in self.lanes for source in lane)
        return Access.ONCE if has_pipe else Access.STREAM

    @property
    def files(self) -> tuple[StoredFile, ...]:
        return tuple(file for lane in self.lanes for source in lane for file in source.files)

    def chunks(self, cutting: Cutting) -> Generator[tuple[Chunk, ...], None, None]:
        first_files: dict[str, str] = {}  # by format
        for lane in self.lanes:
            with closing(self._lane_chunks(lane, cutting)) as lane_chunks:
                for chunks in lane_chunks:
                    for chunk in chunks:
                        first_files.setdefault(chunk.format, chunk.file)
                    if len(first_files) > 1:
                        raise InputError(
                            f"{first_files['fastq']} is FASTQ and {first_files['fasta']} is "
                            "FASTA; the files of one sample need the same format"
                        )
                    yield chunks

    def _lane_chunks(
        self, lane: Lane, cutting: Cutting
    ) -> Generator[tuple[Chunk, ...], None, None]:
        is_piped = self.access is Access.ONCE
        size = cutting.stream_chunk_bytes if is_piped else cutting.chunk_bytes
        cutting = replace(cutting, streams=cutting.streams * len(lane))
        step, pipe_bytes = 1 + self.interleaved, _PIPE_AHEAD_BYTES * (len(lane) - 1)
        with ExitStack() as stack:
            windows = [stack.enter_context(each.window(cutting, size, pipe_bytes)) for each in lane]
            sides = [
                _Side(source.name, window, cutting.backend, size // len(lane))
                for source, window in zip(lane, windows, strict=True)
            ]
            helper = stack.enter_context(ThreadPoolExecutor(1, thread_name_prefix="sbf-dask-cut"))
            while True:
                others = [helper.submit(side.look, step) for side in sides[1:]]
                counts = [sides[0].look(step), *(other.result() for other in others)]
                if not (count := min(counts) // step * step):
                    break
                chunks = tuple(side.take(count) for side in sides)
                # Each file's share of the next chunk follows the length of its records.
                taken = sum(chunk.size for chunk in chunks)
                for side, chunk in zip(sides, chunks, strict=True):
                    side.wanted = size * chunk.size // taken
                yield chunks
                del chunks, chunk
            _check_all_used(sides, counts)


class _Side:
    """One file of a lane, from its first record that no chunk has yet."""

    def __init__(self, name: str, window: StreamWindow, backend: ReadBackend, wanted: int) -> None:
        self.name = name
        self.wanted = wanted  # bytes for the next chunk
        self.records = 0
        self._window = window
        self._backend = backend
        self._start = sniff(name, window)
        self._position = self._start.text
        self._lines = 0
        self._stored_position = 0
        self._seen: tuple[Array, RecordStarts] | None = None

    def look(self, least: int) -> int:
        """How many records the next `wanted` bytes hold: fewer than `least` only at the end."""
        size = max(self.wanted, 1)
        while True:
            data = self._window.joined(self._position, self._position + size)
            with self._backend.slot("cut"):
                found = self._backend.find_records(data, self._start.format, len(data) < size)
            self._seen, count = (data, found), len(found.offsets) - 1
            if count < least and found.problem:
                line, words = found.problem
                raise ParseError(self.name, self.records + count + 1, self._lines + line + 1, words)
            if count >= least or len(data) < size:
                return count
            if size > MAX_CHUNK_BYTES:
                raise InputError(
                    f"{self.name}: record {self.records + count + 1} is over "
                    f"{size_text(MAX_CHUNK_BYTES)}, and this operation needs each record whole"
                )
            size *= 2

    def take(self, count: int) -> Chunk:
        """The first `count` of the records that `look` has found."""
        assert self._seen is not None
        (data, found), self._seen = self._seen, None
        size, lines = self._place(found, count)
        self._position += size
        self._window.drop(self._position)
        before, self._stored_position = self._stored_position, self._window.stored_position()
        chunk = Chunk(
            *(self.name, self._start.format, self._backend.hold(data[:size])),
            is_first=not self.records,
            sample=b"" if self.records else self._start.sample,
            input_bytes=self._stored_position - before,
            origin=(self.records, self._lines),
            is_host_decoded=self._window.is_host_decoded,
        )
        self.records, self._lines = self.records + count, self._lines + lines
        return chunk

    def next_id(self) -> str:
        assert self._seen is not None
        start = self._position + self._place(self._seen[1], 0)[0] + 1
        return quoted_id(self._window.view(start, start + MAX_TITLE_BYTES).tobytes())

    def _place(self, found: RecordStarts, record: int) -> list[int]:
        with self._backend.slot("cut"):
            return [int(self._backend.download(each[record : record + 1])[0]) for each in found[:2]]


def _check_all_used(sides: Sequence[_Side], counts: Sequence[int]) -> None:
    if not any(counts):
        return
    side, *others = sides if counts[0] else sides[::-1]
    orphan = f"{side.name}: record {side.records + 1} ({side.next_id()})"
    if others:
        raise InputError(
            f"{orphan} has no mate, as {others[0].name} ends after {side.records} records; "
            "check that the files are complete and belong together"
        )
    raise InputError(
        f"{orphan} is the last and has no mate; check that the file is complete and interleaved"
    )
