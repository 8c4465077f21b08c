"""Mathematics on in-memory blocks, in NumPy, SciPy and numba alone."""
