"""Running a list of tasks that are not chunks of a file, wherever a `Runner` runs its jobs."""

from collections.abc import Generator, Iterable
from dataclasses import dataclass
from typing import Any

from sbf_dask.fastx.chunker import Cutting
from sbf_dask.fastx.inputs import Access
from sbf_dask.running.ordering import results
from sbf_dask.running.run import Job
from sbf_dask.running.runner import Progress, Runner


@dataclass(frozen=True)
class Tasks:
    """An input whose chunks are given."""

    items: Iterable[Any]
    access = Access.MEMORY
    files = ()

    def chunks(self, cutting: Cutting) -> Generator[Any, None, None]:
        yield from self.items


def run_tasks(
    runner: Runner, job: Job, items: Iterable[Any], progress: Progress | None = None
) -> list[Any]:
    """The value of `job`'s `Done` for each item."""
    events = runner.map(job, [Tasks(items)], runner.cutting(), progress)
    return [done.value for _, done in results(events)]
