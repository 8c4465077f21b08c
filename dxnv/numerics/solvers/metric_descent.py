"""Refining a metric, and a kernel on it, by stochastic gradient descent on leave-one-out error.

Each step solves exact kernel ridge regression on a few *patches*: a few hundred rows each, around a
random row. Errors there show which columns matter at the fine scale where local models work.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count, islice
from typing import NamedTuple, Self

import numpy as np
from scipy.linalg import get_lapack_funcs
from scipy.special import expit

from dxnv.numerics.matrices import Array
from dxnv.numerics.targets import Targets

PATCH_ROWS = 300
"""The rows in a patch. Its cost is cubic in them."""
_N_STEPS = 100
"""More steps gain under 1% on the public sets."""
_PATCHES_PER_STEP = 4
"""Patches differ much, so a step averages several."""
_STEPS_PER_SEARCH = 10
"""The steps between updates of the points that patches are found in, as the metric changes."""
_MOST_TRIES = 10
"""The most centres tried for each patch. A patch with constant targets is skipped."""
_AVERAGED_STEPS = 40
"""The number of final iterates that are averaged, which evens out their noise."""

_LEARNING_RATE = 0.15
"""Adam's learning rate, in the units of `_Variables`."""
_MOMENTUM = 0.8
"""Adam's beta1. It is lower than usual, because the steps are few."""
_SQUARES_DECAY = 0.95
"""Adam's beta2, and also the decay of the running mean of the loss."""
_POOLED_SQUARES = 0.3
"""Shrinks each squared gradient towards its group's mean, so that useless columns move slowly."""
_OWN_LOSS_SHARE = 0.3
"""A patch's gradient is divided by a mix of its own loss, with this weight, and the mean loss."""
_KNEE = 4.0
"""The pseudo-Huber loss turns linear at this multiple of the typical squared error."""
_LEAST_PRIOR = 0.6
"""The weight of the prior, for labels without noise."""
_PRIOR_PER_NOISE = 10.0
"""The prior's extra weight per unit of unexplained variance, as noisy labels mislead more."""
_MIXING_UNIT = 0.1
"""The prior standard deviation of an entry that mixes two columns."""

_FIRST_KERNEL = (-2.5, -0.35, -1.0)
"""Where `_Variables.kernel` starts: noise of 8%, and a wide and rough kernel."""
_KERNEL_BOUNDS = ((-10, -3, -4), (3, 2.7, 4))
"""The lower and upper bounds on `_Variables.kernel`. Less noise is lost in float32 rounding."""
_SMALLEST_DISTANCE = 1e-3
"""Nearer points count as copies, at which a rough kernel has no derivative."""
_LARGEST_DISTANCE = 40
"""Beyond this the kernel is negligible, and its products would be slow subnormal numbers."""


class LocalKernel(NamedTuple):
    """The kernel `(1 + smoothness * r) * exp(-r)`, and the labels' `noise` variance under it.

    `r` squared is `gamma` times a squared distance, over the total variance of the rows around. A
    `smoothness` of 0 gives the Matérn kernel of order 1/2, and 1 gives that of order 3/2.
    """

    gamma: float
    smoothness: float
    noise: float


class _Variables(NamedTuple):
    """The optimised variables, or a gradient in them. All but `kernel` have a unit normal prior.

    `mixing` is (n_columns, n_columns), or empty for a diagonal metric.
    """

    kernel: Array  # (3,): log(noise), log(gamma) / 2 and logit(smoothness) / 2
    log_scales: Array  # (n_columns,)
    linear_logits: Array  # (n_columns,): logit(Metric.shares)
    mixing: Array

    @property
    def local_kernel(self) -> LocalKernel:
        log_noise, log_root, half_logit = self.kernel
        return LocalKernel(
            gamma=float(np.exp(2 * log_root)),
            smoothness=float(expit(2 * half_logit)),
            noise=float(np.exp(log_noise)),
        )


@dataclass(frozen=True)
class Metric:
    """The map `((shares * values + (1 - shares) * ranks) * scales) @ mixing`, from a row's columns.

    `shares` and `scales` are (n_columns,). `mixing` is square, or None for a diagonal metric.
    """

    shares: Array
    scales: Array
    mixing: Array | None

    def blended(self, values: Array, ranks: Array) -> Array:
        """The scaled columns, before they are mixed."""
        slopes = (self.shares * self.scales).astype(values.dtype)
        return values * slopes + ranks * (self.scales.astype(values.dtype) - slopes)

    def mixed(self, blended: Array) -> Array:
        return blended if self.mixing is None else blended @ self.mixing.astype(blended.dtype)


@dataclass(frozen=True)
class Patch:
    """Kernel ridge regression on a few points, with the parts that its gradient needs.

    `points` are centred, and were multiplied by `factor`, so that their `distances` are the
    kernel's `r`. `decays` are `exp(-r)`, and `inverse` is that of the labels' covariance.
    """

    points: Array
    factor: float
    distances: Array
    decays: Array
    inverse: Array

    @classmethod
    def solved(cls, points: Array, weights: Array, kernel: LocalKernel) -> Self | None:
        """Solve the patch on `points`. None if its covariance is not positive definite."""
        points = points - points.mean(axis=0)
        variance = float(np.einsum("ij,ij", points, points)) / len(points)
        factor = (kernel.gamma / variance) ** 0.5 if variance > 1e-30 else 0.0
        points *= factor
        squared_norms = np.einsum("ij,ij->i", points, points)
        distances = points @ (-2 * points.T)
        distances += squared_norms[:, None]
        distances += squared_norms
        np.fill_diagonal(distances, 0)
        np.sqrt(distances.clip(0, _LARGEST_DISTANCE**2, out=distances), out=distances)
        decays = np.exp(-distances)
        covariance = decays * (1 + kernel.smoothness * distances)
        covariance[np.diag_indices(len(points))] += kernel.noise / weights

        factorise, invert = get_lapack_funcs(("potrf", "potri"), (covariance,))
        cholesky, failed = factorise(covariance.T, lower=True, overwrite_a=True)
        if failed:
            return None
        lower, _ = invert(cholesky, lower=True, overwrite_c=True)
        inverse = lower + lower.T
        np.fill_diagonal(inverse, lower.diagonal())
        return cls(points, factor, distances=distances, decays=decays, inverse=inverse)

    def errors(self, values: Array) -> Array:
        """The leave-one-out errors in predicting `values`, (n_points, n_outputs)."""
        return self.inverse @ (values - values.mean(axis=0)) / self.inverse.diagonal()[:, None]

    def gradients(
        self, targets: Targets, kernel: LocalKernel, knee: float
    ) -> tuple[float, Array, Array]:
        """The mean loss, and its gradients in `_Variables.kernel` and in the points.

        The loss is pseudo-Huber: the squared error, until that nears `knee`. See Rasmussen and
        Williams, "Gaussian Processes for Machine Learning", section 5.4.2.
        """
        errors = self.errors(targets.values)
        diagonal = self.inverse.diagonal()
        squares = np.einsum("ij,ij->i", errors, errors)
        softening = np.sqrt(1 + squares / max(knee, 1e-12))
        loss = 2 * np.mean(targets.weights * squares / (1 + softening))
        # Its gradient is that of the squared error, under smaller weights.
        weights = targets.weights / (softening * len(errors))
        losses = weights * squares
        stretched = self.inverse * np.sqrt(2 * losses / diagonal)
        by_covariance = stretched @ stretched.T
        pulls = self.inverse @ (errors * (weights / diagonal)[:, None])
        duals = errors * diagonal[:, None]
        by_covariance -= np.hstack([pulls, duals]) @ np.hstack([duals, pulls]).T
        by_noise = kernel.noise * (by_covariance.diagonal() / targets.weights).sum()

        smoothness, distances = kernel.smoothness, self.distances
        by_covariance *= self.decays
        by_smoothness = 2 * smoothness * (1 - smoothness) * np.vdot(by_covariance, distances)
        slopes = (1 - smoothness) / np.maximum(distances, _SMALLEST_DISTANCE) + smoothness
        slopes *= distances > _SMALLEST_DISTANCE
        slopes *= by_covariance
        by_points = 2 * (slopes @ self.points - self.points * slopes.sum(axis=1)[:, None])
        by_width = float(np.vdot(by_points, self.points))
        # Stretching all the points alike changes nothing, as `factor` undoes it.
        by_points -= self.points * (by_width / (len(errors) * kernel.gamma))
        by_kernel = np.array([by_noise, by_width, by_smoothness])
        return float(loss), by_kernel, by_points * self.factor


def nearest_rows(points: Array, centres: Iterator[int]) -> Iterator[Array]:
    """For each of the rows `centres`, the positions of the `PATCH_ROWS` points nearest to it."""
    size = min(PATCH_ROWS, len(points))
    squared_norms = np.einsum("ij,ij->i", points, points)
    for centre in centres:
        distances = squared_norms - 2 * (points @ points[centre])
        yield np.sort(np.argpartition(distances, size - 1)[:size])


@dataclass(frozen=True)
class MetricDescent:
    """Stochastic gradient descent from the metric `start`, on labelled rows in random order.

    `values` and `ranks`, (n_rows, n_columns), are the standardised and rank-transformed columns, in
    the dtype that patches are solved in. Without `local`, a patch is a uniform sample, as suits a
    global model.
    """

    values: Array
    ranks: Array
    targets: Targets
    start: Metric
    local: bool = True

    def run(self, *, moves_metric: bool = True) -> tuple[Metric, LocalKernel]:
        """The refined metric and its kernel. Without `moves_metric`, only the kernel is fitted."""
        n_rows, n_columns = self.values.shape
        variables = _Variables(
            kernel=np.array(_FIRST_KERNEL),
            log_scales=np.zeros(n_columns),
            linear_logits=np.zeros(n_columns),
            mixing=np.zeros((0, 0) if self.start.mixing is None else (n_columns, n_columns)),
        )
        kernel_optimiser, *metric_optimisers = map(_Adam, variables)
        totals = [np.zeros_like(part) for part in variables]
        centres = (number % n_rows for number in count())
        n_patches = _PATCHES_PER_STEP if n_rows > PATCH_ROWS else 1
        typical_loss = 0.0
        variance = self.targets.values.var(axis=0).sum() or 1.0
        for step in range(_N_STEPS):
            if step % _STEPS_PER_SEARCH == 0:
                patches = self._patches(self.metric(variables), centres)
            tried = (
                rows
                for rows in islice(patches, _MOST_TRIES * n_patches)
                if self._has_varied_targets(rows)
            )
            # The objective is n_rows / 2 times the logarithm of the loss, plus the prior's.
            prior = _LEAST_PRIOR + _PRIOR_PER_NOISE * typical_loss / variance
            gradients = [2 * prior * part / n_rows for part in variables]
            gradients[0][:] = 0  # The kernel has no prior.
            for rows in islice(tried, n_patches):
                loss, gradient = self.gradient(variables, rows, _KNEE * typical_loss or np.inf)
                typical_loss += (loss - typical_loss) * (1 - _SQUARES_DECAY if typical_loss else 1)
                divisor = _OWN_LOSS_SHARE * loss + (1 - _OWN_LOSS_SHARE) * typical_loss
                for total, part in zip(gradients, gradient, strict=True):
                    total += part / (n_patches * divisor or 1.0)
            kernel_optimiser.step(gradients[0], pooled=False)
            if moves_metric:
                for optimiser, part in zip(metric_optimisers, gradients[1:], strict=True):
                    optimiser.step(part, pooled=True)
            variables.kernel.clip(*_KERNEL_BOUNDS, out=variables.kernel)
            if step >= _N_STEPS - _AVERAGED_STEPS:
                totals = [total + part for total, part in zip(totals, variables, strict=True)]
        mean = _Variables(*(total / _AVERAGED_STEPS for total in totals))
        return self.metric(mean), mean.local_kernel

    def metric(self, variables: _Variables) -> Metric:
        mixing = self.start.mixing
        if mixing is not None:
            mixing = mixing + _MIXING_UNIT * variables.mixing @ mixing
        scales = self.start.scales * np.exp(variables.log_scales)
        return Metric(expit(variables.linear_logits), scales, mixing)

    def _patches(self, metric: Metric, centres: Iterator[int]) -> Iterator[Array]:
        if self.local:
            return nearest_rows(metric.mixed(metric.blended(self.values, self.ranks)), centres)
        n_rows = len(self.values)
        size = min(PATCH_ROWS, n_rows)
        return (np.random.default_rng(at).choice(n_rows, size, replace=False) for at in centres)

    def _has_varied_targets(self, rows: Array) -> bool:
        return bool(np.ptp(self.targets.values[rows], axis=0).any())

    def gradient(self, variables: _Variables, rows: Array, knee: float) -> tuple[float, _Variables]:
        """The mean loss of the patch of these `rows`, and its gradient."""
        metric, kernel = self.metric(variables), variables.local_kernel
        values, ranks, dtype = self.values[rows], self.ranks[rows], self.values.dtype
        outputs = self.targets.values[rows]
        targets = Targets(
            outputs[:, np.ptp(outputs, axis=0) > 0].astype(dtype),
            self.targets.weights[rows].astype(dtype),
        )
        blended = metric.blended(values, ranks)
        blended -= blended.mean(axis=0)
        patch = Patch.solved(metric.mixed(blended), targets.weights, kernel)
        if patch is None:
            more_noise = _Variables(*map(np.zeros_like, variables))
            more_noise.kernel[0] = -1
            return 1.0, more_noise

        loss, by_kernel, by_points = patch.gradients(targets, kernel, knee)
        by_blended, by_mixing = by_points, variables.mixing
        if metric.mixing is not None and self.start.mixing is not None:
            by_blended = by_points @ metric.mixing.T.astype(dtype)
            by_mixing = _MIXING_UNIT * (blended.T @ by_points) @ self.start.mixing.T
        by_shares = np.einsum("ij,ij->j", by_blended, values - ranks) * metric.scales
        return loss, _Variables(
            kernel=by_kernel,
            log_scales=np.einsum("ij,ij->j", by_blended, blended),
            linear_logits=by_shares * metric.shares * (1 - metric.shares),
            mixing=by_mixing,
        )


class _Adam:
    """Adam (Kingma and Ba 2015), on one group of `variables`, which it changes in place."""

    def __init__(self, variables: Array) -> None:
        self._variables = variables
        self._mean = np.zeros_like(variables)
        self._squares = np.zeros_like(variables)
        self._n_steps = 0

    def step(self, gradient: Array, *, pooled: bool) -> None:
        squares = gradient**2
        if pooled and squares.size:
            squares += _POOLED_SQUARES * (squares.mean() - squares)
        self._n_steps += 1
        self._mean += (1 - _MOMENTUM) * (gradient - self._mean)
        self._squares += (1 - _SQUARES_DECAY) * (squares - self._squares)
        mean = self._mean / (1 - _MOMENTUM**self._n_steps)
        size = np.sqrt(self._squares / (1 - _SQUARES_DECAY**self._n_steps))
        self._variables -= _LEARNING_RATE * mean / (size + 1e-9)
