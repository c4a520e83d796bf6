"""Copies between host and device, on the current stream and always through pinned memory.

While the driver copies pageable memory, it holds up the CUDA calls of every other thread.
"""

from collections.abc import Callable

import cupy
import numpy as np

from sbf_dask.backends.base import Array
from sbf_dask.threads import parallel_map

# Threads take turns at the GIL between calls, which limits the pieces a second, not their bytes.
_PIECE_BYTES = 32 << 20
_DOWNLOAD_BYTES = 8 << 20


def _pinned(size: int) -> np.ndarray:
    """From CuPy's pool, to which it returns when dropped."""
    return np.frombuffer(cupy.cuda.alloc_pinned_memory(size), np.uint8, size)


def download(array: Array) -> np.ndarray:
    host = np.empty(array.shape, array.dtype)
    source = cupy.ascontiguousarray(array).reshape(-1).view(np.uint8)
    target, buffer = (
        host.reshape(-1).view(np.uint8),
        _pinned(min(host.nbytes, _DOWNLOAD_BYTES) or 1),
    )
    for at in range(0, host.nbytes, len(buffer)):
        piece = source[at : at + len(buffer)]
        target[at : at + len(piece)] = piece.get(out=buffer[: len(piece)])
    return host


def fill(target: Array, read: Callable[[np.ndarray, int], None]) -> None:
    def copy(piece: Array, buffer: np.ndarray, offset: int) -> None:
        read(buffer, offset)
        piece.set(buffer, stream)
        stream.synchronize()

    stream = cupy.cuda.get_current_stream()
    _in_pieces(target, copy)


def drain(source: Array, write: Callable[[np.ndarray, int], None]) -> None:
    stream = cupy.cuda.get_current_stream()
    _in_pieces(source, lambda piece, buffer, offset: write(piece.get(stream, out=buffer), offset))


def _in_pieces(array: Array, copy: Callable[[Array, np.ndarray, int], None]) -> None:
    def one(offset: int) -> None:
        with cupy.cuda.Device(array.device.id):
            piece = array[offset : offset + _PIECE_BYTES]
            copy(piece, _pinned(len(piece)), offset)

    parallel_map(one, range(0, len(array), _PIECE_BYTES))
