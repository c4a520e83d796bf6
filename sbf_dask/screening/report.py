"""A screen's per-record report: the columns of a query's, and one for each of several filters."""

from collections.abc import Generator, Iterable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from sbf_dask.bloom.reports import Rows, binary_array, from_numpy, report_batch, report_schema
from sbf_dask.screening.job import Details, Screened
from sbf_dask.storage.atomic import AtomicOutputs, Target
from sbf_dask.storage.report_file import TsvReport, open_report
from sbf_dask.threads import map_ahead

_CHUNKS_AHEAD = 4


def reported(
    results: Iterable[Screened],
    outputs: AtomicOutputs,
    target: Target,
    names: Sequence[str],
    with_file: bool,
) -> Generator[Screened, None, None]:
    """Pass `results` on, once their rows are written."""
    schema = report_schema(with_file=with_file, filters=names if len(names) > 1 else ())
    with open_report(outputs, target, schema) as writer:

        def convert(numbered: tuple[int, Screened]) -> tuple[Screened, Any]:
            first, screened = numbered
            assert screened.reported is not None
            if isinstance(rows := screened.reported.rows, Details):
                return screened, writer.encode(_batch(rows, first, schema))
            assert isinstance(writer, TsvReport)
            sides = (len(rows.offsets) - 1) // screened.extent.records
            return screened, writer.number(rows, first, sides)

        for screened, encoded in map_ahead(convert, _numbered(results), _CHUNKS_AHEAD):
            writer.write(encoded)
            yield screened


def _numbered(results: Iterable[Screened]) -> Generator[tuple[int, Screened], None, None]:
    """Each chunk that has records, with the position of its first record in its file."""
    first = 0
    for screened in results:
        if screened.reported and screened.reported.is_first:
            first = 0
        if screened.extent.records:
            yield first, screened
        first += screened.extent.records


def _batch(details: Details, first: int, schema: pa.Schema) -> pa.RecordBatch:
    """Rows of two files alternate, as their mates would in one."""
    step, matched = len(details.files), details.called.max(axis=0)
    batches = [
        report_batch(
            Rows(file, first, details.counts[:, side::step], binary_array(*ids)),
            matched[side::step].copy(),
            schema,
            list(details.called[:, side::step]),
        )
        for side, (file, ids) in enumerate(zip(details.files, details.ids, strict=True))
    ]
    if step == 1:
        return batches[0]
    order = np.arange(len(matched)).reshape(step, -1).T.ravel()
    return pa.concat_batches(batches).take(from_numpy(order))
