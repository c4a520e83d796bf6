"""Runs and their replies in fewer bytes, for GPUs that must send them through the host.

Encrypting a byte costs a worker far more than the GPU spends to leave it out.
"""

from typing import NamedTuple

import cupy
import numpy as np

from sbf_dask.backends.base import Array, RunFormat
from sbf_dask.backends.gpu.program import Program
from sbf_dask.backends.gpu.transfers import download, upload
from sbf_dask.config import Config


class Shrunk(NamedTuple):
    """Two arrays in host memory."""

    marks: np.ndarray  # a byte for each run, or a bit for each reply
    values: np.ndarray

    @property
    def nbytes(self) -> int:
        return self.marks.nbytes + self.values.nbytes


class Overlapper:
    def __init__(self, config: Config) -> None:
        self._format = RunFormat.of(config)
        self._symbol_bits = config.alphabet.symbol_bits
        self._program = Program("overlap.cu", SBF_K=config.k, SBF_SYMBOL_BITS=self._symbol_bits)

    def shrink_runs(self, runs: Array, positions: Array) -> Shrunk:
        """`route` leaves neighbours together in groups. Sorting would save only 5%."""
        count, words, longest = len(runs), self._format.words, self._format.longest
        marks = cupy.empty(count, np.uint8)
        self._program.launch_each("mark_runs", count, runs, positions, count, words, longest, marks)
        ends = self._ends(marks)
        bits = int(download(ends[-1:])[0]) * self._symbol_bits
        stream = cupy.zeros(bits // 32 + 1 + words, np.uint32)
        self._program.launch_each("join_runs", count, runs, ends, count, words, stream)
        return Shrunk(download(marks), download(stream))

    def restore_runs(self, shrunk: Shrunk) -> Array:
        marks, stream = map(upload, shrunk)
        count, words, longest = len(marks), self._format.words, self._format.longest
        runs = cupy.empty((count, words), np.uint32)
        arguments = (stream, marks, self._ends(marks), count, words, longest, runs)
        self._program.launch_each("split_runs", count, *arguments)
        return runs

    def shrink_replies(self, replies: Array) -> Shrunk:
        """Only those with a hit."""
        has_hit = (replies & replies.dtype.type((1 << self._format.longest) - 1)) != 0
        return Shrunk(download(cupy.packbits(has_hit)), download(replies[has_hit]))

    def restore_replies(self, shrunk: Shrunk, replies: Array) -> None:
        marks, values = map(upload, shrunk)
        replies.fill(0)
        if len(values):
            replies[cupy.unpackbits(marks)[: len(replies)].view(np.bool_)] = values

    def _ends(self, marks: Array) -> Array:
        added, count = cupy.empty(len(marks), np.uint32), len(marks)
        self._program.launch_each("measure_runs", count, marks, count, self._format.longest, added)
        return cupy.cumsum(added, dtype=np.uint32)
