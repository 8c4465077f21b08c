"""Additive models: a piecewise linear function of each column, summed over the columns."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from dxnv.numerics.matrices import Array, Matrix, as_dense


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

    def __call__(self, X: Matrix) -> Array:
        """The outputs, (n_rows, n_outputs)."""
        outputs = np.repeat(self.intercept[:, None], X.shape[0], axis=1)
        for k, column in enumerate(as_dense(X).T):
            if self.values[k].any():
                column = np.where(np.isnan(column), self.mean[k], column)
                for output, values in zip(outputs, self.values[k].T, strict=True):
                    output += np.interp(column, self.knots[k], values)
        return outputs.T

    def times(self, factors: Array) -> Self:
        """The model with its outputs multiplied by `factors`, (n_outputs,)."""
        return replace(self, values=self.values * factors, intercept=self.intercept * factors)


@dataclass(frozen=True)
class Ramps:
    """The features of an `Additive`: for each two adjacent knots, a ramp from 0 to 1 between them.

    A coefficient is the function's rise between two knots, so a ridge penalty smooths it.
    """

    mean: Array
    knots: Array

    @classmethod
    def at(cls, knots: Sequence[Array], mean: Array) -> Self:
        """The ramps between each column's `knots`, which may be unsorted and hold copies."""
        distinct = [np.unique(column) for column in knots]
        most = max(map(len, distinct))
        padded = [np.pad(column, (0, most - len(column)), mode="edge") for column in distinct]
        return cls(mean, np.array(padded, dtype=np.float64))

    @cached_property
    def _rises(self) -> Array:
        """Whether there is a ramp after each knot but the last, (n_columns, n_knots - 1)."""
        return np.diff(self.knots, axis=1) > 0

    @property
    def columns(self) -> Array:
        """The column of each ramp."""
        return np.nonzero(self._rises)[0]

    def __call__(self, X: Array) -> Array:
        """The features, (n_rows, n_ramps)."""
        features = np.where(np.isnan(X), self.mean, X)[:, self.columns]
        features -= self.knots[:, :-1][self._rises]
        features /= np.diff(self.knots, axis=1)[self._rises]
        return features.clip(0, 1, out=features)

    def model(self, coefficients: Array, intercept: Array) -> Additive:
        """The model `self(X) @ coefficients + intercept`. Coefficients are (n_ramps, n_outputs)."""
        rises = np.zeros((*self.knots.shape, len(intercept)))
        rises[:, 1:][self._rises] = coefficients
        return Additive(self.mean, self.knots, rises.cumsum(axis=1), intercept)
