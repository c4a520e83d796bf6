"""Ranges follow each worker's free memory."""

from dataclasses import replace

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from sbf_dask import ResourceError
from sbf_dask.engine.dask.layout import PLACEMENTS, WorkerInfo, available_bytes, plan_layout
from sbf_dask.staging import ChunkMemory

GIB = 1 << 30
STAGING = ChunkMemory(cap_bytes=GIB)


def gpus(*free, shared=False):
    return [
        WorkerInfo(str(i), str(i), "gpu", "host", i, {f"GPU {0 if shared else i}": size})
        for i, size in enumerate(free)
    ]


def sizes(layout):
    return [32 * len(layout.held(index)) for index in range(len(layout.workers))]


def test_unequal_gpus_get_ranges_in_proportion():
    layout = plan_layout(gpus(81 * GIB, 21 * GIB, GIB // 2), 50 * GIB // 32, "auto", STAGING, None)
    assert sizes(layout) == [40 * GIB, 10 * GIB, 0]
    assert layout.readers == ("0", "1")  # the third has no room for a chunk


@given(st.lists(st.integers(0, 80 * GIB), min_size=1, max_size=6), st.sampled_from(PLACEMENTS[:2]))
@example([80 * GIB, GIB], "auto")
def test_every_worker_that_gets_chunks_has_room_for_them_beside_its_range(free, placement):
    layout = plan_layout(gpus(*free, 9 * GIB), 2 * GIB // 32, placement, ChunkMemory(), None)
    reserve = layout.staging.reserve_bytes("gpu")
    assert layout.readers
    for index, (size, room) in enumerate(zip(sizes(layout), [*free, 9 * GIB], strict=True)):
        assert size + reserve * (str(index) in layout.readers) <= room


def test_workers_divide_each_control_group_that_they_are_in():
    def worker(number, host, **groups):
        return WorkerInfo(str(number), "", "cpu", host, number, {"host": 100 * GIB, **groups})

    workers = [worker(number, "a", job=8 * GIB) for number in range(4)]
    workers += [worker(4, "a", other_job=6 * GIB), worker(5, "a"), worker(6, "b", job=8 * GIB)]
    assert available_bytes(workers) == [2 * GIB] * 4 + [6 * GIB, 100 * GIB // 6, 8 * GIB]


def test_a_refusal_names_a_pool_that_holds_a_workers_memory():
    workers = [replace(each, note=" (an RMM pool holds 70 GiB)") for each in gpus(2 * GIB)]
    with pytest.raises(ResourceError, match=r"0: 2.0 GiB \(an RMM pool"):
        plan_layout(workers, GIB, "auto", STAGING, None)


def test_auto_replicates_only_what_fits_every_worker():
    workers = gpus(81 * GIB, 21 * GIB)
    assert sizes(plan_layout(workers, 20 * GIB // 32, "auto", STAGING, None)) == [20 * GIB] * 2
    assert not plan_layout(workers, 20 * GIB // 32 + 1, "auto", STAGING, None).replicated
    with pytest.raises(ResourceError, match=r"on every worker.*0: 81\.0 GiB, 1: 21\.0 GiB"):
        plan_layout(workers, 21 * GIB // 32, "replicated", STAGING, None)


def test_workers_on_one_gpu_share_its_memory_and_obey_a_cap():
    workers = gpus(80 * GIB, 80 * GIB, shared=True)
    assert sizes(plan_layout(workers, 78 * GIB // 32, "auto", STAGING, None)) == [39 * GIB] * 2
    for shards, cap in ((78 * GIB // 32 + 1, None), (40 * GIB // 32, 20 * GIB)):
        with pytest.raises(ResourceError):
            plan_layout(workers, shards, "auto", STAGING, cap)


def test_chunks_shrink_to_make_room():
    workers, shards = gpus(8 * GIB), 7 * GIB // 32
    staging = plan_layout(workers, shards, "auto", ChunkMemory(), None).staging
    assert staging.chunk_bytes("gpu") < 64 << 20
    assert plan_layout(gpus(8 * GIB, 8 * GIB), shards, "auto", ChunkMemory(), None).replicated
    assert (
        plan_layout(workers, shards, "auto", ChunkMemory(GIB), None).staging.chunk_bytes("gpu")
        < GIB
    )


@given(st.lists(st.integers(1, 1 << 36), min_size=1, max_size=600), st.floats(0, 1))
def test_ranges_tile_the_filter_and_fit(room, share):
    shards = max(int(sum(room) * share), 1)
    layout = plan_layout(
        gpus(*(GIB + 32 * each for each in room)), shards, "sharded", STAGING, None
    )
    assert (layout.bounds[0], layout.bounds[-1]) == (0, shards)
    assert list(layout.bounds) == sorted(layout.bounds)
    assert all(size <= 32 * most for size, most in zip(sizes(layout), room, strict=True))
