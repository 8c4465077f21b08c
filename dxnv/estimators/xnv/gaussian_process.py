"""A Gaussian process on a few labelled points, by whose marginal likelihood kernels are learned.

See Rasmussen and Williams, "Gaussian Processes for Machine Learning", 2006, chapter 5. The kernel
is Matérn with `gamma` 1 unless stated, plus a constant for the intercept.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy.linalg import blas, lapack
from scipy.optimize import minimize
from scipy.spatial.distance import pdist, squareform

from dxnv.numerics.matrices import Array
from dxnv.numerics.targets import Targets

_WIDTH_PRIOR, _COLUMN_PRIOR = 2.0, 0.7
"""Standard deviations of the logarithms: of the common scale, and of each column's about it."""
_MOST_STEPS, _MOST_OUTPUTS, _FURTHEST = 20, 32, 40
_NOISES = np.logspace(1, -4, 11)
_LAPLACIAN_DECAYS = (0.06, 0.25, 1.0, 3.0)
"""Exponents at the mean distance. At the first, the kernel is nearly a sum over the columns."""


def _matern(points: Array, nu: float, values: Array, slopes: Array) -> None:
    """Fill in the kernel between the points, and its derivatives by the squared distance."""
    r, sizes = values, 4 * nu * np.einsum("ij,ij->i", points, points)
    np.matmul(points, -8 * nu * points.T, out=r)
    r += sizes[:, None]
    r += sizes
    np.fill_diagonal(r, 0)
    np.sqrt(r.clip(0, _FURTHEST**2, out=r), out=r)
    decay = np.exp(np.negative(r, out=slopes), out=slopes)
    if nu == 0.5:
        values[:], slopes[:] = decay.copy(), -decay * (r > 1e-5) / np.maximum(r, 1e-5)
    elif nu == 1.5:
        values += 1
        values *= decay
        slopes *= -3
    else:
        values[:], slopes[:] = (1 + r + r * r / 3) * decay, -5 / 3 * (1 + r) * decay


@dataclass(frozen=True)
class Scales:
    """Points are multiplied by `factors`. `noise` is its variance over the signal's."""

    factors: Array
    noise: float


def likeliest_noise(gram: Array, values: Array) -> tuple[float, float]:
    """A cost that falls as the likelihood rises, and the noise on a grid that minimises it."""
    sizes, directions = np.linalg.eigh(gram)
    squares = ((directions.T @ (values - values.mean(axis=0))) ** 2).sum(axis=1) + 1e-12
    sizes = np.maximum(sizes, 0) + _NOISES[:, None]
    costs = (np.log(sizes).mean(axis=1) + np.log((squares / sizes).sum(axis=1))).round(9)
    return float(costs.min()), float(_NOISES[costs.argmin()])


def laplacian_scales(points: Array, values: Array) -> Scales:
    """The likeliest of a few widths, for the Laplacian kernel with `gamma` 1."""
    distances = squareform(pdist(points, "cityblock"))
    factors = np.divide(_LAPLACIAN_DECAYS, distances.mean() or 1.0)
    trials = [likeliest_noise(np.exp(-factor * distances), values) for factor in factors]
    best = trials.index(min(trials))
    return Scales(np.full(points.shape[1], factors[best]), trials[best][1])


@dataclass(frozen=True)
class GaussianProcess:
    """`residuals` are the targets less their `mean`. A row's noise is divided by its weight."""

    points: Array
    residuals: Array
    mean: Array
    weights: Array
    nu: float

    @classmethod
    def on(cls, points: Array, targets: Targets, nu: float) -> Self:
        weights = targets.weights / targets.weights.mean()
        mean = np.average(targets.values, axis=0, weights=weights)
        return cls(points, targets.values - mean, mean, weights, nu)

    def noisy(self, gram: Array, noise: float) -> Array:
        """The labels' covariance, made in place of the kernel's values."""
        gram += 1
        gram[np.diag_indices_from(gram)] += noise / self.weights
        return gram

    @cached_property
    def _space(self) -> Array:
        """Fresh arrays at each step of a search would cost as much as its arithmetic."""
        return np.empty((2, len(self.points), len(self.points)))

    def _covariance(self, points: Array, noise: float) -> tuple[Array, Array]:
        """With the kernel's slopes. The next call overwrites both."""
        values, slopes = self._space
        _matern(points, self.nu, values, slopes)
        return self.noisy(values, noise), slopes

    def _cost(self, factors: Array, noise: float) -> tuple[float, Array, float]:
        """Minus the log likelihood, and its derivatives by the logarithms of the arguments."""
        points, Y = self.points * factors, self._varied
        covariance, slopes = self._covariance(points, noise)
        factor, failed = lapack.dpotrf(covariance.T, lower=True, overwrite_a=True)
        if failed:
            return 1e12, np.zeros(len(factors)), -1.0
        log_volume = 2 * np.log(np.diag(factor)).sum()
        inverse = lapack.dpotri(factor, lower=True, overwrite_c=True)[0]
        duals = blas.dsymm(1.0, inverse, Y, lower=True)
        # The signal's variance has a closed form, and is already put in.
        misfit = float((duals * Y).sum()) + 1e-12
        weights = {"alpha": -Y.size / misfit / 2, "beta": Y.shape[1] / 2}
        pull = blas.dsyrk(a=duals, c=inverse, lower=True, overwrite_c=True, **weights)
        slopes *= pull.T  # One triangle stands for both, and the other is zero.
        sums = slopes.sum(axis=0) + slopes.sum(axis=1)
        by_factor = 4 * (sums @ points**2 - 2 * (points * (slopes @ points)).sum(axis=0))
        cost = (Y.shape[1] * log_volume + Y.size * np.log(misfit)) / 2
        return cost, by_factor, noise * float(np.diag(pull) @ (1 / self.weights))

    @cached_property
    def _varied(self) -> Array:
        """A class that no row here belongs to says nothing, and so is left out."""
        varies = np.ptp(self.residuals, axis=0) > 0
        return self.residuals[:, varies] if varies.any() else self.residuals

    def likeliest(self, start: Scales | None = None, *, each_column: bool = False) -> Scales:
        """One factor for all columns; or one for each, shrunk towards a common value."""
        n_columns = self.points.shape[1]
        usual = -np.log(2 * self.points.var(axis=0).sum() or 1.0) / 2

        def scales(values: Array) -> Scales:
            own = _COLUMN_PRIOR * values[2:] if each_column else np.zeros(n_columns)
            return Scales(np.exp(usual + values[0] + own), float(np.exp(values[1])))

        def objective(values: Array) -> tuple[float, Array]:
            cost, by_factor, by_noise = self._cost(**vars(scales(values)))
            width, own = values[0] / _WIDTH_PRIOR, values[2:]
            gradient = [by_factor.sum() + width / _WIDTH_PRIOR, by_noise]
            gradient += list(_COLUMN_PRIOR * by_factor + own) if each_column else []
            return cost + (width**2 + own @ own) / 2, np.array(gradient)

        first = [np.log(start.factors).mean() - usual, np.log(start.noise)] if start else [-0.5, -3]
        bounds = np.array([(-5, 4), (-13, 3), *[(-6, 6)] * (n_columns * each_column)])
        values = np.clip(np.r_[first, np.zeros(len(bounds) - 2)], *bounds.T)
        options = {"maxiter": _MOST_STEPS, "ftol": 1e-4}
        best = minimize(
            objective, values, jac=True, method="L-BFGS-B", bounds=bounds, options=options
        )
        # The search magnifies rounding, which differs with the chunks that the data came in.
        return scales(best.x.round(2))

    def steep_directions(self, scales: Scales) -> Array:
        """A mixing that stretches the directions in which the fitted function changes.

        It is the fourth root of the mean outer product of the gradients, as in one step of
        Radhakrishnan et al.'s recursive feature machines (Science 383, 2024).
        """
        points = self.points * scales.factors
        covariance, slopes = self._covariance(points, scales.noise)
        duals = np.linalg.solve(covariance, self.residuals)
        products = np.zeros((points.shape[1],) * 2)
        widest = np.argsort(-self.residuals.var(axis=0).round(9), kind="stable")[:_MOST_OUTPUTS]
        for dual in duals.T[widest]:
            pulls = slopes * dual
            gradients = points * pulls.sum(axis=1)[:, None] - pulls @ points
            products += gradients.T @ gradients
        sizes, directions = np.linalg.eigh(products / (np.trace(products) or 1.0))
        return (directions * (np.maximum(sizes, 0) + 1e-8) ** 0.25) @ directions.T
