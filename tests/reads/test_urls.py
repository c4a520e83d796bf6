"""Inputs behind URLs, on a web server and an S3 server that run on the loopback interface."""

import gzip
import hashlib
import logging
import os
import pickle
import subprocess
import sys
import traceback
from pathlib import Path

import pytest
from click.testing import CliRunner

from sbf_dask import Collection, Config, Filter, InputError, UsageError, screen, screen_samples
from sbf_dask.cli.main import commands
from sbf_dask.reads import remote
from sbf_dask.reads.folders import files_of
from sbf_dask.reads.inputs import FastxInput
from sbf_dask.reads.opening import opened
from sbf_dask.samples.listing import Listing
from sbf_dask.samples.sample import ReadOptions
from sbf_dask.urls import without_secrets
from tests.bam_files import bam, bgzf, record
from tests.oracle import fasta, fastq
from tests.screening import world
from tests.screening.world import with_host
from tests.servers import http_server

FIRSTS, SECONDS = world.pairs(40)
SINGLES = world.single_reads(60)
GENOME = fasta([("host", world.GENOMES["host"])])
FILES = {
    "host.fa": GENOME,
    "run/gut_S1_L001_R1_001.fastq.gz": gzip.compress(fastq(FIRSTS)),
    "run/gut_S1_L001_R2_001.fastq.gz": bgzf(fastq(SECONDS)),
    "run/barcode01/a_0.bam": bam(record(*read) for read in SINGLES[:30]),
    "run/barcode01/a_1.bam": bam(record(*read) for read in SINGLES[30:]),
    "run/skin.fq": fastq(SINGLES),
    "run/out/skin.matched.fastq": fastq(SINGLES),
    "run/out/skin.summary.json": b'{"outputs": {}}',
    "run/.hidden.fq": fastq(SINGLES),
    "mixed/both.fq": fastq([read for pair in zip(FIRSTS, SECONDS, strict=True) for read in pair]),
    "mixed/old/a.fastq": fastq(SINGLES),
    "mixed/old/.sbf-dask-split.json": b'{"outputs": {"a.fastq": %d}}' % len(fastq(SINGLES)),
    "odd/gut A+.fq": fastq(SINGLES),
    "odd/Müller.fq": fastq(FIRSTS),
    "odd/skin B/reads.fq": fastq(SINGLES),
    "page/index.html": b"""<a href="./a.fq"> <a href="a.fq?save=1"> <a href="../run/">
        <a href="?C=N"> <a href="./"> <a href="#top"> <a href="far/b.fq">""",
    "page/a.fq": fastq(SINGLES),
    "page/far/b.fq": fastq(FIRSTS),
    "dead/index.html": b'<a href="a.fq"> <a href="L2/">',
    "dead/a.fq": fastq(SINGLES),
    "run[7]/a.fq": fastq(SINGLES),
    "run7/a.fq": fastq(FIRSTS),
    "run.final/a.fq": fastq(SINGLES),
    "sheets/up.csv": b"sample,fastq_1\nskin,./../run/skin.fq\n",
    "empty.fq": b"",
    "same1.fq": b"@a\nA\n+\nI\n",
    "same2.fq": b"@b\nC\n+\nI\n",
    "asked/why?/a.fq": fastq(SINGLES),
    "labels.csv": b"file,label\nhost.fa,our host\n",
    "sheet.csv": b"sample,fastq_1\nskin,run/skin.fq\nbarcode01,run/barcode01\ngut,run/gut*\n",
}
MATCHED = {"gut": 2 * len(with_host(FIRSTS))} | dict.fromkeys(
    ("skin", "barcode01"), len(with_host(SINGLES))
)


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    folder = tmp_path_factory.mktemp("served")
    for name, content in FILES.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    world.filter_of(world.GENOMES["host"]).save(folder / "host.sbf")
    Collection.build(folder / "host.fa", folder / "host.sbc", backend="cpu").close()
    return folder


@pytest.fixture(scope="module")
def host(backend):
    return world.filter_of(world.GENOMES["host"], backend=backend, chunk_size=4096)


@pytest.fixture
def web(served):
    with http_server(served) as server:
        yield server


@pytest.fixture(scope="module")
def bucket(served):
    """The client knows only this server and made-up keys, and asks no instance for others."""
    s3fs, moto = pytest.importorskip("s3fs"), pytest.importorskip("moto.server")
    server = moto.ThreadedMotoServer("127.0.0.1", port=0, verbose=False)
    server.start()
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            patch.delenv(name)
        for name, value in {
            "ENDPOINT_URL": f"http://127.0.0.1:{server.get_host_and_port()[1]}",
            "ACCESS_KEY_ID": "testing",
            "SECRET_ACCESS_KEY": "testing",
            "DEFAULT_REGION": "us-east-1",
            "EC2_METADATA_DISABLED": "true",
            "CONFIG_FILE": os.devnull,
            "SHARED_CREDENTIALS_FILE": os.devnull,
        }.items():
            patch.setenv(f"AWS_{name}", value)
        s3fs.S3FileSystem.clear_instance_cache()
        system = s3fs.S3FileSystem(skip_instance_cache=True)
        system.makedirs("lab", exist_ok=True)
        for path in filter(Path.is_file, served.rglob("*")):
            system.pipe_file(f"lab/{path.relative_to(served)}", path.read_bytes())
        yield "s3://lab"
    server.stop()


@pytest.fixture(params=["ranges", "whole files", "s3"])
def url(request):
    if request.param == "s3":
        return request.getfixturevalue("bucket")
    server = request.getfixturevalue("web")
    server.has_ranges = request.param == "ranges"
    return server.url


@pytest.fixture(autouse=True)
def no_waiting(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(remote, "RETRY_SECONDS", (0, 0))


@pytest.mark.parametrize(
    ("url", "source"),
    [("ranges", "run"), ("whole files", "sheet.csv"), ("s3", "run")],
    indirect=["url"],
)
def test_a_folder_and_a_sheet_give_their_samples_and_are_not_run_twice(host, url, source):
    sheet = screen_samples(host, f"{url}/{source}", "out", compression="none")
    assert {each.name: each.summary.matched_records for each in sheet.samples} == MATCHED
    assert Path("out/gut.matched_2.fastq").read_bytes() == fastq(with_host(SECONDS))
    again = screen_samples(host, f"{url}/{source}", "out", compression="none")
    assert {each.status for each in again.samples} == {"skipped"}


def test_references_filters_and_collections_are_read(url, served):
    built = Filter.from_fastx(f"{url}/host.fa", backend="cpu")
    (source,) = built.provenance["sources"]
    assert (source["name"], source["sha256"]) == ("host.fa", hashlib.sha256(GENOME).hexdigest())
    for each in (built, Filter.load(f"{url}/host.sbf", backend="cpu")):
        assert each.query_fastx(f"{url}/run/*.fq").matched_records == MATCHED["skin"]
    with Collection.load(f"{url}/host.sbc", backend="cpu") as collection:
        profiles = [collection.profile(f"{place}/run/skin.fq") for place in (url, served)]
    assert profiles[0].to_dict() == profiles[1].to_dict()
    with Collection.build(
        None, "labelled.sbc", labels=f"{url}/labels.csv", backend="cpu"
    ) as labelled:
        assert list(labelled.references) == ["our host"]
    assert "Collection" in CliRunner().invoke(commands, ["info", f"{url}/host.sbc"]).output
    with pytest.raises(InputError, match=r"absent\.fq: cannot read it: .*(404|no such file)"):
        built.query_fastx(f"{url}/absent.fq")


@pytest.mark.parametrize("has_ranges", [True, False])
def test_a_cut_connection_is_retried_or_is_an_error(host, web, has_ranges, monkeypatch):
    """The cut falls between two records, where a shorter file would be a valid one."""
    monkeypatch.setattr(remote, "_FIRST_BYTES", 500)
    monkeypatch.setattr(remote, "PIECE_BYTES", 1000)
    web.has_ranges, web.cut_at = has_ranges, len(fastq(SINGLES[:50]))
    source = FastxInput.of(f"{web.url}/run/skin.fq")
    web.cuts = 2
    assert host.collect_report([source])["id"].to_pylist() == [name for name, _ in SINGLES]
    assert not web.cuts
    web.cuts = 1000
    with pytest.raises(InputError, match=r"skin\.fq: cannot read it"):
        screen(host, [source], unmatched="out.fq")
    assert not os.listdir()


def test_a_file_that_is_replaced_meanwhile_or_lacks_its_end_is_refused(host, tmp_path):
    Path("a.fq").write_bytes(fastq(SINGLES))
    Path("cut.bam").write_bytes(FILES["run/barcode01/a_0.bam"][:-28])
    with http_server(tmp_path) as web:
        source = FastxInput.of(f"{web.url}/a.fq")
        os.utime("a.fq", (1, 1))
        with pytest.raises(InputError, match="changed while it was in use"):
            host.query_fastx([source])
        for web.has_ranges in (True, False):
            with pytest.raises(InputError, match="no end marker"):
                host.query_fastx(f"{web.url}/cut.bam")


def test_a_token_reaches_no_message_and_no_output(web, caplog):
    caplog.set_level(logging.DEBUG, "sbf_dask")
    web.token = "SECRET"
    start = web.url.replace("//", "//user:SECRET@")

    def signed(name):
        return f"{start}/{name}?signature=SECRET%2F&expires=9"

    Path("sheet.csv").write_text(
        f"sample,fastq_1\na,{signed('run/skin.fq')}\nb,{signed('absent.fq')}\nc,{signed('sheet.csv')}"
    )
    said = ""
    for words, status in (
        (f"build {signed('host.fa')} -o built.sbf", 0),
        (f"collect {signed('host.fa')} -o built.sbc", 0),
        (
            f"query {signed('host.sbf')} {signed('run/skin.fq')} --summary q.json",
            0,
        ),
        (f"screen {signed('host.sbf')} --samples sheet.csv --outdir out --reports tsv", 1),
        (f"screen {signed('host.sbf')} --samples sheet.csv --dry-run", 0),
        (f"profile {signed('host.sbc')} {signed('run/skin.fq')} --summary p.json --html p.html", 0),
        (f"query {signed('host.fa')} {signed('host.fa')}", 1),
        (f"query built.sbf {web.url}/host.fa?signature=SECRE_T", 1),
        (f"query built.sbf built.sbf -o {signed('out.tsv')}", 1),
    ):
        result = CliRunner().invoke(commands, [*words.split(), "--backend", "cpu"])
        assert result.exit_code == status, result.exception
        said += result.output + "".join(traceback.format_exception(result.exception) * status)
    Path("sheet.csv").unlink()
    written = b"".join(path.read_bytes() for path in Path().rglob("*.*"))
    assert f"{web.url}/run/skin.fq".encode() in written and "answered 403" in said
    assert "SECRE" not in said + caplog.text + repr(FastxInput.of(signed("host.fa")))
    assert b"SECRE" not in written


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ("https://a:b@host/x.fq?t=1#f: gone", "https://host/x.fq: gone"),
        (
            "url='http://host/x?t', and s3://key:secret@lab/x.fq.",
            "url='http://host/x', and s3://lab/x.fq.",
        ),
        ("s3://lab/x_R?.fq and s3://lab/x?versionId=7", "s3://lab/x_R?.fq and s3://lab/x"),
        ("https:/host/out?t=1/a.json", "https:/host/out"),
        ("http://a:b c@host/run 7/x*.fq?sig=1: gone", "http://host/run 7/x*.fq: gone"),
        ("http://host/run #7?sig=1", "http://host/run "),
        ("(http://host/a b?as=x; y&sig=1 s3://lab/c d?v=1)", "(http://host/a b s3://lab/c d)"),
        ("http://host/a.fq: did you mean b?.fq?", "http://host/a.fq: did you mean b?.fq?"),
        ("run/a@b?c=d.fq", "run/a@b?c=d.fq"),
    ],
)
def test_what_a_message_shows_of_a_url(given, expected):
    assert without_secrets(given) == str(pickle.loads(pickle.dumps(InputError(given)))) == expected


def found_in(source):
    """Each sample's files, whether they are paired, and their format; or else its error."""
    return {
        name: reads
        if isinstance(reads, InputError)
        else ([each.name.rpartition("/")[2] for each in reads.sources], reads.paired, reads.format)
        for name, reads in Listing.of_sheet(source, [], ReadOptions()).reads.items()
    }


@pytest.mark.parametrize("status", [404, 503])
def test_an_outage_at_any_moment_is_an_error_or_changes_nothing(web, status, monkeypatch):
    monkeypatch.setattr(remote, "RETRY_SECONDS", ())
    expected = {"both": (["both.fq"], True, "fastq")}
    assert found_in(f"{web.url}/mixed") == expected
    for moment in range(len(web.requests)):
        web.requests, web.outage, web.status = [], [moment], status
        try:
            found = found_in(f"{web.url}/mixed")
        except InputError as error:
            found = {"both": error}
        assert found == expected or "cannot read it" in str(found["both"]), web.requests


def test_a_failed_look_fails_only_its_own_sample_of_a_sheet(web):
    Path("s.csv").write_text(f"sample,fastq_1\na,{web.url}/mixed/both.fq\nb,{web.url}/run/skin.fq")
    web.outage, web.status = [0], 403
    assert sorted(isinstance(each, InputError) for each in found_in("s.csv").values()) == [0, 1]


def test_a_linked_folder_that_is_absent_is_an_error_where_it_could_hold_reads(web):
    for source in ("dead/", "dead/*/*.fq", "dead/**/*.fq"):
        with pytest.raises(InputError, match=r"dead/L2/: cannot read it: .*no such file"):
            files_of(f"{web.url}/{source}")
    assert files_of(f"{web.url}/dead/*.fq") == [f"{web.url}/dead/a.fq"]


def test_a_folder_on_s3_that_cannot_be_listed_is_an_error(bucket, monkeypatch):
    from s3fs import S3FileSystem

    async def listing(system, path, *words, real=S3FileSystem._lsdir, **options):
        if "barcode01" in path:
            raise OSError("slow down")
        return await real(system, path, *words, **options)

    monkeypatch.setattr(S3FileSystem, "_lsdir", listing)
    with pytest.raises(InputError, match="barcode01/: cannot read it: slow down"):
        files_of(f"{bucket}/run/*/*")


@pytest.mark.parametrize("url", ["ranges", "s3"], indirect=True)
def test_a_name_with_brackets_wins_over_the_pattern(url):
    for source in ("run[7]/a.fq", "run[7]", "run[7]/*.fq", "run[67]/a.fq", "run[6-8]/**/a.*"):
        sample = Listing.of_sample(f"{url}/{source}", None, ReadOptions(), None).only
        expected = FILES["run[7]/a.fq" if "[7]" in source else "run7/a.fq"]
        assert [each.file.size for each in sample.sources] == [len(expected)], source


def test_a_web_folder_or_pattern_with_a_query_is_refused_at_once(web):
    for source in ("run/?token=T", "run?token=T", "run/*.fq?token=T"):
        with pytest.raises(InputError, match="cannot have a query"):
            files_of(f"{web.url}/{source}")
    assert len(web.requests) < 4


def test_the_links_of_a_page_are_resolved_and_count_once(web):
    web.unlisted = ["far"]
    assert found_in(f"{web.url}/page/").keys() == {"a", "far"}


@pytest.mark.parametrize("url", ["ranges", "s3"], indirect=True)
def test_samples_are_named_and_found_as_in_a_local_folder(url, served):
    for source in ("odd", "odd/skin B", "run.final", "sheets/up.csv"):
        assert found_in(f"{url}/{source}").keys() == found_in(served / source).keys()
    assert len(files_of(f"{url}/asked/*/a.fq")) == 1
    assert found_in(f"{url}/sheets/up.csv") == found_in(served / "sheets/up.csv")
    assert [*Listing.of_sample(f"{url}/odd/Mü*", None, ReadOptions(), None).reads] == ["Müller"]


@pytest.mark.parametrize("has_ranges", [True, False])
def test_a_size_that_only_head_tells_is_not_believed(web, has_ranges):
    web.has_ranges = has_ranges
    for web.head_size in (0, 20):
        for name in ("run/skin.fq", "empty.fq"):
            with opened(f"{web.url}/{name}") as file:
                assert file.read() == FILES[name]


def test_a_file_is_known_under_two_signatures_and_two_files_behind_one_name_are_not(web):
    rows = (
        "reads,@/run/skin.fq?sig=1\nreads,@/run/skin.fq?sig=2\n"
        "mates,@/run/skin.fq,@/run7/a.fq?sig=1\nmates,@/page/a.fq,@/run7/a.fq?sig=2\n"
        "both,@/run/skin.fq?sig=1,@/run/skin.fq?sig=2\n"
        "two,@/download?id=same1.fq\ntwo,@/download?id=same2.fq\n"
    )
    Path("s.csv").write_text("sample,fastq_1,fastq_2\n" + rows.replace("@", web.url))
    found = Listing.of_sheet("s.csv", [], ReadOptions()).reads
    assert "listed twice" in str(found["reads"]) and "listed twice" in str(found["mates"])
    assert "both reads and mates" in str(found["both"])
    assert len(found["two"].lanes) == 2


def test_a_token_without_a_name_is_not_shown_after_a_space(web):
    link = f"{web.url}/odd/gut A+.fq?SECRET"
    for rows in (f"x,{link}\nx,{link}", f"x,a.fq,,{link}", f"x,{link.replace('+', '*')}"):
        Path("s.csv").write_text(f"sample,fastq_1,fastq_2,fastq_3\n{rows}")
        try:
            said = str(found_in("s.csv")["x"])
        except InputError as error:
            said = str(error)
        assert "/odd/gut A" in said and "SECRET" not in said


def test_a_usage_error_shows_no_token(web):
    link = web.url.replace("//", "//user:SECRET@") + "/a b.sbf?sig=SECRET"
    words = [sys.executable, "-m", "sbf_dask", "info", "a.sbf", link]
    result = subprocess.run(words, capture_output=True, text=True)
    assert result.returncode == 2 and f"({web.url}/a b.sbf)" in result.stderr


def test_a_url_is_no_output(served, web):
    host, place = Filter.load(served / "host.sbf", backend="cpu"), f"{web.url}/out"
    for write in (
        lambda: host.save(f"{place}.sbf"),
        lambda: host.query_fastx(served / "host.fa", f"{place}.tsv"),
        lambda: screen(host, served / "run/skin.fq", unmatched=f"{place}.fq"),
        lambda: screen_samples(host, served / "run", place),
    ):
        with pytest.raises(UsageError, match="outputs are local files"):
            write()
    assert not os.listdir() and not web.requests


def test_each_worker_fetches_only_its_range_of_a_sharded_filter(served, web):
    size = 8 << 20
    large = Filter(Config(), 8 * size, backend="cpu")
    large.insert_sequence(world.GENOMES["host"])
    large.save(served / "large.sbf")
    words = f"screen {web.url}/large.sbf --samples {web.url}/run --outdir out --backend cpu"
    words += " --workers 2 --placement sharded --compression none"
    subprocess.run([sys.executable, "-m", "sbf_dask", *words.split()], check=True)
    assert Path("out/gut.matched_1.fastq").read_bytes() == fastq(with_host(FIRSTS))
    ranges = [each[1:] for each in web.requests if each[0] == "large.sbf"]
    assert size < sum(stop - start + 1 for start, stop in ranges) < 1.3 * size


def test_a_command_with_no_url_and_no_aligned_input_imports_neither_library(served):
    program = (
        "import sys, sbf_dask.cli.screen, sbf_dask.samples.listing as listing\n"
        f"listing.Listing.of_sheet({str(served / 'run')!r}, [], listing.ReadOptions())\n"
        "sys.exit(' '.join({'fsspec', 'pysam', 'aiohttp'} & {*sys.modules}) or 0)"
    )
    subprocess.run([sys.executable, "-c", program], check=True)
