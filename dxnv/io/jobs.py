"""Fitting, scoring and predicting from store to store, as commands and pipelines both do."""

from collections.abc import Mapping
from typing import Any

from sklearn.pipeline import Pipeline

from dxnv.engine.graphs import Graphs
from dxnv.estimators.evaluation import Evaluation, cross_validate, score_rows
from dxnv.estimators.falk import FaLK
from dxnv.estimators.learners import Learner
from dxnv.estimators.wl import WIDE, WeisfeilerLehman
from dxnv.io.datasets import Source
from dxnv.io.models import final_learner, write_model
from dxnv.io.predictions import write_predictions
from dxnv.storage.outputs import Output
from dxnv.storage.scratch import Scratch

GRAPH_SETTINGS = ("n_iter", "n_features", "edge_labels")
"""The parameters that belong to the step before the learner."""
_STORE_BYTES = 2**22


def fit(
    learner: Learner,
    data: Source,
    unlabelled: Source | None,
    output: Output,
    features: Mapping[str, Any],
) -> Any:
    """Returns the saved model. Graphs get a first step, whose parameters are `features`."""
    _refuse_other_labels(learner, data)
    model, X, others = learner, data.X, unlabelled.X if unlabelled else None
    if isinstance(X, Graphs):
        step = WeisfeilerLehman(n_features=WIDE, edge_labels=X.has_edge_labels)
        model = Pipeline([("features", step.set_params(**features).fit(X)), ("learner", learner)])
        X, others = step.transform(X), step.transform(others) if unlabelled else None
    elif features:
        raise ValueError(f"{next(iter(features))} is for graphs, but {data.location} has rows.")
    if not isinstance(learner, FaLK) or learner.store or data.n_bytes < _STORE_BYTES:
        learner.fit(X, data.y, X_unlabeled=others)
        write_model(model, output)
        return model
    # The cells wait beside the output until they are copied into it.
    with Scratch.at(f"{output.location}.partial-") as scratch:
        learner.set_params(store=scratch.location).fit(X, data.y, X_unlabeled=others)
        write_model(learner.set_params(store=None), output)
    return learner


def _refuse_other_labels(learner: Learner, data: Source) -> None:
    store = data.dataset.store
    if store and store.classes("y") is not None and not learner._label_format.classes:
        raise ValueError(f"The labels of {data.location} are classes. Use a classifier.")


def predict(model: Any, data: Source, output: Output, *, probability: bool) -> int:
    learner, X = final_learner(model, data.X)
    return write_predictions(
        learner.predictor_, X, output, probability=probability, valid=data.valid
    )


def score(model: Any, data: Source) -> Evaluation:
    return score_rows(*final_learner(model, data.X), data.y)


def validate(
    model: Any, data: Source, unlabelled: Source | None, folds: int | None, groups: str | None
) -> Evaluation:
    # Graph features owe nothing to the labels, so the folds can share them.
    if isinstance(model, Pipeline) and [type(step) for step in model][:-1] != [WeisfeilerLehman]:
        raise ValueError("Only a single estimator can be cross-validated, and this is a Pipeline.")
    learner, X = final_learner(model, data.X)
    others = final_learner(model, unlabelled.X)[1] if unlabelled else None
    return cross_validate(
        learner, X, data.y, X_unlabeled=others, folds=folds, groups=data.groups(groups)
    )
