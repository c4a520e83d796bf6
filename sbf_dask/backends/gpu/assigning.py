"""`AssigningKernels` on the GPU: one launcher per CUDA kernel."""

from collections.abc import Callable, Sequence
from functools import partial

import cupy
import numpy as np

from sbf_dask.backends.assigning import KMERS, Calls, Fragments, HashTable, JoinedReads, Traces
from sbf_dask.backends.base import Array
from sbf_dask.backends.gpu.program import Program
from sbf_dask.backends.gpu.streams import Background
from sbf_dask.backends.gpu.transfers import download
from sbf_dask.backends.sums import LENGTH_BINS
from sbf_dask.config import Config

_WARPS = 4


class GpuAssigningKernels:
    def __init__(self, config: Config) -> None:
        self._program = Program("collection/assign.cu", **config.kernel_defines())
        self._background = Background()

    def list_reads(self, reads: JoinedReads, positions: Array) -> tuple[Array, Array]:
        starts, lengths, kmers, sides = reads
        count, totals = len(lengths), cupy.zeros(3 + LENGTH_BINS, np.uint64)
        rows = cupy.empty((count, KMERS + 1), np.int64)
        given = starts, lengths, kmers, count, sides, positions, len(positions)
        self._program.launch_each("list_reads", count, *given, rows, totals, LENGTH_BINS)
        return rows, totals

    def pack(self, tables: Sequence[HashTable]) -> list[Array | None]:
        counts, packed = cupy.zeros(len(tables), np.uint64), []
        for number, (keys, rows) in enumerate(tables):
            capacity, width = len(keys) - 1, rows.shape[1]
            packed.append(cupy.empty((capacity, 1 + width), np.uint64))
            self._program.launch_each(
                "pack_table", len(keys), keys, rows, capacity, width, packed[-1], counts[number:]
            )
        sized = zip(packed, download(counts).tolist(), strict=True)
        return [rows[:count] if count <= len(rows) else None for rows, count in sized]

    def assign(self, fragments: Fragments, calls: Calls, marks: Traces) -> None:
        qualities = fragments.qualities if len(fragments.qualities) else None
        tables = [part for keys, rows in marks for part in (keys, rows, len(keys) - 1)]
        others = [fragments.letters, qualities, fragments.is_later, *calls, *tables]
        launch = self._launcher("assign", fragments, len(calls.classes))
        with self._background.launching():
            launch(*others)

    def list_members(
        self, fragments: Fragments, calls: Calls, chosen: Array, firsts: Array, members: Array
    ) -> None:
        self._launcher("list_members", fragments, len(chosen))(calls.calls, chosen, firsts, members)

    def _launcher(self, kernel: str, fragments: Fragments, count: int) -> Callable[..., None]:
        """A warp takes each of `count` fragments. The result takes the kernel's own arguments."""
        begins, sizes, entries = fragments.found
        cursors = cupy.empty(len(sizes), np.uint32)
        reads = fragments.reads, count, fragments.mates
        seeds = fragments.shapes, fragments.positions, begins, sizes, cursors, entries
        rule = fragments.references, fragments.size_bits, fragments.least_evidence
        blocks = -(-count // _WARPS)
        return partial(self._program.launch, kernel, blocks, 32 * _WARPS, *reads, *seeds, *rule)
