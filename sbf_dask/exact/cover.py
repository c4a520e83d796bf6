"""Difference covers: the sampled positions whose ranks end every suffix comparison early."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

# A longer period samples fewer suffixes, and so needs less memory, but reads further into repeats.
PERIODS = (256, 512, 1024, 2048, 4096, 8192, 16384)


@dataclass(frozen=True)
class Cover:
    """Residues modulo `period`, a power of two, whose differences give every residue.

    Any two text positions therefore share a shift below `period` that moves both onto the sample.
    """

    period: int

    @cached_property
    def residues(self) -> np.ndarray:
        """The marks of the shortest Wichmann ruler that covers the period (Colbourn and Ling)."""
        order = 0
        while 24 * order**2 + 36 * order + 13 < self.period:
            order += 1
        gaps = np.repeat(
            [0, 1, order + 1, 2 * order + 1, 4 * order + 3, 2 * order + 2, 1],
            [1, order, 1, order, 2 * order + 1, order + 1, order],
        )
        return np.unique(np.cumsum(gaps) % self.period).astype(np.int64)

    @cached_property
    def table(self) -> np.ndarray:
        """What the kernels read: `[log2(period), residue count, anchors..., slots...]`.

        `anchors[d]` is a residue that is still a residue after adding d. `slots[r]` numbers the
        residue r, so the sampled position p has index `p // period * count + slots[p % period]`.
        """
        residues = self.residues
        anchors = np.zeros(self.period, np.int32)
        for residue in residues:
            anchors[(residues - residue) % self.period] = residue
        slots = np.zeros(self.period, np.int32)
        slots[residues] = np.arange(len(residues))
        head = np.array([self.period.bit_length() - 1, len(residues)], np.int32)
        return np.concatenate([head, anchors, slots])

    def sample_size(self, text_length: int) -> int:
        """How many positions below `text_length` are sampled."""
        periods, rest = divmod(text_length, self.period)
        return periods * len(self.residues) + int(np.searchsorted(self.residues, rest))
