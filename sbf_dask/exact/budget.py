"""How a memory budget sets the cover's period and the size of a block."""

from dataclasses import dataclass

from sbf_dask.config import whole_number
from sbf_dask.errors import ResourceError, size_text
from sbf_dask.exact.cover import PERIODS, Cover

# Peak working bytes for each suffix in a block and for each sampled suffix being ranked. CuPy's
# sort keeps more copies than ours does, and its pool cannot reuse every gap.
BYTES_PER_SUFFIX = {"cpu": 44, "gpu": 60}
BYTES_PER_SAMPLE = {"cpu": 60, "gpu": 76}
FIXED_BYTES = 1 << 20  # the cover's table, splitters and counters

MIN_BLOCK = 1 << 10
MAX_BLOCK = 1 << 27  # larger blocks sort no faster, and they delay the first output
MAX_SAMPLE = (1 << 31) - 1  # two ranks share one 63-bit key
MIB = 1 << 20


@dataclass(frozen=True)
class SortPlan:
    """The cover to use within `memory` bytes, and the most suffixes that one block may hold."""

    memory: int
    cover: Cover
    block_suffixes: int


def sort_budget(memory: int | None, free_bytes: int) -> int:
    """`memory` if that much is free, and by default half of what is."""
    if memory is None:
        return free_bytes // 2
    return min(whole_number("memory", memory, 1, 1 << 60, " bytes"), free_bytes * 9 // 10)


def plan_sort(
    text_length: int, symbol_bits: int, memory: int, backend: str, extra_bytes: int = 0
) -> SortPlan:
    """The shortest period, and then the largest block, that `memory` bytes allow."""
    text_bytes = text_length * symbol_bits // 8 + extra_bytes + FIXED_BYTES
    needs = []
    for cover in map(Cover, PERIODS):
        sample = max(cover.sample_size(text_length), MIN_BLOCK)
        needs.append(text_bytes + sample * BYTES_PER_SAMPLE[backend])
        if sample <= MAX_SAMPLE and needs[-1] <= memory:
            room = (memory - text_bytes - 4 * sample) // BYTES_PER_SUFFIX[backend]
            return SortPlan(memory, cover, min(room, MAX_BLOCK))
    raise ResourceError(
        f"sorting {text_length:,} suffixes on the {backend.upper()} needs at least "
        f"{-(-min(needs) // MIB)}MiB, and the budget is {size_text(memory)}; "
        "raise --memory, and see that this much is free"
    )
