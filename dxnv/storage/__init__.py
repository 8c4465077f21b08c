"""The only code that touches zarr and files: block readers, block writers and records."""
