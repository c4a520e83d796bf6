"""Unaligned BAM on the device: the launchers of kernels/bam.cu."""

import cupy
import numpy as np

from sbf_dask.backends.base import Array
from sbf_dask.backends.gpu.buffers import byte_buffer
from sbf_dask.backends.gpu.program import Program
from sbf_dask.backends.gpu.transfers import download
from sbf_dask.reads.chunk import MAX_READ_LETTERS


def _run(kernel: str, threads: int, *arguments: object) -> None:
    Program("bam.cu").launch_each(kernel, threads, *arguments)


def _item(array: Array, index: int) -> int:
    return int(download(array[index:][:1])[0])


def find_records(data: Array) -> Array:
    """Where each record starts, and the last one stops: at one that is cut short, or not valid."""
    groups = len(data) // 32 + 1
    masks, counts = cupy.empty(groups, np.uint32), cupy.empty(groups, np.int64)
    _run("find_starts", groups, data, len(data), MAX_READ_LETTERS, groups, masks, counts)
    sums = cupy.cumsum(counts)
    starts, stops = cupy.empty((2, _item(sums, -1)), np.int64)
    _run("list_starts", groups, data, masks, sums, groups, starts, stops)
    if not len(starts) or _item(starts, 0):
        return cupy.zeros(1, np.int64)
    if download(cupy.any(starts[1:] != stops[:-1], keepdims=True))[0]:
        stops = stops[_reached(starts, stops)]
    return cupy.concatenate([starts[:1], stops])


def _reached(starts: Array, stops: Array) -> Array:
    """Which starts follow from the first: a tag may hold what looks like a record.

    Each round doubles the length of the jumps. Place `count` stands for the end of a chain.
    """
    count = len(starts)
    following = cupy.minimum(cupy.searchsorted(starts, stops), count - 1)
    jumps = cupy.full(count + 1, count, np.int64)
    jumps[:count] = cupy.where(starts[following] == stops, following, count)
    reached = cupy.zeros(1, np.int64)
    while _item(jumps, 0) < count:
        reached, jumps = cupy.concatenate([reached, jumps[reached]]), jumps[jumps]
    return reached[reached < count]


def spell_fastq(data: Array, offsets: Array) -> Array:
    """The records that `find_records` gave, as FASTQ text."""
    count = len(offsets) - 1
    sizes = cupy.zeros(count + 1, np.int64)
    _run("fastq_sizes", count, data, offsets, count, sizes)
    targets = cupy.cumsum(sizes)
    text = byte_buffer(_item(targets, -1))
    _run("spell_fastq", -(-len(text) // 16), data, offsets, targets, count, text, len(text))
    return text
