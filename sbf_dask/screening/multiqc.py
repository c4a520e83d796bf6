"""A summary as MultiQC custom content. MultiQC finds files whose names end in `_mqc.json`."""

import logging
import re
from collections.abc import Iterable

from sbf_dask.reads.folders import some_of
from sbf_dask.screening.summary import SheetSummary, json_text

# MultiQC cuts a name at any of some 200 file endings, and trims others from its ends: see
# `fn_clean_exts` and `fn_clean_trim` in its config_defaults.yaml. Most begin with a dot, and each
# release adds more, so a dot before a letter counts as one.
_CLEANED = re.compile(
    r"\.[A-Za-z]|^[._ -]|[._ -]$|ccs|Aligned|ReadsPerGene|^(short_summary|runs)_"
    r"|_(val|trimmed|mqc|summary|matrix)$"
    r"|_(tophat|star_aligned|fastqc|counts|slamdunk|bismark|SummaryStatistics|duprate|vep|qual"
    r"|NanoStats|gopeaks|overall_mean_cov|coverage_metrics|(mapq|strand|isize|cv)_table|dup_report"
    r"|covdist_|Cp[GH]Retention|total(Base|Read)ConversionRate|trimmer)"
)

logger = logging.getLogger(__name__)


def warn_of_cleaned_names(samples: Iterable[str]) -> None:
    if cleaned := [name for name in samples if _CLEANED.search(name)]:
        logger.warning(
            "MultiQC may shorten the sample names %s, and shows only one of the samples that then "
            "share a name; run `multiqc --fullnames` to keep them",
            some_of(cleaned),
        )


def multiqc_text(sheet: SheetSummary) -> str:
    """One stacked bar for each finished sample.

    The id is the same in every file, so MultiQC draws the samples of separate runs in one plot.
    """
    warn_of_cleaned_names(sheet.finished())
    return json_text(
        {
            "id": "sbf_dask_screen",
            "section_name": "sbf-dask screen",
            "description": "Reads by the filter that they match. A pair counts as two reads.",
            "plot_type": "bargraph",
            "pconfig": {
                "id": "sbf_dask_screen_plot",
                "title": "sbf-dask: reads by filter",
                "ylab": "Reads",
                "cpswitch_counts_label": "Number of reads",
            },
            "data": {name: summary.categories() for name, summary in sheet.finished().items()},
        }
    )
