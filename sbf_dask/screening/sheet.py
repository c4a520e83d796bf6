"""Sample sheets: nf-core's `sample,fastq_1,fastq_2` table, as spreadsheets save it."""

import csv
import io
import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from os import PathLike, fsencode
from os.path import exists, expanduser
from pathlib import Path

from charset_normalizer import from_bytes

from sbf_dask.errors import InputError, UsageError, reading, size_text
from sbf_dask.screening.names import check_name

MAX_SHEET_BYTES = 16 << 20
_COLUMNS = ("sample", "fastq_1", "fastq_2")
_DELIMITERS = ",\t;|"
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
_NO_FILE = ("", "NA", "N/A")


@dataclass(frozen=True)
class Sample:
    """One sample's files, lane by lane. `mates` is empty for single reads."""

    name: str
    reads: tuple[Path, ...]
    mates: tuple[Path, ...] = ()


def read_sheet(path: str | PathLike[str]) -> list[Sample]:
    """The samples of a sheet, in order. Rows that share a name are lanes of one sample."""
    sheet = Path(path)
    samples: dict[str, Sample] = {}
    for line, (name, first, second) in _rows(sheet):
        place = f"{sheet}: line {line}"
        name = unicodedata.normalize("NFC", name)
        try:
            check_name(name, "sample")
            fsencode(name + first + second)
        except UsageError as error:
            raise InputError(f"{place}: {error}") from None
        except UnicodeEncodeError:
            raise InputError(
                f"{place}: this locale cannot spell its file names; set PYTHONUTF8=1"
            ) from None
        if first in _NO_FILE:
            raise InputError(f"{place}: sample {name} has no file under fastq_1")
        reads = (_locate(first, sheet, place),)
        mates = () if second in _NO_FILE else (_locate(second, sheet, place),)
        lane = Sample(name, reads, mates)
        earlier = samples.get(name.casefold())
        sample = samples[name.casefold()] = _joined(earlier, lane, place) if earlier else lane
        for file in reads + mates:
            if (sample.reads + sample.mates).count(file) > 1:
                raise InputError(f"{place}: sample {name} lists {file} twice")
    if not samples:
        raise InputError(f"{sheet}: there is no sample below the header")
    return list(samples.values())


def _joined(earlier: Sample, lane: Sample, place: str) -> Sample:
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
    return Sample(lane.name, earlier.reads + lane.reads, earlier.mates + lane.mates)


def _locate(cell: str, sheet: Path, place: str) -> Path:
    """A relative path starts at the sheet's folder or, as in nf-core, at the working directory."""
    if not cell.isprintable():
        raise InputError(f"{place}: the path {cell!r} holds a line break or a hidden character")
    here = Path(expanduser(cell)).absolute()
    beside = sheet.absolute().parent / expanduser(cell)
    if not exists(here):
        return beside
    if exists(beside) and not here.samefile(beside):
        raise InputError(f"{place}: {cell} could be {beside} or {here}. Give its full path")
    return here


def _rows(sheet: Path) -> Iterator[tuple[int, list[str]]]:
    """Each row's line number and its cells under `_COLUMNS`."""
    lines = list(io.StringIO(_text(sheet), newline=None))
    header_line, delimiter, header = _find_header(sheet, lines)
    reader = csv.reader(lines[header_line:], delimiter=delimiter, skipinitialspace=True)
    try:
        for row in reader:
            line = header_line + reader.line_num
            cells = [cell.strip() for cell in row]
            if not any(cells) or _is_comment(cells) or _column_names(row) == header:
                continue
            if any(cells[len(header) :]):
                raise InputError(
                    f"{sheet}: line {line}: there are more cells than the header's {len(header)}. "
                    "Add the missing column name, or put quotes around a cell that holds "
                    f"{delimiter!r}"
                )
            named = dict(zip(header, cells, strict=False))
            yield line, [named.get(column, "") for column in _COLUMNS]
    except csv.Error as error:
        raise InputError(f"{sheet}: line {header_line + reader.line_num}: {error}") from error


def _is_comment(cells: list[str]) -> bool:
    """`# a note`, but not the row of a sample called `#1`, which must not vanish silently."""
    return cells[0].startswith("# ") or (cells[0].startswith("#") and not any(cells[1:]))


def _text(sheet: Path) -> str:
    with reading(sheet), sheet.open("rb") as file:
        content = file.read(MAX_SHEET_BYTES + 1)
    if len(content) > MAX_SHEET_BYTES:
        raise InputError(f"{sheet}: a sample sheet takes at most {size_text(MAX_SHEET_BYTES)}")
    text = from_bytes(content, cp_isolation=_ENCODINGS, threshold=1.0).best()
    if text is None:
        raise InputError(f"{sheet}: this is not a text file. Save the sheet as CSV (UTF-8)")
    return str(text)


def _find_header(sheet: Path, lines: list[str]) -> tuple[int, str, list[str]]:
    """The header's line number, delimiter and column names. Titles may stand above it."""
    for number, line in enumerate(lines, start=1):
        if "fastq" not in line.lower() or len(line) > csv.field_size_limit():
            continue
        for delimiter in _DELIMITERS:
            header = _column_names(next(csv.reader([line], delimiter=delimiter)))
            if "sample" in header and "fastq_1" in header:
                _check_header(header, f"{sheet}: line {number}")
                return number, delimiter, header
    raise InputError(
        f"{sheet}: no line names the columns sample and fastq_1. Save the sheet as CSV or TSV "
        "with the header sample,fastq_1,fastq_2"
    )


def _check_header(header: list[str], place: str) -> None:
    for column in _COLUMNS:
        if header.count(column) > 1:
            raise InputError(f"{place}: two columns are called {column}")
    # Taking a misspelt fastq_2 for a column of notes would screen pairs as single reads.
    for column in header:
        if "fastq_2" not in header and re.fullmatch(r"(f\w*q|r|reads?|mate)_?r?2", column):
            raise InputError(f"{place}: call the column {column} fastq_2 if it holds the mates")


def _column_names(cells: list[str]) -> list[str]:
    """`FASTQ 1`, `fastq-1` and `"Fastq1"` all become `fastq_1`."""
    words = (re.findall(r"[^\W\d_]+|\d+", cell.lower()) for cell in cells)
    return ["_".join(parts) for parts in words]
