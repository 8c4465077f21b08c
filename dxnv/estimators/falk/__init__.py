"""Fast Local Kernel SVMs (FaLK-SVM). Start with `estimator.py`."""
