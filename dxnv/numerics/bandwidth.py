"""Choosing a kernel's width, with labels or without."""

from functools import cache

import numpy as np

from dxnv.numerics.bases import Basis, FourierBasis, Landmarks, among, scaled
from dxnv.numerics.kernel_tiles import squared_norms
from dxnv.numerics.kernels import Kernel, distance_parameters
from dxnv.numerics.matrices import Matrix
from dxnv.numerics.normal_equations import Examples
from dxnv.numerics.ridge import Ridge, minimise
from dxnv.numerics.scaling import Scaling
from dxnv.numerics.whitening import feature_whitening

PROBE_ROWS = 256
"""Rows enough to judge typical distances by."""
TUNING_ROWS = 2000
TUNING_FUNCTIONS = 400

# Powers of two around the typical gamma, and of ten for the ridge.
_BANDWIDTHS = range(-6, 9, 2)
_RIDGES = range(1, -10, -2)


def typical_gamma(kernel: Kernel, points: Matrix) -> float:
    """One over the median distance between distinct points, in the measure that gamma scales."""
    if kernel.stationary:
        kernel_parameters = distance_parameters(points, manhattan=kernel.family.manhattan)
        sizes = among(points, kernel_parameters)[np.triu_indices(points.shape[0], 1)]
    else:
        sizes = squared_norms(points)
    # The expansion of a squared distance leaves rounding where two points are equal.
    rounding = 0 if kernel.family.manhattan else 1e-14 * squared_norms(points).max()
    sizes = sizes[sizes > rounding]
    return float(1 / np.median(sizes)) if sizes.size else 1.0


def tuned_kernel(
    kernel: Kernel,
    scaling: Scaling | None,
    examples: Examples,
    count: int,
    *,
    fourier: bool,
    seed: int,
) -> Kernel:
    """The width, around `kernel`'s, that gives a small ridge regression the least error.

    It has at most `count` basis functions, and is judged by leave-one-out on `examples`.
    """
    count, X, targets = min(count, TUNING_FUNCTIONS), examples.X, examples.targets
    points = scaled(X[:count], scaling)

    def loss(power: float) -> float:
        candidate = kernel.narrowed(2**power)
        basis: Basis = Landmarks(scaling, candidate, points)
        if fourier:
            basis = FourierBasis.draw(scaling, candidate, count, X.shape[1], seed)
        features = basis.values(X) @ feature_whitening(basis.gram())
        variance = features.var(axis=0).sum() or 1.0
        ridge = Ridge(features, targets.values, targets.weights)
        ridge_loss = cache(lambda exponent: ridge.loss(variance * 10.0**exponent))
        return ridge_loss(minimise(ridge_loss, _RIDGES, halvings=3))

    return kernel.narrowed(2 ** minimise(loss, _BANDWIDTHS, halvings=1))


def bandwidth_fault(kernel: Kernel, points: Matrix) -> str | None:
    """What is wrong, if this width leaves the kernel unable to tell near rows from far ones."""
    if not kernel.stationary or points.shape[0] < 3:
        return None
    typical = typical_gamma(kernel, points)
    values = among(points, kernel.kernel_parameters(points))
    # Copies of a row are alike under any width.
    nearest = np.where(values < 1 - 1e-6, values, 0).max(axis=1)
    if kernel.gamma > typical and np.median(nearest) < 1e-4:
        return "so large that the kernel is about zero between all rows"
    if kernel.gamma < 1e-6 * typical:
        return "so small that the kernel is about one between all rows"
    return None
