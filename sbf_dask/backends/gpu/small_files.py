"""Many small files to one text on the device. Joined, gzip files are one stream of members."""

from collections.abc import Sequence
from contextlib import suppress
from itertools import accumulate

import numpy as np

from sbf_dask.backends.base import Array
from sbf_dask.backends.gpu import transfers
from sbf_dask.backends.gpu.buffers import byte_buffer, join
from sbf_dask.backends.gpu.inflater import Place, Refused, inflate_batch
from sbf_dask.reads.small_files import Joined, SmallFile, decode_files, joined_reader, memory_reader
from sbf_dask.reads.text import BgzfText, FileText, Reader

_UPLOAD_BYTES = 4 << 20


def fetch_files(files: Sequence[SmallFile]) -> Array | None:
    """Their bytes as they are stored, if all are plain or all are gzip."""
    if any(each.stated_bytes is None for each in files) or len(_plainness(files)) > 1:
        return None
    return _filled([each.file.read_into for each in files], [each.file.size for each in files])


def load_files(files: Sequence[SmallFile], fetched: Array | None, most_bytes: int) -> Joined | None:
    sizes = [each.stated_bytes or 0 for each in files]
    if fetched is not None and sum(sizes) <= most_bytes:
        if all(_plainness(files)):
            return Joined(fetched, sizes)
        with suppress(Refused):
            return Joined(_inflated(files, fetched, sum(sizes)), sizes)
    return decode_files(files, most_bytes, _uploaded)


def _plainness(files: Sequence[SmallFile]) -> set[bool]:
    return {isinstance(each.text, FileText) for each in files if each.file.size}


def _inflated(files: Sequence[SmallFile], stored: Array, size: int) -> Array:
    """No file gives less than it states. So if the sum is right, each one's size is."""
    starts = accumulate((each.file.size for each in files), initial=0)
    blocks = [
        start + each.text.stored[:-1]
        for each, start in zip(files, starts, strict=False)
        if isinstance(each.text, BgzfText)
    ]
    members = np.concatenate(blocks) if len(blocks) == len(files) else None
    done = inflate_batch(stored, Place(), size, members)
    if not done or (len(done.text), done.used_bytes + done.place.bit // 8) != (size, len(stored)):
        raise Refused
    return join([done.text])


def _uploaded(parts: list[np.ndarray]) -> Array:
    return _filled([*map(memory_reader, parts)], [*map(len, parts)])


def _filled(readers: Sequence[Reader], sizes: Sequence[int]) -> Array:
    data = byte_buffer(sum(sizes))
    transfers.fill(data, joined_reader(readers, sizes), _UPLOAD_BYTES)
    return data
