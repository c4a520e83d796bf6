"""The samples of a pass: one that is given by its files, or those of a sheet or a folder."""

import logging
import os
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from sbf_dask.errors import SbfError, UsageError
from sbf_dask.reads.folders import is_folder, some_of
from sbf_dask.reads.inputs import Sources
from sbf_dask.samples.discovery import find_samples
from sbf_dask.samples.lanes import REQUESTS_AT_ONCE, ReadFile, check_no_mates_apart, named_files
from sbf_dask.samples.names import check_name
from sbf_dask.samples.sample import ReadOptions, SampleReads
from sbf_dask.samples.sheet import SampleFiles, read_sheet
from sbf_dask.storage.atomic import Target, check_path
from sbf_dask.urls import is_url, shown

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Listing:
    reads: Mapping[str, SampleReads | SbfError]  # by sample, or why it cannot be read
    files: Sequence[Target]  # all that were named, so that no output replaces one
    is_sheet: bool
    is_named: bool  # by the user, and not after its files
    is_anonymous: bool = False  # so no output may hold an input's path or title

    @classmethod
    def of_sample(
        cls, reads: Sources, mates: Sources | None, options: ReadOptions, name: str | None
    ) -> "Listing":
        if name is not None:
            check_name(name, "sample")
        found = SampleReads.of(reads, mates, options)
        files = [each.name for each in found.sources]
        return cls({name or found.name: found}, files, is_sheet=False, is_named=name is not None)

    @classmethod
    def of_sheet(
        cls, sheet: Target, outdirs: Iterable[Target | None], options: ReadOptions
    ) -> "Listing":
        check_path(sheet)
        samples = samples_of(sheet, outdirs, options)
        if options.interleaved and any(sample.mates for sample in samples):
            raise UsageError(f"{sheet}: interleaved pairs come in one file; leave fastq_2 empty")
        is_named = _is_sheet(sheet)
        singles: dict[str, list[ReadFile]] = {sample.name: [] for sample in samples}

        def reads_of(sample: SampleFiles) -> SampleReads | SbfError:
            try:
                if is_named and options.interleaved is None and not sample.mates:
                    singles[sample.name] = named_files(sample.reads)
                return SampleReads.of(sample.reads, sample.mates or None, options, is_listed=True)
            except SbfError as error:
                return error

        files = [sheet, *(file for sample in samples for file in sample.reads + sample.mates)]
        with ThreadPoolExecutor(REQUESTS_AT_ONCE) as pool:
            found = (pool.map if any(map(is_url, files)) else map)(reads_of, samples)
            reads = dict(zip((sample.name for sample in samples), found, strict=True))
        check_no_mates_apart([[file] for each in singles.values() for file in each])
        readable = (each for each in reads.values() if isinstance(each, SampleReads))
        files += (source.name for each in readable for source in each.sources)
        return cls(reads, files, is_sheet=True, is_named=is_named)

    @property
    def only(self) -> SampleReads:
        """The reads of a listing that is no sheet."""
        (reads,) = self.reads.values()
        assert isinstance(reads, SampleReads)
        return reads

    @property
    def has_several_files(self) -> bool:
        return self.is_sheet or len(self.files) > 1

    def file_names(self) -> dict[str, list[str]]:
        """Return those of each sample that can be read, without their folders."""
        return {
            name: [os.path.basename(source.name) for source in reads.sources]
            for name, reads in self.reads.items()
            if isinstance(reads, SampleReads) and not self.is_anonymous
        }


def _is_sheet(source: Target) -> bool:
    return source == "-" or not is_folder(source)


def samples_of(
    source: Target, outdirs: Iterable[Target | None], options: ReadOptions
) -> list[SampleFiles]:
    """Those of a sheet; or those found in a folder, which are logged."""
    if _is_sheet(source):
        return read_sheet(source)
    skipped = {os.path.realpath(outdir): outdir for outdir in outdirs if outdir is not None}
    if outdir := skipped.get(os.path.realpath(source)):
        raise UsageError(
            f"{outdir}: a later run would take the outputs for samples; give them another folder"
        )
    samples = find_samples(os.fspath(source), skipped, options.check_names, options.reference)
    logger.info("%s: samples found: %d", shown(source), len(samples))
    for sample in samples:
        files = some_of(sample.reads + sample.mates)
        logger.info("  %s%s: %s", sample.name, ", paired" if sample.mates else "", files)
    return samples
