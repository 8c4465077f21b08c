"""Fitting, predicting, scoring and estimating on stores, for commands and pipelines alike."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

from sklearn.base import is_classifier
from sklearn.pipeline import Pipeline

from dxnv._messages import UserError, warn
from dxnv.data.dataset import Dataset
from dxnv.data.graphs import Graphs
from dxnv.engine.arrays import from_reader
from dxnv.engine.empty_rows import has_data
from dxnv.engine.frames import joined
from dxnv.engine.rows import Rows
from dxnv.estimators.graph_pipeline import FittedModel, check_refittable, final_learner, pipeline_of
from dxnv.estimators.learners import Learner
from dxnv.estimators.wl.estimator import WIDE_HASH_FEATURES, WeisfeilerLehman
from dxnv.estimators.wl.scaffolds import ScaffoldReader
from dxnv.formats.tables.table_export import write_table
from dxnv.inference.block_prediction import RequestedOutputs
from dxnv.jobs.cross_validation import (
    Evaluation,
    Scored,
    cross_validate_sample,
    gather_rows,
    predict_sample,
    score_rows,
)
from dxnv.jobs.estimating import Estimate, estimate_rows
from dxnv.jobs.label_layout import Layout, sampling_faults
from dxnv.jobs.models import write_model
from dxnv.jobs.predictions import write_predictions
from dxnv.jobs.row_tables import Top, best_rows, check_identifiable, write_doubts
from dxnv.numerics.survey.sampling import Gathered
from dxnv.storage.scratch import Scratch
from dxnv.storage.staging import PARTIAL, Destination

GRAPH_SETTINGS = ("n_iter", "n_features", "edge_labels", "molecules")
"""The parameters that belong to the Weisfeiler-Lehman step before the learner."""
_STORE_BYTES = 2**22
"""Data of this size gets a temporary store. Smaller data is not worth the trip through storage."""
_STORE_ROWS = 2**13
"""Data of this many rows gets one too, since its model may be far larger than the data."""
_MOST_SEEN_SHARE = 0.05
"""The largest share of training rows in a test set whose predictions still count as held out."""


def gets_store(n_rows: int, n_bytes: int) -> bool:
    """Whether a job on data of this size gives its steps a temporary store."""
    return n_bytes >= _STORE_BYTES or n_rows >= _STORE_ROWS


@contextmanager
def _temporary_store(
    steps: list[Any], data: Dataset, output: Destination
) -> Iterator[Callable[[], None]]:
    """For large data, set each step's unset `store` parameter to a folder beside the output.

    Yields a function that unsets the parameter again, so that a model can be saved without it.
    The folder itself lasts until the block ends.
    """
    storeless = [step for step in steps if hasattr(step, "store") and step.store is None]

    def unset_store() -> None:
        for step in storeless:
            step.store = None

    with ExitStack() as stack:
        if storeless and gets_store(len(data), data.n_bytes):
            stack.callback(unset_store)
            scratch = stack.enter_context(Scratch.at(output.location + PARTIAL))
            for step in storeless:
                step.store = scratch.location
        yield unset_store


def graph_step_for(data: Dataset, features: Mapping[str, Any]) -> WeisfeilerLehman | None:
    """The fitted step that turns graphs into rows, or None if the data is rows already."""
    if isinstance(data.X, Graphs):
        step = WeisfeilerLehman(n_features=WIDE_HASH_FEATURES, edge_labels=data.X.has_edge_labels)
        step.set_params(**features).fit(data.X)
        return step
    if features:
        raise UserError(f"{next(iter(features))} is for graphs, but {data.name} has rows.")
    return None


def _training_rows(
    data: Dataset, unlabelled: Dataset | None, transform: Callable[[Any], Any]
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


def _refuse_classes(data: Dataset) -> None:
    """Refuse labels that are classes, for a regressor."""
    y = data.with_labels().labels
    assert y is not None
    if y.dtype.kind == "O" or (y.classes and "target" in data.stored.declared):
        example = f", such as {y.classes[-1]!r}" if y.classes else ""
        raise UserError(f"The labels of {data.name} are classes{example}. Use a classifier.")


def fit(
    learner: Learner,
    data: Dataset,
    unlabelled: Dataset | None,
    output: Destination,
    features: Mapping[str, Any],
) -> FittedModel:
    """Fit `learner`, save the model to `output`, and return it.

    For graphs the model is a `Pipeline`, whose first step has the parameters `features`.
    """
    if not is_classifier(learner):
        _refuse_classes(data)
    graph_step = graph_step_for(data, features)
    model = pipeline_of([("features", graph_step), ("learner", learner)]) if graph_step else learner
    with _temporary_store([graph_step, learner], data, output) as unset_store:
        transform = graph_step.transform if graph_step else lambda X: X
        X, y, X_unlabelled = _training_rows(data, unlabelled, transform)
        learner.fit(X, y, X_unlabeled=X_unlabelled)
        learner.reading_ = data.options
        unset_store()
        write_model(model, output)
    return model


def predict(
    model: FittedModel,
    data: Dataset,
    output: Destination,
    requested: RequestedOutputs | None = None,
    top: Top | None = None,
) -> int:
    """Write a prediction for every row to `output`, or only the `top`. Returns the rows written."""
    requested = requested or RequestedOutputs()
    transformers = list(model)[:-1] if isinstance(model, Pipeline) else []
    with _temporary_store(transformers, data, output):
        if top:
            columns = best_rows(model, data, top, requested)
            write_table(output, [columns])
            return len(next(iter(columns.values())))
        learner, X = final_learner(model, data.rows)
        return write_predictions(
            learner.predictor_,
            X,
            output,
            requested,
            source=data,
            names=learner._column_names,
            coverage=learner._coverage() if requested.novelty else None,
        )


def score(model: FittedModel, data: Dataset) -> Evaluation:
    """The model's scores on the labelled rows of `data`."""
    X, y = data.with_labels().without_empty_cells()
    learner, X = final_learner(model, X)
    return score_rows(learner, X, y)


@dataclass(frozen=True)
class ModelRows:
    """A job's data as the `rows` that a fitted model's final `learner` takes.

    `sources` are the data sets that the labels come from.
    """

    learner: Learner
    rows: Rows
    sources: list[Dataset]

    @classmethod
    def of(
        cls,
        model: FittedModel,
        data: Dataset,
        unlabelled: Dataset | None = None,
        groups: str | None = None,
    ) -> Self:
        """The data, followed by any unlabelled set. Any `groups` must be named on opening too."""
        learner, X = final_learner(model, data.rows)
        arrays = {"y": data.with_labels().y, "valid": data.valid}
        arrays["groups"] = _groups_of(data, X) if groups else None
        if not unlabelled:
            return cls(learner, learner._rows(X, **arrays), [data])

        _, X_other = final_learner(model, unlabelled.rows)
        if groups and unlabelled.labels and data.groups and not unlabelled.groups:
            warn(f"The labelled rows of {unlabelled.name} have no groups, and so are not scored.")
            unlabelled = replace(unlabelled, labels=None)
        if not unlabelled.labels:
            rows = learner._rows(X, **arrays, X_unlabeled=X_other, valid_unlabeled=unlabelled.valid)
            return cls(learner, rows, [data])
        arrays["y"] = joined(data.y, unlabelled.y)
        if groups:
            arrays["groups"] = joined(arrays["groups"], _groups_of(unlabelled, X_other))
        if data.valid is not None or unlabelled.valid is not None:
            masks = [
                has_data(one.X) if one.valid is None else one.valid for one in (data, unlabelled)
            ]
            arrays["valid"] = joined(*masks)
        return cls(learner, learner._rows(joined(X, X_other), **arrays), [data, unlabelled])

    def gathered(self) -> Gathered:
        """Samples in memory of the labelled and the unlabelled rows."""
        return gather_rows(self.learner, self.rows)

    def cross_validate(self, gathered: Gathered, folds: int | None, blocks: float | None) -> Scored:
        """Cross-validate on the `gathered` rows. `blocks` is the side of spatial block folds."""
        layout = Layout.of(gathered, self.sources)
        if blocks:
            assert layout is not None
            sample = replace(gathered.labelled, groups=layout.squares(blocks))
            scored = cross_validate_sample(self.learner, replace(gathered, labelled=sample), folds)
            return scored._replace(evaluation=replace(scored.evaluation, blocks=blocks))
        scored = cross_validate_sample(self.learner, gathered, folds)
        if layout and gathered.labelled.groups is None and (note := layout.clustering_note()):
            warn(note)
            scored.evaluation.notes.append(note)
        return scored

    def write_doubts(self, scored: Scored, output: Destination) -> None:
        """Write the labelled rows with their held-out predictions, the most doubtful first."""
        write_doubts(output, self.learner, self.rows, scored, self.sources)


def _groups_of(data: Dataset, X: Any) -> Any:
    """The groups that `data` was opened with, or else its scaffolds, in the blocks of `X`."""
    if data.groups:
        return data.lazily(data.groups)
    return from_reader(ScaffoldReader(data.X._arrays), X)


def evaluate(
    model: FittedModel,
    data: Dataset,
    unlabelled: Dataset | None,
    *,
    folds: int | None,
    groups: str | None,
    blocks: float | None,
    output: Destination | None,
) -> Evaluation:
    """Score the model on `data`, or cross-validate its settings.

    Any of `folds`, `groups`, `blocks` and `unlabelled` asks for cross-validation. `output` gets the
    table of label doubts. Those need held-out predictions, so `output` also causes cross-validation
    if the model was fitted to these rows.
    """
    evaluation = None
    if not (folds or groups or blocks or unlabelled):
        evaluation = score(model, data)
        if not output:
            return evaluation
    given = ModelRows.of(model, data, unlabelled, groups)
    if output:
        check_identifiable(given.sources)
    if evaluation and evaluation.seen_share <= _MOST_SEEN_SHARE:
        scored = predict_sample(given.learner, given.gathered(), evaluation)
    else:
        check_refittable(model)
        scored = given.cross_validate(given.gathered(), folds, blocks)
    if output:
        given.write_doubts(scored, output)
    return scored.evaluation


def estimate(
    model: FittedModel, data: Dataset, unlabelled: Dataset | None, level: float
) -> Estimate:
    """Estimate the target's mean, or each class's share, over the rows of both sets."""
    check_refittable(model)
    given = ModelRows.of(model, data, unlabelled)
    name = " and ".join(source.name for source in (data, unlabelled) if source)
    other_faults = partial(sampling_faults, given.sources)
    return estimate_rows(given.learner, given.rows, level, other_faults, name)
