"""A TSV report's lines, made by the device that has the counts. `report_schema` has their order."""

from collections.abc import Sequence

from sbf_dask.backends.base import COUNTS, PLAIN_COUNTS, Array
from sbf_dask.backends.interface import Backend
from sbf_dask.backends.lines import Fields, Lines
from sbf_dask.reads.chunk import Chunk, Records

_AS_SPACES = bytes.maketrans(b"\t\r\n", b"   ")


def report_lines(
    backend: Backend,
    chunks: Sequence[Chunk],
    sides: Sequence[Records],
    counts: Array,
    calls: Sequence[Array],
    with_file: bool,
    stay: bool = False,
) -> Lines | None:
    """`calls` are the record's, and then each filter's that has a column. None: use the host."""
    if chunks[0].parts:  # each row has a file and a numbering of its own
        return None
    names = [chunk.file.encode(errors="surrogateescape") for chunk in chunks if with_file]
    fields = Fields(
        [records.ids for records in sides if records.ids],
        [*counts[: len(PLAIN_COUNTS)], *calls, counts[COUNTS.index("evidence")]],
        [name.decode(errors="backslashreplace").encode().translate(_AS_SPACES) for name in names],
        name_column=len(PLAIN_COUNTS) + 1,
        stay=stay,
    )
    # The lines of tiny records can be many times their text, and no memory is planned for that.
    return backend.format_lines(fields, 2 * sum(chunk.size for chunk in chunks) + (1 << 12))
