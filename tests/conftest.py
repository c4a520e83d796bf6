import gc
import os
import signal
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from sbf_dask import Filter
from sbf_dask.backends import gpu_count
from tests.oracle import fasta, fastq
from tests.small_job import GENOME, READS

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_configure():
    """Under nohup or in a background job these are ignored, and so they would be in every process
    that a test starts and then signals. A handler that does nothing is not inherited."""
    for number in (signal.SIGHUP, signal.SIGINT):
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, lambda *_: None)


def pytest_collection_finish():
    """No later search for garbage then looks through all that has been imported."""
    gc.freeze()


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not gpu_count():
        pytest.skip("no GPU; `make test` runs this again on the emulator")


@pytest.fixture(scope="session", params=["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
def backend(request):
    return request.param


@pytest.fixture(scope="session")
def shared_data(pytestconfig):
    """Real genomes, reads and format examples, which are not ours to distribute."""
    default = pytestconfig.rootpath.parent / "shared" / "data"
    folder = Path(os.environ.get("SBF_DASK_TEST_DATA", default)).resolve()
    if not folder.is_dir():
        pytest.skip("no folder of real data; set SBF_DASK_TEST_DATA")
    return folder


@pytest.fixture
def in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def small_filter(tmp_path, in_tmp_path):
    """It is also in the current folder as ref.sbf, beside ref.fa and reads.fq."""
    (tmp_path / "ref.fa").write_bytes(fasta([("ref", GENOME)]))
    (tmp_path / "reads.fq").write_bytes(fastq(READS))
    built = Filter.from_fastx("ref.fa", backend="cpu", bits=1 << 17)
    built.save("ref.sbf")
    return built
