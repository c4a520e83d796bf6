"""A `DistributedFilter` on three worker processes screens as a `Filter` does."""

import io
import os
import signal
import threading
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import dask
import pyarrow.parquet as pq
import pytest

from sbf_dask import (
    Collection,
    Config,
    DistributedCollection,
    DistributedFilter,
    InputError,
    ParseError,
    UsageError,
    lazy_screen,
    lazy_screen_samples,
    screen,
    screen_samples,
)
from sbf_dask.engine.dask.dispatch import Dispatcher
from sbf_dask.pipeline import run
from sbf_dask.staging import ChunkMemory
from tests.bam_files import bam, read_bam, record
from tests.clusters import forked_cluster
from tests.oracle import fastq, random_text
from tests.pipeline.probes import Witness, screen_with
from tests.screening.world import (
    GENOMES,
    content,
    filter_of,
    interleave,
    pairs,
    saved,
    with_host,
)

FIRSTS, SECONDS = pairs(150)
OUTPUTS = ("matched", "unmatched", "unmatched2", "report", "summary")


@pytest.fixture(scope="module")
def client():
    with forked_cluster("cpu", workers=3) as client:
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


def plate_in(folder, sizes):
    """Return a sheet of gzip pairs named A, B and so on, and the pairs."""
    reads = {chr(65 + number): pairs(size, number) for number, size in enumerate(sizes)}
    for name, sides in reads.items():
        for mate, side in enumerate(sides, start=1):
            saved(folder / f"{name}_{mate}.fq.gz", side)
    rows = "".join(f"{name},{name}_1.fq.gz,{name}_2.fq.gz\n" for name in reads)
    return saved(folder / "sheet.csv", f"sample,fastq_1,fastq_2\n{rows}".encode()), reads


def written_in(folder):
    return {path.name: content(path) for path in folder.iterdir() if path.suffix == ".gz"}


def test_workers_write_whole_samples_and_share_the_last(load, tmp_path, monkeypatch):
    send, sent = Dispatcher._send, []
    monkeypatch.setattr(
        Dispatcher, "_send", lambda own, each: sent.append(each.order.index) or send(own, each)
    )
    sheet, reads = plate_in(tmp_path, [10, 20, 10, 10, 10, 10, 400])
    witness, options = Witness(tmp_path / "log"), {"rename": True, "reports": "tsv.gz"}
    with load("host", "replicated") as host:
        screen_with(host, sheet, tmp_path / "out", after=[witness], **options)
    writers = dict(set(witness.seen("write", "finish")))
    assert len(set(witness.seen("write", "finish"))) == len(reads)
    assert len(set(writers.values()) - {os.getpid()}) == 3
    assert sent[:2] == [6, 1]  # the largest start first
    assert len({process for sample, process in witness.seen("help") if sample == "G"}) == 2

    alone = filter_of(GENOMES["host"])
    screen_with(alone, sheet, tmp_path / "alone", **options)
    assert written_in(tmp_path / "out") == written_in(tmp_path / "alone")
    again = screen_with(alone, sheet, tmp_path / "out", after=[witness], **options)
    assert {sample.status for sample in again.samples} == {"skipped"}


def test_workers_write_to_paths_that_are_relative_to_the_driver(client, tmp_path, monkeypatch):
    plate_in(tmp_path, [10, 20, 10])
    monkeypatch.chdir(tmp_path)
    Path("host.fa").write_text(f">host\n{GENOMES['host']}\n")
    with Collection.build("host.fa", "host.sbc", "cpu") as alone:
        alone.profile_samples("sheet.csv", outdir="alone", split="alone/split")
    with DistributedCollection.load("host.sbc", client, "cpu") as spread:
        spread.profile_samples("sheet.csv", outdir="out", split="out/split")
    assert written_in(Path("out/split/B")) == written_in(Path("alone/split/B")) != {}


def test_large_results_of_a_helper_come_through_a_file_that_does_not_stay(client, tmp_path):
    reads = [(f"r{number}", random_text(number, 9000)) for number in range(300)]
    source, out = saved(tmp_path / "in.fq.gz", reads), tmp_path / "out" / "clean.fq"
    out.parent.mkdir()
    with DistributedFilter(Config(), 1 << 10, client, "cpu", chunk_size=1 << 21) as empty:
        screen(empty, source, unmatched=out)
    assert content(out) == fastq(reads) and os.listdir(out.parent) == [out.name]


def test_the_driver_writes_where_the_workers_cannot(load, tmp_path, monkeypatch):
    sheet, reads = plate_in(tmp_path, [40, 30])
    errand, witness = run._SampleFlow.errand, Witness(tmp_path / "log")
    monkeypatch.setattr(
        run._SampleFlow, "errand", lambda flow: replace(errand(flow), paths=("/not/mounted",))
    )
    with load("host", "replicated") as host:
        screen_with(host, sheet, tmp_path / "out", after=[witness])
    assert {process for _, process in witness.seen("write")} == {os.getpid()}
    assert os.getpid() not in {process for _, process in witness.seen("help")}
    assert content(tmp_path / "out/B.matched_2.fastq.gz") == fastq(with_host(reads["B"][1]))


@pytest.mark.parametrize(
    ("when", "harm", "placement"),
    [
        ("write A", signal.SIGKILL, "sharded"),
        ("help A", signal.SIGKILL, "replicated"),
        ("finish B", signal.SIGSTOP, "sharded"),
    ],
)
def test_a_lost_worker_costs_only_its_own_samples(load, client, tmp_path, when, harm, placement):
    client.wait_for_workers(3, timeout=60)
    sheet, _ = plate_in(tmp_path, [200, 100] if when == "help A" else [200, 50, 150])
    witness = Witness(tmp_path / "log", when, harm)
    with dask.config.set({"sbf-dask.deadline": 4}), load("host", placement) as host:
        screen_with(host, sheet, tmp_path / "out", after=[witness], rename=True, reports="tsv.gz")
    victim = int(os.readlink(witness.victim))
    with suppress(ProcessLookupError):
        os.kill(victim, signal.SIGCONT)

    calm = Witness(tmp_path / "calm")
    alone = filter_of(GENOMES["host"], chunk_size=4096)
    screen_with(alone, sheet, tmp_path / "alone", after=[calm], rename=True, reports="tsv.gz")
    assert written_in(tmp_path / "out") == written_in(tmp_path / "alone")
    assert sorted(os.listdir(tmp_path / "out")) == sorted(os.listdir(tmp_path / "alone"))
    by_others = Counter(sample for sample, process in witness.seen("write") if process != victim)
    assert by_others == Counter(sample for sample, _ in calm.seen("write"))


def test_samples_start_again_in_smaller_chunks_if_a_loss_leaves_less_room(load, client, tmp_path):
    client.wait_for_workers(3, timeout=60)
    sheet, _ = plate_in(tmp_path, [200, 300, 300])
    witness, calm = Witness(tmp_path / "log", "write A"), Witness(tmp_path / "calm")
    with load("host", "sharded") as host:
        plan = host.resident._plan
        host.resident._plan = lambda way: replace(plan(way), staging=ChunkMemory(2048))
        screen_with(host, sheet, tmp_path / "out", after=[witness], rename=True)
    alone = filter_of(GENOMES["host"], chunk_size=2048)
    screen_with(alone, sheet, tmp_path / "alone", after=[calm], rename=True)
    assert written_in(tmp_path / "out") == written_in(tmp_path / "alone")
    chunks = [[sample for sample, _ in each.seen("write")].count("A") for each in (witness, calm)]
    assert chunks[0] > chunks[1]


def test_renamed_reads_that_wait_to_be_written_need_no_running_flow(mates, tmp_path, monkeypatch):
    """A flow pauses when another worker is lost, and its files' threads go on without it."""
    consumer, thread = run._SampleFlow.consumer, threading.current_thread()

    def with_backend_only_in_its_turn(flow, backend):
        return consumer(flow, lambda: backend() if threading.current_thread() is thread else None)

    host = filter_of(GENOMES["host"], chunk_size=4096)
    screen(host, *mates, matched=tmp_path / "calm.fq", rename=True)
    monkeypatch.setattr(run._SampleFlow, "consumer", with_backend_only_in_its_turn)
    screen(host, *mates, matched=tmp_path / "paused.fq", rename=True)
    assert content(tmp_path / "paused.fq") == content(tmp_path / "calm.fq") != b""


def rows_of(frame):
    return frame.compute().to_dict("records")


def test_a_lazy_report_is_the_one_that_screen_writes(load, mates, tmp_path):
    alone, report = (
        {name: filter_of(text) for name, text in GENOMES.items()},
        tmp_path / "r.parquet",
    )
    screen(alone, *mates, report=report, trim=True)
    with load("host", "sharded") as host, load("phix", "replicated") as phix:
        frame = lazy_screen({"host": host, "phix": phix}, *mates, trim=True)
        assert rows_of(frame) == pq.read_table(report).to_pylist()
        assert frame.dtypes.equals(frame.compute().dtypes) and len(frame) == 2 * len(FIRSTS)
        frame = lazy_screen(host, saved(tmp_path / "both.fq", interleave(FIRSTS, SECONDS)))
        assert frame["matched"].sum().compute() == 2 * len(with_host(FIRSTS))

        with pytest.raises(ParseError, match=r"bad\.fq: record 151, line 601"):
            lazy_screen(host, saved(tmp_path / "bad.fq", fastq(FIRSTS) + b"oops\n")).compute()
        with pytest.raises(UsageError, match="not a pipe"):
            lazy_screen(host, io.BytesIO(fastq(FIRSTS)))
        with pytest.raises(UsageError, match="on a cluster"):
            lazy_screen([host, alone["phix"]], *mates)


def test_a_sheet_has_a_lazy_report_and_a_table(load, mates, tmp_path):
    saved(tmp_path / "empty.fq", [])
    lines = "sample,fastq_1,fastq_2\ngut,in_1.fq.gz,in_2.fq.gz\nblank,empty.fq,\nskin,in_1.fq.gz,\n"
    (sheet := tmp_path / "sheet.csv").write_text(lines + "gone,gone.fq,\n")
    alone = {name: filter_of(text) for name, text in GENOMES.items()}
    table = screen_samples(alone, sheet, tmp_path / "out", reports="parquet").table().to_pydict()
    assert table["status"] == ["screened"] * 3 + ["failed"] and "gone.fq" in table["error"][3]
    assert table["records"] == [300, 0, 150, None]
    assert table["matched_host"][0] == 2 * len(with_host(FIRSTS))
    with load("host", "replicated") as host, load("phix", "replicated") as phix:
        with pytest.raises(InputError, match=r"gone\.fq"):
            lazy_screen_samples(host, sheet)
        sheet.write_text(lines)
        frame = lazy_screen_samples({"host": host, "phix": phix}, sheet)
        assert frame.npartitions == 3
        assert rows_of(frame) == [
            {"sample": name, **row}
            for name in table["sample"][:3]
            for row in pq.read_table(tmp_path / f"out/{name}.report.parquet").to_pylist()
        ]
        matched = frame.groupby("sample")["matched"].sum().compute()
        assert matched.to_dict() == dict(
            zip(["gut", "skin"], table["matched_records"][::2], strict=True)
        )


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
        screen(many, folder, unmatched=out, rename=True, report=tmp_path / "many.tsv")
        assert many.collect_report(folder) == filter_of(GENOMES["host"]).collect_report(folder)
    names = [each[36:].partition(b"\0")[0] for each in read_bam(out)[1]]
    alone, report = filter_of(GENOMES["host"]), tmp_path / "alone.tsv"
    alias = screen(alone, folder, unmatched=out, rename=True, report=report).sections["alias"]
    assert names == [f"{alias.name}_{at // 2 + 1}".encode() for at in range(len(kept))]
    assert report.read_bytes() == (tmp_path / "many.tsv").read_bytes()
