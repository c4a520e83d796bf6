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


def results(events: Generator[Event[R], None, None]) -> Generator[tuple[int, R], None, None]:
    """Each result with its input's index, as they come. The first error is raised."""
    with closing(events):
        for event in events:
            if event.error:
                raise event.error
            if event.result is not None:
                yield event.input, event.result


def in_input_order(events: Generator[Event[R], None, None]) -> Generator[Event[R], None, None]:
    """Events that come before their input's turn wait in an unnamed file, not in memory."""
    early: dict[int, list[int]] = defaultdict(list)  # where each input's events are in the file
    spool: IO[bytes] | None = None
    turn = 0
    with closing(events), ExitStack() as stack:
        for event in events:
            if event.input != turn:
                with writing(tempfile.gettempdir()):
                    spool = spool or stack.enter_context(tempfile.TemporaryFile())
                    early[event.input].append(spool.seek(0, 2))
                    pickle.dump(event, spool, pickle.HIGHEST_PROTOCOL)
                    spool.flush()
                continue
            yield event
            turn += event.result is None
            while spool and turn in early:
                for offset in early.pop(turn):
                    spool.seek(offset)
                    event = pickle.load(spool)
                    yield event
                    turn += event.result is None
            if spool and not early:
                spool.truncate(0)
