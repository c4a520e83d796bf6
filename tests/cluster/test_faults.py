"""The real commands on a real cluster, while its workers die, hang, join or disagree."""

import logging
import os
import shlex
import shutil
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import wait
from contextlib import closing, suppress
from pathlib import Path

import dask
import psutil
import pytest
from distributed import Client, Future, LocalCluster, Security, Status

from benchmarks.suite import traffic_of
from sbf_dask import Config, DistributedFilter, Filter, ResourceError
from sbf_dask.cli.main import main
from sbf_dask.cluster.launch import owned_cluster
from sbf_dask.cluster.nodes import local_nanny
from sbf_dask.cluster.security import free_port, tls_arguments
from sbf_dask.engine.dask import settings, worker_state, workers
from sbf_dask.engine.dask.worker_state import WorkerState
from sbf_dask.staging import ChunkMemory
from sbf_dask.table import FilterTable
from tests.clusters import forked_cluster
from tests.oracle import stored_payload

ROOT = Path(__file__).parents[2]
SIZE_BYTES = 1 << 20
CHUNK_BYTES = 1 << 15
SMALL_CHUNKS = ["--chunk-size", CHUNK_BYTES]
BUILD = ["build", "genome.fa", "-o", "out.sbf", "--size", SIZE_BYTES]
QUERY = ["query", "expected.sbf", "reads.fq", "-o", "out.tsv", "--placement=sharded"]
SCREEN = ["screen", "expected.sbf", "reads.fq", "--matched=out.fq", "--report=out.tsv"]


@pytest.fixture(scope="module")
def backend(backend):
    if backend == "gpu" and not shutil.which("nvidia-smi"):
        pytest.skip("an emulated GPU fails as a CPU does")
    return backend


@pytest.fixture(scope="module")
def inputs(backend, tmp_path_factory):
    """A genome, reads, and what one process makes of them without Dask."""
    folder = tmp_path_factory.mktemp("inputs")
    simulate = [sys.executable, ROOT / "examples/simulate.py", "--bases=300000", "--reads=2000"]
    subprocess.run([*simulate, folder], check=True)
    subprocess.run(["gzip", "--decompress", "--keep", folder / "reads.fq.gz"], check=True)
    with Filter(Config(), bits=8 * SIZE_BYTES, backend=backend) as alone:
        alone.insert_fastx(folder / "genome.fa")
        alone.save(folder / "expected.sbf")
        alone.query_fastx(folder / "reads.fq", folder / "expected.tsv")
        matched = alone.collect_report(folder / "reads.fq")["matched"].to_pylist()
    lines = (folder / "reads.fq").read_text().splitlines(keepends=True)
    kept = [line for number, line in enumerate(lines) if matched[number // 4]]
    (folder / "expected.fq").write_text("".join(kept))
    return folder


@pytest.fixture(autouse=True)
def folder(inputs, tmp_path, monkeypatch):
    for file in inputs.iterdir():
        (tmp_path / file.name).symlink_to(file)
    monkeypatch.chdir(tmp_path)


def written():
    """What is in the working folder, apart from the inputs."""
    return sorted(path.name for path in Path().iterdir() if not path.is_symlink())


def assert_written_as_expected(*suffixes):
    assert written() == sorted(f"out.{suffix}" for suffix in suffixes)
    for suffix in suffixes:
        assert Path(f"out.{suffix}").read_bytes() == Path(f"expected.{suffix}").read_bytes()


def assert_all_end(processes):
    give_up = time.monotonic() + 20
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            while process.status() != psutil.STATUS_ZOMBIE:
                assert time.monotonic() < give_up
                time.sleep(0.05)


@pytest.fixture(scope="module")
def cluster(backend, tmp_path_factory):
    with forked_cluster(backend, workers=2) as client:
        # On a busy host, a first job can take longer to start than the tests' short deadlines.
        with DistributedFilter(Config(), 8 * SIZE_BYTES, client, backend) as first:
            first.insert_sequence("ACGT" * 20)
        tls = tls_arguments(client.security, "client", tmp_path_factory.mktemp("keys"))
        yield client, ["--scheduler", client.scheduler.address, "--backend", backend, *tls]


@pytest.fixture
def client(cluster):
    cluster[0].wait_for_workers(2, timeout=60)
    return cluster[0]


@pytest.fixture
def run(client, cluster, monkeypatch, capsys):
    """Run a command on the cluster, in this process. It gives the exit status and the messages."""
    for name in ("handlers", "propagate", "level"):  # `main` changes these
        logger = logging.getLogger("sbf_dask")
        monkeypatch.setattr(logger, name, getattr(logger, name))

    def run(*words):
        monkeypatch.setattr(
            sys, "argv", ["sbf-dask", *map(str, [*words, *cluster[1], *SMALL_CHUNKS])]
        )
        try:
            main()
        except SystemExit as leaving:
            return leaving.code, capsys.readouterr().err
        return 0, capsys.readouterr().err

    return run


@pytest.fixture
def scratch(tmp_path_factory):
    return tmp_path_factory.mktemp("scratch")


@pytest.fixture
def start_job(backend, scratch):
    """Start a whole job in its own process group, as a terminal or a batch system would."""
    jobs = []

    def start(*words, program=("-m", "sbf_dask"), **variables):
        job = psutil.Popen(
            [sys.executable, *program, *map(str, words), "--backend", backend],
            **dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE),
            env={**os.environ, "TMPDIR": str(scratch), **variables},
            start_new_session=True,
            # A test run in the background inherits an ignored Ctrl-C.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
        jobs.append(job)
        return job

    yield start
    for job in jobs:
        if job.poll() is None:
            os.killpg(job.pid, signal.SIGKILL)


def doom(client, method, call=1, signal_number=signal.SIGKILL):
    """Make one worker signal itself at the end of the given call of a method.

    With no signal, calls stop returning, and the rest of the worker carries on.
    """

    def arm():
        kind = FilterTable if hasattr(FilterTable, method) else WorkerState
        original, calls = getattr(kind, method), iter(range(1, sys.maxsize))

        def fatal(*arguments, **keywords):
            result = original(*arguments, **keywords)
            if next(calls) >= call:
                os.kill(os.getpid(), signal_number) if signal_number else time.sleep(3600)
            return result

        setattr(kind, method, fatal)
        return os.getpid()

    victim = min(client.nthreads())
    return psutil.Process(client.run(arm, workers=[victim])[victim])


@pytest.mark.parametrize(
    ("words", "method", "call", "outputs"),
    [
        pytest.param(BUILD, "insert", 3, ["sbf"], id="build"),
        pytest.param(BUILD, "save", 1, ["sbf"], id="save"),
        pytest.param(QUERY, "load", 1, ["tsv"], id="load"),
        pytest.param(QUERY, "probe", 6, ["tsv"], id="query"),
        pytest.param(SCREEN, "probe", 6, ["fq", "tsv"], id="screen"),
    ],
)
def test_a_killed_worker_changes_no_output(client, run, words, method, call, outputs):
    victim = doom(client, method, call)
    status, messages = run(*words)
    assert status == 0, messages
    assert "restoring the filter" in messages
    assert not victim.is_running()
    assert_written_as_expected(*outputs)


def test_a_filter_that_outlives_a_worker_exchanges_as_before(client, backend):
    options = {"backend": backend, "chunk_size": CHUNK_BYTES}
    with DistributedFilter(Config(), 8 * SIZE_BYTES, client, **options) as built:
        built.insert_fastx("genome.fa")
        victim = doom(client, "probe", 6)
        built.query_fastx("reads.fq", "out.tsv")
        built.save("out.sbf")
        traffic = traffic_of(built)
    assert not victim.is_running()
    assert set(traffic) == {"on device" if backend == "gpu" else "through Dask"}
    assert_written_as_expected("sbf", "tsv")


@pytest.mark.parametrize(
    ("method", "call", "signal_number", "words"),
    [
        pytest.param("probe", 6, signal.SIGSTOP, "silent for 4 s", id="frozen"),
        pytest.param("probe", 3, None, "has finished nothing in 4 s", id="stuck working"),
        pytest.param("load", 1, None, "has not answered in 4 s", id="stuck loading"),
        pytest.param("close", 1, None, "2,000 records", id="stuck closing"),
    ],
)
def test_a_hung_worker_is_replaced_after_the_deadline(
    client, run, monkeypatch, method, call, signal_number, words
):
    monkeypatch.setattr(settings, "STALL_DEADLINES", 1)
    monkeypatch.setattr(workers, "_STRAGGLER_FACTOR", 1)
    victim = doom(client, method, call, signal_number)
    try:
        with dask.config.set({"sbf-dask.deadline": 4}):
            status, messages = run(*QUERY)
        assert status == 0, messages
        assert words in messages
        assert_all_end([victim])  # or its memory would still be taken
    finally:
        with suppress(psutil.NoSuchProcess):
            victim.kill()
    assert_written_as_expected("tsv")


def test_a_worker_that_comes_back_on_its_old_port_is_known_to_be_empty(backend):
    network = {"host": "127.0.0.1", "protocol": "tcp", "security": Security()}
    port = free_port("127.0.0.1", range(23200, 23300))
    worker = {
        "cls": local_nanny,
        "options": {"gpus": 0, "threads": 1, "worker_port": port, **network},
    }
    with (
        owned_cluster(network, workers={0: worker}) as client,
        dask.config.set({"sbf-dask.deadline": 3}),
        DistributedFilter.load("expected.sbf", client, backend, chunk_size=CHUNK_BYTES) as loaded,
    ):
        before, victim = client.nthreads(), doom(client, "probe", 3)
        loaded.query_fastx("reads.fq", "out.tsv")
        assert client.nthreads() == before and not victim.is_running()
    assert_written_as_expected("tsv")


def test_a_peer_that_the_client_knows_to_be_lost_is_a_lost_worker(monkeypatch, caplog):
    """Workers in the client's process see its futures, so Dask refuses their call at once."""

    def call_too_late(worker, kind, address, key, *arguments, real=worker_state.call_actor):
        with lock:
            if not lost:
                lost.append(next(w for w in cluster.workers.values() if w.address == address))
                client.sync(lost[0].close, executor_wait=False)
                while Future(key, client).status == "finished":
                    time.sleep(0.01)
        return real(worker, kind, address, key, *arguments)

    lost, lock, ports = [], threading.Lock(), ("dashboard_address", "worker_dashboard_address")
    network = {"host": "127.0.0.1", "protocol": "tcp", **dict.fromkeys(ports, "127.0.0.1:0")}
    with (
        LocalCluster(n_workers=2, processes=False, memory_limit=0, **network) as cluster,
        Client(cluster) as client,
        DistributedFilter.load("expected.sbf", client, "cpu", placement="sharded") as loaded,
    ):
        monkeypatch.setattr(worker_state, "call_actor", call_too_late)
        monkeypatch.setattr(workers, "_REPLACEMENT_SECONDS", 0)
        # The task must meet the loss before the driver's own watch does.
        monkeypatch.setattr(workers.Workers, "wait", lambda _, futures, *__: wait(futures, 0.01))
        loaded.query_fastx("reads.fq", "out.tsv")
    assert "Worker holding Actor was lost" in caplog.text
    assert_written_as_expected("tsv")


@pytest.mark.parametrize("paused", [1, 2])
def test_workers_that_dask_pauses_are_left_out_or_named(monkeypatch, paused):
    ports = dict.fromkeys(("dashboard_address", "worker_dashboard_address"), "127.0.0.1:0")
    monkeypatch.setattr(workers, "_REPLACEMENT_SECONDS", 0.1)

    def pause(_):
        for worker in [*cluster.workers.values()][:paused]:
            worker.loop.add_callback(setattr, worker, "status", Status.paused)

    with (
        dask.config.set({"sbf-dask.deadline": 2}),
        LocalCluster(
            n_workers=2, processes=False, memory_limit=0, host="127.0.0.1", protocol="tcp", **ports
        ) as cluster,
        Client(cluster) as client,
        DistributedFilter.load("expected.sbf", client, "cpu", chunk_size=4096) as loaded,
    ):
        if paused == 2:
            with pytest.raises(ResourceError, match="Dask has paused every worker"):
                loaded.query_fastx("reads.fq", "out.tsv", progress=pause)
        else:
            loaded.query_fastx("reads.fq", "out.tsv", progress=pause)
            assert_written_as_expected("tsv")


def test_a_pause_of_the_whole_job_is_not_taken_for_a_hung_worker(start_job):
    words = ("query", "expected.sbf", "-", "-o", "out.tsv", "--workers=2", *SMALL_CHUNKS)
    job = start_job(*words, DASK_SBF_DASK__DEADLINE="3")
    reads = Path("reads.fq").read_bytes()
    job.stdin.write(reads[:-1000])
    job.suspend()
    time.sleep(3.5)
    job.resume()
    messages = job.communicate(reads[-1000:])[1].decode()
    assert job.returncode == 0, messages
    assert "warning" not in messages
    assert_written_as_expected("tsv")


def test_abandoned_queries_leave_the_client_usable(client, backend):
    options = {"backend": backend, "chunk_size": 1024, "placement": "sharded"}
    with DistributedFilter.load("expected.sbf", client, **options) as loaded:
        for _ in range(20):
            with closing(loaded.stream_report("reads.fq")) as batches:
                assert next(batches)["record"][0].as_py() == 0
    assert client.submit(abs, -1).result() == 1


def test_a_loss_that_a_pipe_cannot_make_good_ends_with_status_3(client, run):
    doom(client, "insert", 3)
    with subprocess.Popen(["cat", "genome.fa"], stdout=subprocess.PIPE) as source:
        status, messages = run("build", f"/dev/fd/{source.stdout.fileno()}", *BUILD[2:])
    assert status == 3
    assert "a pipe cannot be read again" in messages
    assert written() == []


def test_a_late_worker_does_no_harm_and_too_few_are_an_error(client, backend, monkeypatch):
    def add_worker(_):
        if len(client.nthreads()) == 2:
            client.cluster.scale(3)
            client.wait_for_workers(3, timeout=60)

    options = {"client": client, "backend": backend, "chunk_size": CHUNK_BYTES}
    with DistributedFilter(Config(), 8 * SIZE_BYTES, **options) as built:
        built.insert_fastx("genome.fa", progress=add_worker)
        built.query_fastx("reads.fq", "out.tsv")
        built.save("out.sbf")
    assert_written_as_expected("sbf", "tsv")

    # Three workers have room for the filter, and two do not.
    room = ChunkMemory(CHUNK_BYTES).reserve_bytes(backend) + SIZE_BYTES * 2 // 5
    monkeypatch.setattr(workers, "_REPLACEMENT_SECONDS", 0.5)
    with DistributedFilter.load("out.sbf", worker_memory=room, **options) as loaded:
        client.cluster.scale(2)
        while len(client.nthreads()) > 2:
            time.sleep(0.05)
        for _ in range(2):  # what is left of the filter must not answer a second try either
            with pytest.raises(ResourceError, match=r"cannot be restored: .* needs 1\.0 MiB"):
                loaded.query_fastx("reads.fq")


@pytest.mark.parametrize("words", [BUILD, QUERY], ids=["build", "query"])
def test_a_path_that_a_worker_cannot_see_is_named(client, run, words):
    def hide(name):
        real = os.access = getattr(os.access, "real", os.access)
        if name:
            os.access = lambda path, mode: not str(path).endswith(name) and real(path, mode)
            os.access.real = real

    hidden = "genome.fa" if words is BUILD else "expected.sbf"
    client.run(hide, hidden, workers=[max(client.nthreads())])
    status, messages = run(*words)
    client.run(hide, None)
    assert status == 1
    assert f"{hidden}: worker " in messages
    assert "cannot see" in messages
    assert written() == []


def test_another_version_on_a_worker_is_named(client, run):
    def install(version):
        import sbf_dask

        before, sbf_dask.__version__ = sbf_dask.__version__, version
        return before

    odd_one = [max(client.nthreads())]
    (version,) = client.run(install, "0.9.0", workers=odd_one).values()
    status, messages = run(*BUILD)
    client.run(install, version, workers=odd_one)
    assert status == 3
    assert "has 0.9.0" in messages
    assert written() == []


def test_a_build_resumes_after_the_whole_job_is_killed(run, start_job):
    job = start_job(*BUILD, "--chunk-size=1KiB", "--checkpoint-seconds=0")
    while not Path("out.sbf.checkpoint.json").exists():
        assert job.poll() is None
        time.sleep(0.01)
    time.sleep(0.3)
    os.killpg(job.pid, signal.SIGKILL)
    job.communicate()
    assert "out.sbf" not in written()
    status, messages = run(*BUILD)
    assert status == 0, messages
    assert "resuming from" in messages
    assert "299,970 k-mers from 300,000 letters" in messages
    assert_written_as_expected("sbf")


def test_a_checkpoint_of_a_changed_input_is_not_resumed(backend, caplog):
    def interrupt(size):
        if Path("kept.json").exists():
            raise KeyboardInterrupt

    options = {"checkpoint": "kept", "checkpoint_seconds": 0}
    text = Path("genome.fa").read_text()
    Path("new.fa").write_text(text.replace("A", "C"))
    with Filter(Config(), 8 * SIZE_BYTES, backend, chunk_size=CHUNK_BYTES) as built:
        with pytest.raises(KeyboardInterrupt):
            built.insert_fastx("new.fa", progress=interrupt, **options)
        built.clear()
        Path("new.fa").write_text(text)  # of the same size
        built.insert_fastx("new.fa", **options)
        built.save("out.sbf")
    assert "starting anew" in caplog.text
    assert written() == ["new.fa", "out.sbf"]
    assert stored_payload(Path("out.sbf")) == stored_payload(Path("expected.sbf"))


@pytest.mark.parametrize(
    ("workers", "send", "signal_number"),
    [
        pytest.param(1, os.kill, signal.SIGTERM, id="SIGTERM"),
        pytest.param(2, os.killpg, signal.SIGINT, id="Ctrl-C"),
        pytest.param(2, os.killpg, signal.SIGTERM, id="wall time"),
    ],
)
def test_a_signal_leaves_nothing_behind(workers, send, signal_number, start_job, scratch):
    job = start_job(
        "query", "expected.sbf", "-", "-o", "out.tsv", "--workers", workers, *SMALL_CHUNKS
    )
    with job.stdin as pipe:
        pipe.write(Path("reads.fq").read_bytes() * 4)  # returns once the job is well under way
        children = job.children(recursive=True)
        assert written() != []
        send(job.pid, signal_number)
        assert job.wait(timeout=50) == 130
    messages = job.stderr.read().decode()
    assert messages.endswith("sbf-dask: interrupted\n")
    assert all(line.startswith("sbf-dask: ") for line in messages.splitlines() if line), messages
    assert_all_end(children)
    assert written() == []
    assert not list(scratch.iterdir())


def test_the_workstation_script_serves_commands_until_it_is_stopped(start_job, scratch):
    server = start_job(program=[ROOT / "deploy/workstation.py"])
    flags = shlex.split(server.stdout.readline().decode())
    job = start_job(*BUILD, *flags)
    messages = job.communicate()[1]
    assert job.returncode == 0, messages
    assert_written_as_expected("sbf")
    children = server.children(recursive=True)
    server.terminate()
    assert b"Traceback" not in server.communicate(timeout=50)[1]
    assert server.returncode == 0
    assert_all_end(children)
    assert not list(scratch.iterdir())
