"""File systems and zarr stores."""
