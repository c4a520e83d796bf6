"""A chunk of FASTA or FASTQ that can be parsed alone, and what parsing gives."""

from bisect import bisect_right
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

import numpy as np

from sbf_dask.errors import InputError, ParseError
from sbf_dask.reads.text import Text

Array = Any  # NumPy's on the host, and CuPy's on a GPU
Format = Literal["fasta", "fastq"]

MAX_TITLE_BYTES = 32 << 20  # `samtools fastq -T` puts a long read's tags there
MAX_READ_LETTERS = 1 << 26  # of a FASTQ record; a FASTA record has no limit
LONG_TITLE = f"the title is over the limit of {MAX_TITLE_BYTES} bytes"


class BamHeader(NamedTuple):
    text: bytes  # lines, as in SAM
    references: bytes  # their number and list, as stored
    has_pairs: bool = False  # the record that follows it is a mate
    was_aligned: bool = False  # so its pairs may be followed by reads that lack their mates

    @property
    def size(self) -> int:
        return 8 + len(self.text) + len(self.references)


class BamRecords(NamedTuple):
    """The records, as they are stored, that a chunk spells as FASTQ."""

    header: BamHeader
    data: Text


class FileSpan(NamedTuple):
    """A whole file among several in one chunk, and what the chunk holds before it."""

    file: str
    records: int
    line_feeds: int


@dataclass(frozen=True)
class Chunk:
    """Whole records, except that a FASTA record may go on from one chunk to the next.

    A chunk that continues a record has a `context`: the record's last letters before it. Parsers
    see those as the start of an untitled record, so they need not know about cuts.
    """

    file: str
    format: Format
    text: Text
    context: bytes | None = None
    is_open: bool = False  # the next chunk continues this one's last record
    is_first: bool = True
    sample: bytes = b""  # the input's first letters, in upper case
    input_bytes: int = 0  # how much of the file, as stored, it stands for
    origin: tuple[int, int] | None = None  # the file's records and line feeds before it, if known
    is_host_decoded: bool = False
    gaps: bytes = b""  # letters to skip, as in an aligned reference
    bam: BamRecords | None = None
    parts: tuple[FileSpan, ...] = ()
    added: tuple[int, ...] = ()  # the offsets of line feeds that a file's last record lacked
    seems_interleaved: bool = False  # by the first reads of a pipe
    hard_clipped: int = 0  # reads of its aligned input; one of the last chunks has the count
    in_file: Text | None = None  # the text, or BAM's records, as another process can read them
    line_starts: Array | None = None  # with the end, on the GPU that holds the text

    @property
    def prefix(self) -> bytes:
        return b"" if self.context is None else b">\n" + self.context + b"\n"

    @property
    def size(self) -> int:
        return len(self.prefix) + self.text.size

    def read(self) -> np.ndarray:
        """The prefix and the text in host memory, which may be shared: do not write to it."""
        text = self.text.read()
        return np.concatenate([np.frombuffer(self.prefix, np.uint8), text]) if self.prefix else text

    @property
    def spans(self) -> tuple[FileSpan, ...]:
        """Its files. It needs an `origin`, and a file that began earlier has negative counts."""
        assert self.origin
        return self.parts or (FileSpan(self.file, -self.origin[0], -self.origin[1]),)

    def place(self, record: int, line_feeds: int = 0) -> tuple[str, int, int]:
        """The file of a record, and its record and line there from 1. It needs an `origin`."""
        part = self.spans[bisect_right(self.spans, record, key=lambda part: part.records) - 1]
        return part.file, record - part.records + 1, line_feeds - part.line_feeds + 1

    def margins(self, k: int, symbol_width: int) -> tuple[int, int]:
        """Positions at the start and the end that the neighbouring chunks count.

        A chunk counts the windows that end in its own text. The k - 1 windows before them are
        there as well, because coverage and evidence look back that far.
        """
        lead = max(len(self.context or b"") // symbol_width - (k - 1), 0)
        return lead, k - 1 if self.is_open else 0


@dataclass(frozen=True)
class Records:
    """A chunk's sequences in one buffer. Arrays are the back end's, and int64 but for the bytes."""

    letters: Array  # each record is followed by one invalid symbol
    starts: Array  # in symbols, with one more item for the end
    lengths: Array  # in letters
    symbols: int
    longest: int
    offsets: Array = None  # where each record's text starts in the chunk
    stops: Array = None  # and where it stops; blank lines between FASTQ records are in neither
    line_feeds: int = 0
    is_host_parsed: bool = False
    skipped_gaps: int = 0
    quality_offsets: Array | None = None  # in the text, if each is known to be one line
    ids: tuple[Array, Array] | None = None  # their bytes, and offsets with one more for the end

    def __len__(self) -> int:
        return len(self.lengths)

    def moved(self, move: Callable[[Array], Array]) -> "Records":
        """The same, with every array passed through `move`."""
        names = ("letters", "starts", "lengths", "offsets", "stops")
        arrays = {name: getattr(self, name) for name in names}
        return replace(
            self,
            ids=self.ids and (move(self.ids[0]), move(self.ids[1])),
            **{name: move(array) for name, array in arrays.items() if array is not None},
        )


class RecordStarts(NamedTuple):
    """The whole records at the start of a text. The arrays have one more item, for what follows."""

    offsets: Array
    lines: Array  # the line feeds before each
    problem: tuple[int, str] | None = None  # in the next record: the line feeds before it, and what
    line_starts: Array | None = None  # which a GPU keeps, so that parsing need not find them again


class TooManyLines(Exception):
    """A text has more lines than its reader has memory for."""


class ChunkError(InputError):
    """A `ParseError` whose place still counts from the chunk: records and lines before it there.

    It takes the same arguments. `record` is -1 in a record that an earlier chunk began.
    """

    def placed(self, records: int, line_feeds: int) -> ParseError:
        """Given the records begun, and the line feeds passed, before the chunk."""
        file, record, line, problem = self.args
        return ParseError(file, records + record + 1, line_feeds + line + 1, problem)
