"""The text of many small files, as one stretch."""

import threading
from bisect import bisect_right
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from itertools import accumulate
from typing import Any, Literal, NamedTuple

import numpy as np

from sbf_dask.reads.streams import Stored, decode_on_host
from sbf_dask.reads.text import PIECE_BYTES, Reader, StoredFile
from sbf_dask.threads import core_count, parallel_map

Form = Literal["plain", "gzip", "bgzf", "other"]


class SmallFile(NamedTuple):
    file: StoredFile
    form: Form


class Joined(NamedTuple):
    data: Any
    sizes: list[int]  # of each file's text
    is_host_decoded: bool = False


def joined_reader(readers: Sequence[Reader], sizes: Iterable[int]) -> Reader:
    starts = [0, *accumulate(sizes)]

    def read(buffer: np.ndarray, offset: int) -> None:
        while len(buffer):
            index = bisect_right(starts, offset) - 1
            part = buffer[: starts[index + 1] - offset]
            readers[index](part, offset - starts[index])
            buffer, offset = buffer[len(part) :], offset + len(part)

    return read


def decode_files(
    files: Sequence[SmallFile], most_bytes: int, join: Callable[[list[np.ndarray]], Any]
) -> Joined | None:
    """On the host, a file on each core. None if their text is over `most_bytes`."""
    lock, total = threading.Lock(), 0

    def decode(file: StoredFile) -> list[np.ndarray]:
        nonlocal total
        parts = []
        with file.open() as raw:
            stored = Stored(file.name, raw, file, streams=core_count())
            with closing(decode_on_host(stored, min(PIECE_BYTES, most_bytes))) as pieces:
                while total <= most_bytes and (piece := next(pieces, None)):
                    parts.append(piece.data)
                    with lock:
                        total += len(piece.data)
        return parts

    texts = parallel_map(decode, [each.file for each in files])
    if total > most_bytes:
        return None
    is_compressed = any(each.form != "plain" for each in files)
    sizes = [sum(map(len, parts)) for parts in texts]
    return Joined(join([part for parts in texts for part in parts]), sizes, is_compressed)
