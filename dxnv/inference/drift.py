"""The error that a regressor gains after the date of its last label, measured forward in time.

Refitting the model at many cuts would multiply the cost of a fit. A Gaussian process stands in for
it, since one Cholesky factor of rows in time order gives the forecasts from every cut at once.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.linalg import cholesky, solve_triangular
from scipy.special import ndtri, stdtrit

from dxnv.numerics.kernels.bases import Landmarks
from dxnv.numerics.kernels.kernels import Kernel
from dxnv.numerics.matrices import Array, Matrix, as_dense
from dxnv.numerics.randomness import row_keys
from dxnv.numerics.solvers.gaussian_process import GaussianProcess
from dxnv.numerics.survey.scaling import ColumnStats, Scaling
from dxnv.numerics.survey.splits import forward
from dxnv.numerics.targets import Targets

FEWEST_DATED_ROWS = 20
"""Fewer labels cannot be cut into a past and a future."""
_MOST_ROWS = 600
"""The labelled rows of the stand-in. Its forecasts cost their cube."""
_MOST_TUNING_ROWS = 250
"""The rows that its length scales are fitted to."""
_MOST_COLUMNS = 200
"""Of more columns, it keeps the date and those that follow the targets most closely."""
_LATER_SHARES = np.linspace(0.6, 0.05, 12)
"""For each cut, the share of the labels that come after it."""
_HORIZON_EDGES = np.array([0, 0.03, 0.08, 0.18, 0.35, 1])
"""Forecasts are pooled between these times since their cut, as shares of the labels' span."""
_MOST_QUICKENING = 2.5
"""Bounds the factor by which recent forecasts raise the variance, since they are few."""
_TAIL_RANK = 0.95
"""Student's t is matched at this quantile, which is the end of a 90% interval."""
_FEWEST_STRETCHES = 3
"""With fewer degrees of freedom, Student's t has no variance."""
_MOST_HORIZONS = 1e6
"""Keeps the variance finite for a wild date. It is a multiple of the longest measured horizon."""
_N_PROBES = 32
"""The rows on which a model's predictions are followed into the future."""
_REVERSION_SHARE = 0.3
"""The part of that shift that counts. An interval is about 2 deviations, and has some to spare."""
_SMOOTHNESS = 0.5
"""The stand-in's Matérn smoothness. A rough one does not extend a trend that the model may not."""


@dataclass(frozen=True)
class Drift:
    """The variance that is added to standardised targets' errors after the `last` label's date.

    The date is in `column`. The variance is linear between the `added` values, (n_horizons,
    n_targets), at `horizons` after the last date. Beyond those it grows as a power of the horizon:
    `growth`, (n_targets,), is 1 for a random walk, and 2 for a trend.
    """

    column: int
    last: float
    horizons: Array
    added: Array
    growth: Array

    @classmethod
    def of(
        cls, X: Array, values: Array, groups: Array | None, *, column: int, last: float
    ) -> Self | None:
        """The drift of labelled rows in random order, or None if they all have one date.

        It is the mean squared error of forecasts of the standardised targets `values`, less that of
        predictions from as many rows of any date, in other `groups`.
        """
        X, values = X[:_MOST_ROWS], values[:_MOST_ROWS]
        times = X[:, column].astype(float)
        if not np.ptp(times):
            return None
        covariance = _covariance(X, values, column)
        order = np.argsort(times, kind="stable")
        counts = np.unique([len(forward(times, share).training) for share in _LATER_SHARES])
        times = times[order]
        forecast = _further_errors(covariance, values, order, counts)
        order = np.arange(len(X))
        if groups is not None:
            order = np.argsort(row_keys(groups[:_MOST_ROWS], seed=0), kind="stable")
        usual = _further_errors(covariance, values, order, counts)

        delays = np.concatenate([times[count:] - times[count - 1] for count in counts])
        excesses = np.vstack(
            [later - shuffled.mean(axis=0) for later, shuffled in zip(forecast, usual, strict=True)]
        )
        pools = np.digitize(delays / np.ptp(times), _HORIZON_EDGES[1:-1])
        numbers, pools = np.unique(pools, return_inverse=True)
        horizons = np.bincount(pools, delays) / np.bincount(pools)
        added = np.array([_pooled(excesses, pools, pool) for pool in range(len(numbers))])
        added = np.maximum.accumulate(added.clip(min=0))
        # Long horizons are seen only from early cuts, but drift may have quickened since.
        is_recent = np.repeat(counts >= np.median(counts), len(times) - counts)
        expected = added[pools[is_recent]].mean(axis=0)
        quickening = excesses[is_recent].mean(axis=0) / np.where(expected > 0, expected, 1)
        added *= quickening.clip(1, _MOST_QUICKENING)
        growth = _growth(horizons, added)
        # The past holds few separate stretches of a long horizon, so its errors follow Student's t.
        n_stretches = np.maximum(np.ptp(times) / horizons, _FEWEST_STRETCHES)
        added *= (stdtrit(n_stretches, _TAIL_RANK) / ndtri(_TAIL_RANK))[:, None] ** 2
        return cls(column, last, horizons, added, growth)

    def with_reversion(self, model: Callable[[Array], Array], X: Array) -> Self:
        """The drift of a `model` whose predictions move after the last date, as kernels' do.

        They return towards the mean, further than the stand-in's. `model` gives standardised
        predictions, and `X` has labelled rows.
        """
        probes = np.repeat(X[None, :_N_PROBES], 1 + len(self.horizons), axis=0).astype(float)
        probes[..., self.column] = self.last + np.r_[0, self.horizons][:, None]
        means = model(np.vstack(list(probes))).reshape(*probes.shape[:2], -1).mean(axis=1)
        shifts = np.maximum.accumulate(np.abs(means[1:] - means[0]))
        return replace(self, added=(np.sqrt(self.added) + _REVERSION_SHARE * shifts) ** 2)

    def variances(self, X: Matrix, raw: Matrix) -> Array | None:
        """The added variances, (n_rows, n_targets), or None if no row is after the last label.

        `X` says which dates are missing. The `raw` rows have distant dates uncompressed.
        """
        known, times = (as_dense(rows[:, [self.column]])[:, 0] for rows in (X, raw))
        delays = np.where(np.isnan(known), 0, times.astype(float) - self.last)
        delays = delays.clip(0, _MOST_HORIZONS * self.horizons[-1])
        if not delays.any():
            return None
        knots = np.r_[0, self.horizons]
        within = np.column_stack([np.interp(delays, knots, np.r_[0, one]) for one in self.added.T])
        return within * np.maximum(delays / knots[-1], 1)[:, None] ** self.growth


def _pooled(excesses: Array, pools: Array, pool: int) -> Array:
    """One pool's mean excess. Drift only grows, so any part that later pools lack is noise."""
    return np.minimum(excesses[pools == pool].mean(axis=0), excesses[pools >= pool].mean(axis=0))


def _growth(horizons: Array, added: Array) -> Array:
    """The power of the horizon by which the last two `added` variances differ, from 1 to 2."""
    if len(horizons) < 2:
        return np.full(added.shape[1], 2.0)
    rise = np.log((added[-1] + 1e-12) / (added[-2] + 1e-12))
    return np.clip(rise / np.log(horizons[-1] / horizons[-2]), 1, 2)


def _covariance(X: Array, values: Array, column: int) -> Array:
    """The labels' covariance, (n_rows, n_rows), with a length scale fitted for each column."""
    points = ColumnStats.of(X).scaling(centre=True, scale=True).apply(X).astype(float)
    relevances = np.abs(points.T @ values).max(axis=1).round(6)
    relevances[column] = np.inf
    points = points[:, np.sort(np.argsort(-relevances, kind="stable")[:_MOST_COLUMNS])]
    tuning = Targets(values, np.ones(len(values))).take(slice(_MOST_TUNING_ROWS))
    process = GaussianProcess.on(points[:_MOST_TUNING_ROWS], tuning, _SMOOTHNESS)
    fit = process.fit_hyperparameters(each_column=True)
    kernel = Kernel("matern", 1.0, nu=_SMOOTHNESS)
    basis = Landmarks(Scaling.identity(points.shape[1]), kernel, points * fit.inverse_length_scales)
    return basis.gram() + 1 + fit.noise * np.eye(len(points))


def _further_errors(covariance: Array, values: Array, order: Array, counts: Array) -> list[Array]:
    """For each of `counts`, the squared errors given only that many rows, at the rest in `order`.

    Each row's squared leave-one-out error is taken off, and most of its label's noise with it.
    """
    factor = cholesky(covariance[np.ix_(order, order)], lower=True)
    inverse = solve_triangular(factor, np.eye(len(factor)), lower=True)
    innovations = inverse @ values[order]
    left_out = inverse.T @ innovations / (inverse**2).sum(axis=0)[:, None]
    return [(factor[at:, at:] @ innovations[at:]) ** 2 - left_out[at:] ** 2 for at in counts]
