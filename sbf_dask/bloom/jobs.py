"""What is done to each chunk of FASTA or FASTQ, by a thread or by a Dask task alike."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from sbf_dask.backends.base import HIT, Array, Symbols
from sbf_dask.backends.interface import Backend
from sbf_dask.config import Config
from sbf_dask.engine.run import Context, Extent
from sbf_dask.reads.chunk import Chunk, Records
from sbf_dask.reads.sniffing import looks_like_protein
from sbf_dask.table import Table


def symbols_of(records: Records) -> Symbols:
    return Symbols(records.letters, records.symbols)


def wrong_alphabet(config: Config, chunk: Chunk) -> bool:
    return config.alphabet.is_nucleotide and looks_like_protein(chunk)


def _without_lead(chunk: Chunk, records: Records, config: Config) -> Symbols:
    """Leave out the windows that the chunk before has had. Slicing would misalign the buffer."""
    lead = chunk.margins(config.k, config.alphabet.symbol_width)[0]
    if lead:
        records.letters[: lead * config.alphabet.symbol_width].fill(0)
    return symbols_of(records)


class Inserted(NamedTuple):
    extent: Extent
    bases: int
    kmers: int
    is_protein: bool  # given to a nucleotide filter
    is_numbered: bool = False  # its first lines hold digits, and the alphabet has none


@dataclass(frozen=True)
class Insert:
    excluded: np.ndarray  # sorted k-mers to leave out
    mask_low_complexity: bool

    def __call__(self, context: Context, chunk: Chunk) -> Inserted:
        backend, (table,) = context.backend, context.tables
        if wrong_alphabet(table.config, chunk):
            return Inserted(Extent(), 0, 0, True)
        records = backend.parse(chunk, table.config.alphabet.symbol_width)
        symbols, skipped = _without_lead(chunk, records, table.config), None
        if len(self.excluded) or self.mask_low_complexity:
            excluded = context.once("excluded", lambda: backend.keep(self.excluded))
            skipped = table.kernels.mask(symbols, excluded, self.mask_low_complexity)
        kmers = table.insert(symbols, skipped)
        bases = int(backend.download(records.lengths).sum()) - len(chunk.context or b"")
        digits = set(b"0123456789").difference(table.config.alphabet.letters.encode())
        is_numbered = not digits.isdisjoint(chunk.sample)
        return Inserted(Extent.of(chunk, records), bases, kmers, False, is_numbered)


class Listed(NamedTuple):
    extent: Extent
    values: np.ndarray
    is_protein: bool


@dataclass(frozen=True)
class Sketch:
    """HyperLogLog registers of the chunk's distinct k-mers. It needs no filter."""

    config: Config

    def __call__(self, context: Context, chunk: Chunk) -> Listed:
        backend = context.backend
        records = backend.parse(chunk, self.config.alphabet.symbol_width)
        registers = backend.download(backend.kernels(self.config).sketch(symbols_of(records)))
        return Listed(Extent.of(chunk, records), registers, wrong_alphabet(self.config, chunk))


@dataclass(frozen=True)
class ListKmers:
    """The chunk's distinct k-mers, sorted. Only the CPU back end runs it."""

    config: Config

    def __call__(self, context: Context, chunk: Chunk) -> Listed:
        records = context.backend.parse(chunk, self.config.alphabet.symbol_width)
        kernels: Any = context.backend.kernels(self.config)
        kmers = sorted_distinct(kernels.list_kmers(symbols_of(records)))
        return Listed(Extent.of(chunk, records), kmers, wrong_alphabet(self.config, chunk))


def sorted_distinct(values: np.ndarray) -> np.ndarray:
    """Sorts in place. `numpy.unique` hashes, which is many times slower on k-mers."""
    values.sort()
    return values[np.concatenate([[True], values[1:] != values[:-1]])[: len(values)]]


class Counted(NamedTuple):
    extent: Extent
    counts: np.ndarray  # a row for each of `COUNTS`, a column per record or part of one
    ids: tuple[np.ndarray, np.ndarray] | None  # bytes and int32 offsets
    is_open: bool
    is_protein: bool


def tally_records(table: Table, records: Records, margins: tuple[int, int] = (0, 0)) -> Array:
    """The `COUNTS` of each record, on the device, in the narrowest type that holds them."""
    return table.kernels.tally(table.probe(symbols_of(records)), records, *margins)


def count_records(table: Table, records: Records, margins: tuple[int, int] = (0, 0)) -> np.ndarray:
    return table.backend.download(tally_records(table, records, margins))


def host_ids(backend: Backend, data: Any, offsets: Any) -> tuple[np.ndarray, np.ndarray]:
    """`Records.ids` in host memory, with int32 offsets."""
    return backend.download(data), backend.download(offsets).astype(np.int32)


def hit_flags(backend: Backend, planes: Any, count: int) -> np.ndarray:
    hits = backend.download(planes[HIT]).view(np.uint8)
    return np.unpackbits(hits, count=count, bitorder="little").view(np.bool_)


@dataclass(frozen=True)
class Query:
    with_ids: bool

    def __call__(self, context: Context, chunk: Chunk) -> Counted:
        backend, (table,) = context.backend, context.tables
        k, width = table.config.k, table.config.alphabet.symbol_width
        records = backend.parse(chunk, width, self.with_ids)
        counts = count_records(table, records, chunk.margins(k, width))
        counts[0, :1] -= len(chunk.context or b"")
        ids = records.ids and host_ids(backend, *records.ids)
        is_protein = wrong_alphabet(table.config, chunk)
        return Counted(Extent.of(chunk, records), counts, ids, chunk.is_open, is_protein)


class Detailed(NamedTuple):
    counted: Counted
    titles: list[bytes]
    sequences: list[bytes]
    flags: np.ndarray
    flag_ranges: list[tuple[int, int]]

    @property
    def extent(self) -> Extent:
        return self.counted.extent


def detail(context: Context, chunk: Chunk) -> Detailed:
    """Titles, sequences and per-k-mer hits. The host needs the text, so it also parses it."""
    from sbf_dask.reads import parser  # Numba is slow to import

    backend, (table,) = context.backend, context.tables
    k, width = table.config.k, table.config.alphabet.symbol_width
    text = chunk.read()
    parsed, rows = parser.parse_chunk(chunk, text, width)
    records, margins = parsed.moved(backend.upload), chunk.margins(k, width)
    planes = table.probe(symbols_of(records))
    counts = backend.download(table.kernels.tally(planes, records, *margins))
    known = len(chunk.context or b"")
    counts[0, :1] -= known

    titles = [text[a + 1 : b].tobytes() for a, b in rows[:, [parser.OFFSET, parser.TITLE_STOP]]]
    sequences, flag_ranges = [], []
    lead = margins[0]
    for start, length in zip(parsed.starts.tolist(), parsed.lengths.tolist(), strict=False):
        sequences.append(parsed.letters[start * width :][known:length].tobytes())
        flag_ranges.append((start + lead, start + max(length // width - k + 1, 0)))
        known = lead = 0
    is_protein = wrong_alphabet(table.config, chunk)
    counted = Counted(Extent.of(chunk, records), counts, None, chunk.is_open, is_protein)
    flags = hit_flags(backend, planes, records.symbols)
    return Detailed(counted, titles, sequences, flags, flag_ranges)
