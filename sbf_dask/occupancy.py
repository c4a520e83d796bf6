"""How full a filter is, from the number of shards with each count of bits set."""

import logging
from dataclasses import dataclass

from sbf_dask.config import SHARD_BITS, Config

_OVERFULL_RATE = 0.01

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Occupancy:
    config: Config
    histogram: tuple[int, ...]

    @property
    def load_factor(self) -> float:
        bits_set = sum(bits * shards for bits, shards in enumerate(self.histogram))
        return bits_set / (SHARD_BITS * sum(self.histogram))

    @property
    def false_positive_rate(self) -> float:
        """For a random k-mer. Shard by shard, since the few that repeats fill decide it."""
        tests = self.config.hashes * (self.config.k - self.config.s + 1)
        chances = (n * (bits / SHARD_BITS) ** tests for bits, n in enumerate(self.histogram))
        return sum(chances) / sum(self.histogram)

    def warn_if_overfull(self, name: str) -> None:
        if self.false_positive_rate > _OVERFULL_RATE:
            logger.warning(
                "%s is overfull: about %.0f%% of random k-mers hit, so foreign reads will match; "
                "build it larger",
                name,
                100 * self.false_positive_rate,
            )
