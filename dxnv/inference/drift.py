"""The error that a regressor gains after the date of its last label, measured forward in time.

Refitting the model at many cuts would multiply the cost of a fit. A Gaussian process stands in for
it, since one Cholesky factor of rows in time order gives the forecasts from every cut at once.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse
from scipy.linalg import cholesky, solve_triangular

from dxnv.numerics.kernels.bases import Landmarks
from dxnv.numerics.kernels.kernels import Kernel
from dxnv.numerics.matrices import Array, Matrix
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
        forecast = _squared_errors(covariance[np.ix_(order, order)], values[order], counts)
        if groups is not None:
            order = np.argsort(row_keys(groups[:_MOST_ROWS], seed=0), kind="stable")
        else:
            order = np.arange(len(X))
        usual = _squared_errors(covariance[np.ix_(order, order)], values[order], counts)

        delays = np.concatenate([times[count:] - times[count - 1] for count in counts])
        excesses = np.vstack(
            [later - shuffled.mean(axis=0) for later, shuffled in zip(forecast, usual, strict=True)]
        )
        pools = np.digitize(delays / np.ptp(times), _HORIZON_EDGES[1:-1])
        horizons = np.array([delays[pools == pool].mean() for pool in np.unique(pools)])
        added = np.array([excesses[pools == pool].mean(axis=0) for pool in np.unique(pools)])
        added = np.maximum.accumulate(np.maximum(added, 0))
        growth = np.ones(values.shape[1])
        if len(horizons) > 1:
            rise = np.log((added[-1] + 1e-12) / (added[-2] + 1e-12))
            growth = (rise / np.log(horizons[-1] / horizons[-2])).clip(1, 2)
        return cls(column, last, horizons, added, growth)

    def variances(self, X: Matrix) -> Array | None:
        """The added variances, (n_rows, n_targets), or None if no row is after the last label."""
        times = X[:, [self.column]].toarray()[:, 0] if sparse.issparse(X) else X[:, self.column]
        delays = np.fmax(times.astype(float) - self.last, 0)
        if not delays.any():
            return None
        knots = np.r_[0, self.horizons]
        within = np.column_stack([np.interp(delays, knots, np.r_[0, one]) for one in self.added.T])
        return within * np.maximum(delays / knots[-1], 1)[:, None] ** self.growth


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


def _squared_errors(covariance: Array, values: Array, counts: Array) -> list[Array]:
    """For each of `counts`, the squared errors at the later rows, given only that many rows."""
    factor = cholesky(covariance, lower=True)
    innovations = solve_triangular(factor, values, lower=True)
    return [(factor[count:, count:] @ innovations[count:]) ** 2 for count in counts]
