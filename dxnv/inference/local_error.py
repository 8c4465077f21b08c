"""The local error model: how the size of a regressor's errors varies from row to row."""

from typing import NamedTuple, Self

import numpy as np
from scipy.linalg import cho_factor, cho_solve
from scipy.special import expit

from dxnv.inference.conformal import related_rows
from dxnv.numerics.matrices import Array
from dxnv.numerics.solvers.additive import Additive, Hats
from dxnv.numerics.targets import group_shares

_PREDICTION_QUANTILES = np.linspace(0.025, 0.975, 12)
"""The knots in the prediction."""
_COLUMN_QUANTILES = np.linspace(0.02, 0.98, 5)
"""The knots in each column. They are fewer, as there may be many columns."""
_PREDICTION_PENALTIES = (30.0, 10.0, 3.0, 1.0)
"""The ridge penalties that are tried for rises along the prediction, the smoothest first."""
_COLUMN_PENALTIES = (300.0, 60.0, 12.0, 2.0)
"""The ridge penalties that are tried for rises along the columns."""
_TAIL_SHARE = 0.1
"""The share of errors above the fitted quantile. It matches the default 90% interval."""
_SMOOTHING = 0.15
"""The smoothing width of the pinball loss, in log error. A larger one is less noisy."""
_CURVATURE = 0.22
"""That loss's mean second derivative, for errors from a Laplace distribution."""
_N_STEPS = 50
"""Steps of Fisher scoring. Each lowers the logarithm by about a half at most."""
_SMALLEST_ERROR = 1e-3
"""Errors count as at least this share of their mean, so that no interval shrinks to nothing."""
_LEAST_GAIN = 0.001
"""The columns are used only if they lower the mean held-out loss by at least this."""


class LocalError(NamedTuple):
    """An additive `model` of an upper quantile of the log error, and its held-out `loss`.

    The model's first input is the prediction, and any others are the columns. `held_out`,
    (n_rows,), is its value at each row that it was fitted to, without that row's group.
    """

    model: Additive
    held_out: Array
    loss: float


class _Design(NamedTuple):
    """A design `matrix`, (n_rows, n_hats + 1): the values of the `hats`, and a constant.

    The rows' `weights` sum to 1 in each group. `related` has the rows of each group of several.
    """

    hats: Hats
    matrix: Array
    weights: Array
    related: list[Array]

    @classmethod
    def of(cls, inputs: Array, groups: Array | None) -> Self:
        """The design for `inputs`, (n_rows, n_inputs), whose first column is the prediction."""
        is_known = ~np.isnan(inputs)
        mean = np.where(is_known, inputs, 0).sum(axis=0) / np.maximum(is_known.sum(axis=0), 1)
        inputs = np.where(is_known, inputs, mean)
        knots = [np.quantile(inputs[:, 0], _PREDICTION_QUANTILES)]
        knots += list(np.quantile(inputs[:, 1:], _COLUMN_QUANTILES, axis=0).T)
        hats = Hats.at(knots, mean)
        matrix = np.column_stack([hats.design(inputs).toarray(), np.ones(len(inputs))])
        return cls(hats, matrix, group_shares(groups, len(inputs)), related_rows(groups))


def fit_local_error(
    predictions: Array, X: Array, errors: Array, groups: Array | None
) -> LocalError:
    """Fit a `LocalError`. The held-out loss chooses the penalties, and whether to use `X`.

    It is a smoothed quantile regression on the errors' logarithms. Their mean would do less well:
    where most errors are tiny, it says little about the large ones.

    `X` is (n_rows, n_columns), and may have no columns. The other arrays are (n_rows,).
    """
    sizes = np.log(np.abs(errors) / (np.abs(errors).mean() or 1.0) + _SMALLEST_ERROR)
    design = _Design.of(predictions[:, None], groups)
    fits = [_fit(design, sizes, [penalty]) for penalty in _PREDICTION_PENALTIES]
    at = int(np.argmin([round(fit.loss, 6) for fit in fits]))
    best = fits[at]
    if not X.shape[1]:
        return best
    design = _Design.of(np.column_stack([predictions, X]), groups)
    for penalty in _COLUMN_PENALTIES:
        fit = _fit(design, sizes, [_PREDICTION_PENALTIES[at], *[penalty] * X.shape[1]])
        if fit.loss < best.loss and fit.loss < fits[at].loss - _LEAST_GAIN:
            best = fit
    return best


def _fit(design: _Design, sizes: Array, penalties: list[float]) -> LocalError:
    """Smoothed quantile regression of the log errors `sizes`, with a ridge penalty per input."""
    hats, matrix, weights, related = design
    rises = hats.rises().toarray()
    prior = np.pad(rises.T * np.array(penalties)[hats.columns] @ rises, (0, 1))
    # All rows are given the same curvature, so that one solve serves every step.
    weighted = matrix.T * weights
    smoother = cho_solve(cho_factor(weighted @ matrix + prior), weighted)
    logs = np.full(len(sizes), np.quantile(sizes, 1 - _TAIL_SHARE))
    for _ in range(_N_STEPS):
        responses = logs + (expit((sizes - logs) / _SMOOTHING) - _TAIL_SHARE) / _CURVATURE
        coefficients = smoother @ responses
        logs = matrix @ coefficients
    leverages = np.einsum("ij,ji->i", matrix, smoother)
    held_out = (logs - leverages * responses) / np.maximum(1 - leverages, 0.01)
    for rows in related:
        # A group's held-out residuals are its fitted ones, over 1 less its block of the hat matrix.
        unexplained = np.eye(len(rows)) - matrix[rows] @ smoother[:, rows]
        held_out[rows] = responses[rows] - np.linalg.solve(unexplained, (responses - logs)[rows])
    return LocalError(
        model=hats.model(coefficients[:, None]),
        held_out=held_out,
        loss=float(np.average(_losses(sizes - held_out), weights=weights)),
    )


def _losses(excesses: Array) -> Array:
    """The smoothed pinball loss. `excesses` are the log errors minus the fitted quantile."""
    return _SMOOTHING * np.logaddexp(0, excesses / _SMOOTHING) - _TAIL_SHARE * excesses
