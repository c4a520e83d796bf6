"""An output's compression, which its name picks."""

import bz2
import lzma
import os
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

from isal import isal_zlib

from sbf_dask.errors import writing
from sbf_dask.storage.atomic import AtomicOutputs, Target

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

# Each call gives a whole gzip member, zstd frame or stream, and these formats all concatenate.
_COMPRESSORS: dict[str, Callable[[Any], bytes]] = {
    ".gz": partial(isal_zlib.compress, level=1, wbits=31),
    ".zst": partial(zstd.compress, options={zstd.CompressionParameter.checksum_flag: 1}),
    ".bz2": bz2.compress,
    ".xz": partial(lzma.compress, preset=1),
}


def compression_of(target: Target) -> str | None:
    """The ending of an output's name, if that asks for compression."""
    ending = os.path.splitext(target)[1].lower()
    return ending if ending in _COMPRESSORS else None


def compress(data: Any, compression: str | None) -> Any:
    return _COMPRESSORS[compression](data) if compression else data


def write_text(outputs: AtomicOutputs, target: Target, text: str) -> None:
    with writing(target):
        data = text.encode(errors="backslashreplace")
        outputs.open(target).write(compress(data, compression_of(target)))
