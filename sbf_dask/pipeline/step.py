"""What a step is. Each method but `__call__` has a default that suits a step which only counts."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar, Generic, Protocol, Self, TypeVar

from sbf_dask.engine.flows import CurrentBackend
from sbf_dask.engine.run import Context
from sbf_dask.outputs.report_rows import Columns
from sbf_dask.pipeline.batch import Batch
from sbf_dask.pipeline.drafts import Drafts
from sbf_dask.pipeline.first_reads import FirstReads
from sbf_dask.samples.sample import SampleReads
from sbf_dask.storage.atomic import Target

Share = TypeVar("Share")  # what a step gives for one chunk


@dataclass(frozen=True)
class Sample:
    name: str
    reads: SampleReads


@dataclass(frozen=True)
class InFolder:
    """An output that each sample of a sheet has, under its name and a suffix."""

    folder: Path = field(repr=False)
    suffix: str = ""


def target_of(place: Target | InFolder, sample: Sample) -> Target:
    return place.folder / f"{sample.name}{place.suffix}" if isinstance(place, InFolder) else place


class Outcome(Protocol):
    """What a step makes of a whole sample."""

    def to_dict(self) -> Mapping[str, object]:
        """Return its section of the sample's JSON."""


class Totals(Counter[str]):
    """The outcome of a step that only counts."""

    def to_dict(self) -> dict[str, int]:
        return dict(self)


@dataclass(frozen=True)
class Alias:
    """The outcome of the step that gives a sample another name for the insides of its outputs."""

    key: ClassVar[str] = "alias"

    name: str

    def to_dict(self) -> dict[str, str]:
        return {"name": self.name}


@dataclass
class Workplace:
    """What the collectors of one sample have to hand."""

    sample: Sample
    name: str  # to be written in its outputs: its own, or an alias
    drafts: Drafts
    backend: CurrentBackend
    warnings: list[str] = field(default_factory=list)  # which the driver logs


class Collector(Generic[Share]):
    """It takes each of a sample's shares once, in order, in the process that writes the sample."""

    def add(self, share: Share, /) -> None:
        raise NotImplementedError

    def finish(self) -> Outcome | None:
        return None

    def close(self) -> None:
        """End its threads, after `finish` or in its place."""


class _Sums(Collector[Mapping[str, int]]):
    def __init__(self) -> None:
        self._totals = Totals()

    def add(self, share: Mapping[str, int], /) -> None:
        self._totals.update(share)

    def finish(self) -> Totals:
        return self._totals


@dataclass(frozen=True)
class Step(ABC, Generic[Share]):
    """A step is frozen and keeps no counts, since a chunk may run twice or on any worker.

    The fields in its `repr` are its settings. A finished sample is run again if they change.
    """

    key: ClassVar[str]  # of its outcome, and of its section in a sample's JSON
    is_report: ClassVar[bool] = False  # so it needs the reads' ids, and the columns
    writes_reads: ClassVar[bool] = False  # so its targets may be named as sequences
    wants_large_chunks: ClassVar[bool] = False  # since a share costs the host much at any size

    @abstractmethod
    def __call__(self, batch: Batch, context: Context) -> Share:
        """Work on one chunk, on a device. It may narrow reads, take them out and add columns."""

    @property
    def columns(self) -> Columns:
        """The columns that it adds to the per-read report."""
        return {}

    @property
    def learns(self) -> bool:
        return False

    def learn(self, reads: FirstReads) -> Self:
        """If it `learns`, return the step that takes its place on this sample's chunks."""
        return self

    def targets(self, sample: Sample) -> Sequence[Target]:
        """Return the files that its collector writes."""
        return ()

    def folders(self, sample: Sample) -> Sequence[Target]:
        """Return the folders in which its collector makes files as it goes."""
        return ()

    def check(self, sample: Sample, others: Sequence[Target]) -> None:
        """Refuse the sample's outputs before any work. `others` are all other files of the run."""
        return

    def collector(self, place: Workplace) -> Collector:
        """By default a share is a dict of integers, and they are added up by key."""
        return _Sums()

    def restore(self, section: dict) -> Outcome:
        """Return the outcome that an earlier run stored as this section."""
        return Totals(section)
