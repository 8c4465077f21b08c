"""Weighted ridge regression with an intercept, and its leave-one-out error in closed form."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Self

import numpy as np
from scipy.linalg import blas

from dxnv.numerics.matrices import Array
from dxnv.numerics.whitening import inverse_factor, steady_inverse_factor


@dataclass(frozen=True)
class NormalEquations:
    """Weighted means, and products about them, over all labelled rows."""

    weight: float
    feature_mean: Array
    target_mean: Array
    gram: Array
    cross: Array

    @classmethod
    def from_products(cls, products: Array, origin: Array, n_targets: int) -> Self:
        """From the weighted products of `[features, targets, 1] - [origin, 0]`."""
        weight = products[-1, -1]
        mean = products[-1, :-1] / weight
        covariance = np.outer(mean, -weight * mean)
        covariance += products[:-1, :-1]
        covariance /= weight
        features, targets = slice(-n_targets), slice(-n_targets, None)
        mean = mean + origin
        return cls(
            weight,
            mean[features],
            mean[targets],
            covariance[features, features],
            covariance[features, targets],
        )

    def projected(self, projection: Array) -> "NormalEquations":
        return NormalEquations(
            self.weight,
            self.feature_mean @ projection,
            self.target_mean,
            projection.T @ self.gram @ projection,
            projection.T @ self.cross,
        )


@dataclass(frozen=True)
class RidgeFit:
    """`held_out` is each sampled row's prediction by the model fitted without it."""

    coefficients: Array
    intercept: Array
    held_out: Array
    loss: float


class Ridge:
    """Minimises the weighted *mean* squared error plus `sum(penalties * coefficients ** 2)`.

    `features`, `targets` and `weights` are either all the labelled rows, or a sample of them with
    the `equations` of all. Several targets count in the loss as they are, so scale them first.

    With a `metric`, the penalty is one number times `coefficients @ metric @ coefficients`. That
    equals whitening the features by the metric first, at a fraction of the cost.
    """

    def __init__(
        self,
        features: Array,
        targets: Array,
        weights: Array,
        equations: NormalEquations | None = None,
        metric: Array | None = None,
    ) -> None:
        self.weight = float(equations.weight if equations else weights.sum())
        self._totals, self._metric = equations, metric
        self._targets = targets
        self._weights = weights / self.weight
        self._feature_mean = equations.feature_mean if equations else self._weights @ features
        self._target_mean = equations.target_mean if equations else self._weights @ targets
        self._features = features - self._feature_mean

    @cached_property
    def _normal_equations(self) -> tuple[Array, Array]:
        if self._totals:
            return self._totals.gram, self._totals.cross
        weighted = self._features.T * self._weights
        return weighted @ self._features, weighted @ (self._targets - self._target_mean)

    def solve(self, penalties: Array | float) -> RidgeFit | None:
        """The fit, or None where the penalties are too small for a stable one."""
        n_rows, n_features = self._features.shape
        dual = self._totals is None and self._metric is None and n_rows <= n_features
        solution = (self._dual if dual else self._primal)(np.broadcast_to(penalties, n_features))
        if solution is None:
            return None
        coefficients, errors = solution
        return RidgeFit(
            coefficients,
            intercept=self._target_mean - self._feature_mean @ coefficients,
            held_out=self._targets - errors,
            loss=float(np.average((errors**2).mean(axis=1), weights=self._weights)),
        )

    def loss(self, penalties: Array | float) -> float:
        fit = self.solve(penalties)
        return np.inf if fit is None else fit.loss

    def _primal(self, penalties: Array) -> tuple[Array, Array] | None:
        gram, cross = self._normal_equations
        if self._metric is None:
            root = inverse_factor(gram + np.diag(penalties))
        else:
            root = steady_inverse_factor(gram + penalties[0] * self._metric)
        if root is None:
            return None
        coefficients = root @ (root.T @ cross)
        whitened = blas.dtrmm(1.0, root.T, self._features.T, lower=True).T
        leverage = self._weights * (1 + np.einsum("ij,ij->i", whitened, whitened))
        residuals = self._targets - self._target_mean - self._features @ coefficients
        return coefficients, residuals / np.maximum(1 - leverage, 1e-12)[:, None]

    def _dual(self, penalties: Array) -> tuple[Array, Array] | None:
        roots = np.sqrt(self._weights)[:, None]
        design = self._features * roots / np.sqrt(penalties)
        kernel = design @ design.T
        # Centring leaves the constant direction empty. Filling it keeps 1 - leverage, which is
        # tiny under a light penalty, from being the difference of two large numbers.
        filler = np.trace(kernel) / len(kernel)
        root = inverse_factor(kernel + filler * (roots @ roots.T) + np.eye(len(kernel)))
        if root is None:
            return None
        dual = root @ (root.T @ (roots * (self._targets - self._target_mean)))
        slack = np.einsum("ij,ij->i", root, root) - self._weights / (1 + filler)
        coefficients = design.T @ dual / np.sqrt(penalties)[:, None]
        return coefficients, dual / roots / np.maximum(slack, 1e-300)[:, None]


def descend(
    loss: Callable[[float], float], start: float, step: float, reach: int, halvings: int
) -> float:
    """A local minimum within `reach` steps of `start`, in as few evaluations as will find it.

    It tries upwards first, and a point must win by more than rounding.
    """
    loss = cache(loss)
    best = start
    for _ in range(halvings + 1):
        for move in step, -step:
            origin = best
            while abs(best + move - origin) <= reach * step and (
                loss(best + move) < loss(best) * (1 - 1e-4)
            ):
                best += move
            if best != origin:
                break
        step, reach = step / 2, 1
    return best


def minimise(loss: Callable[[float], float], grid: Sequence[float], halvings: int) -> float:
    """The best point of an even `grid`, refined between its neighbours.

    A later point must win by more than rounding, so list the safer end of the grid first.
    """
    loss = cache(loss)
    best, step = grid[0], abs(grid[1] - grid[0])
    candidates = list(grid)
    for _ in range(halvings + 1):
        for candidate in candidates:
            if min(grid) <= candidate <= max(grid) and loss(candidate) < loss(best) * (1 - 1e-5):
                best = candidate
        step /= 2
        candidates = [best + step, best - step]
    return best
