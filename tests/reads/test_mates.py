import gzip
import itertools
import os
import random
import threading

import numpy as np
import pytest

from sbf_dask import Config, Filter, screen
from sbf_dask.backends import select_backend
from sbf_dask.errors import InputError, ParseError
from sbf_dask.reads.chunk import TooManyLines
from sbf_dask.reads.chunker import ChunkOptions
from sbf_dask.reads.inputs import FastxInput
from sbf_dask.reads.mates import MatedInput
from sbf_dask.reads.text import MemoryText
from tests.oracle import fasta, fastq, random_text


def reads(count, ending="", longest=200, seed=0):
    rng = random.Random(seed)
    return [(f"r{i}{ending}", random_text(i, rng.randrange(longest))) for i in range(count)]


@pytest.fixture
def lane(tmp_path):
    def lane(*contents):
        paths = [tmp_path / name for name in ("one.fq", "two.fq")[: len(contents)]]
        for path, content in zip(paths, contents, strict=True):
            path.write_bytes(content)
        return paths

    return lane


@pytest.fixture
def cut(lane, backend):
    """The chunks of one lane with the given contents, as bytes."""

    def cut(*contents, chunk_bytes=1024, interleaved=False):
        return cut_paths(lane(*contents), chunk_bytes, interleaved, backend)

    return cut


@pytest.fixture
def screened(lane, backend):
    """The number of records in one lane with the given contents."""

    def screened(*contents, chunk_bytes=4096, interleaved=False):
        empty = Filter(Config(), 256, backend, chunk_size=chunk_bytes)
        return screen(empty, *lane(*contents), interleaved=interleaved).records

    return screened


def cut_paths(paths, chunk_bytes, interleaved=False, backend="cpu"):
    source = MatedInput((tuple(map(FastxInput.of, paths)),), interleaved)
    chunks = source.chunks(ChunkOptions(chunk_bytes, chunk_bytes, backend=select_backend(backend)))
    return [[chunk.read().tobytes() for chunk in each] for each in chunks]


@pytest.mark.parametrize("chunk_bytes", [1024, 3000, 1 << 20])
@pytest.mark.parametrize(("write", "title"), [(fastq, b"@r"), (fasta, b">r")])
def test_chunks_hold_the_same_records_of_both_files(cut, chunk_bytes, write, title):
    one, two = write(reads(300, "/1", 40)), write(reads(300, "/2 a comment", 2500, seed=1))
    chunks = cut(one, gzip.compress(two), chunk_bytes=chunk_bytes)
    assert [b"".join(side) for side in zip(*chunks, strict=True)] == [one, two]
    assert all(first.count(title) == second.count(title) > 0 for first, second in chunks)
    assert max(len(text) for chunk in chunks for text in chunk) < chunk_bytes + 20_000


@pytest.mark.parametrize("chunk_bytes", [1024, 1500, 1 << 20])
def test_interleaved_chunks_hold_whole_pairs(cut, chunk_bytes):
    pairs = zip(reads(200, "/1"), reads(200, "/2", 3000), strict=True)
    content = fasta(read for pair in pairs for read in pair)
    chunks = [text for (text,) in cut(content, chunk_bytes=chunk_bytes, interleaved=True)]
    assert b"".join(chunks) == content
    assert all(text.count(b">") % 2 == 0 for text in chunks)


@pytest.mark.parametrize(
    ("first", "second", "are_mates"),
    [
        ("a/1", "a/2", True),
        ("a", "a/2", True),
        ("a/1", "a/3", True),
        ("a 1:N:0:ACGT", "a 2:N:0:ACGT", True),
        ("a/1\tBC:Z:A", "a/2", True),
        ("SRR1.17.1 x", "SRR1.17.2 y", True),
        ("", "", True),
        ("run.17.1", "run.17.2", True),
        ("pair7.1", "pair7.2", True),
        ("a_R1", "a_R2", True),
        ("a_r1_001", "a_r3_001", True),
        ("R1.a", "R2.a", True),
        ("a/1;1", "a/2;1", True),
        ("a/1;0", "a/2;1", True),
        ("a:1:ACGT#0/1", "a:2:ACGT#0/2", True),
        ("a.f", "a.r", True),
        ("a_F", "a_R", True),
        ("1", "2", False),
        ("SRR1", "SRR2", False),
        ("a.2", "a.3", False),
        ("a.2", "a.1", False),
        ("a_1x", "a_2x", False),
        ("a_rf", "a_rr", False),
        ("ERR123456.1", "ERR123456.2", False),
        ("SRR1.1", "SRR1.2", False),
        ("SRR1.17.1", "SRR1.18.2", False),
        ("read1", "read2", False),
        ("a", "ab", False),
        ("a/11", "a/12", False),
    ],
)
def test_which_names_are_mates(screened, first, second, are_mates):
    contents = fastq([(first, "ACGT")]), fastq([(second, "ACGT")])
    if are_mates:
        assert screened(*contents) == 2
    else:
        with pytest.raises(InputError, match="mates need the same names"):
            screened(*contents)


@pytest.mark.parametrize("chunk_bytes", [1024, 1 << 20])
def test_a_mismatch_names_both_files_and_the_record(screened, chunk_bytes):
    mates = reads(100, "/2")
    mates[70], mates[71] = mates[71], mates[70]
    with pytest.raises(InputError, match=r"one.fq and .*two.fq: record 71 is 'r70/1' .* 'r71/2'"):
        screened(fastq(reads(100, "/1")), fastq(mates), chunk_bytes=chunk_bytes)


@pytest.mark.parametrize(
    ("counts", "message"),
    [
        ((100, 60), r"one.fq: record 61 \('r60'\) has no mate, as .*two.fq ends after 60 "),
        ((99, 100), r"two.fq: record 100 \('r99'\) has no mate, as .*one.fq ends after 99 "),
        ((0, 1), r"two.fq: record 1 .*one.fq ends after 0 "),
    ],
)
def test_files_of_different_length_are_refused(cut, counts, message):
    with pytest.raises(InputError, match=message):
        cut(*(fastq(reads(count)) for count in counts))


def test_an_interleaved_file_with_an_orphan_is_refused(screened):
    records = [read for read in reads(50) for _ in range(2)]
    with pytest.raises(InputError, match=r"record 99 \('r49'\) is the last and has no mate"):
        screened(fastq(records[:-1]), interleaved=True)
    with pytest.raises(InputError, match=r"record 61 \('r30'\) and record 62 \('r31'\) are not"):
        screened(fastq(records[:60] + records[61:]), interleaved=True)


def test_a_malformed_mate_is_placed_in_its_own_file(screened):
    good = fastq(reads(100))
    with pytest.raises(ParseError, match=r"two.fq: record 81, line 321: expected a title"):
        screened(good, good.replace(b"@r80\n", b"r80\n"))
    lines = good.split(b"\n")
    lines[321] = b"#" + lines[321][1:]
    with pytest.raises(ParseError, match=r"two.fq: record 81, line 322: expected sequence"):
        screened(good, b"\n".join(lines))


def test_files_numbered_out_of_step_are_not_taken_for_marked_mates(screened):
    numbered = fastq((f"run.{number}", "ACGT") for number in range(1, 9))
    with pytest.raises(InputError, match="mates need the same names"):
        screened(numbered, numbered.split(b"\n", 4)[4] + fastq([("run.9", "ACGT")]))
    with pytest.raises(InputError, match="are not mates"):
        screened(numbered, interleaved=True)


@pytest.mark.gpu
@pytest.mark.parametrize("seed", range(4))
def test_both_back_ends_find_the_same_records_in_any_beginning_of_a_file(seed):
    rng, host, device = random.Random(seed), select_backend("cpu"), select_backend("gpu")
    kind, write = [("fastq", fastq), ("fasta", fasta)][seed == 3]
    records = [write([read]) for read in reads(14, longest=3, seed=seed)]
    records[11] = rng.choice([b"\n", b"", b" \n"]) + records[11].replace(b"+\n\n", b"+\n")
    text = np.frombuffer(b"".join(records).replace(b"\n", [b"\n", b"\r\n"][seed % 2]), np.uint8)
    for size, is_final in itertools.product(range(len(text) + 1), (False, True)):
        *expected, problem, _ = host.find_records(text[:size], kind, is_final)
        with device.slot():
            found = device.find_records(device.load(MemoryText(text[:size])), kind, is_final)
            offsets, lines = (device.download(each).tolist() for each in found[:2])
        assert (offsets, found.problem) == (expected[0].tolist(), problem)
        assert lines[: len(lines) - is_final] == expected[1].tolist()[: len(lines) - is_final]


@pytest.mark.parametrize("ending", [b"\n", b""])
def test_a_limit_on_lines_counts_line_feeds_on_either_back_end(backend, ending):
    device, text = select_backend(backend), b"@a\nAC\n+\nFF\n@b\nG\n+\nF" + ending
    with device.slot():
        data, feeds = device.load(MemoryText(np.frombuffer(text, np.uint8))), text.count(b"\n")
        found = device.find_records(data, "fastq", True, most_lines=feeds)
        assert device.download(found.offsets).tolist() == [0, 11, len(text)]
        with pytest.raises(TooManyLines):
            device.find_records(data, "fastq", True, most_lines=feeds - 1)


def test_mates_in_different_formats_are_refused(cut):
    with pytest.raises(InputError, match=r"one.fq is FASTQ and .*two.fq is FASTA"):
        cut(fastq(reads(3)), fasta(reads(3)))


def test_reader_threads_end_with_an_abandoned_input(tmp_path):
    path = tmp_path / "reads.fq.gz"
    path.write_bytes(gzip.compress(fastq(reads(1000))))
    before = set(threading.enumerate())
    chunks = MatedInput(((FastxInput.of(path),) * 2,)).chunks(ChunkOptions(1024, 1024))
    next(chunks)
    readers = set(threading.enumerate()) - before
    chunks.close()
    assert readers and not any(thread.is_alive() for thread in readers)


@pytest.mark.timeout(60)
def test_one_program_can_feed_both_pipes_in_step(tmp_path):
    pipes = [tmp_path / "one", tmp_path / "two"]
    for pipe in pipes:
        os.mkfifo(pipe)
    firsts, seconds = reads(1500, longest=10), reads(1500, longest=1000)

    def feed():
        with pipes[1].open("wb") as two, pipes[0].open("wb") as one:
            for first, second in zip(firsts, seconds, strict=True):
                one.write(fastq([first]))
                two.write(fastq([second]))

    threading.Thread(target=feed, daemon=True).start()
    sides = zip(*cut_paths(pipes, 4096), strict=True)
    assert [b"".join(side) for side in sides] == [fastq(firsts), fastq(seconds)]
