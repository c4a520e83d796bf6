"""Cutting an input by the count of its records, as mates and BAM need."""

import re
from collections import deque
from collections.abc import Generator
from contextlib import suppress
from functools import partial

from sbf_dask.errors import InputError, ParseError
from sbf_dask.reads import bam
from sbf_dask.reads.aligned import is_aligned, unaligned
from sbf_dask.reads.chunk import Array, BamRecords, Chunk, ChunkError, RecordStarts, TooManyLines
from sbf_dask.reads.chunker import ChunkOptions, refuse_record
from sbf_dask.reads.density import chunk_bytes_for, most_lines_in
from sbf_dask.reads.last_record import completed
from sbf_dask.reads.sniffing import HEAD_BYTES, Start, quoted_id, sniff
from sbf_dask.reads.text import StoredFile
from sbf_dask.reads.windows import Conversion, StreamWindow


class RecordCutter:
    """One file, from its first record that no chunk has yet. CRAM may need its `reference`."""

    def __init__(
        self,
        name: str,
        window: StreamWindow,
        cutting: ChunkOptions,
        wanted: int,
        reference: StoredFile | None = None,
    ) -> None:
        self.name = name
        self.wanted = wanted  # bytes for the next chunk
        self.records = 0
        self._window = window
        self._backend = cutting.backend
        self._record_bytes = cutting.record_bytes
        self._clipped: deque[int] = deque()
        self._is_collated = was_aligned = is_aligned(name, self._peek)
        if was_aligned:
            self._convert(0, partial(unaligned, name, reference, self._clipped.append))
        header = bam.read_header(name, self._peek)
        self.header = header and header._replace(was_aligned=was_aligned)
        self._start = Start("fastq", header.size, 0, b"") if header else sniff(name, window)
        self._position = self._start.text
        self._lines = 0
        self._stored_position = 0
        self._seen: tuple[Array, RecordStarts, bool] | None = None

    @property
    def has_pairs(self) -> bool:
        return bool(self.header and self.header.has_pairs)

    def chunks(self) -> Generator[Chunk, None, None]:
        """All that is left, in at least one chunk. Mates that follow each other share a chunk."""
        step = 1 + self.has_pairs
        while (count := self.look(step)) or not self.records:
            yield self.take(count // step * step or count)
            if not count:
                return

    def chunks_by_flags(self) -> Generator[Chunk, None, None]:
        """All of BAM, in chunks of only pairs or only single reads, as their headers say.

        From the first record that is not of the kind before it, the rest of the file is collated.
        """
        assert self.header
        while count := self.look(2):
            assert self._seen
            data, found, _ = self._seen
            with self._backend.slot("cut"):
                flags = self._backend.download(data[found.offsets[:count] + bam.FLAGS_OFFSET])
            count, has_pairs = bam.run_length(flags), bool(flags[0] & bam.PAIRED)
            del data, found
            if self._is_collated or (count and has_pairs == self.has_pairs):
                self.header = self.header._replace(has_pairs=has_pairs)
                yield self.take(count)
            else:
                self._collate()
        if not self.records:  # an output needs the header
            yield self.take(0)

    def _collate(self) -> None:
        from sbf_dask.reads.collating import collated  # Numba is slow to import

        assert self.header
        if re.match(rb"@HD.*\tSO:queryname", self.header.text):
            raise InputError(
                f"{self.name}: record {self.records + 1}: the file is sorted by name, and mixes "
                "pairs with single reads, which outputs keep apart; screen them one by one, from "
                "`samtools view -b -f 1` and `samtools view -b -F 1`"
            )
        self._convert(self._position, partial(collated, self.name))
        self._position, self._is_collated = 0, True

    def _convert(self, start: int, convert: Conversion) -> None:
        self._window = self._window.converted(start, convert, max(self.wanted, HEAD_BYTES))

    def look(self, least: int) -> int:
        """How many records the next `wanted` bytes hold: fewer than `least` only at the end."""
        size, kind = max(self.wanted, 1), self._start.format
        with suppress(TooManyLines):
            return self._look(least, size, most_lines_in(size, kind))
        return self._look(least, chunk_bytes_for(self._window, kind, self._position, size), None)

    def _look(self, least: int, size: int, most_lines: int | None) -> int:
        while True:
            data = self._window.joined(self._position, self._position + size)
            is_final = len(data) < size
            with self._backend.slot("cut"):
                found = self._find(data, is_final, most_lines)
            self._seen, count = (data, found, is_final), len(found.offsets) - 1
            if count >= least:
                return count
            self._check_next(found, len(data), is_final)
            if is_final:
                return count
            offset, lines = self._place(found, count)
            if size - offset >= self._record_bytes:
                error = refuse_record(self.name, self._record_bytes, self._next_title())
                if isinstance(error, ChunkError):
                    raise error.placed(self.records + count, self._lines + lines)
                raise error
            size = min(2 * size, offset + self._record_bytes)

    def _find(self, data: Array, is_final: bool, most_lines: int | None) -> RecordStarts:
        if self.header:
            offsets = self._backend.find_bam_records(data)
            return RecordStarts(offsets, offsets)  # BAM has no lines, and no message gives one
        return self._backend.find_records(data, self._start.format, is_final, most_lines)

    def _check_next(self, found: RecordStarts, size: int, is_final: bool) -> None:
        """The record that follows those found in `size` bytes."""
        count = len(found.offsets) - 1
        number = self.records + count + 1
        if found.problem:
            line, words = found.problem
            raise ParseError(self.name, number, self._lines + line + 1, words)
        if self.header:
            offset = self._place(found, count)[0]
            head = self._peek(self._position + offset, self._position + offset + bam.NAME_OFFSET)
            if problem := bam.problem_of(head, size - offset, is_final):
                raise InputError(f"{self.name}: record {number}: {problem}")

    def take(self, count: int) -> Chunk:
        """The first `count` of the records that `look` has found."""
        assert self._seen is not None
        (data, found, is_final), self._seen, backend = self._seen, None, self._backend
        size, lines = self._place(found, count)
        in_file = self._window.in_file(self._position, self._position + size)
        self._position += size
        self._window.drop(self._position)
        before, self._stored_position = self._stored_position, self._window.stored_position()
        text, stored = backend.hold(data[:size]), None
        line_starts = None if is_final else found.line_starts  # a last line may lack its feed
        if self.header:
            stored = BamRecords(self.header, text)
            with backend.slot("cut"):
                text = backend.hold(backend.spell_fastq(data, found.offsets[: count + 1]))
        chunk = Chunk(
            self.name,
            self._start.format,
            text,
            is_first=not self.records,
            sample=b"" if self.records else self._start.sample,
            input_bytes=self._stored_position - before,
            origin=(self.records, self._lines),
            is_host_decoded=self._window.is_host_decoded,
            bam=stored,
            hard_clipped=self._clipped.pop() if self._clipped else 0,
            in_file=in_file,
            line_starts=None if line_starts is None else line_starts[: lines + 1],
        )
        self.records, self._lines = self.records + count, self._lines + lines
        if is_final and count and size == len(data) and not self.header:
            last_record = self._place(found, count - 1)[0]
            with backend.slot("cut"):
                return completed(chunk, last_record, backend)
        return chunk

    def next_id(self) -> str:
        return quoted_id(self._next_title())

    def _next_title(self) -> bytes:
        assert self._seen is not None
        start = self._position + self._place(self._seen[1], 0)[0]
        start += bam.NAME_OFFSET if self.header else 1
        title = self._peek(start, start + HEAD_BYTES)
        return title.partition(b"\0")[0] if self.header else title

    def _peek(self, start: int, stop: int) -> bytes:
        return self._window.view(start, stop).tobytes()

    def _place(self, found: RecordStarts, record: int) -> list[int]:
        with self._backend.slot("cut"):
            return [int(self._backend.download(each[record : record + 1])[0]) for each in found[:2]]
