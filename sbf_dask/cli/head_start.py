"""Slow starts that a command's own process begins early, so that they overlap with its imports."""

import atexit
import ctypes
import gc
import os
import tempfile
import threading
from collections.abc import Sequence
from contextlib import ExitStack, suppress

from sbf_dask.system.interrupts import signals_held
from sbf_dask.system.limits import WORKER_ENVIRONMENT

_COMMANDS_WITH_JOBS = ("build", "query", "screen", "merge", "index", "locate", "collect", "profile")
_NO_GPU_HERE = ("cpu", "--backend=cpu", "--scheduler", "--help", "-h", "--dry-run")
_LONGEST_TMPDIR = 47  # a socket's whole path may have 107 bytes
_WORKER_MODULES = ("cluster.nodes", "cluster.filter", "passes.screen", "engine.dask.attempts")
_USUAL_THRESHOLDS = gc.get_threshold()
_IMPORTED_OBJECTS = 1_000_000  # more than the imports make

_is_own_process = False
_until_exit = ExitStack()


def begin(words: Sequence[str]) -> None:
    """Call it first in a process that runs one command, with that command's words."""
    global _is_own_process
    _is_own_process = True
    gc.set_threshold(_IMPORTED_OBJECTS)  # collecting among them would only cost time
    is_job = bool(words) and words[0] in _COMMANDS_WITH_JOBS
    if is_job and not any(word.startswith(_NO_GPU_HERE) for word in words):
        is_alone = not any(word.startswith("--workers") for word in words)
        threading.Thread(target=_start_cuda, args=(is_alone,), daemon=True).start()


def end() -> None:
    """Call it when the imports are done, and before any job has made garbage."""
    if gc.get_threshold()[0] == _IMPORTED_OBJECTS:
        gc.freeze()
        gc.set_threshold(*_USUAL_THRESHOLDS)


def _start_cuda(is_alone: bool) -> None:
    """CuPy takes over what the driver has set up here, and reports any failure itself."""
    with suppress(OSError):
        driver, count, context = ctypes.CDLL("libcuda.so.1"), ctypes.c_int(), ctypes.c_void_p()
        if driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count)):
            return
        if is_alone and count.value == 1:  # with more, the first may be left to a worker
            driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0)


def worker_modules(backend: str) -> list[str]:
    """Return what the process that forks workers imports, in order."""
    modules = (*_WORKER_MODULES, f"backends.{backend}.backend", "cluster.forking")
    return [f"sbf_dask.{module}" for module in modules]


def start_worker_server(backend: str) -> bool:
    """Start a process that imports what workers need, and then forks each in no time.

    Return whether it runs. A program's process gets none, since its environment may yet change.
    """
    if not _is_own_process or len(tempfile.gettempdir()) > _LONGEST_TMPDIR:
        return False
    from multiprocessing import forkserver, resource_tracker

    from sbf_dask.backends import allow_for_a_read_only_home
    from sbf_dask.storage.scratch import scratch_folder

    allow_for_a_read_only_home()
    os.environ.update({name: str(value) for name, value in WORKER_ENVIRONMENT.items()})
    forkserver.set_forkserver_preload(worker_modules(backend))
    with signals_held():  # starting the tracker unblocks Ctrl-C, so it must come first
        resource_tracker.ensure_running()
    usual = tempfile.tempdir
    atexit.register(_until_exit.close)
    try:
        with signals_held():
            tempfile.tempdir = _until_exit.enter_context(scratch_folder("sbf-dask-"))
            forkserver.ensure_running()
    finally:
        tempfile.tempdir = usual
    return True
