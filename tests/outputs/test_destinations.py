"""A slip in an output's name costs no data, and gets a message that names the cause."""

import gzip
import json
import os
import stat

import pytest

from sbf_dask import Filter, SbfError, UsageError, screen
from tests.oracle import fastq
from tests.small_job import READS, shell


def test_sequences_are_never_replaced_by_a_report_or_a_filter(small_filter, tmp_path):
    mates = tmp_path / "R2.fastq.gz"
    mates.write_bytes(b"precious")
    for slip in (
        lambda: small_filter.query_fastx("reads.fq", mates),
        lambda: small_filter.save(mates),
    ):
        with pytest.raises(UsageError, match="order of the arguments"):
            slip()
    with pytest.raises(UsageError, match="is not a checkpoint"):
        small_filter.insert_fastx("ref.fa", checkpoint="ref.sbf")
    assert mates.read_bytes() == b"precious" and Filter.load("ref.sbf", "cpu").load_factor


@pytest.mark.parametrize(("ending", "store"), [("fq", bytes), ("fq.gz", gzip.compress)])
def test_first_mates_in_an_outputs_place_are_kept(ending, store, small_filter, tmp_path):
    firsts = store(fastq([(f"{name}/1", letters[::-1]) for name, letters in READS]))
    (tmp_path / f"R1.{ending}").write_bytes(firsts)
    (tmp_path / "R2.fq").write_bytes(fastq([(f"{name}/2", letters) for name, letters in READS]))
    job = shell(f"sbf-dask screen ref.sbf --unmatched R1.{ending} R2.fq")
    assert job.returncode == 2 and "holds the mates of R2.fq" in job.stderr
    assert (tmp_path / f"R1.{ending}").read_bytes() == firsts


@pytest.mark.parametrize(
    "earlier",
    [fastq(READS), fastq(READS[:1]), fastq(READS[1::2]), fastq([("x", "ACGT")]), b"", b"\0 junk"],
    ids=["all", "the first", "some", "another sample's", "empty", "damaged"],
)
def test_an_earlier_output_is_replaced(earlier, small_filter, tmp_path):
    (tmp_path / "kept.fq").write_bytes(earlier)
    screen(small_filter, "reads.fq", matched="kept.fq")
    assert (tmp_path / "kept.fq").read_bytes() == fastq(READS)


@pytest.mark.parametrize(
    ("reads", "name", "words"),
    [
        ("reads.fq", "kept.fa", "the reads are FASTQ, and are not converted"),
        ("ref.fa", "kept.FASTQ", "the reads are FASTA, and are not converted"),
        ("reads.fq", "kept.fq.zstd", "does not write .zstd"),
        ("reads.fq", "kept.fastq", None),
        ("ref.fa", "kept.fna", None),
        ("reads.fq", "kept.txt", None),
    ],
)
def test_reads_are_not_written_under_a_misleading_name(small_filter, reads, name, words, tmp_path):
    loaded = Filter.load("ref.sbf", "cpu", chunk_size=20_000)
    if words is None:
        screen(loaded, reads, matched=name)
        assert (tmp_path / name).read_bytes() == (tmp_path / reads).read_bytes()
        return
    with pytest.raises(UsageError, match=words):
        screen(loaded, reads, matched=name)
    with pytest.raises(SbfError, match=words), open(reads, "rb") as stream:
        screen(loaded, stream, matched=name)
    assert not (tmp_path / name).exists()


def test_a_replaced_output_stays_private(small_filter, tmp_path):
    (tmp_path / "kept.fq").touch(0o600)
    screen(small_filter, "reads.fq", matched="kept.fq")
    assert (tmp_path / "kept.fq").read_bytes() == fastq(READS)
    assert stat.S_IMODE(os.stat("kept.fq").st_mode) == 0o600


def test_an_open_descriptor_is_written_to_and_not_replaced(small_filter, tmp_path):
    query = "sbf-dask query ref.sbf reads.fq -o /dev/stdout --summary s.json.gz"
    assert shell(f"(echo first; {query}; echo last) > log").returncode == 0
    lines = (tmp_path / "log").read_text().splitlines()
    assert (lines[0], len(lines), lines[-1]) == ("first", len(READS) + 3, "last")
    assert json.loads(gzip.decompress((tmp_path / "s.json.gz").read_bytes()))["records"] == 500
