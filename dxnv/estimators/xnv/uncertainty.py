"""How little the labelled rows say about a row, and the spread of its error that follows."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy.special import ndtri

from dxnv.estimators.xnv.gaussian_process import likeliest_noise
from dxnv.numerics.bases import Landmarks, batches
from dxnv.numerics.matrices import Array, Matrix
from dxnv.numerics.targets import Targets
from dxnv.numerics.whitening import ridged_whitening

MOST_KNOWN = 500
_FLOORS = np.logspace(1, -3, 9)


@dataclass(frozen=True)
class PosteriorVariance:
    """A Gaussian process's variance, from 0 to 1, given labels with this `noise` at `known`."""

    known: Landmarks
    noise: float

    @classmethod
    def of(cls, known: Landmarks, targets: Targets) -> Self:
        """The kernel must be 1 between a row and itself. The noise is the likeliest."""
        return cls(known, likeliest_noise(known.gram(), targets.values[: len(known)])[1])

    @cached_property
    def _root(self) -> Array:
        return ridged_whitening(self.known.gram(), self.noise)

    def explained(self, X: Matrix, dtype: Any = np.float64) -> Array:
        """Rows whose products are the part of the kernel that the labels account for."""
        return self.known.values(X, dtype) @ self._root

    def __call__(self, X: Matrix, dtype: Any = np.float64) -> Array:
        variances = np.empty(X.shape[0])
        for span in batches(X.shape[0], 2 * len(self.known)):
            part = self.explained(X[span], dtype)
            variances[span] = 1 - np.einsum("ij,ij->i", part, part)
        return variances.clip(0, 1)

    def held_out(self, X: Matrix) -> Array:
        """For rows that start with the known ones, each of which is then left out in turn."""
        own = 1 / np.einsum("ij,ij->i", self._root, self._root) - self.noise
        return np.r_[own.clip(0, 1), self(X[len(own) :])]


@dataclass(frozen=True)
class ErrorModel:
    """The errors' standard deviation for each target, and their sizes in units of it.

    A variance is `factors * (floors + variance)`, but far from all labels it rises to at least the
    target's own, which is `scales` squared.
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
        """From held-out `errors` of the coded targets, at rows of these `posterior_variances`."""
        floors = _FLOORS * (posterior_variances.mean() + 1e-9)
        shapes = (floors[:, None] + posterior_variances)[..., None]
        # A Laplace likelihood, since one outlier would decide a Gaussian's.
        misfits = (np.abs(errors) / np.sqrt(shapes)).mean(axis=1) + 1e-150
        best = (np.log(misfits) + np.log(shapes).mean(axis=1) / 2).round(9).argmin(axis=0)
        factors = (errors**2 / (floors[best] + posterior_variances[:, None])).mean(axis=0) + 1e-24
        error_model = cls(variance, floors[best], factors, scales, np.empty(0))
        return replace(
            error_model,
            conformal_scores=np.sort(
                np.abs(errors) / error_model._coded(posterior_variances), axis=0
            ),
        )

    def _coded(self, posterior_variances: Array) -> Array:
        lacking = np.maximum(1 - self.factors * (self.floors + 1), 0)
        posterior_variances = posterior_variances[:, None]
        return np.sqrt(
            self.factors * (self.floors + posterior_variances) + lacking * posterior_variances**4
        )

    def std(self, X: Matrix, dtype: Any) -> Array:
        return self._coded(self.variance(X, dtype)) * self.scales

    def conformal_quantile(self, level: float) -> Array:
        """The deviations either side that hold this share of new rows: a conformal quantile.

        Past the largest held-out error, it grows as a normal distribution's would.
        """
        count = len(self.conformal_scores)
        rank = int(np.ceil((count + 1) * level - 1e-9))
        if rank <= count:
            return self.conformal_scores[max(rank, 1) - 1]
        return self.conformal_scores[-1] * ndtri((1 + level) / 2) / ndtri(1 - 0.5 / (count + 1))
