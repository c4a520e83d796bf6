"""Confirm a filter's hits with the exact index, place the reads, and look for a primer.

python examples/locate_reads.py
"""

import random
import tempfile
from pathlib import Path

from sbf_dask import Config, ExactIndex, Filter

generator = random.Random(1)


def bases(count):
    return "".join(generator.choices("ACGT", k=count))


repeat = bases(400)
genome = bases(20_000) + repeat + bases(20_000) + repeat + bases(1000)
reads = {"unique": genome[5000:5150], "repeat": repeat[100:250], "foreign": bases(150)}

with tempfile.TemporaryDirectory() as folder:
    reference = Path(folder, "genome.fa")
    reference.write_text(f">chromosome\n{genome}\n")
    index = ExactIndex.build(reference, Path(folder, "genome.sai"))

    # This filter is far too small, so it passes k-mers that the genome lacks.
    crowded = Filter(Config(), bits=100_000)
    crowded.insert_fastx(reference)
    filter_hits = crowded.query_records(list(reads.values())).hits

    loci = index.locate_records(list(reads.values()), filter=crowded).to_pylist()
    for name, hits, locus in zip(reads, filter_hits, loci, strict=True):
        place = "{target}:{target_start} {strand}, quality {quality}".format(**locus)
        print(
            f"{name}: {hits} filter hits, {locus['hits']} exact;",
            place if locus["target"] else "not placed",
        )

    sites = index.locate_records([repeat[:20]], all=True)
    print("the primer binds at", sites["target_start"].to_pylist())
