"""The driver's side of flows that workers run whole: who runs which, and who helps whom."""

import time
import uuid
from collections import deque
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field, replace
from typing import Generic, cast

from sbf_dask.engine.base import Progress
from sbf_dask.engine.dask.attempts import (
    MOST_HELPERS,
    Finished,
    Order,
    Refusal,
    drop_attempts,
    lend_helpers,
    run_attempt,
)
from sbf_dask.engine.dask.settings import stall_seconds
from sbf_dask.engine.dask.tasks import Tasks
from sbf_dask.engine.flows import Errand, Flow
from sbf_dask.engine.recovery import recovering
from sbf_dask.engine.run import C, R, Result, Value
from sbf_dask.errors import InputError, WorkerLostError
from sbf_dask.reads.chunker import ChunkOptions

FLOWS_PER_WORKER = 2  # so that one's start and end overlap the other's work

_FIRST_POLL_SECONDS, _POLL_SECONDS = 0.02, 1.0

End = Finished[Value] | InputError | Refusal


@dataclass
class _Running(Generic[Value]):
    order: Order[Value]
    address: str
    future: Future[Finished[Value] | Refusal] = field(default_factory=Future)
    helpers: list[str] = field(default_factory=list)


class Dispatcher(Generic[C, R, Value]):
    """The largest flows start first. Once none waits, idle workers help with those under way."""

    def __init__(
        self,
        tasks: Tasks,
        flows: Sequence[Flow[C, R, Value]],
        progress: Progress | None,
        cutting_after_loss: Callable[[], ChunkOptions],
    ) -> None:
        self._cutting_after_loss = cutting_after_loss
        self._tasks = tasks
        self._workers = tasks.workers
        self._flows = flows
        self._progress = progress
        self._sizes = [sum(file.size for file in flow.source.files) for flow in flows]
        self._done_bytes = [0] * len(flows)  # the most that any attempt has reached
        self._waiting = deque(sorted(range(len(flows)), key=self._left, reverse=True))
        self._running: dict[int, _Running[Value]] = {}
        self._restored_at = self._workers.clock
        # A short job is asked more often, if anyone watches it.
        self._interval = _FIRST_POLL_SECONDS if progress else _POLL_SECONDS
        self._next_poll = time.monotonic() + self._interval

    def ends(self) -> Generator[tuple[int, End[Value]], None, None]:
        """Each flow's index as it ends. A refusal means that the driver must write for it."""
        try:
            while self._waiting or self._running:
                if ended := recovering(self._next_news, self._restore):
                    yield ended
        finally:
            self._drop_attempts()

    def _drop_attempts(self) -> None:
        if self._running:
            names = [running.order.name for running in self._running.values()]
            self._workers.tell(drop_attempts, names)
            self._waiting.extendleft(reversed(self._running))
            self._running.clear()

    def _next_news(self) -> tuple[int, End[Value]] | None:
        """Wait for a flow's end. None only says that some flow has come further."""
        self._tasks.start()
        while True:
            for index, running in list(self._running.items()):
                if (end := self._end_of(index, running)) is not None:
                    del self._running[index]
                    if isinstance(end, Finished):
                        self._note_done(index, end.position.extent.input_bytes)
                    return index, end
            is_due = self._assign() or time.monotonic() >= self._next_poll
            if is_due and self._poll():
                return None
            futures = [running.future for running in self._running.values()]
            self._tasks.wait(futures, max(self._next_poll - time.monotonic(), 0))

    def _end_of(self, index: int, running: _Running[Value]) -> End[Value] | None:
        """An attempt of an earlier run goes on where it was, or starts again if it is gone."""
        is_stale = running.order.run_key != self._tasks.key
        is_there = running.address in self._tasks.readers
        if not running.future.done() and is_there:
            if is_stale and self._workers.clock - self._restored_at > stall_seconds():
                self._workers.evict(running.address)
                raise WorkerLostError(f"worker {running.address} has not left its stopped work")
            return None
        try:
            end = running.future.result() if running.future.done() else Refusal.FORGOTTEN
        except InputError as error:
            return error
        except WorkerLostError:
            if not is_stale:
                raise
            if is_there:
                running.order = replace(running.order, is_begun=True, run_key=self._tasks.key)
                self._send(running)
                return None
            end = Refusal.FORGOTTEN
        if end is not Refusal.FORGOTTEN:
            return end
        del self._running[index]
        self._waiting.appendleft(index)
        return None

    def _assign(self) -> bool:
        """Start flows and lend helpers. Return whether a flow under way has a new helper."""
        owned: dict[str, list[int]] = {address: [] for address in self._tasks.readers}
        for index, running in self._running.items():
            owned[running.address].append(index)
        begun = []
        while self._waiting:
            free = [address for address in owned if len(owned[address]) < FLOWS_PER_WORKER]
            if not free:
                break
            address = min(free, key=lambda at: (len(owned[at]), sum(map(self._left, owned[at]))))
            owned[address].append(index := self._waiting.popleft())
            self._running[index] = _Running(self._new_order(index), address)
            begun.append(index)
        lent = {helper for running in self._running.values() for helper in running.helpers}
        helped = {self._lend(at) for at in owned if not owned[at] and at not in lent}
        for index in begun:
            self._send(self._running[index])
        return bool(helped.difference([None, *begun]))

    def _lend(self, helper: str) -> int | None:
        """Give an idle worker to the flow that has most left for each of its workers."""
        shares = {
            index: self._left(index) / (1 + len(running.helpers))
            for index, running in self._running.items()
            if self._flows[index].source.has_ranges and len(running.helpers) < MOST_HELPERS
        }
        if (index := max(shares, key=shares.__getitem__, default=None)) is not None:
            self._running[index].helpers.append(helper)
        return index

    def _left(self, index: int) -> int:
        return self._sizes[index] - self._done_bytes[index]

    def _new_order(self, index: int) -> Order[Value]:
        return Order(
            name=uuid.uuid4().hex,
            is_begun=False,
            errand=cast(Errand[Result, Value], self._flows[index].errand()),
            run_key=self._tasks.key,
            index=index,
            helpers=(),
            patience_seconds=2 * stall_seconds(),  # the driver finds a stalled worker first
        )

    def _send(self, running: _Running[Value]) -> None:
        order = replace(running.order, helpers=tuple(running.helpers))
        running.future = self._workers.begin(running.address, run_attempt, order)

    def _poll(self) -> bool:
        """Tell the attempts of their helpers. Return whether any has come further than before."""
        self._interval = min(1.5 * self._interval, _POLL_SECONDS)
        self._next_poll = time.monotonic() + self._interval
        helpers = {running.order.name: running.helpers for running in self._running.values()}
        owners = {running.address for running in self._running.values()}
        answers = self._workers.some(owners, lend_helpers, helpers)
        done = {name: size for answer in answers for name, size in answer.items()}
        gains = [
            self._note_done(index, done.get(running.order.name, 0))
            for index, running in self._running.items()
        ]
        return any(gains)

    def _note_done(self, index: int, input_bytes: int) -> int:
        gained = max(input_bytes - self._done_bytes[index], 0)
        self._done_bytes[index] += gained
        if gained and self._progress:
            self._progress(gained)
        return gained

    def _restore(self, lost: WorkerLostError) -> None:
        self._tasks.restore(lost)
        if self._tasks.shrink_chunks(self._cutting_after_loss()):
            self._drop_attempts()  # since each knows its place only as a number of chunks
        self._restored_at = self._workers.clock
        for running in self._running.values():
            running.helpers.clear()
