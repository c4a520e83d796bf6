"""Device memory that another process on the same host can use, through CUDA IPC."""

import weakref
from contextlib import suppress
from typing import NamedTuple

import cupy
import numpy as np

from sbf_dask.backends.base import Array
from sbf_dask.backends.gpu.backend import unpooled

_runtime = cupy.cuda.runtime


class Handle(NamedTuple):
    token: bytes
    size: int


def shareable(size_bytes: int) -> tuple[Array, Handle | None]:
    """The handle is None where the platform has no IPC."""
    buffer = unpooled(size_bytes)
    try:
        return buffer, Handle(_runtime.ipcGetMemHandle(buffer.data.ptr), size_bytes)
    except _runtime.CUDARuntimeError:
        return buffer, None


class _Mapping:
    def __init__(self, token: bytes, device: int) -> None:
        self.pointer = _runtime.ipcOpenMemHandle(token)
        weakref.finalize(self, _unmap, self.pointer, device).atexit = False


def _unmap(pointer: int, device: int) -> None:
    with suppress(_runtime.CUDARuntimeError), cupy.cuda.Device(device):
        _runtime.ipcCloseMemHandle(pointer)


def mapped(handle: Handle) -> Array | None:
    """Another process's buffer. None if this GPU cannot reach it."""
    device = cupy.cuda.Device().id
    try:
        mapping = _Mapping(handle.token, device)
    except _runtime.CUDARuntimeError:
        return None
    memory = cupy.cuda.UnownedMemory(mapping.pointer, handle.size, mapping, device)
    return cupy.ndarray((handle.size,), np.uint8, cupy.cuda.MemoryPointer(memory, 0))
