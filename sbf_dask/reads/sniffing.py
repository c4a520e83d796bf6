"""What a file holds, judged from its first bytes."""

import re
from typing import NamedTuple

from sbf_dask.errors import InputError, ParseError
from sbf_dask.reads.chunk import Chunk, Format
from sbf_dask.reads.windows import Window

BYTE_ORDER_MARK = b"\xef\xbb\xbf"

CRAM_OR_SAM = re.compile(rb"CRAM[\x01-\x04]|@(HD\t(VN|SO|GO)|SQ\tSN|(RG|PG)\tID):")

HEAD_BYTES = 4096
_MAX_BLANK_BYTES = 1 << 20
_OTHER_FORMATS = (
    (CRAM_OR_SAM.pattern, "this is CRAM or SAM with other bytes before it; remove those"),
    (rb"[^@>\s]\S*\t\d+\t\S+\t\d+\t\d+\t", "this is SAM with no header; use `samtools view -h`"),
    (rb"\x89SBF", "this is a file that sbf-dask stored; check the order of the arguments"),
    (rb"\xff\xfe|\xfe\xff", "this is UTF-16 text; save it as UTF-8 or ASCII"),
    (rb"\x1f\x8b\x08", "it has been compressed twice; decompress it once"),
    (rb"PK\x03\x04|(?s:.{257})ustar(\x0000|  \x00)", "this is an archive; unpack it first"),
    (rb"[>@][^\n\r]*+\r+[^\r\n]", "its lines end in a lone CR; save it with LF or CRLF line ends"),
)
_ANY_OTHER_FORMAT = re.compile(b"|".join(pattern for pattern, _ in _OTHER_FORMATS))


class Start(NamedTuple):
    format: Format
    text: int  # the offset after a byte-order mark
    record: int  # the offset of the first title
    sample: bytes  # the first letters


def sniff(name: str, window: Window) -> Start:
    """An input of nothing but white space counts as FASTA with no records."""
    head = window.view(0, HEAD_BYTES).tobytes()
    if not head.removeprefix(BYTE_ORDER_MARK).strip():
        head = window.view(0, _MAX_BLANK_BYTES).tobytes()
    return sniff_head(name, head)


def sniff_head(name: str, head: bytes) -> Start:
    text = len(BYTE_ORDER_MARK) if head.startswith(BYTE_ORDER_MARK) else 0
    content = head[text:].lstrip()
    record = len(head) - len(content)
    if _ANY_OTHER_FORMAT.match(content):
        explanation = next(words for pattern, words in _OTHER_FORMATS if re.match(pattern, content))
        raise InputError(f"{name}: expected FASTA, FASTQ, BAM, CRAM or SAM, but {explanation}")
    if content.startswith((b">", b"@")) or (not content and len(head) < _MAX_BLANK_BYTES):
        kind: Format = "fastq" if content.startswith(b"@") else "fasta"
        return Start(kind, text, record, _first_letters(content[:HEAD_BYTES]))
    raise ParseError(
        name,
        1,
        head.count(b"\n", 0, record) + 1,
        f"expected a title that starts with '>' (FASTA) or '@' (FASTQ), found {quoted(content)}; "
        "remove whatever comes before the first record",
    )


def quoted(text: bytes) -> str:
    """The start of a line, fit for a message."""
    line = text[:41].split(b"\n")[0].rstrip(b"\r")
    return repr(line[:40])[1:] + "..." * (len(line) > 40)


def _first_letters(content: bytes) -> bytes:
    """In FASTQ only the first record's, as later lines could be qualities."""
    if content.startswith(b"@"):
        content = content.partition(b"\n+")[0]
    lines = content.split(b"\n")[1:]
    return b"".join(line for line in lines if not line.startswith(b">")).upper()


def refuse_position_numbers(chunk: Chunk) -> None:
    """Refuse a reference that was copied with its line numbers, which would cut its k-mers.

    GenBank numbers the first letter of each line, and EMBL the last.
    """
    first = re.match(rb"(1?)(\D+)(\d+)", b"".join(chunk.sample.split()))
    if first and len(first[2]) >= 10 and int(first[3][:9]) == len(first[1]) + len(first[2]):
        raise InputError(
            f"{chunk.file}: its lines have position numbers, and every k-mer that spans one "
            "would be missed; remove the numbers"
        )


def looks_like_protein(chunk: Chunk) -> bool:
    """Only an input's first chunk says so, which gives one message for each input."""
    return chunk.is_first and is_protein_sample(chunk.sample)


def is_protein_sample(letters: bytes) -> bool:
    """E, F, I, L, P and Q are no nucleotide codes, and make up a third of a protein."""
    return len(letters) - len(letters.translate(None, b"EFILPQ")) > len(letters) / 10


def quoted_id(title: bytes) -> str:
    """The first word of a title without its marker, fit for a message."""
    words = title.split(b"\n", 1)[0].split(None, 1)
    return repr(b"".join(words[:1])[:200].decode(errors="replace"))
