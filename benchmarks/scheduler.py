"""The scheduler's CPU time for each chunk of a sharded query, with default security.

    python -m benchmarks.scheduler --workers 16

The time is that of the scheduler's thread, so it includes heartbeats, TLS, the relay of results to
a client that has joined from outside, and the nannies. The result is one JSON object.
"""

import json
import tempfile
import time
from pathlib import Path
from typing import Any

import click
import numpy as np
from distributed import Client

from sbf_dask import Config, DistributedFilter
from sbf_dask.cluster.launch import ClusterOptions, start

CHUNK_BYTES = 64 << 10
READ_LENGTH = 150


def _write_reads(path: Path, size_bytes: int) -> None:
    count = size_bytes // (2 * READ_LENGTH + 7)
    letters = np.random.default_rng(1).choice(np.frombuffer(b"ACGT", "u1"), (count, READ_LENGTH))
    quality = b"I" * READ_LENGTH
    path.write_bytes(b"".join(b"@r\n%b\n+\n%b\n" % (read.tobytes(), quality) for read in letters))


def run(workers: int = 16, chunks: int = 1000) -> dict[str, Any]:
    with (
        tempfile.TemporaryDirectory() as folder,
        start(ClusterOptions("cpu", workers), joinable=True) as owner,
        # The owner shares the scheduler's thread. This client has its own.
        Client(owner.scheduler.address, security=owner.security, direct_to_workers=False) as client,
        DistributedFilter(Config(), 1 << 30, client, "cpu", chunk_size=CHUNK_BYTES) as sharded,
    ):
        reads = Path(folder, "reads.fq")
        _write_reads(reads, chunks * CHUNK_BYTES)
        inserted = sharded.insert_fastx(reads)
        finished: list[int] = []
        began = time.perf_counter()
        busy = client.run_on_scheduler(time.thread_time)
        summary = sharded.query_fastx(reads, progress=finished.append)
        busy = client.run_on_scheduler(time.thread_time) - busy
        seconds = time.perf_counter() - began
        if summary.hits != inserted.kmers:
            raise RuntimeError(f"{summary.hits} of {inserted.kmers} inserted k-mers were found")
        idle = client.run_on_scheduler(time.thread_time)
        time.sleep(5)
        idle_share = (client.run_on_scheduler(time.thread_time) - idle) / 5
    return {
        "workers": workers,
        "chunks": len(finished),
        "wall_seconds": round(seconds, 1),
        "scheduler_ms_per_chunk": round(1000 * busy / len(finished), 2),
        "of_which_idle_ms": round(1000 * idle_share * seconds / len(finished), 2),
    }


@click.command(help=__doc__, context_settings={"show_default": True})
@click.option("--workers", type=click.IntRange(1), default=16)
@click.option("--chunks", type=click.IntRange(1), default=1000)
def main(**settings: Any) -> None:
    print(json.dumps(run(**settings)))


if __name__ == "__main__":
    main()
