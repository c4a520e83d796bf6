"""The engine on a Dask cluster. Dask places the tasks; this makes sure that no loss is a miss."""
