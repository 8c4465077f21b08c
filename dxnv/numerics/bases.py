"""Sets of basis functions on raw rows: kernels around landmarks, or random waves."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from dxnv.numerics import kernel_tiles
from dxnv.numerics.kernel_tiles import Accumulator, KernelParameters, run_tiles
from dxnv.numerics.kernels import Kernel
from dxnv.numerics.matrices import Array, Matrix, as_matrix
from dxnv.numerics.scaling import Scaling

BATCH_BYTES = 2**24
"""The size of the largest float64 array of basis values that a task holds."""

_NO_WEIGHTS = np.empty((0, 0))


def batches(n_rows: int, width: int, fewest: int = kernel_tiles.TILE_ROWS) -> Iterator[slice]:
    """Spans of rows whose `width` values each stay within `BATCH_BYTES`, if `fewest` allows."""
    step = max(BATCH_BYTES // (8 * width), fewest)
    return (slice(top, min(top + step, n_rows)) for top in range(0, n_rows, step))


def scaled(X: Matrix, scaling: Scaling | None) -> Matrix:
    """Rows as the kernel sees them, in float64. Sparse rows only lose their NaN."""
    if scaling is not None:
        return scaling.apply(X)
    X = X.astype(np.float64)
    X.data = np.nan_to_num(X.data)
    return X


def evaluate(
    X: Matrix, scaling: Scaling | None, kernel_parameters: KernelParameters, dtype: Any = np.float64
) -> Array:
    """The rows x functions values themselves."""
    n_rows = X.shape[0]
    out = np.zeros((n_rows, kernel_parameters.vectors.shape[0]))
    run_tiles(
        X,
        scaling,
        kernel_parameters,
        Accumulator(out, np.arange(n_rows), np.ones(n_rows), _NO_WEIGHTS),
        dtype,
    )
    return out


def among(points: Matrix, kernel_parameters: KernelParameters) -> Array:
    """The values of `kernel_parameters` at points that are already scaled."""
    dense = isinstance(points, np.ndarray)
    return evaluate(
        as_matrix(points), Scaling.identity(points.shape[1]) if dense else None, kernel_parameters
    )


@dataclass(frozen=True)
class Basis(ABC):
    """Functions of a raw row. `scaling` is None for sparse rows, which are used as they are."""

    scaling: Scaling | None

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def kernel_parameters(self) -> KernelParameters: ...

    @abstractmethod
    def gram(self) -> Array:
        """The functions' inner products in the kernel's space. Whitening by it gives features."""

    @abstractmethod
    def take(self, span: slice) -> Self: ...

    def values(self, X: Matrix, dtype: Any = np.float64) -> Array:
        return evaluate(X, self.scaling, self.kernel_parameters(), dtype)

    def add_to_buckets(
        self, X: Matrix, buckets: Array, signs: Array, out: Array, dtype: Any
    ) -> None:
        """Add the values at row i, times `signs[i]`, to the first columns of `out[buckets[i]]`."""
        run_tiles(
            X,
            self.scaling,
            self.kernel_parameters(),
            Accumulator(out, buckets, signs, _NO_WEIGHTS),
            dtype,
        )

    def combine(self, X: Matrix, weights: Array, dtype: Any) -> Array:
        """`values(X) @ weights`, without ever holding the values."""
        out = np.zeros((X.shape[0], weights.shape[1]))
        accumulator = Accumulator(out, np.arange(0), np.empty(0), weights.T)
        run_tiles(X, self.scaling, self.kernel_parameters(), accumulator, dtype)
        return out


@dataclass(frozen=True)
class Landmarks(Basis):
    """The kernel between a row and each of `points`, which are already scaled."""

    kernel: Kernel
    points: Matrix

    def __len__(self) -> int:
        return int(self.points.shape[0])

    def kernel_parameters(self) -> KernelParameters:
        return self.kernel.kernel_parameters(self.points)

    def gram(self) -> Array:
        return among(self.points, self.kernel_parameters())

    def take(self, span: slice | Array) -> Self:
        return replace(self, points=self.points[span])

    def placed(self, X: Matrix) -> Self:
        """The same kernel, around these raw rows."""
        return replace(self, points=scaled(X, self.scaling))

    def in_raw_units(self) -> Matrix:
        if self.scaling is None:
            return self.points
        return self.points * self.scaling.scale + self.scaling.centre


@dataclass(frozen=True)
class FourierBasis(Basis):
    """`cos(frequencies @ x + phases)`: random Fourier features, up to a constant factor."""

    frequencies: Array
    phases: Array

    @classmethod
    def draw(
        cls, scaling: Scaling | None, kernel: Kernel, count: int, n_columns: int, seed: int
    ) -> Self:
        rng = np.random.default_rng(seed)
        phases = rng.uniform(0, 2 * np.pi, count)
        return cls(scaling, kernel.frequencies(count, n_columns, rng), phases)

    def __len__(self) -> int:
        return len(self.phases)

    def kernel_parameters(self) -> KernelParameters:
        return KernelParameters(
            kernel_tiles.FOURIER, 1, self.frequencies, 1 / (2 * np.pi), self.phases / (2 * np.pi)
        )

    def gram(self) -> Array:
        return np.eye(len(self)) * (len(self) / 2)

    def take(self, span: slice) -> Self:
        return replace(self, frequencies=self.frequencies[span], phases=self.phases[span])
