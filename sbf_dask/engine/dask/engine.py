"""Running jobs on a Dask cluster: a task for each chunk, or a whole flow on each worker."""

import os
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import cached_property, partial

from sbf_dask.backends import select_backend
from sbf_dask.backends.interface import Backend
from sbf_dask.engine.base import Engine, Progress, check_progress
from sbf_dask.engine.dask.attempts import Refusal
from sbf_dask.engine.dask.dispatch import FLOWS_PER_WORKER, Dispatcher
from sbf_dask.engine.dask.layout import available_bytes, common_backend, staging_choices
from sbf_dask.engine.dask.placement import PlacedTable
from sbf_dask.engine.dask.tasks import Tasks
from sbf_dask.engine.dask.worker_state import Work, WorkerState
from sbf_dask.engine.dask.workers import Workers
from sbf_dask.engine.flows import Flow
from sbf_dask.engine.host_work import report_input
from sbf_dask.engine.recovery import recovering
from sbf_dask.engine.resident import DeviceTable, Resident, T
from sbf_dask.engine.run import C, Job, R, Value, streams_among
from sbf_dask.errors import InputError, SbfError, UsageError, WorkerLostError, shortages
from sbf_dask.reads.chunker import ChunkOptions
from sbf_dask.reads.inputs import Input
from sbf_dask.reads.opening import file_at
from sbf_dask.staging import ChunkMemory
from sbf_dask.storage.atomic import AtomicOutputs, Target


class DaskEngine(Engine):
    """With no `tables`, for jobs that need none. With some, `workers` are the first one's.

    A job that only reads goes on where it was after a worker is lost. One that `changes` a table
    raises, since the k-mers of its finished chunks are gone as well.
    """

    def __init__(
        self,
        workers: Workers,
        staging: ChunkMemory,
        tables: Sequence[PlacedTable] = (),
        changes: bool = False,
    ) -> None:
        for table in tables:
            table.require_open()
        if not workers.infos:
            recovering(workers.refresh)
        self.workers = workers
        self.tables = tables
        self.changes = changes
        self.recovers = not changes
        self.is_remote = True
        self.backend_name = common_backend(workers.infos)
        self.staging = self._least_staging() if tables else self._fitted(staging)[0]

    @property
    def devices(self) -> int:
        return len(self.readers())

    @cached_property
    def backend(self) -> Backend:
        return select_backend("cpu")

    def readers(self) -> list[str]:
        """The addresses of the workers that have room for chunks."""
        allowed = [t.layout.readers for t in self.tables] or [self._fitted(self.staging)[1]]
        addresses = self.workers.addresses
        return sorted(set(addresses).intersection(*allowed)) or addresses

    def _fitted(self, staging: ChunkMemory) -> tuple[ChunkMemory, tuple[str, ...]]:
        return next(staging_choices(self.workers.infos, staging), (staging, ()))

    def _least_staging(self) -> ChunkMemory:
        stagings = (table.layout.staging for table in self.tables)
        return min(stagings, key=lambda each: each.chunk_bytes(self.backend_name))

    def _cutting_after_loss(self) -> ChunkOptions:
        """Tables that were placed again may leave less room than before."""
        was_doubled, self.staging = self.staging.is_doubled, self._least_staging()
        if was_doubled:
            self.enlarge_chunks()
        return self.cutting()

    def room(self) -> tuple[int, str]:
        infos, readers = self.workers.infos, self.readers()
        free = dict(zip(self.workers.addresses, available_bytes(infos), strict=True))
        has_gpu = any(info.backend == "gpu" for info in infos)
        return min(free[address] for address in readers), "gpu" if has_gpu else "cpu"

    def _spare_bytes(self) -> int:
        """A sharded table has none, since it needs more room on each worker after a loss."""
        for table in self.tables[1:]:  # the memory of a lost one would seem to be free
            table.recovering(table.check_epoch)
        first = self.tables[0]
        free = first.recovering(partial(first.each, _free_bytes))
        layouts = [table.layout for table in self.tables]
        if not all(each.replicated or len(each.workers) == 1 for each in layouts):
            return 0
        now = zip(self.workers.infos, free, strict=True)
        return min(available_bytes([replace(info, free_bytes=own) for info, own in now]))

    def check_folder(self, output: Target) -> None:
        with AtomicOutputs() as trial:
            file = replace(file_at(trial.path(output)), name=os.fspath(output))
            check = partial(self.workers.each, WorkerState.check_files, [file])
            recovering(check, lambda lost: self.workers.refresh())
            trial.discard()

    def runs_with(self, other: Engine) -> bool:
        return isinstance(other, DaskEngine)

    def consume(
        self,
        job: Job[C, R],
        flows: Sequence[Flow[C, R, Value]],
        cutting: ChunkOptions,
        progress: Progress | None = None,
    ) -> Generator[tuple[int, Value | InputError], None, None]:
        """Workers run whole flows. Results come here only if a worker cannot write them."""
        check_progress(progress)
        here = [index for index, flow in enumerate(flows) if flow.needs_driver]
        if away := [index for index, flow in enumerate(flows) if not flow.needs_driver]:
            streams = min(-(-len(away) // self.devices), FLOWS_PER_WORKER)
            inputs = [flows[index].source for index in away]
            with (
                shortages(),
                self._executor(job, inputs, replace(cutting, streams=streams)) as tasks,
            ):
                sent = [flows[index] for index in away]
                dispatcher = Dispatcher(tasks, sent, progress, self._cutting_after_loss)
                with closing(dispatcher.ends()) as ends:
                    for number, end in ends:
                        if isinstance(end, Refusal):
                            here.append(away[number])
                        elif isinstance(end, InputError):
                            yield away[number], end
                        else:
                            report_input(self.backend_name, inputs[number].files, *end.position)
                            yield away[number], end.value
        if here:
            here.sort()
            rest = super().consume(job, [flows[index] for index in here], cutting, progress)
            with closing(rest):
                yield from ((here[number], value) for number, value in rest)

    @contextmanager
    def _executor(
        self, job: Job, inputs: Sequence[Input], cutting: ChunkOptions
    ) -> Iterator[Tasks]:
        files = [file for source in inputs for file in source.files]
        work = Work(job, (), streams_among(inputs), cutting, files)
        tasks = Tasks(
            self.workers,
            self.tables,
            readers=self.readers,
            changes=self.changes,
            inputs=inputs,
            work=work,
        )
        try:
            yield tasks
            if self.changes:  # every range must still be there for the insert to have happened
                self.tables[0].check_epoch()
        except SbfError as error:
            if self.changes and not isinstance(error, WorkerLostError):
                tasks.stop(waits=True)  # no bit may be set after the caller hears of the error
            raise
        finally:
            tasks.stop()


def _free_bytes(table: DeviceTable) -> dict[str, int]:
    return {table.backend.memory_name(): table.backend.free_bytes()}


class DistributedTable(PlacedTable[T]):
    """A placed table that jobs can run on."""

    def engine(self, *others: Resident[DeviceTable], changes: bool = False) -> DaskEngine:
        tables: list[PlacedTable[DeviceTable]] = [self]
        for other in others:
            if not isinstance(other, PlacedTable) or (
                (other.workers.client, other.backend_name)
                != (self.workers.client, self.backend_name)
            ):
                raise UsageError(
                    "filters and collections used together must share a client and a back end"
                )
            tables.append(other)
        return DaskEngine(self.workers, self.staging, tables, changes)
