"""Input warping: learned maps from a raw row to the point that a kernel sees."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import DTypeLike

from dxnv.numerics.jit import compiled
from dxnv.numerics.kernels.bases import Landmarks, batches
from dxnv.numerics.kernels.fused import InputTransform
from dxnv.numerics.kernels.kernels import Kernel
from dxnv.numerics.matrices import Array, Matrix, as_dense, read_only
from dxnv.numerics.survey.scaling import Scaling

_N_STEPS = 128
"""Intervals in a column's table of quantiles. Stored models hold tables of this size."""
_LARGEST_VALUE = 1e12
"""Values are clipped to this, so that an outlier's squared distance is finite in float32."""
_STEPS = np.linspace(-1, 1, _N_STEPS + 1)
_NODES = _STEPS / np.maximum(1 - np.abs(_STEPS), 1 / _LARGEST_VALUE)
"""The values of `s` at which a `QuantileMap` has its table."""
_SMALLEST_STD = 1e-3
"""Bounds the stretching of a column that is nearly constant."""
_DROPPED_VARIANCE = 0.01
"""The share of the warped rows' variance that a projection may lose."""
_MOST_PROJECTED_COLUMNS = 1024
"""Bounds the eigendecomposition that a projection takes."""
_BATCH_DIVISOR = 8
"""Warping copies its rows, so it runs in batches this many times smaller than `BATCH_BYTES`."""


@compiled
def _warp_columns(X: Array, parameters: Array, curves: Array, out: Array) -> None:
    """Apply a `Warp` to each column, before any mixing.

    X : (n_rows, n_columns), which may hold NaN
    parameters : (4, n_columns), the rows named below. The last two are read only with `curves`.
    curves : (n_columns, _N_STEPS + 1), or empty for no quantile transform
    out : (n_rows, n_columns), written
    """
    mean = parameters[0]
    slope = parameters[1]
    median = parameters[2]
    inverse_spread = parameters[3]
    for i in range(X.shape[0]):
        for k in range(X.shape[1]):
            raw = X[i, k]
            x = raw if raw == raw else mean[k]  # Only NaN differs from itself.
            value = min(max((x - mean[k]) * slope[k], -_LARGEST_VALUE), _LARGEST_VALUE)
            if curves.size:
                s = min(max((x - median[k]) * inverse_spread[k], -_LARGEST_VALUE), _LARGEST_VALUE)
                position = (s / (1 + abs(s)) + 1) * (_N_STEPS / 2)
                step = min(int(position), _N_STEPS - 1)
                low = curves[k, step]
                value += low + (position - step) * (curves[k, step + 1] - low)
            out[i, k] = value


@dataclass(frozen=True)
class QuantileMap:
    """A quantile transform: each column's empirical distribution function, as a table.

    It is centred, and scaled so that a column without ties gets a variance of 1. `median` and
    `inverse_spread` are (n_columns,). `curves`, (n_columns, _N_STEPS + 1), has its values at even
    steps of `s / (1 + |s|)`, where `s = (x - median) * inverse_spread`. That needs no search, and
    is as fine among a heavy tail's values as in the bulk.
    """

    median: Array
    inverse_spread: Array
    curves: Array

    @classmethod
    def of(cls, X: Array) -> Self:
        """The transform of a sample without NaN, (n_rows, n_columns)."""
        columns = np.sort(X.T, axis=1)
        median = columns[:, len(X) // 2]
        spread = np.ones(len(columns))
        curves = []
        for k, column in enumerate(columns):
            deviations = np.abs(column - median[k])
            if deviations.any():
                # An irrational factor keeps nodes off integer data, where rounding breaks ties.
                spread[k] = np.median(deviations[deviations > 0]) * np.sqrt(2)
            nodes = median[k] + _NODES * spread[k]
            n_below = np.searchsorted(column, nodes, "left")
            n_up_to = np.searchsorted(column, nodes, "right")
            quantiles = (n_below + n_up_to) / (2 * len(X))
            # A uniform variable has a mean of 1/2 and a variance of 1/12.
            curves.append((quantiles - 0.5) * np.sqrt(12))
        return cls(median, 1 / spread, np.array(curves))

    def following(self, knots: Array, heights: Array) -> Self:
        """The table of other functions, which are linear between each column's `knots`."""
        nodes = self.median[:, None] + _NODES / self.inverse_spread[:, None]
        return replace(self, curves=np.array(list(map(np.interp, nodes, knots, heights))))


@dataclass(frozen=True)
class Warp:
    """An input warping, `((x - mean) * slopes + quantiles(x)) @ mixing`, with NaN as the mean.

    `mean` and `slopes` are (n_columns,), and `mixing` is (n_columns, n_dimensions).
    """

    mean: Array
    slopes: Array
    quantiles: QuantileMap | None = None
    mixing: Array | None = None

    @classmethod
    def to_ranks(cls, sample: Array, mean: Array) -> Self:
        """The quantile transform alone, of a `sample` without NaN."""
        return cls(mean, np.zeros(len(mean)), QuantileMap.of(sample))

    @classmethod
    def to_ranges(cls, sample: Array, mean: Array, *, scale: bool = True) -> Self:
        """Range scaling: each column is divided by its range, or without `scale` all by one number.

        A common factor then makes the columns' variances average 1, and a constant column gets a
        slope of 0. A column that seldom varies stays small, whereas standardising would inflate it.
        """
        ranges = np.ptp(sample, axis=0)
        slopes = np.where(ranges > 0, 1.0, 0.0)
        if scale:
            slopes /= np.where(ranges > 0, ranges, 1.0)
        return cls(mean, slopes / (np.sqrt((sample * slopes).var(axis=0).mean()) or 1.0))

    @classmethod
    def to_ranks_and_ranges(cls, sample: Array, mean: Array, *, scale: bool = True) -> Self:
        """The sum of `to_ranks` and `to_ranges`."""
        slopes = cls.to_ranges(sample, mean, scale=scale).slopes
        ranks = cls.to_ranks(sample, mean).stretched(np.where(slopes > 0, 1.0, 0.0))
        return replace(ranks, slopes=slopes)

    def column_importances(self, sample: Array) -> Array:
        """Each column's share of the warped rows' variance, assuming independent columns."""
        variances = replace(self, mixing=None)(sample).var(axis=0)
        if self.mixing is not None:
            variances *= (self.mixing**2).sum(axis=1)
        return variances / (variances.sum() or 1.0)

    def standardised(self, sample: Array, factors: Array) -> Self:
        """The warp whose outputs have the standard deviations `factors` over the `sample`."""
        return self.stretched(factors / np.maximum(self(sample).std(axis=0), _SMALLEST_STD))

    def __call__(self, X: Matrix, dtype: DTypeLike = np.float64) -> Array:
        # Widening float32 rows for a float64 result saves compiling one more version of the loop.
        X = np.ascontiguousarray(as_dense(X), np.result_type(X.dtype, dtype))
        parameters = np.zeros((4, len(self.mean)))
        parameters[:2] = self.mean, self.slopes
        curves = np.empty((0, 0))
        if self.quantiles:
            parameters[2:] = self.quantiles.median, self.quantiles.inverse_spread
            curves = self.quantiles.curves
        points = np.empty(X.shape, dtype)
        _warp_columns(read_only(X), parameters, read_only(curves), points)
        return points if self.mixing is None else points @ self.mixing.astype(dtype)

    def stretched(self, factors: Array | float) -> Self:
        """The warp with its output columns multiplied by `factors`."""
        if self.mixing is not None:
            return replace(self, mixing=self.mixing * factors)
        quantiles = self.quantiles
        if quantiles:
            quantiles = replace(quantiles, curves=(quantiles.curves.T * factors).T.copy())
        return replace(self, slopes=self.slopes * factors, quantiles=quantiles)


@dataclass(frozen=True)
class WarpedLandmarks(Landmarks):
    """Landmarks in the space that `warp` maps rows to. Their own `scaling` is the identity."""

    warp: Warp

    @classmethod
    def through(cls, warp: Warp, kernel: Kernel) -> Self:
        """The basis of `kernel` on warped rows. It is empty until `with_landmarks` adds some."""
        n_columns = len(warp.mean)
        return cls(Scaling.identity(n_columns), kernel, points=np.empty((0, n_columns)), warp=warp)

    def with_landmarks(self, X: Matrix) -> Self:
        return replace(self, points=self.warp(X))

    def projected(self, X: Array) -> Self:
        """A similar basis on the warped rows' principal components, if that is cheaper."""
        n_columns = self.points.shape[1]
        if self.kernel.family.manhattan or not 1 < n_columns <= _MOST_PROJECTED_COLUMNS:
            return self
        variances, components = np.linalg.eigh(np.cov(self.warp(X), rowvar=False))
        kept = components[:, np.cumsum(variances) > _DROPPED_VARIANCE * variances.sum()]
        if not 0 < kept.shape[1] <= 3 / 4 * n_columns:
            return self
        mixing = kept if self.warp.mixing is None else self.warp.mixing @ kept
        return replace(
            self,
            scaling=Scaling.identity(kept.shape[1]),
            points=self.points @ kept,
            warp=replace(self.warp, mixing=mixing),
        )

    def _input_transform(self) -> InputTransform:
        warp, quantiles = self.warp, self.warp.quantiles
        linear = InputTransform(
            warp.mean, warp.mean, warp.slopes, _LARGEST_VALUE, mixing=warp.mixing
        )
        return replace(linear, **vars(quantiles)) if quantiles else linear

    def values(self, X: Matrix, dtype: DTypeLike = np.float64) -> Array:
        return super().values(self.warp(X, dtype), dtype)

    def add_to_buckets(
        self, X: Matrix, buckets: Array, signs: Array, out: Array, dtype: DTypeLike
    ) -> None:
        for span in _warp_batches(X):
            super().add_to_buckets(
                self.warp(X[span], dtype), buckets[span], signs[span], out=out, dtype=dtype
            )

    def combine(self, X: Matrix, weights: Array, dtype: DTypeLike) -> Array:
        out = np.empty((X.shape[0], weights.shape[1]))
        for span in _warp_batches(X):
            out[span] = super().combine(self.warp(X[span], dtype), weights, dtype)
        return out


def _warp_batches(X: Matrix) -> Iterator[slice]:
    return batches(X.shape[0], _BATCH_DIVISOR * X.shape[1])
