"""Groups within 95%, taxonomies as GTDB and NCBI deliver them, and their downloads' layouts."""

import gzip
import json
import logging
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

from sbf_dask import Collection, Filter, InputError, UsageError
from sbf_dask.cli.main import commands
from sbf_dask.storage import taxa
from sbf_dask.storage.collection_file import CollectionFile
from tests.oracle import fasta, random_text

NAMES = ["GCF_000000011.1_ASM1v1_genomic", "GCA_000000012.2_ASM2v2_genomic", "mine"]
ALPHA = "d__Bacteria;p__P;c__C;o__O;f__F;g__Alpha;s__Alpha una"
BETA = "d__Bacteria;p__P;c__C;o__O;f__F;g__Beta;s__Beta duo"


pytestmark = pytest.mark.usefixtures("in_tmp_path")


def put(files):
    for name, content in files.items():
        data = content.encode() if isinstance(content, str) else content
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(gzip.compress(data) if name.endswith(".gz") else data)


def collect(sources="refs", **options):
    Collection.build(sources, "c.sbc", "cpu", **options)
    return CollectionFile.open("c.sbc")


def changed(seed, codes, share):
    """Exactly that share of the bases become others."""
    rng, codes = np.random.default_rng(seed), codes.copy()
    at = rng.choice(len(codes), round(share * len(codes)), replace=False)
    codes[at] = (codes[at] + rng.integers(1, 4, len(at))) % 4
    return codes


def genome(seed, length):
    return np.random.default_rng(seed).integers(0, 4, length)


def put_records(genomes):
    texts = (np.frombuffer(b"ACGT", np.uint8)[codes].tobytes() for codes in genomes)
    put({"all.fa": b"".join(b">g%d\n%b\n" % each for each in enumerate(texts))})


@pytest.mark.parametrize(("k", "sampling"), [(31, 1), (31, 16), (21, 1)])
def test_references_within_95_percent_are_a_group(k, sampling):
    one, other = genome(1, 200_000), genome(2, 200_000)
    expected = [
        (one, 0),
        (changed(1, one, 0.06), 1),
        (changed(2, one, 0.043), 0),
        (other, 3),
        (3 - one[::-1], 0),
        (one[:130_000], 0),  # a draft that lacks a third
        (one[:30_000], 6),  # a prophage, and a relative of it
        (changed(3, one[:30_000], 0.02), 6),
        (np.concatenate([other[:50_000], genome(3, 150_000)]), 8),
        (changed(4, other, 0.08), 3),  # which the next one joins to the first of these
        (np.where(genome(4, 200_000) < 2, other, changed(4, other, 0.08)), 3),
    ]
    put_records(codes for codes, _ in expected)
    stored = collect("all.fa", by_record=True, k=k, sampling=sampling)
    assert stored.groups.tolist() == [group for _, group in expected]
    assert [stored.taxonomy.names[each] for each in stored.species] == [
        f"g{group}" for _, group in expected
    ]


def test_a_species_of_many_genomes_is_one_group_among_its_relatives():
    ancestor, rng = genome(1, 4000), np.random.default_rng(2)
    species = [changed(seed, ancestor, 0.05) for seed in range(40)]
    owners = rng.permutation([0] * 400 + [*range(40)] * 3).tolist()
    put_records(changed(100 + n, species[owner], 0.01) for n, owner in enumerate(owners))
    assert collect("all.fa", by_record=True).groups.tolist() == [*map(owners.index, owners)]


def test_a_label_over_several_groups_is_one_species_and_joins_no_others():
    one, other = genome(1, 5000), genome(2, 5000)
    put_records([one, other, changed(1, one, 0.01), changed(2, other, 0.01), changed(3, one, 0.01)])
    stored = collect("all.fa", by_record=True, labels={"g0": "mix", "g1": "mix", "g2": "named"})
    names = [stored.taxonomy.names[each] for each in stored.species]
    assert names == ["mix", "mix", "named", "g3", "named"]


@pytest.fixture
def refs():
    put({f"refs/{n}.fna.gz": fasta([("r", random_text(i, 600))]) for i, n in enumerate(NAMES)})


def lineages(stored):
    tree = stored.taxonomy
    return {
        name: ";".join(f"{tree.ranks[at][0]}__{tree.names[at]}" for at in tree.lineage(species))
        for name, species in zip(stored.references.own_names, stored.species, strict=True)
    }


def clusters(ranks):
    """The rows of GTDB's sp_clusters.tsv, with this many ranks in the lineage's column."""
    rows = ("RS_GCF_000000011.1", ALPHA.split(";")), ("GB_GCA_000000012.2", BETA.split(";"))
    return "".join(f"{key}\t{taxa[6]}\t{';'.join(taxa[:ranks])}\t95\n" for key, taxa in rows)


CLUSTERS_HEADER = "Representative genome\tGTDB species\tGTDB taxonomy\tANI circumscription radius\n"


@pytest.mark.parametrize(
    "tables",
    [
        {"a.tsv": f"RS_GCF_000000011.1\t{ALPHA}\nGB_GCA_000000012.2\t{BETA}\nGB_GCA_9\td__X\n"},
        {"a.tsv.gz": f"GB_GCA_000000011.1\t{ALPHA}", "b.tsv": f"GCA_000000012.1\t{BETA};t__x\n"},
        {"a.tsv": f"{NAMES[0]}.fna.gz\t{ALPHA}\n{NAMES[1]}\t{BETA}\nmine\tUnclassified Bacteria\n"},
        {
            "a.tsv": "accession\tsize\tgtdb_taxonomy\tncbi_taxid\n"
            f"RS_GCF_000000011.1\t5\t{ALPHA}\t7\nGB_GCA_000000012.2\t6\t{BETA}\t8\n"
        },
        {
            "a.csv": f"\ufeffMy genomes\r\n\r\nLineage,Genome\r\n{ALPHA},GCF_000000011\r\n\r\n"
            f'"{BETA.replace(";", "; ")}", GCA_000000012.2\r\n'
        },
        {"a.csv": f'GCF_000000011.1;{ALPHA}\nGCA_000000012.2;"{BETA}"\n'},
        {"a.txt": f"GCF_000000011.1 {ALPHA}\nGCA_000000012.2   {BETA}\n"},
        {
            "a.tsv": "genome\tdomain\tphylum\tclass\torder\tfamily\tgenus\tspecies\n"
            "GCF_000000011.1\tBacteria\tP\tC\tO\tF\tAlpha\tAlpha una\n"
            "GCA_000000012.2\tBacteria\tP\tC\tO\tF\tg__Beta\ts__Beta duo\n"
        },
        {"sp_clusters.tsv": CLUSTERS_HEADER + clusters(6)},
        {"sp_clusters.tsv": CLUSTERS_HEADER + clusters(7)},
        {"sp_clusters.tsv": clusters(6)},
        {"a": f"x;d__X;NA\nGCF_000000011;{ALPHA}\nGCA_000000012;{BETA}\n".replace(";", ",")},
        {
            "search.csv": "accession,ncbi_taxonomy,gtdb_taxonomy,gtdb_species_representative\n"
            f"GCF_000000011.1,{BETA},{ALPHA},True\nGCA_000000012.2,{ALPHA},{BETA},False\n"
            f"mine,{ALPHA},Undefined (Failed Quality Check),False\n"
        },
        {
            "sourmash.csv": "ident,taxid,superkingdom,phylum,class,order,family,genus,species\n"
            "GCF_000000011.1,7,Bacteria,P,C,O,F,Alpha,Alpha una\n"
            "GCA_000000012.2,8,Bacteria,P,C,O,F,Beta,Beta duo\n"
        },
    ],
)
def test_tables_of_lineages_are_read_as_they_come(refs, caplog, tables):
    put(tables)
    stored = collect(taxonomy=[*tables])
    assert lineages(stored) == {NAMES[0]: ALPHA, NAMES[1]: BETA, "mine": "s__mine"}
    assert "no lineage for mine." in caplog.text
    assert len(set(stored.taxonomy.taxids.tolist())) == len(stored.taxonomy.names) == 11


def test_made_up_ids_and_ranks_depend_on_the_lineage_alone(refs):
    put({"a.tsv": f"GCF_000000011.1\t{ALPHA}\nGCA_000000012.2\t{BETA}\n"})
    whole = collect(taxonomy="a.tsv").taxonomy
    part = collect(f"refs/{NAMES[0]}.fna.gz", taxonomy="a.tsv").taxonomy
    ids = [dict(zip(each.names, each.taxids.tolist(), strict=True)) for each in (whole, part)]
    assert ids[1].items() < ids[0].items() and max(ids[0].values()) < 2**31
    genera = whole.at_rank("genus").tolist()
    named = {name: whole.names[at] for name, at in zip(whole.names, genera, strict=True) if at > 0}
    assert named == {"Alpha": "Alpha", "Alpha una": "Alpha", "Beta": "Beta", "Beta duo": "Beta"}
    assert genera.count(-1) == 7


def test_made_up_ids_that_would_clash_differ(refs, monkeypatch):
    monkeypatch.setattr(taxa, "_MADE_UP_IDS", range(1, 5))
    assert sorted(collect().taxonomy.taxids.tolist()) == [1, 2, 3, 4]


def test_a_reference_with_no_species_takes_that_of_its_group():
    one, other = genome(1, 5000), genome(2, 5000)
    put_records([changed(1, one, 0.01), one, changed(2, one, 0.01), other, other])
    put({"a.tsv": f"g1\t{ALPHA}\ng2\t{BETA}\ng3\td__Bacteria;p__P;c__;o__;f__;g__;s__\n"})
    expected = [ALPHA, ALPHA, BETA, *["d__Bacteria;p__P;s__g3"] * 2]
    assert [*lineages(collect("all.fa", by_record=True, taxonomy="a.tsv")).values()] == expected


@pytest.mark.parametrize(
    "table",
    [
        "genome,domain,phylum,genus,species\n@,Bacteria,{0},Alpha,{0}\n",
        "genome\tlineage\n@\tBacteria;{0};{0};{0};{0};Alpha;{0}\n",
        "genome\tlineage\n@\td__Bacteria;p__{0};g__Alpha;s__{0}\n",
        "genome\tlineage\n@\td__Bacteria;{0};g__Alpha;{0}\n",
    ],
)
def test_a_word_for_no_name_is_no_taxon(table):
    words = ["NA", "<NA>", "#N/A", "None", "nan", "NULL", "-", "unclassified", "Unknown Family"]
    words += ["Alpha_unclassified", "Alpha sp.", "uncultured bacterium", "not assigned"]
    names = ["Nanoarchaeum equitans", "Alpha sp. 7", "uncultured crAssphage"]
    put_records(genome(n, 300) for n in range(len(words + names)))
    header, row = table.splitlines(keepends=True)
    rows = [row.format(word).replace("@", f"g{n}") for n, word in enumerate(words)]
    put({"a": header + "".join(rows)})
    put({"b": "".join(f"g{n}\ts__{name}\n" for n, name in enumerate(names, len(words)))})
    assert [*lineages(collect("all.fa", by_record=True, taxonomy=["a", "b"])).values()] == [
        *(f"d__Bacteria;g__Alpha;s__g{n}" for n in range(len(words))),
        *(f"s__{name}" for name in names),
    ]


def test_a_word_for_no_name_is_a_label_unless_its_column_holds_taxa():
    put_records(genome(n, 300) for n in range(3))
    for column, expected in ("species", ("g0", "g1", "x")), ("label", ("NA", "NA", "x")):
        put({"l.csv": f"record,{column}\ng0,NA\ng1,NA\ng2,x\n"})
        assert collect("all.fa", by_record=True, labels="l.csv").references.names == expected


def test_a_taxonomy_can_be_given_later_and_is_kept(refs):
    put({"a.tsv": f"GCF_000000011.1\t{ALPHA}\n", "b.tsv": f"GCA_000000012.2\t{BETA}\n"})
    Collection.build("refs", "old.sbc", "cpu", taxonomy="a.tsv", note="kept")
    stored = collect(None, add_to="old.sbc", taxonomy="b.tsv")
    assert lineages(stored) == {NAMES[0]: ALPHA, NAMES[1]: BETA, "mine": "s__mine"}
    assert stored.provenance == CollectionFile.open("old.sbc").provenance


def put_taxdump(folder):
    rows = [
        (1, 1, "no rank", "root"),
        (131567, 1, "cellular root", "cellular organisms"),
        (2, 131567, "superkingdom", "Bacteria"),
        (561, 2, "genus", "Escherichia"),
        (562, 561, "species", "Escherichia coli"),
        (83333, 562, "strain", "Escherichia coli K-12"),
        (10239, 1, "acellular root", "Viruses"),
        (10847, 10239, "species", "Sinsheimervirus phiX174"),
    ]
    nodes = (f"{taxid}\t|\t{parent}\t|\t{rank}\t|\t\t|\n" for taxid, parent, rank, _ in rows)
    names = (
        f"{taxid}\t|\t{name}{end}\t|\t\t|\t{kind}\t|\n"
        for taxid, *_, name in rows
        for end, kind in (("", "scientific name"), (" Migula", "synonym"))
    )
    put({f"{folder}/nodes.dmp": "".join(nodes), f"{folder}/names.dmp": "".join(names)})
    put({f"{folder}/merged.dmp": "374840\t|\t10847\t|\n"})
    shutil.make_archive(folder, "zip", folder)
    with tarfile.open(f"{folder}.tar.gz", "w:gz") as archive:
        for path in Path(folder).glob("*.dmp"):
            archive.add(path, path.name)


ASSEMBLIES = {"GCF_000000011.1": 83333, "GCF_000000012.2": 374840, "GCF_000000013.1": 5}
SUMMARY = "".join(
    f'{key}\tP\tS\t\tna\t{taxid}\t9\t"odd name' + "\tna" * 15 + "\n"
    for key, taxid in ASSEMBLIES.items()
)
HEADER = "##  See the README\n#assembly_accession\tbioproject\tb\tw\tr\ttaxid\tspecies_taxid\n"
REPORTS = [{"accession": key, "organism": {"taxId": each}} for key, each in ASSEMBLIES.items()]
JSON_LINES = "".join(json.dumps(report) + "\n" for report in REPORTS)
BY_ORGANISM = "".join(f"E\t{taxid}\t{key}\n" for key, taxid in ASSEMBLIES.items())


@pytest.mark.parametrize(
    ("files", "given"),
    [
        ({"s.txt": HEADER + SUMMARY}, ["dump", "s.txt"]),
        ({"s.txt": HEADER.replace("#a", "# a") + SUMMARY}, ["s.txt", "dump.tar.gz"]),
        ({"s.txt.gz": SUMMARY}, ["dump/nodes.dmp", "dump/names.dmp", "s.txt.gz"]),
        ({"dump/assembly_summary_refseq.txt": HEADER + SUMMARY}, ["dump"]),
        ({"ncbi_dataset/data/assembly_data_report.jsonl": JSON_LINES}, ["dump", "ncbi_dataset"]),
        ({"r.json": json.dumps({"reports": REPORTS}, indent=1)}, ["dump", "r.json"]),
        ({"map": "GCF_000000011.1\t83333\nGCA_000000012.2\t10847\nmine\t5\n"}, ["dump", "map"]),
        ({"s.txt": SUMMARY}, ["dump.zip", "s.txt"]),
        ({"s": "Organism\tTaxonomy id\tAssembly Accession\n" + BY_ORGANISM}, ["dump", "s"]),
    ],
)
def test_a_taxdump_is_joined_to_its_list_of_assemblies(refs, caplog, monkeypatch, files, given):
    monkeypatch.setattr("sbf_dask.collection.lineages._EARLY_ROWS", 1)
    put_taxdump("dump")
    put(files)
    stored = collect(taxonomy=given)
    assert lineages(stored) == {
        NAMES[0]: "c__cellular organisms;d__Bacteria;g__Escherichia;s__Escherichia coli",
        NAMES[1]: "d__Viruses;s__Sinsheimervirus phiX174",
        "mine": "s__mine",
    }
    assert stored.taxonomy.taxids[stored.species[:2]].tolist() == [10847, 562]
    assert "no lineage for mine." in caplog.text


def test_rows_with_no_accession_name_no_reference(refs):
    put_taxdump("dump")
    rows = "".join(f"E\t{taxid}\t{key}\n" for key in ("-", "NA", "") for taxid in (562, 10847))
    put({"prokaryotes.txt": "#Organism/Name\tTaxID\tAssembly Accession\n" + rows + BY_ORGANISM})
    Path("refs/mine.fna.gz").rename("refs/stdin.fna.gz")  # as the file `-` is called
    found = lineages(collect(taxonomy=["dump", "prokaryotes.txt"]))
    assert found[NAMES[0]].endswith("s__Escherichia coli") and found["stdin"] == "s__stdin"


def test_taxon_ids_win_over_rank_columns_only_beside_a_taxdump(refs):
    put_taxdump("dump")
    put({"a.csv": "ident,taxid,genus,species\nmine,562,Alpha,Alpha una\n"})
    assert lineages(collect(taxonomy="a.csv"))["mine"] == "g__Alpha;s__Alpha una"
    assert lineages(collect(taxonomy=["a.csv", "dump"]))["mine"].endswith("s__Escherichia coli")


@pytest.mark.parametrize(
    ("files", "given", "words"),
    [
        ({}, ["dump"], "does not say which taxon a reference is"),
        ({"s.txt": SUMMARY}, ["s.txt"], "give NCBI's taxdump"),
        ({}, ["refs"], "has nodes.dmp and names.dmp"),
        ({}, ["none.tsv"], "none.tsv"),
        ({}, [f"refs/{NAMES[0]}.fna.gz"], "no taxonomy that sbf-dask knows"),
        ({"a": f"x\t{ALPHA}\nx\t{BETA}\n"}, ["a"], "line 2: x has two different taxa"),
        ({"a": f"x\t{ALPHA}\ny\tE. coli\n"}, ["a"], "line 2: 'E. coli' is neither"),
        ({"a": f"x\t{ALPHA}\ny\n"}, ["a"], "line 2: a row needs"),
        ({"a": f"x\t{ALPHA}".encode("utf-16")}, ["a"], "is not a table in UTF-8"),
        ({"r.jsonl": JSON_LINES[:-9]}, ["dump", "r.jsonl"], "r.jsonl: this is damaged"),
        ({"dump/nodes.dmp": "1 1\n", "s": SUMMARY}, ["dump", "s"], "is not NCBI's taxdump"),
        ({"a.zip": "PK"}, ["a.zip"], "a.zip: this is damaged, or is not a zip file"),
        ({"a.zip": b"PK\5\6" + bytes(18)}, ["dump", "a.zip"], "a.zip: a taxdump's zip has nodes"),
    ],
)
def test_a_bad_taxonomy_is_refused_by_its_cause(refs, files, given, words):
    put_taxdump("dump")
    put(files)
    with pytest.raises((InputError, UsageError), match=words):
        collect(taxonomy=given)
    assert not [*Path().glob("*c.sbc*")]


def test_genes_and_proteins_beside_their_genome_are_passed_over(caplog):
    caplog.set_level(logging.INFO)
    genes, protein = fasta([("g", random_text(9, 300))]), fasta([("p", "MKLVEQPFIELSDRWHY" * 9)])
    kept = ["a/GCF_1.1_A_genomic.fna", "b/GCF_2.1_B_genomic.fna.gz", "c/x.fna", "d/gene.fna"]
    kept += ["d/virus.fa", "e/only_cds_from_genomic.fna"]
    put({f"refs/{name}": fasta([("r", random_text(n, 200))]) for n, name in enumerate(kept)})
    others = ["a/cds_from_genomic.fna", "a/rna.fna", "b/GCF_2.1_B_rna_from_genomic.fna.gz"]
    put({f"refs/{name}": genes for name in (*others, "c/x.ffn")})
    others = ["a/protein.faa", "b/GCF_2.1_B_protein.faa.gz", "b/GCF_2.1_B_translated_cds.faa.gz"]
    put({f"refs/{name}": protein for name in (*others, "c/x.faa")})
    assert collect().references.lengths.tolist() == [200] * len(kept)
    assert "passing over the genes, proteins and copies" in caplog.text
    assert collect(["refs/a", "refs/a/rna.fna"]).references.lengths.tolist() == [200, 300]
    assert CliRunner().invoke(commands, "build refs -o f.sbf --backend cpu").exit_code == 0
    with Filter.load("f.sbf", "cpu") as built:
        assert built.query_fastx([f"refs/{name}" for name in kept]).matched_records == len(kept)
        assert built.query_fastx("refs/c/x.ffn").matched_records == 0


@pytest.mark.parametrize("other", ["A.1.hypotheticals.faa", "A.1.fsa", "A.1.fsa.gz"])
def test_an_annotator_s_folder_gives_one_reference(caplog, other):
    caplog.set_level(logging.INFO)
    contigs, protein = fasta([("c", random_text(1, 300))]), fasta([("p", "MKLVEQPFIELSDRWHY" * 9)])
    put({"refs/A.1.fna": contigs, "refs/A.1.ffn": contigs, "refs/A.1.faa": protein})
    put({f"refs/{other}": protein if other.endswith("faa") else contigs})
    assert collect().references.names == ("A.1",)
    assert f"beside their genomes: A.1.faa, A.1.ffn, {other}" in caplog.text
    put({"refs/A.fsa": contigs, "refs/b/B.fsa": contigs, "refs/b/B.faa": protein})
    assert sorted(collect().references.names) == ["A", "A.1", "B"]


def test_both_copies_of_an_assembly_are_one_species(caplog):
    text = fasta([("r", random_text(1, 900))])
    put({f"refs/{kind}_000000011.1_ASM1v1_genomic.fna": text for kind in ("GCA", "GCF")})
    assert len(set(collect().species.tolist())) == 1
    assert "both here: GCA_000000011.1, GCF_000000011.1" in caplog.text
    assert collect(labels={"RS_GCF_000000011.1": "x"}).references.names == ("x", "x")


@pytest.mark.parametrize(
    ("titles", "others", "is_said"),
    [
        (["NC_1.1 Virus 1, complete cds", *["NC_2.1 Virus, complete genome"] * 2], 1, True),
        (["NC_1.1 Virus 1, complete genome", "NC_2.1 Virus 2, complete genome"], 20, True),
        (["one", "two"], 0, True),
        (["one"], 0, False),
        (["NZ_1 E. coli, complete genome", "NZ_2 E. coli plasmid pA, complete genome"], 1, False),
        ([f"NC_{n} V. cholerae chromosome {n}, complete genome" for n in (1, 2)], 20, False),
    ],
)
def test_a_file_of_many_genomes_is_pointed_out(backend, caplog, titles, others, is_said):
    put({f"refs/{n}.fa.gz": fasta([("r", random_text(n, 90))]) for n in range(others)})
    put({"refs/many.fa.gz": fasta((each, random_text(1, 400)) for each in titles)})
    Collection.build("refs", "c.sbc", backend)
    assert ("many.fa.gz" in caplog.text and "--by-record" in caplog.text) == is_said


@pytest.mark.parametrize(
    ("title", "parts"),
    [
        ("NC_{n}.1 Virus {virus} segment {part}, complete sequence", "L"),
        ("NC_{n}.1 Virus {virus} isolate {n} segment {part}, complete sequence", "LMS"),
        ("NC_{n}.1 Reovirus {virus} segment {part}, complete genome", range(1, 13)),
        ("NC_{n}.1 Mosaic virus {virus} RNA {part}, complete genome", "123"),
        ("MK{n}.1 MAG: Microviridae sp. isolate {virus}, genomic sequence", "ab"),
        ("hCoV-19/South Africa/K{virus}/2020|EPI_ISL_{n}|2020-10-23", "a"),
        ("hCoV-19/Iran/T{virus}/2021|2021-02-04", "a"),
        ("A/duck/Peru/{virus}/2023|{part}|EPI_ISL_{virus}", ["PB2", "HA", "NA", "NS"]),
        ("EPI{n}|{part}|EPI_ISL_{virus}", ["HA", "NA"]),
    ],
)
def test_many_viruses_in_a_file_are_pointed_out_and_one_genome_s_parts_are_not(
    backend, caplog, title, parts
):
    rows = [(virus, part) for virus in range(50) for part in parts]
    titles = [title.format(n=n, virus=virus, part=part) for n, (virus, part) in enumerate(rows)]
    files = {
        "many": titles,
        "one": titles[: len(parts)],
        "segments": [f"NC_1 Bunyavirus {part} segment RNA, complete sequence" for part in "LMS"],
        "clones": [f"MK{n} Pandoravirus clone {n} genomic sequence" for n in range(3)],
        "draft": [f"MK{n} Phage P contig {n}, genomic sequence" for n in range(3)],
        "bacterium": [f"CP1 E. coli {part} genomic sequence" for part in ("K", "plasmid A", "F")],
    }
    put({f"refs/{n}.fa": fasta((t, random_text(1, 90)) for t in own) for n, own in files.items()})
    Collection.build("refs", "c.sbc", backend)
    (message,) = (each for each in caplog.messages if "--by-record" in each)
    assert message.startswith("many.fa: the titles say")


@pytest.mark.parametrize(
    "sheet",
    [
        "accession\tspecies\nGCF_000000011.1\tAlpha\nGCA_000000012.2\tBeta\n",
        "RS_GCF_000000011.1\tAlpha\nGB_GCA_000000012.2\tBeta\nGB_GCA_000000099.1\tGamma\n",
        "Assembly Accession,Organism Name,Size\nGCF_000000011,Alpha,1\nGCF_000000012.2,Beta,2\n",
        "# See the README\n# assembly_accession\ttaxid\torganism_name\n"
        "GCF_000000011.1\t1\tAlpha\nGCA_000000012.1\t2\tOld\nGCA_000000012.2\t2\tBeta\n",
    ],
)
def test_an_accession_stands_for_the_file_whose_name_starts_with_it(refs, sheet):
    put({"labels.tsv": sheet})
    assert collect(labels="labels.tsv").references.names == ("Beta", "Alpha", "mine")
    with pytest.raises(InputError, match="is called GCF_00000001;"):
        collect(labels={"GCF_00000001": "x"})
