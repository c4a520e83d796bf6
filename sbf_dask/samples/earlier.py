"""Reads that an earlier `screen` or `profile` wrote into an output folder or a split."""

import json
import logging
import os
import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress

from sbf_dask.errors import glancing
from sbf_dask.reads.folders import names_in, some_of
from sbf_dask.reads.opening import file_at, opened

UNSAID = "*"  # stands for a sample's name in a receipt that must not hold it

_RECEIPT = re.compile(r".+\.(summary|profile)\.json|\.sbf-dask-split\.json")
_SCREENED = re.compile(r"(.+)\.(matched|unmatched|unjudged)(_[12])?\.(fastq|fasta|bam)(\.\w+)?")
_SPLIT = re.compile(r"(.+?)(_[12])?\.(fastq|fasta|bam)(\.gz|\.zst)?")

logger = logging.getLogger(__name__)


def without_our_outputs(paths: Sequence[str]) -> list[str]:
    """If there is nothing else, they are what the user means, as for a profile of clean reads."""
    by_folder: dict[str, dict[str, str]] = defaultdict(dict)
    for path in paths:
        by_folder[os.path.dirname(path)][os.path.basename(path)] = path
    ours = {
        files[name]
        for folder, files in by_folder.items()
        for name in _with_receipts(folder, files) | _of_a_split(folder, files)
    }
    if len(ours) in (0, len(paths)):
        return [*paths]
    logger.info("passing over earlier outputs of sbf-dask: %s", some_of(ours))
    return [path for path in paths if path not in ours]


def listed_outputs(receipt: str, content: dict) -> dict[str, int]:
    """Return the sizes of the files that the receipt of this name lists."""
    sample = receipt.rsplit(".", 2)[0]
    return {
        sample + name[1:] if name.startswith(f"{UNSAID}.") else name: size
        for name, size in content["outputs"].items()
    }


def _with_receipts(folder: str, files: dict[str, str]) -> set[str]:
    """Release 1.1.0 left a rerun's stale reads beside a receipt that no longer lists them."""
    found, samples = set(), set()
    for receipt in filter(_RECEIPT.fullmatch, names_in(folder)):
        with glancing(), suppress(ValueError, LookupError, TypeError, AttributeError):
            with opened(os.path.join(folder, receipt)) as file:
                sizes = listed_outputs(receipt, json.load(file)).items()
            found |= {n for n, size in sizes if n in files and file_at(files[n]).size == size}
            samples.add(receipt.removesuffix(".summary.json"))
    named = filter(None, map(_SCREENED.fullmatch, files))
    return found | {name[0] for name in named if name[1] in samples}


def _of_a_split(folder: str, files: dict[str, str]) -> set[str]:
    """Release 1.1.0 gave a split no receipt, but its sample's table names the references."""
    above, sample = os.path.split(os.path.abspath(folder))
    references: set[str] = set()
    for place in (above, os.path.dirname(above)):
        with suppress(OSError), open(f"{place}/{sample}.profile.tsv", errors="replace") as table:
            references |= {_letters(line.partition("\t")[0]) for line in table}
    named = filter(None, map(_SPLIT.fullmatch, files if references else ()))
    return {name[0] for name in named if references & {*map(_letters, _stems(name))}}


def _stems(name: re.Match[str]) -> tuple[str, str]:
    return name[1], name[1] + (name[2] or "")


def _letters(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9]", "", name)
