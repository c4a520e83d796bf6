"""What was found of a sample's inserts, what trimming took, and the quality of its reads.

All are counts that add up, over chunks and over samples. A pair counts as two records.
"""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields
from itertools import zip_longest
from typing import Self

import numpy as np

from sbf_dask.backends.trimming import Row, first_cycle
from sbf_dask.pipeline.step import Outcome
from sbf_dask.summing import summed

Counts = tuple[int, ...]  # by cycle or by length, from 0; those left off the end are 0


def counts_of(array: np.ndarray) -> Counts:
    used = np.flatnonzero(array)
    return tuple(array[: used[-1] + 1].tolist()) if len(used) else ()


def added(one: Counts, other: Counts) -> Counts:
    return tuple(map(sum, zip_longest(one, other, fillvalue=0)))


def _added_by_mate(one: Sequence[Counts], other: Sequence[Counts]) -> tuple[Counts, ...]:
    return tuple(added(*each) for each in zip_longest(one, other, fillvalue=()))


def _share(part: int, whole: int) -> float | None:
    return round(part / whole, 6) if whole else None


@dataclass(frozen=True)
class InsertFigures:
    """A read with an adapter counts under that alone, though a dark tail may follow it."""

    records: int = 0
    adapter_bases: int = 0  # with all that follows the adapters
    dark_bases: int = 0
    adapters: Mapping[tuple[str, str], int] = field(default_factory=dict)  # by name and sequence
    adapter_cycles: tuple[Counts, ...] = ((), ())  # for each mate, the reads by where it starts
    dark_cycles: tuple[Counts, ...] = ((), ())
    sizes: Counts = ()  # pairs or single reads by their insert's size, where the reads show it
    fragments: int = 0  # pairs and single reads

    @property
    def adapter_records(self) -> int:
        return sum(map(sum, self.adapter_cycles))

    @property
    def dark_records(self) -> int:
        return sum(map(sum, self.dark_cycles))

    @property
    def median_size(self) -> int | None:
        """None if most inserts are too long for their reads to show their size."""
        below = int(np.searchsorted(np.cumsum(self.sizes), self.fragments / 2))
        return below if below < len(self.sizes) else None

    def __add__(self, other: Self) -> "InsertFigures":
        adapters = Counter(self.adapters) + Counter(other.adapters)
        return InsertFigures(
            records=self.records + other.records,
            adapter_bases=self.adapter_bases + other.adapter_bases,
            dark_bases=self.dark_bases + other.dark_bases,
            adapters=dict(sorted(adapters.items(), key=lambda item: (-item[1], item[0]))),
            adapter_cycles=_added_by_mate(self.adapter_cycles, other.adapter_cycles),
            dark_cycles=_added_by_mate(self.dark_cycles, other.dark_cycles),
            sizes=added(self.sizes, other.sizes),
            fragments=self.fragments + other.fragments,
        )

    def to_dict(self) -> dict[str, object]:
        return {
            "records": self.records,
            "fragments": self.fragments,
            "adapter_records": self.adapter_records,
            "adapter_bases": self.adapter_bases,
            "dark_records": self.dark_records,
            "dark_bases": self.dark_bases,
            "median_size": self.median_size,
            "adapters": [
                {"name": name, "sequence": sequence, "records": records}
                for (name, sequence), records in self.adapters.items()
            ],
            "sizes": list(self.sizes),
            "adapter_cycles": [*map(list, self.adapter_cycles)],
            "dark_cycles": [*map(list, self.dark_cycles)],
        }

    @classmethod
    def from_dict(cls, saved: dict) -> Self:
        return cls(
            records=saved["records"],
            adapter_bases=saved["adapter_bases"],
            dark_bases=saved["dark_bases"],
            adapters={
                (each["name"], each["sequence"]): each["records"] for each in saved["adapters"]
            },
            adapter_cycles=tuple(map(tuple, saved["adapter_cycles"])),
            dark_cycles=tuple(map(tuple, saved["dark_cycles"])),
            sizes=tuple(saved["sizes"]),
            fragments=saved["fragments"],
        )


@dataclass(frozen=True)
class TrimFigures:
    """A dropped pair counts under the first of the four reasons that either mate gives."""

    dimer_records: int = 0
    low_quality_records: int = 0
    too_short_records: int = 0
    too_many_n_records: int = 0
    fixed_cut_bases: int = 0
    quality_cut_bases: int = 0
    dropped_bases: int = 0  # that were left of the dropped reads
    uncut_records: int = 0  # of BAM, whose tags describe their bases

    @property
    def reasons(self) -> dict[str, int]:
        return {
            "Adapter dimer": self.dimer_records,
            "Low quality": self.low_quality_records,
            "Too short": self.too_short_records,
            "Too many N": self.too_many_n_records,
        }

    @property
    def dropped_records(self) -> int:
        return sum(self.reasons.values())

    def __add__(self, other: Self) -> "TrimFigures":
        return summed(self, other)

    def to_dict(self) -> dict[str, object]:
        return {"dropped_records": self.dropped_records, **asdict(self)}

    @classmethod
    def from_dict(cls, saved: dict) -> Self:
        return cls(**{each.name: saved[each.name] for each in fields(cls)})


@dataclass(frozen=True)
class MateFigures:
    """Of first or second mates. From 1,024 on, cycles and lengths come in bins: see `cycles`."""

    a: Counts = ()
    c: Counts = ()
    g: Counts = ()
    t: Counts = ()
    n: Counts = ()
    quality_sums: Counts = ()
    lengths: Counts = ()

    @classmethod
    def of(cls, counts: np.ndarray) -> Self:
        """From one mate's rows of `Measures.counts`. The rows by cycle are equally long."""
        cycles = len(counts_of(counts[: Row.Q20].sum(axis=0)))
        rows = counts[[Row.A, Row.C, Row.G, Row.T, Row.N, Row.QUALITY_SUM], :cycles].tolist()
        return cls(*map(tuple, rows), counts_of(counts[Row.LENGTHS]))  # type: ignore[call-arg]

    @property
    def bases(self) -> np.ndarray:
        """By cycle."""
        return np.array([self.a, self.c, self.g, self.t, self.n], np.int64).sum(axis=0)

    @property
    def cycles(self) -> list[int]:
        """The first cycle, or the least length, of each bin. Both count from 0."""
        return [*map(first_cycle, range(len(self.lengths)))]

    @property
    def mean_qualities(self) -> np.ndarray:
        return np.divide(self.quality_sums, self.bases)

    def __add__(self, other: Self) -> "MateFigures":
        return MateFigures(*map(added, vars(self).values(), vars(other).values()))


@dataclass(frozen=True)
class QualityFigures:
    records: int = 0
    bases: int = 0
    gc_bases: int = 0
    n_bases: int = 0
    scored_bases: int = 0  # that have a quality, which FASTA's do not
    q20_bases: int = 0
    q30_bases: int = 0
    duplicate_records: int | None = None  # estimated: later copies of a read or pair
    mates: tuple[MateFigures, ...] = ()

    @classmethod
    def of(cls, counts: np.ndarray, scored_bases: int, duplicate_records: int | None) -> Self:
        """From `Measures.counts`."""
        totals = counts.sum(axis=(0, 2)).tolist()
        return cls(
            records=totals[Row.LENGTHS],
            bases=sum(totals[: Row.Q20]),
            gc_bases=totals[Row.C] + totals[Row.G],
            n_bases=totals[Row.N],
            scored_bases=scored_bases,
            q20_bases=totals[Row.Q20],
            q30_bases=totals[Row.Q30],
            duplicate_records=duplicate_records,
            mates=tuple(MateFigures.of(own) for own in counts if own.any()),
        )

    @property
    def q20_rate(self) -> float | None:
        return _share(self.q20_bases, self.scored_bases)

    @property
    def q30_rate(self) -> float | None:
        return _share(self.q30_bases, self.scored_bases)

    @property
    def gc_content(self) -> float | None:
        return _share(self.gc_bases, self.bases)

    @property
    def mean_length(self) -> float | None:
        return _share(self.bases, self.records)

    @property
    def duplication(self) -> float | None:
        duplicates = self.duplicate_records
        return None if duplicates is None else _share(duplicates, self.records)

    def __add__(self, other: Self) -> "QualityFigures":
        sums = {name: getattr(self, name) + getattr(other, name) for name in _SUMS}
        known = [
            each for each in (self.duplicate_records, other.duplicate_records) if each is not None
        ]
        mates = zip_longest(self.mates, other.mates, fillvalue=MateFigures())
        return QualityFigures(
            **sums,
            duplicate_records=sum(known) if known else None,
            mates=tuple(one + two for one, two in mates),
        )

    def to_dict(self) -> dict[str, object]:
        def of_mate(mate: MateFigures) -> dict[str, object]:
            means = mate.mean_qualities.round(2).tolist() if self.scored_bases else None
            counts = {name: list(each) for name, each in vars(mate).items()}
            return {"cycles": mate.cycles, "mean_qualities": means, **counts}

        rates = ("q20_rate", "q30_rate", "gc_content", "mean_length", "duplication")
        names = (*_SUMS, "duplicate_records", *rates)
        return {
            **{name: getattr(self, name) for name in names},
            "mates": [*map(of_mate, self.mates)],
        }

    @classmethod
    def from_dict(cls, saved: dict) -> Self:
        mates = (
            MateFigures(*(tuple(mate[each.name]) for each in fields(MateFigures)))
            for mate in saved["mates"]
        )
        return cls(
            **{name: saved[name] for name in (*_SUMS, "duplicate_records")}, mates=tuple(mates)
        )


_SUMS = ("records", "bases", "gc_bases", "n_bases", "scored_bases", "q20_bases", "q30_bases")


@dataclass(frozen=True)
class ReadFigures:
    """The figures of one sample or of several. Those that the pass did not take are None.

    The fields are named as their steps' keys, and so as the sections of a summary.
    """

    inserts: InsertFigures | None = None
    trimming: TrimFigures | None = None
    quality_before: QualityFigures | None = None
    quality_after: QualityFigures | None = None

    @classmethod
    def among(cls, outcomes: Mapping[str, object]) -> Self:
        return cls(**{each.name: outcomes.get(each.name) for each in fields(cls)})  # type: ignore[arg-type]

    @classmethod
    def total(cls, samples: Iterable["ReadFigures"]) -> Self:
        sums: dict[str, object] = {}
        for sample in samples:
            for name, own in vars(sample).items():
                if own:
                    sums[name] = own + sums[name] if name in sums else own
        return cls.among(sums)

    def sections(self) -> dict[str, Outcome]:
        return {name: own for name, own in vars(self).items() if own}
