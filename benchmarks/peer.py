"""Another tool, timed by a command of yours on the files of the `files` suite.

The command runs in the workload's folder. Its last line of output may be a JSON object with a
`name`, and rates under any of the keys of `JOBS`.
"""

import json
import subprocess
import time

from benchmarks.suite import table
from benchmarks.workloads import Workload

JOBS = {
    "insert_small": "Insert kernel, small, G k-mers/s",
    "query_small": "Query kernel, small, G k-mers/s",
    "insert_large": "Insert kernel, large, G k-mers/s",
    "query_large": "Query kernel, large, G k-mers/s",
    "insert_fasta": "Insert plain FASTA, Gbase/s",
    "plain_fastq": "Plain FASTQ to per-read counts, Gbase/s",
    "gzip_fastq": "One gzip FASTQ to per-read counts, Gbase/s",
}


def run(setup):
    work, start = Workload(setup.folder, setup.scale).create(), time.perf_counter()
    output = subprocess.check_output(setup.peer, shell=True, cwd=work.folder, text=True)
    found = {"name": "Peer", "seconds": round(time.perf_counter() - start, 2)}
    last = output.strip().rpartition("\n")[2]
    return found | json.loads(last) if last.startswith("{") else found


def tables(results):
    rows = [(label, f"{results[key]:.3g}") for key, label in JOBS.items() if key in results]
    return {"peer": table(("Job", results["name"]), rows or [("Seconds", results["seconds"])])}
