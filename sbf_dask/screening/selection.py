"""Cutting chosen records out of a chunk's text and compressing them, on all cores."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numba import njit

from sbf_dask.reads.chunk import Format
from sbf_dask.reads.parser import gather, is_space
from sbf_dask.storage.compression import compress
from sbf_dask.threads import parallel_map

_PIECE_BYTES = 2 << 20  # stays in a core's cache between being gathered and being compressed
_LINE_FEED = 10


class Spans(NamedTuple):
    """Record i is `text[starts[i]:stops[i]]`."""

    text: np.ndarray
    starts: np.ndarray
    stops: np.ndarray

    @classmethod
    def of(
        cls, text: np.ndarray, kind: Format, offsets: np.ndarray, lengths: np.ndarray
    ) -> "Spans":
        stops = np.append(offsets[1:], len(text))[: len(offsets)]
        if kind == "fastq":
            _drop_blank_lines(text, stops, lengths)
        return cls(text, offsets, stops)

    def take(self, chosen: np.ndarray | slice) -> "Spans":
        return Spans(self.text, self.starts[chosen], self.stops[chosen])

    def is_unterminated(self) -> bool:
        """Whether the last record came from the end of a file with no final line feed."""
        return len(self.stops) > 0 and bool(self.text[self.stops[-1] - 1] != _LINE_FEED)

    def interleaved_with(self, mates: "Spans") -> "Spans":
        ending = np.full(int(self.is_unterminated()), _LINE_FEED, np.uint8)
        shift = len(self.text) + len(ending)
        stops = self.stops.copy()
        stops[-1:] += len(ending)
        return Spans(
            np.concatenate([self.text, ending, mates.text]),
            np.column_stack([self.starts, mates.starts + shift]).ravel(),
            np.column_stack([stops, mates.stops + shift]).ravel(),
        )


class Encoded(NamedTuple):
    """One chunk's share of one output."""

    pieces: list[Any]
    is_unterminated: bool


def encode(selections: Sequence[tuple[Spans, str | None]]) -> list[Encoded]:
    """The bytes of each selection of records, in its compression."""
    work = [
        (number, piece, compression)
        for number, (spans, compression) in enumerate(selections)
        for piece in _pieces(spans)
    ]
    encoded = [Encoded([], spans.is_unterminated()) for spans, _ in selections]
    done = parallel_map(lambda item: compress(_joined(*item[1]).data, item[2]), work)
    for (number, _, _), piece in zip(work, done, strict=True):
        encoded[number].pieces.append(np.frombuffer(piece, np.uint8))
    return encoded


def _pieces(spans: Spans) -> list[Spans]:
    bounds = _piece_bounds(spans.starts, spans.stops, _PIECE_BYTES).tolist()
    return [spans.take(slice(first, stop)) for first, stop in pairwise(bounds)]


@njit(nogil=True, cache=True)
def _piece_bounds(starts: np.ndarray, stops: np.ndarray, piece_bytes: int) -> np.ndarray:
    """0, then the record before which each piece stops."""
    bounds, size = [0], 0
    for record in range(len(starts)):
        size += stops[record] - starts[record]
        if size >= piece_bytes or record == len(starts) - 1:
            bounds.append(record + 1)
            size = 0
    return np.array(bounds)


@njit(nogil=True, cache=True)
def _joined(text: np.ndarray, starts: np.ndarray, stops: np.ndarray) -> np.ndarray:
    sizes = stops - starts
    ends = np.cumsum(sizes)
    return gather(text, starts, sizes, ends - sizes, ends[-1])


@njit(nogil=True, cache=True)
def _drop_blank_lines(text: np.ndarray, stops: np.ndarray, lengths: np.ndarray) -> None:
    """Blank lines between FASTQ records belong to neither, and may fall in either's chunk."""
    for record in range(len(stops)):
        stop = stops[record]
        while stop > 0 and is_space(text[stop - 1]):
            stop -= 1
        line_feeds = 1 if lengths[record] else 2  # an empty read's quality line is blank
        while line_feeds and stop < stops[record]:
            line_feeds -= text[stop] == _LINE_FEED
            stop += 1
        stops[record] = stop
