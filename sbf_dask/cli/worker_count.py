"""How many of a machine's GPUs a command starts workers on, unless it is told.

A cluster takes seconds to start, and every worker loads the tables. So a command takes the fewest
workers that hold its tables, and more only if they should end it clearly sooner. The rates are
rounded from those of docs/performance.md. They choose a count, and never change a result.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from sbf_dask.reads.inputs import FastxInput, text_bytes
from sbf_dask.storage.atomic import Target, is_stream

_CLUSTER_SECONDS = 2.0
_HOST_BYTES_PER_SECOND = 25e9  # from the page cache to all the GPUs of a host
_PASS_BYTES_PER_SECOND = 10e9  # of text
_HELPER_SHARE, _MOST_GAIN = 0.6, 2.5  # a helper inflates its ranges again, behind the one reader
_STAGING_BYTES = 2 << 30
_CLEAR_GAIN = 1.1


class Piece(NamedTuple):
    """Work that one worker leads, such as a sample."""

    seconds: float  # on one GPU
    can_be_shared: bool


@dataclass(frozen=True)
class Demand:
    """What a command is about to do. With no `pieces`, further workers do not speed it up."""

    table_bytes: int = 0
    pieces: Sequence[Piece] = ()

    @classmethod
    def of_pass(
        cls, samples: Sequence[Sequence[FastxInput]], targets: Sequence[Target], table_bytes: int
    ) -> "Demand":
        if any(map(is_stream, targets)):  # the driver would carry it
            return cls(table_bytes)
        pieces = [
            Piece(text_bytes(files) / _PASS_BYTES_PER_SECOND, all(f.has_ranges for f in files))
            for files in samples
        ]
        return cls(table_bytes, pieces)

    @classmethod
    def of_files(cls, sources: Iterable[FastxInput], rate: float, table_bytes: int) -> "Demand":
        """For a job that takes `rate` bytes of text a second, and reads its files side by side."""
        pieces = [Piece(text_bytes([each]) / rate, each.form == "plain") for each in sources]
        return cls(table_bytes, pieces)

    def workers(self, gpus: int, room_bytes: Callable[[], int]) -> int:
        """`room_bytes` tells what one GPU has for the job. Asking takes a moment."""
        if gpus == 1:
            return 1
        times = {count: self._seconds(count) for count in range(1, gpus + 1)}
        repaid = min(count for count in times if times[count] <= _CLEAR_GAIN * min(times.values()))
        if repaid == gpus or not self.table_bytes:
            return repaid
        room = room_bytes()
        needed = math.ceil(self.table_bytes / max(room - min(_STAGING_BYTES, room // 4), 1))
        return min(max(repaid, needed), gpus)

    def _seconds(self, workers: int) -> float:
        gain = min(1 + _HELPER_SHARE * (workers - 1), _MOST_GAIN)
        alone = (piece.seconds / (gain if piece.can_be_shared else 1) for piece in self.pieces)
        work = max(sum(piece.seconds for piece in self.pieces) / workers, max(alone, default=0))
        start = _CLUSTER_SECONDS if workers > 1 else 0
        return start + workers * self.table_bytes / _HOST_BYTES_PER_SECOND + work
