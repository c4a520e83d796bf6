"""One way to run the exact index's kernels, so that a single algorithm drives both back ends."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from itertools import pairwise
from typing import Any

import numpy as np
import psutil

from sbf_dask.backends import resolve_backend
from sbf_dask.backends.base import Array
from sbf_dask.errors import ResourceError, size_text
from sbf_dask.threads import core_count, parallel_map

THREADS_PER_BLOCK = 128
MAX_GRID_BLOCKS = 1 << 16
MIN_CPU_SHARE = 1 << 12  # fewer items than this are not worth another thread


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
        parallel_map(lambda share: function(*share, *map(_one_type, arguments)), pairwise(cuts))

    def sort_pairs(self, keys: Array, values: Array) -> None:
        """Sort uint64 keys and their int64 values in place. Equal keys keep their order."""
        from sbf_dask.exact.cpu.radix import sort_pairs

        sort_pairs(keys, values, min(self.threads, 1 + len(keys) // MIN_CPU_SHARE))

    def upload(self, array: np.ndarray) -> Array:
        return np.asarray(array)

    def download(self, array: Array, out: np.ndarray | None = None) -> np.ndarray:
        if out is None:
            return array
        out[:] = array
        return out

    def free_bytes(self) -> int:
        return psutil.virtual_memory().available

    @contextmanager
    def working(self, limit: int = 0) -> Iterator[None]:
        try:
            yield
        except MemoryError as error:
            raise ResourceError(f"the host ran out of memory ({error}); lower --memory") from error


def _one_type(argument: Any) -> Any:
    """Numba would compile a kernel again for read-only arrays, which kernels never write to."""
    if not isinstance(argument, np.ndarray):
        return int(argument)
    return argument if argument.flags.writeable else np.asarray(_Unlocked(argument))


class _Unlocked:
    def __init__(self, array: np.ndarray) -> None:
        self.array = array
        self.__array_interface__ = {**array.__array_interface__, "data": (array.ctypes.data, False)}


class GpuDevice:
    name = "gpu"

    def __init__(self) -> None:
        import cupy

        self.xp = cupy
        self._pool = cupy.cuda.MemoryPool()
        self._programs: dict[str, Any] = {}

    def launch(self, kernel: str, items: int, *arguments: Any) -> None:
        from sbf_dask.backends.gpu.program import Program

        file, name = kernel.split(".")
        if file not in self._programs:
            self._programs[file] = Program(f"exact/{file}.cu")
        blocks = min(-(-items // THREADS_PER_BLOCK), MAX_GRID_BLOCKS)
        self._programs[file].launch(name, blocks, THREADS_PER_BLOCK, items, *arguments)

    def sort_pairs(self, keys: Array, values: Array) -> None:
        order = self.xp.argsort(keys, kind="stable")
        keys[:] = keys[order]
        values[:] = values[order]

    def upload(self, array: np.ndarray) -> Array:
        # Unlike `asarray`, `set` makes no pinned host copy, which the budget would have to hold.
        copy = self.xp.empty(array.shape, array.dtype)
        copy.set(np.asarray(array))
        return copy

    def download(self, array: Array, out: np.ndarray | None = None) -> np.ndarray:
        return array.get() if out is None else array.astype(out.dtype).get(out=out)

    def free_bytes(self) -> int:
        """The budget holds on the host too, so the smaller of the two."""
        return min(self.xp.cuda.runtime.memGetInfo()[0], psutil.virtual_memory().available)

    @contextmanager
    def working(self, limit: int = 0) -> Iterator[None]:
        """Allocate from a private pool, which never holds more than `limit` bytes if one is given."""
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


Device = CpuDevice | GpuDevice


def select_device(backend: str, threads: int | None = None) -> Device:
    return GpuDevice() if resolve_backend(backend) == "gpu" else CpuDevice(threads or core_count())
