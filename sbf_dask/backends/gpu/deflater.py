"""BGZF on the device. nvCOMP deflates each block, and kernels/gzip/framing.cu does the rest."""

import ctypes
import logging
from collections.abc import Iterator
from ctypes import byref, c_int, c_size_t, c_void_p
from functools import cache
from typing import Any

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


def deflate(text: Array, step_bytes: int) -> Iterator[Array]:
    """BGZF blocks without an end marker, for about `step_bytes` of text at a time."""
    most = step_bytes // BGZF_TEXT_BYTES + 1
    blocks = -(-len(text) // BGZF_TEXT_BYTES)
    steps = -(-blocks // most)
    # Deflating fills the GPU for long. At the lowest priority, it lets other chunks' short kernels
    # go first, and they keep it supplied.
    background = cupy.cuda.Stream(non_blocking=True)
    for step in range(steps):
        start, stop = (BGZF_TEXT_BYTES * (blocks * at // steps) for at in (step, step + 1))
        yield _deflate(text[start:stop], background)


def _deflate(text: Array, background: Any) -> Array:
    bounds = np.append(np.arange(0, len(text), BGZF_TEXT_BYTES), len(text))
    count, plain = len(bounds) - 1, np.diff(bounds)
    options, stream = _Options(_ALGORITHM), c_void_p(background.ptr)
    shape, scratch_bytes, slot = (
        (c_size_t(BGZF_TEXT_BYTES), c_size_t(count)),
        c_size_t(),
        c_size_t(),
    )
    _call("GetTempSize", *shape[::-1], options, byref(scratch_bytes), c_size_t(len(text)), stream)
    _call("GetMaxOutputChunkSize", shape[0], options, byref(slot))
    slot_bytes = -(-slot.value // 8) * 8
    scratch, slots = byte_buffer(scratch_bytes.value), byte_buffer(count * slot_bytes)

    targets = slots.data.ptr + slot_bytes * np.arange(count)
    plan = upload(np.concatenate([text.data.ptr + bounds[:-1], plain, targets, bounds]))
    results = cupy.zeros((2, count), np.int64)  # sizes, and then a 32-bit status for each
    sources, sizes, outputs = (c_void_p(plan.data.ptr + 8 * count * row) for row in range(3))
    background.wait_event(cupy.cuda.get_current_stream().record())
    _call(
        *("Async", sources, sizes, *shape, c_void_p(scratch.data.ptr), scratch_bytes, outputs),
        *(c_void_p(results.data.ptr), options, c_void_p(results[1].data.ptr), stream),
    )
    crcs = checksums(text, plan[3 * count :], len(text))
    background.synchronize()
    deflated, statuses = download(results)
    if statuses.any() or not deflated.all():
        raise ResourceError("nvCOMP could not deflate a block; choose another compression")

    sizes_in_file = _FRAME_BYTES + np.minimum(deflated, plain + _STORED_HEADER_BYTES)
    offsets = np.concatenate([[0], np.cumsum(sizes_in_file)])
    framed = byte_buffer(int(offsets[-1]))
    arguments = (text, plan[3 * count :], slots, slot_bytes, crcs, upload(offsets), framed)
    Program("gzip/framing.cu").launch("frame_blocks", count, 256, *arguments)
    return framed
