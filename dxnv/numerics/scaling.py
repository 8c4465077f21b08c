"""Mergeable column means and variances, and the standardisation that follows from them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from dxnv._messages import UserError
from dxnv.numerics.jit import compiled
from dxnv.numerics.matrices import Array, Matrix, as_dense, read_only

# A column is constant if its standard deviation is within this share of its mean: mere rounding.
_CONSTANT_TOLERANCE = 4 * np.finfo(np.float64).eps


@dataclass(frozen=True)
class Scaling:
    """Mean imputation and standardisation. Each array has a value for each column.

    NaN becomes `mean`; then a value becomes `(value - centre) / scale`.
    """

    mean: Array
    centre: Array
    scale: Array

    @classmethod
    def identity(cls, n_columns: int) -> Self:
        """The scaling that changes nothing, except that NaN becomes 0."""
        return cls(np.zeros(n_columns), np.zeros(n_columns), np.ones(n_columns))

    def apply(self, X: Matrix) -> Array:
        """`X` imputed and scaled, as a new dense array."""
        X = as_dense(X)
        return (np.where(np.isnan(X), self.mean, X) - self.centre) / self.scale


@compiled
def _add_deviations(X: Array, origin: Array, count: Array, total: Array, squares: Array) -> None:
    """Sum the deviations of `X` (rows x columns) from `origin` (columns,), leaving out NaN.

    Their number, sum and sum of squares are added to `count`, `total` and `squares` (columns,).
    """
    for i in range(X.shape[0]):
        for j in range(X.shape[1]):
            deviation = X[i, j] - origin[j]
            # False for NaN. Selecting, not skipping, lets the loop vectorise.
            present = deviation == deviation
            deviation = deviation if present else 0.0
            count[j] += 1.0 if present else 0.0
            total[j] += deviation
            squares[j] += deviation * deviation


@dataclass(frozen=True)
class ColumnStats:
    """The count, mean and sum of squared deviations of each dense column, leaving out NaN."""

    count: Array
    mean: Array
    squares: Array

    @classmethod
    def of(cls, X: Array) -> Self:
        """The statistics of `X`, a dense array of rows x columns."""
        # Deviations from a value of the column itself do not cancel under a large offset.
        origin = X[0].astype(np.float64) if len(X) else np.zeros(X.shape[1])
        missing = np.isnan(origin)
        if missing.any():
            origin[missing] = np.nan_to_num(np.fmax.reduce(X[:, missing], axis=0))
        count, total, squares = np.zeros((3, X.shape[1]))
        _add_deviations(read_only(X), origin, count=count, total=total, squares=squares)
        shift = total / np.maximum(count, 1)
        with np.errstate(over="ignore", invalid="ignore"):
            return cls(count, origin + shift, np.maximum(squares - total * shift, 0))

    @classmethod
    def merge(cls, parts: Sequence[Self]) -> Self:
        """The statistics of the rows of all `parts` together."""
        counts = np.array([part.count for part in parts])
        means = np.array([part.mean for part in parts])
        count = counts.sum(axis=0)
        # For each column, the mean of the part with the most values.
        origin = np.take_along_axis(means, counts.argmax(axis=0)[None], axis=0)[0]
        with np.errstate(over="ignore", invalid="ignore"):
            mean = origin + (counts * (means - origin)).sum(axis=0) / np.maximum(count, 1)
            between = (counts * (means - mean) ** 2).sum(axis=0)
            return cls(count, mean, sum(part.squares for part in parts) + between)

    def could_be_binary(self) -> Array:
        """Whether each column's variance is what values of 0 and 1 with its mean would have."""
        return np.isclose(self.squares, self.count * self.mean * (1 - self.mean), atol=0)

    def scaling(self, *, centre: bool, scale: bool) -> Scaling:
        """The scaling that imputes these means, and centres and scales if asked to.

        A constant column keeps a scale of 1, and one with no values gets a mean of 0.
        """
        std = np.sqrt(self.squares / np.maximum(self.count, 1))
        if not np.isfinite(std).all():
            raise UserError(
                f"Column {np.isfinite(std).argmin()} of X holds values too large to square. "
                "If they stand for missing values, replace them with NaN."
            )
        varies = std > _CONSTANT_TOLERANCE * np.abs(self.mean)
        return Scaling(
            mean=self.mean,
            centre=self.mean if centre else np.zeros_like(self.mean),
            scale=np.where(varies, std, 1.0) if scale else np.ones_like(std),
        )
