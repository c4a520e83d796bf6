"""Records with only some of their bases: kernels/trimming/cut.cu on the CPU.

A plan has a row for each record that loses bases: its start and stop in `data`, the start of its
letters, and the bases that it loses in front and that it keeps. `out` begins as a copy of `data`,
and each loop gives the records' new stops.
"""

import numpy as np

from sbf_dask.backends.cpu.intrinsics import inlined
from sbf_dask.backends.cpu.renaming import copy_bytes
from sbf_dask.backends.cpu.trimming.bases import HostSide
from sbf_dask.backends.trimming import DESCRIBING_TAGS
from sbf_dask.reads.bam import FLAGS_OFFSET, REVERSED
from sbf_dask.reads.bam_parser import half_at, layout, tag_size, word_at
from sbf_dask.system.compiling import compiled

_AT, _PLUS, _CARRIAGE_RETURN, _LINE_FEED, _ARRAY = b"@+\r\nB"


@inlined
def _find(data: np.ndarray, at: int, wanted: int) -> int:
    while data[at] != wanted:
        at += 1
    return at


@inlined
def _line_end(data: np.ndarray, stop: int) -> np.ndarray:
    size = 0 if data[stop - 1] != _LINE_FEED else 2 if data[stop - 2] == _CARRIAGE_RETURN else 1
    return data[stop - size : stop]


@compiled(nogil=True)
def cut_text(data: np.ndarray, plan: np.ndarray, side: HostSide, out: np.ndarray) -> np.ndarray:
    stops = np.empty(len(plan), np.int64)
    for i in range(len(plan)):
        offset, end, first, _, length = plan[i]
        at = _find(data, offset, _LINE_FEED) + 1
        # The sequence's lines are at least as long as the letters that it keeps.
        plus = _find(data, at + length, _PLUS) if data[offset] == _AT else end
        at = copy_bytes(side.letters[first : first + length], out, at)
        at = copy_bytes(_line_end(data, plus), out, at)
        if plus < end:
            at = copy_bytes(data[plus : _find(data, plus, _LINE_FEED) + 1], out, at)
            at = copy_bytes(side.qualities[first : first + length], out, at)
            at = copy_bytes(_line_end(data, end), out, at)
        stops[i] = at
    return stops


@compiled(nogil=True)
def cut_bam(data: np.ndarray, plan: np.ndarray, side: HostSide, out: np.ndarray) -> np.ndarray:
    stops = np.empty(len(plan), np.int64)
    for i in range(len(plan)):
        offset, end, _, start, length = plan[i]
        record = data[offset:end]
        letters, sequence, qualities = layout(record)
        if half_at(record, FLAGS_OFFSET) & REVERSED:
            start = letters - start - length
        for place in range(length):
            code = record[sequence + (start + place) // 2] >> (~(start + place) & 1) * 4 & 15
            at = offset + sequence + place // 2
            out[at] = out[at] | code if place % 2 else code << 4
        at = offset + sequence + (length + 1) // 2
        at = copy_bytes(record[qualities + start : qualities + start + length], out, at)
        stops[i] = copy_bytes(record[qualities + letters :], out, at)
        for byte in range(4):
            out[offset + byte] = (stops[i] - offset - 4) >> 8 * byte & 255
            out[offset + 20 + byte] = length >> 8 * byte & 255
    return stops


@compiled(nogil=True)
def find_described(data: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    found = np.empty(len(offsets), np.uint8)
    for i, offset in enumerate(offsets):
        record = data[offset : offset + 4 + word_at(data, offset)]
        letters, _, qualities = layout(record)
        tags, is_described = record[qualities + letters :], half_at(record, 16) > 0
        while len(tags) and not is_described:
            size = tag_size(tags)
            is_described = size > len(tags) or tags[2] == _ARRAY
            for tag in DESCRIBING_TAGS:
                is_described = is_described or tag == half_at(tags, 0)
            tags = tags[size:]
        found[i] = is_described
    return found
