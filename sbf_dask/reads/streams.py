"""Decompressed bytes, front to back. Truncated or corrupt input is always an error."""

import bz2
import io
import os
import re
import select
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from typing import IO, TYPE_CHECKING, NamedTuple, Protocol

import numpy as np
from isal import isal_zlib
from xopen import xopen

from sbf_dask.errors import InputError, SbfError, shortage, shortages
from sbf_dask.reads.codecs import zstd
from sbf_dask.reads.pipes import Pipe
from sbf_dask.reads.restarts import RestartPoint
from sbf_dask.reads.text import PIECE_BYTES, StoredFile
from sbf_dask.reads.xz_razf import HEAD_BYTES, XZ_MAGIC, is_razf, razf_texts, xz_texts
from sbf_dask.system.threads import core_count

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

USUAL_RATIO = 4  # of text to what is stored

_GZIP_MAGIC = b"\x1f\x8b\x08"
_TAIL_BYTES = 32
_SKIPPABLE_FRAME = re.compile(rb"[\x50-\x5f]\x2a\x4d\x18")  # RFC 8878, 3.1.2; pzstd starts so

# rapidgzip takes three times the processor time of one stream, and a moment to start. With fewer
# threads than this, probing needs the cores more.
_PARALLEL_THREADS = 12
_PARALLEL_BYTES = 8 << 20
_PARALLEL_RATIO = 32


class Stream(Protocol):
    is_compressed: bool

    def read(self, size: int) -> np.ndarray:
        """Up to `size` bytes: none only at the end."""

    def stored_position(self) -> int: ...

    def close(self) -> None: ...


class Piece(NamedTuple):
    """The next stretch of an input's text, in a back end's memory."""

    data: np.ndarray
    stored_position: int  # about how much of the input, as stored, has been used up to its end
    is_host_decoded: bool = False  # it was compressed, and the host decompressed it
    restarts: Mapping[int, RestartPoint] = {}  # by their offsets from its start


class RawInput(io.RawIOBase):
    """An open input as it is stored. It never reads short, and has no name to imply a format.

    `file` is set for a regular file, which is one of `streams` being read at once on this host.
    While `wants_restarts` says so, the pieces of a gzip file come with restart points.
    """

    def __init__(
        self,
        label: str,
        raw: IO[bytes] | Pipe,
        file: StoredFile | None = None,
        streams: int = 1,
        wants_restarts: Callable[[], bool] | None = None,
    ) -> None:
        self.label = label
        self.file = file
        self.streams = streams
        self.wants_restarts = wants_restarts
        self.position = 0
        self.tail = b""  # the last bytes that were read
        self._raw = raw
        self._rest = b""  # read, and not yet handed on

    def readable(self) -> bool:
        return True

    def head(self) -> bytes:
        """Enough to tell the compression by. Ask before reading."""
        while len(self._rest) < HEAD_BYTES and (data := self._read(HEAD_BYTES)):
            self._rest += data
        return self._rest

    def is_gzip(self) -> bool:
        """With nothing but gzip members in it. Ask before reading."""
        return self.head().startswith(_GZIP_MAGIC) and not is_razf(self.head())

    def readinto(self, buffer: "WriteableBuffer | np.ndarray") -> int:
        view, filled = memoryview(buffer), 0  # type: ignore[arg-type]
        while (room := len(view) - filled) and (data := self._rest or self._read(room)):
            data, self._rest = data[:room], data[room:]
            view[filled : filled + len(data)] = data
            filled += len(data)
        self.position += filled
        self.tail = (self.tail + bytes(view[:filled][-_TAIL_BYTES:]))[-_TAIL_BYTES:]
        return filled

    def _read(self, size: int) -> bytes:
        """Text can take more bytes than it has characters, so this may give more than `size`."""
        try:
            while (data := self._raw.read(size)) is None:  # a non-blocking pipe, empty for now
                select.select([self._raw], [], [])
        except (OSError, ValueError) as error:
            found = shortage(error)
            raise found or InputError(f"{self.label}: cannot read it: {error}") from error
        return data.encode(errors="surrogateescape") if isinstance(data, str) else data


def damaged(name: str, position: int, detail: object) -> InputError:
    return InputError(
        f"{name}: truncated or damaged by byte {position} ({detail}); get a fresh copy of the file"
    )


class _Texts:
    """A file that gives what an iterator does."""

    def __init__(self, texts: Generator[bytes, None, None]) -> None:
        self.close = texts.close
        self._texts = texts
        self._current = io.BytesIO()

    def read(self, size: int) -> bytes:
        if text := self._current.read(size):
            return text
        self._current = io.BytesIO(next(self._texts, b""))
        return self._current.read(size)


def _decompressing(head: bytes, file: IO[bytes]) -> IO[bytes] | zstd.ZstdFile | _Texts:
    if head.startswith(XZ_MAGIC):
        return _Texts(xz_texts(file))
    if is_razf(head):
        return _Texts(razf_texts(file))
    if _SKIPPABLE_FRAME.match(head):
        return zstd.ZstdFile(file)
    plain = xopen(file, "rb", threads=0)
    if isinstance(plain, bz2.BZ2File):
        # It would take a damaged later stream for the end of the file.
        plain._buffer.raw._trailing_error = ()  # type: ignore[attr-defined]
    return plain


class SerialStream:
    """Plain text, or any compression that we read, on one core."""

    def __init__(self, stored: RawInput) -> None:
        self._stored = stored
        head, buffered = stored.head(), io.BufferedReader(stored)
        with self._errors():
            self._plain = _decompressing(head, buffered)
        self.is_compressed = self._plain is not buffered

    def read(self, size: int) -> np.ndarray:
        with self._errors():
            return np.frombuffer(self._plain.read(size), np.uint8)

    def stored_position(self) -> int:
        return self._stored.position

    def close(self) -> None:
        self._plain.close()

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            with shortages():
                yield
        except SbfError:
            raise
        except Exception as error:  # each library has classes of its own
            raise damaged(self._stored.label, self._stored.position, error) from error


class ParallelGzipStream:
    """One gzip file on many cores.

    rapidgzip can stop short of a truncated file's end without a word, and refuses padding that
    gzip allows. So unless the file's last trailer proves that all was read, a serial stream goes
    over the file and has the last word.
    """

    is_compressed = True

    def __init__(self, file: StoredFile, threads: int, serial: Callable[[], Stream]) -> None:
        import rapidgzip

        self._file = file
        self._parallel = rapidgzip.RapidgzipFile(file.path, parallelization=threads)
        self._open_serial = serial
        self._serial: Stream | None = None
        self._delivered = 0

    def read(self, size: int) -> np.ndarray:
        if self._serial is None:
            try:
                buffer = np.empty(size, np.uint8)
                filled = self._parallel.readinto(buffer.data)
                self._delivered += filled
                if filled or self._is_complete():
                    return buffer[:filled]
            except (ValueError, RuntimeError, OSError, IndexError):
                pass
            self._serial, left = self._open_serial(), self._delivered
            while left:
                skipped = len(self._serial.read(min(left, PIECE_BYTES)))
                if not skipped:
                    raise InputError(f"{self._file.name}: damaged; get a fresh copy of the file")
                left -= skipped
        return self._serial.read(size)

    def stored_position(self) -> int:
        if self._serial is not None:
            return self._serial.stored_position()
        return self._parallel.tell_compressed() // 8

    def close(self) -> None:
        self._parallel.close()

    def _is_complete(self) -> bool:
        if self.stored_position() != self._file.size:
            return False
        with self._file.held_open() as raw:
            size = self._file.size
            last_length = int.from_bytes(os.pread(raw.fileno(), 4, size - 4), "little")
            if last_length == self._delivered % (1 << 32) != 0:
                return True
            for start in reversed(range(1, size, PIECE_BYTES)):
                stored = os.pread(raw.fileno(), PIECE_BYTES + len(_GZIP_MAGIC) - 1, start)
                member = len(stored)
                while (member := stored.rfind(_GZIP_MAGIC, 0, member)) >= 0:
                    if _is_last_member(raw, start + member):
                        return True
        return False


def _is_last_member(raw: IO[bytes], start: int) -> bool:
    """Whether a whole gzip member runs from `start` to the end."""
    member = isal_zlib.decompressobj(wbits=31)
    raw.seek(start)
    with suppress(isal_zlib.error):
        while not member.eof and (stored := raw.read(1 << 14)):
            member.decompress(stored)
    return member.eof and not member.unused_data and not raw.read(1)


def _is_very_compressible(file: StoredFile) -> bool:
    """rapidgzip holds megabytes of the file for each thread, whatever they inflate to."""
    head, most = np.empty(min(file.size, 1 << 16), np.uint8), _PARALLEL_RATIO << 16
    file.read_into(head, 0)
    with suppress(isal_zlib.error):
        return len(isal_zlib.decompressobj(wbits=31).decompress(head.data, most)) == most
    return False


def inflating_threads(stored: RawInput) -> int:
    """Return how many cores should share this input, which is one unless it is large gzip."""
    threads, file = core_count() // stored.streams, stored.file
    if not file or file.size < _PARALLEL_BYTES or threads < _PARALLEL_THREADS:
        return 1
    return threads if stored.is_gzip() and not _is_very_compressible(file) else 1


def decode_on_host(stored: RawInput, piece_bytes: int) -> Generator[Piece, None, None]:
    stream: Stream
    if stored.file and (threads := inflating_threads(stored)) > 1:
        stream = ParallelGzipStream(stored.file, threads, lambda: SerialStream(stored))
    else:
        stream = SerialStream(stored)
    with closing(stream):
        while len(data := stream.read(min(piece_bytes, PIECE_BYTES))):
            yield Piece(data, stream.stored_position(), stream.is_compressed)
