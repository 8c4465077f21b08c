"""Streaming canonical correlation analysis. Start with `estimator.py`."""
