"""Predictive uncertainty: a posterior variance, and the conformal error model built on it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import DTypeLike
from scipy.linalg import cho_factor, cho_solve
from scipy.special import expit, ndtri

from dxnv.numerics.kernels.bases import FusedLoops, Landmarks, batches
from dxnv.numerics.matrices import Array, Matrix, as_dense
from dxnv.numerics.solvers.additive import Additive, Ramps
from dxnv.numerics.solvers.gaussian_process import fit_noise
from dxnv.numerics.solvers.normal_equations import Examples
from dxnv.numerics.solvers.whitening import ridged_whitening
from dxnv.numerics.targets import RealCoding, Targets

MOST_KNOWN_ROWS = 500
"""The most labelled rows that the posterior is conditioned on. A variance costs their square."""
_FLOOR_GRID = np.logspace(1, -3, 9)
"""The floors that calibration tries, as multiples of the mean posterior variance."""
_MOST_LOCAL_COLUMNS = 200
"""With more columns times targets, the typical error is a function of the prediction alone."""
_USUAL_QUANTILE = 0.99
"""The quantile of the held-out rows' posterior variances that sets `ErrorModel.reach`."""
_FURTHEST_REACH = 0.9
"""The cap on `ErrorModel.reach`, for data whose held-out rows are often far from the labels."""


@dataclass(frozen=True)
class HeldOut:
    """Labelled rows `X`, and a model's `outputs` for them as if it had not been fitted to them.

    `outputs` is (n_rows, n_outputs), in the units of the coded `targets`. `numbers` are the rows'
    positions in all the data.
    """

    X: Matrix
    targets: Targets
    numbers: Array
    outputs: Array

    @classmethod
    def of(cls, examples: Examples, outputs: Array) -> Self:
        return cls(examples.X, examples.targets, examples.numbers, outputs)

    def shared_with(self, other: "HeldOut") -> "HeldOut":
        """The rows that `other` holds out too."""
        rows = np.flatnonzero(np.isin(self.numbers, other.numbers))
        targets = self.targets.take(rows)
        return HeldOut(self.X[rows], targets, self.numbers[rows], self.outputs[rows])


@dataclass(frozen=True)
class PosteriorVariance:
    """A Gaussian process's posterior variance, from 0 to 1, given labels at `known`'s landmarks.

    `noise` is the variance of the labels' noise over the signal's.
    """

    known: Landmarks
    noise: float

    @classmethod
    def of(cls, known: Landmarks, targets: Targets) -> Self:
        """The posterior with the maximum-likelihood noise. `targets` start with those of `known`.

        The kernel must be 1 between a row and itself.
        """
        return cls(known, fit_noise(known.gram(), targets.values[: len(known)]).noise)

    @cached_property
    def _whitening(self) -> Array:
        """`W`, where `W @ W.T` is the inverse of the labels' covariance."""
        return ridged_whitening(self.known.gram(), self.noise)

    def explained(self, X: Matrix, dtype: DTypeLike = np.float64) -> Array:
        """`E`, (n_rows, n_known), where the posterior covariance is the kernel less `E @ E.T`."""
        return self.known.values(X, dtype) @ self._whitening

    @cached_property
    def _fused(self) -> FusedLoops:
        return FusedLoops(self.known, self._whitening)

    def __call__(self, X: Matrix, dtype: DTypeLike = np.float64) -> Array:
        # float64 rows are few, and not worth compiling the fused loop for during a fit.
        fused = self._fused[dtype] if dtype == np.float32 and isinstance(X, np.ndarray) else None
        if fused:
            return (1 - fused(X, squared=True)[:, 0]).clip(0, 1)
        variances = np.empty(X.shape[0])
        for span in batches(X.shape[0], 2 * len(self.known)):
            explained = self.explained(X[span], dtype)
            variances[span] = 1 - np.einsum("ij,ij->i", explained, explained)
        return variances.clip(0, 1)

    def given_only(self, count: int) -> Self:
        """The posterior given only the first `count` labels."""
        return replace(self, known=self.known.take(slice(count)))

    def held_out(self, X: Matrix) -> Array:
        """Each row's variance without its own label, (n_rows,). `X` starts with the known rows."""
        leave_one_out = 1 / np.einsum("ij,ij->i", self._whitening, self._whitening) - self.noise
        return np.r_[leave_one_out.clip(0, 1), self(X[len(leave_one_out) :])]


def best_floors(posterior_variances: Array, errors: Array) -> Array:
    """For each target, the maximum-likelihood constant to add to the variances, given `errors`.

    The variances are (n_rows,), and the errors (n_rows, n_targets).
    """
    trial_floors = _FLOOR_GRID * (posterior_variances.mean() + 1e-9)
    trial_variances = (trial_floors[:, None] + posterior_variances)[..., None]
    # The likelihood is Laplace's. One outlier would decide a Gaussian's.
    laplace_scales = (np.abs(errors) / np.sqrt(trial_variances)).mean(axis=1) + 1e-150
    costs = np.log(laplace_scales) + np.log(trial_variances).mean(axis=1) / 2
    return trial_floors[costs.round(9).argmin(axis=0)]


@dataclass(frozen=True)
class ErrorModel:
    """A regressor's predictive standard deviation, and the scores for its conformal intervals.

    In a standardised target, the error's variance is `factors * (floors + posterior variance)`,
    times the square of a local factor. As the posterior variance goes from `reach` to 1, far from
    all labels, it rises to at least 1, the target's own. `scales` are the targets' standard
    deviations. `factors`, `floors` and `scales` are (n_targets,).

    `local` has a model for each target of the local factor's logarithm, as in `LocalError`. It is
    empty in stores older than format 3.

    `conformal_scores`, (n_validation_rows, n_targets), are the nonconformity scores: the absolute
    held-out errors over their standard deviations, sorted for each target.
    """

    variance: PosteriorVariance
    floors: Array
    factors: Array
    scales: Array
    conformal_scores: Array
    local: Sequence[Additive] = ()
    reach: float = 0.0

    @classmethod
    def calibrated(
        cls,
        variance: PosteriorVariance,
        posterior_variances: Array,
        held_out: HeldOut,
        coding: RealCoding,
        optimism: Array | float = 1.0,
    ) -> Self:
        """Fit the error model to the errors of `held_out`.

        Their squares are first multiplied by `optimism`, the factor by which they are too small.
        `posterior_variances`, (n_rows,), are at the same rows.
        """
        errors = np.abs(held_out.targets.values - held_out.outputs) * np.sqrt(optimism)
        floors = best_floors(posterior_variances, errors)
        variances = floors + posterior_variances[:, None]

        X = held_out.X
        if not isinstance(X, np.ndarray) or X.shape[1] * len(coding) > _MOST_LOCAL_COLUMNS:
            X = np.empty((len(errors), 0))
        predictions = coding.decode(held_out.outputs)
        fits = [
            fit_local_error(one_prediction, X, one_error)
            for one_prediction, one_error in zip(
                predictions.T, (errors / np.sqrt(variances)).T, strict=True
            )
        ]
        logs = np.column_stack([fit.held_out for fit in fits])
        unscored = cls(
            variance,
            floors=floors,
            factors=(errors**2).sum(axis=0) / (variances * np.exp(2 * logs)).sum(axis=0) + 1e-24,
            scales=coding.scale,
            conformal_scores=np.empty(0),
            local=[fit.model for fit in fits],
            reach=min(float(np.quantile(posterior_variances, _USUAL_QUANTILE)), _FURTHEST_REACH),
        )
        scores = errors / unscored._standardised_std(posterior_variances, logs)
        return replace(unscored, conformal_scores=np.sort(scores, axis=0))

    def _standardised_std(self, posterior_variances: Array, local_logs: Array | float) -> Array:
        variances = posterior_variances[:, None]
        factors = self.factors * np.exp(2 * local_logs)
        far_field_gap = np.maximum(1 - factors * (self.floors + 1), 0)
        # The fourth power is negligible near the labels, and 1 far from them.
        beyond = np.maximum(variances - self.reach, 0) / (1 - self.reach)
        far_field = far_field_gap * np.square(np.square(beyond))
        return np.sqrt(factors * (self.floors + variances) + far_field)

    def std(self, X: Matrix, predictions: Array, dtype: DTypeLike) -> Array:
        """The error's standard deviation in the targets' own units, (n_rows, n_targets)."""
        logs = np.zeros_like(predictions)
        for target, model in enumerate(self.local):
            inputs = predictions[:, [target]]
            if len(model.mean) > 1:
                inputs = np.hstack([inputs, as_dense(X)])
            logs[:, [target]] = model(inputs)
        return self._standardised_std(self.variance(X, dtype), logs) * self.scales

    def conformal_quantile(self, level: float) -> Array:
        """The half-width, in standard deviations, of an interval with this coverage, (n_targets,).

        Past the largest held-out error, it grows as a normal distribution's would.
        """
        count = len(self.conformal_scores)
        rank = int(np.ceil((count + 1) * level - 1e-9))
        if rank <= count:
            return self.conformal_scores[max(rank, 1) - 1]
        return self.conformal_scores[-1] * ndtri((1 + level) / 2) / ndtri(1 - 0.5 / (count + 1))


_PREDICTION_QUANTILES = np.linspace(0.025, 0.975, 12)
"""The knots in the prediction."""
_COLUMN_QUANTILES = np.linspace(0.02, 0.98, 5)
"""The knots in each column. They are fewer, as there may be many columns."""
_PREDICTION_PENALTIES = (30.0, 10.0, 3.0, 1.0)
"""The ridge penalties that are tried for the prediction's ramps, the smoothest first."""
_COLUMN_PENALTIES = (300.0, 60.0, 12.0, 2.0)
"""The ridge penalties that are tried for the columns' ramps."""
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
    """An additive `model` of an upper quantile of the log error, and its leave-one-out `loss`.

    The model's first input is the prediction, and any others are the columns. `held_out`,
    (n_rows,), is its leave-one-out value at each row that it was fitted to.
    """

    model: Additive
    held_out: Array
    loss: float


class _Design(NamedTuple):
    """A design `matrix`, (n_rows, n_ramps + 1): the values of the `ramps`, and a constant."""

    ramps: Ramps
    matrix: Array

    @classmethod
    def of(cls, inputs: Array) -> Self:
        """The design for `inputs`, (n_rows, n_inputs), whose first column is the prediction."""
        is_known = ~np.isnan(inputs)
        mean = np.where(is_known, inputs, 0).sum(axis=0) / np.maximum(is_known.sum(axis=0), 1)
        inputs = np.where(is_known, inputs, mean)
        knots = [np.quantile(inputs[:, 0], _PREDICTION_QUANTILES)]
        knots += list(np.quantile(inputs[:, 1:], _COLUMN_QUANTILES, axis=0).T)
        ramps = Ramps.at(knots, mean)
        return cls(ramps, np.column_stack([ramps(inputs), np.ones(len(inputs))]))


def fit_local_error(predictions: Array, X: Array, errors: Array) -> LocalError:
    """Fit a `LocalError`. Leave-one-out loss chooses the penalties, and whether to use `X`.

    It is a smoothed quantile regression on the errors' logarithms. Their mean would do less well:
    where most errors are tiny, it says little about the large ones.

    `predictions` and `errors` are (n_rows,). `X` is (n_rows, n_columns), and may have no columns.
    """
    sizes = np.log(np.abs(errors) / (np.abs(errors).mean() or 1.0) + _SMALLEST_ERROR)
    design = _Design.of(predictions[:, None])
    fits = [_fit(design, sizes, [penalty]) for penalty in _PREDICTION_PENALTIES]
    at = int(np.argmin([round(fit.loss, 6) for fit in fits]))
    best = fits[at]
    if not X.shape[1]:
        return best
    design = _Design.of(np.column_stack([predictions, X]))
    for penalty in _COLUMN_PENALTIES:
        fit = _fit(design, sizes, [_PREDICTION_PENALTIES[at], *[penalty] * X.shape[1]])
        if fit.loss < best.loss and fit.loss < fits[at].loss - _LEAST_GAIN:
            best = fit
    return best


def _fit(design: _Design, sizes: Array, penalties: list[float]) -> LocalError:
    """Smoothed quantile regression of the log errors `sizes`, with a ridge penalty per input."""
    ramps, matrix = design
    diagonal = np.append(np.array(penalties)[ramps.columns], 0)
    # All rows are given the same curvature, so that one solve serves every step.
    smoother = cho_solve(cho_factor(matrix.T @ matrix + np.diag(diagonal)), matrix.T)
    logs = np.full(len(sizes), np.quantile(sizes, 1 - _TAIL_SHARE))
    for _ in range(_N_STEPS):
        responses = logs + (expit((sizes - logs) / _SMOOTHING) - _TAIL_SHARE) / _CURVATURE
        coefficients = smoother @ responses
        logs = matrix @ coefficients
    leverages = np.einsum("ij,ji->i", matrix, smoother)
    held_out = (logs - leverages * responses) / np.maximum(1 - leverages, 0.01)
    return LocalError(
        model=ramps.model(coefficients[:-1, None], coefficients[-1:]),
        held_out=held_out,
        loss=float(_losses(sizes - held_out).mean()),
    )


def _losses(excesses: Array) -> Array:
    """The smoothed pinball loss. `excesses` are the log errors minus the fitted quantile."""
    return _SMOOTHING * np.logaddexp(0, excesses / _SMOOTHING) - _TAIL_SHARE * excesses
