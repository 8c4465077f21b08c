"""The kernels. Each is one entry of `KERNELS`, which holds all that other code knows about it."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
from numpy.random import Generator
from scipy import sparse

from dxnv._messages import UserError
from dxnv.numerics.kernels import kernel_profiles
from dxnv.numerics.kernels.kernel_tiles import KernelParameters
from dxnv.numerics.matrices import Array, Matrix, squared_norms

OVERFLOW_MESSAGE = (
    "The kernel's values overflow. Scale the columns (scale=True), or lower gamma or degree."
)
"""The error message for a fit whose kernel values are not finite."""

COUNT_MIXTURE = "minmax+matern"
"""The name that a fitted model reports for the mixture of min-max and Matérn kernels."""

_LOG2_E = float(np.log2(np.e))


@dataclass(frozen=True)
class Kernel:
    """A kernel, by name, with values for scikit-learn's parameters.

    The Matérn kernel's length scale is `1 / sqrt(2 * gamma)`, that of the RBF kernel which it
    approaches as `nu` grows.

    For sparse counts, the kernel may be a mixture, with the weight `minmax_share` on the min-max
    kernel. Its Matérn part multiplies the columns by the sparse `column_weights`, (1, n_columns).
    """

    name: str
    gamma: float = 1.0
    degree: int = 3
    coef0: float = 1.0
    nu: float = 1.5
    minmax_share: float = 0.0
    column_weights: Matrix = field(default=None, compare=False)

    @classmethod
    def for_counts(cls, sample: Matrix, nu: float, minmax_share: float) -> Self:
        """The min-max and Matérn mixture for sparse counts like `sample`, with `gamma` untuned.

        Min-max compares which substructures two graphs have, and Matérn how many. A column's weight
        is `sqrt(share of rows that have it / its standard deviation)`. Neither the few largest
        counts nor the many rare ones then decide the distance.
        """
        columns, positions = np.unique(sample.indices, return_inverse=True)
        counts = np.nan_to_num(sample.data.astype(np.float64))
        shares, means, squares = (
            np.bincount(positions, values) / sample.shape[0] for values in (None, counts, counts**2)
        )
        # The floor only touches a column that nearly every row has, with nearly one count.
        deviations = np.sqrt(np.maximum(squares - means**2, shares / 4))
        entries = np.sqrt(shares / deviations), columns, [0, len(columns)]
        weights = sparse.csr_array(entries, shape=(1, sample.shape[1]))
        return cls("matern", nu=nu, minmax_share=minmax_share, column_weights=weights)

    def weighted(self, points: Matrix) -> Matrix:
        """`points` times the `column_weights`, if there are any."""
        weights = self.column_weights
        if weights is None:
            return points
        points = sparse.csr_array(points)
        at = np.searchsorted(weights.indices, points.indices).clip(max=weights.nnz - 1)
        values = np.where(weights.indices[at] == points.indices, weights.data[at] * points.data, 0)
        return sparse.csr_array((values, points.indices, points.indptr), shape=points.shape)

    @property
    def title(self) -> str:
        """The name that a fitted model reports."""
        return COUNT_MIXTURE if self.minmax_share else self.name

    @property
    def family(self) -> "KernelFamily":
        """The definition of the kernel with this name. An unknown name raises a `UserError`."""
        if self.name not in KERNELS:
            raise UserError(f"Unknown kernel {self.name!r}; choose one of {', '.join(KERNELS)}.")
        return KERNELS[self.name]

    @property
    def stationary(self) -> bool:
        """Whether the kernel depends only on the difference between two rows."""
        return self.family.stationary

    @property
    def has_bandwidth(self) -> bool:
        """Whether the kernel uses `gamma`."""
        return "gamma" in self.family.takes

    def with_gamma_times(self, factor: float) -> Self:
        """The same kernel, with `gamma` times `factor`."""
        return replace(self, gamma=self.gamma * factor)

    def kernel_parameters(self, points: Matrix) -> KernelParameters:
        """What the tile routine needs to evaluate the kernel against each row of `points`."""
        parameters = self.family.parameters(self, self.weighted(points))
        if not self.minmax_share:
            return parameters
        return parameters._replace(
            vectors=points, minmax_share=self.minmax_share, column_weights=self.column_weights
        )

    def frequencies(self, count: int, n_columns: int, rng: Generator) -> Array:
        """Frequencies (count x n_columns) drawn from a stationary kernel's spectral density."""
        assert self.family.spectrum is not None
        return self.family.spectrum(self, (count, n_columns), rng)


@dataclass(frozen=True)
class KernelFamily:
    """A kernel's definition, for any values of its parameters.

    Attributes
    ----------
    parameters
        Expresses the kernel against some points in the terms of the tile routine.
    takes
        The parameters of `Kernel` that it uses.
    spectrum
        Draws frequencies for random Fourier features (Rahimi and Recht 2007). Exactly the
        stationary kernels have one.
    manhattan
        Whether `gamma` scales the L1 distance, and not the squared L2 distance.
    normalised
        Whether the kernel is 1 between a row and itself, and so measures similarity.
    """

    parameters: Callable[[Kernel, Matrix], KernelParameters]
    takes: tuple[str, ...] = ()
    spectrum: Callable[[Kernel, tuple[int, int], Generator], Array] | None = None
    manhattan: bool = False
    normalised: bool = True

    @property
    def stationary(self) -> bool:
        return self.spectrum is not None


def distance_parameters(
    points: Matrix,
    *,
    manhattan: bool,
    factor: float = 1,
    profile: int = kernel_profiles.POWER,
    degree: int = 1,
) -> KernelParameters:
    """Kernel parameters for `profile(factor * distance)`, by L1 or squared L2 to each point.

    With the defaults, the functions are the distances themselves.
    """
    if manhattan:
        parameters = _product_parameters(points, profile, degree=degree, slope=factor)
        return parameters._replace(manhattan=True)
    # |x - p|^2 = -2 x.p + p.p + x.x
    return KernelParameters(
        profile=profile,
        degree=degree,
        vectors=points,
        slope=-2 * factor,
        offsets=factor * squared_norms(points),
        curvature=factor,
    )


def _product_parameters(
    points: Matrix, profile: int, *, degree: int = 1, slope: float = 1.0, offset: float = 0.0
) -> KernelParameters:
    """Kernel parameters for `profile(slope * dot product + offset)`, with each point."""
    offsets = np.full(points.shape[0], float(offset))
    return KernelParameters(
        profile=profile, degree=degree, vectors=points, slope=slope, offsets=offsets
    )


def _exponential(kernel: Kernel, points: Matrix) -> KernelParameters:
    """`exp(-gamma * distance)`, which the tile routine computes in base 2."""
    return distance_parameters(
        points,
        manhattan=kernel.family.manhattan,
        factor=kernel.gamma * _LOG2_E,
        profile=kernel_profiles.DECAY,
    )


def _matern(kernel: Kernel, points: Matrix) -> KernelParameters:
    """The Matérn kernel for a `nu` of 0.5, 1.5 or 2.5, whose polynomials have degree 0, 1 or 2."""
    return distance_parameters(
        points,
        manhattan=False,
        factor=4 * kernel.nu * kernel.gamma,
        profile=kernel_profiles.MATERN,
        degree=int(kernel.nu),
    )


def _polynomial(kernel: Kernel, points: Matrix) -> KernelParameters:
    return _product_parameters(
        points, kernel_profiles.POWER, degree=kernel.degree, slope=kernel.gamma, offset=kernel.coef0
    )


def _linear(kernel: Kernel, points: Matrix) -> KernelParameters:
    return _product_parameters(points, kernel_profiles.POWER)


def _cosine(kernel: Kernel, points: Matrix) -> KernelParameters:
    norms = np.sqrt(squared_norms(points))
    unit_vectors = sparse.diags_array(1 / np.where(norms > 0, norms, 1)) @ points
    return _product_parameters(unit_vectors, kernel_profiles.COSINE)


def _tanimoto(kernel: Kernel, points: Matrix) -> KernelParameters:
    return _product_parameters(points, kernel_profiles.TANIMOTO)


def _normal_spectrum(kernel: Kernel, shape: tuple[int, int], rng: Generator) -> Array:
    return np.sqrt(2 * kernel.gamma) * rng.standard_normal(shape)


def _student_spectrum(kernel: Kernel, shape: tuple[int, int], rng: Generator) -> Array:
    normal = _normal_spectrum(kernel, shape, rng)
    return normal * np.sqrt(2 * kernel.nu / rng.chisquare(2 * kernel.nu, (shape[0], 1)))


def _cauchy_spectrum(kernel: Kernel, shape: tuple[int, int], rng: Generator) -> Array:
    return kernel.gamma * rng.standard_cauchy(shape)


KERNELS = {
    "rbf": KernelFamily(_exponential, takes=("gamma",), spectrum=_normal_spectrum),
    "matern": KernelFamily(_matern, takes=("gamma", "nu"), spectrum=_student_spectrum),
    "laplacian": KernelFamily(
        _exponential, takes=("gamma",), spectrum=_cauchy_spectrum, manhattan=True
    ),
    "polynomial": KernelFamily(_polynomial, takes=("gamma", "degree", "coef0"), normalised=False),
    "linear": KernelFamily(_linear, normalised=False),
    "cosine": KernelFamily(_cosine),
    "tanimoto": KernelFamily(_tanimoto),
}
