"""The scheduler's CPU time for each chunk of a sharded query on CPU workers, with default security.

The time is that of the scheduler's thread, so it includes TLS, the nannies, and heartbeats, which
cost the same for each second of a slow run. The driver's is the rest of this process. Chunks are
tiny, so the workers' event loops show what a message costs apart from its bytes.
"""

import operator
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
    """Seconds so far: on the wall, of the scheduler, of the driver and of the workers' loops."""
    loops = sum(client.run(time.thread_time).values())
    scheduler = client.run_on_scheduler(time.thread_time)
    return time.perf_counter(), scheduler, time.process_time() - scheduler, loops


def run(setup):
    with (
        tempfile.TemporaryDirectory(dir=setup.folder) as folder,
        start(ClusterOptions("cpu", WORKERS)) as owner,
        # The owner shares the scheduler's thread. This client has its own.
        Client(owner.scheduler.address, security=owner.security) as client,
        DistributedFilter(Config(), 1 << 27, client, "cpu", chunk_size=CHUNK_BYTES) as sharded,
    ):
        reads, few = Path(folder, "reads.fq"), Path(folder, "few.fq")
        _write_reads(reads, max(round(CHUNKS * setup.scale), 2 * WORKERS))
        _write_reads(few, 2 * WORKERS)
        inserted = sharded.insert_fastx(few)  # the start of `reads`
        sharded.query_fastx(few)  # every worker loads its kernels and meets the others
        finished = []
        before = _clocks(client)
        summary = sharded.query_fastx(reads, progress=finished.append)
        after = _clocks(client)
        require(summary.hits >= inserted.kmers, "inserted k-mers were not found")
        resting = client.run_on_scheduler(time.thread_time)
        time.sleep(IDLE_SECONDS)
        idle = client.run_on_scheduler(time.thread_time) - resting
    wall, scheduler, driver, loops = map(operator.sub, after, before)
    return {
        "workers": WORKERS,
        "chunks": len(finished),
        "wall_seconds": round(wall, 1),
        "scheduler_ms_per_chunk": round(1000 * scheduler / len(finished), 2),
        "driver_ms_per_chunk": round(1000 * driver / len(finished), 2),
        "worker_ms_per_batch": round(1000 * loops / len(finished) / (WORKERS - 1), 2),
        "idle_ms_per_second": round(1000 * idle / IDLE_SECONDS, 1),
    }


def tables(results):
    columns = {
        "workers": "CPU workers",
        "chunks": "Chunks",
        "scheduler_ms_per_chunk": "Scheduler, ms per chunk",
        "driver_ms_per_chunk": "Driver, ms per chunk",
        "worker_ms_per_batch": "Both workers, ms per batch",
        "idle_ms_per_second": "Idle scheduler, ms per s",
    }
    return {"scheduler": table(list(columns.values()), [[results[key] for key in columns]])}
