"""Write a random genome, and reads of which some come from it.

    python examples/simulate.py FOLDER

FOLDER gets genome.fa and reads.fq.gz. A read's name starts with its origin, `host` or `other`.
"""

import gzip
from pathlib import Path

import click
import numpy as np

# In this order, a base's complement is 3 minus its code.
LETTERS = np.frombuffer(b"ACGT", np.uint8)
LINE_LENGTH = 80


def write_genome(path, genome):
    text = LETTERS[genome].tobytes()
    with open(path, "wb") as file:
        file.write(b">chromosome simulated\n")
        for start in range(0, len(text), LINE_LENGTH):
            file.write(text[start : start + LINE_LENGTH] + b"\n")


def host_read(random, genome, length, error_rate):
    """A read from either strand, with substitutions."""
    start = random.integers(len(genome) - length + 1)
    read = genome[start : start + length]
    if random.random() < 0.5:
        read = 3 - read[::-1]
    wrong = random.random(length) < error_rate
    return (read + wrong * random.integers(1, 4, length)) % 4


@click.command(help=__doc__, context_settings={"show_default": True})
@click.argument("folder", type=click.Path(file_okay=False, path_type=Path))
@click.option("--bases", type=click.IntRange(1), default=1_000_000, help="Genome size.")
@click.option("--reads", type=click.IntRange(0), default=20_000)
@click.option("--length", type=click.IntRange(1), default=150, help="Of each read.")
@click.option("--host-fraction", type=click.FloatRange(0, 1), default=0.3)
@click.option("--error-rate", type=click.FloatRange(0, 1), default=0.01, help="Per base.")
@click.option("--seed", type=click.IntRange(0), default=1)
def main(folder, bases, reads, length, host_fraction, error_rate, seed):
    if length > bases:
        raise click.UsageError("--length is more than --bases")
    random = np.random.default_rng(seed)
    genome = random.integers(4, size=bases, dtype=np.uint8)
    folder.mkdir(parents=True, exist_ok=True)
    write_genome(folder / "genome.fa", genome)
    from_host = random.permutation(reads) < round(reads * host_fraction)
    with gzip.open(folder / "reads.fq.gz", "wt", compresslevel=1) as file:
        for number, is_host in enumerate(from_host):
            if is_host:
                origin, read = "host", host_read(random, genome, length, error_rate)
            else:
                origin, read = "other", random.integers(4, size=length)
            sequence = LETTERS[read].tobytes().decode()
            file.write(f"@{origin}_{number}\n{sequence}\n+\n{'I' * length}\n")
    click.echo(f"{folder}: {bases:,} bases, and {reads:,} reads, {from_host.sum():,} from them")


if __name__ == "__main__":
    main()
