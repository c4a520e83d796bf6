"""Time the suffix sorter against pydivsufsort, on hostile texts, and at the size of a human genome.

    python -m benchmarks.exact_sort --backend gpu --fasta chrX.fa.gz --hostile 10e6 --large 3.1e9

Each line of output is one JSON result. A time runs from text in host memory to the whole suffix
array in host memory. Every array is checked, and a wrong one ends the run.
"""

import json
import statistics
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import click
import numpy as np
import psutil
from pydivsufsort import divsufsort
from xopen import xopen

from benchmarks.suffix_order import is_suffix_array
from sbf_dask.exact.device import select_device
from sbf_dask.exact.sorter import SuffixSorter

GIB = 1 << 30
BASES = np.frombuffer(b"ACGT", np.uint8)


def report(**result: Any) -> None:
    rounded = {k: float(f"{v:.4g}") if isinstance(v, float) else v for k, v in result.items()}
    print(json.dumps(rounded), flush=True)


def timed(function: Callable[[], Any], repeats: int) -> tuple[float, Any]:
    """The median time, and the last result."""
    seconds = []
    for _ in range(repeats):
        result = None
        start = time.perf_counter()
        result = function()
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds), result


def read_letters(path: str) -> np.ndarray:
    with xopen(path, "rb") as file:
        letters = b"".join(line.strip() for line in file if not line.startswith(b">"))
    return np.frombuffer(bytearray(letters.upper()), np.uint8)


def against_divsufsort(name: str, text: np.ndarray, backend: str, repeats: int) -> float:
    ours, found = timed(lambda: SuffixSorter(text, backend=backend).array(), repeats)
    theirs, expected = timed(lambda: divsufsort(text), 1)
    if not np.array_equal(found, expected):
        raise SystemExit(f"{name}: the array differs from pydivsufsort's")
    report(text=name, length=len(text), seconds=ours, pydivsufsort=theirs, speedup=theirs / ours)
    return ours


def hostile_texts(length: int) -> dict[str, np.ndarray]:
    random = np.random.default_rng(0)
    return {
        "random": random.choice(BASES, length),
        "poly-A": np.full(length, ord("A"), np.uint8),
        "171-base tandem repeat": np.resize(random.choice(BASES, 171), length),
    }


def genome_like(length: int, xp: Any) -> Any:
    """Random bases, of which about 45% are then overwritten with repeats in human proportions."""
    random, sizes = xp.random.default_rng(1), np.random.default_rng(1)
    bases, piece = xp.asarray(BASES), max(min(length // 64, 1 << 24), 12_000)

    def fresh(size: int) -> Any:
        return bases[random.integers(0, 4, size)]

    def diverged(letters: Any, rate: float) -> Any:
        changed = random.random(letters.size) < rate * 4 / 3
        return xp.where(changed, fresh(letters.size), letters.ravel())

    text = xp.empty(length, np.uint8)
    families = [(fresh(6000), 0.17, 0.05), (fresh(300), 0.10, 0.10)]  # like L1 and Alu
    satellite = fresh(171)
    for start in range(0, length, piece):
        part = text[start : start + piece]
        part[:] = fresh(len(part))
        for unit, share, rate in families:
            slots = part[: len(part) // len(unit) * len(unit)].reshape(-1, len(unit))
            chosen = xp.flatnonzero(random.random(len(slots)) < share)
            slots[chosen] = diverged(xp.tile(unit, len(chosen)), rate).reshape(-1, len(unit))
        size = len(part) // 20
        runs = part[: 3 * size].reshape(3, size)
        array = diverged(xp.tile(satellite, 12), 0.2)  # a higher-order repeat
        runs[0] = diverged(xp.tile(array, size // len(array) + 1)[:size], 0.01)
        runs[1] = ord("N")
        source = int(sizes.integers(0, start + len(part) - size + 1))
        runs[2] = text[source : source + size].copy()  # an exact segmental duplication
    return text


@contextmanager
def peak_memory(backend: str) -> Iterator[dict[str, int]]:
    """The most that the process's resident and GPU memory rise, sampled every millisecond."""
    process, stop = psutil.Process(), threading.Event()
    gauges = {"host": lambda: process.memory_info().rss}
    if backend == "gpu":
        runtime = select_device(backend).xp.cuda.runtime
        gauges["gpu"] = lambda: -runtime.memGetInfo()[0]
    before = {name: gauge() for name, gauge in gauges.items()}
    peaks = dict.fromkeys(gauges, 0)

    def sample() -> None:
        while not stop.wait(0.001):
            for name, gauge in gauges.items():
                peaks[name] = max(peaks[name], gauge() - before[name])

    sampler = threading.Thread(target=sample)
    sampler.start()
    try:
        yield peaks
    finally:
        stop.set()
        sampler.join()


def large_text(length: int, backend: str, memory: int) -> None:
    device = select_device(backend)
    with device.working():
        text = device.download(genome_like(length, device.xp))
    seconds, suffixes = timed(lambda: SuffixSorter(text, memory=memory, backend=backend).array(), 1)
    # Memory is measured in a second run that keeps no block, so that the result does not hide it.
    with peak_memory(backend) as peaks:
        blocks = sum(1 for _ in SuffixSorter(text, memory=memory, backend=backend).blocks())
    report(
        text="generated, with repeats",
        length=length,
        seconds=seconds,
        blocks=blocks,
        budget_gib=memory / GIB,
        **{f"peak_{name}_gib": peak / GIB for name, peak in peaks.items()},
    )
    with device.working():
        seconds, right = timed(lambda: is_suffix_array(device.upload(text), suffixes, device.xp), 1)
    if not right:
        raise SystemExit("the verifier rejects the array")
    report(verified=True, seconds=seconds)


@click.command(help=__doc__)
@click.option("--backend", type=click.Choice(["gpu", "cpu"]), required=True)
@click.option("--fasta", multiple=True, help="A genome to sort.")
@click.option("--hostile", type=float, help="Length of the random and repetitive texts.")
@click.option("--large", type=float, multiple=True, help="Length of a generated genome.")
@click.option("--memory-gib", default=16.0, show_default=True, help="Budget for --large.")
@click.option("--repeats", default=3, show_default=True)
def main(
    backend: str,
    fasta: tuple[str, ...],
    hostile: float | None,
    large: tuple[float, ...],
    memory_gib: float,
    repeats: int,
) -> None:
    warm_up = np.concatenate(list(hostile_texts(50_000).values()))
    seconds, _ = timed(lambda: SuffixSorter(warm_up, memory=2 << 20, backend=backend).array(), 1)
    report(text="warm-up, which compiles", seconds=seconds)
    for path in fasta:
        against_divsufsort(path, read_letters(path), backend, repeats)
    if hostile:
        texts = hostile_texts(int(hostile))
        times = {name: against_divsufsort(name, texts[name], backend, repeats) for name in texts}
        report(**{f"{name} / random": times[name] / times["random"] for name in list(times)[1:]})
    for length in large:
        large_text(int(length), backend, int(memory_gib * GIB))


if __name__ == "__main__":
    main()
