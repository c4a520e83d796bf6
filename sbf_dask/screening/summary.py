"""What a screen counted: for one filter, one sample and a whole sample sheet."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Self, cast

import pyarrow as pa

from sbf_dask.backends.sums import FRACTION_STEPS, LENGTH_BINS
from sbf_dask.collection.results import Profile, SheetProfile
from sbf_dask.outputs.arrow import as_text
from sbf_dask.pipeline.step import Outcome
from sbf_dask.summing import summed
from sbf_dask.trimming.figures import ReadFigures

_EMPTY_BINS = (0,) * (FRACTION_STEPS + 1)
_COUNTS = (
    "records",
    "matched_records",
    "unmatched_records",
    "unjudged_records",
    "dropped_records",
    "repeat_only_records",
    "bases",
    "matched_bases",
    "unmatched_bases",
    "kmers",
    "hits",
)


@dataclass(frozen=True)
class FilterCounts:
    """One filter's part in a screen. `exclusive_records` matched it and no other filter."""

    name: str
    kmers: int = 0
    hits: int = 0
    matched_records: int = 0
    exclusive_records: int = 0

    def __add__(self, other: "FilterCounts") -> "FilterCounts":
        return summed(self, other, name=self.name)


@dataclass(frozen=True)
class ScreenSummary:
    """The totals of one screen. A pair counts as two records.

    With several filters, `kmers`, `hits` and the two histograms of hit fractions take each record
    from its best filter, as the per-record report does.

    `records` and `bases` are all that were read. The matched and the unmatched are counted as they
    are written. `unjudged_records` have no k-mer, nor have their mates; they count as unmatched
    only if they are kept. `repeat_only_records` are unmatched, and hit only repeats or are in a
    pair with one dark mate.
    """

    filters: tuple[FilterCounts, ...]
    paired: bool
    records: int = 0
    bases: int = 0
    kmers: int = 0
    hits: int = 0
    matched_records: int = 0
    matched_bases: int = 0
    matched_histogram: tuple[int, ...] = _EMPTY_BINS
    unmatched_histogram: tuple[int, ...] = _EMPTY_BINS
    unjudged_records: int = 0
    repeat_only_records: int = 0
    dropped_records: int = 0
    unmatched_bases: int = 0
    hard_clipped_records: int = 0  # of aligned input, which lack some of their bases
    unjudged_lengths: tuple[int, ...] = field(
        default=(0,) * LENGTH_BINS, compare=False, repr=False, kw_only=True
    )
    # Each filter's, by its name.
    provenance: Mapping[str, object] = field(
        default_factory=dict, compare=False, repr=False, kw_only=True
    )
    # The outcomes of the pass's other steps, by their keys. Which there are depends on the outputs.
    sections: Mapping[str, Outcome] = field(
        default_factory=dict, compare=False, repr=False, kw_only=True
    )

    @property
    def unmatched_records(self) -> int:
        return sum(self.unmatched_histogram)

    @property
    def withheld_records(self) -> int:
        """The unjudged records, unless they were kept with the unmatched."""
        return self.records - self.matched_records - self.unmatched_records - self.dropped_records

    @property
    def figures(self) -> ReadFigures:
        """What was found of inserts, trimming and quality."""
        return ReadFigures.among(self.sections)

    @property
    def profile(self) -> Profile | None:
        """That of the unmatched reads, if the screen was given a collection."""
        return cast(Profile | None, self.sections.get("profile"))

    @property
    def shared_records(self) -> int:
        """Records that matched more than one filter."""
        return self.matched_records - sum(counts.exclusive_records for counts in self.filters)

    def categories(self) -> dict[str, int]:
        """Every record once: under the only filter it matched, under several, or by its fate."""
        if len(self.filters) == 1:
            matched = {f"Matched {self.filters[0].name}": self.matched_records}
        else:
            matched = {f"Only {each.name}": each.exclusive_records for each in self.filters}
            matched["Several filters"] = self.shared_records
        lost = {"Unjudged": self.withheld_records, "Dropped": self.dropped_records}
        lost = {label: records for label, records in lost.items() if records}
        return {**matched, "Unmatched": self.unmatched_records, **lost}

    def __add__(self, other: "ScreenSummary") -> "ScreenSummary":
        paired = self.paired and other.paired
        return summed(self, other, paired=paired, provenance=self.provenance, sections={})

    def to_dict(self) -> dict[str, object]:
        """The JSON summary."""
        return {
            "records": self.records,
            "bases": self.bases,
            "kmers": self.kmers,
            "hits": self.hits,
            "paired": self.paired,
            "matched_records": self.matched_records,
            "unmatched_records": self.unmatched_records,
            "shared_records": self.shared_records,
            "matched_bases": self.matched_bases,
            "unmatched_bases": self.unmatched_bases,
            "filters": [asdict(counts) for counts in self.filters],
            "matched_histogram": list(self.matched_histogram),
            "unmatched_histogram": list(self.unmatched_histogram),
            "unjudged_records": self.unjudged_records,
            "dropped_records": self.dropped_records,
            "repeat_only_records": self.repeat_only_records,
            "hard_clipped_records": self.hard_clipped_records,
            "provenance": self.provenance,
            **{key: outcome.to_dict() for key, outcome in self.sections.items()},
        }

    @classmethod
    def from_dict(cls, saved: dict) -> Self:
        """The inverse of `to_dict`."""
        return cls(
            tuple(FilterCounts(**counts) for counts in saved["filters"]),
            saved["paired"],
            saved["records"],
            saved["bases"],
            saved["kmers"],
            saved["hits"],
            saved["matched_records"],
            saved["matched_bases"],
            tuple(saved["matched_histogram"]),
            tuple(saved["unmatched_histogram"]),
            saved["unjudged_records"],
            saved["repeat_only_records"],
            saved["dropped_records"],
            saved["unmatched_bases"],
            saved["hard_clipped_records"],
            provenance=saved["provenance"],
        )


@dataclass(frozen=True)
class SampleResult:
    """How one sample ended: with a `summary`, or with the `error` that stopped it."""

    name: str
    summary: ScreenSummary | None = None
    error: str | None = None
    skipped: bool = False

    @property
    def status(self) -> str:
        """`screened`, `skipped` (an earlier run had finished it) or `failed`."""
        if self.summary is None:
            return "failed"
        return "skipped" if self.skipped else "screened"

    def to_dict(self) -> dict[str, object]:
        details: dict[str, object] = (
            self.summary.to_dict() if self.summary else {"error": self.error}
        )
        details.pop("provenance", None)  # the sheet's summary has it once
        if isinstance(profile := details.get("profile"), dict):
            del profile["references"], profile["clades"]  # long, and in the profiles' own JSON
        return {"sample": self.name, "status": self.status, **details}


@dataclass(frozen=True)
class SheetSummary:
    """Each sample's result, in the order of the sheet, and the total of those that finished."""

    samples: tuple[SampleResult, ...]
    total: ScreenSummary

    @property
    def failed(self) -> tuple[SampleResult, ...]:
        return tuple(sample for sample in self.samples if sample.summary is None)

    def finished(self) -> dict[str, ScreenSummary]:
        """The summaries of the samples that did not fail, by name."""
        return {sample.name: sample.summary for sample in self.samples if sample.summary}

    def table(self) -> pa.Table:
        """Return a row for each sample, as Arrow. The counts of a failed one are null."""
        summaries = [sample.summary for sample in self.samples]
        columns: list[tuple[str, pa.DataType, Sequence[object]]] = [
            ("sample", pa.string(), [sample.name for sample in self.samples]),
            ("status", pa.string(), [sample.status for sample in self.samples]),
            ("paired", pa.bool_(), [each and each.paired for each in summaries]),
        ]
        for name in _COUNTS:
            columns.append((name, pa.int64(), [each and getattr(each, name) for each in summaries]))
        for at, counts in enumerate(self.total.filters if len(self.total.filters) > 1 else ()):
            matched = [each and each.filters[at].matched_records for each in summaries]
            columns.append((f"matched_{counts.name}", pa.int64(), matched))
        errors = [sample.error and as_text(os.fsencode(sample.error)) for sample in self.samples]
        columns.append(("error", pa.string(), errors))
        arrays = [pa.array(values, kind) for _, kind, values in columns]
        return pa.table(arrays, [name for name, _, _ in columns])

    @cached_property
    def profiles(self) -> SheetProfile:
        """Those of the unmatched reads. There are none unless the screen was given a collection."""
        return SheetProfile(
            {name: each.profile for name, each in self.finished().items() if each.profile},
            {sample.name: sample.error or "" for sample in self.failed},
            tuple(sample.name for sample in self.samples),
        )

    def to_dict(self) -> dict[str, object]:
        """The JSON summary: the totals, then the samples."""
        return {**self.total.to_dict(), "samples": [sample.to_dict() for sample in self.samples]}
