"""BGZF on the device. nvCOMP deflates each block, and kernels/gzip/framing.cu does the rest."""

import ctypes
import itertools
import logging
import threading
from ctypes import byref, c_int, c_size_t, c_void_p
from functools import cache, cached_property

import cupy
import numpy as np

from sbf_dask.backends.base import Array
from sbf_dask.backends.gpu.buffers import byte_buffer
from sbf_dask.backends.gpu.inflater import checksums
from sbf_dask.backends.gpu.program import Program
from sbf_dask.backends.gpu.transfers import download, upload
from sbf_dask.errors import ResourceError
from sbf_dask.reads.codecs import BGZF_TEXT_BYTES

logger = logging.getLogger(__name__)

_ALGORITHM = 2  # the fastest that shrinks reads as well as `gzip -1` does
_LEAST_BYTES = 1 << 14  # of text in a block
_BLOCKS_TO_FILL_A_GPU = 4096
_SCRATCH_BYTES_PER_BLOCK = 321 << 10
_FRAME_BYTES = 26
_STORED_HEADER_BYTES = 5


class _Options(ctypes.Structure):
    _fields_ = (("algorithm", c_int), ("reserved", ctypes.c_char * 60))


@cache
def library() -> ctypes.CDLL | None:
    try:
        from nvidia.libnvcomp import load_library
    except ImportError:
        logger.warning(
            "nvCOMP is not installed, so the host compresses gzip outputs, which is slower; "
            "the cuda12 and cuda13 extras bring it"
        )
        return None
    return load_library()


def _call(name: str, *arguments: object) -> None:
    if status := getattr(library(), f"nvcompBatchedDeflateCompress{name}")(*arguments):
        raise ResourceError(f"nvCOMP failed with status {status}; choose another compression")


def _block_bytes(size: int) -> int:
    """However few the blocks, a call lasts as long as one of them takes: 3 ms for each 16 KiB.

    So those of a small text are smaller than BGZF allows, at a cost of up to 3% in size.
    """
    return min(max(size // _BLOCKS_TO_FILL_A_GPU, _LEAST_BYTES), BGZF_TEXT_BYTES, size)


def _memory(size: int) -> int:
    """What a call takes, with nvCOMP 6.0: 14 to 29 times a large text."""
    block_bytes = _block_bytes(size)
    return -(-size // block_bytes) * (_SCRATCH_BYTES_PER_BLOCK + 17 * block_bytes // 2)


def parts_within(size: int, memory: int) -> int | None:
    """The fewest equal parts of a text that take at most `memory` each. None if no block fits."""
    if _memory(min(size, _LEAST_BYTES)) > memory:
        return None
    return next(parts for parts in itertools.count(1) if _memory(-(-size // parts)) <= memory)


class Deflater:
    """Queues nvCOMP's calls on a stream of their own, where each reuses the last one's scratch.

    So the next call is always waiting on the GPU, however slow the host is to answer. The stream
    has low priority: the short kernels of the callers' streams keep it supplied.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()

    @cached_property
    def _stream(self) -> cupy.cuda.Stream:
        return cupy.cuda.Stream(non_blocking=True)

    def deflate(self, text: Array) -> Array:
        """BGZF blocks without an end marker."""
        block_bytes, slot = _block_bytes(len(text)), c_size_t()
        bounds = np.append(np.arange(0, len(text), block_bytes), len(text))
        count, plain = len(bounds) - 1, np.diff(bounds)
        _call("GetMaxOutputChunkSize", c_size_t(block_bytes), _Options(_ALGORITHM), byref(slot))
        slot_bytes = -(-slot.value // 8) * 8
        slots = byte_buffer(count * slot_bytes)
        targets = slots.data.ptr + slot_bytes * np.arange(count)
        plan = upload(np.concatenate([text.data.ptr + bounds[:-1], plain, targets, bounds]))
        results = cupy.zeros((2, count), np.int64)  # sizes, and then a 32-bit status for each

        done = self._queue(plan, results, block_bytes, len(text))
        try:
            crcs = checksums(text, plan[3 * count :], len(text))
        finally:
            done.synchronize()
        deflated, statuses = download(results)
        if statuses.any() or not deflated.all():
            raise ResourceError("nvCOMP could not deflate a block; choose another compression")

        sizes_in_file = _FRAME_BYTES + np.minimum(deflated, plain + _STORED_HEADER_BYTES)
        offsets = np.concatenate([[0], np.cumsum(sizes_in_file)])
        framed = byte_buffer(int(offsets[-1]))
        arguments = (text, plan[3 * count :], slots, slot_bytes, crcs, upload(offsets), framed)
        Program("gzip/framing.cu").launch("frame_blocks", count, 256, *arguments)
        return framed

    def _queue(self, plan: Array, results: Array, block_bytes: int, size: int) -> cupy.cuda.Event:
        """`plan` starts with the addresses of the blocks, their sizes, and those of their slots."""
        count, options, scratch_bytes = results.shape[1], _Options(_ALGORITHM), c_size_t()
        sources, sizes, slots = (c_void_p(plan.data.ptr + 8 * count * row) for row in range(3))
        deflated, statuses = (c_void_p(row.data.ptr) for row in results)
        shape = c_size_t(block_bytes), c_size_t(count)
        cupy.cuda.get_current_stream().synchronize()  # the text and the plan must be there first
        with self._lock, self._stream as stream:
            on = c_void_p(stream.ptr)
            _call("GetTempSize", *shape[::-1], options, byref(scratch_bytes), c_size_t(size), on)
            scratch = byte_buffer(scratch_bytes.value)
            room = c_void_p(scratch.data.ptr), scratch_bytes
            _call("Async", sources, sizes, *shape, *room, slots, deflated, options, statuses, on)
            del scratch
            return stream.record()
