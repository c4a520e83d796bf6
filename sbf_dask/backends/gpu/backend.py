"""`Backend` on one GPU: its memory and its streams."""

import ctypes
import uuid
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import cupy
import numpy as np

from sbf_dask.backends.base import Array
from sbf_dask.backends.gpu import parser, transfers
from sbf_dask.backends.gpu.kernels import GpuKernels
from sbf_dask.backends.gpu.program import Program
from sbf_dask.config import SHARD_BYTES, Config
from sbf_dask.errors import ResourceError, size_text
from sbf_dask.reads.chunk import Chunk, Records
from sbf_dask.staging import SLOTS

_SMALL_BYTES = 1 << 20


def unpooled(size_bytes: int) -> Array:
    """An allocation of its own: dropping it frees it, and other processes can map it."""
    try:
        memory = cupy.cuda.Memory(max(size_bytes, 1))
    except cupy.cuda.runtime.CUDARuntimeError as error:
        raise ResourceError(f"cannot take {size_text(size_bytes)} on the GPU: {error}") from None
    return cupy.ndarray((size_bytes,), np.uint8, cupy.cuda.MemoryPointer(memory, 0))


@cache
def _device_identity(index: int) -> str:
    """MIG slices share their card's PCI id. Only the driver's own call tells them apart."""
    card, device, name = cupy.cuda.Device(index).pci_bus_id, ctypes.c_int(), (ctypes.c_char * 16)()
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return card
    if driver.cuDeviceGet(ctypes.byref(device), index) or driver.cuDeviceGetUuid_v2(name, device):
        return card
    return str(uuid.UUID(bytes=name.raw))


def _empty_pools(device: int, slots: list[tuple[Any, Any]]) -> None:
    """CuPy does not free a pool's blocks when the pool is dropped."""
    with cupy.cuda.Device(device):
        for _, pool in slots:
            pool.free_all_blocks()


class GpuBackend:
    name = "gpu"
    xp = cupy

    def __init__(self, staging_memory: int | None, threads_per_block: int | None) -> None:
        self.device = cupy.cuda.Device().id
        self._staging_memory = staging_memory
        self._threads_per_block = threads_per_block
        self._kernels: dict[Config, GpuKernels] = {}
        self._shards = Program("shards.cu")
        self._slots: list[tuple[Any, Any]] = []  # every stream and pool made so far
        self._idle_slots: list[tuple[Any, Any]] = []
        weakref.finalize(self, _empty_pools, self.device, self._slots).atexit = False

    def free_bytes(self) -> int:
        return cupy.cuda.Device(self.device).mem_info[0]

    def memory_name(self) -> str:
        return f"GPU {_device_identity(self.device)}"

    def staging_held_bytes(self) -> int:
        """Pools only grow, so this is also the most that staging has needed."""
        return sum(pool.total_bytes() for _, pool in self._slots)

    @contextmanager
    def slot(self) -> Iterator[None]:
        with cupy.cuda.Device(self.device):
            try:
                stream, pool = self._idle_slots.pop()
            except IndexError:
                stream, pool = cupy.cuda.Stream(non_blocking=True), cupy.cuda.MemoryPool()
                pool.set_limit(size=(self._staging_memory or 0) // SLOTS)
                self._slots.append((stream, pool))
            try:
                with stream, cupy.cuda.using_allocator(pool.malloc):
                    yield
            except cupy.cuda.memory.OutOfMemoryError as error:
                raise ResourceError(
                    f"no GPU memory is left for staging ({error}); use a smaller chunk size"
                ) from None
            finally:
                stream.synchronize()
                self._idle_slots.append((stream, pool))

    def finish_slot(self) -> None:
        cupy.cuda.get_current_stream().synchronize()

    def synchronize(self) -> None:
        cupy.cuda.Device(self.device).synchronize()

    def allocate(self, shard_count: int) -> Array:
        with self.slot():
            memory = unpooled(shard_count * SHARD_BYTES)
            memory.fill(0)
        return memory.view(np.uint64)

    def upload(self, array: np.ndarray) -> Array:
        if array.nbytes <= _SMALL_BYTES:
            return cupy.asarray(array)
        return self._copy_into(cupy.empty(array.nbytes, np.uint8), array)

    def keep(self, array: np.ndarray) -> Array:
        return self._copy_into(unpooled(array.nbytes), array)

    def _copy_into(self, target: Array, array: np.ndarray) -> Array:
        data = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
        self.fill(target, lambda buffer, at: np.copyto(buffer, data[at : at + len(buffer)]))
        return target.view(array.dtype).reshape(array.shape)

    download = staticmethod(transfers.download)
    fill = staticmethod(transfers.fill)
    drain = staticmethod(transfers.drain)

    def unite(self, words: Array, others: Array) -> None:
        self._shards.launch_each("unite", len(words), words, others, len(words))

    def histogram(self, words: Array) -> np.ndarray:
        counts, shards = cupy.zeros(257, np.uint64), len(words) // 4
        self._shards.launch_each("count_bits", min(shards, 1 << 19), words, shards, counts)
        return self.download(counts).astype(np.int64)

    def parse(self, chunk: Chunk, symbol_width: int, with_ids: bool = False) -> Records:
        if chunk.size:
            text = parser.byte_buffer(chunk.size)
            with chunk.reader() as read:
                self.fill(text, read)
            records = parser.parse_on_device(chunk, text, symbol_width, with_ids)
            if records is not None:
                return records
        from sbf_dask.reads.parser import parse_on_host  # Numba is slow to import

        return parse_on_host(chunk, symbol_width, with_ids).moved(self.upload)

    def gather(self, data: Array, sources: Array, sizes: Array, targets: Array, size: int) -> Array:
        """`size` bytes: `sizes[i]` from `sources[i]` at `targets[i]`, and zeros in between."""
        return parser.gather(data, (sources, sizes, targets), size)

    def kernels(self, config: Config) -> GpuKernels:
        if config not in self._kernels:
            self._kernels[config] = GpuKernels(config, self._threads_per_block)
        return self._kernels[config]
