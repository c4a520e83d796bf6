"""Time `index` and `locate` against other tools, and compare placements with minimap2's.

    python -m benchmarks.exact_locate ecoli.fa.gz --backend gpu --reads 20e6

Reads of 150 bases with 1% substitutions are simulated from both strands of the longest record.
Each line of output is one JSON result. Tools that are not installed are left out.
"""

import multiprocessing
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import click
import mappy
import numpy as np
import pyarrow as pa

from benchmarks.exact_sort import BASES, report, timed
from sbf_dask import ExactIndex, Filter
from sbf_dask.threads import core_count, parallel_map

LENGTH = 150
NAME_DIGITS = 9
RECORD_BYTES = NAME_DIGITS + 2 * LENGTH + 6
PIECE = 50_000
COMMAND = (sys.executable, "-m", "sbf_dask")

_shared = {}  # what forked mappy processes inherit


def simulate(genome: np.ndarray, first: int, count: int) -> np.ndarray:
    """FASTQ records, one a row. `genome` holds indices into BASES, or 4 for any other letter."""
    random = np.random.default_rng(first)
    windows = np.lib.stride_tricks.sliding_window_view(genome, LENGTH)
    codes = windows[random.integers(len(windows), size=count)]
    is_base = codes < 4
    codes[1::2], is_base[1::2] = 3 - codes[1::2, ::-1], is_base[1::2, ::-1].copy()
    errors = random.integers(codes.size, size=random.binomial(codes.size, 0.01))
    codes.ravel()[errors] += random.integers(1, 4, len(errors), np.uint8)
    template = b"@%s\n%s\n+\n%s\n" % (b"0" * NAME_DIGITS, b"N" * LENGTH, b"I" * LENGTH)
    records = np.tile(np.frombuffer(template, np.uint8), (count, 1))
    digits = np.arange(first, first + count)[:, None] // 10 ** np.arange(NAME_DIGITS)[::-1] % 10
    records[:, 1 : 1 + NAME_DIGITS] += digits.astype(np.uint8)
    np.copyto(records[:, NAME_DIGITS + 2 :][:, :LENGTH], BASES[codes & 3], where=is_base)
    return records


def write_reads(path: Path, genome: np.ndarray, count: int) -> None:
    def piece(first: int) -> None:
        with open(path, "r+b") as file:
            file.seek(first * RECORD_BYTES)
            file.write(simulate(genome, first, min(PIECE, count - first)).data)

    path.touch()
    parallel_map(piece, range(0, count, PIECE))


def _map_piece(first: int) -> list:
    aligner, reads = _shared["aligner"], _shared["reads"][first : first + 2000]
    hits = (next(aligner.map(read), None) for read in reads)
    return [hit and (hit.ctg, "+" if hit.strand > 0 else "-", hit.r_st, hit.mapq) for hit in hits]


def run_mappy(reference: Path, reads: list[str]) -> tuple[float, list]:
    """With a process on every core, and with the index and the reads already in memory."""
    _shared.update(aligner=mappy.Aligner(str(reference), preset="sr"), reads=reads)
    with multiprocessing.get_context("fork").Pool(core_count()) as pool:
        seconds, pieces = timed(lambda: pool.map(_map_piece, range(0, len(reads), 2000), 1), 1)
    return len(reads) / seconds, [hit for piece in pieces for hit in piece]


def run_command(*command: object) -> tuple[float, float]:
    """Wall seconds, and the peak resident GiB of the largest process."""

    def run() -> float:
        process = subprocess.Popen(
            list(map(str, command)), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        )
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            raise SystemExit(f"failed: {' '.join(map(str, command))}")
        return usage.ru_maxrss / (1 << 20)

    return timed(run, 1)


def compare(table: pa.Table, theirs: list) -> None:
    ours = zip(
        *(table[name].to_pylist() for name in ("target", "strand", "target_start")), strict=True
    )
    pairs = [(one, hit) for one, hit in zip(ours, theirs, strict=True) if hit and hit[3] >= 30]
    agreeing = sum(one[:2] == hit[:2] and abs(one[2] - hit[2]) <= 10 for one, hit in pairs)
    report(
        reads=len(theirs),
        confident_in_mappy=len(pairs),
        disagreeing=len(pairs) - agreeing,
        unplaced=table["target"].null_count,
    )


@click.command(help=__doc__)
@click.argument("fasta", type=click.Path(exists=True))
@click.option("--backend", type=click.Choice(["gpu", "cpu"]), required=True)
@click.option("--reads", default=1e6, show_default=True, help="For our timings.")
@click.option("--peer-reads", default=1e6, show_default=True, help="The first, for the others'.")
@click.option("--folder", help="For the files. Default: the temporary folder.")
@click.option("--repeats", default=3, show_default=True)
def main(
    fasta: str, backend: str, reads: float, peer_reads: float, folder: str | None, repeats: int
) -> None:
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        names = ("ref.fa", "ref.sai", "ref.sbf", "reads.fq", "sample.fq", "out.paf")
        reference, stored, filter, fastq, sample, paf = (Path(scratch, name) for name in names)
        records = {name: sequence for name, sequence, _ in mappy.fastx_read(fasta)}
        reference.write_text("".join(f">{name}\n{text}\n" for name, text in records.items()))
        codes = np.full(256, 4, np.uint8)
        codes[BASES] = range(4)
        genome = codes[np.frombuffer(max(records.values(), key=len).upper().encode(), np.uint8)]
        count, threads = int(reads), core_count()
        write_reads(fastq, genome, count)
        write_reads(sample, genome, min(count, int(peer_reads)))

        sequences = [sequence for _, sequence, _ in mappy.fastx_read(str(sample))]
        mappy_rate, theirs = run_mappy(reference, sequences)
        report(tool="mappy", processes=threads, reads_per_second=mappy_rate)
        if shutil.which("minimap2"):
            seconds, _ = run_command("minimap2", "-x", "sr", "-t", threads, reference, sample)
            report(tool="minimap2 -x sr", threads=threads, reads_per_second=len(theirs) / seconds)
        if shutil.which("bowtie2-build"):
            seconds, _ = run_command("bowtie2-build", "--threads", threads, reference, f"{stored}2")
            report(tool="bowtie2-build", threads=threads, seconds=seconds)

        ExactIndex.build(reference, stored, backend)  # compiles
        seconds, index = timed(lambda: ExactIndex.build(reference, stored, backend), repeats)
        report(tool="ExactIndex.build", seconds=seconds)
        compare(pa.Table.from_batches(index.stream_loci(sample)), theirs)
        random = BASES[np.random.default_rng(1).integers(4, size=len(theirs) * LENGTH, dtype="u1")]
        ranges = np.arange(len(theirs))[:, None] * LENGTH + [0, LENGTH]
        table = index.locate_records(random, ranges)
        report(random_reads=len(table), placed=len(table) - table["target"].null_count)

        Filter.from_fastx(reference, backend=backend).save(filter)
        for used in (None, filter):
            seconds, _ = timed(lambda f=used: index.locate_fastx(fastq, paf, filter=f), repeats)
            rate = count / seconds
            report(
                tool="locate_fastx",
                filter=bool(used),
                reads_per_second=rate,
                times_mappy=rate / mappy_rate,
            )
        index.close()

        seconds, peak = run_command(
            *COMMAND, "index", reference, "-o", stored, "--backend", backend
        )
        report(tool="sbf-dask index", seconds=seconds, peak_resident_gib=peak)
        seconds, _ = run_command(*COMMAND, "locate", stored, fastq, "-o", paf, "--backend", backend)
        report(tool="sbf-dask locate", seconds=seconds, reads_per_second=count / seconds)


if __name__ == "__main__":
    main()
