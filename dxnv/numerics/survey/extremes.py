"""Extreme values: marks become NaN, and other values far outside a column's range are compressed.

A column's *reach* is the distance from its median to its farthest ordinary value. Values are
ordinary from the median outwards up to the first wide gap, so a heavy tail is ordinary too.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse

from dxnv.numerics.jit import compiled
from dxnv.numerics.matrices import Array, Matrix, as_dense, as_matrix, float_type, read_only, stack
from dxnv.numerics.survey.marks import look_like_marks, mark_floors

SAMPLE_ROWS = 1000
"""The most rows of each sample that set the knees. More would move them little."""
_SAMPLE_ENTRIES = 2**15
"""The same bound for the stored entries of sparse rows."""
_STRIP_COLUMNS = 128
"""Columns that are sorted together, which bounds the memory for wide rows."""
_FEWEST_COLUMNS_ALONE = 64
"""A loop over a row of fewer columns is too short to vectorise."""
_ROWS_TOGETHER = 32
"""Such narrow rows are checked for extreme values so many at a time."""
_MOST_COPIES = 10
"""A value counts at most this often, so that a code in most of a column is still not ordinary."""
_KNEE_REACHES = 4.0
"""The knees are this many reaches from the median: about 12 deviations of a normal column."""
_GAPS = ((0.9, _KNEE_REACHES), (0.5, 100.0))
"""Past each share of the values, a gap is wide if the distance grows by that factor. A large
group must be far out to be cut off, since it is likely to have structure of its own."""
_HUGE = 1e9
"""A gap that starts at the median is measured from this far out, so that rare amounts are kept."""

_WILD_LABEL_GAPS = ((0.0, 30.0), (0.02, 3000.0))
"""Each share of the labels, or else one, is wild if it is that many times as far out as the rest.
Clipping a true label biases a model, so these gaps are far wider than those of features."""
_FEWEST_VARYING_LABELS = 10
"""Fewer labels off the median show too little of a tail to call one wild."""


@compiled
def _count_outside(X: Array, low: Array, high: Array) -> int:
    """How many values of the contiguous `X` are beyond their columns' limits."""
    n_together = _ROWS_TOGETHER if len(low) < _FEWEST_COLUMNS_ALONE else 1
    limits = np.empty((2, n_together, len(low)))
    for i in range(n_together):
        for k in range(len(low)):
            limits[0, i, k], limits[1, i, k] = low[k], high[k]
    lows, highs, values = limits[0].reshape(-1), limits[1].reshape(-1), X.reshape(-1)
    count = 0
    for start in range(0, len(values), len(lows)):
        run = values[start : start + len(lows)]
        for k in range(len(run)):
            # Branch-free, so that the loop vectorises. NaN fails both comparisons.
            count += (run[k] < lows[k]) | (run[k] > highs[k])
    return count


@dataclass(frozen=True)
class Extremes:
    """The map that a model applies to raw rows. Each array has a value for each column.

    Values between the knees, `low` and `high`, are unchanged. One that is d reaches beyond a knee
    is moved to `log(1 + log(1 + d))` reaches beyond it, which is about 2 for d = 1,000 and 4 for
    d = 1e30. A well-known mark becomes NaN if it is above `high`, or below `floor`, which is at
    least `low`. For sparse rows, all columns share one value of each, and zeros stay as they are.

    A missing indicator is then appended for each of any `flagged` columns, which makes rows dense.
    """

    low: Array
    high: Array
    floor: Array
    flagged: Array | None = None

    @classmethod
    @np.errstate(over="ignore", invalid="ignore")
    def of(cls, *samples: Matrix) -> Self:
        """The knees and floors for rows like those of the `samples`, which are in random order."""
        X = stack([sample[:SAMPLE_ROWS] for sample in samples])
        is_sparse = sparse.issparse(X)
        if is_sparse:  # A column has too few entries to be judged alone.
            X = np.append(X.data[:_SAMPLE_ENTRIES], 0)[:, None]
        low, high, floor = np.empty((3, X.shape[1]))
        for left in range(0, X.shape[1], _STRIP_COLUMNS):
            span = slice(left, left + _STRIP_COLUMNS)
            values = X[:, span].astype(np.float64)
            values[look_like_marks(values)] = np.nan
            # Mirrored entries give knees on either side of 0.
            median, reach = _medians_and_reaches(np.r_[values, -values] if is_sparse else values)
            low[span], high[span] = median - _KNEE_REACHES * reach, median + _KNEE_REACHES * reach
            floor[span] = mark_floors(np.where(values < low[span], np.nan, values))
        return cls(low, high, np.maximum(floor, low))

    def of_columns(self, span: slice) -> "Extremes":
        return Extremes(self.low[span], self.high[span], self.floor[span])

    def are_marks(self, values: Array, columns: Array) -> Array:
        """Whether each of the `values`, which are from these `columns`, is missing."""
        floor, high = (limit.take(columns, mode="clip") for limit in (self.floor, self.high))
        return look_like_marks(values) & ((values < floor) | (values > high))

    def __call__(self, X: Matrix) -> Matrix:
        """The mapped rows. `X` is never changed, and is copied only if that is needed."""
        return with_indicators(self._compressed(X), self.flagged)

    def _compressed(self, X: Matrix) -> Matrix:
        if isinstance(X, np.ndarray):
            values = read_only(np.ascontiguousarray(X))
            if len(self.low) != X.shape[1]:  # The model was fitted to sparse rows.
                values = values.reshape(-1, 1)
            if not _count_outside(values, self.floor, self.high):
                return X
            entries = np.flatnonzero((values < self.floor) | (values > self.high))
            X = as_matrix(X).copy()
            self._map(X.reshape(-1), entries, entries % X.shape[1])
        else:
            floor, high = (limit.take(X.indices, mode="clip") for limit in (self.floor, self.high))
            entries = np.flatnonzero((X.data < floor) | (X.data > high))
            if entries.size:
                X = X.astype(float_type(X.dtype))
                self._map(X.data, entries, X.indices[entries])
        return X

    @np.errstate(over="ignore", divide="ignore", invalid="ignore")
    def _map(self, flat: Array, entries: Array, columns: Array) -> None:
        """Map these `entries` of `flat`, in place. Infinity stays, for the caller to refuse."""
        values = flat[entries].astype(np.float64)
        low, high = (limit.take(columns, mode="clip") for limit in (self.low, self.high))
        knees = np.clip(values, low, high)
        reaches = (high - low) / (2 * _KNEE_REACHES)
        # This is log(1 + d), for a d that may overflow.
        logs = np.logaddexp(0, np.log(np.abs(values - knees)) - np.log(reaches))
        mapped = np.where(
            logs > 0, knees + np.sign(values - knees) * reaches * np.log1p(logs), values
        )
        flat[entries] = np.where(self.are_marks(values, columns), np.nan, mapped)


def with_indicators(X: Matrix, columns: Array | None) -> Matrix:
    """`X`, followed by 1 or 0 for whether each of any `columns` is NaN."""
    if columns is None:
        return X
    X = as_matrix(as_dense(X))
    return np.hstack([X, np.isnan(X[:, columns])])


def compressed(X: Matrix, extremes: Extremes | None) -> Matrix:
    """Raw rows as a model sees them. One that was stored before format 4 has no `extremes`."""
    return X if extremes is None else extremes(X)


def _medians_and_reaches(X: Array) -> tuple[Array, Array]:
    """The median and the reach of each column of `X`, leaving out NaN."""
    columns = np.sort(np.ascontiguousarray(X.T))  # NaN sorts last.
    columns[:, _MOST_COPIES:][columns[:, _MOST_COPIES:] == columns[:, :-_MOST_COPIES]] = np.nan
    columns.sort()
    last = np.maximum(np.count_nonzero(columns == columns, axis=1, keepdims=True) - 1, 0)
    medians = np.nan_to_num(np.take_along_axis(columns, last // 2, axis=1))
    distances = np.sort(np.abs(columns - medians))
    positions = np.arange(len(X))
    ends = positions == last
    nearer = np.where(distances > 0, distances, _HUGE)[:, :-1]
    for share, factor in _GAPS:
        is_wide = distances[:, 1:] > factor * nearer
        ends[:, :-1] |= is_wide & (positions[:-1] >= np.floor(share * last))
    medians, reaches = medians[:, 0], distances[np.arange(len(ends)), ends.argmax(axis=1)]
    # A column that is constant here may be a rare category, whose 1 is ordinary.
    return medians, np.where(reaches > 0, reaches, np.maximum(np.abs(medians), 1))


def tame_range(y: Array) -> Array:
    """The least and greatest of one target's labels `y`, less any wild ones, as (2,)."""
    distances = np.abs(y - np.median(y))
    order = np.argsort(distances)
    distances = distances[order]
    n_tame = len(y)
    n_needed = int(np.count_nonzero(distances == 0)) + _FEWEST_VARYING_LABELS
    for share, factor in _WILD_LABEL_GAPS:
        fewest = max(len(y) - max(int(share * len(y)), 1), n_needed)
        gaps = np.flatnonzero(distances[fewest:] > factor * distances[fewest - 1 : -1])
        n_tame = int(np.min(fewest + gaps, initial=n_tame))
    tame = y[order[:n_tame]]
    return np.array([tame.min(), tame.max()])
