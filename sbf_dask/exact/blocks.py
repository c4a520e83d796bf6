"""Cutting the suffix array into blocks between splitter suffixes, and sorting one block."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from sbf_dask.backends.base import Array
from sbf_dask.exact.order import SuffixOrder

SPLITTERS_PER_BLOCK = 8  # neighbouring buckets are joined again, so that blocks come out full
MAX_SPLITTERS = 1022  # with both outer bounds, what `count_buckets` has counters for


@dataclass(frozen=True)
class Bound:
    """The suffix at `position`, whose first 63 bits are `key`; or, at -1, the least with `key`."""

    key: int
    position: int = -1


END = Bound(1 << 63)


@dataclass(frozen=True)
class Block:
    """The `size` wanted suffixes from `low` up to, but not including, `high`."""

    low: Bound
    high: Bound
    size: int


@dataclass(frozen=True)
class BlockSorter:
    """Plans and sorts blocks of at most `capacity` suffixes.

    `chosen` has one bit for each text position, lowest first. If it is empty, all are wanted.
    """

    order: SuffixOrder
    capacity: int
    chosen: Array

    def plan(self, whole: Block) -> list[Block]:
        """Cut `whole` into consecutive blocks that each fit."""
        blocks: list[Block] = []
        for bucket in self._split(whole):
            if blocks and blocks[-1].size + bucket.size <= self.capacity:
                blocks[-1] = Block(blocks[-1].low, bucket.high, blocks[-1].size + bucket.size)
            elif bucket.size:
                blocks.append(bucket)
        return blocks

    def sort(self, block: Block) -> Array:
        """The block's text positions in suffix order, as int64 on the device."""
        positions = self._gather(block, step=1)
        self.order.sort(positions)
        return positions

    def _split(self, block: Block) -> Iterator[Block]:
        """Splitters are whole suffixes, not prefixes, so even a run of one letter comes apart."""
        if block.size <= self.capacity:
            yield block
            return
        wanted = min(SPLITTERS_PER_BLOCK * -(-block.size // self.capacity), MAX_SPLITTERS)
        bounds = [block.low, *self._draw_splitters(block, wanted), block.high]
        for (low, high), size in zip(pairwise(bounds), self._count(bounds), strict=True):
            yield from self._split(Block(low, high, size))

    def _draw_splitters(self, block: Block, wanted: int) -> list[Bound]:
        positions = self._gather(block, step=-(-block.size // wanted))
        self.order.sort(positions)
        keys = self.order.keys(positions)
        return list(map(Bound, keys.tolist(), positions.tolist()))

    def _count(self, bounds: list[Bound]) -> list[int]:
        """How many wanted suffixes lie between each bound and the next."""
        device, length = self.order.device, self.order.text.length
        counts = device.xp.zeros(len(bounds) + 1, np.uint64)
        arguments = (self.order.tables, self._selection(bounds), len(bounds), counts)
        device.launch("blocks.count_buckets", -(-length // 64), *arguments)
        return counts[1:-1].tolist()

    def _gather(self, block: Block, step: int) -> Array:
        """Every `step`-th of the block's positions, in text order, from one scan of the text."""
        device, xp = self.order.device, self.order.device.xp
        positions = xp.empty(-(-block.size // step), np.int64)
        arguments = (self.order.tables, self._selection([block.low, block.high]))
        total_words = -(-self.order.text.length // 64)
        slab_words = -(-self.capacity // 2)
        found = 0
        for first_word in range(0, total_words, slab_words):
            words = min(slab_words, total_words - first_word)
            masks, counts = xp.empty(words, np.uint64), xp.empty(words, np.int64)
            device.launch("blocks.mark_members", words, *arguments, first_word, masks, counts)
            ends = xp.cumsum(counts)
            slab_found = int(ends[-1])
            if found + slab_found <= block.size:
                device.launch(
                    "blocks.list_members", words, masks, ends, first_word, found, step, positions
                )
            found += slab_found
        if found != block.size:
            raise RuntimeError(f"a block planned for {block.size} suffixes holds {found}")
        return positions

    def _selection(self, bounds: list[Bound]) -> tuple[Array | int, ...]:
        upload = self.order.device.upload
        keys = upload(np.array([bound.key for bound in bounds], np.uint64))
        positions = upload(np.array([bound.position for bound in bounds], np.int64))
        return self.order.text.length, self.chosen, len(self.chosen), keys, positions
