"""Three designs for a table of many references, on the GPU: the lookups alone, and their errors.

The collection's entries are set against two prototypes in designs.cu, given 32 bits for each k-mer.
"""

from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.communities import READ_BASES, families, substitute
from benchmarks.suite import require, seconds, table
from sbf_dask import Collection
from sbf_dask.backends.base import Symbols

BASES, READS, BITS_PER_KMER = 200_000_000, 500_000, 32
_DIRECTORY_ENTRY_BITS = 32  # a reference and a fingerprint


def _text(backend, config, rows):
    """Records of one length, as letters and packed."""
    letters = np.pad(rows, ((0, 0), (0, 1))).reshape(-1)
    readable = np.pad(np.maximum(letters, ord("A")), (0, 96), constant_values=ord("A"))
    packed, _ = backend.kernels(config).pack(backend.upload(readable))
    return Symbols(backend.upload(letters), len(letters)), packed


def _measure(collection, genomes, reads):
    from sbf_dask.backends.gpu.program import Program

    (own,) = collection._engine()._tables
    backend, config, kernels, xp = own.backend, own.config, own.kernels, own.backend.xp
    run = Program(str(Path(__file__).with_suffix(".cu")), **config.kernel_defines()).launch_each
    (text, packed), (asked, asked_packed) = (
        _text(backend, config, each) for each in (genomes, reads)
    )
    span, width = genomes.shape[1] + 1, -(-len(genomes) // 32)
    lanes = min(1 << (width - 1).bit_length(), 32)

    seeds = kernels.seeds(text, False)
    shards = (BITS_PER_KMER * genomes.size - _DIRECTORY_ENTRY_BITS * len(own.entries)) // 256
    salted = xp.zeros(4 * shards, np.uint64)
    run("insert_salted", len(seeds.keys), packed, *seeds, len(seeds.keys), span, salted, shards)
    rows = BITS_PER_KMER * span
    interleaved = xp.zeros(rows * width, np.uint32)
    run("insert_interleaved", text.count, packed, text.count, span, interleaved, rows, width)

    def query(design):
        counters = xp.zeros(1024, np.uint64)
        if design == "interleaved":
            arguments = (asked.count, READ_BASES + 1, interleaved, rows, width, lanes, counters)
            run("query_interleaved", asked.count * lanes, asked_packed, *arguments)
        else:
            seeds = kernels.seeds(asked, False)
            begins, sizes, entries = own.look_up(seeds.keys, None)
            found = (begins, sizes, len(sizes), entries)
            if design == "exact":
                run("query_exact", len(sizes), seeds.shapes, *found, counters)
            else:
                run(
                    "query_salted",
                    len(sizes),
                    asked_packed,
                    *seeds,
                    *found,
                    salted,
                    shards,
                    counters,
                )
        return int(backend.download(counters).sum())

    kmers, truth = len(reads) * (READ_BASES - config.k + 1), query("exact")
    results = {}
    for design in ("exact", "salted", "interleaved"):
        false = query(design) - truth
        require(false > -truth // 10000, f"the {design} design misses k-mers")
        results[design] = {
            "gkmers_per_second": kmers / seconds(partial(query, design)) / 1e9,
            "false_hits_per_read": false / len(reads),
        }
    return {**results, "bits_per_kmer": 8 * own.entries.nbytes / genomes.size}


def run(setup):
    require(setup.backend == "gpu", "this suite needs a GPU")
    results, path = {}, setup.folder / "designs.fa"
    for count in (10, 1000, 50_000) if setup.scale == 1 else (10, 100):
        genomes, rng = families(count, int(setup.scale * BASES) // count), np.random.default_rng(2)
        windows = np.lib.stride_tricks.sliding_window_view(genomes, READ_BASES, axis=1)
        places = (rng.integers(0, size, int(setup.scale * READS)) for size in windows.shape[:2])
        substitute(rng, (reads := windows[tuple(places)]).reshape(-1), 0.005)
        path.write_bytes(b"".join(b">g%d\n%b\n" % (n, row.data) for n, row in enumerate(genomes)))
        with Collection.build(path, path.with_suffix(".sbc"), "gpu", by_record=True) as built:
            results[count] = _measure(built, genomes, reads)
    return results


def tables(results):
    names = {
        "exact": "Entries with their flanks (chosen)",
        "salted": "A directory and salted Super Bloom shards",
        "interleaved": "An interleaved Bloom filter, 3 hashes",
    }
    size = max(each["bits_per_kmer"] for each in results.values())
    cell = "{gkmers_per_second:.3g}; {false_hits_per_read:,.1f}"
    rows = [
        [name, f"{size:.0f}" if design == "exact" else BITS_PER_KMER]
        + [cell.format(**each[design]) for each in results.values()]
        for design, name in names.items()
    ]
    header = ["Design", "Bits per k-mer", *(f"{int(count):,} references" for count in results)]
    return {"designs": table(header, rows)}
