"""Kernel learning for data that is larger than memory and mostly unlabelled.

The public names load on first use, so that the command line starts quickly and dask workers
never import scikit-learn.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from dxnv._version import __version__

if TYPE_CHECKING:
    from dxnv.engine.graphs import Graphs
    from dxnv.estimators.cca import StreamingCCA
    from dxnv.estimators.falk import FaLKClassifier, FaLKRegressor
    from dxnv.estimators.features import FourierFeatures, NystromFeatures
    from dxnv.estimators.graph_kernels import wl_distinguishes, wl_kernel
    from dxnv.estimators.nystrom import NystromClassifier, NystromRegressor
    from dxnv.estimators.wl import WeisfeilerLehman
    from dxnv.estimators.xnv import XNVClassifier, XNVRegressor
    from dxnv.io.datasets import open_dataset
    from dxnv.io.graph_files import read_graphs
    from dxnv.io.models import load, save
    from dxnv.pipeline.runner import run
    from dxnv.pipeline.submission import submit

__all__ = [
    "FaLKClassifier",
    "FaLKRegressor",
    "FourierFeatures",
    "Graphs",
    "NystromClassifier",
    "NystromFeatures",
    "NystromRegressor",
    "StreamingCCA",
    "WeisfeilerLehman",
    "XNVClassifier",
    "XNVRegressor",
    "__version__",
    "load",
    "open_dataset",
    "read_graphs",
    "run",
    "save",
    "submit",
    "wl_distinguishes",
    "wl_kernel",
]

_MODULES = {
    "FaLKClassifier": "estimators.falk",
    "FaLKRegressor": "estimators.falk",
    "FourierFeatures": "estimators.features",
    "Graphs": "engine.graphs",
    "NystromClassifier": "estimators.nystrom",
    "NystromFeatures": "estimators.features",
    "NystromRegressor": "estimators.nystrom",
    "StreamingCCA": "estimators.cca",
    "WeisfeilerLehman": "estimators.wl",
    "XNVClassifier": "estimators.xnv",
    "XNVRegressor": "estimators.xnv",
    "load": "io.models",
    "open_dataset": "io.datasets",
    "read_graphs": "io.graph_files",
    "run": "pipeline.runner",
    "save": "io.models",
    "submit": "pipeline.submission",
    "wl_distinguishes": "estimators.graph_kernels",
    "wl_kernel": "estimators.graph_kernels",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'dxnv' has no attribute {name!r}")
    return getattr(import_module(f"dxnv.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
