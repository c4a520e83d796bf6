"""Chunks of very short lines take fewer bytes, since memory goes on each line and record too."""

from itertools import pairwise

from sbf_dask.reads.chunk import Format
from sbf_dask.reads.windows import Window

# A line counts as at least this many bytes. Ordinary reads and wrapped FASTA have more.
_LINE_BYTES = {"fasta": 48, "fastq": 12}
_SAMPLE_BYTES = 4096
_MOST_SAMPLES = 16


def most_lines_in(size: int, kind: Format) -> int:
    return size // _LINE_BYTES[kind]


def chunk_bytes_for(window: Window, kind: Format, start: int, size: int) -> int:
    """How many bytes from `start` cost what `size` ordinary ones do, judged from even samples.

    Short lines that lie between two samples are too few to matter.
    """
    if size < _SAMPLE_BYTES // 2:
        return size
    count, span = min(size // (4 * _SAMPLE_BYTES) or 1, _MOST_SAMPLES), min(size, _SAMPLE_BYTES)
    bounds = [size * number // count for number in range(count + 1)]
    seen = window.samples([start + first for first in bounds[:-1]], span).tobytes()
    ends = range(span, len(seen) + 1, span)
    # NumPy would give up the GIL twice, and all chunks wait for this thread.
    line_bytes = [seen.count(b"\n", end - span, end) * _LINE_BYTES[kind] for end in ends]
    left = size
    for (first, last), counted in zip(pairwise(bounds), line_bytes, strict=False):
        cost = (last - first) * max(counted, span) // span
        if cost > left:
            return first + (last - first) * left // cost
        left -= cost
    return size
