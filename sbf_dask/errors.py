"""Every expected failure, with the exit status that the command line gives it."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike

from humanize import naturalsize


class SbfError(Exception):
    """Base class of the errors that sbf-dask raises on purpose."""

    exit_status = 1


class InputError(SbfError):
    """An input file is missing, damaged or not what the operation needs."""


class ParseError(InputError):
    """Malformed FASTA or FASTQ. `record` and `line` count from 1 in the decompressed file."""

    def __init__(self, file: str, record: int, line: int, problem: str) -> None:
        super().__init__(file, record, line, problem)
        self.file = file
        self.record = record
        self.line = line
        self.problem = problem

    def __str__(self) -> str:
        return f"{self.file}: record {self.record}, line {self.line}: {self.problem}"


class UsageError(SbfError, ValueError):
    """An argument or option is wrong. Raised before any work starts."""

    exit_status = 2


class ResourceError(SbfError):
    """There is not enough memory or disk, or there is no GPU or worker."""

    exit_status = 3


class WorkerLostError(ResourceError):
    """A worker died or hung, and what it held could not be restored."""


def size_text(size_bytes: float) -> str:
    """A size as messages spell it: `1.5 GiB`."""
    return naturalsize(size_bytes, binary=True)


@contextmanager
def reading(path: str | PathLike[str]) -> Iterator[None]:
    """Turn the operating system's failure to read `path` into an `InputError`."""
    try:
        yield
    except OSError as error:
        raise InputError(f"{path}: cannot read it: {error.strerror or error}") from error


@contextmanager
def writing(path: str | PathLike[str]) -> Iterator[None]:
    """Turn a failure to write `path` into a `UsageError` (a bad path) or a `ResourceError`."""
    bad_path = (errno.ENOENT, errno.EACCES, errno.EISDIR, errno.ENOTDIR, errno.EROFS)
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        kind = UsageError if error.errno in bad_path else ResourceError
        raise kind(f"{path}: cannot write it: {error.strerror or error}") from error
