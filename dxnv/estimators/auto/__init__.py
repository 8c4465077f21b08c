"""The Auto estimators, which choose a method for the data. Start with `estimator.py`."""
