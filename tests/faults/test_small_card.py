"""A pass plans its chunks from what the device has free, once all tables are in place."""

from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest

from sbf_dask import (
    Collection,
    Config,
    DistributedFilter,
    ExactIndex,
    Filter,
    screen_samples,
    staging,
)
from sbf_dask.backends import select_backend
from sbf_dask.cluster.launch import ClusterOptions, connect
from sbf_dask.engine.local import LocalEngine
from sbf_dask.pipeline import run
from sbf_dask.reads.mates import MatedInput
from sbf_dask.staging import ChunkMemory
from tests.oracle import fasta, random_text

MIB = 1 << 20

pytestmark = pytest.mark.gpu


@pytest.fixture(autouse=True)
def card(monkeypatch, tmp_path):
    """An emulated card with 256 MiB free. A real one is shared with the other tests."""
    cuda = pytest.importorskip("cupy").cuda
    if not hasattr(cuda, "DEVICE_BYTES"):
        pytest.skip("it needs the emulator, whose memory can be set")
    taken = cuda.DEVICE_BYTES - select_backend("gpu").free_bytes()
    monkeypatch.setattr(cuda, "DEVICE_BYTES", taken + 256 * MIB)
    monkeypatch.setattr(staging, "_LEAST_SHRUNK_CHUNK_BYTES", 1 << 12)
    monkeypatch.chdir(tmp_path)


def filter_of(mebibytes):
    return Filter(Config(), int(8 * mebibytes * MIB), "gpu")


def reserved(engine):
    return engine.staging.reserve_bytes("gpu") / MIB


@pytest.mark.parametrize("sizes", [(1, 200), (200, 1)])
def test_chunks_fit_beside_all_tables_and_use_most_of_what_is_left(sizes):
    with filter_of(sizes[0]) as first, filter_of(sizes[1]) as second:
        assert 45 < reserved(first.resident.engine(second.resident)) <= 55
        assert 45 < reserved(first.resident.engine()) <= 55


@pytest.fixture
def chunk_sizes(monkeypatch):
    """It gets the MiB by which each sample is cut, where the default is 2."""
    monkeypatch.setattr(staging, "_GPU_CHUNK_BYTES", 2 * MIB)
    sizes, chunks = [], MatedInput.chunks

    def noted(self, cutting):
        sizes.append(cutting.chunk_bytes / MIB)
        return chunks(self, cutting)

    monkeypatch.setattr(MatedInput, "chunks", noted)
    return sizes


@pytest.mark.parametrize(
    ("taken", "given", "chunk"),
    [(1, {}, 4), (120, {}, 2), (1, {"chunk_size": MIB}, 1), (1, {"worker_memory": 100 * MIB}, 2)],
)
def test_a_profile_doubles_its_chunks_only_with_memory_to_spare(chunk_sizes, taken, given, chunk):
    Path("g.fa").write_bytes(fasta([("g", random_text(1, 3000))]))
    Collection.build(["g.fa"], "g.sbc", "cpu").close()
    with filter_of(taken), Collection.load("g.sbc", "gpu", **given) as collection:
        assert collection.profile("g.fa").matched_records == 1
    assert chunk_sizes == [chunk]


@pytest.mark.parametrize("has_cluster", [False, True])
@pytest.mark.parametrize(
    ("samples", "bases", "taken", "chunk"),
    [(2, 3000, 1, 4), (2, 2000, 1, 2), (1, 9000, 1, 2), (2, 3000, 120, 2)],
)
def test_a_long_plate_doubles_its_chunks_only_with_memory_to_spare(
    monkeypatch, chunk_sizes, has_cluster, samples, bases, taken, chunk
):
    monkeypatch.setattr(run, "LONG_PASS_BYTES", 5000)
    Path("a.fa").write_bytes(fasta([("a", random_text(1, bases))]))
    Path("in.csv").write_text("sample,fastq_1\n" + "".join(f"s{n},a.fa\n" for n in range(samples)))
    with ExitStack() as stack:
        kind, where = Filter, ()
        if has_cluster:
            kind, where = (
                DistributedFilter,
                [stack.enter_context(connect(ClusterOptions("gpu", 1)))],
            )
        host = stack.enter_context(kind(Config(), 1 << 16, *where, "gpu"))
        host.insert_fastx("a.fa")
        with filter_of(taken):  # which comes after the cluster's layout was planned
            assert screen_samples(host, "in.csv", "out").total.matched_records == samples
    assert chunk_sizes == [chunk] * samples


def test_the_memory_of_a_lost_table_is_not_spare(chunk_sizes):
    with (
        connect(ClusterOptions("gpu", 1)) as client,
        DistributedFilter(Config(), 8 * MIB, client, "gpu") as small,
        DistributedFilter(Config(), 8 * 150 * MIB, client, "gpu") as large,
    ):
        for lost in small, large:
            lost.resident._vacate()
        engine = small.resident.engine(large.resident)
        engine.enlarge_chunks()
        assert reserved(engine) == 80


def test_a_job_with_no_table_fits_the_card():
    assert 220 < reserved(LocalEngine(select_backend("gpu"), ChunkMemory())) <= 256


def test_what_an_earlier_job_staged_is_free_for_a_filter_and_for_its_own_next_job():
    sizer = select_backend("gpu")
    with sizer.slot():
        sizer.xp.empty(150 * MIB, np.uint8)
    assert sizer.staging_held_bytes() >= 150 * MIB
    assert reserved(LocalEngine(sizer, ChunkMemory())) > 220
    with filter_of(200) as made:
        assert made.filter_bits == 8 * 200 * MIB


def test_a_search_leaves_room_for_its_index(monkeypatch):
    genome = random_text(1, 60_000)
    Path("genome.fa").write_bytes(fasta([("g", genome)]))
    ExactIndex.build("genome.fa", "genome.sbi", "cpu").close()
    size, planned = Path("genome.sbi").stat().st_size / MIB, []
    cutting = LocalEngine.cutting
    monkeypatch.setattr(
        LocalEngine, "cutting", lambda self: planned.append(reserved(self)) or cutting(self)
    )
    with ExactIndex.load("genome.sbi", "gpu") as index, filter_of(256 - 3 * size):
        assert index.locate_records([genome[100:200]])["target_start"].to_pylist() == [100]
    assert 1.5 * size < planned[0] <= 2.1 * size


@pytest.mark.parametrize(("bases", "share"), [(100, 4), (20_000, 2)])
def test_large_samples_share_the_memory_for_inflating_among_fewer(monkeypatch, bases, share):
    Path("a.fa").write_bytes(fasta([("a", random_text(1, bases))]))
    Path("sheet.csv").write_text("sample,fastq_1\n" + "".join(f"s{n},a.fa\n" for n in range(5)))
    shares, chunks = [], MatedInput.chunks
    monkeypatch.setattr(
        MatedInput,
        "chunks",
        lambda self, given: shares.append(given.streams) or chunks(self, given),
    )
    with Filter(Config(), 1 << 16, "gpu", chunk_size=1 << 15) as host:
        assert screen_samples(host, "sheet.csv", "out").total.bases == 5 * bases
    assert set(shares) == {share}
