"""Many files: where they are found, and that those which share a chunk are still checked."""

import gzip
import os
from pathlib import Path

import pyarrow as pa
import pytest

from sbf_dask import Config, ExactIndex, Filter, InputError
from sbf_dask.backends import select_backend
from sbf_dask.reads.chunker import ChunkOptions
from sbf_dask.reads.inputs import fastx_inputs
from sbf_dask.reads.mates import MatedInput
from tests.bam_files import bgzf
from tests.oracle import fasta, fastq, random_text

pytestmark = pytest.mark.usefixtures("in_tmp_path")

TEXT = fastq([("r", "ACGT" * 100)])


def test_files_are_known_by_their_real_paths_through_any_link():
    Path("real/deep").mkdir(parents=True)
    Path("real/deep/a.fq").write_bytes(TEXT)
    Path("real/b.fq").write_bytes(TEXT)
    Path("link").symlink_to("real/deep")
    Path("c.fq").symlink_to("link/a.fq")
    names = ["link/a.fq", "link/../b.fq", "c.fq", "./real//b.fq", os.path.abspath("link/a.fq")]
    assert [each.file.path for each in fastx_inputs(names)] == [*map(os.path.realpath, names)]
    with open("real/b.fq", "rb") as deleted:
        os.unlink("real/b.fq")
        assert fastx_inputs(f"/dev/fd/{deleted.fileno()}")[0].file is None


@pytest.mark.parametrize("changed", ["0.fq", "4.fq"])
def test_a_small_file_that_changes_before_it_is_read_is_refused(backend, changed):
    for number in range(6):
        Path(f"{number}.fq").write_bytes(TEXT)
    sample = MatedInput(tuple(zip(fastx_inputs("*.fq"))), bundles=True)
    cutting = ChunkOptions(2 * len(TEXT), 2 * len(TEXT), backend=select_backend(backend))
    assert [chunk.read().tobytes() for (chunk,) in sample.chunks(cutting)] == [2 * TEXT] * 3
    Path(changed).write_bytes(TEXT.lower())
    os.utime(changed, (1, 1))
    with pytest.raises(InputError, match=f"{changed}: the file changed"):
        list(sample.chunks(cutting))


def parts_of_chunks(backend, texts, chunk_bytes=1 << 20):
    for number, text in enumerate(texts):
        Path(f"{number}.fq").write_bytes(text)
    sample = MatedInput(tuple(zip(fastx_inputs("*.fq"))), bundles=True)
    chunks = sample.chunks(ChunkOptions(chunk_bytes, chunk_bytes, backend=select_backend(backend)))
    return [(len(chunk.parts), chunk.read().tobytes()) for (chunk,) in chunks]


@pytest.mark.parametrize(
    ("odd", "text"),
    [(b"\n" + TEXT, b"\n" + TEXT), (b"@a\n\n+\n", b"@a\n\n+\n\n"), (b"@p\nPEEL\n+\nIIII\n",) * 2],
)
def test_one_unusual_file_does_not_keep_the_rest_apart(backend, odd, text):
    found = parts_of_chunks(backend, [TEXT, TEXT, odd, TEXT, TEXT, TEXT])
    assert found == [(2, 2 * TEXT), (0, text), (3, 3 * TEXT)]


def test_proteins_share_a_chunk_and_are_still_no_dna(backend):
    assert parts_of_chunks(backend, [b">p\nPEEL\n"] * 16) == [(16, b">p\nPEEL\n" * 16)]
    with pytest.raises(InputError, match=r"^0\.fq: this looks like protein"):
        Filter(Config(3), 1 << 16, backend).insert_fastx("*.fq")


def test_files_that_hold_more_than_they_seem_to_are_bundled_in_fewer(backend):
    stored = [bgzf(8 * TEXT, 8000), gzip.compress(8 * TEXT) + gzip.compress(b"")] * 4
    found = parts_of_chunks(backend, stored, 32 * len(TEXT) // 2)
    assert b"".join(text for _, text in found) == 64 * TEXT
    assert max(files for files, _ in found) in (3, 4)


def test_index_and_locate_give_for_a_folder_what_its_files_give(caplog):
    genomes = [(f"g{number}", random_text(number, 90)) for number in range(20)]
    reads = [
        [(f"r{i}", text[i : i + 60]) for i in range(n % 3)] for n, (_, text) in enumerate(genomes)
    ]
    for number, (name, text) in enumerate(genomes):
        Path(f"{number}.fa").write_text(f">{name}\n{text[:9]}{'-' * (number == 7)}{text[9:]}")
        Path(f"{number}.fq").write_bytes(b"\n" * (number == 5) + fastq(reads[number]))
    Path("all").write_bytes(fasta(genomes))
    ExactIndex.build("all", "all.sai", "cpu")
    ExactIndex.build("*.fa", "each.sai", "cpu")
    assert Path("each.sai").read_bytes() == Path("all.sai").read_bytes()
    assert "0.fa or the files after it: 1 alignment gaps" in caplog.text
    rows = pa.Table.from_batches(ExactIndex.load("each.sai", "cpu").stream_loci("*.fq"))
    assert [*zip(*rows.select(["file", "record", "target"]).to_pydict().values(), strict=True)] == [
        (f"{number}.fq", i, f"g{number}") for number in range(20) for i in range(number % 3)
    ]
