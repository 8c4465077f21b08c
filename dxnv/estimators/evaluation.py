"""Scores that say how they were obtained: on a test set, by cross-validation, or in-sample."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.base import clone, is_classifier
from sklearn.model_selection import GroupKFold

from dxnv.engine.memory import MemoryEstimate
from dxnv.engine.progress import report, reporting
from dxnv.estimators.learners import Learner
from dxnv.estimators.metrics import all_scores
from dxnv.numerics.blocks import Labels
from dxnv.numerics.matrices import Array, Matrix
from dxnv.numerics.sampling import Gathered, GatherPass, Sample
from dxnv.numerics.scoring import Errors, Hits
from dxnv.numerics.targets import class_codes

_DEFAULT_FOLDS = 5
_MOST_LABELLED, _MOST_UNLABELLED, _SAMPLE_BYTES = 50_000, 20_000, 2**25
_FEWEST_LABELS = 4


@dataclass(frozen=True)
class Evaluation:
    """`kind` is "held-out", "cross-validation" or "in-sample"."""

    kind: str
    n_rows: int
    scores: dict[str, float | None]
    notes: list[str] = field(default_factory=list)
    folds: int | None = None

    def record(self) -> dict[str, Any]:
        folds = {"folds": self.folds} if self.folds else {}
        facts = {"evaluation": self.kind, **folds, "scored_rows": self.n_rows}
        return {**facts, **self.scores, "notes": self.notes}


class TooFewLabelsError(ValueError):
    pass


def score_rows(learner: Learner, X: Any, y: Any) -> Evaluation:
    """Score a fitted learner in one pass, and tell whether it was fitted to these rows."""
    known = learner.fingerprints_
    tally = learner._tally(learner._rows(learner._new_rows(X), y), known)
    assert tally.outcome is not None
    # The fingerprints are those of a uniform sample of the training rows.
    seen = min(tally.n_recognised * learner.n_labeled_ / len(known) / tally.n_rows, 1)
    notes = []
    if seen:
        share = "Under 1%" if seen < 0.01 else f"About {seen:.0%}"
        notes.append(
            f"{share} of these rows are ones the model was fitted to, or exact copies. Their "
            "scores are in-sample, and so optimistic; cross-validation (--folds) avoids that."
        )
    if isinstance(hits := tally.outcome, Hits):
        if len(hits.ranked) < tally.n_rows:
            notes.append(f"ROC AUC and average precision use {len(hits.ranked):,} sampled rows.")
        unseen = hits.classes.names[class_codes(learner.classes_, hits.classes.names) < 0]
        if unseen.size:
            notes.append(
                f"{unseen.size} of these classes, such as {unseen[0].item()!r}, had no label in "
                "fit. Their rows count as errors."
            )
    kind = "in-sample" if seen >= 0.5 else "held-out"
    return Evaluation(kind, tally.n_rows, all_scores(tally.outcome), notes)


def gather(
    learner: Learner, X: Any, y: Any, *, X_unlabeled: Any = None, groups: Any = None
) -> Gathered:
    """One pass brings the labelled rows, or a sample of them, and a sample of the others."""
    rows = learner._rows(learner._new_rows(X), y, groups=groups, X_unlabeled=X_unlabeled)
    fitting = max(_SAMPLE_BYTES // rows.row_bytes, 1000)
    sizes = min(_MOST_LABELLED, fitting), min(_MOST_UNLABELLED, fitting)
    rows.check(
        MemoryEstimate(result=min(sum(sizes), len(rows)) * rows.row_bytes, hint="use fewer columns")
    )
    return rows.reduce(GatherPass(*sizes, learner._seed), "Gathering labels")


def refittable(learner: Learner) -> Learner:
    """The same settings, for fits in memory that give the same result each time."""
    learner = clone(learner).set_params(random_state=learner._seed)
    return learner.set_params(store=None) if "store" in learner.get_params() else learner


def outcome_of(rows: Sample, predictions: Array, classes: Array | None) -> Errors | Hits:
    assert rows.y is not None
    assert rows.weights is not None
    labels = Labels(np.arange(len(rows)), rows.y, rows.weights)
    return (
        Errors.of(labels, predictions) if classes is None else Hits.of(labels, classes, predictions)
    )


class Folded(NamedTuple):
    """`predictions` are for the gathered labelled rows: values, or the `classes`' probabilities."""

    evaluation: Evaluation
    predictions: Array
    classes: Array | None


def folded(learner: Learner, gathered: Gathered, folds: int | None) -> Folded:
    """Refit a fitted learner's settings for each fold, and score the pooled predictions."""
    sample = gathered.labelled
    if len(sample) < _FEWEST_LABELS:
        raise TooFewLabelsError(
            f"Cross-validation needs {_FEWEST_LABELS} labels or more, and there are {len(sample)}."
        )
    assert sample.y is not None
    classes = np.unique(sample.y) if is_classifier(learner) else None
    held_out = list(_folds(sample, folds or _DEFAULT_FOLDS, stratify=classes is not None))
    predictions = np.empty(sample.y.shape if classes is None else (len(sample), len(classes)))
    learner, others = refittable(learner), gathered.unlabelled.X
    for number, test in enumerate(held_out):
        report("Cross-validating", number, len(held_out))
        train = sample.take(np.delete(np.arange(len(sample)), test))
        predictions[test] = predict_fold(learner, train, sample.X[test], others, classes)
    report("Cross-validating", len(held_out), len(held_out))

    notes = []
    if len(sample) < gathered.n_labelled:
        notes.append(
            f"The folds share a sample of {len(sample):,} of the {gathered.n_labelled:,} labelled "
            "rows, so the model itself, which used them all, may do better."
        )
    scores = all_scores(outcome_of(sample, predictions, classes))
    evaluation = Evaluation("cross-validation", len(sample), scores, notes, len(held_out))
    return Folded(evaluation, predictions, classes)


def _folds(sample: Sample, folds: int, *, stratify: bool) -> Iterator[Array]:
    """The positions that each fold holds out. A sample is already in random order."""
    assert sample.y is not None
    if sample.groups is None:
        order = np.argsort(sample.y, kind="stable") if stratify else np.arange(len(sample))
        return (order[fold::folds] for fold in range(min(folds, len(sample))))
    groups, names = pd.factorize(sample.groups)
    if (groups < 0).any():
        raise ValueError("Some labelled rows have no group. Give each of them one.")
    if len(names) < 2:
        raise ValueError("The labelled rows are all in one group, so none can be held out.")
    return (test for _, test in GroupKFold(min(folds, len(names))).split(groups, groups=groups))


def predict_fold(
    learner: Learner, train: Sample, X: Matrix, unlabelled: Matrix, classes: Array | None
) -> Array:
    """Predictions for `X`, or a probability for each of `classes`, from a fit to `train`."""
    assert train.y is not None
    if classes is not None and (train.y == train.y[0]).all():
        return np.tile(classes == train.y[0], (X.shape[0], 1)).astype(float)
    # Whatever there is to warn of, the learner's own fit has done so.
    with warnings.catch_warnings(action="ignore"), reporting(None):
        learner.fit(train.X, train.y, X_unlabeled=unlabelled)
        if classes is None:
            return learner.predict(X)
        probabilities = np.zeros((X.shape[0], len(classes)))
        probabilities[:, class_codes(classes, learner.classes_)] = learner.predict_proba(X)
        return probabilities
