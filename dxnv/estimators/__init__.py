"""The scikit-learn estimators, and their evaluation."""
