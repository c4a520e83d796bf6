"""Sampling, adding to a collection, resuming a build, and refusing one that cannot fit."""

import gzip
import logging
import random
import re
from pathlib import Path

import numpy as np
import pytest

from sbf_dask import Collection, InputError, ResourceError, UsageError
from sbf_dask.backends import select_backend
from sbf_dask.backends.base import Symbols
from sbf_dask.collection import checkpoint, collecting
from sbf_dask.collection.table import CollectionTable
from sbf_dask.staging import ChunkMemory
from sbf_dask.storage.collection_file import CollectionFile
from tests.collection import plain
from tests.oracle import awkward_text, fasta, mutated, random_text

pytestmark = pytest.mark.usefixtures("in_tmp_path")


def write(references, name="g"):
    paths = [Path(f"{name}{number}.fa.gz") for number in range(len(references))]
    for path, records in zip(paths, references, strict=True):
        named = ((f"{path.name}.{n}", text.replace("*", "N")) for n, text in enumerate(records))
        path.write_bytes(gzip.compress(fasta(named), 1))
    return paths


MIXED = [
    [random_text(1, 20_000), random_text(2, 13_000)],
    [awkward_text(3, 9000)],
    [random_text(1, 20_000)[:2000]],
    *([random_text(n, 100)] for n in range(4, 20)),
    [],
]


@pytest.mark.parametrize(("sampling", "chunk_size"), [(5, None), (8, 30_000)])
def test_sampled_entries_are_those_of_the_documented_format(backend, sampling, chunk_size):
    """Short files are read in bundles, and the long one in several chunks."""
    built = Collection.build(
        write(MIXED), "c.sbc", backend, sampling=sampling, chunk_size=chunk_size
    )
    assert plain.stored_entries(Path("c.sbc")) == plain.entries(MIXED, built.config, sampling)
    references = CollectionFile.open("c.sbc").references
    assert references.samplings[:3].tolist() == [sampling, 2, 1]
    assert references.levels[:3].tolist() == [3, 1, 0]
    assert references.lengths.tolist() == [sum(map(len, records)) for records in MIXED]


@pytest.mark.parametrize(("count", "densest"), [(1, 5), (2, 2), (3, 1)])
def test_only_seeds_that_a_reference_could_keep_are_looked_up(backend, count, densest):
    Collection.build(write(MIXED[:count]), "c.sbc", "cpu", sampling=5)
    stored, device = CollectionFile.open("c.sbc"), select_backend(backend)
    table = CollectionTable(device, stored.config, range(stored.shards), ChunkMemory())
    table.load(stored.container)
    reads = [MIXED[0][0][:3000], "ACGT", awkward_text(5, 700).replace("*", "N"), ""]
    text = "".join(read + "\n" for read in reads).encode()
    with device.slot():
        letters = device.upload(np.frombuffer(text + bytes(2048), np.uint8))
        seeds = table.seeds(Symbols(letters, len(text)))
        sizes = device.download(table.look_up(seeds.keys, None).sizes)
        keys, shapes, positions = (device.download(each).tolist() for each in seeds)
        starts = device.upload(np.cumsum([0, *(len(read) + 1 for read in reads)]))
        kmers = device.download(table.kernels.count_kmers(Symbols(letters, len(text)), starts))
    assert kmers.tolist() == [len(plain.kmers(read)) for read in reads]
    wanted = [(at, key) for at, key, *_ in plain.seeds(reads[0], stored.config)]
    listed = [(at, key) for at, key in zip(positions, keys, strict=True) if at < 3000]
    assert listed == [(at, key) for at, key in wanted if key < 2**42 // densest]
    levels = [max(n for n, own in enumerate([1, 2, 4, 5]) if key < 2**42 // own) for key in keys]
    assert [shape >> 43 & 31 for shape in shapes] == levels
    held = (np.concatenate([*stored.pieces()])[:, 0] >> 22).tolist()
    assert sizes.tolist() == [*map(held.count, keys)]


def test_a_bacterium_takes_a_twentieth_of_a_byte_for_each_base():
    bases = np.frombuffer(b"ACGT", np.uint8)[np.random.default_rng(1).integers(0, 4, 2_000_000)]
    Path("big.fa").write_bytes(b">big\n" + bases.tobytes() + b"\n")
    Collection.build("big.fa", "c.sbc", "cpu", sampling=64)
    assert 0.04 < Path("c.sbc").stat().st_size / len(bases) < 0.05


@pytest.mark.parametrize("sampling", [1, 6])
def test_adding_gives_the_file_that_one_build_of_all_gives(backend, sampling):
    """A minimizer that is crowded on either side becomes vague on both."""
    cores = [random_text(seed, 31) for seed in (1, 2)]
    crowded = [
        [random_text(99 * n, 12) + core + random_text(77 * n, 12) for n in range(120)]
        for core in cores
    ]
    genome = random_text(3, 34_000)
    references = [[genome], [*crowded[0], cores[1]], [mutated(1, genome, 0.01)]]
    paths = write([*references, [*crowded[1], cores[0]], [random_text(4, 9000)]])
    Path("taxa.tsv").write_text("g0\td__B;g__A;s__A a\ng3\td__B;g__C;s__C c\n")
    labels, options = {"g1": "x", "g4": "x"}, {"taxonomy": "taxa.tsv", "chunk_size": 1 << 16}
    Collection.build(paths, "whole.sbc", "cpu", sampling=sampling, labels=labels, **options)
    Collection.build(paths[:2], "old.sbc", "cpu", sampling=sampling, labels={"g1": "x"}, **options)
    for path in paths[:2]:
        path.unlink()
    Collection.build(paths[2:], "new.sbc", backend, add_to="old.sbc", labels={"g4": "x"}, **options)
    assert Path("new.sbc").read_bytes() == Path("whole.sbc").read_bytes()
    assert [0] in [entry[1:] for entry in plain.stored_entries(Path("new.sbc"))]


def test_an_addition_that_contradicts_the_old_collection_is_refused():
    paths = write(MIXED[1:4])
    Collection.build(paths[:2], "old.sbc", "cpu", sampling=2)
    for sources, options, words in (
        (paths[2], {"sampling": 4}, "has -k 31 and --sampling 2"),
        (paths[2], {"k": 25}, "has -k 31 and --sampling 2"),
        (paths[1:], {}, "both called g1: one in old.sbc and g1.fa.gz; name only the files that"),
    ):
        with pytest.raises(UsageError, match=words):
            Collection.build(sources, "new.sbc", "cpu", add_to="old.sbc", **options)
    with pytest.raises(UsageError, match="also an input"):
        Collection.build(paths[2], "old.sbc", "cpu", add_to="old.sbc")
    with pytest.raises(UsageError, match="sampling is 0"):
        Collection.build(paths, "new.sbc", "cpu", sampling=0)


class Interrupter:
    """Stops a build at some call of its progress, and watches its folder."""

    def __init__(self, call=None):
        self.calls, self.most_bytes, self._call = [], 0, call

    def __call__(self, size):
        self.calls.append(size)
        files = (path for path in Path().rglob("*") if "out.sbc" in str(path) and path.is_file())
        self.most_bytes = max(self.most_bytes, sum(path.stat().st_size for path in files))
        if len(self.calls) == self._call:
            raise KeyboardInterrupt


@pytest.fixture
def job():
    """A bundle, a file in several chunks, and one that is mostly copies."""
    small = [[random_text(n, 300), random_text(-n, 200)] for n in range(1, 20)]
    paths = write([*small, [random_text(30, 90_000)], [random_text(31, 10_000)] * 4])

    def run(progress=None, **options):
        options = {"chunk_size": 80_000, "progress": progress, **options}
        Collection.build(paths, "out.sbc", "cpu", **options)
        return Path("out.sbc").read_bytes()

    return run


def stop(job, call, **options):
    with pytest.raises(KeyboardInterrupt):
        job(Interrupter(call), **options)


@pytest.mark.parametrize("by_record", [False, True])
def test_a_build_resumes_from_any_point_within_twice_its_disk(job, caplog, by_record):
    caplog.set_level(logging.INFO)
    expected = job(whole := Interrupter(), by_record=by_record)
    assert whole.most_bytes < 2 * len(expected) and len(whole.calls) > 12
    for call in (3, 7, len(whole.calls) - 3, len(whole.calls)):
        Path("out.sbc").unlink()
        stop(job, call, by_record=by_record)
        assert [path.name for path in Path().glob("*out.sbc*")] == ["out.sbc.checkpoint"]
        caplog.clear()
        assert job(rest := Interrupter(), by_record=by_record, chunk_size=50_000) == expected
        assert "resuming" in caplog.text and len(rest.calls) <= len(whole.calls) - call + 3
        assert [path.name for path in Path().glob("*out.sbc*")] == ["out.sbc"]


def test_what_a_killed_step_has_written_is_dropped(job, monkeypatch):
    expected, saves, save = job(), [], checkpoint.Checkpoint._save

    def die(self):
        saves.append(None)
        if len(saves) >= last:
            raise KeyboardInterrupt
        save(self)

    for last in (4, 16):
        with monkeypatch.context() as patch:
            patch.setattr(checkpoint, "_BUFFER_BYTES", 1)
            patch.setattr(checkpoint.Checkpoint, "_save", die)
            saves.clear()
            stop(job, None)
        assert Path("out.sbc.checkpoint/collection").exists() == (last == 16)
        assert job() == expected


def test_a_checkpoint_that_is_damaged_or_of_another_job_is_not_used(job, caplog):
    expected = job()
    stop(job, 5, sampling=2)
    assert job() == expected
    stop(job, 5)
    data = bytearray((part := Path("out.sbc.checkpoint/3")).read_bytes())
    data[9] ^= 1
    part.write_bytes(data)
    assert job() == expected
    stop(job, 5)
    write([[random_text(50, 500)]])
    assert job() == job() != expected
    assert caplog.text.count("starting anew") == 3

    Path("out.sbc.checkpoint").mkdir()
    Path("out.sbc.checkpoint/notes.txt").touch()
    with pytest.raises(UsageError, match="is not a collection's checkpoint"):
        job()
    assert Path("out.sbc.checkpoint/notes.txt").exists()


def test_a_damaged_file_in_a_bundle_is_named_and_nothing_is_left(job):
    Path("g7.fa.gz").write_bytes(Path("g7.fa.gz").read_bytes()[:-20])
    with pytest.raises(InputError, match=r"g7\.fa\.gz"):
        job()
    assert not [*Path().glob("*out.sbc*")]


@pytest.mark.parametrize("by_record", [False, True])
def test_a_refusal_comes_early_and_its_advice_holds(monkeypatch, by_record):
    monkeypatch.setattr(collecting, "_TELLING_SYMBOLS", 100_000)
    rng = random.Random(1)
    paths = write([["".join(rng.choices("ACGT", k=70_000))] for _ in range(12)])
    reserve = ChunkMemory(1 << 17).reserve_bytes("cpu")
    options = {"chunk_size": 1 << 17, "worker_memory": reserve + 400_000, "by_record": by_record}
    with pytest.raises(ResourceError, match=r"needs about 2\.\d MiB") as refusal:
        Collection.build(paths, "c.sbc", "cpu", progress=(read := []).append, **options)
    assert sum(read) < sum(path.stat().st_size for path in paths) / 2
    assert re.search("give --sampling 8, or use [67] such workers", str(refusal.value))
    assert not [*Path().glob("*c.sbc*")]
    Collection.build(paths, "c.sbc", "cpu", sampling=8, **options)
    with pytest.raises(ResourceError, match="give --sampling 8"):
        Collection.build(paths, "c.sbc", "cpu", sampling=4, **options)
