"""The 3-bit codes of indexed DNA and of reads, and what the kernels report for each read.

0 is the end of the text. A base has the top bit set, and its complement differs in the other two.
"""

from enum import IntEnum

import numpy as np

SYMBOL_BITS = 3
SEPARATOR = 1  # ends each record of the text, and stands for each run of letters that are no base
UNKNOWN = 2  # such a letter in a read; no symbol of the text equals it
FIRST_BASE = 4  # then C, G, T
MISMATCH_COST = 2  # against 1 for a match


def _codes(bases: str) -> np.ndarray:
    codes = np.full(256, UNKNOWN, np.uint16)
    for letter, base in zip("ACGTU", bases, strict=True):
        codes[[ord(letter), ord(letter.lower())]] = FIRST_BASE + "ACGT".index(base)
    return codes


CODES = _codes("ACGTT")
COMPLEMENT_CODES = _codes("TGCAA")


class Field(IntEnum):
    """The rows of `place_reads`' results. `OFFSET` counts along the strand that matched."""

    DONE = 0
    KMERS = 1
    HITS = 2
    TRUNCATED = 3
    TIED = 4
    SCORE = 5
    STRAND = 6
    SEGMENT = 7
    OFFSET = 8
    POSITION = 9
    LENGTH = 10
