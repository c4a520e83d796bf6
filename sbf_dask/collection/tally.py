"""A sample's sums over its chunks. They are integers, so no order or cut of the chunks matters.

They have rows only for what the reads hit, however many references the collection has.
"""

from typing import NamedTuple

import numpy as np

from sbf_dask.backends.assigning import (
    FRAGMENTS,
    KIN_SHIFT,
    SITE_SHIFT,
    SUMS,
    TAKEN,
    UNPROVEN_CLASS,
    WIDTHS,
)
from sbf_dask.backends.sums import LENGTH_BINS
from sbf_dask.collection.table import spread_out
from sbf_dask.system.threads import in_thread

MOST_SIGHTINGS = 1 << 18

KIN_KEYS = np.arange(TAKEN >> KIN_SHIFT, dtype=np.uint64) << KIN_SHIFT | np.uint64(TAKEN)


class Rows(NamedTuple):
    """A `HashTable` without its empty slots, in the order of its keys."""

    keys: np.ndarray
    rows: np.ndarray

    @property
    def numbers(self) -> np.ndarray:
        """The keys without the bit that all have."""
        return (self.keys - np.uint64(TAKEN)).astype(np.int64)

    def parts(self, begins: np.ndarray, sizes: np.ndarray) -> "Rows":
        if sizes.sum() == len(self.keys):
            return self
        kept = spread_out(np, begins, sizes, int(sizes.sum()))
        return Rows(self.keys[kept], self.rows.take(kept, axis=0))


class Classes(NamedTuple):
    """Matched fragments, grouped by their best references, which are a class's members."""

    keys: np.ndarray  # ascending
    sums: np.ndarray  # a row for each
    examples: np.ndarray  # a member; for a wide class, which one depends on the chunks
    lowest: np.ndarray  # of the members' species
    highest: np.ndarray
    sizes: np.ndarray  # 0 for a wide class, whose members are not listed
    members: np.ndarray  # one class after another


class Sums(NamedTuple):
    """Of consecutive fragments. `Traces` explains the last three."""

    mates: int
    totals: np.ndarray  # reads, bases, k-mers, then by length the reads with no k-mer
    classes: list[Classes]  # of each round
    tallies: Rows
    blocks: Rows
    sightings: Rows


class _ClassSums:
    """Every chunk brings new classes. Their rows stay where they were first put, and only the keys
    are kept in order, so that a chunk costs little more than its own rows."""

    def __init__(self) -> None:
        self._keys, self._slots = np.empty(0, np.uint64), np.empty(0, np.int64)
        self._sums = np.zeros((0, SUMS), np.int64)  # by slot, with room for more
        self._traits = [np.empty((4, 0), np.int64)]  # from `examples` to `sizes`, by slot
        self._members = [np.empty(0, np.uint32)]

    def add(self, classes: Classes) -> None:
        places, is_known = _find(self._keys, classes.keys)
        new, count = np.flatnonzero(~is_known), len(self._keys)
        if count + len(new) > len(self._sums):
            larger = np.zeros((4 * (count + len(new)), SUMS), np.int64)
            larger[:count] = self._sums[:count]
            self._sums = larger
        slots = self._slots.take(places, mode="clip") if count else np.empty_like(places)
        slots[new] = np.arange(count, count + len(new))
        _whole(self._sums)[slots] = _whole(self._sums.take(slots, axis=0) + classes.sums)
        self._keys = np.insert(self._keys, places[new], classes.keys[new])
        self._slots = np.insert(self._slots, places[new], slots[new])
        self._traits.append(np.array([each[new] for each in classes[2:-1]]))
        self._members.append(classes.members[np.repeat(~is_known, classes.sizes)])

    def in_order(self) -> Classes:
        traits = np.hstack(self._traits)
        firsts = (np.cumsum(traits[-1]) - traits[-1])[self._slots]
        examples, lowest, highest, sizes = traits.take(self._slots, axis=1)
        members = np.concatenate(self._members)[spread_out(np, firsts, sizes, sizes.sum())]
        sums = self._sums.take(self._slots, axis=0)
        return Classes(self._keys, sums, examples, lowest, highest, sizes, members)


class Tally:
    def __init__(self) -> None:
        self.totals = np.zeros(3 + LENGTH_BINS, np.int64)
        self.fragments = self.matched_reads = self.repeat_reads = 0
        self.tallies, self.blocks = _no_rows(2 * WIDTHS["tallies"]), _no_rows(WIDTHS["blocks"])
        self._sightings = _no_rows(WIDTHS["sightings"])
        self._classes = _ClassSums()

    @property
    def mates(self) -> float:
        """The reads of a fragment, on average: aligned pairs may come with some single reads."""
        return max(int(self.totals[0]) / max(self.fragments, 1), 1)

    def add(self, sums: Sums) -> None:
        self.totals += sums.totals
        self.fragments += int(sums.totals[0]) // sums.mates
        keys, reads = sums.classes[0].keys, sums.mates * sums.classes[0].sums[:, FRAGMENTS]
        self.matched_reads += int(reads.sum())
        self.repeat_reads += int(reads[keys & UNPROVEN_CLASS > 0].sum())
        sightings = in_thread(lambda: self._add_sightings(sums.sightings))
        blocks = in_thread(lambda: _joined(self.blocks, sums.blocks, np.bitwise_or))
        for classes in sums.classes:
            self._classes.add(classes)
        self.tallies, self.blocks = _joined(self.tallies, sums.tallies, np.add), blocks.result()
        sightings.result()

    def _add_sightings(self, more: Rows) -> None:
        known = self._sightings
        if len(known.keys) >= MOST_SIGHTINGS:  # so most of the new ones would be dropped again
            begins, sizes = _shares_in(known.keys)
            firsts = more.keys.searchsorted(KIN_KEYS)
            stops = np.append(firsts[1:], len(more.keys))
            cut = np.flatnonzero(sizes == sizes.max())
            stops[cut] = more.keys.searchsorted(known.keys[begins[cut] + sizes[cut] - 1], "right")
            more = more.parts(firsts, stops - firsts)
        both = _joined(known, more, np.add)
        is_due = 8 * len(both.keys) > 9 * MOST_SIGHTINGS  # `sightings` drops the last of the excess
        self._sightings = both.parts(*_shares_in(both.keys)) if is_due else both

    def classes(self) -> Classes:
        return self._classes.in_order()

    def sightings(self) -> Rows:
        """Each site has all its rows, or none: the one at which a kin's were cut is left out."""
        keys = self._sightings.keys
        if len(keys) < MOST_SIGHTINGS:
            return self._sightings
        begins, sizes = _shares_in(keys)
        cut = np.flatnonzero(sizes == sizes.max())
        sites = keys[begins[cut] + sizes[cut] - 1] >> SITE_SHIFT << SITE_SHIFT
        sizes[cut] = keys.searchsorted(sites) - begins[cut]
        return self._sightings.parts(begins, sizes)


def _shares_in(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    begins = keys.searchsorted(KIN_KEYS)
    return begins, kept_sightings(begins, len(keys))


def kept_sightings(begins: np.ndarray, count: int) -> np.ndarray:
    """How many of each kin's sightings are kept, given where they begin among `count`.

    Every kin keeps its first rows, up to the least number that makes `MOST_SIGHTINGS` in all. More
    reads only lower that number, so what a chunk drops, the whole sample would drop too.
    """
    sizes = np.diff(begins, append=count)
    ascending = np.sort(sizes)
    left = MOST_SIGHTINGS - (np.cumsum(ascending) - ascending)
    shares = -(-left // np.arange(len(sizes), 0, -1))
    limits = shares[shares <= ascending]
    return np.minimum(sizes, limits[0]) if len(limits) else sizes


def _no_rows(width: int) -> Rows:
    return Rows(np.empty(0, np.uint64), np.empty((0, width), np.uint64))


def _find(keys: np.ndarray, wanted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Where each wanted key is or would be, and whether it is there."""
    places = keys.searchsorted(wanted)
    if not len(keys):
        return places, np.zeros(len(wanted), np.bool_)
    return places, keys.take(places, mode="clip") == wanted


def _joined(known: Rows, more: Rows, join: np.ufunc) -> Rows:
    """The rows of both, where those with one key are joined. `known` is changed."""
    places, is_known = _find(known.keys, more.keys)
    old, new = np.flatnonzero(is_known), np.flatnonzero(~is_known)
    both = join(known.rows.take(places[old], axis=0), more.rows.take(old, axis=0))
    _whole(known.rows)[places[old]] = _whole(both)
    if not len(new):
        return known
    rows = np.insert(_whole(known.rows), places[new], _whole(more.rows.take(new, axis=0)))
    keys = np.insert(known.keys, places[new], more.keys[new])
    return Rows(keys, rows.view(known.rows.dtype).reshape(len(keys), -1))


def _whole(rows: np.ndarray) -> np.ndarray:
    """Each row as one item, which NumPy moves several times faster."""
    return rows.view(f"V{rows.itemsize * rows.shape[1]}").reshape(-1)
