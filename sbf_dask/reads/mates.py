"""A sample's reads, cut by record number so that mates always share a chunk."""

from collections.abc import Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, replace

import numpy as np
from numba import njit

from sbf_dask.errors import InputError, ParseError
from sbf_dask.reads.chunk import Chunk
from sbf_dask.reads.chunker import Cutting
from sbf_dask.reads.inputs import Access, FastxInput
from sbf_dask.reads.parser import (
    ID_START,
    ID_STOP,
    OFFSET,
    Scan,
    describe,
    parse_on_host,
    scan_records,
)
from sbf_dask.reads.read_ahead import ReadAhead
from sbf_dask.reads.text import MemoryText, StoredFile

# One program may write both pipes, and would stall for good if we stopped reading the one with
# the longer records before the other had given a whole chunk.
_PIPE_AHEAD_BYTES = 256 << 20
_SCANS_AHEAD = 3
_GLANCE_BYTES = 1 << 17

_SLASH, _DOT, _ZERO, _ONE, _TWO, _THREE, _NINE = b"/.01239"


@dataclass(frozen=True)
class MatedInput:
    """Lanes that are read one after the other, each one file or two files of mates.

    Its chunks are tuples with a `Chunk` for each file of a lane, of equally many records. If it is
    `interleaved`, each lane is one file, and each chunk holds whole pairs.
    """

    lanes: tuple[tuple[FastxInput, ...], ...]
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
        self, lane: tuple[FastxInput, ...], cutting: Cutting
    ) -> Generator[tuple[Chunk, ...], None, None]:
        size = cutting.stream_chunk_bytes // len(lane)
        cutting = Cutting(size, size, streams=cutting.streams * len(lane))
        with ExitStack() as stack:
            sides = [stack.enter_context(_blocks(source, cutting)) for source in lane]
            if len(lane) == 2:
                yield from _pair_up(lane, *sides)
            elif self.interleaved:
                yield from _whole_pairs(sides[0])
            else:
                yield from ((block.chunk,) for block in sides[0])


def begin_as_mates(one: FastxInput, other: FastxInput) -> bool:
    """Whether two files' first records have the names of mates, and are not the same reads."""
    pairs = MatedInput(((one, other),)).chunks(Cutting(_GLANCE_BYTES, _GLANCE_BYTES))
    with closing(pairs), suppress(InputError, StopIteration):
        firsts, seconds = (parse_on_host(chunk, 1, False).letters for chunk in next(pairs))
        return not np.array_equal(firsts, seconds)
    return False


@dataclass(frozen=True)
class _Block:
    """Scanned records, from number `first` of their file on. `rows` point into `text`."""

    source: Chunk
    text: np.ndarray
    rows: np.ndarray
    first: int

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def chunk(self) -> Chunk:
        text = MemoryText(self.text[self.rows[0, OFFSET] :])
        return replace(self.source, text=text, is_first=self.first == 0)

    def split(self, count: int) -> tuple["_Block", "_Block"]:
        """The first `count` records and the rest, with no copy."""
        stop = self.rows[count, OFFSET] if count < len(self) else len(self.text)
        rest = replace(self.source, input_bytes=0)
        return (
            _Block(self.source, self.text[:stop], self.rows[:count], self.first),
            _Block(rest, self.text, self.rows[count:], self.first + count),
        )

    def after(self, earlier: "_Block") -> "_Block":
        start = earlier.rows[0, OFFSET]
        text = np.concatenate([earlier.text[start:], self.text])
        rows = np.concatenate([earlier.rows - start, self.rows + (len(earlier.text) - start)])
        return _Block(self.source, text, rows, earlier.first)

    def name(self, row: int) -> str:
        start, stop = self.rows[row, [ID_START, ID_STOP]]
        return repr(self.text[start:stop][:200].tobytes().decode(errors="replace"))


@contextmanager
def _blocks(source: FastxInput, cutting: Cutting) -> Iterator[Iterator[_Block]]:
    """One thread reads ahead of the caller. Several scan, as one is slower than parallel gzip."""
    is_pipe = source.file is None
    depth = max(_SCANS_AHEAD, is_pipe * _PIPE_AHEAD_BYTES // cutting.chunk_bytes)
    with ThreadPoolExecutor(_SCANS_AHEAD, thread_name_prefix="sbf-dask-scan") as scanners:
        scans = (scanners.submit(_scan, chunk) for chunk in source.chunks(cutting))
        with closing(ReadAhead(scans, depth, is_pipe)) as ahead:
            yield _numbered(scan.result() for scan in ahead)


def _scan(chunk: Chunk) -> tuple[Chunk, np.ndarray, Scan]:
    text = chunk.read()
    return chunk, text, scan_records(text, chunk.format, is_final=True)


def _numbered(scans: Iterator[tuple[Chunk, np.ndarray, Scan]]) -> Iterator[_Block]:
    records = lines = 0
    for chunk, text, scan in scans:
        if scan.problem:
            record, line = records + scan.count + 1, lines + scan.line_feeds + 1
            raise ParseError(chunk.file, record, line, describe(scan, text, chunk.format))
        if scan.count:
            yield _Block(chunk, text, scan.rows[:, : ID_STOP + 1], records)
        records, lines = records + scan.count, lines + scan.line_feeds


def _pair_up(
    lane: tuple[FastxInput, ...], first_blocks: Iterator[_Block], second_blocks: Iterator[_Block]
) -> Iterator[tuple[Chunk, Chunk]]:
    names = [source.name for source in lane]
    one: _Block | None = None
    two: _Block | None = None
    while True:
        one, two = one or next(first_blocks, None), two or next(second_blocks, None)
        if one is None or two is None:
            break
        count = min(len(one), len(two))
        (firsts, one), (seconds, two) = one.split(count), two.split(count)
        row = _first_mismatch(firsts.text, firsts.rows, seconds.text, seconds.rows, 1)
        if row < count:
            raise InputError(
                f"{names[0]} and {names[1]}: record {firsts.first + row + 1} is "
                f"{firsts.name(row)} in the first and {seconds.name(row)} in the second; mates "
                "need the same names in the same order, so check that the files belong together"
            )
        yield firsts.chunk, seconds.chunk
    if extra := one or two:
        longer, shorter = names if one else reversed(names)
        raise InputError(
            f"{longer}: record {extra.first + 1} ({extra.name(0)}) has no mate, as {shorter} ends "
            f"after {extra.first} records; check that the files are complete and belong together"
        )


def _whole_pairs(blocks: Iterator[_Block]) -> Iterator[tuple[Chunk]]:
    odd: _Block | None = None
    for block in blocks:
        joined = block.after(odd) if odd else block
        pairs, odd = joined.split(len(joined) // 2 * 2)
        row = _first_mismatch(pairs.text, pairs.rows, pairs.text, pairs.rows[1:], 2)
        if row < len(pairs):
            raise InputError(
                f"{block.source.file}: record {pairs.first + row + 1} ({pairs.name(row)}) and "
                f"record {pairs.first + row + 2} ({pairs.name(row + 1)}) are not mates; "
                "check that the file is interleaved"
            )
        if pairs:
            yield (pairs.chunk,)
    if odd:
        raise InputError(
            f"{odd.source.file}: record {odd.first + 1} ({odd.name(0)}) is the last and has no "
            "mate; check that the file is complete and interleaved"
        )


@njit(nogil=True, cache=True)
def _first_mismatch(
    text: np.ndarray, rows: np.ndarray, mate_text: np.ndarray, mate_rows: np.ndarray, step: int
) -> int:
    """The first of every `step` rows whose two ids do not name mates, or else `len(rows)`."""
    for row in range(0, len(rows), step):
        start, mate_start = rows[row, ID_START], mate_rows[row, ID_START]
        stop = _stem_stop(text, start, rows[row, ID_STOP])
        mate_stop = _stem_stop(mate_text, mate_start, mate_rows[row, ID_STOP])
        if stop - start != mate_stop - mate_start:
            return row
        same = 0
        while start + same < stop and text[start + same] == mate_text[mate_start + same]:
            same += 1
        if start + same < stop and not (
            start + same == stop - 1
            and (text[stop - 1], mate_text[mate_stop - 1]) == (_ONE, _TWO)
            and _follows_spot_number(text, start, stop - 1)
        ):
            return row
    return len(rows)


@njit(inline="always")
def _stem_stop(text: np.ndarray, start: int, stop: int) -> int:
    """Leaves out /1 and /2, and the /3 of runs whose second read is a barcode."""
    is_marked = stop - start >= 2 and text[stop - 2] == _SLASH and _ONE <= text[stop - 1] <= _THREE
    return stop - 2 if is_marked else stop


@njit(inline="always")
def _follows_spot_number(text: np.ndarray, start: int, position: int) -> bool:
    """SRR1.7.1 and SRR1.7.2 are mates, as `fastq-dump -I` names them; SRR1.1 and SRR1.2 are not."""
    before = position - 2
    while before > start and _ZERO <= text[before] <= _NINE:
        before -= 1
    return start <= before < position - 2 and text[before] == text[position - 1] == _DOT
