"""References with alignment gaps, or with records shorter than k."""

import gzip
import io
import random

import pytest

from sbf_dask import Alphabet, Config, ExactIndex, Filter, InputError
from tests.oracle import Oracle, fasta, random_text, stored_payload

SEQUENCES = [random_text(seed, length) for seed, length in enumerate([700, 33, 0, 400])]


def aligned(sequence, rng):
    runs = (rng.choice("-.") * rng.choice([0, 0, 0, 1, 3, 40] * 20 + [2500]) for _ in sequence)
    return "..." + "".join(map(str.__add__, sequence, runs))


@pytest.mark.parametrize("chunk_size", [1024, None])
@pytest.mark.parametrize("config", [Config(), Config(alphabet="triplet")], ids=["dna", "triplet"])
def test_an_alignment_gives_the_filter_of_its_sequences(
    backend, tmp_path, caplog, config, chunk_size
):
    rng, oracle = random.Random(1), Oracle(config, 64)
    rows = [(f"s-{i}.1", aligned(text, rng)) for i, text in enumerate(SEQUENCES)]
    made = Filter(config, 64 * 256, backend, chunk_size=chunk_size)
    summary = made.insert_fastx(io.BytesIO(fasta(rows)))
    made.save(tmp_path / "f.sbf")
    for text in SEQUENCES:
        oracle.insert(text)
    assert stored_payload(tmp_path / "f.sbf") == oracle.payload()
    assert summary.bases == sum(map(len, SEQUENCES))
    assert f"{sum(len(text) for _, text in rows) - summary.bases:,} alignment gaps" in caplog.text


def test_gaps_are_skipped_in_sizing_and_exclusion_but_not_in_reads_or_as_letters(tmp_path):
    (tmp_path / "a.fa").write_bytes(fasta([("a", "-".join(SEQUENCES[0]))]))
    made = Filter.from_fastx(tmp_path / "a.fa", backend="cpu")
    assert made.query_fastx(tmp_path / "a.fa").kmers == 0
    plain = io.BytesIO(fasta([("a", SEQUENCES[0])]))
    assert made.insert_fastx(plain, exclude=tmp_path / "a.fa").kmers == 0
    own = Filter(Config(9, alphabet=Alphabet("ACGT-")), 1 << 16, "cpu")
    assert own.insert_fastx(tmp_path / "a.fa").bases == 1399


@pytest.mark.parametrize("chunk_size", [1024, None])
def test_records_shorter_than_k_are_counted_with_the_k_that_would_serve(
    backend, caplog, chunk_size
):
    primers = [(f"p{i}", random_text(i, 22 + i % 12)) for i in range(120)]
    made = Filter(Config(), 1 << 16, backend, chunk_size=chunk_size)
    made.insert_fastx(io.BytesIO(fasta([("long", random_text(1, 3000)), *primers], 5)))
    assert "90 records give no k-mer, being shorter than k = 31; -k 22 would serve" in caplog.text
    caplog.clear()
    made.insert_fastx(io.BytesIO(fasta([("long", random_text(1, 3000))], 5)))
    assert not caplog.text


def test_a_reference_of_only_short_records_is_refused_with_the_k_that_would_serve(tmp_path, caplog):
    (tmp_path / "a.fa").write_bytes(fasta([("a", random_text(1, 24))]))
    with pytest.raises(InputError, match="no k-mers"):
        Filter.from_fastx(tmp_path / "a.fa", backend="cpu")
    assert "-k 24 would serve" in caplog.text


def test_the_index_of_an_alignment_is_that_of_its_sequences(tmp_path, caplog):
    for name, spell in (("plain", str), ("aligned", lambda text: aligned(text, random.Random(2)))):
        (tmp_path / name).write_bytes(fasta((f"s{i}", spell(s)) for i, s in enumerate(SEQUENCES)))
        ExactIndex.build(tmp_path / name, tmp_path / f"{name}.sai", backend="cpu")
    assert (tmp_path / "aligned.sai").read_bytes() == (tmp_path / "plain.sai").read_bytes()
    assert caplog.text.count("alignment gaps") == 1


@pytest.mark.parametrize("chunk_size", [8192, None])
def test_a_folder_of_references_gives_the_filter_and_warnings_of_its_files(
    backend, tmp_path, caplog, chunk_size
):
    texts, oracle = [random_text(seed, 300) for seed in range(20)], Oracle(Config(), 64)
    for number, text in enumerate(texts):
        spelled = "-".join(text) if number == 4 else text
        (tmp_path / f"{number}.fa.gz").write_bytes(gzip.compress(fasta([("a", spelled)])))
        oracle.insert(text)
    (tmp_path / "7b.fa.gz").write_bytes(gzip.compress(fasta([("primer", texts[0][:20])])))
    made = Filter.from_fastx(tmp_path, backend=backend, bits=64 * 256, chunk_size=chunk_size)
    made.save(tmp_path / "f.sbf")
    assert stored_payload(tmp_path / "f.sbf") == oracle.payload()
    assert len(made.provenance["sources"]) == 21
    gaps, short, barren = caplog.messages
    assert "299 alignment gaps" in gaps and short.startswith("7b.fa.gz: 1 record gives no k-mer")
    assert barren.endswith("7b.fa.gz: it gave no k-mers to insert")
    (tmp_path / "9b.fa").write_bytes(fasta([("p", random_text(2, 300, "ACDEFGHIKLMNPQRSTVWY"))]))
    with pytest.raises(InputError, match=r"9b\.fa: this looks like protein"):
        Filter.from_fastx(tmp_path, backend=backend, chunk_size=chunk_size)
