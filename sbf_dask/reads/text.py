"""Stretches of decompressed bytes that any process can read: in memory, in a file, in BGZF."""

import io
import os
import socket
import struct
from abc import ABC, abstractmethod
from array import array
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field
from typing import IO

import numpy as np
from isal import isal_zlib

from sbf_dask.errors import InputError, reading
from sbf_dask.system.threads import parallel_map
from sbf_dask.urls import is_url

PIECE_BYTES = 8 << 20  # what one thread reads at a time

Reader = Callable[[np.ndarray, int], None]  # fills a buffer from an offset; any thread may call it

# The size of a BGZF block's text; then the fixed start of the next block, and its size less one.
_BGZF_SEAM = struct.Struct("<I4s6x6sH")
_BGZF_SIGNATURE = (b"\x1f\x8b\x08\x04", b"\x06\x00BC\x02\x00")
_BGZF_BLOCK_LIMIT = 1 << 16
_SECOND_NS = 10**9


@dataclass(frozen=True)
class StoredFile:
    """A regular file as it was when a job began. Reading it again must give the same bytes."""

    name: str
    path: str
    size: int
    modified_ns: int
    host: str = field(default_factory=socket.gethostname, compare=False)  # that saw this time

    @property
    def is_remote(self) -> bool:
        return is_url(self.path)

    @property
    def as_given(self) -> str:
        """What opens it again. Show its `name` instead, since a URL may hold a token."""
        return self.path if self.is_remote else self.name

    @property
    def sends_ranges(self) -> bool:
        """Whether a part can be read without fetching all that comes before it."""
        return True

    def identity(self) -> list[str | int]:
        """For a later run to know it by. Unlike the modification time, ctime cannot be put back."""
        with self.open() as file:
            return [self.path, self.size, self.modified_ns, os.fstat(file.fileno()).st_ctime_ns]

    def open(self) -> io.FileIO:
        with reading(self.name):
            file = io.FileIO(self.path)
        if self._differs(file):
            file.close()
            raise self._changed()
        return file

    @contextmanager
    def held_open(self) -> Iterator[IO[bytes]]:
        """A file that was written to meanwhile is refused, and blamed for any damage found."""
        with self.open() as file:
            try:
                yield file
            except InputError as error:
                if self._differs(file):
                    raise self._changed() from error
                raise
            if self._differs(file):
                raise self._changed()

    def _differs(self, file: io.FileIO) -> bool:
        with reading(self.name):
            return not self._fits(os.fstat(file.fileno()))

    def _fits(self, status: os.stat_result) -> bool:
        return status.st_size == self.size and self._has_time(status.st_mtime_ns)

    def _has_time(self, modified_ns: int) -> bool:
        """Some mounts round a time, at worst to the second."""
        if modified_ns == self.modified_ns:
            return True
        times = (modified_ns, self.modified_ns)
        if self.host == socket.gethostname() and all(time % _SECOND_NS for time in times):
            return False
        return abs(modified_ns - self.modified_ns) < _SECOND_NS

    @contextmanager
    def reader(self, start: int = 0) -> Iterator[Reader]:
        """Its offsets count from `start`."""

        def read(buffer: np.ndarray, offset: int) -> None:
            with reading(self.name):
                if not _is_filled(buffer, file.fileno(), start + offset):
                    raise self._changed()

        with self.held_open() as file:
            yield read

    def read_into(self, buffer: np.ndarray, offset: int) -> None:
        """One read with the checks of `reader`, at less cost: there may be thousands of files."""
        with reading(self.name):
            descriptor = os.open(self.path, os.O_RDONLY)
            try:
                if not (
                    _is_filled(buffer, descriptor, offset) and self._fits(os.fstat(descriptor))
                ):
                    raise self._changed()
            finally:
                os.close(descriptor)

    def _changed(self) -> InputError:
        return InputError(f"{self.name}: the file changed while it was in use; run the job again")


def _is_filled(buffer: np.ndarray, descriptor: int, offset: int) -> bool:
    """False if the file ends first."""
    rest = buffer.data
    while rest and (size := os.preadv(descriptor, [rest], offset)):
        rest, offset = rest[size:], offset + size
    return not rest


def memory_reader(data: np.ndarray) -> Reader:
    return lambda buffer, at: np.copyto(buffer, data[at : at + len(buffer)])


class Text(ABC):
    @property
    @abstractmethod
    def size(self) -> int: ...

    @abstractmethod
    def reader(self) -> AbstractContextManager[Reader]: ...

    @abstractmethod
    def slice(self, start: int, stop: int) -> "Text": ...

    def read(self) -> np.ndarray:
        whole = np.empty(self.size, np.uint8)
        starts = range(0, self.size, PIECE_BYTES)
        with self.reader() as read:
            parallel_map(lambda at: read(whole[at : at + PIECE_BYTES], at), starts)
        return whole


@dataclass(frozen=True)
class MemoryText(Text):
    data: np.ndarray

    @property
    def size(self) -> int:
        return len(self.data)

    def reader(self) -> AbstractContextManager[Reader]:
        return nullcontext(memory_reader(self.data))

    def slice(self, start: int, stop: int) -> Text:
        return MemoryText(self.data[start:stop])

    def read(self) -> np.ndarray:
        return self.data


@dataclass(frozen=True)
class FileText(Text):
    file: StoredFile
    start: int
    stop: int

    @property
    def size(self) -> int:
        return self.stop - self.start

    def reader(self) -> AbstractContextManager[Reader]:
        return self.file.reader(self.start)

    def slice(self, start: int, stop: int) -> Text:
        return FileText(self.file, self.start + start, self.start + stop)


@dataclass(frozen=True)
class BgzfText(Text):
    """Bytes `start:stop` of the decompressed file.

    Block i is `stored[i]:stored[i + 1]` in the file and `plain[i]:plain[i + 1]` decompressed.
    """

    file: StoredFile
    stored: np.ndarray
    plain: np.ndarray
    start: int
    stop: int

    @classmethod
    def index(cls, file: StoredFile) -> "BgzfText | None":
        """None unless the file is BGZF blocks from end to end. Empty blocks may be anywhere."""
        with file.open() as raw, reading(file.name):
            return cls._index(file, raw.fileno())

    @classmethod
    def _index(cls, file: StoredFile, descriptor: int) -> "BgzfText | None":
        stored, plain, position, total = array("q", [0]), array("q", [0]), 0, 0
        unpack, whole = _BGZF_SEAM.unpack, _BGZF_SEAM.size
        seam = bytes(4) + os.pread(descriptor, whole - 4, 0)
        _, magic, extra, size = unpack(seam.ljust(whole, b"\0"))
        while len(seam) == whole:
            if (magic, extra) != _BGZF_SIGNATURE or size < 27:
                return None
            position, may_be_empty = position + size + 1, size == 27
            seam = os.pread(descriptor, whole, position - 4)
            plain_size, magic, extra, size = unpack(seam.ljust(whole, b"\0"))
            # No chunk would ever check a block that claims to be empty.
            if plain_size > _BGZF_BLOCK_LIMIT or not (plain_size or may_be_empty):
                return None
            stored.append(position)
            plain.append(total := total + plain_size)
        if position != file.size:
            return None
        return cls(file, np.array(stored), np.array(plain), 0, total)

    @property
    def size(self) -> int:
        return self.stop - self.start

    def reader(self) -> AbstractContextManager[Reader]:
        return nullcontext(self._inflate)

    def _inflate(self, buffer: np.ndarray, offset: int) -> None:
        part = self.slice(offset, offset + len(buffer))
        stored, plain = (part.stored - part.stored[0]).tolist(), (part.plain - part.start).tolist()
        blocks = np.empty(stored[-1], np.uint8)
        self.file.read_into(blocks, int(part.stored[0]))
        for i in range(len(stored) - 1):
            try:
                block = isal_zlib.decompress(
                    blocks[stored[i] : stored[i + 1]].data, wbits=31, bufsize=_BGZF_BLOCK_LIMIT + 1
                )
                if len(block) != plain[i + 1] - plain[i]:
                    raise isal_zlib.error("it has the wrong length")
            except isal_zlib.error as error:
                raise InputError(
                    f"{self.file.name}: the BGZF block at byte {part.stored[i]} is damaged "
                    f"({error}); get a fresh copy of the file"
                ) from None
            wanted = memoryview(block)[max(-plain[i], 0) : len(buffer) - plain[i]]
            buffer.data[max(plain[i], 0) : max(plain[i], 0) + len(wanted)] = wanted

    def slice(self, start: int, stop: int) -> "BgzfText":
        start, stop = self.start + start, self.start + stop
        first = int(np.searchsorted(self.plain, start, "right")) - 1
        blocks = slice(first, max(int(np.searchsorted(self.plain, stop)), first) + 1)
        return BgzfText(self.file, self.stored[blocks], self.plain[blocks], start, stop)
