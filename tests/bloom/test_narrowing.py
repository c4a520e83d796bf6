import pickle

import numpy as np
import pytest

from sbf_dask.backends import select_backend
from sbf_dask.bloom.narrowing import NarrowTally


@pytest.mark.parametrize("records", [1, 2, 5001])
@pytest.mark.parametrize("share", [0, 0.3, 1])
def test_counts_come_back_the_same_from_fewer_bytes(backend, records, share):
    rng, backend = np.random.default_rng(1), select_backend(backend)
    rows = [rng.integers(1, top, records) for top in (300, 256, 257, 1 << 16, 1 << 32, 2, 9)]
    counts = np.array([np.full(records, 70_000), *rows], np.uint32)
    counts[2:, rng.random(records) >= share] = 0
    counts[2:4, 0] = counts[2:4, -1] = 0, 7  # parts of records, covered by hits in other chunks
    with backend.slot():
        sent = pickle.dumps(NarrowTally.of(backend, backend.upload(counts)))
    assert len(sent) < (2 + 1 / 8 + share * (1 + 2 + 2 + 4 + 1 + 1)) * records + 1500
    received = pickle.loads(sent).widened()
    assert received.dtype == counts.dtype and np.array_equal(received, counts)
