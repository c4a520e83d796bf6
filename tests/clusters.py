"""A cluster for tests that lose many workers."""

from multiprocessing import forkserver

from sbf_dask.cli.head_start import worker_modules
from sbf_dask.cluster.launch import ClusterOptions, connect


def forked_cluster(backend, workers, **options):
    """Its workers are forked, as a command's are, so a lost one comes back with no imports."""
    forkserver.set_forkserver_preload(worker_modules(backend))
    return connect(ClusterOptions(backend, workers, forks=True, **options))
