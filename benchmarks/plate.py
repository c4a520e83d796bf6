"""What more workers give a plate and one sample, from gzip to gzip, as whole commands.

Each time is less that of the same command on 100 pairs. CPU workers get two cores each, so theirs
is real scaling. GPU workers share the one GPU, so theirs shows only what a cluster costs.
"""

import gzip
import itertools
import json
import os
import shutil
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

import psutil

from benchmarks.everyday import digests
from benchmarks.sequencing_run import SequencingRun
from benchmarks.suite import SBF_DASK, command_seconds, require, table
from benchmarks.workloads import write_reference
from sbf_dask import DistributedFilter, Filter, screen_samples

GPU_SAMPLES, CPU_SAMPLES, CPU_WORKERS = 8, 16, 8
FILTER = "plate.sbf"
JOBS = ("plate", "sample")


class Timing(NamedTuple):
    seconds: float
    driver_seconds: float  # of processor time
    gbases: float


def folder_of(work, reads, samples, name="in"):
    """Return a sheet and a fresh output folder. Each sample is the same pair of files."""
    for old in (name, f"{name}-out"):
        shutil.rmtree(work.path(old), ignore_errors=True)
    work.path(name).mkdir()
    rows = ["sample,fastq_1,fastq_2"]
    rows += [f"s{number},{','.join(map(str, work.mates(reads)))}" for number in range(samples)]
    (sheet := work.path(name) / "sheet.csv").write_text("\n".join(rows))
    return sheet, work.path(f"{name}-out")


def timed(work, reads, samples, *, backend, workers, commands=1):
    """Run several commands side by side, or one. CPU workers get two cores each."""
    jobs, folders = (
        [],
        [folder_of(work, reads, samples // commands, f"in{n}") for n in range(commands)],
    )
    began = time.perf_counter()
    for number, (sheet, out) in enumerate(folders):
        words = ["screen", work.path(FILTER), "--samples", sheet, "--outdir", out, "--quiet"]
        words += ["--keep=unmatched", f"--backend={backend}", f"--workers={workers}"]
        cores = sorted(os.sched_getaffinity(0))
        own = [cores[(2 * workers * number + n) % len(cores)] for n in range(2 * workers)]
        pinned = ["taskset", "-c", ",".join(map(str, own))] if backend == "cpu" else []
        jobs.append(psutil.Popen([*pinned, *SBF_DASK, *words], stdout=subprocess.DEVNULL))
    for job in jobs:
        os.waitid(os.P_PID, job.pid, os.WEXITED | os.WNOWAIT)  # its times can still be read
    seconds, busy = time.perf_counter() - began, sum(jobs[0].cpu_times()[:2])
    require({job.wait() for job in jobs} == {0}, "a command failed")
    bases = sum(json.loads((out / "summary.json").read_text())["bases"] for _, out in folders)
    print(f"{samples} {reads}, {commands} x {workers} {backend}: {seconds:.2f} s", file=sys.stderr)
    return Timing(seconds, busy, bases / 1e9)


def kept_in(folder):
    return digests(sorted(folder.glob("s0.unmatched_*")))


def require_same(kept):
    require(kept[0] and all(each == kept[0] for each in kept), "clusters kept different reads")


def in_turns(work, reads, samples, rounds, cases):
    """Return each case's medians. `cases` has the options of `timed` by name.

    A host's speed drifts by more than a sample takes. So the cases take turns, and each run is
    set against a start that was timed just before it.
    """
    runs, kept = {name: [] for name in cases}, []
    for turn, (name, options) in itertools.product(range(rounds), cases.items()):
        idle = timed(work, "tiny", options.get("commands", 1), **options)
        full = timed(work, reads, samples, **options)
        if turn == rounds - 1:
            kept.append(kept_in(work.path("in0-out")))
        busy = full.driver_seconds - idle.driver_seconds
        runs[name].append((idle.seconds, full.seconds - idle.seconds, busy, full.gbases))
    require_same(kept)
    return {name: figures(*map(statistics.median, zip(*runs[name], strict=True))) for name in runs}


def figures(start, seconds, busy, gbases):
    return {
        "start_seconds": round(start, 2),
        "gbases": round(gbases / seconds, 3),
        "driver_seconds": round(busy / gbases, 3),
    }


def on_loaded_filters(work, rounds=3):
    """Return the rates of a plate in this process and on a worker of dask-cuda, taken in turns."""
    from dask_cuda import LocalCUDACluster
    from distributed import Client

    with (
        LocalCUDACluster(host="127.0.0.1", dashboard_address="127.0.0.1:0") as cluster,
        Client(cluster) as client,
        DistributedFilter.load(work.path(FILTER), client) as distributed,
        Filter.load(work.path(FILTER), "gpu") as local,
    ):
        hosts = {"loaded": local, "dask_cuda": distributed}
        rates, kept = {name: [] for name in hosts}, []
        for turn, (name, host) in itertools.product(range(rounds), hosts.items()):
            sheet, out = folder_of(work, "r", GPU_SAMPLES, "in0")
            began = time.perf_counter()
            bases = screen_samples(host, sheet, out, keep="unmatched").total.bases
            rates[name].append(bases / 1e9 / (time.perf_counter() - began))
            print(f"a plate, {name}: {rates[name][-1]:.2f} Gbase/s", file=sys.stderr)
            if turn == rounds - 1:
                kept.append(kept_in(out))
    require_same(kept)
    return {name: {"gbases": round(statistics.median(rates[name]), 3)} for name in rates}


def prepared(setup):
    work = SequencingRun(setup.folder / f"everyday-{setup.scale:g}", setup.scale).plate_pairs()
    for source, target in zip(work.mates("small"), work.mates("tiny"), strict=True):
        with gzip.open(source) as lines:
            target.write_bytes(gzip.compress(b"".join(itertools.islice(lines, 400))))
    if not work.path(FILTER).exists():
        write_reference(work.path("plate.fa"), int(1e8 * setup.scale))
        command_seconds(*SBF_DASK, "build", "plate.fa", "-o", FILTER, "-q", folder=work.folder)
    return work


def on_the_gpu(work):
    timed(work, "tiny", 1, backend="gpu", workers=2)  # which compiles the kernels
    cases = {"alone": {"backend": "gpu", "workers": 1}, "two": {"backend": "gpu", "workers": 2}}
    sample = in_turns(work, "r", 1, 7, cases)
    plate = in_turns(work, "r", GPU_SAMPLES, 3, cases) | on_loaded_filters(work)
    stored = [*work.mates("r"), *Path(work.path("in0-out")).glob("s0.unmatched_*")]
    bases = json.loads(work.path("in0-out/s0.summary.json").read_text())["bases"]
    bytes_per_base = round(sum(path.stat().st_size for path in stored) / bases, 3)
    return {"plate": plate, "sample": sample, "bytes_per_base": bytes_per_base}


def on_the_cpu(work):
    one, workers = ({"backend": "cpu", "workers": count} for count in (1, CPU_WORKERS))
    timed(work, "small", 1, **workers)
    commands = one | {"commands": CPU_WORKERS}
    return {
        "plate": in_turns(
            work, "small", CPU_SAMPLES, 1, {"workers": workers, "commands": commands}
        ),
        "sample": in_turns(work, "small", 1, 1, {"one": one, "workers": workers}),
    }


def run(setup):
    work = prepared(setup)
    results = {"gpu": on_the_gpu(work)} if setup.backend == "gpu" else {}
    results["cpu"] = on_the_cpu(work)
    for folder in work.folder.glob("in[0-9]*"):
        shutil.rmtree(folder)
    return results


def tables(results):
    labels = {
        ("gpu", "alone"): "One GPU, no cluster",
        ("gpu", "two"): "Two workers on that GPU",
        ("gpu", "loaded"): "From Python, filter loaded",
        ("gpu", "dask_cuda"): "The same on `LocalCUDACluster`",
        ("cpu", "one"): "One CPU worker",
        ("cpu", "workers"): f"{CPU_WORKERS} CPU workers",
        ("cpu", "commands"): f"{CPU_WORKERS} separate commands",
    }
    rows = []
    for (backend, case), label in labels.items():
        plate, sample = (results.get(backend, {}).get(job, {}).get(case) for job in JOBS)
        cells = [f"{found['gbases']:.2f}" if found else "" for found in (plate, sample)]
        start = (sample or plate or {}).get("start_seconds")
        driver = plate["driver_seconds"] if plate and case in ("two", "workers") else ""
        rows.append([label, *cells, f"{start:.1f}" if start else "", driver])
    header = ("Workers", "A plate, Gbase/s", "One sample, Gbase/s", "Start, s")
    return {"plate": table((*header, "Driver's processor time, s a Gbase"), rows)}
