"""Choosing a kernel's bandwidth: by the median heuristic, or by leave-one-out error."""

from dataclasses import replace
from functools import cache

import numpy as np

from dxnv.numerics.kernels.bases import evaluate_scaled, random_basis
from dxnv.numerics.kernels.kernels import Kernel, distance_parameters
from dxnv.numerics.matrices import Matrix, squared_norms
from dxnv.numerics.solvers.normal_equations import Examples
from dxnv.numerics.solvers.ridge import Ridge, minimise
from dxnv.numerics.solvers.whitening import feature_whitening
from dxnv.numerics.survey.scaling import Scaling

PROBE_ROWS = 256
"""The sample size for estimating the median distance."""
TUNING_ROWS = 2000
"""The most labelled rows used to tune a parameter by leave-one-out error. It bounds the cost."""
_MOST_TUNING_VALUES = 2**20
"""Bounds the tuning rows times the outputs, since a fit holds several arrays of that size."""
_FEWEST_TUNING_ROWS = 700
"""The floor on the tuning rows: enough for XNV to learn its kernels and to validate them."""
TUNING_FUNCTIONS = 400
"""The most basis functions in a trial fit, whose cost grows with their square."""

# Factors on the starting gamma, as powers of two. The smoothest kernel is first, and wins ties.
_LOG2_GAMMA_GRID = range(-6, 9, 2)
# One refinement, since each further gamma costs a kernel matrix and a search for its penalty.
_GAMMA_HALVINGS = 1
# The min-max kernel's share of a mixture. A wide Matérn kernel varies little, so small ones count.
MINMAX_SHARES = (0.8, 0.4, 0.15, 0.05, 0.015)
# Penalties over the features' total variance, as powers of ten. The strongest wins ties.
_LOG10_PENALTY_GRID = range(1, -10, -2)
# Three refinements reach a quarter of a power of ten.
_PENALTY_HALVINGS = 3

# The rounding error of x.x - 2 x.y + y.y between equal points, as a share of the squared norms.
_DISTANCE_ROUNDING = 1e-14
# Rows whose kernel value is this close to 1 are copies, which are alike under any bandwidth.
_COPY_TOLERANCE = 1e-6
# Gamma is too large if the median row has a smaller kernel value with its nearest neighbour.
_NEGLIGIBLE_KERNEL = 1e-4
# Gamma is too small below this share of the median heuristic's.
_NEGLIGIBLE_GAMMA = 1e-6


def tuning_rows(n_outputs: int) -> int:
    """The number of labelled rows to tune on. It is lower for many classes or targets."""
    return min(max(_MOST_TUNING_VALUES // n_outputs, _FEWEST_TUNING_ROWS), TUNING_ROWS)


def median_heuristic_gamma(kernel: Kernel, points: Matrix) -> float:
    """The median heuristic: one over the median distance between distinct, scaled `points`.

    The distance is the one that gamma multiplies: L1 or squared L2. For a kernel that is not
    stationary, it is the points' squared norm.
    """
    points = kernel.weighted(points)
    if kernel.stationary:
        kernel_parameters = distance_parameters(points, manhattan=kernel.family.manhattan)
        distances = evaluate_scaled(points, kernel_parameters)[np.triu_indices(points.shape[0], 1)]
    else:
        distances = squared_norms(points)
    rounding = 0 if kernel.family.manhattan else _DISTANCE_ROUNDING * squared_norms(points).max()
    distances = distances[distances > rounding]
    return float(1 / np.median(distances)) if distances.size else 1.0


def tuned_kernel(
    kernel: Kernel,
    scaling: Scaling | None,
    examples: Examples,
    count: int,
    *,
    fourier: bool,
    seed: int,
) -> Kernel:
    """`kernel` with the gamma, near its own, that has the least leave-one-out error on `examples`.

    Each gamma is judged by a small ridge regression with its best penalty, on at most `count`
    landmarks or, with `fourier`, random Fourier features. Any share of the min-max kernel is then
    chosen in the same way.
    """
    n_functions = min(count, TUNING_FUNCTIONS)
    X, targets = examples.X, examples.targets

    @cache
    def loss(candidate: Kernel) -> float:
        basis = random_basis(candidate, scaling, X, count=n_functions, fourier=fourier, seed=seed)
        features = basis.values(X) @ feature_whitening(basis.gram())
        variance = features.var(axis=0).sum() or 1.0
        ridge = Ridge(features, targets)
        ridge_loss = cache(lambda log10_penalty: ridge.loss(variance * 10.0**log10_penalty))
        return ridge_loss(minimise(ridge_loss, _LOG10_PENALTY_GRID, halvings=_PENALTY_HALVINGS))

    def gamma_loss(log2_factor: float) -> float:
        return loss(kernel.with_gamma_times(2**log2_factor))

    log2_factor = minimise(gamma_loss, _LOG2_GAMMA_GRID, halvings=_GAMMA_HALVINGS)
    tuned = kernel.with_gamma_times(2**log2_factor)
    if not kernel.minmax_share:
        return tuned
    mixtures = [replace(tuned, minmax_share=share) for share in MINMAX_SHARES]
    return min(mixtures, key=lambda mixture: round(loss(mixture), 9))


def bandwidth_fault(kernel: Kernel, points: Matrix) -> str | None:
    """For a gamma that is far too large or small for `points`, a phrase that says so; else None."""
    if not kernel.stationary or points.shape[0] < 3:
        return None
    typical = median_heuristic_gamma(kernel, points)
    values = evaluate_scaled(points, kernel.kernel_parameters(points))
    nearest = np.where(values < 1 - _COPY_TOLERANCE, values, 0).max(axis=1)
    if kernel.gamma > typical and np.median(nearest) < _NEGLIGIBLE_KERNEL:
        return "so large that the kernel is about zero between all rows"
    if kernel.gamma < _NEGLIGIBLE_GAMMA * typical:
        return "so small that the kernel is about one between all rows"
    return None
