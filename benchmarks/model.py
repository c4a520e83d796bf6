"""A model of a plate on clusters that we have not run, from the measured parts of `plate`.

It is no suite: `tables` takes that suite's stored results.
"""

import math

from benchmarks.suite import table

NEEDS = ("plate",)

SAMPLES, SAMPLE_GBASES, FILTER_GB = 96, 2.4, 9.3
CLUSTERS = {"1 GPU": (1, 1), "4 GPUs": (1, 4), "8 GPUs": (1, 8), "4 hosts of 8": (4, 8)}
STORAGE_GB_PER_SECOND = (3, 20)  # shared by all hosts, for reading and writing together


def limits(gpu, gpus, storage):
    """Return the Gbase/s that each part allows. A worker has its GPU to itself, as dask-cuda's."""
    plate, stored = gpu["plate"], storage / gpu["bytes_per_base"]
    alone, worker = plate["loaded"]["gbases"], plate["dask_cuda"]["gbases"]
    if gpus == 1:
        return {"the GPU": alone, "storage": stored}
    return {
        "the GPUs": gpus * min(alone, worker),
        "storage": stored,
        "the driver": 1 / max(plate["two"]["driver_seconds"], 0.001),
    }


def tables(results):
    gpu, rows = results["plate"]["gpu"], []
    for storage in STORAGE_GB_PER_SECOND:
        alone = min(limits(gpu, 1, storage).values())
        for label, (hosts, each) in CLUSTERS.items():
            allowed = limits(gpu, hosts * each, storage)
            rate = min(allowed.values())
            start = gpu["sample"]["alone" if each == 1 else "two"]["start_seconds"]
            seconds = start + hosts * FILTER_GB / storage + SAMPLES * SAMPLE_GBASES / rate
            figures = (f"{rate:.1f}", f"{rate / alone:.1f}", f"{seconds:.0f}")
            rows.append([storage, label, *figures, min(allowed, key=allowed.get)])
    header = ["Storage, GB/s", "Cluster", "Gbase/s", "Times one GPU", "Whole plate, s", "Limit"]
    alone, four = (min(limits(gpu, count, math.inf).values()) for count in (1, 4))
    ample = (
        f"With storage of {math.ceil(four * gpu['bytes_per_base'])} GB/s or more, four GPUs give "
        f"{four / alone:.2f} times the rate of one."
    )
    return {"model": f"{table(header, rows)}\n\n{ample}"}
