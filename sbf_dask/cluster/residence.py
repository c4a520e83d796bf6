"""A filter's presence on the workers, and how to bring it back when one of them is lost."""

import logging
import threading
from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeVar

import dask

from sbf_dask.bloom.operations import Step
from sbf_dask.cluster.crew import Crew, Unrecoverable, deadline_seconds, new_key, recovering
from sbf_dask.cluster.exchange import ExchangeSettings
from sbf_dask.cluster.layout import Layout, plan_layout
from sbf_dask.cluster.plugin import Holdings
from sbf_dask.config import Config
from sbf_dask.errors import SbfError, UsageError, WorkerLostError
from sbf_dask.staging import Staging

Value = TypeVar("Value")

_EXCHANGE_DEADLINES = 4  # a batch may wait behind others, so it gets longer than a heartbeat

logger = logging.getLogger(__name__)


class Residence:
    """`journal` has the steps that rebuild the filter from zeros; it is None if none can.

    After a loss the whole filter is placed anew, under a new key, on the workers there are then.
    Its ranges are read or replayed side by side, so that takes about as long as one would.
    """

    def __init__(
        self,
        crew: Crew,
        config: Config,
        shards: int,
        placement: str,
        staging: Staging,
        worker_memory: int | None,
        threads_per_block: int | None,
    ) -> None:
        self.crew = crew
        self.lock = threading.RLock()  # held to change or place the filter, and to start a job
        self.journal: list[Step] | None = []
        self.layout: Layout
        self._config = config
        self._placement = placement
        self._plan = (shards, staging, worker_memory)
        self._threads_per_block = threads_per_block
        self._key = new_key()
        self._leases: list[Any] = []
        self._is_closed = False
        self._is_whole = False
        recovering(self._place)
        logger.info("%s", self.layout)

    @property
    def key(self) -> str:
        if self._is_closed:
            raise UsageError("the filter is closed")
        return self._key

    def each(self, action: Callable[..., Value], *arguments: Any) -> list[Value]:
        """Call `action(table, *arguments)` on every member."""
        return self.crew.each(Holdings.on_table, self.key, action, *arguments)

    def recovering(self, action: Callable[[], Value]) -> Value:
        """Run an action that is safe to repeat."""

        def on_whole_filter() -> Value:
            self.require_whole()
            return action()

        with self.lock:
            return recovering(on_whole_filter, self.restore)

    def require_whole(self) -> None:
        """A restore that failed or was interrupted has left ranges that must not answer."""
        if not self._is_whole and self.key:
            raise WorkerLostError("part of the filter is missing")

    def restore(self, lost: WorkerLostError) -> None:
        """The loss may have been another filter's, or have been mended by another job already."""
        with self.lock:
            if not self._is_intact():
                self._place_again(lost)

    def move(self) -> None:
        """Go to the workers there are now."""
        with self.lock:
            self._place_again(WorkerLostError("the filters are not on the same workers"))

    def _is_intact(self) -> bool:
        try:
            self.require_whole()
            return self.crew.is_complete() and bool(self.each(type))
        except WorkerLostError:
            return False

    def _place_again(self, lost: WorkerLostError) -> None:
        if self.journal is None:
            self._vacate()
            raise Unrecoverable(
                f"{lost}, and its part of the filter cannot be restored, since what was inserted "
                "cannot be read again; build from files, or save the filter before using it"
            )
        logger.warning("%s; restoring the filter", lost)
        try:
            self._place()
        except (WorkerLostError, UsageError):
            raise
        except SbfError as error:
            raise Unrecoverable(f"{lost}, and the filter cannot be restored: {error}") from None

    def shard(self) -> None:
        """Inserts go to one owner each, so every replica is narrowed to its worker's duty."""
        self._placement = "sharded"
        if not self.layout.replicated or len(self.layout.members) == 1:
            return
        key, layout = new_key(), replace(self.layout, replicated=False)
        leases = self.crew.lease(key)
        self.crew.each(Holdings.narrow, self._key, key, layout)
        self._vacate()
        self._key, self._leases, self.layout, self._is_whole = key, leases, layout, True

    def close(self) -> None:
        with self.lock:
            if not self._is_closed:
                self._is_closed, self.journal = True, None
                if self.crew.client.status == "running":
                    self._vacate()

    def _vacate(self) -> None:
        self._is_whole = False
        # The leases last until the release is done: one that they set off would not be waited for.
        leases, self._leases = self._leases, []
        if leases:
            self.crew.release(self._key)

    def _place(self) -> None:
        shards, staging, worker_memory = self._plan
        self._vacate()
        self.crew.muster()
        self.layout = plan_layout(
            self.crew.members, shards, self._placement, staging, worker_memory
        )
        self._key = new_key()
        self._leases = self.crew.lease(self._key)
        settings = ExchangeSettings(
            _EXCHANGE_DEADLINES * deadline_seconds(),
            bool(dask.config.get("sbf-dask.same-host-exchange", True)),
        )
        arguments = (self._config, self.layout, settings, self._threads_per_block)
        self.crew.each(Holdings.hold, self._key, *arguments)
        for step in self.journal or ():
            step()
        self._is_whole = True
