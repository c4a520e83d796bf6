"""Aligned BAM, CRAM and SAM give back the reads that were aligned."""

import gzip
import io
import json
import os
import random
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import tracemalloc
from pathlib import Path

import numpy as np
import psutil
import pysam
import pytest

from sbf_dask import InputError, UsageError, screen, screen_samples
from sbf_dask.reads import collating
from tests.bam_files import read_bam, record
from tests.oracle import fasta, random_text, reverse_complement
from tests.screening import world
from tests.servers import http_server

pytestmark = pytest.mark.usefixtures("in_tmp_path")

GENOME = world.GENOMES["host"] + random_text("guest", 6000)
HEADER = f"@HD\tVN:1.6\tSO:coordinate\n@SQ\tSN:c\tLN:{len(GENOME)}\n@RG\tID:lane\tSM:gut\n"
TAGS = "XS:i:3\tRX:Z:ACGT\tRG:Z:lane"


def aligned(count):
    """SAM's lines by position; and by name, each read's letters and qualities as sequenced."""
    rng, lines, reads = random.Random(0), [], {}
    for number in range(count):
        name = f"r{number}"
        kinds = [[0x41, 0x81]] * 6 + [[0x41, 0x85], [0x41], [0x81], [0]]
        for flags in rng.choice(kinds):
            at = rng.choice([0, 6000]) + rng.randrange(5900)
            letters, qualities = GENOME[at : at + 60], "".join(rng.choices("#5?I", k=60))
            flags |= 0 if flags & 4 else rng.choice([0, 0x10])
            read = (reverse_complement(letters), qualities[::-1])
            reads.setdefault(name, []).append(read if flags & 0x10 else (letters, qualities))
            cigar = "*" if flags & 4 else "5H60M" if number % 40 == 7 else "60M"
            records = [(flags, cigar), (flags & ~4 | 0x100, "60M"), (flags & ~4 | 0x800, "9H60M")]
            for own_flags, own_cigar in records[: rng.choice([1, 1, 3])]:
                place = f"{name}\t{own_flags}\tc\t{at + 1}\t0\t{own_cigar}\t*\t0\t0"
                lines.append((at, f"{place}\t{letters}\t{qualities}\t{TAGS}\n"))
    return [line for _, line in sorted(lines)], reads


LINES, READS = aligned(120)
CLIPPED = sum("\t5H" in line for line in LINES)


def is_host(reads):
    host = world.GENOMES["host"]
    return any(letters in host or reverse_complement(letters) in host for letters, _ in reads)


def fastq_reads(*paths):
    """By name. The reads of one name must be neighbours, or at one place in two files."""
    texts = [Path(path).read_text().splitlines() for path in paths]
    records = [zip(text[::4], text[1::4], text[3::4], strict=True) for text in texts]
    found = {}
    for title, *read in (each for row in zip(*records, strict=True) for each in row):
        name = title[1:].partition("/")[0]
        assert name not in found or name == next(reversed(found))
        found.setdefault(name, []).append(tuple(read))
    return found


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("aligned")
    (folder / "a.sam").write_text(HEADER + "".join(LINES))
    (folder / "a.sam.gz").write_bytes(gzip.compress((folder / "a.sam").read_bytes()))
    for name in ("gone.fa", "genome.fa"):
        (folder / name).write_bytes(fasta([("c", GENOME)]))
    (folder / "genome.fa.gz").write_bytes(gzip.compress(fasta([("c", GENOME)])))
    for options in (
        ["-b", "-o", f"{folder}/a.bam"],
        ["-T", f"{folder}/gone.fa", "-o", f"{folder}/a.cram"],
    ):
        pysam.view("--no-PG", *options, f"{folder}/a.sam", catch_stdout=False)
    (folder / "gone.fa").unlink()
    return folder


@pytest.fixture(scope="module")
def host(backend):
    return world.filter_of(world.GENOMES["host"], backend=backend, chunk_size=4096)


@pytest.fixture(scope="module")
def on_cpu():
    return world.filter_of(world.GENOMES["host"])


@pytest.mark.parametrize(
    ("name", "is_piped", "reference"),
    [
        ("a.bam", False, None),
        ("a.bam", True, None),
        ("a.sam", False, None),
        ("a.sam.gz", True, None),
        ("a.cram", False, "genome.fa"),
        ("a.cram", True, "genome.fa.gz"),
    ],
)
def test_each_read_comes_once_as_it_was_sequenced_and_with_its_mate(
    host, files, caplog, name, is_piped, reference
):
    source = io.BytesIO((files / name).read_bytes()) if is_piped else files / name
    screen(
        host, source, reference=reference and files / reference, matched="m.fq", unmatched="u.fq"
    )
    assert fastq_reads("m.fq") == {key: each for key, each in READS.items() if is_host(each)}
    assert fastq_reads("u.fq") == {key: each for key, each in READS.items() if not is_host(each)}
    assert f": {CLIPPED} primary records are hard-clipped" in caplog.text
    assert not [*files.glob("genome*.fai")]


@pytest.mark.skipif(not shutil.which("samtools"), reason="samtools is not installed")
def test_the_reads_are_those_of_samtools(on_cpu, files):
    theirs = f"samtools collate -Ou {files}/a.bam scratch | samtools fastq -1 1 -2 2 -0 0 -s s"
    subprocess.run(theirs, shell=True, check=True, capture_output=True)
    screen(
        on_cpu,
        files / "a.bam",
        matched="m1.fq",
        matched2="m2.fq",
        unmatched="u1.fq",
        unmatched2="u2.fq",
    )
    assert fastq_reads("m1.fq", "m2.fq") | fastq_reads("u1.fq", "u2.fq") == fastq_reads("1", "2")
    singles = fastq_reads("m1.single.fq") | fastq_reads("u1.single.fq")
    assert singles == fastq_reads("0") | fastq_reads("s")


def test_bam_output_is_unaligned_keeps_other_tags_and_is_read_again(on_cpu, files):
    Path("sheet.csv").write_text(f"sample,cram\ngut,{files}/a.cram\ngut,{files}/a.sam\n")
    first = screen_samples(on_cpu, "sheet.csv", "out", reference=files / "genome.fa").total
    header, _ = read_bam(Path("out/gut.matched.bam"))
    assert header.startswith(b"@HD\tVN:1.6\tSO:unsorted\n@RG\tID:lane\tSM:gut\n@PG\tID:sbf-dask")
    with pysam.AlignmentFile("out/gut.matched.bam", check_sq=False) as file:
        seen = {(each.flag, *sorted(each.get_tags())) for each in file}
    assert seen == {(flags, ("RG", "lane"), ("RX", "ACGT")) for flags in (4, 77, 141)}
    again = screen(on_cpu, "out/gut.matched.bam")
    assert again.records == again.matched_records == first.matched_records
    assert on_cpu.query_fastx(files / "a.sam").records == first.records / 2


def test_single_reads_of_an_earlier_run_do_not_stay_beside_new_outputs(on_cpu, files):
    outputs = {"matched": "m1.fq.gz", "matched2": "m2.fq.gz"}
    for _ in range(2):  # aligned input replaces all three files
        screen(on_cpu, files / "a.bam", **outputs)
    mates = [world.saved(Path(f"in_{n}.fq"), reads) for n, reads in enumerate(world.pairs(9), 1)]
    earlier = Path("m1.fq.gz").read_bytes()
    with pytest.raises(UsageError, match=r"m1\.single\.fq\.gz: these reads of an earlier run"):
        screen(on_cpu, *mates, **outputs)
    assert Path("m1.fq.gz").read_bytes() == earlier
    Path("m1.single.fq.gz").write_bytes(gzip.compress(b""))
    assert screen(on_cpu, *mates, **outputs).records == 18


def test_a_folder_s_reference_is_no_sample_and_names_have_no_ending(on_cpu, files):
    Path("sent").mkdir()
    for name, source in {"gut.cram": "a.cram", "skin.sam": "a.sam", "g.fa": "genome.fa"}.items():
        shutil.copy(files / source, Path("sent", name))
    plate = screen_samples(on_cpu, "sent", "out", reference="sent/g.fa")
    assert [sample.name for sample in plate.samples] == ["gut", "skin"]
    for name in ("gut.cram", "skin.sam"):
        screen(on_cpu, f"sent/{name}", reference="sent/g.fa", multiqc="a_mqc.json")
        assert [*json.loads(Path("a_mqc.json").read_text())["data"]] == [Path(name).stem]


def test_sam_with_no_header_is_told_how_to_get_one(on_cpu):
    with pytest.raises(InputError, match="SAM with no header; use `samtools view -h`"):
        screen(on_cpu, io.BytesIO("".join(LINES).encode()))


def test_cram_and_its_reference_may_be_urls(on_cpu, files):
    with http_server(files) as server:
        summary = screen(on_cpu, f"{server.url}/a.cram", reference=f"{server.url}/genome.fa")
    assert summary.matched_records == sum(len(each) for each in READS.values() if is_host(each))


def test_cram_asks_no_server_for_its_reference(on_cpu, files, monkeypatch):
    Path("other.fa").write_bytes(fasta([("c", GENOME[::-1])]))
    with http_server(files) as server:
        monkeypatch.setenv("REF_PATH", f"{server.url}/%s")
        stored = pysam.AlignmentFile(files / "a.cram").header.to_dict()
        stored["SQ"][0]["UR"] = f"{server.url}/genome.fa"
        Path("header.sam").write_text(str(pysam.AlignmentHeader.from_dict(stored)))
        pysam.reheader("-P", "-i", "header.sam", shutil.copy(files / "a.cram", "a.cram"))
        with pytest.raises(InputError, match=r"a\.cram: .*compressed as --reference"):
            on_cpu.query_fastx("a.cram")
        with pytest.raises(InputError, match="--reference must be the very genome"):
            on_cpu.query_fastx("a.cram", reference="other.fa")
    assert not server.requests


@pytest.mark.parametrize(("name", "cut"), [("a.bam", 28), ("a.cram", 38), ("a.sam", 100)])
def test_a_cut_file_is_refused(on_cpu, files, name, cut):
    source = io.BytesIO((files / name).read_bytes()[:-cut])
    with pytest.raises(InputError, match=r"cut short|htslib cannot read it"):
        screen(on_cpu, source, reference=files / "genome.fa", matched="m.fq")
    assert not os.listdir()


@pytest.mark.parametrize("damage", ["a container's header", "a second file"])
def test_cram_that_cannot_be_read_to_its_end_is_refused(on_cpu, files, damage):
    options = ["--output-fmt-option", "no_ref=1", "--output-fmt-option", "seqs_per_slice=50"]
    pysam.view("-C", *options, "-o", "a.cram", str(files / "a.sam"), catch_stdout=False)
    pysam.index("a.cram")
    third = int(gzip.decompress(Path("a.cram.crai").read_bytes()).splitlines()[2].split()[3])
    data = bytearray(Path("a.cram").read_bytes())
    data[third + 6] ^= damage == "a container's header"
    Path("a.cram").write_bytes(data * (1 + (damage == "a second file")))
    with pytest.raises(InputError, match="htslib cannot read it"):
        screen(on_cpu, "a.cram")


@pytest.mark.parametrize("form", ["r{}/{mate}", "SRR5.{}.{mate}", "SRR5.{}", "run.7.{}"])
def test_mates_meet_whether_or_not_their_names_number_them(on_cpu, form):
    """Only the first mate of pair 1 is of the host, and no mate is beside its own."""
    starts = {(1, 1): 0, (2, 2): 7000, (1, 2): 7200, (2, 1): 7100}
    lines = (
        f"{form.format(pair, mate=mate)}\t{1 | 0x40 * mate}\tc\t{at + 1}\t0\t60M\t*\t0\t0\t"
        f"{GENOME[at : at + 60]}\t{'I' * 60}\n"
        for (pair, mate), at in starts.items()
    )
    Path("a.sam").write_text(HEADER + "".join(lines))
    assert screen(on_cpu, "a.sam", matched="m.fq").paired
    assert Path("m.fq").read_text().split()[1::4] == [GENOME[:60], GENOME[7200:7260]]


@pytest.mark.parametrize("block_bytes", [2000, 1 << 24])
def test_merged_runs_that_use_the_same_names_keep_their_own_mates(on_cpu, monkeypatch, block_bytes):
    """In the run `lone`, no read has a mate. In `bare`, a mate has lost its tags."""
    monkeypatch.setattr(collating, "BLOCK_BYTES", block_bytes)
    rng, lines, pairs, singles = random.Random(2), [], set(), set()
    starts = iter(rng.sample(range(len(GENOME) - 60), 1000))
    for number in range(100):
        for run in ("a", "ab", "b", "lone") if number else ("bare",):
            reads = []
            for mate in [rng.choice([1, 2])] if run == "lone" else [1, 2]:
                reads.append(GENOME[(at := next(starts)) : at + 60])
                tags = rng.choice(["", "\tZB:B:s,18258,90", "\tCO:Z:RGZa\tZI:i:7"])
                tags = "" if (run, mate) == ("bare", 2) else f"{tags}\tRG:Z:{run}"
                place = f"{number}\t{1 | 0x40 * mate}\tc\t{at + 1}\t0\t60M\t*\t0\t0"
                lines.append((at, f"{place}\t{reads[-1]}\t{'I' * 60}{tags}\n"))
            (singles if run == "lone" else pairs).add(tuple(reads))
    Path("a.sam").write_text(HEADER + "".join(line for _, line in sorted(lines)))
    files = {"matched": "m1.fq", "matched2": "m2.fq", "unmatched": "u1.fq", "unmatched2": "u2.fq"}
    screen(on_cpu, "a.sam", **files)

    def written(*endings):
        columns = (
            [line for kind in "mu" for line in Path(kind + ending).read_text().split()[1::4]]
            for ending in endings
        )
        return set(zip(*columns, strict=True))

    assert written("1.fq", "2.fq") == pairs
    assert written("1.single.fq") == singles


@pytest.mark.parametrize("block_bytes", [3000, 50_000, 1 << 24])
def test_mates_meet_however_far_apart_in_memory_that_does_not_grow(monkeypatch, block_bytes):
    monkeypatch.setattr(collating, "BLOCK_BYTES", block_bytes)
    rng = random.Random(1)
    count = min(block_bytes // 5, 6000)
    given = [
        (f"r{n}", flags)
        for n in range(count)
        for flags in rng.choice([[77, 141]] * 8 + [[4], [141]])
    ]
    given += [("same", 77)] * 20
    rng.shuffle(given)
    data = np.frombuffer(b"".join(record(n, "A" * 200, f, b"") for n, f in given), np.uint8)
    found, at = [], 0

    def read(size):
        nonlocal at
        return data[at : (at := at + size)]

    with tempfile.TemporaryFile() as kept:
        tracemalloc.start()
        for text in collating.collated("", read):
            kept.write(text.data)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        kept.seek(0)
        while size := int.from_bytes(kept.read(4), "little"):
            body = kept.read(size)
            found.append((body[32:].partition(b"\0")[0].decode(), body[14]))
    paired = {name for name, flags in given if flags == 77} & {n for n, f in given if f == 141}
    assert sorted(found) == sorted((name, flags if name in paired else 4) for name, flags in given)
    assert found[1 : 2 * len(paired) : 2] == [
        (name, 141) for name, _ in found[: 2 * len(paired) : 2]
    ]
    assert block_bytes != 50_000 or peak < len(data) / 2


def test_a_killed_command_leaves_no_process_and_no_temporary_file(on_cpu, files, tmp_path):
    on_cpu.save("host.sbf")
    os.mkdir(scratch := tmp_path / "scratch")
    words = [sys.executable, "-m", "sbf_dask", "query", "host.sbf", "-", "--backend", "cpu"]
    with subprocess.Popen(
        words,
        stdin=subprocess.PIPE,
        env=os.environ | {"TMPDIR": str(scratch)},
        start_new_session=True,
    ) as command:
        command.stdin.write(HEADER.encode())
        while len(helpers := psutil.Process(command.pid).children(recursive=True)) < 2:
            command.stdin.write("".join(LINES * 5).encode())
            command.stdin.flush()
        os.killpg(command.pid, signal.SIGKILL)
    while any(each.is_running() and each.status() != psutil.STATUS_ZOMBIE for each in helpers):
        time.sleep(0.05)
    assert not os.listdir(scratch)
