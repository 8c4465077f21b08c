"""Kernels, and the loops that evaluate them. Start with `kernels.py`."""
