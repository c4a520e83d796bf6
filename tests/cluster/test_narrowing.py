import pickle

import numpy as np

from sbf_dask.engine.dask.narrowing import narrowed, widened
from sbf_dask.engine.run import Done


def test_counts_come_back_the_same_from_fewer_bytes():
    rng, columns = np.random.default_rng(1), 5000
    rows = [rng.integers(0, top, columns) for top in (1, 2, 256, 257, 1 << 16, 1 << 32)]
    counts = np.array([*rows, np.full(columns, 70_000)], np.uint32)
    sent = pickle.dumps(narrowed(Done(counts)))
    assert len(sent) < (1 + 1 + 2 + 2 + 4) * columns + 1000
    received = widened(pickle.loads(sent)).value
    assert received.dtype == counts.dtype and np.array_equal(received, counts)
