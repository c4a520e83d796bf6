"""However a file ends, the record that follows it in an output starts on a line of its own."""

import gzip
import random
from itertools import chain
from pathlib import Path

import pytest

from sbf_dask import screen
from sbf_dask.backends import select_backend
from sbf_dask.engine.local import LocalEngine
from sbf_dask.reads.chunker import ChunkOptions
from sbf_dask.reads.inputs import fastx_inputs
from sbf_dask.reads.mates import MatedInput
from tests.screening import world

pytestmark = pytest.mark.usefixtures("in_tmp_path")

HOST = world.GENOMES["host"][:60].encode()
QUALITY = b"+" * len(HOST)
# What follows a last title as it is stored, and the line feeds that it lacks.
ENDINGS = {
    "fq": [
        (b"\n%b\n+\n%b" % (HOST, QUALITY), b"\n"),
        (b"\r\n%b\r\n+\r\n%b\r" % (HOST, QUALITY), b"\n"),
        (b"\nA\n+\n+\n", b""),
        (b"\nA\nC\n+\n+\n+", b"\n"),
        (b"\n\n+\n\n", b""),
        (b"\n\n+\n", b"\n"),
        (b"\n\n+", b"\n\n"),
        (b"\r\n\r\n+\r\n", b"\n"),
        (b"\r\n\r\n+\r\n\r", b"\n"),
    ],
    "fa": [
        (b"\n" + HOST, b"\n"),
        (b"", b"\n"),
        (b"\n", b""),
        (b"\r\nAC\r", b"\n"),
        (b"\nA\n ", b"\n"),
    ],
}


def lane(kind, count, ending):
    """Each record as it is stored, with what it lacks."""
    marker, body = (b"@", b"\nGGA\n+\n+++\n") if kind == "fq" else (b">", b"\nGGA\n")
    title = marker + b"r " + b"x" * 200
    return [(title + body, b"")] * count + [(title + ending[0], ending[1])]


def written(records):
    return b"".join(chain.from_iterable(records[:-1])) + b"".join(text for text, _ in records[-1:])


@pytest.mark.parametrize(
    ("kind", "sides", "chunk_size", "devices"),
    [
        ("fq", 1, None, 1),
        ("fq", 2, 2048, 1),
        ("fq", 2, 1024, 2),
        ("fa", 1, 2048, 1),
        ("fa", 2, None, 1),
    ],
)
def test_a_last_record_is_completed_only_if_another_follows(
    backend, monkeypatch, kind, sides, chunk_size, devices
):
    rng, endings = random.Random(f"{kind}{sides}{chunk_size}"), ENDINGS[kind]
    host = world.filter_of(world.GENOMES["host"], backend=backend, chunk_size=chunk_size)
    monkeypatch.setattr(LocalEngine, "devices", devices)
    counts = [rng.choice([0, 1, 7]) for _ in endings]
    files = [
        [lane(kind, *each) for each in zip(counts, rng.sample(endings, len(endings)), strict=True)]
        for _ in range(sides)
    ]
    names = [[f"{side}.{number}" for number in range(len(endings))] for side in range(sides)]
    for name, records in zip(chain(*names), chain(*files), strict=True):
        text = b"".join(stored for stored, _ in records)
        Path(name).write_bytes(text if chunk_size else gzip.compress(text))
    screen(host, *names, interleaved=False, matched="m.gz", unmatched="u", keep_unjudged=True)
    pairs = [*zip(*(chain(*side) for side in files), strict=True)]
    for name, is_host in (("m.gz", True), ("u", False)):
        own = [pair for pair in pairs if any(HOST in text for text, _ in pair) == is_host]
        assert world.content(Path(name)) == written([*chain(*own)])


def test_an_empty_read_within_a_file_passes_as_it_is_wherever_chunks_end():
    text = b"@a\n\n+\n" * 400 + b"@b\nA\n+\nI\n"
    Path("in").write_bytes(text)
    screen(world.filter_of("", chunk_size=1024), ["in", "in"], unmatched="out", keep_unjudged=True)
    assert Path("out").read_bytes() == 2 * text


def test_files_with_no_final_line_feed_still_share_a_chunk(backend):
    for number, text in enumerate([b">a\nAC", b"", b">b\nG\n", b">c"]):
        Path(f"{number}.fa").write_bytes(text)
    cutting = ChunkOptions(1 << 20, 1 << 20, backend=select_backend(backend))
    ((chunk,),) = MatedInput(tuple(zip(fastx_inputs("."))), bundles=True).chunks(cutting)
    assert (chunk.read().tobytes(), chunk.added) == (b">a\nAC\n>b\nG\n>c\n", (5, 13))
