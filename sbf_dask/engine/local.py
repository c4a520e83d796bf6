"""Running jobs on this process's threads."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import partial
from typing import Concatenate

from sbf_dask.backends import foreign_pool_note
from sbf_dask.backends.interface import Backend
from sbf_dask.config import whole_number
from sbf_dask.engine.base import Engine
from sbf_dask.engine.cursor import Executor
from sbf_dask.engine.resident import Arguments, DeviceTable, Resident, T
from sbf_dask.engine.run import Context, Job, Result, Run, Value, streams_among
from sbf_dask.errors import ResourceError, UsageError, size_text
from sbf_dask.reads.chunker import ChunkOptions
from sbf_dask.reads.inputs import Input
from sbf_dask.reads.text import StoredFile
from sbf_dask.staging import SLOTS, ChunkMemory
from sbf_dask.storage.atomic import Target
from sbf_dask.system.interrupts import check_interrupt
from sbf_dask.system.threads import core_count, core_limit, in_thread

_INTERRUPT_SECONDS = 0.2


def staging_beside(
    backend: Backend, wanted: ChunkMemory, needed: int, cap: int | None, noun: str
) -> ChunkMemory:
    """The largest chunks that fit beside a table of `needed` bytes, or a refusal."""
    free = backend.free_bytes()
    limit = f"{backend.memory_name()} has {size_text(free)} free{foreign_pool_note(backend.name)}"
    if cap is not None and whole_number("worker_memory", cap, 1, why=" bytes") < free:
        free, limit = cap, f"worker memory is capped at {size_text(cap)}"
    for staging in wanted.choices(backend.name):
        if needed + (reserve := staging.reserve_bytes(backend.name)) <= free:
            return staging if cap is None else staging.under_cap(free - needed)
    raise ResourceError(
        f"the {noun} needs {size_text(needed)} and {size_text(reserve)} for staging, and {limit}; "
        f"use a smaller {noun} or chunk size, or what is free on the workers of a cluster (in "
        f"Python, a Distributed{noun.title()})"
    )


class _Threads(Executor):
    def __init__(self, run: Run, slots: int) -> None:
        self._run = run
        self._pool = ThreadPoolExecutor(min(slots, core_limit()), "sbf-dask-chunk")

    def submit(self, index: int, ticket: object) -> Future[Result | None]:
        return self._pool.submit(self._run.execute, index, ticket)

    def wait(self, futures: Sequence[Future]) -> None:
        wait(futures, _INTERRUPT_SECONDS, FIRST_COMPLETED)

    def close(self) -> None:
        self._run.close()
        self._pool.shutdown(cancel_futures=True)


class LocalEngine(Engine):
    """Its chunks are planned from the memory that is free now, with every table in place."""

    def __init__(
        self,
        backend: Backend,
        staging: ChunkMemory,
        tables: Sequence[object] = (),
        require_loaded: Callable[[], object] = lambda: None,
    ) -> None:
        self.backend_name = backend.name
        self.staging = staging.fitting(backend.free_bytes(), backend.name)
        self._backend = backend
        self._tables = tables
        self._require_loaded = require_loaded

    @property
    def devices(self) -> int:
        return 1

    @property
    def backend(self) -> Backend:
        return self._backend

    def room(self) -> tuple[int, str]:
        return self.backend.free_bytes(), self.backend.name

    def _spare_bytes(self) -> int:
        return self.backend.free_bytes()

    def check_folder(self, output: Target) -> None:
        """The only process is this one."""

    def runs_with(self, other: Engine) -> bool:
        memory = self.backend.memory_name()
        return isinstance(other, LocalEngine) and other.backend.memory_name() == memory

    def _for_driver(self, cutting: ChunkOptions) -> ChunkOptions:
        return replace(cutting, backend=self.backend)

    @contextmanager
    def _executor(
        self, job: Job, inputs: Sequence[Input], cutting: ChunkOptions
    ) -> Iterator[Executor]:
        self.backend.synchronize()  # with inserts that the caller has queued on a stream
        context = Context(self.backend, self._tables, require_loaded=self._require_loaded)
        run = Run(job, context, streams_among(inputs), cutting)
        are_halves = self.backend_name == "cpu" and cutting.k is None and core_count() > SLOTS
        with closing(_Threads(run, SLOTS * (1 + are_halves))) as threads:
            yield threads


class LocalTable(Resident[T]):
    """A whole table of `needed` bytes on one device. With its chunks it takes at most `cap`."""

    def __init__(
        self,
        make: Callable[[ChunkMemory], T],
        backend: Backend,
        *,
        needed: int,
        staging: ChunkMemory,
        cap: int | None,
        noun: str,
    ) -> None:
        super().__init__(noun)
        self._backend_name = backend.name
        self._staging = staging_beside(backend, staging, needed, cap, noun)
        self._table: T | None = make(self._staging)
        self._loading: Future[None] | None = None

    @property
    def backend_name(self) -> str:
        return self._backend_name

    @property
    def staging(self) -> ChunkMemory:
        return self._staging

    @property
    def table(self) -> T:
        self.require_open()
        assert self._table
        return self._table

    def engine(self, *others: Resident[DeviceTable], changes: bool = False) -> Engine:
        backend, tables = self.table.backend, [self.table]
        for other in others:
            if not isinstance(other, LocalTable) or (
                other.table.backend.memory_name() != backend.memory_name()
            ):
                raise UsageError("filters and collections used together must be on the same device")
            tables.append(other.table)
        stagings = [self.staging, *(other.staging for other in others)]
        least = min(stagings, key=lambda each: each.chunk_bytes(backend.name))
        loads = [self.require_loaded, *(other.require_loaded for other in others)]
        return LocalEngine(backend, least, tables, lambda: [each() for each in loads])

    def load(self, file: StoredFile, fill: Callable[[T], None], waits: bool = True) -> None:
        if waits:
            super().load(file, fill)
        else:
            self._loading = in_thread(partial(fill, self.table))

    def require_loaded(self) -> None:
        while self._loading and not wait([self._loading], _INTERRUPT_SECONDS).done:
            check_interrupt()
        if self._loading:
            self._loading.result()

    def each(
        self,
        action: Callable[Concatenate[T, Arguments], Value],
        *arguments: Arguments.args,
        **keywords: Arguments.kwargs,
    ) -> list[Value]:
        self.require_loaded()
        self.table.backend.synchronize()  # with inserts that callers have queued on their streams
        return [action(self.table, *arguments, **keywords)]

    def on_owners(
        self, part: range, action: Callable[[range], Callable[[T], Value]]
    ) -> list[Value]:
        return self.each(action(part))

    def close(self) -> None:
        super().close()
        self._table = None
