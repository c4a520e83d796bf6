"""Mapping a job over the chunks of inputs: the part that threads and a Dask cluster share."""
