"""Memory keeps to its cap whatever the input's shape, and what is too large is refused early."""

import gzip
import io
import tracemalloc
from functools import partial
from pathlib import Path

import pytest

from sbf_dask import (
    Config,
    ExactIndex,
    Filter,
    InputError,
    ParseError,
    ResourceError,
    screen,
    staging,
)
from sbf_dask.engine.base import Engine
from sbf_dask.reads import chunker, streams
from sbf_dask.reads.chunk import MAX_TITLE_BYTES
from sbf_dask.reads.inputs import FastxInput
from tests.oracle import fasta, fastq, random_text

pytestmark = pytest.mark.usefixtures("in_tmp_path")

GENOME = random_text(1, 3000)
ORDINARY = fastq((f"r{i}", GENOME[10 * i :][:100]) for i in range(200))
# Each text, and its records.
SHAPES = {
    "ordinary": (ORDINARY * 5, 1000),
    "empty records": (b">\n" * 10_000, 10_000),
    "tiny records after ordinary ones": (ORDINARY + b"@\nA\n+\nI\n" * 8000, 8200),
    "compressible": (fastq([("r", "N" * 150)]) * 1000, 1000),
}


def host(backend="cpu", **options):
    made = Filter(Config(), 1 << 17, backend, **options)
    made.insert_sequence(GENOME)
    return made


@pytest.mark.parametrize("shape", SHAPES)
def test_staging_stays_under_its_cap(shape, backend):
    """On the CPU, the arrays that NumPy makes are counted. Those that learn adapters are left
    out, since they follow a fixed number of reads and not the chunks."""
    screened = partial(screen, unmatched="u.gz", whole_reads=backend == "cpu")
    scale = 4 if backend == "cpu" else 1  # the host's gzip library has 2 MiB of buffers
    text, records, cap = (scale * each for each in (*SHAPES[shape], 1 << 20))
    Path("plain").write_bytes(text)
    for name in ("1.gz", "2.gz"):
        Path(name).write_bytes(gzip.compress(text, 1))

    def run(used):
        assert used.query_fastx("plain", "out.tsv").records == records
        assert screened(used, "1.gz", "2.gz", matched="m.gz").records == 2 * records
        if shape == "ordinary":
            assert screened(used, "1.gz", rename=True).records == records

    def peak(**options):
        used = host(backend, **options)
        tracemalloc.start()
        try:
            run(used)
            traced = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
        return used._table.backend.staging_held_bytes() if backend == "gpu" else traced

    if backend == "cpu":
        run(host())  # loads the kernels
    assert peak(staging_memory=cap) <= cap < peak()


def test_tiny_records_take_smaller_chunks_and_ordinary_ones_do_not():
    Path("reads").write_bytes(ORDINARY * 10 + b"@\nA\n+\nI\n" * 100_000)
    size = 1 << 17
    chunks = list(FastxInput.of("reads").chunks(chunker.ChunkOptions(size, size)))
    assert min(chunk.size for chunk in chunks[:3]) >= size
    assert max(chunk.read().tobytes().count(b"\n") for chunk in chunks) < size // 6


def test_gzip_is_inflated_by_one_thread_under_a_cap_or_if_very_compressible(monkeypatch):
    opened, real = [], streams.ParallelGzipStream
    monkeypatch.setenv("SBF_DASK_THREADS", "16")
    monkeypatch.setattr(streams, "_PARALLEL_BYTES", 0)
    monkeypatch.setattr(
        streams,
        "ParallelGzipStream",
        lambda file, *more: opened.append(file.name) or real(file, *more),
    )
    for name, text, cap in (
        ("usual.gz", ORDINARY, None),
        ("capped.gz", ORDINARY, 1 << 28),
        ("compressible.gz", SHAPES["compressible"][0] * 10, None),
    ):
        Path(name).write_bytes(gzip.compress(text))
        assert host(worker_memory=cap).query_fastx(name).records == text.count(b"\n") // 4
    assert opened == ["usual.gz"]


class Endless(io.RawIOBase):
    def __init__(self, start):
        self.start, self.given = start, 0

    def read(self, size):
        data, self.start = self.start or b"A" * size, b""
        self.given += len(data)
        return data


@pytest.mark.parametrize("start", [b">a\nACGT\n>", b"@a\nA\n+\nI\n@"], ids=["fasta", "fastq"])
def test_a_title_without_end_is_refused_soon_after_its_limit(start):
    source = Endless(start)
    with pytest.raises(ParseError, match=r"record 2, .* title is over the limit"):
        screen(host(chunk_size=1 << 20), source)
    assert source.given < 3 * MAX_TITLE_BYTES


def test_an_oversized_record_is_named_by_its_own_number_and_line(monkeypatch):
    monkeypatch.setattr(chunker, "MAX_CHUNK_BYTES", 1 << 20)
    Path("big.fa").write_bytes(b">a\nACGT\n>b\n" + b"A" * (2 << 20))
    with pytest.raises(InputError, match=r"big\.fa: record 2, line 3: it is over 1\.0 MiB"):
        screen(host(chunk_size=1 << 12, worker_memory=(12 << 20) + (1 << 14)), "big.fa")


@pytest.mark.parametrize("mates", [None, "2.fa"], ids=["single", "paired"])
def test_a_record_too_large_for_the_cap_is_refused_by_name(mates):
    Path("1.fa").write_bytes(b">a\nACGT\n>b\n" + b"A" * 200_000)
    Path("2.fa").write_bytes(b">a\nACGT\n>b\nACGT\n")
    with pytest.raises(ResourceError, match=r"1\.fa: record 'b' is over .* more memory"):
        screen(host(worker_memory=1 << 20, chunk_size=1 << 12), "1.fa", mates)
    assert screen(host(worker_memory=1 << 23, chunk_size=1 << 12), "1.fa", mates).bases > 200_000


def test_locate_refuses_a_long_sequence_before_it_has_read_it_all(monkeypatch):
    monkeypatch.setattr(chunker, "MAX_READ_LETTERS", 100_000)
    Path("ref.fa").write_text(f">ref\n{GENOME}\n")
    index = ExactIndex.build("ref.fa", "ref.sai", "cpu", chunk_size=1 << 12)
    source = Endless(b">a\nACGT\n>b\n")
    with pytest.raises(ParseError, match="record 2, line 3: locate takes at most"):
        index.locate_fastx(source, "out.paf")
    assert source.given < 16 << 20


def test_excluded_kmers_count_against_the_cap(monkeypatch):
    """They take 0.8 MB, however often they are named."""
    spared = random_text("spared", 100_000)
    Path("spared.fa").write_bytes(fasta([("a", spared), ("b", spared[::-1][:40])] * 3))
    Path("ref.fa").write_bytes(fasta([("a", spared[:5000]), ("b", GENOME)]))
    cuttings, real = [], Engine.cutting
    monkeypatch.setattr(Engine, "cutting", lambda *a: cuttings.append(real(*a)) or cuttings[-1])
    monkeypatch.setattr(staging, "_LEAST_SHRUNK_CHUNK_BYTES", 1024)

    def build(cap, **options):
        options |= {"chunk_size": 1 << 15, "exclude": "spared.fa", "worker_memory": cap}
        return Filter.from_fastx("ref.fa", backend="cpu", **options)

    capped = build(1_700_000)
    assert [each.chunk_bytes for each in cuttings[1:3]] == [1 << 14] * 2  # to size, and to insert
    assert capped.contains_sequence(GENOME).all()
    assert capped.contains_sequence(spared[:5000]).mean() < 0.01
    assert capped.load_factor == build(None).load_factor
    with pytest.raises(ResourceError, match=r"k-mers to exclude take over 7\d\d\.\d KiB"):
        build(1_000_000)
    with pytest.raises(ResourceError, match=r"k-mers to exclude take 781\.\d KiB"):
        build(1_700_000, bits=8 << 20)
