"""The figures in a run's report: its scores, and diagnostics from samples in memory."""

import warnings
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import is_classifier

from dxnv.engine.progress import report
from dxnv.estimators.evaluation import (
    Evaluation,
    TooFewLabelsError,
    folded,
    outcome_of,
    predict_fold,
    refittable,
)
from dxnv.estimators.learners import Learner
from dxnv.estimators.metrics import all_scores
from dxnv.io import jobs
from dxnv.io.datasets import Source
from dxnv.numerics.bases import among, scaled
from dxnv.numerics.kernels import Kernel, distance_parameters
from dxnv.numerics.matrices import Array, as_matrix, stack
from dxnv.numerics.sampling import Gathered, Sample
from dxnv.numerics.scaling import ColumnStats

_MOST_POINTS, _MOST_CLASSES, _MOST_CORRELATIONS = 1000, 30, 200
_MOST_RANKED, _MOST_COLUMNS, _PERMUTED_VALUES = 20, 1000, 2**21
_CURVE_LABELS, _CURVE_ROWS, _FEWEST_LABELS = 2000, 3000, 8
_COMPARED_ROWS, _USUAL_SHARE = 1500, 0.99


@dataclass(frozen=True)
class Diagnosis:
    """`scored` are rows that `predictions` were made for, without having been fitted to them."""

    learner: Learner
    evaluation: Evaluation
    training: Gathered
    scored: Sample
    predictions: Array
    classes: Array | None

    def record(self) -> dict[str, Any]:
        """Plain JSON values. What does not apply is None."""
        correlations = getattr(self.learner, "correlations_", np.empty(0))[:_MOST_CORRELATIONS]
        with warnings.catch_warnings(action="ignore"):
            return {
                "baseline": self._baseline(),
                **(self._points() if self.classes is None else self._confusion(self.classes)),
                "correlations": correlations.round(5).tolist(),
                "relevance": self._relevance(),
                "curve": self._curve(),
                "unlike": self._unlike(),
            }

    def _scores(self, rows: Sample, predictions: Array) -> dict[str, float | None]:
        return all_scores(outcome_of(rows, predictions, self.classes))

    def _baseline(self) -> dict[str, float | None]:
        """Always the training labels' mean, or their classes' shares."""
        y = self.training.labelled.y
        assert y is not None
        guess = (y if self.classes is None else y[:, None] == self.classes).mean(axis=0)
        return self._scores(self.scored, np.broadcast_to(guess, self.predictions.shape))

    def _points(self) -> dict[str, Any]:
        assert self.scored.y is not None
        pairs = (
            values.reshape(len(values), -1)[:_MOST_POINTS, 0]
            for values in (self.scored.y, self.predictions)
        )
        return {"points": np.column_stack(list(pairs)).tolist()}

    def _confusion(self, classes: Array) -> dict[str, Any]:
        truth, found = self.scored.y, classes[self.predictions.argmax(axis=1)]
        assert truth is not None
        names, counts = np.unique(np.r_[truth, found], return_counts=True)
        shown = np.sort(names[np.argsort(-counts, kind="stable")[:_MOST_CLASSES]])
        table = (truth[:, None] == shown).T.astype(int) @ (found[:, None] == shown)
        labels = [str(int(name) if isinstance(name, float) else name) for name in shown.tolist()]
        return {"confusion": {"classes": labels, "counts": table.tolist(), "n_classes": len(names)}}

    def _relevance(self) -> list[tuple[str, float]] | None:
        """How far the outputs move when a column is shuffled, over their own spread."""
        X, learner = stack([self.training.labelled.X, self.training.unlabelled.X]), self.learner
        if sparse.issparse(X) or X.shape[1] > _MOST_COLUMNS:
            return None
        spans = [(f"column {at}", slice(at, at + 1)) for at in range(X.shape[1])]
        if hasattr(learner, "encoding_"):
            spans = [(column.name, span) for column, span in learner.encoding_.spans()]
        X = as_matrix(X[: int(np.clip(_PERMUTED_VALUES // (len(spans) * X.shape[1]), 20, 300))])
        copies = np.tile(X, (len(spans) + 1, 1, 1))
        for copy, (_, span) in zip(copies[1:], spans, strict=True):
            copy[:, span] = np.roll(X[:, span], 1, axis=0)  # A sample is in random order.
        outputs = learner.predictor_.expansion(copies.reshape(-1, X.shape[1]), np.float32)
        outputs = outputs.reshape(len(copies), len(X), -1)
        moves = ((outputs[1:] - outputs[0]) ** 2).mean(axis=(1, 2)) / (
            2 * outputs[0].var(axis=0).mean() or 1
        )
        return [
            (spans[at][0], float(np.sqrt(moves[at]))) for at in np.argsort(-moves)[:_MOST_RANKED]
        ]

    def _curve(self) -> dict[str, Any]:
        """Refits to fewer labels, scored as the model was: on the test set, or on the others."""
        labelled, folds = self.training.labelled, self.evaluation.folds
        score = "r2" if self.classes is None else "accuracy"
        learner, top = refittable(self.learner), min(len(labelled) // 2, _CURVE_LABELS)
        sizes, points = [size for size in (top // 4, top // 2, top) if size >= _FEWEST_LABELS], []
        for number, size in enumerate(sizes):
            report("Tracing the learning curve", number, len(sizes))
            train, test = self._split(size) if folds else (labelled.take(slice(size)), self.scored)
            test, others = test.take(slice(_CURVE_ROWS)), self.training.unlabelled.X[:_CURVE_ROWS]
            if len(test) > 1 and len(train) >= _FEWEST_LABELS:
                # So few labels may not suit the settings, such as the classes' weights.
                with suppress(ValueError):
                    found = predict_fold(learner, train, test.X, others, self.classes)
                    points.append((len(train), self._scores(test, found)[score]))
        report("Tracing the learning curve", len(sizes), len(sizes))
        if self.evaluation.kind != "in-sample":
            used = len(labelled) * (folds - 1) // folds if folds else self.learner.n_labeled_
            points.append((used, self.evaluation.scores[score]))
        return {"score": score, "points": sorted(points)}

    def _split(self, size: int) -> tuple[Sample, Sample]:
        """With groups, a fold of whole ones is the test."""
        labelled = self.training.labelled
        is_test = np.arange(len(labelled)) >= size
        if labelled.groups is not None:
            groups = np.unique(labelled.groups)
            is_test = np.isin(labelled.groups, groups[:: self.evaluation.folds])
        return labelled.take(np.flatnonzero(~is_test)[:size]), labelled.take(
            np.flatnonzero(is_test)
        )

    def _unlike(self) -> dict[str, Any] | None:
        """The share of unlabelled rows that are further from the labelled than those are apart."""
        known, new = (
            self.training.labelled.X[:_COMPARED_ROWS],
            self.training.unlabelled.X[:_COMPARED_ROWS],
        )
        if not new.shape[0]:
            return None
        rows = as_matrix(stack([known, new]))
        is_sparse = sparse.issparse(rows)
        points = scaled(
            rows, None if is_sparse else ColumnStats.of(rows).scaling(centre=True, scale=True)
        )
        known = points[: known.shape[0]]
        kernel_parameters = (
            Kernel("tanimoto").kernel_parameters(known)
            if is_sparse
            else distance_parameters(known, manhattan=False)
        )
        distances = (
            1 - among(points, kernel_parameters) if is_sparse else among(points, kernel_parameters)
        )
        np.fill_diagonal(distances, np.inf)
        usual, found = np.split(distances.min(axis=1), [known.shape[0]])
        share = np.mean(found > np.quantile(usual, _USUAL_SHARE) + 1e-9)
        return {"share": float(share), "rows": len(found), "expected": round(1 - _USUAL_SHARE, 2)}


def on_test_set(
    learner: Learner, evaluation: Evaluation, training: Gathered, test: Sample
) -> Diagnosis:
    if is_classifier(learner):
        return Diagnosis(
            learner, evaluation, training, test, learner.predict_proba(test.X), learner.classes_
        )
    return Diagnosis(learner, evaluation, training, test, learner.predict(test.X), None)


def assess(
    model: Any,
    data: Source,
    unlabelled: Source | None,
    *,
    test: Source | None,
    folds: int | None,
    groups: str | None,
) -> tuple[Evaluation, dict[str, Any]]:
    """On `test`, else by cross-validation."""
    learner, training = jobs.gathered(model, data, unlabelled, groups)
    if test:
        evaluation, scored = jobs.score(model, test), jobs.gathered(model, test, None, None)[1]
        diagnosis = on_test_set(learner, evaluation, training, scored.labelled)
        return evaluation, diagnosis.record()
    try:
        evaluation, predictions, classes = folded(learner, training, folds)
    except TooFewLabelsError as error:
        return Evaluation("none", 0, {}, [str(error)]), {}
    diagnosis = Diagnosis(learner, evaluation, training, training.labelled, predictions, classes)
    return evaluation, diagnosis.record()
