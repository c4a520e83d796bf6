"""File jobs in Gbase/s, through `DistributedFilter` and as whole commands, page cache warm."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import threading
import time
from pathlib import Path

import psutil

from benchmarks.workloads import READ_BASES, RECORD_BYTES, Workload
from sbf_dask import Config, DistributedFilter, Filter, screen
from sbf_dask.backends import select_backend
from sbf_dask.cluster.launch import ClusterOptions, connect
from sbf_dask.fastx.text import StoredFile
from sbf_dask.threads import core_count


def seconds(action, repeats=5):
    """The median, after one run to warm up."""
    times = []
    for _ in range(repeats + 1):
        start = time.perf_counter()
        action()
        times.append(time.perf_counter() - start)
    return statistics.median(times[1:])


def read_bases(path):
    return os.path.getsize(str(path).removesuffix(".gz")) // RECORD_BYTES * READ_BASES


def gbases(bases, action, repeats=5):
    return round(bases / seconds(action, repeats) / 1e9, 3)


def counts_of(loaded, path):
    """Per-read counts in host memory."""
    table = loaded.collect_report(path, ids=False)
    if table.num_rows * READ_BASES != read_bases(path):
        raise SystemExit(f"{path}: {table.num_rows} rows")
    return table


def check(table):
    hits = table["hits"].to_numpy()
    if (hits[::2] != READ_BASES - 30).any() or hits[1::2].mean() > 1:
        raise SystemExit("wrong counts")


def host_limit(path):
    """GB/s from the page cache through pinned buffers to the GPU, with all cores and no parsing."""
    backend, file = select_backend("gpu"), StoredFile.at(path)
    target = backend.allocate(file.size // 32).view("u1")
    return round(len(target) / seconds(lambda: backend.fill(target, file.read_into)) / 1e9, 1)


def loaded_jobs(work, backend):
    path, results = work.path, {}
    with connect(ClusterOptions(backend, 1)) as client:
        with DistributedFilter(Config(), work.bits, client, backend) as built:
            bases = built.insert_fastx(path("reference.fa")).bases
            results["insert_fasta"] = gbases(
                bases, lambda: built.insert_fastx(path("reference.fa"))
            )
            built.save(path("reference.sbf"))

        def load():
            return DistributedFilter.load(path("reference.sbf"), client, backend)

        results["load_seconds"] = round(seconds(lambda: load().close(), 3), 2)
        with load() as loaded:
            reads, gzipped, pairs = path("reads.fq"), path("4m.fq.gz"), path("r1.fq.gz")
            check(counts_of(loaded, reads))
            results["plain_fastq"] = gbases(read_bases(reads), lambda: counts_of(loaded, reads))
            results["parquet"] = gbases(
                read_bases(reads), lambda: loaded.query_fastx(reads, path("report.parquet")), 3
            )
            results["tsv"] = gbases(
                read_bases(reads), lambda: loaded.query_fastx(reads, path("report.tsv")), 1
            )
            check(counts_of(loaded, gzipped))
            results["gzip_fastq"] = gbases(
                read_bases(gzipped), lambda: counts_of(loaded, gzipped), 3
            )
            clean = {"unmatched": path("clean1.fq.gz"), "unmatched2": path("clean2.fq.gz")}
            results["paired_gzip"] = gbases(
                2 * read_bases(pairs), lambda: screen(loaded, pairs, path("r2.fq.gz"), **clean), 3
            )
    return results


def whole_commands(work, backend):
    """Seconds, with Python's start, the cluster's and the filter's load; kernels are cached."""
    ours = f"--backend {backend} --quiet"
    commands = {
        "build": f"build reference.fa -o built.sbf --size {work.bits // 8} {ours}",
        "plain_fastq": f"query reference.sbf reads.fq -o /dev/null {ours}",
        "parquet": f"query reference.sbf reads.fq -o report.parquet {ours}",
        "gzip_fastq": f"query reference.sbf 4m.fq.gz -o report.parquet {ours}",
        "paired_gzip": "screen reference.sbf r1.fq.gz r2.fq.gz "
        f"--unmatched clean1.fq.gz --unmatched2 clean2.fq.gz {ours}",
        "tiny_build": f"build tiny.fq -o tiny.sbf {ours}",
        "tiny_query": f"query tiny.sbf tiny.fq -o tiny.tsv {ours}",
    }
    results = {}
    for name, words in commands.items():
        start = time.perf_counter()
        command = [sys.executable, "-m", "sbf_dask", *words.split()]
        subprocess.run(command, cwd=work.folder, check=True, stdout=subprocess.DEVNULL)
        results[name] = round(time.perf_counter() - start, 2)
    return results


def peak_use(filter_path, reads, backend):
    """One query to a report, in this process: its seconds and the most memory that it held."""
    peak, done, process = [0], threading.Event(), psutil.Process()

    def watch():
        while not done.wait(0.01):
            peak[0] = max(peak[0], process.memory_info().rss)

    with (
        connect(ClusterOptions(backend, 1)) as client,
        DistributedFilter.load(filter_path, client, backend) as loaded,
    ):
        report = Path(reads).with_name("growth.parquet")
        loaded.query_fastx(Path(reads).with_name("tiny.fq"), report)
        threading.Thread(target=watch, daemon=True).start()
        start = time.perf_counter()
        loaded.query_fastx(reads, report)
        found = {"seconds": round(time.perf_counter() - start, 3), "host_mib": peak[0] >> 20}
        done.set()
        if backend == "gpu":
            import cupy

            free, total = cupy.cuda.Device().mem_info  # pools never shrink, so this is the peak
            found["device_mib"] = (total - free - loaded.filter_bits // 8) >> 20
    return found


def growth(work, backend):
    """Ten times the reads, each in a fresh process. Device memory leaves out the filter."""
    with work.path("4m.fq").open("rb") as source, work.path("40m.fq").open("wb") as target:
        text = source.read()
        target.writelines([text] * 10)
    results = {}
    for name in ("4m.fq", "40m.fq"):
        arguments = (str(work.path("reference.sbf")), str(work.path(name)), backend)
        code = f"import json, benchmarks.files as f; print(json.dumps(f.peak_use{arguments!r}))"
        results[name] = json.loads(subprocess.check_output([sys.executable, "-c", code]))
    work.path("40m.fq").unlink()
    return results


def cpu_rate(folder):
    """Mbase/s per core, plain FASTQ against 100 Mbp."""
    work = Workload(folder / "tenth", 0.1).create()
    with Filter.from_fastx(work.path("reference.fa"), backend="cpu") as built:
        built.save(work.path("reference.sbf"))
    reads = work.path("reads.fq")
    with (
        connect(ClusterOptions("cpu", 1)) as client,
        DistributedFilter.load(work.path("reference.sbf"), client, "cpu") as loaded,
    ):
        check(counts_of(loaded, reads))
        total = 1000 * gbases(read_bases(reads), lambda: counts_of(loaded, reads), 3)
    return {"cores": core_count(), "mbases": total, "per_core": round(total / core_count(), 1)}


def peer(command, work):
    """Run a shell command in the workload's folder. A last line of JSON is kept as its figures."""
    start = time.perf_counter()
    output = subprocess.check_output(command, shell=True, cwd=work.folder, text=True)
    found = {"seconds": round(time.perf_counter() - start, 2)}
    last = output.strip().rpartition("\n")[2]
    return found | json.loads(last) if last.startswith("{") else found


def run(folder, backend="gpu", scale=1.0):
    work, results = Workload(Path(folder), scale).create(), {}
    if backend == "gpu":
        limit = host_limit(work.path("reads.fq"))
        results["host_limit"] = {"gb": limit, "fastq": round(limit * READ_BASES / RECORD_BYTES, 1)}
    results["loaded"] = loaded_jobs(work, backend)
    results["command_seconds"] = whole_commands(work, backend)
    results["growth"] = growth(work, backend)
    results["cpu"] = cpu_rate(work.folder)
    return results


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", help="for the workload, which takes about 35 GB at scale 1")
    parser.add_argument("--backend", choices=["gpu", "cpu"], default="gpu")
    parser.add_argument("--scale", type=float, default=1.0)
    print(json.dumps(run(**vars(parser.parse_args())), indent=1))
