"""What a reference holds that gives no k-mer: alignment gaps, and records shorter than k."""

import logging
from collections import defaultdict
from functools import reduce
from typing import NamedTuple

import numpy as np

from sbf_dask.config import Config
from sbf_dask.reads.chunk import Chunk
from sbf_dask.reads.folders import some_of

logger = logging.getLogger(__name__)


class Omitted(NamedTuple):
    gaps: int = 0
    short_records: int = 0
    shortest: int = 0  # in symbols, of the short records that have any

    @classmethod
    def of(cls, chunk: Chunk, lengths: np.ndarray, gaps: int, config: Config) -> "Omitted":
        """A record that spans chunks counts in its last, whose context has all of a short one."""
        symbols = lengths[: len(lengths) - chunk.is_open] // config.alphabet.symbol_width
        short = symbols[symbols < config.k]
        return cls(gaps, len(short), int(short[short > 0].min()) if short.any() else 0)

    def plus(self, other: "Omitted") -> "Omitted":
        shortest = min(self.shortest or other.shortest, other.shortest or self.shortest)
        return Omitted(self.gaps + other.gaps, self.short_records + other.short_records, shortest)


class Omissions:
    """Of all the files of one pass, for one warning of each kind."""

    def __init__(self) -> None:
        self._by_file: dict[str, Omitted] = defaultdict(Omitted)

    def add(self, file: str, omitted: Omitted) -> None:
        self._by_file[file] = self._by_file[file].plus(omitted)

    def warn(self, k: int) -> None:
        total = reduce(Omitted.plus, self._by_file.values(), Omitted())
        if total.gaps:
            gapped = [file for file, each in self._by_file.items() if each.gaps]
            warn_of_gaps(some_of(gapped), total.gaps)
        if count := total.short_records:
            logger.warning(
                "%s: %s no k-mer, being shorter than k = %d%s",
                some_of([file for file, each in self._by_file.items() if each.short_records]),
                "1 record gives" if count == 1 else f"{count:,} records give",
                k,
                f"; -k {total.shortest} would serve" if total.shortest else "",
            )


def warn_of_gaps(files: str, gaps: int) -> None:
    logger.warning(
        "%s: %s alignment gaps ('-' or '.') were skipped, so k-mers join the letters around them",
        *(files, f"{gaps:,}"),
    )
