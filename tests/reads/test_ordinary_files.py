"""Files as people really have them give the clean file's result, and damaged ones an error."""

import bz2
import csv
import gzip
import io
import lzma
import os
import random
import struct
import threading
import zlib

import pytest
from xopen import xopen

from sbf_dask import Config, Filter, InputError, ParseError, UsageError
from sbf_dask.engine.run import Run
from sbf_dask.reads import streams, xz_razf
from sbf_dask.reads.inputs import Access, FastxInput
from sbf_dask.reads.opening import file_at
from tests.bam_files import bgzf
from tests.oracle import Oracle, fasta, fastq, mutated, random_text

GENOME = random_text(1, 3000)
READS = [(f"r{i} x", mutated(i, GENOME[40 * i :][: i % 7 * 25], 0.01)) for i in range(50)]
CLEAN = fastq(READS)


def zstd(data):
    stored = io.BytesIO()
    with xopen(stored, "wb", format="zst", threads=0) as file:
        file.write(data)
    return stored.getvalue()


def razf(data):
    """As `razip` wrote it, with one entry in its index."""
    packed = gzip.compress(data)
    member = b"\x1f\x8b\x08\x04" + packed[4:10] + b"\x07\0RAZF\x01\x80\0" + packed[10:]
    return member + struct.pack(">iqIqq", 1, 19, 0, len(data), len(member))


def pzstd(data):
    return struct.pack("<III", 0x184D2A50, 4, len(frame := zstd(data))) + frame


def padded_xz(data, zeros=8):
    return lzma.compress(data) + bytes(zeros)


def in_two(compress, second=None):
    return compress(CLEAN[:3333]) + (second or compress)(CLEAN[3333:])


COMPRESSED = {
    "gzip": in_two(gzip.compress),
    "bgzf": in_two(bgzf),
    "zstd": in_two(zstd),
    "bzip2": in_two(bz2.compress),
    "xz": in_two(lzma.compress),
}
SPELLINGS = {
    **COMPRESSED,
    "bgzf without its end marker": bgzf(CLEAN, marker=False),
    "bgzf and then gzip": in_two(bgzf, gzip.compress),
    "gzip padded with zeros": gzip.compress(CLEAN) + bytes(100),
    "razf": razf(CLEAN),
    "pzstd": in_two(pzstd),
    "zstd after a note": struct.pack("<II", 0x184D2A5F, 0) + zstd(CLEAN),
    "padded xz": in_two(padded_xz),
    "tags in a title": CLEAN.replace(b" x\n", b"\tmv:B:c," + b"1,0," * 300_000 + b"\n", 1),
    "no final line feed": fastq(READS[:-1]) + b"@r49\n\n+",
    "blank lines": b"\n \n" + CLEAN.replace(b"\n@", b"\n\n@") + b"\n\n",
    "byte-order mark": b"\xef\xbb\xbf" + CLEAN,
    "byte-order mark in gzip": gzip.compress(b"\xef\xbb\xbf" + fasta(READS)),
    "crlf": CLEAN.replace(b"\n", b"\r\n"),
    "crlf fasta": fasta(READS).replace(b"\n", b"\r\n").removesuffix(b"\n"),
    "lower-case rna": fastq((title, text.lower().replace("t", "u")) for title, text in READS),
    "repeated titles": "".join(f"@{t}\n{s}\n+{t}\n{'@' * len(s)}\n" for t, s in READS).encode(),
    "trailing spaces": CLEAN.replace(b"\n", b" \t\n"),
    "spaced fasta": fasta(READS, 10).replace(b"A\n", b"A ").replace(b"A >", b"A\n>"),
}


@pytest.fixture(scope="module", params=[1024, None])
def ours(request, backend):
    ours = Filter(Config(), 1 << 16, backend, chunk_size=request.param)
    ours.insert_sequence(GENOME)
    return ours


@pytest.fixture(scope="module")
def expected():
    oracle = Oracle(Config(), 256)
    oracle.insert(GENOME)
    return [(i, f"r{i}", *oracle.counts(text)) for i, (_, text) in enumerate(READS)]


def rows(table):
    return [tuple(row.values())[:6] for row in table.to_pylist()]


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_each_spelling_gives_the_same_report_whatever_its_name(ours, expected, tmp_path, spelling):
    path = tmp_path / ("reads.fastq" if spelling in COMPRESSED else "reads.fq.xz")
    path.write_bytes(SPELLINGS[spelling])
    assert rows(ours.collect_report(path)) == expected


def test_plain_and_bgzf_files_are_split_and_gzip_is_not(tmp_path):
    for data, access in [
        (CLEAN, Access.RANDOM),
        (COMPRESSED["bgzf"], Access.RANDOM),
        (COMPRESSED["gzip"], Access.STREAM),
    ]:
        (tmp_path / "reads").write_bytes(data)
        assert FastxInput.of(tmp_path / "reads").access is access


def test_pipes_that_trickle_are_opened_once_and_in_turn(ours, expected, tmp_path):
    paths = [tmp_path / "first", tmp_path / "second"]

    def write():
        for path, data in zip(paths, (COMPRESSED["gzip"], CLEAN), strict=True):
            with open(path, "wb", buffering=0) as pipe:
                for at in range(len(data)):
                    pipe.write(data[at : at + 1])

    for path in paths:
        os.mkfifo(path)
    threading.Thread(target=write, daemon=True).start()
    assert rows(ours.collect_report(paths)) == expected * 2


def test_open_files_of_any_mode_are_read_and_left_open(ours, expected, tmp_path):
    (tmp_path / "reads.gz").write_bytes(COMPRESSED["gzip"])
    path = tmp_path / "reads.gz"
    with open(path, "rb") as raw, gzip.open(path) as binary, gzip.open(path, "rt") as text:
        for file in (raw, binary, text, io.StringIO(CLEAN.decode())):
            assert rows(ours.collect_report(file)) == expected
            assert not file.closed
        with pytest.raises(UsageError, match="named twice"):
            ours.query_fastx([raw, raw])


def test_compressed_files_overlap(tmp_path, monkeypatch):
    paths, order, execute = [tmp_path / "a.gz", tmp_path / "b.gz"], [], Run.execute
    for path in paths:
        path.write_bytes(gzip.compress(CLEAN * 8))
    monkeypatch.setattr(Run, "execute", lambda *given: order.append(given[1]) or execute(*given))
    table = Filter(Config(), 256, "cpu", chunk_size=1024).collect_report(paths)
    assert 0 in order[order.index(1) + 10 :]  # the first goes on long after the second has begun
    assert table["file"].to_pylist() == [str(path) for path in paths for _ in READS * 8]


def test_several_compressed_files_report_in_order(ours, expected, tmp_path):
    for name, data in COMPRESSED.items():
        (tmp_path / name).write_bytes(data)
    paths = [str(tmp_path / name) for name in COMPRESSED] * 2
    table = ours.collect_report(paths)
    assert rows(table) == expected * len(paths)
    assert table["file"].to_pylist() == [path for path in paths for _ in READS]


@pytest.mark.parametrize(
    "data", [b"", b"\n\r\n", gzip.compress(b"", mtime=0), bgzf(b""), zstd(b"")]
)
def test_an_empty_file_has_no_records_and_makes_no_filter(ours, tmp_path, data):
    (tmp_path / "empty").write_bytes(data)
    assert ours.query_fastx(tmp_path / "empty", tmp_path / "report.tsv").records == 0
    assert (tmp_path / "report.tsv").read_text().count("\n") == 1
    with pytest.raises(InputError, match="no k-mers"):
        Filter.from_fastx(tmp_path / "empty", backend=ours.backend)


@pytest.mark.parametrize("kind", COMPRESSED)
def test_truncated_or_corrupt_compression_is_always_an_error(expected, tmp_path, kind):
    ours, data, rng = Filter(Config(), 1 << 16, "cpu"), COMPRESSED[kind], random.Random(kind)
    ours.insert_sequence(GENOME)
    path = tmp_path / "damaged"
    for cut in (1, 3, 7, 9, 40, len(data) // 3, len(data) - 20):
        path.write_bytes(data[:-cut])
        with pytest.raises(InputError, match="damaged"):
            ours.query_fastx(path)
    refused = 0
    for at in rng.sample(range(len(data)), 60) if kind != "zstd" else ():  # ours has no checksum
        path.write_bytes(data[:at] + bytes([data[at] ^ 0x55]) + data[at + 1 :])
        try:  # a timestamp, say, may change
            assert rows(ours.collect_report(path)) == expected
        except InputError:
            refused += 1
    assert refused > 40 or kind == "zstd"


@pytest.mark.parametrize(
    "data",
    [
        razf(CLEAN) + b"more",
        razf(CLEAN)[:-3],
        razf(CLEAN)[:-40],
        gzip.compress(CLEAN) + razf(CLEAN)[-32:],
        padded_xz(CLEAN, 3),
        padded_xz(CLEAN, 6) + padded_xz(CLEAN),
        padded_xz(CLEAN) + b"more",
        pzstd(CLEAN) + pzstd(CLEAN)[:10],
        pzstd(CLEAN) + b"more",
    ],
    ids=range(9),
)
def test_other_bytes_after_compressed_data_are_refused(ours, data):
    with pytest.raises(InputError, match="damaged"):
        ours.query_fastx(io.BytesIO(data))


def test_rare_shapes_of_compression_may_span_many_reads_of_a_pipe(monkeypatch):
    monkeypatch.setattr(xz_razf, "_STEP_BYTES", 1 << 12)
    text = fastq([("r", random_text(3, 50_000))]) * 2
    for data in (razf(text), lzma.compress(text, preset=0) + bytes(3 << 12) + padded_xz(b"")):
        pieces = streams.decode_on_host(streams.RawInput("-", io.BytesIO(data)), 1 << 14)
        assert b"".join(piece.data for piece in pieces) == text


def flushed_gzip(pieces):
    packer = zlib.compressobj(1, wbits=31)
    return [packer.compress(piece) + packer.flush(zlib.Z_FULL_FLUSH) for piece in pieces] + [
        packer.flush()
    ]


def test_parallel_gzip_gives_all_the_bytes_or_an_error(tmp_path, monkeypatch):
    monkeypatch.setenv("SBF_DASK_THREADS", "12")
    monkeypatch.setattr(streams, "_PARALLEL_BYTES", 0)

    def read(data):
        (tmp_path / "reads.gz").write_bytes(data)
        file = file_at(tmp_path / "reads.gz")
        with file.open() as raw:
            stored = streams.RawInput(file.name, raw, file)
            pieces = list(streams.decode_on_host(stored, 50_000))
        return b"".join(piece.data for piece in pieces), stored.position == 0  # not read serially

    blocks = flushed_gzip([CLEAN * 5] * 4)
    whole = b"".join(blocks)
    assert read(whole) == (CLEAN * 20, True)
    assert read(whole + gzip.compress(CLEAN)) == (CLEAN * 21, True)
    assert read(whole + bytes(64)) == (CLEAN * 20, False)
    at_flush_points = [b"".join(blocks[:count]) for count in range(1, 5)]
    cut_anywhere = [whole[:-cut] for cut in (1, 4, 8, 9, 100, len(whole) - 10, len(whole) - 12)]
    for damaged in [*at_flush_points, *cut_anywhere, whole[:-8] + b"oops" + whole[-4:]]:
        for before in (b"", whole):
            with pytest.raises(InputError, match="damaged"):
                read(before + damaged)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"CRAM\x03\x00" + bytes(100), "CRAM header is damaged|htslib cannot|no end marker"),
        (b"@HD\tVN:1.6\nr\t4\t*\n", "htslib cannot read it"),
        (CLEAN.decode().encode("utf-16"), "UTF-16"),
        (fasta(READS).replace(b"\n", b"\r"), "lone CR"),
        (b"My sequences\n" + fasta(READS), "found 'My sequences'"),
        (fasta(READS[1:2]).rstrip() + fasta(READS), "end in a line feed"),
        (fasta(READS) + CLEAN, "expected sequence letters, found '@r0 x'"),
    ],
    ids=range(7),
)
def test_other_content_gets_a_message_that_names_the_cause(ours, tmp_path, data, cause):
    (tmp_path / "reads.fq").write_bytes(data)
    with pytest.raises(InputError, match=f"reads.fq.*{cause}"):
        ours.query_fastx(tmp_path / "reads.fq")


def test_protein_is_refused_as_a_reference_and_named_as_a_query(ours, tmp_path, caplog):
    (tmp_path / "p.faa").write_bytes(fasta([("p", random_text(2, 900, "ACDEFGHIKLMNPQRSTVWY"))]))
    with pytest.raises(InputError, match="looks like protein"):
        ours.insert_fastx(tmp_path / "p.faa")
    assert ours.query_fastx(tmp_path / "p.faa").kmers == 0
    assert "looks like protein" in caplog.text


def public_examples(folder):
    with open(folder / "expected.tsv") as file:
        return [(folder / row["file"], row) for row in csv.DictReader(file, delimiter="\t")]


def facts(table):
    ids = table["id"].to_pylist()
    totals = [sum(table[name].to_pylist()) for name in ("length", "kmers")]
    return [str(len(ids)), *map(str, totals), ids[0], ids[-1]]


def test_public_valid_files_give_their_published_values(ours, shared_data):
    columns = ("records", "total_bases", "valid_31mers_if_U_is_T", "first_id", "last_id")
    for path, row in public_examples(shared_data / "fastx" / "valid"):
        assert facts(ours.collect_report(path)) == [row[name] for name in columns], path


def test_public_invalid_files_are_refused_with_their_place(ours, shared_data):
    for path, _ in public_examples(shared_data / "fastx" / "invalid"):
        with pytest.raises(ParseError, match=rf"{path.name}: record \d+, line \d+"):
            ours.query_fastx(path)


def test_public_odd_files_are_read_whole_or_refused(ours, shared_data):
    for path, row in public_examples(shared_data / "fastx" / "either"):
        try:
            assert ours.query_fastx(path).records == int(row["records"]), path
        except ParseError as error:
            assert error.file == str(path)
