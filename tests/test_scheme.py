"""Both back ends give the oracle's bits and counts, for many parameter sets."""

import itertools
import random

import numpy as np
import pytest

from sbf_dask import Alphabet, Config, Filter, pack
from sbf_dask.backends import select_backend
from sbf_dask.backends.base import COUNTS, HIT, RunFormat, ShardRange, Symbols
from sbf_dask.bloom.jobs import hit_flags
from tests.oracle import (
    Oracle,
    awkward_text,
    mutated,
    random_text,
    reverse_complement,
    shard_of,
    stored_payload,
    windows,
)

CONFIGS = [
    Config(),
    Config(31, 28, 16, canonical=False),
    Config(32, 32, 32, hashes=8),
    Config(32, 13, 1, hashes=12),
    Config(17, 16, 17, hashes=16, canonical=False),
    Config(1),
    Config(alphabet="protein"),
    Config(alphabet="triplet", hashes=8),
    Config(64, 20, 40, alphabet=Alphabet("01")),
    Config(7, 5, 4, alphabet=Alphabet("ABCDEFGHIKLMNPQRSTVW", symbol_width=2)),
]


def letters_of(config):
    return "ACGT" if config.alphabet.is_nucleotide else config.alphabet.letters


def rows_of(counts):
    return list(zip(*(getattr(counts, name) for name in COUNTS), strict=True))


@pytest.fixture(params=CONFIGS, ids=str)
def config(request):
    return request.param


def test_bits_flags_and_counts_are_the_oracles(config, backend, tmp_path):
    letters, shards = letters_of(config), 97
    reference = awkward_text(1, 3300 * config.alphabet.symbol_width, letters)
    query = mutated(2, reference, 0.02, letters) + awkward_text(3, 1100, letters)
    oracle, ours = Oracle(config, shards), Filter(config, 256 * shards, backend)

    assert ours.insert_sequence(reference) == oracle.insert(reference)
    ours.save(tmp_path / "f.sbf")
    assert stored_payload(tmp_path / "f.sbf") == oracle.payload()
    assert ours.contains_sequence(query).tolist() == oracle.contains(query)

    rng = random.Random(4)
    starts = [rng.randrange(len(query) // 6) * 6 for _ in range(25)]
    reads = [query[at : at + rng.choice([0, 5, 33, 150, 400])] for at in starts] + [query]
    counts = ours.query_records(reads)
    assert rows_of(counts) == [(*oracle.counts(r), *oracle.evidence(r)) for r in reads]


def test_counts_are_the_oracles_when_threads_share_a_chunk(config, monkeypatch):
    monkeypatch.setattr("sbf_dask.backends.cpu.kernels._PIECE", 100)
    letters = letters_of(config)
    reference = awkward_text(5, 3000 * config.alphabet.symbol_width, letters)
    oracle, ours = Oracle(config, 97), Filter(config, 256 * 97, "cpu")
    assert ours.insert_sequence(reference) == oracle.insert(reference)
    query = mutated(6, reference, 0.02, letters)
    reads = [query, *(query[at : at + 150] for at in range(0, 3000, 300))]
    counts = ours.query_records(reads)
    assert rows_of(counts) == [(*oracle.counts(r), *oracle.evidence(r)) for r in reads]


def test_packed_input_equals_letters(config, backend, tmp_path):
    text = random_text(5, 2501 * config.alphabet.symbol_width, letters_of(config))
    query = mutated(6, text, 0.03, letters_of(config))
    oracle, ours = Oracle(config, 300), Filter(config, 256 * 300, backend)
    assert ours.insert_packed(*pack(text, config.alphabet)) == oracle.insert(text)
    ours.save(tmp_path / "f.sbf")
    assert stored_payload(tmp_path / "f.sbf") == oracle.payload()
    assert ours.contains_packed(*pack(query, config.alphabet)).tolist() == oracle.contains(query)


def test_routed_runs_set_and_find_the_same_bits(config, backend):
    chosen, letters = select_backend(backend), letters_of(config)
    kernels, form, xp = chosen.kernels(config), RunFormat.of(config), chosen.xp
    bounds = np.array([0, 0, 30, 31, 97])
    ranges = [ShardRange(chosen.allocate(b - a), 97, a) for a, b in itertools.pairwise(bounds)]

    def symbols_and_routes(text):
        data = chosen.upload(np.frombuffer(text.encode(), np.uint8))
        symbols = Symbols(data, len(text) // config.alphabet.symbol_width)
        routes = kernels.route(symbols, None, bounds, 1, lambda n: xp.empty((n, form.words), "u4"))
        return symbols, routes, [slice(*routes.offsets[i : i + 2]) for i in range(4)]

    reference, oracle = awkward_text(7, 2600, letters), Oracle(config, 97)
    oracle.insert(reference)
    symbols, routes, parts = symbols_and_routes(reference)
    kernels.insert(ranges[1], symbols, None)
    for shards, part in zip(ranges, parts, strict=True):
        assert kernels.serve(shards, routes.runs[part], None) == 0
    assert b"".join(chosen.download(r.words).tobytes() for r in ranges) == oracle.payload()

    query = mutated(8, reference, 0.02, letters)
    symbols, routes, parts = symbols_and_routes(query)
    planes, replies = (
        kernels.probe(ranges[1], symbols),
        xp.empty(len(routes.runs), form.reply_dtype),
    )
    for shards, part in zip(ranges, parts, strict=True):
        kernels.serve(shards, routes.runs[part], replies[part])
    kernels.apply_replies(planes, routes.positions, replies)
    expected = oracle.contains(query)
    hits = np.unpackbits(chosen.download(planes[HIT]).view(np.uint8), bitorder="little")
    assert hits[: len(expected)].tolist() == expected
    whole = ShardRange(xp.concatenate([each.words for each in ranges]), 97)
    assert np.array_equal(chosen.download(planes), chosen.download(kernels.probe(whole, symbols)))
    assert kernels.serve(ranges[1], routes.runs, replies) == len(routes.runs)


def test_a_range_that_starts_above_two_to_the_32(backend):
    config, total, text = Config(), 5 << 32, random_text(9, 3000)
    oracle, chosen = Oracle(config, total), select_backend(backend)
    oracle.insert(text)
    first = max(oracle.bits) - 1000
    assert first > 1 << 32
    shards = ShardRange(chosen.allocate(2000), total, first)
    symbols = Symbols(chosen.upload(np.frombuffer(text.encode(), np.uint8)), len(text))
    kernels = chosen.kernels(config)
    kernels.insert(shards, symbols, None)
    flags = hit_flags(chosen, kernels.probe(shards, symbols), len(text) - 30)
    assert chosen.download(shards.words).tobytes() == oracle.payload(first, 2000)
    ours = [shard_of(key, total) >= first for _, key, _ in windows(text, config)]
    assert any(ours) and flags.tolist() == ours

    bounds = np.array([0, first, total])
    routes = kernels.route(symbols, None, bounds, 0, lambda n: chosen.xp.empty((n, 3), "u4"))
    shards.words.fill(0)
    assert kernels.serve(shards, routes.runs, None) == 0
    assert chosen.download(shards.words).tobytes() == oracle.payload(first, 2000)


def test_every_byte_value_is_read_as_the_oracle_reads_it(backend):
    text = "".join(random_text(byte, 45) + chr(byte) for byte in range(256))
    ours = Filter(Config(), 1 << 20, backend)
    ours.insert_sequence(text.encode("latin-1"))
    expected = [w is not None for w in windows(text.encode("ascii", "replace").decode(), Config())]
    assert ours.contains_sequence(text.encode("latin-1")).tolist() == expected


def test_both_strands_and_u_match_unless_forward_only(backend):
    text = random_text(10, 5000)
    both = Filter(Config(), 1 << 18, backend)
    forward = Filter(Config(31, 28, 16, canonical=False), 1 << 18, backend)
    both.insert_sequence(text)
    forward.insert_sequence(text)
    assert both.contains_sequence(reverse_complement(text).lower().replace("t", "u")).all()
    assert forward.contains_sequence(text).all()
    assert forward.contains_sequence(reverse_complement(text)).mean() < 0.01


def test_the_false_positive_rate_is_low_and_is_estimated():
    ours = Filter(Config(), 12 * 300_000, "cpu")
    ours.insert_sequence(random_text(11, 300_000))
    measured = ours.contains_sequence(random_text(12, 2_000_000)).mean()
    assert measured < 0.003
    assert 0.5 < ours.false_positive_rate / measured < 2
