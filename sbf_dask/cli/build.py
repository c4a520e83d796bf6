"""`sbf-dask build`."""

import logging
from functools import partial

import click

from sbf_dask.alphabet import NAMED
from sbf_dask.bloom.building import build as build_filter
from sbf_dask.bloom.inserting import DEFAULT_CHECKPOINT_SECONDS, Insertion
from sbf_dask.bloom.sizing import DEFAULT_BITS_PER_KMER, check_sizing
from sbf_dask.cli.options import Size, job_options
from sbf_dask.cli.results import percent
from sbf_dask.cli.session import JobOptions
from sbf_dask.config import Config
from sbf_dask.errors import UsageError, size_text
from sbf_dask.interrupts import last_step
from sbf_dask.reads.inputs import Access, fastx_inputs
from sbf_dask.storage.atomic import check_outputs, reserved
from sbf_dask.storage.filter_file import FilterFile

logger = logging.getLogger(__name__)


@click.command()
@click.argument("references", metavar="REF...", nargs=-1, required=True)
@click.option("-o", "--output", metavar="FILE", required=True, help="The filter to write.")
@click.option("-k", type=int, help="K-mer length. Default: 31 for DNA.")
@click.option("-s", type=int, help="S-mer length. Default: 28, or in proportion to k.")
@click.option("-m", type=int, help="Minimizer length. Default: 21, or in proportion to k.")
@click.option("--hashes", type=int, default=4, help="Bits per s-mer: 4 (default), 8, 12 or 16.")
@click.option("--alphabet", type=click.Choice([*NAMED]), default="dna", help="Default: dna.")
@click.option("--forward-only", is_flag=True, help="Do not match the other strand of DNA.")
@click.option("--size", type=Size(), help="The filter's size, such as 128MiB or 12GB.")
@click.option(
    "--bits-per-kmer",
    type=float,
    help=f"Size by distinct k-mers, counted in a first pass. Default: {DEFAULT_BITS_PER_KMER}.",
)
@click.option("--exclude", metavar="FASTA", multiple=True, help="Leave out this file's k-mers.")
@click.option("--mask-low-complexity", is_flag=True, help="Leave out poly-A and the like.")
@click.option(
    "--checkpoint-seconds",
    type=click.FloatRange(0),
    default=DEFAULT_CHECKPOINT_SECONDS,
    help="How often to store progress in OUTPUT.checkpoint, from which the same command resumes. "
    f"Default: {DEFAULT_CHECKPOINT_SECONDS:g}.",
)
@job_options
def build(
    references: tuple[str, ...],
    output: str,
    k: int | None,
    s: int | None,
    m: int | None,
    hashes: int,
    alphabet: str,
    forward_only: bool,
    size: int | None,
    bits_per_kmer: float | None,
    exclude: tuple[str, ...],
    mask_low_complexity: bool,
    checkpoint_seconds: float,
    job: JobOptions,
) -> None:
    """Build a filter of the k-mers in FASTA or FASTQ files."""
    config = Config(k, s, m, hashes, alphabet, False if forward_only else None)
    if size is not None and bits_per_kmer is not None:
        raise UsageError("give --size or --bits-per-kmer, not both")
    bits_per_kmer = DEFAULT_BITS_PER_KMER if bits_per_kmer is None else bits_per_kmer
    inputs = fastx_inputs(references)
    if size is None:
        check_sizing(inputs, bits_per_kmer)
    check_outputs([output], [*references, *exclude], regular=True)
    is_piped = any(source.access is Access.ONCE for source in inputs)
    checkpoint = None if is_piped else f"{output}.checkpoint"
    options = (exclude or None, mask_low_complexity, checkpoint, checkpoint_seconds)
    insertion = Insertion.of(config, inputs, *options, sizing=[size, bits_per_kmer])

    with reserved(output), insertion.held(), job.session() as session:
        engine = session.engine()
        engine.check_folder(output)
        create = partial(session.create, config)
        bars = partial(session.bars.add, inputs=inputs)
        built, summary = build_filter(
            insertion, size and 8 * size, bits_per_kmer, engine, create, bars
        )
        with built, last_step():
            built.save(output)
    stored = FilterFile.open(output)
    logger.info(
        f"%s: {summary.kmers:,} k-mers from {summary.bases:,} letters in "
        f"{size_text(stored.bits / 8)}; about %s of random k-mers will hit",
        output,
        percent(stored.occupancy.false_positive_rate),
    )
    stored.occupancy.warn_if_overfull(output)
