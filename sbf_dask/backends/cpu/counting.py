"""Counting bits: per record, as kernels/tally.cu does, and per shard."""

from typing import Any

import numpy as np
from numba import njit

from sbf_dask.backends.base import HIT, LAST, SPARSE, VALID
from sbf_dask.backends.cpu.intrinsics import atomic_or, leading_zeros, popcount
from sbf_dask.backends.cpu.scheme import ONE, bits_set, low_bits, u64
from sbf_dask.compiling import compiled


@njit(inline="always")
def _pair(plane: np.ndarray, word: int) -> Any:
    """A word of the plane above the word before it. Those before the start are zero."""
    high = u64(plane[word]) if word >= 0 else u64(0)
    return high << u64(32) | (u64(plane[word - 1]) if word > 0 else u64(0))


@compiled(nogil=True)
def measure(first: int, end: int, planes: np.ndarray, k: int, measures: np.ndarray) -> None:
    """Words of a plane each of k-mers, hits, covered symbols, hit shards and sparse hits."""
    hit, last = planes[HIT], planes[LAST]
    for word in range(first, end):
        hits = covered = u64(hit[word])
        span = 1
        while span < k:
            covered |= covered << u64(min(span, k - span))
            span *= 2
        earlier = _pair(hit, word - 1)
        if earlier:
            covered |= low_bits(k - 1 - leading_zeros(earlier))
        reach, goes_on, followers, steps = _pair(hit, word), ~_pair(last, word), u64(0), 0
        while hits and reach and steps < min(k - 1, 32):
            reach = (reach & goes_on) << ONE
            followers |= reach
            steps += 1
        measures[0, word], measures[1, word] = planes[VALID, word], hits
        measures[2, word], measures[3, word] = covered, hits & ~(followers >> u64(32))
        measures[4, word] = planes[SPARSE, word]


@compiled(nogil=True)
def count_between(
    first: int,
    end: int,
    planes: np.ndarray,
    starts: np.ndarray,
    stops: np.ndarray,
    counts: np.ndarray,
) -> None:
    for row in range(len(planes)):
        plane = planes[row]
        for record in range(first, end):
            start, stop = u64(starts[record]), u64(stops[record])
            start_word, stop_word = start >> u64(5), stop >> u64(5)
            total = popcount(u64(plane[stop_word]) & low_bits(stop & u64(31)))
            for word in range(start_word, stop_word):
                total += popcount(u64(plane[word]))
            total -= popcount(u64(plane[start_word]) & low_bits(start & u64(31)))
            counts[row, record] = total


@compiled(nogil=True)
def histogram(words: np.ndarray) -> np.ndarray:
    counts = np.zeros(257, np.int64)
    for at in range(0, len(words), 4):
        counts[bits_set(words, at)] += 1
    return counts


@compiled(nogil=True)
def unite(words: np.ndarray, others: np.ndarray) -> None:
    for index in range(len(words)):
        if others[index] & ~words[index]:
            atomic_or(words, index, others[index])
