"""Additive models: a piecewise linear function of each column, summed over the columns."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import DTypeLike
from scipy import sparse

from dxnv.numerics.jit import compiled
from dxnv.numerics.kernels.bases import batches
from dxnv.numerics.matrices import Array, Matrix, as_dense, as_matrix, read_only
from dxnv.numerics.survey.scaling import ColumnStats

_MOST_KNOTS = 100
"""The most knots in one column."""
_FEWEST_KNOTS = 4
"""The floor on that bound, however many the columns or few the rows."""
_ROWS_PER_KNOT = 20
"""Few rows get few knots."""
_MOST_FUNCTIONS = 800
"""The total knots that non-binary columns share, roughly. The cost grows with its cube."""
_TREND_VARIANCE = 4.0
"""The prior variance of a function's straight rise across its knots. Its random walk has 1."""
_TILE_ROWS = 256
"""The rows that stay in the cache while each column is looked up in turn."""
_DESIGN_COPIES = 8
"""Building a design takes about this many copies of its rows, so it is done in batches."""
HIGHEST_PENALTY = 1200.0
"""Where the path of penalties starts, against the summed loss of `Hats`."""


@compiled
def _add_functions(X: Array, mean: Array, knots: Array, table: Array, out: Array) -> None:
    """Add each column's function to `out`, (n_rows, n_outputs).

    `table`, (n_columns, n_knots, n_outputs, 2), has the value at each knot, and the slope after it.
    """
    values, places = np.empty(_TILE_ROWS), np.empty(_TILE_ROWS, np.uint64)
    for top in range(0, len(X), _TILE_ROWS):
        rows, sums = X[top : top + _TILE_ROWS], out[top : top + _TILE_ROWS]
        for k in range(X.shape[1]):
            own, n_knots = knots[k], 1
            while n_knots < len(own) and own[n_knots] > own[n_knots - 1]:
                n_knots += 1
            for i in range(len(rows)):
                x = rows[i, k] if rows[i, k] == rows[i, k] else mean[k]
                values[i], places[i] = min(max(x, own[0]), own[n_knots - 1]), 0
            # A binary search without branches. Each step takes all rows, so that none waits.
            size = np.uint64(n_knots)
            while size > 1:
                half = size >> np.uint64(1)
                for i in range(len(rows)):
                    places[i] += half * np.uint64(own[places[i] + half] <= values[i])
                size -= half
            for j in range(out.shape[1]):
                for i in range(len(rows)):
                    at = places[i]
                    sums[i, j] += table[k, at, j, 0] + table[k, at, j, 1] * (values[i] - own[at])


@dataclass(frozen=True)
class Additive:
    """An additive model. Each function is constant beyond its first and its last knot.

    NaN counts as its column's `mean`. `knots` is (n_columns, n_knots), and a column that has fewer
    repeats its last. `values`, (n_columns, n_knots, n_outputs), are the functions at their knots.
    """

    mean: Array
    knots: Array
    values: Array
    intercept: Array

    @property
    def n_outputs(self) -> int:
        return len(self.intercept)

    @cached_property
    def _table(self) -> Array:
        widths = np.diff(self.knots, axis=1, append=0)[..., None]
        widths[:, -1] = 0
        slopes = np.diff(self.values, axis=1, append=0) / np.where(widths > 0, widths, np.inf)
        return np.ascontiguousarray(np.stack([self.values, slopes], axis=-1))

    def __call__(self, X: Matrix, dtype: DTypeLike = np.float64) -> Array:
        """The outputs, (n_rows, n_outputs), which are float64 whatever `dtype` is."""
        outputs = np.tile(self.intercept.astype(float), (X.shape[0], 1))
        arrays = as_matrix(as_dense(X)), self.mean.astype(float), self.knots, self._table
        _add_functions(*map(read_only, arrays), outputs)
        return outputs

    def times(self, factors: Array) -> Self:
        """The model with its outputs multiplied by `factors`, (n_outputs,)."""
        return replace(self, values=self.values * factors, intercept=self.intercept * factors)


@dataclass(frozen=True)
class Hats:
    """The linear B-spline basis of an `Additive`: a hat function at each knot but a column's first.

    A coefficient is its function's value at that knot. The fields are those of `Additive`.
    """

    mean: Array
    knots: Array

    @classmethod
    def at(cls, knots: Sequence[Array], mean: Array) -> Self:
        """The hats at each column's `knots`, which may be unsorted and hold copies."""
        distinct = [np.unique(column) for column in knots]
        most = max(map(len, distinct))
        padded = [np.pad(column, (0, most - len(column)), mode="edge") for column in distinct]
        return cls(mean, np.array(padded, dtype=np.float64))

    @classmethod
    def for_rows(cls, X: Array) -> Self:
        """Knots at the quantiles of `X`, and at those of its distinct values.

        The second kind resolves a column that is mostly 0.
        """
        mean = ColumnStats.of(X).mean
        columns = np.sort(np.where(np.isnan(X), mean, X).T)
        distinct = [np.unique(column) for column in columns]
        n_many_valued = max(sum(len(values) > 2 for values in distinct), 1)
        count = min(_MOST_FUNCTIONS // n_many_valued, len(X) // _ROWS_PER_KNOT, _MOST_KNOTS)
        shares = np.linspace(0, 1, max(count, _FEWEST_KNOTS) // 2)
        knots = [
            np.concatenate([one[(shares * (len(one) - 1)).round().astype(int)] for one in both])
            if len(both[1]) > 2 * len(shares)
            else both[1]
            for both in zip(columns, distinct, strict=True)
        ]
        return cls.at(knots, mean)

    @cached_property
    def _has_hat(self) -> Array:
        """Whether each knot but the first has a hat, (n_columns, n_knots - 1)."""
        return np.diff(self.knots, axis=1) > 0

    @cached_property
    def sizes(self) -> Array:
        """The number of hats in each column."""
        return np.asarray(self._has_hat.sum(axis=1))

    @property
    def columns(self) -> Array:
        """The column of each hat."""
        return np.nonzero(self._has_hat)[0]

    def positions(self, X: Array) -> Array:
        """Each value's place among its column's knots, from 0 to `sizes`: (n_columns, n_rows)."""
        columns = np.where(np.isnan(X), self.mean, X).T
        each = zip(columns, self.knots, self.sizes + 1, strict=True)
        return np.array([np.interp(x, knots[:size], np.arange(size)) for x, knots, size in each])

    def design(self, X: Array) -> Matrix:
        """The hats' values, (n_rows, n_hats), of which at most two in each column are not 0."""
        spans = batches(len(X), _DESIGN_COPIES * X.shape[1])
        return sparse.vstack([self._design(X[span]) for span in spans], format="csr")

    def _design(self, X: Array) -> Matrix:
        positions = self.positions(X).T
        below = positions.astype(np.int32)
        positions -= below
        values = np.stack([np.where(below > 0, 1 - positions, 0), positions], axis=-1)
        below += (np.cumsum(self.sizes) - self.sizes).astype(np.int32)
        is_used = values > 0
        starts = np.append(0, np.cumsum(is_used.sum(axis=(1, 2)))).astype(np.int32)
        entries = values[is_used], np.stack([below - 1, below], axis=-1)[is_used], starts
        return sparse.csr_array(entries, shape=(len(X), self.sizes.sum()))

    def rises(self) -> Matrix:
        """The matrix from the coefficients to each function's rise between adjacent knots."""
        size = len(self.columns)
        before = np.flatnonzero(np.diff(self.columns) == 0)
        lags = sparse.csr_array((np.ones(len(before)), (before + 1, before)), (size, size))
        return sparse.diags_array(np.ones(size)) - lags

    def norm(self) -> Array:
        """The prior's precision. A function is a random walk across its knots, plus a trend."""
        columns, rises = self.columns, self.rises()
        sizes = self.sizes[columns]
        precision = np.diag(sizes) - (columns[:, None] == columns) / (1 + 1 / _TREND_VARIANCE)
        return np.asarray(rises.T @ precision @ rises)

    def model(self, solution: Array) -> Additive:
        """The model for a `solution`: the coefficients, with the intercept as a last row."""
        values = np.zeros((*self.knots.shape, solution.shape[1]))
        values[:, 1:][self._has_hat] = solution[:-1]
        at = np.minimum(np.arange(values.shape[1]), self.sizes[:, None])
        values = np.take_along_axis(values, at[..., None], axis=1)
        return Additive(self.mean, self.knots, values, solution[-1])
