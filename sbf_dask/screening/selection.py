"""Choosing records of a chunk, in the back end's memory. No text is copied until it is encoded."""

from typing import Any, NamedTuple

import numpy as np

from sbf_dask.backends.base import Array
from sbf_dask.backends.interface import Backend

_LINE_FEED = 10


class Encoded(NamedTuple):
    """One chunk's share of one output."""

    pieces: list[Any]
    is_unterminated: bool


class Spans(NamedTuple):
    """Record i is `text[starts[i]:stops[i]]`."""

    text: Array
    starts: Array
    stops: Array

    def take(self, rows: Array | slice) -> "Spans":
        return Spans(self.text, self.starts[rows], self.stops[rows])

    def is_unterminated(self, backend: Backend) -> bool:
        """Whether the last record came from the end of a file with no final line feed."""
        for stop in backend.download(self.stops[-1:]).tolist():
            return bool(backend.download(self.text[stop - 1 : stop])[0] != _LINE_FEED)
        return False

    def interleaved_with(self, mates: "Spans", backend: Backend) -> "Spans":
        ending = np.full(int(self.is_unterminated(backend)), _LINE_FEED, np.uint8)
        starts, stops = backend.xp.empty((2, 2 * len(self.starts)), np.int64)
        starts[0::2], starts[1::2] = self.starts, mates.starts + len(self.text) + len(ending)
        stops[0::2], stops[1::2] = self.stops, mates.stops + len(self.text) + len(ending)
        stops[-2:-1] += len(ending)
        return Spans(backend.join([self.text, backend.upload(ending), mates.text]), starts, stops)

    def encode(self, backend: Backend, compression: str | None) -> Encoded:
        if not len(self.starts):
            return Encoded([], False)
        return Encoded(backend.encode(*self, compression), self.is_unterminated(backend))
