"""One filter on one device: sequences, packed words, a batch of records, a union and a file."""

import random
import tempfile
from pathlib import Path

from sbf_dask import Config, Filter, pack

rng = random.Random(1)
first, second, foreign = ("".join(rng.choices("ACGT", k=10_000)) for _ in range(3))

one, other = (Filter(Config(k=31), bits=1 << 20) for _ in range(2))
print("k-mers inserted:", one.insert_sequence(first))
other.insert_packed(*pack(second))
one.merge(other)

with tempfile.TemporaryDirectory() as folder:
    one.save(Path(folder, "both.sbf"))
    both = Filter.load(Path(folder, "both.sbf"))

reads = [first[:150], second[500:575] + "N" + second[576:650], foreign[:150]]
counts = both.query_records(reads)
for read, kmers, hits in zip(reads, counts.kmers, counts.hits, strict=True):
    print(f"{read[:20]}...: {hits} of {kmers} k-mers hit")
print("windows that hit:", both.contains_sequence(first[:35] + "N").astype(int))
print(f"load factor: {both.load_factor:.1%}")

proteins = Filter(Config(alphabet="protein"), bits=1 << 16)
proteins.insert_sequence("MKTAYIAKQRQISFVKSHFSRQLEERLGLIEVQ")
print("peptide found:", proteins.contains_sequence("ISFVKSHFSRQLEE").all())
