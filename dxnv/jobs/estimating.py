"""`dxnv.estimate`: a population's mean or class shares, by prediction-powered inference."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from sklearn.base import is_classifier

from dxnv._display import Shown
from dxnv._messages import readable, warn
from dxnv.data.dataset import Dataset
from dxnv.engine.blas import one_blas_thread
from dxnv.engine.mapping import warn_of_imputed
from dxnv.engine.progress import report
from dxnv.estimators.base import seed_of
from dxnv.estimators.fitted import check_refittable, features_of, learner_of
from dxnv.estimators.learners import Learner
from dxnv.estimators.validation import checked_column
from dxnv.formats.read_options import NONE
from dxnv.inference.block_prediction import check_level
from dxnv.inference.cross_fitting import CrossFitted, Summed, SumPass
from dxnv.inference.prediction_powered import Audit, interval
from dxnv.inference.predictors import router_of
from dxnv.inference.sampling_checks import MOST_OTHERS, Probe
from dxnv.jobs.arguments import as_rows, as_source, loaded, opened
from dxnv.jobs.cross_validation import (
    as_fold_model,
    cross_validation_memory,
    fit_fold,
    gather_rows,
    in_memory_clone,
)
from dxnv.jobs.sample_design import RowAreas, Units, places_of, refuse_drawn_polygons
from dxnv.jobs.seen_rows import with_fitted_groups
from dxnv.numerics.matrices import Array
from dxnv.numerics.randomness import fingerprints
from dxnv.numerics.spellings import class_names
from dxnv.numerics.survey.sampling import Gathered, Sample
from dxnv.numerics.survey.splits import random_folds
from dxnv.numerics.targets import class_codes, distinct_classes

_N_FOLDS = 5
_MOST_FITTED_LABELS = 10_000
"""The most labels that a fold's model is fitted to, since all folds' models go to the workers."""
_MOST_SEEN_SHARE = 0.02
"""A model counts as independent of the sample if at most this share of it was training data."""
_COPY_NOVELTY = 0.01
"""A row of lower novelty counts as a training row, whose values a file may have rounded."""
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
        The interval's assumption, and how the labels and the rows were weighed.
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


def estimate(
    model: Any, X: Any, y: Any = None, level: float = 0.95, *, groups: Any = None
) -> Estimate:
    """The mean of `y` over all rows, or each class's share, by prediction-powered inference.

    It is the mean prediction, corrected by the mean error at the labelled rows. The better the
    model, the narrower the interval; a poor model gets little weight. **The labelled rows must be a
    random sample of `X`**, drawn one by one or in groups such as plots. A sample that is plainly
    biased is refused, as rows from `suggest` are. A map's cells count by their area. It reads `X`
    twice.

    Parameters
    ----------
    model : a fitted model, or the path of a saved one
        Clones of it are cross-fitted on five folds, so it may have been trained on these labels. If
        it was trained on other rows, the model itself is used when its error is lower.
    X : a `Dataset`, a path, or rows of any kind that `model` takes
        The mean is over the rows that have data, and over any second set that a `Dataset` has.
    y : array-like of shape (n_rows,) or (n_rows, n_targets)
        With unlabelled rows marked as for `fit`; a `Dataset` has its own. 20 labels are needed,
        or 15 groups if they are related.
    level : float, default=0.95
        The confidence level of the interval.
    groups : array-like of shape (n_rows,), a column of a `Dataset`, or "none", optional
        The units that were drawn at random. By default they are found as in `fit`.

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
    origin = source.origin if isinstance(source, Dataset) else source
    knows_units = groups is not None or bool(origin and origin.options.groups)
    name = groups if isinstance(groups, str) else None
    with opened(source, model, needs_labels=True, groups=None if name == NONE else name) as data:
        if name == NONE:
            data = data.grouped(NONE)
        elif groups is not None and not name:
            data = data.grouped(checked_column(groups, "groups"))
        return _estimate(learner, features_of(model, data), level, knows_units)


def _estimate(learner: Learner, data: Dataset, level: float, knows_units: bool) -> Estimate:
    rows = data.rows(learner.fitted_.label_format)
    areas = RowAreas.of(data)
    gathered = with_fitted_groups(learner.fitted_, data, gather_rows(learner, data))  # pass 1
    if not len(gathered.unlabelled):  # Nothing was drawn, so groups do not matter.
        gathered = gathered.grouped(None)
    elif not knows_units:
        refuse_drawn_polygons(data, gathered.labelled)
    sample = gathered.labelled
    units = Units.of(sample, data)
    units.refuse_too_few()
    assert sample.y is not None
    classes = _all_classes(learner, sample.y)
    labels = sample.y.reshape(len(sample), -1) if classes is None else sample.y[:, None] == classes
    if classes is None and len(gathered.unlabelled):
        units.refuse_one_value(labels)
    shape = replace(rows.shape, n_classes=0 if classes is None else len(classes))
    n_fitted = min(len(sample), _MOST_FITTED_LABELS)
    rows.check_memory(cross_validation_memory(learner, replace(shape, n_labelled=n_fitted)))

    # Use the cross-fitted models, or the given one if it is independent and has less error.
    fold_keys = sample.numbers[units.leaders[units.codes]]  # A unit's rows share a fold.
    cross_fitted = _cross_fitted(learner, gathered, fold_keys, classes, rows.tile_type)
    candidates = [cross_fitted]
    if _is_independent(learner, sample):
        candidates.append(replace(cross_fitted, models=[as_fold_model(learner, classes)]))
    with one_blas_thread():
        trials = [(one, one(sample.X, fold_keys)) for one in candidates]
    cross_fitted, predictions = min(trials, key=lambda trial: (labels - trial[1]).var(axis=0).sum())

    summed = rows.reduce(SumPass(cross_fitted, classes, areas), "Summing predictions")  # pass 2
    warn_of_imputed(
        summed.n_missing, " and ".join(one.name for one in (data, data.unlabelled) if one)
    )
    n_labels = summed.labelled.n_rows
    n_rows = n_labels + summed.unlabelled.n_rows

    others = _drawn_alike(gathered.unlabelled, areas, summed)
    with one_blas_thread():
        units.refuse_bias(
            Probe(sample.X, predictions, places_of(data, sample.numbers)),
            Probe(
                others.X, cross_fitted(others.X, others.numbers), places_of(data, others.numbers)
            ),
            labelled_share=n_labels / n_rows,
        )
        audit = Audit(
            labels=labels,
            predictions=predictions,
            areas=areas(sample.numbers),
            units=units.codes,
            model_variance=cross_fitted.variance(others.X),
            are_shares=np.asarray(np.isin(labels, (0, 1)).all(axis=0)),
        )
    bounds = _bounds(audit, summed, units, level, are_classes=classes is not None)
    is_single = classes is None and sample.y.ndim == 1
    mean, lower, upper = bounds[:, 0].tolist() if is_single else bounds
    return Estimate(
        estimate=mean,
        lower=lower,
        upper=upper,
        level=level,
        classes=classes,
        n_rows=n_rows,
        n_labels=n_labels,
        notes=_notes(summed, units, areas, n_unanswered=len(data.skipped)),
    )


def _drawn_alike(unlabelled: Sample, areas: RowAreas, summed: Summed) -> Sample:
    """Unlabelled rows that are drawn as the labels were: uniformly over cells, or over area."""
    if areas.maps and len(unlabelled):
        plain, by_area = summed.labelled.calibration(summed.unlabelled)
        chances = 1 / (plain / areas(unlabelled.numbers) + by_area)
        is_kept = np.random.default_rng(0).random(len(chances)) * chances.max() < chances
        unlabelled = unlabelled.take(np.flatnonzero(is_kept))
    return unlabelled.take(slice(MOST_OTHERS))


def _bounds(audit: Audit, summed: Summed, units: Units, level: float, are_classes: bool) -> Array:
    """The estimate and its lower and upper bounds, (3, n_outputs), within the labels' limits."""
    if not summed.unlabelled.n_rows:
        return np.tile(summed.labelled.labels[1] / summed.labelled.area, (3, 1))
    of_labels = partial(
        interval, audit, summed.labelled, summed.unlabelled, level=level, are_classes=are_classes
    )
    bounds = of_labels(counts_units_once=units.are_plots)
    if units.are_groups:
        # Nothing shows whether large groups were likelier to be drawn, so both ways are covered.
        other = of_labels(counts_units_once=not units.are_plots)
        bounds[1:] = np.minimum(bounds[1], other[1]), np.maximum(bounds[2], other[2])
    lowest = np.where(audit.labels.min(axis=0) >= 0, 0, -np.inf)
    highest = np.where(audit.labels.max(axis=0) <= 0, 0, np.inf)
    bounds = bounds.clip(lowest, np.where(audit.are_shares, 1, highest))
    if are_classes:
        bounds[0] = (bounds[0] / bounds[0].sum()).clip(bounds[1], bounds[2])
    return bounds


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
    learner: Learner, gathered: Gathered, fold_keys: Array, classes: Array | None, dtype: Any
) -> CrossFitted:
    """Cross-fitting: for each fold, a clone of the learner fitted to the other folds' labels."""
    seed = seed_of(learner) + 1  # `gather_rows` used the seed itself.
    folds = random_folds(fold_keys, _N_FOLDS, seed)
    models = []
    for fold in range(_N_FOLDS):
        report("Fitting the folds", fold, _N_FOLDS)
        train = gathered.labelled.take(np.flatnonzero(folds != fold)[:_MOST_FITTED_LABELS])
        models.append(fit_fold(in_memory_clone(learner), train, gathered.unlabelled.X, classes))
    report("Fitting the folds", _N_FOLDS, _N_FOLDS)
    assert gathered.labelled.y is not None
    n_outputs = gathered.labelled.y[0].size if classes is None else len(classes)
    return CrossFitted(models, n_outputs, seed=seed, dtype=dtype)


def _notes(summed: Summed, units: Units, areas: RowAreas, *, n_unanswered: int) -> list[str]:
    """What an estimate assumes, and how it weighs. It warns of those notes that may surprise."""
    notes, surprises = [_ASSUMPTION], []
    if units.are_groups:
        notes.append(f"The labels are taken as a sample of {len(units):,} {units.noun}.")
    if areas.maps:
        notes.append("Cells count by their area, so a total is in cells of the average area.")
    if not summed.unlabelled.n_rows:
        surprises.append(
            "Every row has a label, so this is just the labels' own mean, and is exact. For the "
            "mean of a larger set, give its unlabelled rows too."
        )
    if n_unanswered:
        surprises.append(
            f"Rows of the sample without an answer: {n_unanswered:,}. The interval assumes that "
            "they are like those with one."
        )
    if summed.n_unknown:
        surprises.append(
            f"{summed.n_unknown:,} labels are of classes too rare to be in the sample that was "
            "fitted, and those have no share."
        )
    for surprise in surprises:
        warn(surprise)
    return notes + surprises
