"""Running jobs as Dask tasks, one per chunk."""

from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from typing import Any

from sbf_dask.cluster.crew import (
    MAX_RECOVERIES,
    STALL_DEADLINES,
    Crew,
    Unrecoverable,
    deadline_seconds,
    method,
    new_key,
    recovering,
)
from sbf_dask.cluster.layout import Member, available_bytes, common_backend
from sbf_dask.cluster.plugin import Holdings
from sbf_dask.cluster.residence import Residence
from sbf_dask.engine.base import Engine
from sbf_dask.engine.cursor import Executor
from sbf_dask.engine.run import Job, streams_among
from sbf_dask.errors import SbfError, UsageError, WorkerLostError
from sbf_dask.reads.chunker import Cutting
from sbf_dask.reads.inputs import Access, Input
from sbf_dask.staging import Staging
from sbf_dask.storage.atomic import Target


class DaskEngine(Engine):
    """With no `residences`, for jobs that need no filter.

    A job that only reads goes on where it was after a worker is lost. One that `changes` a filter
    raises, since the k-mers of its finished chunks are gone as well.
    """

    def __init__(
        self,
        crew: Crew,
        staging: Staging,
        residences: Sequence[Residence] = (),
        changes: bool = False,
    ) -> None:
        self.crew = crew
        self.staging = staging
        self.residences = residences
        self.changes = changes
        if not crew.members:
            recovering(crew.muster)
        self.backend_name = common_backend(crew.members)

    @property
    def devices(self) -> int:
        return len(self.crew.members)

    def room(self) -> tuple[int, str]:
        has_gpu = any(member.backend == "gpu" for member in self.crew.members)
        return min(available_bytes(self.crew.members)), "gpu" if has_gpu else "cpu"

    def check_folder(self, output: Target) -> None:
        self.crew.check_folder(output)

    def runs_with(self, other: Engine) -> bool:
        return isinstance(other, DaskEngine)

    @contextmanager
    def _executor(self, job: Job, inputs: Sequence[Input], cutting: Cutting) -> Iterator[Executor]:
        tasks = _Tasks(self, job, inputs, cutting)
        try:
            try:
                tasks.start()
            except WorkerLostError as error:
                tasks.recover(error)
            yield tasks
            if self.changes:  # every range must still be there for the insert to have happened
                self.residences[0].each(type)
        except SbfError as error:
            if self.changes and not isinstance(error, WorkerLostError):
                self.crew.release(tasks.key)
            raise
        finally:
            tasks.stop()


class _Tasks:
    def __init__(
        self, engine: DaskEngine, job: Job, inputs: Sequence[Input], cutting: Cutting
    ) -> None:
        self.key = ""
        self._engine = engine
        self._crew = engine.crew
        self._job = job
        self._inputs = inputs
        self._cutting = cutting
        self._leases: list[Any] = []
        self._pending: dict[Future[Any], Member] = {}
        self._readers: dict[int, Member] = {}  # of streams
        self._busy_since: dict[Member, float] = {}
        self._recoveries = 0

    def start(self) -> None:
        residences = self._engine.residences
        if any(_addresses(each.crew) != _addresses(self._crew) for each in residences):
            if any(each.journal is None for each in residences):
                raise UsageError(
                    "these filters were made on different sets of workers, and one cannot be "
                    "moved, since what was inserted cannot be read again; save it first"
                )
            for residence in residences:
                residence.move()
        keys = []
        for residence in residences:
            with residence.lock:
                if not self._engine.changes:
                    residence.require_whole()
                if _addresses(residence.crew) != _addresses(self._crew):
                    raise WorkerLostError("the filters are not on the same workers")
                keys.append(residence.key)
        self.key = new_key()
        self._leases = self._crew.lease(self.key)
        self._crew.each(
            *(Holdings.start, self.key, keys),
            *(self._crew.backend, self._job, streams_among(self._inputs), self._cutting),
            [file for source in self._inputs for file in source.files],
        )

    def stop(self) -> None:
        """Never waits: an abandoned generator may be collected on any thread."""
        for future in self._pending:
            future.cancel()
        self._leases, self._pending, self._readers, self._busy_since = [], {}, {}, {}

    def recover(self, error: WorkerLostError) -> None:
        self.stop()
        self._recoveries += 1
        if self._engine.changes or isinstance(error, Unrecoverable):
            raise error
        if self._recoveries > MAX_RECOVERIES:
            raise Unrecoverable(f"{error}, and {MAX_RECOVERIES} attempts to recover have failed")

        def restore(lost: WorkerLostError) -> None:
            for residence in self._engine.residences:
                residence.restore(lost)
            if not self._engine.residences:
                self._crew.muster()
            self.start()

        recovering(lambda: restore(error))

    def submit(self, index: int, ticket: Any) -> Future[Any]:
        self._note_finished()
        load = Counter(self._pending.values())
        member = self._readers.get(index) or min(self._crew.members, key=load.__getitem__)
        access = self._inputs[index].access
        if access is Access.STREAM:
            if index not in self._readers and ticket.floor:  # it must first read up to there
                self._busy_since[member] = float("inf")
            self._readers[index] = member
        if access in (Access.MEMORY, Access.ONCE):
            future = self._crew.submit(member, method(Holdings.execute, self.key, index), ticket)
        else:
            future = self._crew.submit(member, method(Holdings.execute, self.key, index, ticket))
        self._pending[future] = member
        self._busy_since.setdefault(member, self._crew.clock)
        return future

    def wait(self, futures: Sequence[Future[Any]]) -> None:
        self._crew.wait(futures)
        self._note_finished()
        limit = STALL_DEADLINES * deadline_seconds()
        for member in set(self._pending.values()):
            if self._crew.clock - self._busy_since.setdefault(member, self._crew.clock) > limit:
                if not self._crew.one(member, Holdings.is_working, self.key):
                    del self._busy_since[member]
                    continue
                self._crew.shun(member.address)
                raise WorkerLostError(f"worker {member.name} has finished nothing in {limit:g} s")

    def _note_finished(self) -> None:
        for future in [future for future in self._pending if future.done()]:
            self._busy_since.pop(self._pending.pop(future), None)
            if future.exception() is None:
                self._recoveries = 0


def _addresses(crew: Crew) -> list[str]:
    return [member.address for member in crew.members]
