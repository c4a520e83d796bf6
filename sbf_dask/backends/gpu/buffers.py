"""Device buffers of bytes, as the kernels for text want them."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import cupy
import numpy as np

from sbf_dask.backends.base import Array
from sbf_dask.backends.gpu.transfers import download
from sbf_dask.reads.text import Reader, Text, memory_reader

GROUP_BYTES = 64


def byte_buffer(size: int) -> Array:
    """Kernels may touch a group's worth past the end. Sizes come in steps, so blocks get reused."""
    step = max(1 << size.bit_length() >> 4, GROUP_BYTES)
    return cupy.empty(-(-(size + GROUP_BYTES) // step) * step, np.uint8)[:size]


def join(parts: Sequence[Array]) -> Array:
    joined, at = byte_buffer(sum(map(len, parts))), 0
    for part in parts:
        if len(part):
            joined[at : at + len(part)] = part
        at += len(part)
    return joined


@dataclass(frozen=True)
class DeviceText(Text):
    """The start of a `byte_buffer`. It never leaves its process."""

    data: Array

    @property
    def size(self) -> int:
        return len(self.data)

    @contextmanager
    def reader(self) -> Iterator[Reader]:
        yield memory_reader(self.read())

    def slice(self, start: int, stop: int) -> Text:
        return DeviceText(join([self.data[start:stop]]))

    def read(self) -> np.ndarray:
        return download(self.data)
