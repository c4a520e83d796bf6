"""Clusters on this machine: a process for each worker."""

import copy
import os
from functools import partial
from typing import Any

from distributed import LocalCluster, Nanny

from sbf_dask.cluster.nodes import QuietWorker
from sbf_dask.engine.dask.internals import PrivateScheduler
from sbf_dask.errors import ResourceError
from sbf_dask.staging import SLOTS
from sbf_dask.threads import core_count, core_limit


class _ProcessCluster(LocalCluster):
    """Workers under nannies, which restart them when they die."""

    async def _start(self) -> None:
        self.scheduler_spec["cls"] = PrivateScheduler
        await super()._start()


def cpu_cluster(workers: int, **network: Any) -> LocalCluster:
    """CPU workers that divide the cores between them."""
    return _ProcessCluster(
        worker_class=partial(Nanny, worker_class=QuietWorker),
        processes=True,
        **_worker_settings(workers),
        **network,
    )


def gpu_cluster(workers: int, gpus: int, **network: Any) -> LocalCluster:
    """GPU workers, dealt in turn to the first `gpus` visible devices."""
    try:
        from dask_cuda import LocalCUDACluster
    except ImportError as error:
        raise ResourceError(
            f"several GPU workers need dask-cuda ({error}): install the cuda12 or cuda13 extra"
        ) from error

    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    devices = visible.split(",")[:gpus] if visible else [str(index) for index in range(gpus)]

    class SharedGpuCluster(LocalCUDACluster, _ProcessCluster):
        def new_worker_spec(self) -> dict[int, Any]:
            # dask-cuda names each worker after its GPU, so two cannot share one, and pins it to
            # that GPU's cores, which may be few. Reading and inflating input needs them all.
            name = min(set(range(len(self.worker_spec) + 1)) - set(self.worker_spec))
            first = name % len(devices)
            spec = copy.deepcopy(self.new_spec)
            # CUDA uses the first device. The others stay visible for copies between GPUs.
            order = devices[first:] + devices[:first]
            spec["options"]["env"]["CUDA_VISIBLE_DEVICES"] = ",".join(order)
            return {name: spec}

    return SharedGpuCluster(
        CUDA_VISIBLE_DEVICES=devices,
        device_memory_limit=None,
        worker_class=QuietWorker,
        **_worker_settings(workers),
        **network,
    )


def _worker_settings(workers: int) -> dict[str, Any]:
    is_set = bool(os.environ.get("SBF_DASK_THREADS"))  # for each worker
    threads = max(min(core_count() // (1 if is_set else workers), core_limit() // workers), 1)
    return {
        "n_workers": workers,
        "threads_per_worker": SLOTS,
        # Filters live outside tasks, where Dask cannot spill them: a limit would only pause work.
        "memory_limit": 0,
        "env": {"SBF_DASK_THREADS": threads},
        "silence_logs": False,
    }
