"""Gaussian process regression on a few labelled points, for type-II maximum likelihood.

See Rasmussen and Williams, "Gaussian Processes for Machine Learning", 2006, chapter 5. The kernel
is Matérn with `gamma` 1 unless stated, plus a constant for the intercept.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy.linalg import blas
from scipy.optimize import minimize
from scipy.spatial.distance import pdist, squareform

from dxnv.numerics.matrices import Array
from dxnv.numerics.solvers.lapack import factorise, invert_factorised
from dxnv.numerics.targets import Targets

_COMMON_PRIOR = 2.0
"""The prior standard deviation of the logarithm of the columns' common length scale."""
_COLUMN_PRIOR = 0.7
"""The same for each column's scale about the common one. A smaller value shrinks them together."""

# The search's variables are defined in `GaussianProcess.fit_hyperparameters`.
_COMMON_BOUNDS = (-5, 4)
"""Beyond these, the kernel is nearly constant, or nearly zero between all points."""
_LOG_NOISE_BOUNDS = (-13, 3)
"""The lower bound keeps the covariance invertible. At the upper, labels are almost all noise."""
_COLUMN_BOUNDS = (-6, 6)
"""How far a column may stray from the common length scale, in prior standard deviations."""
_COMMON_START = -0.5
"""With no start given, the search begins at a kernel a little wider than the typical one."""
_LOG_NOISE_START = -3
"""The default start for the noise: about 5% of the signal's variance."""
_MOST_ITERATIONS = 20
"""Bounds the search's cost, which is cubic in the points at each step."""
_TOLERANCE = 1e-4
"""The search ends early at a step that lowers the cost by less than this fraction."""
_FAILED_COST = 1e12
"""Sends the search back from a covariance that is not positive definite."""

_MOST_GRADIENT_OUTPUTS = 32
"""Bounds the cost of the gradient outer product where there are many classes or targets."""
_LARGEST_EXPONENT = 40
"""Beyond this, `exp(-r)` is lost in the rounding of the kernel's constant."""
_SMALLEST_DISTANCE = 1e-5
"""Nearer points count as equal for `nu` 0.5, whose derivative is infinite at 0."""
_NOISE_GRID = np.logspace(1, -4, 11)
"""The noises that `fit_noise` tries. The largest is first, and so wins a tie."""
_LAPLACIAN_DECAYS = (0.06, 0.25, 1.0, 3.0)
"""The grid of `fit_laplacian`, as gamma times the mean distance. The first is nearly additive."""


@dataclass(frozen=True)
class Hyperparameters:
    """A Gaussian process's ARD length scales and its noise.

    Points are multiplied by `inverse_length_scales`, (n_columns,). `noise` is the noise's variance
    over the signal's.
    """

    inverse_length_scales: Array
    noise: float


class NoiseFit(NamedTuple):
    """A noise variance, and its negative log likelihood `cost`. Fits compare by cost first."""

    cost: float
    noise: float


class _Cost(NamedTuple):
    """A negative log likelihood, and its gradient in the hyperparameters' logarithms."""

    value: float
    by_inverse_length_scale: Array
    by_noise: float


def fit_noise(gram: Array, targets: Array) -> NoiseFit:
    """The noise on a grid that maximises the marginal likelihood, under any kernel.

    `gram` is (n_points, n_points), and `targets` is (n_points, n_outputs).
    """
    eigenvalues, eigenvectors = np.linalg.eigh(gram)
    squares = ((eigenvectors.T @ (targets - targets.mean(axis=0))) ** 2).sum(axis=1) + 1e-12
    variances = np.maximum(eigenvalues, 0) + _NOISE_GRID[:, None]
    costs = (np.log(variances).mean(axis=1) + np.log((squares / variances).sum(axis=1))).round(9)
    return NoiseFit(float(costs.min()), float(_NOISE_GRID[costs.argmin()]))


def fit_laplacian(points: Array, targets: Array) -> Hyperparameters:
    """The length scale and noise, on grids, that maximise a Laplacian kernel's likelihood.

    The kernel has `gamma` 1, and all columns get the same length scale.
    """
    distances = squareform(pdist(points, "cityblock"))
    factors = np.divide(_LAPLACIAN_DECAYS, distances.mean() or 1.0)
    fits = [fit_noise(np.exp(-factor * distances), targets) for factor in factors]
    best = fits.index(min(fits))
    return Hyperparameters(np.full(points.shape[1], factors[best]), fits[best].noise)


def fourth_root(products: Array) -> Array:
    """The fourth root of an average gradient outer product.

    Multiplying the points by it stretches the directions in which the predictions change. It is one
    step of Radhakrishnan et al.'s recursive feature machines (Science 383, 2024).
    """
    eigenvalues, eigenvectors = np.linalg.eigh(products)
    return (eigenvectors * (np.maximum(eigenvalues, 0) + 1e-8) ** 0.25) @ eigenvectors.T


def _fill_matern(
    points: Array, nu: float, values: Array, slopes: Array, queries: Array | None = None
) -> None:
    """Write the Matérn kernel to `values`, and its derivative by squared distance to `slopes`.

    Both are (n_queries, n_points), and the queries are by default the points. To work in place,
    `values` first holds the scaled distances `r`, and `slopes` holds `decay = exp(-r)`.
    """
    rows = points if queries is None else queries
    r = np.matmul(rows, -8 * nu * points.T, out=values)
    r += 4 * nu * np.einsum("ij,ij->i", rows, rows)[:, None]
    r += 4 * nu * np.einsum("ij,ij->i", points, points)
    if queries is None:
        np.fill_diagonal(r, 0)
    np.sqrt(r.clip(0, _LARGEST_EXPONENT**2, out=r), out=r)
    decay = np.exp(np.negative(r, out=slopes), out=slopes)
    if nu == 0.5:
        derivatives = -decay / np.maximum(r, _SMALLEST_DISTANCE)
        derivatives[r <= _SMALLEST_DISTANCE] = 0
        values[:] = decay
        slopes[:] = derivatives
    elif nu == 1.5:  # (1 + r) * decay, and -3 * decay.
        values += 1
        values *= decay
        slopes *= -3
    else:
        derivatives = -5 / 3 * (1 + r) * decay
        values[:] = (1 + r + r * r / 3) * decay
        slopes[:] = derivatives


@dataclass(frozen=True)
class GaussianProcess:
    """A Gaussian process's training data, with the smoothness `nu` of its Matérn kernel.

    `points` is (n_points, n_columns). `residuals`, (n_points, n_outputs), are the targets less
    their `mean`. A point's noise is divided by its entry in `weights`, which average 1.
    """

    points: Array
    residuals: Array
    mean: Array
    weights: Array
    nu: float

    @classmethod
    def on(cls, points: Array, targets: Targets, nu: float) -> Self:
        """The process for `targets` at `points`, centred on their weighted mean."""
        weights = targets.weights / targets.weights.mean()
        mean = np.average(targets.values, axis=0, weights=weights)
        return cls(points, residuals=targets.values - mean, mean=mean, weights=weights, nu=nu)

    def label_covariance(self, gram: Array, noise: float) -> Array:
        """The labels' covariance: `gram`, with the constant and the noise added in place."""
        gram += 1
        gram[np.diag_indices_from(gram)] += noise / self.weights
        return gram

    def fit_hyperparameters(
        self, start: Hyperparameters | None = None, *, each_column: bool = False
    ) -> Hyperparameters:
        """Type-II maximum likelihood, with log-normal priors on the length scales.

        It fits one length scale for all columns, or with `each_column` one for each (ARD). The
        search's variables are `[common, log(noise), *offsets]`, with an offset for each column:

            log(inverse_length_scales) = typical + common + _COLUMN_PRIOR * offsets

        At `typical`, the mean squared distance between points is 1.
        """
        n_columns = self.points.shape[1]
        n_offsets = n_columns if each_column else 0
        typical = -np.log(2 * self.points.var(axis=0).sum() or 1.0) / 2

        def hyperparameters(variables: Array) -> Hyperparameters:
            common, log_noise = variables[:2]
            offsets = variables[2:] if each_column else np.zeros(n_columns)
            inverse_length_scales = np.exp(typical + common + _COLUMN_PRIOR * offsets)
            return Hyperparameters(inverse_length_scales, float(np.exp(log_noise)))

        def negative_log_posterior(variables: Array) -> tuple[float, Array]:
            cost = self._negative_log_likelihood(hyperparameters(variables))
            z_score = variables[0] / _COMMON_PRIOR
            offsets = variables[2:]
            gradient = [cost.by_inverse_length_scale.sum() + z_score / _COMMON_PRIOR, cost.by_noise]
            if each_column:
                gradient.extend(_COLUMN_PRIOR * cost.by_inverse_length_scale + offsets)
            return cost.value + (z_score**2 + offsets @ offsets) / 2, np.array(gradient)

        if start:
            initial = [np.log(start.inverse_length_scales).mean() - typical, np.log(start.noise)]
        else:
            initial = [_COMMON_START, _LOG_NOISE_START]
        bounds = np.array([_COMMON_BOUNDS, _LOG_NOISE_BOUNDS] + [_COLUMN_BOUNDS] * n_offsets)
        best = minimize(
            negative_log_posterior,
            np.clip(np.r_[initial, np.zeros(n_offsets)], *bounds.T),
            jac=True,
            method="L-BFGS-B",
            bounds=bounds,
            options={"maxiter": _MOST_ITERATIONS, "ftol": _TOLERANCE},
        )
        # The search magnifies rounding, which differs with the chunks that the data came in.
        return hyperparameters(best.x.round(2))

    def posterior_mean(self, hyperparameters: Hyperparameters, queries: Array) -> Array:
        """The predictions at the points `queries`, (n_queries, n_outputs)."""
        scales = hyperparameters.inverse_length_scales
        points = self.points * scales
        covariance, _ = self._covariance_and_slopes(points, hyperparameters.noise)
        duals = np.linalg.solve(covariance, self.residuals)
        values, slopes = np.empty((2, len(queries), len(points)))
        _fill_matern(points, self.nu, values, slopes, queries=queries * scales)
        return values @ duals + duals.sum(axis=0) + self.mean

    def gradient_outer_product(self, hyperparameters: Hyperparameters) -> Array:
        """The average gradient outer product (AGOP) of the posterior mean, in the scaled points.

        It is (n_columns, n_columns), with a trace of 1.
        """
        points = self.points * hyperparameters.inverse_length_scales
        covariance, slopes = self._covariance_and_slopes(points, hyperparameters.noise)
        duals = np.linalg.solve(covariance, self.residuals)
        by_variance = np.argsort(-self.residuals.var(axis=0).round(9), kind="stable")
        products = np.zeros((points.shape[1], points.shape[1]))
        for dual in duals.T[by_variance[:_MOST_GRADIENT_OUTPUTS]]:
            weighted_slopes = slopes * dual
            gradients = points * weighted_slopes.sum(axis=1)[:, None] - weighted_slopes @ points
            products += gradients.T @ gradients
        return products / (np.trace(products) or 1.0)

    def _negative_log_likelihood(self, hyperparameters: Hyperparameters) -> _Cost:
        """The negative log marginal likelihood, up to a constant, with the signal profiled out."""
        points = self.points * hyperparameters.inverse_length_scales
        Y = self._varying_residuals
        covariance, slopes = self._covariance_and_slopes(points, hyperparameters.noise)
        if not factorise(covariance):
            return _Cost(_FAILED_COST, np.zeros(points.shape[1]), by_noise=-1.0)
        log_determinant = 2 * np.log(np.diag(covariance)).sum()
        invert_factorised(covariance)
        inverse = np.multiply(covariance, self._lower_triangle, out=covariance).T
        duals = blas.dsymm(1.0, inverse, Y)
        data_fit = float((duals * Y).sum()) + 1e-12
        value = (Y.shape[1] * log_determinant + Y.size * np.log(data_fit)) / 2

        # The derivative by each entry of the covariance, and from it the others by the chain rule.
        by_covariance = blas.dsyrk(
            alpha=-Y.size / data_fit / 2,
            a=duals,
            beta=Y.shape[1] / 2,
            c=inverse,
            overwrite_c=True,
        )
        # One triangle stands for both, and the other is zero.
        by_distance = np.multiply(slopes, by_covariance.T, out=slopes)
        sums = by_distance.sum(axis=0) + by_distance.sum(axis=1)
        by_scale = 4 * (sums @ points**2 - 2 * (points * (by_distance @ points)).sum(axis=0))
        by_noise = hyperparameters.noise * float(np.diag(by_covariance) @ (1 / self.weights))
        return _Cost(value, by_scale, by_noise)

    def _covariance_and_slopes(self, points: Array, noise: float) -> tuple[Array, Array]:
        """The labels' covariance, and its derivative by the squared distances.

        The next call overwrites both.
        """
        values, slopes = self._workspace
        _fill_matern(points, self.nu, values, slopes)
        return self.label_covariance(values, noise), slopes

    @cached_property
    def _workspace(self) -> Array:
        """Two reusable square arrays. Allocating them at each step would double its cost."""
        return np.empty((2, len(self.points), len(self.points)))

    @cached_property
    def _lower_triangle(self) -> Array:
        return np.tri(len(self.points))

    @cached_property
    def _varying_residuals(self) -> Array:
        """The residuals without constant outputs, such as a class that no point belongs to."""
        varies = np.ptp(self.residuals, axis=0) > 0
        return self.residuals[:, varies] if varies.any() else self.residuals
