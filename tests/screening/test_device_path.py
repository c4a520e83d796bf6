"""The GPU does the work itself, says when it cannot, and keeps the reads that the CPU keeps."""

import gzip
import io
import logging
import lzma
import os
import random
import shutil
import signal
import subprocess
import sys

import numpy as np
import pytest

from sbf_dask import DistributedFilter, Filter, screen
from sbf_dask.backends import select_backend
from sbf_dask.backends.lines import Fields
from sbf_dask.backends.sums import Fate
from sbf_dask.cluster.launch import ClusterOptions, connect
from sbf_dask.reads import codecs, parser, streams, text
from tests.oracle import fasta, fastq
from tests.reads.gzip_samples import member
from tests.screening.world import GENOMES, content, filter_of, pairs, saved, with_host, without_host

pytestmark = pytest.mark.gpu

MATES = [[(title, letters or "N") for title, letters in side] for side in pairs(300)]
STORED = {
    "plain": bytes,
    "gzip": lambda data: member(random.Random(0), data, 6, 0, 3000),
    "members": lambda data: gzip.compress(data[:777]) + member(random.Random(1), data[777:], 1, 0),
    "bgzf": lambda data: codecs.compress(data, ".gz") + codecs.ending(".gz"),
}


@pytest.fixture(scope="module")
def host():
    return filter_of(GENOMES["host"], backend="gpu", chunk_size=1 << 15)


@pytest.fixture
def without_the_host(monkeypatch):
    """Any use of the host's parser, inflater, deflater or TSV fields fails the test."""

    def forbid():
        for owner, name in (
            (parser, "_scan"),
            (streams.SerialStream, "read"),
            ("sbf_dask.backends.gpu.decoding", "HostInflater"),
            ("sbf_dask.backends.gpu.backend", "compress"),
            ("sbf_dask.outputs.report_file", "tsv_text"),
            ("sbf_dask.steps.report", "tsv_text"),
        ):
            target = (f"{owner}.{name}",) if isinstance(owner, str) else (owner, name)
            monkeypatch.setattr(*target, None)

    return forbid


@pytest.mark.parametrize(
    ("stored", "write", "piped"),
    [
        ("gzip", fastq, False),
        ("gzip", fasta, True),
        ("members", fastq, True),
        ("bgzf", fastq, False),
        ("plain", fasta, False),
    ],
)
def test_the_gpu_alone_gives_the_same_files_as_the_cpu(
    host, tmp_path, monkeypatch, without_the_host, stored, write, piped
):
    files = [saved(tmp_path / str(n), STORED[stored](write(side))) for n, side in enumerate(MATES)]
    outputs = {name: tmp_path / f"{name}.gz" for name in ("matched", "unmatched", "unmatched2")}
    outputs |= {name: tmp_path / name for name in ("report", "summary")}

    def written(by):
        screen(by, *(io.BytesIO(f.read_bytes()) if piped else f for f in files), **outputs)
        return [content(path) for path in outputs.values()]

    expected = written(filter_of(GENOMES["host"]))
    assert expected[1:3] == [write(without_host(side)) for side in MATES]
    without_the_host()
    peeks, inflate = [], text.BgzfText._inflate
    monkeypatch.setattr(
        text.BgzfText, "_inflate", lambda *given: peeks.append(len(given[1])) or inflate(*given)
    )
    assert written(host) == expected
    assert sum(peeks) < 100  # enough to tell BAM from text


@pytest.mark.parametrize("stored", STORED)
@pytest.mark.parametrize("write", [fastq, fasta])
def test_the_gpu_alone_builds_and_queries(
    host, tmp_path, monkeypatch, without_the_host, stored, write
):
    reads = saved(tmp_path / "reads", STORED[stored](write(with_host(MATES[0]))))

    def written(backend):
        with Filter(host.config, 1 << 18, backend) as built:
            built.insert_fastx(reads)
            built.query_fastx(reads, tmp_path / "report")
            return built.load_factor, (tmp_path / "report").read_bytes()

    expected = written("cpu")
    without_the_host()
    monkeypatch.setattr("sbf_dask.bloom.querying.numbered_text", None)
    assert written("gpu") == expected


@pytest.mark.parametrize(
    ("stored", "warned"),
    [
        (STORED["gzip"], []),
        (lzma.compress, ["decompressed"]),
        (lambda data: data.replace(b"\n@", b"\n\n@"), ["parsed"]),
    ],
)
def test_a_run_says_when_the_host_did_much_of_the_work(host, tmp_path, caplog, stored, warned):
    files = [saved(tmp_path / str(n), stored(fastq(side))) for n, side in enumerate(MATES)]
    with caplog.at_level(logging.WARNING, "sbf_dask.engine.host_work"):
        assert screen(host, *files).records == 600
    said = [each.args for each in caplog.records if each.name.endswith("host_work")]
    assert [(work, count == chunks) for _, count, chunks, work, _ in said] == [
        (work, True) for work in warned
    ]


@pytest.mark.skipif(not shutil.which("nvidia-smi"), reason="an emulated GPU fails as a CPU does")
def test_a_worker_killed_in_the_middle_of_a_stream_changes_no_output(host, tmp_path, caplog):
    files = [saved(tmp_path / f"{n}.gz", fastq(side) * 200) for n, side in enumerate(MATES)]
    host.save(tmp_path / "host.sbf")
    outputs, done = {name: tmp_path / f"{name}.gz" for name in ("unmatched", "unmatched2")}, []
    with (
        connect(ClusterOptions("gpu", workers=2)) as client,
        DistributedFilter.load(tmp_path / "host.sbf", client, "gpu", chunk_size=1 << 19) as shared,
    ):
        workers = list(client.run(os.getpid).values())

        def kill_all_once(size):
            done.append(size)
            for process in workers * (len(done) == 1):
                os.kill(process, signal.SIGKILL)

        screen(shared, *files, **outputs, progress=kill_all_once)
    assert 0 < done[0] < sum(file.stat().st_size for file in files)
    assert "restoring the filter" in caplog.text
    assert [content(path) for path in outputs.values()] == [
        fastq(without_host(side)) * 200 for side in MATES
    ]


@pytest.mark.parametrize("odd_id", ["é", "\udcff", "x"])
def test_reports_are_the_same_with_split_records_odd_ids_and_several_filters(
    tmp_path, caplog, odd_id
):
    caplog.set_level(logging.ERROR, "sbf_dask")  # pytest-xdist cannot pass this file's name on
    records = [*MATES[0][:30], ("long x", GENOMES["host"]), (odd_id, "A"), *MATES[1][:30]]
    stored = "".join(f">{title}\n{letters}\n" for title, letters in records)
    reads = saved(tmp_path / "a\tb\udcff.fa", stored.encode(errors="surrogateescape"))

    def reports(backend):
        filters = [filter_of(each, backend=backend, chunk_size=2000) for each in GENOMES.values()]
        filters[0].query_fastx([reads, reads], tmp_path / "query.tsv")
        filters[0].query_fastx(reads, tmp_path / "one.tsv")
        screen(filters, [reads, reads], report=tmp_path / "screen.tsv")
        return [(tmp_path / f"{name}.tsv").read_bytes() for name in ("query", "one", "screen")]

    assert reports("gpu") == reports("cpu")


@pytest.mark.parametrize("first", [0, 7, 99, 100, 999_990, 2**32 - 5, 10**12 - 1])
def test_the_device_numbers_lines_across_every_width(first):
    backend, values = select_backend("gpu"), np.arange(25) ** 3
    with backend.slot():
        ids = backend.upload(np.frombuffer(b"ab" * 25, np.uint8)), backend.upload(2 * np.arange(26))
        lines = backend.format_lines(Fields([ids], [backend.upload(values)]), 1 << 20)
        for start, stop, sides in (0, 25, 1), (3, 4, 1), (11, 23, 1), (1, 25, 2):
            rows = enumerate(values[start:stop])
            expected = "".join(f"{first + row // sides}\tab\t{value}\n" for row, value in rows)
            pieces = backend.encode_lines(lines.slice(start, stop), first, sides, None)
            assert b"".join(pieces).decode() == expected


def test_real_pairs_take_the_device_path(shared_data, tmp_path, without_the_host):
    if not shutil.which("nvidia-smi"):
        pytest.skip("too slow on an emulated GPU")
    files = [shared_data / f"reads/sars_cov_2_illumina_R{mate}.fq.gz" for mate in (1, 2)]
    names = ("matched", "matched2", "unmatched", "unmatched2")
    # For a name that states a format, the host would look at the input's start before the job.
    outputs = {name: tmp_path / f"{name}.gz" for name in names}

    def written(backend):
        virus = Filter.from_fastx(shared_data / "refs/sars_cov_2.fa.gz", backend=backend)
        return screen(virus, *files, **outputs), [content(path) for path in outputs.values()]

    summary, texts = expected = written("cpu")
    assert summary.matched_records > summary.unmatched_records
    assert sum(map(len, texts)) == sum(len(content(file)) for file in files)
    without_the_host()
    assert written("gpu") == expected


def test_a_gpu_command_rehearses_and_needs_neither_numba_nor_dask(host, tmp_path):
    files = [saved(tmp_path / f"{n}.gz", side[:20]) for n, side in enumerate(MATES)]
    host.save(tmp_path / "host.sbf")
    script = """if True:
        import sys
        from sbf_dask.backends.gpu import warm_up
        from sbf_dask.cli import main, session

        session._LARGE_BYTES, usual = 0, warm_up.warm_up
        warm_up.warm_up = lambda: print(usual() or "rehearsed")
        main.main()
        print(*sorted({"dask", "numba", "pandas"} & set(sys.modules)))
    """
    words = ["screen", tmp_path / "host.sbf", *files, "--unmatched", tmp_path / "out.gz"]
    command = [sys.executable, "-c", script, *words, "--backend", "gpu"]
    assert subprocess.check_output(command).split() == [b"rehearsed"]


@pytest.mark.parametrize("count", [0, 1, 513, 70_001])
@pytest.mark.parametrize("step", [1, 2])
def test_the_rows_of_some_fates_are_found_in_order(count, step):
    gpu, wanted = select_backend("gpu"), [Fate.IN, Fate.UNJUDGED]
    fates = np.random.default_rng(count).integers(0, len(Fate), count, np.uint8)
    with gpu.slot():
        rows = gpu.download(gpu.find_fates(gpu.upload(fates), wanted, step))
    assert rows.tolist() == [row for row, fate in enumerate(fates[::step]) if fate in wanted]
