"""A cluster for tests that lose many workers."""

from contextlib import contextmanager
from multiprocessing import forkserver
from unittest import mock

from distributed import versions

from sbf_dask.cli.head_start import worker_modules
from sbf_dask.cluster.launch import ClusterOptions, connect


@contextmanager
def forked_cluster(backend, workers, **options):
    """Its workers are forked, as a command's are, so a lost one comes back with no imports.

    It empties Dask's list of optional packages, which the clusters of later tests need whole.
    """
    forkserver.set_forkserver_preload(worker_modules(backend))
    with (
        mock.patch.object(versions, "optional_packages", [*versions.optional_packages]),
        connect(ClusterOptions(backend, workers, forks=True, **options)) as client,
    ):
        yield client
