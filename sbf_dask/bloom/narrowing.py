"""A tally in few bytes, for its way to the driver: one process decrypts those of all workers."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from sbf_dask.backends.base import COUNTS, Array, narrowest_dtype
from sbf_dask.backends.interface import Backend

LEAST_RECORDS = 1 << 15  # with fewer, the calls cost more than the bytes

_HITS = COUNTS.index("hits")


class NarrowTally(NamedTuple):
    """The rows from `hits` on leave out the records with no hit, for which they are zero.

    Each row has the narrowest type that holds it, and a single item if all are equal.
    """

    records: int
    dtype: np.dtype
    data: np.ndarray  # a bit for each record, set if it is kept; then the rows
    parts: list[tuple[np.dtype, int]]  # of `data`: the type and the bytes of each

    @classmethod
    def of(cls, backend: Backend, tally: Array) -> "NarrowTally":
        xp, is_kept = backend.xp, tally[_HITS] != 0
        for end in (is_kept[:1], is_kept[-1:]):  # a part can be covered by another part's hit
            end.fill(True)
        tables = tally[:_HITS], tally[_HITS:].take(xp.flatnonzero(is_kept), axis=1)
        bounds = [xp.stack([table.min(axis=1), table.max(axis=1)], axis=1) for table in tables]
        rows, parts = (*tables[0], *tables[1]), [xp.packbits(is_kept)]
        for row, (least, most) in zip(rows, backend.download(xp.concatenate(bounds)), strict=True):
            parts.append((row[:1] if least == most else row).astype(narrowest_dtype(most)))
        data = backend.download(xp.concatenate([part.view(np.uint8) for part in parts]))
        return cls(len(is_kept), tally.dtype, data, [(part.dtype, part.nbytes) for part in parts])

    def widened(self) -> np.ndarray:
        dtypes, sizes = zip(*self.parts, strict=True)
        marks, *rows = map(np.ndarray.view, np.split(self.data, np.cumsum(sizes[:-1])), dtypes)
        kept = np.flatnonzero(np.unpackbits(marks).view(np.bool_))
        # Arrow's allocator reuses its memory, where NumPy's would fault in fresh pages.
        memory = pa.allocate_buffer(len(rows) * self.records * self.dtype.itemsize)
        tally = np.frombuffer(memory, self.dtype).reshape(len(rows), self.records)
        for target, row in zip(tally[:_HITS], rows, strict=False):
            target[:] = row
        tally[_HITS:] = 0
        for target, row in zip(tally[_HITS:], rows[_HITS:], strict=True):
            if row.any():
                target[kept] = row.astype(self.dtype)
        return tally
