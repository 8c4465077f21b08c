"""Model evaluation: held-out, in-sample or cross-validated scores, each labelled as such."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from sklearn.base import clone, is_classifier

from dxnv._display import Shown
from dxnv._messages import UserError, silenced, warn
from dxnv.data.dataset import Dataset
from dxnv.data.related import Groups, find_groups
from dxnv.engine.blas import one_blas_thread
from dxnv.engine.memory import BlockSizes, DataShape, MemoryEstimate
from dxnv.engine.progress import report, reporting
from dxnv.engine.rows import tile_type
from dxnv.estimators.base import seed_of
from dxnv.estimators.learners import Learner, memory_estimate
from dxnv.estimators.metrics import all_scores
from dxnv.estimators.projections import survey_memory
from dxnv.formats.read_options import NONE
from dxnv.inference.cross_fitting import FoldModel
from dxnv.inference.scoring import Errors, Hits
from dxnv.numerics.blocks import Labels
from dxnv.numerics.matrices import Array, Matrix
from dxnv.numerics.survey import splits
from dxnv.numerics.survey.sampling import Gathered, GatherPass, Sample
from dxnv.numerics.targets import class_codes, distinct_classes, respelled

DEFAULT_FOLDS = 5
"""As in scikit-learn's cross-validation."""
_FEWEST_LABELS = 4
"""With this many, even two folds leave each fit the two labels that it needs."""

_MOST_LABELLED = 50_000
"""The most labelled rows that cross-validation samples, which bounds each fold's time."""
_MOST_UNLABELLED = 20_000
"""The most unlabelled rows that it samples."""
_SAMPLE_BYTES = 2**25
"""The most bytes in the labelled sample. The unlabelled sample gets half as many."""
_MOST_PREDICTED_VALUES = 5 * 2**20
"""Bounds the labelled rows times the classes or targets, as all their predictions are held."""
_FEWEST_GATHERED = 1000
"""The two limits above never shrink a sample below this, so that scores stay meaningful."""

_IN_SAMPLE_SHARE = 0.5
"""Scores are called in-sample if the model was fitted to at least this share of their rows."""


@dataclass(frozen=True, kw_only=True)
class Samples(Gathered):
    """The samples of a dataset, with any `groups` of the labelled one, which also has their codes.

    Where there are many unlabelled rows, `n_unlabelled` is an estimate.
    """

    n_unlabelled: int
    groups: Groups | None = None

    def grouped(self, groups: Groups | None) -> "Samples":
        labelled = replace(self.labelled, groups=groups.codes if groups else None)
        return replace(self, labelled=labelled, groups=groups)


@dataclass(frozen=True)
class Scored:
    """Held-out `predictions` for a `sample` of labelled rows, as the `gathered` ones are scored.

    The predictions are values if `classes` is None, else probabilities, (n_rows, n_classes). Any
    `model` predicts the rows outside the sample. In a cross-validation, `test_sets` has the
    positions in `sample` that each fold held out.
    """

    gathered: Gathered
    sample: Sample
    predictions: Array
    classes: Array | None
    model: FoldModel | None
    test_sets: list[Array] | None = None


@dataclass(frozen=True, repr=False)
class Evaluation(Shown):
    """A model's scores, and how they were measured.

    Attributes
    ----------
    scores : dict
        "r2", "rmse" and "mae"; or "accuracy", "balanced_accuracy", "roc_auc" and
        "average_precision". One that is undefined is None.
    kind : {"held-out", "in-sample", "cross-validation"}
    n_rows : int
        The labelled rows that were scored.
    folds, blocks
        For cross-validation: the number of folds, and the side of any squares held out whole.
    notes : list of str
        Any caveats.
    """

    kind: str
    n_rows: int
    scores: dict[str, float | None]
    notes: list[str] = field(default_factory=list)
    folds: int | None = None
    blocks: float | None = None
    seen_share: float = 0.0  # An estimate of the share of the rows that the model was fitted to.
    path: str | None = None  # That of any table of doubtful labels.
    scored: Scored | None = field(default=None, compare=False)

    def facts(self) -> dict[str, Any]:
        return self.record() | ({"path": self.path} if self.path else {})

    def record(self) -> dict[str, Any]:
        """The evaluation as one flat dict, for JSON and for tables."""
        folds = {"folds": self.folds} if self.folds else {}
        blocks = {"blocks": self.blocks} if self.blocks else {}
        facts = {"evaluation": self.kind, **folds, **blocks, "scored_rows": self.n_rows}
        return {**facts, **self.scores, "notes": self.notes}


class TooFewLabelsError(UserError):
    """There are too few labelled rows to cross-validate."""


def score_rows(learner: Learner, data: Dataset) -> Evaluation:
    """Score a fitted learner in one pass, and detect rows that were in its training data."""
    training_hashes = learner.fitted_.fingerprints
    tally = learner.fitted_.tally(data, finds_training_rows=True)
    assert tally.outcome is not None
    # The hashes are those of a uniform sample of the training rows, so the matches scale up.
    n_seen = tally.n_recognised * learner.n_labeled_ / len(training_hashes)
    seen_share = min(n_seen / tally.n_rows, 1)
    notes = []
    if seen_share:
        share = "Under 1%" if seen_share < 0.01 else f"About {seen_share:.0%}"
        notes.append(
            f"{share} of these rows are ones the model was fitted to, or exact copies. Their "
            "scores are in-sample, and so optimistic; cross-validation (--folds) avoids that."
        )
    if isinstance(tally.outcome, Hits):
        notes += _classification_notes(tally.outcome, tally.n_rows, learner.classes_)
    kind = "in-sample" if seen_share >= _IN_SAMPLE_SHARE else "held-out"
    scores = all_scores(tally.outcome)
    return Evaluation(kind, tally.n_rows, scores=scores, notes=notes, seen_share=seen_share)


def _classification_notes(hits: Hits, n_rows: int, fitted_classes: Array) -> list[str]:
    """Caveats on a classifier's scores: sampled rows, and classes that `fit` never saw."""
    notes = []
    if len(hits.ranked) < n_rows:
        notes.append(f"ROC AUC and average precision use {len(hits.ranked):,} sampled rows.")
    unseen = hits.classes.names[class_codes(fitted_classes, hits.classes.names) < 0]
    if unseen.size:
        notes.append(
            f"{unseen.size} of these classes, such as {unseen[0].item()!r}, had no label in "
            "fit. Their rows count as errors."
        )
    return notes


def gather_rows(learner: Learner, data: Dataset) -> Samples:
    """Read bounded samples of the labelled and the unlabelled rows in one pass, and find groups."""
    rows = data.rows(learner.fitted_.label_format)
    shape = rows.shape
    if is_classifier(learner):
        shape = replace(shape, n_classes=len(learner.classes_))
    labelled_size, unlabelled_size = _gathered_rows(shape)
    n_labelled = rows.n_labelled_for_sample(max(labelled_size, unlabelled_size))
    gather_pass = GatherPass(
        labelled_size,
        unlabelled_size,
        most_bytes=_SAMPLE_BYTES,
        fewest=_FEWEST_GATHERED,
        seed=seed_of(learner),
        n_labelled=n_labelled,
        n_unlabelled=n_labelled and len(rows) - n_labelled,
    )
    n_bytes = min(labelled_size + unlabelled_size, len(rows)) * shape.example_bytes
    rows.check_memory(survey_memory(shape, n_bytes))
    gathered = rows.reduce(gather_pass, "Gathering labels", _SAMPLE_BYTES if shape.is_sparse else 0)
    if gathered.n_lost:
        warn(f"Labels on rows that have no data were left out: {gathered.n_lost:,}.")
    if is_classifier(learner):
        gathered = _respelled(gathered, learner.classes_)
    n_unlabelled = len(gathered.unlabelled)
    if n_unlabelled >= min(unlabelled_size, _FEWEST_GATHERED):
        # Rows without data are not counted, and the sample's last key is its share of the others.
        n_unlabelled = round(n_unlabelled / gathered.unlabelled.keys[-1])
    groups = find_groups(
        data,
        gathered.labelled,
        n_labelled=gathered.n_labelled,
        n_rows=gathered.n_labelled + n_unlabelled,
        are_classes=is_classifier(learner),
        unlabelled=gathered.unlabelled.X,
    )
    return Samples(**vars(gathered), n_unlabelled=n_unlabelled).grouped(groups)


def _respelled(gathered: Gathered, known: Any = ()) -> Gathered:
    sample = gathered.labelled
    if sample.y is None:
        return gathered
    return replace(gathered, labelled=replace(sample, y=respelled(sample.y, known)))


def _gathered_rows(shape: DataShape) -> tuple[int, int]:
    """The size limits of the labelled sample and of the unlabelled sample, in rows."""
    by_width = _SAMPLE_BYTES // shape.row_bytes
    by_outputs = _MOST_PREDICTED_VALUES // shape.n_outputs
    n_labelled = min(_MOST_LABELLED, max(min(by_width, by_outputs), _FEWEST_GATHERED))
    return n_labelled, min(_MOST_UNLABELLED, max(by_width // 2, _FEWEST_GATHERED))


def cross_validation_memory(learner: Learner, shape: DataShape) -> MemoryEstimate:
    """The driver's memory for cross-validation: the samples, and one fold's fit."""
    most_labelled, most_unlabelled = _gathered_rows(shape)
    n_labelled = min(shape.n_labelled, most_labelled)
    n_unlabelled = min(shape.n_rows - shape.n_labelled, most_unlabelled)
    n_trained = n_labelled * (DEFAULT_FOLDS - 1) // DEFAULT_FOLDS
    fold = replace(shape, n_rows=n_trained + n_unlabelled, n_labelled=n_trained)
    fit = memory_estimate(in_memory_clone(learner), fold)
    n_gathered = n_labelled + n_unlabelled
    # A fit reads rows in memory where they are, so its blocks take nothing.
    fitting = MemoryEstimate(
        here=fit.driver_bytes(BlockSizes(size=0, count=1), n_threads=1),
        per_thread=fit.per_thread,
        hint=fit.hint,
    )
    # The predictions of all rows, and two temporary copies of one fold's.
    n_predicted = n_labelled + 2 * (n_labelled - n_trained)
    held = (n_gathered + n_trained) * shape.example_bytes + 8 * n_predicted * shape.n_outputs
    return replace(fitting, here=fitting.here + held)


def in_memory_clone(learner: Learner) -> Learner:
    """An unfitted clone with a fixed seed and no `store`."""
    learner = clone(learner).set_params(random_state=seed_of(learner))
    return learner.set_params(store=None) if "store" in learner.get_params() else learner


def outcome_of(rows: Sample, predictions: Array, classes: Array | None) -> Errors | Hits:
    """The sums that `all_scores` takes, for predictions of labelled `rows` in memory.

    `predictions` are values if `classes` is None, else probabilities, (n_rows, n_classes).
    """
    assert rows.y is not None
    assert rows.weights is not None
    labels = Labels(np.arange(len(rows)), rows.y, rows.weights)
    if classes is None:
        return Errors.of(labels, predictions)
    return Hits.of(labels, classes, predictions)


def predict_sample(learner: Learner, gathered: Gathered) -> Scored:
    """The learner's own predictions for the `gathered` rows of a test set."""
    classes = learner.classes_ if is_classifier(learner) else None
    predict = learner.predict if classes is None else learner.predict_proba
    with silenced():
        predictions = predict(gathered.labelled.X)
    return Scored(
        gathered, gathered.labelled, predictions, classes, as_fold_model(learner, classes)
    )


def cross_validate_sample(learner: Learner, as_given: Gathered, folds: int | None) -> Evaluation:
    """Cross-validate a learner's settings: refit for each fold, and score the pooled results."""
    gathered = _respelled(as_given)
    sample = gathered.labelled
    if len(sample) < _FEWEST_LABELS:
        raise TooFewLabelsError(
            f"Cross-validation needs {_FEWEST_LABELS} labels or more, and there are {len(sample)}."
        )
    assert sample.y is not None
    classes = distinct_classes(sample.y)[0] if is_classifier(learner) else None
    test_sets = splits.folds(sample, folds or DEFAULT_FOLDS, stratify=classes is not None)
    n_folds = len(test_sets)
    model = None

    def predict(training: Array, test: Array) -> Array:
        nonlocal model
        model = None  # The last fold's is freed before the next is fitted.
        model = fit_fold(
            in_memory_clone(learner), sample.take(training), gathered.unlabelled.X, classes
        )
        return predict_fold(model, sample.X[test])

    predictions = splits.out_of_fold(
        test_sets,
        predict,
        row_shape=sample.y.shape[1:] if classes is None else classes.shape,
        progress=lambda n_done: report("Cross-validating", n_done, n_folds),
    )
    assert model is not None

    notes = []
    if len(sample) < gathered.n_labelled:
        notes.append(
            f"The folds share a sample of {len(sample):,} of the {gathered.n_labelled:,} labelled "
            "rows, so the model itself, which used them all, may do better."
        )
    scores = all_scores(outcome_of(sample, predictions, classes))
    scored = Scored(as_given, sample, predictions, classes, model, test_sets)
    return Evaluation("cross-validation", len(sample), scores, notes, folds=n_folds, scored=scored)


def predict_fold(model: FoldModel, X: Matrix) -> Array:
    """A fold's predictions for rows in memory: values, or a probability for each class."""
    with one_blas_thread():
        return model(X, tile_type(X.shape[0], X.dtype))


def fit_fold(
    learner: Learner, train: Sample, unlabelled: Matrix, classes: Array | None
) -> FoldModel:
    """Fit `learner` to `train`, which may lack some of the `classes`."""
    assert train.y is not None
    if classes is not None and (train.y == train.y[0]).all():
        # A classifier refuses a single class, which is then the only possible prediction.
        return FoldModel(None, has_class=classes == train.y[0])
    if classes is not None and learner.unlabeled_value is None:
        learner.set_params(unlabeled_value="")  # The fit to all the rows took any -1 for a class.
    # The fit to all the rows has already given any warning.
    with silenced(), reporting(None):
        groups = NONE if train.groups is None else train.groups
        learner.fit(train.X, train.y, train.weights, X_unlabeled=unlabelled, groups=groups)
    return as_fold_model(learner, classes)


def as_fold_model(learner: Learner, classes: Array | None) -> FoldModel:
    """A fitted learner's predictor, with a column of probabilities for each of `classes`."""
    has_class = None if classes is None else np.isin(classes, learner.classes_)
    return FoldModel(learner.predictor_, has_class)
