"""Many files: where they are found, and that those which share a chunk are still checked."""

import os
from pathlib import Path

import pytest

from sbf_dask import InputError
from sbf_dask.backends import select_backend
from sbf_dask.reads.chunker import Cutting
from sbf_dask.reads.inputs import fastx_inputs
from sbf_dask.reads.mates import MatedInput
from tests.oracle import fastq

TEXT = fastq([("r", "ACGT" * 100)])


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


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
    cutting = Cutting(2 * len(TEXT), 2 * len(TEXT), backend=select_backend(backend))
    assert [chunk.read().tobytes() for (chunk,) in sample.chunks(cutting)] == [2 * TEXT] * 3
    Path(changed).write_bytes(TEXT.lower())
    os.utime(changed, (1, 1))
    with pytest.raises(InputError, match=f"{changed}: the file changed"):
        list(sample.chunks(cutting))
