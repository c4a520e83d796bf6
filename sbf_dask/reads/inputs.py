"""The inputs of a job: paths, standard input and open files, told apart by how they can be read."""

import io
import os
import stat
from collections.abc import Generator, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from enum import Enum
from typing import IO, Any, Protocol

import numpy as np

from sbf_dask.errors import InputError, UsageError, reading
from sbf_dask.reads.chunk import Chunk
from sbf_dask.reads.chunker import Cutting, cut_chunks
from sbf_dask.reads.sniffing import BYTE_ORDER_MARK
from sbf_dask.reads.streams import SerialStream, open_stored
from sbf_dask.reads.text import BgzfText, FileText, StoredFile, Text
from sbf_dask.reads.windows import StreamWindow, TextWindow, Window

Source = str | os.PathLike[str] | IO[Any]
Sources = Source | Iterable["Source | FastxInput"]


class Access(Enum):
    RANDOM = "the driver plans its chunks, and any worker reads them"
    STREAM = "one worker reads it front to back; another could do so again"
    MEMORY = "the driver holds it, and sends each chunk to a worker"
    ONCE = "only the process that was given it can read it, and only once"


class Input(Protocol):
    """Anything that a job can be mapped over. It must be picklable if it is a STREAM."""

    @property
    def access(self) -> Access: ...

    @property
    def files(self) -> tuple[StoredFile, ...]:
        """What the workers must be able to read."""

    def chunks(self, cutting: Cutting) -> Generator[Any, None, None]: ...


@dataclass(frozen=True)
class FastxInput:
    """One FASTA or FASTQ input. `text` is set if it can be read anywhere, as plain or BGZF."""

    name: str
    file: StoredFile | None = None
    text: Text | None = None
    stream: IO[Any] | None = None

    @classmethod
    def of(cls, source: Source) -> "FastxInput":
        """Check that a source is there. A pipe is not opened yet, and none of it is read."""
        if hasattr(source, "read"):
            name = getattr(source, "name", None)
            return cls(name if isinstance(name, str) else "<stream>", stream=source)  # type: ignore[arg-type]
        if not isinstance(source, str | os.PathLike):
            raise UsageError(f"expected a path or an open file, found {type(source).__name__}")
        name = os.fspath(source)
        if name == "-":
            return cls(name)
        with reading(name):
            mode = os.stat(name).st_mode
        if stat.S_ISDIR(mode):
            raise InputError(f"{name}: this is a folder; name the files in it")
        if not stat.S_ISREG(mode) or not os.path.exists(os.path.realpath(name)):
            return cls(name)
        file = StoredFile.at(name)
        head = np.empty(min(file.size, 64), np.uint8)
        file.read_into(head, 0)
        if head.tobytes().removeprefix(BYTE_ORDER_MARK).lstrip()[:1] in (b">", b"@", b""):
            return cls(name, file, FileText(file, 0, file.size))
        return cls(name, file, BgzfText.index(file))

    @property
    def access(self) -> Access:
        if self.file is None:
            return Access.ONCE
        return Access.STREAM if self.text is None else Access.RANDOM

    @property
    def files(self) -> tuple[StoredFile, ...]:
        return () if self.file is None else (self.file,)

    @contextmanager
    def window(self, streams: int = 1) -> Iterator[Window]:
        with ExitStack() as stack:
            if self.file is None:
                with reading(self.name):
                    raw = self.stream or stack.enter_context(self._open_pipe())
                yield StreamWindow(stack.enter_context(closing(SerialStream(self.name, raw))))
            elif self.text is None:
                yield StreamWindow(stack.enter_context(open_stored(self.file, streams)))
            else:
                yield TextWindow(self.text, self.file.size)

    def _open_pipe(self) -> io.FileIO:
        # Unbuffered, so that a read that is still waiting holds no lock when Python exits.
        return io.FileIO(0, closefd=False) if self.name == "-" else io.FileIO(self.name)

    def chunks(self, cutting: Cutting) -> Generator[Chunk, None, None]:
        size = cutting.stream_chunk_bytes if self.text is None else cutting.chunk_bytes
        with self.window(cutting.streams) as window:
            yield from cut_chunks(self.name, window, cutting, size)


def fastx_inputs(sources: Sources) -> list[FastxInput]:
    """One source or several, all checked before any is read."""
    is_one = isinstance(sources, str | bytes | os.PathLike) or hasattr(sources, "read")
    many: Any = [sources] if is_one or not isinstance(sources, Iterable) else sources
    inputs = [each if isinstance(each, FastxInput) else FastxInput.of(each) for each in many]
    if not inputs:
        raise UsageError("no input was given")
    once = [each.stream or each.name for each in inputs if each.access is Access.ONCE]
    if len(set(once)) < len(once):
        raise UsageError("a pipe or stream is named twice, and can be read only once")
    return inputs
