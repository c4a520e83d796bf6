"""`sbf-dask screen`."""

import logging
import os
from pathlib import Path

import click
from rich.console import Console

from sbf_dask.bloom.calling import Call
from sbf_dask.cli.help import SectionedCommand
from sbf_dask.cli.options import call_options, job_options, placement_option
from sbf_dask.cli.passes import (
    SampleOptions,
    check_not_empty,
    filter_facts,
    open_filters,
    raise_for_failed,
    run_plan,
    sample_options,
)
from sbf_dask.cli.results import printing
from sbf_dask.cli.session import JobOptions, StoredTable
from sbf_dask.cli.taxa import TaxaOptions, in_words, taxa_options
from sbf_dask.cli.trimming import TRIM_SECTION, trim_options
from sbf_dask.errors import UsageError
from sbf_dask.passes.screen import KEPT, ScreenRequest
from sbf_dask.samples.listing import samples_of
from sbf_dask.samples.sheet import sheet_text
from sbf_dask.screening.terminal import closing_line, sheet_table, summary_table
from sbf_dask.storage.collection_file import CollectionFile
from sbf_dask.trimming.options import TrimOptions

_UNFOLDED_COLUMNS = 1000  # a log is taken to be 80 wide, which would break up samples' names

logger = logging.getLogger(__name__)


@click.command(
    cls=SectionedCommand,
    sections={
        **TRIM_SECTION,
        "A profile": "--profile --output --rank --min-identity --value --kraken --cami --krona",
        "Reports": "--report --summary --html --multiqc --name",
        "Many samples": "--samples --outdir --keep --compression --reports --dry-run",
    },
)
@click.argument("filter_path", metavar="FILTER")
@click.option(
    "--filter",
    "more_filters",
    metavar="FILE",
    multiple=True,
    help="Another filter for the same pass. May be repeated.",
)
@click.option("--matched", metavar="FILE", help="Write the reads that match a filter.")
@click.option("--matched2", metavar="FILE", help="Their second mates. Default: interleaved.")
@click.option("--unmatched", metavar="FILE", help="Write the reads that match no filter.")
@click.option("--unmatched2", metavar="FILE", help="Their second mates. Default: interleaved.")
@click.option(
    "--unjudged",
    metavar="FILE",
    help="Write the reads that have no k-mer, which are otherwise withheld.",
)
@click.option("--unjudged2", metavar="FILE", help="Their second mates. Default: interleaved.")
@click.option("--keep-unjudged", is_flag=True, help="Write those with the unmatched reads.")
@click.option(
    "--rename",
    is_flag=True,
    help="Title the reads NAME_1, NAME_2 and so on, and write no old title or path.",
)
@trim_options
@click.option(
    "--profile",
    "collection_path",
    metavar="COLLECTION",
    help="Tell which species the unmatched reads hold. The other options here need it.",
)
@taxa_options
@sample_options
@click.option(
    "--keep",
    type=click.Choice([*KEPT]),
    help="The reads for DIR. Default: both, with the unjudged.",
)
@click.option("--dry-run", is_flag=True, help="Print the samples as a sheet, and screen nothing.")
@call_options
@placement_option
@job_options
def screen(
    filter_path: str,
    more_filters: tuple[str, ...],
    keep_unjudged: bool,
    rename: bool,
    trimming: TrimOptions,
    collection_path: str | None,
    taxa: TaxaOptions,
    given: SampleOptions,
    keep: str | None,
    dry_run: bool,
    call: Call,
    placement: str,
    job: JobOptions,
    **files: str | None,
) -> None:
    """Split reads into those that match a filter and the rest.

    R1 and R2 are FASTQ, FASTA, BAM, CRAM or SAM: files, folders, or patterns in quotes. Only each
    read's insert is judged, and a pair matches when either mate does. An output's name picks its
    form (.gz, .zst, .bam), and - is standard input or output. With no output named, only a summary
    is printed.
    """
    for_a_sheet = {"keep": keep, "compression": given.compression, "value": taxa.value}
    given.check(files | taxa.for_one_sample, for_a_sheet)
    check_not_empty({"profile": collection_path, **vars(taxa)})
    for name, value in vars(taxa).items():
        if value is not None and collection_path is None:
            raise UsageError(f"--{name.replace('_', '-')} needs --profile")
    if dry_run:
        if given.samples is None:
            raise UsageError("--dry-run needs --samples")
        text = sheet_text(samples_of(given.samples, [given.outdir], given.reading))
        with printing():
            click.echo(os.fsencode(text), nl=False)
        return
    if given.samples is not None and given.outdir is None:
        raise UsageError("--samples needs --outdir")
    filters = open_filters([filter_path, *more_filters])
    tables: list[StoredTable] = [*filters.values()]
    profiling = None
    if collection_path:
        tables.append(stored := CollectionFile.open(collection_path))
        is_taken = "-" in (*files.values(), given.report, given.summary, given.html, given.multiqc)
        is_taken |= "-" in (taxa.kraken, taxa.cami, taxa.krona)
        profiling = taxa.request(stored, may_print=not (given.outdir or is_taken))
    request = ScreenRequest(
        filter_facts(filters),
        call=call,
        rename=rename,
        check_names=not given.no_name_check,
        trimming=trimming,
        keep_unjudged=keep_unjudged,
        profiling=profiling,
        summary=given.summary,
        html=given.html,
        multiqc=given.multiqc,
    )
    if given.outdir is None:
        kinds = {kind: (files[kind], files[f"{kind}2"]) for kind in KEPT["both"]}
        plan = request.for_sample(given.listing(), kinds, given.report)
    else:
        plan = request.for_sheet(
            given.listing(),
            Path(given.outdir),
            keep=keep or "both",
            compression=given.compression or "gzip",
            reports=given.reports,
        )
    sheet = run_plan(plan, tables, job=job, placement=placement, label="Screening")

    table = sheet_table(sheet) if given.samples else summary_table(sheet.total)
    messages = Console(stderr=True, quiet=job.quiet, width=_UNFOLDED_COLUMNS)
    with printing():
        (messages if plan.targets else Console()).print(table)
    for each in sheet.profiles.profiles.values():
        logger.info("%s", in_words(each, is_screened=True))
    logger.info("%s", closing_line(sheet.total))
    named = zip(plan.listing.reads, sheet.samples, strict=True)  # a result may have an alias
    raise_for_failed([name for name, sample in named if sample.error], len(sheet.samples))
