"""The GPU's inflater gives what zlib gives, and its deflater writes what zlib reads."""

import gzip
import random
import struct
import zlib

import numpy as np
import pytest
from isal import igzip

from sbf_dask.backends import select_backend
from sbf_dask.reads.codecs import BGZF_TEXT_BYTES, ending
from sbf_dask.reads.opening import file_at
from sbf_dask.reads.text import BgzfText, MemoryText
from tests.reads.gzip_samples import by_backend, by_zlib, damage, member, stream_of, text_of

TEXT = text_of(random.Random(0), 150_000)


@pytest.fixture(scope="module", params=[pytest.param("gpu", marks=pytest.mark.gpu)])
def gpu(request):
    return select_backend(request.param)


@pytest.mark.parametrize("seed", range(24))
def test_the_device_alone_inflates_any_sound_stream(gpu, seed):
    rng = random.Random(seed)
    stream = stream_of(rng, rng.choice([300, 20_000, 90_000]))
    assert by_backend(gpu, stream, 1 << 20) == (by_zlib(stream), 0)


@pytest.mark.parametrize("seed", range(8))
def test_batches_can_end_at_any_block(gpu, seed):
    rng = random.Random(seed)
    level, piece_bytes = seed % 4 * 3, rng.randrange(4000, 30_000)
    stream = b"".join(member(rng, each, level, 0, 1500) for each in (TEXT[:90_000], TEXT[:3000]))
    assert by_backend(gpu, stream, piece_bytes) == (TEXT[:90_000] + TEXT[:3000], 0)


@pytest.mark.parametrize("compress", [gzip.compress, igzip.compress])
def test_other_compressors_streams_stay_on_the_device(gpu, compress):
    assert by_backend(gpu, compress(TEXT), 1 << 20) == (TEXT, 0)


def test_hundreds_of_members_are_one_batch_and_each_one_s_trailer_counts(gpu):
    members = [gzip.compress(TEXT[at : at + 40]) for at in range(0, 28_000, 40)]
    assert by_backend(gpu, b"".join(members), 1 << 20) == (TEXT[:28_000], 0)
    for number, from_end in (0, 1), (255, 5), (256, 4), (699, 8):
        stream, stop = bytearray(b"".join(members)), sum(map(len, members[: number + 1]))
        stream[stop - from_end] ^= 1
        assert by_backend(gpu, stream, 1 << 20)[0] is None


def test_a_batch_is_bounded_by_its_output(gpu):
    text = b"A" * 1_000_000
    stream = member(random.Random(0), text, 9, 0, 50_000)
    assert by_backend(gpu, stream, 1 << 16) == (text, 0)


def test_the_host_takes_over_at_any_bit_and_keeps_the_history(gpu, monkeypatch):
    from sbf_dask.reads import host_inflater

    bits, from_bit = set(), host_inflater.from_bit
    monkeypatch.setattr(
        host_inflater, "from_bit", lambda *given: bits.add(given[1]) or from_bit(*given)
    )
    for size in range(20_000, 25_000, 157):
        packer = zlib.compressobj(6, wbits=31)
        stream = packer.compress(TEXT[:size]) + packer.flush(zlib.Z_BLOCK)
        stream += packer.compress(TEXT[:50_000] + b"x" * 150_000) + packer.flush(zlib.Z_BLOCK)
        stream += packer.flush() + gzip.compress(b"more")
        text, on_host = by_backend(gpu, stream, 1 << 15)
        assert text == by_zlib(stream) and 0 < on_host <= len(text) - size
    assert len(bits) == 8


@pytest.mark.parametrize(("level", "strategy"), [(0, 0), (6, zlib.Z_FIXED)])
def test_a_stream_without_dynamic_blocks_is_read_right(gpu, level, strategy):
    packer = zlib.compressobj(level, wbits=31, strategy=strategy)
    stream = packer.compress(TEXT * 2) + packer.flush()
    assert by_backend(gpu, stream, 1 << 20) == (TEXT * 2, 0)
    assert by_backend(gpu, stream, 1 << 13)[0] == TEXT * 2


def test_a_match_cannot_reach_into_the_member_before(gpu):
    text = TEXT[:2000]
    packer = zlib.compressobj(6, wbits=-15, zdict=text)
    body = packer.compress(text) + packer.flush() + struct.pack("<II", zlib.crc32(text), len(text))
    stream = gzip.compress(text) + gzip.compress(b"")[:10] + body
    assert by_zlib(stream) is by_backend(gpu, stream, 1 << 20)[0] is None


@pytest.mark.parametrize("seed", range(6))
def test_damage_gives_what_zlib_gives(gpu, seed):
    rng, refused = random.Random(seed), 0
    sound = stream_of(rng, 6000)
    for _ in range(25):
        stream = damage(rng, sound)
        text, _ = by_backend(gpu, stream, rng.choice([4000, 1 << 20]))
        assert text == by_zlib(stream)
        refused += text is None
    assert refused > 10


@pytest.mark.parametrize("size", [1, BGZF_TEXT_BYTES, 150_000, -70_000])
def test_gzip_outputs_are_bgzf_that_zlib_and_the_back_end_read(backend, tmp_path, size):
    text = TEXT[:size] if size > 0 else random.Random(0).randbytes(-size)
    chosen = select_backend(backend)
    with chosen.slot():
        data = chosen.load(MemoryText(np.frombuffer(text, np.uint8)))
        spans = (chosen.upload(np.array([place])) for place in (0, len(text)))
        stored = b"".join([*chosen.encode(data, *spans, ".gz"), ending(".gz")])
    assert gzip.decompress(stored) == text
    assert stored.endswith(b"BC\x02\0\x1b\0\x03" + bytes(9))
    (tmp_path / "a.gz").write_bytes(stored)
    blocks = BgzfText.index(file_at(tmp_path / "a.gz"))
    with chosen.slot():
        part = chosen.load(blocks.slice(len(text) // 3, len(text)), b"before")
        assert chosen.download(part).tobytes() == b"before" + text[len(text) // 3 :]
