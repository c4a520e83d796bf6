"""Making a filter that fits its references."""

from collections.abc import Callable
from typing import TypeVar

from sbf_dask.bloom.excluding import make_room
from sbf_dask.bloom.inserting import Insertion
from sbf_dask.bloom.operations import FilterOperations
from sbf_dask.bloom.reports import InsertSummary
from sbf_dask.bloom.sizing import bits_for, no_kmers_error, warn_if_minimizers_are_few
from sbf_dask.engine.base import Engine, Progress

AnyFilter = TypeVar("AnyFilter", bound=FilterOperations)


def build(
    insertion: Insertion,
    bits: int | None,
    bits_per_kmer: float,
    sizer: Engine,
    create: Callable[[int], AnyFilter],
    progress: Callable[[str], Progress | None] = lambda stage: None,
) -> tuple[AnyFilter, InsertSummary]:
    """Without `bits`, a first pass on `sizer` counts k-mers. `progress` is asked for each pass."""
    config = insertion.config
    insertion.checksums.start()
    if bits is None and insertion.checkpoint:
        bits = insertion.checkpoint.bits()
    if bits is None:
        sizing = progress("Sizing")
        make_room(sizer, insertion.job.excluded)
        bits = bits_for(sizer, insertion.inputs, config, bits_per_kmer, sizing, insertion.job)
    built = create(bits)
    try:
        warn_if_minimizers_are_few(config, bits)
        summary = built._insert(insertion, progress("Inserting"))
        if not summary.kmers:
            is_masked = len(insertion.job.excluded) or insertion.job.mask_low_complexity
            raise no_kmers_error(insertion.inputs, config, "insert", bool(is_masked))
    except BaseException:
        built.close()
        raise
    return built, summary
