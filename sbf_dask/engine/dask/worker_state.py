"""What one worker holds for one epoch: at most one table, and the runs of jobs on it.

An epoch is a key that is never used twice. Its owner lives as long as its actor, which Dask neither
spills nor makes again. So a restarted worker gives a clear error, never an empty range.
"""

import asyncio
import gc
import os
import socket
import threading
import weakref
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import psutil
from distributed import BaseActorFuture, Worker, get_worker

from sbf_dask.backends import foreign_pool_note, select_backend
from sbf_dask.backends.interface import Backend
from sbf_dask.engine.dask.internals import call_actor
from sbf_dask.engine.dask.layout import ShardLayout, WorkerInfo
from sbf_dask.engine.dask.peers import Failure, LinkTest, Peers
from sbf_dask.engine.resident import DeviceTable
from sbf_dask.engine.run import Context, Job, Result, Run, Value
from sbf_dask.errors import InputError, SbfError, WorkerLostError
from sbf_dask.reads.chunker import ChunkOptions
from sbf_dask.reads.inputs import Input
from sbf_dask.reads.text import StoredFile
from sbf_dask.staging import SLOTS
from sbf_dask.system.host import free_memory
from sbf_dask.system.threads import cores_limited, in_thread

_PAUSE_SHARE = 0.75  # Dask pauses a worker for good at 80% of its memory limit
_ORPHAN_SECONDS = 30.0

# By address and epoch, since the workers of a cluster may share a process.
OWNERS: dict[tuple[str, str], "WorkerState"] = {}

_SERVERS = ThreadPoolExecutor(SLOTS, thread_name_prefix="sbf-dask-serve")  # never wait for a peer


class HeldTable(DeviceTable, Protocol):
    def serve(self, request: Any) -> object:
        """Answer a peer's `Peers.ask`."""


MakeTable = Callable[[Backend, ShardLayout, Peers], HeldTable]


class Work(NamedTuple):
    """A job, and all that a worker needs to run it."""

    job: Job
    epochs: Sequence[str]  # of its tables
    streams: dict[int, Input]
    cutting: ChunkOptions
    files: Sequence[StoredFile] = ()
    workers: int = 1  # that have room for its chunks


class WorkerState:
    def __init__(self, worker: Worker, epoch: str) -> None:
        self.runs: dict[str, tuple[Run, Sequence[str]]] = {}  # each with the epochs that it uses
        self.worker_count = 1
        self._worker = worker
        self._epoch = epoch
        self._held: tuple[HeldTable, Peers] | None = None
        self._backend_name = "cpu"
        self._is_closed = False
        self._changed = threading.Condition()
        self._under_way: Counter[str] = Counter()  # calls for each run, and under "" for peers
        self._awaiting_peers: Counter[str] = Counter()
        self._finished: Counter[str] = Counter()
        self._limits = ExitStack()
        self.turns = threading.Semaphore(SLOTS)

    @property
    def held(self) -> tuple[HeldTable, Peers]:
        if self._is_closed or (held := self._held) is None:
            raise _lost(self._worker)
        return held

    def survey(self, backend_name: str, memory_limit: int | None, cores: int | None) -> WorkerInfo:
        """`memory_limit` is Dask's for this worker, and `cores` its share of a job's threads."""
        self._limits.enter_context(cores_limited(cores))
        self.turns = threading.Semaphore(min(cores or SLOTS, SLOTS))
        backend, limit = select_backend(backend_name), None
        self._backend_name, is_gpu = backend.name, backend.name == "gpu"
        if memory_limit and not is_gpu:
            limit = max(int(memory_limit * _PAUSE_SHARE) - psutil.Process().memory_info().rss, 0)
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        return WorkerInfo(
            address=self._worker.address,
            name=str(self._worker.name),
            backend=backend.name,
            host=f"{socket.gethostname()} {boot}",
            process=os.getpid(),
            free_bytes={backend.memory_name(): backend.free_bytes()} if is_gpu else free_memory(),
            limit_bytes=limit,
            note=foreign_pool_note(backend.name),
        )

    def hold(
        self,
        make: MakeTable,
        layout: ShardLayout,
        threads_per_block: int | None,
        deadline_seconds: float,
        shares_memory: bool,
    ) -> None:
        backend = select_backend(self._backend_name, layout.staging.cap_bytes, threads_per_block)
        index = [worker.address for worker in layout.workers].index(self._worker.address)
        send = partial(call_peer, self._worker, self._epoch, "serve")
        peers = Peers(layout.workers, index, backend, send, deadline_seconds, shares_memory)
        self._held = make(backend, layout, peers), peers

    def narrow(self, make: Callable[..., HeldTable], layout: ShardLayout) -> None:
        """Keep of a replica only what this worker owns. Runs on the replica would go stale."""
        table, peers = self.held
        self._held = make(table.backend, layout, peers, source=table), peers
        self._stop_runs()

    def on_table(self, action: Callable[..., Value], *arguments: object) -> Value:
        return action(self.held[0], *arguments)

    def check_files(self, files: Sequence[StoredFile]) -> None:
        for file in files:
            if not file.is_remote and not os.access(file.path, os.R_OK):
                raise InputError(
                    f"{file.name}: worker {self._worker.name} on {socket.gethostname()} cannot "
                    f"see {file.path}; use a file system that the workers share"
                )

    def start(self, key: str, work: Work) -> None:
        self.check_files(work.files)
        tables = [find_owner(self._worker, epoch).held[0] for epoch in work.epochs]
        backend = tables[0].backend if tables else select_backend(self._backend_name)
        run = Run(work.job, Context(backend, tables), work.streams, work.cutting)
        self.runs[key], self.worker_count = (run, work.epochs), work.workers

    def run(self, key: str) -> Run:
        if (found := self.runs.get(key)) is None:
            raise _lost(self._worker)
        return found[0]

    def execute(self, key: str, index: int, ticket: object) -> Result | None:
        """Run a chunk for another process."""
        with self.turns, self.counted(key):
            return self.run(key).execute(index, ticket, is_remote=True)

    def forward(self, address: str, call: "Call") -> BaseActorFuture:
        """Start a call on another worker's state of this epoch."""
        return call_peer(self._worker, self._epoch, "forward", address, call)

    def serve(self, request: object) -> object:
        with self.counted(""):
            table, peers = self.held
            if isinstance(request, LinkTest):
                peers.echo(request)
                return None
            return table.serve(request)

    def activity(self, key: str) -> tuple[int, int]:
        """How many tasks of a run work here, and how many have finished."""
        return self._under_way[key] - self._awaiting_peers[key], self._finished[key]

    def stop(self, key: str) -> None:
        """Let go of a run, once its tasks have left it."""
        if found := self.runs.pop(key, None):
            found[0].close()
        with self._changed:
            self._changed.wait_for(lambda: not self._under_way[key])
            del self._under_way[key], self._awaiting_peers[key], self._finished[key]

    def close(self) -> None:
        """End all use of the table, and of the peers' memory."""
        self._is_closed, held = True, self._held
        if held:
            held[1].is_closed = True  # which frees the tasks that wait for peers
        self._stop_runs()
        self.stop("")
        if held:
            held[1].unmap()

    def free(self) -> None:
        """Only after every owner's `close`: CUDA forbids freeing memory that a peer has mapped."""
        OWNERS.pop((self._worker.address, self._epoch), None)
        self._limits.close()
        if self._held:
            owners = [*map(weakref.ref, (*self._held, self._held[0].backend))]
            self._held = None
            if any(owner() is not None for owner in owners):
                gc.collect()  # the memory must be free before the next table is sized

    def abandon(self) -> None:
        """With no driver to say when the peers have closed, the mailboxes wait a while."""
        self.close()
        if self._held and (mailboxes := self._held[1].mailboxes):
            timer = threading.Timer(_ORPHAN_SECONDS, mailboxes.clear)
            timer.daemon = True
            timer.start()
        self.free()

    def _stop_runs(self) -> None:
        """A job with several tables runs under the first one's owner."""
        for (address, _), owner in list(OWNERS.items()):
            for key, epochs in [(key, epochs) for key, (_, epochs) in list(owner.runs.items())]:
                if owner is self or (address == self._worker.address and self._epoch in epochs):
                    owner.stop(key)

    @contextmanager
    def counted(self, key: str, awaits_peer: bool = False) -> Iterator[None]:
        """Count a call for a run. One that `awaits_peer` lies within another, which it excuses."""
        calls = self._awaiting_peers if awaits_peer else self._under_way
        with self._changed:
            calls[key] += 1
        try:
            yield
        finally:
            with self._changed:
                calls[key] -= 1
                self._finished[key] += 1
                self._changed.notify_all()


Call = Callable[[WorkerState], object]


class OwnerActor:
    """Dask drops it when its client lets go of it or dies. Other workers call it."""

    def __init__(self, epoch: str) -> None:
        self._worker, self._epoch = get_worker(), epoch
        owner = OWNERS[self._worker.address, epoch] = WorkerState(self._worker, epoch)
        weakref.finalize(self, in_thread, owner.abandon).atexit = False

    # Methods that are not `async` would all share one thread.
    async def serve(self, request: object) -> object:
        call = partial(on_owner, self._worker, self._epoch, lambda owner: owner.serve(request))
        return await asyncio.wrap_future(_SERVERS.submit(call))

    async def forward(self, call: Call) -> object:
        return await control(self._epoch, call, self._worker)


def actor_key(epoch: str, address: str) -> str:
    return f"sbf-dask-owner-{epoch}-{address}"


def call_peer(
    worker: Worker, epoch: str, method: str, address: str, argument: object
) -> BaseActorFuture:
    return call_actor(worker, OwnerActor, address, actor_key(epoch, address), method, argument)


def _lost(worker: Worker) -> WorkerLostError:
    return WorkerLostError(f"worker {worker.name} no longer holds its part of the job")


def find_owner(worker: Worker, epoch: str) -> WorkerState:
    if (owner := OWNERS.get((worker.address, epoch))) is None:
        raise _lost(worker)
    return owner


def on_owner(worker: Worker, epoch: str, call: Callable[[WorkerState], Value]) -> Value | Failure:
    """The result of `call`, or its `Failure`."""
    try:
        return call(find_owner(worker, epoch))
    except SbfError as error:
        # A traceback's frames would keep a dropped table's memory alive.
        error.__cause__ = error.__context__ = None
        return Failure(error.with_traceback(None))
    except MemoryError as error:
        return Failure(MemoryError(str(error)))


async def control(epoch: str, call: Call, dask_worker: Worker) -> object:
    """For `Client.run`, which does not wait for a free task thread."""
    return await asyncio.wrap_future(in_thread(partial(on_owner, dask_worker, epoch, call)))
