"""What reads have left on each reference's points, summed by reference."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from sbf_dask.profiling.tally import Tally
from sbf_dask.storage.collection_file import References
from sbf_dask.threads import parallel_map

_POINTS_AT_A_TIME = 1 << 17


class Coverage(NamedTuple):
    """Over a reference's usable points; or over all, if it is too short to have one."""

    points: np.ndarray
    covered: np.ndarray
    touched: np.ndarray


class Agreement(NamedTuple):
    """Over the points whose k-mer a best read spans. Each point weighs the same."""

    spanned: np.ndarray
    hit: np.ndarray  # the sum of the shares of its reads that hit
    overlaps: np.ndarray  # points that one read hits and another spans
    confirmed: np.ndarray  # points that two hit
    first_hit: np.ndarray  # as `hit`, of the points that two reads span
    both_hit: np.ndarray  # the sum of the chances that two of its reads both hit
    telling: np.ndarray  # points under reads with no tie
    piled: np.ndarray  # those under more such reads than is usual


def coverage_of(references: References, tally: Tally) -> Coverage:
    firsts, packed = references.grid[:, 0], np.packbits(references.usable, bitorder="little")
    usable = np.pad(packed, (0, -len(packed) % 4)).view(np.uint32)
    words, shifts = firsts // 32, (firsts % 32).astype(np.uint32)

    def bits(plane: np.ndarray) -> np.ndarray:
        plane = np.append(plane, np.uint32(0))
        through = np.cumsum(np.bitwise_count(plane), dtype=np.int64)[words]
        return np.diff(through - np.bitwise_count(plane[words] >> shifts))

    count = bits(usable)
    marked = (
        np.where(count, bits(each & usable), bits(each)) for each in (tally.covered, tally.touched)
    )
    return Coverage(np.where(count, count, np.maximum(np.diff(firsts), 1)), *marked)


def agreement_of(references: References, tally: Tally, usual_pile: np.ndarray) -> Agreement:
    firsts = references.grid[:, 0]
    sums = np.zeros((len(Agreement._fields), len(usual_pile)))

    def add(bounds: tuple[int, int]) -> None:
        own = firsts[bounds[0] : bounds[1] + 1]
        counters = tally.counters[:, own[0] : own[-1]]
        spanned = np.flatnonzero(counters[0] > 0)
        edges = np.searchsorted(spanned, own - own[0])
        spans, hits, sole = counters.take(spanned, axis=1).astype(float)
        sizes, share = np.diff(edges), hits / spans
        first_hit = share * (spans > 1)
        values = (spans > 0, share, first_hit > 0, hits > 1, first_hit)
        values += (share * (hits - 1) / np.maximum(spans - 1, 1), sole > 0)  # type: ignore[assignment]
        values += (sole > np.repeat(usual_pile[slice(*bounds)], sizes),)  # type: ignore[assignment]
        listed = np.flatnonzero(sizes)
        sums[:, bounds[0] + listed] = np.add.reduceat(np.stack(values), edges[listed], axis=1)

    cuts = np.searchsorted(firsts, np.arange(0, firsts[-1], _POINTS_AT_A_TIME)).tolist()
    parallel_map(add, pairwise([*cuts, len(usual_pile)]))
    return Agreement(*sums)
