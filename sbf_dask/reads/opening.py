"""From a path or a URL to the file behind it."""

import io
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

from sbf_dask.errors import reading
from sbf_dask.reads.text import StoredFile
from sbf_dask.urls import is_url


def file_at(path: str | os.PathLike[str]) -> StoredFile:
    if is_url(path):
        from sbf_dask.reads.remote import RemoteFile  # fsspec is slow to import

        return RemoteFile.of(os.fspath(path))
    with reading(path):
        status = os.stat(path)
        if stat.S_ISREG(status.st_mode):
            with io.FileIO(path) as file:  # on NFS, only opening gives a fresh answer
                status = os.fstat(file.fileno())
    return StoredFile(os.fspath(path), os.path.realpath(path), status.st_size, status.st_mtime_ns)


@contextmanager
def opened(path: str | os.PathLike[str]) -> Iterator[IO[bytes]]:
    """A file, a pipe or a URL, to be read from its start."""
    with reading(path), file_at(path).held_open() if is_url(path) else open(path, "rb") as file:
        yield file
