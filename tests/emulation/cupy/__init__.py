"""A stand-in for the part of CuPy that sbf-dask uses, so that kernels can be tested with no GPU.

Put tests/emulation on PYTHONPATH to use it. Arrays are NumPy's and everything is synchronous: it
checks the kernels' logic and the launchers' wiring, not races between streams and not speed.
"""

import ctypes
import functools
import types

import numpy as np

from . import cuda
from ._modules import RawKernel, RawModule

__all__ = ["RawKernel", "RawModule", "cuda", "ndarray"]
__version__ = "emulated"


class ndarray(np.ndarray):
    def __new__(cls, shape, dtype=float, memptr=None):
        if memptr is None:
            return empty(shape, dtype)
        size = int(np.prod(shape)) * np.dtype(dtype).itemsize
        memory = (ctypes.c_char * size).from_address(memptr.ptr)
        memory.owner = memptr
        return np.ndarray.__new__(cls, shape, dtype, memory)

    @property
    def data(self):
        ptr = self.ctypes.data
        return types.SimpleNamespace(ptr=ptr, memset_async=functools.partial(ctypes.memset, ptr))

    @property
    def device(self):
        return cuda.Device()

    @property
    def __cuda_array_interface__(self):
        return {**self.__array_interface__, "version": 3, "stream": None}

    def __dlpack_device__(self):
        return 2, 0

    def __getitem__(self, index):
        return _on_device(super().__getitem__(index))

    def get(self, stream=None, out=None, blocking=True):
        if out is None:
            return np.array(self)
        out[...] = self
        return out

    def set(self, array, stream=None):
        assert type(array) is np.ndarray and (array.dtype, array.shape) == (self.dtype, self.shape)
        self[...] = array


def _on_device(value):
    if isinstance(value, tuple):
        return tuple(map(_on_device, value))
    if type(value) is np.ndarray and value.base is None:
        cuda.charge(value)
    return np.asarray(value).view(ndarray) if isinstance(value, np.ndarray | np.generic) else value


def empty(shape, dtype=float):
    """Poisoned, so that reading what no kernel wrote shows."""
    array = np.empty(shape, dtype)
    array.reshape(-1).view(np.uint8)[:] = 0xA5
    return _on_device(array)


def asarray(array, dtype=None):
    if not isinstance(array, np.ndarray) and hasattr(array, "__cuda_array_interface__"):
        shared = types.SimpleNamespace(__array_interface__=array.__cuda_array_interface__, by=array)
        return _on_device(np.asarray(shared))
    return _on_device(np.array(array, dtype, copy=None if isinstance(array, ndarray) else True))


def asnumpy(array):
    return np.array(array)


def from_dlpack(array):
    return _on_device(np.from_dlpack(array))


def get_default_memory_pool():
    return cuda.MemoryPool()


def __getattr__(name):
    """Every other function is NumPy's, with its result marked as being on the device."""
    function = getattr(np, name)
    if isinstance(function, type) or not callable(function):
        return function
    return functools.wraps(function)(lambda *args, **kw: _on_device(function(*args, **kw)))
