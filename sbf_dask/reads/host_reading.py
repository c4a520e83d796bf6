"""`ReadBackend` in host memory."""

from collections.abc import Generator, Sequence
from contextlib import AbstractContextManager, nullcontext
from types import ModuleType

import numpy as np

from sbf_dask.reads.chunk import Format, RecordStarts, TooManyLines
from sbf_dask.reads.gzip_ranges import pieces_with_restarts
from sbf_dask.reads.restarts import RestartPoint
from sbf_dask.reads.small_files import Joined, SmallFile, decode_files
from sbf_dask.reads.streams import Piece, RawInput, decode_on_host, inflating_threads
from sbf_dask.reads.text import BgzfText, MemoryText, Text

_COUNTED_BYTES = 1 << 20  # at a time, so that they stay in the cache


class HostReading:
    xp: ModuleType = np

    def slot(self, role: str = "job") -> AbstractContextManager[None]:
        return nullcontext()

    def upload(self, array: np.ndarray) -> np.ndarray:
        return np.asarray(array)

    def download(self, array: np.ndarray) -> np.ndarray:
        return array

    def load(self, text: Text, prefix: bytes = b"") -> np.ndarray:
        return self.join([np.frombuffer(prefix, np.uint8), text.read()]) if prefix else text.read()

    def hold(self, data: np.ndarray) -> Text:
        return MemoryText(data)

    def join(self, parts: Sequence[np.ndarray]) -> np.ndarray:
        return np.concatenate([np.empty(0, np.uint8), *parts])

    def join_ranges(self, data: np.ndarray, starts: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        return self.join([data[at : at + size] for at, size in zip(starts, sizes, strict=True)])

    def decode(self, stored: RawInput, piece_bytes: int) -> Generator[Piece, None, None]:
        text = BgzfText.index(stored.file) if stored.file and stored.is_gzip() else None
        if text is not None:
            yield from _bgzf_pieces(text, piece_bytes)
        elif stored.wants_restarts and stored.is_gzip() and inflating_threads(stored) == 1:
            yield from pieces_with_restarts(stored, piece_bytes, stored.wants_restarts)
        else:
            yield from decode_on_host(stored, piece_bytes)

    def find_records(
        self, data: np.ndarray, kind: Format, is_final: bool, most_lines: int | None = None
    ) -> RecordStarts:
        from sbf_dask.reads.parser import find_records  # Numba is slow to import

        if most_lines is not None and _line_feeds_in(data) > most_lines:
            raise TooManyLines
        return find_records(data, kind, is_final)

    def find_bam_records(self, data: np.ndarray) -> np.ndarray:
        from sbf_dask.reads import bam_parser, parser

        return bam_parser.find_records(parser.frozen(data))

    def spell_fastq(self, data: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        from sbf_dask.reads import bam_parser, parser

        return bam_parser.spell_fastq(parser.frozen(data), offsets)

    def fetch_files(self, files: Sequence[SmallFile]) -> None:
        """Each is read by the core that decodes it."""

    def load_files(
        self, files: Sequence[SmallFile], fetched: None, most_bytes: int
    ) -> Joined | None:
        return decode_files(files, most_bytes, self.join)


def _line_feeds_in(data: np.ndarray) -> int:
    starts = range(0, len(data), _COUNTED_BYTES)
    return sum(int(np.count_nonzero(data[at : at + _COUNTED_BYTES] == ord("\n"))) for at in starts)


def _bgzf_pieces(text: BgzfText, piece_bytes: int) -> Generator[Piece, None, None]:
    """Each piece is inflated on all cores."""
    for start in range(0, text.size, piece_bytes):
        part = text.slice(start, min(start + piece_bytes, text.size))
        restarts = {int(part.plain[0]) - start: RestartPoint(8 * int(part.stored[0]))}
        is_last = part.stop == text.size
        yield Piece(
            part.read(), text.file.size if is_last else int(part.stored[-1]), True, restarts
        )
