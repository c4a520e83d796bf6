"""Dividing records into pieces that a core works on at once."""

from itertools import pairwise

import numpy as np


def record_pieces(offsets: np.ndarray, piece_bytes: int) -> list[tuple[int, int]]:
    """The first record of each piece, and the one after its last. `offsets` ends with the total."""
    firsts = np.searchsorted(offsets, np.arange(0, offsets[-1], piece_bytes))
    return list(pairwise(sorted({*firsts.tolist(), len(offsets) - 1})))
