"""Both formats of the stored file are pinned. Their golden files must never be written again."""

import json
from pathlib import Path

import numpy as np
import pytest

from sbf_dask import Collection
from sbf_dask.storage.collection_file import CollectionFile
from tests.collection import plain
from tests.oracle import fasta, mutated, random_text

TEXTS = [random_text(seed, 300 + 100 * seed) for seed in range(4)]
CROWDED = "N".join(random_text(n, 10) + TEXTS[1][:31] + random_text(-n, 10) for n in range(1, 60))
LONG = random_text(7, 16_500)

# The references of the files that release 1.1.0 wrote, and their k.
FORMAT_1 = {
    "golden-v1.sbc": (
        31,
        {"first": [TEXTS[0], TEXTS[1][:40] + "N" + TEXTS[2]], "second": [TEXTS[0][100:], CROWDED]},
    ),
    "golden-v1-long.sbc": (
        22,
        {
            "first": [TEXTS[1]],
            "long": ["".join(each + "N" * 1_500_000 for each in TEXTS)],
            "near": [mutated(1, TEXTS[1], 0.01)],
        },
    ),
}
FORMAT_2 = {
    "GCF_000000001.1_a": [LONG[:7000], LONG[7000:]],
    "half": [random_text(8, 8200)],
    "near": [mutated(2, LONG, 0.02)],
    "short": [TEXTS[0], TEXTS[1][:40] + "N" + TEXTS[2]],
    "crowded": [TEXTS[0][100:], CROWDED],
}


def golden(name):
    return Path(__file__).with_name(name)


def write(folder, references):
    paths = [folder / f"{name}.fa" for name in references]
    for path, (name, records) in zip(paths, references.items(), strict=True):
        path.write_bytes(fasta((name, text) for text in records))
    return paths


def build_format_2(folder, backend):
    (folder / "taxa.tsv").write_text("RS_GCF_000000001.1\td__Bacteria;g__Alpha;s__Alpha una\n")
    Collection.build(
        write(folder, FORMAT_2),
        path := folder / "new.sbc",
        backend,
        labels={"short": "pair \xe9", "crowded": "pair \xe9"},
        taxonomy=folder / "taxa.tsv",
        sampling=3,
        note="golden",
    )
    return path


@pytest.mark.parametrize("name", FORMAT_1)
def test_format_1_opens_as_the_same_references_would_be_stored_now(tmp_path, name):
    k, references = FORMAT_1[name]
    paths, old = write(tmp_path, references), CollectionFile.open(golden(name))
    built = Collection.build(paths, tmp_path / "new.sbc", "cpu", k=k)
    new = CollectionFile.open(tmp_path / "new.sbc")
    converted = {*map(tuple, np.concatenate([*old.pieces()]).tolist())}
    assert converted == {*map(tuple, plain.entries(references.values(), old.config))}
    assert (old.container.version, old.config, old.sampling) == (1, new.config, 1)
    for field, value in vars(old.references).items():
        assert np.array_equal(value, getattr(new.references, field)), field
    assert old.groups.tolist() == new.groups.tolist() == [0, 1, 0][: len(paths)]
    assert (old.provenance.note, len(old.provenance.sources)) == ("golden", len(paths))
    profile = Collection.load(golden(name), "cpu").profile(paths[0])
    assert profile == built.profile(paths[0]) and profile.hits == profile.kmers > 0


def test_format_1_can_be_profiled_and_added_to(tmp_path, backend):
    paths = write(tmp_path, FORMAT_1["golden-v1.sbc"][1] | {"third": [TEXTS[1], TEXTS[3]]})
    Collection.build(paths, tmp_path / "whole.sbc", "cpu")
    profile = Collection.load(golden("golden-v1.sbc"), backend).profile(paths[0])
    assert (profile.present, profile.hits) == (("first",), profile.kmers)
    options = {"add_to": golden("golden-v1.sbc"), "labels": {"third": "first"}}
    added = Collection.build(paths[2], tmp_path / "added.sbc", backend, **options)
    assert added.references == ("first", "second")
    assert plain.stored_entries(tmp_path / "added.sbc") == plain.stored_entries(
        tmp_path / "whole.sbc"
    )


def test_format_2_is_written_as_it_was(tmp_path, backend):
    old, new = map(
        plain.stored_tables, (golden("golden-v2.sbc"), build_format_2(tmp_path, backend))
    )
    assert old.pop("provenance") and new.pop("provenance")  # which names the release
    assert old == new


def test_format_2_is_as_documented():
    path = golden("golden-v2.sbc")
    stored, tables = CollectionFile.open(path), plain.stored_tables(path)
    entries = plain.entries(FORMAT_2.values(), stored.config, sampling=3)
    assert plain.stored_entries(path) == entries
    assert stored.container.header == {"k": 31, "m": 21, "sampling": 3}
    assert stored.container.footer["least_sampling"] == 1

    spans = [sum(len(text) + 1 for text in records) for records in FORMAT_2.values()]
    owners = [first % 2**22 for first, _ in {*map(tuple, entries)}]
    for name, kind, values in (
        ("lengths", "<i8", [sum(map(len, records)) for records in FORMAT_2.values()]),
        ("spans", "<i8", spans),
        ("samplings", "<i8", [3, 2, 3, 1, 1]),
        ("entries", "<i8", [owners.count(number) for number in range(5)]),
        ("groups", "<i4", [0, 1, 0, 3, 4]),
        ("taxa", "<i4", [3, 0, 0, 0, 0]),
        ("taxon_ids", "<i8", [1, 0, 0, 0]),
        ("taxon_parents", "<i4", [0, 0, 1, 2]),
    ):
        assert np.frombuffer(tables[name], kind).tolist() == values, name
    assert json.loads(tables["names"]) == [*FORMAT_2]
    assert json.loads(tables["labels"]) == ["", "", "", "pair \xe9", "pair \xe9"]
    assert json.loads(tables["taxon_names"]) == ["root", "Bacteria", "Alpha", "Alpha una"]
    assert json.loads(tables["taxon_ranks"]) == ["root", "domain", "genus", "species"]
    assert json.loads(tables["provenance"])["note"] == stored.provenance.note == "golden"

    usable = [[False] * -(-span // plain.points_of(span)) for span in spans]
    for first, second in entries:
        number, (point, offset) = first % 2**22, divmod(second >> 43, 512)
        usable[number][point] |= bool(second) and (number < 3 or abs(offset - 256) <= 5)
    bits = np.packbits(np.concatenate(usable), bitorder="little")
    assert tables["usable_points"] == bits.tobytes()
    assert stored.references.usable.tobytes() == bits.tobytes()


def test_format_2_opens_with_its_species_and_their_ids(tmp_path, backend):
    stored = CollectionFile.open(golden("golden-v2.sbc"))
    tree = stored.taxonomy
    assert [(tree.names[each], tree.taxids[each]) for each in stored.species] == [
        ("Alpha una", 1587756330),
        ("half", 1971659876),
        ("Alpha una", 1587756330),
        ("pair \xe9", 1242092645),
        ("pair \xe9", 1242092645),
    ]
    paths = write(tmp_path, FORMAT_2)
    profile = Collection.load(golden("golden-v2.sbc"), backend).profile(paths[1])
    assert [row.reference for row in profile.rows] == ["half"]
