"""From the events of inputs that overlap to results in input order."""

import pickle
import tempfile
from collections import defaultdict
from collections.abc import Generator
from contextlib import ExitStack, closing
from typing import IO

from sbf_dask.engine.cursor import Event
from sbf_dask.engine.run import R
from sbf_dask.errors import writing
from sbf_dask.staging import SLOTS


def results(events: Generator[Event[R], None, None]) -> Generator[tuple[int, R], None, None]:
    """Each result with its input's index, as they come. The first error is raised."""
    with closing(events):
        for event in events:
            if event.error:
                raise event.error
            if event.result is not None:
                yield event.input, event.result


def in_input_order(events: Generator[Event[R], None, None]) -> Generator[Event[R], None, None]:
    """A few results that come before their input's turn wait in memory, the rest in a file."""
    early: dict[int, list[Event[R] | int]] = defaultdict(list)  # each, or its place in the file
    spool: IO[bytes] | None = None
    turn = held = 0
    with closing(events), ExitStack() as stack:
        for event in events:
            if event.input == turn:
                yield event
                turn += event.result is None
            elif event.result is None or held < SLOTS:
                early[event.input].append(event)
                held += event.result is not None
            else:
                with writing(tempfile.gettempdir()):
                    spool = spool or stack.enter_context(tempfile.TemporaryFile())
                    early[event.input].append(spool.seek(0, 2))
                    pickle.dump(event, spool, pickle.HIGHEST_PROTOCOL)
                    spool.flush()
            while turn in early:
                for waiting in early.pop(turn):
                    if isinstance(waiting, int):
                        assert spool
                        spool.seek(waiting)
                        event = pickle.load(spool)
                    else:
                        event, held = waiting, held - (waiting.result is not None)
                    yield event
                    turn += event.result is None
            if spool and not early and spool.tell():
                spool.truncate(spool.seek(0))
