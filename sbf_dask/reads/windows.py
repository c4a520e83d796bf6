"""What the chunker sees of an input, whether it can be read anywhere or only front to back."""

import weakref
from collections import deque
from functools import lru_cache
from typing import Protocol

import numpy as np

from sbf_dask.reads.streams import Stream
from sbf_dask.reads.text import MemoryText, Text

_SLACK_BYTES = 1 << 16
_SPARE_BUFFERS = 4


class Window(Protocol):
    """Offsets count decompressed bytes from the start of the input."""

    def view(self, start: int, stop: int) -> np.ndarray:
        """Shorter than asked only at the end of the input."""

    def take(self, start: int, stop: int) -> Text:
        """Hand out a chunk's text. Nothing before `stop` may be asked for afterwards."""

    def stored_position(self) -> int:
        """About how much of the stored file has been taken."""


def _read(text: Text, start: int, stop: int) -> np.ndarray:
    return text.slice(min(start, text.size), min(stop, text.size)).read()


class TextWindow:
    """Reads only what is looked at, and leaves each chunk for its task to read."""

    def __init__(self, text: Text, stored_size: int) -> None:
        self._text = text
        self._stored_size = stored_size
        self._taken = 0
        # The chunker looks several times at both ends of a chunk.
        self._near = lru_cache(4)(lambda first: _read(text, first, first + 2 * _SLACK_BYTES))

    def view(self, start: int, stop: int) -> np.ndarray:
        if stop - start > _SLACK_BYTES:
            return _read(self._text, start, stop)
        first = start - start % _SLACK_BYTES
        return self._near(first)[start - first : stop - first]

    def take(self, start: int, stop: int) -> Text:
        self._taken = min(stop, self._text.size)
        return self._text.slice(start, self._taken)

    def stored_position(self) -> int:
        return self._stored_size * self._taken // max(self._text.size, 1)


class StreamWindow:
    """Buffers a stream from the last cut on. Chunks keep the buffer that they were read into."""

    def __init__(self, stream: Stream) -> None:
        self._stream = stream
        self._buffer = np.empty(0, np.uint8)
        self._first = 0  # the offset of the buffer's start
        self._filled = 0
        self._ended = False
        self._spare: deque[np.ndarray] = deque(maxlen=_SPARE_BUFFERS)

    def view(self, start: int, stop: int) -> np.ndarray:
        needed = stop - self._first
        if needed > len(self._buffer) and not self._ended:
            grown = self._lend(needed + needed // 4 + _SLACK_BYTES)
            grown[: self._filled] = self._buffer[: self._filled]
            self._buffer = grown
        while self._filled < needed and not self._ended:
            size = self._stream.read_into(self._buffer[self._filled : needed + _SLACK_BYTES])
            self._filled += size
            self._ended = size == 0
        return self._buffer[start - self._first : min(needed, self._filled)]

    def take(self, start: int, stop: int) -> Text:
        text = self.view(start, stop)
        used = start - self._first + len(text)
        self._buffer = self._buffer[used:]
        self._first += used
        self._filled -= used
        return MemoryText(text)

    def stored_position(self) -> int:
        return self._stream.stored_position()

    def _lend(self, size: int) -> np.ndarray:
        """Memory that comes back once no chunk uses it: fresh pages cost more than filling them."""
        memory = self._spare.pop() if self._spare else None
        if memory is None or len(memory) < size:
            memory = np.empty(size + size // 8, np.uint8)
        lent = np.frombuffer(memory.data, np.uint8, size)  # its views keep it alive
        weakref.finalize(lent, self._spare.append, memory).atexit = False
        return lent
