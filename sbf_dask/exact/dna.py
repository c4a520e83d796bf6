"""The 3-bit codes of indexed DNA and of the reads that are looked up in it.

0 is the end of the text. A base has the top bit set, and its complement differs in the other two.
"""

import numpy as np

SYMBOL_BITS = 3
SEPARATOR = 1  # ends each record of the text, and stands for each run of letters that are no base
UNKNOWN = 2  # such a letter in a read; no symbol of the text equals it
FIRST_BASE = 4  # then C, G, T


def _codes(bases: str) -> np.ndarray:
    codes = np.full(256, UNKNOWN, np.uint16)
    for letter, base in zip("ACGTU", bases, strict=True):
        codes[[ord(letter), ord(letter.lower())]] = FIRST_BASE + "ACGT".index(base)
    return codes


CODES = _codes("ACGTT")
COMPLEMENT_CODES = _codes("TGCAA")
