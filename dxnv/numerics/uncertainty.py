"""Predictive uncertainty: a posterior variance, and the conformal error model built on it."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import DTypeLike
from scipy.special import ndtri

from dxnv.numerics.bases import FusedLoops, Landmarks, batches
from dxnv.numerics.gaussian_process import fit_noise
from dxnv.numerics.matrices import Array, Matrix
from dxnv.numerics.targets import Targets
from dxnv.numerics.whitening import ridged_whitening

MOST_KNOWN_ROWS = 500
"""Bounds the labelled rows that the posterior is given. Each variance costs their square."""
_FLOOR_GRID = np.logspace(1, -3, 9)
"""The floors that calibration tries, as multiples of the mean posterior variance."""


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


@dataclass(frozen=True)
class ErrorModel:
    """A regressor's predictive standard deviation, and the scores for its conformal intervals.

    In a standardised target, the error's variance is `factors * (floors + posterior variance)`.
    Far from all labels it rises to at least 1, the target's own. `scales` are the targets' standard
    deviations. All three are (n_targets,).

    `conformal_scores`, (n_validation_rows, n_targets), are the nonconformity scores: the absolute
    held-out errors over their standard deviations, sorted for each target.
    """

    variance: PosteriorVariance
    floors: Array
    factors: Array
    scales: Array
    conformal_scores: Array

    @classmethod
    def calibrated(
        cls, variance: PosteriorVariance, posterior_variances: Array, errors: Array, scales: Array
    ) -> Self:
        """The model fitted to held-out `errors` in the standardised targets, (n_rows, n_targets).

        `posterior_variances`, (n_rows,), are those at the same rows.
        """
        trial_floors = _FLOOR_GRID * (posterior_variances.mean() + 1e-9)
        trial_variances = (trial_floors[:, None] + posterior_variances)[..., None]
        # Each target's floor maximises a Laplace likelihood. One outlier would decide a Gaussian's.
        laplace_scales = (np.abs(errors) / np.sqrt(trial_variances)).mean(axis=1) + 1e-150
        costs = np.log(laplace_scales) + np.log(trial_variances).mean(axis=1) / 2
        floors = trial_floors[costs.round(9).argmin(axis=0)]
        factors = (errors**2 / (floors + posterior_variances[:, None])).mean(axis=0) + 1e-24

        unscored = cls(
            variance, floors=floors, factors=factors, scales=scales, conformal_scores=np.empty(0)
        )
        scores = np.abs(errors) / unscored._standardised_std(posterior_variances)
        return replace(unscored, conformal_scores=np.sort(scores, axis=0))

    def _standardised_std(self, posterior_variances: Array) -> Array:
        variances = posterior_variances[:, None]
        far_field_gap = np.maximum(1 - self.factors * (self.floors + 1), 0)
        # The fourth power is negligible near the labels, and 1 far from them.
        far_field = far_field_gap * np.square(np.square(variances))
        return np.sqrt(self.factors * (self.floors + variances) + far_field)

    def std(self, X: Matrix, dtype: DTypeLike) -> Array:
        """The error's standard deviation in the targets' own units, (n_rows, n_targets)."""
        return self._standardised_std(self.variance(X, dtype)) * self.scales

    def conformal_quantile(self, level: float) -> Array:
        """The half-width, in standard deviations, of an interval with this coverage, (n_targets,).

        Past the largest held-out error, it grows as a normal distribution's would.
        """
        count = len(self.conformal_scores)
        rank = int(np.ceil((count + 1) * level - 1e-9))
        if rank <= count:
            return self.conformal_scores[max(rank, 1) - 1]
        return self.conformal_scores[-1] * ndtri((1 + level) / 2) / ndtri(1 - 0.5 / (count + 1))
