"""Batches between GPU workers: through shared device memory if that works, and else shrunk."""

import itertools
import weakref
from dataclasses import replace

import numpy as np
import pytest
from distributed import Client, LocalCluster

from benchmarks.suite import traffic_of
from sbf_dask import Alphabet, Config, DistributedFilter
from sbf_dask.backends import select_backend
from sbf_dask.backends.base import RunFormat, Symbols
from sbf_dask.engine.dask import exchange
from sbf_dask.engine.dask.worker_state import WorkerState
from tests.oracle import Oracle, awkward_text, mutated, random_text

pytestmark = pytest.mark.gpu

SHARDS = 301


@pytest.mark.parametrize(
    "config",
    [
        Config(),
        Config(32, 13, 1),
        Config(alphabet="protein"),
        Config(64, 20, 40, alphabet=Alphabet("01")),
    ],
    ids=str,
)
@pytest.mark.parametrize("owners", [2, 40])
def test_shrunk_runs_come_back_with_the_symbols_of_the_text(config, owners):
    from sbf_dask.backends.gpu.overlap import Overlapper

    backend, form, bits = select_backend("gpu"), RunFormat.of(config), config.alphabet.symbol_bits
    letters = "ACGT" if config.alphabet.is_nucleotide else config.alphabet.letters
    text = np.frombuffer(awkward_text(1, 9000, letters).encode(), np.uint8)
    with backend.slot():
        runs, positions, offsets = backend.kernels(config).route(
            *(Symbols(backend.upload(text), len(text)), None, np.arange(owners + 1) * 1000, 0),
            lambda count: backend.xp.empty((count, form.words), np.uint32),
        )
        part = slice(*offsets[np.diff(offsets).argmax() :][:2])
        runs, positions = runs[part], positions[part]
        lengths = dict(zip(positions.tolist(), (runs[:, -1] >> 27).tolist(), strict=True))
        shrunk = Overlapper(config).shrink_runs(runs, positions)
        restored = backend.download(Overlapper(config).restore_runs(shrunk))
    assert len(lengths) > 5
    for start, words in zip(positions.tolist(), restored, strict=True):
        codes = [int(config.alphabet.letter_codes[letter]) for letter in text[start : start + 99]]
        symbols = sum(
            code << bits * i for i, code in enumerate(codes[: lengths[start] + config.k - 1])
        )
        whole = int.from_bytes(words.tobytes(), "little")
        assert whole == symbols | lengths[start] << 32 * form.words - 5
    if (config, owners) == (Config(), 2):
        assert shrunk.nbytes < runs.nbytes * 0.45


@pytest.fixture(scope="module")
def client():
    """Workers that share this process, and so an emulated GPU's memory."""
    settings = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": "127.0.0.1:0"}
    settings["worker_dashboard_address"] = "127.0.0.1:0"
    with (
        LocalCluster(n_workers=3, processes=False, memory_limit=0, **settings) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture
def link(monkeypatch):
    """CUDA IPC between the workers. It logs what happens to mailboxes, and can be made to lie."""
    import cupy

    if cupy.__version__ != "emulated":
        pytest.skip("only the emulator's links can be broken and watched")
    from sbf_dask.backends.gpu import sharing

    class Link:
        fault = None

        def __init__(self):
            self.events, self.memory, self.copies = [], weakref.WeakValueDictionary(), []

    def unpooled(size):
        memory = cupy.cuda.Memory(size)
        link.memory[memory.ptr] = memory
        weakref.finalize(memory, link.events.append, "free")
        return cupy.ndarray((size,), np.uint8, cupy.cuda.MemoryPointer(memory, 0))

    def open_handle(pointer):
        link.events.append("map")
        if link.fault is None:
            return pointer
        real = link.memory[pointer].array
        link.copies.append(real.copy() if link.fault == "drops writes" else np.zeros_like(real))
        return link.copies[-1].ctypes.data

    def survey(*arguments, real=WorkerState.survey):
        return replace(real(*arguments), process=next(processes))

    link, processes, runtime = Link(), itertools.count(), cupy.cuda.runtime
    survey.__qualname__, survey.__module__ = "WorkerState.survey", WorkerState.__module__
    monkeypatch.setattr(WorkerState, "survey", survey)
    monkeypatch.setattr(sharing, "unpooled", unpooled)
    monkeypatch.setattr(runtime, "ipcGetMemHandle", lambda pointer: pointer)
    monkeypatch.setattr(runtime, "ipcOpenMemHandle", open_handle)
    monkeypatch.setattr(runtime, "ipcCloseMemHandle", lambda _: link.events.append("unmap"), False)
    return link


def exchange_and_check(client):
    """The ways that the batches went."""
    oracle, texts = Oracle(Config(), SHARDS), [random_text(seed, 700) for seed in range(4)]
    queries = [mutated(1, text, 0.02) for text in texts]
    with DistributedFilter(Config(), 256 * SHARDS, client, "gpu", chunk_size=1024) as ours:
        assert ours.insert_records(texts) == sum(map(oracle.insert, texts))
        assert ours.query_records(queries).hits.tolist() == [oracle.counts(q)[2] for q in queries]
        return set(traffic_of(ours))


@pytest.mark.parametrize("fault", ["drops writes", "reads zeros"])
def test_a_link_that_opens_and_does_not_work_is_not_used(client, link, fault):
    link.fault = fault
    assert exchange_and_check(client) == {"through Dask"}
    assert "map" in link.events


def test_a_good_link_is_used_and_all_unmap_before_any_frees(client, link):
    assert exchange_and_check(client) == {"on device"}
    maps, frees = link.events.count("map"), link.events.count("free")
    assert link.events == ["map"] * maps + ["unmap"] * maps + ["free"] * frees
    assert frees > 1 and not link.memory


def test_a_batch_may_take_many_messages(client, monkeypatch):
    monkeypatch.setattr(exchange, "MESSAGE_RUNS", 7)
    assert exchange_and_check(client) == {"through Dask"}
