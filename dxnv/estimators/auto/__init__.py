"""The front door: estimators that choose a method for the data."""
