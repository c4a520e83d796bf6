"""Sample sheets: nf-core's `sample,fastq_1,fastq_2` table, as spreadsheets save it."""

import csv
import io
import os
import re
import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from glob import escape, iglob
from itertools import zip_longest
from os.path import exists, expanduser, realpath
from pathlib import Path

from charset_normalizer import from_bytes

from sbf_dask.errors import InputError, UsageError, reading, size_text
from sbf_dask.reads.opening import opened
from sbf_dask.samples.names import check_name
from sbf_dask.urls import is_url, located, shown

MAX_SHEET_BYTES = 16 << 20
DELIMITERS = ",\t;|"
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
_NO_FILE = ("", "NA", "N/A")
# Each column's names, of which the first that a header has counts. The others are those of
# nf-core's mag, detaxizer and ampliseq.
_COLUMNS = {
    "sample": ("sample", "sampleid"),
    "fastq_1": ("fastq_1", "short_reads_1", "short_reads_fastq_1", "forwardreads"),
    "fastq_2": ("fastq_2", "short_reads_2", "short_reads_fastq_2", "reversereads"),
}
_OWNERS = ("patient", "subject", "donor", "individual")  # each may have a sample `normal`
_ONLY_FILE = ("fasta", "long_reads", "long_reads_fastq_1", "bam", "cram")  # instead of fastq_1

# What tells a column of reads from one of notes.
_NUMBERED_READS = re.compile(r"(fastq|fq|fasta|bam)_(r_)?\d+")
_READS_WORD = re.compile(
    r"^$|(?<![^_])(fastqs?|fq|fasta|u?bam|cram|reads?|mates?|r_\d|unpaired|singletons?|orphans?)"
    r"(?![^_])"
)
_ORIGIN_WORD = re.compile(r"(?<![^_])(dir|directory|folder|ftp|aspera|galaxy)(?![^_])")
_READS_ENDING = re.compile(r"\.(fastq|fq|u?bam|cram)(\.(gz|bgz|zst|bz2|xz))?$", re.IGNORECASE)


@dataclass(frozen=True)
class SampleFiles:
    """One sample's files, lane by lane. `mates` is empty for single reads."""

    name: str
    reads: tuple[str, ...]
    mates: tuple[str, ...] = ()


def read_sheet(path: str | os.PathLike[str]) -> list[SampleFiles]:
    """The samples of a sheet, in order. Rows that share a name are lanes of one sample."""
    sheet = os.fspath(path)
    samples: dict[str, SampleFiles] = {}
    listed: set[tuple[str, str]] = set()
    owners: dict[str, str] = {}
    for place, (name, first, second, owner) in _rows(sheet):
        name = unicodedata.normalize("NFC", name)
        try:
            check_name(name, "sample")
            os.fsencode(name + first + second)
        except UsageError as error:
            raise InputError(f"{place}: {error}") from None
        except UnicodeEncodeError:
            raise InputError(
                f"{place}: this locale cannot spell its file names; set PYTHONUTF8=1"
            ) from None
        if not first:
            raise InputError(f"{place}: sample {name} has no file under fastq_1")
        if owner and owners.setdefault(name, owner) != owner:
            raise InputError(
                f"{place}: both {owners[name]} and {owner} have a sample {name}, and rows of one "
                "name are joined. Give each sample a name of its own"
            )
        files = [_locate(cell, sheet, place) for cell in (first, second) if cell]
        lane = SampleFiles(name, *zip(files))
        earlier = samples.get(name.casefold())
        samples[name.casefold()] = _joined(earlier, lane, place) if earlier else lane
        for file in files:
            if (key := (name, os.path.realpath(file))) in listed:
                raise InputError(f"{place}: sample {name} lists {shown(file)} twice")
            listed.add(key)
    if not samples:
        raise InputError(f"{sheet}: there is no sample below the header")
    return list(samples.values())


def sheet_text(samples: Iterable[SampleFiles]) -> str:
    """A sheet that gives these samples."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(_COLUMNS)
    for sample in samples:
        sides = (
            [shown(file) if is_url(file) else Path(file).absolute() for file in side]
            for side in (sample.reads, sample.mates)
        )
        writer.writerows([sample.name, *files] for files in zip_longest(*sides))
    return text.getvalue()


def _joined(earlier: SampleFiles, lane: SampleFiles, place: str) -> SampleFiles:
    if earlier.name != lane.name:
        raise InputError(
            f"{place}: {lane.name} and {earlier.name} differ only in case, so their outputs "
            "could overwrite each other. Spell them alike if they are one sample, or rename one"
        )
    if bool(earlier.mates) != bool(lane.mates):
        raise InputError(
            f"{place}: sample {lane.name} has rows with fastq_2 and rows without. "
            "Give its paired and its single reads different sample names"
        )
    return SampleFiles(lane.name, earlier.reads + lane.reads, earlier.mates + lane.mates)


def _locate(cell: str, sheet: str, place: str) -> str:
    """A relative path starts at the sheet's folder or, as in nf-core, at the working directory."""
    if not cell.isprintable():
        raise InputError(
            f"{place}: the path {shown(cell)!r} holds a line break or a hidden character"
        )
    if is_url(sheet) or is_url(cell):
        return located(sheet, cell)
    path, folders = expanduser(cell), (Path.cwd(), Path(sheet).absolute().parent)
    found = {realpath(each / path): str(each / path) for each in folders if exists(each / path)}
    if not found:
        patterns = {str(Path(escape(realpath(each)), path)) for each in folders}
        found = {each: each for each in sorted(patterns) if any(iglob(each, recursive=True))}
    first, *others = [*found.values()] or [str(folders[1] / path)]
    if others and not (exists(first) and os.path.samefile(first, others[0])):
        raise InputError(f"{place}: {cell} could be {first} or {others[0]}. Give its full path")
    return first


def _check_no_other_reads(cells: Iterable[tuple[str, str]], sheet: str, place: str) -> None:
    """Reads under another column would be passed over, and taken for screened."""
    for title, cell in cells:
        (column,) = column_names([title])
        signs = (
            bool(_READS_WORD.search(column) and not _ORIGIN_WORD.search(column)),
            bool(_READS_ENDING.search(shown(cell))),
            is_url(cell) or exists(expanduser(cell)) or exists(Path(sheet).parent / cell),
        )
        if _NUMBERED_READS.fullmatch(column) or sum(signs) > 1:
            raise InputError(
                f"{place}: the column {title!r} names further reads, {shown(cell)}, and a row "
                "holds one file or one pair. Give that file a row of its own, with another sample "
                "name unless it is a further lane; or remove the column"
            )


def _rows(sheet: str) -> Iterator[tuple[str, list[str]]]:
    """Each row's place, for messages, and its sample, reads, mates and patient."""
    lines = list(io.StringIO(sheet_content(sheet), newline=None))
    header_line, delimiter, titles = _find_header(sheet, lines)
    header = _header_of(titles)
    # An unquoted delimiter in a name would shift a path, which shows, unless the paths come first.
    is_name_last = not {"fastq_1", *_ONLY_FILE} & {*header[header.index("sample") :]}
    reader = csv.reader(lines[header_line:], delimiter=delimiter, skipinitialspace=True)
    try:
        for row in reader:
            place = f"{shown(sheet)}: line {header_line + reader.line_num}"
            cells = [cell.strip() for cell in row]
            if not any(cells) or _is_comment(cells) or _header_of(row) == header:
                continue
            last = header.index("sample") + 1 if is_name_last else len(header)
            if len(cells) > len(header) and any(cells[last:]):
                raise InputError(
                    f"{place}: there are more cells than the header's {len(header)}. Add the "
                    f"missing column name, or put quotes around a cell that holds {delimiter!r}"
                )
            filled = [
                (column, title, cell)
                for column, title, cell in zip(header, titles, cells, strict=False)
                if cell not in _NO_FILE or column == "sample"
            ]
            named = {column: cell for column, _, cell in filled}
            first = next((each for each in ("fastq_1", *_ONLY_FILE) if each in named), "fastq_1")
            used = ("sample", first, "fastq_2")
            others = ((title, cell) for column, title, cell in filled if column not in used)
            _check_no_other_reads(others, sheet, place)
            owner = next((each for each in _OWNERS if each in named), _OWNERS[0])
            yield place, [named.get(column, "") for column in (*used, owner)]
    except csv.Error as error:
        raise InputError(f"{sheet}: line {header_line + reader.line_num}: {error}") from error


def _is_comment(cells: list[str]) -> bool:
    """`# a note`, but not the row of a sample called `#1`, which must not vanish silently."""
    return cells[0].startswith("# ") or (cells[0].startswith("#") and not any(cells[1:]))


def sheet_content(sheet: str | os.PathLike[str]) -> str:
    with (
        reading(sheet),
        open(0, "rb", closefd=False) if str(sheet) == "-" else opened(sheet) as file,
    ):
        content = file.read(MAX_SHEET_BYTES + 1)
    if len(content) > MAX_SHEET_BYTES:
        raise InputError(f"{sheet}: a sheet takes at most {size_text(MAX_SHEET_BYTES)}")
    text = from_bytes(content, cp_isolation=_ENCODINGS, threshold=1.0).best()
    if text is None:
        raise InputError(f"{sheet}: this is not a text file. Save the sheet as CSV (UTF-8)")
    return str(text)


def _find_header(sheet: str, lines: list[str]) -> tuple[int, str, list[str]]:
    """The header's line number, delimiter and cells. Titles may stand above it."""
    for number, line in enumerate(lines, start=1):
        if "sample" not in line.lower() or len(line) > csv.field_size_limit():
            continue
        for delimiter in DELIMITERS:
            titles = [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter))]
            header = _header_of(titles)
            if "sample" in header and {"fastq_1", *_ONLY_FILE} & {*header}:
                _check_header(header, f"{sheet}: line {number}")
                return number, delimiter, titles
    raise InputError(
        f"{sheet}: no line names the columns sample and fastq_1. Save the sheet as CSV or TSV "
        "with the header sample,fastq_1,fastq_2"
    )


def _header_of(titles: list[str]) -> list[str]:
    header = column_names(titles)
    for column, names in _COLUMNS.items():
        used = next((name for name in names if name in header), None)
        header = [column if name == used else name for name in header]
    return header


def _check_header(header: list[str], place: str) -> None:
    for column in _COLUMNS:
        if header.count(column) > 1:
            raise InputError(f"{place}: two columns are called {column}")
    # Taking a misspelt fastq_2 for a column of notes would screen pairs as single reads.
    for column in header:
        if "fastq_2" not in header and re.fullmatch(r"(f\w*q|r|reads?|mate)_?r?2", column):
            raise InputError(f"{place}: call the column {column} fastq_2 if it holds the mates")


def column_names(cells: list[str]) -> list[str]:
    """`FASTQ 1`, `fastq-1` and `"Fastq1"` all become `fastq_1`."""
    words = (re.findall(r"[^\W\d_]+|\d+", cell.lower()) for cell in cells)
    return ["_".join(parts) for parts in words]
