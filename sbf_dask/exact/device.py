"""One way to run the exact index's kernels, so that a single algorithm drives both back ends."""

import ctypes
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import import_module
from itertools import chain, pairwise
from typing import Any

import numpy as np

from sbf_dask.backends import select_backend
from sbf_dask.backends.base import Array
from sbf_dask.backends.interface import Backend
from sbf_dask.errors import ResourceError, size_text
from sbf_dask.host import free_memory
from sbf_dask.reads.text import PIECE_BYTES
from sbf_dask.threads import core_count, parallel_map

THREADS_PER_BLOCK = 128
BLOCKS_PER_MULTIPROCESSOR = 32
MIN_CPU_SHARE = 1 << 12  # fewer items than this are not worth another thread
PINNING_BUDGET_PER_CORE = 64 << 20  # twice the back end's pinned buffer

Write = Callable[[np.ndarray, int], None]


class CpuDevice:
    name = "cpu"
    xp: Any = np

    def __init__(self, threads: int) -> None:
        self.threads = threads

    def launch(self, kernel: str, items: int, *arguments: Any) -> None:
        """Run `kernel`, named as "file.function", on `items` items."""
        module, name = kernel.split(".")
        function = getattr(import_module(f"sbf_dask.exact.cpu.{module}"), name)
        parts = 1 if self.threads == 1 else min(4 * self.threads, 1 + items // MIN_CPU_SHARE)
        cuts = [items * part // parts for part in range(parts + 1)]
        parallel_map(lambda share: function(*share, *_one_type(arguments)), pairwise(cuts))

    def sort_pairs(self, keys: Array, values: Array) -> None:
        """Sort uint64 keys and their int64 values in place."""
        from sbf_dask.exact.cpu.radix import sort_pairs

        sort_pairs(keys, values, min(self.threads, 1 + len(keys) // MIN_CPU_SHARE))

    def upload(self, array: np.ndarray) -> Array:
        return np.asarray(array)

    def download(self, array: Array) -> np.ndarray:
        return array

    def drain(self, positions: Array, dtype: np.dtype, write: Write) -> None:
        """Hand int64 `positions` as `dtype` to `write(bytes, offset)`, in parallel pieces."""
        data = positions.astype(dtype).view(np.uint8)
        parallel_map(
            lambda at: write(data[at : at + PIECE_BYTES], at), range(0, len(data), PIECE_BYTES)
        )

    def free_bytes(self) -> int:
        return min(free_memory().values())

    @contextmanager
    def working(self, limit: int = 0) -> Iterator[None]:
        """Nothing enforces `limit` here. What an earlier step freed goes back to the system."""
        if limit:
            ctypes.CDLL(None).malloc_trim(0)
        try:
            yield
        except MemoryError as error:
            raise ResourceError(f"the host ran out of memory ({error}); lower --memory") from error


def _one_type(argument: Any) -> Any:
    """Numba would compile a kernel again for read-only arrays, which kernels never write to."""
    if isinstance(argument, tuple):
        return tuple(map(_one_type, argument))
    if not isinstance(argument, np.ndarray):
        return int(argument)
    return argument if argument.flags.writeable else np.asarray(_Unlocked(argument))


class _Unlocked:
    def __init__(self, array: np.ndarray) -> None:
        self.array = array
        self.__array_interface__ = {**array.__array_interface__, "data": (array.ctypes.data, False)}


class GpuDevice:
    name = "gpu"

    def __init__(self, backend: Backend) -> None:
        import cupy

        self.xp = cupy
        self._backend = backend
        self._pool = cupy.cuda.MemoryPool()
        self._limit = 0
        multiprocessors = cupy.cuda.Device().attributes["MultiProcessorCount"]
        self._max_blocks = BLOCKS_PER_MULTIPROCESSOR * multiprocessors
        self._programs: dict[str, Any] = {}

    def launch(self, kernel: str, items: int, *arguments: Any) -> None:
        from sbf_dask.backends.gpu.program import Program

        file, name = kernel.split(".")
        if file not in self._programs:
            self._programs[file] = Program(f"exact/{file}.cu")
        blocks = min(-(-items // THREADS_PER_BLOCK), self._max_blocks)
        spread = chain(*(each if isinstance(each, tuple) else [each] for each in arguments))
        self._programs[file].launch(name, blocks, THREADS_PER_BLOCK, items, *spread)

    def sort_pairs(self, keys: Array, values: Array) -> None:
        order = self.xp.argsort(keys)
        keys[:] = keys[order]
        values[:] = values[order]

    def upload(self, array: np.ndarray) -> Array:
        array = np.ascontiguousarray(array)
        copy = self.xp.empty(len(array), array.dtype)
        if self._worth_pinning(array.nbytes):
            data = array.view(np.uint8)
            self._backend.fill(
                copy.view(np.uint8), lambda piece, at: np.copyto(piece, data[at : at + len(piece)])
            )
        elif len(array):
            copy.set(array)
        return copy

    def download(self, array: Array) -> np.ndarray:
        return array.get()

    def drain(self, positions: Array, dtype: np.dtype, write: Write) -> None:
        data = positions.astype(dtype).view(np.uint8)
        if self._worth_pinning(len(data)):
            self._backend.drain(data, write)
        else:
            write(data.get(), 0)

    def free_bytes(self) -> int:
        return self._backend.free_bytes()

    @contextmanager
    def working(self, limit: int = 0) -> Iterator[None]:
        """Allocate from a private pool, which never exceeds `limit` bytes if one is given."""
        self._limit = limit
        self._pool.set_limit(size=limit)
        try:
            with self.xp.cuda.using_allocator(self._pool.malloc):
                yield
        except MemoryError as error:
            budget = f" within a budget of {size_text(limit)}" if limit else ""
            raise ResourceError(
                f"the GPU ran out of memory{budget} ({error}); "
                "free some of it, change --memory, or choose the cpu back end"
            ) from error
        finally:
            self._pool.free_all_blocks()

    def _worth_pinning(self, size_bytes: int) -> bool:
        """Parallel copies keep a pinned buffer for each core, and only a large budget has room."""
        has_room = not self._limit or self._limit >= core_count() * PINNING_BUDGET_PER_CORE
        return has_room and size_bytes > PIECE_BYTES


Device = CpuDevice | GpuDevice


def device_for(backend: Backend) -> Device:
    return GpuDevice(backend) if backend.name == "gpu" else CpuDevice(core_count())


def select_device(backend: str) -> Device:
    return device_for(select_backend(backend))
