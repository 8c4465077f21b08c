"""The public names. `lazy_loader` reads this file too, so its imports must stay relative."""

from ._version import __version__ as __version__
from .data.dataset import Dataset as Dataset
from .data.opening import open_dataset as open_dataset
from .data.opening import read as read
from .data.opening import read_graphs as read_graphs
from .data.graphs import Graphs as Graphs
from .estimators.auto.estimator import AutoClassifier as AutoClassifier
from .estimators.auto.estimator import AutoRegressor as AutoRegressor
from .estimators.cca.estimator import StreamingCCA as StreamingCCA
from .estimators.falk.estimator import FaLKClassifier as FaLKClassifier
from .estimators.falk.estimator import FaLKRegressor as FaLKRegressor
from .estimators.nystrom.estimator import NystromClassifier as NystromClassifier
from .estimators.nystrom.estimator import NystromRegressor as NystromRegressor
from .estimators.nystrom.features import FourierFeatures as FourierFeatures
from .estimators.nystrom.features import NystromFeatures as NystromFeatures
from .estimators.wl.estimator import WeisfeilerLehman as WeisfeilerLehman
from .estimators.wl.graph_kernels import wl_distinguishes as wl_distinguishes
from .estimators.wl.graph_kernels import wl_kernel as wl_kernel
from .estimators.xnv.estimator import XNVClassifier as XNVClassifier
from .estimators.xnv.estimator import XNVRegressor as XNVRegressor
from .jobs.estimating import estimate as estimate
from .jobs.models import load as load
from .jobs.models import save as save
from .jobs.suggesting import suggest as suggest
from .pipeline.runner import run as run
from .pipeline.submission import submit as submit
