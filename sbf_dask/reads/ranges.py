"""A chunk of a sample as its place in the files, so that another worker can read it for itself.

A sample has one reader, which cuts all its chunks and so knows every record's number. To give a
chunk away it sends this range, and no text.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from sbf_dask.reads.backend import ReadBackend
from sbf_dask.reads.bundles import bundle_again
from sbf_dask.reads.chunk import BamRecords, Chunk
from sbf_dask.reads.inputs import FastxInput


@dataclass(frozen=True)
class TextRange:
    """The chunk of one file. Its `text` reads the file, and holds stored records if that is BAM."""

    chunk: Chunk

    def load(self, backend: ReadBackend) -> Chunk:
        data, bam = backend.load(self.chunk.text), self.chunk.bam
        if bam is None:
            return replace(self.chunk, text=backend.hold(data))
        text = backend.hold(backend.spell_fastq(data, backend.find_bam_records(data)))
        return replace(self.chunk, text=text, bam=BamRecords(bam.header, backend.hold(data)))


@dataclass(frozen=True)
class BundleRange:
    """The chunk of several small files."""

    sources: tuple[FastxInput, ...]
    most_bytes: int

    def load(self, backend: ReadBackend) -> Chunk:
        return bundle_again(self.sources, backend, self.most_bytes)


Range = TextRange | BundleRange


def range_of(chunk: Chunk, sources: Mapping[str, FastxInput]) -> Range | None:
    """Return None if only the sample's reader can come by the chunk. `sources` are by name."""
    if chunk.parts:
        headers = [header.size for part in chunk.parts if (header := sources[part.file].header)]
        most_bytes = chunk.size + sum(headers) + (chunk.bam.data.size if chunk.bam else 0)
        return BundleRange(tuple(sources[part.file] for part in chunk.parts), most_bytes)
    if chunk.in_file is None or chunk.added:
        return None
    bam = chunk.bam and chunk.bam._replace(data=chunk.in_file)
    return TextRange(replace(chunk, text=chunk.in_file, bam=bam, line_starts=None))
