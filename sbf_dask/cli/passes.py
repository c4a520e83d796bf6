"""What `screen` and `profile` have in common: the options for samples, and running a plan."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass

import click

from sbf_dask.cli.options import Command, gathering, reference_option
from sbf_dask.cli.results import pipe_needed
from sbf_dask.cli.session import JobOptions, StoredTable
from sbf_dask.cli.worker_count import Demand
from sbf_dask.errors import InputError, UsageError
from sbf_dask.outputs.summary_files import Summary
from sbf_dask.pipeline.plan import Plan
from sbf_dask.samples.listing import Listing
from sbf_dask.samples.names import name_of_file
from sbf_dask.samples.sample import ReadOptions
from sbf_dask.steps.report import REPORTS
from sbf_dask.steps.screen import FilterFacts
from sbf_dask.steps.write import COMPRESSIONS
from sbf_dask.storage.filter_file import FilterFile
from sbf_dask.system.interrupts import last_step

_OPTIONS: list[Callable[[Command], Command]] = [
    click.argument("reads", metavar="[R1 [R2]]", nargs=-1),
    click.option(
        "--interleaved/--single",
        default=None,
        help="Mates alternate in one file, or do not. Default: as its first reads show.",
    ),
    click.option("--no-name-check", is_flag=True, help="Pair records by position alone."),
    reference_option,
    click.option("--report", metavar="FILE", help="Write a row per read, as TSV or .parquet."),
    click.option("--summary", metavar="FILE", help="Write the totals as JSON."),
    click.option("--html", metavar="FILE", help="Write the totals as a web page."),
    click.option(
        "--multiqc", metavar="FILE", help="Write them for MultiQC; end FILE in _mqc.json."
    ),
    click.option(
        "--name", help="The sample's name. Default: from R1's name, or with --rename its reads."
    ),
    click.option(
        "--samples",
        metavar="SHEET|FOLDER",
        help="A CSV or TSV of sample,fastq_1,fastq_2; or a sequencer's output, to find them in.",
    ),
    click.option("--outdir", metavar="DIR", help="Where the samples' outputs go."),
    click.option(
        "--compression",
        type=click.Choice([*COMPRESSIONS]),
        help="Of the reads in a folder. Default: gzip.",
    ),
    click.option("--reports", type=click.Choice(REPORTS), help="Give each sample a row per read."),
]


@dataclass(frozen=True)
class SampleOptions:
    reads: tuple[str, ...]
    interleaved: bool | None
    no_name_check: bool
    reference: str | None
    report: str | None
    summary: str | None
    html: str | None
    multiqc: str | None
    name: str | None
    samples: str | None
    outdir: str | None
    compression: str | None
    reports: str | None

    def check(
        self, for_one_sample: Mapping[str, object], for_a_sheet: Mapping[str, object]
    ) -> None:
        """The arguments are the command's own options for each mode, by name."""
        if bool(self.reads) == (self.samples is not None):
            raise UsageError("give either the reads of one sample, or a sheet with --samples")
        if len(self.reads) > 2:
            raise UsageError(
                f"{len(self.reads)} files of reads were given; give one, or two of mates. For one "
                "sample in many files, give their folder, or a pattern in quotes. Use --samples "
                "for more samples, --filter for more filters, and --matched2 or --unmatched2 for "
                "the output of second mates"
            )
        for_one_sample = {**for_one_sample, "report": self.report, "name": self.name}
        for_a_sheet = {"outdir": self.outdir, **for_a_sheet, "reports": self.reports}
        for name, value in (for_a_sheet if self.reads else for_one_sample).items():
            if value is not None:
                problem = f"--{name} {'needs' if self.reads else 'cannot go with'} --samples"
                advice = "; use --reports, for one for each sample" if name == "report" else ""
                raise UsageError(problem + advice)
        check_not_empty({**vars(self), **for_one_sample, **for_a_sheet})

    @property
    def reading(self) -> ReadOptions:
        return ReadOptions(self.interleaved, not self.no_name_check, self.reference)

    def listing(self, *folders: str | None) -> Listing:
        """The `folders` will hold outputs, so no samples are looked for in them."""
        if self.samples is None:
            mates = self.reads[1:] or None
            return Listing.of_sample(self.reads[0], mates, self.reading, self.name)
        return Listing.of_sheet(self.samples, [self.outdir, *folders], self.reading)


def check_not_empty(options: Mapping[str, object]) -> None:
    for name, value in options.items():
        if value == "":  # an unset shell variable, most likely
            raise UsageError(f"--{name} is empty; give it a name")


sample_options = gathering("given", SampleOptions, _OPTIONS)


def open_filters(paths: Sequence[str]) -> dict[str, FilterFile]:
    """Return them by name, each checked. Files of one name in different folders are numbered."""
    named: dict[str, FilterFile] = {}
    for number, path in enumerate(paths, start=1):
        stored = FilterFile.open(path)
        stored.occupancy.warn_if_overfull(path)
        if any(stored.container.file.path == each.container.file.path for each in named.values()):
            raise UsageError(f"{path}: this filter is given twice")
        name = name_of_file(path)
        while name in named:
            name = f"{name}_{number}"
        named[name] = stored
    return named


def filter_facts(filters: Mapping[str, FilterFile]) -> tuple[FilterFacts, ...]:
    named = filters.items()
    return tuple(FilterFacts(name, each.config, each.provenance.to_dict()) for name, each in named)


def run_plan(
    plan: Plan[Summary],
    tables: Sequence[StoredTable],
    *,
    job: JobOptions,
    placement: str,
    label: str,
) -> Summary:
    """Check the plan, start the workers that it repays, load its tables and run it."""
    files = [table.container.file for table in tables]
    plan.check([file.name for file in files])
    targets, samples = plan.targets, [sample.reads.sources for sample in plan.samples]
    own = len(targets) - len(plan.summary_files)  # which are written only at the end
    demand = Demand.of_pass(samples, targets[:own], table_bytes=sum(file.size for file in files))
    with (
        job.session(demand) as session,
        session.load_all(tables, placement) as loaded,
        pipe_needed(len(targets) + len(plan.folders) > 1),
        nullcontext() if plan.listing.is_sheet else last_step(),
    ):
        progress = session.bars.add(label, plan.sources, "-" if "-" in targets[:own] else None)
        return plan.run(loaded, progress)


def raise_for_failed(failed: Sequence[str], samples: int) -> None:
    if failed:
        raise InputError(
            f"{len(failed)} of {samples} samples failed ({', '.join(failed)}); mend their files "
            "and run the same command again. With --outdir, it skips the finished samples"
        )
