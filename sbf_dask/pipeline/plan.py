"""All of a pass but its tables, so that it can be refused before they are loaded."""

import hashlib
import logging
import os
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Generic, NamedTuple, Protocol

from sbf_dask import __version__
from sbf_dask.engine.base import Progress
from sbf_dask.engine.resident import DeviceTable, Resident
from sbf_dask.errors import InputError, SbfError
from sbf_dask.outputs.summary_files import Summary, SummaryFile, json_text
from sbf_dask.pipeline.job import PassJob
from sbf_dask.pipeline.receipts import (
    Receipt,
    earlier_outputs,
    renew_receipt,
    settings_of,
    write_folder_receipts,
)
from sbf_dask.pipeline.run import run_samples
from sbf_dask.pipeline.step import Alias, InFolder, Outcome, Sample, target_of
from sbf_dask.reads.inputs import FastxInput, read_together
from sbf_dask.samples.listing import Listing
from sbf_dask.samples.sample import SampleReads
from sbf_dask.storage.atomic import AtomicOutputs, Target, check_outputs, reserved
from sbf_dask.storage.folders import made_folder

_UNSAID_ERROR = (
    "its input is missing or faulty; the messages of the run name the file and the cause"
)

logger = logging.getLogger(__name__)


class LoadedTable(Protocol):
    """A filter or a collection."""

    @property
    def resident(self) -> Resident[DeviceTable]: ...

    def fingerprint(self) -> str:
        """Return a value that changes with its content, but not with its placement."""


@dataclass(frozen=True)
class SampleEnd:
    """How one sample ended: with the outcomes of its steps, or with the error that stopped it."""

    name: str
    outcomes: Mapping[str, Outcome] = field(default_factory=dict)
    error: str | None = None
    is_skipped: bool = False  # an earlier run had finished it


class Extras(NamedTuple):
    """Summary files that not every run into a folder writes. The next run clears them away."""

    receipt: Path
    files: Sequence[SummaryFile]


@dataclass(frozen=True)
class Plan(Generic[Summary]):
    """One sample is a sheet of one, but for two things.

    Its error is raised, and the summary's files appear together with its own outputs.
    """

    listing: Listing
    job: PassJob
    main: str  # the key of the step whose outcome heads a sample's JSON
    summarise: Callable[[Sequence[SampleEnd]], Summary]
    summary_files: Sequence[SummaryFile[Summary]]
    folders: Sequence[Target] = ()  # to be made
    receipts: InFolder | None = None
    extras: Extras | None = None

    @property
    def samples(self) -> list[Sample]:
        """Those whose files can be read."""
        listed = self.listing.reads.items()
        return [Sample(name, reads) for name, reads in listed if isinstance(reads, SampleReads)]

    @property
    def sources(self) -> list[FastxInput]:
        return [source for sample in self.samples for source in sample.reads.sources]

    @property
    def targets(self) -> list[Target]:
        samples, steps = self.samples, self.job.steps
        own = [target for sample in samples for step in steps for target in step.targets(sample)]
        receipts = [target_of(self.receipts, sample) for sample in samples if self.receipts]
        return [*own, *receipts, *(file.target for file in self.summary_files)]

    def check(self, tables: Sequence[Target] = ()) -> None:
        """Refuse outputs that cannot be written, or that would replace an input or a table."""
        inputs, targets, samples = [*tables, *self.listing.files], self.targets, self.samples
        writers = [step for step in self.job.steps if step.writes_reads]
        reads = {
            target for sample in samples for step in writers for target in step.targets(sample)
        }
        with self._holding_folders(is_trial=True):
            check_outputs(targets, inputs, reads=reads)
            others = [*inputs, *targets]
            for sample in samples:
                for step in self.job.steps:
                    step.check(sample, others)

    def run(self, tables: Sequence[LoadedTable], progress: Progress | None) -> Summary:
        engine = tables[0].resident.engine(*(table.resident for table in tables[1:]))
        summary_targets = [file.target for file in self.summary_files]
        read_together(self.sources)
        with self._holding_folders(), reserved(*summary_targets):
            ends, receipts = self._earlier_ends(tables, progress)
            running = run_samples(
                engine,
                self.job,
                [sample for sample in self.samples if sample.name not in ends],
                later_targets=() if self.listing.is_sheet else summary_targets,
                progress=progress,
            )
            with closing(running):
                for sample, outcomes, outputs in running:
                    _require_loaded(tables)
                    if isinstance(outcomes, InputError):
                        ends[sample.name] = self._failed(sample.name, outcomes)
                        continue
                    ends[sample.name] = SampleEnd(sample.name, outcomes)
                    self._sign(outputs, outcomes, receipts.get(sample.name))
                    if not self.listing.is_sheet:
                        summary = self._summed_up(ends, outputs)
            if self.listing.is_sheet:
                _require_loaded(tables)
                with AtomicOutputs() as outputs:
                    summary = self._summed_up(ends, outputs)
        return summary

    @contextmanager
    def _holding_folders(self, is_trial: bool = False) -> Iterator[None]:
        with ExitStack() as stack:
            keepers = [stack.enter_context(made_folder(folder)) for folder in self.folders]
            if self.receipts:  # one run at a time writes them, wherever its summary goes
                stack.enter_context(reserved(self.receipts.folder / self.receipts.suffix[1:]))
            yield
            for keep in () if is_trial else keepers:
                keep()

    def _earlier_ends(
        self, tables: Sequence[LoadedTable], progress: Progress | None
    ) -> tuple[dict[str, SampleEnd], dict[str, Receipt]]:
        """Return the samples that cannot be read or need no run, and all samples' receipts."""
        listed = self.listing.reads.items()
        ends = {name: self._failed(name, e) for name, e in listed if isinstance(e, SbfError)}
        receipts: dict[str, Receipt] = {}
        if self.receipts is None:
            return ends, receipts
        shared = {
            "version": __version__,
            "tables": [table.fingerprint() for table in tables],
            "steps": {step.key: settings_of(step) for step in self.job.steps},
            "check_names": self.job.check_names,
        }
        for sample in self.samples:
            try:
                receipts[sample.name] = receipt = self._receipt(sample, self.receipts, shared)
            except InputError as error:
                ends[sample.name] = self._failed(sample.name, error)
                continue
            if (outcomes := receipt.earlier_outcomes()) is not None:
                ends[sample.name] = SampleEnd(sample.name, outcomes, is_skipped=True)
                if progress:
                    progress(sum(file.size for each in sample.reads.sources for file in each.files))
        return ends, receipts

    def _receipt(self, sample: Sample, place: InFolder, shared: Mapping[str, object]) -> Receipt:
        steps, lanes = self.job.steps, sample.reads.lanes
        written = (
            each for step in steps for each in (*step.targets(sample), *step.folders(sample))
        )
        own: dict[str, object] = {
            "interleaved": sample.reads.interleaved,
            "inputs": [[file.identity() for each in lane for file in each.files] for lane in lanes],
            "targets": [os.path.relpath(target, place.folder) for target in written],
        }
        if self.listing.is_anonymous:
            own = {"inputs": hashlib.sha256(json_text(own).encode()).hexdigest()}
        return Receipt(Path(target_of(place, sample)), sample, steps, self.main, {**shared, **own})

    def _sign(
        self, outputs: AtomicOutputs, outcomes: Mapping[str, Outcome], receipt: Receipt | None
    ) -> None:
        """Add a sample's receipts, and have what the earlier ones list go, but for any input."""
        paths = write_folder_receipts(outputs)
        if receipt:
            receipt.write(outputs, outcomes)
            paths.append(receipt.path)
        for path in (path for each in paths for path in earlier_outputs(each)):
            if os.path.realpath(path) not in self._inputs:
                outputs.remove(os.fspath(path))

    @cached_property
    def _inputs(self) -> set[str]:
        return {file.path for source in self.sources for file in source.files}

    def _failed(self, name: str, error: SbfError) -> SampleEnd:
        if not self.listing.is_sheet:
            raise error
        logger.error("sample %s failed: %s", name, error)
        return SampleEnd(name, error=str(error))

    def _anonymous(self, ends: Sequence[SampleEnd]) -> list[SampleEnd]:
        """Only the log has the errors, and says which alias is whose."""
        ends = [replace(end, error=end.error and _UNSAID_ERROR) for end in ends]
        if self.listing.is_named:
            return ends
        taken: Counter[str] = Counter()  # samples that begin with the same reads share an alias
        for at, end in enumerate(ends):
            alias = end.outcomes.get(Alias.key)
            name = alias.name if isinstance(alias, Alias) else "failed"
            taken[name] += 1
            ends[at] = replace(end, name=f"{name}-{taken[name]}" if taken[name] > 1 else name)
            logger.info("sample %s is named %s in the outputs", end.name, ends[at].name)
        return ends

    def _summed_up(self, ends: Mapping[str, SampleEnd], outputs: AtomicOutputs) -> Summary:
        in_order = [ends[name] for name in self.listing.reads]
        summary = self.summarise(
            self._anonymous(in_order) if self.listing.is_anonymous else in_order
        )
        for file in self.summary_files:
            file.write(outputs, summary)
        if self.extras:
            targets = [file.target for file in self.extras.files]
            renew_receipt(outputs, self.extras.receipt, targets)
        return summary


def _require_loaded(tables: Sequence[LoadedTable]) -> None:
    """A damaged table ends the whole run, before any output is in place."""
    for table in tables:
        table.resident.require_loaded()
