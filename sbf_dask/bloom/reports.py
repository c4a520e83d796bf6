"""From the chunks' counts to what users get: summaries, Arrow batches and records."""

import logging
from collections.abc import Generator, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from sbf_dask.backends.base import COUNTS, PLAIN_COUNTS
from sbf_dask.backends.evidence import joined
from sbf_dask.backends.lines import Lines
from sbf_dask.bloom.calling import Call
from sbf_dask.bloom.jobs import ChunkCounts, Detailed
from sbf_dask.outputs.arrow import as_text, binary_array
from sbf_dask.outputs.report_rows import report_batch, report_schema
from sbf_dask.reads.chunk import FileSpan
from sbf_dask.summing import summed

_KMERS, _REPEAT_ONLY = map(COUNTS.index, ("kmers", "repeat_only"))
REPORTED = (*PLAIN_COUNTS, "evidence")  # the first rows of a tally
COLUMNS = dict.fromkeys(PLAIN_COUNTS, pa.int64()) | {"matched": pa.int8(), "evidence": pa.int64()}

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class InsertSummary:
    """`kmers` counts the windows inserted, repeats included."""

    records: int = 0
    bases: int = 0
    kmers: int = 0


@dataclass(frozen=True)
class QuerySummary:
    """`unjudged_records` have no k-mer; `repeat_only_records` hit only repeats and do not match."""

    records: int = 0
    bases: int = 0
    kmers: int = 0
    hits: int = 0
    matched_records: int = 0
    unjudged_records: int = 0
    repeat_only_records: int = 0

    def __add__(self, other: "QuerySummary") -> "QuerySummary":
        return summed(self, other)


@dataclass(frozen=True, eq=False)
class RecordHits:
    """One record. `index` counts from 0 in `file`, and `flags` has one item per window."""

    file: str
    index: int
    id: str
    title: str
    sequence: str
    length: int
    kmers: int
    hits: int
    covered: int
    evidence: int
    repeat_only: bool
    matched: bool
    flags: np.ndarray


def protein_message(file: str) -> str:
    return f"{file}: this looks like protein, and the filter is for DNA; use the protein alphabet"


class Rows(NamedTuple):
    """Consecutive whole records of one file; or of several, if `files` says where each starts."""

    file: str
    first: int
    counts: np.ndarray
    ids: pa.Array | None
    lines: Lines | None = None  # in place of `ids`
    files: tuple[FileSpan, ...] = ()

    def slice(self, start: int, stop: int) -> "Rows":
        ids = None if self.ids is None else self.ids[start:stop]
        lines = self.lines and self.lines.slice(start, stop)
        counts = self.counts[:, start:stop]
        return self._replace(first=self.first + start, counts=counts, ids=ids, lines=lines)

    def batch(self, matched: np.ndarray, schema: pa.Schema) -> pa.RecordBatch:
        values = {**dict(zip(REPORTED, self.counts, strict=False)), "matched": matched}
        files = self.files or (FileSpan(self.file, 0, 0),)
        return report_batch(schema, values, ids=[self.ids], files=[files], first=self.first)

    def summary(self, matched: np.ndarray) -> QuerySummary:
        bases, kmers, hits = self.counts[:3].sum(axis=1, dtype=np.int64).tolist()
        called = (matched, self.counts[_KMERS] == 0, self.counts[_REPEAT_ONLY] > matched)
        return QuerySummary(len(matched), bases, kmers, hits, *map(_count_true, called))


def _count_true(flags: np.ndarray) -> int:
    return int(np.count_nonzero(flags))


def whole_rows(
    results: Iterable[tuple[int, ChunkCounts]], files: Sequence[str]
) -> Generator[Rows, None, None]:
    """Join the parts of records that span chunks. `results` are in input order."""
    begun = [0] * len(files)
    unfinished: Rows | None = None
    part = np.empty(0, np.int64)
    for index, result in results:
        if result.is_protein:
            logger.warning(protein_message(result.files[0].file if result.files else files[index]))
        ids = result.ids and binary_array(*result.ids)
        first = 0 if result.files else begun[index] - (unfinished is not None)
        rows = Rows(files[index], first, result.counts, ids, result.lines, result.files)
        begun[index] += result.extent.records
        start, stop = 0, result.counts.shape[1]
        if unfinished is not None and result.parts:
            start, part = 1, part + result.parts.first
            counts = unfinished.counts.astype(np.int64) + result.counts[:, :1].astype(np.int64)
            unfinished = unfinished._replace(counts=counts)
            if stop == 1 and result.is_open:
                continue
            whole = joined(result.parts.config, counts[:, 0], part)
            yield unfinished._replace(counts=whole[:, None])
        unfinished = None
        if result.is_open and result.parts:
            stop, part = stop - 1, result.parts.last
            unfinished = rows.slice(stop, stop + 1)
            if result.lines:
                name = np.frombuffer(result.lines.id(stop), np.uint8)
                ids = binary_array(name, np.array([0, len(name)], np.int32))
                unfinished = unfinished._replace(ids=ids, lines=None)
        if start < stop:
            yield rows.slice(start, stop)


def query_schema(with_ids: bool = True, with_file: bool = False) -> pa.Schema:
    return report_schema(COLUMNS, with_ids=with_ids, with_file=with_file)


def whole_records(
    results: Iterable[tuple[int, Detailed]], files: Sequence[str], call: Call
) -> Generator[RecordHits, None, None]:
    begun = [0] * len(files)
    parts: list[tuple[bytes, bytes, np.ndarray, np.ndarray, np.ndarray | None]] = []
    for index, result in results:
        if result.counted.is_protein:
            logger.warning(protein_message(files[index]))
        counts, shared = result.counted.counts.astype(np.int64), result.counted.parts
        for row, (start, stop) in enumerate(result.flag_ranges):
            flags = result.flags[start:stop]
            part = shared and (shared.last if row else shared.first)
            parts.append((result.titles[row], result.sequences[row], flags, counts[:, row], part))
            if result.counted.is_open and row == len(result.titles) - 1:
                break
            titles, sequences, all_flags, all_counts, all_parts = zip(*parts, strict=True)
            total, parts = np.sum(all_counts, axis=0), []
            if shared and len(titles) > 1:
                total = joined(shared.config, total, np.sum(all_parts, axis=0))
            values = dict(zip(COUNTS, total.tolist(), strict=True))
            yield RecordHits(
                file=files[index],
                index=begun[index],
                id=as_text(b"".join(titles[0].split()[:1])),
                title=as_text(titles[0]),
                sequence=b"".join(sequences).decode(),
                matched=bool(call.matched(total[:, None])[0]),
                flags=np.concatenate(all_flags),
                repeat_only=bool(values.pop("repeat_only")),
                **values,
            )
            begun[index] += 1
