"""Sampling passes: column statistics, and uniform samples of the labelled and other rows."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Self

import numpy as np
from scipy import sparse

from dxnv.numerics.blocks import Block, Labels
from dxnv.numerics.matrices import Array, Matrix, stack
from dxnv.numerics.randomness import row_keys, spread_rows
from dxnv.numerics.scaling import ColumnStats
from dxnv.numerics.targets import ClassCounts


def lowest(keys: Array, count: int) -> Array:
    """The positions of the `count` smallest keys, smallest first."""
    if len(keys) <= count:
        return np.argsort(keys)
    positions = np.argpartition(keys, count)[:count]
    return positions[np.argsort(keys[positions])]


@dataclass(frozen=True)
class Sample:
    """The rows with the smallest random keys, in key order: any prefix is a uniform sample too.

    The last three fields are None where the rows have no such thing.
    """

    keys: Array
    X: Matrix
    y: Array | None = None
    weights: Array | None = None
    groups: Array | None = None

    def __len__(self) -> int:
        return len(self.keys)

    def take(self, positions: Array | slice) -> "Sample":
        taken: list[Matrix] = [None if part is None else part[positions] for part in self._fields()]
        return Sample(*taken)

    def _fields(self) -> list[Matrix]:
        return [self.keys, self.X, self.y, self.weights, self.groups]

    @classmethod
    def merge(cls, parts: Sequence["Sample"], size: int) -> "Sample":
        parts = [part for part in parts if len(part)] or parts[:1]
        columns = zip(*(part._fields() for part in parts), strict=True)
        stacked: list[Matrix] = [None if fields[0] is None else stack(fields) for fields in columns]
        joined = cls(*stacked)
        return joined.take(lowest(joined.keys, size))

    @classmethod
    def of_labelled(cls, block: Block, size: int, seed: int) -> Self:
        labels = block.labels
        keys = row_keys(block.first + labels.positions, seed)
        chosen = lowest(keys, size)
        rows = labels.positions[chosen]
        groups = None if block.groups is None else block.groups[rows]
        y, weights = labels.values[chosen], labels.weights[chosen]
        return cls(keys[chosen], block.X[rows], y, weights, groups)


@dataclass(frozen=True)
class Thinning:
    """Keeps every labelled row, and `n_chosen` rows spread evenly over all `n_rows`."""

    n_rows: int
    n_chosen: int
    seed: int

    def positions(self, block: Block) -> Array:
        stop = block.first + len(block)
        chosen = spread_rows(block.first, stop, self.n_rows, self.n_chosen, self.seed)
        return np.union1d(chosen - block.first, block.labels.positions)


@dataclass(frozen=True)
class Survey:
    """What the first pass found among the rows in use.

    `used` counts those rows for each block, by the block's first row. `columns` is None for
    sparse rows, and `classes` for labels that are not classes.
    """

    used: Counter[int]
    n_labelled: int
    n_missing: int
    columns: ColumnStats | None
    classes: ClassCounts | None
    sample: Sample
    labelled: Sample

    @property
    def n_rows(self) -> int:
        return self.used.total()

    @property
    def has_all_labels(self) -> bool:
        return len(self.labelled) == self.n_labelled


@dataclass(frozen=True)
class SurveyPass:
    """The block and merge steps of the first pass."""

    n_rows: int
    sample_size: int
    labelled_size: int
    count_classes: bool
    thinning: Thinning | None
    seed: int

    @property
    def labelled_seed(self) -> int:
        """Gives the keys of the labelled sample."""
        return self.seed + 1

    def block(self, block: Block) -> Survey:
        X, positions, n_missing = block.X, np.arange(len(block)), block.n_missing
        if self.thinning:
            positions = self.thinning.positions(block)
            X = X[positions]
            n_missing = int(np.isnan(X.data if sparse.issparse(X) else X).sum())
        keys = row_keys(block.first + positions, self.seed)
        hopeful = np.flatnonzero(keys < self._highest_key())
        chosen = hopeful[lowest(keys[hopeful], self.sample_size)]
        return Survey(
            used=Counter({block.first: len(positions)}),
            n_labelled=len(block.labels),
            n_missing=n_missing,
            columns=None if sparse.issparse(X) else ColumnStats.of(X),
            classes=ClassCounts.of(block.labels) if self.count_classes else None,
            sample=Sample(keys[chosen], X[chosen]),
            labelled=Sample.of_labelled(block, self.labelled_size, self.labelled_seed),
        )

    def _highest_key(self) -> float:
        """A key that no row of the final sample exceeds, by a margin of eight deviations."""
        n_rows = self.thinning.n_chosen if self.thinning else self.n_rows
        return float(self.sample_size + 8 * np.sqrt(self.sample_size) + 32) / max(n_rows, 1)

    def merge(self, parts: Sequence[Survey]) -> Survey:
        columns = [part.columns for part in parts if part.columns]
        classes = [part.classes for part in parts if part.classes]
        return Survey(
            used=sum((part.used for part in parts), Counter()),
            n_labelled=sum(part.n_labelled for part in parts),
            n_missing=sum(part.n_missing for part in parts),
            columns=ColumnStats.merge(columns) if columns else None,
            classes=ClassCounts.merge(classes) if classes else None,
            sample=Sample.merge([part.sample for part in parts], self.sample_size),
            labelled=Sample.merge([part.labelled for part in parts], self.labelled_size),
        )

    def thinned_rows(self, survey: Survey) -> "ThinnedRows":
        firsts = sorted(survey.used) if self.thinning else []
        numbers = accumulate((survey.used[first] for first in firsts), initial=0)
        return ThinnedRows(self.thinning, dict(zip(firsts, numbers, strict=False)))


@dataclass(frozen=True)
class ThinnedRows:
    """Gives later passes the rows that the survey used, numbered without gaps."""

    thinning: Thinning | None
    renumbered: dict[int, int]

    def __call__(self, block: Block) -> Block:
        if not self.thinning:
            return block
        positions, labels = self.thinning.positions(block), block.labels
        labels = Labels(np.searchsorted(positions, labels.positions), labels.values, labels.weights)
        return Block(self.renumbered.get(block.first, 0), block.X[positions], labels)


@dataclass(frozen=True)
class Gathered:
    n_labelled: int
    labelled: Sample
    unlabelled: Sample


@dataclass(frozen=True)
class GatherPass:
    labelled_size: int
    unlabelled_size: int
    seed: int

    def block(self, block: Block) -> Gathered:
        positions = np.delete(np.arange(len(block)), block.labels.positions)
        keys = row_keys(block.first + positions, self.seed)
        chosen = lowest(keys, self.unlabelled_size)
        return Gathered(
            len(block.labels),
            Sample.of_labelled(block, self.labelled_size, self.seed),
            Sample(keys[chosen], block.X[positions[chosen]]),
        )

    def merge(self, parts: Sequence[Gathered]) -> Gathered:
        return Gathered(
            sum(part.n_labelled for part in parts),
            Sample.merge([part.labelled for part in parts], self.labelled_size),
            Sample.merge([part.unlabelled for part in parts], self.unlabelled_size),
        )
