"""What `locate` does to each chunk of reads, by a thread or by a Dask task alike."""

import threading
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from sbf_dask.backends import dna
from sbf_dask.backends.base import HIT
from sbf_dask.backends.dna import Field
from sbf_dask.backends.interface import Backend
from sbf_dask.bloom.jobs import symbols_of
from sbf_dask.engine.run import ChunkTotals, Context
from sbf_dask.errors import InputError, ResourceError, size_text
from sbf_dask.exact.index_file import IndexFile
from sbf_dask.exact.loci import Form, Piece, best_loci, reads_table
from sbf_dask.exact.memory import SearchMemory
from sbf_dask.exact.placement import SearchOptions
from sbf_dask.exact.reference import ReferenceLayout
from sbf_dask.exact.searcher import Searcher, SearchInput
from sbf_dask.outputs.arrow import binary_array
from sbf_dask.reads.chunk import MAX_READ_LETTERS, Chunk, FileSpan, Records
from sbf_dask.reads.sniffing import looks_like_protein, quoted_id
from sbf_dask.summing import summed
from sbf_dask.system.threads import parallel_map
from sbf_dask.table import FilterTable

PIECE_READS = 1 << 15  # formatted by one thread
LONG_READ = f"locate takes at most {MAX_READ_LETTERS:,} letters; cut the sequence into pieces"


@dataclass(frozen=True)
class LocateSummary:
    """`hits` counts the k-mers that are in the reference, and `loci` the lines of PAF."""

    records: int = 0
    bases: int = 0
    kmers: int = 0
    hits: int = 0
    placed_records: int = 0
    loci: int = 0

    def __add__(self, other: "LocateSummary") -> "LocateSummary":
        return summed(self, other)


class Located(NamedTuple):
    extent: ChunkTotals
    summary: LocateSummary
    pieces: list[Piece]
    occurrences: tuple[pa.Table, np.ndarray] | None  # in their place: the reads and their ranges
    warning: str | None
    files: tuple[FileSpan, ...]  # of a bundle of small ones


class ResidentIndex:
    """An index that is checked and loaded at its first use. A pickled copy starts unloaded."""

    def __init__(self, file: IndexFile) -> None:
        self.file = file
        self._loaded: tuple[ReferenceLayout, Searcher] | None = None
        self._is_mapped = False
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[type, tuple[IndexFile]]:
        return ResidentIndex, (self.file,)

    def load(
        self, backend: Backend, memory: SearchMemory, for_kmers: bool
    ) -> tuple[ReferenceLayout, Searcher]:
        with self._lock:
            self._loaded = self._loaded or self._read(backend, memory)
            if for_kmers:
                self._loaded[1].prepare_for_kmers()
            return self._loaded

    def check_unchanged(self) -> None:
        """A copy needs no check."""
        if self._is_mapped:
            self.file.check_unchanged()

    def _read(self, backend: Backend, memory: SearchMemory) -> tuple[ReferenceLayout, Searcher]:
        file = self.file
        size, free = file.shape.payload_size, backend.free_bytes()
        if backend.name == "gpu" and size > free:
            raise ResourceError(
                f"{file.container.file.name}: the index takes {size_text(size)}, and "
                f"{backend.memory_name()} has {size_text(free)} free; choose the cpu back end"
            )
        self._is_mapped = memory.is_mapped
        if memory.is_mapped:
            file.container.verify()
            payload = file.mapped()
        else:
            with backend.working():
                payload = backend.xp.empty(size, np.uint8)
            backend.fill(payload, file.container.read_into)
        layout, text, rows = file.layout(), file.text(payload), file.section(payload, "suffixes")
        return layout, Searcher(backend, text, rows, layout.segment_starts, memory.quarter)


@dataclass(frozen=True)
class Locate:
    """If the job runs on a filter, the k-mers that it rejects are not looked up."""

    index: ResidentIndex
    options: SearchOptions
    every: bool  # every occurrence of each whole read, instead of its best locus
    form: Form
    memory: SearchMemory

    def __call__(self, context: Context, chunk: Chunk | Records) -> Located:
        self.index.check_unchanged()
        located = self._locate(context, chunk)
        self.index.check_unchanged()
        return located

    def _locate(self, context: Context, chunk: Chunk | Records) -> Located:
        backend = context.backend
        load = partial(self.index.load, backend, self.memory, not self.every)
        layout, searcher = context.once("index", load)
        records, extent, ids = _records_of(backend, chunk)
        passed = None
        if context.tables and records.symbols:
            hits = context.table(FilterTable).probe(symbols_of(records))[HIT]
            passed = backend.xp.unpackbits(hits.view(np.uint8), bitorder="little")
        reads = SearchInput(records.letters, backend.download(records.starts), passed)
        lengths = np.diff(reads.starts) - 1

        # Where only the counts are wanted, one hit and one row are the least that a search keeps.
        options = replace(self.options, max_hits=1, max_rows=1) if self.every else self.options
        results = searcher.place(reads, options)
        kmers, hits = results[Field.KMERS], results[Field.HITS]
        table = reads_table(ids, lengths, kmers, hits)
        pieces: list[Piece] = []
        occurrences = None
        if self.every:
            ranges = searcher.find(reads, options.k)
            counts, occurrences = ranges[1].reshape(-1, 2).sum(axis=1), (table, ranges)
            placed, loci = int(np.count_nonzero(counts)), int(counts.sum())
        else:

            def piece(start: int) -> tuple[int, Piece]:
                part = slice(start, start + PIECE_READS)
                found = best_loci(layout, table[part], results[:, part], options.min_score)
                return len(found.owners), found.formatted(self.form)

            done = parallel_map(piece, range(0, len(lengths), PIECE_READS))
            placed = loci = sum(count for count, _ in done)
            pieces = [formatted for _, formatted in done]
        summary = LocateSummary(
            len(lengths), int(lengths.sum()), int(kmers.sum()), int(hits.sum()), placed, loci
        )
        files = chunk.parts if isinstance(chunk, Chunk) else ()
        return Located(
            extent=extent,
            summary=summary,
            pieces=pieces,
            occurrences=occurrences,
            warning=self._warning(backend, chunk, reads),
            files=files,
        )

    def _warning(self, backend: Backend, chunk: Chunk | Records, reads: SearchInput) -> str | None:
        """Why reads will find nothing, where a user may expect them to."""
        if isinstance(chunk, Chunk) and looks_like_protein(chunk):
            return "this looks like protein, and only DNA can be located"
        if self.every:
            letters = backend.download(reads.letters[: int(reads.starts[-1])])
            # One byte that is no base follows each read.
            if np.count_nonzero(dna.CODES[letters] == dna.UNKNOWN) >= len(reads.starts):
                return (
                    "a sequence with a letter other than A, C, G, T or U has no exact occurrence; "
                    "list each variant of a degenerate primer"
                )
        return None


def _records_of(backend: Backend, chunk: Chunk | Records) -> tuple[Records, ChunkTotals, pa.Array]:
    """The chunk's records on the device, and their ids. Sequences from memory have empty ones."""
    if isinstance(chunk, Records):
        source, records, extent = "sequences", chunk.moved(backend.upload), ChunkTotals(len(chunk))
        ids = binary_array(np.empty(0, np.uint8), np.zeros(len(records) + 1, np.int64))
    else:
        source, records = chunk.file, backend.parse(chunk, 1, with_ids=True)
        assert records.ids is not None
        extent, ids = (
            ChunkTotals.of(chunk, records),
            binary_array(*map(backend.download, records.ids)),
        )
    if records.longest > MAX_READ_LETTERS:
        number = int(np.argmax(backend.download(records.lengths) > MAX_READ_LETTERS))
        named = f"record {quoted_id(ids[number].as_py())}" if isinstance(chunk, Chunk) else "one"
        raise InputError(f"{source}: {named} is too long: {LONG_READ}")
    return records, extent, ids
