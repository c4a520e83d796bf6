"""Kill workers at random times during build, query and screen, and compare the outputs' bytes.

    python -m benchmarks.faults --kills 30

A kill counts only if it lands while its command is running. The result is one JSON object.
"""

import hashlib
import itertools
import json
import os
import random
import signal
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from contextlib import chdir
from pathlib import Path
from typing import Any

import click
from distributed import Client

from sbf_dask.cli.main import commands
from sbf_dask.cluster.launch import ClusterOptions, start
from sbf_dask.cluster.security import tls_arguments
from sbf_dask.errors import SbfError

SIMULATE = Path(__file__).resolve().parents[1] / "examples/simulate.py"

# Between them they size, insert, save, load, and read plain and gzip input in both placements.
JOBS = {
    "build": "build genome.fa -o out/genome.sbf",
    "query": "query genome.sbf reads.fq -o out/report.tsv --placement sharded",
    "screen": "screen genome.sbf reads.fq.gz --matched out/host.fq --unmatched out/other.fq.gz",
}


def _outputs(job: str, flags: list[str]) -> dict[str, str]:
    """Run a job, and return the digest of each file that it leaves."""
    with tempfile.TemporaryDirectory(dir=".") as folder:
        words = [word.replace("out/", f"{folder}/") for word in JOBS[job].split()]
        commands.main([*words, *flags], standalone_mode=False)
        return {p.name: hashlib.sha256(p.read_bytes()).hexdigest() for p in Path(folder).iterdir()}


def _timed(job: str, flags: list[str]) -> tuple[float, dict[str, str]]:
    began = time.perf_counter()
    try:
        outputs = _outputs(job, flags)
    except SbfError as error:
        outputs = {"error": str(error)}
    return time.perf_counter() - began, outputs


def _with_kill(
    client: Client, job: str, flags: list[str], delay: float, chance: random.Random
) -> tuple[float, dict[str, str]] | None:
    """None if the job was over before the kill."""
    address, process = chance.choice(sorted(client.run(os.getpid).items()))
    killed = threading.Event()

    def kill() -> None:
        os.kill(process, signal.SIGKILL)
        killed.set()

    timer = threading.Timer(delay, kill)
    timer.start()
    result = _timed(job, flags)
    in_time = killed.is_set()
    timer.cancel()
    timer.join()
    while killed.is_set() and address in client.nthreads():
        time.sleep(0.05)
    return result if in_time else None


def run(
    kills: int = 30,
    workers: int = 3,
    backend: str = "cpu",
    bases: int = 20_000_000,
    reads: int = 200_000,
    seed: int = 1,
) -> dict[str, Any]:
    chance = random.Random(seed)
    options = ClusterOptions(backend, workers)
    with (
        tempfile.TemporaryDirectory() as folder,
        start(options, joinable=True) as client,
    ):
        sizes = [f"--bases={bases}", f"--reads={reads}"]
        subprocess.run([sys.executable, SIMULATE, *sizes, folder], stdout=sys.stderr, check=True)
        subprocess.run(["gzip", "--decompress", "--keep", f"{folder}/reads.fq.gz"], check=True)
        flags = ["--scheduler", client.scheduler.address, f"--workers={workers}"]
        flags += [f"--backend={backend}", "--chunk-size=1MiB", "--quiet"]
        flags += tls_arguments(client.security, "client", Path(folder))
        with chdir(folder):
            commands.main(["build", "genome.fa", "-o", "genome.sbf", *flags], standalone_mode=False)
            expected = {job: _outputs(job, flags) for job in JOBS}
            calm = {job: _timed(job, flags)[0] for job in JOBS}
            landed, delays, wrong = Counter[str](), [], []
            for job in itertools.islice(itertools.cycle(JOBS), kills):
                result = None
                while result is None:
                    # A new worker must first load its kernels, which would draw most of the kills.
                    client.wait_for_workers(workers, timeout=120)
                    _outputs(job, flags)
                    delay = chance.uniform(0, calm[job])
                    result = _with_kill(client, job, flags, delay, chance)
                landed[job] += 1
                delays.append(result[0] - calm[job])
                if result[1] != expected[job]:
                    wrong.append({"job": job, "kill_after_seconds": delay, "outputs": result[1]})
    return {
        "backend": backend,
        "workers": workers,
        "kills": landed.total(),
        "identical": landed.total() - len(wrong),
        "kills_by_job": dict(landed),
        "undisturbed_seconds": {job: round(seconds, 2) for job, seconds in calm.items()},
        "median_added_seconds": round(statistics.median(delays), 2),
        "most_added_seconds": round(max(delays), 2),
        "wrong": wrong,
    }


@click.command(help=__doc__, context_settings={"show_default": True})
@click.option("--kills", type=click.IntRange(1), default=30)
@click.option("--workers", type=click.IntRange(1), default=3)
@click.option("--backend", type=click.Choice(["gpu", "cpu"]), default="cpu")
@click.option("--bases", type=int, default=20_000_000)
@click.option("--reads", type=int, default=200_000)
@click.option("--seed", type=int, default=1)
def main(**settings: Any) -> None:
    result = run(**settings)
    print(json.dumps(result))
    sys.exit(bool(result["wrong"]))


if __name__ == "__main__":
    main()
