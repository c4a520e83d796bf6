"""Kill or freeze CPU workers at random times during each kind of job, and compare the outputs."""

import hashlib
import itertools
import os
import random
import shutil
import signal
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import chdir, suppress
from pathlib import Path

import dask
import psutil

from benchmarks.suite import require, table
from sbf_dask import Config, Filter
from sbf_dask.cli.main import commands
from sbf_dask.cluster.launch import ClusterOptions, start
from sbf_dask.cluster.security import tls_arguments

SIMULATE = Path(__file__).resolve().parents[1] / "examples/simulate.py"
RUNS = 200
WORKERS = 3
DEADLINE_SECONDS = 4
FAULTS = {"killed": signal.SIGKILL, "frozen": signal.SIGSTOP}

# Between them they size, insert, save, load, sort, and read plain files and gzip pairs.
JOBS = {
    "build": "build genome.fa -o out/genome.sbf",
    "query": "query genome.sbf reads.fq -o out/report.tsv --placement sharded",
    "screen": "screen genome.sbf reads.fq.gz mates.fq.gz --matched out/host.fq"
    " --unmatched out/1.fq.gz --unmatched2 out/2.fq.gz --matched2 out/host2.fq",
    "index": "index genome.fa -o out/genome.sai --memory 8MiB",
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


def _load_kernels():
    with Filter(Config(), 1 << 10, "cpu") as small:
        small.insert_records(["ACGT" * 10])
        small.query_records(["ACGT" * 10])


def _run_with_fault(client, job, fault, flags, calm, chance):
    """As `_run_job`. A fault counts only if it comes while the command runs."""
    while True:
        client.wait_for_workers(WORKERS, timeout=120)
        for address in client.nthreads():  # or a new worker's start would draw most of the faults
            client.submit(_load_kernels, workers=[address], pure=False).result()
        address, number = chance.choice(sorted(client.run(os.getpid).items()))
        victim = psutil.Process(number)
        timer = threading.Timer(chance.uniform(0, calm), victim.send_signal, [FAULTS[fault]])
        timer.start()
        seconds, outputs = _run_job(job, flags)
        in_time = timer.finished.is_set()
        timer.cancel()
        timer.join()
        if in_time:
            with suppress(psutil.NoSuchProcess):
                victim.kill()  # in case it froze after its last use
            while address in client.nthreads():
                time.sleep(0.05)
            return seconds, outputs


def run(setup):
    trials = {case: [] for case in itertools.product(JOBS, FAULTS)}
    with (
        tempfile.TemporaryDirectory(dir=setup.folder) as folder,
        start(ClusterOptions("cpu", WORKERS)) as client,
        dask.config.set({"sbf-dask.deadline": DEADLINE_SECONDS}),
        chdir(folder),
    ):
        sizes = ["--bases=500000", "--reads=5000"]
        subprocess.run([sys.executable, SIMULATE, *sizes, "."], stdout=sys.stderr, check=True)
        subprocess.run(["gzip", "--decompress", "--keep", "reads.fq.gz"], check=True)
        shutil.copy("reads.fq.gz", "mates.fq.gz")
        alone = ["--backend=cpu", "--chunk-size=64KiB", "--quiet"]
        flags = [*alone, "--scheduler", client.scheduler.address, f"--workers={WORKERS}"]
        flags += tls_arguments(client.security, "client", Path(folder))
        commands.main(["build", "genome.fa", "-o", "genome.sbf", *alone], standalone_mode=False)
        expected = {job: _run_job(job, alone)[1] for job in JOBS}
        calm = {job: statistics.median(_run_job(job, flags)[0] for _ in range(5)) for job in JOBS}
        runs = max(round(RUNS * setup.scale), len(trials))
        for seed, (job, fault) in zip(range(runs), itertools.cycle(trials)):
            chance = random.Random(seed)
            seconds, outputs = _run_with_fault(client, job, fault, flags, calm[job], chance)
            require(outputs == expected[job], f"{job} with a worker {fault}, seed {seed}")
            print(f"{seed}: {job} with a worker {fault}, {seconds:.1f} s", file=sys.stderr)
            trials[job, fault].append((calm[job], seconds - calm[job]))
    return [
        {"job": job, "fault": fault, **_summary(*zip(*rows, strict=True))}
        for (job, fault), rows in trials.items()
    ]


def _summary(calm, added):
    return {
        "runs": len(calm),
        "undisturbed_seconds": round(statistics.median(calm), 1),
        "median_added_seconds": round(statistics.median(added), 1),
        "most_added_seconds": round(max(added), 1),
    }


def tables(results):
    header = ["Command", "A worker is", "Runs, all identical", "Undisturbed, s"]
    header += ["Added, median s", "At most, s"]
    rows = [[f"`{row['job']}`", *list(row.values())[1:]] for row in results]
    return {"faults": table(header, rows)}
