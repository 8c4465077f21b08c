"""The table of methods: what commands and pipelines can fit, and what `save` can store."""

from collections.abc import Mapping
from typing import Any

from dxnv._messages import UserError, unknown
from dxnv.estimators.auto.estimator import AutoClassifier, AutoRegressor
from dxnv.estimators.base import Estimator
from dxnv.estimators.cca.estimator import StreamingCCA
from dxnv.estimators.falk.estimator import FaLKClassifier, FaLKRegressor
from dxnv.estimators.learners import Learner
from dxnv.estimators.nystrom.estimator import NystromClassifier, NystromRegressor
from dxnv.estimators.nystrom.features import FourierFeatures, NystromFeatures
from dxnv.estimators.wl.estimator import WeisfeilerLehman
from dxnv.estimators.xnv.estimator import XNVClassifier, XNVRegressor

METHODS: dict[str, type[Learner]] = {
    "auto-regressor": AutoRegressor,
    "auto-classifier": AutoClassifier,
    "xnv-regressor": XNVRegressor,
    "xnv-classifier": XNVClassifier,
    "nystrom-regressor": NystromRegressor,
    "nystrom-classifier": NystromClassifier,
    "falk-regressor": FaLKRegressor,
    "falk-classifier": FaLKClassifier,
}
"""The learners, by the names that commands and pipeline files give them."""

TRANSFORMERS: list[type[Estimator]] = [
    FourierFeatures,
    NystromFeatures,
    StreamingCCA,
    WeisfeilerLehman,
]
"""The estimators that are not learners."""

ESTIMATORS = {cls.__name__: cls for cls in [*METHODS.values(), *TRANSFORMERS]}
"""Every estimator, by the class names that stored models hold."""


def build(method: str, parameters: Mapping[str, Any]) -> Learner:
    """An unfitted learner of the named method, whose parameters have been checked."""
    if method not in METHODS:
        raise UserError(unknown("method", method, METHODS))
    learner = METHODS[method]()
    for name in parameters:
        if name not in learner.get_params():
            raise UserError(unknown(f"{method} parameter", name, learner.get_params()))
    learner.set_params(**parameters)
    learner._check_parameters()
    return learner
