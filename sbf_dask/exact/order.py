"""Sorting any set of suffixes: by their first word, and then within ties through the cover."""

from dataclasses import dataclass

import numpy as np

from sbf_dask.backends.base import Array
from sbf_dask.backends.interface import Backend
from sbf_dask.exact.cover import Cover
from sbf_dask.exact.text import PackedText

MERGE_TILE = 8  # outputs for each item of `merge_runs`


@dataclass(frozen=True)
class SuffixOrder:
    """Everything on one device that a comparison of two suffixes reads.

    With no `ranks` yet, suffixes that agree for a whole period compare as equal.
    """

    device: Backend
    text: PackedText
    cover_table: Array
    ranks: Array

    @property
    def tables(self) -> tuple[Array | int, ...]:
        """The first argument of every kernel that compares suffixes."""
        return self.text.words, self.text.bits, self.cover_table, self.ranks, len(self.ranks)

    def keys(self, positions: Array) -> Array:
        """The first 63 bits of each suffix."""
        keys = self.device.xp.empty(len(positions), np.uint64)
        self.device.launch(
            "sort.read_keys", len(keys), self.text.words, self.text.bits, positions, keys
        )
        return keys

    def sort(self, positions: Array) -> None:
        """Put int64 `positions` into suffix order, in place."""
        if len(positions) < 2:
            return
        keys = self.keys(positions)
        self.device.sort_pairs(keys, positions)
        heads = group_heads(self.device, keys)
        self._settle_ties(positions, heads, scratch=keys.view(np.int64))

    def _settle_ties(self, positions: Array, heads: Array, scratch: Array) -> None:
        """Merge-sort all tied groups side by side, retiring each once it is a single run."""
        xp = self.device.xp
        starts = xp.flatnonzero(heads[:-1] & ~heads[1:])
        sizes = xp.flatnonzero(~heads[:-1] & heads[1:])
        sizes -= starts
        sizes += 1
        width = 1
        while len(starts):
            ends = xp.cumsum(sizes)
            tiles = -(-int(ends[-1]) // MERGE_TILE)
            # Two passes a round bring every group back into `positions`.
            for source, target in ((positions, scratch), (scratch, positions)):
                groups = (starts, ends, len(starts))
                self.device.launch(
                    "sort.merge_runs", tiles, self.tables, *groups, width, source, target
                )
                width *= 2
            del ends, groups
            unfinished = sizes > width
            starts = starts[unfinished]
            sizes = sizes[unfinished]


def group_heads(device: Backend, keys: Array) -> Array:
    """Flags for the first key of each run of equal keys, and one more for the end."""
    heads = device.xp.ones(len(keys) + 1, np.bool_)
    heads[1:-1] = keys[1:] != keys[:-1]
    return heads


def rank_sample(device: Backend, text: PackedText, cover: Cover) -> Array:
    """The rank, from 1, of each sampled suffix among the sample, in text order.

    The text is read to a depth of one period. Beyond that the depth doubles each round, since a
    sampled position plus a multiple of the period is sampled too: no repeat costs its own length.
    """
    xp = device.xp
    size = cover.sample_size(text.length)
    # One more rank, 0, stands for the empty suffix at the end of the text.
    ranks = xp.zeros(size + 1, np.uint32)
    tied, heads = _sort_sample_to_period(device, text, cover, size)
    rows = xp.arange(1, size + 1, dtype=np.uint32)
    step = len(cover.residues)
    while True:
        group = xp.cumsum(heads[:-1], dtype=np.int32)
        device.launch("sort.assign_ranks", len(tied), tied, group, rows[heads[:-1]], ranks)
        del group
        unsettled = ~(heads[:-1] & heads[1:])
        tied = tied[unsettled]
        rows = rows[unsettled]
        del unsettled, heads
        if not len(tied):
            return ranks
        keys = xp.empty(len(tied), np.uint64)
        device.launch("sort.read_rank_pairs", len(tied), tied, ranks, size, step, keys)
        device.sort_pairs(keys, tied)
        heads = group_heads(device, keys)
        del keys
        step *= 2


def _sort_sample_to_period(
    device: Backend, text: PackedText, cover: Cover, size: int
) -> tuple[Array, Array]:
    """Sample indices in order of their first period of symbols, and the heads of their ties."""
    xp = device.xp
    order = SuffixOrder(device, text, device.upload(cover.table), xp.empty(0, np.uint32))
    origins = xp.arange(0, text.length, cover.period, dtype=np.int64)
    positions = (origins[:, None] + device.upload(cover.residues)).ravel()[:size]
    order.sort(positions)
    heads = xp.ones(size + 1, np.bool_)
    indices = xp.empty(size, np.int64)
    device.launch("sort.name_sample", size, order.tables, positions, indices, heads.view(np.uint8))
    return indices, heads
