"""Which worker holds which shards, from the memory that each has free."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, product

from sbf_dask.config import SHARD_BYTES
from sbf_dask.errors import ResourceError, size_text
from sbf_dask.staging import Staging
from sbf_dask.storage.container import PAGE_BYTES

PLACEMENTS = ("auto", "sharded", "replicated")

_PAGE_SHARDS = PAGE_BYTES // SHARD_BYTES


@dataclass(frozen=True)
class Member:
    address: str
    name: str
    backend: str
    host: str  # the same for processes that run under one kernel
    process: int
    memory_name: str
    free_bytes: int  # of that memory, which other workers may share
    limit_bytes: int | None  # what this worker may take of it


@dataclass(frozen=True)
class Layout:
    """Member i answers for `bounds[i]:bounds[i + 1]`. If `replicated`, each also holds the rest."""

    members: tuple[Member, ...]
    bounds: tuple[int, ...]
    replicated: bool
    staging: Staging

    def duty(self, index: int) -> range:
        return range(self.bounds[index], self.bounds[index + 1])

    def held(self, index: int) -> range:
        return range(self.bounds[-1]) if self.replicated else self.duty(index)

    def __str__(self) -> str:
        workers = len(self.members)
        text = f"the filter takes {size_text(self.bounds[-1] * SHARD_BYTES)}"
        if workers == 1:
            return f"{text} on 1 worker"
        if self.replicated:
            return f"{text} on each of {workers} workers"
        largest = max(len(self.duty(index)) for index in range(workers))
        return f"{text} over {workers} workers, at most {size_text(largest * SHARD_BYTES)} on each"


def common_backend(members: Sequence[Member]) -> str:
    """The back end whose chunk sizes suit them all."""
    return "gpu" if all(member.backend == "gpu" for member in members) else "cpu"


def available_bytes(members: Sequence[Member], cap: int | None = None) -> list[int]:
    """Each member's share of its memory, within its own limit and `cap`."""
    sharing = Counter((member.host, member.memory_name) for member in members)
    shares = [member.free_bytes // sharing[member.host, member.memory_name] for member in members]
    return [
        min(size for size in (share, member.limit_bytes, cap) if size is not None)
        for share, member in zip(shares, members, strict=True)
    ]


def plan_layout(
    members: Sequence[Member], shards: int, placement: str, staging: Staging, cap: int | None
) -> Layout:
    available = available_bytes(members, cap)
    backend = common_backend(members)
    ways = {"auto": (True, False), "replicated": (True,), "sharded": (False,)}[placement]
    for replicated, choice in product(ways, staging.choices(backend)):
        reserve = choice.reserve_bytes(backend)
        room = [max(free - reserve, 0) // SHARD_BYTES for free in available]
        if (min(room) if replicated else sum(room)) >= shards:
            return Layout(tuple(members), _bounds(shards, room), replicated, choice)
    each = ", ".join(f"{m.name}: {size_text(n)}" for m, n in zip(members, available, strict=True))
    raise ResourceError(
        f"the filter needs {size_text(shards * SHARD_BYTES)} "
        f"{'on every worker' if placement == 'replicated' else 'in all'}, and each worker "
        f"{size_text(reserve)} more for staging; free on the workers: {each}. Add workers or "
        f"memory, or use {'sharded placement' if placement == 'replicated' else 'a smaller filter'}"
    )


def _bounds(shards: int, room: Sequence[int]) -> tuple[int, ...]:
    """In proportion to `room`. Large ranges start at pages, so no two hosts write one page."""
    total = sum(room)
    step = _PAGE_SHARDS if shards >= 64 * _PAGE_SHARDS * len(room) else 1
    inner = [shards * before // total // step * step for before in accumulate(room[:-1])]
    return (0, *inner, shards)
