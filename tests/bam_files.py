"""BAM written and read field by field, from the SAM specification."""

import gzip
import struct
import zlib

HEADER = b"@HD\tVN:1.6\tSO:unknown\n@RG\tID:run7\tPU:FLOWCELL\n@PG\tID:basecaller\tPN:dorado\n"
TAGS = b"RGZrun7\0MMZC+m?,0;\0MLBC\1\0\0\0\xf0qsf\0\0\x80A"
LETTERS = "=ACMGRSVTWYHKDBN"


def bgzf(data, block=700, marker=True):
    pieces = [data[at : at + block] for at in range(0, len(data), block)] + [b""] * marker
    return b"".join(
        b"\x1f\x8b\x08\x04\0\0\0\0\0\xff\x06\0BC\x02\0"
        + struct.pack("<H", len(body := zlib.compress(piece, wbits=-15)) + 25)
        + body
        + struct.pack("<II", zlib.crc32(piece), len(piece))
        for piece in pieces
    )


def record(name, sequence, flags=4, tags=TAGS, qualities=None, reference=-1):
    codes = [*map(LETTERS.index, sequence.upper()), 0]
    packed = bytes(16 * a + b for a, b in zip(codes[::2], codes[1::2], strict=False))
    qualities = bytes([40]) * len(sequence) if qualities is None else qualities
    fields = (reference, reference, len(name) + 1, 0, 4680, 0, flags, len(sequence), -1, -1, 0)
    body = struct.pack("<iiBBHHHIiii", *fields) + name.encode() + b"\0" + packed + qualities + tags
    return struct.pack("<I", len(body)) + body


def plain_bam(records, header=HEADER):
    return b"BAM\1" + struct.pack("<I", len(header)) + header + bytes(4) + b"".join(records)


def bam(records, header=HEADER):
    return bgzf(plain_bam(records, header))


def read_bam(path):
    """The header's text, and each record's bytes."""
    stored = path.read_bytes()
    assert stored.endswith(bgzf(b""))
    data = gzip.decompress(stored)
    size = int.from_bytes(data[4:8], "little")
    assert data[:4] == b"BAM\1" and data[8 + size : 12 + size] == bytes(4)
    at, records = 12 + size, []
    while at < len(data):
        records.append(data[at : at + 4 + int.from_bytes(data[at : at + 4], "little")])
        at += len(records[-1])
    return data[8 : 8 + size], records
