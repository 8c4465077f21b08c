"""Outlier detection: the few *wild* values that a wide gap cuts off from the rest of a column."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import sparse

from dxnv._messages import readable
from dxnv.numerics.blocks import ColumnNames, column_name
from dxnv.numerics.matrices import Array, Matrix
from dxnv.numerics.survey.histograms import LAST_EDGE, Bins

# Distances are from a column's median. The *reach* is the greatest distance among the other values.

_LEAST_DISTANCE = 100.0
"""The smallest distance of a wild value, so that a rare 1 among rounding errors is kept."""
_LEAST_RATIO = 30.0
"""The smallest ratio of a wild value's distance to the reach. No light tail comes near it."""
_GREATEST_RATIO = 1e4
"""The cap on the required ratio. A Pareto tail of index 1 has such a gap once in 10,000 samples."""
_TAIL_FACTOR = 3.0
"""The required ratio is at least this times reach / robust spread, to allow for heavy tails."""
_EVIDENCE = 3000.0
"""The required ratio is at least this / the values off the median, as few show little of a tail."""
_MOST_SHARE = 0.02
"""The largest share of a column that can be wild. More are taken for a real subpopulation."""
_FEW = 3
"""A short column may have this many wild values, whatever share they are."""
_MOST_SHARE_OFF_MEDIAN = 0.25
"""The same bound among the values off the median. It protects a mostly zero column's non-zeros."""

NO_DATA_MARKS = (-999, -9999, -99999, -999999, -32767, -32768)
"""Common marks for a missing value. Positive nines are left out, since they often cap a value."""
_MARK_RATIO = 2.0
"""The required ratio for one of `NO_DATA_MARKS`, against the next value on its side."""
_HUGE = 1e9
"""A lone value this far away counts as a mark too, even in a column that is otherwise constant."""
_HUGE_RATIO = 1000.0
"""The required ratio for such a huge value, however heavy the tail is."""
_MOST_MARKED_SHARE = 0.1
"""The largest share of a column that a mark can be. A commoner one may carry information."""

_MOST_LISTED_COLUMNS = 10
"""Keeps the warning readable when a whole row is wild."""


@dataclass(frozen=True)
class WildColumn:
    """A column with `count` wild values, such as `example`. Its others are in [`low`, `high`]."""

    column: int
    count: int
    example: float
    low: float
    high: float

    def __str__(self) -> str:
        others = f"from {readable(self.low)} to {readable(self.high)}"
        return f"{self.count:,}, such as {self.example:g} among values {others}"


@dataclass(frozen=True)
class Outliers:
    """The columns that have wild values, in order. Its length is the number of those values."""

    columns: tuple[WildColumn, ...] = ()

    @classmethod
    def of(cls, bins: Bins) -> Self:
        """The wild values in the columns that `bins` describes."""
        columns, medians = bins.columns, bins.medians()
        found = []
        with np.errstate(over="ignore", invalid="ignore"):
            # The weakest test is vectorised, and picks the columns for the full one.
            distance, reach = _distances(bins, medians)
            is_suspect = (distance > _LEAST_DISTANCE) & (distance > _MARK_RATIO * reach)
            for column in np.unique(columns[is_suspect]).tolist():
                span = slice(*np.searchsorted(columns, [column, column + 1]))
                found.append(_wild_column(column, bins.take(span), medians[span.start]))
        return cls(tuple(wild for wild in found if wild.count))

    @classmethod
    def merge(cls, parts: Sequence["Outliers"]) -> Self:
        """The total of outliers that were found in separate blocks of rows."""
        merged: dict[int, WildColumn] = {}
        for part in parts:
            for wild in part.columns:
                total = merged.get(wild.column, replace(wild, count=0))
                merged[wild.column] = replace(
                    total,
                    count=total.count + wild.count,
                    low=min(total.low, wild.low),
                    high=max(total.high, wild.high),
                )
        return cls(tuple(merged[column] for column in sorted(merged)))

    def __len__(self) -> int:
        return sum(wild.count for wild in self.columns)

    def within(self, start: int, stop: int) -> "Outliers":
        """The outliers of columns [start, stop), with columns counted from `start`."""
        inside = [wild for wild in self.columns if start <= wild.column < stop]
        return Outliers(tuple(replace(wild, column=wild.column - start) for wild in inside))

    def blanked(self, X: Array) -> Array:
        """Dense `X` with NaN in place of its wild values. `X` itself is not changed."""
        if not self.columns:
            return X
        columns = np.array([wild.column for wild in self.columns])
        low, high = np.array([(wild.low, wild.high) for wild in self.columns]).T
        values = X[:, columns]
        rows, positions = np.nonzero((values < low) | (values > high))
        if rows.size:
            X = X.copy()
            X[rows, columns[positions]] = np.nan
        return X

    def kept_bins(self, bins: Bins) -> Bins:
        """`bins` without those of the wild values."""
        columns = bins.columns
        is_kept = np.ones(len(bins), bool)
        for wild in self.columns:
            span = slice(*np.searchsorted(columns, [wild.column, wild.column + 1]))
            is_kept[span] = (bins.low[span] >= wild.low) & (bins.high[span] <= wild.high)
        return bins.take(is_kept)

    def listed(self, names: ColumnNames) -> str:
        """For a message: each column, with its number of wild values and an example."""
        shown = self.columns[:_MOST_LISTED_COLUMNS]
        items = [f"{column_name(wild.column, names)} has {wild}" for wild in shown]
        if len(self.columns) > len(shown):
            items.append(f"and so on, in {len(self.columns):,} columns")
        return "; ".join(items)


def without_outliers(X: Matrix) -> Matrix:
    """Rows in memory with NaN in place of their wild values. Sparse rows are left as they are."""
    return all_without_outliers([X])[0]


def all_without_outliers(parts: list[Matrix]) -> list[Matrix]:
    """`without_outliers` for rows in several `parts`, which are judged together."""
    if sparse.issparse(parts[0]):
        return parts
    outliers = Outliers.of(Bins.merge([Bins.of(X) for X in parts]))
    return [outliers.blanked(X) for X in parts]


@np.errstate(over="ignore", invalid="ignore")
def marked_entries(X: Matrix) -> Array:
    """The positions in `X.data` of what look like marks for missing values, for CSR `X`.

    A sparse column has too few entries to judge, so all entries are taken as one column. That can
    tell a mark, but not a wild value from a column in larger units.
    """
    bins = Bins.of(X.data[:, None])
    if not len(bins):
        return np.arange(0)
    others = bins.take(~_are_marks(bins, bins.medians()[0]))
    return np.flatnonzero((X.data < others.low[0]) | (X.data > others.high[-1]))


def are_known_marks(values: Array, median: float) -> Array:
    """Whether each of a column's `values` is a common missing-value mark, far from its median."""
    return np.isin(values, NO_DATA_MARKS) & (np.abs(values - median) > _LEAST_DISTANCE)


def surely_wild_distances(bins: Bins) -> tuple[Array, Array]:
    """Columns, and for each the distance from its median beyond which a value is certainly wild.

    `bins` describes a sample without wild values. Columns that seldom vary in it are left out.
    """
    medians = bins.medians()
    farthest = np.maximum(bins.high - medians, medians - bins.low)
    typical = np.hypot(bins.mean - medians, np.sqrt(bins.squares / bins.count))
    starts = np.flatnonzero(np.diff(bins.columns, prepend=-1))
    n_off_median = np.add.reduceat(np.where(farthest > 0, bins.count, 0), starts)
    varies = n_off_median >= _EVIDENCE
    reach = np.maximum.reduceat(farthest, starts)[varies]
    spread = np.add.reduceat(bins.count * typical, starts)[varies] / n_off_median[varies]
    # A sample of sorted rows may lack a whole tail, which reaches the farther the heavier it is.
    distances = _GREATEST_RATIO * reach * np.maximum(reach / spread, 1)
    return bins.columns[starts[varies]], np.maximum(distances, _LEAST_DISTANCE)


def _distances(bins: Bins, medians: Array | float) -> tuple[Array, Array]:
    """The distance of each bin's nearest value, and of the next value towards the median.

    The first is not positive for the median's own bin, where the second means nothing.
    """
    is_below = bins.high < medians
    distance = np.where(is_below, medians - bins.high, bins.low - medians)
    reach = np.where(is_below, medians - np.roll(bins.low, -1), np.roll(bins.high, 1) - medians)
    return distance, np.abs(reach)


def _wild_column(column: int, bins: Bins, median: float) -> WildColumn:
    """The wild values in one column's `bins`. Their count may be 0."""
    kept = _up_to_first_gap(bins.take(~_are_marks(bins, median)), median)
    low, high = float(kept.low.min()), float(kept.high.max())
    is_wild = (bins.low < low) | (bins.high > high)
    example = bins.low[0] if is_wild[0] else bins.high[-1]
    return WildColumn(column, int(bins.count[is_wild].sum()), float(example), low=low, high=high)


def _are_marks(bins: Bins, median: float) -> Array:
    """Whether each bin holds a mark for missing values: one value, which is well known or huge."""
    distance, reach = _distances(bins, median)
    is_known = np.isin(bins.low, NO_DATA_MARKS) & (distance > _MARK_RATIO * reach)
    is_huge = (distance > _HUGE) & (distance > _HUGE_RATIO * reach)
    is_lone = (bins.low == bins.high) | (np.abs(bins.low) >= LAST_EDGE)
    is_rare = bins.count <= _MOST_MARKED_SHARE * bins.count.sum()
    return is_lone & is_rare & (is_known | is_huge)


def _up_to_first_gap(bins: Bins, median: float) -> Bins:
    """The bins to keep: from the median outwards, up to the first gap that cuts off wild values."""
    nearest, _ = _distances(bins, median)
    order = np.argsort(nearest, kind="stable")
    bins, nearest = bins.take(order), nearest[order]
    reach = np.maximum.accumulate(np.maximum(bins.high - median, median - bins.low))

    # The robust spread is the median distance of the values off the median, as ties would zero it.
    n_off_median = np.cumsum(np.where(reach > 0, bins.count, 0))
    middle = np.searchsorted(n_off_median, n_off_median[-1] / 2)
    spread = np.hypot(bins.mean[middle] - median, np.sqrt(bins.squares / bins.count)[middle])

    # Gap i lies between bins i and i + 1.
    n_beyond = bins.count.sum() - np.cumsum(bins.count)
    most = min(max(_MOST_SHARE * bins.count.sum(), _FEW), _MOST_SHARE_OFF_MEDIAN * n_off_median[-1])
    for gap in np.flatnonzero(n_beyond[:-1] <= most):
        ratio = max(_LEAST_RATIO, _TAIL_FACTOR * reach[gap] / spread, _EVIDENCE / n_off_median[gap])
        # The more values lie beyond a gap, the less they look like accidents.
        ratio = min(ratio * np.sqrt(n_beyond[gap]), _GREATEST_RATIO)
        if nearest[gap + 1] > max(ratio * reach[gap], _LEAST_DISTANCE):
            return bins.take(slice(gap + 1))
    return bins
