"""One run of a job on the workers: starting it, a Dask task for each chunk, and watching it."""

import math
import uuid
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import replace

from sbf_dask.engine.dask.placement import PlacedTable
from sbf_dask.engine.dask.settings import deadline_seconds, longest_call_seconds, stall_seconds
from sbf_dask.engine.dask.worker_state import Work, WorkerState
from sbf_dask.engine.dask.workers import Workers
from sbf_dask.engine.run import ChunkNumber, Result
from sbf_dask.errors import UsageError, WorkerLostError
from sbf_dask.reads.chunker import ChunkOptions
from sbf_dask.reads.inputs import Access, Input

_APART = "the tables are not on the same workers"


class Tasks:
    """`readers` gives the addresses of the workers that have room for chunks."""

    def __init__(
        self,
        workers: Workers,
        tables: Sequence[PlacedTable],
        *,
        readers: Callable[[], list[str]],
        changes: bool,
        inputs: Sequence[Input],
        work: Work,
    ) -> None:
        self.workers = workers
        self._tables = tables
        self._find_readers = readers
        self._changes = changes
        self._inputs = inputs
        self._work = work
        self.key = ""  # of the run on the workers
        self.readers: list[str] = []
        self._pending: dict[
            Future[Result | None], str | None
        ] = {}  # each with its worker, if we chose it
        self._streams: dict[int, str] = {}  # the worker that reads each
        self._progress: dict[str, tuple[int, float]] = {}  # tasks finished, and since when
        self._activity: list[tuple[int, int]] = []
        self._checked_at = self._active_at = 0.0

    def start(self) -> None:
        if self.key:
            return
        tables = self._tables
        self._bring_together(tables)
        epochs = []
        for table in tables:
            with table.lock:
                if not self._changes:  # a replay fills a table that is not yet whole
                    table.require_whole()
                if table.workers.addresses != self.workers.addresses:
                    raise WorkerLostError(_APART)
                epochs.append(table.workers.epoch)
        self.key, self.readers = uuid.uuid4().hex, self._find_readers()
        work = self._work._replace(epochs=epochs, workers=len(self.readers))
        self.workers.each(WorkerState.start, self.key, work)
        self._checked_at = self._active_at = self.workers.clock

    def _bring_together(self, tables: Sequence[PlacedTable]) -> None:
        """Tables that were placed at different times may be on different workers."""
        if any(table.workers.addresses != self.workers.addresses for table in tables):
            if any(table.journal is None for table in tables):
                raise UsageError(
                    "these tables were made on different sets of workers, and one cannot be "
                    "moved, since what was inserted cannot be read again; save it first"
                )
            for table in tables:
                table.place_again(WorkerLostError(_APART))

    def stop(self, waits: bool = False) -> None:
        """Unless it `waits`, it may run on any thread, as a collected generator's clean-up does."""
        for task in self._pending.copy():
            task.cancel()
        if self.key:
            with suppress(WorkerLostError):
                (self.workers.each if waits else self.workers.tell)(WorkerState.stop, self.key)
        self.key, self._pending, self._streams, self._progress = "", {}, {}, {}

    def restore(self, lost: WorkerLostError) -> None:
        self.stop()
        for table in self._tables:
            table.restore(lost)
        if not self._tables:
            self.workers.refresh()
        self.start()

    def shrink_chunks(self, fitting: ChunkOptions) -> bool:
        """Return whether the run's chunks were larger. If so, it must `start` again."""
        cutting = self._work.cutting
        if is_too_large := cutting.chunk_bytes > fitting.chunk_bytes:
            self.stop()
            self._work = self._work._replace(cutting=replace(fitting, streams=cutting.streams))
        return is_too_large

    def submit(self, index: int, ticket: object) -> Future[Result | None]:
        """Dask places a range of a file. A stream, and data that we send, need one worker."""
        is_sent = self._inputs[index].access in (Access.MEMORY, Access.ONCE)
        chosen = self._streams.get(index)
        if not chosen and (is_sent or isinstance(ticket, ChunkNumber)):
            chosen = min(self.readers, key=Counter(self._pending.copy().values()).__getitem__)
            if isinstance(ticket, ChunkNumber):
                self._streams[index] = chosen
                if ticket.floor:  # it must first read up to there, and finishes nothing meanwhile
                    self._progress[chosen] = 0, self.workers.clock + longest_call_seconds()
        to = [chosen] if chosen else self.readers
        task = self.workers.submit(to, is_sent, WorkerState.execute, self.key, index, ticket)
        self._pending[task] = chosen
        task.add_done_callback(self._pending.pop)
        return task

    def wait(self, futures: Sequence[Future], seconds: float = math.inf) -> None:
        self.workers.wait(futures, seconds)
        if (now := self.workers.clock) - self._checked_at < deadline_seconds():
            return
        self._checked_at = now
        activity = self.workers.each(WorkerState.activity, self.key)
        if activity != self._activity or not self._pending or any(each[0] for each in activity):
            self._activity, self._active_at = activity, now
        elif now - self._active_at > stall_seconds():
            raise WorkerLostError(f"no worker has started a task in {stall_seconds():g} s")
        for worker, (running, finished) in zip(self.workers.infos, activity, strict=True):
            before, since = self._progress.get(worker.address, (None, now))
            if finished != before or not (running or since > now):
                self._progress[worker.address] = finished, now
            elif now - since > stall_seconds():
                self.workers.evict(worker.address)
                problem = f"worker {worker.name} has finished nothing in {stall_seconds():g} s"
                raise WorkerLostError(problem)
