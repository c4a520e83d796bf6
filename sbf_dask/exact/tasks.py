"""Running a list of tasks that are not chunks of a file, wherever an `Engine` runs its jobs."""

from collections.abc import Generator, Iterable
from dataclasses import dataclass
from typing import Generic

from sbf_dask.engine.base import Engine
from sbf_dask.engine.ordering import results
from sbf_dask.engine.run import C, Done, Job, Value
from sbf_dask.reads.chunker import ChunkOptions
from sbf_dask.reads.inputs import Access


@dataclass(frozen=True)
class Tasks(Generic[C]):
    """An input whose chunks are given."""

    items: Iterable[C]
    access = Access.MEMORY
    files = ()

    def chunks(self, cutting: ChunkOptions) -> Generator[C, None, None]:
        yield from self.items


def run_tasks(engine: Engine, job: Job[C, Done[Value]], items: Iterable[C]) -> list[Value]:
    """The value of `job`'s `Done` for each item."""
    events = engine.map(job, [Tasks(items)], engine.cutting())
    return [done.value for _, done in results(events)]
