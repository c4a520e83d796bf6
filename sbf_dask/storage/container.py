"""The envelope of every stored file: a header, a payload checked in blocks, and a footer.

Any process can read or write a part of the payload. docs/formats.md gives the layout.
"""

import json
import os
import struct
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from xxhash import xxh3_64_intdigest, xxh3_128_hexdigest

from sbf_dask.errors import InputError, writing
from sbf_dask.reads.opening import file_at
from sbf_dask.reads.text import PIECE_BYTES, StoredFile
from sbf_dask.storage.atomic import Target, check_path, is_stream
from sbf_dask.storage.parts import BLOCK_BYTES, BlockSums, Payload, WrittenPart
from sbf_dask.system.limits import require_disk
from sbf_dask.system.threads import map_ahead

PAGE_BYTES = 4096

_PREAMBLE = struct.Struct("<8sIIQ")  # magic, version, payload offset, payload size
_CHECKSUM = struct.Struct("<Q")
_MAX_JSON_BYTES = 1 << 31
_COMMANDS = {"filter": "build", "index": "index", "collection": "collect"}
_UNBUILT = "check the order of the files; or, if it is a reference, run `{command}` on it first"
_MISTAKES = {
    b"\x89SBFflt": "it is a filter, which `build` makes",
    b"\x89SBFsai": "it is an index, which `index` makes",
    b"\x89SBFcol": "it is a collection, which `collect` makes and `profile` reads",
    b">": _UNBUILT,
    b"\x1f\x8b": f"{_UNBUILT}; or decompress it, if it was compressed after that",
}


class Kind(NamedTuple):
    noun: str
    magic: bytes  # 8 bytes, starting with b"\x89SBF"
    version: int  # the one written, and the newest read


def _encode(fields: Mapping[str, object]) -> bytes:
    return json.dumps(fields, sort_keys=True, separators=(",", ":")).encode()


def digest(fields: Mapping[str, object]) -> str:
    return xxh3_128_hexdigest(_encode(fields))


def _sealed(data: bytes) -> bytes:
    return data + _CHECKSUM.pack(xxh3_64_intdigest(data))


def _block_count(payload_size: int) -> int:
    return -(-payload_size // BLOCK_BYTES)


@dataclass
class Draft:
    """A file that this process has begun. Every byte of the payload must be given to it once."""

    payload: Payload
    payload_size: int
    _sums: BlockSums = field(default_factory=BlockSums)

    @classmethod
    def begin(
        cls, name: Target, path: str, kind: Kind, header: Mapping[str, object], payload_size: int
    ) -> "Draft":
        text = _encode(header)
        offset = -(-(_PREAMBLE.size + len(text) + _CHECKSUM.size) // PAGE_BYTES) * PAGE_BYTES
        head = _PREAMBLE.pack(kind.magic, kind.version, offset, payload_size) + text
        require_disk(name, kind.noun, offset + payload_size)
        with writing(name), open(path, "r+b") as file:
            file.write(_sealed(head.ljust(offset - _CHECKSUM.size)))
            file.truncate(offset + payload_size)
        return cls(Payload(os.fspath(name), path, offset), payload_size)

    def write(self, data: np.ndarray, offset: int) -> None:
        """Write uint8 `data` into the payload. Any thread may."""
        self.payload.write(data, offset)
        self._sums.add(data, offset)

    def take(self, part: WrittenPart) -> None:
        """Complete what a `PartWriter` has written."""
        self._sums.checksums.update(part.checksums)
        for offset, data in part.unsummed:
            self._sums.add(data, offset)
        for offset, data in part.unwritten:
            self.write(data, offset)

    def set_size(self, payload_size: int) -> None:
        """For a writer that did not know the payload's size at first."""
        payload, self.payload_size = self.payload, payload_size
        with writing(payload.name), open(payload.path, "r+b") as file:
            head = bytearray(file.read(payload.offset - _CHECKSUM.size))
            _PREAMBLE.pack_into(head, 0, *_PREAMBLE.unpack_from(head)[:-1], payload_size)
            file.seek(0)
            file.write(_sealed(bytes(head)))
            file.truncate(payload.offset + payload_size)

    def finish(self, footer: Mapping[str, object]) -> None:
        blocks, sums = range(_block_count(self.payload_size)), self._sums
        if self.payload_size % BLOCK_BYTES:
            sums.complete(*divmod(self.payload_size, BLOCK_BYTES))
        if sums.fragments or sums.checksums.keys() != set(blocks):
            raise RuntimeError(f"{self.payload.name}: a part was written twice, or not at all")
        table = np.array([sums.checksums[block] for block in blocks], "<u8")
        tail = _sealed(table.tobytes() + _encode(footer))
        self.payload.write(np.frombuffer(tail, np.uint8), self.payload_size)
        self.payload.flush()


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
        file = file_at(path)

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
            advice = advice.format(command=_COMMANDS[kind.noun])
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
