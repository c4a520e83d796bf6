"""The two back ends, and the choice between them. Each is imported only when chosen."""

import logging
from pathlib import Path
from typing import TYPE_CHECKING

from sbf_dask.errors import ResourceError, UsageError

if TYPE_CHECKING:
    from sbf_dask.backends.interface import Backend

KERNEL_FOLDER = Path(__file__).parent.parent / "kernels"

logger = logging.getLogger(__name__)


def _find_gpus() -> tuple[int, str]:
    """How many GPUs CuPy can use, and the reason in words."""
    try:
        import cupy
    except ImportError:
        return 0, "CuPy is not installed; the cuda12 and cuda13 extras bring it"
    try:
        count = cupy.cuda.runtime.getDeviceCount()
    except cupy.cuda.runtime.CUDARuntimeError as error:
        return 0, f"CUDA finds no usable GPU: {error}"
    return count, f"CUDA finds {count} GPU{'s' * (count != 1)}"


def gpu_count() -> int:
    return _find_gpus()[0]


def check_backend(name: str) -> None:
    if name not in ("auto", "gpu", "cpu"):
        raise UsageError(f"backend is {name!r}; use 'auto', 'gpu' or 'cpu'")


def resolve_backend(name: str) -> str:
    """Turn "auto", "gpu" or "cpu" into "gpu" or "cpu". "gpu" never falls back."""
    check_backend(name)
    if name == "cpu":
        return name
    count, reason = _find_gpus()
    if name == "gpu" and not count:
        raise ResourceError(f"the gpu back end cannot run ({reason}); choose the cpu back end")
    chosen = "gpu" if count else "cpu"
    if name == "auto":
        logger.info("using the %s back end: %s", chosen, reason)
    return chosen


def select_backend(
    name: str, staging_memory: int | None = None, threads_per_block: int | None = None
) -> "Backend":
    if threads_per_block not in (None, 32, 64, 96, 128, 160, 192, 224, 256):
        raise UsageError(
            f"threads_per_block is {threads_per_block!r}; use a multiple of 32 up to 256"
        )
    if resolve_backend(name) == "gpu":
        from sbf_dask.backends.gpu.backend import GpuBackend

        return GpuBackend(staging_memory, threads_per_block)
    from sbf_dask.backends.cpu.backend import CpuBackend

    return CpuBackend()
