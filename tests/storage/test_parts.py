"""Hosts that write one file, under a model of NFS in which each puts whole stale pages back."""

import random
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from sbf_dask import InputError
from sbf_dask.storage import parts
from sbf_dask.storage.container import Container, Draft, Kind
from sbf_dask.storage.parts import PartWriter

KIND = Kind("test", b"\x89SBFtst\n", 1)
MIB = 1 << 20
DATA = np.random.default_rng(1).integers(1, 256, 9 * MIB, np.uint8)


class Host:
    """It sees the file as it was when the host began, and writes back each page that it touched."""

    def __init__(self, payload, page):
        self.name, self.offset, self.path, self.page = (
            payload.name,
            payload.offset,
            payload.path,
            page,
        )
        self.cache, self.dirty = bytearray(Path(payload.path).read_bytes()), set()

    def write(self, data, offset):
        start = self.offset + offset
        self.cache[start : start + len(data)] = data.tobytes()
        self.dirty.update(range(start // self.page, -(-(start + len(data)) // self.page)))

    def flush(self):
        with open(self.path, "r+b") as file:
            for start in (number * self.page for number in self.dirty):
                file.seek(start)
                file.write(self.cache[start : start + self.page])


def begin(folder, size):
    (path := folder / "file").write_bytes(b"")
    return Draft.begin(path, str(path), KIND, {}, size)


def write_from_hosts(folder, cuts, page, seed=0):
    draft, chance = begin(folder, cuts[-1]), random.Random(seed)
    hosts = [(Host(draft.payload, page), start, stop) for start, stop in pairwise(cuts)]
    for host, start, stop in chance.sample(hosts, len(hosts)):
        writer, step = PartWriter(host, start, stop), chance.randrange(MIB // 3, 3 * MIB)
        offsets = range(0, stop - start, step)
        for at in chance.sample(offsets, len(offsets)):
            writer.write(DATA[start:stop][at : at + step], at)
        draft.take(writer.finish())
    draft.finish({})
    container = Container.open(draft.payload.path, KIND)
    container.read_into(stored := np.empty(cuts[-1], np.uint8), 0)
    return stored


@settings(max_examples=15)
@given(
    st.lists(st.integers(1, len(DATA)), min_size=1, max_size=4),
    st.sampled_from([4096, 1 << 16, 2 * MIB]),
    st.integers(),
)
@example([3000, 6000, 9632], 4096, 0)
@example([3 * MIB + 4096, 6 * MIB - 4096, 9 * MIB], 1 << 16, 0)
def test_no_host_undoes_anothers_bytes(tmp_path_factory, stops, page, seed):
    stored = write_from_hosts(tmp_path_factory.mktemp("nfs"), [0, *sorted(stops)], page, seed)
    assert np.array_equal(stored, DATA[: max(stops)])


def test_bytes_that_a_file_system_does_undo_fail_their_checksum(tmp_path, monkeypatch):
    monkeypatch.setattr(parts, "SHARED_PAGE_BYTES", 32)
    with pytest.raises(InputError, match="damaged"):
        write_from_hosts(tmp_path, [0, 3200, 6400, 9600], page=4096)


@pytest.mark.parametrize("stop", [100, MIB, 2 * MIB + 5])
def test_a_file_with_a_part_missing_is_not_sealed(tmp_path, stop):
    draft = begin(tmp_path, 2 * MIB + 6)
    draft.write(DATA[:stop], 0)
    with pytest.raises(RuntimeError, match="not at all"):
        draft.finish({})
