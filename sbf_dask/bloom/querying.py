"""Querying FASTA and FASTQ, at each depth: a summary, a report, or whole records."""

import logging
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby

import numpy as np
import pyarrow as pa

from sbf_dask.backends.evidence import LOOK_BACK
from sbf_dask.backends.sums import LENGTH_BINS
from sbf_dask.bloom.calling import Call, check_call
from sbf_dask.bloom.jobs import ChunkCounts, LineForm, Query, detail
from sbf_dask.bloom.reports import (
    QuerySummary,
    RecordHits,
    Rows,
    query_schema,
    whole_records,
    whole_rows,
)
from sbf_dask.bloom.unjudged import length_histogram, unjudged_warning
from sbf_dask.config import Config
from sbf_dask.engine.base import Engine, Progress
from sbf_dask.engine.ordering import in_input_order, results
from sbf_dask.engine.run import Job, R
from sbf_dask.outputs.report_file import is_parquet, numbered_text, open_report
from sbf_dask.reads.bundles import with_bundles
from sbf_dask.reads.chunk import Chunk
from sbf_dask.reads.chunker import ChunkOptions
from sbf_dask.reads.folders import some_of
from sbf_dask.reads.inputs import FastxInput, Input
from sbf_dask.storage.atomic import AtomicOutputs, Target
from sbf_dask.storage.compression import compression_of
from sbf_dask.system.threads import Result, core_count, map_ahead

# Each batch takes its turns at the GIL, against the thread that receives a cluster's results.
_BATCH_ROWS = 1 << 19
_WRITTEN_ROWS = 1 << 18  # formatting is slow enough to want every core
_REPORT_CHUNK_BYTES = 256 << 20  # so that writing starts early, and overlaps with reading

logger = logging.getLogger(__name__)


def _converted(convert: Callable[[Rows], Result], all_rows: Iterable[Rows]) -> Iterator[Result]:
    """Lines that the device numbers need no threads, and so need not wait for the next chunk."""
    for stayed, run in groupby(all_rows, lambda rows: rows.lines and not rows.lines.is_on_host):
        each = map if stayed else partial(map_ahead, ahead=max(core_count(), 2))
        yield from each(convert, run)


@dataclass(frozen=True)
class FastxQuery:
    engine: Engine
    config: Config
    inputs: Sequence[FastxInput]
    call: Call
    progress: Progress | None

    def __post_init__(self) -> None:
        check_call(self.call)

    def schema(self, with_ids: bool = True) -> pa.Schema:
        return query_schema(with_ids, len(self.inputs) > 1)

    def summary(self) -> QuerySummary:
        def summarise(rows: Rows) -> QuerySummary:
            return rows.summary(self.call.matched(rows.counts))

        with closing(self._rows(False)) as all_rows:
            return sum(map_ahead(summarise, all_rows, ahead=core_count()), QuerySummary())

    def batches(self, with_ids: bool) -> Generator[pa.RecordBatch, None, None]:
        schema = self.schema(with_ids)

        def convert(rows: Rows) -> pa.RecordBatch:
            return rows.batch(self.call.matched(rows.counts), schema)

        with closing(self._rows(with_ids)) as all_rows:
            yield from map_ahead(convert, all_rows, ahead=core_count())

    def write(self, outputs: AtomicOutputs, target: Target) -> QuerySummary:
        schema, total = self.schema(), QuerySummary()
        form = None if is_parquet(target) else LineForm(self.call, len(self.inputs) > 1)
        all_rows, compression = self._rows(True, form, _WRITTEN_ROWS), compression_of(target)
        with open_report(outputs, target, schema) as writer, closing(all_rows):

            def convert(rows: Rows) -> tuple[QuerySummary, list[np.ndarray | pa.RecordBatch]]:
                matched = self.call.matched(rows.counts)
                if rows.lines is None:
                    pieces = [writer.encode(rows.batch(matched, schema))]
                elif rows.lines.is_on_host:
                    pieces = [numbered_text(rows.lines, rows.first, compression)]
                else:
                    with (backend := self.engine.backend).slot("number"):
                        pieces = backend.encode_lines(rows.lines, rows.first, 1, compression)
                return rows.summary(matched), pieces

            for summary, pieces in _converted(convert, all_rows):
                for piece in pieces:
                    writer.write(piece)
                total += summary
        return total

    def records(self) -> Generator[RecordHits, None, None]:
        # Records are Python objects, several times the size of their text.
        usual = self._cutting()
        small = replace(usual, chunk_bytes=usual.stream_chunk_bytes)
        with closing(self._results(detail, self.inputs, small)) as details:
            yield from whole_records(details, [source.name for source in self.inputs], self.call)

    def _rows(
        self, with_ids: bool, form: LineForm | None = None, most: int = _BATCH_ROWS
    ) -> Generator[Rows, None, None]:
        records, unjudged = 0, np.zeros(LENGTH_BINS, np.int64)
        if not with_ids:
            self.engine.enlarge_chunks()
        cutting = self._cutting()
        if with_ids:
            cutting = replace(cutting, chunk_bytes=min(cutting.chunk_bytes, _REPORT_CHUNK_BYTES))
        inputs = with_bundles(self.inputs, cutting.chunk_bytes // 2)
        with closing(self._counted(with_ids, form, inputs, cutting)) as counted:
            for rows in whole_rows(counted, [source.name for source in inputs]):
                records += rows.counts.shape[1]
                unjudged += length_histogram(*rows.counts[:2])
                for start in range(0, rows.counts.shape[1], most):
                    yield rows.slice(start, start + most)
        names = some_of([source.name for source in self.inputs])
        if warning := unjudged_warning(names, unjudged.tolist(), records, self.config):
            logger.warning("%s", warning)

    def _counted(
        self, with_ids: bool, form: LineForm | None, inputs: Sequence[Input], cutting: ChunkOptions
    ) -> Generator[tuple[int, ChunkCounts], None, None]:
        with closing(self._results(Query(with_ids, form), inputs, cutting)) as sent:
            received = map_ahead(lambda each: (each[0], each[1].received()), sent, core_count())
            yield from received if self.engine.is_remote else sent

    def _cutting(self) -> ChunkOptions:
        span = self.config.k + LOOK_BACK // 2  # a chunk's context is twice this
        return self.engine.cutting(span, self.config.alphabet.symbol_width)

    def _results(
        self, job: Job[Chunk, R], inputs: Sequence[Input], cutting: ChunkOptions
    ) -> Generator[tuple[int, R], None, None]:
        return results(in_input_order(self.engine.map(job, inputs, cutting, self.progress)))
