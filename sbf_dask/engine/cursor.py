"""The driver's place in one input: the chunks it has handed out, and the results it still owes."""

import threading
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from itertools import islice
from typing import Any, NamedTuple, Protocol

from sbf_dask.engine.run import Extent, FeedTicket
from sbf_dask.errors import InputError, WorkerLostError
from sbf_dask.reads.chunk import ChunkError
from sbf_dask.reads.chunker import Cutting
from sbf_dask.reads.inputs import Access, Input


class Event(NamedTuple):
    """A chunk's `result`; or, with none, the end of an input, which an `error` may have forced."""

    input: int
    result: Any = None
    error: InputError | None = None


class Position(NamedTuple):
    """How much of an input is done."""

    chunks: int = 0
    extent: Extent = Extent()


class Executor(Protocol):
    def submit(self, index: int, ticket: Any) -> Future[Any]:
        """Call `Run.execute` somewhere. A lost worker shows in the future, or in `wait`."""

    def wait(self, futures: Sequence[Future[Any]]) -> None:
        """Return once any is done, if not sooner; or raise `WorkerLostError`."""

    def recover(self, error: WorkerLostError) -> None:
        """Get ready for the unfinished tickets to come again, or raise."""


def _settle(future: Future[Any], compute: Callable[[], Any]) -> None:
    try:
        future.set_result(compute())
    except Exception as error:
        future.set_exception(error)


class Cursor:
    def __init__(self, index: int, source: Input, cutting: Cutting, start: Position) -> None:
        self.index = index
        self.is_stream = source.access is Access.STREAM
        self.is_issued = False  # every chunk has been handed out
        self._is_pipe = source.access is Access.ONCE
        self._chunks = islice(source.chunks(cutting), start.chunks, None)
        self._done = start
        self._cutting: Future[Any] | None = None  # the next chunk, None at the end
        self._pending: deque[tuple[Any, Future[Any]]] = deque()

    def top_up(self, executor: Executor, depth: int, open_inputs: tuple[int, ...]) -> None:
        while len(self._pending) < depth and not self.is_issued:
            if self.is_stream:
                floor = self._done.chunks
                ticket: Any = FeedTicket(floor + len(self._pending), floor, open_inputs)
            else:
                cut = self._cutting = self._cutting or self._cut_next()
                if not cut.done():
                    return
                self._cutting = None
                if cut.exception() or (ticket := cut.result()) is None:
                    self.is_issued = True  # the end, or the error, waits for its turn
                    self._pending.append((None, cut))
                    return
            self._pending.append((ticket, executor.submit(self.index, ticket)))

    def _cut_next(self) -> Future[Any]:
        """A pipe is read on a thread: it may keep us waiting while workers need watching."""
        future: Future[Any] = Future()
        arguments = (future, lambda: next(self._chunks, None))
        if self._is_pipe:
            threading.Thread(target=_settle, args=arguments, daemon=True).start()
        else:
            _settle(*arguments)
        return future

    def resubmit(self, executor: Executor) -> None:
        for slot, (ticket, _) in enumerate(list(self._pending)):
            if ticket is not None:
                self._pending[slot] = ticket, executor.submit(self.index, ticket)

    def awaited(self) -> list[Future[Any]]:
        head = [self._pending[0][1]] if self._pending else []
        return [*head, self._cutting] if self._cutting else head

    def has_event(self) -> bool:
        return bool(self._pending) and self._pending[0][1].done()

    def next_event(self) -> Event:
        chunks, extent = self._done
        try:
            result = self._pending[0][1].result()
        except ChunkError as error:
            return Event(self.index, error=error.placed(extent.records, extent.line_feeds))
        except InputError as error:
            return Event(self.index, error=error)
        self._pending.popleft()
        if result is not None:
            self._done = Position(chunks + 1, extent.plus(result.extent))
        return Event(self.index, result)
