"""What the chunker sees of an input, whether it can be read anywhere or only front to back."""

from typing import Protocol

import numpy as np

from sbf_dask.fastx.streams import Stream
from sbf_dask.fastx.text import MemoryText, Text

_SLACK_BYTES = 1 << 16


class Window(Protocol):
    """Offsets count decompressed bytes from the start of the input."""

    def view(self, start: int, stop: int) -> np.ndarray:
        """Shorter than asked only at the end of the input."""

    def take(self, start: int, stop: int) -> Text:
        """Hand out a chunk's text. Nothing before `stop` may be asked for afterwards."""

    def stored_position(self) -> int:
        """About how much of the stored file has been taken."""


class TextWindow:
    """Reads only what is looked at, and leaves each chunk for its task to read."""

    def __init__(self, text: Text, stored_size: int) -> None:
        self._text = text
        self._stored_size = stored_size
        self._taken = 0

    def view(self, start: int, stop: int) -> np.ndarray:
        size = self._text.size
        return self._text.slice(min(start, size), min(stop, size)).read()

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

    def view(self, start: int, stop: int) -> np.ndarray:
        needed = stop - self._first
        if needed > len(self._buffer) and not self._ended:
            grown = np.empty(needed + needed // 4 + _SLACK_BYTES, np.uint8)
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
