"""Kernel learning for data that is larger than memory and mostly unlabelled.

The public names are listed in `__init__.pyi`. They load on first use, so that the command line
starts quickly and dask workers never import scikit-learn.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
