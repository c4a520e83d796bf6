"""The `sbf-dask` section of Dask's configuration."""

from contextlib import suppress

import dask
from dask.utils import parse_timedelta

from sbf_dask.errors import UsageError

STALL_DEADLINES = 20  # a worker whose heart beats but whose work stands still is lost after this
LONGEST_CALL_STALLS = 12  # two hours by default
EXCHANGE_DEADLINES = 4  # a batch may wait behind others, so it gets longer than a heartbeat


def configured_seconds(name: str, default: float) -> float:
    value = dask.config.get(f"sbf-dask.{name}", default)
    with suppress(ValueError, KeyError, TypeError):
        if (seconds := parse_timedelta(value)) > 0:
            return float(seconds)
    raise UsageError(f'sbf-dask.{name} must be a time like "90s" or "5m", found {value!r}')


def deadline_seconds() -> float:
    """A worker that sends no heartbeat for this long counts as lost."""
    return configured_seconds("deadline", 30)


def stall_seconds() -> float:
    return STALL_DEADLINES * deadline_seconds()


def longest_call_seconds() -> float:
    """The limit on work that shows no progress, such as saving or loading on a slow disk."""
    return LONGEST_CALL_STALLS * stall_seconds()


def shares_device_memory() -> bool:
    """Whether GPU workers on one host exchange through CUDA IPC."""
    return bool(dask.config.get("sbf-dask.same-host-exchange", True))
