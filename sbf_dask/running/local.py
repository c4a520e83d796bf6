"""Running jobs on this process's threads."""

from collections.abc import Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import closing, contextmanager
from typing import Any

from sbf_dask.backends.base import Backend
from sbf_dask.errors import WorkerLostError
from sbf_dask.fastx.chunker import Cutting
from sbf_dask.fastx.inputs import Input
from sbf_dask.running.cursor import Executor
from sbf_dask.running.run import Context, Job, Run, streams_among
from sbf_dask.running.runner import Runner
from sbf_dask.staging import LANES, Staging
from sbf_dask.table import Table


class _Threads:
    def __init__(self, run: Run) -> None:
        self._run = run
        self._pool = ThreadPoolExecutor(LANES, thread_name_prefix="sbf-dask-chunk")

    def submit(self, index: int, ticket: Any) -> Future[Any]:
        return self._pool.submit(self._run.execute, index, ticket)

    def wait(self, futures: Sequence[Future[Any]]) -> None:
        wait(futures, return_when=FIRST_COMPLETED)

    def recover(self, error: WorkerLostError) -> None:
        raise error

    def close(self) -> None:
        self._run.close()
        self._pool.shutdown(cancel_futures=True)


class LocalRunner(Runner):
    def __init__(self, backend: Backend, staging: Staging, tables: Sequence[Table] = ()) -> None:
        self.backend_name = backend.name
        self.staging = staging
        self._backend = backend
        self._tables = tables

    @property
    def devices(self) -> int:
        return 1

    @contextmanager
    def _executor(self, job: Job, inputs: Sequence[Input], cutting: Cutting) -> Iterator[Executor]:
        self._backend.synchronize()  # with inserts that the caller has queued on a stream
        run = Run(job, Context(self._backend, self._tables), streams_among(inputs), cutting)
        with closing(_Threads(run)) as threads:
            yield threads
