"""Agreement with other tools. Each test skips if its tool is not installed."""

import shutil
import subprocess

import mappy
import pytest

from sbf_dask.exact.index import ExactIndex
from tests.exact.texts import (
    mutated,
    random_dna,
    read_fasta,
    read_paf,
    reverse_complement,
    simulate_reads,
    write_fasta,
)


def needs(program):
    return pytest.mark.skipif(not shutil.which(program), reason=f"{program} is not installed")


def run(*command):
    output = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    return [line.split("\t") for line in output.splitlines()]


@pytest.fixture(scope="module")
def primers(tmp_path_factory):
    """A folder of queries and their reference, and our occurrences of them."""
    folder, unit = tmp_path_factory.mktemp("primers"), random_dna(900, 1)
    records = {
        "a": random_dna(20_000) + unit + "NNNN" + reverse_complement(unit) + "GAATTCGAATTC",
        "b": "".join(mutated(unit, 0.02, seed) for seed in range(8)),
    }
    queries = {f"q{at}": unit[at : at + 6 + at % 29] for at in range(0, 860, 11)}
    queries["joint"] = records["a"][-10:] + records["b"][:10]
    queries["gap"] = unit[-10:] + reverse_complement(unit)[:10]
    queries = {name: query for name, query in queries.items() if query != reverse_complement(query)}
    index = ExactIndex.build(write_fasta(folder / "ref.fa", records), folder / "ref.sai", "cpu")
    index.locate_fastx(write_fasta(folder / "q.fa", queries), folder / "out.paf", all=True)
    lines = read_paf(folder / "out.paf")
    assert len(lines) > 5 * len(queries)
    return folder, sorted((x["id"], x["target"], x["strand"], x["target_start"]) for x in lines)


@needs("seqkit")
def test_all_equals_seqkit_locate(primers):
    folder, ours = primers
    _, *rows = run("seqkit", "locate", "-f", folder / "q.fa", folder / "ref.fa")
    assert ours == sorted((row[1], row[0], row[3], int(row[4]) - 1) for row in rows)


@needs("bowtie")
def test_all_equals_bowtie(primers):
    folder, ours = primers
    run("bowtie-build", folder / "ref.fa", folder / "bowtie")
    rows = run("bowtie", "-f", "-v", "0", "-a", "-x", folder / "bowtie", folder / "q.fa")
    assert ours == sorted((row[0], row[2], row[1], int(row[3])) for row in rows)


def by_mappy(reference, reads):
    aligner = mappy.Aligner(str(reference), preset="sr")
    best = {name: next(aligner.map(read), None) for name, read in reads.items()}
    return {
        name: (hit.ctg, "+" if hit.strand > 0 else "-", hit.r_st)
        for name, hit in best.items()
        if hit and hit.mapq >= 30
    }


def by_bowtie2(folder):
    run("bowtie2-build", "--threads", "2", folder / "ref.fa", folder / "bowtie2")
    rows = run("bowtie2", "-f", "--no-head", "-x", folder / "bowtie2", "-U", folder / "reads.fa")
    return {
        row[0]: (row[2], "-" if int(row[1]) & 16 else "+", int(row[3]) - 1)
        for row in rows
        if int(row[4]) >= 30
    }


def agree(one, other):
    return other is not None and one[:2] == other[:2] and abs(one[2] - other[2]) <= 10


@needs("bowtie2")
def test_e_coli_reads_go_where_minimap2_and_bowtie2_put_them(shared_data, tmp_path):
    records = read_fasta(shared_data / "refs" / "ecoli_K12_MG1655.fa.gz")
    reads = simulate_reads(records, 3000, 0.01)
    reads |= {f"random{seed}": random_dna(150, seed) for seed in range(2000)}
    index = ExactIndex.build(write_fasta(tmp_path / "ref.fa", records), tmp_path / "r.sai", "cpu")
    index.locate_fastx(write_fasta(tmp_path / "reads.fa", reads), tmp_path / "out.paf")
    lines = read_paf(tmp_path / "out.paf")
    ours = {line["id"]: (line["target"], line["strand"], line["target_start"]) for line in lines}

    minimap2, bowtie2 = by_mappy(tmp_path / "ref.fa", reads), by_bowtie2(tmp_path)
    confident = [name for name, place in minimap2.items() if agree(place, bowtie2.get(name))]
    assert len(confident) > 2700
    assert sum(agree(minimap2[name], ours.get(name)) for name in confident) >= 0.99 * len(confident)
    assert not [name for name in ours if name.startswith("random")]


def test_real_illumina_reads_go_where_minimap2_puts_them(shared_data, tmp_path):
    reference = shared_data / "refs" / "sars_cov_2.fa.gz"
    path = shared_data / "reads" / "sars_cov_2_illumina_R1.fq.gz"
    reads = [read for _, read, _ in mappy.fastx_read(str(path))][:3000]
    rows = ExactIndex.build(reference, tmp_path / "r.sai", "cpu").locate_records(reads).to_pylist()
    aligner = mappy.Aligner(str(reference), preset="sr")
    hits = [next(aligner.map(read)) for read in reads]
    # Where minimap2 has a gap, we report the longer side of it.
    overlapping = [
        (row["target"], row["strand"]) == (hit.ctg, "+" if hit.strand > 0 else "-")
        and min(row["target_end"], hit.r_en) - max(row["target_start"], hit.r_st) >= 31
        for row, hit in zip(rows, hits, strict=True)
    ]
    assert sum(overlapping) >= 0.99 * len(reads)
