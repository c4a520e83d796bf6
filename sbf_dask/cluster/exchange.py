"""Sending runs of k-mers to the workers that own their shards, and answering theirs.

Batches go straight from worker to worker, and are served off the task threads, so tasks that wait
for one another cannot deadlock. Between GPU workers on one host a batch stays in the sender's
device memory, which the owner maps: only a small message goes through Dask.
"""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import CancelledError, Future
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from distributed import Worker
from distributed.protocol import to_serialize

from sbf_dask.backends.base import Array, RunFormat, Symbols
from sbf_dask.backends.interface import Backend
from sbf_dask.cluster.layout import Layout
from sbf_dask.config import Config
from sbf_dask.errors import WorkerLostError
from sbf_dask.table import Table

_CANNOT_MAP = "cannot map"


@dataclass(frozen=True)
class ExchangeSettings:
    deadline_seconds: float
    same_host: bool  # whether GPU workers on one host share device memory


class Traffic(NamedTuple):
    """Bytes of runs and replies, by the way they went."""

    through_dask: int = 0
    on_device: int = 0


class _Mailbox(NamedTuple):
    """One chunk's runs, then their replies. Peers map it, so it lasts as long as the table."""

    buffer: Array
    handle: Any


class Request(NamedTuple):
    """The rows `start:stop` of `total` runs: in a mapped mailbox, or else brought in `runs`."""

    is_insert: bool
    runs: np.ndarray | None = None
    handle: Any = None
    start: int = 0
    stop: int = 0
    total: int = 0


class RoutedTable(Table):
    def __init__(
        self,
        worker: Worker,
        key: str,
        backend: Backend,
        config: Config,
        layout: Layout,
        settings: ExchangeSettings,
        source: Table | None = None,
    ) -> None:
        self._index = [member.address for member in layout.members].index(worker.address)
        super().__init__(backend, config, layout.bounds[-1], layout.held(self._index), source)
        self.duty = layout.duty(self._index)
        self.traffic = Traffic()
        self.mailboxes: list[_Mailbox] = []
        self._worker = worker
        self._key = key
        self._layout = layout
        self._bounds = np.array(layout.bounds)
        self._settings = settings
        self._format = RunFormat.of(config)
        own = layout.members[self._index]
        self._neighbours = {
            index
            for index, member in enumerate(layout.members)
            if settings.same_host
            and member.backend == own.backend == "gpu"
            and member.host == own.host
            and member.process != own.process
        }
        self._lock = threading.Lock()
        self._idle_mailboxes: list[_Mailbox] = []
        self._mapped: dict[Any, Array] = {}
        self._calls: set[Future[Any]] = set()
        self._is_dropped = False

    def narrowed(self, key: str, layout: Layout) -> "RoutedTable":
        arguments = (self.backend, self.config, layout, self._settings)
        return RoutedTable(self._worker, key, *arguments, source=self)

    def drop(self) -> None:
        """Free the tasks that are waiting for other workers, which may never answer."""
        with self._lock:
            self._is_dropped = True
            calls = list(self._calls)
        for call in calls:
            call.cancel()

    def insert(self, symbols: Symbols, skipped: Array | None = None) -> int:
        return self._exchange(symbols, skipped, True, lambda: Table.insert(self, symbols, skipped))

    def probe(self, symbols: Symbols) -> Array:
        return self._exchange(symbols, None, False, lambda: Table.probe(self, symbols))

    def _exchange(
        self, symbols: Symbols, skipped: Array | None, is_insert: bool, locally: Callable[[], Any]
    ) -> Any:
        if len(self.own) == self.shards.total:
            return locally()
        mailboxes: list[_Mailbox] = []

        def allocate(count: int) -> Array:
            mailboxes.append(self._take_mailbox(count))
            return self._views(mailboxes[0].buffer, count)[0]

        routes = self.kernels.route(symbols, skipped, self._bounds, self._index, allocate)
        (mailbox,), total, offsets = mailboxes, len(routes.runs), routes.offsets.tolist()
        replies = self._views(mailbox.buffer, total)[1]
        self.backend.finish_slot()
        owners = [owner for owner in range(len(offsets) - 1) if offsets[owner] < offsets[owner + 1]]

        def send(owner: int) -> Future[Any]:
            start, stop = offsets[owner : owner + 2]
            if owner in self._neighbours and mailbox.handle:
                request = Request(is_insert, None, mailbox.handle, start, stop, total)
            else:
                request = Request(is_insert, self.backend.download(routes.runs[start:stop]))
            return self._call(owner, request)

        calls = [send(owner) for owner in owners]
        result = locally()  # while the owners work
        for owner, call in zip(owners, calls, strict=True):
            answer = self._answer(owner, call)
            if isinstance(answer, str):
                self._neighbours.discard(owner)
                answer = self._answer(owner, send(owner))
            if answer is not None:
                replies[offsets[owner] : offsets[owner + 1]] = self.backend.upload(answer)
        if not is_insert:
            self.kernels.apply_replies(result, routes.positions, replies)
        self.backend.finish_slot()
        # After a failure the mailbox is not reused: an owner may yet write to it.
        if self.backend.name == "gpu":
            with self._lock:
                self._idle_mailboxes.append(mailbox)
        return result

    def _views(self, buffer: Array, count: int) -> tuple[Array, Array]:
        words, reply = self._format.words, self._format.reply_dtype
        runs = buffer[: 4 * words * count].view(np.uint32).reshape(count, words)
        return runs, buffer[4 * words * count :][: reply.itemsize * count].view(reply)

    def _take_mailbox(self, count: int) -> _Mailbox:
        size = count * (4 * self._format.words + self._format.reply_dtype.itemsize)
        if self.backend.name == "cpu":
            return _Mailbox(np.empty(size, np.uint8), None)
        with self._lock:
            for slot, mailbox in enumerate(self._idle_mailboxes):
                if len(mailbox.buffer) >= size:
                    return self._idle_mailboxes.pop(slot)
        from sbf_dask.backends.gpu.sharing import shareable

        mailbox = _Mailbox(*shareable(max(size + size // 4, 4 << 20)))
        self.mailboxes.append(mailbox)
        return mailbox

    def _call(self, owner: int, request: Request) -> Future[Any]:
        async def call() -> Any:
            peer = self._worker.rpc(self._layout.members[owner].address)
            sent = peer.sbf_dask_serve(key=self._key, request=to_serialize(request))
            return await asyncio.wait_for(sent, self._settings.deadline_seconds)

        with self._lock:
            if self._is_dropped:
                raise WorkerLostError("the filter was moved or closed during a task")
            future = asyncio.run_coroutine_threadsafe(call(), self._worker.loop.asyncio_loop)
            self._calls.add(future)
        return future

    def _answer(self, owner: int, call: Future[Any]) -> Any:
        try:
            answer = call.result()
        except (OSError, CancelledError) as error:
            name = self._layout.members[owner].name
            raise WorkerLostError(
                f"worker {name} did not answer ({type(error).__name__})"
            ) from None
        finally:
            with self._lock:
                self._calls.discard(call)
        if isinstance(answer, Exception):
            raise answer
        return answer

    def serve(self, request: Request) -> np.ndarray | str | None:
        """The replies, if they must travel."""
        with self.backend.slot():
            if request.runs is not None:
                runs = self.backend.upload(request.runs)
                replies = self.backend.xp.empty(len(runs), self._format.reply_dtype)
            elif (buffer := self._map(request.handle)) is not None:
                part = slice(request.start, request.stop)
                runs, replies = (view[part] for view in self._views(buffer, request.total))
            else:
                return _CANNOT_MAP
            if self.kernels.serve(self.shards, runs, None if request.is_insert else replies):
                raise RuntimeError("k-mers reached a worker that does not own their shards")
            size = runs.nbytes + replies.nbytes * (not request.is_insert)
            way = "on_device" if request.runs is None else "through_dask"
            with self._lock:
                self.traffic = self.traffic._replace(**{way: getattr(self.traffic, way) + size})
            if request.is_insert or request.runs is None:
                return None
            return self.backend.download(replies)

    def _map(self, handle: Any) -> Array | None:
        from sbf_dask.backends.gpu.sharing import mapped

        with self._lock:
            if handle not in self._mapped:
                self._mapped[handle] = mapped(handle)
            return self._mapped[handle]
