"""What reading asks of a back end."""

from collections.abc import Generator, Sequence
from contextlib import AbstractContextManager
from types import ModuleType
from typing import Protocol

import numpy as np

from sbf_dask.reads.chunk import Array, Format, RecordStarts
from sbf_dask.reads.small_files import Joined, SmallFile
from sbf_dask.reads.streams import Piece, RawInput
from sbf_dask.reads.text import Text


class Device(Protocol):
    """Streams and memory."""

    xp: ModuleType  # numpy or cupy

    def slot(self, role: str = "job") -> AbstractContextManager[None]:
        """A stream and staging memory for this thread. Its work is complete on exit.

        All but `decode` run within one. Slots of one `role` reuse each other's memory. An array
        from another slot must be kept until this one's work on it is complete.
        """

    def upload(self, array: np.ndarray) -> Array: ...

    def download(self, array: Array) -> np.ndarray: ...

    def hold(self, data: Array) -> Text:
        """The start of what `load` or `join` gave, as a text that `load` gives back at no cost."""

    def join(self, parts: Sequence[Array]) -> Array: ...

    def join_ranges(self, data: Array, starts: np.ndarray, sizes: np.ndarray) -> Array:
        """As `join` of those slices, of which there may be many."""


class Decoder(Protocol):
    """From files as they are stored to text on the device."""

    def load(self, text: Text, prefix: bytes = b"") -> Array:
        """The prefix and the text, decompressed. The memory may be shared: do not write to it."""

    def decode(self, stored: RawInput, piece_bytes: int) -> Generator[Piece, None, None]:
        """A whole input decompressed, in pieces of about `piece_bytes` or less."""

    def fetch_files(self, files: Sequence[SmallFile]) -> Array | None:
        """What `load_files` needs of them, if this back end gains by having it beforehand."""

    def load_files(
        self, files: Sequence[SmallFile], fetched: Array | None, most_bytes: int
    ) -> Joined | None:
        """Their texts, one after another. None if that is over `most_bytes`."""


class RecordFinder(Protocol):
    """Where the records of a text begin."""

    def find_records(
        self, data: Array, kind: Format, is_final: bool, most_lines: int | None = None
    ) -> RecordStarts:
        """The same on every back end. Unless `is_final`, a record that may go on is left out.

        With more line feeds than `most_lines`, it raises `TooManyLines` and takes no memory.
        """

    def find_bam_records(self, data: Array) -> Array:
        """Where each starts, and the last one stops: at one that is cut short, or not valid."""

    def spell_fastq(self, data: Array, offsets: Array) -> Array:
        """Those BAM records, as a text that `hold` takes."""


class ReadBackend(Device, Decoder, RecordFinder, Protocol):
    """All that cutting an input into chunks needs."""
