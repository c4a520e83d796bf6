"""The driver's view of the workers of one epoch, and calls on them that cannot hang.

A task pinned to a dead worker waits for ever, and so does a call to a frozen one. So Dask's
blocking calls run on threads of their own, and every wait also watches the workers' heartbeats.
"""

import itertools
import math
import sys
import time
import uuid
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import FIRST_COMPLETED, CancelledError, Future, wait
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

import distributed
from distributed import Client, KilledWorker, get_client, get_worker

import sbf_dask
from sbf_dask.backends import check_backend
from sbf_dask.engine.dask.layout import WorkerInfo
from sbf_dask.engine.dask.peers import unwrapped
from sbf_dask.engine.dask.settings import deadline_seconds, longest_call_seconds, stall_seconds
from sbf_dask.engine.dask.worker_state import OwnerActor, WorkerState, actor_key, control, on_owner
from sbf_dask.errors import ResourceError, UsageError, WorkerLostError
from sbf_dask.system.interrupts import check_interrupt
from sbf_dask.system.threads import core_limit, in_thread

Value = TypeVar("Value")

_STRAGGLER_FACTOR = 10
_WATCH_SECONDS = 0.5
_LONGEST_WATCH_SECONDS = 1.0
_REPLACEMENT_SECONDS = 15.0  # a nanny brings a worker back in a few
_PAUSED = "for want of memory, Dask has paused"
_LEAVING = ("closing", "closing_gracefully", "closed")


@dataclass(frozen=True)
class _Call:
    """A method of `WorkerState`, with arguments that Dask does not look into."""

    method: Callable[..., object]
    arguments: tuple[object, ...]

    def __call__(self, owner: WorkerState) -> object:
        return self.method(owner, *self.arguments)


def _task(epoch: str, call: _Call) -> object:
    return on_owner(get_worker(), epoch, call)


class Workers:
    def __init__(self, client: Client | None, backend: str) -> None:
        try:
            self.client = get_client() if client is None else client
        except ValueError:
            raise UsageError("there is no Dask client; create one, or use Filter") from None
        if not isinstance(self.client, Client) or self.client.asynchronous:
            raise UsageError("client must be a distributed.Client that is not asynchronous")
        check_backend(backend)
        self.backend = backend
        self.epoch = ""
        self.infos: list[WorkerInfo] = []
        # Seconds spent watching. Deadlines count these: Ctrl-Z stops us and our workers alike.
        self.clock = 0.0
        self._actors: dict[str, distributed.Future] = {}
        self._names: dict[str, str] = {}
        self._heartbeats: dict[str, tuple[float, float]] = {}  # the last, and when we saw it
        self._paused_since: dict[str, float] = {}
        self._watched_at = 0.0
        self._evicted: set[tuple[str, str]] = set()
        self._priorities = itertools.count(0, -1)

    @property
    def addresses(self) -> list[str]:
        return [info.address for info in self.infos]

    def refresh(self) -> None:
        """Begin an epoch with the workers there are, after a moment for lost ones to come back."""
        self.release()
        wanted, give_up = len(self.infos) or 1, time.monotonic() + _REPLACEMENT_SECONDS
        while len(present := self._unpaused()) < wanted and time.monotonic() < give_up:
            time.sleep(0.1)
        if not present:
            raise ResourceError(
                f"{_PAUSED} every worker; start them with --memory-limit 0"
                if self._present()
                else "the cluster has no workers; start some, or wait for them"
            )
        self.epoch, self._watched_at = uuid.uuid4().hex, time.monotonic()
        self._names = {address: str(present[address]["name"]) for address in sorted(present)}
        self._heartbeats = {}
        self._check_versions()
        for address in self._names:
            self._actors[address] = self.client.submit(
                OwnerActor,
                self.epoch,
                key=actor_key(self.epoch, address),
                workers=[address],
                actor=True,
                priority=1,
            )
        made = [in_thread(actor.exception) for actor in self._actors.values()]
        give_up = self.clock + stall_seconds()
        while waiting := [each for each in made if not each.done()]:
            self.wait(waiting)
            if self.clock > give_up:
                raise ResourceError(
                    f"a worker has had no free thread for {stall_seconds():g} s; wait for the "
                    "cluster's other work to end"
                )
        cores, on_host = core_limit(), Counter(each["host"] for each in present.values())

        def survey(address: str) -> Future[WorkerInfo]:
            worker = present[address]
            share = max(cores // on_host[worker["host"]], 1) if cores < sys.maxsize else None
            arguments = (self.backend, worker["memory_limit"], share)
            return self.begin(address, WorkerState.survey, *arguments)

        self.infos = self._results({address: survey(address) for address in self._names})

    def release(self) -> None:
        """End the epoch. Return once the workers that are still there have freed its memory."""
        actors, self._actors = self._actors, {}
        for step in (WorkerState.close, WorkerState.free) if actors else ():
            lost, give_up = self._lost(), self.clock + stall_seconds()
            calls = {at: self.begin(at, step) for at in actors if at not in lost}
            while calls := {at: call for at, call in calls.items() if not call.done()}:
                wait(calls.values(), _WATCH_SECONDS)
                for address in calls if self.clock > give_up else ():
                    self.evict(address)
                lost = self._lost()
                calls = {at: call for at, call in calls.items() if at not in lost}
        for actor in actors.values():
            actor.release()

    def each(self, method: Callable[..., Value], *arguments: object) -> list[Value]:
        """Call a method of every worker's `WorkerState`, off the task threads."""
        return self.some(self._names, method, *arguments)

    def some(
        self, addresses: Collection[str], method: Callable[..., Value], *arguments: object
    ) -> list[Value]:
        return self._results({at: self.begin(at, method, *arguments) for at in addresses})

    def tell(self, method: Callable[..., object], *arguments: object) -> None:
        """As `each`, with no waiting and no errors."""
        call, to = _Call(method, arguments), list(self._names)
        if self._actors and not sys.is_finalizing():
            in_thread(partial(self.client.run, control, self.epoch, call, workers=to, wait=False))

    def submit(
        self, addresses: Sequence[str], is_large: bool, method: Callable[..., Value], *more: object
    ) -> Future[Value]:
        """Call a method in a task, on whichever of the workers Dask finds least busy.

        Large arguments go to the worker as data, outside the scheduler's graph.
        """
        call, task = _Call(method, more), partial(_task, self.epoch)
        key, priority = f"sbf-dask-chunk-{uuid.uuid4().hex}", next(self._priorities)

        def submit() -> distributed.Future:
            sent = self.client.scatter([call], addresses, hash=False)[0] if is_large else call
            return self.client.submit(task, sent, key=key, priority=priority, workers=addresses)

        self._require_client()
        return _fetched(submit, is_slow=is_large)

    def compute(self, collection: object) -> int:
        self._require_client()
        result = _fetched(lambda: self.client.compute(collection), False)
        try:
            while not result.done():  # for as long as the caller's own graph takes
                self.wait([result])
            return result.result()
        finally:
            result.cancel()

    def wait(self, futures: Collection[Future], seconds: float = _WATCH_SECONDS) -> None:
        """Return once any is done, or after a short while. Raise if a worker is lost."""
        wait(futures, min(seconds, _WATCH_SECONDS), FIRST_COMPLETED)
        check_interrupt()
        if time.monotonic() - self._watched_at >= _WATCH_SECONDS:
            self.check_alive()

    def check_alive(self) -> None:
        for reason in self._lost().values():
            raise WorkerLostError(reason)
        for address, since in self._paused_since.items():
            if self.clock - since > deadline_seconds():
                raise WorkerLostError(f"{_PAUSED} worker {self._names[address]}")

    def evict(self, address: str) -> None:
        """Never use this hung worker again. Its nanny, if any, replaces it and frees its memory."""
        if worker := self._present().get(address):
            self._evicted.add((address, worker["local_directory"]))
            if worker["nanny"]:
                in_thread(partial(self.client.restart_workers, [address], raise_for_error=False))

    def _present(self) -> dict[str, dict]:
        """The scheduler's account of each worker that we may use."""

        def ask() -> dict[str, dict]:
            # The client's own polling can replace the answer with a shortened one.
            while len((info := self.client.scheduler_info(-1))["workers"]) < info["n_workers"]:
                self._require_client()
            return info["workers"]

        check_interrupt()
        self._require_client()
        answer = in_thread(ask)
        for _ in range(math.ceil(deadline_seconds() / _WATCH_SECONDS)):
            with suppress(TimeoutError):
                return {
                    address: worker
                    for address, worker in answer.result(_WATCH_SECONDS).items()
                    if worker["status"] not in _LEAVING
                    # On a fixed port, a new process has the old one's address.
                    and (address, worker["local_directory"]) not in self._evicted
                }
        raise ResourceError(f"the scheduler has not answered in {deadline_seconds():g} s")

    def _unpaused(self) -> dict[str, dict]:
        """A paused worker starts no task, perhaps for ever."""
        return {at: each for at, each in self._present().items() if each["status"] != "paused"}

    def _lost(self) -> dict[str, str]:
        """The workers of this epoch that are gone, with the reason in words."""
        present, now, lost = self._present(), time.monotonic(), {}
        self.clock += min(now - self._watched_at, _LONGEST_WATCH_SECONDS)
        self._watched_at = now
        paused = (at for at in self._names if present.get(at, {}).get("status") == "paused")
        self._paused_since = {at: self._paused_since.get(at, self.clock) for at in paused}
        for address, name in self._names.items():
            heartbeat, since = self._heartbeats.get(address, (None, self.clock))
            actor = self._actors.get(address)
            if address not in present or (actor and actor.status not in ("pending", "finished")):
                lost[address] = f"worker {name} was lost"
            elif present[address]["last_seen"] != heartbeat:
                self._heartbeats[address] = present[address]["last_seen"], self.clock
            elif self.clock - since > deadline_seconds():
                self.evict(address)
                lost[address] = f"worker {name} has been silent for {deadline_seconds():g} s"
        return lost

    def _check_versions(self) -> None:
        def installed() -> str:  # nested, so that it travels by value to any worker
            try:
                return __import__("sbf_dask").__version__
            except ImportError:
                return "none"

        versions = self._results({at: self._run(at, installed) for at in self._names})
        for name, version in zip(self._names.values(), versions, strict=True):
            if version != sbf_dask.__version__:
                raise ResourceError(
                    f"this is sbf-dask {sbf_dask.__version__}, and worker {name} has {version}; "
                    "install the same version everywhere"
                )

    def _results(self, calls: dict[str, Future[Value]]) -> list[Value]:
        """Saving or loading may take long, so a call is soon late only by the others' measure."""
        began, limit, is_measured = self.clock, longest_call_seconds(), False
        try:
            while pending := {at: call for at, call in calls.items() if not call.done()}:
                waited = self.clock - began
                if not is_measured and 2 * len(pending) <= len(calls):
                    limit, is_measured = max(stall_seconds(), _STRAGGLER_FACTOR * waited), True
                if waited > limit:
                    self.evict(address := min(pending))
                    name = self._names[address]
                    raise WorkerLostError(f"worker {name} has not answered in {limit:.0f} s")
                self.wait(pending.values())
            return [call.result() for call in calls.values()]
        finally:
            for call in calls.values():
                call.cancel()

    def begin(self, address: str, method: Callable[..., Value], *more: object) -> Future[Value]:
        """Start a call on one worker. Only `wait` notices if that worker is lost."""
        return self._run(address, control, self.epoch, _Call(method, more))

    def _run(self, address: str, function: Callable[..., object], *more: object) -> Future:
        def run() -> object:
            return self.client.run(function, *more, workers=[address])[address]

        self._require_client()
        return in_thread(partial(_outcome, run, f"worker {self._names[address]}"))

    def _require_client(self) -> None:
        if self.client.status != "running":
            raise ResourceError("the Dask client is closed, or has lost its scheduler")


def _outcome(fetch: Callable[[], Value], who: str = "a worker") -> Value:
    try:
        return unwrapped(fetch())
    except (OSError, KilledWorker, CancelledError):
        raise WorkerLostError(f"{who} was lost") from None


def _fetched(submit: Callable[[], distributed.Future], is_slow: bool) -> Future:
    """A task's result, brought here as soon as there is one. Cancelling lets go of the task."""
    result: Future = Future()

    def fetch(task: distributed.Future) -> None:
        if not result.done():
            in_thread(partial(_outcome, task.result), result)

    def follow(task: distributed.Future) -> None:
        result.add_done_callback(lambda _: task.release())
        task.add_done_callback(fetch)

    def follow_sent(sent: Future[distributed.Future]) -> None:
        if sent.exception():
            in_thread(sent.result, result)
        else:
            follow(sent.result())

    if is_slow:
        in_thread(partial(_outcome, submit)).add_done_callback(follow_sent)
    else:
        follow(submit())
    return result
