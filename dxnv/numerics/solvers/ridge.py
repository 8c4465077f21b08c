"""Weighted ridge regression, its closed-form leave-one-out error, and searches for its penalty.

Where rows are related, "leave-one-out" leaves out one whole group.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy.linalg import blas

from dxnv.numerics.matrices import Array
from dxnv.numerics.solvers.whitening import inverse_cholesky, jittered_inverse_cholesky
from dxnv.numerics.survey.groups import by_size, group_size
from dxnv.numerics.targets import Targets

# Leave-one-out divides by 1 - leverage. The primal form finds that by a subtraction from 1, which
# cannot resolve much less than this.
_PRIMAL_LEVERAGE_FLOOR = 1e-12
# The dual form avoids that subtraction, so its floor only prevents a division by zero.
_DUAL_LEVERAGE_FLOOR = 1e-300
# With more unsampled rows in the average row's group, leaving out the sampled ones would leak.
_MOST_UNSAMPLED_MATES = 0.25
# `descend` moves only for this relative fall in the loss, so rounding causes no further steps.
_DESCENT_TOLERANCE = 1e-4
# `minimise` prefers a later point only for this relative fall, so rounding breaks no ties.
_GRID_TOLERANCE = 1e-5


@dataclass(frozen=True)
class NormalEquations:
    """The centred normal equations of weighted least squares, over all labelled rows.

    `weight` is the rows' total weight. `gram` (features x features) and `cross` (features x
    targets) are weighted covariances: products about the means, divided by `weight`.
    """

    weight: float
    feature_mean: Array
    target_mean: Array
    gram: Array
    cross: Array

    @classmethod
    def from_products(cls, products: Array, origin: Array) -> Self:
        """Centre, in place, the weighted products of `D = [features - origin, 1]`.

        `products` is `D.T @ diag(weights) @ [D, targets]`. Only its upper triangle is read.
        """
        n_features = len(origin)
        weight = float(products[-1, n_features])
        products /= weight
        means = np.r_[products[:-1, n_features], products[-1, n_features:]]
        for row in range(n_features):
            products[row, row:] -= means[row] * means[row:]
            products[row, :row] = products[:row, row]
        return cls(
            weight=weight,
            feature_mean=means[:n_features] + origin,
            target_mean=means[n_features + 1 :],
            gram=products[:-1, :n_features],
            cross=products[:-1, n_features + 1 :],
        )

    def projected(self, projection: Array) -> "NormalEquations":
        """The normal equations of the features `features @ projection`."""
        return NormalEquations(
            weight=self.weight,
            feature_mean=self.feature_mean @ projection,
            target_mean=self.target_mean,
            gram=projection.T @ self.gram @ projection,
            cross=projection.T @ self.cross,
        )


@dataclass(frozen=True)
class RidgeFit:
    """A fitted ridge regression, with its leave-one-out predictions.

    `coefficients` is features x targets. `held_out` (rows x targets) is each sampled row's
    prediction by the model fitted without it, and `loss` is their weighted mean squared error.
    """

    coefficients: Array
    intercept: Array
    held_out: Array
    loss: float


class _Solution(NamedTuple):
    coefficients: Array
    leave_one_out_errors: Array


class Ridge:
    """A weighted ridge regression with an intercept, which can be solved for many penalties.

    It minimises the weighted *mean* squared error plus `sum(penalties * coefficients ** 2)`.

    `features` (rows x features) and `targets` are either all the labelled rows, or a sample of them
    with the normal `equations` of all. Several targets count in the loss as they are, so scale them
    first. A group cannot be left out of `equations` if the sample lacks some of its rows. Held-out
    predictions then come from a fit to the sample alone.

    With a `metric` (features x features), the penalty is one number times
    `coefficients @ metric @ coefficients`. That equals whitening the features by the metric first,
    at a fraction of the cost.
    """

    def __init__(
        self,
        features: Array,
        targets: Targets,
        equations: NormalEquations | None = None,
        metric: Array | None = None,
    ) -> None:
        self.weight = float(equations.weight if equations else targets.weights.sum())
        self._equations = equations
        self._metric = metric
        self._targets = targets.values
        self._weights = targets.weights / self.weight
        self._validation_weights = targets.validation_weights
        self._groups = None if targets.groups is None else list(by_size(targets.groups))
        self._feature_mean = equations.feature_mean if equations else self._weights @ features
        self._target_mean = equations.target_mean if equations else self._weights @ self._targets
        self._features = features - self._feature_mean

        self._of_sample, self._sample_penalty = None, 1.0
        if equations and targets.groups is not None:
            share = self._weights.sum()
            sampled, whole = group_size(targets.groups), group_size(targets.groups, share)
            if whole - sampled > _MOST_UNSAMPLED_MATES:
                self._of_sample = Ridge(features, targets, metric=metric)
                # A penalty is weighed against the number of groups, of which the sample has fewer.
                self._sample_penalty = sampled / (whole * share)

    @staticmethod
    def working_bytes(n_rows: int, n_features: int, n_outputs: int) -> int:
        """The memory that a ridge regression takes while it is solved, besides its arguments."""
        by_feature = n_features * (2 * n_rows + 2 * n_features + 2 * n_outputs)
        return 8 * (by_feature + 4 * n_rows * n_outputs)

    @cached_property
    def _gram_and_cross(self) -> tuple[Array, Array]:
        if self._equations:
            return self._equations.gram, self._equations.cross
        weighted = self._features.T * self._weights
        return weighted @ self._features, weighted @ (self._targets - self._target_mean)

    def solve(self, penalties: Array | float) -> RidgeFit | None:
        """The fit for one penalty, or one for each feature. None if the system is singular."""
        n_rows, n_features = self._features.shape
        penalties = np.broadcast_to(penalties, n_features)
        if self._equations is None and self._metric is None and n_rows <= n_features:
            solution = self._dual(penalties)
        else:
            solution = self._primal(penalties)
        if solution is None:
            return None
        coefficients = solution.coefficients
        errors = solution.leave_one_out_errors
        if self._of_sample:
            of_sample = self._of_sample.solve(penalties * self._sample_penalty)
            if of_sample is None:
                return None
            errors = self._targets - of_sample.held_out
        return RidgeFit(
            coefficients=coefficients,
            intercept=self._target_mean - self._feature_mean @ coefficients,
            held_out=self._targets - errors,
            loss=float(np.average((errors**2).mean(axis=1), weights=self._validation_weights)),
        )

    def loss(self, penalties: Array | float) -> float:
        """The leave-one-out mean squared error, or infinity where there is no stable fit."""
        if self._of_sample:
            return self._of_sample.loss(penalties * self._sample_penalty)
        fit = self.solve(penalties)
        return np.inf if fit is None else fit.loss

    def _primal(self, penalties: Array) -> _Solution | None:
        """Solve the features x features system."""
        gram, cross = self._gram_and_cross
        if self._metric is None:
            system = gram.copy()
            system[np.diag_indices_from(system)] += penalties
            whitening = inverse_cholesky(system)
        else:
            whitening = jittered_inverse_cholesky(gram + penalties[0] * self._metric)
        if whitening is None:
            return None
        coefficients = whitening @ (whitening.T @ cross)
        # features @ whitening, as a triangular product.
        whitened = blas.dtrmm(1.0, whitening.T, self._features.T, lower=True).T
        residuals = self._targets - self._target_mean - self._features @ coefficients
        if self._groups:
            for rows in self._groups:
                hat = (1 + _grams(whitened[rows])) * self._weights[rows][:, None]
                rest = (1 + _PRIMAL_LEVERAGE_FLOOR) * np.eye(rows.shape[1]) - hat
                residuals[rows] = np.linalg.solve(rest, residuals[rows])
            return _Solution(coefficients, residuals)
        # The 1 is the intercept's part of the leverage.
        leverage = self._weights * (1 + np.einsum("ij,ij->i", whitened, whitened))
        errors = residuals / np.maximum(1 - leverage, _PRIMAL_LEVERAGE_FLOOR)[:, None]
        return _Solution(coefficients, errors)

    def _dual(self, penalties: Array) -> _Solution | None:
        """Solve the rows x rows system."""
        root_weights = np.sqrt(self._weights)[:, None]
        design = self._features * root_weights
        design /= np.sqrt(penalties)
        kernel = design @ design.T
        # Centring leaves the constant direction empty. Filling it keeps 1 - leverage, which is
        # tiny under a light penalty, from being the difference of two large numbers.
        filler = np.trace(kernel) / len(kernel)
        kernel = blas.dger(filler, root_weights, root_weights, a=kernel.T, overwrite_a=True).T
        kernel[np.diag_indices_from(kernel)] += 1
        whitening = inverse_cholesky(kernel)
        if whitening is None:
            return None
        dual = whitening @ (whitening.T @ (root_weights * (self._targets - self._target_mean)))
        coefficients = design.T @ dual / np.sqrt(penalties)[:, None]
        if self._groups:
            for rows in self._groups:
                rest = _grams(whitening[rows]) - _grams(root_weights[rows]) / (1 + filler)
                dual[rows] = np.linalg.solve(rest, dual[rows])
            return _Solution(coefficients, dual / root_weights)
        inverse_diagonal = np.einsum("ij,ij->i", whitening, whitening)
        one_minus_leverage = inverse_diagonal - self._weights / (1 + filler)
        errors = dual / root_weights / np.maximum(one_minus_leverage, _DUAL_LEVERAGE_FLOOR)[:, None]
        return _Solution(coefficients, errors)


def _grams(stacked: Array) -> Array:
    """The inner products among the rows of each matrix of (n_groups, size, n_columns)."""
    return stacked @ stacked.transpose(0, 2, 1)


def descend(
    loss: Callable[[float], float], start: float, step: float, max_steps: int, halvings: int
) -> float:
    """A local minimum of `loss`, by a line search from `start` that needs few evaluations.

    It takes up to `max_steps` steps while the loss falls by more than rounding, upwards first.
    Then, `halvings` times, it halves the step and takes at most one more.
    """
    loss = cache(loss)
    best = start
    for _ in range(halvings + 1):
        for move in step, -step:
            origin = best
            while abs(best + move - origin) <= max_steps * step and (
                loss(best + move) < loss(best) * (1 - _DESCENT_TOLERANCE)
            ):
                best += move
            if best != origin:
                break
        step /= 2
        max_steps = 1
    return best


def minimise(loss: Callable[[float], float], grid: Sequence[float], halvings: int) -> float:
    """The minimum of `loss` on an even `grid`, refined by halving the step `halvings` times.

    A later point must win by more than rounding, so list the safer end of the grid first.
    """
    loss = cache(loss)
    best = grid[0]
    step = abs(grid[1] - grid[0])
    candidates = list(grid)
    for _ in range(halvings + 1):
        for candidate in candidates:
            in_range = min(grid) <= candidate <= max(grid)
            if in_range and loss(candidate) < loss(best) * (1 - _GRID_TOLERANCE):
                best = candidate
        step /= 2
        candidates = [best + step, best - step]
    return best
