"""The scheduler's CPU time for each chunk of a sharded query on CPU workers, with default security.

The time is that of the scheduler's thread, so it includes TLS, the nannies, and heartbeats, which
cost the same for each second of a slow run. The driver's is that of the client's two threads.
"""

import tempfile
import time
from pathlib import Path

from distributed import Client

from benchmarks.suite import require, table
from benchmarks.workloads import READ_BASES, random_symbols
from sbf_dask import Config, DistributedFilter
from sbf_dask.cluster.launch import ClusterOptions, start

WORKERS = 16
CHUNKS = 400
CHUNK_BYTES = 16 << 10
IDLE_SECONDS = 2


def _write_reads(path, chunks):
    reads = random_symbols(1, (chunks * CHUNK_BYTES // (2 * READ_BASES + 7), READ_BASES))
    quality = b"I" * READ_BASES
    path.write_bytes(b"".join(b"@r\n%b\n+\n%b\n" % (read.tobytes(), quality) for read in reads))


def _clocks(client):
    """Seconds so far: on the wall, of the scheduler's thread, and of the driver's threads."""
    scheduler = client.run_on_scheduler(time.thread_time)
    return time.perf_counter(), scheduler, time.process_time() - scheduler


def run(setup):
    with (
        tempfile.TemporaryDirectory(dir=setup.folder) as folder,
        start(ClusterOptions("cpu", WORKERS), joinable=True) as owner,
        # The owner shares the scheduler's thread. This client has its own.
        Client(owner.scheduler.address, security=owner.security) as client,
        DistributedFilter(Config(), 1 << 27, client, "cpu", chunk_size=CHUNK_BYTES) as sharded,
    ):
        reads, few = Path(folder, "reads.fq"), Path(folder, "few.fq")
        _write_reads(reads, max(round(CHUNKS * setup.scale), 2 * WORKERS))
        _write_reads(few, 2 * WORKERS)
        sharded.insert_fastx(few)
        sharded.query_fastx(few)  # every worker loads its kernels and meets the others
        finished = []
        before = _clocks(client)
        summary = sharded.query_fastx(reads, progress=finished.append)
        after = _clocks(client)
        require(summary.hits >= sharded.query_fastx(few).kmers, "inserted k-mers were not found")
        resting = _clocks(client)
        time.sleep(IDLE_SECONDS)
        idle = _clocks(client)[1] - resting[1]
    wall, scheduler, driver = (end - begin for begin, end in zip(before, after, strict=True))
    return {
        "workers": WORKERS,
        "chunks": len(finished),
        "wall_seconds": round(wall, 1),
        "scheduler_ms_per_chunk": round(1000 * scheduler / len(finished), 2),
        "driver_ms_per_chunk": round(1000 * driver / len(finished), 2),
        "idle_ms_per_second": round(1000 * idle / IDLE_SECONDS, 1),
    }


def tables(results):
    columns = {
        "workers": "CPU workers",
        "chunks": "Chunks",
        "scheduler_ms_per_chunk": "Scheduler, ms per chunk",
        "driver_ms_per_chunk": "Driver, ms per chunk",
        "idle_ms_per_second": "Idle scheduler, ms per s",
    }
    return {"scheduler": table(list(columns.values()), [[results[key] for key in columns]])}
