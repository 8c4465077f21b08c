"""Predictive uncertainty: a posterior variance, and the conformal error model built on it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import DTypeLike
from scipy.special import ndtri

from dxnv.inference.conformal import (
    ranked_scores,
    related_rows,
    signed_quantiles,
    symmetric_quantiles,
)
from dxnv.inference.drift import Drift
from dxnv.inference.imputation import Imputation
from dxnv.inference.local_error import fit_local_error
from dxnv.numerics.kernels.bases import FusedLoops, Landmarks, batches
from dxnv.numerics.matrices import Array, Matrix, as_dense
from dxnv.numerics.solvers.additive import Additive
from dxnv.numerics.solvers.gaussian_process import fit_noise
from dxnv.numerics.solvers.normal_equations import Examples
from dxnv.numerics.solvers.whitening import ridged_whitening
from dxnv.numerics.targets import RealCoding, Targets, group_shares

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

    def held_out(self, X: Matrix, groups: Array | None = None) -> Array:
        """Each row's variance without its own label or its group's, (n_rows,).

        `X` starts with the known rows.
        """
        whitening, n_known = self._whitening, len(self.known)
        leave_one_out = 1 / np.einsum("ij,ij->i", whitening, whitening) - self.noise
        variances = np.r_[leave_one_out, self(X[n_known:])]
        for rows in related_rows(groups):
            if rows[0] < n_known:
                # The group's labels explain the part of a row that lies in this subspace.
                subspace, _ = np.linalg.qr(whitening[rows[rows < n_known]].T)
                explained = self.explained(X[rows])
                by_others = explained - explained @ subspace @ subspace.T
                variances[rows] = 1 - np.einsum("ij,ij->i", by_others, by_others)
        return variances.clip(0, 1)


def best_floors(posterior_variances: Array, errors: Array, weights: Array) -> Array:
    """For each target, the maximum-likelihood constant to add to the variances, given `errors`.

    The variances and `weights` are (n_rows,), and the errors (n_rows, n_targets).
    """
    shares = weights / weights.sum()
    trial_floors = _FLOOR_GRID * (shares @ posterior_variances + 1e-9)
    trial_variances = (trial_floors[:, None] + posterior_variances)[..., None]
    # The likelihood is Laplace's. One outlier would decide a Gaussian's.
    laplace_scales = shares @ (np.abs(errors) / np.sqrt(trial_variances)) + 1e-150
    costs = np.log(laplace_scales) + shares @ np.log(trial_variances) / 2
    return trial_floors[costs.round(9).argmin(axis=0)]


@dataclass(frozen=True)
class Spread:
    """The spread of some rows' errors, in the targets' units. Arrays are (n_rows, n_targets).

    `usual` is the standard deviation for rows like the labelled ones. `added` is that of a further,
    independent error, from imputed values or from a later date.
    """

    usual: Array
    added: Array | None

    @property
    def std(self) -> Array:
        return self.usual if self.added is None else np.hypot(self.usual, self.added)


@dataclass(frozen=True)
class ErrorModel:
    """A regressor's predictive standard deviation, and the scores for its conformal intervals.

    In a standardised target, the error's variance is `factors * (floors + posterior variance)`,
    times the square of a local factor. As the posterior variance goes from `reach` to 1, far from
    all labels, it rises to at least 1, the target's own. `scales` are the targets' standard
    deviations. `factors`, `floors` and `scales` are (n_targets,).

    `local` has a model for each target of the local factor's logarithm, as in `LocalError`. It is
    empty in stores older than format 3.

    `conformal_scores`, (n_scores, n_targets), are the held-out errors over their standard
    deviations, as `ranked_scores` gives them with their `conformal_ranks`. A store older than
    format 4 has no ranks, and sorted absolute scores.

    `imputation` and `drift` give further variance, for NaN and for dates after the last label.
    """

    variance: PosteriorVariance
    floors: Array
    factors: Array
    scales: Array
    conformal_scores: Array
    local: Sequence[Additive] = ()
    reach: float = 0.0
    conformal_ranks: Array | None = None
    imputation: Imputation | None = None
    drift: Drift | None = None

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
        errors = (held_out.targets.values - held_out.outputs) * np.sqrt(optimism)
        groups = held_out.targets.groups
        weights = group_shares(groups, len(errors))
        floors = best_floors(posterior_variances, errors, weights)
        variances = floors + posterior_variances[:, None]

        X = held_out.X
        if not isinstance(X, np.ndarray) or X.shape[1] * len(coding) > _MOST_LOCAL_COLUMNS:
            X = np.empty((len(errors), 0))
        predictions = coding.decode(held_out.outputs)
        fits = [
            fit_local_error(one_prediction, X, one_error, groups)
            for one_prediction, one_error in zip(
                predictions.T, (errors / np.sqrt(variances)).T, strict=True
            )
        ]
        logs = np.column_stack([fit.held_out for fit in fits])
        unscored = cls(
            variance,
            floors=floors,
            factors=weights @ errors**2 / (weights @ (variances * np.exp(2 * logs))) + 1e-24,
            scales=coding.scale,
            conformal_scores=np.empty(0),
            local=[fit.model for fit in fits],
            reach=min(float(np.quantile(posterior_variances, _USUAL_QUANTILE)), _FURTHEST_REACH),
        )
        scores = errors / unscored._standardised_std(posterior_variances, logs)
        scores, ranks = ranked_scores(scores, weights)
        return replace(unscored, conformal_scores=scores, conformal_ranks=ranks)

    def _standardised_std(self, posterior_variances: Array, local_logs: Array | float) -> Array:
        variances = posterior_variances[:, None]
        factors = self.factors * np.exp(2 * local_logs)
        far_field_gap = np.maximum(1 - factors * (self.floors + 1), 0)
        # The fourth power is negligible near the labels, and 1 far from them.
        beyond = np.maximum(variances - self.reach, 0) / (1 - self.reach)
        far_field = far_field_gap * np.square(np.square(beyond))
        return np.sqrt(factors * (self.floors + variances) + far_field)

    def spread(self, X: Matrix, predictions: Array, dtype: DTypeLike, *, raw: Matrix) -> Spread:
        """The spread of the errors of `predictions` for `raw` rows, which compress to `X`."""
        logs = np.zeros_like(predictions)
        for target, model in enumerate(self.local):
            inputs = predictions[:, [target]]
            if len(model.mean) > 1:
                inputs = np.hstack([inputs, as_dense(X)])
            logs[:, [target]] = model(inputs)
        usual = self._standardised_std(self.variance(X, dtype), logs) * self.scales
        parts = [self.imputation.variances(X) if self.imputation else None]
        parts.append(self.drift.variances(X, raw) if self.drift else None)
        added = [part for part in parts if part is not None]
        return Spread(usual, np.sqrt(np.sum(added, axis=0)) * self.scales if added else None)

    def margins(self, spread: Spread, level: float) -> list[Array]:
        """How far an interval with this coverage reaches below each prediction, and above it."""
        if self.conformal_ranks is None:
            return [spread.usual * symmetric_quantiles(self.conformal_scores, level)] * 2
        lower, upper = signed_quantiles(self.conformal_scores, self.conformal_ranks, level)
        # An interval always holds its prediction.
        margins = [spread.usual * np.maximum(multiple, 0) for multiple in (-lower, upper)]
        if spread.added is None:
            return margins
        return [np.hypot(margin, spread.added * ndtri((1 + level) / 2)) for margin in margins]
