"""What has gone into a filter so far."""

import hashlib
import os
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import reduce
from operator import or_

import numpy as np

from sbf_dask import __version__
from sbf_dask.errors import SbfError
from sbf_dask.interrupts import check_interrupt
from sbf_dask.reads.inputs import FastxInput
from sbf_dask.reads.pipes import Pipe
from sbf_dask.reads.text import PIECE_BYTES, StoredFile
from sbf_dask.storage.provenance import Build, Provenance, SourceFile


class _PipeSum:
    def __init__(self, pipe: Pipe) -> None:
        self._digest, self._size = hashlib.sha256(), 0
        pipe.observer = self._add

    def _add(self, data: bytes) -> None:
        self._digest.update(data)
        self._size += len(data)

    def source_file(self) -> SourceFile:
        """The name of a pipe or a descriptor differs from run to run."""
        return SourceFile("-", self._digest.hexdigest(), self._size)


def _summable(source: FastxInput) -> StoredFile | _PipeSum:
    if source.pipe:
        return _PipeSum(source.pipe)
    return source.files[0]


class SourceChecksums:
    """Of one insert's files, none of them read yet. A thread takes them while the insert runs.

    SHA-256 is slower than a GPU's insert, so only a caller that wants the provenance waits for it.
    """

    def __init__(
        self, inputs: Sequence[FastxInput], excluded: Sequence[FastxInput], is_masked: bool
    ) -> None:
        self._inputs, self._excluded = ([*map(_summable, inputs)], [*map(_summable, excluded)])
        self._is_masked = is_masked
        self._sums: dict[StoredFile, str] = {}
        self._is_unwanted = False
        self._all_opened = threading.Event()
        self._done = threading.Event()
        self._thread = threading.Thread(target=self._read_all, name="sbf-dask-sums", daemon=True)

    def start(self) -> None:
        if self._thread.ident is None:
            self._thread.start()

    def cancel(self) -> None:
        self._is_unwanted = True

    def wait_until_opened(self) -> None:
        """After this, the files may be deleted."""
        _wait(self._all_opened)

    def provenance(self) -> Provenance:
        _wait(self._done)
        excluded = tuple(sorted(set(map(self._source_file, self._excluded))))
        build = Build(__version__, self._is_masked, excluded)
        return Provenance(frozenset((self._source_file(each), build) for each in self._inputs))

    def _source_file(self, source: StoredFile | _PipeSum) -> SourceFile:
        if isinstance(source, _PipeSum):
            return source.source_file()
        return SourceFile(os.path.basename(source.name), self._sums.get(source, ""), source.size)

    def _read_all(self) -> None:
        distinct = {
            each for each in (*self._inputs, *self._excluded) if isinstance(each, StoredFile)
        }
        files = sorted(distinct, key=lambda file: file.size)
        try:
            for file in files:
                with suppress(SbfError, OSError):  # the insert reports a file that it cannot read
                    self._read(file, is_last=file is files[-1])
        finally:
            self._all_opened.set()
            self._done.set()

    def _read(self, file: StoredFile, is_last: bool) -> None:
        digest, piece = hashlib.sha256(), np.empty(min(file.size, PIECE_BYTES), np.uint8).data
        with file.open() as raw:
            before = os.fstat(raw.fileno()).st_mtime_ns
            if is_last:
                self._all_opened.set()
            while not self._is_unwanted and (size := raw.readinto(piece)):
                digest.update(piece[:size])
            if raw.tell() == file.size and os.fstat(raw.fileno()).st_mtime_ns == before:
                self._sums[file] = digest.hexdigest()


def _wait(event: threading.Event) -> None:
    while not event.wait(0.1):
        check_interrupt()


@dataclass
class History:
    settled: Provenance = field(default_factory=Provenance)
    inserts: list[SourceChecksums] = field(default_factory=list)
    has_unlisted: bool = False  # k-mers from memory, or from a step that failed midway

    @contextmanager
    def inserting(self, checksums: SourceChecksums) -> Iterator[None]:
        checksums.start()
        try:
            yield
            checksums.wait_until_opened()
        except BaseException:
            checksums.cancel()
            self.has_unlisted = True
            raise
        self.inserts.append(checksums)

    @contextmanager
    def uniting(self, other: Provenance) -> Iterator[None]:
        try:
            yield
        except BaseException:
            self.has_unlisted = True
            raise
        self.settled |= other

    def provenance(self) -> Provenance:
        whole = reduce(or_, (each.provenance() for each in self.inserts), self.settled)
        return replace(whole, is_complete=False) if self.has_unlisted else whole
