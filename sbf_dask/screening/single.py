"""Screening one sample."""

from collections.abc import Iterable, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass

from sbf_dask.bloom.calling import Call, check_call
from sbf_dask.engine.base import Progress
from sbf_dask.engine.ordering import results
from sbf_dask.engine.spreading import spread
from sbf_dask.errors import InputError, UsageError
from sbf_dask.reads.inputs import FastxInput, Input, Sources, fastx_inputs
from sbf_dask.reads.mates import MatedInput
from sbf_dask.screening.filters import Filters, NamedFilters
from sbf_dask.screening.job import Outlet, ReportForm, ScreenJob
from sbf_dask.screening.names import check_name, name_of_file
from sbf_dask.screening.outputs import SampleWriter
from sbf_dask.screening.pairs import begin_as_mates
from sbf_dask.screening.report import reported
from sbf_dask.screening.summary import SampleResult, ScreenSummary, SheetSummary
from sbf_dask.screening.summary_files import SummaryFiles
from sbf_dask.storage.atomic import AtomicOutputs, Target, check_outputs, is_stream
from sbf_dask.storage.compression import compression_of
from sbf_dask.storage.report_file import is_parquet


def screen(
    filters: Filters,
    reads: Sources,
    mates: Sources | None = None,
    *,
    interleaved: bool = False,
    matched: Target | None = None,
    matched2: Target | None = None,
    unmatched: Target | None = None,
    unmatched2: Target | None = None,
    report: Target | None = None,
    summary: Target | None = None,
    html: Target | None = None,
    multiqc: Target | None = None,
    name: str | None = None,
    call: Call = Call(),
    progress: Progress | None = None,
) -> ScreenSummary:
    """Split reads into those that match any of the filters and the rest, in one pass.

    `filters` is one filter, a list, or a dict by name. Lists of `reads` and `mates` are lanes of
    one sample. A pair matches when either mate does; without `matched2` or `unmatched2`, pairs are
    written interleaved. Outputs appear together once all are complete. `name` is the sample's in
    `html` and `multiqc`; by default it comes from the first file's.
    """
    request = ScreenRequest(
        SampleReads.of(reads, mates, interleaved),
        (matched, matched2),
        (unmatched, unmatched2),
        report,
        SummaryFiles(summary, html, multiqc),
        name,
        call,
    )
    request.check()
    return request.run(filters, progress)


@dataclass(frozen=True)
class SampleReads:
    """One sample's inputs, which are known to exist."""

    lanes: tuple[tuple[FastxInput, ...], ...]
    interleaved: bool

    @classmethod
    def of(cls, reads: Sources, mates: Sources | None, interleaved: bool) -> "SampleReads":
        if mates is None:
            return cls(tuple(zip(fastx_inputs(reads))), interleaved)
        if interleaved:
            raise UsageError("interleaved pairs come in one file, and a file of mates was given")
        firsts, seconds = fastx_inputs(reads), fastx_inputs(mates)
        if len(firsts) != len(seconds):
            raise UsageError(f"there are {len(firsts)} files of reads and {len(seconds)} of mates")
        lanes = tuple(zip(firsts, seconds, strict=True))
        for first, second in lanes:
            if _identity(first) == _identity(second):
                raise UsageError(
                    f"{second.name} is given as both reads and mates; name the second file, "
                    "or give this one once, as interleaved"
                )
        return cls(lanes, False)

    @property
    def paired(self) -> bool:
        return self.interleaved or len(self.lanes[0]) == 2

    @property
    def sources(self) -> list[FastxInput]:
        return [source for lane in self.lanes for source in lane]

    def check_not_their_mates(self, target: Target) -> None:
        """In `--unmatched R1 R2`, a forgotten name has made R1 the output."""
        source = self.sources[0]
        if self.paired or source.file is None or is_stream(target):
            return
        with suppress(InputError):  # most often, there is no such file yet
            if begin_as_mates(FastxInput.of(target), source):
                raise UsageError(
                    f"{target}: this output holds the mates of {source.name}; check the order "
                    "of the arguments, or remove the file if it is to be replaced"
                )

    def as_input(self) -> Input:
        """A lone file of single reads needs no counting, so all workers can share a plain one."""
        if len(self.sources) == 1 and not self.interleaved:
            return self.sources[0]
        return MatedInput(self.lanes, self.interleaved)


def _identity(source: FastxInput) -> object:
    return source.file.path if source.file else source.stream or source.name


@dataclass(frozen=True)
class ScreenRequest:
    """All of a screen but its filters, so that it can be refused before they are loaded."""

    reads: SampleReads
    matched: tuple[Target | None, Target | None]
    unmatched: tuple[Target | None, Target | None]
    report: Target | None
    summary_files: SummaryFiles
    name: str | None
    call: Call

    @property
    def read_targets(self) -> list[Target]:
        return _named([*self.matched, *self.unmatched])

    @property
    def targets(self) -> list[Target]:
        return _named([*self.read_targets, self.report, *self.summary_files.targets])

    def check(self, other_inputs: Sequence[Target] = ()) -> None:
        check_call(self.call)
        if self.name is not None:
            check_name(self.name, "sample")
        for kind, (first, second) in (("matched", self.matched), ("unmatched", self.unmatched)):
            if second is not None and not self.reads.paired:
                raise UsageError(f"{kind}2 is for pairs; give a file of mates, or say interleaved")
            if second is not None and first is None:
                raise UsageError(f"{kind}2 takes only the second mates; name {kind} as well")
        inputs = [*other_inputs, *(each.name for each in self.reads.sources)]
        check_outputs(self.targets, inputs, reads=self.read_targets)
        for target in self.read_targets:
            self.reads.check_not_their_mates(target)

    def run(self, filters: Filters, progress: Progress | None) -> ScreenSummary:
        named = NamedFilters.of(filters)
        outlets = tuple(
            Outlet(is_matched, tuple(map(compression_of, _named(targets))))
            for is_matched, targets in ((True, self.matched), (False, self.unmatched))
            if _named(targets)
        )
        with_file = len(self.reads.sources) > 1
        form = None if self.report is None else ReportForm(not is_parquet(self.report), with_file)
        job = ScreenJob(named.names, self.call, outlets, self.reads.interleaved, form)
        engine = named.engine()
        with AtomicOutputs() as outputs, ExitStack() as stack:
            empty = named.empty_summary(self.reads.paired)
            writer = SampleWriter(outputs, self.read_targets, empty)
            sample = spread(engine, self.reads.as_input())
            events = engine.map(job, [sample], engine.cutting(), progress)
            chunks = (screened for _, screened in stack.enter_context(closing(results(events))))
            if self.report is not None:
                chunks = reported(chunks, outputs, self.report, named.names, with_file)
            for screened in stack.enter_context(closing(chunks)):
                writer.add(screened)
            writer.finish()

            first_file = self.reads.sources[0].name
            name = self.name or name_of_file(first_file, first_mate=self.reads.paired)
            sheet = SheetSummary((SampleResult(name, writer.summary),), writer.summary)
            self.summary_files.write(outputs, writer.summary.to_dict(), sheet, self.call)
        named.warn_if_unjudged(name, writer.summary)
        return writer.summary


def _named(targets: Iterable[Target | None]) -> list[Target]:
    return [target for target in targets if target is not None]
