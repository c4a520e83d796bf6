"""Giving reads the titles NAME_1, NAME_2 and so on.

A read's number depends on how many were written before it, so this runs where the chunks meet.
"""

from itertools import pairwise
from typing import Any

import numpy as np
from numba import njit

from sbf_dask.compiling import compiled
from sbf_dask.errors import InputError
from sbf_dask.reads.bam import NAME_OFFSET
from sbf_dask.reads.bam_parser import half_at, layout, word_at
from sbf_dask.reads.codecs import compress
from sbf_dask.reads.small_files import joined_reader, memory_reader
from sbf_dask.threads import parallel_map

_PIECE_BYTES = 2 << 20
_MOST_DIGITS = 19
_AT, _PLUS, _CARRIAGE_RETURN, _LINE_FEED, _ZERO, _ARRAY, _TEXT, _HEX = b"@+\r\n0BZH"

# A tag of text may name the run, its files or another read. These hold only base modifications,
# barcodes, molecular identifiers or qualities (the SAM tags specification).
_KEPT_TEXT_TAGS = np.frombuffer(b"MMMmBCQTRXQXOXBZCBCRCYUBURUYBXOQ", "<u2")
_VALUE_BYTES = np.zeros(256, np.int64)
_VALUE_BYTES[list(b"AcCsSiIfd")] = [1, 1, 1, 2, 2, 4, 4, 4, 8]


def renamed(
    pieces: list[np.ndarray],
    offsets: np.ndarray,
    numbers: np.ndarray,
    name: str,
    is_bam: bool,
    compression: str | None,
) -> list[Any]:
    """Compressed pieces of an output. Record i starts at `offsets[i]` in `pieces`, joined."""
    read = joined_reader([memory_reader(each) for each in pieces], map(len, pieces))
    prefix = np.frombuffer(name.replace(" ", "_").encode() + b"_", np.uint8).copy()
    rename = _rename_bam if is_bam else _rename_text

    def piece(bounds: tuple[int, int]) -> Any:
        first, last = bounds
        own = offsets[first : last + 1] - offsets[first]
        read(text := np.empty(own[-1], np.uint8), int(offsets[first]))
        out = np.empty(len(text) + (last - first) * (len(prefix) + _MOST_DIGITS + 1), np.uint8)
        size = rename(text, own, numbers[first:last], prefix, out)
        if size < 0:
            raise InputError(
                f"sample {name}: a BAM record has damaged tags, so it cannot be renamed; "
                "get a fresh copy of the file"
            )
        return compress(out[:size].data, compression)

    firsts = np.searchsorted(offsets, np.arange(0, offsets[-1], _PIECE_BYTES)).tolist()
    return parallel_map(piece, pairwise(sorted({*firsts, len(numbers)})))


@compiled(nogil=True)
def _copy(source: np.ndarray, out: np.ndarray, at: int) -> int:
    target = out[at:]
    for i in range(len(source)):
        target[i] = source[i]
    return at + len(source)


@compiled(nogil=True)
def _spell(prefix: np.ndarray, number: int, out: np.ndarray, at: int) -> int:
    at, digits = _copy(prefix, out, at), 1
    while number >= 10**digits:
        digits += 1
    for place in range(digits):
        out[at + digits - 1 - place] = _ZERO + number // 10**place % 10
    return at + digits


@njit(inline="always")
def _line_end(record: np.ndarray, at: int) -> int:
    """Where the line's LF or CRLF starts."""
    while at < len(record) and record[at] != _LINE_FEED:
        at += 1
    return at - (record[at - 1] == _CARRIAGE_RETURN)


@compiled(nogil=True)
def _rename_text(
    text: np.ndarray, offsets: np.ndarray, numbers: np.ndarray, prefix: np.ndarray, out: np.ndarray
) -> int:
    """FASTQ may repeat the title after its first '+', which no sequence holds."""
    at = 0
    for i in range(len(numbers)):
        record = text[offsets[i] : offsets[i + 1]]
        out[at] = record[0]
        at, start = _spell(prefix, numbers[i], out, at + 1), _line_end(record, 1)
        if record[0] == _AT:
            plus = start
            while record[plus] != _PLUS:
                plus += 1
            at, start = _copy(record[start : plus + 1], out, at), _line_end(record, plus + 1)
        at = _copy(record[start:], out, at)
    return at


@njit(inline="always")
def _tag_size(rest: np.ndarray) -> int:
    """More than `len(rest)` if it is damaged."""
    if len(rest) > 3 and _VALUE_BYTES[rest[2]]:
        return 3 + _VALUE_BYTES[rest[2]]
    if len(rest) >= 8 and rest[2] == _ARRAY and _VALUE_BYTES[rest[3]]:
        return 8 + _VALUE_BYTES[rest[3]] * word_at(rest, 4)
    size = 3
    while size < len(rest) and (rest[size] or (rest[2] != _TEXT and rest[2] != _HEX)):
        size += 1
    return size + 1


@compiled(nogil=True)
def _rename_bam(
    data: np.ndarray, offsets: np.ndarray, numbers: np.ndarray, prefix: np.ndarray, out: np.ndarray
) -> int:
    """-1 if a record's tags are damaged."""
    at = 0
    for i in range(len(numbers)):
        record, first = data[offsets[i] : offsets[i + 1]], at
        letters, _, qualities = layout(record)
        at = _spell(prefix, numbers[i], out, _copy(record[:NAME_OFFSET], out, at)) + 1
        out[at - 1], out[first + 12] = 0, at - first - NAME_OFFSET
        at = _copy(record[NAME_OFFSET + np.int64(record[12]) : qualities + letters], out, at)
        tags = record[qualities + letters :]
        while len(tags):
            size = _tag_size(tags)
            if size > len(tags):
                return -1
            is_kept = tags[2] != _TEXT and tags[2] != _HEX
            for kept in _KEPT_TEXT_TAGS:
                is_kept |= kept == half_at(tags, 0)
            if is_kept:
                at = _copy(tags[:size], out, at)
            tags = tags[size:]
        for byte in range(4):
            out[first + byte] = (at - first - 4) >> 8 * byte & 255
    return at
