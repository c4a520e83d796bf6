"""Which letters a filter accepts, and how they become symbols."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sbf_dask.errors import UsageError

INVALID = 255
MAX_SYMBOL_BITS = 16
RESERVED_LETTERS = ">@+;#"  # these mark lines in FASTA and FASTQ, so no sequence holds them


@dataclass(frozen=True)
class Alphabet:
    """`letters` in code order, case ignored; `symbol_width` of them make one symbol.

    A symbol's code reads its letters as digits, the first one most significant. In "ACTG", the
    nucleotide order, U reads as T.
    """

    letters: str
    symbol_width: int = 1

    def __post_init__(self) -> None:
        letters = self.letters
        if not isinstance(letters, str) or not all(
            "!" <= letter <= "~" and letter not in RESERVED_LETTERS for letter in letters
        ):
            raise UsageError(
                f"letters is {letters!r}; use printable ASCII other than {RESERVED_LETTERS}"
            )
        object.__setattr__(self, "letters", letters.upper())
        if len(letters) < 2 or len(set(self.letters)) != len(letters):
            raise UsageError(
                f"letters is {letters!r}; use two or more, each once (case is ignored)"
            )
        width = self.symbol_width
        if type(width) is not int or not 1 <= width <= 16 or self.symbol_bits > MAX_SYMBOL_BITS:
            raise UsageError(
                f"symbol_width is {width!r}; it must be at least 1, "
                f"and a symbol must fit {MAX_SYMBOL_BITS} bits"
            )

    @property
    def name(self) -> str:
        return next((name for name, known in NAMED.items() if known == self), "custom")

    @property
    def symbol_count(self) -> int:
        return len(self.letters) ** self.symbol_width

    @property
    def symbol_bits(self) -> int:
        return (self.symbol_count - 1).bit_length()

    @property
    def symbols_per_word(self) -> int:
        """In densely packed input."""
        return 64 // self.symbol_bits

    @property
    def is_nucleotide(self) -> bool:
        return self.letters == "ACTG"

    @cached_property
    def letter_codes(self) -> np.ndarray:
        """The code of each byte value, or `INVALID`."""
        codes = np.full(256, INVALID, np.uint8)
        for code, letter in enumerate(self.letters):
            codes[[ord(letter), ord(letter.lower())]] = code
        if self.is_nucleotide:
            codes[[ord("U"), ord("u")]] = codes[ord("T")]
        return codes


DNA = Alphabet("ACTG")
PROTEIN = Alphabet("ABCDEFGHIJKLMNOPQRSTUVWXYZ")
TRIPLET = Alphabet("ACTG", symbol_width=3)
NAMED = {"dna": DNA, "protein": PROTEIN, "triplet": TRIPLET}
