"""Samples of the rows in memory, and predictions for them by models that have not seen them."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.base import clone, is_classifier

from dxnv._messages import UserError, silenced, warn
from dxnv.data.dataset import Dataset
from dxnv.data.group_keys import is_map
from dxnv.data.related import Groups, find_groups
from dxnv.engine.blas import one_blas_thread
from dxnv.engine.memory import BlockSizes, DataShape, MemoryEstimate, is_hosted, local_threads
from dxnv.engine.progress import report, reporting
from dxnv.engine.rows import tile_type
from dxnv.estimators.base import seed_of
from dxnv.estimators.learners import Learner, memory_estimate
from dxnv.estimators.metrics import all_scores, rarer_code
from dxnv.estimators.projections import survey_memory
from dxnv.formats.read_options import NONE
from dxnv.inference.cross_fitting import FoldModel
from dxnv.inference.scoring import Errors, Hits
from dxnv.numerics.blocks import Labels
from dxnv.numerics.matrices import Array, Matrix, as_dense
from dxnv.numerics.survey import splits
from dxnv.numerics.survey.sampling import Gathered, GatherPass, Sample
from dxnv.numerics.targets import distinct_classes, respelled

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
_MOST_PARALLEL_LABELS = 500
"""With so few, a fit takes little memory and mostly one core, so the folds run side by side."""
_MOST_PROBED = 5000
"""The unlabelled rows that are predicted too, to compare the labelled ones with."""
_LATER_SHARE = 0.25
"""The latest share of dated labels, which a model of the earlier ones is scored on."""


@dataclass(frozen=True, kw_only=True)
class Samples(Gathered):
    """The samples of a dataset, with any `groups` of the labelled one, which also has their codes.

    Where there are many unlabelled rows, `n_unlabelled` is an estimate.
    """

    n_unlabelled: int
    is_map: bool
    groups: Groups | None = None

    @property
    def covers_map(self) -> bool:
        """Whether most cells have labels, whose groups are then pieces of a map, and no plots."""
        return self.is_map and self.n_labelled > self.n_unlabelled

    def grouped(self, groups: Groups | None) -> "Samples":
        labelled = replace(self.labelled, groups=groups.codes if groups else None)
        return replace(self, labelled=labelled, groups=groups)


@dataclass(frozen=True, kw_only=True)
class Scored:
    """Held-out `predictions` for a `sample` of the `gathered` labels, weighted for scores.

    The predictions are values if `classes` is None, else probabilities, (n_rows, n_classes). The
    first unlabelled rows have `other_predictions`, and any `model` predicts the rows outside the
    samples. Of two classes, `rare_code` is the rarer. In a cross-validation, `test_sets` has the
    positions in `sample` that each fold held out.
    """

    gathered: Samples
    sample: Sample
    predictions: Array
    other_predictions: Array
    classes: Array | None
    rare_code: int | None
    model: FoldModel | None
    test_sets: list[Array] | None = None

    def take(self, positions: Array) -> "Scored":
        sample, predictions = self.sample.take(positions), self.predictions[positions]
        return replace(self, sample=sample, predictions=predictions, test_sets=None)

    def outcome(self) -> Errors | Hits:
        """The sums that `all_scores` takes."""
        rows = self.sample
        assert rows.y is not None
        assert rows.weights is not None
        labels = Labels(np.arange(len(rows)), rows.y, rows.weights)
        if self.classes is None:
            return Errors.of(labels, self.predictions)
        return Hits.of(labels, self.classes, self.predictions)

    def scores(self) -> dict[str, float | None]:
        return all_scores(self.outcome(), self.rare_code)


class TooFewLabelsError(UserError):
    """There are too few labelled rows to cross-validate."""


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
    n_unlabelled = len(gathered.unlabelled)
    if n_unlabelled >= min(unlabelled_size, _FEWEST_GATHERED):
        # Rows without data are not counted, and the sample's last key is its share of the others.
        n_unlabelled = round(n_unlabelled / gathered.unlabelled.keys[-1])
    samples = Samples(**vars(gathered), n_unlabelled=n_unlabelled, is_map=is_map(data))
    if is_classifier(learner):
        samples = _respelled(samples, learner.classes_)
    groups = find_groups(
        data,
        samples.labelled,
        n_labelled=gathered.n_labelled,
        n_rows=gathered.n_labelled + n_unlabelled,
        are_classes=is_classifier(learner),
        unlabelled=gathered.unlabelled.X,
    )
    return samples.grouped(groups)


def _respelled(gathered: Samples, known: Any = ()) -> Samples:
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


def predict_sample(learner: Learner, samples: Samples, positions: Array) -> Scored:
    """The learner's own predictions for the labelled rows at these `positions`."""
    classes = learner.classes_ if is_classifier(learner) else None
    predict = learner.predict if classes is None else learner.predict_proba
    sample, others = samples.labelled.take(positions), samples.unlabelled.X[:_MOST_PROBED]
    with silenced():
        predictions = predict(sample.X)
        other_predictions = predict(others) if others.shape[0] else predictions[:0]
    return Scored(
        gathered=samples,
        sample=sample,
        predictions=predictions,
        other_predictions=other_predictions,
        classes=classes,
        rare_code=rarer_code(sample, classes),
        model=as_fold_model(learner, classes),
    )


def check_enough_labels(sample: Sample) -> None:
    if len(sample) < _FEWEST_LABELS:
        raise TooFewLabelsError(
            f"Cross-validation needs {_FEWEST_LABELS} labels or more, and there are {len(sample)}."
        )


def cross_validate(
    learner: Learner, samples: Samples, folds: int | None, squares: Array | None = None
) -> Scored:
    """Predict each labelled row by a refit that lacks its group, or its code in `squares`."""
    samples = _respelled(samples)
    sample, unlabelled = samples.labelled, samples.unlabelled.X
    check_enough_labels(sample)
    assert sample.y is not None
    classes = distinct_classes(sample.y)[0] if is_classifier(learner) else None
    units = sample if squares is None else replace(sample, groups=squares)
    test_sets = splits.folds(units, folds or DEFAULT_FOLDS, stratify=classes is not None)
    row_shape = sample.y.shape[1:] if classes is None else classes.shape
    other_predictions = np.empty((min(unlabelled.shape[0], _MOST_PROBED), *row_shape))
    shares = np.array_split(np.arange(len(other_predictions)), len(test_sets))
    last_model: list[FoldModel] = []

    def predict(training: Array, test: Array) -> Array:
        number = next(at for at, one in enumerate(test_sets) if one is test)
        model = fit_fold(in_memory_clone(learner), sample.take(training), unlabelled, classes)
        if (others := shares[number]).size:
            other_predictions[others] = predict_fold(model, unlabelled[others])
        if number == len(test_sets) - 1:
            last_model.append(model)
        return predict_fold(model, sample.X[test])

    n_threads = 1
    if len(sample) <= _MOST_PARALLEL_LABELS and local_threads() > 1 and not is_hosted():
        n_threads = min(local_threads() + 1, DEFAULT_FOLDS)  # One more, as each waits for the GIL.
    # Threads share the warning filters, which are put back here once all the folds have ended.
    with silenced(), one_blas_thread():
        predictions = splits.out_of_fold(
            test_sets,
            predict,
            row_shape=row_shape,
            progress=lambda n_done: report("Cross-validating", n_done, len(test_sets)),
            n_threads=n_threads,
        )
    return Scored(
        gathered=samples,
        sample=sample,
        predictions=predictions,
        other_predictions=other_predictions,
        classes=classes,
        rare_code=rarer_code(sample, classes),
        model=last_model[0],
        test_sets=test_sets,
    )


def times_of(sample: Sample, feature: int) -> Array:
    return np.asarray(as_dense(sample.X[:, [feature]])[:, 0])


def predict_later(learner: Learner, scored: Scored, time_feature: int) -> Scored | None:
    """The latest of the cross-validated rows, as a refit to the earlier ones predicts them."""
    samples = scored.gathered
    training, test = splits.forward(times_of(samples.labelled, time_feature), _LATER_SHARE)
    if min(len(training), len(test)) < _FEWEST_LABELS:
        return None
    train, later = samples.labelled.take(training), samples.labelled.take(test)
    model = fit_fold(in_memory_clone(learner), train, samples.unlabelled.X, scored.classes)
    return replace(scored.take(test), sample=later, predictions=predict_fold(model, later.X))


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
