"""A cluster whose workers are SLURM or PBS jobs. Its scheduler runs in this process."""

import re
import shlex
import shutil
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from dask.utils import parse_timedelta
from distributed import Client, SpecCluster

from sbf_dask.cluster import security
from sbf_dask.cluster.batch_config import BatchConfig
from sbf_dask.cluster.job_scripts import JOB_CLASSES, WorkerJob
from sbf_dask.cluster.launch import ClusterOptions, owned_cluster
from sbf_dask.engine.dask.internals import PrivateScheduler
from sbf_dask.errors import ResourceError, writing

# Sites ask that their batch system is not polled often.
QUEUE_POLL_SECONDS = 10.0


def describe_job(config: BatchConfig) -> str:
    """The script of one job and the command that submits it, with nothing started."""
    keys = Path(config.directory).absolute() / "keys-XXXXXXXX"
    tls = []
    if config.protocol == "tls":
        for name in security.TLS_FILES:
            tls += [f"--tls-{name}", str(keys / f"{name}.pem")]
    job = JOB_CLASSES[config.system](f"{config.protocol}://SCHEDULER", "sbf-dask-0", config, tls)
    return f"{job.job_script().rstrip()}\n\n# Jobs: {config.jobs}, each by: {job.submit_command}"


@contextmanager
def batch_cluster(config: BatchConfig, report: Callable[[str], None]) -> Iterator[list[str]]:
    """Submit the jobs, wait for every worker, and cancel the jobs on the way out.

    Yields the command-line flags that join the cluster. `report` is told how the wait goes.
    """
    job_class = JOB_CLASSES[config.system]
    program = shlex.split(job_class.submit_command)[0]
    if shutil.which(program) is None:
        raise ResourceError(f"cannot find {program}: run this on a node that can submit jobs")
    host = security.listening_host(config.interface)
    users_own = ClusterOptions(protocol=config.protocol).credentials()
    credentials = security.cluster_security(config.protocol, users_own)

    with ExitStack() as stack:
        with writing(config.directory):
            Path(config.directory).mkdir(parents=True, exist_ok=True)
            folder = tempfile.TemporaryDirectory(prefix="keys-", dir=config.directory)
            keys = Path(stack.enter_context(folder))
            job = {"config": config, "tls": security.tls_arguments(credentials, "worker", keys)}
            client_tls = security.tls_arguments(credentials, "client", keys)
        scheduler = {"host": host, "port": 0, "protocol": config.protocol, "security": credentials}

        def create() -> SpecCluster:
            return SpecCluster(
                scheduler={"cls": PrivateScheduler, "options": scheduler},
                workers={
                    f"sbf-dask-{index}": {"cls": job_class, "options": job}
                    for index in range(config.jobs)
                },
                security=credentials,
            )

        cluster, client = stack.enter_context(owned_cluster(create))
        _wait_for_workers(config, list(cluster.workers.values()), client, report)
        yield [
            *("--scheduler", cluster.scheduler_address),
            *("--workers", str(config.workers)),
            *("--backend", "gpu" if config.gpus else "cpu"),
            *client_tls,
        ]


def _wait_for_workers(
    config: BatchConfig, jobs: list[WorkerJob], client: Client, report: Callable[[str], None]
) -> None:
    numbers = {job.job_id for job in jobs}
    report(f"Submitted {_names(numbers)}; logs go to {config.directory}")
    deadline = time.monotonic() + parse_timedelta(config.wait)
    next_poll = time.monotonic() + QUEUE_POLL_SECONDS
    reported = -1
    while (ready := len(client.nthreads())) < config.workers:
        if ready != reported:
            report(f"Waiting for workers: {ready} of {config.workers} are up")
            reported = ready
        if time.monotonic() > deadline:
            raise ResourceError(
                f"{ready} of {config.workers} workers started within {config.wait}, so the jobs "
                "were cancelled: ask for less, or raise `wait` in the configuration file"
            )
        if time.monotonic() > next_poll:
            if ended := _ended(numbers, jobs[0].list_command):
                raise ResourceError(
                    f"{_names(ended)} ended before all workers were up: see the logs in "
                    f"{config.directory}, which must be a folder that the compute nodes share"
                )
            next_poll = time.monotonic() + QUEUE_POLL_SECONDS
        time.sleep(0.2)


def _ended(numbers: set[str], list_command: list[str]) -> set[str]:
    """The jobs that have left the queue. None while the batch system does not answer."""
    try:
        listing = subprocess.run(
            list_command, capture_output=True, text=True, timeout=30, check=True
        )
    except (OSError, subprocess.SubprocessError):
        return set()
    return numbers - set(re.findall(r"^\s*(\d+)", listing.stdout, re.MULTILINE))


def _names(numbers: set[str]) -> str:
    return f"job{'s' * (len(numbers) > 1)} {', '.join(sorted(numbers, key=int))}"
