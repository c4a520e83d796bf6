"""Remove host and spike-in pairs from a sample, then from a plate of samples.

python examples/screen_reads.py [FOLDER]

FOLDER keeps the simulated inputs and the results; open FOLDER/clean/summary.html in a browser.
"""

import gzip
import random
import sys
import tempfile
from pathlib import Path

from sbf_dask import Filter, screen, screen_samples

generator = random.Random(1)
genomes = {
    name: "".join(generator.choices("ACGT", k=size))
    for name, size in (("host", 200_000), ("phix", 5000), ("microbe", 50_000))
}


def write_sample(folder, name, host_share):
    """2,000 pairs of 100 bases, from the two ends of fragments of 300."""
    origins = generator.choices(list(genomes), [host_share, 0.02, 0.98 - host_share], k=2000)
    with (
        gzip.open(folder / f"{name}_R1.fq.gz", "wt") as first,
        gzip.open(folder / f"{name}_R2.fq.gz", "wt") as second,
    ):
        for number, origin in enumerate(origins):
            start = generator.randrange(len(genomes[origin]) - 300)
            fragment = genomes[origin][start : start + 300]
            other_strand = fragment[::-1].translate(str.maketrans("ACGT", "TGCA"))
            first.write(f"@{origin}_{number}/1\n{fragment[:100]}\n+\n{'I' * 100}\n")
            second.write(f"@{origin}_{number}/2\n{other_strand[:100]}\n+\n{'I' * 100}\n")
    return f"{name},{name}_R1.fq.gz,{name}_R2.fq.gz\n"


def main(folder):
    folder.mkdir(parents=True, exist_ok=True)
    for name, genome in genomes.items():
        (folder / f"{name}.fa").write_text(f">{name}\n{genome}\n")
    shares = {"saliva": 0.7, "stool": 0.05, "swab": 0.9}
    rows = [write_sample(folder, name, share) for name, share in shares.items()]
    (folder / "plate.csv").write_text("sample,fastq_1,fastq_2\n" + "".join(rows))

    filters = {name: Filter.from_fastx(folder / f"{name}.fa") for name in ("host", "phix")}

    summary = screen(
        filters,
        folder / "saliva_R1.fq.gz",
        folder / "saliva_R2.fq.gz",
        unmatched=folder / "clean_1.fq.gz",
        unmatched2=folder / "clean_2.fq.gz",
    )
    for counts in summary.filters:
        print(f"saliva: {counts.matched_records:,} of {summary.records:,} reads are {counts.name}")

    plate = screen_samples(filters, folder / "plate.csv", folder / "clean", keep="unmatched")
    for sample in plate.samples:
        print(f"{sample.name}: {sample.summary.unmatched_records:,} clean reads ({sample.status})")


with tempfile.TemporaryDirectory() as scratch:
    main(Path(sys.argv[1] if sys.argv[1:] else scratch))
