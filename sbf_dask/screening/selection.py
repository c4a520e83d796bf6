"""Choosing records of a chunk, in the back end's memory. No text is copied until it is encoded."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from sbf_dask.backends.base import Array
from sbf_dask.backends.interface import Backend
from sbf_dask.reads.chunk import BamHeader, Chunk, Records

BAM = ".bam"  # in place of a compression
_LINE_FEED = 10


class Outlet(NamedTuple):
    """Where matched, or unmatched, reads go: to one file, or to one for each mate."""

    matched: bool
    compressions: tuple[str | None, ...]
    for_bam: tuple[str | None, ...]  # the same, if the input is BAM


class Unnamed(NamedTuple):
    """Of records that are yet to be renamed, and then compressed."""

    offsets: np.ndarray  # with one more for the end
    numbers: np.ndarray  # from 1, among the reads or pairs that the chunk writes anywhere


class Encoded(NamedTuple):
    """One chunk's share of one output."""

    pieces: list[Any]
    is_unterminated: bool
    headers: tuple[BamHeader, ...] = ()  # of the inputs, if the pieces are BAM
    unnamed: Unnamed | None = None


class Spans(NamedTuple):
    """Record i is `text[starts[i]:stops[i]]`."""

    text: Array
    starts: Array
    stops: Array
    is_text: bool = True

    def take(self, rows: Array | slice) -> "Spans":
        return self._replace(starts=self.starts[rows], stops=self.stops[rows])

    def is_unterminated(self, backend: Backend) -> bool:
        """Whether the last record came from the end of a file with no final line feed."""
        for stop in backend.download(self.stops[-1:]).tolist() if self.is_text else ():
            return bool(backend.download(self.text[stop - 1 : stop])[0] != _LINE_FEED)
        return False

    def interleaved_with(self, mates: "Spans", backend: Backend) -> "Spans":
        ending = np.full(int(self.is_unterminated(backend)), _LINE_FEED, np.uint8)
        starts, stops = backend.xp.empty((2, 2 * len(self.starts)), np.int64)
        starts[0::2], starts[1::2] = self.starts, mates.starts + len(self.text) + len(ending)
        stops[0::2], stops[1::2] = self.stops, mates.stops + len(self.text) + len(ending)
        stops[-2:-1] += len(ending)
        text = backend.join([self.text, backend.upload(ending), mates.text])
        return Spans(text, starts, stops, self.is_text)

    def encode(self, backend: Backend, compression: str | None) -> Encoded:
        if not len(self.starts):
            return Encoded([], False)
        pieces = backend.encode(self.text, self.starts, self.stops, compression)
        return Encoded(pieces, self.is_unterminated(backend))


@dataclass
class Selection:
    """A chunk of each of a sample's files, as it was loaded and parsed."""

    backend: Backend
    chunks: Sequence[Chunk]
    texts: Sequence[Array]
    sides: Sequence[Records]
    interleaved: bool

    @cached_property
    def stored(self) -> list[Spans]:
        """The records of BAM, as they were stored."""
        data = [self.backend.load(chunk.bam.data) for chunk in self.chunks if chunk.bam]
        found = zip(data, map(self.backend.find_bam_records, data), strict=True)
        return [Spans(each, offsets[:-1], offsets[1:], is_text=False) for each, offsets in found]

    def encode(self, outlets: Sequence[Outlet], matched: Array, renames: bool) -> list[Encoded]:
        """For each file of each outlet. `matched` has mates in alternate places."""
        backend, xp, step = self.backend, self.backend.xp, len(self.chunks) + self.interleaved
        headers = tuple(chunk.bam.header for chunk in self.chunks if chunk.bam)
        encoded = []
        for outlet in outlets:
            chosen = matched == int(outlet.matched)
            compressions = outlet.for_bam if headers else outlet.compressions
            is_split = len(compressions) >= step
            rows = xp.flatnonzero(chosen[::step] if is_split else chosen)
            for mate, compression in enumerate(compressions[:step]):
                spans = self.spans(compression == BAM, mate if is_split else None).take(rows)
                if renames:
                    # With both outlets every read is written, and with one only these are.
                    places = backend.download(rows) if len(outlets) > 1 else np.arange(len(rows))
                    offsets = np.cumsum(np.append(0, backend.download(spans.stops - spans.starts)))
                    unnamed = Unnamed(offsets, 1 + places // (1 if is_split else step))
                    done = spans.encode(backend, None)._replace(unnamed=unnamed)
                else:
                    done = spans.encode(backend, ".gz" if compression == BAM else compression)
                encoded.append(done._replace(headers=headers * (compression == BAM)))
        return encoded

    def spans(self, as_bam: bool, mate: int | None) -> Spans:
        """Of one mate of each pair, or of all records in their order."""
        parsed = zip(self.texts, self.sides, strict=True)
        files = (
            self.stored if as_bam else [Spans(t, each.offsets, each.stops) for t, each in parsed]
        )
        if len(files) == 2:
            return (
                files[0].interleaved_with(files[1], self.backend) if mate is None else files[mate]
            )
        return files[0].take(np.s_[mate::2]) if self.interleaved and mate is not None else files[0]
