"""`sbf-dask build`."""

import logging
from collections.abc import Mapping
from contextlib import ExitStack
from functools import partial
from typing import Any

import click

from sbf_dask.alphabet import NAMED
from sbf_dask.bloom.building import build as build_filter
from sbf_dask.bloom.inserting import DEFAULT_CHECKPOINT_SECONDS, Insertion
from sbf_dask.bloom.inserting import references as reference_inputs
from sbf_dask.bloom.operations import FilterOperations
from sbf_dask.bloom.sizing import DEFAULT_BITS_PER_KMER, check_sizing
from sbf_dask.cli.help import SectionedCommand
from sbf_dask.cli.options import Size, job_options
from sbf_dask.cli.results import percent
from sbf_dask.cli.session import JobOptions
from sbf_dask.cli.worker_count import Demand
from sbf_dask.config import Config, shards_for
from sbf_dask.errors import UsageError, size_text
from sbf_dask.reads.inputs import fastx_inputs, text_bytes
from sbf_dask.storage.atomic import check_outputs, reserved
from sbf_dask.storage.filter_file import FilterFile
from sbf_dask.system.interrupts import last_step
from sbf_dask.system.limits import require_disk

_SATURATED_RATE = 0.1  # of random k-mers; some foreign reads then match in every thousand
_FLAGS = {"k": "-k", "s": "-s", "m": "-m", "hashes": "--hashes", "alphabet": "--alphabet"}
_FLAGS["canonical"] = "--forward-only"

logger = logging.getLogger(__name__)


@click.command(
    cls=SectionedCommand,
    sections={
        "Size": "--size --bits-per-kmer",
        "Parameters": "-k -s -m --hashes --alphabet --forward-only",
        "Long builds": "--checkpoint-seconds",
    },
)
@click.argument("references", metavar="REF...", nargs=-1, required=True)
@click.option("-o", "--output", metavar="FILE", required=True, help="The filter to write.")
@click.option("-k", type=int, help="K-mer length. Default: 31 for DNA.")
@click.option("-s", type=int, help="S-mer length. Default: 28, or in proportion to k.")
@click.option("-m", type=int, help="Minimizer length. Default: 21, or in proportion to k.")
@click.option("--hashes", type=int, help="Bits per s-mer: 4 (default), 8, 12 or 16.")
@click.option("--alphabet", type=click.Choice([*NAMED]), help="Default: dna.")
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
    "--add-to", metavar="FILTER", help="Start from this filter, with its parameters and size."
)
@click.option("--note", metavar="TEXT", help="Store a note, which info and summaries show.")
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
    hashes: int | None,
    alphabet: str | None,
    forward_only: bool,
    size: int | None,
    bits_per_kmer: float | None,
    exclude: tuple[str, ...],
    mask_low_complexity: bool,
    add_to: str | None,
    note: str | None,
    checkpoint_seconds: float,
    job: JobOptions,
) -> None:
    """Build a filter of the k-mers in FASTA or FASTQ files, or in folders of them."""
    chosen: dict[str, Any] = {"k": k, "s": s, "m": m, "hashes": hashes, "alphabet": alphabet}
    chosen["canonical"] = False if forward_only else None
    chosen = {name: value for name, value in chosen.items() if value is not None}
    if size is not None and bits_per_kmer is not None:
        raise UsageError("give --size or --bits-per-kmer, not both")
    old = None if add_to is None else FilterFile.open(add_to)
    if old:
        _check_addition(old, chosen, size, bits_per_kmer)
        _warn_of_options_not_repeated(old, bool(exclude), mask_low_complexity)
    config, size = (old.config, old.bits // 8) if old else (Config(**chosen), size)
    bits_per_kmer = DEFAULT_BITS_PER_KMER if bits_per_kmer is None else bits_per_kmer
    inputs = reference_inputs(references, config)
    if size is None:
        check_sizing(inputs, bits_per_kmer)
    excluded_inputs = fastx_inputs(exclude) if exclude else None
    names = [source.name for source in (*inputs, *(excluded_inputs or ()))]
    check_outputs([output], [*names, *filter(None, [add_to])], regular=True)
    is_piped = any(source.file is None for source in inputs)
    checkpoint = None if is_piped else f"{output}.checkpoint"
    options = (excluded_inputs, mask_low_complexity, checkpoint, checkpoint_seconds)
    insertion = Insertion.of(
        config, inputs, *options, sizing=[size, bits_per_kmer], memory=job.worker_memory
    )

    # Each base gives at most one k-mer. One GPU inserts them as fast as files are read.
    demand = Demand(size or int(text_bytes(inputs) * bits_per_kmer / 8))
    with reserved(output), insertion.held(), job.session(demand) as session:
        engine = session.engine()
        engine.check_folder(output)

        def create(bits: int) -> FilterOperations:
            with ExitStack() as stack:
                made = session.load(add_to, "sharded") if add_to else session.create(config, bits)
                stack.enter_context(made)
                require_disk(output, "filter", bits // 8)
                stack.pop_all()
            return made

        bars = partial(session.bars.add, inputs=inputs)
        built, summary = build_filter(
            insertion, size and 8 * size, bits_per_kmer, engine, create, bars
        )
        if note is not None:
            built.note = note
        with built, last_step():
            if old:
                _refuse_saturated(built.false_positive_rate, old)
            built.save(output)
    stored = FilterFile.open(output)
    logger.info(
        f"%s: {summary.kmers:,} k-mers from {summary.bases:,} letters in "
        f"{size_text(stored.bits / 8)}; about %s of random k-mers will hit",
        output,
        percent(stored.occupancy.false_positive_rate),
    )
    (stored.occupancy.warn_if_filling if old else stored.occupancy.warn_if_overfull)(output)


def _refuse_saturated(false_positive_rate: float, old: FilterFile) -> None:
    """`--add-to` keeps a size that the user may never have chosen."""
    if false_positive_rate > _SATURATED_RATE:
        raise UsageError(
            f"{old.container.file.name} has no room for these references: "
            f"{percent(false_positive_rate)} of random k-mers would hit, and foreign reads would "
            "match; build all the references again, without --add-to"
        )


def _check_addition(
    old: FilterFile, chosen: Mapping[str, object], size: int | None, bits_per_kmer: float | None
) -> None:
    """Options that agree with the filter are allowed, so that one command line serves for both."""
    own = old.config.to_dict()
    clashes = [_FLAGS[name] for name, value in chosen.items() if value != own[name]]
    if size is not None and shards_for(8 * size) != old.shards:
        clashes.append("--size")
    if bits_per_kmer is not None:
        clashes.append("--bits-per-kmer")
    if clashes:
        raise UsageError(
            f"{old.container.file.name} has {old.config}, in {size_text(old.bits / 8)}, and "
            f"--add-to keeps all that; leave out {' and '.join(clashes)}, or build all the "
            "references again"
        )


def _warn_of_options_not_repeated(old: FilterFile, excludes: bool, masks: bool) -> None:
    builds = old.provenance.builds
    for flag, was_given, is_given in (
        ("--exclude", any(each.excluded for each in builds), excludes),
        ("--mask-low-complexity", any(each.mask_low_complexity for each in builds), masks),
    ):
        if was_given and not is_given:
            logger.warning(
                "%s was built with %s, which applies to the new references only if given again",
                old.container.file.name,
                flag,
            )
