"""Decompressed bytes, front to back. Truncated or corrupt input is always an error."""

import bz2
import io
import lzma
import mmap
import os
import select
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import IO, Any, Protocol

import numpy as np
from isal import isal_zlib
from xopen import xopen

from sbf_dask.errors import InputError
from sbf_dask.reads.text import PIECE_BYTES, StoredFile
from sbf_dask.threads import core_count

_GZIP_MAGIC = b"\x1f\x8b\x08"

# rapidgzip takes three times the processor time of one stream, and a moment to start.
_PARALLEL_CORES = 8
_PARALLEL_THREADS = 3
_PARALLEL_BYTES = 8 << 20


class Stream(Protocol):
    def read_into(self, buffer: np.ndarray) -> int:
        """Read some bytes, and say how many: 0 only at the end."""

    def stored_position(self) -> int: ...

    def close(self) -> None: ...


class _Unnamed(io.RawIOBase):
    """Hides a file's name, so that content decides the format, and never reads short."""

    def __init__(self, name: str, file: IO[Any]) -> None:
        self._name = name
        self._file = file
        self._rest = b""  # text can take more bytes than it has characters
        self.position = 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        view, filled = memoryview(buffer), 0
        while (room := len(view) - filled) and (data := self._rest or self._read(room)):
            data, self._rest = data[:room], data[room:]
            view[filled : filled + len(data)] = data
            filled += len(data)
        self.position += filled
        return filled

    def _read(self, size: int) -> bytes:
        try:
            while (data := self._file.read(size)) is None:  # a non-blocking pipe, empty for now
                select.select([self._file], [], [])
        except (OSError, ValueError) as error:
            raise InputError(f"{self._name}: cannot read it: {error}") from error
        return data.encode(errors="surrogateescape") if isinstance(data, str) else data


class SerialStream:
    """Any format that xopen knows. `file` stays open."""

    def __init__(self, name: str, file: IO[Any]) -> None:
        self._name = name
        self._stored = _Unnamed(name, file)
        self._buffered = io.BufferedReader(self._stored)
        with self._errors():
            self._plain: Any = xopen(self._buffered, "rb", threads=0)
        if isinstance(self._plain, bz2.BZ2File | lzma.LZMAFile):
            # These two take a damaged later stream for the end of the file.
            self._plain._buffer.raw._trailing_error = ()  # type: ignore[union-attr]

    def read_into(self, buffer: np.ndarray) -> int:
        with self._errors():
            data = self._plain.read(min(len(buffer), PIECE_BYTES))
        buffer[: len(data)] = np.frombuffer(data, np.uint8)  # `readinto` would copy under the GIL
        return len(data)

    def stored_position(self) -> int:
        return self._stored.position

    def close(self) -> None:
        self._plain.close()

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except (MemoryError, InputError):
            raise
        except Exception as error:  # each library has classes of its own
            raise InputError(
                f"{self._name}: truncated or damaged by byte {self._stored.position} ({error}); "
                "get a fresh copy of the file"
            ) from error


class ParallelGzipStream:
    """One gzip file on many cores.

    rapidgzip can stop short of a truncated file's end without a word, and refuses padding that
    gzip allows. So unless the file's last trailer proves that all was read, a serial stream goes
    over the file and has the last word.
    """

    def __init__(self, file: StoredFile, threads: int, serial: Callable[[], Stream]) -> None:
        import rapidgzip

        self._file = file
        self._parallel = rapidgzip.RapidgzipFile(file.path, parallelization=threads)
        self._open_serial = serial
        self._serial: Stream | None = None
        self._delivered = 0

    def read_into(self, buffer: np.ndarray) -> int:
        if self._serial is None:
            try:
                size = self._parallel.readinto(buffer.data)
                self._delivered += size
                if size or self._is_complete():
                    return size
            except (ValueError, RuntimeError, OSError, IndexError):
                pass
            self._serial = self._open_serial()
            scratch, left = np.empty(PIECE_BYTES, np.uint8), self._delivered
            while left:
                size = self._serial.read_into(scratch[:left])
                if not size:
                    raise InputError(f"{self._file.name}: damaged; get a fresh copy of the file")
                left -= size
        return self._serial.read_into(buffer)

    def stored_position(self) -> int:
        if self._serial is not None:
            return self._serial.stored_position()
        return self._parallel.tell_compressed() // 8

    def close(self) -> None:
        self._parallel.close()

    def _is_complete(self) -> bool:
        if self.stored_position() != self._file.size:
            return False
        with self._file.open() as raw, mmap.mmap(raw.fileno(), 0, prot=mmap.PROT_READ) as stored:
            if int.from_bytes(stored[-4:], "little") == self._delivered % (1 << 32) != 0:
                return True
            member = len(stored)
            while (member := stored.rfind(_GZIP_MAGIC, 1, member)) > 0:
                if _is_last_member(stored, member):
                    return True
        return False


def _is_last_member(stored: mmap.mmap, start: int) -> bool:
    """Whether a whole gzip member runs from `start` to the end."""
    member, step = isal_zlib.decompressobj(wbits=31), 1 << 16
    try:
        for at in range(start, len(stored), step):
            member.decompress(stored[at : at + step])
            if member.eof:
                return at + step >= len(stored) and not member.unused_data
    except isal_zlib.error:
        pass
    return False


@contextmanager
def open_stored(file: StoredFile, streams: int) -> Iterator[Stream]:
    """Read a regular file with its share of the cores, as one of `streams` being read at once."""
    threads = core_count() // streams
    with ExitStack() as stack:
        raw = stack.enter_context(file.open())
        is_gzip = os.pread(raw.fileno(), len(_GZIP_MAGIC), 0) == _GZIP_MAGIC
        stream: Stream
        if (
            is_gzip
            and core_count() >= _PARALLEL_CORES
            and threads >= _PARALLEL_THREADS
            and file.size >= _PARALLEL_BYTES
        ):
            stream = ParallelGzipStream(file, threads, lambda: SerialStream(file.name, raw))
        else:
            stream = SerialStream(file.name, raw)
        stack.callback(stream.close)
        yield stream
