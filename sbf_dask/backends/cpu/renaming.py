"""Copies of records under new titles, on the host, as kernels/rename.cu makes them."""

import numpy as np
from numba import njit

from sbf_dask.backends.cpu.pieces import record_pieces
from sbf_dask.backends.titles import KEPT_TEXT_TAGS, TAG_BYTES, Titles
from sbf_dask.reads.bam import NAME_OFFSET
from sbf_dask.reads.bam_parser import half_at, layout, tag_size
from sbf_dask.reads.parser import frozen
from sbf_dask.system.compiling import compiled
from sbf_dask.system.threads import parallel_map

_PIECE_BYTES = 2 << 20
_AT, _PLUS, _CARRIAGE_RETURN, _LINE_FEED, _ZERO, _TEXT, _HEX = b"@+\r\n0ZH"


def rename(
    text: np.ndarray, starts: np.ndarray, stops: np.ndarray, titles: Titles
) -> tuple[np.ndarray, np.ndarray, np.ndarray] | None:
    targets = titles.room(np, starts, stops)
    out, ends = np.empty(targets[-1], np.uint8), np.empty(len(starts), np.int64)
    prefix, loop = (
        np.frombuffer(titles.prefix, np.uint8),
        _each_bam if titles.is_bam else _each_text,
    )

    def piece(bounds: tuple[int, int]) -> None:
        rows = slice(*bounds)
        plan = np.stack(
            [starts[rows], stops[rows], titles.first + titles.places[rows], targets[rows]]
        )
        loop(frozen(text), plan, prefix, out, ends[rows])

    parallel_map(piece, record_pieces(targets, _PIECE_BYTES))
    return None if np.any(ends < 0) else (out, targets[:-1], ends)


@compiled(nogil=True)
def copy_bytes(source: np.ndarray, out: np.ndarray, at: int) -> int:
    target = out[at:]
    for i in range(len(source)):
        target[i] = source[i]
    return at + len(source)


@compiled(nogil=True)
def _spell(prefix: np.ndarray, number: int, out: np.ndarray, at: int) -> int:
    at, rest = copy_bytes(prefix, out, at), number
    while rest:
        at, rest = at + 1, rest // 10
    place = at
    while number:
        place -= 1
        out[place], number = _ZERO + number % 10, number // 10
    return at


@njit(inline="always")
def _line_end(record: np.ndarray, at: int) -> int:
    """Where the line's LF or CRLF starts."""
    while at < len(record) and record[at] != _LINE_FEED:
        at += 1
    return at - (record[at - 1] == _CARRIAGE_RETURN)


@compiled(nogil=True)
def _each_text(
    text: np.ndarray, plan: np.ndarray, prefix: np.ndarray, out: np.ndarray, ends: np.ndarray
) -> None:
    """FASTQ may repeat the title after its first '+', which no sequence holds."""
    for i in range(len(ends)):
        record, number, at = text[plan[0, i] : plan[1, i]], plan[2, i], plan[3, i]
        out[at] = record[0]
        at, start = _spell(prefix, number, out, at + 1), _line_end(record, 1)
        if record[0] == _AT:
            plus = start
            while record[plus] != _PLUS:
                plus += 1
            at, start = copy_bytes(record[start : plus + 1], out, at), _line_end(record, plus + 1)
        ends[i] = copy_bytes(record[start:], out, at)


@compiled(nogil=True)
def _each_bam(
    data: np.ndarray, plan: np.ndarray, prefix: np.ndarray, out: np.ndarray, ends: np.ndarray
) -> None:
    """A record with damaged tags ends at -1, and is the last."""
    for i in range(len(ends)):
        record, number, first = data[plan[0, i] : plan[1, i]], plan[2, i], plan[3, i]
        letters, _, qualities = layout(record)
        at = _spell(prefix, number, out, copy_bytes(record[:NAME_OFFSET], out, first)) + 1
        out[at - 1], out[first + 12] = 0, at - first - NAME_OFFSET
        at = copy_bytes(record[NAME_OFFSET + np.int64(record[12]) : qualities + letters], out, at)
        tags = record[qualities + letters :]
        while len(tags):
            size = tag_size(tags)
            if size > len(tags):
                ends[i] = -1
                return
            is_kept = tags[2] != _TEXT and tags[2] != _HEX
            for kind in range(len(KEPT_TEXT_TAGS)):
                if not is_kept and KEPT_TEXT_TAGS[kind] == half_at(tags, 0):
                    is_kept = True
                    for byte in tags[3 : size - 1]:
                        is_kept &= TAG_BYTES[kind, byte] > 0
            if is_kept:
                at = copy_bytes(tags[:size], out, at)
            tags = tags[size:]
        for place in range(4):
            out[first + place] = (at - first - 4) >> 8 * place & 255
        ends[i] = at
