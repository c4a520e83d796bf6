"""What the job may use of a machine: its control groups, its GPUs and its file system."""

import ctypes
import os
import subprocess
import sys
import types
from dataclasses import replace

import pytest

from sbf_dask import (
    Config,
    ExactIndex,
    Filter,
    InputError,
    ResourceError,
    UsageError,
    backends,
)
from sbf_dask.backends import gpu_count, resolve_backend, select_backend
from sbf_dask.reads.opening import file_at
from sbf_dask.system import host
from sbf_dask.system.threads import core_count, cores_limited
from tests.oracle import fasta, random_text

GIB = 1 << 30

VERSION_2 = (
    "0::/slurm/job/step",
    "30 24 0:26 / {} rw shared:4 - cgroup2 cgroup2 rw",
    {
        "slurm/job/step": {"memory.max": "max", "memory.current": 5, "cpu.max": "max 100000"},
        "slurm/job": {
            "memory.max": 2 * GIB,
            "memory.current": 2 * GIB,
            "memory.stat": f"anon {GIB}\nactive_file {GIB // 4}\ninactive_file {3 * GIB // 4}",
            "cpu.max": "250000 100000",
        },
        "slurm": {"memory.max": 64 * GIB, "memory.current": GIB, "cpu.max": "800000 100000"},
    },
)
# In a container, the mount starts at a group below the root.
VERSION_1 = (
    "4:cpu,cpuacct,memory:/docker/abc/job\n0::/",
    "30 24 0:26 /docker/abc {} rw - cgroup cgroup rw,cpu,cpuacct,memory",
    {
        "job": {
            "memory.limit_in_bytes": 9223372036854771712,
            "memory.usage_in_bytes": 5,
            "cpu.cfs_quota_us": -1,
            "cpu.cfs_period_us": 100000,
        },
        ".": {
            "memory.limit_in_bytes": 3 * GIB,
            "memory.usage_in_bytes": 3 * GIB,
            "memory.stat": f"inactive_file 0\ntotal_inactive_file {GIB}",
            "cpu.cfs_quota_us": 300000,
            "cpu.cfs_period_us": 100000,
        },
    },
)


@pytest.fixture(params=[VERSION_1, VERSION_2], ids=["v1", "v2"])
def limited(request, tmp_path, monkeypatch):
    """1 GiB and 3 cores are left to the job, by a group above its own."""
    membership, mount, groups = request.param
    (tmp_path / "cgroup").write_text(membership)
    (tmp_path / "mountinfo").write_text(mount.format(tmp_path / "fs"))
    for group, files in groups.items():
        (tmp_path / "fs" / group).mkdir(parents=True, exist_ok=True)
        for name, content in files.items():
            (tmp_path / "fs" / group / name).write_text(f"{content}\n")
    monkeypatch.setattr(host, "_SELF", tmp_path)
    monkeypatch.setattr(host.psutil, "virtual_memory", lambda: types.SimpleNamespace(available=9e9))
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64))
    monkeypatch.delenv("SBF_DASK_THREADS", raising=False)
    for cached in ("_groups", "_core_quota"):
        monkeypatch.setattr(host, cached, getattr(host, cached).__wrapped__)


def test_memory_and_cores_are_the_least_that_any_group_allows(limited):
    assert (select_backend("cpu").free_bytes(), core_count()) == (GIB, 3)
    with pytest.raises(ResourceError, match=r"has 1\.0 GiB free"):
        Filter(Config(), 8 * 4 * GIB, "cpu")
    with cores_limited(2), cores_limited(8), cores_limited(None):
        assert core_count() == 2
    assert core_count() == 3


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("cuda", "capability", "chosen"),
    [(12090, "61", "cpu"), (12090, "70", "gpu"), (13000, "70", "cpu"), (13000, "120", "gpu")],
)
def test_a_gpu_that_is_too_old_is_not_used(monkeypatch, cuda, capability, chosen):
    import cupy

    device = types.SimpleNamespace(compute_capability=capability)
    monkeypatch.setattr(cupy.cuda, "Device", lambda index: device)
    monkeypatch.setattr(cupy.cuda.runtime, "runtimeGetVersion", lambda: cuda)
    assert resolve_backend("auto") == chosen
    if chosen == "cpu":
        assert gpu_count() == 0
        with pytest.raises(ResourceError, match=f"compute capability {int(capability) / 10}"):
            resolve_backend("gpu")


@pytest.mark.parametrize(
    ("visible", "counted", "devices"),
    [("MIG-a,MIG-b, MIG-c", 1, 3), ("MIG-a,MIG-b", 2, 2), ("MIG-a,MIG-b", 0, 0), ("0,7", 1, 1)],
)
def test_every_visible_slice_counts_where_cuda_shows_one(monkeypatch, visible, counted, devices):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    monkeypatch.setattr("sbf_dask.backends._find_gpus", lambda: (counted, ""))
    assert gpu_count() == devices


@pytest.mark.gpu
def test_slices_of_one_card_are_different_memories(monkeypatch):
    from sbf_dask.backends.gpu.backend import _device_identity

    def identity(slice_number):
        def get_uuid(name, device):
            name.raw = bytes([0] * 15 + [slice_number])
            return 0

        driver = types.SimpleNamespace(cuDeviceGet=lambda *_: 0, cuDeviceGetUuid_v2=get_uuid)
        monkeypatch.setattr(ctypes, "CDLL", lambda name: driver)
        return _device_identity.__wrapped__(0)

    assert identity(1) == identity(1) != identity(2)


@pytest.mark.gpu
def test_an_index_loads_its_filter_on_its_own_gpu_and_refuses_one_elsewhere(monkeypatch, tmp_path):
    import cupy

    if cupy.__version__ != "emulated":
        pytest.skip("the emulator stands in for a second GPU")
    from sbf_dask.backends.gpu import backend

    current = [0]

    class Device(cupy.cuda.Device):
        def __init__(self, index=None):
            self.id = current[-1] if index is None else index

        def __enter__(self):
            current.append(self.id)

        def __exit__(self, *_):
            current.pop()

    monkeypatch.setattr(cupy.cuda, "Device", Device)
    monkeypatch.setattr(backend, "_device_identity", str)
    (tmp_path / "ref.fa").write_bytes(fasta([("ref", text := random_text(1, 300))]))
    index = ExactIndex.build(tmp_path / "ref.fa", tmp_path / "ref.sai", "gpu")
    with Device(1):
        elsewhere = Filter.from_fastx(tmp_path / "ref.fa", backend="gpu", bits=1 << 14)
        elsewhere.save(tmp_path / "ref.sbf")
        with pytest.raises(UsageError, match="runs where the index does"):
            index.locate_records([text], filter=elsewhere)
        loaded = index._load_filter(tmp_path / "ref.sbf")
    assert (elsewhere._table.backend.device, loaded._table.backend.device) == (1, 0)


@pytest.mark.gpu
def test_a_refusal_names_the_rmm_pool(monkeypatch):
    pool = types.SimpleNamespace(pool_size=lambda: 70 * GIB, upstream_mr=object())
    tracked = types.SimpleNamespace(upstream_mr=pool)
    resources = types.SimpleNamespace(get_current_device_resource=lambda: tracked)
    monkeypatch.setitem(sys.modules, "rmm", types.SimpleNamespace(mr=resources))
    with pytest.raises(ResourceError, match=r"RMM pool holds 70\.0 GiB: lower --rmm-pool-size"):
        Filter(Config(), 8 * 1000 * GIB, "gpu")


def test_a_rounded_time_is_no_change_and_a_later_one_is(tmp_path):
    path, time = tmp_path / "file", 1_700_000_000_623_456_789
    path.write_bytes(b"x")
    os.utime(path, ns=(time, time))
    file = file_at(path)
    for same in (
        replace(file, modified_ns=time // 10**9 * 10**9),
        replace(file, modified_ns=round(time, -9)),
        replace(file, modified_ns=round(time, -2), host="another"),
    ):
        same.open().close()
    for other in (
        replace(file, modified_ns=time - 4_000_000),
        replace(file, modified_ns=time - 10**9, host="another"),
        replace(file, size=2, host="another"),
    ):
        with pytest.raises(InputError, match="the file changed"):
            other.open()


KERNEL = """
from sbf_dask.system.compiling import compiled
@compiled()
def twice(x):
    return x + x
"""
# Both processes have missed the cache before either saves, and have saved before either goes on.
RACE = """
import multiprocessing, os, pathlib, resource, kernel
from sbf_dask.system import compiling

def fresh(*values):
    function = compiling.compiled()(kernel.twice.py_func)
    assert [function(value) for value in values] == [value + value for value in values]
    return len(function.stats.cache_misses)

def fill(value):
    replace = os.replace
    os.replace = lambda *names: (barrier.wait(), replace(*names), barrier.wait())
    fresh(value)

fork = multiprocessing.get_context("fork")
barrier = fork.Barrier(2)
fillers = [fork.Process(target=fill, args=[value]) for value in (1, 0.25)]
[each.start() for each in fillers], [each.join() for each in fillers]
print(fresh(3, 0.75))
first, second = pathlib.Path("cache").rglob("*.nbc")
first.write_bytes(b"")
second.write_bytes(second.read_bytes()[:-200] + bytes(200))
print(fresh(3, 0.75), fresh(3, 0.75))
resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
print(fresh(1j), fresh(1j), len(os.listdir(first.parent)))
compiling.caching.CacheImpl._locator_classes = []
print(fresh(3))
"""


def test_the_cache_of_kernels_survives_races_damage_and_a_full_or_absent_folder(tmp_path):
    (tmp_path / "kernel.py").write_text(KERNEL)
    environment = {**os.environ, "NUMBA_CACHE_DIR": "cache"}
    done = subprocess.run(
        [sys.executable, "-c", RACE], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert (done.stdout.splitlines(), done.stderr) == (["0", "2 0", "1 1 2", "1"], "")


@pytest.mark.parametrize(
    ("folder", "in_memory"), [("new/cache", None), ("/proc/self", "1"), ("/proc/self/new", "1")]
)
def test_cupy_keeps_kernels_in_memory_if_its_cache_cannot_be_written(
    monkeypatch, tmp_path, folder, in_memory
):
    monkeypatch.setattr(os, "environ", {"CUPY_CACHE_DIR": str(tmp_path / folder)})
    monkeypatch.delitem(sys.modules, "cupy", raising=False)
    monkeypatch.setattr(backends, "find_spec", lambda name: True)
    backends.allow_for_a_read_only_home()
    assert os.environ.get("CUPY_CACHE_IN_MEMORY") == in_memory
    assert os.path.isdir(os.environ["CUPY_CACHE_DIR"])
