"""Prediction-powered inference for a mean over rows that may differ in area.

The estimate is the mean prediction over all rows, plus the mean error over the labelled ones
(Angelopoulos et al., Science 382, 2023). The predictions are cross-fitted (Zrnic and Candès, PNAS
121, 2024), and have the weight that gives the least variance (Angelopoulos, Duchi and Zrnic 2023).
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import stdtrit

from dxnv.numerics.matrices import Array

_IMAGINED_ERRORS = 2
"""Pseudo-counts of errors added to a class share's variance, as in Agresti and Coull (1998)."""
_LIGHT_SKEWNESS = 0.11
"""A mean of more skewness rests on a few rows, and its sample has probably missed larger ones."""
_EXPLAINED_SKEWNESS = 0.05
"""The labels may be this much more skewed than the errors, since the model explains some."""
_TAIL_GROWTH = 80
"""The factor on the squared excess skewness, which covers lognormal and Pareto tails."""
_MOST_TAIL = 6
"""Bounds that term: a sample that is more skewed holds an extreme, and so has a large variance."""
_ROUNDING = 1e-9
"""Areas that differ by a smaller share are equal."""


@dataclass(frozen=True)
class Sums:
    """Sums over some rows. Along its first axis, each has the plain sum and that weighted by area.

    `counts` and `areas` are (2,), and `predictions` and `labels` are (2, n_outputs).
    """

    counts: Array
    areas: Array
    predictions: Array
    labels: Array

    @classmethod
    def of(
        cls, areas: Array, predictions: Array, labels: Array | None, weights: Array | float = 1
    ) -> Self:
        """The sums of rows that each count `weights` times, and have any `labels`."""
        by_row = np.array([np.ones_like(areas), areas]) * weights
        label_sums = np.zeros((2, predictions.shape[1])) if labels is None else by_row @ labels
        return cls(by_row.sum(axis=1), by_row @ areas, by_row @ predictions, label_sums)

    @classmethod
    def zero(cls, n_outputs: int) -> Self:
        return cls.of(np.empty(0), np.empty((0, n_outputs)), None)

    def __add__(self, other: "Sums") -> "Sums":
        return Sums(
            counts=self.counts + other.counts,
            areas=self.areas + other.areas,
            predictions=self.predictions + other.predictions,
            labels=self.labels + other.labels,
        )

    @property
    def n_rows(self) -> int:
        return round(self.counts[0])

    @property
    def area(self) -> float:
        return float(self.counts[1])

    def calibration(self, population: "Sums") -> Array:
        """The factors (2,) on a sample's two sums that give a mean over the `population`'s area.

        Labels that were drawn uniformly over cells need the mean weighted by area. Those drawn
        uniformly over area need the plain mean. The two are mixed so that the sample gives the
        known mean of the areas themselves (Deville and Särndal, JASA 87, 1992).
        """
        plain, weighted = self.areas / self.counts
        by_area = 1.0
        if weighted - plain > _ROUNDING * plain and population.area:
            by_area = (population.areas[1] / population.area - plain) / (weighted - plain)
        return np.asarray(np.clip([1 - by_area, by_area], 0, 1) / self.counts)


@dataclass(frozen=True)
class Audit:
    """A uniform sample of the labelled rows, with predictions by models that never saw them.

    `labels` and `predictions` are (n_rows, n_outputs). `units` numbers from 0 the plots, or else
    the rows, that were drawn independently. The variances of predictions between the folds' models,
    `model_variance`, and the mask of the outputs that `are_shares`, are (n_outputs,).
    """

    labels: Array
    predictions: Array
    areas: Array
    units: Array
    model_variance: Array
    are_shares: Array

    def sums(self, weights: Array | float = 1) -> Sums:
        return Sums.of(self.areas, self.predictions, self.labels, weights)


def prediction_weight(labels: Array, predictions: Array) -> float:
    """The power-tuning weight on `predictions`, from 0 to 1, that minimises the errors' variance.

    Both are (n_labels, n_outputs). A poor model gets a low weight, and so does no harm.
    """
    centred = predictions - predictions.mean(axis=0)
    covariance = ((labels - labels.mean(axis=0)) * centred).sum()
    return float(np.clip(covariance / ((centred**2).sum() or 1.0), 0, 1))


def interval(
    audit: Audit,
    labelled: Sums,
    unlabelled: Sums,
    *,
    level: float,
    are_classes: bool,
    counts_units_once: bool = False,
) -> Array:
    """The estimate of the mean over all rows, and its lower and upper bounds, (3, n_outputs).

    Units that were drawn from a list count by their rows. Those that were found at random places
    are already the likelier the larger they are, which `counts_units_once` allows for.
    """
    sizes = np.bincount(audit.units)
    weights = 1 / sizes[audit.units] if counts_units_once else np.ones(len(audit.units))
    # Outside the audit a row's unit is unknown, so a model may have seen the rest of it.
    are_independent = sizes.max() == 1
    sampled = labelled if are_independent else audit.sums(weights)
    factors = sampled.calibration(unlabelled)
    weights = weights * (factors[0] + factors[1] * audit.areas)
    labels, predictions = (
        _means_by_unit(values, audit.units, weights) for values in (audit.labels, audit.predictions)
    )
    if are_classes:  # All classes get the same weight, so that their shares still sum to 1.
        power = np.array([prediction_weight(labels, predictions)])
    else:
        power = np.array(list(map(prediction_weight, labels.T, predictions.T)))

    mean_error = factors @ (sampled.labels - power * sampled.predictions)
    total = labelled.labels[1] + power * unlabelled.predictions[1] + unlabelled.area * mean_error
    area = labelled.area + unlabelled.area
    below, above = _margins(
        labels,
        labels - power * predictions,
        np.bincount(audit.units, weights) / weights.sum(),
        model_variance=power**2 * audit.model_variance,
        are_shares=audit.are_shares,
        audited_share=len(sizes) / labelled.n_rows if are_independent else 1,
        unlabelled_share=unlabelled.area / area,
        level=level,
    )
    return np.asarray(total / area + np.array([np.zeros_like(below), -below, above]))


def _means_by_unit(values: Array, units: Array, weights: Array) -> Array:
    """The weighted means, (n_units, n_outputs), of the `values` of each unit's rows."""
    totals = np.column_stack([np.bincount(units, weights * column) for column in values.T])
    return np.asarray(totals / np.bincount(units, weights)[:, None])


def _margins(
    labels: Array,
    errors: Array,
    weights: Array,
    *,
    model_variance: Array,
    are_shares: Array,
    audited_share: float,
    unlabelled_share: float,
    level: float,
) -> Array:
    """The confidence interval's margins below and above the estimate, (2, n_outputs).

    `labels` and `errors` are (n_units, n_outputs), and the units' `weights` sum to 1. They are the
    `audited_share` of the units that gave the estimate. `model_variance` allows for the dependence
    between folds: each fold's labels train the models that predict the others.
    """
    n_effective = 1 / np.sum(weights**2) / audited_share
    variance, skewness = _jackknife(errors, weights, audited_share)
    variance += np.minimum(model_variance / n_effective, variance)  # It is a part of that variance.
    variance[are_shares] += _IMAGINED_ERRORS / n_effective**2
    quantile = stdtrit(max(n_effective - 2, 1), (1 + level) / 2)

    # Samples usually under-represent a long tail, so that side is widened (Johnson 1978). A heavy
    # one needs far more, also if it shows only in the labels: no model predicts unseen extremes.
    # Unequal weights are no sign of one.
    sides, equal = np.array([[-1], [1]]), np.full(len(weights), 1 / len(weights))
    of_errors, of_labels = (
        sides * _jackknife(values, equal, audited_share)[1] for values in (errors, labels)
    )
    excess = np.maximum(np.maximum(of_errors, of_labels - _EXPLAINED_SKEWNESS) - _LIGHT_SKEWNESS, 0)
    tails = np.where(are_shares, 0, np.minimum(_TAIL_GROWTH * excess**2, _MOST_TAIL))
    shifts = (np.maximum(sides * skewness, 0) + tails) * (2 * quantile**2 + 1) / 6
    margins = (quantile + shifts) * np.sqrt(variance)
    # Errors in a share this large could all have been missed: at 95%, the rule of three.
    unseen = np.where(are_shares, -np.log(1 - level) / n_effective, 0)
    return np.asarray(np.maximum(margins, unseen) * np.sqrt(unlabelled_share))


def _jackknife(values: Array, weights: Array, audited_share: float) -> tuple[Array, Array]:
    """The variance and the skewness, each (n_outputs,), of the weighted mean of units' `values`."""
    changes = (values - weights @ values) * (weights / (1 - weights))[:, None]
    squares = np.sum(changes**2, axis=0)
    skewness = np.sum(changes**3, axis=0) / np.where(squares > 0, squares, 1) ** 1.5
    return squares * (1 - 1 / len(values)) * audited_share, skewness * np.sqrt(audited_share)
