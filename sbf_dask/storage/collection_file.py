"""The collection file: a container whose payload is the entries, in order."""

import os
from base64 import b64decode, b64encode
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from sbf_dask.config import SHARD_BYTES, Config, whole_number
from sbf_dask.errors import InputError, UsageError
from sbf_dask.storage.atomic import Target
from sbf_dask.storage.container import Container, Kind
from sbf_dask.storage.provenance import Provenance

COLLECTION = Kind("collection", b"\x89SBFcol\n", version=1)
MAX_REFERENCES = 65535
ENTRY_BYTES = 16

_LONGEST_MINIMIZER, _LONGEST_FLANK = 21, 10  # that an entry has bits for


def is_collection(path: Target) -> bool:
    with suppress(OSError, ValueError):
        if os.path.isfile(path):
            with open(path, "rb") as file:
                return file.read(len(COLLECTION.magic)) == COLLECTION.magic
    return False


def collection_config(k: int | None = None, m: int | None = None) -> Config:
    """An odd m-mer is never its own reverse complement, so its flanks have one orientation."""
    k = whole_number("k", 31 if k is None else k, 15, 31, " for a collection")
    m = Config(k).m | 1 if m is None else m
    if not whole_number("m", m, k - _LONGEST_FLANK, min(k, _LONGEST_MINIMIZER)) % 2:
        raise UsageError(f"m is {m}; use an odd number for a collection")
    return Config(k, m=m)


def grid_of(spans: np.ndarray) -> np.ndarray:
    """Each reference's first point and the bases between its points, and a row for the end."""
    strides = np.maximum(np.clip(spans // 128, 11, 64), -(-spans // 4096))
    firsts = np.concatenate([[0], np.cumsum(-(-spans // strides))])
    return np.column_stack([firsts, np.append(strides, 1)]).astype(np.int32)


@dataclass(frozen=True, eq=False)
class References:
    """A reference's span is its length and one more for each record: what positions count in."""

    names: tuple[str, ...]
    lengths: np.ndarray
    spans: np.ndarray
    entries: np.ndarray  # how many each has
    usable: np.ndarray  # by point: its k-mer is stored, and not as a later copy of another

    @cached_property
    def grid(self) -> np.ndarray:
        return grid_of(self.spans)

    def to_dict(self) -> dict[str, Any]:
        return {
            "names": self.names,
            "lengths": self.lengths.tolist(),
            "spans": self.spans.tolist(),
            "entries": self.entries.tolist(),
            "usable_points": b64encode(np.packbits(self.usable, bitorder="little").data).decode(),
        }

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> "References":
        columns = (np.array(fields[name], np.int64) for name in ("lengths", "spans", "entries"))
        lengths, spans, entries = columns
        bits = np.frombuffer(b64decode(fields["usable_points"]), np.uint8)
        usable = np.unpackbits(bits, count=int(grid_of(spans)[-1, 0]), bitorder="little")
        return cls(tuple(fields["names"]), lengths, spans, entries, usable.view(np.bool_))


@dataclass(frozen=True)
class CollectionFile:
    container: Container
    config: Config
    references: References
    provenance: Provenance

    @classmethod
    def open(cls, path: Target) -> "CollectionFile":
        """Reads the header and the footer; entries are checked as they are loaded."""
        container = Container.open(path, COLLECTION)
        try:
            config = collection_config(container.header["k"], container.header["m"])
            references = References.from_dict(container.footer["references"])
            provenance = Provenance.from_dict(container.footer["provenance"])
        except (LookupError, TypeError, ValueError, UsageError) as error:
            raise InputError(
                f"{path}: the collection's description is not valid: {error}"
            ) from None
        if container.payload_size % SHARD_BYTES:
            raise InputError(f"{path}: the collection's size is not valid")
        return cls(container, config, references, provenance)

    @property
    def shards(self) -> int:
        """Workers divide a collection as they do a filter, in units of two entries."""
        return self.container.payload_size // SHARD_BYTES
