"""Kernel learning for data that is larger than memory and mostly unlabelled.

The public names load on first use, so that the command line starts quickly and dask workers
never import scikit-learn.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from dxnv._version import __version__

if TYPE_CHECKING:
    from dxnv.data.dataset import open_dataset
    from dxnv.data.graph_files import read_graphs
    from dxnv.data.graphs import Graphs
    from dxnv.estimators.auto.estimator import AutoClassifier, AutoRegressor
    from dxnv.estimators.cca.estimator import StreamingCCA
    from dxnv.estimators.falk.estimator import FaLKClassifier, FaLKRegressor
    from dxnv.estimators.nystrom.estimator import NystromClassifier, NystromRegressor
    from dxnv.estimators.nystrom.features import FourierFeatures, NystromFeatures
    from dxnv.estimators.wl.estimator import WeisfeilerLehman
    from dxnv.estimators.wl.graph_kernels import wl_distinguishes, wl_kernel
    from dxnv.estimators.xnv.estimator import XNVClassifier, XNVRegressor
    from dxnv.jobs.estimating import estimate
    from dxnv.jobs.models import load, save
    from dxnv.jobs.suggesting import suggest
    from dxnv.pipeline.runner import run
    from dxnv.pipeline.submission import submit

__all__ = [
    "AutoClassifier",
    "AutoRegressor",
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
    "estimate",
    "load",
    "open_dataset",
    "read_graphs",
    "run",
    "save",
    "submit",
    "suggest",
    "wl_distinguishes",
    "wl_kernel",
]

_MODULES = {
    "AutoClassifier": "estimators.auto.estimator",
    "AutoRegressor": "estimators.auto.estimator",
    "FaLKClassifier": "estimators.falk.estimator",
    "FaLKRegressor": "estimators.falk.estimator",
    "FourierFeatures": "estimators.nystrom.features",
    "Graphs": "data.graphs",
    "NystromClassifier": "estimators.nystrom.estimator",
    "NystromFeatures": "estimators.nystrom.features",
    "NystromRegressor": "estimators.nystrom.estimator",
    "StreamingCCA": "estimators.cca.estimator",
    "WeisfeilerLehman": "estimators.wl.estimator",
    "XNVClassifier": "estimators.xnv.estimator",
    "XNVRegressor": "estimators.xnv.estimator",
    "estimate": "jobs.estimating",
    "load": "jobs.models",
    "open_dataset": "data.dataset",
    "read_graphs": "data.graph_files",
    "run": "pipeline.runner",
    "save": "jobs.models",
    "submit": "pipeline.submission",
    "suggest": "jobs.suggesting",
    "wl_distinguishes": "estimators.wl.graph_kernels",
    "wl_kernel": "estimators.wl.graph_kernels",
}
"""The module that defines each public name."""


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'dxnv' has no attribute {name!r}")
    return getattr(import_module(f"dxnv.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
