"""A chunk's reads against a collection: each one's references, and what they add to a profile.

The best reference of a fragment claims the bases near its hits. What is left of a read that is
longer than that is judged again in the next round, until nothing more matches.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from sbf_dask.backends import assigning as layout
from sbf_dask.backends.assigning import Calls, Fragments, HashTable, JoinedReads, Traces
from sbf_dask.backends.base import Array, Symbols
from sbf_dask.collection.table import CollectionTable, spread_out
from sbf_dask.collection.tally import KIN_KEYS, Classes, Rows, Sums, kept_sightings
from sbf_dask.reads.chunk import Records

_LEAST_SLOTS = 256
_MOST_FIRST_SLOTS, _MOST_FIRST_SIGHTINGS = 1 << 16, 1 << 20


class AssignOptions(NamedTuple):
    references: Array  # see `Fragments`
    size_bits: int
    least_evidence: int
    most_entries: int  # that a worker copies from others at once
    with_ties: bool = False


class ReadsToAssign(NamedTuple):
    """One file's reads, or two files' of mates."""

    sides: Sequence[Records]
    mates: int
    qualities: Sequence[Array] | None = None  # for each side, laid out as its letters are


class Ties(NamedTuple):
    """Lists of best references. A fragment that matches nothing has list 0, which is empty."""

    lists: np.ndarray  # by fragment
    sizes: np.ndarray  # by list
    references: np.ndarray  # one list after another

    @classmethod
    def joined(cls, parts: Sequence["Ties"]) -> "Ties":
        firsts = np.cumsum([0, *(len(part.sizes) for part in parts)])
        lists = [
            (part.lists + first) * (part.lists > 0)
            for part, first in zip(parts, firsts, strict=False)
        ]
        _, sizes, references = zip(*parts, strict=True)
        return cls(*map(np.concatenate, (lists, sizes, references)))


class Assigned(NamedTuple):
    """Consecutive fragments."""

    sums: Sums
    calls: Array  # see `Calls`
    reads: Array  # see `Fragments`
    ties: Ties | None


def assign_reads(
    table: CollectionTable, reads: ReadsToAssign, options: AssignOptions
) -> Iterator[Assigned]:
    """Often there is only one result."""
    backend, per_fragment = table.backend, reads.mates // len(reads.sides)
    first, count = 0, len(reads.sides[0]) // per_fragment
    while first < count:
        size = min(table.most_fragments, count - first)
        symbols, joined, qualities = _joined(
            table, reads, first * per_fragment, size * per_fragment
        )
        keys, shapes, positions = table.seeds(symbols)
        found = table.look_up(keys, options.most_entries if size > 1 else None)
        del keys
        if found is None:
            table.most_fragments = size // 2
            continue
        if len(found.entries) < options.most_entries // 4:
            table.most_fragments = max(table.most_fragments, 2 * size)
        rows, totals = table.assigner.list_reads(joined, positions)
        fragments = Fragments(
            reads=rows,
            mates=reads.mates,
            shapes=shapes,
            positions=positions,
            found=found,
            references=options.references,
            size_bits=options.size_bits,
            least_evidence=options.least_evidence,
            letters=symbols.data,
            qualities=qualities,
        )
        totals = backend.download(totals).astype(np.int64)
        while (assigned := _assign(table, fragments, totals, options.with_ties)) is None:
            pass
        yield assigned
        first += size


def _joined(
    table: CollectionTable, reads: ReadsToAssign, first: int, count: int
) -> tuple[Symbols, JoinedReads, Array]:
    """Some reads of each side as one text, and its qualities."""
    letters, qualities, starts, size = [], [], [], 0
    for number, records in enumerate(reads.sides):
        own, low, high = records.starts[first : first + count + 1], 0, records.symbols
        if count < len(records):
            low, high = table.backend.download(own[::count]).tolist()
        own = own if number == len(reads.sides) - 1 else own[:-1]
        starts.append(own if size == low else own + (size - low))
        letters.append(records.letters[low:high])
        qualities.append(reads.qualities[number][low:high] if reads.qualities else letters[-1][:0])
        size += high - low

    def whole(parts: Sequence[Array]) -> Array:
        if len(parts) == 1 or not len(parts[0]):
            return parts[0]
        return table.backend.join([part.view(np.uint8) for part in parts]).view(parts[0].dtype)

    symbols, bounds, sides = Symbols(whole(letters), size), whole(starts), len(reads.sides)
    joined = JoinedReads(
        starts=bounds,
        lengths=whole([records.lengths[first:][:count] for records in reads.sides]),
        kmers=table.kernels.count_kmers(symbols, bounds),
        sides=sides,
    )
    return symbols, joined, whole(qualities)


def _assign(
    table: CollectionTable, fragments: Fragments, totals: np.ndarray, with_ties: bool
) -> Assigned | None:
    """None if a table has proved too small. The next try then has a larger one."""
    backend, xp = table.backend, table.backend.xp
    references, seeds = len(fragments.references), len(fragments.shapes)
    lasting = _new_tables(
        table,
        tallies=min(2 * references, seeds // 8, _MOST_FIRST_SLOTS),
        blocks=min(32 * references, seeds // 4, _MOST_FIRST_SLOTS),
        sightings=max(seeds // 8, min(2 * seeds, _MOST_FIRST_SIGHTINGS)),
    )
    rounds, left = [], fragments
    while len(left.reads):
        count = len(left.reads) // left.mates
        calls = Calls(xp.zeros((count, layout.CALL_WIDTH), np.uint32), xp.zeros(count, np.uint64))
        own = _new_tables(
            table, classes=min(2 * count, max(count // 2, _MOST_FIRST_SLOTS)), gaps=seeds // 64
        )
        table.assigner.assign(left, calls, Traces(**own, **lasting))
        if (packed := _packed(table, own)) is None:
            return None
        rounds.append((calls, _classes(table, left, calls, packed["classes"])))
        if len(gaps := packed["gaps"]):
            gaps[:, layout.FIRST_SEED] -= np.uint64(layout.TAKEN)
        left = fragments._replace(reads=gaps.view(np.int64), mates=1, is_later=True)
    if (packed := _packed(table, lasting)) is None:
        return None

    tallies = _in_order(backend.download(packed["tallies"]))
    sums = Sums(
        mates=fragments.mates,
        totals=totals,
        classes=[classes for _, classes in rounds],
        tallies=Rows(tallies.keys, tallies.rows.view(np.uint32).astype(np.uint64)),
        blocks=_in_order(backend.download(packed["blocks"])),
        sightings=_sightings(table, packed["sightings"]),
    )
    ties = _ties(table, fragments, *rounds[0]) if with_ties else None
    return Assigned(sums, rounds[0][0].calls, fragments.reads, ties)


def _new_tables(table: CollectionTable, **guesses: int) -> dict[str, HashTable]:
    """Tables of so many slots, or of what earlier chunks have needed. One array holds them all."""
    shapes = {
        name: (max(slots, table.least_slots.get(name, _LEAST_SLOTS)) + 1, layout.WIDTHS[name])
        for name, slots in guesses.items()
    }
    size = sum(slots * (1 + width) for slots, width in shapes.values())
    free, tables = table.backend.xp.zeros(size, np.uint64), {}
    for name, (slots, width) in shapes.items():
        tables[name] = HashTable(
            free[:slots], free[slots : slots * (1 + width)].reshape(slots, width)
        )
        free = free[slots * (1 + width) :]
    return tables


def _packed(table: CollectionTable, tables: Mapping[str, HashTable]) -> dict[str, Array] | None:
    packed = dict(zip(tables, table.assigner.pack([*tables.values()]), strict=True))
    for name, rows in packed.items():
        slots = len(tables[name].keys)
        if rows is None or 2 * len(rows) > slots:  # a full table is slow
            table.least_slots[name] = 4 * slots if rows is None else 3 * len(rows)
    return None if any(rows is None for rows in packed.values()) else packed


def _in_order(packed: np.ndarray) -> Rows:
    packed = packed.take(np.argsort(packed[:, 0].copy()), axis=0)
    return Rows(packed[:, 0].copy(), packed[:, 1:].copy())


def _sightings(table: CollectionTable, packed: Array) -> Rows:
    """They are many, so the device sorts them, and only those that the tally may keep come down."""
    backend, xp = table.backend, table.backend.xp
    order = xp.argsort(packed[:, 0])
    begins = backend.download(xp.searchsorted(packed[:, 0][order], backend.upload(KIN_KEYS)))
    sizes = kept_sightings(begins, len(packed))
    if (count := int(sizes.sum())) < len(packed):
        order = order[backend.upload(spread_out(np, begins, sizes, count))]
    rows = backend.download(xp.take(packed, order, axis=0))
    return Rows(rows[:, 0].copy(), rows[:, 1:].copy())


def _classes(table: CollectionTable, fragments: Fragments, calls: Calls, packed: Array) -> Classes:
    keys, rows = _in_order(table.backend.download(packed))
    rows = rows.view(np.int64)
    examples, lowest, highest, ties, chosen = rows[:, layout.SUMS :].T
    sizes = np.where(keys & layout.WIDE_CLASS, 0, ties)
    members = _members(table, fragments, calls, chosen=chosen, sizes=sizes)
    return Classes(keys, rows[:, : layout.SUMS], examples, lowest, highest, sizes, members)


def _members(
    table: CollectionTable,
    fragments: Fragments,
    calls: Calls,
    *,
    chosen: np.ndarray,
    sizes: np.ndarray,
) -> np.ndarray:
    """The best references of some fragments, one after another."""
    if not (total := int(sizes.sum())):
        return np.empty(0, np.uint32)
    backend, count = table.backend, len(chosen)
    both = backend.upload(np.concatenate([chosen, [0], np.cumsum(sizes)]))
    members = backend.xp.empty(total, np.uint32)
    table.assigner.list_members(fragments, calls, both[:count], both[count:], members)
    return backend.download(members)


def _ties(table: CollectionTable, fragments: Fragments, calls: Calls, classes: Classes) -> Ties:
    """The fragments of a wide class differ in their references, so each gets a list of its own."""
    keys = table.backend.download(calls.classes)
    lists = np.searchsorted(classes.keys, keys, "right")
    wide = np.flatnonzero(keys & layout.WIDE_CLASS)
    lists[wide] = 1 + len(classes.keys) + np.arange(len(wide))
    sizes = np.empty(0, np.int64)
    if len(wide):
        sizes = table.backend.download(calls.calls[:, layout.TIES])[wide].astype(np.int64)
    members = _members(table, fragments, calls, chosen=wide, sizes=sizes)
    sizes = np.concatenate([[0], classes.sizes, sizes])
    return Ties(lists, sizes, np.concatenate([classes.members, members]))
