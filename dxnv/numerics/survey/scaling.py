"""Mergeable column means and variances, and the standardisation that follows from them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from dxnv._messages import UserError
from dxnv.numerics.blocks import HOW_TO_DECLARE, ColumnNames, column_name
from dxnv.numerics.matrices import Array, Matrix, as_dense
from dxnv.numerics.survey.histograms import Bins
from dxnv.numerics.survey.outliers import Outliers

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


@dataclass(frozen=True)
class ColumnStats:
    """The count, mean and sum of squared deviations of each dense column, leaving out NaN.

    They follow from the columns' histograms, `bins`. A column with no values has a mean of 0.
    """

    bins: Bins
    n_columns: int

    @classmethod
    def of(cls, X: Array) -> Self:
        """The statistics of `X`, a dense array of rows x columns."""
        return cls(Bins.of(X), X.shape[1])

    @classmethod
    def merge(cls, parts: Sequence[Self]) -> Self:
        """The statistics of the rows of all `parts` together."""
        return cls(Bins.merge([part.bins for part in parts]), parts[0].n_columns)

    def outliers(self) -> Outliers:
        return Outliers.of(self.bins)

    def without(self, outliers: Outliers) -> Self:
        """The statistics that the rows would have with NaN in place of these `outliers`."""
        return replace(self, bins=outliers.kept_bins(self.bins))

    @cached_property
    def _moments(self) -> Array:
        """The count, mean and sum of squared deviations, as 3 x columns."""
        pooled = self.bins.pooled(self.bins.columns)
        moments = np.zeros((3, self.n_columns))
        moments[:, pooled.columns] = pooled.count, pooled.mean, pooled.squares
        return moments

    @property
    def mean(self) -> Array:
        return self._moments[1]

    def check_squares(self, name: str, names: ColumnNames, span: slice = slice(None)) -> None:
        """Refuse a column in `span` whose variance overflows. Errors call those columns `name`."""
        is_finite = np.isfinite(self._moments[2, span])
        if not is_finite.all():
            raise UserError(
                f"{name} holds values too large to square, in "
                f"{column_name(int(is_finite.argmin()), names)}. {HOW_TO_DECLARE}"
            )

    def are_binary(self) -> Array:
        """Whether each column holds only 0 and 1, besides any NaN."""
        is_binary = np.isin(self.bins.low, (0, 1)) & (self.bins.low == self.bins.high)
        return ~np.isin(np.arange(self.n_columns), self.bins.columns[~is_binary])

    def scaling(self, *, centre: bool, scale: bool) -> Scaling:
        """The scaling that imputes these means, and centres and scales if asked to.

        A constant column keeps a scale of 1.
        """
        count, _, squares = self._moments
        std = np.sqrt(squares / np.maximum(count, 1))
        varies = std > _CONSTANT_TOLERANCE * np.abs(self.mean)
        return Scaling(
            mean=self.mean,
            centre=self.mean if centre else np.zeros_like(self.mean),
            scale=np.where(varies, std, 1.0) if scale else np.ones_like(std),
        )
