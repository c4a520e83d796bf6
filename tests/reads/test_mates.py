import gzip
import os
import random
import threading

import pytest

from sbf_dask.errors import InputError, ParseError
from sbf_dask.reads.chunker import Cutting
from sbf_dask.reads.inputs import FastxInput
from sbf_dask.reads.mates import MatedInput
from tests.oracle import fasta, fastq, random_text


def reads(count, ending="", longest=200, seed=0):
    rng = random.Random(seed)
    return [(f"r{i}{ending}", random_text(i, rng.randrange(longest))) for i in range(count)]


@pytest.fixture
def cut(tmp_path):
    """The chunks of one lane with the given contents, as bytes."""

    def cut(*contents, chunk_bytes=1024, interleaved=False):
        paths = [tmp_path / name for name in ("one.fq", "two.fq")[: len(contents)]]
        for path, content in zip(paths, contents, strict=True):
            path.write_bytes(content)
        return cut_paths(paths, chunk_bytes, interleaved)

    return cut


def cut_paths(paths, chunk_bytes, interleaved=False):
    source = MatedInput((tuple(map(FastxInput.of, paths)),), interleaved)
    chunks = source.chunks(Cutting(chunk_bytes, chunk_bytes))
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
        ("SRR1.1", "SRR1.2", False),
        ("SRR1.17.1", "SRR1.18.2", False),
        ("read1", "read2", False),
        ("a", "ab", False),
        ("a/11", "a/12", False),
    ],
)
def test_which_names_are_mates(cut, first, second, are_mates):
    contents = fastq([(first, "ACGT")]), fastq([(second, "ACGT")])
    if are_mates:
        assert cut(*contents) == [list(contents)]
    else:
        with pytest.raises(InputError, match="mates need the same names"):
            cut(*contents)


@pytest.mark.parametrize("chunk_bytes", [1024, 1 << 20])
def test_a_mismatch_names_both_files_and_the_record(cut, chunk_bytes):
    mates = reads(100, "/2")
    mates[70], mates[71] = mates[71], mates[70]
    with pytest.raises(InputError, match=r"one.fq and .*two.fq: record 71 is 'r70/1' .* 'r71/2'"):
        cut(fastq(reads(100, "/1")), fastq(mates), chunk_bytes=chunk_bytes)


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


def test_an_interleaved_file_with_an_orphan_is_refused(cut):
    records = [read for read in reads(50) for _ in range(2)]
    with pytest.raises(InputError, match=r"record 99 \('r49'\) is the last and has no mate"):
        cut(fastq(records[:-1]), interleaved=True)
    with pytest.raises(InputError, match=r"record 61 \('r30'\) and record 62 \('r31'\) are not"):
        cut(fastq(records[:60] + records[61:]), interleaved=True)


def test_a_malformed_mate_is_placed_in_its_own_file(cut):
    good = fastq(reads(100))
    with pytest.raises(ParseError, match=r"two.fq: record 81, line 321: expected a title"):
        cut(good, good.replace(b"@r80\n", b"r80\n"))


def test_mates_in_different_formats_are_refused(cut):
    with pytest.raises(InputError, match=r"one.fq is FASTQ and .*two.fq is FASTA"):
        cut(fastq(reads(3)), fasta(reads(3)))


def test_reader_threads_end_with_an_abandoned_input(tmp_path):
    path = tmp_path / "reads.fq.gz"
    path.write_bytes(gzip.compress(fastq(reads(1000))))
    before = set(threading.enumerate())
    chunks = MatedInput(((FastxInput.of(path),) * 2,)).chunks(Cutting(1024, 1024))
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
