"""Screening every sample of a sheet, in one run that a later one can resume."""

import json
import logging
import os
import re
from collections.abc import Sequence
from contextlib import AbstractContextManager, ExitStack, closing
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from sbf_dask import __version__
from sbf_dask.bloom.calling import Call, check_call
from sbf_dask.engine.base import Progress
from sbf_dask.engine.spreading import spread
from sbf_dask.errors import InputError, SbfError, UsageError, writing
from sbf_dask.reads.folders import some_of
from sbf_dask.reads.inputs import FastxInput
from sbf_dask.screening.discovery import find_samples
from sbf_dask.screening.filters import Filters, NamedFilters
from sbf_dask.screening.job import Outlet, ScreenJob
from sbf_dask.screening.outputs import SampleWriter
from sbf_dask.screening.sheet import Sample, read_sheet
from sbf_dask.screening.single import SampleReads
from sbf_dask.screening.summary import SampleResult, ScreenSummary, SheetSummary, json_text
from sbf_dask.screening.summary_files import SummaryFiles
from sbf_dask.storage.atomic import AtomicOutputs, Target, check_outputs, check_path, reserved
from sbf_dask.storage.compression import write_text

logger = logging.getLogger(__name__)

KEPT = {
    "both": ("matched", "unmatched"),
    "matched": ("matched",),
    "unmatched": ("unmatched",),
    "none": (),
}
COMPRESSIONS = {"gzip": ".gz", "zstd": ".zst", "none": None}

_FASTA_NAME = re.compile(r"\.(fasta|fa|fna|faa)(\.\w+)?$", re.IGNORECASE)


def screen_samples(
    filters: Filters,
    samples: Target,
    outdir: Target,
    *,
    keep: str = "both",
    compression: str = "gzip",
    interleaved: bool = False,
    call: Call = Call(),
    progress: Progress | None = None,
) -> SheetSummary:
    """Screen the samples of a sheet, or of a sequencer's folder, into `outdir`.

    Samples that an earlier run finished are skipped.
    A sample with bad input does not stop the rest or raise: look at the result's `failed`.
    """
    request = SheetRequest.of(samples, outdir, keep, compression, interleaved, call)
    request.check()
    return request.run(filters, progress)


@dataclass(frozen=True)
class _Task:
    """A sample to screen. `settings` is all that decides its outputs."""

    name: str
    reads: SampleReads
    targets: list[Path]
    receipt: Path  # its JSON summary, which is put in place last
    settings: dict[str, Any]

    def earlier_summary(self) -> ScreenSummary | None:
        """None unless a run with the same settings finished, and its outputs are untouched."""
        if any(source.file is None for source in self.reads.sources):
            return None
        try:
            saved = json.loads(self.receipt.read_bytes())
            sizes = {target.name: target.stat().st_size for target in self.targets}
            last = self.receipt.stat().st_mtime_ns
            is_rewritten = any(target.stat().st_mtime_ns > last for target in self.targets)
            if (saved["settings"], saved["outputs"]) == (self.settings, sizes) and not is_rewritten:
                return ScreenSummary.from_dict(saved)
        except (OSError, ValueError, LookupError, TypeError):
            pass
        return None

    def write_receipt(self, outputs: AtomicOutputs, writer: SampleWriter) -> None:
        sizes = dict(zip((target.name for target in self.targets), writer.finish(), strict=True))
        content = {**writer.summary.to_dict(), "outputs": sizes, "settings": self.settings}
        write_text(outputs, self.receipt, json_text({"sample": self.name, **content}))


@dataclass(frozen=True)
class SheetRequest:
    """All of a sheet's screen but its filters, so that it can be refused before they are loaded."""

    sheet: Target
    samples: list[Sample]
    reads: dict[str, SampleReads | SbfError]  # by sample, or why it cannot be read
    outdir: Path
    kinds: tuple[str, ...]
    ending: str | None
    interleaved: bool
    call: Call
    summary_files: SummaryFiles

    @classmethod
    def of(
        cls,
        sheet: Target,
        outdir: Target,
        keep: str,
        compression: str,
        interleaved: bool,
        call: Call,
    ) -> "SheetRequest":
        if keep not in KEPT:
            raise UsageError(f"keep is {keep!r}; use one of {[*KEPT]}")
        if compression not in COMPRESSIONS:
            raise UsageError(f"compression is {compression!r}; use one of {[*COMPRESSIONS]}")
        check_call(call)
        check_path(sheet)
        check_path(outdir)
        samples, folder = samples_of(sheet, outdir), Path(outdir)
        if interleaved and any(sample.mates for sample in samples):
            raise UsageError(f"{sheet}: interleaved pairs come in one file; leave fastq_2 empty")
        names = ("summary.json", "summary.html", "summary_mqc.json")
        summary_files = SummaryFiles(*(folder / name for name in names))
        kinds, ending = KEPT[keep], COMPRESSIONS[compression]
        reads = {sample.name: _reads_of(sample, interleaved) for sample in samples}
        return cls(sheet, samples, reads, folder, kinds, ending, interleaved, call, summary_files)

    @property
    def sources(self) -> list[FastxInput]:
        readable = (each for each in self.reads.values() if isinstance(each, SampleReads))
        return [source for reads in readable for source in reads.sources]

    def check(self, other_inputs: Sequence[Target] = ()) -> None:
        if self.outdir.exists() and not self.outdir.is_dir():
            raise UsageError(f"{self.outdir}: this is a file; name a folder for the outputs")
        with writing(self.outdir):
            self.outdir.mkdir(parents=True, exist_ok=True)
        targets = [*self.summary_files.targets, *map(self._receipt, self.samples)]
        reads = [target for sample in self.samples for target in self._targets(sample)]
        files = [file for sample in self.samples for file in sample.reads + sample.mates]
        with self._folder_reserved():
            check_outputs([*targets, *reads], [self.sheet, *files, *other_inputs], reads=set(reads))

    def run(self, filters: Filters, progress: Progress | None) -> SheetSummary:
        with self._folder_reserved():
            return self._run(filters, progress)

    def _folder_reserved(self) -> AbstractContextManager[None]:
        return reserved(self.outdir / "summary.json")

    def _run(self, filters: Filters, progress: Progress | None) -> SheetSummary:
        named = NamedFilters.of(filters)
        shared = {
            "version": __version__,
            "filters": [list(item) for item in named.fingerprints().items()],
            "call": asdict(self.call),
            "interleaved": self.interleaved,
        }
        done: dict[str, SampleResult] = {}
        tasks = []
        for sample in self.samples:
            reads = self.reads[sample.name]
            if isinstance(reads, SbfError):
                done[sample.name] = _failed(sample.name, reads)
                continue
            try:
                task = self._task(sample, reads, shared)
            except InputError as error:
                done[sample.name] = _failed(sample.name, error)
                continue
            if earlier := task.earlier_summary():
                done[sample.name] = SampleResult(sample.name, earlier, skipped=True)
                if progress:
                    progress(sum(file.size for file in task.reads.as_input().files))
            else:
                tasks.append(task)
        done |= {result.name: result for result in self._screen(named, tasks, progress)}

        results = tuple(done[sample.name] for sample in self.samples)
        summaries = (result.summary for result in results if result.summary)
        sheet = SheetSummary(results, sum(summaries, named.empty_summary(paired=True)))
        with AtomicOutputs() as outputs:
            self.summary_files.write(outputs, sheet.to_dict(), sheet, self.call)
        return sheet

    def _screen(
        self, named: NamedFilters, tasks: list[_Task], progress: Progress | None
    ) -> list[SampleResult]:
        """The engine overlaps samples and spreads them over workers. Each commits as it ends."""
        outlets = tuple(Outlet(kind == "matched", (self.ending,) * 2) for kind in self.kinds)
        job = ScreenJob(named.names, self.call, outlets, self.interleaved)
        engine = named.engine()
        inputs = [task.reads.as_input() for task in tasks]
        if len(inputs) < engine.devices:
            inputs = [spread(engine, each) for each in inputs]
        under_way: dict[int, tuple[AtomicOutputs, SampleWriter]] = {}
        results = []
        with ExitStack() as stack:
            events = engine.map(job, inputs, engine.cutting(), progress)
            for event in stack.enter_context(closing(events)):
                task = tasks[event.input]
                if event.input not in under_way:
                    outputs = AtomicOutputs()
                    stack.callback(outputs.discard)
                    empty = named.empty_summary(task.reads.paired)
                    under_way[event.input] = outputs, SampleWriter(outputs, task.targets, empty)
                outputs, writer = under_way[event.input]
                if event.error:
                    outputs.discard()
                    results.append(_failed(task.name, event.error))
                elif event.result is None:
                    with outputs:
                        task.write_receipt(outputs, writer)
                    named.warn_if_unjudged(task.name, writer.summary)
                    results.append(SampleResult(task.name, writer.summary))
                else:
                    writer.add(event.result)
        return results

    def _task(self, sample: Sample, reads: SampleReads, shared: dict[str, Any]) -> _Task:
        lanes = [[file for each in lane for file in each.files] for lane in reads.lanes]
        inputs = [[file.identity() for file in lane] for lane in lanes]
        settings = {**shared, "inputs": inputs}
        return _Task(sample.name, reads, self._targets(sample), self._receipt(sample), settings)

    def _targets(self, sample: Sample) -> list[Path]:
        mates = ("_1", "_2") if sample.mates or self.interleaved else ("",)
        ending = ".fasta" if _FASTA_NAME.search(sample.reads[0].name) else ".fastq"
        names = (f"{sample.name}.{kind}{mate}{ending}" for kind in self.kinds for mate in mates)
        return [self.outdir / (name + (self.ending or "")) for name in names]

    def _receipt(self, sample: Sample) -> Path:
        return self.outdir / f"{sample.name}.summary.json"


def samples_of(source: Target, outdir: Target | None) -> list[Sample]:
    """Those of a sheet; or those found in a folder, which are logged."""
    if not os.path.isdir(source):
        return read_sheet(source)
    skipped = [] if outdir is None else [os.path.realpath(outdir)]
    if os.path.realpath(source) in skipped:
        raise UsageError(
            f"{outdir}: a later run would take the outputs for samples; give them another folder"
        )
    samples = find_samples(source, skipped)
    logger.info("%s: samples found: %d", source, len(samples))
    for sample in samples:
        files = some_of([file.name for file in sample.reads + sample.mates])
        logger.info("  %s, %s: %s", sample.name, "paired" if sample.mates else "single", files)
    return samples


def _reads_of(sample: Sample, interleaved: bool) -> SampleReads | SbfError:
    try:
        return SampleReads.of(sample.reads, sample.mates or None, interleaved)
    except SbfError as error:
        return error


def _failed(name: str, error: SbfError) -> SampleResult:
    logger.error("sample %s failed: %s", name, error)
    return SampleResult(name, error=str(error))
