"""An input together with whatever takes its results in order, so that both can move to a worker."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, Protocol, TypeVar

from sbf_dask.backends.interface import Backend
from sbf_dask.engine.run import C, R, Result, Value
from sbf_dask.reads.inputs import Input

Taken = TypeVar("Taken", bound=Result, contravariant=True)
Made = TypeVar("Made", covariant=True)

# It gives the back end of the consumer's process, which changes if a table is placed again.
# Call it only within `add` or `finish`: between them, a paused flow has none.
CurrentBackend = Callable[[], Backend]


class Consumer(Protocol[Taken, Made]):
    """It takes each of an input's results once, in order."""

    def add(self, result: Taken, /) -> None: ...

    def finish(self) -> Made: ...

    def close(self) -> None:
        """Let go of threads and files, after `finish` or in its place."""


class SharedInput(Input[C], Protocol[C]):
    """An input whose reader may give some of its chunks to other workers."""

    @property
    def has_ranges(self) -> bool: ...

    def range_of(self, chunk: C) -> C | None:
        """Return the chunk in a form that another worker loads for itself, if there is one."""


@dataclass(frozen=True)
class Errand(Generic[R, Value]):
    """What a worker needs for one attempt at a flow."""

    consumer: Callable[[CurrentBackend], Consumer[R, Value]]
    paths: tuple[str, ...]  # that the consumer writes
    spool: str | None  # a folder in which other workers may leave the results of their ranges


class Flow(Protocol[C, R, Value]):
    """Each call of `consumer` or `errand` begins anew, and gives up the outputs of the last."""

    @property
    def source(self) -> SharedInput[C]: ...

    @property
    def needs_driver(self) -> bool:
        """Tell whether it has a pipe, which no other process can read or write."""

    def consumer(self, backend: CurrentBackend) -> Consumer[R, Value]: ...

    def errand(self) -> Errand[R, Value]: ...
