"""Parsing on the device: the launchers of kernels/fastx.cu."""

from dataclasses import replace
from typing import NamedTuple

import cupy
import numpy as np

from sbf_dask.backends.base import Array
from sbf_dask.backends.gpu.buffers import GROUP_BYTES, byte_buffer, gather, scan_memory
from sbf_dask.backends.gpu.program import Program
from sbf_dask.backends.gpu.transfers import download
from sbf_dask.reads.chunk import (
    MAX_READ_LETTERS,
    MAX_TITLE_BYTES,
    Chunk,
    Format,
    Records,
    RecordStarts,
    TooManyLines,
)


class _Status(NamedTuple):
    """What the kernels have found so far: `Status` of fastx.cu."""

    is_irregular: int
    longest: int
    has_gap: int
    lines: int
    lacks_feed: int
    symbols: int
    id_bytes: int

    @classmethod
    def read(cls, status: Array) -> "_Status":
        return cls(*download(status).tolist())


def _run(kernel: str, threads: int, *arguments: object) -> None:
    Program("fastx.cu").launch_each(kernel, threads, *arguments)


def _last(array: Array) -> int:
    return int(download(array[-1:])[0])


def _items(count: int) -> Array:
    return cupy.empty(count, np.int64)


def _sizes(count: int) -> Array:
    return cupy.zeros(count + 1, np.int64)


def _gather_letters(
    text: Array, spans: tuple[Array, Array, Array], *, size: int, scale: int, status: Array
) -> Array:
    """Spans are sources, sizes and targets; the targets are in units of `scale` bytes."""
    letters, count = byte_buffer(size), len(spans[0])
    _run("gather_letters", -(-size // 16), text, *spans, scale, count, letters, size, status)
    return letters


def find_records(
    text: Array, kind: Format, is_final: bool, most_lines: int | None
) -> RecordStarts | None:
    """None means that the host parser must do it, as it must if there is no whole record."""
    line_starts, status, lacks_feed = _find_lines(text, most_lines)
    lines = len(line_starts) - 1
    if kind == "fastq":
        count = (lines - (lacks_feed and not is_final)) // 4
        offsets, firsts = _items(count + 1), _items(count + 1)
        given = (text, len(text), line_starts, lines, count, is_final)
        limits = (MAX_TITLE_BYTES, MAX_READ_LETTERS)
        _run("fastq_starts", count + 1, *given, *limits, offsets, firsts, status)
    else:
        titles, letters = _sizes(lines), _sizes(lines)
        arguments = (text, line_starts, lines, MAX_TITLE_BYTES, titles, letters, status)
        _run("fasta_lines", lines, *arguments)
        titles = cupy.cumsum(titles)
        count = max(_last(titles) - (not is_final), 0)
        offsets, firsts = _items(count + 1), _items(count + 1)
        _run(
            "fasta_starts", count + 1, len(text), line_starts, titles, lines, count, offsets, firsts
        )
    is_regular = count and not download(status)[0]
    return RecordStarts(offsets, firsts, line_starts=line_starts) if is_regular else None


def parse_on_device(chunk: Chunk, text: Array, width: int, with_ids: bool) -> Records | None:
    """Parse `text`, a `byte_buffer` of the chunk. None means that the host parser must do it."""
    if (line_starts := chunk.line_starts) is None:
        line_starts, status, lacks_feed = _find_lines(text)
    else:
        status, lacks_feed = cupy.zeros(len(_Status._fields), np.uint64), False
    parse = _parse_fastq if chunk.format == "fastq" else _parse_fasta
    if (records := parse(text, line_starts, width, status)) is None:
        return None
    ids = _find_ids(text, records.offsets, status) if with_ids else None
    found = _Status.read(status)
    if found.is_irregular or (found.has_gap and chunk.gaps):
        return None
    return replace(
        records,
        longest=found.longest,
        line_feeds=len(line_starts) - 1 - lacks_feed - chunk.prefix.count(b"\n"),
        ids=ids and (gather(text, ids, found.id_bytes), ids[2]),
    )


def _find_lines(text: Array, most: int | None = None) -> tuple[Array, Array, bool]:
    """Where each starts and the last ends, a new status, and whether the last has no line feed."""
    groups, fields = len(text) // GROUP_BYTES + 1, len(_Status._fields)
    masks, befores = cupy.empty(groups, np.uint64), cupy.empty(groups, np.uint32)
    zeros = scan_memory(fields, groups)
    status, totals = zeros[:fields], zeros[fields:]
    _run("find_line_feeds", groups, text, len(text), masks, befores, status, totals)
    found = _Status.read(status)
    if most is not None and found.lines - found.lacks_feed > most:
        raise TooManyLines
    line_starts = _items(found.lines + 1)
    _run("list_lines", groups, masks, befores, groups, line_starts)
    return line_starts, status, bool(found.lacks_feed)


def _parse_fastq(text: Array, line_starts: Array, width: int, status: Array) -> Records | None:
    count, spare_lines = divmod(len(line_starts) - 1, 4)
    if spare_lines:
        return None
    offsets, starts = _items(count + 1), _items(count + 1)
    sources, qualities, lengths = _items(count), _items(count), _items(count)
    given = (text, len(text), line_starts, count, width, MAX_TITLE_BYTES, MAX_READ_LETTERS)
    made = (offsets, sources, qualities, lengths, starts, status, scan_memory(0, count + 1))
    _run("fastq_records", count + 1, *given, *made)
    symbols, spans = _Status.read(status).symbols, (sources, lengths, starts)
    return Records(
        letters=_gather_letters(text, spans, size=symbols * width, scale=width, status=status),
        starts=starts,
        lengths=lengths,
        symbols=symbols,
        longest=0,
        offsets=offsets[:-1],
        stops=offsets[1:],
        quality_offsets=qualities,
    )


def _parse_fasta(text: Array, line_starts: Array, width: int, status: Array) -> Records | None:
    lines = len(line_starts) - 1
    titles, letters = _sizes(lines), _sizes(lines)
    _run("fasta_lines", lines, text, line_starts, lines, MAX_TITLE_BYTES, titles, letters, status)
    if download(status)[0]:  # what follows relies on a title in the first line
        return None
    titles, letters = cupy.cumsum(titles), cupy.cumsum(letters)
    count = _last(titles)
    offsets, before, lengths, sizes = _items(count + 1), _items(count), _items(count), _sizes(count)
    given = (len(text), line_starts, titles, letters, lines, count, width)
    _run("fasta_records", count, *given, offsets, before, lengths, sizes, status)
    starts = cupy.cumsum(sizes)
    targets, sizes = _items(lines), _items(lines)
    _run("place_lines", lines, titles, letters, lines, before, starts, width, targets, sizes)
    symbols, spans = _last(starts), (line_starts[:-1], sizes, targets)
    return Records(
        letters=_gather_letters(text, spans, size=symbols * width, scale=1, status=status),
        starts=starts,
        lengths=lengths,
        symbols=symbols,
        longest=0,
        offsets=offsets[:-1],
        stops=offsets[1:],
    )


def _find_ids(text: Array, offsets: Array, status: Array) -> tuple[Array, Array, Array]:
    """Their spans, for `gather`. The targets have one more item, for the end."""
    count = len(offsets)
    spans, totals = (_items(count), _items(count), _items(count + 1)), scan_memory(0, count + 1)
    _run("find_ids", count + 1, text, len(text), offsets, count, *spans, status, totals)
    return spans
