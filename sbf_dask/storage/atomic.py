"""Outputs that appear whole, all together, or not at all."""

import glob
import os
import re
import secrets
import shutil
import sys
import zlib
from collections.abc import Collection, Iterable
from contextlib import suppress
from types import TracebackType
from typing import BinaryIO, Self

from sbf_dask.errors import UsageError, writing
from sbf_dask.interrupts import check_interrupt

Target = str | os.PathLike[str]


_DESCRIPTORS = {"-": 1, "/dev/stdout": 1, "/dev/stderr": 2}
_COMPRESSED = r"(\.(gz|zst|bz2|xz))?$"
_SEQUENCE_NAME = re.compile(rf"\.(fa|fasta|fna|faa|fas|fq|fastq){_COMPRESSED}", re.IGNORECASE)
_OTHER_FORMAT = re.compile(rf"\.(bam|sam|cram|bgz|zip|csv|xlsx){_COMPRESSED}", re.IGNORECASE)


def check_path(path: object) -> None:
    if not isinstance(path, str | os.PathLike) or not os.fspath(path):
        raise UsageError(f"expected the path of a file, found {path!r}")


def _descriptor(target: Target) -> int | None:
    """Of an output that is already open. It may be a regular file, but is not ours to replace."""
    if numbered := re.fullmatch(r"/(?:dev|proc/self)/fd/(\d+)", os.fspath(target)):
        return int(numbered[1])
    return _DESCRIPTORS.get(os.fspath(target))


def is_stream(target: Target) -> bool:
    """Standard output, a pipe or a device: written as it goes, since it cannot be replaced."""
    return _descriptor(target) is not None or (
        os.path.exists(target) and not os.path.isfile(target) and not os.path.isdir(target)
    )


def check_outputs(
    outputs: Iterable[Target | None],
    inputs: Iterable[Target] = (),
    regular: bool = False,
    reads: Collection[Target | None] = (),
) -> None:
    """Refuse, before any work, outputs that cannot be written, coincide or name an input.

    With `regular`, none may be a stream. Only the outputs of `reads` may be named as sequences:
    any other such name is an input that has slipped into an output's place.
    """

    def identity(path: Target) -> object:
        with suppress(OSError):
            status = os.stat(path)
            return status.st_dev, status.st_ino
        return os.path.realpath(path)

    taken = {identity("/dev/stdin" if path == "-" else path): "an input" for path in inputs}
    for output in outputs:
        if output is None or (output == os.devnull and not regular):
            continue
        check_path(output)
        key = "-" if _descriptor(output) == 1 else identity(output)
        if key in taken:
            raise UsageError(f"{output}: this output is also {taken[key]}; give it another name")
        taken[key] = "another output"
        if _SEQUENCE_NAME.search(os.fspath(output)) and output not in reads:
            raise UsageError(
                f"{output}: this output is not FASTA or FASTQ; check the order of the arguments"
            )
        if other := _OTHER_FORMAT.search(os.fspath(output)):
            raise UsageError(f"{output}: sbf-dask does not write {other[1]}; use another ending")
        if regular or not is_stream(output):
            with AtomicOutputs() as trial:
                trial.path(output)
                trial.discard()


def _aside_prefix(final: str) -> str:
    """Short enough for any file system. The checksum tells names with one beginning apart."""
    folder, name = os.path.split(final)
    return os.path.join(folder, f".{name[:48]}.{zlib.crc32(os.fsencode(name)):08x}")


def remove_partial_files(target: Target) -> None:
    """Remove what a killed process had written of `target`."""
    for path in glob.glob(glob.escape(_aside_prefix(os.path.realpath(target))) + "*.partial"):
        with suppress(OSError):
            os.unlink(path)


class AtomicOutputs:
    """Each output is written under a hidden name beside its target, and renamed on success."""

    def __init__(self) -> None:
        self._files: list[tuple[Target, BinaryIO]] = []
        self._renames: list[tuple[str, str]] = []

    def path(self, target: Target) -> str:
        """An empty file that will become `target`, for writers that need a name."""
        if is_stream(target) or os.path.isdir(target) or os.fspath(target).endswith("/"):
            raise UsageError(f"{target}: this output must be a regular file")
        final = os.path.realpath(target)
        aside = f"{_aside_prefix(final)}{secrets.token_hex(4)}.partial"
        self._renames.append((aside, final))
        with writing(target), open(aside, "xb"):
            if os.path.exists(final):
                shutil.copymode(final, aside)  # reads that were private stay so
        return aside

    def open(self, target: Target) -> BinaryIO:
        """A file that this object closes. Wrap writes in `errors.writing(target)`."""
        file: BinaryIO
        with writing(target):
            if (descriptor := _descriptor(target)) is not None:
                sys.stdout.flush()
                file = open(descriptor, "wb", closefd=False)  # noqa: SIM115
            else:
                # Not "wb": ext4 writes a truncated file to disk as it is closed.
                file = open(target if is_stream(target) else self.path(target), "ab")  # noqa: SIM115
        self._files.append((target, file))
        return file

    def discard(self) -> None:
        for _, file in self._files:
            with suppress(OSError):
                file.close()
        for aside, _ in self._renames:
            with suppress(OSError):
                os.unlink(aside)
        self._files, self._renames = [], []

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        try:
            if error is None:
                check_interrupt()  # Ctrl-C also ends a pipe's writer, which looks like its end
                for target, file in self._files:
                    with writing(target):
                        file.close()
                for aside, final in self._renames:
                    with writing(final):
                        os.replace(aside, final)
        finally:
            self.discard()
