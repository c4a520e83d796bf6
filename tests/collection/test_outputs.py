"""Every form of input gives the same profile, and every output says the same."""

import gc
import gzip
import json
import os
import resource
import weakref
from glob import glob
from pathlib import Path
from unittest.mock import ANY
from urllib.parse import unquote

import pyarrow.parquet as pq
import pytest
from click.testing import CliRunner

from sbf_dask import Collection, InputError, Profile, UsageError
from sbf_dask.cli.main import commands
from sbf_dask.steps.split import safe_stems
from tests import bam_files
from tests.collection import plain
from tests.oracle import fasta, fastq, random_text

pytestmark = pytest.mark.usefixtures("in_tmp_path")


def run(*words):
    options = () if words[0] == "info" else ("--backend", "cpu")
    return CliRunner().invoke(commands, [*map(str, words), *options], catch_exceptions=False).stdout


def titles(path):
    return [line[1:] for line in gzip.decompress(path.read_bytes()).decode().splitlines()[::4]]


def test_no_result_depends_on_the_back_end_or_the_chunks(world, tmp_path, backend):
    reads = plain.write_pairs(tmp_path / "few", world.pairs[:120])
    expected = world.collection.profile(*reads, report="expected.tsv", split="expected")
    with Collection.load(world.path, backend, chunk_size=9000) as collection:
        assert collection.profile(*reads, report="found.tsv", split="found") == expected
    assert Path("found.tsv").read_bytes() == Path("expected.tsv").read_bytes()
    found, wanted = (
        {p.name: titles(p) for p in Path(d).glob("*.gz")} for d in ("found", "expected")
    )
    assert found == wanted != {}


def test_gzip_interleaved_folders_and_bam_give_one_profile(world, tmp_path):
    both = [(pair[0], mate) for pair in world.pairs for mate in pair[1:]]
    Path("both.fq.gz").write_bytes(gzip.compress(fastq(both)))
    records = [bam_files.record(*read, flags=(77, 141)[n % 2]) for n, read in enumerate(both)]
    Path("both.bam").write_bytes(bam_files.bam(records))
    Path("lanes").mkdir()
    for lane in range(3):
        plain.write_pairs(tmp_path / "lanes" / f"s_L00{lane}", world.pairs[lane::3])
    profile = world.collection.profile
    assert profile("both.fq.gz", interleaved=True, name="sample") == world.profile
    assert profile("both.bam", name="sample", split="bam") == world.profile
    with open("both.bam", "rb") as pipe:
        assert profile(pipe, name="sample") == world.profile
    assert profile("lanes", name="sample", report="lanes.tsv") == world.profile

    rows = [(r["file"], r["record"], r["id"]) for r in plain.read_tsv(tmp_path / "lanes.tsv")]
    assert rows == [
        (f"lanes/s_L00{lane}_{mate}.fq", str(number), pair[0])
        for lane in range(3)
        for number, pair in enumerate(world.pairs[lane::3])
        for mate in (1, 2)
    ]
    header, written = bam_files.read_bam(tmp_path / "bam" / "b0.bam")
    assert b"PN:sbf-dask" in header
    assert written == [r for r, read in zip(records, both, strict=True) if r in set(written)]
    assert len(written) == world.profile.taxon("b0").records


def test_the_command_writes_every_output(world, tmp_path, capfd):
    run("collect", world.folder / "references", "-o", "refs.sbc", "--note", "<b>note</b>")
    described = json.loads(run("info", "refs.sbc", "--json", "--verify"))
    assert described["references"][0] == {"name": "a0", "length": 20_000}
    assert (described["k"], described["sources"][0]["name"]) == (31, "a0.fa")
    assert "7 references" in run("info", "refs.sbc")

    outputs = "--report r.parquet --split split --html p.html --multiqc p_mqc.json --summary s.json"
    run("profile", "refs.sbc", *world.reads, *outputs.split())
    table = capfd.readouterr().out
    assert table == world.profile.to_tsv()
    assert table.startswith("taxon\trank\ttaxid\tpresent\tdepth\tabundance\tnearest\tidentity\t")
    summary = json.loads(Path("s.json").read_text())
    assert summary.pop("quality_before")["bases"] == summary.pop("quality_after")["bases"]
    assert summary == {"collection": "refs.sbc", **world.profile.to_dict(), "inserts": ANY}
    shares = json.loads(Path("p_mqc.json").read_text())["data"]["sample"]
    assert shares["a0"] == pytest.approx(100 * world.profile.taxon("a0").abundance, abs=1e-3)
    assert sum(shares.values()) == pytest.approx(100, abs=0.01)
    page = Path("p.html").read_text()
    assert "&lt;b&gt;note" in page and 'title="a0: 76.' in page

    rows = pq.read_table("r.parquet").to_pylist()[::2]
    for name in ("a0", "b0", "unassigned"):
        own = [row["id"] for row in rows if name[0] == (row["reference"] or "u")[0]]
        files = [tmp_path / "split" / f"{name}_{mate}.fastq.gz" for mate in (1, 2)]
        assert [*map(titles, files)] == [own, own]
    assert all(row["evidence"] >= 18 for row in rows if row["matched"])
    run("profile", "refs.sbc", *world.reads, "-o", "p.parquet")
    assert pq.read_table("p.parquet") == world.profile.taxa_table()

    run("profile", "refs.sbc", *world.reads, "--rank=reference", "-op.parquet", "--split=each")
    assert pq.read_table("p.parquet") == world.profile.table()
    homes = {title: path.name for path in Path("each").glob("*_1.*") for title in titles(path)}
    assert homes == {
        row["id"]: (f"{row['reference'][0]}0.species" if row["ties"] else row["reference"])
        + "_1.fastq.gz"
        for row in rows
    }


def test_a_sheet_gives_samples_by_species_and_survives_a_bad_sample(world, tmp_path):
    Path("other.fa").write_bytes(fasta([("contig", world.genomes["a2"])]))
    Path("bad.fq").write_bytes(world.reads[0].read_bytes()[:-30])
    Path("empty.fq").touch()
    rows = ["sample,fastq_1,fastq_2", "mix,{},{}".format(*world.reads), "bad,bad.fq,"]
    Path("sheet.csv").write_text(
        "\n".join([*rows, "pure,other.fa,", "none,empty.fq,", "gone,no.fq,"])
    )
    options = "--samples sheet.csv --outdir out --value depth --reports tsv --split out/reads"
    with pytest.raises(InputError, match=r"2 of 5 samples failed \(bad, gone\)"):
        run("profile", world.path, *options.split())
    depths = {name: f"{world.profile.taxon(name).depth:g}" for name in ("a0", "b0")}
    assert plain.read_tsv(tmp_path / "out/profiles.tsv") == [
        {"sample": "mix", **depths},
        {"sample": "bad", "a0": "NA", "b0": "NA"},
        {"sample": "pure", "a0": "1", "b0": "0"},
        {"sample": "none", "a0": "0", "b0": "0"},
        {"sample": "gone", "a0": "NA", "b0": "NA"},
    ]
    assert Path("out/mix.profile.tsv").read_text() == world.profile.to_tsv()
    assert len(plain.read_tsv(tmp_path / "out/pure.report.tsv")) == 1
    assert sorted(glob("*", root_dir="out/reads/pure")) == ["a0.fasta.gz", "unassigned.fasta.gz"]
    assert not list(Path("out").rglob("*bad*"))
    assert "bad.fq: record" in Path("out/profiles.html").read_text()
    sheet = world.collection.profile_samples("sheet.csv")
    assert sheet.table("present").to_pydict()["a2"] == [0, None, 1, 0, None]
    assert sheet.taxa_table("present").to_pydict()["a0"] == [1, None, 1, 0, None]
    assert [*sheet.failed] == ["bad", "gone"]
    whole = {"collection": "refs.sbc", **sheet.to_dict()}
    for sample in whole["samples"]:
        sample |= dict.fromkeys(("inserts", "quality_before", "quality_after"), ANY)
    assert json.loads(Path("out/profiles.json").read_text()) == whole
    assert (
        Profile.from_dict(json.loads(Path("out/mix.profile.json").read_text()))
        == sheet.profiles["mix"]
    )


def test_any_name_gives_a_safe_file_and_stays_text(tmp_path):
    names = ["../up", "a/b", "a_b", "A_b", "=1+1", "-rf", "<i>x</i>", ".", "é" * 300, "a b"]
    stems = safe_stems(["unassigned", "ambiguous", *names])[2:]
    assert stems[:4] == ["___up", "a_b.4", "a_b", "A_b.6"]
    texts = {f"r{number}": random_text(number, 400) for number in range(len(names))}
    Path("all.fa").write_bytes(fasta(texts.items()))
    collection = Collection.build(
        "all.fa", "c.sbc", "cpu", labels=dict(zip(texts, names, strict=True))
    )
    outputs = {"output": "p.tsv", "html": "p.html", "multiqc": "p_mqc.json"}
    collection.profile("all.fa", split="d/e", compression="none", **outputs)
    assert {path.name: path.read_bytes() for path in tmp_path.rglob("*.fasta")} == {
        f"{stem}.fasta": fasta([record]) for stem, record in zip(stems, texts.items(), strict=True)
    } | {"unassigned.fasta": b""}
    assert {path.parent for path in tmp_path.rglob("*.fasta")} == {tmp_path / "d/e"}
    assert not any(stem.startswith(("-", ".")) for stem in stems)
    assert "\n'=1+1\t" in Path("p.tsv").read_text()
    assert "<i>x" not in Path("p.html").read_text() + Path("p_mqc.json").read_text()


def test_names_survive_in_ties_and_in_a_sheets_table(tmp_path):
    names = ["=1", "Bacteria;Bacillota", "@50%3B", "5% GC", "sample"]
    Path("all.fa").write_bytes(fasta((f"r{n}", random_text(1, 400)) for n in range(5)))
    labels = {f"r{number}": name for number, name in enumerate(names)}
    collection = Collection.build("all.fa", "c.sbc", "cpu", labels=labels)
    collection.profile("all.fa", report="r.parquet")
    row = pq.read_table("r.parquet").to_pylist()[0]
    assert [row["reference"], *map(unquote, row["ties"].split(";"))] == names
    profile = collection.profile("all.fa", report="r.tsv", output="not.parquet.tsv")
    row = plain.read_tsv(tmp_path / "r.tsv")[0]
    assert (row["reference"], row["ties"]) == ("'=1", "Bacteria%3BBacillota;'@50%253B;5% GC;sample")
    assert Path("not.parquet.tsv").read_text() == profile.to_tsv()
    Path("sheet.csv").write_text("sample,fastq_1\nx,all.fa\n")
    columns = collection.profile_samples("sheet.csv").table("present").to_pydict()
    assert columns == {"sample_": ["x"], **{name: [1] for name in names}}


def test_a_split_removes_its_earlier_reads_and_points_out_those_of_others(world, caplog):
    def split(name):
        world.collection.profile(world.folder / "references" / f"{name}.fa", split="split")

    for name in "c", "c", "b0":
        split(name)
    assert not Path("split/c.fasta.gz").exists() and "there before" not in caplog.text
    Path("split/c.fasta.gz").write_bytes(b"the user's own")
    split("b0")
    assert "none of this split: c.fasta.gz" in caplog.text
    assert Path("split/c.fasta.gz").read_bytes() == b"the user's own"


def test_closing_frees_the_memory_at_once(world, tmp_path, backend):
    reads = plain.write_pairs(tmp_path / "few", world.pairs[:2])
    gc.disable()
    try:
        with Collection.load(world.path, backend) as collection:
            collection.profile(*reads)
            held = weakref.ref(collection.resident.table.backend)
        assert held() is None
    finally:
        gc.enable()


def test_a_split_needs_few_open_files(tmp_path):
    Path("all.fa").write_bytes(fasta((f"r{n}", random_text(n, 100)) for n in range(150)))
    collection = Collection.build("all.fa", "c.sbc", "cpu", by_record=True)
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (len(os.listdir("/proc/self/fd")) + 50, limits[1]))
    try:
        collection.profile("all.fa", split="split")
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert len(glob("split/*")) == 151


def test_bad_reads_leave_no_output(world, tmp_path):
    first, second = (path.read_bytes() for path in world.reads)
    Path("cut.fq.gz").write_bytes(gzip.compress(first)[:-500])
    Path("renamed.fq").write_bytes(second.replace(b"@b1", b"@x1"))
    Path("old.tsv").write_text("old")
    outputs = {"output": "old.tsv", "report": "r.tsv", "split": "new/split", "html": "p.html"}
    with Collection.load(world.path, "cpu", chunk_size=20_000) as collection:
        with pytest.raises(InputError, match=r"cut\.fq\.gz"):
            collection.profile("cut.fq.gz", **outputs)
        with pytest.raises(InputError, match="mates need the same names"):
            collection.profile(world.reads[0], "renamed.fq", **outputs)
        assert collection.profile(world.reads[0], "renamed.fq", check_names=False) == world.profile
    assert sorted(os.listdir()) == ["cut.fq.gz", "old.tsv", "renamed.fq"]
    assert Path("old.tsv").read_text() == "old"
    with pytest.raises(UsageError, match="closed"):
        collection.profile("renamed.fq")


@pytest.mark.parametrize(
    ("words", "problem"),
    [
        ("", "give either"),
        ("a1.fastq.gz --rank genus", "has no taxonomy"),
        ("--samples s.csv --kraken k.txt", "cannot go with --samples"),
        ("a1.fastq.gz --rank reference --split .", "would replace it"),
        ("a1.fastq.gz --split a1.fastq.gz", "this is a file"),
        ("a1.fastq.gz --split -", "cannot hold files"),
        ("a1.fastq.gz -o a1.fastq.gz", "also an input"),
        ("a1.fastq.gz --report -", "also another output"),
        ("a1.fastq.gz --outdir out", "needs --samples"),
        ("--samples s.csv --report r.tsv", "cannot go with --samples"),
    ],
)
def test_mistakes_are_refused_before_any_work(world, words, problem):
    Path("a1.fastq.gz").write_bytes(gzip.compress(world.reads[0].read_bytes()))
    with pytest.raises(UsageError, match=problem):
        run("profile", world.path, *words.split())
    assert os.listdir() == ["a1.fastq.gz"]
