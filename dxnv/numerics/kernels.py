"""The kernels, each as a bank for the tile routine and, if it has one, as a spectrum."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import sparse

from dxnv.numerics import kernel_tiles
from dxnv.numerics.kernel_tiles import Bank, squared_norms
from dxnv.numerics.matrices import Array, Matrix

STATIONARY = ("rbf", "matern", "laplacian")
KERNELS = (*STATIONARY, "polynomial", "linear", "cosine", "tanimoto")

OVERFLOW = "The kernel's values overflow. Scale the columns (scale=True), or lower gamma or degree."

_LOG2_E = float(np.log2(np.e))


def distance_bank(
    points: Matrix,
    *,
    manhattan: bool,
    factor: float = 1,
    form: int = kernel_tiles.POWER,
    degree: int = 1,
) -> Bank:
    """A bank whose argument is `factor` times the L1, or squared L2, distance to each point."""
    if manhattan:
        return Bank(form, degree, points, factor, np.zeros(points.shape[0]), manhattan=True)
    return Bank(form, degree, points, -2 * factor, factor * squared_norms(points), factor)


@dataclass(frozen=True)
class Kernel:
    """A kernel with scikit-learn's parameters.

    The Matérn kernel's length scale is `1 / sqrt(2 * gamma)`, that of the RBF kernel which it
    approaches as `nu` grows.
    """

    name: str
    gamma: float = 1.0
    degree: int = 3
    coef0: float = 1.0
    nu: float = 1.5

    @property
    def stationary(self) -> bool:
        return self.name in STATIONARY

    @property
    def has_width(self) -> bool:
        return self.stationary or self.name == "polynomial"

    def narrowed(self, factor: float) -> Self:
        return replace(self, gamma=self.gamma * factor)

    def bank(self, points: Matrix) -> Bank:
        zeros = np.zeros(points.shape[0])
        match self.name:
            case "rbf" | "laplacian":
                manhattan, factor = self.name == "laplacian", self.gamma * _LOG2_E
                return distance_bank(
                    points, manhattan=manhattan, factor=factor, form=kernel_tiles.DECAY
                )
            case "matern":
                factor, degree = 4 * self.nu * self.gamma, int(self.nu)
                return distance_bank(
                    points, manhattan=False, factor=factor, form=kernel_tiles.MATERN, degree=degree
                )
            case "polynomial":
                return Bank(kernel_tiles.POWER, self.degree, points, self.gamma, zeros + self.coef0)
            case "linear":
                return Bank(kernel_tiles.POWER, 1, points, 1.0, zeros)
            case "cosine":
                norms = np.sqrt(squared_norms(points))
                units = sparse.diags_array(1 / np.where(norms > 0, norms, 1)) @ points
                return Bank(kernel_tiles.COSINE, 1, units, 1.0, zeros)
            case "tanimoto":
                return Bank(kernel_tiles.TANIMOTO, 1, points, 1.0, zeros)
        raise ValueError(f"Unknown kernel {self.name!r}; choose one of {', '.join(KERNELS)}.")

    def frequencies(self, count: int, n_columns: int, rng: np.random.Generator) -> Array:
        """Draws from a stationary kernel's Fourier transform (Rahimi and Recht 2007)."""
        if self.name == "laplacian":
            return self.gamma * rng.standard_cauchy((count, n_columns))
        frequencies = np.sqrt(2 * self.gamma) * rng.standard_normal((count, n_columns))
        if self.name == "matern":
            frequencies *= np.sqrt(2 * self.nu / rng.chisquare(2 * self.nu, (count, 1)))
        return frequencies
