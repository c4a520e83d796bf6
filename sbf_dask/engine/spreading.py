"""Sharing one sample's pairs or lanes among several devices, after a pass that counts records."""

from contextlib import closing

from sbf_dask.engine.base import Engine
from sbf_dask.engine.run import Context, Done
from sbf_dask.reads.chunk import Chunk
from sbf_dask.reads.inputs import Access, Input
from sbf_dask.reads.mate_ranges import MarkedFile, Marks, MateRanges
from sbf_dask.reads.mates import MatedInput


def _mark(context: Context, chunk: Chunk) -> Done:
    return Done((chunk, Marks.of(chunk, context.backend)))


def spread(engine: Engine, sample: Input) -> Input:
    """The same records, for all of the engine's devices to read if they can.

    A sample with any fault stays as it is: the one device that reads it then words the error.
    """
    if not isinstance(sample, MatedInput) or engine.devices == 1:
        return sample
    sources, cutting = [source for lane in sample.lanes for source in lane], engine.cutting()
    sizes = [source.text.size for source in sources if source.text is not None]
    can_be_shared = all(source.access is Access.RANDOM and not source.header for source in sources)
    if not can_be_shared or sum(sizes) <= cutting.chunk_bytes * len(sample.lanes):
        return sample

    first_chunks: dict[int, Chunk] = {}
    parts: list[list[Marks]] = [[] for _ in sources]
    with closing(engine.map(_mark, sources, cutting)) as events:
        for event in events:
            if event.error or (event.result and event.result.value[1] is None):
                return sample
            if event.result:
                first_chunks.setdefault(event.input, event.result.value[0])
                parts[event.input].append(event.result.value[1])

    files = (
        MarkedFile(source, first_chunks[index], Marks.joined(parts[index], sizes[index]))
        for index, source in enumerate(sources)
    )
    lanes = tuple(tuple(next(files) for _ in lane) for lane in sample.lanes)
    counts = [{int(each.marks.records[-1]) for each in lane} for lane in lanes]
    formats = {each.first_chunk.format for lane in lanes for each in lane if each.marks.records[-1]}
    is_uneven = any(len(each) > 1 or min(each) % (1 + sample.interleaved) for each in counts)
    return sample if is_uneven or len(formats) > 1 else MateRanges(lanes, sample.interleaved)
