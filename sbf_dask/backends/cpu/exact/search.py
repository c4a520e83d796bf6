"""Look-ups in the suffix array. `kernels/exact/search.cuh` and `search.cu` describe each one."""

import numpy as np
from numpy import ndarray

from sbf_dask.backends.cpu.exact.deque import MAX_RANGE
from sbf_dask.backends.cpu.exact.primitives import i64, inlined, routine, u64, window
from sbf_dask.backends.cpu.intrinsics import prefetch

BITS = 3
SPAN = 21
BASE_FLAGS = u64(0x4924924924924924)
LETTERS = np.frombuffer(b"NNNNACGT", np.uint8)
LOOKAHEAD = 8  # items between the stages of `look_ahead`

# text, rows, whether rows are wide, prefix table, prefix length
Index = tuple[ndarray, ndarray, int, ndarray, int]
Batch = tuple[ndarray, int, int]  # both strands packed, their mirror, k
Pair = tuple[ndarray, ndarray]


@inlined
def symbols(text: ndarray, position: int, count: int) -> np.uint64:
    return window(text, BITS, position) >> u64(64 - BITS * count)


@routine
def same_symbols(text: ndarray, left: int, right: int, length: int) -> bool:
    for depth in range(0, length, SPAN):
        count = min(SPAN, length - depth)
        if symbols(text, left + depth, count) != symbols(text, right + depth, count):
            return False
    return True


@inlined
def prefix_code(bases: np.uint64, count: int) -> int:
    code = i64(bases >> u64(16))
    code = (code & 0x0C30C30C30C3) | (code >> 1 & 0x30C30C30C30C)
    code = (code & 0x00F00F00F00F) | (code >> 2 & 0x0F00F00F00F0)
    code = (code & 0x0000FF0000FF) | (code >> 4 & 0x00FF0000FF00)
    code = (code & 0xFFFF) | (code >> 8 & 0xFFFF0000)
    return code >> (32 - 2 * count)


@inlined
def position_of(index: Index, row: int) -> int:
    rows = index[1]
    if index[2]:
        return i64(rows[u64(2 * row)]) | i64(rows[u64(2 * row + 1)]) << 32
    return i64(rows[u64(row)])


@inlined
def first_at_least(
    index: Index, low: int, high: int, depth: int, key: np.uint64, count: int
) -> int:
    while low < high:
        middle = (low + high) >> 1
        if symbols(index[0], position_of(index, middle) + depth, count) < key:
            low = middle + 1
        else:
            high = middle
    return low


@inlined
def narrow(
    index: Index, low: int, high: int, depth: int, key: np.uint64, count: int
) -> tuple[int, int]:
    if ~key & BASE_FLAGS >> u64(BITS * (SPAN - count)):
        return 0, 0
    while low < high:
        middle = (low + high) >> 1
        found = symbols(index[0], position_of(index, middle) + depth, count)
        if found == key:
            return (
                first_at_least(index, low, middle, depth, key, count),
                first_at_least(index, middle + 1, high, depth, key + u64(1), count),
            )
        if found < key:
            low = middle + 1
        else:
            high = middle
    return low, high


@inlined
def find(index: Index, pattern: ndarray, start: int, length: int) -> tuple[int, int]:
    prefixes, known = index[3], min(length, index[4])
    spare = 2 * (index[4] - known)
    code = prefix_code(window(pattern, BITS, start), known)
    low, high = prefixes[u64(code << spare)], prefixes[u64((code + 1) << spare)]
    depth = 0
    while depth < length and low < high:
        count = min(SPAN, length - depth)
        low, high = narrow(index, low, high, depth, symbols(pattern, start + depth, count), count)
        depth += SPAN
    return low, high


@routine
def lengthen(
    index: Index, low: int, high: int, pattern: ndarray, start: int, length: int, limit: int
) -> tuple[int, int, int]:
    step = SPAN
    while step and length < limit:
        count = min(step, limit - length)
        longer = narrow(index, low, high, length, symbols(pattern, start + length, count), count)
        if longer[0] < longer[1]:
            low, high = longer
            length += count
        else:
            step = count // 2
    return low, high, length


@routine
def refine_prefixes(first: int, last: int, index: Index, refined: ndarray) -> None:
    prefixes, prefix_length = index[3:]
    for item in range(first, last):
        row = prefixes[item >> 2]
        if item & 3:
            key = 0
            for base in range(prefix_length, -1, -1):
                key = key << BITS | 4 | (item >> 2 * base & 3)
            end = prefixes[(item >> 2) + 1]
            row = first_at_least(index, row, end, 0, u64(key), prefix_length + 1)
        refined[item] = row


@inlined
def look_ahead(index: Index, strands: ndarray, start: int, stage: int) -> None:
    """A look-up misses the cache three times in a row: in the table, the suffix array and the text.

    Callers request each of these stages for a later k-mer, while they finish an earlier one.
    """
    prefixes = index[3]
    code = prefix_code(window(strands, BITS, start), index[4])
    if stage == 0:
        prefetch(prefixes, code)
        return
    low, high = prefixes[u64(code)], prefixes[u64(code + 1)]
    middle = (low + high) >> 1
    if stage == 1:
        prefetch(index[1], middle << index[2])
        return
    for row in range(max(low, middle - 4), min(high, middle + 4)):
        prefetch(index[0], position_of(index, row) * BITS >> 6)


@routine
def flag_kmers(
    first: int,
    last: int,
    index: Index,
    batch: Batch,
    passed: ndarray,
    filtered: int,
    stride: int,
    flags: ndarray,
) -> None:
    strands, mirror, k = batch
    for item in range(first, last):
        start, stop = item * stride, min(item * stride + stride, mirror - k + 2)
        wanted = False
        for at in range(start, stop):
            flags[u64(at)] = not filtered or passed[u64(min(at, mirror - at - k + 1))] != 0
            wanted |= flags[u64(at)] != 0
        if not wanted or stride == 1:
            continue
        for stage in range(3):
            ahead = min(item + (3 - stage) * LOOKAHEAD, last - 1)
            look_ahead(index, strands, ahead * stride + stride - 1, stage)
        low, high = find(index, strands, start + stride - 1, k - stride + 1)
        if low == high:
            flags[start:stop] = 0


@routine
def find_kmers(first: int, last: int, index: Index, strands: ndarray, k: int, ranges: Pair) -> None:
    range_rows, range_sizes = ranges
    for item in range(first, last):
        for stage in range(3):
            ahead = item + (3 - stage) * LOOKAHEAD
            if ahead < last and range_sizes[u64(ahead)]:
                look_ahead(index, strands, ahead, stage)
        if range_sizes[u64(item)]:
            low, high = find(index, strands, item, k)
            range_rows[u64(item)] = low
            range_sizes[u64(item)] = min(high - low, MAX_RANGE)


@routine
def find_queries(
    first: int,
    last: int,
    index: Index,
    batch: Batch,
    passed: ndarray,
    filtered: int,
    extents: Pair,
    ranges: Pair,
) -> None:
    (strands, mirror, k), (starts, lengths), (range_rows, range_sizes) = batch, extents, ranges
    for item in range(first, last):
        forward, length = starts[item >> 1], lengths[item >> 1]
        reverse = mirror - forward - length + 1
        rejected = filtered != 0 and length >= k and passed[forward] == 0
        repeated = item & 1 == 1 and same_symbols(strands, forward, reverse, length)
        low = high = 0
        if length and not rejected and not repeated:
            low, high = find(index, strands, reverse if item & 1 else forward, length)
        range_rows[item] = low
        range_sizes[item] = high - low


@routine
def spell_text(first: int, last: int, text: ndarray, letters: ndarray) -> None:
    for item in range(first, last):
        letters[u64(item)] = LETTERS[symbols(text, item, 1)]
