"""A long insert's progress on disk: the filter so far, and beside it how far each input is read.

Inserting twice changes nothing, so the filter may be ahead of the record of progress. It is written
first, and so is never behind.
"""

import json
import logging
import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from sbf_dask import __version__
from sbf_dask.bloom.jobs import Inserted
from sbf_dask.bloom.reports import InsertSummary
from sbf_dask.engine.cursor import Position
from sbf_dask.engine.run import Extent
from sbf_dask.errors import UsageError, writing
from sbf_dask.reads.inputs import FastxInput
from sbf_dask.storage.atomic import AtomicOutputs, Target, remove_partial_files

logger = logging.getLogger(__name__)


@dataclass
class InsertProgress:
    chunk_sizes: tuple[int, int]  # a resumed insert must cut where this one did
    positions: dict[int, Position] = field(default_factory=dict)
    bases: int = 0
    kmers: int = 0

    def advance(self, index: int, result: Inserted) -> None:
        chunks, extent = self.positions.get(index, Position())
        self.positions[index] = Position(chunks + 1, extent.plus(result.extent))
        self.bases += result.bases
        self.kmers += result.kmers

    @property
    def extent(self) -> Extent:
        return Extent(*map(sum, zip(*(at.extent for at in self.positions.values()), strict=True)))

    @property
    def summary(self) -> InsertSummary:
        return InsertSummary(self.extent.records, self.bases, self.kmers)


class Checkpoint:
    """Belongs to one job: these `inputs`, unchanged, with these `options`."""

    def __init__(self, path: Target, inputs: Sequence[FastxInput], options: dict[str, Any]) -> None:
        self.path = Path(path)
        self._record = Path(f"{os.fspath(path)}.json")
        files = [[f.path, f.size, f.modified_ns] for source in inputs for f in source.files]
        # Another version may cut the inputs elsewhere.
        self._job = {"version": __version__, "inputs": files, **options}
        if (self.path.exists() or self._record.exists()) and not self._any_record():
            raise UsageError(f"{path}: it or {self._record.name} exists, and is not a checkpoint")

    def _any_record(self) -> dict[str, Any] | None:
        with suppress(OSError, ValueError, TypeError):
            record = json.loads(self._record.read_text())
            if {"job", "bits", "positions"} <= set(record):
                return record
        return None

    def _read(self) -> dict[str, Any] | None:
        record = self._any_record()
        return record if record and record["job"] == self._job and self.path.exists() else None

    def bits(self) -> int | None:
        """The size of the stored filter, which saves the pass that estimates it."""
        record = self._read()
        return record["bits"] if record else None

    def progress(self, bits: int) -> InsertProgress | None:
        """None if there is nothing to resume. Another job's checkpoint is then given up."""
        record = self._read()
        if record is None or record["bits"] != bits:
            if self._record.exists():
                logger.warning("%s: made with other inputs or options; starting anew", self.path)
                self.remove()
            return None
        logger.info("resuming from %s", self.path)
        positions = {int(i): Position(n, Extent(*at)) for i, (n, at) in record["positions"].items()}
        return InsertProgress(record["chunk_sizes"], positions, record["bases"], record["kmers"])

    def store(self, progress: InsertProgress, bits: int, save: Callable[[Target], None]) -> None:
        if not self._record.exists():  # a filter with no record would not be known as ours
            self._note(InsertProgress(progress.chunk_sizes), bits)
        save(self.path)
        self._note(progress, bits)

    def _note(self, progress: InsertProgress, bits: int) -> None:
        record = {"job": self._job, "bits": bits, **vars(progress)}
        with AtomicOutputs() as outputs, writing(self._record):
            outputs.open(self._record).write(json.dumps(record).encode())

    def remove(self) -> None:
        with writing(self.path):
            for path in (self.path, self._record):
                path.unlink(missing_ok=True)
                remove_partial_files(path)
