"""Filters of the host in `world`."""

import pytest

from tests.screening import world


@pytest.fixture(scope="module", params=[2048, None])
def host(request, backend):
    return world.filter_of(world.GENOMES["host"], backend=backend, chunk_size=request.param)


@pytest.fixture(scope="module")
def on_cpu():
    return world.filter_of(world.GENOMES["host"], chunk_size=4096)
