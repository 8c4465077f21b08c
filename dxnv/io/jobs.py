"""Fitting, scoring, predicting and suggesting on stores, for commands and pipelines alike."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import is_classifier
from sklearn.pipeline import Pipeline

from dxnv._messages import UserError, warn
from dxnv.engine.frames import joined
from dxnv.engine.graphs import Graphs
from dxnv.estimators.evaluation import Evaluation, cross_validate_sample, gather, score_rows
from dxnv.estimators.learners import Learner
from dxnv.estimators.wl.estimator import WIDE_HASH_FEATURES, WeisfeilerLehman
from dxnv.formats.label_files import LABEL, ROW
from dxnv.io.datasets import Source
from dxnv.io.models import FittedModel, final_learner, write_model
from dxnv.io.predictions import write_predictions
from dxnv.numerics.matrices import Array
from dxnv.numerics.predictors import Regression, RequestedOutputs
from dxnv.numerics.sampling import Gathered
from dxnv.storage.scratch import Scratch
from dxnv.storage.staging import PARTIAL, Destination

GRAPH_SETTINGS = ("n_iter", "n_features", "edge_labels")
"""The parameters that belong to the Weisfeiler-Lehman step before the learner."""
_STORE_BYTES = 2**22
"""Data of this size gets a temporary store. Smaller data is not worth the trip through storage."""
_STORE_ROWS = 2**13
"""So does data of this many rows, whose model may be far larger than itself."""


def gets_store(n_rows: int, n_bytes: int) -> bool:
    """Whether a job on data of this size gives its steps a temporary store."""
    return n_bytes >= _STORE_BYTES or n_rows >= _STORE_ROWS


@contextmanager
def _temporary_store(
    steps: list[Any], data: Source, output: Destination
) -> Iterator[Callable[[], None]]:
    """For large data, set each step's unset `store` parameter to a folder beside the output.

    Yields a function that unsets the parameter again, so that a model can be saved without it.
    The folder itself lasts until the block ends.
    """
    borrowers = [step for step in steps if hasattr(step, "store") and step.store is None]

    def unset_store() -> None:
        for step in borrowers:
            step.store = None

    with ExitStack() as stack:
        if borrowers and gets_store(len(data), data.n_bytes):
            stack.callback(unset_store)
            scratch = stack.enter_context(Scratch.at(output.location + PARTIAL))
            for step in borrowers:
                step.store = scratch.location
        yield unset_store


def graph_step_for(data: Source, features: Mapping[str, Any]) -> WeisfeilerLehman | None:
    """The fitted step that turns graphs into rows, or None if the data is rows already."""
    if isinstance(data.X, Graphs):
        step = WeisfeilerLehman(n_features=WIDE_HASH_FEATURES, edge_labels=data.X.has_edge_labels)
        step.set_params(**features).fit(data.X)
        return step
    if features:
        raise UserError(f"{next(iter(features))} is for graphs, but {data.name} has rows.")
    return None


def _training_rows(
    data: Source, unlabelled: Source | None, transform: Callable[[Any], Any]
) -> tuple[Any, Any, Any]:
    """`X`, `y` and `X_unlabeled`, with `transform` applied to the rows.

    If label files have labelled some of the second set, it follows the first in `X`.
    """
    X, y = data.with_labels().without_empty_cells()
    if not unlabelled:
        return transform(X), y, None
    X_other, y_other = unlabelled.without_empty_cells()
    if y_other is None:
        return transform(X), y, transform(X_other)
    return joined(transform(X), transform(X_other)), joined(y, y_other), None


def _refuse_classes(data: Source) -> None:
    """Refuse labels that are classes, for a regressor."""
    y = data.with_labels().labels
    assert y is not None
    if y.dtype.kind == "O" or (y.classes and "target" in data.stored.declared):
        example = f", such as {y.classes[-1]!r}" if y.classes else ""
        raise UserError(f"The labels of {data.name} are classes{example}. Use a classifier.")


def fit(
    learner: Learner,
    data: Source,
    unlabelled: Source | None,
    output: Destination,
    features: Mapping[str, Any],
) -> FittedModel:
    """Fit `learner`, save the model to `output`, and return it.

    For graphs the model is a `Pipeline`, whose first step has the parameters `features`.
    """
    if not is_classifier(learner):
        _refuse_classes(data)
    graph_step = graph_step_for(data, features)
    model = Pipeline([("features", graph_step), ("learner", learner)]) if graph_step else learner
    with _temporary_store([graph_step, learner], data, output) as unset_store:
        transform = graph_step.transform if graph_step else lambda X: X
        X, y, X_unlabelled = _training_rows(data, unlabelled, transform)
        learner.fit(X, y, X_unlabeled=X_unlabelled)
        learner.reading_ = data.options
        unset_store()
        write_model(model, output)
    return model


def predict(
    model: FittedModel, data: Source, output: Destination, requested: RequestedOutputs | None = None
) -> int:
    """Write a prediction for every row to `output`, and return the number of rows."""
    transformers = list(model)[:-1] if isinstance(model, Pipeline) else []
    with _temporary_store(transformers, data, output):
        learner, X = final_learner(model, data.rows)
        names = learner._column_names
        return write_predictions(learner.predictor_, X, output, requested, source=data, names=names)


def score(model: FittedModel, data: Source) -> Evaluation:
    """The model's scores on the labelled rows of `data`."""
    X, y = data.with_labels().without_empty_cells()
    learner, X = final_learner(model, X)
    return score_rows(learner, X, y)


def gather_samples(
    model: FittedModel, data: Source, unlabelled: Source | None = None, groups: str | None = None
) -> tuple[Learner, Gathered]:
    """The step that predicts, and samples in memory of the rows as that step sees them.

    With `groups`, the data must have been opened with those.
    """
    if groups and unlabelled and unlabelled.labels:
        warn(f"The labelled rows of {unlabelled.name} have no groups, and so are not scored.")
        unlabelled = replace(unlabelled, labels=None)
    learner, _ = final_learner(model, data.rows)
    X, y, X_unlabelled = _training_rows(data, unlabelled, lambda X: final_learner(model, X)[1])
    by_row = data.lazily(data.groups) if groups else None
    return learner, gather(learner, X, y, X_unlabeled=X_unlabelled, groups=by_row)


def _is_graph_model(model: Pipeline) -> bool:
    """Whether it is one step that turns graphs into rows, and then a learner."""
    return len(model) == 2 and getattr(model[0], "_takes_graphs", False)


def cross_validate(
    model: FittedModel,
    data: Source,
    unlabelled: Source | None,
    *,
    folds: int | None,
    groups: str | None,
) -> Evaluation:
    """The cross-validated scores of the model's settings. `groups` names an array or a column."""
    # Graph features owe nothing to the labels, so the folds can share them.
    if isinstance(model, Pipeline) and not _is_graph_model(model):
        raise UserError("Only a single estimator can be cross-validated, and this is a Pipeline.")
    learner, samples = gather_samples(model, data, unlabelled, groups)
    return cross_validate_sample(learner, samples, folds).evaluation


def suggestions(model: FittedModel, data: Source, count: int) -> dict[str, Array]:
    """The `count` rows to label next, as a table with an empty column for each target.

    A cube's grid cells are identified by their coordinates, and other rows by number and any id.
    """
    learner, X = final_learner(model, data.rows)
    if not hasattr(learner, "suggest"):
        raise UserError(f"Suggestions need an XNV model, and this is a {type(learner).__name__}.")
    rows = learner._suggest(X, count, data.y, data.valid)
    columns = {} if data.cube else {ROW: rows}
    columns |= data.identifiers(rows)
    for name in _target_names(learner):
        columns[name] = np.ma.masked_all(len(rows))
    return columns


def _target_names(learner: Learner) -> list[str]:
    """The names that the targets had in the training files, or else default ones."""
    predictor = learner.predictor_
    n_targets = predictor.expansion.n_outputs if isinstance(predictor, Regression) else 1
    names = getattr(learner, "reading_", {}).get("target", [])
    if len(names) == n_targets:
        return names
    return [LABEL] if n_targets == 1 else [f"{LABEL}_{number}" for number in range(n_targets)]
