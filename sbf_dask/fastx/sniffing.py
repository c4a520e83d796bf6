"""What a file holds, judged from its first bytes."""

import re
from typing import NamedTuple

from sbf_dask.errors import InputError, ParseError
from sbf_dask.fastx.chunk import MAX_TITLE_BYTES, Chunk, Format
from sbf_dask.fastx.windows import Window

BYTE_ORDER_MARK = b"\xef\xbb\xbf"

_TO_FASTQ = "convert it first, as with `samtools fastq`"
_OTHER_FORMATS = (
    (rb"BAM\x01", f"this is BAM; {_TO_FASTQ}"),
    (rb"CRAM[\x01-\x04]", f"this is CRAM; {_TO_FASTQ}"),
    (rb"@(HD\tVN|SQ\tSN):", f"this is SAM; {_TO_FASTQ}"),
    (rb"\x89SBF", "this is a file that sbf-dask stored; check the order of the arguments"),
    (rb"\xff\xfe|\xfe\xff", "this is UTF-16 text; save it as UTF-8 or ASCII"),
    (rb"PK\x03\x04|(?s:.{257})ustar(\x0000|  \x00)", "this is an archive; unpack it first"),
    (rb"[>@][^\n\r]*\r+[^\r\n]", "its lines end in a lone CR; save it with LF or CRLF line ends"),
)


class Start(NamedTuple):
    format: Format
    text: int  # the offset after a byte-order mark
    record: int  # the offset of the first title


def sniff(name: str, window: Window) -> Start:
    """An input of nothing but white space counts as FASTA with no records."""
    head = window.view(0, 4096).tobytes()
    text = len(BYTE_ORDER_MARK) if head.startswith(BYTE_ORDER_MARK) else 0
    if not head[text:].strip():
        head = window.view(0, MAX_TITLE_BYTES).tobytes()
    content = head[text:].lstrip()
    record = len(head) - len(content)
    for pattern, explanation in _OTHER_FORMATS:
        if re.match(pattern, content):
            raise InputError(f"{name}: expected FASTA or FASTQ, but {explanation}")
    if content.startswith((b">", b"@")) or (not content and len(head) < MAX_TITLE_BYTES):
        return Start("fastq" if content.startswith(b"@") else "fasta", text, record)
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


def looks_like_protein(chunk: Chunk) -> bool:
    """E, F, I, L, P and Q are no nucleotide codes, and make up a third of a protein."""
    lines = chunk.text.slice(0, min(chunk.text.size, 1 << 16)).read().tobytes().split(b"\n")
    sequences = lines[1::4] if chunk.format == "fastq" else [s for s in lines if s[:1] != b">"]
    letters = b"".join(sequences).upper()
    return sum(map(letters.count, b"EFILPQ")) > len(letters) / 10
