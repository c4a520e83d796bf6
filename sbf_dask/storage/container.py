"""The envelope of every stored file: a header, a payload checked in blocks, and a footer.

Any process can write or read any part of the payload. docs/formats.md gives the layout.
"""

import json
import os
import shutil
import struct
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from xxhash import xxh3_64_intdigest, xxh3_128_hexdigest

from sbf_dask.errors import InputError, ResourceError, size_text, writing
from sbf_dask.reads.text import PIECE_BYTES, StoredFile
from sbf_dask.storage.atomic import Target, check_path, is_stream
from sbf_dask.threads import map_ahead

BLOCK_BYTES = 1 << 20
PAGE_BYTES = 4096

_PREAMBLE = struct.Struct("<8sIIQ")  # magic, version, payload offset, payload size
_CHECKSUM = struct.Struct("<Q")
_MAX_JSON_BYTES = 1 << 31
_MISTAKES = {
    b"\x89SBFflt": "it is a filter, which `build` makes",
    b"\x89SBFsai": "it is an index, which `index` makes",
    b"\x89SBFcol": "it is a collection, which `collect` makes and `profile` reads",
    b"\x1f\x8b": "check the order of the files, or decompress this one",
}


class Kind(NamedTuple):
    noun: str
    magic: bytes  # 8 bytes, starting with b"\x89SBF"
    version: int  # the one written, and the newest read


def _encode(fields: dict[str, Any]) -> bytes:
    return json.dumps(fields, sort_keys=True, separators=(",", ":")).encode()


def digest(fields: dict[str, Any]) -> str:
    return xxh3_128_hexdigest(_encode(fields))


def _sealed(data: bytes) -> bytes:
    return data + _CHECKSUM.pack(xxh3_64_intdigest(data))


def _block_count(payload_size: int) -> int:
    return -(-payload_size // BLOCK_BYTES)


@dataclass(frozen=True)
class Draft:
    """A file being written at `path`, which will be renamed to `name`."""

    name: str
    path: str
    payload_offset: int
    payload_size: int

    @classmethod
    def begin(
        cls, name: Target, path: str, kind: Kind, header: dict[str, Any], payload_size: int
    ) -> "Draft":
        text = _encode(header)
        offset = -(-(_PREAMBLE.size + len(text) + _CHECKSUM.size) // PAGE_BYTES) * PAGE_BYTES
        head = _PREAMBLE.pack(kind.magic, kind.version, offset, payload_size) + text
        free = shutil.disk_usage(path).free
        if free < offset + payload_size:
            raise ResourceError(
                f"{name}: the {kind.noun} needs {size_text(offset + payload_size)} of disk, "
                f"and {size_text(free)} is free"
            )
        with writing(name), open(path, "r+b") as file:
            file.write(_sealed(head.ljust(offset - _CHECKSUM.size)))
            file.truncate(offset + payload_size)
        return cls(os.fspath(name), path, offset, payload_size)

    def write(self, data: np.ndarray, offset: int) -> dict[int, int]:
        """Write uint8 `data` into the payload. Return the checksums of the blocks that it fills."""
        with writing(self.name), open(self.path, "r+b") as file:
            file.seek(self.payload_offset + offset)
            file.write(data.data)
        stop = offset + len(data)
        last = _block_count(stop) if stop == self.payload_size else stop // BLOCK_BYTES
        return {
            block: xxh3_64_intdigest(data[block * BLOCK_BYTES - offset :][:BLOCK_BYTES].data, block)
            for block in range(_block_count(offset), last)
        }

    def shortened(self, payload_size: int) -> "Draft":
        """For a writer that knew only a bound on the payload's size."""
        with writing(self.name), open(self.path, "r+b") as file:
            head = bytearray(file.read(self.payload_offset - _CHECKSUM.size))
            _PREAMBLE.pack_into(head, 0, *_PREAMBLE.unpack_from(head)[:-1], payload_size)
            file.seek(0)
            file.write(_sealed(bytes(head)))
            file.truncate(self.payload_offset + payload_size)
        return replace(self, payload_size=payload_size)

    def flush(self) -> None:
        """Make what this host has written durable."""
        with writing(self.name), open(self.path, "r+b") as file:
            os.fsync(file.fileno())

    def finish(self, checksums: dict[int, int], footer: dict[str, Any]) -> None:
        """Blocks that several writers share have no checksum yet, and are read back for one."""
        table = np.empty(_block_count(self.payload_size), "<u8")
        with writing(self.name), open(self.path, "r+b") as file:
            for block in range(len(table)):
                if block in checksums:
                    table[block] = checksums[block]
                else:
                    file.seek(self.payload_offset + block * BLOCK_BYTES)
                    table[block] = xxh3_64_intdigest(file.read(BLOCK_BYTES), block)
            file.seek(self.payload_offset + self.payload_size)
            file.write(_sealed(table.tobytes() + _encode(footer)))
        self.flush()


@dataclass(frozen=True)
class Container:
    """A stored file whose header and footer have been checked."""

    file: StoredFile
    version: int
    header: dict[str, Any]
    footer: dict[str, Any]
    payload_offset: int
    payload_size: int
    checksums: np.ndarray

    @classmethod
    def open(cls, path: Target, kind: Kind) -> "Container":
        check_path(path)
        if is_stream(path):
            raise InputError(f"{path}: the {kind.noun} must be a regular file, not a pipe")
        file = StoredFile.at(path)

        def read(start: int, stop: int) -> bytes:
            data = np.empty(stop - start, np.uint8)
            file.read_into(data, start)
            return data.tobytes()

        def unsealed(part: str, start: int, stop: int) -> bytes:
            if start + _CHECKSUM.size <= stop <= min(file.size, start + _MAX_JSON_BYTES):
                data = read(start, stop)
                if data == _sealed(data[: -_CHECKSUM.size]):
                    return data[: -_CHECKSUM.size]
            raise InputError(
                f"{path}: the {kind.noun}'s {part} is damaged, or the file is truncated "
                f"(it has {file.size} bytes); copy or build it again"
            )

        preamble = read(0, min(_PREAMBLE.size, file.size)).ljust(_PREAMBLE.size, b"\0")
        magic, version, offset, size = _PREAMBLE.unpack(preamble)
        if magic != kind.magic:
            found = (words for start, words in _MISTAKES.items() if magic.startswith(start))
            advice = next(found, "check the order of the files")
            raise InputError(f"{path}: not an sbf-dask {kind.noun}; {advice}")
        if version > kind.version:
            raise InputError(
                f"{path}: the {kind.noun} has format version {version}, and this release reads up "
                f"to {kind.version}; upgrade sbf-dask"
            )
        header = json.loads(unsealed("header", 0, offset)[_PREAMBLE.size :])
        tail = unsealed("checksum table", offset + size, file.size)
        checksums = np.frombuffer(tail, "<u8", _block_count(size))
        footer = json.loads(tail[checksums.nbytes :])
        return cls(file, version, header, footer, offset, size, checksums)

    @property
    def fingerprint(self) -> str:
        """Stands for the header and the payload, since every block is checked as it is read."""
        return digest({"header": self.header, "blocks": self.checksums.tolist()})

    def read_into(self, buffer: np.ndarray, offset: int) -> None:
        """Fill a uint8 array from the payload, checking every block that it touches."""
        start = offset - offset % BLOCK_BYTES
        stop = min(_block_count(offset + len(buffer)) * BLOCK_BYTES, self.payload_size)
        blocks = buffer if stop - start == len(buffer) else np.empty(stop - start, np.uint8)
        self.file.read_into(blocks, self.payload_offset + start)
        for at in range(0, len(blocks), BLOCK_BYTES):
            block = (start + at) // BLOCK_BYTES
            if (
                xxh3_64_intdigest(blocks[at : at + BLOCK_BYTES].data, block)
                != self.checksums[block]
            ):
                raise InputError(
                    f"{self.file.name}: damaged in the MiB from byte "
                    f"{self.payload_offset + start + at}; copy or build it again"
                )
        if blocks is not buffer:
            buffer[:] = blocks[offset - start :][: len(buffer)]

    def verify(self) -> None:
        def check(offset: int) -> None:
            self.read_into(np.empty(min(PIECE_BYTES, self.payload_size - offset), np.uint8), offset)

        for _ in map_ahead(check, range(0, self.payload_size, PIECE_BYTES), ahead=16):
            pass
