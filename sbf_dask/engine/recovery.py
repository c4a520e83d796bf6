"""The one loop that goes on after a worker is lost."""

from collections.abc import Callable
from typing import TypeVar

from sbf_dask.errors import WorkerLostError

Value = TypeVar("Value")
Restore = Callable[[WorkerLostError], object]

MAX_RECOVERIES = 5  # in a row, with no result in between


class Unrecoverable(WorkerLostError):
    """No further attempt can help."""


def recovering(action: Callable[[], Value], restore: Restore = lambda lost: None) -> Value:
    """Run `action`. After each loss of a worker, `restore` and run it again."""
    lost = None
    for _ in range(MAX_RECOVERIES + 1):
        try:
            if lost:
                restore(lost)
            return action()
        except Unrecoverable:
            raise
        except WorkerLostError as error:
            lost = error
    raise Unrecoverable(f"{lost}, and {MAX_RECOVERIES} attempts to recover have failed")
