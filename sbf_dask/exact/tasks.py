"""Running a list of tasks that are not chunks of a file, wherever an `Engine` runs its jobs."""

from collections.abc import Callable, Generator, Iterable
from dataclasses import dataclass
from typing import Any

from sbf_dask.engine.base import Engine, Progress
from sbf_dask.engine.ordering import results
from sbf_dask.engine.run import Context, Done
from sbf_dask.reads.chunker import Cutting
from sbf_dask.reads.inputs import Access


@dataclass(frozen=True)
class Tasks:
    """An input whose chunks are given."""

    items: Iterable[Any]
    access = Access.MEMORY
    files = ()

    def chunks(self, cutting: Cutting) -> Generator[Any, None, None]:
        yield from self.items


def run_tasks(
    engine: Engine,
    job: Callable[[Context, Any], Done],
    items: Iterable[Any],
    progress: Progress | None = None,
) -> list[Any]:
    """The value of `job`'s `Done` for each item."""
    events = engine.map(job, [Tasks(items)], engine.cutting(), progress)
    return [done.value for _, done in results(events)]
