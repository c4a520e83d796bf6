"""The workers of one filter or job, and calls on them that cannot hang.

A task pinned to a dead worker waits for ever, and so does a call to a frozen one. So every wait
here also watches the scheduler's list of workers and their heartbeats.
"""

import asyncio
import itertools
import math
import os
import time
import uuid
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from concurrent.futures import FIRST_COMPLETED, CancelledError, Future, wait
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

from distributed import Client, KilledWorker

import sbf_dask
from sbf_dask.backends import check_backend
from sbf_dask.cluster import plugin
from sbf_dask.cluster.layout import Member
from sbf_dask.cluster.nodes import configured_seconds
from sbf_dask.cluster.plugin import Holdings
from sbf_dask.errors import ResourceError, UsageError, WorkerLostError
from sbf_dask.interrupts import check_interrupt
from sbf_dask.reads.text import StoredFile
from sbf_dask.storage.atomic import AtomicOutputs, Target

Value = TypeVar("Value")

MAX_RECOVERIES = 5  # in a row, with no result in between

STALL_DEADLINES = 20  # a worker whose heart beats but whose work stands still is lost after this

_STRAGGLER_FACTOR = 10
_WATCH_SECONDS = 0.5
_LONGEST_WATCH_SECONDS = 1.0
_REPLACEMENT_SECONDS = 15.0  # a nanny brings a worker back in a few


def deadline_seconds() -> float:
    """A worker that sends no heartbeat for this long counts as lost."""
    return configured_seconds("deadline", 30)


def new_key() -> str:
    return uuid.uuid4().hex


def method(function: Callable[..., Value], *arguments: Any) -> Callable[..., Value]:
    """A picklable call of a `Holdings` method. Arguments given later follow these."""
    return partial(_call_method, function, arguments)


def _call_method(function: Any, arguments: tuple[Any, ...], holdings: Holdings, *more: Any) -> Any:
    return function(holdings, *arguments, *more)


class Unrecoverable(WorkerLostError):
    """No further attempt can help."""


@dataclass(frozen=True)
class _Parcel:
    """Keeps Dask from looking inside."""

    content: Any


def _unpack(call: Callable[..., Any], parcel: _Parcel) -> Any:
    return plugin.task(call, parcel.content)


async def _gather(client: Client, future: Any) -> Any:
    """A gather that may be cancelled.

    Dask's gathers share their requests, so cancelling one can fail every later one on the client.
    Letting go of the future ends it safely.
    """
    gathering = asyncio.ensure_future(client.gather(future))
    gathering.add_done_callback(lambda done: done.cancelled() or done.exception())
    try:
        return await asyncio.shield(gathering)
    finally:
        future.release()


class Crew:
    def __init__(self, client: Client, backend: str) -> None:
        if not isinstance(client, Client) or client.asynchronous:
            raise UsageError("client must be a distributed.Client that is not asynchronous")
        check_backend(backend)
        self.client = client
        self.backend = backend
        self.members: list[Member] = []
        # Seconds spent watching. Deadlines count these: Ctrl-Z stops us and our workers alike.
        self.clock = 0.0
        self._watched: dict[str, tuple[str, float, float]] = {}  # name, heartbeat, when it came
        self._watched_at = 0.0
        self._shunned: set[str] = set()
        self._submitted = itertools.count()

    def muster(self) -> None:
        """Take on the workers that are there now, after a moment for lost ones to come back."""
        wanted, give_up = len(self.members) or 1, time.monotonic() + _REPLACEMENT_SECONDS
        while len(workers := self._roll()) < wanted:
            if time.monotonic() > give_up:
                break
            time.sleep(0.1)
        if not workers:
            raise ResourceError("the cluster has no workers; start some, or wait for them")
        now, self._watched_at = self.clock, time.monotonic()
        self._watched = {at: (str(w["name"]), w["last_seen"], now) for at, w in workers.items()}
        self._check_versions()
        survey = method(Holdings.survey, self.backend)
        self.members = self._finish({at: self._control(at, survey) for at in sorted(workers)})

    def _roll(self) -> dict[str, dict[str, Any]]:
        async def ask() -> Any:
            return await self.client.scheduler.identity(n_workers=-1)

        check_interrupt()
        try:
            workers = self._on_loop(ask()).result(deadline_seconds())["workers"]
        except (OSError, AttributeError) as error:  # a closed client has no `scheduler`
            raise ResourceError(f"the scheduler does not answer ({error!r})") from None
        leaving = ("closing", "closing_gracefully", "closed")
        return {
            address: worker
            for address, worker in workers.items()
            if address not in self._shunned and worker.get("status") not in leaving
        }

    def _check_versions(self) -> None:
        def installed() -> str:  # nested, so that it travels by value to any worker
            try:
                return __import__("sbf_dask").__version__
            except ImportError:
                return "none"

        versions = self._finish({at: self._run(at, installed) for at in self._watched})
        for (name, *_), version in zip(self._watched.values(), versions, strict=True):
            if version != sbf_dask.__version__:
                raise ResourceError(
                    f"this is sbf-dask {sbf_dask.__version__}, and worker {name} has {version}; "
                    "install the same version everywhere"
                )

    def each(self, function: Callable[..., Value], *arguments: Any) -> list[Value]:
        """Call a `Holdings` method on every member, off their task threads."""
        call = method(function, *arguments)
        return self._finish({m.address: self._control(m.address, call) for m in self.members})

    def one(self, member: Member, function: Callable[..., Value], *arguments: Any) -> Value:
        call = method(function, *arguments)
        return self._finish({member.address: self._control(member.address, call)})[0]

    def check_folder(self, output: Target) -> None:
        """Refuse an output whose folder the workers do not share with us."""
        with AtomicOutputs() as trial:
            file = replace(StoredFile.at(trial.path(output)), name=os.fspath(output))
            recovering(lambda: self.each(Holdings.check_files, [file]), lambda lost: self.muster())
            trial.discard()

    def compute(self, collection: Any) -> Any:
        async def run() -> Any:
            return await _gather(self.client, self.client.compute(collection))

        return self._finish({"anywhere": self._on_loop(run())})[0]

    def lease(self, key: str) -> list[Any]:
        """Members let go of `key` when these futures are dropped, or this client dies."""
        self._require_client()
        return [
            self.client.submit(int, key=(plugin.LEASE, key, index), workers=[member.address])
            for index, member in enumerate(self.members)
        ]

    def release(self, key: str) -> None:
        """Return once the members that are still there have let go of `key`."""
        call, alive = method(Holdings.release, key), self._roll()
        calls = {at: self._control(at, call) for at in self._watched if at in alive}
        give_up = self.clock + STALL_DEADLINES * deadline_seconds()
        while calls:
            wait(calls.values(), _WATCH_SECONDS)
            lost = self._lost()
            for address, future in list(calls.items()):
                if not (future.done() or address in lost):
                    if self.clock < give_up:
                        continue
                    self.shun(address)
                calls.pop(address).cancel()

    def submit(self, member: Member, call: Callable[..., Any], cargo: Any = None) -> Future[Any]:
        """Run a `method` as a task on one member. `cargo`, if any, is its last argument."""
        client, priority = self.client, -next(self._submitted)

        async def run() -> Any:
            options = {"workers": [member.address], "priority": priority}
            options["key"] = f"sbf-dask-chunk-{new_key()}"
            if cargo is None:
                return await _gather(client, client.submit(partial(plugin.task, call), **options))
            (parcel,) = await client.scatter([_Parcel(cargo)], [member.address], hash=False)
            return await _gather(client, client.submit(partial(_unpack, call), parcel, **options))

        return self._attempt(member.address, run)

    def wait(self, futures: Sequence[Future[Any]]) -> None:
        """Return once any is done, or after a short while. Raise if a member is lost."""
        wait(futures, _WATCH_SECONDS, FIRST_COMPLETED)
        check_interrupt()
        if time.monotonic() - self._watched_at >= _WATCH_SECONDS and (lost := self._lost()):
            raise WorkerLostError(next(iter(lost.values())))

    def shun(self, address: str) -> None:
        """Never use this hung worker again. Its nanny, if any, replaces it and frees its memory."""

        async def restart() -> None:
            await self.client.restart_workers([address], raise_for_error=False)

        if self._roll().get(address, {}).get("nanny"):
            self._on_loop(restart())
        self._shunned.add(address)

    def is_complete(self) -> bool:
        return not self._lost()

    def _lost(self) -> dict[str, str]:
        workers, now, lost = self._roll(), time.monotonic(), {}
        self.clock += min(now - self._watched_at, _LONGEST_WATCH_SECONDS)
        self._watched_at = now
        for address, (name, heartbeat, since) in self._watched.items():
            if address not in workers:
                lost[address] = f"worker {name} was lost"
            elif workers[address]["last_seen"] != heartbeat:
                self._watched[address] = name, workers[address]["last_seen"], self.clock
            elif self.clock - since > deadline_seconds():
                self.shun(address)
                lost[address] = f"worker {name} has been silent for {deadline_seconds():g} s"
        return lost

    def _finish(self, calls: dict[str, Future[Value]]) -> list[Value]:
        """The results of calls on these addresses.

        Saving or loading may take any time, so a call is only late by the measure of the others.
        """
        began, limit = self.clock, math.inf
        try:
            while pending := {at: call for at, call in calls.items() if not call.done()}:
                waited = self.clock - began
                if limit == math.inf and 2 * len(pending) <= len(calls):
                    limit = max(STALL_DEADLINES * deadline_seconds(), _STRAGGLER_FACTOR * waited)
                if waited > limit:
                    self.shun(address := min(pending))
                    name = self._watched[address][0]
                    raise WorkerLostError(f"worker {name} has not answered in {limit:.0f} s")
                self.wait(list(pending.values()))
            return [call.result() for call in calls.values()]
        finally:
            for call in calls.values():
                call.cancel()

    def _control(self, address: str, call: Callable[..., Any]) -> Future[Any]:
        return self._run(address, plugin.control, call)

    def _run(self, address: str, function: Callable[..., Any], *arguments: Any) -> Future[Any]:
        async def run() -> Any:
            return (await self.client.run(function, *arguments, workers=[address]))[address]

        return self._attempt(address, run)

    def _attempt(self, address: str, work: Callable[[], Awaitable[Any]]) -> Future[Any]:
        name = self._watched[address][0]

        async def attempt() -> Any:
            try:
                return plugin.unwrapped(await work())
            except (OSError, KilledWorker, CancelledError) as error:
                raise WorkerLostError(f"worker {name} was lost ({error})") from None

        return self._on_loop(attempt())

    def _require_client(self) -> None:
        if self.client.status != "running":
            raise ResourceError("the Dask client is closed, or has lost its scheduler")

    def _on_loop(self, work: Coroutine[Any, Any, Value]) -> Future[Value]:
        try:
            self._require_client()
        except ResourceError:
            work.close()
            raise
        loop: Any = self.client.loop  # Tornado's type leaves out the asyncio loop within
        return asyncio.run_coroutine_threadsafe(work, loop.asyncio_loop)


def recovering(
    action: Callable[[], Value], restore: Callable[[WorkerLostError], None] = lambda lost: None
) -> Value:
    """Run `action`. After each loss of a worker, `restore` and run it again."""
    lost = None
    for _ in range(MAX_RECOVERIES + 1):
        try:
            if lost:
                restore(lost)
            return action()
        except Unrecoverable:
            raise
        except WorkerLostError as error:
            lost = error
    raise Unrecoverable(f"{lost}, and {MAX_RECOVERIES} attempts to recover have failed")
