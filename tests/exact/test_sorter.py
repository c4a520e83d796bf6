import re
import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydivsufsort import divsufsort

from benchmarks.suffix_order import is_suffix_array
from sbf_dask.backends import select_backend
from sbf_dask.backends.cpu.backend import CpuBackend
from sbf_dask.errors import ResourceError, UsageError
from sbf_dask.exact.blocks import END, Block, BlockSorter, Bound
from sbf_dask.exact.cover import PERIODS, Cover
from sbf_dask.exact.order import SuffixOrder, rank_sample
from sbf_dask.exact.sorter import SuffixSorter
from sbf_dask.exact.text import PackedText, pack_in_slabs
from tests.exact.texts import HOSTILE, random_dna

BYTE_CODES = np.arange(1, 257, dtype=np.uint16)


def expected(text):
    return divsufsort(np.frombuffer(text, np.uint8).copy())


def block_sorter(backend, text, period, capacity):
    device, cover = select_backend(backend), Cover(period)
    packed = pack_in_slabs(device, np.frombuffer(text, np.uint8), BYTE_CODES, 9, 1024)
    ranks = rank_sample(device, packed, cover)
    order = SuffixOrder(device, packed, device.upload(cover.table), ranks)
    return BlockSorter(order, capacity, device.xp.empty(0, np.uint64))


def sorted_blocks(sorter):
    blocks = sorter.plan(Block(Bound(0), END, sorter.order.text.length))
    return [sorter.order.device.download(sorter.sort(block)) for block in blocks]


@pytest.mark.parametrize("period", PERIODS)
def test_every_pair_of_residues_has_a_shift_onto_the_sample(period):
    cover = Cover(period)
    anchors, slots = cover.table[2:].reshape(2, period)
    # The shift takes the first residue of a pair to the anchor of their difference.
    assert np.isin(anchors, cover.residues).all()
    assert np.isin((anchors + np.arange(period)) % period, cover.residues).all()
    assert slots[cover.residues].tolist() == list(range(len(cover.residues)))
    assert len(cover.residues) <= (1.5 * period) ** 0.5 + 6


@pytest.mark.parametrize("name", HOSTILE)
def test_hostile_texts_sort_as_pydivsufsort_sorts_them(backend, name):
    text = HOSTILE[name](20_000).encode()
    assert np.array_equal(SuffixSorter(text, backend=backend).array(), expected(text))


@pytest.mark.parametrize("name", HOSTILE)
def test_fifty_small_blocks_give_the_same_array(backend, name):
    text = HOSTILE[name](5000).encode()
    blocks = sorted_blocks(block_sorter(backend, text, 256, capacity=100))
    assert len(blocks) >= 50 and max(map(len, blocks)) <= 100
    assert np.array_equal(np.concatenate(blocks), expected(text))


@pytest.mark.parametrize("period", [256, 2048])
@pytest.mark.parametrize("extra", [-1, 0, 1])
def test_lengths_beside_a_period(backend, period, extra):
    for text in (b"A" * (period + extra), (b"AC" * (period + 1))[: 2 * period + extra]):
        blocks = sorted_blocks(block_sorter(backend, text, period, capacity=period))
        assert np.array_equal(np.concatenate(blocks), expected(text))


def test_a_bucket_that_is_still_too_large_is_split_again(backend, monkeypatch):
    monkeypatch.setattr("sbf_dask.exact.blocks.MAX_SPLITTERS", 3)
    blocks = sorted_blocks(block_sorter(backend, b"A" * 900, 256, capacity=40))
    assert max(map(len, blocks)) <= 40
    assert np.concatenate(blocks).tolist() == list(range(899, -1, -1))


@settings(max_examples=40)
@given(st.lists(st.tuples(st.binary(max_size=6), st.integers(1, 150)), max_size=5))
def test_any_bytes_sort_as_python_sorts_them(parts):
    text = b"".join(unit * copies for unit, copies in parts)
    by_python = sorted(range(len(text)), key=lambda position: text[position:])
    assert SuffixSorter(text, backend="cpu").array().tolist() == by_python
    assert [p for b in sorted_blocks(block_sorter("cpu", text, 256, 90)) for p in b] == by_python


@pytest.mark.parametrize(
    ("text", "suffixes"), [("", []), ("x", [0]), ("banana", [5, 3, 1, 0, 4, 2])]
)
def test_short_texts(backend, text, suffixes):
    assert SuffixSorter(text, backend=backend).array().tolist() == suffixes


def test_a_text_may_use_every_byte_value(backend):
    text = np.random.default_rng(0).integers(0, 256, 3000, np.uint8).tobytes() * 2
    assert np.array_equal(SuffixSorter(text, backend=backend).array(), expected(text))


def test_chosen_suffixes_stream_in_order(backend):
    text = HOSTILE["duplicated"](30_000).encode()
    chosen = np.random.default_rng(1).integers(0, len(text), 9000)
    sorter = SuffixSorter(text, memory=1_250_000, backend=backend)
    blocks, whole = list(sorter.blocks(chosen)), expected(text)
    assert len(blocks) > 1
    assert np.array_equal(np.concatenate(blocks), whole[np.isin(whole, chosen)])
    assert sorter.array([]).tolist() == []


def test_the_thread_count_changes_nothing(monkeypatch):
    text = (HOSTILE["satellite"](60_000) + random_dna(60_000)).encode()
    for threads in ("1", "7"):
        monkeypatch.setenv("SBF_DASK_THREADS", threads)
        assert np.array_equal(SuffixSorter(text, backend="cpu").array(), expected(text))


def test_positions_past_32_bits_sort():
    """The text is shifted up behind zero pages that are never touched."""
    text, shift = HOSTILE["satellite"](3000).encode(), 1 << 32
    near = block_sorter("cpu", text, 16384, 1).order

    def shifted(array, leading):
        whole = np.zeros(leading + len(array), array.dtype)
        whole[leading:] = array
        return whole

    far_text = PackedText(shifted(near.text.words, shift * 9 // 64), shift + len(text), 9)
    ranks = shifted(near.ranks, Cover(16384).sample_size(shift))
    positions = np.arange(len(text)) + shift
    SuffixOrder(CpuBackend(1), far_text, near.cover_table, ranks).sort(positions)
    assert np.array_equal(positions - shift, expected(text))


@pytest.mark.parametrize("name", ["random", "one letter", "duplicated", "satellite"])
@pytest.mark.parametrize("memory", [2 << 20, 5 << 20])
def test_peak_memory_stays_within_the_budget(name, memory):
    text = HOSTILE[name](600_000).encode()
    list(SuffixSorter(text[:100_000], memory=2 << 20, backend="cpu").blocks())  # loads the kernels
    tracemalloc.start()
    try:
        sorted_count = sum(map(len, SuffixSorter(text, memory=memory, backend="cpu").blocks()))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert sorted_count == len(text)
    assert memory // 4 < peak <= memory


def test_an_impossible_budget_states_one_that_works(backend):
    text = random_dna(3000)
    with pytest.raises(ResourceError, match=r"at least \d+MiB") as refusal:
        SuffixSorter(text, memory=1000, backend=backend)
    least = int(re.search(r"(\d+)MiB", str(refusal.value))[1]) << 20
    assert len(SuffixSorter(text, memory=least, backend=backend).array()) == len(text)
    with pytest.raises(ResourceError):
        SuffixSorter(text, memory=least - (1 << 20), backend=backend)


@pytest.mark.parametrize("positions", [[-1], [6], [0.5]])
def test_positions_outside_the_text_are_refused(positions):
    with pytest.raises(UsageError, match="from 0 to 5"):
        SuffixSorter("banana", backend="cpu").blocks(positions)


@pytest.mark.parametrize("text", ["naïve", [1, 2], np.zeros(3, np.int32)])
def test_what_is_not_a_text_is_refused(text):
    with pytest.raises(UsageError, match="text"):
        SuffixSorter(text, backend="cpu")


def test_the_linear_verifier_accepts_the_array_and_rejects_every_slip():
    text = HOSTILE["fibonacci"](120).encode()
    letters, right = np.frombuffer(text, np.uint8), expected(text)
    assert is_suffix_array(letters, right, slab=16)
    assert not is_suffix_array(letters, right[1:], slab=16)
    for row in range(len(text) - 1):
        swapped, repeated = right.copy(), right.copy()
        swapped[[row, row + 1]] = right[[row + 1, row]]
        repeated[row] = right[row + 1]
        assert not is_suffix_array(letters, swapped, slab=16)
        assert not is_suffix_array(letters, repeated, slab=16)
