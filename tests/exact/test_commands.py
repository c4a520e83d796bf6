"""`index` and `locate` on real clusters, and through the command line."""

import json
import os
import signal
import subprocess
import sys

import pytest

from sbf_dask import DistributedFilter, DistributedIndex, ExactIndex, Filter, UsageError
from sbf_dask.engine.dask.engine import DaskEngine
from sbf_dask.engine.dask.workers import Workers
from sbf_dask.exact.building import build_index
from sbf_dask.reads.inputs import fastx_inputs
from sbf_dask.staging import ChunkMemory
from tests.clusters import forked_cluster
from tests.exact.texts import HOSTILE, random_dna, read_paf, simulate_reads, write_fasta

RECORDS = {name: HOSTILE[name](30_000) for name in ("random", "satellite", "one letter", "n rich")}
TIGHT = 1_300_000


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Inputs, and what one CPU device makes of them."""
    folder = tmp_path_factory.mktemp("commands")
    index = ExactIndex.build(write_fasta(folder / "ref.fa", RECORDS), folder / "ref.sai", "cpu")
    reads = write_fasta(folder / "reads.fa", simulate_reads(RECORDS, 300, 0.01))
    index.locate_fastx(reads, folder / "best.paf")
    write_fasta(folder / "primers.fa", {"p": RECORDS["satellite"][:20], "q": "GATTACA"})
    index.locate_fastx(folder / "primers.fa", folder / "all.paf", all=True)
    Filter.from_fastx(folder / "ref.fa", backend="cpu").save(folder / "ref.sbf")
    return folder


@pytest.fixture(scope="module")
def client():
    with forked_cluster("cpu", workers=4, protocol="tcp") as client:
        yield client


def command(*arguments, **options):
    line = [sys.executable, "-m", "sbf_dask", *map(str, arguments)]
    return subprocess.run(line, capture_output=True, **options)


def killer(client, after_calls):
    """A progress callback that kills one of the cluster's workers, and the ids it has killed."""
    victim, calls, killed = min(client.run(os.getpid).values()), [], []

    def progress(size):
        calls.append(size)
        if len(calls) == after_calls:
            os.kill(victim, signal.SIGKILL)
            killed.append(victim)

    return progress, killed


def test_four_workers_give_the_bytes_of_one_device(client, folder, tmp_path):
    options = {"memory": TIGHT, "chunk_size": 4096}
    index = DistributedIndex.build(folder / "ref.fa", tmp_path / "r.sai", client, "cpu", **options)
    assert (tmp_path / "r.sai").read_bytes() == (folder / "ref.sai").read_bytes()
    with DistributedFilter.load(folder / "ref.sbf", client, "cpu", placement="sharded") as sharded:
        for filter in (None, sharded):
            index.locate_fastx(folder / "reads.fa", tmp_path / "best.paf", filter=filter)
            assert (tmp_path / "best.paf").read_bytes() == (folder / "best.paf").read_bytes()
    queries = ["GATTACA", RECORDS["random"][:80]]
    local = ExactIndex.load(folder / "ref.sai", "cpu")
    assert index.locate_records(queries, all=True) == local.locate_records(queries, all=True)
    with pytest.raises(UsageError, match="runs where the index does"):
        index.locate_records(queries, filter=Filter.load(folder / "ref.sbf", "cpu"))


def test_a_worker_killed_among_the_blocks_changes_nothing(client, folder, tmp_path):
    progress, killed = killer(client, after_calls=3)
    engine, path = DaskEngine(Workers(client, "cpu"), ChunkMemory()), tmp_path / "r.sai"
    inputs = fastx_inputs(folder / "ref.fa")
    built = build_index(engine, inputs, path, 1_170_000, sorting=lambda size: progress)
    assert killed and built.blocks >= 50
    assert path.read_bytes() == (folder / "ref.sai").read_bytes()
    assert list(tmp_path.iterdir()) == [path]


def test_a_worker_killed_among_the_reads_changes_nothing(client, folder, tmp_path):
    progress, killed = killer(client, after_calls=3)
    index = DistributedIndex.load(folder / "ref.sai", client, "cpu", chunk_size=1024)
    index.locate_fastx(folder / "reads.fa", tmp_path / "best.paf", progress=progress)
    assert killed
    assert (tmp_path / "best.paf").read_bytes() == (folder / "best.paf").read_bytes()


def test_the_commands_give_the_same_bytes(backend, folder, tmp_path):
    workers = 2 if backend == "cpu" else 1
    index, options = tmp_path / "r.sai", ("--backend", backend)
    built = command("index", folder / "ref.fa", "-o", index, "--workers", workers, *options)
    assert built.returncode == 0, built.stderr
    assert index.read_bytes() == (folder / "ref.sai").read_bytes()

    options += ("--filter", folder / "ref.sbf", "--summary", tmp_path / "summary.json", "-q")
    located = command("locate", index, "-", *options, input=(folder / "reads.fa").read_bytes())
    assert (located.stdout, located.stderr) == ((folder / "best.paf").read_bytes(), b"")
    summary, lines = (
        json.loads((tmp_path / "summary.json").read_text()),
        read_paf(folder / "best.paf"),
    )
    assert (summary["records"], summary["bases"]) == (300, 45_000)
    assert (summary["loci"], summary["hits"]) == (len(lines), sum(line["hits"] for line in lines))


def test_all_writes_a_compressed_file(folder, tmp_path):
    output = tmp_path / "all.paf.gz"
    command("locate", folder / "ref.sai", folder / "primers.fa", "--all", "-o", output, check=True)
    assert len(read_paf(output)) > 100 and read_paf(output) == read_paf(folder / "all.paf")


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["index", "ref.fa", "--memory", "100KiB", "--backend", "cpu"], 3, "at least 2MiB"),
        (["locate", "ref.sbf", "reads.fa"], 1, "not an sbf-dask index"),
        (["locate", "ref.sai", "reads.fa", "--filter", "ref.sbf", "-k", "25"], 2, "give -k 31"),
        (["locate", "ref.sai", "reads.fa", "--filter", "other.sbf"], 1, "another reference"),
    ],
)
def test_a_refusal_is_one_message_and_leaves_no_file(folder, tmp_path, arguments, status, message):
    other = write_fasta(folder / "other.fa", {"other": random_dna(30_000, seed=9)})
    Filter.from_fastx(other, backend="cpu").save(folder / "other.sbf")
    result = command(*arguments, "-o", tmp_path / "out", "-q", cwd=folder, text=True)
    assert result.returncode == status
    assert message in result.stderr and result.stderr.count("\n") == 1
    assert not list(tmp_path.iterdir())


def test_the_example_confirms_and_places(pytestconfig):
    example = pytestconfig.rootpath / "examples" / "locate_reads.py"
    output = subprocess.run([sys.executable, example], capture_output=True, text=True).stdout
    unique, repeat, foreign, primer = output.splitlines()
    assert unique.endswith("120 exact; chromosome:5000 +, quality 255")
    assert repeat.endswith("quality 0") and foreign.endswith(" 0 exact; not placed")
    assert primer.endswith("[20000, 40400]")
