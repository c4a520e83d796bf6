import bisect
from pathlib import Path

import numpy as np
import pytest

from sbf_dask.backends.cpu.exact import deque


def launch_probe(kernel, *arguments):
    import cupy

    from sbf_dask.backends.gpu.program import Program

    on_device = [cupy.asarray(a) if isinstance(a, np.ndarray) else a for a in arguments]
    Program(str(Path(__file__).with_name("deque_probe.cu"))).launch(kernel, 1, 1, *on_device)
    return on_device[-1].get()


def run_script(backend, script, capacity):
    slots, popped = np.zeros(2 * capacity, np.int64), np.zeros((len(script), 2), np.int64)
    if backend == "gpu":
        return launch_probe("run_script", len(script), script, capacity, slots, popped)
    count = 0
    for step, key in enumerate(script.tolist()):
        if key > 0:
            count = deque.offer(slots, count, (key, -key))
        elif count:
            popped[step] = deque.pop(slots, count, -key)
            count -= 1
    return popped


def draw_rows(backend, sizes, draws):
    """Range i starts at row i << 32."""
    hits = [deque.make_hit(i << 32, size, i, 0) for i, size in enumerate(sizes)]
    slots, nodes = np.array(hits).ravel(), np.zeros(2 * len(sizes), np.int64)
    randoms, rows = np.arange(1, draws + 1, dtype=np.uint64), np.zeros(draws, np.int64)
    if backend == "gpu":
        return launch_probe("run_draws", draws, randoms, len(sizes), slots, nodes, rows)
    deque.build_tree(nodes, slots, len(sizes))
    for step, random in enumerate(randoms):
        rows[step] = deque.draw(nodes, slots, len(sizes), np.uint64(deque.scramble(random)))[1]
    return rows


@pytest.mark.parametrize("capacity", [1, 2, 3, 4, 7, 100])
@pytest.mark.parametrize("largest", [5, 1 << 62])
def test_the_queue_behaves_as_a_bounded_sorted_list(backend, capacity, largest):
    random = np.random.default_rng(capacity)
    # Spells of mostly offers and of mostly pops fill the queue, overfill it and empty it.
    offers = random.random(6000) < np.repeat([0.9, 0.2, 0.5] * 4, 500)
    script = np.where(offers, random.integers(1, largest, 6000), -random.integers(0, 2, 6000))
    model, expected = [], np.zeros((len(script), 2), np.int64)
    for step, key in enumerate(script.tolist()):
        if key > 0:
            bisect.insort(model, key)
            del model[capacity:]
        elif model:
            taken = model.pop(key)
            expected[step] = taken, -taken
    assert np.array_equal(run_script(backend, script, capacity), expected)


def test_hits_order_by_size_then_offset_then_strand():
    fields = [(1, 5, 1), (1, 1 << 26, 0), (1, 1 << 26, 1), (2, 0, 0), ((1 << 20) + 1, 0, 0)]
    keys = [deque.make_hit(0, *hit)[0] for hit in [*fields, (1 << 40, 0, 0)]]
    assert keys == sorted(set(keys))


def test_draws_follow_the_inverse_square_of_the_size(backend):
    sizes, draws = np.array([30_000, 45_000, 60_000, 90_000, 200_000]), 20_000
    drawn = np.bincount(draw_rows(backend, sizes.tolist(), draws) >> 32, minlength=len(sizes))
    expected = draws * sizes**-2.0 / (sizes**-2.0).sum()
    # The 99.9th percentile of chi-square with 4 degrees of freedom.
    assert ((drawn - expected) ** 2 / expected).sum() < 18.5


@pytest.mark.parametrize("sizes", [[1], [3, 1], [1, 2, 40, 1, 7, 300, 2]])
def test_draws_take_every_row_once_and_never_an_empty_range(backend, sizes):
    rows = draw_rows(backend, sizes, sum(sizes))
    assert sorted(rows) == [(i << 32) + row for i, size in enumerate(sizes) for row in range(size)]


def test_a_range_too_large_for_its_weight_is_still_drawn(backend):
    assert draw_rows(backend, [2, 1 << 29], 4).tolist() == [0, 1, 1 << 32, (1 << 32) + 1]


def test_a_claim_that_would_end_past_the_arena_is_refused():
    used = np.zeros(1, np.uint64)
    assert [deque.claim(10, used, words) for words in (4, 6, 1)] == [0, 4, -1]
    assert deque.claim(10, np.array([4], np.uint64), 7) == -1
