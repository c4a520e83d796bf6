"""The batch jobs that run workers: what each asks SLURM or PBS for, and its script."""

import getpass
import shlex
import sys
from pathlib import Path
from typing import Any

from dask.utils import parse_bytes

from sbf_dask.cluster.batch_config import BatchConfig
from sbf_dask.cluster.nodes import BatchWorker, inherited_settings
from sbf_dask.engine.dask.internals import mark_closed
from sbf_dask.errors import ResourceError, UsageError
from sbf_dask.interrupts import signals_held
from sbf_dask.staging import SLOTS

# Importing dask-jobqueue makes Ctrl-C exit with status 0. This puts our own handler back.
with signals_held():
    try:
        from dask_jobqueue import core, pbs, slurm
    except ImportError as error:
        raise UsageError("submit needs dask-jobqueue: install sbf-dask's hpc extra") from error


class WorkerJob(core.Job):
    """One job, with a worker for each of its GPUs or else a single CPU worker."""

    # Prints the number of each of the user's jobs that is queued or running, one to a line.
    list_command: list[str]

    def __init__(
        self, scheduler: str, name: str, config: BatchConfig, tls: list[str], **request: Any
    ) -> None:
        threads = max(1, config.cores // config.workers_per_job)
        request |= {
            "walltime": config.walltime,
            "queue": config.queue or None,
            "account": config.account or None,
        }
        super().__init__(
            scheduler,
            name,
            job_name="sbf-dask",
            cores=config.cores,
            memory=config.memory,
            processes=config.workers_per_job,
            job_script_prologue=[
                f"export SBF_DASK_THREADS={threads}",
                f"export DASK_INTERNAL_INHERIT_CONFIG={inherited_settings()}",
                *config.setup,
            ],
            **request,
        )
        # dask-jobqueue joins the words of its own command without quoting them.
        self._command_template = "exec " + shlex.join(_worker_command(scheduler, name, config, tls))

    async def start(self) -> None:
        try:
            await super().start()
        except RuntimeError as error:
            reason = " ".join(str(error).rpartition("stderr:")[2].split())
            raise ResourceError(f"the batch system refused the job: {reason}") from error

    async def close(self) -> None:
        await super().close()
        await mark_closed(self)


class SlurmJob(WorkerJob, slurm.SLURMJob):
    def __init__(self, scheduler: str, name: str, config: BatchConfig, tls: list[str]) -> None:
        gpus = ":".join(filter(None, ["gpu", config.gpu_type, str(config.gpus)]))
        directives = ["--nodes=1", *([f"--gres={gpus}"] if config.gpus else []), *config.directives]
        super().__init__(scheduler, name, config, tls, job_extra_directives=directives)
        # A path is safe as an argument, and not in a directive. SLURM expands its % signs.
        logs = str(Path(config.directory).absolute()).replace("%", "%%")
        self.submit_command = shlex.join(["sbatch", f"--output={logs}/worker-%j.log"])
        self.list_command = ["squeue", "--me", "--noheader", "--format=%A"]


class PbsJob(WorkerJob, pbs.PBSJob):
    def __init__(self, scheduler: str, name: str, config: BatchConfig, tls: list[str]) -> None:
        memory = pbs.pbs_format_bytes_ceil(parse_bytes(config.memory))
        chunk = f"select=1:ncpus={config.cores}:mem={memory}"
        chunk += f":ngpus={config.gpus}" if config.gpus else ""
        chunk += f":gpu_type={config.gpu_type}" if config.gpu_type else ""
        super().__init__(
            scheduler,
            name,
            config,
            tls,
            resource_spec=chunk,
            job_extra_directives=config.directives,
        )
        logs = Path(config.directory).absolute()
        self.submit_command = shlex.join(["qsub", "-j", "oe", "-o", f"{logs}/"])
        self.list_command = ["qselect", "-u", getpass.getuser()]


JOB_CLASSES: dict[str, type[WorkerJob]] = {"slurm": SlurmJob, "pbs": PbsJob}


def _worker_command(scheduler: str, name: str, config: BatchConfig, tls: list[str]) -> list[str]:
    if config.gpus:
        program = ["dask_cuda.cli", "--device-memory-limit=0"]
    else:
        program = ["distributed.cli.dask_worker", "--nworkers=1"]
    return [
        config.python or sys.executable,
        "-m",
        *program,
        scheduler,
        f"--name={name}",
        f"--interface={config.worker_interface or config.interface}",
        f"--protocol={config.protocol}",
        f"--worker-class={BatchWorker.__module__}.{BatchWorker.__name__}",
        f"--nthreads={SLOTS}",
        "--memory-limit=0",
        "--no-dashboard",
        # A job that starts after its scheduler has gone must not idle until its wall time.
        # This also limits a worker's start, which is slow from a busy shared file system.
        "--death-timeout=300",
        *tls,
    ]
