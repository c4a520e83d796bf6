"""Reads that are written under new names."""

import io
import random
from pathlib import Path

import pytest

from sbf_dask import InputError, screen, screen_samples
from tests.bam_files import TAGS, bam, read_bam, record
from tests.oracle import fastq
from tests.screening import world
from tests.screening.delivered import FIRSTS, PAIRS, SECONDS, SINGLES, put, records
from tests.screening.world import content, saved, without_host

pytestmark = pytest.mark.usefixtures("in_tmp_path")


def titles(name):
    return content(Path(name)).decode().splitlines()[::4]


def test_renamed_reads_are_numbered_as_they_are_written(host):
    sources = saved(Path("R1.fq"), FIRSTS), saved(Path("R2.fq"), SECONDS)
    screen(host, *sources, unmatched="1.fq.gz", unmatched2="2.fq", rename=True, name="gut 7")
    for name, reads in (("1.fq.gz", FIRSTS), ("2.fq", SECONDS)):
        new = [(f"gut_7_{i}", text) for i, (_, text) in enumerate(without_host(reads), 1)]
        assert content(Path(name)) == fastq(new)
    screen(host, *sources, matched="m.fq", unmatched="u.fq", rename=True, name="s")
    for name, is_host in (("m.fq", True), ("u.fq", False)):
        numbers = [i for i, (title, _) in enumerate(FIRSTS, 1) if ("host" in title) == is_host]
        assert titles(name) == [f"@s_{i}" for i in numbers for _ in "12"]


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        (
            b"@a+ b\r\nAC\r\nG\r\n+a+ b\r\n+I\r\nI\r\n@c\n\n+c",
            b"@s_1\r\nAC\r\nG\r\n+\r\n+I\r\nI\r\n@s_2\n\n+",
        ),
        (b">a b\nAC\nG\n>\n>c", b">s_1\nAC\nG\n>s_2\n>s_3"),
    ],
)
def test_renaming_changes_nothing_but_titles(host, given, expected):
    screen(host, io.BytesIO(given), unjudged="out", rename=True, name="s")
    assert Path("out").read_bytes() == expected


def test_renamed_bam_names_no_run(host):
    put("in.bam", bam(records(PAIRS, True, tags=TAGS + b"fnZFLOWCELL.pod5\0")))
    screen(host, "in.bam", unmatched="out.bam", rename=True, name="s")
    new = [(f"s_{i // 2 + 1}", text) for i, (_, text) in enumerate(without_host(PAIRS))]
    header, kept = read_bam(Path("out.bam"))
    assert kept == records(new, True, tags=TAGS.removeprefix(b"RGZrun7\0"))
    assert b"run7" not in header and b"dorado" not in header


def test_lanes_are_renamed_whatever_the_lengths_of_titles_and_numbers(host):
    rng = random.Random(0)
    reads = [
        ("t" * rng.choice([0, 30, 31, 32, 70]), "ACGT" * rng.randrange(20)) for _ in range(111)
    ]
    lanes = [put("1.fq", fastq(reads[:9]) + b"@x\n\n+x"), put("2.fq", fastq(reads[9:]))]
    screen(host, lanes, unmatched="out.gz", rename=True, name="é" * 40, keep_unjudged=True)
    new = enumerate([*reads[:9], ("x", ""), *reads[9:]], 1)
    assert content(Path("out.gz")) == fastq((f"{'é' * 40}_{i}", text) for i, (_, text) in new)


def test_damaged_tags_are_renamed_in_bounds_or_refused(backend):
    host, rng, refused = world.filter_of("", backend=backend), random.Random(1), 0
    for _ in range(60):
        tags = bytearray(TAGS[: rng.randrange(len(TAGS))] + TAGS * rng.randrange(2) + b"XXAx")
        tags[rng.randrange(len(tags))] = rng.choice(b"\0\xffZBi")
        stored = io.BytesIO(bam([record("a", "AC", tags=bytes(tags)), record("b", "GT", tags=b"")]))
        try:
            screen(host, stored, unjudged="out.bam", rename=True, name="s")
            assert read_bam(Path("out.bam"))[1][1] == record("s_2", "GT", tags=b"")
        except InputError as error:
            refused += "damaged tags" in str(error)
    assert 10 < refused < 60


def test_a_run_of_bam_and_fastq_samples_with_reports_and_new_names(on_cpu):
    put("run/barcode01/a.bam", bam(records(PAIRS[:24], True)))
    put("run/barcode01/b.bam", bam(records(PAIRS[24:], True)))
    put("run/barcode02/a.fq", fastq(SINGLES[:30]))
    put("run/barcode02/b.fq", fastq(SINGLES[30:]))
    put("run/barcode03/a.bam", bam([record("a", "AC" * 20, tags=b"XXZno end")]))
    options = {"keep": "unmatched", "reports": "tsv.gz"}
    assert not screen_samples(on_cpu, "run", "out", **options).failed
    assert read_bam(Path("out/barcode01.unmatched.bam"))[1] == records(without_host(PAIRS), True)
    for name in ("barcode01", "barcode02"):
        screen(on_cpu, f"run/{name}", report="alone.tsv")
        assert content(Path(f"out/{name}.report.tsv.gz")) == Path("alone.tsv").read_bytes()
    again = screen_samples(on_cpu, "run", "out", **options)
    assert {sample.status for sample in again.samples} == {"skipped"}
    renamed = screen_samples(on_cpu, "run", "out", **options, rename=True)
    assert [sample.status for sample in renamed.samples] == ["screened", "screened", "failed"]
    assert titles("out/barcode02.unmatched.fastq.gz")[1] == f"@{renamed.samples[1].name}_2"
