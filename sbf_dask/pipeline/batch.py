"""One chunk of a sample on a device: loaded, parsed and paired once for all the steps."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from sbf_dask.backends import trimming
from sbf_dask.backends.interface import Backend
from sbf_dask.backends.sums import Fate
from sbf_dask.pipeline.spans import Spans
from sbf_dask.reads.chunk import Array, Chunk, Records
from sbf_dask.samples.pairs import check_mates


class Labels(NamedTuple):
    """A column of text for the report. Each record has the text of its code, and 0 has none."""

    codes: Array
    texts: pa.Array


class _Layout(NamedTuple):
    """Where some reads of one side are, and where they go. Letters and qualities share it."""

    sources: Array
    lengths: Array
    starts: Array
    symbols: int


@dataclass
class Side:
    """One file's part of a batch. `records` has every record, with its length as it was read.

    Reads are cut in place: `lengths` has what is left of each, and zeros follow it in the letters.
    """

    backend: Backend
    chunk: Chunk
    text: Array
    records: Records
    lengths: Array
    cuts: trimming.Cuts | None = None  # once reads are to be written as they are cut

    @cached_property
    def qualities(self) -> Array | None:
        """The quality of each of `records.letters`, as FASTQ spells it. FASTA has none."""
        is_fastq = self.chunk.format == "fastq"
        return self.backend.qualities(self.text, self.records) if is_fastq else None

    @cached_property
    def stored(self) -> Spans:
        """The records of BAM, as they were stored."""
        assert self.chunk.bam
        data = self.backend.load(self.chunk.bam.data)
        offsets = self.backend.find_bam_records(data)
        return Spans(data, offsets[:-1], offsets[1:])

    @property
    def spelled(self) -> Spans:
        """The records as text."""
        return Spans(self.text, self.records.offsets, self.records.stops, self.chunk.added)

    def with_lengths(self, lengths: Array, with_qualities: bool = True) -> trimming.Side:
        qualities = self.qualities if with_qualities else None
        return trimming.Side(self.records.letters, qualities, self.records.starts, lengths)

    def written(self, as_bam: bool) -> Spans:
        """Return the records as they are to be written."""
        spans = self.stored if as_bam else self.spelled
        if self.cuts is None:
            return spans
        reads = self.with_lengths(self.records.lengths)
        cut = self.backend.trimming.cut(spans.as_records(as_bam), reads, self.cuts)
        return spans._replace(text=cut.data, stops=cut.stops)


class Batch:
    """Single reads and interleaved pairs have one side, and pairs in two files have two.

    An array with an item for each record is in *output order*, in which mates alternate. A step
    sees only the records that are still in, and only the bases that are kept.
    """

    def __init__(
        self, backend: Backend, sides: Sequence[Side], interleaved: bool, is_reported: bool
    ) -> None:
        self.backend = backend
        self.sides = sides
        self.interleaved = interleaved
        self.mates = len(sides) + interleaved  # the records that go or stay together
        self.is_foreseen = False  # it was known to be pairs before its files were read
        self.fate = backend.xp.zeros(len(sides) * len(sides[0].records), np.uint8)
        self.is_all_in = True
        self.keeps_unjudged = False  # so they are still in for later steps
        self.inserts: trimming.Inserts | None = None
        self.is_reported = is_reported  # so it has its records' ids, and keeps columns
        self.columns: dict[str, Array | Labels] = {}
        self.findings: dict[str, object] = {}  # that a step leaves for later ones, under its key
        self.warnings: list[str] = []
        self._rows: Array | None = None
        self._layouts: dict[tuple[int, int, bool], _Layout] = {}
        self._written: dict[bool, list[Spans]] = {}

    @classmethod
    def open(
        cls,
        backend: Backend,
        chunks: Sequence[Chunk],
        *,
        interleaved: bool,
        is_guess: bool,
        check_names: bool,
        is_reported: bool,
    ) -> "Batch":
        """`is_guess` means that only the first reads say that the records are interleaved."""
        lone_bam = chunks[0].bam if len(chunks) == 1 else None
        is_foreseen = interleaved or len(chunks) == 2
        interleaved = interleaved or is_guess or bool(lone_bam and lone_bam.header.has_pairs)
        checks_mates = is_guess or (check_names and (interleaved or len(chunks) == 2))
        with_ids = is_reported or checks_mates
        sides = []
        for chunk in chunks:
            text = backend.load(chunk.text)
            records = backend.parse(replace(chunk, text=backend.hold(text)), 1, with_ids)
            sides.append(Side(backend, chunk, text, records, records.lengths))
        batch = cls(backend, sides, interleaved, is_reported)
        batch.is_foreseen = is_foreseen
        if checks_mates:
            check_mates(backend, chunks, [side.records for side in sides], is_guess)
        return batch

    @property
    def paired(self) -> bool:
        return self.mates == 2

    @property
    def chunks(self) -> list[Chunk]:
        return [side.chunk for side in self.sides]

    @property
    def rows(self) -> Array | None:
        """The places in output order of the records that are still in. None means all."""
        if self._rows is None and not self.is_all_in:
            is_in = self.fate == Fate.IN.value
            if self.keeps_unjudged:
                is_in |= self.fate == Fate.UNJUDGED.value
            self._rows = self.backend.xp.flatnonzero(is_in)
        return self._rows

    def reads(self) -> list[Records]:
        """Return each side's reads that are still in, cut to their kept bases."""
        return [self._laid_out(side, side.records.letters, 1, self.rows) for side in self.sides]

    def qualities(self) -> list[Array] | None:
        """Return the quality of each letter of `reads()`, or None for FASTA."""
        if any(side.qualities is None for side in self.sides):
            return None
        return [self._laid_out(side, side.qualities, 1, self.rows).letters for side in self.sides]

    def all_reads(self, symbol_width: int = 1) -> list[Records]:
        """Return the same with those that are out, which is quicker. Dropped reads are empty."""
        return [
            self._laid_out(side, side.records.letters, symbol_width, None) for side in self.sides
        ]

    def as_read(self, with_qualities: bool) -> trimming.Reads:
        """Return all reads for the kernels that cut them, with their lengths as they were read."""
        return self._of(
            [side.with_lengths(side.records.lengths, with_qualities) for side in self.sides]
        )

    def as_cut(self) -> trimming.Reads:
        return self._of([side.with_lengths(side.lengths) for side in self.sides])

    def cut_to_inserts(self, inserts: trimming.Inserts) -> None:
        """Note what `find_inserts` has done to `as_read`. Reads are still written whole."""
        self.inserts, self._layouts = inserts, {}
        for number, side in enumerate(self.sides):
            side.lengths = inserts.lengths[number]

    def trim(self, trimmed: trimming.Trimmed, whole: Array | None) -> None:
        """Note what `trim` has done to `as_read`. Reads are now written as they are cut."""
        for number, side in enumerate(self.sides):
            side.lengths, own = trimmed.lengths[number], None if whole is None else whole[number]
            side.cuts = trimming.Cuts(trimmed.fronts[number], side.lengths, own)
        self.set_fates(trimmed.fates)

    def set_fates(self, fates: Array) -> None:
        """Give every record a `Fate`, as uint8 in output order. Mates must get the same."""
        self.fate, self.is_all_in, self._rows, self._layouts = fates, False, None, {}

    def add_columns(self, columns: Mapping[str, Array | Labels]) -> None:
        """Offer the report a value for each of `reads()`, in output order."""
        for name, values in columns.items() if self.is_reported else ():
            if isinstance(values, Labels):
                self.columns[name] = Labels(self.spread(values.codes), values.texts)
            else:
                self.columns[name] = self.spread(values)

    def spread(self, values: Array) -> Array:
        """Turn a value for each of `reads()` into one for every record. The others get 0."""
        if self.rows is None:
            return values
        every = self.backend.xp.zeros(len(self.fate), values.dtype)
        every[self.rows] = values
        return every

    def spans(self, as_bam: bool, mate: int | None) -> Spans:
        """Return the text of one mate of every pair, or of all records in output order."""
        if as_bam not in self._written:
            self._written[as_bam] = [side.written(as_bam) for side in self.sides]
        files = self._written[as_bam]
        if mate is None:
            return files[0].interleaved_with(files[1], self.backend) if files[1:] else files[0]
        return files[0].take(np.s_[mate::2]) if self.interleaved else files[mate]

    def _of(self, sides: Sequence[trimming.Side]) -> trimming.Reads:
        longest = max(side.records.longest for side in self.sides)
        return trimming.Reads(sides, self.interleaved, longest)

    def _laid_out(self, side: Side, letters: Array, width: int, rows: Array | None) -> Records:
        """Lay out anew the letters, or the qualities, that one side keeps in some rows."""
        if rows is None and width == 1:
            return replace(side.records, letters=letters, lengths=side.lengths)
        if (key := (id(side), width, rows is None)) not in self._layouts:
            self._layouts[key] = self._layout(side, width, rows)
        sources, lengths, starts, symbols = self._layouts[key]
        targets = starts if width == 1 else starts * width
        gathered = self.backend.gather(letters, sources, lengths, targets, symbols * width)
        return Records(gathered, starts, lengths, symbols, side.records.longest)

    def _layout(self, side: Side, width: int, rows: Array | None) -> _Layout:
        backend, sides = self.backend, len(self.sides)
        sources, lengths = side.records.starts[:-1], side.lengths
        if rows is not None:
            rows = rows[::sides] // sides
            sources, lengths = sources[rows], lengths[rows]
        starts = backend.xp.zeros(len(lengths) + 1, np.int64)
        starts[1:] = backend.xp.cumsum(lengths // width + 1)
        return _Layout(sources, lengths, starts, int(backend.download(starts[-1:])[0]))
