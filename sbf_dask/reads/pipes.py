"""Inputs that can be read only once, and whose writer may be waiting for us."""

import io
from collections.abc import Generator

from sbf_dask.reads.read_ahead import ReadAhead
from sbf_dask.reads.streams import Stored

_STEP_BYTES = 1 << 20


def open_pipe(name: str) -> io.FileIO:
    """Unbuffered, so that a read that is still waiting holds no lock when Python exits."""
    return io.FileIO(0, closefd=False) if name == "-" else io.FileIO(name)


class EagerPipe:
    """Takes up to `budget` bytes from a pipe before they are asked for.

    One program may write the pipes of both mates, and would stall for good if we stopped reading
    the one with the longer records before the other had given a whole chunk.
    """

    def __init__(self, pipe: Stored, budget: int) -> None:
        def steps() -> Generator[bytes, None, None]:
            yield from iter(lambda: pipe.read(_STEP_BYTES), b"")

        self._ahead = ReadAhead(steps(), len, budget, may_block=True)
        self._step = io.BytesIO()

    def read(self, size: int) -> bytes:
        if data := self._step.read(size):
            return data
        self._step = io.BytesIO(next(self._ahead, b""))
        return self._step.read(size)

    def close(self) -> None:
        self._ahead.close()
