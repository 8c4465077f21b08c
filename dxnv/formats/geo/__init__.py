"""Rasters, vector files and coordinate systems. These modules need the extra `geo`."""
