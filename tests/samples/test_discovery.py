"""In these layouts, `#` stands for the 1 of a file of reads and the 2 of its mates."""

import gzip
import json
import logging
import os
import random
import zlib
from pathlib import Path

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from sbf_dask import InputError
from sbf_dask.reads.folders import files_of
from sbf_dask.samples.discovery import find_samples
from sbf_dask.samples.listing import Listing
from sbf_dask.samples.sample import ReadOptions, SampleReads
from sbf_dask.samples.sheet import read_sheet, sheet_text
from tests.bam_files import bam, record

# Titles from a number for the lane, the read's own number, and its mate's.
TITLES = {
    "illumina": "A01:7:FC{lane}:1:1101:{read}:9 {mate}:N:0:ACGTACGT",
    "archive": "SRR{lane}.{read} length=30",
    "slash": "lane{lane}_read{read}/{mate}",
    "the same in every lane": "r{read}",
}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(tmp_path)
    caplog.set_level(logging.INFO, "sbf_dask")


def put(path, titles, seed):
    rng, path = random.Random(seed), Path(path)
    reads = [(title, "".join(rng.choices("ACGT", k=30))) for title in titles]
    text = "".join(f"@{title}\n{letters}\n+\n{'I' * 30}\n" for title, letters in reads).encode()
    if path.suffix == ".bam":
        text = bam([record(title.split()[0], letters) for title, letters in reads])
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(gzip.compress(text, 1) if path.suffix == ".gz" else text)


def made(names, style="illumina", root="run"):
    """Each lane has reads of its own."""
    for name in names.split():
        lane = zlib.crc32(name.encode())
        for mate in "12" if "#" in name else "1":
            form = TITLES.get(style)
            titles = [form.format(lane=lane, read=n, mate=mate) for n in (1, 2, 3)] if form else []
            put(Path(root, name.replace("#", mate)), titles, name + mate)
    return os.fspath(root)


def spelled(reads, mates=(), root="run"):
    names = [[os.path.relpath(path, root) for path in side] for side in (reads, mates or reads)]
    return " ".join(
        "".join("#" if a + b == "12" else a if a == b else "?" for a, b in zip(*pair, strict=True))
        for pair in zip(*names, strict=True)
    )


def samples_in(root="run", **options):
    found = find_samples(root, **options)
    return {each.name: spelled(each.reads, each.mates, root) for each in found}


def one_sample(source="run", root="run", **options):
    lanes = SampleReads.of(source, None, ReadOptions(), **options).lanes
    return spelled(*([each.name for each in side] for side in zip(*lanes, strict=True)), root=root)


MOVIE = "m84001_220722_134701_s1"
LAYOUTS = {
    "bcl2fastq": {
        "gut-2": "P/gut-2_S2_L001_R#_001.fastq.gz P/gut-2_S2_L002_R#_001.fastq.gz",
        "gut-10": "P/gut-10_S1_L001_R#_001.fastq.gz",
        "Undetermined": "Undetermined_S0_L001_R#_001.fastq.gz",
    },
    "lanes merged": {"a": "a_S1_R#_001.fastq.gz", "b": "b_S2_R1_001.fastq.gz"},
    "a project that starts its samples' names": {
        "P_ann": "P/P_ann_S1_L001_R#_001.fq",
        "P_bob": "P/P_bob_S2_L002_R#_001.fq",
    },
    "BaseSpace": {"a": "a_L1-ds.1/a_S1_L001_R#_001.fq.gz a_L2-ds.2/a_S1_L002_R#_001.fq.gz"},
    "replicates": {"WT_R1": "WT_R1_S1_L001_R#_001.fq", "WT_R2": "WT_R2_#.fq"},
    "numbered samples": {f"mouse_{n}": f"mouse_{n}_#.fq" for n in (1, 2)},
    "typed": {"a": "a.R#.FQ", "b": "b-R#.trimmed.fq.gz", "c": "c_R#_val_#.fq.gz", "d": "d.bam"},
    "cleaned": {
        "a": "a_#.clean_#.fastq.gz",
        "b_1": "b_1_R#.clean_#.fastq.gz",
        "c_R1_kneaddata_paired": "c_R1_kneaddata_paired_#.fastq",
    },
    "SRA": {
        "SRR9": "SRR9_#.fastq.gz",
        "SRR9_unpaired": "SRR9.fastq.gz",
        "SRR10": "SRR10.fastq.gz",
        "SRR11": "SRR11/SRR11_#.fastq",
        "SRR11_unpaired": "SRR11/SRR11.fastq",
    },
    "Trimmomatic": {"s": "s_#P.fq", "s_1U": "s_1U.fq", "s_2U": "s_2U.fq"},
    "Novogene": {
        "A": "raw/A/A_EKDN1-1A_H2AAADSXC_L2_#.fq.gz raw/A/A_EKDN1-1A_HFBBBDSX7_L4_#.fq.gz",
        "control": "raw/control/control_EKDN2-1A_H2AAADSXC_L2_#.fq.gz",
    },
    "flow cells with no lanes": {
        "a": "a/a_H2AAADSXC_R#.fq a/a_HFBBBDSX7_R#.fq",
        "b": "b/b_run1_R#.fq b/b_run2_R#.fq",
        "c": "c/c_0.fq c/c_1.fq c/c_2.fq",
        "d": "d/d_000000000-KJ7RT_R#.fq d/d_AHXXXXDSX2_R#.fq",
        "e": "e/e_m64011_190830_220126.bam e/e_m64011_190901_095311.bam",
        "f": "f/reads_9.fq f/reads_10.fq",
    },
    "an old MinKNOW's two runs": {
        "gut": " ".join(f"fastq_pass/gut/FAK1234{n}_{str(n) * 40}_104.fastq" for n in (1, 2))
    },
    "specimens of a patient": {f"P17_{n}": f"P17/P17_{n}_R#.fq" for n in ("blood", "CSF")},
    "a project's numbers": {f"PRJ_{n}": f"PRJ/PRJ_{n}_#.fq" for n in ("001", "002")},
    "numbers that are no lanes": {f"ICU_L{n}": f"ICU_L{n}_R#.fq" for n in (101, 245)},
    "paired MGI": {f"V3_L01_{n}": f"L01/V3_L01_{n}_#.fq.gz" for n in (1, 2)},
    "a folder each": {"a": "a/R#.fq", "b": "b/reads.fq", "c": "c/part_0.fq c/part_1.fq"},
    "a folder for each mate": {"gut": "R#/gut.fq", "skin": "R#/skin.fq"},
    "single lanes": {"a": "a_L001.fq a_L002.fq", "plate_I1": "plate_I1.fq"},
    "barcodes": {
        "barcode01": "barcode01/x_0.fastq.gz barcode01/x_1.fastq.gz barcode01/x_2.fastq.gz",
        "barcode02": "barcode02/x_9.bam barcode02/x_10.bam",
        "unclassified": "unclassified/y.fastq unclassified/z.fastq",
    },
    "aliases": {"liver": "fastq_pass/liver/F_pass_liver_1.fq fastq_pass/liver/F_pass_liver_2.fq"},
    "aliases in one folder": {
        name: f"F_pass_{name}_0a1b2c3d_4e5f6a7b_0.fq F_pass_{name}_0a1b2c3d_4e5f6a7b_1.fq"
        for name in ("20240001", "left_lung")
    },
    "no barcodes": {"day": "day/bam_pass/F_pass_ab_1.bam day/bam_pass/F_pass_ab_2.bam"},
    "Guppy": {"day": "day/pass/fastq_runid_ab_0_0.fastq day/pass/fastq_runid_ab_1_0.fastq"},
    "dorado demux": {
        "barcode07": "run7/run7_barcode07.bam",
        "barcode08": "run7/run7_barcode08.bam",
        "unclassified": "unclassified.bam",
    },
    "PacBio": {
        f"{MOVIE}.hifi_reads.{code}": f"1_A01/hifi_reads/{MOVIE}.hifi_reads.{code}.bam"
        for code in ("bc2001", "unassigned")
    },
    "another program's unclassified reads": {n: f"unclassified/{n}_R#.fq" for n in ("gut", "skin")},
    "unfit names": {"_a_b": "=a,b_R#.fq"},
}


@pytest.mark.parametrize("style", [*TITLES, "empty"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_layout_gives_its_samples_and_a_sheet_of_them(layout, style):
    made(" ".join(LAYOUTS[layout].values()), style)
    made("md5.txt Reports/a.html ._a_S9_R1_001.fq.gz .hidden/b.fq d.bam.pbi")
    assert [*samples_in().items()] == [*LAYOUTS[layout].items()]
    samples = find_samples(os.path.abspath("run"))
    Path("sheet.csv").write_text(sheet_text(samples))
    assert read_sheet("sheet.csv") == samples


@pytest.mark.parametrize(
    "names",
    [
        "L01/V3_L01_1.fq.gz L01/V3_L01_2.fq.gz",
        "V3/V3_L01_1.fq.gz V3/V3_L01_2.fq.gz V3/V3_L01_97.fq.gz",
        "ward/patient_1.fq ward/patient_2.fq ward/patient_3.fq",
        "plate1/plate1_A01.fq plate1/plate1_A02.fq",
        "fastq/SRR1.fq fastq/SRR2.fq",
        "plugin_out/R_2024.IonXpress_001.fq plugin_out/R_2024.IonXpress_002.fq",
        "P1/P1_gut_R1.fq P1/P1_skin_R1.fq",
        "s1.fq s2.fq plate_I1.fq plate_I2.fq",
    ],
)
def test_single_reads_whose_numbers_name_samples_stay_apart(names):
    assert sorted(samples_in(made(names)).values()) == sorted(names.split())


def test_the_chunks_of_one_lane_may_begin_with_different_indexes():
    for chunk, index in (("001", "AAAACCCC"), ("002", "GGGGTTTT")):
        title = f"A01:7:FC:1:1101:{chunk}:9 1:N:0:{index}"
        put(f"run/Undetermined_S0_L001_R1_{chunk}.fq", [title], chunk)
    assert [*samples_in()] == ["Undetermined"]


def test_a_folder_does_not_join_two_indexes_of_one_lane():
    for name, index in (("T0", "AAAACCCC"), ("T7", "GGGGTTTT")):
        put(f"run/P1/P1_{name}_R1.fq", [f"A01:7:FC:1:1101:{name}:9 1:N:0:{index}"], name)
    assert [*samples_in()] == ["P1_T0", "P1_T7"]


@pytest.mark.parametrize(
    ("names", "message"),
    [
        ("a_S1_L001_R2_001.fq", "not clear which reads run/a_S1_L001_R2_001.fq belongs with"),
        ("a_S1_I1_001.fq", "not clear which reads"),
        ("a_R#.fq a_R3.fq", "not clear which reads run/a_R3.fq"),
        ("a_S1_L001_R#_001.fq a_S1_L002_R1_001.fq", "L002_R1_001.fq has no file of mates"),
        ("a_L1_#.fq a_L2_1.fq", "a_L2_1.fq has no file of mates"),
        ("WT_R1.fq WT_R2.fq", "named as mates, but do not begin with the same reads"),
        ("a_1.fq a_2.fq", "could be two samples, or parts of one"),
        ("a_R#.fq a_R1.fq.gz", "may hold the same reads"),
        ("a_R#.fq a_#.fq", "may hold the same reads"),
        ("a_S1_R#_001.fq a_S2_R#_001.fq", "could be one sample, a, or two"),
        ("a_R#.fq A_R#.fq", "could be one sample"),
        ("a_R#.fq a_R#.trimmed.fq", "could be one sample"),
        ("a/a_R#.fq a/a_R#.trimmed.fq", "could be one sample"),
        ("a/a_R#.fq a/a.bam", "may hold the same reads"),
        ("a/a.hg19.bam a/a.hg38.bam", "could be one sample or several"),
        ("P17/P17_DNA.bam P17/P17_RNA.bam", "could be one sample or several"),
        ("week12/MB24_00117.fq week12/MB24_00245.fq", "could be one sample or several"),
        ("week12/ICU_20240312_00117.fq week12/ICU_20240312_00245.fq", "one sample or several"),
        ("ward/ICU_202403121130_117.fq ward/ICU_202403121130_245.fq", "one sample or several"),
        ("20240312/20240312_MB2400117.fq 20240312/20240312_MB2400245.fq", "one sample or several"),
        ("0312/0312_ICU01.fq 0312/0312_NTC.fq", "could be one sample or several"),
        ("fastq_pass/all/ann.fq fastq_pass/all/bob.fq", "could be one sample or several"),
        ("barcode01/F_pass_barcode01_ab_0.fq barcode01/clean.fq", "may hold the same reads"),
        ("a_S1_L001_R1_001.fq a_S1_L002_R1_001.fq a_S1_R1_001.fq", "could be one sample"),
        ("a/a_S1_L001_R#_001.fq a/a_R#.fq", "may hold the same reads"),
        ("ann_barcode01.fq bob_barcode01.fq", "could be one sample, barcode01, or two"),
        ("barcode01.fq barcode01.trimmed.fq", "could be one sample"),
        ("run1/a_S1_R#_001.fq run2/a_S1_R#_001.fq", "could be one sample"),
        ("fastq_pass/barcode01/p.fq fastq_fail/barcode01/f.fq", "could be one sample"),
        ("fastq/liver.fq fastq/lung.fq", "could be one sample or several"),
        ("fastq/icu_1.fq fastq/icu_2.fq", "could be one sample or several"),
        ("unclassified/gut.fq unclassified/skin.fq", "could be one sample or several"),
        ("a_#.fq a.fq a_unpaired.fq", "would both be a_unpaired"),
    ],
)
def test_what_has_two_readings_is_refused_with_a_sheet_that_settles_it(names, message):
    with pytest.raises(InputError, match=f"{message}.*sample,fastq_1,fastq_2 and rows such as a,"):
        find_samples(made(names))


def test_a_concatenation_is_known_by_its_reads():
    made("barcode01/F_pass_barcode01_ab_0.fq barcode01/F_pass_barcode01_ab_1.fq")
    batches = [path.read_bytes() for path in sorted(Path("run/barcode01").iterdir())]
    Path("run/barcode01/all.fq").write_bytes(b"".join(batches))
    for find in (samples_in, lambda: one_sample("run/barcode01"), lambda: one_sample("run/*/*")):
        with pytest.raises(InputError, match=r"all\.fq begin with the same reads"):
            find()


def test_a_copy_is_known_though_it_has_lost_its_first_read():
    made("gut/gut_FC1_L1_R1.fq")
    lines = Path("run/gut/gut_FC1_L1_R1.fq").read_text().splitlines(keepends=True)
    Path("run/gut/gut_QC_FC1_L1_R1.fq").write_text("".join(lines[4:]))
    with pytest.raises(InputError, match="begin with the same reads"):
        samples_in()


def test_two_links_to_one_file_are_not_two_lanes():
    made("a.fq", root="store")
    os.mkdir("run")
    for lane in "12":
        Path(f"run/a_S1_L00{lane}_R1_001.fq").symlink_to("../store/a.fq")
    for find in (samples_in, one_sample):
        with pytest.raises(InputError, match="are links to one file"):
            find()


@pytest.mark.parametrize("ending", ["fq", "bam"])
def test_lanes_whose_reads_name_different_samples_are_not_joined(ending):
    def write(*barcodes):
        for lane, barcode in enumerate(barcodes, 1):
            path = Path(f"run/x_L00{lane}.{ending}")
            put(path, [f"read{lane} barcode={barcode}"], lane)
            if ending == "bam":
                header = f"@RG\tID:a\tSM:{barcode}\n".encode()
                path.write_bytes(bam([record(f"read{lane}", "ACGT")], header))

    write("barcode01", "barcode01")
    assert [*samples_in()] == ["x"] and one_sample() == f"x_L001.{ending} x_L002.{ending}"
    write("barcode01", "barcode02")
    with pytest.raises(InputError, match="their reads are of two"):
        samples_in()
    with pytest.raises(InputError, match="their reads are of two"):
        one_sample()


def test_a_sheet_neither_parts_mates_nor_counts_a_file_twice():
    made("a_L001_R#.fq a_L002_R#.fq")
    Path("sheet.csv").write_text("sample,fastq_1\none,run/a_L001_R1.fq\ntwo,run/a_L001_R2.fq\n")
    with pytest.raises(InputError, match="begin as mates"):
        Listing.of_sheet("sheet.csv", (), ReadOptions())
    assert len(Listing.of_sheet("sheet.csv", (), ReadOptions(interleaved=False)).reads) == 2
    Path("sheet.csv").write_text("sample,fastq_1\na,run/a_*_R1.fq\na,run/a_L001_R1.fq\n")
    assert "is listed twice" in str(Listing.of_sheet("sheet.csv", (), ReadOptions()).reads["a"])


def test_reads_under_other_endings_get_a_warning_and_other_files_do_not(caplog):
    made("a.fq b_1_sequence.txt.gz c.fastq.part")
    Path("run/a.fq.md5").write_text("d41d8cd98f00b204e9800998ecf8427e  a.fq\n")
    assert [*samples_in()] == ["a"]
    (warning,) = (each.message for each in caplog.records if each.levelno == logging.WARNING)
    assert ": run/b_1_sequence.txt.gz, run/c.fastq.part. Rename" in warning


def test_what_is_left_out_is_named(caplog):
    made(f"a_S1_R#_001.fq a_S1_I#_001.fq c/hifi_reads/{MOVIE}.hifi_reads.bam")
    made(f"c/fail_reads/{MOVIE}.fail_reads.bam c/metadata/{MOVIE}.barcodes.fasta")
    Path("run/latest.fq").symlink_to("a_S1_R1_001.fq")
    assert [*samples_in()] == ["a", f"{MOVIE}.hifi_reads"]
    for name in ("I1_001.fq", "I2_001.fq", "fail_reads.bam", "barcodes.fasta", "latest.fq"):
        assert name in caplog.text


@pytest.mark.parametrize(
    "names",
    [
        "s_1.clean s_2.clean",
        "s_L1_1_paired s_L1_2_paired",
        "s_1 s_3",
        "s_R1 s_R3",
        "s_r1 s_r2",
        "s.read1 s.read2",
        "s-1 s-2",
        "s_R1-001 s_R2-001",
        "s_forward s_reverse",
        "s_FWD s_REV",
        "s_F_1 s_R_1",
        "sR1 sR2",
        "gut1 gut2",
    ],
)
@pytest.mark.parametrize("style", TITLES)
def test_files_that_begin_as_mates_are_paired_under_any_marks(names, style):
    paths = [f"run/{name}.fq" for name in names.split()]
    for mate, path in enumerate(paths, 1):
        put(path, [TITLES[style].format(lane=7, read=n, mate=mate) for n in (1, 2)], path)
    (sample,) = find_samples("run")
    assert sample.name in ("s", "gut") and [*sample.reads, *sample.mates] == paths
    assert [each.name for each in SampleReads.of("run", None, ReadOptions()).lanes[0]] == paths


@pytest.mark.parametrize("names", ["gut_a gut_b", "x_1 x_2 x_3", "x_1 x_2 x_3 x_4", "ann/x bob/y"])
@pytest.mark.parametrize("style", ["illumina", "archive"])
def test_other_files_that_begin_as_mates_are_never_single_reads(names, style):
    paths = [f"run/{name}.fq" for name in names.split()]
    for mate, path in enumerate(paths, 1):
        put(path, [TITLES[style].format(lane=7, read=1, mate=mate)], path)
    for find in (samples_in, one_sample, lambda: one_sample(paths)):
        with pytest.raises(InputError, match="begin as mates, but are not named as a pair"):
            find()


def test_names_decide_for_pipes_damaged_files_and_unchecked_names():
    made("c_R1.fq c_R2.fq d_1.fq d_2.fq e_#.fq.gz f_R#.fq V3_L01_1.fq V3_L01_2.fq")
    for name in ("a1.fq", "a2.fq", "b_1.fq", "b_2.fq"):
        os.mkfifo(f"run/{name}")
    Path("run/e_2.fq.gz").write_bytes(b"\x1f\x8b\x08 damaged")
    Path("run/f_R2.fq").write_bytes(b"")
    assert " ".join(samples_in(check_names=False).values()) == (
        "a1.fq a2.fq b_#.fq c_R#.fq d_#.fq e_#.fq.gz f_R#.fq V3_L01_1.fq V3_L01_2.fq"
    )


@pytest.mark.parametrize("pattern", ["s_read#_L00{}.fq", "s_L00{}_read#.fq", "s_L00{}_#.fq"])
def test_an_empty_lane_does_not_part_the_mates_of_the_others(pattern):
    made(pattern.format(1), "empty")
    made(pattern.format(2))
    assert one_sample() == f"{pattern.format(1)} {pattern.format(2)}"


@pytest.mark.parametrize(
    "names",
    [
        "x_1.fq x_2.fq",
        "0.fq 1.fq 2.fq",
        "a.bam b.bam",
        "gut_part1_R#.fq gut_part2_R#.fq",
        "L001/reads.fq L002/reads.fq",
        "a_L1-ds.1/a_S1_L001_R#_001.fq a_L2-ds.2/a_S1_L002_R#_001.fq",
        "gut_FC1_L2_#.fq gut_FC2_L4_#.fq",
        "first/gut_S1_L001_R#_001.fq second/gut_S1_L001_R#_001.fq",
    ],
)
def test_a_folder_of_one_sample_gives_its_lanes(names):
    assert one_sample(made(names, root="gut"), root="gut") == names


@pytest.mark.parametrize(
    "names",
    [
        "ann_S1_L001_R#_001.fq bob_S2_L001_R#_001.fq",
        "ann_R#.fq bob_R#.fq",
        "ann.fq bob.fq",
        "gut_1_R#.fq gut_2_R#.fq",
        "1041.fq 1042.fq",
        "L2400117.bam L2400245.bam",
        "ann/reads.fq bob/reads.fq",
        "SRR1_#.fq SRR2_#.fq",
        "patient_1.fq patient_2.fq",
        "plate_H1.fq plate_I1.fq plate_I2.fq",
        "barcode01/a.fq barcode02/a.fq",
        "KIT_barcode01.bam KIT_barcode02.bam",
        "V3_L01_1.fq V3_L01_2.fq",
        f"{MOVIE}.hifi_reads.bc2001.bam {MOVIE}.hifi_reads.bc2002.bam",
        f"fail_reads/{MOVIE}.fail_reads.bam hifi_reads/{MOVIE}.hifi_reads.bam",
    ],
)
def test_a_run_is_one_sample_only_if_a_pattern_or_a_sheet_says_so(names):
    with pytest.raises(InputError, match=r"seems to hold several samples.*--samples"):
        one_sample(made(names))
    assert one_sample("run/**/*.*") == one_sample(is_listed=True) == names


def test_earlier_outputs_are_samples_only_where_there_is_nothing_else():
    ours = {
        "out/gut.summary.json": "out/gut.unmatched_#.fastq.gz",
        "out/gut.profile.json": "out/gut.other.fastq",
        "split/gut/.sbf-dask-split.json": "split/gut/phage_#.fastq.gz",
    }
    made("gut_R#.fq out/gut.matched.fastq.gz old/gut/E._coli_#.fastq.gz " + " ".join(ours.values()))
    for receipt, lane in ours.items():
        files = [Path("run", lane.replace("#", mate)) for mate in "12"]
        sizes = {file.name: file.stat().st_size for file in files}
        Path("run", receipt).write_text(json.dumps({"outputs": sizes}))
    Path("run/old/gut.profile.tsv").write_text("reference\tpresent\nE. coli\t1\n")
    Path("run/another.summary.json").write_text("[]")
    assert samples_in() == {"gut": "gut_R#.fq"} and one_sample("run/**/*.f*") == "gut_R#.fq"
    assert "gut.unmatched" in samples_in("run/out")
    Path("run/out/gut.other.fastq").write_text("@the user's\nA\n+\nI\n")
    assert [*samples_in()] == ["gut", "out"]


# One sample's lanes, from its name, a number of its own, and a lane's or a batch's number.
SPELLINGS = [
    "{name}_S{number}_L00{lane}_R#_001.fastq.gz",
    "{name}_S{number}_L00{lane}_R1_001.fastq.gz",
    "Project/{name}_S{number}_L00{lane}_R#_001.fq",
    "{name}_L{lane}_#.clean_#.fq",
    "{name}.L{lane}.read#.fq",
    "{name}/{name}_LIB{number}_FC{lane}X_L{lane}_#.fq.gz",
    "{name}/part_{lane}.fq",
    "fastq_pass/{name}/F_pass_{name}_0a1b2c3d_{lane}.fastq",
]
NAMES = ["gut", "gut_1", "gut_2", "gut-2", "gut2", "WT_R1", "WT_R2", "A1", "I1", "F", "S1", "x.y"]
RUNS = st.dictionaries(st.sampled_from(NAMES), st.integers(1, 3), min_size=1, max_size=5)


def run_of(root, spellings, lanes, style):
    truth = {
        name: " ".join(
            spellings[number % len(spellings)].format(name=name, number=number, lane=lane)
            for lane in range(1, count + 1)
        )
        for number, (name, count) in enumerate(lanes.items(), 1)
    }
    made(" ".join(truth.values()), style, root)
    return truth


@settings(max_examples=50, deadline=None, derandomize=True)
@given(st.sampled_from(SPELLINGS), RUNS, st.sampled_from(["illumina", "archive", "slash"]))
@example("{name}.L{lane}.read#.fq", {"WT_R1": 2}, "illumina")
def test_a_generated_run_gives_exactly_its_samples(tmp_path_factory, spelling, lanes, style):
    truth = run_of(root := tmp_path_factory.mktemp("run"), [spelling], lanes, style)
    assert samples_in(str(root)) == truth


@settings(max_examples=80, deadline=None, derandomize=True)
@given(
    st.lists(st.sampled_from(SPELLINGS), min_size=2), RUNS, st.sampled_from([*TITLES]), st.data()
)
def test_a_muddled_run_is_refused_or_has_each_file_once_and_pools_nothing(
    tmp_path_factory, spellings, lanes, style, data
):
    truth = run_of(root := tmp_path_factory.mktemp("run"), spellings, lanes, style)
    owners = {lane: name for name, found in truth.items() for lane in found.split()}
    lane = data.draw(st.sampled_from(sorted(owners)))
    copy = lane.replace(".f", data.draw(st.sampled_from([".trimmed.f", "_merged.f", ".2.f"])))
    for mate in "12" if data.draw(st.booleans()) else "":
        (root / copy.replace("#", mate)).write_bytes((root / lane.replace("#", mate)).read_bytes())
        owners[copy] = "a copy"
    try:
        samples = [found.split() for found in samples_in(str(root)).values()]
    except InputError as error:
        assert str(root) in str(error) and "--samples a sheet" in str(error)
    else:
        assert sorted(lane for found in samples for lane in found) == sorted(owners)
        assert all(len({owners[lane] for lane in found}) == 1 for found in samples)


def test_folders_and_patterns_give_files_in_counting_order():
    made("r_10.fq r_9.fq.gz sub/r_1.fa r_9.fq.gz.md5 odd[1]/r.fq")
    Path("run/sub/loop").symlink_to("..")

    def found(name):
        return spelled(files_of(f"run/{name}"))

    assert found("") == "odd[1]/r.fq r_9.fq.gz r_10.fq sub/r_1.fa"
    assert found("r_*.f*[qz]") == "r_9.fq.gz r_10.fq"
    assert found("odd[1]") == found("o*") == "odd[1]/r.fq"
    with pytest.raises(InputError, match="no file matches"):
        found("*.bam")
    with pytest.raises(InputError, match="no file named as FASTA"):
        files_of(made("notes.txt", root="other"))
