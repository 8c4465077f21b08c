"""Basis functions of raw rows: kernels around landmarks, or random Fourier features."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import DTypeLike
from scipy import sparse

from dxnv.numerics.kernels import kernel_profiles, kernel_tiles
from dxnv.numerics.kernels.fused import FusedSums, InputTransform
from dxnv.numerics.kernels.kernel_tiles import Accumulator, KernelParameters, run_tiles
from dxnv.numerics.kernels.kernels import Kernel
from dxnv.numerics.matrices import Array, Matrix, as_matrix
from dxnv.numerics.survey.scaling import Scaling

BATCH_BYTES = 2**24
"""The size of the largest float64 array of basis values that a task holds. It bounds memory."""


def batches(
    n_rows: int, values_per_row: int, fewest: int = kernel_tiles.TILE_ROWS
) -> Iterator[slice]:
    """Slices of rows that each fit in `BATCH_BYTES`, at `values_per_row` float64 values each.

    All but the last have at least `fewest` rows, even if that takes more bytes.
    """
    step = max(BATCH_BYTES // (8 * values_per_row), fewest)
    return (slice(top, min(top + step, n_rows)) for top in range(0, n_rows, step))


def scaled(X: Matrix, scaling: Scaling | None) -> Matrix:
    """Raw rows imputed and scaled, in float64. Without a `scaling` they are CSR, and NaN is 0."""
    if scaling is not None:
        return scaling.apply(X)
    X = sparse.csr_array(X, dtype=np.float64, copy=True)
    X.data = np.nan_to_num(X.data)
    return X


def evaluate(
    X: Matrix,
    scaling: Scaling | None,
    kernel_parameters: KernelParameters,
    dtype: DTypeLike = np.float64,
) -> Array:
    """The basis functions' values at raw rows, as rows x functions.

    The result is float64, whichever `dtype` the tiles are computed in.
    """
    n_rows = X.shape[0]
    out = np.zeros((n_rows, kernel_parameters.vectors.shape[0]))
    # Each row has a bucket of its own.
    accumulator = Accumulator.into_buckets(out, buckets=np.arange(n_rows), signs=np.ones(n_rows))
    run_tiles(X, scaling, kernel_parameters, accumulator=accumulator, dtype=dtype)
    return out


def evaluate_scaled(points: Matrix, kernel_parameters: KernelParameters) -> Array:
    """The basis functions' values at `points` that are already scaled, as points x functions."""
    scaling = Scaling.identity(points.shape[1]) if isinstance(points, np.ndarray) else None
    return evaluate(as_matrix(points), scaling, kernel_parameters)


@dataclass(frozen=True)
class Basis(ABC):
    """A set of basis functions of a raw row. Its length is their number.

    `scaling` is None for sparse rows, which are used as they are.
    """

    scaling: Scaling | None

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def kernel_parameters(self) -> KernelParameters:
        """The functions, in the terms of the tile routine."""

    @abstractmethod
    def gram(self) -> Array:
        """The functions' Gram matrix in the kernel's space. Whitening by it gives features."""

    @abstractmethod
    def take(self, span: slice) -> Self:
        """The basis of only these functions."""

    def values(self, X: Matrix, dtype: DTypeLike = np.float64) -> Array:
        """The functions' values at raw rows, as rows x functions in float64."""
        return evaluate(X, self.scaling, self.kernel_parameters(), dtype)

    def add_to_buckets(
        self, X: Matrix, buckets: Array, signs: Array, out: Array, dtype: DTypeLike
    ) -> None:
        """Add the values at row i, times `signs[i]`, to the first columns of `out[buckets[i]]`."""
        accumulator = Accumulator.into_buckets(out, buckets=buckets, signs=signs)
        run_tiles(X, self.scaling, self.kernel_parameters(), accumulator=accumulator, dtype=dtype)

    def combine(self, X: Matrix, weights: Array, dtype: DTypeLike) -> Array:
        """`values(X) @ weights` by tiles, without ever holding the values."""
        out = np.zeros((X.shape[0], weights.shape[1]))
        accumulator = Accumulator.weighted(out, weights=weights.T)
        run_tiles(X, self.scaling, self.kernel_parameters(), accumulator=accumulator, dtype=dtype)
        return out

    def fused(self, weights: Array, dtype: DTypeLike) -> FusedSums | None:
        """The fused loop that computes `combine` for dense rows, or None if it does not apply."""
        parameters = self.kernel_parameters()
        if self.scaling is None or not FusedSums.suits(parameters):
            return None
        return FusedSums.of(self._input_transform(), parameters, weights, dtype)

    def _input_transform(self) -> InputTransform:
        assert self.scaling is not None
        return InputTransform(self.scaling.mean, self.scaling.centre, 1 / self.scaling.scale)


class FusedLoops(dict[DTypeLike, FusedSums | None]):
    """A cache of `basis.fused(weights, dtype)` by `dtype`. Set-up costs more than a few rows do."""

    def __init__(self, basis: Basis, weights: Array) -> None:
        self._basis, self._weights = basis, weights

    def __missing__(self, dtype: DTypeLike) -> FusedSums | None:
        return self.setdefault(dtype, self._basis.fused(self._weights, dtype))

    def __reduce__(self) -> tuple[type[Self], tuple[Basis, Array]]:
        # Unpickled arrays may be read-only, for which numba would compile again.
        return type(self), (self._basis, self._weights)


@dataclass(frozen=True)
class Landmarks(Basis):
    """The Nyström basis: the kernel between a row and each landmark.

    `points` is landmarks x columns, and is already scaled.
    """

    kernel: Kernel
    points: Matrix

    def __len__(self) -> int:
        return int(self.points.shape[0])

    def kernel_parameters(self) -> KernelParameters:
        return self.kernel.kernel_parameters(self.points)

    def gram(self) -> Array:
        return evaluate_scaled(self.points, self.kernel_parameters())

    def take(self, span: slice | Array) -> Self:
        return replace(self, points=self.points[span])

    def with_landmarks(self, X: Matrix) -> Self:
        """The same kernel and scaling, with the raw rows `X` as landmarks."""
        return replace(self, points=scaled(X, self.scaling))

    def in_raw_units(self) -> Matrix:
        """The landmarks with their scaling undone."""
        if self.scaling is None:
            return self.points
        return self.points * self.scaling.scale + self.scaling.centre


@dataclass(frozen=True)
class FourierBasis(Basis):
    """Random Fourier features, `cos(frequencies @ x + phases)`, up to a constant factor.

    `frequencies` is functions x columns, and `phases` has one value for each function.
    """

    frequencies: Array
    phases: Array

    @classmethod
    def draw(
        cls, scaling: Scaling | None, kernel: Kernel, count: int, n_columns: int, seed: int
    ) -> Self:
        """Draw `count` features that approximate a stationary `kernel`."""
        rng = np.random.default_rng(seed)
        phases = rng.uniform(0, 2 * np.pi, count)
        return cls(scaling, kernel.frequencies(count, n_columns, rng), phases)

    def __len__(self) -> int:
        return len(self.phases)

    def kernel_parameters(self) -> KernelParameters:
        # The profile takes its argument in turns, not radians.
        return KernelParameters(
            profile=kernel_profiles.FOURIER,
            degree=1,
            vectors=self.frequencies,
            slope=1 / (2 * np.pi),
            offsets=self.phases / (2 * np.pi),
        )

    def gram(self) -> Array:
        # Whitening by this gives the features their usual factor, sqrt(2 / count).
        return np.eye(len(self)) * (len(self) / 2)

    def take(self, span: slice) -> Self:
        return replace(self, frequencies=self.frequencies[span], phases=self.phases[span])


def random_basis(
    kernel: Kernel, scaling: Scaling | None, sample: Matrix, *, count: int, fourier: bool, seed: int
) -> Basis:
    """`count` random Fourier features, or up to that many rows of `sample` as landmarks."""
    if fourier:
        return FourierBasis.draw(scaling, kernel, count=count, n_columns=sample.shape[1], seed=seed)
    return Landmarks(scaling, kernel, scaled(sample[:count], scaling))
