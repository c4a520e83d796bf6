"""Receipts: what a run has written for a sample, so that the next can skip it or clear it away.

A sample's JSON in an output folder is its receipt. It is put in place last, as proof that the
sample is done. A folder that a step fills, such as a split, has a hidden receipt of its own.
"""

import json
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, fields, is_dataclass
from pathlib import Path

from sbf_dask.errors import writing
from sbf_dask.outputs.summary_files import json_text
from sbf_dask.pipeline.step import Alias, Outcome, Sample, Step
from sbf_dask.reads.opening import file_at
from sbf_dask.samples.earlier import UNSAID, listed_outputs
from sbf_dask.storage.atomic import AtomicOutputs, Target
from sbf_dask.storage.compression import write_text

FOLDER_RECEIPT = ".sbf-dask-split.json"


def settings_of(value: object) -> object:
    """Return a step's settings, or one of them, as JSON holds it."""
    if is_dataclass(value):
        shown = (each.name for each in fields(value) if each.repr)
        return {name: settings_of(getattr(value, name)) for name in shown}
    if isinstance(value, tuple | list):
        return [*map(settings_of, value)]
    return value if isinstance(value, bool | int | float | str | None) else str(value)


def sections_of(outcomes: Mapping[str, Outcome], main: str) -> dict[str, object]:
    """Return a sample's JSON: the keys of its `main` step, and a section for each other step."""
    others = {key: outcome.to_dict() for key, outcome in outcomes.items() if key != main}
    return {**outcomes[main].to_dict(), **others}


@dataclass(frozen=True)
class Receipt:
    path: Path
    sample: Sample
    steps: Sequence[Step]
    main: str
    settings: Mapping[str, object]  # all that decides the sample's outputs

    def earlier_outcomes(self) -> dict[str, Outcome] | None:
        """Return None unless a run with these settings finished, and its outputs are untouched."""
        if any(source.file is None for source in self.sample.reads.sources):
            return None
        with suppress(OSError, ValueError, LookupError, TypeError):
            saved = json.loads(self.path.read_bytes())
            listed = listed_outputs(self.path.name, saved).items()
            checks = (_is_untouched(self.path, name, size) for name, size in listed)
            if saved["settings"] == self.settings and all(checks):
                sections = {**saved, self.main: saved}
                stored = (step for step in self.steps if step.key in saved["steps"])
                return {step.key: step.restore(sections[step.key]) for step in stored}
        return None

    def write(self, outputs: AtomicOutputs, outcomes: Mapping[str, Outcome]) -> None:
        folder = os.path.realpath(self.path.parent)
        sizes = {
            os.path.relpath(final, folder): file_at(draft).size for draft, final in outputs.drafts()
        }
        name = self.sample.name
        if isinstance(alias := outcomes.get(Alias.key), Alias):
            sizes = {UNSAID + file.removeprefix(name): size for file, size in sizes.items()}
            name = alias.name
        content = {"sample": name, **sections_of(outcomes, self.main)}
        content |= {"steps": [*outcomes], "outputs": sizes, "settings": self.settings}
        write_text(outputs, self.path, json_text(content))


def _is_untouched(receipt: Path, name: str, size: int) -> bool:
    status = (receipt.parent / name).stat()
    return status.st_size == size and status.st_mtime_ns <= receipt.stat().st_mtime_ns


def write_folder_receipts(outputs: AtomicOutputs) -> list[Path]:
    """List the files of each folder among the outputs. Return where those receipts will be."""
    for hidden in outputs.folders:
        with writing(os.path.dirname(hidden)):
            sizes = {path.name: file_at(path).size for path in sorted(Path(hidden).iterdir())}
            Path(hidden, FOLDER_RECEIPT).write_text(json_text({"outputs": sizes}))
    return [Path(hidden).with_name(FOLDER_RECEIPT) for hidden in outputs.folders]


def renew_receipt(outputs: AtomicOutputs, receipt: Path, targets: Sequence[Target]) -> None:
    """Have the files that a receipt lists go. It then lists the `targets` that lie beside it."""
    for path in (*earlier_outputs(receipt), receipt):
        outputs.remove(os.fspath(path))
    own, folder = set(map(os.path.realpath, targets)), os.path.realpath(receipt.parent)
    sizes = {
        os.path.relpath(final, folder): file_at(draft).size
        for draft, final in outputs.drafts()
        if final in own
    }
    if sizes:
        write_text(outputs, receipt, json_text({"outputs": sizes}))


def earlier_outputs(receipt: Path) -> list[Path]:
    """Return the files beside a receipt that it lists, and that have not changed since."""
    found = []
    with suppress(OSError, ValueError, LookupError, TypeError, AttributeError):
        for name, size in listed_outputs(receipt.name, json.loads(receipt.read_bytes())).items():
            with suppress(OSError):
                path = receipt.parent / name
                if "/" not in name and not path.is_symlink() and _is_untouched(receipt, name, size):
                    found.append(path)
    return found
