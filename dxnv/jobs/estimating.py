"""`dxnv.estimate`: a population's mean or class shares, by prediction-powered inference."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.base import is_classifier

from dxnv._display import Shown
from dxnv._messages import UserError, readable, warn
from dxnv.data.dataset import Dataset
from dxnv.engine.blas import one_blas_thread
from dxnv.engine.mapping import warn_of_imputed
from dxnv.engine.progress import report
from dxnv.estimators.base import seed_of
from dxnv.estimators.fitted import check_refittable, features_of, learner_of
from dxnv.estimators.learners import Learner
from dxnv.inference.block_prediction import check_level
from dxnv.inference.cross_fitting import CrossFitted, SumPass, Sums
from dxnv.inference.prediction_powered import margins, prediction_weight, sampling_faults
from dxnv.inference.predictors import router_of
from dxnv.jobs.arguments import as_rows, as_source, loaded, opened
from dxnv.jobs.cross_validation import (
    as_fold_model,
    cross_validation_memory,
    fit_fold,
    gather_rows,
    in_memory_clone,
)
from dxnv.jobs.label_layout import spatial_faults
from dxnv.numerics.matrices import Array
from dxnv.numerics.randomness import fingerprints
from dxnv.numerics.survey.sampling import Gathered, Sample
from dxnv.numerics.survey.splits import random_folds
from dxnv.numerics.targets import class_codes, class_names, distinct_classes

_N_FOLDS = 5
_FEWEST_LABELS = 20
"""With fewer labels, the mean error is too far from normal for the interval to hold its level."""
_MOST_FITTED_LABELS = 10_000
"""The most labels that a fold's model is fitted to, since all folds' models go to the workers."""
_MOST_SEEN_SHARE = 0.02
"""A model counts as independent of the sample if at most this share of it was training data."""
_COPY_NOVELTY = 0.01
"""A row of lower novelty counts as a training row, whose values a file may have rounded."""
_PROBED_ROWS = 1000
"""Unlabelled rows used to measure the folds' disagreement, and to test for biased sampling."""
_ASSUMPTION = "The interval holds only if the labelled rows were drawn at random from all the rows."


@dataclass(frozen=True, repr=False)
class Estimate(Shown):
    """An estimated mean, with its confidence interval. Multiply by `n_rows` for the total.

    Attributes
    ----------
    estimate, lower, upper : float or ndarray
        Floats for one target. Otherwise a mean for each target, or a share for each of `classes`.
    level : float
        The confidence level.
    classes : ndarray or None
        The sorted classes of the model and of the labels. None for a regressor.
    n_rows, n_labels : int
        The rows that the mean is over, and the labelled ones among them.
    notes : list of str
        The interval's assumption, and any warnings about it.
    """

    estimate: Any
    lower: Any
    upper: Any
    level: float
    classes: Array | None
    n_rows: int
    n_labels: int
    notes: list[str]

    def record(self) -> dict[str, Any]:
        """The estimate as JSON values. Shares are keyed by class."""

        def bounds(factor: int) -> dict[str, Any]:
            values = {"estimate": self.estimate, "lower": self.lower, "upper": self.upper}
            lists = {key: np.multiply(value, factor).tolist() for key, value in values.items()}
            if self.classes is None:
                return lists
            names = [str(name) for name in class_names(self.classes)]
            return {key: dict(zip(names, shares, strict=True)) for key, shares in lists.items()}

        facts = {"level": self.level, "rows": self.n_rows, "labels": self.n_labels}
        return {**bounds(1), **facts, "total": bounds(self.n_rows), "notes": self.notes}

    def facts(self) -> dict[str, Any]:
        facts = self.record()
        facts |= {"estimate": _with_intervals(facts), "total": _with_intervals(facts["total"])}
        return {key: value for key, value in facts.items() if key not in ("lower", "upper")}


def _with_intervals(bounds: Mapping[str, Any]) -> str | dict[str, str]:
    """An `estimate` between its `lower` and `upper` bounds, as text; or one for each class."""
    keys = "estimate", "lower", "upper"
    if isinstance(bounds["estimate"], Mapping):
        return {
            name: str(_with_intervals({key: bounds[key][name] for key in keys}))
            for name in bounds["estimate"]
        }
    return "{} (from {} to {})".format(*(readable(bounds[key]) for key in keys))


def estimate(model: Any, X: Any, y: Any = None, level: float = 0.95) -> Estimate:
    """The mean of `y` over all rows, or each class's share, by prediction-powered inference.

    It is the mean prediction, corrected by the mean error at the labelled rows. The better the
    model, the narrower the interval; a poor model gets little weight. **The labelled rows must be a
    random sample of `X`**, and rows from `suggest` are not one. It warns if the sample is clearly
    biased. It reads `X` twice.

    Parameters
    ----------
    model : a fitted model, or the path of a saved one
        Clones of it are cross-fitted on five folds, so it may have been trained on these labels. If
        it was trained on other rows, the model itself is used when its error is lower.
    X : a `Dataset`, a path, or rows of any kind that `model` takes
        The mean is over the rows that have data, and over any second set that a `Dataset` has.
    y : array-like of shape (n_rows,) or (n_rows, n_targets)
        With unlabelled rows marked as for `fit`; a `Dataset` has its own. 20 labels are needed.
    level : float, default=0.95
        The confidence level of the interval.

    Returns
    -------
    result
        With the attributes `estimate`, `lower` and `upper`: floats for one target, and otherwise
        arrays by target or in the order of its `classes`. It has `n_rows` and `notes` too.

    Examples
    --------
    >>> import numpy as np
    >>> import dxnv
    >>> X = np.random.default_rng(0).normal(size=(2000, 2))
    >>> truth = 5 + np.sin(X[:, 0]) + X[:, 1] / 10
    >>> y = np.where(np.arange(2000) < 60, truth, np.nan)
    >>> result = dxnv.estimate(dxnv.NystromRegressor(random_state=0).fit(X, y), X, y)
    >>> bool(result.lower < truth.mean() < result.upper < result.lower + 0.1)
    True
    """
    level, model = check_level(level), loaded(model)
    check_refittable(model)
    learner = learner_of(model)
    source = as_source(X) if y is None else as_rows(X, y, model)
    with opened(source, model, needs_labels=True) as data:
        return _estimate(learner, features_of(model, data), level)


def _estimate(learner: Learner, data: Dataset, level: float) -> Estimate:
    rows = data.rows(learner.fitted_.label_format)
    name = " and ".join(one.name for one in (data, data.unlabelled) if one)
    gathered = gather_rows(learner, data)  # pass 1
    sample, others = gathered.labelled, gathered.unlabelled.take(slice(_PROBED_ROWS))
    if gathered.n_labelled < _FEWEST_LABELS:
        raise UserError(
            f"An estimate needs {_FEWEST_LABELS} labels or more, of rows drawn at random, and "
            f"there are {gathered.n_labelled}. `dxnv suggest DATA --goal random` draws some."
        )
    assert sample.y is not None
    classes = _all_classes(learner, sample.y)
    labels = sample.y.reshape(len(sample), -1) if classes is None else sample.y[:, None] == classes
    shape = replace(rows.shape, n_classes=0 if classes is None else len(classes))
    n_fitted = min(len(sample), _MOST_FITTED_LABELS)
    rows.check_memory(cross_validation_memory(learner, replace(shape, n_labelled=n_fitted)))

    # Use the cross-fitted models, or the given one if it is independent and has less error.
    cross_fitted = _cross_fitted(learner, gathered, classes, labels.shape[1], rows.tile_type)
    candidates = [cross_fitted]
    if _is_independent(learner, sample):
        candidates.append(replace(cross_fitted, models=[as_fold_model(learner, classes)]))
    with one_blas_thread():
        trials = [(one, one(sample.X, sample.numbers)) for one in candidates]
    cross_fitted, predictions = min(trials, key=lambda trial: (labels - trial[1]).var(axis=0).sum())

    sums = rows.reduce(SumPass(cross_fitted, classes), "Summing predictions")  # pass 2
    warn_of_imputed(sums.n_missing, name)

    with one_blas_thread():
        other_predictions = cross_fitted(others.X, others.numbers)
        faults = sampling_faults(sample.X, others.X, predictions, other_predictions)
        model_variance = cross_fitted.variance(others.X)
    # All classes get the same weight, so that their shares still sum to 1.
    weights: Any = prediction_weight(labels, predictions)
    if classes is None:
        pairs = zip(labels.T, predictions.T, strict=True)
        weights = np.array([prediction_weight(*pair) for pair in pairs])
    mean_error = (sums.labels - weights * sums.predictions) / sums.n_labelled
    centre = weights * sums.all_predictions / sums.n_rows + mean_error
    below, above = margins(
        labels - weights * predictions,
        weights**2 * model_variance,
        n_labelled=sums.n_labelled,
        n_rows=sums.n_rows,
        level=level,
        are_shares=classes is not None,
    )

    bounds = np.array([centre, centre - below, centre + above])
    if classes is not None:
        bounds = bounds.clip(0, 1)
        bounds[0] = (bounds[0] / bounds[0].sum()).clip(bounds[1], bounds[2])
    doubts = _doubts(faults + spatial_faults(data.labelled_sets, gathered), sums)
    for doubt in doubts:
        warn(doubt)
    is_single = classes is None and sample.y.ndim == 1
    mean, lower, upper = bounds[:, 0].tolist() if is_single else bounds
    return Estimate(
        estimate=mean,
        lower=lower,
        upper=upper,
        level=level,
        classes=classes,
        n_rows=sums.n_rows,
        n_labels=sums.n_labelled,
        notes=[_ASSUMPTION, *doubts],
    )


def _all_classes(learner: Learner, y: Array) -> Array | None:
    """The classes of a classifier and of the labels `y`, sorted. A regressor has none."""
    if not is_classifier(learner):
        return None
    found = distinct_classes(y)[0]
    return np.union1d(learner.classes_, found[class_codes(learner.classes_, found) < 0])


def _is_independent(learner: Learner, sample: Sample) -> bool:
    """Whether the fitted learner can be used unchanged, since it was not trained on `sample`."""
    assert sample.y is not None
    fitted = learner.fitted_
    is_alike = is_classifier(learner) or sample.y[0].size == fitted.predictor.expansion.n_outputs
    # With hashes of only some training rows, an overlap with a small sample could go unseen.
    knows_its_rows = len(fitted.fingerprints) == fitted.n_labelled
    if not (is_alike and knows_its_rows and fitted.novelty) or router_of(fitted.predictor):
        return False
    is_seen = np.isin(fingerprints(sample.X), fitted.fingerprints)
    is_seen |= fitted.novelty(sample.X) < _COPY_NOVELTY
    return bool(is_seen.mean() <= _MOST_SEEN_SHARE)


def _cross_fitted(
    learner: Learner, gathered: Gathered, classes: Array | None, n_outputs: int, dtype: Any
) -> CrossFitted:
    """Cross-fitting: for each fold, a clone of the learner fitted to the other folds' labels."""
    seed = seed_of(learner) + 1  # `gather_rows` used the seed itself.
    folds = random_folds(gathered.labelled.numbers, _N_FOLDS, seed)
    models = []
    for fold in range(_N_FOLDS):
        report("Fitting the folds", fold, _N_FOLDS)
        train = gathered.labelled.take(np.flatnonzero(folds != fold)[:_MOST_FITTED_LABELS])
        models.append(fit_fold(in_memory_clone(learner), train, gathered.unlabelled.X, classes))
    report("Fitting the folds", _N_FOLDS, _N_FOLDS)
    return CrossFitted(models, n_outputs, seed=seed, dtype=dtype)


def _doubts(faults: list[str], sums: Sums) -> list[str]:
    """Warnings about an estimate: biased sampling, no unlabelled rows, or classes left out."""
    doubts = []
    if faults:
        doubts.append(
            f"The labelled rows are plainly no random sample: {'; and '.join(faults)}. The "
            "estimate may then be biased, and its interval wrong. Use only labels of rows drawn at "
            "random, as by `dxnv suggest DATA --goal random`."
        )
    if sums.n_labelled == sums.n_rows:
        doubts.append(
            "Every row has a label, so this is just the labels' own mean, and is exact. For the "
            "mean of a larger set, give its unlabelled rows too."
        )
    if sums.n_unknown:
        doubts.append(
            f"{sums.n_unknown:,} labels are of classes too rare to be in the sample that was "
            "fitted, and those have no share."
        )
    return doubts
