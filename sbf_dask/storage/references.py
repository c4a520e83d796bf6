"""What a collection knows of each of its references, apart from their entries."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

MAX_REFERENCES = 4_000_000


def grid_of(spans: np.ndarray) -> np.ndarray:
    """Each reference's first point and the bases between its points, and a row for the end."""
    strides = np.maximum(np.clip(spans // 128, 11, 64), -(-spans // 4096))
    firsts = np.concatenate([[0], np.cumsum(-(-spans // strides))])
    return np.column_stack([firsts, np.append(strides, 1)])


@dataclass(frozen=True, eq=False)
class References:
    """Each field but `usable` has an item for each reference. A label's members stay apart.

    A reference's span is its length and one more for each record, which is what positions count in.
    """

    own_names: tuple[str, ...]  # of its file or its record
    label_names: tuple[str, ...]  # empty for a reference with no label
    lengths: np.ndarray
    spans: np.ndarray
    samplings: np.ndarray  # it keeps one minimizer in so many
    entries: np.ndarray  # how many it has
    # A bit for each point, packed with the first lowest. It is set if the point's k-mer is stored,
    # and not as a later copy of another; or, in a sampled reference, if its cell has an entry.
    usable: np.ndarray

    @cached_property
    def names(self) -> tuple[str, ...]:
        """What users see: the label, which its members share, or else the own name."""
        pairs = zip(self.label_names, self.own_names, strict=True)
        return tuple(label or own for label, own in pairs)

    @cached_property
    def labels(self) -> np.ndarray:
        """The first reference that has the same name."""
        numbers = np.arange(len(self.names), dtype=np.int32)
        firsts: dict[str, int] = {}
        for number, label in enumerate(self.label_names):
            if label:
                numbers[number] = firsts.setdefault(label, number)
        return numbers

    @property
    def name_count(self) -> int:
        """How many references users see: a label's members count once."""
        return int(np.count_nonzero(self.labels == np.arange(len(self.labels))))

    @cached_property
    def levels(self) -> np.ndarray:
        """As `level_of` gives them. A reference keeps the seeds of its level and above."""
        return np.frexp(self.samplings - 1)[1].astype(np.uint8)

    @cached_property
    def grid(self) -> np.ndarray:
        return grid_of(self.spans)
