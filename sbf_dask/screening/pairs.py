"""Checking that records which are taken as mates have the names of mates."""

from collections.abc import Sequence
from contextlib import closing, suppress

import numpy as np

from sbf_dask.backends import select_backend
from sbf_dask.backends.interface import Backend
from sbf_dask.errors import InputError
from sbf_dask.reads.chunk import Chunk, Records
from sbf_dask.reads.chunker import Cutting
from sbf_dask.reads.inputs import FastxInput
from sbf_dask.reads.mates import MatedInput
from sbf_dask.reads.sniffing import quoted_id

_GLANCE_BYTES = 1 << 17


def check_mates(backend: Backend, chunks: Sequence[Chunk], sides: Sequence[Records]) -> None:
    """Two chunks of a `MatedInput`, or an interleaved one, parsed with their ids."""
    step, first, second = 3 - len(sides), sides[0].ids, sides[-1].ids
    assert first and second and chunks[0].origin
    pair = backend.check_mates(first, second, step)
    if pair is None:
        return
    number, names = chunks[0].origin[0] + pair * step + 1, []
    for (data, offsets), row in ((first, pair * step), (second, pair * step + step - 1)):
        start, stop = backend.download(offsets[row : row + 2]).tolist()
        names.append(quoted_id(backend.download(data[start:stop]).tobytes()))
    if step == 2:
        raise InputError(
            f"{chunks[0].file}: record {number} ({names[0]}) and record {number + 1} ({names[1]}) "
            "are not mates; check that the file is interleaved"
        )
    raise InputError(
        f"{chunks[0].file} and {chunks[1].file}: record {number} is {names[0]} in the first and "
        f"{names[1]} in the second; mates need the same names in the same order, so check that "
        "the files belong together"
    )


def begin_as_mates(one: FastxInput, other: FastxInput) -> bool:
    """Whether two files' first records have the names of mates, and are not the same reads."""
    backend = select_backend("cpu")
    pairs = MatedInput(((one, other),)).chunks(Cutting(_GLANCE_BYTES, _GLANCE_BYTES))
    with closing(pairs), suppress(InputError, StopIteration):
        chunks = next(pairs)
        sides = [backend.parse(chunk, 1, with_ids=True) for chunk in chunks]
        check_mates(backend, chunks, sides)
        return not np.array_equal(sides[0].letters, sides[1].letters)
    return False
