"""Kill CPU workers at random times during build, query and screen, and compare the outputs."""

import hashlib
import itertools
import os
import random
import signal
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import chdir
from pathlib import Path

from benchmarks.suite import require, table
from sbf_dask.cli.main import commands
from sbf_dask.cluster.launch import ClusterOptions, start
from sbf_dask.cluster.security import tls_arguments

SIMULATE = Path(__file__).resolve().parents[1] / "examples/simulate.py"
KILLS = 30
WORKERS = 3

# Between them they size, insert, save, load, and read plain and gzip input in both placements.
JOBS = {
    "build": "build genome.fa -o out/genome.sbf",
    "query": "query genome.sbf reads.fq -o out/report.tsv --placement sharded",
    "screen": "screen genome.sbf reads.fq.gz --matched out/host.fq --unmatched out/other.fq.gz",
}


def _run_job(job, flags):
    """Its seconds, and the digest of each file that it leaves."""
    with tempfile.TemporaryDirectory(dir=".") as folder:
        words = [word.replace("out/", f"{folder}/") for word in JOBS[job].split()]
        began = time.perf_counter()
        commands.main([*words, *flags], standalone_mode=False)
        seconds = time.perf_counter() - began
        files = Path(folder).iterdir()
        return seconds, {file.name: hashlib.sha256(file.read_bytes()).digest() for file in files}


def _run_with_kill(client, job, flags, chance):
    """The seconds without a kill and with one, and the outputs with one.

    A kill counts only if it lands while the command runs.
    """
    while True:
        client.wait_for_workers(WORKERS, timeout=120)
        _run_job(job, flags)  # a new worker loads its kernels, which would draw most of the kills
        calm = _run_job(job, flags)[0]
        address, process = chance.choice(sorted(client.run(os.getpid).items()))
        timer = threading.Timer(chance.uniform(0, calm), os.kill, (process, signal.SIGKILL))
        timer.start()
        seconds, outputs = _run_job(job, flags)
        in_time = timer.finished.is_set()
        timer.cancel()
        timer.join()
        if in_time:
            while address in client.nthreads():
                time.sleep(0.05)
            return calm, seconds, outputs


def run(setup):
    chance = random.Random(1)
    trials = {job: [] for job in JOBS}
    with (
        tempfile.TemporaryDirectory(dir=setup.folder) as folder,
        start(ClusterOptions("cpu", WORKERS)) as client,
    ):
        sizes = ["--bases=10000000", "--reads=100000"]
        subprocess.run([sys.executable, SIMULATE, *sizes, folder], stdout=sys.stderr, check=True)
        subprocess.run(["gzip", "--decompress", "--keep", f"{folder}/reads.fq.gz"], check=True)
        flags = ["--scheduler", client.scheduler.address, f"--workers={WORKERS}"]
        flags += ["--backend=cpu", "--chunk-size=1MiB", "--quiet"]
        flags += tls_arguments(client.security, "client", Path(folder))
        with chdir(folder):
            commands.main(["build", "genome.fa", "-o", "genome.sbf", *flags], standalone_mode=False)
            expected = {job: _run_job(job, flags)[1] for job in JOBS}
            kills = max(round(KILLS * setup.scale), len(JOBS))
            for job in itertools.islice(itertools.cycle(JOBS), kills):
                calm, seconds, outputs = _run_with_kill(client, job, flags, chance)
                trials[job].append((calm, seconds - calm, outputs == expected[job]))
    results = {job: _summary(*zip(*rows, strict=True)) for job, rows in trials.items()}
    require(all(row["identical"] == row["kills"] for row in results.values()), results)
    return results


def _summary(calm, added, identical):
    return {
        "kills": len(identical),
        "identical": sum(identical),
        "undisturbed_seconds": round(statistics.median(calm), 1),
        "median_added_seconds": round(statistics.median(added), 1),
        "most_added_seconds": round(max(added), 1),
    }


def tables(results):
    header = ["Command", "Kills", "Identical outputs", "Undisturbed, s"]
    header += ["Added by a kill, median s", "At most, s"]
    return {"faults": table(header, [[f"`{job}`", *row.values()] for job, row in results.items()])}
