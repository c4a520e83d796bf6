"""Kernel rates in G k-mers/s: input on the device, a byte out per k-mer, median of 7 by events."""

import argparse
import json
import statistics
from pathlib import Path

import cupy
import numpy as np
from xopen import xopen

from sbf_dask import Config, Filter, pack

SIZES = {"small": (100_000_000, 1 << 31), "large": (3_100_000_000, 1 << 36)}
PARAMETERS = {"m16_forward": Config(31, 28, 16, canonical=False), "default": Config()}
AMINO_ACIDS = b"ACDEFGHIKLMNPQRSTVWY"


def rate(count, launch):
    """Billions a second."""
    launch()
    times = []
    for _ in range(7):
        start, stop = cupy.cuda.Event(), cupy.cuda.Event()
        start.record()
        launch()
        stop.record()
        stop.synchronize()
        times.append(cupy.cuda.get_elapsed_time(start, stop))
    return round(count / statistics.median(times) / 1e6, 1)


def random_letters(seed, count, letters=b"ACGT"):
    table, rng = cupy.asarray(np.frombuffer(letters, np.uint8)), cupy.random.default_rng(seed)
    text, step = cupy.empty(count, np.uint8), 1 << 27
    for at in range(0, count, step):
        text[at : at + step] = table[rng.integers(0, len(letters), min(step, count - at), np.int32)]
    return text


def memory_limits(bits):
    """Random 32-byte atomics and reads, in G sectors/s."""
    module = cupy.RawModule(code=Path(__file__).with_name("limits.cu").read_text())
    words, count = cupy.zeros(bits // 64, np.uint64), 1 << 28
    arguments = (words, np.uint64(bits // 256))
    update, read = map(module.get_function, ("update_sectors", "read_sectors"))
    return {
        "insert": rate(count, lambda: update((count // 64,), (256,), arguments)),
        "query": rate(count, lambda: read((count // 256,), (256,), arguments)),
    }


def rates(config, bits, present, absent=None, packed=False, **options):
    """Insert `present` and query it, so that every k-mer hits; query `absent`, so that few do."""
    with Filter(config, bits, "gpu", **options) as ours:
        insert, contains = ours.insert_sequence, ours.contains_sequence
        flags = cupy.empty(len(present) - config.k + 1, np.uint8)
        inputs = [(text,) for text in (present, absent) if text is not None]
        if packed:
            insert, contains = ours.insert_packed, ours.contains_packed
            inputs = [pack(text, config.alphabet) for (text,) in inputs]
        kmers = int(insert(*inputs[0]))
        found = {"insert": rate(kmers, lambda: insert(*inputs[0]))}
        found["query"] = rate(kmers, lambda: contains(*inputs[0], out=flags))
        if int(flags.sum(dtype=np.uint64)) != kmers:
            raise SystemExit(f"false negatives with {config}")
        if absent is not None:
            found["query_absent"] = rate(kmers, lambda: contains(*inputs[1], out=flags))
            found["false_positive_rate"] = int(flags.sum(dtype=np.uint64)) / kmers
        return found


def run(genome=None):
    results = {}
    for size, (bases, bits) in SIZES.items():
        present, absent = random_letters(1, bases), random_letters(2, bases)
        sectors = results[f"{size}, sectors"] = memory_limits(bits)
        for name, config in PARAMETERS.items():
            per_sector = (config.k - config.m + 2) / 2
            results[f"{size}, {name}"] = rates(config, bits, present, absent)
            results[f"{size}, {name}, limit"] = {
                k: round(v * per_sector) for k, v in sectors.items()
            }
        results[f"{size}, default, packed"] = rates(Config(), bits, present, absent, packed=True)
        present[150::151] = absent[150::151] = ord("\n")
        results[f"{size}, default, 150-base reads"] = rates(Config(), bits, present, absent)
        del present, absent
        cupy.get_default_memory_pool().free_all_blocks()
    bases, bits = SIZES["small"]
    proteins = [random_letters(seed, bases, AMINO_ACIDS) for seed in (3, 4)]
    results["small, protein"] = rates(Config(alphabet="protein"), bits, *proteins)
    results["small, protein, packed"] = rates(Config(alphabet="protein"), bits, *proteins, True)
    if genome:
        with xopen(genome, "rb", threads=0) as lines:
            text = b"".join(b"N" if line[:1] == b">" else line.strip() for line in lines)
        letters = cupy.asarray(np.frombuffer(text, np.uint8))
        for name, config in PARAMETERS.items():
            results[f"genome, {name}"] = rates(config, bits, letters, letters[::-1].copy())
    return results


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--genome", help="a real genome to time as well, as FASTA")
    print(json.dumps(run(parser.parse_args().genome), indent=1))
