"""Damaged gzip streams on the GPU: each must give what zlib gives, or be refused as zlib does."""

import random
import shutil
import subprocess
import sys
from collections import Counter

from benchmarks.suite import require, table
from sbf_dask.backends import select_backend
from tests.reads.gzip_samples import by_backend, by_zlib, damage, stream_of

_SEEDS = 400
_SANITIZED_SEEDS = 20
_STREAMS_PER_SEED = 50


def fuzz(seeds, backend=None):
    backend, found = backend or select_backend("gpu"), Counter()
    for seed in seeds:
        rng = random.Random(seed)
        sound = stream_of(rng, rng.choice([2000, 20_000, 20_000, 150_000]))
        require(by_backend(backend, sound, 1 << 20) == (by_zlib(sound), 0), f"seed {seed}, sound")
        for number in range(_STREAMS_PER_SEED):
            stream = damage(rng, sound)
            text, _ = by_backend(backend, stream, rng.choice([1 << 16, 1 << 20, 1 << 20]))
            require(text == by_zlib(stream), f"seed {seed}, stream {number}")
            found["refused" if text is None else "read"] += 1
    return found


def fuzz_unpooled(seeds):
    """Each array gets an allocation of its own, so that a sanitizer sees where it ends."""
    import types

    import cupy

    backend = select_backend("gpu")
    backend._pool = types.SimpleNamespace(
        malloc=lambda size: cupy.cuda.MemoryPointer(cupy.cuda.Memory(size), 0)
    )
    return fuzz(seeds, backend)


def run(setup):
    require(shutil.which("compute-sanitizer"), "compute-sanitizer is not on the PATH")
    seeds, checked = range(round(_SEEDS * setup.scale)), round(_SANITIZED_SEEDS * setup.scale) or 1
    code = f"import {__name__} as suite; suite.fuzz_unpooled(range({checked}))"
    command = ["compute-sanitizer", "--error-exitcode", "9", sys.executable, "-c", code]
    with subprocess.Popen(command, stdout=sys.stderr) as sanitizer:
        found = fuzz(seeds)
    require(sanitizer.returncode == 0, "compute-sanitizer found a fault")
    return {**found, "sanitized": checked * _STREAMS_PER_SEED}


def tables(results):
    counts = (
        results["refused"] + results["read"],
        *map(results.get, ("refused", "read", "sanitized")),
    )
    header = ("Damaged streams", "Refused by both", "Read alike", "Also under compute-sanitizer")
    return {"inflating": table(header, [[f"{count:,}" for count in counts]])}
