"""Ranges follow each worker's free memory."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sbf_dask import ResourceError
from sbf_dask.cluster.layout import Member, plan_layout
from sbf_dask.staging import Staging

GIB = 1 << 30
STAGING = Staging(cap_bytes=GIB)


def gpus(*free, shared=False):
    return [
        Member(f"tcp://{i}", str(i), "gpu", "host", i, f"GPU {0 if shared else i}", size, None)
        for i, size in enumerate(free)
    ]


def sizes(layout):
    return [32 * len(layout.held(index)) for index in range(len(layout.members))]


def test_unequal_gpus_get_ranges_in_proportion():
    layout = plan_layout(gpus(81 * GIB, 21 * GIB, GIB // 2), 50 * GIB // 32, "auto", STAGING, None)
    assert sizes(layout) == [40 * GIB, 10 * GIB, 0]


def test_auto_replicates_only_what_fits_every_worker():
    members = gpus(81 * GIB, 21 * GIB)
    assert sizes(plan_layout(members, 20 * GIB // 32, "auto", STAGING, None)) == [20 * GIB] * 2
    assert not plan_layout(members, 20 * GIB // 32 + 1, "auto", STAGING, None).replicated
    with pytest.raises(ResourceError, match=r"on every worker.*0: 81\.0 GiB, 1: 21\.0 GiB"):
        plan_layout(members, 21 * GIB // 32, "replicated", STAGING, None)


def test_workers_on_one_gpu_share_its_memory_and_obey_a_cap():
    members = gpus(80 * GIB, 80 * GIB, shared=True)
    assert sizes(plan_layout(members, 78 * GIB // 32, "auto", STAGING, None)) == [39 * GIB] * 2
    for shards, cap in ((78 * GIB // 32 + 1, None), (40 * GIB // 32, 20 * GIB)):
        with pytest.raises(ResourceError):
            plan_layout(members, shards, "auto", STAGING, cap)


def test_chunks_shrink_to_make_room():
    members, shards = gpus(8 * GIB), 7 * GIB // 32
    staging = plan_layout(members, shards, "auto", Staging(), None).staging
    assert staging.chunk_bytes("gpu") < 64 << 20
    assert plan_layout(gpus(8 * GIB, 8 * GIB), shards, "auto", Staging(), None).replicated
    assert plan_layout(members, shards, "auto", Staging(GIB), None).staging.chunk_bytes("gpu") < GIB


@given(st.lists(st.integers(1, 1 << 36), min_size=1, max_size=600), st.floats(0, 1))
def test_ranges_tile_the_filter_and_fit_to_within_a_page(room, share):
    shards = max(int(sum(room) * share), 1)
    layout = plan_layout(
        gpus(*(GIB + 32 * each for each in room)), shards, "sharded", STAGING, None
    )
    assert (layout.bounds[0], layout.bounds[-1]) == (0, shards)
    assert list(layout.bounds) == sorted(layout.bounds)
    assert all(size <= 32 * most + 4096 for size, most in zip(sizes(layout), room, strict=True))
