"""The inputs of a job: paths, standard input and open files, told apart by how they can be read."""

import os
import re
import stat
from collections.abc import Generator, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager, nullcontext, suppress
from dataclasses import dataclass, field, replace
from enum import Enum
from functools import cached_property, partial
from typing import Protocol, TypeVar, cast

import numpy as np
from zlib_ng import zlib_ng

from sbf_dask.errors import InputError, UsageError, glancing, reading
from sbf_dask.reads import bam
from sbf_dask.reads.aligned import header_of
from sbf_dask.reads.chunk import BamHeader, Chunk, Format
from sbf_dask.reads.chunker import ChunkOptions, cut_chunks
from sbf_dask.reads.codecs import ending
from sbf_dask.reads.folders import RealPaths, files_of, stands_for_files
from sbf_dask.reads.opening import file_at
from sbf_dask.reads.pipes import OpenFile, Pipe
from sbf_dask.reads.small_files import Form
from sbf_dask.reads.sniffing import BYTE_ORDER_MARK, CRAM_OR_SAM, sniff
from sbf_dask.reads.streams import USUAL_RATIO, Piece, RawInput
from sbf_dask.reads.text import BgzfText, FileText, StoredFile, Text
from sbf_dask.reads.whole_records import RecordCutter
from sbf_dask.reads.windows import StreamWindow, TextWindow
from sbf_dask.staging import MAX_CHUNK_BYTES
from sbf_dask.system.queues import ReadAhead
from sbf_dask.system.threads import core_count
from sbf_dask.urls import is_url, shown

AnyChunk = TypeVar("AnyChunk", covariant=True)
Source = str | os.PathLike[str] | OpenFile
Sources = Source | Iterable["Source | FastxInput"]

_LEAST_PIECE_BYTES = 1 << 14
_PEEK_BYTES = 1 << 12
_START_BYTES = 1 << 16
_SMALL_BAM_BYTES = 64 << 20
_GAPS = "-."


class Access(Enum):
    RANDOM = "the driver plans its chunks, and any worker reads them"
    STREAM = "one worker reads it front to back; another could do so again"
    MEMORY = "the driver holds it, and sends each chunk to a worker"
    ONCE = "only the process that was given it can read it, and only once"


class Input(Protocol[AnyChunk]):
    """Anything that a job can be mapped over. It must be picklable if it is a STREAM."""

    @property
    def access(self) -> Access: ...

    @property
    def files(self) -> tuple[StoredFile, ...]:
        """What the workers must be able to read."""

    def chunks(self, cutting: ChunkOptions) -> Generator[AnyChunk, None, None]: ...


@dataclass(frozen=True)
class FastxInput:
    """One input of FASTA, FASTQ, BAM, CRAM or SAM."""

    name: str
    file: StoredFile | None = None
    form: Form = "other"  # of a file, by its first bytes
    stream: OpenFile | None = None
    header: BamHeader | None = None  # of BAM in a pipe, it is known only from the first chunk
    stated_bytes: int = 0  # by a gzip file, of its last member's text
    gaps: bytes = b""
    reference: StoredFile | None = None  # against which CRAM was compressed
    start_checksum: int | None = None  # of the first bytes behind a URL
    pipe: Pipe | None = field(default=None, compare=False)  # of all but a regular file

    @classmethod
    def of(cls, source: Source, paths: RealPaths | None = None) -> "FastxInput":
        """Check that a source is there. A pipe is not opened yet, and none of it is read."""
        if hasattr(source, "read"):
            name = getattr(source, "name", None)
            stream = cast(OpenFile, source)
            name = shown(name) if isinstance(name, str) else "<stream>"
            return cls(name, stream=stream, pipe=Pipe(stream))
        if not isinstance(source, str | os.PathLike):
            raise UsageError(f"expected a path or an open file, found {type(source).__name__}")
        name = os.fspath(source)
        if name == "-":
            return cls(name, pipe=Pipe(name))
        if is_url(name):
            return cls._of_url(file_at(name))
        with reading(name):
            mode = os.lstat(name).st_mode
            if is_link := stat.S_ISLNK(mode):
                mode = os.stat(name).st_mode
            if stat.S_ISDIR(mode):
                raise InputError(f"{name}: this is a folder; name the files in it")
            if stat.S_ISREG(mode):
                descriptor = os.open(name, os.O_RDONLY)
                try:
                    status = os.fstat(descriptor)  # on NFS, only opening gives a fresh answer
                    if path := (paths or RealPaths()).of(name, is_link):
                        file = StoredFile(name, path, status.st_size, status.st_mtime_ns)
                        return cls._of_file(file, partial(_read, descriptor))
                finally:
                    os.close(descriptor)
        return cls(name, pipe=Pipe(name))

    @classmethod
    def _of_url(cls, file: StoredFile) -> "FastxInput":
        """It is read front to back, as a pipe is, but by a worker."""
        with file.held_open() as stream:
            seen = bytearray()

            def stored(start: int, stop: int) -> bytes:
                seen.extend(stream.read(max(stop - len(seen), 0)))
                return bytes(seen[start:stop])

            form, header = _form_and_header(file.name, stored)
            checksum = zlib_ng.crc32(stored(0, min(file.size, _START_BYTES))) if file.size else None
        if form == "bgzf" and header and file.sends_ranges:
            file.read_into(
                tail := np.empty(len(end := ending(".gz")), np.uint8), file.size - len(end)
            )
            if tail.tobytes() != end:
                raise bam.cut_short(file.name)
        return cls(file.name, file, header=header, start_checksum=checksum)

    @classmethod
    def _of_file(cls, file: StoredFile, stored: bam.Peek) -> "FastxInput":
        name, end = file.name, ending(".gz")
        form, header = _form_and_header(name, stored)
        tail = stored(max(file.size - len(end), 0), file.size) if form in ("gzip", "bgzf") else b""
        if form == "bgzf" and header and tail != end:
            raise bam.cut_short(name)
        stated = int.from_bytes(tail[-4:], "little") if form == "gzip" else 0
        form = "other" if header and header.was_aligned else form
        return cls(name, file, form, header=header, stated_bytes=stated)

    @cached_property
    def text(self) -> Text | None:
        """If it can be read anywhere. For BGZF that takes a read for each block, so it waits."""
        if self.file and self.form == "plain":
            return FileText(self.file, 0, self.file.size)
        # Large BAM is read from its start in any case, and a GPU should not wait for an index.
        if (
            self.file
            and self.form == "bgzf"
            and not (self.header and self.file.size > _SMALL_BAM_BYTES)
        ):
            with suppress(InputError):  # its reader meets the same
                return BgzfText.index(self.file)
        return None

    def as_reference(self, letters: str = "") -> "FastxInput":
        """Its FASTA may be an alignment, whose gaps are skipped unless they are among `letters`."""
        return replace(self, gaps=bytes(ord(gap) for gap in _GAPS if gap not in letters))

    @property
    def access(self) -> Access:
        if self.file is None:
            return Access.ONCE
        # A BAM record shows where it starts only to a reader of those before it.
        return Access.STREAM if self.header or self.text is None else Access.RANDOM

    @property
    def files(self) -> tuple[StoredFile, ...]:
        return () if self.file is None else (self.file,)

    @property
    def _local(self) -> StoredFile | None:
        return None if self.file and self.file.is_remote else self.file

    @property
    def has_ranges(self) -> bool:
        """Tell whether a reader can point another process at a part of it."""
        return self.form != "other"

    def format(self) -> Format | None:
        """Look at the start of a text file. The answer is None if that tells nothing."""
        if self.file is None or self.header:
            return None
        options = ChunkOptions(_PEEK_BYTES, _PEEK_BYTES, streams=core_count())
        with glancing(), self.window(options, _PEEK_BYTES) as window:
            start = sniff(self.name, window)
            return start.format if len(window.view(start.record, start.record + 1)) else None
        return None

    def chunks(self, cutting: ChunkOptions) -> Generator[Chunk, None, None]:
        size = cutting.chunk_bytes if self.file else cutting.stream_chunk_bytes
        cutting = replace(cutting, gaps=self.gaps)
        if self.file and not self.header and self.text is not None:
            yield from cut_chunks(self.name, TextWindow(self.text, self.file.size), cutting, size)
            return
        with self.window(cutting, size) as window:
            head = window.view(0, _PEEK_BYTES).tobytes()
            if head.startswith(bam.MAGIC) or CRAM_OR_SAM.match(head):
                # Its FASTQ text is up to 4/3 as large, and a chunk holds both.
                yield from self.cutter(window, cutting, size * 3 // 4).chunks()
            else:
                yield from cut_chunks(self.name, window, cutting, size)

    def cutter(self, window: StreamWindow, cutting: ChunkOptions, wanted: int) -> RecordCutter:
        return RecordCutter(self.name, window, cutting, wanted, reference=self.reference)

    @contextmanager
    def window(self, cutting: ChunkOptions, chunk_bytes: int) -> Iterator[StreamWindow]:
        """The text from its start. A thread decodes about a chunk ahead."""
        piece_bytes = max(chunk_bytes // cutting.streams, _LEAST_PIECE_BYTES)
        pieces = self._pieces(cutting, piece_bytes)
        ahead = ReadAhead(pieces, lambda piece: len(piece.data), piece_bytes, not self._local)
        shared = (self.text or self.file) if cutting.is_shared and self.has_ranges else None
        window = StreamWindow(cutting.backend, ahead, shared)
        with closing(window), closing(self.pipe) if self.pipe else nullcontext():
            yield window

    def _pieces(self, cutting: ChunkOptions, piece_bytes: int) -> Generator[Piece, None, None]:
        backend = cutting.backend
        if self.file and self.text is not None:
            for start in range(0, self.text.size, piece_bytes):
                stop = min(start + piece_bytes, self.text.size)
                with backend.slot("decode"):
                    data = backend.load(self.text.slice(start, stop))
                yield Piece(data, self.file.size * stop // self.text.size)
            return
        with ExitStack() as stack:
            raw = self.pipe or stack.enter_context(self.files[0].held_open())
            # Only one thread for each stream inflates in memory that a cap can bound.
            streams = core_count() if cutting.record_bytes < MAX_CHUNK_BYTES else cutting.streams
            is_shared = cutting.is_shared if self._local else None
            stored = RawInput(self.name, raw, self._local, streams, is_shared)
            pieces = stack.enter_context(closing(backend.decode(stored, piece_bytes)))
            if self._local or stored.head()[12:14] != b"BC":
                yield from pieces
                return
            first = b""
            for piece in pieces:
                if len(first) < len(bam.MAGIC):
                    with backend.slot("decode"):
                        first += backend.download(piece.data[: len(bam.MAGIC)]).tobytes()
                yield piece
            if first.startswith(bam.MAGIC) and not stored.tail.endswith(ending(".gz")):
                raise bam.cut_short(self.name)


def text_bytes(sources: Iterable[FastxInput]) -> int:
    """Estimate how much text the files hold. Pipes count for nothing."""
    return sum(
        file.size * (1 if source.form == "plain" else USUAL_RATIO)
        for source in sources
        for file in source.files
    )


def _form_and_header(name: str, stored: bam.Peek) -> tuple[Form, BamHeader | None]:
    head = stored(0, _PEEK_BYTES)
    if not head.startswith(b"\x1f\x8b\x08"):
        is_text = head[:64].removeprefix(BYTE_ORDER_MARK).lstrip()[:1] in (b">", b"@", b"")
        header = header_of(name, stored) if not is_text or CRAM_OR_SAM.match(head) else None
        return "plain" if is_text else "other", header
    # Other gzip may hold BAM too, and is then read as such. Only a name makes it worth a look.
    is_bgzf = head[12:14] == b"BC"
    may_be_bam = is_bgzf or re.search(r"[bs]am(\.gz)?$", name, re.IGNORECASE)
    header = header_of(name, partial(_peek, stored, head)) if may_be_bam else None
    return "bgzf" if is_bgzf else "gzip", header


def _read(descriptor: int, start: int, stop: int) -> bytes:
    return os.pread(descriptor, stop - start, start)


def _peek(stored: bam.Peek, head: bytes, start: int, stop: int) -> bytes:
    """Of a gzip file's text, inflating no more than that. It ends at any damage."""
    text, position, rest = bytearray(), len(head), head
    member = zlib_ng.decompressobj(31)
    with suppress(zlib_ng.error):
        while len(text) < stop:
            if not rest:
                rest = stored(position, position + _PEEK_BYTES)
                position += len(rest)
            if not rest:
                break
            text += member.decompress(rest, stop - len(text))
            rest = member.unconsumed_tail
            if member.eof:
                rest, member = member.unused_data, zlib_ng.decompressobj(31)
    return bytes(text[start:])


def each_source(sources: Sources) -> list[Source | FastxInput]:
    is_one = isinstance(sources, str | bytes | os.PathLike) or hasattr(sources, "read")
    is_many = not is_one and isinstance(sources, Iterable)
    return [*cast(Iterable[Source], sources)] if is_many else [cast(Source, sources)]


def fastx_inputs(sources: Sources, reference: Source | None = None) -> list[FastxInput]:
    """One source or several, all checked before any is read. Folders and patterns give files."""
    paths = RealPaths()
    inputs = [each for source in each_source(sources) for each in _inputs_of(source, paths)]
    if not inputs:
        raise UsageError("no input was given")
    once = [each.stream or each.name for each in inputs if each.file is None]
    if len(set(once)) < len(once):
        raise UsageError("a pipe or stream is named twice, and can be read only once")
    read_together(inputs)
    if reference is None:
        return inputs
    genome = FastxInput.of(reference)
    if genome.format() != "fasta":
        raise InputError(f"{genome.name}: the reference of CRAM must be a FASTA file")
    return [replace(each, reference=genome.file) for each in inputs]


def _inputs_of(source: Source | FastxInput, paths: RealPaths) -> list[FastxInput]:
    try:
        return [source if isinstance(source, FastxInput) else FastxInput.of(source, paths)]
    except InputError:
        if not isinstance(source, str | os.PathLike) or not stands_for_files(source):
            raise
    return [FastxInput.of(each, paths) for each in files_of(source)]


def read_together(inputs: Iterable[FastxInput]) -> None:
    """They belong to one job, so one program may be writing all their pipes."""
    Pipe.join([each.pipe for each in inputs if each.pipe])
