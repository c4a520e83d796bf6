"""A `DistributedFilter` on three worker processes screens as a `Filter` does."""

import io
import os
import signal
from collections import defaultdict

import pytest

from sbf_dask import DistributedFilter, InputError, UsageError, screen, screen_samples
from sbf_dask.cluster.launch import ClusterOptions, connect
from sbf_dask.engine.dask import engine
from sbf_dask.reads.codecs import compress, ending
from tests.bam_files import bam, read_bam, record
from tests.oracle import fastq
from tests.screening.world import (
    GENOMES,
    content,
    filter_of,
    interleave,
    pairs,
    saved,
    without_host,
)

FIRSTS, SECONDS = pairs(150)
OUTPUTS = ("matched", "unmatched", "unmatched2", "report", "summary")


@pytest.fixture(scope="module")
def client():
    with connect(ClusterOptions(workers=3)) as client:
        yield client


@pytest.fixture
def load(client, tmp_path):
    def load(name, placement):
        path = tmp_path / f"{name}.sbf"
        filter_of(GENOMES[name]).save(path)
        return DistributedFilter.load(path, client, "cpu", placement=placement, chunk_size=4096)

    return load


@pytest.fixture
def mates(tmp_path):
    return saved(tmp_path / "in_1.fq.gz", FIRSTS), saved(tmp_path / "in_2.fq.gz", SECONDS)


@pytest.mark.parametrize("placement", ["sharded", "replicated"])
@pytest.mark.parametrize("layout", ["pairs", "plain single reads", "streams"])
def test_every_output_is_the_same_as_on_one_device(load, mates, tmp_path, placement, layout):
    plain = saved(tmp_path / "plain.fq", FIRSTS)

    def outputs_of(filters):
        inputs = {
            "pairs": mates,
            "plain single reads": [plain],
            "streams": [io.BytesIO(path.read_bytes()) for path in mates],
        }[layout]
        names = [name for name in OUTPUTS if len(inputs) == 2 or name != "unmatched2"]
        screen(filters, *inputs, **{name: tmp_path / f"{name}.gz" for name in names})
        return [content(tmp_path / f"{name}.gz") for name in names]

    with load("host", placement) as host, load("phix", "sharded") as phix:
        assert outputs_of([host, phix]) == outputs_of(list(map(filter_of, GENOMES.values())))


@pytest.mark.parametrize("interleaved", [False, True])
def test_all_workers_read_plain_and_bgzf_pairs(load, tmp_path, monkeypatch, interleaved):
    tickets, submit = [], engine._Tasks.submit
    monkeypatch.setattr(
        engine._Tasks, "submit", lambda *given: tickets.append(given[2]) or submit(*given)
    )
    both = interleave(FIRSTS, SECONDS)
    blocks = compress(fastq(both if interleaved else SECONDS), ".gz") + ending(".gz")
    files = saved(tmp_path / "1", FIRSTS), saved(tmp_path / "2", blocks)
    with load("host", "replicated") as host:
        screen(host, *files[interleaved:], interleaved=interleaved, unmatched=tmp_path / "out")
    assert content(tmp_path / "out") == fastq(without_host(both))
    assert {type(ticket).__name__ for ticket in tickets} == {"Chunk", "MateRange"}


def test_a_mismatch_met_on_a_worker_keeps_its_place(load, mates):
    saved(mates[1], SECONDS[:120])
    with load("host", "sharded") as host, pytest.raises(InputError, match=r"record 121 .*in_2"):
        screen(host, *mates)


def test_filters_that_cannot_work_together_are_refused(load, mates):
    with load("host", "auto") as host, load("phix", "auto") as phix:
        with pytest.raises(UsageError, match="used together"):
            screen([host, filter_of()], *mates)
        phix.close()
        with pytest.raises(UsageError, match="closed"):
            screen([host, phix], *mates)


def test_samples_spread_over_workers_and_resume_on_one_device(load, mates, tmp_path, monkeypatch):
    samples_of, submit = defaultdict(set), engine._Tasks.submit

    def watched(tasks, index, ticket):
        future = submit(tasks, index, ticket)
        samples_of[tasks._streams[index]].add(index)
        return future

    monkeypatch.setattr(engine._Tasks, "submit", watched)
    rows = "".join(f"S{number},in_1.fq.gz,in_2.fq.gz\n" for number in range(6))
    sheet = saved(tmp_path / "sheet.csv", f"sample,fastq_1,fastq_2\n{rows}".encode())
    with load("host", "sharded") as host:
        screen_samples(host, sheet, tmp_path / "out")
    assert len(samples_of) == 3
    written = [content(path) for path in (tmp_path / "out").glob("*.unmatched_2.*")]
    assert written == [fastq(without_host(SECONDS))] * 6
    again = screen_samples(filter_of(GENOMES["host"]), sheet, tmp_path / "out")
    assert [sample.status for sample in again.samples] == ["skipped"] * 6


def test_no_pair_is_lost_or_repeated_when_the_workers_die(client, load, tmp_path):
    firsts, seconds = pairs(600)
    files = saved(tmp_path / "1.fq.gz", firsts), saved(tmp_path / "2.fq.gz", seconds)
    processes, chunks = list(client.run(os.getpid).values()), []

    def kill_after_three_chunks(size):
        chunks.append(size)
        if len(chunks) == 3:
            for process in processes:
                os.kill(process, signal.SIGKILL)

    with load("host", "sharded") as host:
        screen(
            host,
            *files,
            unmatched=tmp_path / "1",
            unmatched2=tmp_path / "2",
            progress=kill_after_three_chunks,
        )
    assert len(chunks) > 20
    assert content(tmp_path / "1") == fastq(without_host(firsts))
    assert content(tmp_path / "2") == fastq(without_host(seconds))


def test_bam_from_a_pipe_or_a_folder_is_screened_and_renamed_as_on_one_device(load, tmp_path):
    reads = [(title.split("/")[0], text) for title, text in interleave(FIRSTS, SECONDS)[:48]]
    records = [record(*read, (77, 141)[at % 2]) for at, read in enumerate(reads)]
    (folder := tmp_path / "run").mkdir()
    for at in range(0, len(records), 4):
        (folder / f"{at}.bam").write_bytes(bam(records[at : at + 4]))
    kept, out = [each for each in records if b"host" not in each], tmp_path / "out.bam"
    with load("host", "sharded") as many:
        for source in (io.BytesIO(bam(records)), folder):
            screen(many, source, unmatched=out)
            assert read_bam(out)[1] == kept
        screen(many, folder, unmatched=out, rename=True)
        assert many.collect_report(folder) == filter_of(GENOMES["host"]).collect_report(folder)
    names = [each[36:].partition(b"\0")[0] for each in read_bam(out)[1]]
    assert names == [b"run_%d" % (at // 2 + 1) for at in range(len(kept))]
