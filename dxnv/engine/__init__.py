"""The only code that touches dask: row sources, passes, the memory budget and clusters."""
