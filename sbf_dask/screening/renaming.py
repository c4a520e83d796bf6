"""Giving reads the titles NAME_1, NAME_2 and so on.

A read's number depends on how many were written before it, so this runs where the chunks meet: in
the driver. If the device is the driver's own, the records wait there. Those of workers come to
the host.
"""

from collections import deque
from collections.abc import Generator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing

from sbf_dask.backends import select_backend
from sbf_dask.backends.titles import Titles
from sbf_dask.engine.base import Engine
from sbf_dask.engine.cursor import Event
from sbf_dask.engine.local import LocalEngine
from sbf_dask.errors import InputError, shortages
from sbf_dask.screening.job import Screened
from sbf_dask.screening.selection import Encoded, Renames

Events = Generator[Event[Screened], None, None]

_THREADS = 2


class Renamer:
    """`names` are those of the samples, in the order of the engine's inputs."""

    def __init__(self, engine: Engine, names: Sequence[str]) -> None:
        self._backend = engine.backend if isinstance(engine, LocalEngine) else select_backend("cpu")
        self.renames: Renames = (
            "on the device" if isinstance(engine, LocalEngine) else "on the host"
        )
        self._names = names
        self._written = [0] * len(names)  # reads or pairs

    def passing(self, events: Events) -> Events:
        """The same events with finished pieces. A chunk is renamed while the last is written."""
        waiting: deque[tuple[Event[Screened], list[Future[Encoded]]]] = deque()
        with shortages(), closing(events), ThreadPoolExecutor(_THREADS, "sbf-dask-rename") as pool:
            for event in events:
                waiting.append((event, self._start(event, pool)))
                # An input's end is not held back: the next may be a pipe that waits for it.
                while len(waiting) > (event.result is not None):
                    yield _finished(*waiting.popleft())

    def _start(self, event: Event[Screened], pool: ThreadPoolExecutor) -> list[Future[Encoded]]:
        shares = event.result.encoded if event.result else []
        name, before = self._names[event.input], self._written[event.input]
        counts = (each.unnamed.count for each in shares if each.unnamed)
        self._written[event.input] += max(counts, default=0)
        futures = [pool.submit(self._renamed, each, name, before) for each in shares]
        shares.clear()  # so that the device's memory is free as soon as each is done
        return futures

    def _renamed(self, share: Encoded, name: str, before: int) -> Encoded:
        if not share.unnamed:
            return share
        (text, starts, stops, _), places, count, compression = share.unnamed
        prefix = name.replace(" ", "_").encode() + b"_"
        titles = Titles(prefix, before + 1, places, before + count, is_bam=bool(share.headers))
        with self._backend.slot():
            if (renamed := self._backend.rename(text, starts, stops, titles)) is None:
                raise InputError(
                    f"sample {name}: a BAM record has damaged tags, so it cannot be renamed; "
                    "get a fresh copy of the file"
                )
            return share._replace(pieces=self._backend.encode(*renamed, compression), unnamed=None)


def _finished(event: Event[Screened], futures: list[Future[Encoded]]) -> Event[Screened]:
    try:
        encoded = [future.result() for future in futures]
    except InputError as error:
        return Event(event.input, error=error)
    return event._replace(result=event.result._replace(encoded=encoded)) if event.result else event
