"""A linear-time proof that an array is a suffix array. It shares no code with the sorter.

The array is right if it holds each position once and each row's suffix is less than the next one's
by its first letter or, where those are equal, by the row of the suffix one letter shorter
(Burkhardt and Kärkkäinen, 2003). Arrays are NumPy's or CuPy's, as `xp` says.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np


def is_suffix_array(text: Any, suffixes: np.ndarray, xp: Any = np, slab: int = 1 << 26) -> bool:
    """`text` is bytes in an `xp` array. `suffixes` is on the host and is read `slab` at a time."""
    length = len(text)
    if len(suffixes) != length:
        return False

    def slabs() -> Iterator[tuple[int, Any]]:
        """Each slab includes the first row of the next."""
        for start in range(0, length, slab):
            yield start, xp.asarray(suffixes[start : start + slab + 1]).astype(np.int64)

    # Rows count from 1, so that 0 is both the empty suffix and a position that is never listed.
    rows = xp.zeros(length + 1, np.uint32 if length < 1 << 32 else np.uint64)
    for start, positions in slabs():
        if not 0 <= int(positions.min()) <= int(positions.max()) < length:
            return False
        rows[positions] = xp.arange(start + 1, start + 1 + len(positions), dtype=rows.dtype)
    for start, positions in slabs():
        if not rows[start : min(start + slab, length)].all():
            return False
        letters, rests = text[positions], rows[positions + 1]
        same = letters[:-1] == letters[1:]
        if not ((letters[:-1] < letters[1:]) | (same & (rests[:-1] < rests[1:]))).all():
            return False
    return True
