"""A command's time on a cluster. Dask is imported only now, once the arguments are checked."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from sbf_dask.backends import resolve_backend
from sbf_dask.cli.progress import Bars
from sbf_dask.staging import Staging

if TYPE_CHECKING:
    from distributed import Client

    from sbf_dask.cluster.engine import DaskEngine
    from sbf_dask.cluster.filter import DistributedFilter


@dataclass(frozen=True)
class JobOptions:
    backend: str
    staging: Staging
    worker_memory: int | None
    quiet: bool
    cluster: dict[str, Any]
    # Gives the options to run with. `submit` queues for its workers only now, after the checks.
    provide: Callable[["JobOptions"], AbstractContextManager["JobOptions"]]

    @contextmanager
    def session(self) -> Iterator["Session"]:
        with self.provide(self) as options, options._session() as session:
            yield session

    @contextmanager
    def _session(self) -> Iterator["Session"]:
        joins = self.cluster["scheduler"] or self.cluster["scheduler_file"]
        backend = self.backend if joins else resolve_backend(self.backend)

        from sbf_dask.cluster.launch import ClusterOptions, connect

        options = ClusterOptions("gpu" if backend == "gpu" else "cpu", **self.cluster)
        with connect(options) as client, Bars(self.quiet) as bars:
            yield Session(self, client, backend, bars)


@dataclass(frozen=True)
class Session:
    options: JobOptions
    client: "Client"
    backend: str  # "auto" only on a cluster that we joined, where each worker decides
    bars: Bars

    def engine(self) -> "DaskEngine":
        """For jobs that need no filter."""
        from sbf_dask.cluster.crew import Crew
        from sbf_dask.cluster.engine import DaskEngine

        return DaskEngine(Crew(self.client, self.backend), self.options.staging)

    @property
    def filter_options(self) -> dict[str, Any]:
        return {
            "client": self.client,
            "backend": self.backend,
            "chunk_size": self.options.staging.chunk_size,
            "worker_memory": self.options.worker_memory,
        }

    def load(self, path: str, placement: str) -> "DistributedFilter":
        from sbf_dask.cluster.filter import DistributedFilter

        return DistributedFilter.load(path, placement=placement, **self.filter_options)
