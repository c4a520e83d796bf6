"""The index file: a container whose payload is the layout's tables, the text and the suffix array.

docs/locate.md gives the format.
"""

import mmap
from dataclasses import asdict, dataclass, fields
from functools import cached_property

import numpy as np

from sbf_dask.errors import InputError
from sbf_dask.exact import dna
from sbf_dask.exact.reference import Layout
from sbf_dask.exact.text import PADDING_WORDS, PackedText, word_count
from sbf_dask.storage.atomic import Target
from sbf_dask.storage.container import Container, Kind

INDEX = Kind("index", b"\x89SBFsai\n", version=1)
ALIGNMENT = 64


@dataclass(frozen=True)
class Section:
    offset: int  # in the payload
    dtype: np.dtype
    count: int

    @property
    def end(self) -> int:
        return self.offset + self.count * self.dtype.itemsize


@dataclass(frozen=True)
class Shape:
    """The header. Where everything is in the payload follows from it."""

    records: int
    segments: int
    name_bytes: int
    bases: int
    position_bytes: int

    @classmethod
    def of(cls, layout: Layout, position_bytes: int) -> "Shape":
        counts = len(layout.record_lengths), len(layout.segment_records), len(layout.name_bytes)
        return cls(*counts, layout.bases, position_bytes)

    @property
    def header(self) -> dict[str, int]:
        return asdict(self)

    @property
    def text_length(self) -> int:
        return self.bases + self.segments

    @cached_property
    def sections(self) -> dict[str, Section]:
        contents = {
            "segment_starts": ("<i8", self.segments + 1),
            "segment_records": ("<i8", self.segments),
            "segment_offsets": ("<i8", self.segments),
            "record_lengths": ("<i8", self.records),
            "name_offsets": ("<i8", self.records + 1),
            "name_bytes": ("u1", self.name_bytes),
            "text": ("<u8", word_count(self.text_length, dna.SYMBOL_BITS) + PADDING_WORDS),
            "suffixes": (f"<u{self.position_bytes}", self.bases),
        }
        sections, end = {}, 0
        for name, (dtype, count) in contents.items():
            sections[name] = Section(-(-end // ALIGNMENT) * ALIGNMENT, np.dtype(dtype), count)
            end = sections[name].end
        return sections

    @property
    def payload_size(self) -> int:
        return self.sections["suffixes"].end


@dataclass(frozen=True)
class IndexFile:
    """An index whose header has been checked. It can be sent to any process that sees the file."""

    container: Container
    shape: Shape

    @classmethod
    def open(cls, path: Target) -> "IndexFile":
        container = Container.open(path, INDEX)
        values = [container.header.get(field.name) for field in fields(Shape)]
        if all(type(value) is int and value >= 0 for value in values) and values[-1] in (4, 8):
            shape = Shape(*values)  # type: ignore[arg-type]
            if shape.payload_size == container.payload_size:
                return cls(container, shape)
        raise InputError(f"{path}: the index's header does not match its size; build it again")

    def read(self, section: str, start: int = 0, stop: int | None = None) -> np.ndarray:
        """A checked copy of some items of a section."""
        place = self.shape.sections[section]
        items = np.empty(len(range(place.count)[start:stop]), place.dtype)
        self.container.read_into(items.view(np.uint8), place.offset + start * items.itemsize)
        return items

    def layout(self) -> Layout:
        return Layout(*(self.read(field.name) for field in fields(Layout)))

    def mapped(self, section: str) -> np.ndarray:
        """A section in the page cache, which processes share. `container.verify` checks it."""
        place = self.shape.sections[section]
        with self.container.file.open() as file:
            pages = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        offset = self.container.payload_offset + place.offset
        return np.frombuffer(pages, place.dtype, place.count, offset)

    def text(self) -> PackedText:
        return PackedText(self.mapped("text"), self.shape.text_length, dna.SYMBOL_BITS)
