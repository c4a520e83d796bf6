"""Interleaved pairs are known by their first reads."""

import io
import os
import random
import threading
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

from sbf_dask import InputError, screen, screen_samples
from sbf_dask.backends import select_backend
from sbf_dask.cli.main import commands
from sbf_dask.reads.first_reads import Read, are_interleaved, are_mates, first_reads
from tests.bam_files import bam, plain_bam, record
from tests.oracle import fasta, fastq
from tests.screening import world
from tests.screening.world import interleave, saved, with_host

pytestmark = pytest.mark.usefixtures("in_tmp_path")

FIRSTS, SECONDS = world.pairs(30)
PAIRS = interleave(FIRSTS, SECONDS)


@pytest.fixture(scope="module")
def host(backend):
    return world.filter_of(world.GENOMES["host"], backend=backend, chunk_size=2048)


@pytest.mark.parametrize(
    ("titles", "expected"),
    [
        ("a/1,a/2", True),
        ("a 1:N:0:1,a 2:N:0:1,b 1:N:0:1", True),
        ("a,a,b,b", True),
        ("SRR1.1.1,SRR1.1.2,SRR1.2.1,SRR1.2.2", True),
        ("orphan/2,a/1,a/2", True),
        ("SRR1.1,SRR1.2,SRR1.2,SRR1.3", True),
        ("a/1,b/1,c/1", False),
        ("SRR1.1,SRR1.2,SRR1.3,SRR1.4", False),
        ("read_1,read_2", False),
        ("read_0,read_1,read_2,read_3", False),
        ("read,read,read,read", False),
        ("", False),
    ],
)
def test_which_titles_are_those_of_pairs(titles, expected):
    reads = [Read(title.encode(), b"%d" % at) for at, title in enumerate(titles.split(","))]
    assert are_interleaved(reads) == expected


def test_the_first_reads_are_the_same_in_every_form():
    reads = [("a b", "ACGTA"), ("c", ""), ("d", "GG")]
    wrapped = (
        b"\xef\xbb\xbf\n@a b\r\nACG\r\nta\r\n+a b\r\n@@@\r\n+@\r\n\r\n@c\n\n+\n\n@d\nGG\n+\n@I"
    )
    for text in (fastq(reads), fasta(reads), wrapped, plain_bam(record(*read) for read in reads)):
        assert first_reads(text) == [(title.encode(), text.encode()) for title, text in reads]


def test_names_are_mates_for_the_first_look_as_for_the_back_end():
    rng, cpu = random.Random(0), select_backend("cpu")
    for _ in range(3000):
        one = rng.choice(["", "", "SRR7."]) + "".join(rng.choices("a0123_./rRfF", k=5))
        two = "".join(
            rng.choice([letter] * 3 + [*"123rR"]) if letter in "01fF" else letter for letter in one
        )
        ids = [
            (np.frombuffer(name.encode(), np.uint8).copy(), np.array([0, len(name)]))
            for name in (one, two)
        ]
        expected = cpu.check_mates(*ids, 1) is None
        assert are_mates(Read(one.encode(), b""), Read(two.encode(), b"")) == expected, (one, two)


def test_pairs_stay_together_without_the_flag_from_files_and_pipes(host):
    unflagged = bam([record(title.split()[0], letters) for title, letters in PAIRS])
    for source in (saved(Path("in.fq.gz"), PAIRS), io.BytesIO(fastq(PAIRS))):
        assert screen(host, source, matched="1.fq", matched2="2.fq").paired
        assert Path("1.fq").read_bytes() == fastq(with_host(FIRSTS))
        assert Path("2.fq").read_bytes() == fastq(with_host(SECONDS))
    for source in (saved(Path("in.bam"), unflagged), io.BytesIO(unflagged)):
        assert screen(host, source).matched_records == len(with_host(PAIRS))


def test_in_a_sheet_a_file_gets_two_outputs_and_a_pipe_keeps_all_its_mates_in_one(host):
    saved(Path("a.fq"), PAIRS)
    os.mkfifo("b.fq")
    threading.Thread(target=saved, args=(Path("b.fq"), PAIRS), daemon=True).start()
    Path("sheet.csv").write_text("sample,fastq_1\na,a.fq\nb,b.fq\n")
    assert screen_samples(host, "sheet.csv", "out", compression="none").total.paired
    assert Path("out/a.matched_2.fastq").read_bytes() == fastq(with_host(SECONDS))
    assert Path("out/b.matched.fastq").read_bytes() == fastq(with_host(PAIRS))


@pytest.mark.parametrize("reads", [PAIRS[:-1], PAIRS[:40] + PAIRS[41:-1], PAIRS[1:]])
def test_a_file_that_stops_being_pairs_is_refused_unless_it_is_said_to_be_single(host, reads):
    for source in (saved(Path("in.fq"), reads), io.BytesIO(fastq(reads))):
        with pytest.raises(InputError, match=r"record \d+ .*began as interleaved pairs.*--single"):
            screen(host, source, unmatched="out.fq", check_names=False)
    assert not Path("out.fq").exists()
    summary = screen(host, "in.fq", interleaved=False)
    assert (summary.paired, summary.records) == (False, len(reads))


def test_the_command_takes_single_reads_at_their_word():
    world.filter_of(world.GENOMES["host"]).save("host.sbf")
    saved(Path("in.fq"), PAIRS)
    for flag, output in (("", "pairs.fq"), ("--single", "single.fq")):
        words = f"screen host.sbf in.fq {flag} --matched {output} --backend cpu"
        assert CliRunner().invoke(commands, words).exit_code == 0
    assert Path("pairs.fq").read_bytes() == fastq(with_host(PAIRS))
    assert 0 < Path("single.fq").stat().st_size < Path("pairs.fq").stat().st_size
