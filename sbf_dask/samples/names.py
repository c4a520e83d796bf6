"""Names of samples and filters.

They become parts of file names, cells of spreadsheets and labels in other tools' pages, so they
hold no path separator or markup and cannot start like a formula, an option or a hidden file.
"""

import re
from os import PathLike
from pathlib import Path

from sbf_dask.errors import UsageError
from sbf_dask.urls import unescaped

# Leaves room for the longest output suffix and a temporary name within 255 bytes.
MAX_NAME_BYTES = 160
_RULE = (
    "start with a letter, a digit or _, go on with those, spaces or . - + # ( ), "
    f"and take at most {MAX_NAME_BYTES} bytes"
)

_FORBIDDEN = re.compile(r"^\W|[^\w .+#()-]")
_FILE_ENDINGS = re.compile(
    r"(\.(sbf|fastq|fq|fasta|fa|fna|faa|u?bam|sam|cram))?(\.(gz|bgz|zst|bz2|xz))?$", re.IGNORECASE
)
_MATE_ENDING = re.compile(r"[._]R?1(_001)?$")


def check_name(name: object, of: str) -> None:
    is_plain = isinstance(name, str) and not _FORBIDDEN.search(name)
    if not (is_plain and 0 < len(str(name).encode()) <= MAX_NAME_BYTES):
        raise UsageError(f"{name!r} cannot name a {of}. A name must {_RULE}")


def name_of_file(path: str | PathLike[str], *, first_mate: bool = False) -> str:
    """A valid name for what a file holds: `human` for `filters/human.sbf`."""
    if str(path) == "-":
        return "stdin"
    stem = _FILE_ENDINGS.sub("", Path(unescaped(path)).name)
    if first_mate:
        stem = _MATE_ENDING.sub("", stem)
    return valid_name(stem, MAX_NAME_BYTES // 2)


def valid_name(text: str, most_bytes: int = MAX_NAME_BYTES) -> str:
    return _FORBIDDEN.sub("_", text).encode()[:most_bytes].decode(errors="ignore") or "_"
