"""A resumed or running job checks what it relies on, and then starts again or stops."""

import logging
import os
import shutil
from pathlib import Path

import pytest

from sbf_dask import Config, ExactIndex, Filter, InputError, ResourceError, screen_samples
from sbf_dask.engine.local import LocalEngine
from tests.oracle import Oracle, fasta, fastq, random_text, stored_payload

GENOME, OTHER = random_text(1, 6000), random_text(2, 6000)
READS = [(f"r{i}", GENOME[20 * i :][:80]) for i in range(200)]
SHARDS = 256


class Stop(Exception):
    pass


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(tmp_path)
    caplog.set_level(logging.INFO, "sbf_dask")
    Path("a.fa").write_bytes(fasta([("a", GENOME)]))
    Path("b.fa").write_bytes(fasta([("b", OTHER)]))
    Path("reads.fq").write_bytes(fastq(READS))


def filter_of(*sequences):
    made = Filter(Config(), 256 * SHARDS, "cpu", chunk_size=1024)
    for sequence in sequences:
        made.insert_sequence(sequence)
    return made


def stop_insert(source, checkpoint, chunks, *held):
    def count(_):
        if not next(left):
            raise Stop
        if os.path.exists(checkpoint):
            shutil.copy(checkpoint, "earlier")

    left = iter(range(chunks, -1, -1))
    with pytest.raises(Stop):
        filter_of(*held).insert_fastx(
            source, checkpoint=checkpoint, checkpoint_seconds=0, progress=count
        )


def assert_resumes_to(*sequences, held=()):
    oracle, resumed = Oracle(Config(), SHARDS), filter_of(*held)
    for sequence in sequences:
        oracle.insert(sequence)
    assert resumed.insert_fastx("a.fa", checkpoint="kept").kmers == len(GENOME) - 30
    resumed.save("out.sbf")
    assert stored_payload(Path("out.sbf")) == oracle.payload()
    assert not list(Path().glob("*kept*"))


@pytest.mark.parametrize("held", [OTHER, GENOME[:500]], ids=["other", "older"])
def test_a_place_is_never_used_with_another_filter(held, caplog):
    stop_insert("a.fa", "kept", 4)
    filter_of(held).save("kept")
    assert_resumes_to(GENOME)
    assert "starting anew" in caplog.text


def test_a_kill_between_the_two_renames_costs_one_interval(caplog):
    stop_insert("a.fa", "kept", 3)
    os.replace("earlier", "kept")
    assert_resumes_to(GENOME)
    assert "resuming from" in caplog.text


DAMAGE = {
    "a bit of the filter": (
        "kept",
        lambda data: data[:5000] + bytes([data[5000] ^ 1]) + data[5001:],
    ),
    "a short filter": ("kept", lambda data: data[:6000]),
    "an empty record": ("kept.json", lambda data: b""),
    "a later place": ("kept.json", lambda data: data.replace(b'"0": [3,', b'"0": [5,')),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_checkpoint_is_not_resumed(damage, caplog):
    stop_insert("a.fa", "kept", 3)
    name, change = DAMAGE[damage]
    Path(name).write_bytes(change(Path(name).read_bytes()))
    assert_resumes_to(GENOME)
    assert "starting anew" in caplog.text


def test_an_input_is_known_to_have_changed_though_its_size_and_time_are_put_back():
    os.rename("a.fa", "real.fa")
    shutil.copy("b.fa", "a.fa")
    before = os.stat("a.fa")
    stop_insert("a.fa", "kept", 3)
    shutil.copyfile("real.fa", "a.fa")
    os.utime("a.fa", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert_resumes_to(GENOME)


@pytest.mark.parametrize("held", [(), (OTHER,)], ids=["another filter", "the same"])
def test_what_a_filter_held_before_stays_out_of_any_other(held, caplog):
    stop_insert("a.fa", "kept", 3, OTHER)
    assert_resumes_to(GENOME, *held, held=held)
    assert ("resuming from" in caplog.text) == bool(held)


def test_a_finished_sample_whose_output_was_rewritten_is_screened_again():
    Path("sheet.csv").write_text("sample,fastq_1\ns,reads.fq\n")
    host, output = filter_of(GENOME), Path("out/s.matched.fastq")
    screen_samples(host, "sheet.csv", "out", compression="none")
    output.write_bytes(output.read_bytes().replace(b"A", b"C"))
    os.utime(output, ns=(0, os.stat("out/s.summary.json").st_mtime_ns + 1))
    screen_samples(host, "sheet.csv", "out", compression="none")
    assert output.read_bytes() == fastq(READS)


@pytest.mark.parametrize("every", [False, True], ids=["best", "all"])
@pytest.mark.parametrize("change", ["cut short", "another index"])
def test_a_search_outlasts_its_index_file(change, every):
    ExactIndex.build("b.fa", "b.sai", "cpu")
    index = ExactIndex.build("a.fa", "a.sai", "cpu", chunk_size=1024)
    batches = index.stream_loci("reads.fq", all=every)
    starts = next(batches)["target_start"].to_pylist()
    Path("a.sai").write_bytes(Path("b.sai").read_bytes() if change == "another index" else b"")
    starts += [start for batch in batches for start in batch["target_start"].to_pylist()]
    assert starts == [20 * i for i in range(200)]


def test_an_index_too_large_to_copy_stops_the_search_if_it_changes(monkeypatch):
    index = ExactIndex.build("a.fa", "a.sai", "cpu", chunk_size=1024)
    monkeypatch.setattr(LocalEngine, "room", lambda _: (1000, "cpu"))
    assert index.locate_records([GENOME[40:120]])["target_start"].to_pylist() == [40]
    os.truncate("a.sai", 4096)
    with pytest.raises(InputError, match="changed while it was in use"):
        index.locate_records([GENOME[40:120]])


def test_a_search_keeps_to_a_cap_or_is_refused(backend):
    expected = ExactIndex.build("a.fa", "a.sai", "cpu").locate_records([GENOME[40:120]])
    capped = ExactIndex.load("a.sai", backend, worker_memory=9 << 20)
    assert capped.locate_records([GENOME[40:120]]) == expected
    with pytest.raises(ResourceError, match=r"a\.sai: the index takes .* capped at 1\.0 MiB"):
        ExactIndex.load("a.sai", backend, worker_memory=1 << 20)
