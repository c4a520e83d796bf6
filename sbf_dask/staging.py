"""How much memory a device keeps free for chunks in flight, and the chunk sizes that follow."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TypedDict

from sbf_dask.config import whole_number
from sbf_dask.system.threads import core_count

SLOTS = 4  # chunks that one device works on at once
MIN_CHUNK_BYTES = 1 << 10
MAX_CHUNK_BYTES = 1 << 30

# For each slot: text, letters, line and record tables, bit planes, and output. On a GPU, gzip pairs
# take 6, and 9 with the qualities and the cut text of --trim. The host also holds the chunks that
# wait, and its libraries' buffers.
_BYTES_PER_INPUT_BYTE = {"gpu": 10, "cpu": 12}
_BYTES_PER_RECORD_BYTE = 12  # of one record that is far longer than a chunk
_CAPPED_BYTES_PER_INPUT_BYTE = 16  # a cap is a promise, so it allows for very short records
_GPU_CHUNK_BYTES = 256 << 20
_CHUNK_BYTES_PER_CORE = 4 << 20
_LEAST_SHRUNK_CHUNK_BYTES = 2 << 20
_PAGE_BYTES = 4096
_STREAM_CHUNK_BYTES = 64 << 20  # these wait in host memory


def _default_chunk_bytes(backend: str) -> int:
    """Enough work to outweigh a task's few milliseconds of Python, which no two threads share."""
    if backend == "gpu":
        return _GPU_CHUNK_BYTES
    return _CHUNK_BYTES_PER_CORE * min(max(core_count(), 4), 16)


class MemoryOptions(TypedDict, total=False):
    """The keywords, all in bytes, with which a user bounds a table and its chunks."""

    chunk_size: int | None
    worker_memory: int | None


class DeviceOptions(MemoryOptions, total=False):
    """The keywords of a filter's constructor."""

    staging_memory: int | None
    threads_per_block: int | None


@dataclass(frozen=True)
class ChunkMemory:
    """A user's choices: input bytes per task, and a cap on each device's staging memory."""

    chunk_size: int | None = None
    cap_bytes: int | None = None
    largest_chunk: int = MAX_CHUNK_BYTES  # lowered where memory is short
    room: int | None = None  # that a user's cap leaves beside the tables
    is_doubled: bool = False  # the default size of a chunk

    def __post_init__(self) -> None:
        if self.chunk_size is not None:
            whole_number("the chunk size", self.chunk_size, MIN_CHUNK_BYTES, why=" bytes")
        if self.cap_bytes is not None:
            whole_number("staging_memory", self.cap_bytes, 1 << 20, why=" bytes")

    def chunk_bytes(self, backend: str) -> int:
        default = _default_chunk_bytes(backend) << self.is_doubled
        size = min(self.chunk_size or default, self.largest_chunk)
        if self.cap_bytes is None:
            return size
        return min(size, self.cap_bytes // (SLOTS * _CAPPED_BYTES_PER_INPUT_BYTE))

    def whole_record_chunk_bytes(self, backend: str) -> int:
        """Half on the CPU, which works on twice as many: each spends long on a single thread."""
        return self.chunk_bytes(backend) // (2 if backend == "cpu" else 1)

    def stream_chunk_bytes(self, backend: str) -> int:
        return min(self.chunk_bytes(backend), self.chunk_size or _STREAM_CHUNK_BYTES)

    def choices(self, backend: str) -> Iterator["ChunkMemory"]:
        """Yield itself, and then ever smaller chunks. Their size changes no result."""
        yield self
        size = self.chunk_bytes(backend)
        while self.cap_bytes is None and size > _LEAST_SHRUNK_CHUNK_BYTES:
            size = max(size * 7 // 8 // _PAGE_BYTES * _PAGE_BYTES, _LEAST_SHRUNK_CHUNK_BYTES)
            yield replace(self, largest_chunk=size)

    def under_cap(self, room: int) -> "ChunkMemory":
        return replace(self, room=room)

    def fitting(self, free: int, backend: str) -> "ChunkMemory":
        """Return the largest chunks that `free` bytes have room for, or else the smallest."""
        for choice in self.choices(backend):
            if choice.reserve_bytes(backend) <= free:
                break
        return choice

    def within(self, room: int | None, backend: str) -> "ChunkMemory":
        """Return the chunks that fit a user's cap, if there is one."""
        if room is None:
            return self
        whole_number("worker_memory", room, 1, why=" bytes")
        return self.fitting(room, backend).under_cap(room)

    @property
    def record_bytes(self) -> int:
        """The largest record that may be kept whole. It must fit the room, as chunks do."""
        if self.room is None:
            return MAX_CHUNK_BYTES
        return min(self.room // _BYTES_PER_RECORD_BYTE, MAX_CHUNK_BYTES)

    def least_reserve_bytes(self, backend: str) -> int:
        return min(choice.reserve_bytes(backend) for choice in self.choices(backend))

    def reserve_bytes(self, backend: str) -> int:
        """What a filter must leave free."""
        per_byte = _BYTES_PER_INPUT_BYTE["gpu" if backend == "gpu" else "cpu"]
        return self.cap_bytes or SLOTS * per_byte * self.chunk_bytes(backend)
