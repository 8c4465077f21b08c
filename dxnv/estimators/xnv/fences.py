"""Outlier fences: guarding a pass over all rows against values far beyond those of a sample.

The sample set the columns' scales, so one such value could swamp every sum of the pass. Whether it
is wild may show only once all rows are counted. The pass therefore replaces certain outliers with
NaN, clips the other far values, and collects the histograms by which those are judged afterwards.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from dxnv._messages import warn
from dxnv.estimators.surveying import warn_of_outliers
from dxnv.estimators.xnv.views import MomentPass, ViewMoments
from dxnv.numerics.blocks import HOW_TO_DECLARE, Block, ColumnNames
from dxnv.numerics.matrices import Array
from dxnv.numerics.survey.outliers import (
    Outliers,
    WildColumn,
    are_known_marks,
    surely_wild_distances,
)
from dxnv.numerics.survey.scaling import ColumnStats

_MOST_REACHES = 2.0
"""Values are clipped at this many times the distance from the median to the sample's extreme."""


@dataclass(frozen=True)
class Span:
    """An interval for each column. Both arrays are (n_columns,)."""

    low: Array
    high: Array

    @classmethod
    def of(cls, columns: ColumnStats) -> Self:
        """The range of each column's values. That of a column without any is [0, 0]."""
        pooled = columns.bins.pooled(columns.bins.columns)
        low, high = np.zeros((2, columns.n_columns))
        low[pooled.columns], high[pooled.columns] = pooled.low, pooled.high
        return cls(low, high)


@dataclass(frozen=True)
class Census:
    """The statistics of the values that a fenced pass read.

    `n_missing` counts the NaN, and `blanked` has the wild values that became NaN. `columns`
    describes all other values before clipping, and is None for sparse rows.
    """

    n_missing: int
    blanked: Outliers
    columns: ColumnStats | None

    @classmethod
    def merge(cls, parts: Sequence["Census"]) -> Self:
        columns = [part.columns for part in parts if part.columns]
        return cls(
            n_missing=sum(part.n_missing for part in parts),
            blanked=Outliers.merge([part.blanked for part in parts]),
            columns=ColumnStats.merge(columns) if columns else None,
        )


@dataclass(frozen=True)
class Fences:
    """The limits on each dense column, derived from a sample.

    `seen` is the range of the sample without its wild values. A value outside `usual` is clipped to
    it. It becomes NaN instead if it is a well-known missing-value mark, or not strictly inside
    `possible`.
    """

    medians: Array
    seen: Span
    usual: Span
    possible: Span

    @classmethod
    @np.errstate(over="ignore")
    def of(cls, sample: ColumnStats) -> Self:
        """The fences for the statistics of a sample, which still include its wild values."""
        ordinary = sample.without(sample.outliers())
        seen = Span.of(ordinary)
        medians, farthest = np.zeros(sample.n_columns), np.full(sample.n_columns, np.inf)
        columns, distances = surely_wild_distances(ordinary.bins)
        farthest[columns] = distances
        medians[ordinary.bins.columns] = ordinary.bins.medians()
        possible = Span(medians - farthest, medians + farthest)

        # What was wild in the sample is wild everywhere, and so is all that lies beyond it.
        bins, columns = sample.bins, sample.bins.columns
        is_below, is_above = bins.high < seen.low[columns], bins.low > seen.high[columns]
        np.maximum.at(possible.low, columns[is_below], bins.high[is_below])
        np.minimum.at(possible.high, columns[is_above], bins.low[is_above])

        usual = Span(
            np.minimum(medians + _MOST_REACHES * (seen.low - medians), seen.low),
            np.maximum(medians + _MOST_REACHES * (seen.high - medians), seen.high),
        )
        return cls(medians, seen=seen, usual=usual, possible=possible)

    def applied(self, X: Array, n_missing: int) -> tuple[Array, Census]:
        """Dense `X` with the fences applied, and its `Census`. `X` itself is not changed."""
        stats = ColumnStats.of(X)
        bins, columns = stats.bins, stats.bins.columns
        is_far = (bins.low < self.usual.low[columns]) | (bins.high > self.usual.high[columns])
        if not is_far.any():
            return X, Census(n_missing, Outliers(), stats)

        X = X.copy()
        far_columns = np.unique(columns[is_far]).tolist()
        found = [self._blank(X[:, column], column) for column in far_columns]
        blanked = Outliers(tuple(wild for wild in found if wild))
        census = Census(n_missing, blanked, ColumnStats.of(X) if blanked else stats)
        return np.clip(X, self.usual.low, self.usual.high, out=X), census

    def _blank(self, values: Array, column: int) -> WildColumn | None:
        """Replace one column's surely wild `values` with NaN, in place, and describe them."""
        is_far = (values < self.usual.low[column]) | (values > self.usual.high[column])
        is_wild = (values <= self.possible.low[column]) | (values >= self.possible.high[column])
        is_wild |= is_far & are_known_marks(values, self.medians[column])
        wild = values[is_wild]
        if not wild.size:
            return None
        values[is_wild] = np.nan
        low, high = float(self.seen.low[column]), float(self.seen.high[column])
        return WildColumn(column, wild.size, float(wild[0]), low=low, high=high)

    def replaced(self, census: Census, names: ColumnNames) -> Outliers:
        """The wild values that the pass blanked or clipped, judged by the histograms of all rows.

        It warns of them, and of those that were common enough in the sample to be used unchanged.
        """
        assert census.columns is not None
        cut_back: list[WildColumn] = []
        used: list[WildColumn] = []
        for wild in census.columns.outliers().columns:
            low, high = self.seen.low[wild.column], self.seen.high[wild.column]
            was_sampled = low < high and (low < wild.low or high > wild.high)
            (used if was_sampled else cut_back).append(wild)
        warn_of_outliers(census.blanked, "X", names)
        if cut_back:
            warn(
                "The fit cut wild values in X back to near the others: "
                f"{Outliers(tuple(cut_back)).listed(names)}. {HOW_TO_DECLARE}"
            )
        if used:
            warn(
                "The fit took wild values in X for true ones, as the chunks that it sampled hold "
                f"many, and they may ruin the model: {Outliers(tuple(used)).listed(names)}. "
                f"{HOW_TO_DECLARE}"
            )
        return Outliers.merge([census.blanked, Outliers(tuple(cut_back))])


@dataclass(frozen=True)
class Fenced:
    """The `moments` from a pass that ran within fences, and the `census` of the values it met."""

    moments: ViewMoments
    census: Census


@dataclass(frozen=True)
class FencedPass:
    """The moments pass, run within `fences`. Sparse rows have none."""

    inner: MomentPass
    fences: Fences | None

    def block(self, block: Block) -> Fenced:
        if self.fences is None:
            return Fenced(self.inner.block(block), Census(block.n_missing, Outliers(), None))
        X, census = self.fences.applied(block.X, block.n_missing)
        return Fenced(self.inner.block(replace(block, X=X)), census)

    def merge(self, parts: Sequence[Fenced]) -> Fenced:
        moments = self.inner.merge([part.moments for part in parts])
        return Fenced(moments, Census.merge([part.census for part in parts]))
