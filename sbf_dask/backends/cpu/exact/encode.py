"""From a reference's letters to the symbols of its text. Only the host does this."""

import numpy as np

from sbf_dask.backends.cpu.exact.primitives import kernel, u64
from sbf_dask.backends.dna import CODES, FIRST_BASE, SEPARATOR


@kernel
def append_symbols(
    letters: np.ndarray, in_segment: bool, symbols: np.ndarray, count: int
) -> tuple[int, np.ndarray]:
    """Add bases after the first `count` symbols, with one separator after each run of them.

    Returns the new count, and a row for each run that begins: its index in `symbols` and `letters`.
    """
    runs = [(0, 0)][:0]
    at = 0
    while at < len(letters):
        if not in_segment:
            while at < len(letters) and CODES[letters[u64(at)]] < FIRST_BASE:
                at += 1
            if at < len(letters):
                runs.append((count, at))
        while at < len(letters) and CODES[letters[u64(at)]] >= FIRST_BASE:
            symbols[u64(count)] = CODES[letters[u64(at)]]
            count += 1
            at += 1
        if at < len(letters):
            symbols[u64(count)] = SEPARATOR
            count += 1
            in_segment = False
    table = np.empty((len(runs), 2), np.int64)
    for row, run in enumerate(runs):
        table[row, 0], table[row, 1] = run
    return count, table
