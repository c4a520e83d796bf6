"""The driver's side of a screen: it only puts finished bytes in their files, in order."""

import logging
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from sbf_dask.bloom.reports import protein_message
from sbf_dask.errors import writing
from sbf_dask.reads.codecs import compress, ending
from sbf_dask.screening.job import Screened
from sbf_dask.screening.selection import Encoded
from sbf_dask.screening.summary import ScreenSummary
from sbf_dask.storage.atomic import AtomicOutputs, Target
from sbf_dask.storage.compression import compression_of

logger = logging.getLogger(__name__)


class _ReadFile:
    def __init__(self, outputs: AtomicOutputs, target: Target) -> None:
        self._target = target
        self._file = outputs.open(target)
        self._is_unterminated = False
        self.size = 0

    def add(self, encoded: Encoded) -> None:
        if not encoded.pieces:
            return
        if self._is_unterminated:  # a lane had no final line feed, and another lane follows
            self._write([compress(b"\n", compression_of(self._target))])
        self._write(encoded.pieces)
        self._is_unterminated = encoded.is_unterminated

    def finish(self) -> None:
        self._write([ending(compression_of(self._target))])

    def _write(self, pieces: list[Any]) -> None:
        with writing(self._target):
            self.size += sum(map(self._file.write, pieces))
            self._file.flush()


class SampleWriter:
    """Takes one sample's chunks in order. `targets` are in the order of `Screened.encoded`."""

    def __init__(
        self, outputs: AtomicOutputs, targets: Sequence[Target], empty: ScreenSummary
    ) -> None:
        self.summary = empty
        self._files = [_ReadFile(outputs, target) for target in targets]

    def add(self, screened: Screened) -> None:
        if screened.protein_file:
            logger.warning(protein_message(screened.protein_file))
        self.summary += screened.summary
        if sum(bool(encoded.pieces) for encoded in screened.encoded) > 1:
            # One core cannot write as fast as a GPU deflates.
            with ThreadPoolExecutor(len(self._files)) as threads:
                list(threads.map(_ReadFile.add, self._files, screened.encoded))
        else:
            for file, encoded in zip(self._files, screened.encoded, strict=True):
                file.add(encoded)

    def finish(self) -> list[int]:
        """Returns the size of each file."""
        for file in self._files:
            file.finish()
        return [file.size for file in self._files]
