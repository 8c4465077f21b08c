"""The Weisfeiler-Lehman subtree kernel. Start with `estimator.py`."""
