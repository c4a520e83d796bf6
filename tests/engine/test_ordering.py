"""Results of inputs that overlap come out in the order of the inputs."""

import random

import pytest

from sbf_dask.engine.cursor import Event
from sbf_dask.engine.ordering import in_input_order


@pytest.mark.parametrize("seed", range(20))
def test_events_come_in_input_order_from_memory_or_from_the_file(seed):
    rng = random.Random(seed)
    inputs = [
        [*(Event(index, f"chunk {n}") for n in range(rng.randrange(9))), Event(index)]
        for index in range(6)
    ]
    turns = [index for index, events in enumerate(inputs) for _ in events]
    rng.shuffle(turns)
    coming = [*map(iter, inputs)]
    ordered = in_input_order(next(coming[index]) for index in turns)
    assert [*ordered] == [event for events in inputs for event in events]
