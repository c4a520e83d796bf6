"""From an input as it is stored to its text on the device."""

from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import AbstractContextManager, closing, suppress
from dataclasses import replace
from itertools import chain
from math import ceil

import numpy as np

from sbf_dask.backends.base import Array
from sbf_dask.backends.gpu import inflater, transfers
from sbf_dask.backends.gpu.buffers import DeviceText, byte_buffer, join
from sbf_dask.backends.gpu.inflater import Inflated, Refused, inflate_batch
from sbf_dask.reads.gzip_ranges import GzipText
from sbf_dask.reads.host_inflater import HostInflater
from sbf_dask.reads.restarts import WINDOW, Kind, RestartPoint
from sbf_dask.reads.streams import USUAL_RATIO, Piece, RawInput, decode_on_host
from sbf_dask.reads.text import PIECE_BYTES, BgzfText, Text
from sbf_dask.system.queues import ReadAhead
from sbf_dask.system.threads import core_count

Slot = Callable[[str], AbstractContextManager[None]]

_RESTARTS = 16  # of a batch, so that another worker inflates little before its range
_LARGE_TEXT_BYTES = 96 << 20  # it keeps the copying threads busy with pieces of twice the size


def load(text: Text, prefix: bytes = b"", core_share: float = 0.75) -> Array:
    """The prefix and the text as a `byte_buffer`.

    Only a share of the cores copy, or the threads that launch kernels and write would wait.
    """
    head = [transfers.upload(np.frombuffer(prefix, np.uint8))] if prefix else []
    if isinstance(text, DeviceText):
        return join([*head, text.data]) if prefix else text.data
    if isinstance(text, BgzfText) and text.size:
        with suppress(Refused):  # the host then finds the damaged block
            return join([*head, _inflate_blocks(text)])
    if isinstance(text, GzipText) and text.size:
        with suppress(Refused):
            return join([*head, _inflate_range(text)])
    data = byte_buffer(len(prefix) + text.size)
    if prefix:
        data[: len(prefix)] = head[0]
    piece_bytes = PIECE_BYTES * (2 if text.size >= _LARGE_TEXT_BYTES else 1)
    with text.reader() as read:
        transfers.fill(data[len(prefix) :], read, piece_bytes, ceil(core_share * core_count()))
    return data


def _inflate_blocks(text: BgzfText) -> Array:
    members, size = text.stored - text.stored[0], int(text.plain[-1] - text.plain[0])
    stored = byte_buffer(int(members[-1]))
    with text.file.reader(int(text.stored[0])) as read:
        transfers.fill(stored, read, PIECE_BYTES)
    done = inflate_batch(stored, RestartPoint(), size, members[:-1])
    if not done or (len(done.text), done.used_bytes + done.place.bit // 8) != (size, len(stored)):
        raise Refused
    return done.text[text.start - int(text.plain[0]) :][: text.size]


def _inflate_range(text: GzipText) -> Array:
    words, bit = divmod(text.point.bit, 32)
    stored = byte_buffer(text.stored_stop - 4 * words)
    with text.file.reader(4 * words) as read:
        transfers.fill(stored, read)
    history = None if text.point.history is None else transfers.upload(text.point.history)
    point = replace(text.point, bit=bit, history=history)
    done = inflate_batch(stored, point, text.stop + inflater.SEGMENT_TEXT_BYTES)
    if not done or len(done.text) < text.stop:
        raise Refused
    return done.text[text.start : text.stop]


def decode(stored: RawInput, piece_bytes: int, slot: Slot) -> Generator[Piece, None, None]:
    if not stored.is_gzip():
        with closing(decode_on_host(stored, piece_bytes)) as pieces:
            yield from _uploaded(pieces, slot)
        return
    step = piece_bytes // USUAL_RATIO
    ahead = ReadAhead(_stored_parts(stored, step, slot), len, step, may_block=stored.file is None)
    with closing(ahead):
        yield from _inflate(stored, ahead, piece_bytes, slot)


def _uploaded(pieces: Iterable[Piece], slot: Slot) -> Iterator[Piece]:
    for piece in pieces:
        with slot("upload"):
            data = transfers.upload(piece.data)
        yield piece._replace(data=data)


def _stored_parts(stored: RawInput, step: int, slot: Slot) -> Generator[Array, None, None]:
    if stored.file is None:
        while size := stored.readinto(buffer := transfers.pinned(min(step, PIECE_BYTES))):
            with slot("upload"):
                part = transfers.upload(buffer[:size])
            yield part
        return
    for start in range(0, stored.file.size, step):
        with slot("upload"), stored.file.reader(start) as read:
            part = byte_buffer(min(step, stored.file.size - start))
            transfers.fill(part, read)
        yield part


def _inflate(
    stored: RawInput, parts: Iterator[Array], piece_bytes: int, slot: Slot
) -> Iterator[Piece]:
    """A batch takes the stored bytes that should give `piece_bytes`, and may give twice that."""
    place, position, wanted = RestartPoint(), 0, piece_bytes // USUAL_RATIO
    with slot("decode"):
        buffer = byte_buffer(0)
    while True:
        held, size = [buffer], len(buffer)
        while size < wanted and (part := next(parts, None)) is not None:
            held.append(part)
            size += len(part)
        if place.kind is Kind.MEMBER and place.bit == 8 * size and size < wanted:
            return
        with slot("decode"):
            buffer = join(held) if len(held) > 1 else buffer
            try:
                done = inflate_batch(buffer[:wanted], place, 2 * piece_bytes)
            except Refused:
                break
            is_shared = stored.wants_restarts and stored.wants_restarts()
            restarts = _restarts_in(done, position) if done and is_shared else {}
        if done is None:
            if size < wanted or wanted > min(inflater.SEGMENT_STORED_BYTES + 4, piece_bytes):
                break
            wanted *= 2
            continue
        buffer, position, place = buffer[done.used_bytes :], position + done.used_bytes, done.place
        likely = piece_bytes * done.used_bytes // max(len(done.text), 1)
        wanted = max(min(likely, piece_bytes // 2), piece_bytes // 256, 64)
        if len(done.text):
            yield Piece(done.text, position, restarts=restarts)
        del done
    rest = _on_host(stored.label, chain([buffer], parts), position, place, piece_bytes, slot)
    yield from _uploaded(rest, slot)


def _restarts_in(done: Inflated, position: int) -> dict[int, RestartPoint]:
    """Choose some of a batch's segments. Its stored bytes start at `position` of the file."""
    segments = done.segments()
    usable = segments[:, segments[1] >= WINDOW]
    chosen = usable[:, :: usable.shape[1] // _RESTARTS + 1].T.tolist()
    if not chosen:
        return {}
    histories = transfers.download(join([done.text[at - WINDOW : at] for _, at in chosen]))
    return {
        at: RestartPoint.for_another_reader(8 * position + (start >> 2), Kind(start & 3), history)
        for (start, at), history in zip(chosen, histories.reshape(-1, WINDOW), strict=True)
    }


def _on_host(
    name: str,
    parts: Iterator[Array],
    position: int,
    place: RestartPoint,
    piece_bytes: int,
    slot: Slot,
) -> Iterator[Piece]:
    def fetched(part: Array) -> np.ndarray:
        with slot("decode"):
            return transfers.download(part)

    if place.history is not None:
        place = replace(place, history=fetched(place.history))
    stored = (fetched(part).data for part in parts)
    host = HostInflater(name, stored, position, min(piece_bytes, PIECE_BYTES))
    for text in host.texts(place):
        yield Piece(np.frombuffer(text, np.uint8), host.position, is_host_decoded=True)
