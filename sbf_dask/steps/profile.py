"""Assigning each read to references of the pass's collection, and drawing a sample's profile."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pyarrow as pa

from sbf_dask.backends import assigning as layout
from sbf_dask.backends.base import Array
from sbf_dask.bloom.calling import Call
from sbf_dask.bloom.jobs import wrong_alphabet
from sbf_dask.bloom.unjudged import unjudged_warning
from sbf_dask.collection.assigning import Assigned, AssignOptions, ReadsToAssign, Ties, assign_reads
from sbf_dask.collection.kinship import Kinship
from sbf_dask.collection.profiles import listed_name, profile_of
from sbf_dask.collection.results import Profile
from sbf_dask.collection.table import CollectionTable
from sbf_dask.collection.tally import Sums, Tally
from sbf_dask.engine.run import Context
from sbf_dask.outputs.arrow import from_numpy, string_array
from sbf_dask.outputs.report_rows import Columns
from sbf_dask.outputs.summary_files import json_text
from sbf_dask.pipeline.batch import Batch, Labels
from sbf_dask.pipeline.step import Collector, Sample, Step, Workplace
from sbf_dask.storage.atomic import Target
from sbf_dask.storage.collection_file import ENTRY_BYTES
from sbf_dask.storage.compression import write_text

_LEAST_COPIED_ENTRIES = 1 << 16
_SAMPLE_FILES: dict[str, Callable[[Profile], str]] = {
    ".profile.tsv": Profile.to_tsv,
    ".kraken2.txt": Profile.to_kraken,  # MultiQC cuts this ending from the name
    ".cami.profile": Profile.to_cami,
    ".krona.txt": Profile.to_krona,
}


@dataclass(frozen=True)
class ProfileReads(Step[list[Sums]]):
    """If it `leaves_calls`, the batch's findings get each fragment's row of `Calls.calls`.

    Unless it `is_main`, it follows a screen, which has the receipts and the report's counts.
    """

    key = "profile"
    wants_large_chunks = True

    kinship: Kinship = field(repr=False)
    rank: str
    min_evidence: float
    min_identity: float
    leaves_calls: bool
    folder: Path | None = field(repr=False)  # for each sample's own files
    is_main: bool = True

    @property
    def columns(self) -> Columns:
        counts = dict.fromkeys(("length", "kmers", "hits"), pa.int64())
        names = dict.fromkeys(("reference", "ties"), pa.string())
        if not self.is_main:
            return names
        return {**counts, **names, "evidence": pa.int64(), "matched": pa.int8()}

    def __call__(self, batch: Batch, context: Context) -> list[Sums]:
        backend, table = batch.backend, context.table(CollectionTable)
        if wrong_alphabet(table.config, batch.chunks[0]):
            file = batch.chunks[0].file
            batch.warnings.append(f"{file}: this looks like protein, and a collection holds DNA")
        chunk_bytes = table.staging.whole_record_chunk_bytes(backend.name)
        options = AssignOptions(
            references=context.once("references", lambda: backend.keep(self.kinship.rows)),
            size_bits=self.kinship.size_bits,
            least_evidence=min(Call(min_evidence=self.min_evidence).thresholds.evidence, 1 << 31),
            most_entries=max(chunk_bytes // ENTRY_BYTES, _LEAST_COPIED_ENTRIES),
            with_ties=batch.is_reported,
        )
        parts: list[Assigned] = []
        if len(batch.fate if batch.rows is None else batch.rows):
            reads = ReadsToAssign(batch.reads(), batch.mates, batch.qualities())
            parts += assign_reads(table, reads, options)
        if self.leaves_calls:
            calls = [backend.download(part.calls) for part in parts]
            batch.findings[self.key] = np.vstack([np.empty((0, layout.CALL_WIDTH), "u4"), *calls])
        if batch.is_reported:
            columns = self._columns_of(batch, parts) if parts else self._blank_columns(batch)
            batch.add_columns({name: columns[name] for name in self.columns})
        return [part.sums for part in parts]

    def _blank_columns(self, batch: Batch) -> dict[str, Array | Labels]:
        none = batch.backend.xp.zeros(0, np.int32)
        return {
            name: Labels(none, string_array([""])) if kind == pa.string() else none
            for name, kind in self.columns.items()
        }

    def _columns_of(self, batch: Batch, parts: Sequence[Assigned]) -> dict[str, Array | Labels]:
        """Mates have the references and the evidence of their pair. A label is named once."""
        import pyarrow.compute as pc

        backend, xp, references = batch.backend, batch.backend.xp, self.kinship.stored.references
        ties = Ties.joined([part.ties for part in parts if part.ties])
        owners = np.repeat(np.arange(len(ties.sizes)), ties.sizes)
        pairs = np.unique(owners << 32 | references.labels[ties.references])
        distinct, members = np.unique(pairs & 0xFFFFFFFF, return_inverse=True)
        names = [references.names[each] for each in distinct.tolist()]
        is_first = np.diff(pairs >> 32, prepend=-1) > 0
        codes = backend.upload(np.repeat(ties.lists, batch.mates).astype(np.int32))

        def joined(spellings: list[str], chosen: np.ndarray) -> Labels:
            offsets = np.searchsorted(pairs[chosen] >> 32, np.arange(len(ties.sizes) + 1))
            texts = string_array(spellings).take(from_numpy(members[chosen]))
            lists = pa.ListArray.from_arrays(from_numpy(offsets.astype(np.int32)), texts)
            return Labels(codes, pc.binary_join(lists, string_array([";"])[0]))

        reads = xp.concatenate([part.reads for part in parts])
        calls = xp.concatenate([part.calls for part in parts])
        return {
            "length": reads[:, layout.LENGTH],
            "kmers": reads[:, layout.KMERS],
            "hits": calls[:, layout.MATE_HITS :][:, : batch.mates].reshape(-1),
            "reference": joined(names, is_first),
            "ties": joined([*map(listed_name, names)], ~is_first),
            "evidence": xp.repeat(calls[:, layout.EVIDENCE], batch.mates),
            "matched": codes > 0,
        }

    def targets(self, sample: Sample) -> Sequence[Target]:
        return [self.folder / (sample.name + suffix) for suffix in self.files if self.folder]

    @property
    def files(self) -> dict[str, Callable[[Profile], str]]:
        """Of a sample in a folder, by what follows its name."""
        return _SAMPLE_FILES | ({} if self.is_main else {".profile.json": _as_json})

    def collector(self, place: Workplace) -> Collector[list[Sums]]:
        return _Profiler(self, place)

    def restore(self, section: dict) -> Profile:
        return Profile.from_dict(section)


def _as_json(profile: Profile) -> str:
    return json_text(profile.to_dict())


class _Profiler(Collector[list[Sums]]):
    def __init__(self, step: ProfileReads, place: Workplace) -> None:
        self._step = step
        self._place = place
        self._tally = Tally()

    def add(self, share: list[Sums], /) -> None:
        for sums in share:
            self._tally.add(sums)

    def finish(self) -> Profile:
        step, place, name = self._step, self._place, self._place.sample.name
        profile = profile_of(
            self._tally,
            step.kinship,
            sample=place.name,
            paired=place.sample.reads.paired and not self._tally.fragments,
            rank=step.rank,
            min_identity=step.min_identity,
        )
        lengths, config = self._tally.totals[3:].tolist(), step.kinship.stored.config
        if warning := unjudged_warning(name, lengths, profile.records, config, "collection"):
            place.warnings.append(warning)
        for target, text_of in zip(step.targets(place.sample), step.files.values(), strict=False):
            write_text(place.drafts, target, text_of(profile))
        return profile
