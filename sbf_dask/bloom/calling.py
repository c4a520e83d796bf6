"""The per-read call: does this read come from the filter's reference?"""

from dataclasses import dataclass

import numpy as np

from sbf_dask.backends.base import Thresholds
from sbf_dask.config import whole_number
from sbf_dask.errors import UsageError


@dataclass(frozen=True)
class Call:
    """With no threshold given, the default rule. Otherwise a hit, and every threshold given.

    False hits come in runs from the few shards that repeats have filled, so the default rule does
    not count hits. It wants hits in 3 shards, or 4 hits in sparse shards, and more of either as
    reads get longer. A read whose k-mers all hit matches however short it is.
    """

    min_hits: int | None = None
    min_fraction: float | None = None  # of the read's k-mers
    min_covered: int | None = None  # letters within a k-mer that hits

    def __post_init__(self) -> None:
        for name in ("min_hits", "min_covered"):
            if getattr(self, name) is not None:
                whole_number(name, getattr(self, name), 1)
        fraction = self.min_fraction
        if fraction is not None and not (isinstance(fraction, int | float) and 0 <= fraction <= 1):
            raise UsageError(f"min_fraction is {fraction!r}; use a number from 0 to 1")

    @property
    def thresholds(self) -> Thresholds:
        least = (self.min_hits or 1, self.min_covered or 0, self.min_fraction or 0.0)
        return Thresholds(self == Call(), *least)

    def matched(self, counts: np.ndarray) -> np.ndarray:
        """`counts` has a row for each of `backends.base.COUNTS`, in any integer type."""
        _, kmers, hits, covered, hit_shards, sparse_hits = counts
        matched = hits > 0
        if self == Call():
            # Chance hits grow with the length, and their spread with its root. The divisor of
            # 4000 comes in two steps because counts may be single bytes.
            more = np.sqrt(kmers // 160, dtype=float).astype(kmers.dtype) + kmers // 250 // 16
            enough = (hit_shards >= 3 + more) | (sparse_hits >= more + 4 + (kmers >= 64))
            return matched & (enough | (hits == kmers))
        if self.min_hits is not None:
            matched &= hits >= self.min_hits
        if self.min_fraction is not None:
            matched &= hits / np.maximum(kmers, 1) >= self.min_fraction
        if self.min_covered is not None:
            matched &= covered >= self.min_covered
        return matched


def check_call(call: object) -> None:
    if not isinstance(call, Call):
        raise UsageError(f"call is a {type(call).__name__}; use a Call")
