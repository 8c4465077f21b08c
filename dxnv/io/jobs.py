"""Fitting, scoring, predicting and suggesting on stores, for commands and pipelines alike."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
from sklearn.base import is_classifier
from sklearn.pipeline import Pipeline

from dxnv.engine.graphs import Graphs
from dxnv.estimators.evaluation import Evaluation, folded, gather, score_rows
from dxnv.estimators.learners import Learner
from dxnv.estimators.wl.estimator import WIDE, WeisfeilerLehman
from dxnv.formats.label_files import LABEL, ROW
from dxnv.io.datasets import Source
from dxnv.io.models import final_learner, write_model
from dxnv.io.predictions import write_predictions
from dxnv.numerics.matrices import Array
from dxnv.numerics.predictors import Regression, RequestedOutputs
from dxnv.numerics.sampling import Gathered
from dxnv.storage.scratch import Scratch
from dxnv.storage.staging import PARTIAL, Destination

GRAPH_SETTINGS = ("n_iter", "n_features", "edge_labels")
"""The parameters that belong to the step before the learner."""
_STORE_BYTES = 2**22


@contextmanager
def _lending_store(
    steps: list[Any], data: Source, output: Destination
) -> Iterator[Callable[[], None]]:
    """Steps that need shared storage for large data, and have none, get some beside the output.

    The result makes them forget it, though it lasts until the block ends.
    """
    steps = [step for step in steps if getattr(step, "store", True) is None]

    def lend(store: str | None = None) -> None:
        for step in steps:
            step.store = store

    with ExitStack() as stack:
        if steps and data.n_bytes >= _STORE_BYTES:
            stack.callback(lend)
            lend(stack.enter_context(Scratch.at(output.location + PARTIAL)).location)
        yield lend


def fit(
    learner: Learner,
    data: Source,
    unlabelled: Source | None,
    output: Destination,
    features: Mapping[str, Any],
) -> Any:
    """Returns the saved model. Graphs get a first step, whose parameters are `features`."""
    are_classes = data.with_labels().y.dtype.kind == "O" or (data.store and data.store.has_classes)
    if are_classes and not is_classifier(learner):
        raise ValueError(f"The labels of {data.name} are classes. Use a classifier.")
    step = None
    if isinstance(data.X, Graphs):
        step = WeisfeilerLehman(n_features=WIDE, edge_labels=data.X.has_edge_labels)
        step.set_params(**features).fit(data.X)
    elif features:
        raise ValueError(f"{next(iter(features))} is for graphs, but {data.name} has rows.")
    model = Pipeline([("features", step), ("learner", learner)]) if step else learner
    with _lending_store([step, learner], data, output) as forget:
        (X, y), others = data.compacted(), unlabelled.compacted()[0] if unlabelled else None
        if step:
            X, others = step.transform(X), step.transform(others) if unlabelled else None
        learner.fit(X, y, X_unlabeled=others).reading_ = data.options
        forget()
        write_model(model, output)
    return model


def predict(
    model: Any, data: Source, output: Destination, requested: RequestedOutputs | None = None
) -> int:
    with _lending_store(list(model)[:-1] if isinstance(model, Pipeline) else [], data, output):
        learner, X = final_learner(model, data.rows)
        return write_predictions(learner.predictor_, X, output, requested, data)


def score(model: Any, data: Source) -> Evaluation:
    X, y = data.with_labels().compacted()
    return score_rows(*final_learner(model, X), y)


def gathered(
    model: Any, data: Source, unlabelled: Source | None, groups: str | None
) -> tuple[Learner, Gathered]:
    """The step that predicts, and samples of the rows as it sees them."""
    X, y = data.with_labels().compacted()
    learner, X = final_learner(model, X)
    others = final_learner(model, unlabelled.compacted()[0])[1] if unlabelled else None
    return learner, gather(learner, X, y, X_unlabeled=others, groups=data.groups(groups))


def _is_graph_model(model: Pipeline) -> bool:
    """Whether it is one step that turns graphs into rows, and then a learner."""
    return len(model) == 2 and getattr(model[0], "_takes_graphs", False)


def validate(
    model: Any, data: Source, unlabelled: Source | None, folds: int | None, groups: str | None
) -> Evaluation:
    # Graph features owe nothing to the labels, so the folds can share them.
    if isinstance(model, Pipeline) and not _is_graph_model(model):
        raise ValueError("Only a single estimator can be cross-validated, and this is a Pipeline.")
    return folded(*gathered(model, data, unlabelled, groups), folds).evaluation


def suggestions(model: Any, data: Source, count: int) -> dict[str, Array]:
    """A cube's cells are known by their coordinates, and other rows by number and by any id."""
    learner, X = final_learner(model, data.rows)
    if not hasattr(learner, "suggest"):
        raise ValueError(f"Suggestions need an XNV model, and this is a {type(learner).__name__}.")
    rows = learner._suggest(X, count, data.y, data.valid)
    predictor, names = learner.predictor_, getattr(learner, "reading_", {}).get("target", [])
    n_targets = predictor.expansion.n_outputs if isinstance(predictor, Regression) else 1
    if len(names) != n_targets:
        names = [LABEL] if n_targets == 1 else [f"{LABEL}_{at}" for at in range(n_targets)]
    keys = ({} if data.cube else {ROW: rows}) | data.keys(rows)
    return keys | {name: np.ma.masked_all(len(rows)) for name in names}
