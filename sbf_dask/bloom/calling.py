"""The per-read call: does this read come from the filter's reference?"""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from sbf_dask.backends.base import PLAIN_COUNTS, Thresholds
from sbf_dask.backends.evidence import DEFAULT_MIN_EVIDENCE
from sbf_dask.config import whole_number
from sbf_dask.errors import UsageError

RULES = ("evidence", "counts")

_MOST_EVIDENCE = 1 << 62


@dataclass(frozen=True)
class Call:
    """With no threshold given, the `rule` decides. Otherwise a hit, and every threshold given.

    The rule "evidence" wants `DEFAULT_MIN_EVIDENCE` bits, to which repeats and hits in crowded
    shards add little. The rule "counts" wants hits in 3 shards, or 4 hits in sparse shards, and
    more of either as reads get longer; or that all of a read's k-mers hit.
    """

    min_hits: int | None = None
    min_fraction: float | None = None  # of the read's k-mers
    min_covered: int | None = None  # letters within a k-mer that hits
    min_evidence: float | None = None  # bits
    rule: Literal["evidence", "counts"] = "evidence"

    def __post_init__(self) -> None:
        for name in ("min_hits", "min_covered"):
            if getattr(self, name) is not None:
                whole_number(name, getattr(self, name), 1)
        fraction, bits = self.min_fraction, self.min_evidence
        if fraction is not None and not (isinstance(fraction, int | float) and 0 <= fraction <= 1):
            raise UsageError(f"min_fraction is {fraction!r}; use a number from 0 to 1")
        is_number = isinstance(bits, int | float | np.integer) and not isinstance(bits, bool)
        if bits is not None and not (is_number and 0 <= bits <= _MOST_EVIDENCE):
            raise UsageError(f"min_evidence is {bits!r}; use a number of bits from 0")
        if self.rule not in RULES:
            raise UsageError(f"rule is {self.rule!r}; use one of {list(RULES)}")
        if self.rule == "counts" and bits is not None:
            raise UsageError(
                "give --call counts or --min-evidence (rule or min_evidence), not both"
            )

    @property
    def is_by_rule(self) -> bool:
        """Whether no threshold was given."""
        return self == Call(rule=self.rule)

    @property
    def thresholds(self) -> Thresholds:
        if self.is_by_rule and self.rule == "evidence":
            return Call(min_evidence=DEFAULT_MIN_EVIDENCE).thresholds
        least = (self.min_hits or 1, self.min_covered or 0, self.min_fraction or 0.0)
        return Thresholds(self.is_by_rule, math.ceil(self.min_evidence or 0), *least)

    def matched(self, counts: np.ndarray) -> np.ndarray:
        """`counts` has a row for each field of a `RecordCounts`, in any integer type.

        Given only the first six, which hold no evidence, the rule is "counts".
        """
        _, kmers, hits, covered, hit_shards, sparse_hits, *weighed = counts
        least = self.thresholds
        matched = hits >= least.hits
        if least.by_shards or (self.is_by_rule and not weighed):
            # Chance hits grow with the length, and their spread with its root. The divisor of
            # 4000 comes in two steps because counts may be single bytes.
            more = np.sqrt(kmers // 160, dtype=float).astype(kmers.dtype) + kmers // 250 // 16
            enough = (hit_shards >= 3 + more) | (sparse_hits >= more + 4 + (kmers >= 64))
            return matched & (enough | (hits == kmers))
        if least.evidence:
            if not weighed:
                raise UsageError(f"counts has {len(PLAIN_COUNTS)} rows, and none of evidence")
            matched &= weighed[0] >= least.evidence
        if least.fraction:
            matched &= hits / np.maximum(kmers, 1) >= least.fraction
        if least.covered:
            matched &= covered >= least.covered
        return matched


def check_call(call: object) -> None:
    if not isinstance(call, Call):
        raise UsageError(f"call is a {type(call).__name__}; use a Call")
