"""Lines of a TSV report, which a GPU writes but for their record numbers.

A task does not know how many records come before its chunk, so the driver adds the numbers:
on the host, or on the same device if that is the driver's own.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from sbf_dask.backends.base import Array


class Fields(NamedTuple):
    """What follows a record's number. With ids from two files, their records alternate."""

    ids: Sequence[tuple[Array, Array]]  # `Records.ids` of each file
    numbers: Sequence[Array]  # a column each
    names: Sequence[bytes] = ()  # of each file, if they have a column
    name_column: int = 0  # it stands before this one of `numbers`
    stay: bool = False  # on the device, until the driver has numbered them


class Lines(NamedTuple):
    """Line i is `data[offsets[i]:offsets[i + 1]]`, and starts with a tab.

    They are in host memory, unless they stayed on the device and have a way to `number` them there.
    That takes the first one's number, and gives their text as pieces in host memory.
    """

    data: Array
    offsets: Array
    number: Callable[["Lines", int], list[np.ndarray]] | None = None

    def slice(self, start: int, stop: int) -> "Lines":
        return self._replace(offsets=self.offsets[start : stop + 1])

    def id(self, row: int) -> bytes:
        return self.data[self.offsets[row] : self.offsets[row + 1]].tobytes().split(b"\t")[1]
