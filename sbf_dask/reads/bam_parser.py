"""Unaligned BAM records on the host: finding them, and spelling them as FASTQ."""

import numpy as np
from numba import njit

from sbf_dask.reads.bam import NAME_OFFSET, NOT_PRIMARY, REVERSED, UNMAPPED
from sbf_dask.reads.chunk import MAX_READ_LETTERS
from sbf_dask.system.compiling import compiled

_LETTERS = np.frombuffer(b"=ACMGRSVTWYHKDBN", np.uint8)
_COMPLEMENTS = np.frombuffer(b"=TGKCYSBAWRDMHVN", np.uint8)
_AT, _PLUS, _LINE_FEED, _ARRAY, _TEXT, _HEX = b"@+\nBZH"
_VALUE_BYTES = np.zeros(256, np.int64)
_VALUE_BYTES[list(b"AcCsSiIfd")] = [1, 1, 1, 2, 2, 4, 4, 4, 8]
_MISSING_QUALITY = 255


@njit(inline="always")
def half_at(data: np.ndarray, at: int) -> int:
    return int(np.int64(data[at]) | np.int64(data[at + 1]) << 8)


@njit(inline="always")
def word_at(data: np.ndarray, at: int) -> int:
    return half_at(data, at) | half_at(data, at + 2) << 16


@njit(inline="always")
def layout(record: np.ndarray) -> tuple[int, int, int]:
    """Its number of letters, and where its sequence and its qualities start."""
    letters = word_at(record, 20)
    sequence = NAME_OFFSET + int(np.int64(record[12])) + 4 * half_at(record, 16)
    return letters, sequence, sequence + (letters + 1) // 2


@njit(inline="always")
def tag_size(rest: np.ndarray) -> int:
    """More than `len(rest)` if it is damaged."""
    if len(rest) > 3 and _VALUE_BYTES[rest[2]]:
        return 3 + _VALUE_BYTES[rest[2]]
    if len(rest) >= 8 and rest[2] == _ARRAY and _VALUE_BYTES[rest[3]]:
        return 8 + _VALUE_BYTES[rest[3]] * word_at(rest, 4)
    size = 3
    while size < len(rest) and (rest[size] or (rest[2] != _TEXT and rest[2] != _HEX)):
        size += 1
    return size + 1


@njit(inline="always")
def _name_length(record: np.ndarray) -> int:
    """A name ends in one NUL or more."""
    length = int(np.int64(record[12]))
    while length and not record[NAME_OFFSET + length - 1]:
        length -= 1
    return length


@njit(inline="always")
def _is_record(rest: np.ndarray) -> bool:
    if len(rest) < NAME_OFFSET or word_at(rest, 4) & word_at(rest, 24) != 0xFFFFFFFF:
        return False
    letters, _, qualities = layout(rest)
    if half_at(rest, 18) & (UNMAPPED | NOT_PRIMARY) != UNMAPPED or letters > MAX_READ_LETTERS:
        return False
    if not qualities + letters <= 4 + word_at(rest, 0) <= len(rest):
        return False
    length, is_plain = _name_length(rest), True
    for byte in rest[NAME_OFFSET : NAME_OFFSET + length]:
        is_plain &= byte >= 32
    return is_plain and length < rest[12]


@compiled(nogil=True)
def find_records(data: np.ndarray) -> np.ndarray:
    """Where each record starts, and the last one stops: at one that is cut short, or not valid."""
    offsets = np.empty(len(data) // NAME_OFFSET + 1, np.int64)
    offsets[0] = count = at = 0
    while _is_record(data[at:]):
        count, at = count + 1, at + 4 + word_at(data, at)
        offsets[count] = at
    return offsets[: count + 1].copy()


@compiled(nogil=True)
def spell_fastq(data: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """The records that `find_records` gave, in the direction in which they were sequenced."""
    size = 0
    for at in offsets[:-1]:
        size += _name_length(data[at:]) + 2 * word_at(data, at + 20) + 6
    text, written = np.empty(size, np.uint8), 0
    for at in offsets[:-1]:
        record, out = data[at:], text[written:]
        name, (letters, sequence, qualities) = _name_length(record), layout(record)
        for i in range(name):
            out[1 + i] = record[NAME_OFFSET + i]
        codes, scores = record[sequence:], record[qualities:]
        spelled, marks = out[name + 2 :], out[name + letters + 5 :]
        if half_at(record, 18) & REVERSED:
            for i in range(letters):
                spelled[letters - 1 - i] = _COMPLEMENTS[codes[i >> 1] >> (~i & 1) * 4 & 15]
                marks[letters - 1 - i] = _mark(scores[i])
        else:
            for i in range((letters + 1) // 2):  # an odd letter's partner is overwritten below
                spelled[2 * i] = _LETTERS[codes[i] >> 4]
                spelled[2 * i + 1] = _LETTERS[codes[i] & 15]
            for i in range(letters):
                marks[i] = _mark(scores[i])
        out[0], spelled[letters + 1] = _AT, _PLUS
        out[name + 1] = spelled[letters] = spelled[letters + 2] = marks[letters] = _LINE_FEED
        written += name + 2 * letters + 6
    return text


@njit(inline="always")
def _mark(score: int) -> int:
    """A missing quality is written as B, as samtools does."""
    return ord("B") if score == _MISSING_QUALITY else ord("!") + min(score, 93)
