"""The suffix sorter on its own: the suffix array of any text of bytes, within a memory budget."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike

from sbf_dask.backends import select_backend
from sbf_dask.errors import UsageError
from sbf_dask.exact.blocks import END, Block, BlockSorter, Bound
from sbf_dask.exact.budget import FIXED_BYTES, plan_sort, sort_budget
from sbf_dask.exact.order import SuffixOrder, rank_sample
from sbf_dask.exact.text import byte_codes, pack_in_slabs, position_dtype

MAX_SLAB_BYTES = 1 << 26


class SuffixSorter:
    """Sorts the suffixes of `text` by byte value; a suffix precedes those that it begins.

    `memory` bounds the working bytes on the host and on the GPU, and defaults to half of what is
    free. It leaves out `text` itself and the results that the caller keeps.
    """

    def __init__(
        self, text: bytes | str | np.ndarray, *, memory: int | None = None, backend: str = "auto"
    ) -> None:
        letters = _letters(text)
        device = self._device = select_backend(backend)
        memory = sort_budget(memory, device.free_bytes())
        self.length = len(letters)
        self.dtype = position_dtype(self.length)

        room = max(memory, FIXED_BYTES)  # too small a budget is refused below, with the minimum
        slab_bytes = min(room // 256 * 64, MAX_SLAB_BYTES)
        with device.working(room):
            codes = byte_codes(device, letters, slab_bytes)
        bits = max(int(codes[-1]).bit_length(), 1)
        # A bit for each position is set aside for choosing suffixes.
        self._plan = plan_sort(self.length, bits, memory, device.name, self.length // 8)
        with device.working(memory):
            packed = pack_in_slabs(device, letters, codes, bits, slab_bytes)
            cover_table = device.upload(self._plan.cover.table)
        with device.working(memory):
            ranks = rank_sample(device, packed, self._plan.cover)
        self._order = SuffixOrder(device, packed, cover_table, ranks)

    def blocks(self, positions: ArrayLike | None = None) -> Iterator[np.ndarray]:
        """The suffix array in consecutive pieces: of all suffixes, or of those at `positions`."""
        sorter, blocks = self._blocks(positions)
        return (self._sort(sorter, block, np.empty(block.size, self.dtype)) for block in blocks)

    def array(self, positions: ArrayLike | None = None) -> np.ndarray:
        """All of `blocks` in one array."""
        sorter, blocks = self._blocks(positions)
        rest = whole = np.empty(sum(block.size for block in blocks), self.dtype)
        for block in blocks:
            self._sort(sorter, block, rest[: block.size])
            rest = rest[block.size :]
        return whole

    def _blocks(self, positions: ArrayLike | None) -> tuple[BlockSorter, list[Block]]:
        chosen, count = np.empty(0, np.uint64), self.length
        if positions is not None:
            chosen = _position_bits(positions, self.length)
            count = int(np.bitwise_count(chosen).sum())
        with self._device.working(self._plan.memory):
            sorter = BlockSorter(
                self._order, self._plan.block_suffixes, self._device.upload(chosen)
            )
            return sorter, sorter.plan(Block(Bound(0), END, count))

    def _sort(self, sorter: BlockSorter, block: Block, out: np.ndarray) -> np.ndarray:
        def write(piece: np.ndarray, offset: int) -> None:
            out.view(np.uint8)[offset : offset + len(piece)] = piece

        with self._device.working(self._plan.memory):
            self._device.drain(sorter.sort(block).astype(self.dtype).view(np.uint8), write)
        return out


def _letters(text: bytes | str | np.ndarray) -> np.ndarray:
    if isinstance(text, str):
        if not text.isascii():
            raise UsageError("the text is not ASCII; encode it, and positions will count its bytes")
        text = text.encode()
    if isinstance(text, bytes | bytearray):
        return np.frombuffer(text, np.uint8)
    if not isinstance(text, np.ndarray) or text.dtype != np.uint8 or text.ndim != 1:
        raise UsageError("the text must be bytes, a string or a one-dimensional uint8 array")
    return np.ascontiguousarray(text)


def _position_bits(positions: ArrayLike, length: int) -> np.ndarray:
    """A bit for each text position. One that is listed twice is sorted once."""
    positions = np.asarray(positions).ravel()
    if len(positions) and (
        positions.dtype.kind not in "iu" or positions.min() < 0 or positions.max() >= length
    ):
        raise UsageError(f"positions must be whole numbers from 0 to {length - 1}")
    words = np.zeros(-(-length // 64), np.uint64)
    for start in range(0, len(positions), 1 << 14):
        some = positions[start : start + (1 << 14)].astype(np.uint64)
        np.bitwise_or.at(words, some >> np.uint64(6), np.uint64(1) << (some & np.uint64(63)))
    return words
