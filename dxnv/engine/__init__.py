"""The only code that touches dask: passes over rows, memory checks and clusters. See `rows.py`."""
