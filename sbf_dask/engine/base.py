"""The driver's loop: a bounded window of chunks in flight, and results in each input's order."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, closing
from dataclasses import replace
from itertools import count

from sbf_dask.backends.interface import Backend
from sbf_dask.engine.cursor import Cursor, Event, Executor, Position
from sbf_dask.engine.flows import Consumer, Flow
from sbf_dask.engine.host_work import report_input
from sbf_dask.engine.recovery import recovering
from sbf_dask.engine.run import C, Job, R, Value
from sbf_dask.errors import InputError, UsageError, WorkerLostError, shortages
from sbf_dask.reads.chunker import ChunkOptions
from sbf_dask.reads.inputs import Access, Input
from sbf_dask.reads.streams import USUAL_RATIO
from sbf_dask.staging import SLOTS, ChunkMemory
from sbf_dask.storage.atomic import Target
from sbf_dask.system.interrupts import check_interrupt

Progress = Callable[[int], None]  # told how many more input bytes are done

_CHUNKS_PER_DEVICE = 2 * SLOTS
_LARGE_STREAMS_PER_GPU = 2  # so that one's start hides behind the other's end


def check_progress(progress: object) -> None:
    if not (progress is None or callable(progress)):
        raise UsageError(f"progress is {progress!r}; use a function of the bytes done")


class Engine(ABC):
    """Maps jobs over inputs, on the devices of zero or more tables."""

    backend_name: str
    staging: ChunkMemory
    recovers = False  # whether a job can go on after the loss of a worker
    is_remote = False  # whether results are made for the way from another process

    @property
    @abstractmethod
    def devices(self) -> int: ...

    @property
    @abstractmethod
    def backend(self) -> Backend:
        """The back end of this process, for work on results."""

    @abstractmethod
    def room(self) -> tuple[int, str]:
        """The bytes that every device has free, and "gpu" if any of them is one."""

    @abstractmethod
    def check_folder(self, output: Target) -> None:
        """Refuse an output in a folder that some device's process does not see."""

    @abstractmethod
    def runs_with(self, other: "Engine") -> bool:
        """Whether the two use the same devices."""

    @abstractmethod
    def _executor(
        self, job: Job, inputs: Sequence[Input], cutting: ChunkOptions
    ) -> AbstractContextManager[Executor]: ...

    def _for_driver(self, cutting: ChunkOptions) -> ChunkOptions:
        """How this process cuts what it reads itself."""
        return cutting

    @abstractmethod
    def _spare_bytes(self) -> int:
        """The memory that every device could give to larger chunks now."""

    def enlarge_chunks(self) -> None:
        """Double a GPU's chunks, unless the user has bounded them or memory is short.

        Python then makes half as many calls, but the job's first chunks take longer.
        """
        doubled = ChunkMemory(is_doubled=True)
        is_default = self.backend_name == "gpu" and self.staging == ChunkMemory()
        if is_default and doubled.reserve_bytes("gpu") <= self._spare_bytes():
            self.staging = doubled

    def cutting(self, k: int | None = None, symbol_width: int = 1) -> ChunkOptions:
        """With no `k`, every record stays whole."""
        staging, name = self.staging, self.backend_name
        chunk_bytes = staging.chunk_bytes(name) if k else staging.whole_record_chunk_bytes(name)
        sizes = chunk_bytes, staging.stream_chunk_bytes(name)
        return ChunkOptions(*sizes, k, symbol_width, record_bytes=staging.record_bytes)

    def map(
        self,
        job: Job[C, R],
        inputs: Sequence[Input[C]],
        cutting: ChunkOptions,
        progress: Progress | None = None,
        resume: Mapping[int, Position] | None = None,
    ) -> Generator[Event[R], None, None]:
        """Inputs overlap, and each one's events come in order. Close it if you stop early."""
        check_progress(progress)
        streams = [source for source in inputs if source.access is Access.STREAM]
        at_once = self._inputs_at_once(streams, cutting)
        cutting = replace(cutting, streams=max(min(-(-len(streams) // self.devices), at_once), 1))
        waiting: deque[Cursor[R]] = deque(
            Cursor(index, source, self._for_driver(cutting), (resume or {}).get(index, Position()))
            for index, source in enumerate(inputs)
        )
        active: list[Cursor[R]] = []
        numbers = count(1)

        def next_event() -> Event[R]:
            executor.start()
            while True:
                check_interrupt()
                self._top_up(executor, waiting, active, at_once)
                # Only streams report side by side. Other inputs take turns, in their order.
                first = next((cursor for cursor in active if not cursor.is_stream), None)
                heard = [cursor for cursor in active if cursor.is_stream or cursor is first]
                if ready := [cursor for cursor in heard if cursor.has_event()]:
                    break
                executor.wait([future for cursor in heard for future in cursor.awaited()])
            cursor = min(ready, key=lambda each: each.heard_at)
            event, cursor.heard_at = cursor.next_event(), next(numbers)
            if event.result is None:
                active.remove(cursor)
                if not event.error:
                    report_input(self.backend_name, inputs[cursor.index].files, *cursor.done)
            return event

        def restore(lost: WorkerLostError) -> None:
            executor.restore(lost)
            for cursor in active:
                cursor.resubmit(executor)

        with shortages(), self._executor(job, inputs, cutting) as executor:
            while waiting or active:
                event = recovering(next_event, restore) if self.recovers else next_event()
                if progress and event.result is not None:
                    progress(event.result.extent.input_bytes)
                yield event

    def consume(
        self,
        job: Job[C, R],
        flows: Sequence[Flow[C, R, Value]],
        cutting: ChunkOptions,
        progress: Progress | None = None,
    ) -> Generator[tuple[int, Value | InputError], None, None]:
        """Give each flow's results to its consumer, and yield what that makes of them.

        A flow with bad input ends with its error, and the others go on.
        """
        consumers: dict[int, Consumer[R, Value] | None] = {}  # None once it has ended

        def consumer_of(index: int) -> Consumer[R, Value] | None:
            if index not in consumers:
                consumers[index] = flows[index].consumer(lambda: self.backend)
            return consumers[index]

        def close(index: int) -> None:
            consumer, consumers[index] = consumers[index], None
            if consumer:
                consumer.close()

        with ExitStack() as stack:
            stack.callback(lambda: [*map(close, consumers)])
            if flows:
                consumer_of(0)  # the reader of an output's pipe may want it before it sends reads
            events = self.map(job, [flow.source for flow in flows], cutting, progress)
            for index, result, error in stack.enter_context(closing(events)):
                if (consumer := consumer_of(index)) is None:
                    continue
                end: Value | InputError
                try:
                    if result is not None:
                        consumer.add(result)
                        continue
                    end = error or consumer.finish()
                except InputError as failure:
                    end = failure
                close(index)
                yield index, end

    def _inputs_at_once(self, streams: Sequence[Input], cutting: ChunkOptions) -> int:
        """Streams share a device's memory for inflating, and a GPU is slow on small batches."""
        stored = sum(file.size for source in streams for file in source.files)
        are_large = stored > len(streams) * cutting.chunk_bytes // USUAL_RATIO
        return _LARGE_STREAMS_PER_GPU if self.backend_name == "gpu" and are_large else SLOTS

    def _top_up(
        self, executor: Executor, waiting: deque[Cursor[R]], active: list[Cursor[R]], at_once: int
    ) -> None:
        """Give each input its share of the window, and open more inputs while there is room."""
        devices = self.devices
        window = _CHUNKS_PER_DEVICE * devices
        while True:
            indices = tuple(cursor.index for cursor in active)
            for cursor in active:
                # One device reads a stream, so a deeper queue would only wait there.
                most = _CHUNKS_PER_DEVICE if cursor.is_stream else window
                cursor.top_up(executor, max(min(window // len(active), most), 2), indices)
            # Streams overlap with all others. Any other input keeps the devices busy alone, and
            # whoever writes a pipe may be waiting for the one before it to be read.
            is_busy = any(not (cursor.is_stream or cursor.is_issued) for cursor in active)
            if not waiting or is_busy or len(active) >= at_once * devices:
                return
            active.append(waiting.popleft())
