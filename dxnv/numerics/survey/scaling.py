"""Mergeable column means and variances, and the standardisation that follows from them."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Self

import numpy as np

from dxnv._messages import UserError
from dxnv.numerics.blocks import HOW_TO_DECLARE, ColumnNames, column_name
from dxnv.numerics.jit import compiled
from dxnv.numerics.matrices import Array, Matrix, as_dense, read_only
from dxnv.numerics.survey.marks import MarkCounts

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
        points = np.where(np.isnan(X), self.mean, X)
        points -= self.centre
        points /= self.scale
        return points


@compiled
def _sum_columns(X: Array, sums: Array) -> None:
    """Add the values of `X` other than NaN to `sums`, (7, n_columns), whose rows are named here."""
    count, origin, total, squares = sums[0], sums[1], sums[2], sums[3]
    low, high, n_binary = sums[4], sums[5], sums[6]
    for i in range(X.shape[0]):
        for k in range(X.shape[1]):
            value = np.float64(X[i, k])
            # Deviations from a value of the column itself do not cancel under a large offset.
            origin[k] = origin[k] if count[k] else value
            deviation = value - origin[k] if value == value else 0.0
            count[k] += value == value
            total[k] += deviation
            squares[k] += deviation * deviation
            low[k] = value if value < low[k] else low[k]
            high[k] = value if value > high[k] else high[k]
            n_binary[k] += (value == 0) | (value == 1)


@dataclass(frozen=True)
class ColumnStats:
    """The statistics of dense columns, leaving out NaN. Each array is (n_columns,).

    `squares` are the sums of squared deviations from `mean`, which are not finite if they overflow.
    `n_binary` counts the values that are 0 or 1. A column with no values has a mean of 0, and a
    `low` above its `high`.
    """

    count: Array
    mean: Array
    squares: Array
    low: Array
    high: Array
    n_binary: Array

    @classmethod
    @np.errstate(over="ignore", invalid="ignore")
    def of(cls, X: Array) -> Self:
        """The statistics of `X`, a dense array of rows x columns."""
        sums = np.zeros((7, X.shape[1]))
        sums[4], sums[5] = np.inf, -np.inf
        _sum_columns(read_only(np.ascontiguousarray(X)), sums)
        count, origin, total, squares, low, high, n_binary = sums
        shift = total / np.maximum(count, 1)
        mean = np.where(count > 0, origin + shift, 0)
        return cls(count, mean, np.maximum(squares - total * shift, 0), low, high, n_binary)

    @classmethod
    @np.errstate(over="ignore", invalid="ignore")
    def merge(cls, parts: Sequence[Self]) -> Self:
        """The statistics of the rows of all `parts` together."""
        each = cls(*np.stack([part._table for part in parts], axis=1))
        count = each.count.sum(axis=0)
        # Averaging about one part's mean keeps that of a constant column exact.
        origin = each.mean[each.count.argmax(axis=0), np.arange(len(count))]
        mean = origin + (each.count * (each.mean - origin)).sum(axis=0) / np.maximum(count, 1)
        shifts = np.where(each.count > 0, each.mean - mean, 0)
        return cls(
            count=count,
            mean=mean,
            squares=(each.squares + each.count * shifts**2).sum(axis=0),
            low=each.low.min(axis=0),
            high=each.high.max(axis=0),
            n_binary=each.n_binary.sum(axis=0),
        )

    @property
    def _table(self) -> Array:
        return np.array([getattr(self, field.name) for field in fields(self)])

    def beside(self, other: Self) -> Self:
        """The statistics of these columns, followed by those of `other`."""
        return type(self)(*np.hstack([self._table, other._table]))

    def including(self, marks: MarkCounts) -> Self:
        """The statistics with these true values added, which only looked like marks."""
        total = self
        for mark in {value for _, value in marks}:
            count = np.array([marks[at, mark] for at in range(len(self.count))])
            one = self.of(np.where(count > 0, mark, np.nan)[None])
            total = self.merge([total, replace(one, count=count)])
        return total

    def clipped(self, low: Array, high: Array, sample: Array) -> Self:
        """The statistics of the values clipped to [`low`, `high`], so that none swamps the rest.

        Those of a column that this changes are estimated from a `sample` of the rows.
        """
        columns = np.flatnonzero((self.low < low) | (self.high > high))
        table = self._table
        table[:, columns] = self.of(np.clip(sample[:, columns], low[columns], high[columns]))._table
        return type(self)(*table)

    def check_squares(self, name: str, names: ColumnNames, span: slice = slice(None)) -> None:
        """Refuse a column in `span` whose variance overflows. Errors call those columns `name`."""
        is_finite = np.isfinite(self.squares[span])
        if not is_finite.all():
            raise UserError(
                f"{name} holds values too large to square, in "
                f"{column_name(int(is_finite.argmin()), names)}. {HOW_TO_DECLARE}"
            )

    def are_binary(self) -> Array:
        """Whether each column holds only 0 and 1, besides any NaN."""
        return np.asarray(self.n_binary == self.count)

    def scaling(self, *, centre: bool, scale: bool) -> Scaling:
        """The scaling that imputes these means, and centres and scales if asked to.

        A constant column keeps a scale of 1.
        """
        std = np.sqrt(self.squares / np.maximum(self.count, 1))
        varies = std > _CONSTANT_TOLERANCE * np.abs(self.mean)
        return Scaling(
            mean=self.mean,
            centre=self.mean if centre else np.zeros_like(self.mean),
            scale=np.where(varies, std, 1.0) if scale else np.ones_like(std),
        )
