"""Correlated Nyström Views (XNV). Start with `estimator.py`."""
