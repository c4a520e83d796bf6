"""Copies between host and device, on the current stream and through pinned memory.

While the driver copies pageable memory, it holds up the CUDA calls of every other thread.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import cupy
import numpy as np

from sbf_dask.backends.base import Array
from sbf_dask.reads.text import memory_reader
from sbf_dask.system.threads import core_count, parallel_map

# Threads take turns at the GIL between calls, which limits the pieces a second, not their bytes.
# Pinning is slow, so all copies share one size: a job uses the pieces that loaded its filter.
_PIECE_BYTES = 16 << 20
_SMALL_BYTES = 1 << 20
_TINY_BYTES = 64 << 10  # CUDA queues so little with the call itself, even from pageable memory

_largest_piece = ContextVar("largest_piece", default=_PIECE_BYTES)


@contextmanager
def pinning_within(size_bytes: int) -> Iterator[None]:
    """This thread's parallel copies pin a piece for each core. With 0, they pin what suits them."""
    share = max(size_bytes // core_count(), _SMALL_BYTES) if size_bytes else _PIECE_BYTES
    usual = _largest_piece.set(1 << share.bit_length() - 1)  # the pool would round up
    try:
        yield
    finally:
        _largest_piece.reset(usual)


def pinned(size: int) -> np.ndarray:
    """From CuPy's pool, to which it returns when dropped."""
    return np.frombuffer(cupy.cuda.alloc_pinned_memory(max(size, _TINY_BYTES)), np.uint8, size)


def copy_bytes(target: int, source: int, size: int, stream: cupy.cuda.Stream | None = None) -> None:
    """Queue a copy between addresses. CuPy's own take a second turn at the GIL, for a check."""
    runtime, stream = cupy.cuda.runtime, stream or cupy.cuda.get_current_stream()
    runtime.memcpyAsync(target, source, size, runtime.memcpyDefault, stream.ptr)


def download(array: Array) -> np.ndarray:
    if not array.flags.c_contiguous:
        array = cupy.ascontiguousarray(array)
    host = np.empty(array.shape, array.dtype)
    target = host.reshape(-1).view(np.uint8)
    buffer, stream = pinned(min(host.nbytes, _PIECE_BYTES) or 1), cupy.cuda.get_current_stream()
    for at in range(0, host.nbytes, len(buffer)):
        size = min(len(buffer), host.nbytes - at)
        copy_bytes(buffer.ctypes.data, array.data.ptr + at, size, stream)
        stream.synchronize()
        target[at : at + size] = buffer[:size]
    return host


def download_pieces(data: Array) -> list[np.ndarray]:
    """Bytes left in the pinned memory that they arrive in, for whoever only writes them out."""
    pieces = []
    for at in range(0, len(data), _PIECE_BYTES):
        pieces.append(piece := pinned(min(_PIECE_BYTES, len(data) - at)))
        copy_bytes(piece.ctypes.data, data.data.ptr + at, len(piece))
    cupy.cuda.get_current_stream().synchronize()
    return pieces


def upload(array: np.ndarray) -> Array:
    if 0 < array.nbytes <= _TINY_BYTES:
        # CUDA would read pinned memory only later, when it may have changed.
        pageable, target = np.array(array, order="C"), cupy.empty(array.shape, array.dtype)
        copy_bytes(target.data.ptr, pageable.ctypes.data, array.nbytes)
        return target
    if array.nbytes <= _SMALL_BYTES:
        return cupy.asarray(array)
    return copy_into(cupy.empty(array.nbytes, np.uint8), array)


def copy_into(target: Array, array: np.ndarray) -> Array:
    """The bytes of `target`, with the shape and content of `array`."""
    data = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
    fill(target, memory_reader(data))
    return target.view(array.dtype).reshape(array.shape)


def fill(
    target: Array,
    read: Callable[[np.ndarray, int], None],
    piece_bytes: int = _PIECE_BYTES,
    threads: int = 0,
) -> None:
    def copy(buffer: np.ndarray, offset: int) -> None:
        read(buffer, offset)
        copy_bytes(target.data.ptr + offset, buffer.ctypes.data, len(buffer), stream)
        stream.synchronize()

    stream = cupy.cuda.get_current_stream()
    _in_pieces(target, copy, piece_bytes, threads)


def drain(source: Array, write: Callable[[np.ndarray, int], None]) -> None:
    def copy(buffer: np.ndarray, offset: int) -> None:
        copy_bytes(buffer.ctypes.data, source.data.ptr + offset, len(buffer), stream)
        stream.synchronize()
        write(buffer, offset)

    stream = cupy.cuda.get_current_stream()
    _in_pieces(source, copy)


def _in_pieces(
    array: Array,
    copy: Callable[[np.ndarray, int], None],
    piece_bytes: int = _PIECE_BYTES,
    threads: int = 0,
) -> None:
    """`array` is contiguous bytes. `copy` gets a pinned buffer for each piece, and its offset."""

    def one(offset: int) -> None:
        with cupy.cuda.Device(array.device.id):
            copy(pinned(min(piece_bytes, len(array) - offset)), offset)

    assert array.itemsize == 1 and array.flags.c_contiguous
    piece_bytes = min(piece_bytes, _largest_piece.get())
    parallel_map(one, range(0, len(array), piece_bytes), threads)
