"""Reads as sequencers deliver them, for the tests of BAM, folders and renaming."""

from pathlib import Path

from sbf_dask import __version__
from tests.bam_files import record
from tests.screening import world
from tests.screening.world import interleave

SINGLES = world.single_reads(60)[:36]
FIRSTS, SECONDS = world.pairs(24)
PAIRS = [(title.split("/")[0], text) for title, text in interleave(FIRSTS, SECONDS)]
OUR_LINE = f"@PG\tID:sbf-dask\tPN:sbf-dask\tPP:basecaller\tVN:{__version__}\n".encode()


def records(reads, paired=False, **fields):
    flags = [77, 141] if paired else [4, 4]
    return [record(*read, flags[i % 2], **fields) for i, read in enumerate(reads)]


def put(name, data):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(data)
    return name
