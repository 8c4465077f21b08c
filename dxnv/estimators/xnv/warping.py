"""Learned maps from a raw row to the point that a kernel sees."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from dxnv.numerics.bases import Landmarks, batches
from dxnv.numerics.jit import compiled
from dxnv.numerics.kernels import Kernel
from dxnv.numerics.matrices import Array, Matrix, as_dense, read_only
from dxnv.numerics.scaling import Scaling

_STEPS = 128
_LARGEST = 1e12


@compiled
def _look(X: Array, facts: Array, curves: Array, out: Array) -> None:
    filler, centre, slope, median, inverse_spread = facts[0], facts[1], facts[2], facts[3], facts[4]
    for i in range(X.shape[0]):
        for k in range(X.shape[1]):
            raw = X[i, k]
            x = raw if raw == raw else filler[k]
            value = min(max((x - centre[k]) * slope[k], -_LARGEST), _LARGEST)
            if curves.size:
                offset = min(max((x - median[k]) * inverse_spread[k], -_LARGEST), _LARGEST)
                place = (offset / (1 + abs(offset)) + 1) * (_STEPS / 2)
                step = min(int(place), _STEPS - 1)
                low = curves[k, step]
                value += low + (place - step) * (curves[k, step + 1] - low)
            out[i, k] = value


@dataclass(frozen=True)
class QuantileMap:
    """Each column's distribution function, centred and with the variance of 1 that it would have.

    It is tabulated at even steps of `s / (1 + |s|)`, where `s = (x - median) * inverse_spread`.
    That needs no search, and is as fine among a heavy tail's values as in the bulk.
    """

    median: Array
    inverse_spread: Array
    curves: Array

    @classmethod
    def of(cls, X: Array) -> Self:
        """`X` is a sample without NaN."""
        columns = np.sort(X.T, axis=1)
        median, spread = columns[:, len(X) // 2], np.ones(len(columns))
        steps = np.linspace(-1, 1, _STEPS + 1)
        offsets, curves = steps / np.maximum(1 - np.abs(steps), 1 / _LARGEST), []
        for k, column in enumerate(columns):
            if (apart := np.abs(column - median[k])).any():
                # An irrational factor keeps the steps off whole numbers, where rounding would tell.
                spread[k] = np.median(apart[apart > 0]) * np.sqrt(2)
            nodes = median[k] + offsets * spread[k]
            below = np.searchsorted(column, nodes, "left") + np.searchsorted(column, nodes, "right")
            curves.append((below / (2 * len(X)) - 0.5) * np.sqrt(12))
        return cls(median, 1 / spread, np.array(curves))


@dataclass(frozen=True)
class Warp:
    """`((x - centre) * slopes + quantiles(x)) @ mixing`, after NaN has become its column's mean."""

    mean: Array
    slopes: Array
    quantiles: QuantileMap | None = None
    mixing: Array | None = None

    def __call__(self, X: Matrix, dtype: Any = np.float64) -> Array:
        X, quantiles = np.ascontiguousarray(as_dense(X)), self.quantiles
        more = [quantiles.median, quantiles.inverse_spread] if quantiles else [self.mean, self.mean]
        facts, points = (
            np.array([self.mean, self.mean, self.slopes, *more]),
            np.empty(X.shape, dtype),
        )
        _look(
            read_only(X),
            facts,
            read_only(quantiles.curves if quantiles else np.empty((0, 0))),
            points,
        )
        return points if self.mixing is None else points @ self.mixing.astype(dtype)

    def stretched(self, factors: Array | float) -> Self:
        """With each column, or after a mixing each direction, times its factor."""
        if self.mixing is not None:
            return replace(self, mixing=self.mixing * factors)
        quantiles = self.quantiles and replace(
            self.quantiles, curves=(self.quantiles.curves.T * factors).T.copy()
        )
        return replace(self, slopes=self.slopes * factors, quantiles=quantiles)


@dataclass(frozen=True)
class WarpedLandmarks(Landmarks):
    """Landmarks in the space that `warp` maps rows to."""

    warp: Warp

    @classmethod
    def through(cls, warp: Warp, kernel: Kernel) -> Self:
        """With no points yet."""
        return cls(Scaling.identity(len(warp.mean)), kernel, np.empty((0, len(warp.mean))), warp)

    def placed(self, X: Matrix) -> Self:
        return replace(self, points=self.warp(X))

    def values(self, X: Matrix, dtype: Any = np.float64) -> Array:
        return super().values(self.warp(X, dtype), dtype)

    def add_to_buckets(
        self, X: Matrix, buckets: Array, signs: Array, out: Array, dtype: Any
    ) -> None:
        for span in batches(X.shape[0], 8 * X.shape[1]):
            super().add_to_buckets(
                self.warp(X[span], dtype), buckets[span], signs[span], out, dtype
            )

    def combine(self, X: Matrix, weights: Array, dtype: Any) -> Array:
        out = np.empty((X.shape[0], weights.shape[1]))
        for span in batches(X.shape[0], 8 * X.shape[1]):
            out[span] = super().combine(self.warp(X[span], dtype), weights, dtype)
        return out
