"""A look at an input's first reads, which shows whether they are mates before any work starts.

It needs no back end, so a command that only lists samples compiles nothing.
"""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from itertools import islice, pairwise
from typing import NamedTuple

from sbf_dask.errors import InputError, glancing
from sbf_dask.reads import bam
from sbf_dask.reads.opening import opened
from sbf_dask.reads.sniffing import BYTE_ORDER_MARK, CRAM_OR_SAM
from sbf_dask.reads.streams import RawInput, SerialStream
from sbf_dask.urls import is_url

TEXT_BYTES = 1 << 15
_MOST_READS = 8

_FASTA_RECORD = re.compile(rb">([^\n]*)\n([^>]*)")
_FASTQ_START = re.compile(rb"\s*@([^\n]*)\n([^+]*)(?:\+[^\n]*\n)?")
_BAM_LETTERS = bytes.maketrans(b"0123456789abcdef", b"=ACMGRSVTWYHKDBN")
_FINAL_MARK = re.compile(rb"/([123])$")
_MARK = re.compile(rb"(?<![^\W_])(?:[rR]?[0-3]|[fFrR])(?![^\W_])")
_MARK_PAIRS = {b"01", b"12", b"13", b"fr", b"FR"}
_ACCESSION = re.compile(rb".RR\d*\.")  # the number after it counts spots
_ILLUMINA_COMMENT = re.compile(rb"\s([1-4]):[YN]:\d+:([ACGTN+]*)")
_SAMPLE_IN_TITLE = re.compile(rb"(?<=\sbarcode=)barcode\d+|(?<=\tSM:Z:)[^\t]+")
_READ_GROUP_SAMPLE = re.compile(rb"^@RG.*\tSM:([^\t\r\n]+)", re.MULTILINE)
_SHORT_READS_NAME = re.compile(rb"[SED]RR\d+\.\d|([^:]+:){4}|\w+L\dC\d{3}R\d+")
_LONG_READS_NAME = re.compile(rb"[0-9a-f-]{36}|m\d\w+/\d+/")
_SHARED_LETTERS = 20


class Read(NamedTuple):
    title: bytes
    letters: bytes  # only the first ones, if the text that was seen ends within them

    @property
    def name(self) -> bytes:
        return b"".join(self.title.split(None, 1)[:1])

    @property
    def spot(self) -> bytes:
        """Its name without what may tell it from its mate."""
        return _MARK.sub(b"", _FINAL_MARK.sub(b"", self.name))

    @property
    def mate(self) -> int | None:
        """Which read of its pair the title says it is."""
        found = _FINAL_MARK.search(self.name) or _ILLUMINA_COMMENT.search(self.title)
        return int(found[1]) if found else None

    @property
    def is_unique(self) -> bool:
        """Whether an instrument or an archive named it. Any sample may have a `read_1`."""
        return bool(_SHORT_READS_NAME.match(self.name) or _LONG_READS_NAME.match(self.name))

    @property
    def sample(self) -> bytes:
        """Whose it is, if a Nanopore title or BAM's header tells."""
        found = _SAMPLE_IN_TITLE.search(self.title)
        return found[0] if found else b""

    @property
    def barcode(self) -> tuple[bytes, bytes]:
        """The flow cell and lane of an Illumina read, and its index. Both are empty for others."""
        found = _ILLUMINA_COMMENT.search(self.title)
        return (self.name.rsplit(b":", 3)[0], found[2]) if found else (b"", b"")


def first_reads_of(path: str) -> list[Read] | None:
    """None if there is no telling: it is a pipe, or its reader will find fault with it."""
    if not (is_url(path) or os.path.isfile(path)):
        return None
    with glancing(), opened(path) as file:
        with closing(SerialStream(RawInput(path, file))) as stream:
            text = stream.read(TEXT_BYTES).tobytes()
        if CRAM_OR_SAM.match(text):
            return None
        if (reads := first_reads(text)) or not text.strip():
            return reads
    return None


def first_reads(text: bytes) -> list[Read]:
    """From the start of FASTA, FASTQ or BAM. Finding faults is left to the parsers."""
    text = text.removeprefix(BYTE_ORDER_MARK).lstrip()
    if text.startswith(bam.MAGIC):
        reads = _of_bam(text)
    else:
        reads = _of_fasta(text) if text.startswith(b">") else _of_fastq(text)
    return [
        Read(title.rstrip(), b"".join(letters.split()).upper())
        for title, letters in islice(reads, _MOST_READS)
    ]


def _of_fasta(text: bytes) -> Iterator[Read]:
    return (Read(found[1], found[2]) for found in _FASTA_RECORD.finditer(text))


def _of_fastq(text: bytes) -> Iterator[Read]:
    at = 0
    while found := _FASTQ_START.match(text, at):
        yield Read(found[1], found[2])
        at, qualities = found.end(), len(b"".join(found[2].split()))
        while qualities > 0 and at < len(text):
            stop = text.find(b"\n", at) + 1 or len(text)
            at, qualities = stop, qualities - len(text[at:stop].strip())


def _of_bam(text: bytes) -> Iterator[Read]:
    """If the header names one sample, each title gets it as a tag."""
    at, tag = len(text), b""
    with suppress(InputError):  # its header goes on beyond the text
        if header := bam.read_header("", lambda start, stop: text[start:stop]):
            at, samples = header.size, set(_READ_GROUP_SAMPLE.findall(header.text))
            tag = b"\tSM:Z:" + samples.pop() if len(samples) == 1 else b""
    while at + bam.NAME_OFFSET <= len(text):
        size, _, name, operations, _, letters, _ = bam.FIELDS.unpack_from(text, at)
        start = at + bam.NAME_OFFSET + name + 4 * operations
        packed = text[start : start + (letters + 1) // 2].hex().encode()
        title = text[at + bam.NAME_OFFSET :][:name].rstrip(b"\0")
        yield Read(title + tag, packed[:letters].translate(_BAM_LETTERS))
        at += 4 + size


def are_mates(first: Read, second: Read) -> bool:
    """By their names, with the rule of `Backend.check_mates`."""
    one, two = (_FINAL_MARK.sub(b"", read.name) for read in (first, second))
    if len(one) != len(two):
        return False
    marks = {found.end() - 1 for found in _MARK.finditer(one)} - {0}
    if accession := _ACCESSION.match(one):
        marks.discard(accession.end())
    return all(
        a == b or (at in marks and bytes([a, b]) in _MARK_PAIRS)
        for at, (a, b) in enumerate(zip(one, two, strict=True))
    )


def begin_as_mates(firsts: Sequence[Read], seconds: Sequence[Read], surely: bool = False) -> bool:
    """Whether two files' reads have the names of mates, and are not the same reads.

    To be so `surely`, the titles must number the mates or name a short-read instrument's spot.
    """
    if not (firsts and seconds) or (firsts[0].mate or 0) == seconds[0].mate:
        return False
    if surely and not (seconds[0].mate or _SHORT_READS_NAME.match(seconds[0].name)):
        return False
    return all(map(are_mates, firsts, seconds)) and not all(map(are_copies, firsts, seconds))


def are_copies(one: Read, other: Read) -> bool:
    """Whether they are one read, of which either may be trimmed."""
    shorter, longer = sorted((one.letters, other.letters), key=len)
    return one.name == other.name and shorter[:_SHARED_LETTERS] in longer


def are_interleaved(reads: Sequence[Read]) -> bool:
    """Whether a file's first reads have the names of pairs, even if some lack their mates."""
    for first, second in pairwise(reads):
        if first.mate and second.mate:
            is_sure = first.mate < second.mate
        else:
            is_sure = (
                first.is_unique and first.name == second.name and not are_copies(first, second)
            )
        if is_sure and are_mates(first, second):
            return True
    # Other names need a second pair to bear them out, as `run.1` and `run.2` are often two reads.
    names = [read.name for read in reads[:4]]
    if len(names) < 4:
        return len(names) > 1 and names[0] == names[1] not in names[2:]
    return names[1] != names[2] and are_mates(*reads[:2]) and are_mates(*reads[2:4])
