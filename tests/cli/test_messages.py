"""A wrong command or call ends with one message that names the cause."""

import gzip
import io
import os

import click
import pytest

from sbf_dask import Collection, ExactIndex, Filter, InputError, UsageError, screen
from sbf_dask.cli.main import commands
from tests.oracle import fasta
from tests.small_job import GENOME, shell


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda built: screen(built, "reads.fq", matched="kept.bam"), "does not write bam"),
        (lambda built: built.query_fastx("reads.fq", "folder/"), "regular file"),
        (lambda built: built.query_fastx("reads.fq", io.BytesIO()), "path of a file"),
        (lambda built: built.save(None), "path of a file"),
        (lambda built: Filter.load(None), "path of a file"),
        (lambda built: Filter.from_fastx("ref.fa", 31), "use a Config"),
        (lambda built: built.insert_fastx("ref.fa", progress=True), "use a function"),
        (lambda built: built.insert_fastx("ref.fa", checkpoint_seconds=None), "use a number"),
    ],
)
def test_a_wrong_argument_is_a_usage_error(small_filter, call, words):
    with pytest.raises(UsageError, match=words):
        call(small_filter)
    assert sorted(os.listdir()) == ["reads.fq", "ref.fa", "ref.sbf"]


@pytest.mark.parametrize("store", [bytes, gzip.compress])
@pytest.mark.parametrize(
    ("kind", "command"), [(Filter, "build"), (ExactIndex, "index"), (Collection, "collect")]
)
def test_a_reference_in_a_stored_files_place_names_the_command(kind, command, store, tmp_path):
    (tmp_path / "ref").write_bytes(store(fasta([("ref", GENOME)])))
    with pytest.raises(InputError, match=f"run `{command}` on it first"):
        kind.load(tmp_path / "ref", "cpu")


@pytest.mark.parametrize(
    ("line", "status", "words"),
    [
        ("sbf-dask info ref.sbf > /dev/full", 3, "standard output: cannot write"),
        ("sbf-dask query ref.sbf reads.fq >&-", 3, "cannot write"),
        ("sbf-dask query ref.sbf reads.fq --summary s.json | true", 3, "closed its pipe early"),
        ("gzip < reads.fq | gzip | sbf-dask query ref.sbf -", 1, "compressed twice"),
        ("sbf-dask locate ref.sbf reads.fq", 1, "it is a filter"),
        ("SBF_DASK_THREADS=0 sbf-dask query ref.sbf reads.fq", 2, "SBF_DASK_THREADS"),
    ],
)
def test_a_command_ends_with_one_message(small_filter, line, status, words):
    done = shell(line)
    assert done.returncode == status and words in done.stderr.splitlines()[-1], done.stderr
    assert "Traceback" not in done.stderr


def test_submit_checks_its_command_before_it_looks_for_a_batch_system(small_filter, tmp_path):
    settings = 'system = "pbs"\ninterface = "lo"\ncores = 1\nmemory = "1GiB"\n'
    (tmp_path / "pbs.toml").write_text(settings)
    pytest.importorskip("dask_jobqueue")
    done = shell("PATH= sbf-dask submit pbs.toml -- build absent.fa -o new.sbf")
    assert done.returncode == 1 and "absent.fa" in done.stderr


def test_a_checkpoint_does_not_outlast_a_change_of_size(small_filter, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    build = "build ref.fa -o new.sbf --backend cpu --checkpoint-seconds 0"
    with monkeypatch.context() as patch, pytest.raises(click.Abort):
        patch.setattr(Filter, "save", interrupt)
        commands.main([*build.split(), "--size=1KiB"], standalone_mode=False)
    assert os.path.exists("new.sbf.checkpoint")
    assert "starting anew" in shell(f"sbf-dask {build} --bits-per-kmer 100").stderr
    assert Filter.load("new.sbf", "cpu").filter_bits > 90 * len(GENOME)
