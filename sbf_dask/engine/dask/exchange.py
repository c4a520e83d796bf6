"""Sending runs of k-mers to the workers that own their shards, and answering theirs."""

import threading
from collections import Counter
from collections.abc import Callable, Hashable
from contextlib import ExitStack
from typing import Any, NamedTuple

import numpy as np

from sbf_dask.backends.base import Array, RunFormat, Symbols
from sbf_dask.backends.interface import Backend
from sbf_dask.config import Config
from sbf_dask.engine.dask.layout import ShardLayout
from sbf_dask.engine.dask.peers import Mailbox, Peers
from sbf_dask.table import Table


class SentRuns(NamedTuple):
    is_insert: bool
    runs: np.ndarray


class MappedRuns(NamedTuple):
    """The rows `part` of `total` runs in a mailbox. Their replies follow them there."""

    is_insert: bool
    handle: Hashable
    part: slice
    total: int


class RoutedTable(Table):
    """Answers for the whole filter, by asking the owners of what it does not hold."""

    def __init__(
        self,
        config: Config,
        backend: Backend,
        layout: ShardLayout,
        peers: Peers,
        source: Table | None = None,
    ) -> None:
        super().__init__(backend, config, layout.bounds[-1], layout.held(peers.index), source)
        self.owned = layout.owned(peers.index)
        self.traffic: Counter[str] = Counter()  # bytes served, "through Dask" and "on device"
        self._peers = peers
        self._bounds = np.array(layout.bounds)
        self._format = RunFormat.of(config)
        self._lock = threading.Lock()

    def insert(self, symbols: Symbols, skipped: Array | None = None) -> int:
        return self._exchange(symbols, skipped, True, lambda: Table.insert(self, symbols, skipped))

    def probe(self, symbols: Symbols) -> Array:
        return self._exchange(symbols, None, False, lambda: Table.probe(self, symbols))

    def _exchange(
        self, symbols: Symbols, skipped: Array | None, is_insert: bool, locally: Callable[[], Any]
    ) -> Any:
        if len(self.own) == self.shards.total:
            return locally()
        backend, peers = self.backend, self._peers
        mailboxes: list[Mailbox] = []

        def allocate(count: int) -> Array:
            size = count * (4 * self._format.words + self._format.reply_dtype.itemsize)
            mailboxes.append(stack.enter_context(peers.mailbox(size)))
            return self._views(mailboxes[0].buffer, count)[0]

        def send(owner: int, part: slice, is_mapped: bool) -> Callable[[], Any]:
            if is_mapped:
                return peers.ask(owner, MappedRuns(is_insert, handle, part, len(runs)))
            return peers.ask(owner, SentRuns(is_insert, backend.download(runs[part])))

        with ExitStack() as stack:
            runs, positions, offsets = self.kernels.route(
                symbols, skipped, self._bounds, peers.index, allocate
            )
            buffer, handle = mailboxes[0]
            replies = self._views(buffer, len(runs))[1]
            backend.finish_slot()
            parts = map(slice, offsets[:-1].tolist(), offsets[1:].tolist())
            calls = [
                (owner, part, send(owner, part, handle is not None and peers.is_linked(owner)))
                for owner, part in enumerate(parts)
                if part.start < part.stop
            ]
            result = locally()  # while the owners work
            for owner, part, wait in calls:
                if (answer := wait()) is False:
                    answer = send(owner, part, is_mapped=False)()
                if answer is not True:
                    replies[part] = backend.upload(answer)
            if not is_insert:
                self.kernels.apply_replies(result, positions, replies)
        return result

    def _views(self, buffer: Array, count: int) -> tuple[Array, Array]:
        words, reply = self._format.words, self._format.reply_dtype
        runs = buffer[: 4 * words * count].view(np.uint32).reshape(count, words)
        return runs, buffer[4 * words * count :][: reply.itemsize * count].view(reply)

    def serve(self, request: SentRuns | MappedRuns) -> np.ndarray | bool:
        """The replies, if they must travel. False if the mailbox cannot be mapped."""
        with self.backend.slot():
            if isinstance(request, SentRuns):
                way, runs = "through Dask", self.backend.upload(request.runs)
                replies = self.backend.xp.empty(len(runs), self._format.reply_dtype)
            elif (buffer := self._peers.mapped(request.handle)) is not None:
                way = "on device"
                runs, replies = (view[request.part] for view in self._views(buffer, request.total))
            else:
                return False
            if self.kernels.serve(self.shards, runs, None if request.is_insert else replies):
                raise RuntimeError("k-mers reached a worker that does not own their shards")
            with self._lock:
                self.traffic[way] += runs.nbytes + replies.nbytes * (not request.is_insert)
            if request.is_insert or isinstance(request, MappedRuns):
                return True
            return self.backend.download(replies)
