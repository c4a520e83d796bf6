"""A filter sharded over two Dask workers, with a lazy report and a bag of sequences.

python examples/simulate.py demo && python examples/dask_cluster.py demo
"""

import sys
from pathlib import Path

import dask.bag
from distributed import Client, LocalCluster

from sbf_dask import DistributedFilter


def main(folder):
    # On GPUs, use dask_cuda.LocalCUDACluster with the same options.
    options = {"n_workers": 2, "threads_per_worker": 4, "memory_limit": 0}
    private = {"host": "127.0.0.1", "security": True, "dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(**options, **private) as cluster,
        Client(cluster) as client,
        DistributedFilter.from_fastx(folder / "genome.fa", client=client) as genome,
    ):
        report = genome.lazy_report(folder / "reads.fq.gz")
        origin = report["id"].str.replace(r"_\d+", "", regex=True)
        print(report["matched"].groupby(origin).mean().compute().round(2).to_string())

        lines = (folder / "genome.fa").read_text().splitlines()[1:101]
        counts = genome.query_records(dask.bag.from_sequence(lines, npartitions=4)).compute()
        print(f"{counts['hits'].sum()} of {counts['kmers'].sum()} k-mers of the genome hit")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
