"""Where an index does its work: on this process's device, or on a cluster's workers."""

from typing import Protocol

from sbf_dask.backends import select_backend
from sbf_dask.bloom.filter import Filter
from sbf_dask.bloom.operations import FilterOperations
from sbf_dask.engine.base import Engine
from sbf_dask.engine.local import LocalEngine
from sbf_dask.staging import Staging
from sbf_dask.storage.atomic import Target


class Site(Protocol):
    def engine(self) -> Engine:
        """For jobs that need no filter."""

    def room(self) -> tuple[int, str]:
        """The bytes that every device has free, and the back end whose sort needs the most."""

    def check_folder(self, path: Target) -> None:
        """Refuse a file in a folder that some device's process does not see."""

    def load_filter(self, path: Target) -> FilterOperations: ...

    def can_use(self, filter: FilterOperations) -> bool: ...


class LocalSite:
    def __init__(self, backend: str, chunk_size: int | None) -> None:
        self._staging = Staging(chunk_size)
        self._backend = select_backend(backend)

    def engine(self) -> Engine:
        return LocalEngine(self._backend, self._staging)

    def room(self) -> tuple[int, str]:
        return self._backend.free_bytes(), self._backend.name

    def check_folder(self, path: Target) -> None:
        """The only process is this one."""

    def load_filter(self, path: Target) -> FilterOperations:
        return Filter.load(path, self._backend.name, chunk_size=self._staging.chunk_size)

    def can_use(self, filter: FilterOperations) -> bool:
        return isinstance(filter, Filter) and filter.backend == self._backend.name
