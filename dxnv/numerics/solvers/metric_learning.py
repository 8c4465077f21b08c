"""Metric learning: a `Warp` under which nearby rows have similar labels.

The average gradient outer product (AGOP) of a fitted model gives a diagonal and a full candidate,
as in recursive feature machines (Radhakrishnan et al., Science 383, 2024). Validation rows choose
among them, and `metric_descent.py` refines the winner.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from dxnv.numerics.kernels.warping import Warp
from dxnv.numerics.matrices import Array
from dxnv.numerics.solvers.gaussian_process import GaussianProcess, fourth_root
from dxnv.numerics.solvers.metric_descent import PATCH_ROWS, LocalKernel, Metric, MetricDescent
from dxnv.numerics.solvers.normal_equations import Examples
from dxnv.numerics.targets import Targets

_MOST_ROWS = 22_000
"""Bounds the labelled rows that a metric is learned and validated on."""
_MOST_VALUES = 2**21
"""Bounds those rows times their columns and outputs, and so their memory."""
_FEWEST_SAMPLED = 2000
"""The floor on that bound, however wide the rows are."""
_AGOP_ROWS = 1000
"""The most training rows, and the most validation rows, of the model that gives the AGOP."""
_AGOP_NU = 1.5
"""The Matérn smoothness of that model: the roughest that is differentiable."""
_LEAST_GAIN = 0.05
"""A candidate must lower the validation error by this share. The descent finds smaller gains."""
_MOST_MIXED_COLUMNS = 128
"""With more columns the metric is diagonal, since a full one has too many entries to learn."""
_MEAN_DIGITS = 6
"""The decimals, in standard deviations, that `_steady_mean` keeps of a column's mean."""


def metric_sample_rows(n_columns: int, n_outputs: int) -> int:
    """The labelled rows to sample, for learning a metric and validating it."""
    return min(max(_MOST_VALUES // (n_columns + n_outputs), _FEWEST_SAMPLED), _MOST_ROWS)


def metric_bytes(n_rows: int, n_columns: int, n_outputs: int) -> int:
    """The memory that learning a metric from `n_rows` rows takes, besides the rows."""
    return 8 * n_rows * (4 * n_columns + 2 * n_outputs) + 8 * 6 * min(n_rows, _AGOP_ROWS) ** 2


@dataclass(frozen=True)
class LearnedMetric:
    """A learned `warp`, whose outputs have a mean variance of 1, and the kernel fitted with it."""

    warp: Warp
    kernel: LocalKernel


@dataclass(frozen=True)
class ColumnForms:
    """Two forms of each column, which a metric blends: its standardised value, and its rank.

    A binary column's two values are 1 apart in both forms. Standardising would inflate a rare one.
    """

    values: Warp
    ranks: Warp

    @classmethod
    def of(cls, X: Array, mean: Array, *, scale: bool) -> Self:
        """The forms for a sample `X`. Without `scale`, both keep the columns' relative sizes."""
        X = np.where(np.isnan(X), mean, X)
        low, high = X.min(axis=0), X.max(axis=0)
        has_two = (np.equal(X, low) | np.equal(X, high)).all(axis=0)
        units = np.where(has_two, high - low, X.std(axis=0))
        varies = units > np.finfo(float).eps * np.abs(mean)
        slopes = varies / np.where(varies, units, 1)

        ranks = Warp.to_ranks(X, mean).standardised(X, np.where(has_two | ~varies, 0.0, 1.0))
        forms = Warp(mean, slopes), replace(ranks, slopes=np.where(has_two, slopes, 0))
        sizes = 1.0 if scale else units / (units.max() or 1.0)
        return cls(*(form.stretched(sizes) for form in forms))

    def warp(self, metric: Metric) -> Warp:
        """The `Warp` of raw rows that applies `metric` to these two forms."""
        ranks = self.ranks.stretched((1 - metric.shares) * metric.scales)
        slopes = ranks.slopes + self.values.slopes * metric.shares * metric.scales
        return replace(ranks, slopes=slopes, mixing=metric.mixing)


def _steady_mean(mean: Array, X: Array) -> Array:
    """The columns' `mean`, without the last digits, which depend on the order of summation.

    Learning magnifies any change, and must give one result for all chunks. `X` is a sample.
    """
    known = np.ma.masked_invalid(X.astype(np.float64))
    low = known.min(axis=0).filled(0)
    unit = known.std(axis=0).filled(0)
    steps = np.round((mean - low) / np.where(unit > 0, unit, 1), _MEAN_DIGITS)
    return low + steps * unit


def learn_metric(
    training: Examples, validation: Examples, mean: Array, *, scale: bool, local: bool
) -> LearnedMetric:
    """Learn a metric from dense examples. NaN counts as its column's `mean`.

    With `local`, it is tuned for models of one neighbourhood, and otherwise for a global model.
    """
    forms = ColumnForms.of(training.X, _steady_mean(mean, training.X), scale=scale)
    descent = MetricDescent(
        values=forms.values(training.X).astype(np.float32),
        ranks=forms.ranks(training.X).astype(np.float32),
        targets=with_unit_weights(training.targets),
        start=_best_candidate(forms, training, validation),
        local=local,
    )
    metric, kernel = descent.run()
    warp = forms.warp(metric)
    variance = warp(training.X[:_FEWEST_SAMPLED]).var(axis=0).mean()
    return LearnedMetric(warp.stretched(1 / np.sqrt(variance or 1.0)), kernel)


def learn_kernel(points: Array, targets: Targets) -> LocalKernel:
    """Fit only the kernel for local models, on fixed `points` of (n_rows, n_columns)."""
    unchanged = _plain_metric(points.shape[1], mixes=False)
    descent = MetricDescent(points, points, with_unit_weights(targets), start=unchanged)
    return descent.run(moves_metric=False)[1]


def with_unit_weights(targets: Targets) -> Targets:
    """`targets` with weights that average 1, as a `LocalKernel`'s noise assumes."""
    return replace(targets, weights=targets.weights / targets.weights.mean())


def _plain_metric(n_columns: int, *, mixes: bool) -> Metric:
    mixing = np.eye(n_columns) if mixes else None
    return Metric(np.full(n_columns, 0.5), np.ones(n_columns), mixing)


def _best_candidate(forms: ColumnForms, training: Examples, validation: Examples) -> Metric:
    """The starting metric: the identity, unless an AGOP metric validates clearly better."""
    training, validation = training.take(slice(_AGOP_ROWS)), validation.take(slice(_AGOP_ROWS))
    n_columns = training.X.shape[1]
    plain = _plain_metric(n_columns, mixes=n_columns <= _MOST_MIXED_COLUMNS)
    plain_error, products = _validated(forms.warp(plain), training, validation)
    scales = (products.diagonal() + 1e-8) ** 0.25
    if plain.mixing is None:
        candidates = [replace(plain, scales=scales)]
    else:
        candidates = [
            replace(plain, mixing=one) for one in (np.diag(scales), fourth_root(products))
        ]
    errors = [_validated(forms.warp(one), training, validation)[0] for one in candidates]
    is_better = min(errors) < (1 - _LEAST_GAIN) * plain_error
    return candidates[int(np.argmin(errors))] if is_better else plain


def _validated(warp: Warp, training: Examples, validation: Examples) -> tuple[float, Array]:
    """The validation error of a Gaussian process on `warp`, and its gradient outer product."""
    few = training.take(slice(PATCH_ROWS))
    hyperparameters = GaussianProcess.on(warp(few.X), few.targets, _AGOP_NU).fit_hyperparameters()
    process = GaussianProcess.on(warp(training.X), training.targets, _AGOP_NU)
    outputs = process.posterior_mean(hyperparameters, warp(validation.X))
    squares = ((outputs - validation.targets.values) ** 2).sum(axis=1)
    return squares @ validation.targets.weights, process.gradient_outer_product(hyperparameters)
