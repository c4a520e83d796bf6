"""`Backend` on one GPU: its memory and its streams."""

import ctypes
import threading
import uuid
import weakref
from collections.abc import Generator, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cache, partial

import cupy
import numpy as np

from sbf_dask.backends.assigning import AssigningKernels
from sbf_dask.backends.base import Array
from sbf_dask.backends.collection import CollectionKernels
from sbf_dask.backends.gpu import (
    bam,
    decoding,
    deflater,
    indexing,
    parser,
    renaming,
    reporting,
    screening,
    small_files,
    transfers,
)
from sbf_dask.backends.gpu.buffers import DeviceText, SpanLayout, gather, join, join_ranges
from sbf_dask.backends.gpu.kernels import GpuKernels
from sbf_dask.backends.gpu.program import Program
from sbf_dask.backends.gpu.streams import Streams
from sbf_dask.backends.gpu.trimming import GpuTrimmingKernels
from sbf_dask.backends.lines import Lines
from sbf_dask.backends.trimming import TrimmingKernels
from sbf_dask.config import SHARD_BYTES, Config
from sbf_dask.errors import ResourceError, size_text
from sbf_dask.reads.chunk import Chunk, Format, Records, RecordStarts
from sbf_dask.reads.codecs import compress
from sbf_dask.reads.host_reading import HostReading
from sbf_dask.reads.streams import Piece, RawInput
from sbf_dask.system.threads import parallel_map

_HOST_COMPRESS_BYTES = 2 << 20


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


def _empty_pool(device: int, pool: cupy.cuda.MemoryPool) -> None:
    """CuPy does not free a pool's blocks when the pool is dropped."""
    with cupy.cuda.Device(device):
        pool.free_all_blocks()


def _lasting_copy(array: np.ndarray) -> Array:
    return transfers.copy_into(unpooled(array.nbytes), array)


_backends: "weakref.WeakSet[GpuBackend]" = weakref.WeakSet()
_backends_lock = threading.Lock()


class GpuBackend:
    name = "gpu"
    xp = cupy

    def __init__(self, staging_memory: int | None, threads_per_block: int | None) -> None:
        self.device = cupy.cuda.Device().id
        self._threads_per_block = threads_per_block
        self.trimming: TrimmingKernels = GpuTrimmingKernels(_lasting_copy)
        self._kernels: dict[Config, GpuKernels] = {}
        self._shards = Program("shards.cu")
        # It keeps each stream's blocks apart, and frees those that are idle when memory runs out.
        self._pool = cupy.cuda.MemoryPool()
        self._pool.set_limit(size=staging_memory or 0)
        self._streams = Streams()
        self._index_pool = cupy.cuda.MemoryPool()
        for pool in (self._pool, self._index_pool):
            weakref.finalize(self, _empty_pool, self.device, pool).atexit = False
        with _backends_lock:
            _backends.add(self)

    def free_bytes(self) -> int:
        """The driver counts a pool's idle blocks as used, so all other pools give theirs back."""
        with _backends_lock:
            others = [each for each in _backends if each is not self and each.device == self.device]
        for other in others:
            _empty_pool(self.device, other._pool)
        return cupy.cuda.Device(self.device).mem_info[0] + self._pool.free_bytes()

    def memory_name(self) -> str:
        return f"GPU {_device_identity(self.device)}"

    def staging_held_bytes(self) -> int:
        """The pool shrinks only when it must, so this is about the most that staging has needed."""
        return self._pool.total_bytes()

    @contextmanager
    def slot(self, role: str = "job") -> Iterator[None]:
        with cupy.cuda.Device(self.device):
            stream = self._streams.take(role)
            try:
                with stream, cupy.cuda.using_allocator(self._pool.malloc):
                    yield
            except cupy.cuda.memory.OutOfMemoryError as error:
                raise ResourceError(
                    f"no GPU memory is left for staging ({error}); use a smaller chunk size"
                ) from None
            finally:
                stream.synchronize()
                self._streams.give_back(role, stream)

    def finish_slot(self) -> None:
        cupy.cuda.get_current_stream().synchronize()

    def synchronize(self) -> None:
        cupy.cuda.Device(self.device).synchronize()

    def allocate(self, shard_count: int) -> Array:
        with self.slot():
            memory = unpooled(shard_count * SHARD_BYTES)
            memory.fill(0)
        return memory.view(np.uint64)

    def keep(self, array: np.ndarray) -> Array:
        if array.nbytes > cupy.cuda.Device(self.device).mem_info[0]:
            _empty_pool(self.device, self._pool)
        return _lasting_copy(array)

    upload = staticmethod(transfers.upload)
    download = staticmethod(transfers.download)
    fill = staticmethod(transfers.fill)
    drain = staticmethod(transfers.drain)

    def unite(self, words: Array, others: Array) -> None:
        self._shards.launch_each("unite", len(words), words, others, len(words))

    def histogram(self, words: Array) -> np.ndarray:
        counts, shards = cupy.zeros(257, np.uint64), len(words) // 4
        self._shards.launch_each("count_bits", min(shards, 1 << 19), words, shards, counts)
        return self.download(counts).astype(np.int64)

    load = staticmethod(decoding.load)
    join = staticmethod(join)
    join_ranges = staticmethod(join_ranges)

    def hold(self, data: Array) -> DeviceText:
        return DeviceText(data)

    def decode(self, stored: RawInput, piece_bytes: int) -> Generator[Piece, None, None]:
        return decoding.decode(stored, piece_bytes, self.slot)

    def find_records(
        self, data: Array, kind: Format, is_final: bool, most_lines: int | None = None
    ) -> RecordStarts:
        if not len(data):
            return RecordStarts(*cupy.zeros((2, 1), np.int64))
        if found := parser.find_records(data, kind, is_final, most_lines):
            return found
        found = HostReading().find_records(self.download(data), kind, is_final)
        return RecordStarts(self.upload(found.offsets), self.upload(found.lines), found.problem)

    find_bam_records = staticmethod(bam.find_records)
    spell_fastq = staticmethod(bam.spell_fastq)
    fetch_files = staticmethod(small_files.fetch_files)
    load_files = staticmethod(small_files.load_files)

    def parse(self, chunk: Chunk, symbol_width: int, with_ids: bool = False) -> Records:
        # Ids are wanted for a report, which keeps the host busy.
        load = partial(decoding.load, core_share=0.5) if with_ids else decoding.load
        text = load(chunk.text, chunk.prefix)
        records = parser.parse_on_device(chunk, text, symbol_width, with_ids) if len(text) else None
        if records is not None:
            return records
        from sbf_dask.reads.parser import parse_on_host  # Numba is slow to import

        return parse_on_host(chunk, self.download(text), symbol_width, with_ids).moved(self.upload)

    def qualities(self, text: Array, records: Records) -> Array:
        if (offsets := records.quality_offsets) is not None:
            segments = cupy.ascontiguousarray(offsets), records.lengths, records.starts
            return gather(text, segments, records.symbols)
        from sbf_dask.reads.parser import find_qualities  # Numba is slow to import

        return self.upload(find_qualities(self.download(text), records.moved(self.download)))

    check_mates = staticmethod(screening.check_mates)
    rename = staticmethod(renaming.rename)
    find_fates = staticmethod(screening.find_fates)
    sum_records = staticmethod(screening.sum_records)

    format_lines = staticmethod(reporting.format_lines)

    def encode_lines(
        self, lines: Lines, first: int, sides: int, compression: str | None
    ) -> list[np.ndarray]:
        text = reporting.number_lines(lines, first, sides)
        bounds = self.upload(np.array([0, len(text)]))
        return self.encode(text, bounds[:1], bounds[1:], compression)

    def encode(
        self, text: Array, starts: Array, stops: Array, compression: str | None
    ) -> list[np.ndarray]:
        if compression == ".gz":
            return deflater.deflate(text, starts, stops)
        pieces = transfers.download_pieces(SpanLayout.of(starts, stops).join(text))
        if compression is None:
            return pieces
        step = _HOST_COMPRESS_BYTES
        slices = (piece[at : at + step] for piece in pieces for at in range(0, len(piece), step))
        packed = parallel_map(lambda part: compress(part.data, compression), slices)
        return [np.frombuffer(part, np.uint8) for part in packed]

    def gather(self, data: Array, sources: Array, sizes: Array, targets: Array, size: int) -> Array:
        return gather(data, (sources, sizes, targets), size)

    launch = staticmethod(indexing.launch)
    sort_pairs = staticmethod(indexing.sort_pairs)

    def working(self, limit: int = 0) -> AbstractContextManager[None]:
        return indexing.working(self._index_pool, limit)

    def kernels(self, config: Config) -> GpuKernels:
        if config not in self._kernels:
            self._kernels[config] = GpuKernels(config, self._threads_per_block)
        return self._kernels[config]

    def collection_kernels(self, config: Config) -> CollectionKernels:
        """They are imported only now, since a job on a filter has no use for them."""
        from sbf_dask.backends.gpu.collection import GpuCollectionKernels

        return GpuCollectionKernels(config)

    def assigning_kernels(self, config: Config) -> AssigningKernels:
        from sbf_dask.backends.gpu.assigning import GpuAssigningKernels

        return GpuAssigningKernels(config)
