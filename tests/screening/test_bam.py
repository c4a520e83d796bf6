"""Screening unaligned BAM."""

import gzip
import io
from pathlib import Path

import pytest

from sbf_dask import InputError, UsageError, screen
from tests.bam_files import HEADER, bam, plain_bam, read_bam, record
from tests.oracle import fastq
from tests.screening import world
from tests.screening.delivered import OUR_LINE, PAIRS, SINGLES, put, records
from tests.screening.world import content, saved, with_host, without_host

pytestmark = pytest.mark.usefixtures("in_tmp_path")


def upper(reads):
    return [(title, text.upper()) for title, text in reads]


@pytest.mark.parametrize("paired", [False, True])
@pytest.mark.parametrize("piped", [False, True])
def test_bam_records_pass_through_and_pairs_stay_together(host, paired, piped):
    reads = PAIRS if paired else SINGLES
    stored = bam(records(reads, paired))
    source = io.BytesIO(stored) if piped else put("in.bam", stored)
    summary = screen(host, source, matched="host.bam", unmatched="clean")
    assert read_bam(Path("host.bam")) == (HEADER + OUR_LINE, records(with_host(reads), paired))
    assert read_bam(Path("clean")) == (HEADER + OUR_LINE, records(without_host(reads), paired))
    assert (summary.paired, summary.matched_records) == (paired, len(with_host(reads)))


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_bam_that_is_no_longer_bgzf_is_still_bam(on_cpu, pack):
    for name, reads in (("in/a.bam", PAIRS[:6]), ("in/b.bam", PAIRS[6:])):
        put(name, pack(plain_bam(records(reads, True))))
    screen(on_cpu, "in", unmatched="out.bam")
    assert read_bam(Path("out.bam")) == (HEADER + OUR_LINE, records(without_host(PAIRS), True))


def test_samtools_reads_what_we_write_from_what_it_wrote(on_cpu):
    pysam = pytest.importorskip("pysam")
    kept = [read for read in SINGLES if read[1]]
    lines = (f"{t}\t4\t*\t0\t0\t*\t*\t0\t0\t{s.upper()}\t*\tML:B:C,7\tRG:Z:run7\n" for t, s in kept)
    put("in.sam", HEADER + (text := "".join(lines)).encode())
    pysam.view("--no-PG", "-b", "-o", "in.bam", "in.sam", catch_stdout=False)
    screen(on_cpu, "in.bam", unmatched="once.bam")
    screen(on_cpu, "once.bam", unmatched="twice.bam")
    pysam.quickcheck("-u", "twice.bam")
    assert pysam.view("twice.bam").splitlines() == [x for x in text.splitlines() if "host" not in x]
    with pysam.AlignmentFile("twice.bam", check_sq=False) as file:
        chain = [(each["ID"], each.get("PP")) for each in file.header["PG"]]
    assert chain == [("basecaller", None), ("sbf-dask", "basecaller"), ("sbf-dask.1", "sbf-dask")]


def test_paired_bam_is_split_into_fastq_and_two_bam_files_are_joined(host):
    screen(host, put("in.bam", bam(records(PAIRS, True))), unmatched="1.fq.gz", unmatched2="2.fq")
    clean = upper(without_host(PAIRS))
    for name, mates in (("1.fq.gz", clean[::2]), ("2.fq", clean[1::2])):
        assert content(Path(name)).split(b"\n")[1::4] == [text.encode() for _, text in mates]
    both = records(PAIRS, True)
    screen(host, put("1.bam", bam(both[::2])), put("2.bam", bam(both[1::2])), unmatched="out.bam")
    assert read_bam(Path("out.bam"))[1] == records(clean, True)


@pytest.mark.parametrize("data", [bam([]), b""])
def test_no_reads_give_a_valid_bam(on_cpu, data):
    for source in (put("in.bam", data), io.BytesIO(data)):
        screen(on_cpu, source, unmatched="out.bam")
        header, kept = read_bam(Path("out.bam"))
        assert not kept and header.startswith(HEADER if data else b"@HD")


@pytest.mark.parametrize(
    ("given", "written"),
    [
        ("a77 b77 a141 b141", "a77 a141 b77 b141"),
        ("a77 a141 b141 b77 c77", "a77 a141 b77 b141 c4"),
        ("a77 a141 b4 c77 c141 d4", "a77 a141 c77 c141 b4 d4"),
        ("a4 b77 c4 b141", "a4 b77 b141 c4"),
    ],
)
def test_the_flags_and_names_of_bam_decide_what_is_a_pair(host, given, written):
    def records_of(words):
        """Only the first mate of `a` is the host's."""
        letters = {"a77": world.GENOMES["host"][:80], "a4": world.GENOMES["host"][:80]}
        return [record(w[0], letters.get(w, "ACGT" * 12), int(w[1:])) for w in words.split()]

    stored = bam(records_of(given))
    put("in/1.bam", stored), put("in/2.bam", bam([]))
    for source in (put("in.bam", stored), io.BytesIO(stored), "in", "out.bam"):
        screen(host, source, matched="m.bam", unmatched="u.bam")
        kept = read_bam(Path("m.bam"))[1] + read_bam(Path("u.bam"))[1]
        assert kept == records_of(written)
        assert len(read_bam(Path("m.bam"))[1]) == written.count("a")
        put("out.bam", bam(kept))


def test_pairs_and_single_reads_are_not_written_where_position_would_pair_them(on_cpu):
    lanes = [put("p.bam", bam(records(PAIRS, True))), put("s.bam", bam(records(SINGLES)))]
    summary = screen(on_cpu, lanes, unmatched="out.bam", check_names=False)
    assert summary.matched_records == len(with_host(PAIRS + SINGLES)) and not summary.paired
    assert screen(on_cpu, "out.bam").records == len(without_host(PAIRS + SINGLES))
    with pytest.raises(InputError, match="one file of text cannot tell apart"):
        screen(on_cpu, lanes, unmatched="out.fq")
    with pytest.raises(InputError, match="no place in two files of mates"):
        screen(on_cpu, lanes, unmatched="1.fq", unmatched2="2.fq")
    lanes = [saved(Path("p.fq"), PAIRS), saved(Path("s.fq"), SINGLES)]
    with pytest.raises(InputError, match=r"p\.fq begins as interleaved pairs, and s\.fq as single"):
        screen(on_cpu, lanes, check_names=False)
    assert not [*Path().glob("[o12]*.fq")]


def test_an_output_claims_an_order_only_if_it_has_it(on_cpu):
    by_name = b"@HD\tVN:1.6\tSO:queryname\tSS:queryname:natural\tpb:5.0.0\n"
    lanes = [put(f"{name}.bam", bam([record(name, "ACGT" * 12)], by_name)) for name in "za"]
    screen(on_cpu, lanes[0], unmatched="one.bam")
    screen(on_cpu, lanes, unmatched="two.bam")
    assert read_bam(Path("one.bam"))[0].startswith(by_name)
    assert read_bam(Path("two.bam"))[0].startswith(b"@HD\tVN:1.6\tSO:unsorted\tpb:5.0.0\n@PG")
    mixed = [record("a", "AC"), record("b", "AC", 77), record("b", "AC", 141)]
    with pytest.raises(InputError, match="sorted by name, and mixes pairs with single reads"):
        screen(on_cpu, io.BytesIO(bam(mixed, by_name)), unmatched="mixed.bam")


def test_only_bam_is_written_as_bam(on_cpu):
    with pytest.raises(UsageError, match="samtools import"):
        screen(on_cpu, saved(Path("in.fq"), SINGLES), unmatched="out.bam")
    with pytest.raises(InputError, match="only BAM is written as BAM"):
        screen(on_cpu, io.BytesIO(fastq(SINGLES)), unmatched="out.bam")
    with pytest.raises(UsageError, match=r"out\.bam"):
        screen(on_cpu, put("in.bam", bam([])), report="out.bam")
