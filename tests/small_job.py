"""A small genome, its reads, and a shell in which to run commands on them."""

import subprocess
import sys

from tests.oracle import random_text

GENOME = random_text(1, 3000)
READS = [(f"r{i}", GENOME[5 * i :][:100]) for i in range(500)]


def shell(line):
    line = line.replace("sbf-dask", f"'{sys.executable}' -m sbf_dask")
    return subprocess.run(["bash", "-o", "pipefail", "-c", line], capture_output=True, text=True)
