"""What a profile gives: rows for its taxa and its references, and the tables made of them."""

import csv
import io
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Generic, NamedTuple, Protocol, Self, TypeVar, overload

import numpy as np
import pyarrow as pa

from sbf_dask.collection.formats import Clade, cami_text, kraken_text, krona_text
from sbf_dask.errors import check_choice
from sbf_dask.outputs.arrow import from_numpy, string_array
from sbf_dask.storage.taxa import SPECIES
from sbf_dask.trimming.figures import ReadFigures

VALUES = ("abundance", "depth", "breadth", "records", "present")
REFERENCE = "reference"  # the rank below all taxa

Cell = str | int | float | None


@dataclass(frozen=True)
class ProfileRow:
    """One reference in one sample. docs/profile.md says what the numbers mean."""

    reference: str
    present: bool
    records: int
    unique_records: int
    breadth: float
    depth: float
    abundance: float
    best_records: int
    length: int
    identity: float | None
    finding: str


@dataclass(frozen=True)
class TaxonRow:
    """One taxon in one sample. Its `strains` are joined by semicolons."""

    taxon: str
    rank: str
    taxid: int
    present: bool
    depth: float
    abundance: float
    nearest: str
    identity: float | None
    strains: str
    records: int
    breadth: float
    finding: str


Row = TypeVar("Row", ProfileRow, TaxonRow, Clade)

_KINDS: dict[object, type] = {str: object, bool: np.bool_, int: np.int64}  # the others are floats


class Rows(Sequence[Row], Generic[Row]):
    """Rows that are kept as columns, since a plate against a large collection has millions."""

    def __init__(self, kind: type[Row], columns: Mapping[str, np.ndarray | Sequence[Cell]]) -> None:
        self._kind: type[Row] = kind
        self.columns: dict[str, np.ndarray] = {
            each.name: np.asarray(columns[each.name], _KINDS.get(each.type, np.float64))
            for each in fields(kind)
        }

    @classmethod
    def from_dicts(cls, kind: type[Row], rows: Sequence[Mapping[str, Cell]]) -> Self:
        return cls(kind, {each.name: [row[each.name] for row in rows] for each in fields(kind)})

    @property
    def names(self) -> np.ndarray:
        return next(iter(self.columns.values()))

    def __len__(self) -> int:
        return len(self.names)

    @overload
    def __getitem__(self, index: int) -> Row: ...

    @overload
    def __getitem__(self, index: slice | np.ndarray) -> Self: ...

    def __getitem__(self, index: int | slice | np.ndarray) -> Row | Self:
        if isinstance(index, slice | np.ndarray):
            return type(self)(
                self._kind, {name: each[index] for name, each in self.columns.items()}
            )
        return next(iter(self[np.array([index])]))

    def __iter__(self) -> Iterator[Row]:
        return map(self._kind, *map(_cells, self.columns.values()))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and list(self) == list(other)

    def __hash__(self) -> int:
        return hash(tuple(self))

    def __repr__(self) -> str:
        return repr(tuple(self))

    def named(self, name: str) -> Row | None:
        found = np.flatnonzero(self.names == name)
        return self[int(found[0])] if len(found) else None

    def to_dicts(self) -> list[dict[str, Cell]]:
        return [dict(zip(self.columns, row, strict=True)) for row in self._stored_rows()]

    def to_tsv(self) -> str:
        return _tsv(self.columns, self._stored_rows())

    def table(self) -> pa.Table:
        return pa.table([*map(_arrow, self.columns.values())], [*self.columns])

    def _stored_rows(self) -> Iterator[tuple[Cell, ...]]:
        return zip(*(_cells(_as_stored(each)) for each in self.columns.values()), strict=True)


class ScreenTotals(Protocol):
    """What a profile shows of the screen before it, which is a `ScreenSummary`."""

    @property
    def records(self) -> int: ...

    @property
    def matched_records(self) -> int: ...

    @property
    def unjudged_records(self) -> int: ...

    def to_dict(self) -> dict[str, object]: ...


@dataclass(frozen=True)
class Profile:
    """One sample. Its taxa and references are those that any read matches, most abundant first."""

    sample: str
    paired: bool
    records: int
    fragments: int  # reads, or pairs of them
    bases: int
    kmers: int
    hits: int
    matched_records: int
    repeat_records: int  # of the matched ones: those that only repeats match
    unjudged_records: int
    rank: str
    rows: Rows[ProfileRow]
    taxa: Rows[TaxonRow]  # of the rank; or species, if that is "reference"
    clades: Rows[Clade]  # the taxa of all ranks that have reads, depth first
    figures: ReadFigures = field(default=ReadFigures(), compare=False, repr=False)
    screen: ScreenTotals | None = field(default=None, compare=False, repr=False)  # with a filter

    @property
    def present(self) -> tuple[str, ...]:
        """The names of the references that the sample holds."""
        return _present(self.rows)

    @property
    def present_taxa(self) -> tuple[str, ...]:
        return _present(self.taxa)

    @property
    def ranked(self) -> Rows[ProfileRow] | Rows[TaxonRow]:
        """The rows that the command prints."""
        return self.rows if self.rank == REFERENCE else self.taxa

    def row(self, reference: str) -> ProfileRow | None:
        return self.rows.named(reference)

    def taxon(self, name: str) -> TaxonRow | None:
        return self.taxa.named(name)

    def table(self) -> pa.Table:
        """The references as Arrow; `.to_pandas()` makes a DataFrame of it."""
        return self.rows.table()

    def taxa_table(self) -> pa.Table:
        return self.taxa.table()

    def to_tsv(self) -> str:
        """The table that the command prints."""
        return self.ranked.to_tsv()

    def to_kraken(self) -> str:
        return kraken_text(self.clades, self.fragments)

    def to_krona(self) -> str:
        return krona_text(self.clades, self.fragments)

    def to_cami(self) -> str:
        return cami_text(self.clades, self.sample)

    def to_dict(self) -> dict[str, object]:
        totals = {name: each for name, each in vars(self).items() if isinstance(each, int | str)}
        sections = self.figures.sections() | ({"screen": self.screen} if self.screen else {})
        return {
            **totals,
            "unmatched_records": self.records - self.matched_records,
            "taxa": self.taxa.to_dicts(),
            "references": self.rows.to_dicts(),
            "clades": self.clades.to_dicts(),
            **{key: section.to_dict() for key, section in sections.items()},
        }

    @classmethod
    def from_dict(cls, saved: dict) -> "Profile":
        """The inverse of `to_dict`."""
        tables: dict = {
            "rows": Rows.from_dicts(ProfileRow, saved["references"]),
            "taxa": Rows.from_dicts(TaxonRow, saved["taxa"]),
            "clades": Rows.from_dicts(Clade, saved["clades"]),
            "figures": ReadFigures(),  # which their own steps restore
            "screen": None,
        }
        return cls(**{each.name: (saved | tables)[each.name] for each in fields(cls)})


class Matrix(NamedTuple):
    """Samples by taxa or references. A cell is 0 where the sample does not hold its column.

    The cells of a sample that failed are not known.
    """

    samples: Sequence[str]
    names: Sequence[str]
    cells: np.ndarray
    is_known: np.ndarray  # by sample

    def table(self) -> pa.Table:
        columns = (_arrow(column, self.is_known) for column in self.cells.T)
        return pa.table([string_array(self.samples), *columns], self._header())

    def to_tsv(self) -> str:
        rows = (
            [sample, *(cells.tolist() if is_known else [None] * len(cells))]
            for sample, cells, is_known in zip(
                self.samples, _as_stored(self.cells), self.is_known, strict=True
            )
        )
        return _tsv(self._header(), rows)

    def _header(self) -> list[str]:
        first = "sample"
        while first in self.names:
            first += "_"
        return [first, *self.names]


@dataclass(frozen=True)
class SheetProfile:
    """The samples of a sheet, in its order. `failed` says why each of the others has no profile."""

    profiles: dict[str, Profile]
    failed: dict[str, str]
    samples: tuple[str, ...]  # both kinds

    @cached_property
    def references(self) -> tuple[str, ...]:
        """Those present in any sample, the most abundant over all samples first."""
        return _most_abundant(each.rows for each in self.profiles.values())

    @cached_property
    def taxa(self) -> tuple[str, ...]:
        """As `references`."""
        return _most_abundant(each.taxa for each in self.profiles.values())

    @property
    def rank(self) -> str:
        return next((each.rank for each in self.profiles.values()), SPECIES)

    @property
    def is_by_reference(self) -> bool:
        return self.rank == REFERENCE

    @property
    def ranked(self) -> tuple[str, ...]:
        """The columns that the command prints."""
        return self.references if self.is_by_reference else self.taxa

    def table(self, value: str = "abundance") -> pa.Table:
        """Samples by references. A cell is 0 where the sample does not hold the reference."""
        return self.matrix(value, by_reference=True).table()

    def taxa_table(self, value: str = "abundance") -> pa.Table:
        return self.matrix(value, by_reference=False).table()

    def to_tsv(self, value: str = "abundance") -> str:
        """The table that the command prints."""
        return self.matrix(value, self.is_by_reference).to_tsv()

    def to_cami(self) -> str:
        return "\n".join(each.to_cami() for each in self.profiles.values())

    def to_dict(self) -> dict[str, object]:
        return {
            "samples": [each.to_dict() for each in self.profiles.values()],
            "failed": self.failed,
        }

    def matrix(self, value: str, by_reference: bool) -> Matrix:
        check_choice("value", value, VALUES)
        names = self.references if by_reference else self.taxa
        places = {name: place for place, name in enumerate(names)}
        kind = {"records": np.int64, "present": np.bool_}.get(value, np.float64)
        cells: np.ndarray = np.zeros((len(self.samples), len(names)), kind)
        for row, sample in zip(cells, self.samples, strict=True):
            if profile := self.profiles.get(sample):
                rows = profile.rows if by_reference else profile.taxa
                row[[places[name] for name in _present(rows)]] = _held(rows, value)
        is_known = np.array([sample in self.profiles for sample in self.samples], np.bool_)
        return Matrix(self.samples, names, cells, is_known)


def _held(rows: Rows, column: str) -> np.ndarray:
    return rows.columns[column][rows.columns["present"]]


def _present(rows: Rows) -> tuple[str, ...]:
    return tuple(rows.names[rows.columns["present"]])


def _most_abundant(tables: Iterable[Rows]) -> tuple[str, ...]:
    totals: Counter[str] = Counter()
    for rows in tables:
        totals.update(dict(zip(_present(rows), _held(rows, "abundance").tolist(), strict=True)))
    return tuple(sorted(totals, key=lambda name: (-totals[name], name)))


def _as_stored(column: np.ndarray) -> np.ndarray:
    """Files have 0 and 1 for a bool."""
    return column.view(np.int8) if column.dtype == np.bool_ else column


def _cells(column: np.ndarray) -> list[Cell]:
    """A float that is not known is None."""
    return [None if each != each else each for each in column.tolist()]


def _arrow(column: np.ndarray, is_known: np.ndarray | bool = True) -> pa.Array:
    if column.dtype == object:
        return string_array(column.tolist())
    values = from_numpy(np.ascontiguousarray(_as_stored(column)))
    bits = pa.py_buffer(np.packbits((column == column) & is_known, bitorder="little"))
    return pa.Array.from_buffers(values.type, len(values), [bits, values.buffers()[1]])


def _tsv(header: Iterable[str], rows: Iterable[Iterable[Cell]]) -> str:
    text = io.StringIO()
    writer = csv.writer(text, delimiter="\t", lineterminator="\n")
    writer.writerow(map(text_cell, header))
    writer.writerows(map(_cell, row) for row in rows)
    return text.getvalue()


def text_cell(name: str) -> str:
    """A spreadsheet would take some names for formulas."""
    return f"'{name}" if name.startswith(("=", "+", "-", "@")) else name


def _cell(value: Cell) -> str:
    if isinstance(value, str):
        return text_cell(value)
    if isinstance(value, float):
        return f"{value:.6g}"
    return "NA" if value is None else str(value)
