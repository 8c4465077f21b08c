"""Matrix files: NumPy and LIBSVM."""
