"""The files that sum a screen up: JSON, the HTML page and MultiQC's section."""

from dataclasses import dataclass
from typing import Any

from sbf_dask.bloom.calling import Call
from sbf_dask.screening.multiqc import multiqc_text
from sbf_dask.screening.page import page_text
from sbf_dask.screening.summary import SheetSummary, json_text
from sbf_dask.storage.atomic import AtomicOutputs, Target
from sbf_dask.storage.compression import write_text


@dataclass(frozen=True)
class SummaryFiles:
    summary: Target | None = None
    html: Target | None = None
    multiqc: Target | None = None

    @property
    def targets(self) -> list[Target]:
        return [each for each in (self.summary, self.html, self.multiqc) if each is not None]

    def write(
        self, outputs: AtomicOutputs, content: dict[str, Any], sheet: SheetSummary, call: Call
    ) -> None:
        if self.html is not None:
            write_text(outputs, self.html, page_text(sheet, call))
        if self.multiqc is not None:
            write_text(outputs, self.multiqc, multiqc_text(sheet))
        if self.summary is not None:
            write_text(outputs, self.summary, json_text(content))
