"""Real genomes, reads and proteins, against exact k-mer sets."""

import csv
import gzip

import numpy as np
import pytest
from Bio import SeqIO

from sbf_dask import Config, DistributedFilter, Filter
from sbf_dask.cluster.launch import ClusterOptions, connect
from tests.oracle import Oracle, mutated, reverse_complement, stored_payload


def sequences(path):
    with gzip.open(path, "rt") as file:
        kind = "fastq" if ".fq" in path.name else "fasta"
        return [str(record.seq).upper() for record in SeqIO.parse(file, kind)]


def canonical_kmers(text):
    """Of the valid windows, with their positions."""
    codes = np.frombuffer(text.encode().translate(bytes(map(_code, range(256)))), np.uint8)
    count = len(codes) - 30
    forward, reverse, invalid = np.zeros((3, count), np.uint64)
    for at in range(31):
        column = codes[at : at + count].astype(np.uint64)
        forward |= (column & 3) << 2 * (30 - at)
        reverse |= (~column & 3) << 2 * at
        invalid |= column >> 2
    return np.minimum(forward, reverse)[invalid == 0], np.flatnonzero(invalid == 0)


def _code(byte):
    return b"ACGT".index(byte) if byte in b"ACGT" else 4


@pytest.fixture(scope="module")
def real_backend(backend):
    if backend == "gpu" and __import__("cupy").__version__ == "emulated":
        pytest.skip("too large for the emulator")
    return backend


def test_a_sharded_genome_misses_none_of_an_exact_sets_kmers(shared_data, real_backend):
    path = shared_data / "refs/ecoli_K12_MG1655.fa.gz"
    (genome,) = sequences(path)
    exact = np.sort(canonical_kmers(genome)[0])
    with (
        connect(ClusterOptions(real_backend, 2)) as client,
        DistributedFilter.from_fastx(path, Config(), client, real_backend) as ours,
    ):
        assert ours.contains_sequence(genome).all()
        assert ours.contains_sequence(reverse_complement(genome)).all()
        for name in ("refs/ecoli_DH1.fa", "refs/ecoli_536.fa", "reads/sars_cov_2_illumina_R1.fq"):
            texts = sequences(shared_data / f"{name}.gz")
            kmers, positions = canonical_kmers("N".join(texts))
            order = np.argsort(kmers)
            held = exact[np.searchsorted(exact, kmers[order]) % len(exact)] == kmers[order]
            ends = np.cumsum([len(text) + 1 for text in texts])
            true = np.bincount(
                np.searchsorted(ends, positions[order][held], "right"), minlength=len(texts)
            )
            hits = ours.collect_report(shared_data / f"{name}.gz")["hits"].to_numpy()
            assert (hits >= true).all()
            assert hits.sum() - true.sum() < 0.01 * len(kmers)


def test_real_files_give_their_published_counts(shared_data, real_backend):
    ours = Filter(Config(), 256, real_backend, chunk_size=300_000)
    with open(shared_data / "expected.tsv") as file:
        for row in csv.DictReader(file, delimiter="\t"):
            found = ours.query_fastx(shared_data / row["file"])
            expected = [int(row[name]) for name in ("records", "total_bases", "valid_31mers")]
            assert [found.records, found.bases, found.kmers] == expected, row["file"]


def test_real_proteins_give_the_oracles_filter(shared_data, real_backend, tmp_path):
    path, config = shared_data / "protein/uniprot_sample.faa.gz", Config(alphabet="protein")
    ours, proteins = Filter.from_fastx(path, config, real_backend), sequences(path)
    oracle = Oracle(config, ours.num_shards)
    for protein in proteins:
        oracle.insert(protein)
    ours.save(tmp_path / "p.sbf")
    assert stored_payload(tmp_path / "p.sbf") == oracle.payload()
    variants = [mutated(1, protein, 0.05, "ACDEFGHIKL") for protein in proteins[:20]]
    assert ours.query_records(variants).hits.tolist() == [oracle.counts(v)[2] for v in variants]
