"""A sample's sums over its chunks. They are integers, so no order or cut of the chunks matters."""

import numpy as np

from sbf_dask.backends.sums import LENGTH_BINS
from sbf_dask.profiling.assigning import Classes, Marked
from sbf_dask.profiling.table import spread_out
from sbf_dask.storage.collection_file import References


class Tally:
    def __init__(self, references: References) -> None:
        points = len(references.usable)
        self.totals = np.zeros(4 + LENGTH_BINS, np.int64)  # see `Assigned`
        self.tallies = np.zeros((len(references.names), 2), np.int64)  # see `Marks`
        self.covered, self.touched = np.zeros((2, -(-points // 32)), np.uint32)
        self.counters = np.zeros((3, points), np.int64)
        # Classes get their rows as they come. `_keys` is sorted, and `_rows` goes with it.
        self._keys, self._rows = np.empty(0, np.uint64), np.empty(0, np.int64)
        self._sums = np.zeros((4, 0), np.int64)
        self._sizes, self._members = [np.empty(0, np.uint32)], [np.empty(0, np.uint16)]

    def add_marks(self, marked: Marked) -> None:
        for total, (indices, values) in (
            (self.covered, marked.covered),
            (self.touched, marked.touched),
        ):
            total[indices] |= values[0]
        self.tallies[marked.tallies[0]] += marked.tallies[1]
        for counter, values in zip(self.counters, marked.counters[1], strict=True):
            np.add.at(counter, marked.counters[0], values.astype(np.int64))

    def add(self, totals: np.ndarray, classes: Classes) -> None:
        self.totals += totals
        known, slots = len(self._keys), np.searchsorted(self._keys, classes.keys)
        is_new, rows = np.ones(len(slots), np.bool_), np.empty(len(slots), np.int64)
        if known:
            is_new = self._keys.take(slots, mode="clip") != classes.keys
            rows = self._rows.take(slots, mode="clip")
        if added := int(np.count_nonzero(is_new)):
            rows[is_new] = np.arange(known, known + added)
            self._keys = np.insert(self._keys, slots[is_new], classes.keys[is_new])
            self._rows = np.insert(self._rows, slots[is_new], rows[is_new])
            self._sizes.append(classes.sizes[is_new])
            self._members.append(classes.members[np.repeat(is_new, classes.sizes)])
            if known + added > self._sums.shape[1]:
                self._sums = np.pad(self._sums[:, :known], ((0, 0), (0, known + 2 * added)))
        for total, values in zip(self._sums, classes.sums, strict=True):
            np.add.at(total, rows, values)

    def classes(self) -> Classes:
        sizes = np.concatenate(self._sizes).astype(np.int64)
        begins, sizes = (np.cumsum(sizes) - sizes)[self._rows], sizes[self._rows]
        members = np.concatenate(self._members)[spread_out(np, begins, sizes, int(sizes.sum()))]
        return Classes(self._keys, self._sums.take(self._rows, axis=1), sizes, members)
