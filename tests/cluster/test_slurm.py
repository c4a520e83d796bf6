"""Jobs through a real one-node SLURM, which these tests start on loopback and stop again."""

import gzip
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import pytest

from sbf_dask import Config, Filter

ROOT = Path(__file__).parents[2]
PATH = f"{Path(sys.executable).parent}:{os.environ['PATH']}:/usr/sbin"
SIZE = ["--size", "64KiB"]

SLURM_CONF = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
AuthInfo=socket={folder}/munge.socket
SlurmUser=root
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SchedulerParameters=batch_sched_delay=0,sched_interval=1
SlurmdParameters=config_overrides
KillWait=5
NodeName={host} NodeAddr=127.0.0.1 CPUs=4 RealMemory=8192
PartitionName=main Nodes=ALL Default=YES State=UP
"""


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)


def output(*command):
    return subprocess.run(command, capture_output=True, text=True).stdout.strip()


def queue_is_empty():
    return not subprocess.check_output(["squeue", "--noheader"])


@pytest.fixture(scope="module", autouse=True)
def slurm():
    if not all(shutil.which(name, path=PATH) for name in ("slurmctld", "slurmd", "munged")):
        pytest.skip("SLURM is not installed (Debian: slurm-wlm and munge)")
    pytest.importorskip("dask_jobqueue", reason="the hpc extra is not installed")
    if os.geteuid() != 0:
        pytest.skip("only root can start SLURM")
    host = socket.gethostname().partition(".")[0]
    if not socket.gethostbyname(host).startswith("127."):
        pytest.skip("SLURM listens on the host name's address, which here is not loopback")

    with ExitStack() as stack:
        # Not pytest's folder, whose path is too long for a Unix socket.
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        with (
            socket.create_server(("127.0.0.1", 0)) as a,
            socket.create_server(("127.0.0.1", 0)) as b,
        ):
            ports = [a.getsockname()[1], b.getsockname()[1]]
        (folder / "slurm.conf").write_text(SLURM_CONF.format(host=host, ports=ports, folder=folder))
        environment = stack.enter_context(pytest.MonkeyPatch.context())
        environment.setenv("SLURM_CONF", str(folder / "slurm.conf"))
        environment.setenv("PATH", PATH)

        def daemon(*command):
            process = stack.enter_context(subprocess.Popen(command, cwd=folder))
            stack.callback(process.terminate)

        subprocess.run(["mungekey", f"--keyfile={folder}/munge.key-file"], check=True)
        files = ("socket", "key-file", "pid-file", "seed-file")
        daemon("munged", "--foreground", "--force", *(f"--{f}={folder}/munge.{f}" for f in files))
        wait_until((folder / "munge.socket").exists)
        daemon("slurmctld", "-D")
        daemon("slurmd", "-D")
        wait_until(lambda: output("sinfo", "--noheader", "--format=%T") == "idle")
        yield
        subprocess.run(["scancel", "--me"], check=True)
        wait_until(queue_is_empty)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """A working folder with a genome, reads, and the filter that one process makes of them."""
    folder = tmp_path / "it's 100%j $HOME"
    simulate = [sys.executable, ROOT / "examples/simulate.py", "--bases=20000", "--reads=500"]
    subprocess.run([*simulate, folder], check=True)
    monkeypatch.chdir(folder)
    Path("slurm.toml").write_text(
        'system = "slurm"\ninterface = "lo"\njobs = 2\ngpus = 0\ncores = 1\nmemory = "2GiB"\n'
    )
    expected = Filter(Config(), bits=8 * 64 * 1024, backend="cpu")
    expected.insert_fastx("genome.fa")
    expected.save("expected.sbf")
    return folder


def submit(*words):
    command = ["sbf-dask", "submit", "slurm.toml", "--", *words]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def test_build_and_query_give_what_one_process_gives(folder):
    query = ["query", "ref.sbf", "reads.fq.gz", "--chunk-size=16KiB", "--placement=sharded"]
    for words in (["build", "genome.fa", "-o", "ref.sbf", *SIZE], query):
        job = submit(*words)
        report, log = job.communicate()
        assert job.returncode == 0, log
    assert Path("ref.sbf").read_bytes() == Path("expected.sbf").read_bytes()
    assert report.count("\n") == 501
    assert report.strip() == output("sbf-dask", "query", "expected.sbf", "reads.fq.gz")
    wait_until(queue_is_empty, seconds=20)
    left = list(Path("sbf-dask-jobs").iterdir())
    assert len(left) == 4
    assert all("Registered to" in log.read_text() for log in left)


def test_a_plate_on_a_sharded_filter_outlives_a_cancelled_job(folder):
    Path("plate.csv").write_text("sample,fastq_1\n" + "".join(f"{n},reads.fq.gz\n" for n in "abc"))
    plate = ["screen", "expected.sbf", "--samples=plate.csv", "--reports=tsv.gz", "--rename"]
    subprocess.run(["sbf-dask", *plate, "--outdir=alone"], check=True)
    job = submit(*plate, "--outdir=out", "--chunk-size=1KiB", "--placement=sharded")
    # Before it submits anything, the command tries its outputs with hidden files of the same kind.
    wait_until(lambda: not queue_is_empty())
    wait_until(lambda: any(Path("out").glob(".*.partial")) or job.poll() is not None, 120)
    victim = output("squeue", "--noheader", "--format=%i").split()[0]
    subprocess.run(["scancel", "--signal=KILL", "--full", victim], check=True)
    log = job.communicate()[1]
    assert job.returncode == 0 and "was lost" in log, log

    def written_in(folder):
        return {path.name: gzip.decompress(path.read_bytes()) for path in Path(folder).glob("*.gz")}

    assert written_in("out") == written_in("alone") != {}
    assert not any(Path("out").glob(".*"))
    wait_until(queue_is_empty, seconds=20)


def test_a_signal_while_queued_cancels_the_jobs(folder):
    with open("slurm.toml", "a") as config:
        config.write('directives = ["--hold"]\n')
    job = submit("build", "genome.fa", "-o", "ref.sbf")
    assert "Submitted jobs" in job.stderr.readline()
    assert not queue_is_empty()
    job.send_signal(signal.SIGTERM)
    assert "Traceback" not in job.communicate()[1]
    assert job.returncode == 130
    assert queue_is_empty()
    assert not list(Path("sbf-dask-jobs").iterdir())


def test_a_request_that_slurm_refuses_gives_its_reason(folder):
    with open("slurm.toml", "a") as config:
        config.write('queue = "absent"\n')
    job = submit("build", "genome.fa", "-o", "ref.sbf")
    (message,) = job.communicate()[1].splitlines()
    assert "invalid partition" in message
    assert job.returncode == 3


def test_the_sbatch_script_runs_a_build_inside_one_allocation(folder):
    log = folder.parent / "job.log"
    request = ["sbatch", "--cpus-per-task=2", "--mem=2G", f"--output={log}", "--parsable"]
    script = [ROOT / "deploy/allocation.sbatch", "build", "genome.fa", "-o", "ref.sbf", *SIZE]
    number = output(*request, *script)
    wait_until(queue_is_empty, seconds=120)
    assert "JobState=COMPLETED" in output("scontrol", "show", "job", number), log.read_text()
    assert Path("ref.sbf").read_bytes() == Path("expected.sbf").read_bytes()
    assert not list(folder.glob(".sbf-dask-*"))


def test_the_sbatch_script_gives_its_allocation_back_when_the_workers_fail(folder):
    log = folder.parent / "job.log"
    request = ["sbatch", "--cpus-per-task=2", "--mem=2G", f"--output={log}", "--parsable"]
    # srun takes this for its --gpus, of which the node has none.
    request += ["--export=ALL,SLURM_GPUS=1"]
    number = output(*request, ROOT / "deploy/allocation.sbatch", "build", "genome.fa", "-o", "a")
    wait_until(queue_is_empty)
    assert "ExitCode=3:0" in output("scontrol", "show", "job", number)
    assert "the workers ended too soon" in log.read_text()
    assert not list(folder.glob(".sbf-dask-*"))
