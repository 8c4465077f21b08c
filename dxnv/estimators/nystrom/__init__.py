"""Supervised Nyström, and kernel features. Start with `estimator.py`."""
