"""Screening folders of small files."""

import gzip
import json
from itertools import cycle, pairwise
from pathlib import Path

import pytest
from click.testing import CliRunner

from sbf_dask import Call, InputError, ParseError, screen, screen_samples
from sbf_dask.backends import select_backend
from sbf_dask.cli.main import commands
from sbf_dask.reads.chunker import ChunkOptions
from sbf_dask.reads.inputs import fastx_inputs
from sbf_dask.reads.mates import MatedInput
from tests.bam_files import HEADER, bam, bgzf, read_bam
from tests.oracle import fasta, fastq
from tests.screening import world
from tests.screening.delivered import FIRSTS, OUR_LINE, SECONDS, SINGLES, put, records
from tests.screening.world import content, saved, with_host, without_host

pytestmark = pytest.mark.usefixtures("in_tmp_path")


def batches(reads):
    """One is empty, and one is larger than a small chunk."""
    sizes, cuts = cycle([4, 0, 2, 12, 2, 4]), [0]
    while cuts[-1] < len(reads):
        cuts.append(cuts[-1] + next(sizes))
    return [reads[start:stop] for start, stop in pairwise(cuts)]


SPELLINGS = {
    "fq": lambda reads, number: fastq(reads),
    "fq.gz": lambda reads, number: gzip.compress(fastq(reads)),
    "fastq.gz": lambda reads, number: b"".join(gzip.compress(fastq([read])) for read in reads),
    "fq.bgz": lambda reads, number: bgzf(fastq(reads)),
    "fa": lambda reads, number: fasta(reads),
    "FASTQ": lambda reads, number: (
        b"\xef\xbb\xbf" * (number == 3) + fastq(reads)[: -1 if number == 4 else None]
    ),
    "bam": lambda reads, number: bam(records(reads), HEADER + b"@RG\tID:%d\n" % (number % 2)),
}


@pytest.mark.parametrize(
    ("ending", "chunk_size"),
    [*((ending, None) for ending in SPELLINGS), ("fq.gz", 2048), ("FASTQ", 2048), ("bam", 2048)],
)
def test_a_folder_of_small_files_gives_what_its_files_give_one_by_one(backend, ending, chunk_size):
    host = world.filter_of(world.GENOMES["host"], backend=backend, chunk_size=chunk_size)
    names = [
        put(f"barcode01/run_pass_barcode01_{number}.{ending}", SPELLINGS[ending](reads, number))
        for number, reads in enumerate(batches(SINGLES))
    ]
    put("barcode01/report.html", b"<html>")
    summary = screen(host, "barcode01", unmatched="clean", report="r.tsv", multiqc="m.json")
    assert (
        summary.records == len(SINGLES)
        and "barcode01" in json.loads(content(Path("m.json")))["data"]
    )
    rows = [line.split("\t") for line in Path("r.tsv").read_text().splitlines()]
    expected = [
        (str(number), title, name, str(int("host" in title)))
        for name, reads in zip(names, batches(SINGLES), strict=True)
        for number, (title, _) in enumerate(reads)
    ]
    columns = [rows[0].index(name) for name in ("record", "id", "file", "matched")]
    assert [tuple(row[at] for at in columns) for row in rows[1:]] == expected
    host.query_fastx("barcode*/*_[0-9]*", "q.tsv")
    assert Path("q.tsv").read_text() == Path("r.tsv").read_text()
    if ending == "fq.gz":
        assert host.collect_report("barcode01")["file"].to_pylist() == [row[2] for row in expected]
    if ending == "bam":
        header = HEADER + b"@RG\tID:0\n@RG\tID:1\n" + OUR_LINE
        assert read_bam(Path("clean")) == (header, records(without_host(SINGLES)))
    else:
        assert content(Path("clean")) == (fasta if ending == "fa" else fastq)(without_host(SINGLES))


@pytest.mark.parametrize("ending", ["fq", "fq.gz", "fastq.gz", "fq.bgz", "bam"])
def test_small_files_share_a_chunk_that_the_device_decodes(backend, ending):
    for number, reads in enumerate(batches(SINGLES)):
        put(f"in/{number}.{ending}", SPELLINGS[ending](reads, number))
    cutting = ChunkOptions(1 << 20, 1 << 20, backend=select_backend(backend))
    ((chunk,),) = MatedInput(tuple(zip(fastx_inputs("in"))), bundles=True).chunks(cutting)
    assert len(chunk.parts) == len(batches(SINGLES))
    assert chunk.is_host_decoded == (backend == "cpu" and ending != "fq")


def lanes_of_pairs():
    for number, mates in enumerate(zip(batches(FIRSTS), batches(SECONDS), strict=True)):
        for mate, reads in enumerate(mates, 1):
            put(f"gut/gut_S1_L001_R{mate}_{number:03}.fastq.gz", gzip.compress(fastq(reads)))


def test_mates_in_a_folder_are_found_by_their_names_or_by_two_patterns(host, on_cpu):
    lanes_of_pairs()
    put("plate.csv", b"sample,fastq_1\ngut,gut\n")
    screen(host, "gut", unmatched="a.1", unmatched2="a.2")
    screen(on_cpu, "gut/*_R1_*", "gut/*_R2_*", unmatched="b.1", unmatched2="b.2")
    screen_samples(on_cpu, "plate.csv", "out", compression="none")
    for mate, reads in ((1, FIRSTS), (2, SECONDS)):
        for name in (f"a.{mate}", f"b.{mate}", f"out/gut.unmatched_{mate}.fastq"):
            assert Path(name).read_bytes() == fastq(without_host(reads))


def test_an_error_in_one_of_many_small_files_names_its_file_and_record(host):
    lanes_of_pairs()
    name = "gut/gut_S1_L001_R2_005.fastq.gz"
    good = gzip.decompress(Path(name).read_bytes()).split(b"\n")
    lines = [*good[:4], good[4].replace(b":", b";"), *good[5:]]
    put(name, gzip.compress(b"\n".join(lines)))
    with pytest.raises(InputError, match=f"R1_005.fastq.gz and {name}: record 2 is"):
        screen(host, "gut")
    put(
        name,
        gzip.compress(b"\n".join([*good[:5], b"#" + good[5], b"+", b"I" + good[7], *good[8:]])),
    )
    for run in (lambda: screen(host, "gut"), lambda: host.query_fastx("gut")):
        with pytest.raises(ParseError, match=f"{name}: record 2, line 6"):
            run()
    put(name, gzip.compress(b"\n".join(good[4:])))
    with pytest.raises(InputError, match=name):
        screen(host, "gut")
    put(name, gzip.compress(b"\n".join(good))[:-5])
    with pytest.raises(InputError, match=f"{name}: truncated"):
        host.query_fastx("gut")


def test_a_report_of_another_call_is_not_taken_as_finished(on_cpu):
    put("run/a.fq", fastq(SINGLES))
    strict = Call(min_hits=10**6)
    screen_samples(on_cpu, "run", "out", reports="tsv")
    screen_samples(on_cpu, "run", "out", call=strict)
    screen_samples(on_cpu, "run", "out", call=strict, reports="tsv")
    rows = [line.split("\t") for line in Path("out/a.report.tsv").read_text().splitlines()]
    assert {row[rows[0].index("matched")] for row in rows[1:]} == {"0"}


def test_the_name_check_can_be_turned_off(on_cpu):
    on_cpu.save("host.sbf")
    saved(Path("a"), FIRSTS)
    saved(Path("b"), [("other", text) for _, text in SECONDS])
    words = "screen host.sbf a b --matched m --matched2 m2 --backend cpu"
    assert "--no-name-check" in str(CliRunner().invoke(commands, words).exception)
    assert CliRunner().invoke(commands, f"{words} --no-name-check").exit_code == 0
    assert Path("m").read_bytes() == fastq(with_host(FIRSTS))
