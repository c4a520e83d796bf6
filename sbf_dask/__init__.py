"""A Dask-distributed, multi-GPU Super Bloom filter for genomic k-mers."""

__version__ = "1.0.0"
