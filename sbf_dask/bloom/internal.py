"""All that the package's other parts may ask of a filter, beyond what its users can."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from sbf_dask.bloom.calling import Call
    from sbf_dask.bloom.operations import FilterOperations
    from sbf_dask.bloom.querying import FastxQuery
    from sbf_dask.engine.base import Engine, Progress
    from sbf_dask.reads.inputs import Sources


def engine_of(first: FilterOperations, *others: FilterOperations) -> Engine:
    """Its jobs have these filters as their tables."""
    return first._engine(*others)


def fingerprint_of(filter: FilterOperations) -> str:
    return filter._fingerprint()


def query_of(
    filter: FilterOperations, sources: Sources, call: Call, progress: Progress | None
) -> FastxQuery:
    return filter._query(sources, call, progress)
