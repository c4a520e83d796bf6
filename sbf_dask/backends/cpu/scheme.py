"""The hash scheme in Numba, and a tile's windows cut into runs: kernels/runs.cuh on the CPU.

Parameters are values, not constants, so that one compilation serves every configuration. Work goes
in short passes over a tile, most of which the compiler turns into vector instructions.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import njit

from sbf_dask.alphabet import INVALID
from sbf_dask.backends.base import TILE, RunFormat
from sbf_dask.backends.cpu.intrinsics import atomic_or, multiply_high, popcount
from sbf_dask.compiling import compiled
from sbf_dask.config import Config, shard_qualities

# Numba turns a mix of signed and unsigned 64-bit integers into a float, hence the many casts.
u64: Any = np.uint64
ONE = u64(1)
SPAN = TILE + 64  # a tile's symbols, with those of its last windows and of one more
ROW = SPAN + 64  # of digests, with room for `find_hits` to read past the last


class Scheme(NamedTuple):
    k: int
    s: int
    m: int
    rounds: int
    canonical: bool
    symbol_bits: int
    symbol_width: int
    letter_count: int
    symbol_count: int
    longest_run: int
    letter_codes: np.ndarray
    qualities: np.ndarray  # of a shard, by its bits set
    kmers_with_smer: np.ndarray  # for each s-mer of a run, a bit for each k-mer that holds it

    @classmethod
    def of(cls, config: Config) -> "Scheme":
        alphabet, longest = config.alphabet, RunFormat.of(config).longest
        smers = config.k - config.s + 1
        tested = range(-(-(longest + smers - 1) // 16) * 16)
        return cls(
            *(config.k, config.s, config.m, config.hashes // 4, config.canonical),
            *(alphabet.symbol_bits, alphabet.symbol_width),
            *(len(alphabet.letters), alphabet.symbol_count),
            longest,
            alphabet.letter_codes,
            np.array(list(shard_qualities(config)), np.uint64),
            np.array([(2**smers - 1 << j >> smers - 1) % 2**32 for j in tested], np.uint64),
        )


class Tile(NamedTuple):
    """Scratch arrays, by position in the tile."""

    forward: np.ndarray  # the next 64 bits of symbols, the earliest lowest
    reverse: np.ndarray  # the reverse complement of those 32 bases
    invalid: np.ndarray  # of symbols
    valid: np.ndarray  # of windows
    last: np.ndarray  # of its super-k-mer
    keys: np.ndarray
    digests: np.ndarray  # a `ROW` for each round
    edges: np.ndarray
    run_starts: np.ndarray  # these three by run
    run_lengths: np.ndarray
    run_shards: np.ndarray


@compiled()
def new_tile() -> Tile:
    u, i = np.zeros((4, SPAN), np.uint64), np.zeros((3, SPAN), np.int64)
    flags, digests = np.zeros((3, SPAN), np.uint8), np.zeros(4 * ROW, np.uint64)
    return Tile(u[0], u[1], flags[0], flags[1], flags[2], u[2], digests, i[0], i[1], i[2], u[3])


@njit(inline="always")
def low_bits(count: int) -> Any:
    return ~u64(0) >> u64(64 - count) if count > 0 else u64(0)


@njit(inline="always")
def mix(value: Any) -> Any:
    value = (value ^ (value >> u64(30))) * u64(0xBF58476D1CE4E5B9)
    value = (value ^ (value >> u64(27))) * u64(0x94D049BB133111EB)
    return value ^ (value >> u64(31))


@njit(inline="always")
def fold(value: Any) -> Any:
    product = value * u64(0x85EBCA77)
    return (product ^ (product >> u64(32))) & u64(0xFFFFFFFF)


@njit(inline="always")
def symbol_at(scheme: Scheme, letters: np.ndarray, packed: np.ndarray, index: int) -> int:
    """A symbol's code, or -1. One of `letters` and `packed` is empty."""
    if len(packed):
        per_word = 64 // scheme.symbol_bits
        word = packed[index // per_word] >> u64(index % per_word * scheme.symbol_bits)
        code = int(np.int64(word & low_bits(scheme.symbol_bits)))
        return code if code < scheme.symbol_count else -1
    code = 0
    for position in range(index * scheme.symbol_width, (index + 1) * scheme.symbol_width):
        digit = scheme.letter_codes[letters[position]]
        if digit == INVALID:
            return -1
        code = code * scheme.letter_count + digit
    return code


@compiled()
def load(
    scheme: Scheme, tile: Tile, letters: np.ndarray, packed: np.ndarray, count: int, first: int
) -> None:
    """Fill `forward`, `reverse` and `valid` from the symbols at `first`."""
    present = min(SPAN, count - first)
    forward, reverse, valid, codes = tile.forward, tile.reverse, tile.valid, tile.run_starts
    if scheme.symbol_width == 1 and not len(packed):
        own, table = letters[first : first + present], scheme.letter_codes
        for i in range(present):
            codes[i] = table[own[i]] if table[own[i]] != INVALID else -1
    else:
        for i in range(present):
            codes[i] = symbol_at(scheme, letters, packed, first + i)
    codes[present:] = -1
    for i in range(TILE):
        tile.invalid[i] = codes[i] < 0
    ahead, behind, streak, bits, k = u64(0), u64(0), 0, u64(scheme.symbol_bits), scheme.k
    for step in range(SPAN):
        at = u64(SPAN - 1 - step)
        streak = streak + 1 if codes[at] >= 0 else 0
        code = u64(max(codes[at], 0))
        ahead = ahead << bits | code
        behind = behind >> u64(2) | (code ^ u64(2)) << u64(62)
        forward[at], reverse[at], valid[at] = ahead, behind, streak >= k


@njit(inline="always")
def mer_masks(scheme: Scheme, length: int) -> tuple[Any, Any, Any]:
    """For `mer`. Forward only, the reverse strand is made too large ever to be chosen."""
    shift = u64(64 - 2 * length) if scheme.canonical else u64(0)
    return low_bits(length * scheme.symbol_bits), shift, u64(0) if scheme.canonical else ~u64(0)


@njit(inline="always")
def mer(forward: Any, reverse: Any, masks: tuple[Any, Any, Any]) -> Any:
    return min(forward & masks[0], reverse >> masks[1] | masks[2])


@compiled()
def find_minimizers(scheme: Scheme, tile: Tile, windows: int) -> None:
    forward, reverse, keys, spare = tile.forward, tile.reverse, tile.keys, tile.digests
    mmers, masks = scheme.k - scheme.m + 1, mer_masks(scheme, scheme.m)
    if scheme.m * scheme.symbol_bits > 32:
        factor, offset, kept = u64(0x9E3779B97F4A7C15), u64(0x6A09E667F3BCC909), ~u64(0)
    else:
        factor, offset, kept = u64(0x9E3779B1), u64(0x6A09E667), u64(0xFFFFFFFF)
    for i in range(windows + mmers - 1):
        keys[i] = (mer(forward[i], reverse[i], masks) * factor + offset) & kept
    done = 1
    while done < mmers:  # each pass doubles the span of the sliding minimum
        step = min(done, mmers - done)
        done += step
        later = keys[step:]
        for i in range(windows + mmers - done):
            spare[i] = min(keys[i], later[i])
        for i in range(windows + mmers - done):
            keys[i] = spare[i]


@compiled()
def hash_smers(scheme: Scheme, tile: Tile, windows: int) -> None:
    """Call it after `find_minimizers`, which borrows `digests`."""
    forward, reverse, digests = tile.forward, tile.reverse, tile.digests
    masks = mer_masks(scheme, scheme.s)
    for i in range(windows + scheme.k - scheme.s):
        smer = mer(forward[i], reverse[i], masks)
        digests[i] = fold((smer * u64(0xD6E8FEB86659FD93) + u64(0xBB67AE8584CAA73B)) >> u64(32))
    for i in range(u64((scheme.rounds - 1) * ROW)):
        digests[i + u64(ROW)] = fold(digests[i])


@compiled()
def list_runs(scheme: Scheme, tile: Tile, total_shards: int) -> int:
    """Fill `last` and the arrays by run, and count the runs."""
    valid, last, keys, edges = tile.valid, tile.last, tile.keys, tile.edges
    for i in range(TILE):
        last[i] = valid[i] & ((keys[i] != keys[i + 1]) | (valid[i + 1] ^ 1))
    # Where super-k-mers and gaps start is unpredictable, so listing them takes no branch.
    count, ended = u64(0), np.uint8(1)
    for i in range(TILE):
        edges[count] = i
        count += u64(ended | (valid[i] ^ valid[max(i - 1, 0)]))
        ended = last[i]
    edges[count] = TILE
    starts, lengths, shards, runs = tile.run_starts, tile.run_lengths, tile.run_shards, u64(0)
    for edge in range(count):
        start, stop = edges[edge], edges[edge + ONE]
        shard = multiply_high(mix(keys[u64(start)]), u64(total_shards))
        while start < stop and valid[u64(start)]:
            starts[runs], shards[runs] = start, shard
            lengths[runs] = min(stop - start, scheme.longest_run)
            start, runs = start + scheme.longest_run, runs + ONE
    return int(np.int64(runs))


@njit(inline="always")
def find_hits(
    scheme: Scheme, words: np.ndarray, at: int, digests: np.ndarray, start: int, length: int
) -> Any:
    """Bit i: the shard at `words[at]` holds k-mer i of the run at `start`.

    It tests the s-mers of the longest run, whatever the length, which makes it one vector loop.
    """
    a, b, c, d = words[u64(at)], words[u64(at + 1)], words[u64(at + 2)], words[u64(at + 3)]
    missed, six, kmers_with = u64(0), u64(63), scheme.kmers_with_smer
    for turn in range(scheme.rounds):
        first = u64(turn * ROW + start)
        for j in range(u64(len(kmers_with))):
            digest = digests[first + j]
            held = a >> (digest & six) & b >> (digest >> u64(8) & six)
            held &= c >> (digest >> u64(16) & six) & d >> (digest >> u64(24) & six)
            missed |= ((held & ONE) - ONE) & kmers_with[j]
    return ~missed & ((ONE << u64(length)) - ONE)


@njit(inline="always")
def add_run(
    scheme: Scheme, words: np.ndarray, at: int, digests: np.ndarray, start: int, length: int
) -> None:
    a = b = c = d = u64(0)
    six = u64(63)
    for j in range(u64(start), u64(start + length + scheme.k - scheme.s)):
        for turn in range(scheme.rounds):
            digest = digests[u64(turn * ROW) + j]
            a, b = a | ONE << (digest & six), b | ONE << (digest >> u64(8) & six)
            c, d = c | ONE << (digest >> u64(16) & six), d | ONE << (digest >> u64(24) & six)
    for offset, bits in enumerate((a, b, c, d)):
        if bits & ~words[at + offset]:
            atomic_or(words, at + offset, bits)


@njit(inline="always")
def bits_set(words: np.ndarray, at: int) -> int:
    low = popcount(words[at]) + popcount(words[at + 1])
    return low + popcount(words[at + 2]) + popcount(words[at + 3])


@njit(inline="always")
def mark(plane: np.ndarray, position: int, bits: Any) -> None:
    """OR a run's bits, which may straddle two words, into a bit plane."""
    shifted = bits << u64(position & 31)
    plane[position >> 5] |= np.uint32(shifted)
    if shifted >> u64(32):
        plane[(position >> 5) + 1] |= np.uint32(shifted >> u64(32))
