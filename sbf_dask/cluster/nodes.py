"""Dask's scheduler and worker as we run them: quiet, unmanaged and without HTTP servers."""

import logging
import os
from typing import Any

import dask

from sbf_dask.engine.dask.internals import PrivateWorker

DASK_SETTINGS = {
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
    # Dask's own monitoring and balancing. Our tasks are pinned, and an idle process should be idle.
    "distributed.admin.system-monitor.disk": False,
    "distributed.admin.system-monitor.interval": "5s",
    "distributed.admin.tick.interval": "500ms",
    "distributed.scheduler.active-memory-manager.start": False,
    "distributed.scheduler.work-stealing": False,
    "distributed.worker.profile.enabled": False,
    # Results need not pass through the scheduler, which runs beside the client.
    "distributed.client.direct-to-workers": True,
    # This setting makes glibc hand every large buffer back, so each chunk would fault its pages in.
    "distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": None,
    # This long after a loss, Dask closes the nanny for good if its worker is down at that moment,
    # even through another loss.
    "distributed.deploy.lost-worker-timeout": "365d",
}

# Dask gives some child loggers handlers of their own.
_LOGGERS = (
    *("asyncio", "bokeh", "dask_cuda", "dask_jobqueue", "tornado", "tornado.application"),
    *("distributed", "distributed.client", "distributed.gc"),
)


def inherited_settings() -> str:
    """The value of DASK_INTERNAL_INHERIT_CONFIG that gives another process our settings."""
    return dask.config.serialize(DASK_SETTINGS)


def silence_dask() -> None:
    """Dask logs tracebacks for failures that we report or recover from.

    This lasts as long as the process, since abandoned calls log only when they are collected.
    A `logging` section in Dask's configuration (`DASK_LOGGING__DISTRIBUTED=info`) keeps the logs.
    """
    # UCX writes its warnings to standard output, where they would land in a report.
    os.environ.setdefault("UCX_LOG_FILE", "stderr")
    os.environ.setdefault("UCX_WARN_UNUSED_ENV_VARS", "n")
    if not dask.config.get("logging", None):
        for logger in map(logging.getLogger, _LOGGERS):
            logger.handlers, logger.propagate = [logging.NullHandler()], False


class BatchWorker(PrivateWorker):
    """A worker in a batch job. It keeps all the job's cores, whichever dask-cuda pins it to."""

    async def start_unsafe(self) -> Any:
        cores = os.sched_getaffinity(0)
        started = await super().start_unsafe()
        os.sched_setaffinity(0, cores)
        return started


class QuietWorker(PrivateWorker):
    """A worker in a process of its own that shares the user's terminal."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        silence_dask()
        super().__init__(*args, **kwargs)
