"""A summary as MultiQC custom content. MultiQC finds files whose names end in `_mqc.json`."""

from sbf_dask.screening.summary import SheetSummary, json_text


def multiqc_text(sheet: SheetSummary) -> str:
    """One stacked bar for each finished sample.

    The id is the same in every file, so MultiQC draws the samples of separate runs in one plot.
    """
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
