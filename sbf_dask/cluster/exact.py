"""An exact index that the workers of a Dask cluster build and search."""

from typing import Self

from distributed import Client

from sbf_dask.bloom.operations import FilterOperations
from sbf_dask.cluster.crew import Crew, recovering
from sbf_dask.cluster.engine import DaskEngine
from sbf_dask.cluster.filter import DistributedFilter, _client
from sbf_dask.cluster.layout import available_bytes
from sbf_dask.engine.base import Engine, Progress
from sbf_dask.exact.building import build_index
from sbf_dask.exact.index import IndexOperations
from sbf_dask.reads.inputs import Sources, fastx_inputs
from sbf_dask.staging import Staging
from sbf_dask.storage.atomic import Target


class ClusterSite:
    def __init__(
        self,
        client: Client | None,
        backend: str,
        chunk_size: int | None,
        worker_memory: int | None = None,
    ) -> None:
        self._crew = Crew(_client(client), backend)
        self._staging = Staging(chunk_size)
        self._worker_memory = worker_memory

    def engine(self) -> Engine:
        """On the workers that are there now: they keep nothing of an index between jobs."""
        recovering(self._crew.muster)
        return DaskEngine(self._crew, self._staging)

    def room(self) -> tuple[int, str]:
        members = self._crew.members
        has_gpu = any(member.backend == "gpu" for member in members)
        return min(available_bytes(members)), "gpu" if has_gpu else "cpu"

    def check_folder(self, path: Target) -> None:
        self._crew.check_folder(path)

    def load_filter(self, path: Target) -> FilterOperations:
        return DistributedFilter.load(
            path,
            self._crew.client,
            self._crew.backend,
            chunk_size=self._staging.chunk_size,
            worker_memory=self._worker_memory,
        )

    def can_use(self, filter: FilterOperations) -> bool:
        return isinstance(filter, DistributedFilter)


class DistributedIndex(IndexOperations):
    """A reference's suffix array, in a file that the workers share. Use `build` or `load`.

    Building spreads the blocks over the workers. Searching spreads the reads: each worker loads
    the whole index for each search. What a lost worker had in hand is done again by another.
    """

    @classmethod
    def build(
        cls,
        sources: Sources,
        path: Target,
        client: Client | None = None,
        backend: str = "auto",
        *,
        memory: int | None = None,
        chunk_size: int | None = None,
        progress: Progress | None = None,
    ) -> Self:
        """Index FASTA or FASTQ into the file `path`, within `memory` bytes on each worker."""
        site = ClusterSite(client, backend, chunk_size)
        build_index(site, fastx_inputs(sources), path, memory, progress)
        return cls(path, site)

    @classmethod
    def load(
        cls,
        path: Target,
        client: Client | None = None,
        backend: str = "auto",
        *,
        chunk_size: int | None = None,
    ) -> Self:
        return cls(path, ClusterSite(client, backend, chunk_size))
