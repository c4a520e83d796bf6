"""Tables of counts in fewer bytes on their way to the driver, which alone decrypts them all."""

from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

_LEAST_BYTES = 1 << 12


class _Table(NamedTuple):
    rows: list[np.ndarray]  # each in the narrowest type that holds it; one item, if all are equal
    columns: int
    dtype: np.dtype


def narrowed(result: Any) -> Any:
    """A named tuple, with each of its two-dimensional unsigned arrays narrowed row by row."""

    def narrow(row: np.ndarray) -> np.ndarray:
        largest = row.max()
        return (row[:1] if row.min() == largest else row).astype(np.min_scalar_type(largest))

    tables = {
        name: _Table(list(map(narrow, value)), value.shape[1], value.dtype)
        for name, value in _fields(result)
        if isinstance(value, np.ndarray)
        and (value.ndim, value.dtype.kind) == (2, "u")
        and value.nbytes >= _LEAST_BYTES * len(value) > 0
    }
    return result._replace(**tables) if tables else result


def widened(result: Any) -> Any:
    for name, value in _fields(result):
        if isinstance(value, _Table):
            # Arrow's allocator reuses its memory, where NumPy's would fault in fresh pages.
            memory = pa.allocate_buffer(len(value.rows) * value.columns * value.dtype.itemsize)
            table = np.frombuffer(memory, value.dtype).reshape(-1, value.columns)
            for target, row in zip(table, value.rows, strict=True):
                target[:] = row
            result = result._replace(**{name: table})
    return result


def _fields(result: Any) -> Any:
    return result._asdict().items() if hasattr(result, "_asdict") else ()
