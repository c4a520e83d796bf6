"""The collection file: a container whose payload is the entries in order, and then its tables.

Format 1 has its tables in the footer and other bits in its entries, and is converted as it is read.
"""

import json
import os
from base64 import b64decode
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sbf_dask.backends.collection import CELL, FLANK_BITS, REFERENCE_BITS, SHAPE_BITS, Samplings
from sbf_dask.config import SHARD_BYTES, Config, whole_number
from sbf_dask.errors import InputError, UsageError, glancing
from sbf_dask.reads.opening import opened
from sbf_dask.reads.text import PIECE_BYTES
from sbf_dask.storage.atomic import Target
from sbf_dask.storage.container import Container, Draft, Kind
from sbf_dask.storage.provenance import Provenance
from sbf_dask.storage.references import References
from sbf_dask.storage.taxa import Taxonomy, with_species
from sbf_dask.system.threads import core_count, map_ahead
from sbf_dask.urls import is_url

COLLECTION = Kind("collection", b"\x89SBFcol\n", version=2)
ENTRY_BYTES = 16

_LONGEST_MINIMIZER, _LONGEST_FLANK = 21, 10  # that an entry has bits for
# The tables that hold numbers, with their types. The others hold JSON.
_NUMBERS = {
    **dict.fromkeys(("lengths", "spans", "samplings", "entries", "taxon_ids"), "<i8"),
    **dict.fromkeys(("groups", "taxa", "taxon_parents"), "<i4"),
    "usable_points": "u1",
}


def is_collection(path: Target) -> bool:
    with glancing(), suppress(ValueError):
        if is_url(path) or os.path.isfile(path):
            with opened(path) as file:
                return file.read(len(COLLECTION.magic)) == COLLECTION.magic
    return False


def collection_config(k: int | None = None, m: int | None = None) -> Config:
    """An odd m-mer is never its own reverse complement, so its flanks have one orientation."""
    k = whole_number("k", 31 if k is None else k, 15, 31, " for a collection")
    m = Config(k).m | 1 if m is None else m
    if not whole_number("m", m, k - _LONGEST_FLANK, min(k, _LONGEST_MINIMIZER)) % 2:
        raise UsageError(f"m is {m}; use an odd number for a collection")
    return Config(k, m=m)


def samplings_of(container: Container) -> Samplings:
    if container.version == 1:
        return Samplings()
    return Samplings(container.footer["least_sampling"], container.header["sampling"])


def read_entries(container: Container, buffer: np.ndarray, offset: int) -> None:
    """Fill a uint8 array with whole entries, from `offset` bytes into them."""
    container.read_into(buffer, offset)
    if container.version == 1:
        entries, step = buffer.view(np.uint64).reshape(-1, 2), 1 << 14  # which a cache holds
        for start in range(0, len(entries), step):
            _convert(entries[start : start + step])


def _convert(entries: np.ndarray) -> None:
    """From format 1. Its offsets reach further from their points than any read's hit does."""
    first, second = entries[:, 0].copy(), entries[:, 1].copy()
    lengths = second >> 41 & 127
    before, after = np.divmod(np.minimum(lengths, 120), 11)
    offsets = np.clip(first & 1023, 512 - CELL // 2, 511 + CELL // 2) - (512 - CELL // 2)
    word = ((first >> 10 & 4095) * CELL + offsets) << SHAPE_BITS
    word |= (second >> 40 & 1) << 2 * FLANK_BITS
    word |= (second >> 20 & 0xFFFFF | 1 << 2 * after) << FLANK_BITS
    word |= second & 0xFFFFF | 1 << 2 * before
    entries[:, 0] = first >> 22 << REFERENCE_BITS | second >> 48
    entries[:, 1] = np.where(lengths == 127, 0, word)


@dataclass(frozen=True)
class CollectionFile:
    """What not every job needs is read, or worked out, when it is first asked for."""

    container: Container
    config: Config
    sampling: int  # of all but its short references
    entry_bytes: int
    references: References

    @classmethod
    def open(cls, path: Target) -> "CollectionFile":
        """Entries are checked only as they are loaded."""
        container = Container.open(path, COLLECTION)
        with _valid_description(container):
            config = collection_config(container.header["k"], container.header["m"])
            sampling = whole_number("sampling", samplings_of(container).sparsest, 1)
            if container.version == 1:
                size, references = container.payload_size, _references_of_format_1(container)
            else:
                size, references = container.footer["entry_bytes"], _references(container)
        if size % SHARD_BYTES or size > container.payload_size:
            raise InputError(f"{path}: the collection's size is not valid")
        return cls(container, config, sampling, size, references)

    @property
    def shards(self) -> int:
        """Workers divide a collection as they do a filter, in units of two entries."""
        return self.entry_bytes // SHARD_BYTES

    def pieces(self) -> Iterator[np.ndarray]:
        """All entries in order, without the second copy of the last that may fill a shard."""
        size = int(self.references.entries.sum()) * ENTRY_BYTES

        def read(offset: int) -> np.ndarray:
            piece = np.empty(min(PIECE_BYTES, size - offset), np.uint8)
            read_entries(self.container, piece, offset)
            return piece.view(np.uint64).reshape(-1, 2)

        return map_ahead(read, range(0, size, PIECE_BYTES), ahead=core_count())

    @cached_property
    def provenance(self) -> Provenance:
        container = self.container
        with _valid_description(container):
            if container.version == 1:
                return Provenance.from_dict(container.footer["provenance"])
            return Provenance.from_dict(json.loads(_table(container, "provenance").tobytes()))

    @cached_property
    def groups(self) -> np.ndarray:
        """For each reference, the first of those that are within 95% of each other."""
        if self.container.version > 1:
            return _table(self.container, "groups")
        from sbf_dask.storage.survey import Grouping  # Numba is slow to import

        grouping = Grouping(self.config, self.references.spans, self.references.samplings)
        for entries in self.pieces():
            grouping.add(entries)
            if grouping.has_enough:
                break
        return grouping.groups()

    @cached_property
    def lineages(self) -> tuple[Taxonomy, np.ndarray]:
        """The taxa that `collect` was given, and the one in which each reference's lineage ends."""
        container = self.container
        if container.version == 1:
            return Taxonomy.of(() for _ in self.references.names)
        with _valid_description(container):
            tree = Taxonomy(
                names=_texts(container, "taxon_names"),
                ranks=_texts(container, "taxon_ranks"),
                taxids=_table(container, "taxon_ids"),
                parents=_table(container, "taxon_parents"),
            )
            return tree, _table(container, "taxa")

    @cached_property
    def _completed(self) -> tuple[Taxonomy, np.ndarray]:
        return with_species(*self.lineages, self.references, self.groups)

    @property
    def taxonomy(self) -> Taxonomy:
        """The stored lineages, with a species for the references that have none."""
        return self._completed[0]

    @property
    def species(self) -> np.ndarray:
        """Each reference's species in `taxonomy`."""
        return self._completed[1]


def finish_collection(
    draft: Draft,
    entry_bytes: int,
    *,
    references: References,
    groups: np.ndarray,
    lineages: tuple[Taxonomy, np.ndarray],
    provenance: Provenance,
) -> None:
    """Put the tables after the entries that have been written, and seal the file."""
    tree, taxa = lineages
    tables: dict[str, np.ndarray | Sequence[str] | dict[str, object]] = {
        "names": references.own_names,
        "labels": references.label_names,
        "lengths": references.lengths,
        "spans": references.spans,
        "samplings": references.samplings,
        "entries": references.entries,
        "usable_points": references.usable,
        "groups": groups,
        "taxa": taxa,
        "taxon_names": tree.names,
        "taxon_ranks": tree.ranks,
        "taxon_ids": tree.taxids,
        "taxon_parents": tree.parents,
        "provenance": provenance.to_dict(),
    }
    places, size = {}, entry_bytes
    for name, table in tables.items():
        if name in _NUMBERS:
            data = np.ascontiguousarray(table, _NUMBERS[name]).view(np.uint8)
        else:
            text = json.dumps(table, sort_keys=True, separators=(",", ":"))
            data = np.frombuffer(text.encode(), np.uint8)
        draft.write(data, size)
        places[name], size = [size, len(data)], size + len(data)
    draft.set_size(size)
    least = int(references.samplings[references.entries > 0].min())
    draft.finish({"entry_bytes": entry_bytes, "least_sampling": least, "tables": places})


@contextmanager
def _valid_description(container: Container) -> Iterator[None]:
    try:
        yield
    except (LookupError, TypeError, ValueError) as error:
        raise InputError(
            f"{container.file.name}: the collection's description is not valid: {error}"
        ) from None


def _table(container: Container, name: str) -> np.ndarray:
    offset, size = container.footer["tables"][name]
    container.read_into(data := np.empty(size, np.uint8), offset)
    return data.view(_NUMBERS.get(name, "u1"))


def _texts(container: Container, name: str) -> tuple[str, ...]:
    return tuple(json.loads(_table(container, name).tobytes()))


def _references(container: Container) -> References:
    return References(
        own_names=_texts(container, "names"),
        label_names=_texts(container, "labels"),
        lengths=_table(container, "lengths"),
        spans=_table(container, "spans"),
        samplings=_table(container, "samplings"),
        entries=_table(container, "entries"),
        usable=_table(container, "usable_points"),
    )


def _references_of_format_1(container: Container) -> References:
    """Its labels were joined into single references as it was built."""
    fields = container.footer["references"]
    return References(
        own_names=tuple(fields["names"]),
        label_names=tuple("" for _ in fields["names"]),
        lengths=np.array(fields["lengths"], np.int64),
        spans=np.array(fields["spans"], np.int64),
        samplings=np.ones(len(fields["names"]), np.int64),
        entries=np.array(fields["entries"], np.int64),
        usable=np.frombuffer(b64decode(fields["usable_points"]), np.uint8),
    )
