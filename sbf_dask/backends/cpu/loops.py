"""The CPU's counterparts of the CUDA kernels. Each call takes the tiles from `start` to `stop`."""

from typing import Any

import numpy as np
from numba import njit

from sbf_dask.backends.base import HIT, LAST, SKETCH_INDEX_BITS, SPARSE, TILE, VALID
from sbf_dask.backends.cpu.intrinsics import leading_zeros, multiply_high, popcount, prefetch
from sbf_dask.backends.cpu.scheme import (
    ONE,
    Scheme,
    Tile,
    add_run,
    find_hits,
    find_minimizers,
    hash_smers,
    is_sparse,
    list_runs,
    load,
    low_bits,
    mark,
    mer,
    mer_masks,
    mix,
    new_tile,
    symbol_at,
    u64,
)
from sbf_dask.compiling import compiled

Text = tuple[np.ndarray, np.ndarray, int]  # letters or packed words, and the number of symbols
Range = tuple[np.ndarray, int, int]  # words, shards in the filter, the first shard

_PREFETCH_RUNS = 24


@compiled()
def _find_runs(
    scheme: Scheme, tile: Tile, text: Text, first: int, skipped: np.ndarray, total_shards: int
) -> int:
    load(scheme, tile, text[0], text[1], text[2], first)
    if len(skipped):
        for i in range(TILE):
            tile.valid[i] &= ~(skipped[(first + i) >> 5] >> (i & 31)) & 1
    find_minimizers(scheme, tile, TILE + 1)
    return list_runs(scheme, tile, total_shards)


@njit(inline="always")
def _locate(shards: Range, shard: Any) -> int:
    """The index of a shard's first word, or -1 if it belongs to another range."""
    at = 4 * (int(np.int64(shard)) - shards[2])
    return at if 0 <= at < len(shards[0]) else -1


@njit(inline="always")
def _prefetch_first(shards: Range, tile: Tile) -> None:
    for run in range(_PREFETCH_RUNS):
        prefetch(shards[0], _locate(shards, tile.run_shards[run]))


@njit(inline="always")
def _locate_ahead(shards: Range, tile: Tile, run: int) -> int:
    # A prefetch cannot fault, so the shard need not be ours, nor the run exist.
    prefetch(shards[0], 4 * (np.int64(tile.run_shards[run + _PREFETCH_RUNS]) - shards[2]))
    return _locate(shards, tile.run_shards[run])


@compiled(nogil=True)
def insert(
    start: int, stop: int, scheme: Scheme, text: Text, shards: Range, skipped: np.ndarray
) -> int:
    tile, inserted = new_tile(), 0
    for first in range(start, stop, TILE):
        runs = _find_runs(scheme, tile, text, first, skipped, shards[1])
        _prefetch_first(shards, tile)
        hash_smers(scheme, tile, TILE)
        for run in range(runs):
            at, length = _locate_ahead(shards, tile, run), tile.run_lengths[run]
            inserted += length
            if at >= 0:
                add_run(scheme, shards[0], at, tile.digests, tile.run_starts[run], length)
    return inserted


@compiled(nogil=True)
def probe(
    start: int, stop: int, scheme: Scheme, text: Text, shards: Range, planes: np.ndarray
) -> None:
    tile, nothing = new_tile(), np.empty(0, np.uint32)
    words, digests, starts, lengths = shards[0], tile.digests, tile.run_starts, tile.run_lengths
    # Hits and sparse hits, one place after the word that their run starts in.
    found = np.zeros((2, TILE // 32 + 1), np.uint64)
    for first in range(start, stop, TILE):
        runs = _find_runs(scheme, tile, text, first, nothing, shards[1])
        _prefetch_first(shards, tile)
        hash_smers(scheme, tile, TILE)
        found[:] = 0
        for run in range(runs):
            at, begin = _locate_ahead(shards, tile, run), u64(starts[run])
            if at >= 0:
                hits = find_hits(scheme, words, at, digests, starts[run], lengths[run])
                hits <<= begin & u64(31)
                found[0, (begin >> u64(5)) + ONE] |= hits
                found[1, (begin >> u64(5)) + ONE] |= hits * u64(is_sparse(words, at))
        valid, last = tile.valid.view(np.uint64), tile.last.view(np.uint64)
        for word in range(TILE // 32):
            own = first // 32 + word
            planes[VALID, own], planes[LAST, own] = _as_bits(valid, word), _as_bits(last, word)
            planes[HIT, own] = found[0, word + 1] | found[0, word] >> u64(32)
            planes[SPARSE, own] = found[1, word + 1] | found[1, word] >> u64(32)


@njit(inline="always")
def _as_bits(flags: np.ndarray, word: int) -> Any:
    """32 flags, from eight in each item."""
    bits = u64(0)
    for i in range(4):
        bits |= flags[4 * word + i] * u64(0x0102040810204080) >> u64(56) << u64(8 * i)
    return bits


@compiled(nogil=True)
def pack_runs(
    start: int,
    stop: int,
    scheme: Scheme,
    text: Text,
    skipped: np.ndarray,
    bounds: np.ndarray,
    own: int,
    run_words: int,
) -> np.ndarray:
    """A row for each run that is not `own`'s: its owner, its position, and the packed run."""
    tile, bits = new_tile(), scheme.symbol_bits
    rows, count = np.empty(((stop - start) // 4 + TILE, 2 + run_words), np.uint32), 0
    for first in range(start, stop, TILE):
        if count + TILE > len(rows):
            rows = np.concatenate((rows, rows))
        for run in range(_find_runs(scheme, tile, text, first, skipped, bounds[-1])):
            owner = np.searchsorted(bounds, np.int64(tile.run_shards[run]), "right") - 1
            if owner == own:
                continue
            begin = tile.run_starts[run]
            rows[count, 0], rows[count, 1] = owner, first + begin
            for word in range(run_words):
                symbol, shift = divmod(32 * word, bits)
                rows[count, 2 + word] = tile.forward[min(begin + symbol, TILE + 63)] >> u64(shift)
            rows[count, -1] = rows[count, -1] & 0x7FFFFFF | tile.run_lengths[run] << 27
            count += 1
    return rows[:count]


@compiled(nogil=True)
def serve(
    start: int, stop: int, scheme: Scheme, runs: np.ndarray, shards: Range, replies: np.ndarray
) -> int:
    """Answer `runs[start:stop]`, or insert them if `replies` is empty. Count those not ours.

    Runs are laid end to end in a tile, and then hashed like any other text.
    """
    tile, strays, bits = new_tile(), 0, scheme.symbol_bits
    stride = scheme.longest_run + scheme.k - 1
    sparse_flag = ONE << u64(8 * replies.itemsize - 1)
    for batch in range(start, stop, TILE // stride):
        count = min(TILE // stride, stop - batch)
        ahead = behind = u64(0)
        for run in range(count):
            packed = runs[batch + run]
            for symbol in range(stride - 1, -1, -1):
                word, shift = symbol * bits >> 5, symbol * bits & 31
                pair = u64(packed[min(word + 1, len(packed) - 1)]) << u64(32) | u64(packed[word])
                code = pair >> u64(shift) & low_bits(bits)
                ahead = ahead << u64(bits) | code
                behind = behind >> u64(2) | (code ^ u64(2)) << u64(62)
                at = run * stride + symbol
                tile.forward[at], tile.reverse[at] = ahead, behind
        find_minimizers(scheme, tile, count * stride)
        for run in range(count):
            tile.run_shards[run] = multiply_high(mix(tile.keys[run * stride]), u64(shards[1]))
            prefetch(shards[0], _locate(shards, tile.run_shards[run]))
        hash_smers(scheme, tile, count * stride)
        for run in range(count):
            at, length = _locate(shards, tile.run_shards[run]), runs[batch + run, -1] >> 27
            if at < 0:
                strays += 1
            elif len(replies):
                hits = find_hits(scheme, shards[0], at, tile.digests, run * stride, length)
                replies[batch + run] = hits | sparse_flag * u64(is_sparse(shards[0], at))
            else:
                add_run(scheme, shards[0], at, tile.digests, run * stride, length)
    return strays


@compiled(nogil=True)
def apply_replies(planes: np.ndarray, positions: np.ndarray, replies: np.ndarray) -> None:
    sparse_flag = ONE << u64(8 * replies.itemsize - 1)
    hit, sparse = planes[HIT], planes[SPARSE]
    for run in range(len(replies)):
        hits = u64(replies[run]) & ~sparse_flag
        position: Any = np.int64(positions[run])
        mark(hit, position, hits)
        if u64(replies[run]) & sparse_flag:
            mark(sparse, position, hits)


@compiled(nogil=True)
def sketch(start: int, stop: int, scheme: Scheme, text: Text) -> np.ndarray:
    tile, masks = new_tile(), mer_masks(scheme, scheme.k)
    registers = np.zeros(1 << SKETCH_INDEX_BITS, np.uint32)
    for first in range(start, stop, TILE):
        load(scheme, tile, text[0], text[1], text[2], first)
        for i in range(TILE):
            if tile.valid[i]:
                hashed = mix(mer(tile.forward[i], tile.reverse[i], masks) + u64(0x9E3779B97F4A7C15))
                rank = leading_zeros(hashed << u64(SKETCH_INDEX_BITS) | ONE) + 1
                index = hashed >> u64(64 - SKETCH_INDEX_BITS)
                registers[index] = max(registers[index], rank)
    return registers


@compiled(nogil=True)
def list_kmers(start: int, stop: int, scheme: Scheme, text: Text) -> np.ndarray:
    tile, masks = new_tile(), mer_masks(scheme, scheme.k)
    kmers, count = np.empty(stop - start, np.uint64), 0
    for first in range(start, stop, TILE):
        load(scheme, tile, text[0], text[1], text[2], first)
        for i in range(TILE):
            if tile.valid[i]:
                kmers[count] = mer(tile.forward[i], tile.reverse[i], masks)
                count += 1
    return kmers[:count]


@njit(inline="always")
def _is_low_complexity(scheme: Scheme, kmer: Any, lowest: Any) -> bool:
    """See kernels/windows.cu. `lowest` has the lowest bit of each symbol set."""
    bits = u64(scheme.symbol_bits)
    highest = lowest << (bits - ONE)
    others, pairs = highest - lowest, 0
    for distance in range(1, scheme.k - 2):
        shift = u64(distance) * bits
        differs = kmer ^ kmer >> shift
        same = ~(((differs & others) + others) | differs) & highest >> shift
        pairs += popcount(same & same >> bits & same >> (bits + bits))
    return scheme.k > 3 and pairs > 2 * (scheme.k - 3)


@compiled(nogil=True)
def mask(
    start: int,
    stop: int,
    scheme: Scheme,
    text: Text,
    excluded: np.ndarray,
    low_complexity: bool,
    skipped: np.ndarray,
) -> None:
    tile, masks = new_tile(), mer_masks(scheme, scheme.k)
    lowest = masks[0] // low_bits(scheme.symbol_bits)
    for first in range(start, stop, TILE):
        load(scheme, tile, text[0], text[1], text[2], first)
        for i in range(TILE):
            if not tile.valid[i]:
                continue
            kmer = mer(tile.forward[i], tile.reverse[i], masks)
            index = np.searchsorted(excluded, kmer)
            is_excluded = index < len(excluded) and excluded[index] == kmer
            if is_excluded or (low_complexity and _is_low_complexity(scheme, kmer, lowest)):
                mark(skipped, first + i, ONE)


@compiled(nogil=True)
def pack(scheme: Scheme, letters: np.ndarray, words: np.ndarray) -> int:
    """Fill zeroed `words`, and stop at the first invalid symbol."""
    per_word, count = 64 // scheme.symbol_bits, len(letters) // scheme.symbol_width
    nothing = words[:0]
    for index in range(count):
        code = symbol_at(scheme, letters, nothing, index)
        if code < 0:
            return index
        words[index // per_word] |= u64(code) << u64(index % per_word * scheme.symbol_bits)
    return count
