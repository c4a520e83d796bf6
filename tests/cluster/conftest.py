import os

import pytest

REFUSING_NVML = """
class NVMLError_NoPermission(Exception): pass

def __getattr__(name):
    if name.startswith("NVMLError"):
        return type(name, (Exception,), {})
    if name.startswith("__"):
        raise AttributeError(name)
    def call(*arguments):
        if name in ("nvmlInit", "nvmlDeviceGetCount"):
            return 2
        raise NVMLError_NoPermission(name)
    return call
"""


@pytest.fixture
def refusing_nvml(tmp_path_factory, monkeypatch):
    """New processes get an NVML that refuses every question about a device, as it can under MIG."""
    folder = tmp_path_factory.mktemp("nvml")
    (folder / "pynvml.py").write_text(REFUSING_NVML)
    monkeypatch.syspath_prepend(folder)
    monkeypatch.setenv("PYTHONPATH", f"{folder}:{os.environ.get('PYTHONPATH', '')}")
