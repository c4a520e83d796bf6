"""The `sbf-dask` command."""
