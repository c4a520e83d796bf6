"""What a screen does to each chunk: count, call, and encode the reads for their outputs."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numba import njit

from sbf_dask.backends.base import COUNTS, narrowest_dtype
from sbf_dask.bloom.calling import Call
from sbf_dask.bloom.jobs import count_records, host_ids, wrong_alphabet
from sbf_dask.engine.run import Context, Extent
from sbf_dask.reads.chunk import Chunk, Records
from sbf_dask.reads.text import MemoryText
from sbf_dask.screening.selection import Encoded, Spans, encode
from sbf_dask.screening.summary import FRACTION_STEPS, FilterCounts, ScreenSummary

_LENGTH, _KMERS, _HITS = map(COUNTS.index, ("length", "kmers", "hits"))


class Outlet(NamedTuple):
    """Where matched, or unmatched, reads go: to one file, or to one for each mate."""

    matched: bool
    compressions: tuple[str | None, ...]


class Evidence(NamedTuple):
    """For the report. Columns are records in output order, so mates alternate."""

    files: tuple[str, ...]
    ids: list[tuple[np.ndarray, np.ndarray]]  # for each file: bytes and int32 offsets
    counts: np.ndarray  # from each record's best filter
    called: np.ndarray  # a row for each filter
    is_first: bool


class Screened(NamedTuple):
    extent: Extent
    summary: ScreenSummary
    encoded: list[Encoded]  # for each file of each outlet
    evidence: Evidence | None
    protein_file: str | None  # given to a nucleotide filter


class _Side(NamedTuple):
    """One file's part of a chunk."""

    chunk: Chunk
    records: Records
    counts: np.ndarray  # by filter, `COUNTS` and record


@dataclass(frozen=True)
class ScreenJob:
    names: tuple[str, ...]  # of the filters
    call: Call
    outlets: tuple[Outlet, ...]
    interleaved: bool
    with_evidence: bool = False

    def __call__(self, context: Context, chunks: Chunk | tuple[Chunk, ...]) -> Screened:
        chunks = chunks if isinstance(chunks, tuple) else (chunks,)
        sides = [self._count(context, chunk) for chunk in chunks]
        mates = 2 if self.interleaved else len(sides)
        by_side = np.stack([side.counts for side in sides], axis=-1)
        counts = by_side.reshape(len(self.names), len(COUNTS), len(sides) * len(sides[0].records))

        # Mates are called apart. Pooled, a false run in their overlap would count twice.
        alone = np.stack([self.call.matched(each) for each in counts])
        called = alone if mates == 1 else np.repeat(alone[:, 0::2] | alone[:, 1::2], 2, axis=1)
        best = _of_best_filter(counts, alone)

        extent = Extent.of(chunks[0], sides[0].records)
        configs = [table.config for table in context.tables]
        is_protein = all(wrong_alphabet(config, sides[0].chunk) for config in configs)
        return Screened(
            extent._replace(input_bytes=sum(chunk.input_bytes for chunk in chunks)),
            self._summary(counts, best, called, mates == 2),
            self._encode(context, sides, called.max(axis=0)) if self.outlets else [],
            _evidence(context, sides, best, called) if self.with_evidence else None,
            chunks[0].file if is_protein else None,
        )

    def _count(self, context: Context, chunk: Chunk) -> _Side:
        if self.outlets:  # the host needs the text too, and should not read it a second time
            chunk = replace(chunk, text=MemoryText(chunk.read()))
        parsed: dict[int, Records] = {}
        counts = []
        for table in context.tables:
            width = table.config.alphabet.symbol_width
            if width not in parsed:
                parsed[width] = context.backend.parse(chunk, width, self.with_evidence)
            counts.append(count_records(table, parsed[width]))
        return _Side(chunk, parsed[width], np.stack(counts))

    def _summary(
        self, counts: np.ndarray, best: np.ndarray, called: np.ndarray, paired: bool
    ) -> ScreenSummary:
        by_filter, by_call, histograms = (each.tolist() for each in _sums(counts, best, called))
        unmatched, matched = by_call
        return ScreenSummary(
            filters=tuple(map(FilterCounts, self.names, *by_filter)),
            paired=paired,
            records=best.shape[1],
            bases=unmatched[_LENGTH] + matched[_LENGTH],
            kmers=unmatched[_KMERS] + matched[_KMERS],
            hits=unmatched[_HITS] + matched[_HITS],
            matched_records=sum(histograms[1]),
            matched_bases=matched[_LENGTH],
            matched_histogram=tuple(histograms[1]),
            unmatched_histogram=tuple(histograms[0]),
        )

    def _encode(self, context: Context, sides: list[_Side], matched: np.ndarray) -> list[Encoded]:
        files = [
            Spans.of(
                chunk.read(),
                chunk.format,
                context.backend.download(records.offsets),
                counts[0, _LENGTH],
            )
            for chunk, records, counts in sides
        ]
        mates = [files[0].take(np.s_[mate::2]) for mate in (0, 1)] if self.interleaved else files
        selections: list[tuple[Spans, str | None]] = []
        for outlet in self.outlets:
            chosen = matched == outlet.matched
            if len(outlet.compressions) >= len(mates):
                rows = np.flatnonzero(chosen[:: len(mates)])
                selections += zip((m.take(rows) for m in mates), outlet.compressions, strict=False)
            else:
                both = files[0] if self.interleaved else files[0].interleaved_with(files[1])
                selections.append((both.take(chosen), outlet.compressions[0]))
        return encode(selections)


@njit(nogil=True, cache=True)
def _sums(
    counts: np.ndarray, best: np.ndarray, called: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The counts of `FilterCounts`; then sums of `best` and histograms, unmatched and matched.

    It is one loop because each NumPy call would queue for the GIL behind the other chunks' threads.
    """
    by_filter = np.zeros((4, len(counts)), np.int64)
    by_call = np.zeros((2, len(best)), np.int64)
    histograms = np.zeros((2, FRACTION_STEPS + 1), np.int64)
    for record in range(best.shape[1]):
        callers = 0
        for each in range(len(counts)):
            callers += called[each, record]
        for each in range(len(counts)):
            by_filter[0, each] += counts[each, _KMERS, record]
            by_filter[1, each] += counts[each, _HITS, record]
            by_filter[2, each] += called[each, record]
            by_filter[3, each] += called[each, record] & (callers == 1)
        matched = min(callers, 1)
        for row in (_LENGTH, _KMERS, _HITS):
            by_call[matched, row] += best[row, record]
        hits, kmers = best[_HITS, record], best[_KMERS, record]
        histograms[matched, math.ceil(hits * FRACTION_STEPS / max(kmers, 1))] += 1
    return by_filter, by_call, histograms


def _of_best_filter(counts: np.ndarray, called: np.ndarray) -> np.ndarray:
    """Each record's counts from the filter with most hits, among those that call it if any do."""
    if len(counts) == 1:
        return counts[0]
    best = np.argmax(counts[:, _HITS].astype(np.int64) + (called.astype(np.int64) << 62), axis=0)
    return np.take_along_axis(counts, best[None, None], axis=0)[0]


def _evidence(
    context: Context, sides: list[_Side], best: np.ndarray, called: np.ndarray
) -> Evidence:
    return Evidence(
        tuple(side.chunk.file for side in sides),
        [host_ids(context.backend, *side.records.ids) for side in sides if side.records.ids],
        best.astype(narrowest_dtype(int(best.max(initial=0)))),
        called,
        sides[0].chunk.is_first,
    )
