"""Filters built to spare a target's k-mers, or those of low complexity."""

import pytest

from sbf_dask import Config, Filter, screen
from tests.oracle import (
    Oracle,
    encode,
    fasta,
    is_low_complexity,
    mutated,
    random_text,
    reverse_complement,
    stored_payload,
)
from tests.screening.world import saved

K, SHARDS = 31, 2048
HOST = random_text("host", 4000)
TARGET = (
    random_text(1, 300) + reverse_complement(HOST[1000:1500]) + mutated(2, HOST[2000:3000], 0.05)
)
REPEATS = "".join(
    random_text(unit, 150) + unit * (90 // len(unit)) for unit in ("A", "CA", "TTAGGG")
)


def kmers_of(text):
    return [text[at : at + K] for at in range(len(text) - K + 1)]


def built(tmp_path, backend, reference, **options):
    made = Filter(Config(K), 256 * SHARDS, backend, chunk_size=1024)
    summary = made.insert_fastx(saved(tmp_path / "ref.fa", fasta([("ref", reference)])), **options)
    made.save(tmp_path / "ref.sbf")
    return made, summary.kmers, stored_payload(tmp_path / "ref.sbf")


def payload_of(kmers, excluded=""):
    oracle = Oracle(Config(K), SHARDS)
    for kmer in kmers:
        oracle.insert(kmer)
    oracle.doubt(excluded)
    return oracle.payload()


def test_exclusion_drops_the_targets_kmers_on_both_strands_and_no_other(tmp_path, backend):
    target = saved(tmp_path / "target.fa.gz", fasta([("target", TARGET.lower())]))
    host, inserted, payload = built(tmp_path, backend, HOST, exclude=target)
    spared = {*kmers_of(TARGET), *kmers_of(reverse_complement(TARGET))}
    kept = [kmer for kmer in kmers_of(HOST) if kmer not in spared]
    assert inserted == len(kept) < len(HOST) - 600
    assert payload == payload_of(kept, TARGET)

    reads = [(str(at), TARGET[at : at + 150]) for at in range(300, 650, 10)]
    reads = saved(tmp_path / "reads.fq", [*reads, ("host", HOST[:150])])
    assert screen(host, reads).matched_records == 1


@pytest.mark.parametrize(("targets", "divergence"), [(1, 0.02), (1, 0.06), (5, 0.02)])
def test_reads_of_an_excluded_strain_do_not_match_beside_its_variants(
    tmp_path, backend, targets, divergence
):
    strain = random_text("strain", 12_000)
    texts = [mutated(seed, strain, divergence * 4 / 3) for seed in range(targets)]
    excluded = saved(tmp_path / "strain.fa", fasta([("strain", strain)]))
    path = saved(tmp_path / "targets.fa", fasta(enumerate(texts)))
    Filter.from_fastx(path, backend=backend, exclude=excluded).save(tmp_path / "f.sbf")
    stored, starts = Filter.load(tmp_path / "f.sbf", backend), range(0, 11_850, 20)

    spared = stored.query_records([reverse_complement(strain[at : at + 150]) for at in starts])
    assert (spared.hits > 0).mean() > 0.03 and spared.matched.mean() <= 0.003
    assert not stored.query_records([strain]).matched[0]
    is_kept = [
        ours != theirs for ours, theirs in zip(*map(kmers_of, (texts[0], strain)), strict=True)
    ]
    assert stored.contains_sequence(texts[0])[is_kept].all()
    telling = [at for at in starts if sum(is_kept[at : at + 120]) > 30]
    assert stored.query_records([texts[0][at : at + 150] for at in telling]).matched.mean() > 0.99

    stored.insert_sequence(strain)
    noisy = [mutated(at, strain[at : at + 150], 0.01) for at in starts]
    assert stored.query_records(noisy).matched.mean() > 0.99


def test_chance_hits_of_a_far_larger_excluded_genome_mark_few_shards(tmp_path):
    path = saved(tmp_path / "ref.fa", fasta([("ref", HOST)]))
    unrelated = random_text("unrelated", 1_000_000)
    excluded = saved(tmp_path / "large.fa", fasta([("large", unrelated)]))
    plain, spared = (
        Filter.from_fastx(path, backend="cpu", bits=256 * 128, exclude=each)
        for each in (None, excluded)
    )
    assert plain.contains_sequence(unrelated).sum() > 500
    reads = [HOST[at : at + 36] + "N" * 60 for at in range(3900)]
    assert (
        spared.query_records(reads).matched.sum() > 0.95 * plain.query_records(reads).matched.sum()
    )


def test_masking_drops_exactly_the_kmers_of_low_complexity(tmp_path, backend):
    _, inserted, payload = built(tmp_path, backend, REPEATS, mask_low_complexity=True)
    kept = [
        kmer
        for kmer in kmers_of(REPEATS)
        if not is_low_complexity(encode(kmer, Config()), Config())
    ]
    assert inserted == len(kept) < len(REPEATS) - 150
    assert payload == payload_of(kept)


@pytest.mark.parametrize("masked", [False, True])
def test_a_virus_filter_keeps_its_real_reads_and_not_human_ones(shared_data, masked):
    def matched(*names):
        summary = screen(virus, *(shared_data / f"reads/{name}.fq.gz" for name in names))
        return summary.matched_records // len(names), summary.records // len(names)

    reference = shared_data / "refs/sars_cov_2.fa.gz"
    virus = Filter.from_fastx(reference, backend="cpu", mask_low_complexity=masked)
    kept, pairs = matched("sars_cov_2_illumina_R1", "sars_cov_2_illumina_R2")
    assert pairs == 19970 and kept >= 0.99 * pairs
    kept, reads = matched("sars_cov_2_nanopore")
    assert reads == 200 and kept >= 0.97 * reads
    kept, pairs = matched("human_rnaseq_illumina_R1", "human_rnaseq_illumina_R2")
    assert pairs == 4857 and kept <= (0 if masked else 2)


@pytest.mark.parametrize("k", [21, 31])
def test_no_read_of_a_tandem_repeat_hits_a_masked_filter(k, tmp_path):
    units = ["A", "CA", "CAG", "GATA", "GGAAT", "TTAGGG", "TTTAGGG", "ACGGTCA"]
    # Copies that end at every phase would between them insert all of a repeat's s-mers.
    arrays = [(unit * 90)[phase : 80 + 2 * phase] for unit in units for phase in range(7)]
    reference = "".join(random_text(seed, 200) + each for seed, each in enumerate(arrays))
    path = saved(tmp_path / "ref.fa", fasta([("ref", reference)]))
    masked = Filter.from_fastx(path, Config(k), "cpu", mask_low_complexity=True)
    assert masked.query_records([unit * 50 for unit in units]).hits.tolist() == [0] * len(units)
    assert masked.contains_sequence(random_text(3, 200)).all()


def test_automatic_sizing_counts_only_the_kmers_that_are_kept(backend, tmp_path):
    repeats = "".join(random_text(seed, 7) * 8 + "N" for seed in range(500))
    own, spared = random_text(1, 5000), random_text(2, 5000)
    path = saved(tmp_path / "ref.fa", fasta([("a", own), ("b", spared), ("c", repeats)]))
    exclude = saved(tmp_path / "spared.fa", fasta([("b", spared)]))

    def kmers(**options):
        return Filter.from_fastx(path, backend=backend, **options).filter_bits / 24

    assert kmers(exclude=exclude, mask_low_complexity=True) == pytest.approx(4970, rel=0.03)
    assert kmers(exclude=exclude) > 7500
