"""What a worker holds for us, and the calls that the driver makes on it.

Dask knows nothing of this state, so it can neither spill it nor silently compute it again. Each
item has a key that is never used twice: a restarted worker, or a filter that has been placed anew,
gives a clear error instead of an empty range.
"""

import asyncio
import gc
import os
import socket
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import psutil
from distributed import Worker, WorkerPlugin, get_worker
from distributed.protocol import to_serialize
from distributed.system import MEMORY_LIMIT

from sbf_dask.backends import select_backend
from sbf_dask.cluster.exchange import ExchangeSettings, Request, RoutedTable
from sbf_dask.cluster.layout import Layout, Member
from sbf_dask.config import Config
from sbf_dask.engine.run import Context, Job, Run
from sbf_dask.errors import InputError, SbfError, WorkerLostError
from sbf_dask.reads.chunker import Cutting
from sbf_dask.reads.inputs import Input
from sbf_dask.reads.text import StoredFile
from sbf_dask.staging import SLOTS

LEASE = "sbf-dask-lease"  # a task whose key is (LEASE, our key, worker number)

_PAUSE_SHARE = 0.75  # Dask pauses a worker for good at 80% of its memory limit


class Failure(NamedTuple):
    """An error as a value, since Dask would log a traceback for one that is raised."""

    error: Exception


def unwrapped(value: Any) -> Any:
    if isinstance(value, Failure):
        raise value.error
    return value


def _guarded(function: Callable[[], Any]) -> Any:
    try:
        return function()
    except SbfError as error:
        # A traceback's frames would keep a dropped filter's memory alive.
        error.__cause__ = error.__context__ = None
        return Failure(error.with_traceback(None))
    except MemoryError as error:
        return Failure(MemoryError(str(error)))


class _ActiveRun(Run):
    """Can be closed while tasks use it."""

    def __init__(self, table_keys: Sequence[str], *arguments: Any) -> None:
        super().__init__(*arguments)
        self.table_keys = table_keys
        self.tasks = 0


class Holdings(WorkerPlugin):
    name = "sbf-dask"

    def setup(self, worker: Worker) -> None:
        self._worker = worker
        self._tables: dict[str, RoutedTable] = {}
        self._runs: dict[str, _ActiveRun] = {}
        self._changed = threading.Condition()
        # Serving never waits for another worker. Control calls may, so they have their own threads.
        self._servers = ThreadPoolExecutor(SLOTS, thread_name_prefix="sbf-dask-serve")
        self._controls = ThreadPoolExecutor(32, thread_name_prefix="sbf-dask-control")
        worker.handlers["sbf_dask_serve"] = self._serve
        worker.handlers["sbf_dask_forward"] = self._forward

    def teardown(self, worker: Worker) -> None:
        for table in list(self._tables.values()):
            table.drop()
        for key in [*self._runs, *self._tables]:
            self._controls.submit(self.release, key)
        self._servers.shutdown(wait=False, cancel_futures=True)
        self._controls.shutdown(wait=False)

    def transition(self, key: Any, start: str, finish: str, **_: Any) -> None:
        """A lease ends when its client lets go of it, or dies."""
        if finish == "forgotten" and isinstance(key, tuple) and key[0] == LEASE:
            self._controls.submit(self.release, key[1])

    async def off_loop(self, function: Callable[[], Any]) -> Any:
        return await asyncio.wrap_future(self._controls.submit(_guarded, function))

    async def _serve(self, key: str, request: Request) -> Any:
        served = self._servers.submit(_guarded, lambda: self.table(key).serve(request))
        answer = await asyncio.wrap_future(served)
        return to_serialize(answer.error if isinstance(answer, Failure) else answer)

    async def _forward(self, call: Callable[["Holdings"], Any]) -> Any:
        return to_serialize(await self.off_loop(partial(call, self)))

    def table(self, key: str) -> RoutedTable:
        try:
            return self._tables[key]
        except KeyError:
            raise self._lost() from None

    def _lost(self) -> WorkerLostError:
        return WorkerLostError(f"worker {self._worker.name} no longer holds its part of the job")

    def survey(self, backend_name: str) -> Member:
        worker, backend = self._worker, select_backend(backend_name)
        limit = None
        if backend.name == "cpu":
            own_limit = int(worker.memory_manager.memory_limit or MEMORY_LIMIT / _PAUSE_SHARE)
            limit = min(int(own_limit * _PAUSE_SHARE), MEMORY_LIMIT)
            limit = max(limit - psutil.Process().memory_info().rss, 0)
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        return Member(
            *(worker.address, str(worker.name), backend.name, f"{socket.gethostname()} {boot}"),
            *(os.getpid(), backend.memory_name(), backend.free_bytes(), limit),
        )

    def hold(
        self,
        key: str,
        config: Config,
        layout: Layout,
        settings: ExchangeSettings,
        threads_per_block: int | None,
    ) -> None:
        name = next(m.backend for m in layout.members if m.address == self._worker.address)
        backend = select_backend(name, layout.staging.cap_bytes, threads_per_block)
        self._tables[key] = RoutedTable(self._worker, key, backend, config, layout, settings)

    def narrow(self, key: str, new_key: str, layout: Layout) -> None:
        self._tables[new_key] = self.table(key).narrowed(new_key, layout)

    def is_working(self, key: str) -> bool:
        """Whether a task of this run has a thread, as against waiting behind other work."""
        return key not in self._runs or self._runs[key].tasks > 0

    def on_table(self, key: str, action: Callable[..., Any], *arguments: Any) -> Any:
        return action(self.table(key), *arguments)

    def check_files(self, files: Sequence[StoredFile]) -> None:
        for file in files:
            if not os.access(file.path, os.R_OK):
                raise InputError(
                    f"{file.name}: worker {self._worker.name} on {socket.gethostname()} cannot "
                    f"see {file.path}; use a file system that the workers share"
                )

    def start(
        self,
        key: str,
        table_keys: Sequence[str],
        backend_name: str,
        job: Job,
        streams: dict[int, Input],
        cutting: Cutting,
        files: Sequence[StoredFile],
    ) -> None:
        self.check_files(files)
        tables = [self.table(table_key) for table_key in table_keys]
        context = Context(tables[0].backend if tables else select_backend(backend_name), tables)
        self._runs[key] = _ActiveRun(table_keys, job, context, streams, cutting)

    def execute(self, key: str, index: int, ticket: Any) -> Any:
        with self._changed:
            if (run := self._runs.get(key)) is None:
                raise self._lost()
            run.tasks += 1
        try:
            return run.execute(index, ticket)
        finally:
            with self._changed:
                run.tasks -= 1
                self._changed.notify_all()

    def release(self, key: str) -> None:
        """Let go of a run, or of a table and the runs on it, once their tasks have left them."""
        with self._changed:
            table = self._tables.pop(key, None)
            keys = [each for each, run in self._runs.items() if key in (each, *run.table_keys)]
            runs = [self._runs.pop(each) for each in keys]
        if table is not None:
            table.drop()
        while runs:
            self._finish(runs.pop())
        if table is not None:
            table = None
            gc.collect()  # the memory must be free before the next filter is sized

    def _finish(self, run: _ActiveRun) -> None:
        run.close()
        with self._changed:
            self._changed.wait_for(lambda: not run.tasks)


async def control(call: Callable[[Holdings], Any], dask_worker: Worker) -> Any:
    """For `Client.run`, which does not wait for a free task thread."""
    if Holdings.name not in dask_worker.plugins:
        await dask_worker.plugin_add(Holdings(), Holdings.name, catch_errors=False)
    holdings: Any = dask_worker.plugins[Holdings.name]
    return await holdings.off_loop(partial(call, holdings))


def task(call: Callable[..., Any], *arguments: Any) -> Any:
    """For a task on a worker that `control` has reached."""
    worker = get_worker()
    if Holdings.name not in worker.plugins:  # restarted at the same address
        return Failure(WorkerLostError(f"worker {worker.name} was restarted"))
    return _guarded(partial(call, worker.plugins[Holdings.name], *arguments))
