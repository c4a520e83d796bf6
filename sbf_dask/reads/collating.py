"""Bringing the mates of unaligned BAM records together, in bounded memory.

In a file sorted by position most mates are near each other, and meet within two blocks. The others
are spread over buckets in a temporary file by a hash of their names, and each bucket is collated in
the same way. The order that results depends on the records alone. Temporary files have no name, so
they go however the process ends.
"""

import tempfile
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from typing import IO

import numpy as np
from numba import njit

from sbf_dask.errors import InputError, writing
from sbf_dask.reads import bam
from sbf_dask.reads.bam import FIRST_MATE, FLAGS_OFFSET, NAME_OFFSET, PAIRED, SECOND_MATE, UNMAPPED
from sbf_dask.reads.bam_parser import find_records, half_at, layout, tag_size, word_at
from sbf_dask.reads.codecs import zstd
from sbf_dask.reads.parser import gather
from sbf_dask.reads.windows import Read
from sbf_dask.system.compiling import compiled

BLOCK_BYTES = 16 << 20
_BUCKET_BITS = 8
_LEVELS = 64 // _BUCKET_BITS
_NO_MATE, _SINGLE = -1, -2
_NOTHING = np.empty(0, np.uint8)
_SLASH, _DOT, _ONE, _TWO, _R = b"/.12R"
_READ_GROUP = int.from_bytes(b"RG", "little")


def collated(name: str, read: Read) -> Generator[np.ndarray, None, None]:
    """Whole records: each first mate before its second, and after all pairs the single reads.

    Blocks of single reads that come before any pair go on at once, so a file of them needs no disk.
    """
    blocks = _blocks(name, read)
    for block in blocks:
        if (block[find_records(block)[:-1] + FLAGS_OFFSET] & PAIRED).any():
            break
        yield block
    else:
        return
    with writing(tempfile.gettempdir()), tempfile.TemporaryFile() as file:
        with zstd.ZstdFile(file, "w", level=1) as singles:
            yield from _pairs(block, blocks, singles, level=0)
        file.seek(0)
        with zstd.ZstdFile(file) as singles:
            yield from _blocks(name, lambda size: np.frombuffer(singles.read(size), np.uint8))


def _blocks(name: str, read: Read) -> Iterator[np.ndarray]:
    rest, is_final = _NOTHING, False
    while not is_final:
        more = read(BLOCK_BYTES)
        data, is_final = np.concatenate([rest, more]), len(more) < BLOCK_BYTES
        block, rest = np.split(data, find_records(data)[-1:])
        if problem := bam.problem_of(rest[:NAME_OFFSET].tobytes(), len(rest), is_final):
            raise InputError(f"{name}: a record cannot be read: {problem}")
        if len(block):
            yield block


def _pairs(
    block: np.ndarray, more: Iterator[np.ndarray], singles: zstd.ZstdFile, *, level: int
) -> Iterator[np.ndarray]:
    with closing(_Buckets(level)) as apart:
        waiting = _NOTHING
        while len(block):
            data, block = np.concatenate([waiting, block]), next(more, _NOTHING)
            offsets = find_records(data)
            mates = _find_mates(data, offsets, _hashes(data, offsets))
            later = np.flatnonzero((mates >= 0) & (mates < np.arange(len(mates))))
            pairs = np.stack([mates[later], later], axis=1)
            is_swapped = data[offsets[later] + FLAGS_OFFSET] & FIRST_MATE > 0
            pairs[is_swapped] = pairs[is_swapped, ::-1]
            yield _taken(data, offsets, pairs.reshape(-1))
            is_alone, is_old = mates == _NO_MATE, offsets[:-1] < len(waiting)
            is_single = mates == _SINGLE
            if level == _LEVELS or not (len(block) or apart.size):  # no mate is left to come
                is_single, is_alone = is_single | is_alone, np.zeros_like(is_alone)
            data[offsets[:-1][is_single] + FLAGS_OFFSET] = UNMAPPED
            singles.write(_taken(data, offsets, np.flatnonzero(is_single)).data)
            apart.add(_taken(data, offsets, np.flatnonzero(is_alone & is_old)))
            waiting = _taken(data, offsets, np.flatnonzero(is_alone & ~is_old))
        apart.add(waiting)
        for bucket in apart.each():
            yield from _pairs(next(bucket, _NOTHING), bucket, singles, level=level + 1)


class _Buckets:
    """Records, by some bits of the hash of their names. Each level takes other bits."""

    def __init__(self, level: int) -> None:
        self.size = 0
        self._shift = np.uint64(64 - _BUCKET_BITS * (level % _LEVELS + 1))
        self._held: list[np.ndarray] = []
        self._file: IO[bytes] | None = None
        self._bounds: list[np.ndarray] = []  # in the file, of each bucket's share of each flush

    def add(self, records: np.ndarray) -> None:
        self._held.append(records)
        self.size += len(records)
        if sum(map(len, self._held)) >= BLOCK_BYTES:
            self._flush()

    def _flush(self) -> None:
        self._file = file = self._file or tempfile.TemporaryFile()  # noqa: SIM115
        data, self._held = np.concatenate([_NOTHING, *self._held]), []
        offsets = find_records(data)
        buckets = (_hashes(data, offsets) >> self._shift).astype(np.uint8)
        bounds = [file.tell()]
        for bucket in range(1 << _BUCKET_BITS):
            if len(rows := np.flatnonzero(buckets == bucket)):
                file.write(zstd.compress(_taken(data, offsets, rows).data, 1))
            bounds.append(file.tell())
        self._bounds.append(np.array(bounds))

    def each(self) -> Iterator[Iterator[np.ndarray]]:
        """The blocks of each bucket. Records that fit one block are one bucket."""
        if self._file:
            self._flush()
            yield from (_joined(self._shares(bucket)) for bucket in range(1 << _BUCKET_BITS))
        elif self.size:
            yield _joined(self._held)

    def _shares(self, bucket: int) -> Iterator[np.ndarray]:
        assert self._file
        for start, stop in (bounds[bucket : bucket + 2] for bounds in self._bounds):
            if start < stop:
                self._file.seek(start)
                yield np.frombuffer(zstd.decompress(self._file.read(stop - start)), np.uint8)

    def close(self) -> None:
        if self._file:
            self._file.close()


def _joined(parts: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
    held, size = [_NOTHING], 0
    for part in parts:
        held.append(part)
        if (size := size + len(part)) >= BLOCK_BYTES:
            yield np.concatenate(held)
            held, size = [_NOTHING], 0
    yield np.concatenate(held)


def _taken(data: np.ndarray, offsets: np.ndarray, rows: np.ndarray) -> np.ndarray:
    sizes = offsets[rows + 1] - offsets[rows]
    return gather(data, offsets[rows], sizes, np.cumsum(sizes) - sizes, int(sizes.sum()))


@njit(inline="always")
def _name(data: np.ndarray, start: int) -> np.ndarray:
    """Without the mate's number, which some aligners leave on: `read/1`, or SRA's `SRR5.77.1`."""
    name = data[start + NAME_OFFSET :]
    length = dots = 0
    while name[length]:
        dots += name[length] == _DOT
        length += 1
    if length > 2 and _ONE <= name[length - 1] <= _TWO:
        is_of_archive = dots == 2 and name[1] == _R and name[2] == _R
        if name[length - 2] == (_DOT if is_of_archive else _SLASH):
            length -= 2
    return name[:length]


@njit(inline="always")
def _read_group(data: np.ndarray, start: int) -> np.ndarray:
    """The whole tag, or nothing if the record lacks it."""
    record = data[start : start + 4 + word_at(data, start)]
    letters, _, qualities = layout(record)
    tags = record[qualities + letters :]
    while len(tags) > 1 and half_at(tags, 0) != _READ_GROUP:
        tags = tags[tag_size(tags) :]
    return tags[: tag_size(tags)]


@njit(inline="always")
def _are_equal(one: np.ndarray, other: np.ndarray) -> bool:
    """With `np.array_equal`, finding the mates takes twice as long."""
    are_equal = len(one) == len(other)
    for at in range(len(one) if are_equal else 0):
        are_equal &= one[at] == other[at]
    return are_equal


@compiled(nogil=True)
def _are_of_one_fragment(data: np.ndarray, start: int, other_start: int) -> bool:
    """Runs that are merged in one file may use the same names, and then their groups differ."""
    if not _are_equal(_name(data, start), _name(data, other_start)):
        return False
    group, other_group = _read_group(data, start), _read_group(data, other_start)
    return not (len(group) and len(other_group)) or _are_equal(group, other_group)


@compiled(nogil=True)
def _hashes(data: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    hashes = np.empty(len(offsets) - 1, np.uint64)
    for row in range(len(hashes)):
        value = np.uint64(0)
        for byte in _name(data, offsets[row]):
            value = ((value >> np.uint64(32)) ^ value ^ byte) * np.uint64(0x9E3779B97F4A7C15)
        hashes[row] = value
    return hashes


@compiled(nogil=True)
def _find_mates(data: np.ndarray, offsets: np.ndarray, hashes: np.ndarray) -> np.ndarray:
    """Each record's mate, or `_NO_MATE`; `_SINGLE` if its flags do not say which mate it is."""
    mates = np.empty(len(hashes), np.int64)
    table = np.zeros(2 * len(hashes) + 1, np.int64)  # a waiting record's row and 1, by its hash
    for row in range(len(hashes)):
        flags = data[offsets[row] + FLAGS_OFFSET] & (PAIRED | FIRST_MATE | SECOND_MATE)
        mates[row] = _SINGLE
        if flags != PAIRED | FIRST_MATE and flags != PAIRED | SECOND_MATE:
            continue
        mates[row] = _NO_MATE
        slot = np.int64(hashes[row] % np.uint64(len(table)))
        while table[slot] and mates[row] == _NO_MATE:
            other, slot = table[slot] - 1, (slot + 1) % len(table)
            if (
                hashes[other] == hashes[row]
                and mates[other] == _NO_MATE
                and (data[offsets[other] + FLAGS_OFFSET] ^ flags) & FIRST_MATE
                and _are_of_one_fragment(data, offsets[row], offsets[other])
            ):
                mates[row], mates[other] = other, row
        if mates[row] == _NO_MATE:
            table[slot] = row + 1
    return mates
