"""The scikit-learn estimators: what they share, and a folder for each method."""
