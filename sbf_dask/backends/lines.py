"""Lines of a TSV report, which a GPU writes but for their record numbers.

A task does not know how many records come before its chunk, so the driver adds the numbers.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sbf_dask.backends.base import Array


class Fields(NamedTuple):
    """What follows a record's number. With ids from two files, their records alternate."""

    ids: Sequence[tuple[Array, Array]]  # `Records.ids` of each file
    numbers: Sequence[Array]  # a column each
    names: Sequence[bytes] = ()  # of each file, if they have a column
    name_column: int = 0  # it stands before this one of `numbers`


class Lines(NamedTuple):
    """In host memory. Line i is `data[offsets[i]:offsets[i + 1]]`, and starts with a tab."""

    data: np.ndarray
    offsets: np.ndarray

    def slice(self, start: int, stop: int) -> "Lines":
        return Lines(self.data, self.offsets[start : stop + 1])

    def id(self, row: int) -> bytes:
        return self.data[self.offsets[row] : self.offsets[row + 1]].tobytes().split(b"\t")[1]
