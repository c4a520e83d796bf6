"""The suffix sorter's kernels. `kernels/exact/sort.cu` describes each one."""

import numpy as np
from numpy import ndarray

from sbf_dask.backends.cpu.exact.primitives import (
    bits_from,
    expanded,
    inlined,
    routine,
    u64,
    window,
)

MERGE_TILE = 8

Tables = tuple[ndarray, int, ndarray, ndarray, int]  # `SuffixOrder.tables`
# text, bits, symbols in a key, cover table, ranks, whether the ranks are known
Order = tuple[ndarray, int, int, ndarray, ndarray, bool]


@expanded
def order_of(tables: Tables) -> Order:
    text, bits, cover, ranks, rank_count = tables
    return text, bits, 63 // bits, cover, ranks, rank_count > 0


@inlined
def sample_index(cover: ndarray, position: int) -> int:
    period = 1 << cover[0]
    return (position >> cover[0]) * cover[1] + cover[u64(2 + period + (position & (period - 1)))]


@routine
def precedes(order: Order, left: int, right: int) -> bool:
    text, bits, span, cover, ranks, ranked = order
    if left == right:
        return False
    mask = (1 << cover[0]) - 1
    shift = (cover[u64(2 + ((right - left) & mask))] - left) & mask if ranked else mask + 1
    ours, theirs = u64((left + span) * bits), u64((right + span) * bits)
    for _ in range(((shift - span) * bits + 63) >> 6):
        if bits_from(text, ours) != bits_from(text, theirs):
            return bits_from(text, ours) < bits_from(text, theirs)
        ours += u64(64)
        theirs += u64(64)
    if not ranked:
        return False
    left_rank = ranks[u64(sample_index(cover, left + shift))]
    return left_rank < ranks[u64(sample_index(cover, right + shift))]


@inlined
def key_at(text: ndarray, bits: int, position: int) -> np.uint64:
    return window(text, bits, position) >> u64(1)


@routine
def note_letters(first: int, last: int, letters: ndarray, present: ndarray) -> None:
    for item in range(first, last):
        if not present[letters[u64(item)]]:
            present[letters[u64(item)]] = 1


@routine
def pack_symbols(
    first: int, last: int, letters: ndarray, length: int, codes: ndarray, bits: int, words: ndarray
) -> None:
    for item in range(first, last):
        word = u64(0)
        for position in range(64 * item // bits, min(length, (64 * item + 63) // bits + 1)):
            code = u64(codes[letters[u64(position)]])
            spare = 64 * (item + 1) - (position + 1) * bits
            word |= code << u64(spare) if spare >= 0 else code >> u64(-spare)
        words[item] = word


@routine
def read_keys(
    first: int, last: int, text: ndarray, bits: int, positions: ndarray, keys: ndarray
) -> None:
    for item in range(first, last):
        keys[u64(item)] = key_at(text, bits, positions[u64(item)])


@routine
def merge_pair(
    order: Order,
    source: ndarray,
    target: ndarray,
    pair: tuple[int, int, int],
    first: int,
    last: int,
) -> None:
    start, middle, end = pair
    # The suffixes of a tandem repeat are already in text order, or in its reverse. One comparison
    # then saves a whole pass of them.
    if middle == end or (
        end - start > 4 and not precedes(order, source[middle], source[middle - 1])
    ):
        copy(source, first, target, first, last - first)
        return
    if end - start > 4 and precedes(order, source[end - 1], source[start]):
        turn = min(max(start + end - middle, first), last)
        copy(source, middle + first - start, target, first, turn - first)
        copy(source, turn - (end - middle), target, turn, last - turn)
        return
    done = first - start
    low, high = max(0, done - (end - middle)), min(done, middle - start)
    while low < high:
        taken = (low + high) >> 1
        if precedes(order, source[middle + done - 1 - taken], source[start + taken]):
            high = taken
        else:
            low = taken + 1
    left, right = start + low, middle + done - low
    for place in range(first, last):
        if right < end and (left == middle or precedes(order, source[right], source[left])):
            target[place] = source[right]
            right += 1
        else:
            target[place] = source[left]
            left += 1


@inlined
def copy(
    source: ndarray, source_start: int, target: ndarray, target_start: int, count: int
) -> None:
    for index in range(count):
        target[u64(target_start + index)] = source[u64(source_start + index)]


@routine
def merge_runs(
    first: int,
    last: int,
    tables: Tables,
    starts: ndarray,
    ends: ndarray,
    groups: int,
    width: int,
    source: ndarray,
    target: ndarray,
) -> None:
    order = order_of(tables)
    done, stop = first * MERGE_TILE, min(last * MERGE_TILE, ends[groups - 1])
    group, high = 0, groups - 1
    while group < high:
        middle = (group + high) >> 1
        if ends[middle] <= done:
            group = middle + 1
        else:
            high = middle
    while done < stop:
        before = ends[group - 1] if group else 0
        place = starts[group] + done - before
        group_end = starts[group] + ends[group] - before
        start = place - ((done - before) & (2 * width - 1))
        end = min(start + 2 * width, group_end)
        count = min(end - place, stop - done)
        merge_pair(
            order, source, target, (start, min(start + width, end), end), place, place + count
        )
        done += count
        group += done == ends[group]


@routine
def name_sample(
    first: int, last: int, tables: Tables, positions: ndarray, indices: ndarray, heads: ndarray
) -> None:
    order = order_of(tables)
    text, bits, cover = tables[:3]
    for item in range(first, last):
        position = positions[item]
        indices[item] = sample_index(cover, position)
        if item and key_at(text, bits, positions[item - 1]) == key_at(text, bits, position):
            heads[item] = precedes(order, positions[item - 1], position)


@routine
def assign_ranks(
    first: int, last: int, indices: ndarray, groups: ndarray, head_rows: ndarray, ranks: ndarray
) -> None:
    for item in range(first, last):
        ranks[u64(indices[u64(item)])] = head_rows[u64(groups[u64(item)] - 1)]


@routine
def read_rank_pairs(
    first: int, last: int, indices: ndarray, ranks: ndarray, size: int, step: int, keys: ndarray
) -> None:
    for item in range(first, last):
        index = indices[u64(item)]
        ahead = ranks[u64(min(index + step, size))]
        keys[u64(item)] = u64(ranks[u64(index)]) << u64(32) | u64(ahead)
