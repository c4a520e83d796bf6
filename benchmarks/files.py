"""File jobs in Gbase/s, through `DistributedFilter` and as whole commands, page cache warm."""

import itertools
import multiprocessing
import os
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from pathlib import Path

import rapidgzip

from benchmarks.suite import SBF_DASK, command_seconds, peak_resident_bytes, require, seconds, table
from benchmarks.workloads import COLUMNS, READ_BASES, RECORD_BYTES, Workload
from sbf_dask import Config, DistributedFilter, screen
from sbf_dask.cluster.launch import ClusterOptions, connect
from sbf_dask.threads import core_count

JOBS = {
    "insert_fasta": "Insert plain FASTA",
    "plain_fastq": "Plain FASTQ to per-read counts in host memory",
    "parquet": "The same, with ids, written to Parquet",
    "tsv": "The same, written to TSV",
    "gzip": "One gzip FASTQ to per-read counts, independent blocks",
    "gzip_linked": "The same, linked blocks",
    "paired": "Paired gzip to gzip, independent blocks",
    "paired_linked": "The same, linked blocks",
}
COMMANDS = {
    "build": ("`build`, 1 Gbp, 2 GiB saved", "build reference.fa -o {out}/a.sbf --size {size}"),
    "tsv": ("`query`, 20 M plain reads to TSV", "query reference.sbf reads.fq -o {out}/a.tsv"),
    "parquet": ("The same to Parquet", "query reference.sbf reads.fq -o {out}/a.parquet"),
    "gzip": ("`query`, 4 M gzipped reads to TSV", "query reference.sbf 4m.fq.gz -o {out}/b.tsv"),
    "paired": (
        "`screen`, 2 M gzipped pairs to gzip",
        "screen reference.sbf r1.fq.gz r2.fq.gz --unmatched {out}/1.gz --unmatched2 {out}/2.gz",
    ),
    "tiny_build": ("`build` from 100 reads", "build tiny.fq -o {out}/tiny.sbf"),
    "tiny_query": ("`query` of 100 reads in that", "query {out}/tiny.sbf tiny.fq -o {out}/c.tsv"),
}


def read_bases(path):
    return (
        os.path.getsize(path.with_name(path.name.partition(".")[0] + ".fq"))
        // RECORD_BYTES
        * READ_BASES
    )


def gbases(bases, action, repeats=5):
    return round(bases / seconds(action, repeats) / 1e9, 3)


def counts_of(loaded, path):
    """Per-read counts in host memory."""
    counts = loaded.collect_report(path, ids=False)
    require(len(counts) * READ_BASES == read_bases(path), f"{path}: {len(counts)} rows")
    return counts


def check(counts):
    hits = counts["hits"].to_numpy()
    require((hits[::2] == READ_BASES - 30).all(), "a read of the reference has a miss")
    require(hits[1::2].mean() < 1, "random reads hit")


def host_limit(path):
    """GB/s from the page cache through pinned buffers to the GPU, with all cores and no parsing."""
    import cupy

    piece, threads, size = 32 << 20, core_count(), os.path.getsize(path)
    lanes = [
        (
            cupy.cuda.alloc_pinned_memory(piece),
            cupy.empty(piece, "u1"),
            cupy.cuda.Stream(non_blocking=True),
        )
        for _ in range(threads)
    ]

    def copy(lane, offsets):
        pinned, target, stream = lane
        for offset in offsets:
            count = os.preadv(file.fileno(), [memoryview(pinned)[:piece]], offset)
            target.data.copy_from_host_async(pinned.ptr, count, stream)
            stream.synchronize()

    def copy_all():
        offsets = iter(range(0, size, piece))
        list(pool.map(copy, lanes, [offsets] * threads))

    with open(path, "rb") as file, ThreadPoolExecutor(threads) as pool:
        return round(size / seconds(copy_all) / 1e9, 1)


def inflation_limit(path):
    """Gbase/s at which rapidgzip alone inflates a file, on all cores, into one reused buffer."""
    buffer = bytearray(8 << 20)

    def inflate():
        with rapidgzip.open(str(path), parallelization=core_count()) as file:
            while file.readinto(buffer):
                pass

    return gbases(read_bases(path), inflate, 1)


def loaded_jobs(work, backend):
    path, results = work.path, {}
    reads, reference, stored = path("reads.fq"), path("reference.fa"), work.filter(backend)
    with connect(ClusterOptions(backend, 1)) as client:
        with DistributedFilter(Config(), work.bits, client, backend) as built:
            bases = built.insert_fastx(reference).bases
            results["insert_fasta"] = gbases(bases, lambda: built.insert_fastx(reference))

        def load():
            return DistributedFilter.load(stored, client, backend)

        results["load_seconds"] = round(seconds(lambda: load().close(), 3), 2)
        with load() as loaded, tempfile.TemporaryDirectory(dir=work.folder) as outputs:
            names = (Path(outputs, str(number)) for number in itertools.count())

            def report(suffix):
                return lambda: loaded.query_fastx(reads, next(names).with_suffix(suffix))

            def deplete(mates):
                clean = {key: f"{next(names)}.fq.gz" for key in ("unmatched", "unmatched2")}
                screen(loaded, *mates, **clean)

            check(counts_of(loaded, reads))
            results["plain_fastq"] = gbases(read_bases(reads), lambda: counts_of(loaded, reads))
            if backend == "gpu":
                results["host_limit_gb"] = host_limit(reads)
            results["parquet"] = gbases(read_bases(reads), report(".parquet"), 1)
            results["tsv"] = gbases(read_bases(reads), report(".tsv"), 1)
            for kind, suffix, repeats in (("", "fq.gz", 3), ("_linked", "linked.fq.gz", 1)):
                one, *mates = (path(f"{name}.{suffix}") for name in ("4m", "r1", "r2"))
                bases = read_bases(one)
                results[f"gzip{kind}"] = gbases(bases, partial(counts_of, loaded, one), repeats)
                results[f"gzip{kind}_limit"] = inflation_limit(one)
                results[f"paired{kind}"] = gbases(bases, partial(deplete, mates), repeats)
            check(counts_of(loaded, path("4m.fq.gz")))
    return results


def whole_commands(work, backend):
    """Seconds, with Python's start, the cluster's and the filter's load; kernels are cached."""
    results = {}
    with tempfile.TemporaryDirectory(dir=work.folder) as outputs:
        for name, (_, template) in COMMANDS.items():
            words = [word.format(out=outputs, size=work.bits // 8) for word in template.split()]
            command = (*SBF_DASK, *words, "--backend", backend, "--quiet")
            if name.startswith("tiny"):
                command_seconds(*command, folder=work.folder)  # compiles the sizing kernel
            results[name] = round(command_seconds(*command, folder=work.folder), 2)
    return results


def peak_use(work, copies, backend):
    """One query to a report, in this process: its seconds and the most memory that it held."""
    with (
        connect(ClusterOptions(backend, 1)) as client,
        DistributedFilter.load(work.filter(backend), client, backend) as loaded,
    ):
        report = work.path("growth.parquet")
        loaded.query_fastx(work.path("tiny.fq"), report)
        report.unlink()
        start = time.perf_counter()
        reads = loaded.query_fastx([work.path("4m.fq")] * copies, report).records
        found = {"reads": reads, "seconds": round(time.perf_counter() - start, 2)}
        report.unlink()
        found["host_mib"] = peak_resident_bytes() >> 20
        if backend == "gpu":
            import cupy

            free, total = cupy.cuda.Device().mem_info  # pools never shrink, so this is the peak
            found["device_mib"] = (total - free) >> 20
    return found


def growth(work, backend):
    """Ten times the reads, each in a fresh process."""
    fresh = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1)
    with fresh:
        return [fresh.submit(peak_use, work, copies, backend).result() for copies in (3, 30)]


def cpu_rate(setup):
    """Mbase/s per core, plain FASTQ against 100 Mbp."""
    work = Workload(setup.folder / "tenth", setup.scale / 10).create()
    reads = work.path("reads.fq")
    with (
        connect(ClusterOptions("cpu", 1)) as client,
        DistributedFilter.load(work.filter("cpu"), client, "cpu") as loaded,
    ):
        check(counts_of(loaded, reads))
        total = 1000 * gbases(read_bases(reads), lambda: counts_of(loaded, reads), 3)
    return {"cores": core_count(), "mbases": total, "per_core": round(total / core_count(), 1)}


def run(setup):
    work, results = Workload(setup.folder, setup.scale).create(), {}
    results["loaded"] = loaded_jobs(work, setup.backend)
    results["command_seconds"] = whole_commands(work, setup.backend)
    results["growth"] = growth(work, setup.backend)
    results["cpu"] = cpu_rate(setup)
    return results


def limit_for_fastq(loaded):
    return loaded["host_limit_gb"] * READ_BASES / RECORD_BYTES


def cpu_table(found):
    row = (found["cores"], f"{found['mbases']:.0f}", f"{found['per_core']:.0f}")
    return table(("Cores", "Mbase/s", "Per core"), [row])


def tables(results):
    loaded, whole = results["loaded"], results["command_seconds"]
    limits = {name: loaded[f"{name}_limit"] for name in ("gzip", "gzip_linked")}
    if "host_limit_gb" in loaded:
        limits["plain_fastq"] = limit_for_fastq(loaded)
        limits["insert_fasta"] = loaded["host_limit_gb"] * COLUMNS / (COLUMNS + 1)
    jobs = [
        (
            label,
            f"{loaded[name]:.2f}",
            f"{limits[name]:.2f} ({loaded[name] / limits[name]:.0%})" if name in limits else "",
        )
        for name, label in JOBS.items()
    ]
    times = [(label, f"{whole[name]:.1f}") for name, (label, _) in COMMANDS.items()]
    times.append(("Load the 2 GiB filter, in a running program", f"{loaded['load_seconds']:.2f}"))
    growth = [
        (
            f"{found['reads']:,}",
            f"{found['seconds']:.2f}",
            found["host_mib"],
            found.get("device_mib"),
        )
        for found in results["growth"]
    ]
    return {
        "files": table(("Job", "Gbase/s", "Limit (share reached)"), jobs),
        "commands": table(("Command", "Seconds"), times),
        "growth": table(("Reads", "Seconds", "Host peak, MiB", "Device peak, MiB"), growth),
        "cpu": cpu_table(results["cpu"]),
    }
