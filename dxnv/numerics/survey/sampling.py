"""Sampling passes: column statistics, and uniform samples of the labelled and other rows."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any, Self

import numpy as np
from scipy import sparse

from dxnv.numerics.blocks import Block
from dxnv.numerics.matrices import (
    SPARSE_ENTRY_BYTES,
    Array,
    Matrix,
    rows_of_stack,
    stack,
    take_rows,
)
from dxnv.numerics.randomness import row_keys, stratified_rows
from dxnv.numerics.survey.extremes import SAMPLE_ROWS, Extremes, with_indicators
from dxnv.numerics.survey.marks import MarkCounts, without_marks
from dxnv.numerics.survey.scaling import ColumnStats
from dxnv.numerics.survey.trace import Trace
from dxnv.numerics.targets import ClassCounts, distinct_classes

# A block drops the rows whose keys are too high to reach the final sample. So that enough remain,
# the threshold is expected to pass the sample's size plus this many standard deviations.
_SPARE_DEVIATIONS = 8
# It passes this many more, because the count's tail is heavier than normal in a small sample.
_SPARE_ROWS = 32
_MOST_ROWS_PER_CLASS = 8
"""The most rows of one class in a stratified sample. These few are enough to locate it."""


def smallest_keys(keys: Array, count: int) -> Array:
    """The positions of the `count` smallest keys, smallest first. The earlier wins a tie."""
    positions = np.arange(len(keys))
    if len(keys) > count:
        positions = np.flatnonzero(keys <= np.partition(keys, count)[count])
    return positions[np.argsort(keys[positions], kind="stable")[:count]]


def _sampled(keys: Array, size: int, n_rows: int) -> Array:
    """The positions of a block's candidates for a bottom-k sample of `size` among `n_rows` rows.

    Keys that are too high to reach the final sample are dropped, so all blocks' results together
    are little larger than the sample. An underestimate of `n_rows` is safe.
    """
    n_passed = size + _SPARE_DEVIATIONS * np.sqrt(size) + _SPARE_ROWS
    candidates = np.flatnonzero(keys < n_passed / max(n_rows, 1))
    return candidates[smallest_keys(keys[candidates], size)]


def first_of_each_class(y: Array, size: int) -> Array:
    """The ascending positions of each class's first few labels: up to `size`, but one of each.

    More classes only lower the number that each gets, so the results of blocks can be merged.
    """
    classes, codes = distinct_classes(y)
    per_class = np.clip(size // max(len(classes), 1), 1, _MOST_ROWS_PER_CLASS)
    order = np.argsort(codes, kind="stable")
    ranks = np.arange(len(y)) - np.searchsorted(codes[order], codes[order])
    return np.sort(order[ranks < per_class])


@dataclass(frozen=True)
class Sample:
    """A uniform sample without replacement (bottom-k): the rows with the smallest random keys.

    They are in key order, so any prefix is a uniform sample too. Every field has an entry for each
    row. `y` and `weights` are None where the data has none, and the rows' global `numbers` where
    nothing needs them. `groups` has the same code for related labels, and is None if none are.
    """

    keys: Array
    X: Matrix
    y: Array | None = None
    weights: Array | None = None
    groups: Array | None = None
    numbers: Any = None

    def __len__(self) -> int:
        return len(self.keys)

    def take(self, positions: Array | slice) -> "Sample":
        return Sample(
            keys=self.keys[positions],
            X=take_rows(self.X, positions),
            y=None if self.y is None else self.y[positions],
            weights=None if self.weights is None else self.weights[positions],
            groups=None if self.groups is None else self.groups[positions],
            numbers=None if self.numbers is None else self.numbers[positions],
        )

    def within(self, n_bytes: int, fewest: int) -> "Sample":
        """The prefix of a sparse sample that fits in about `n_bytes`, with at least `fewest` rows.

        A dense sample is unchanged. Truncating the parts of a merge in this way does not change the
        truncated result.
        """
        if not sparse.issparse(self.X):
            return self
        n_rows = int(np.searchsorted(self.X.indptr, n_bytes // SPARSE_ENTRY_BYTES, side="right"))
        n_rows = max(n_rows, fewest)
        return self.take(np.arange(n_rows)) if n_rows < len(self) else self

    @classmethod
    def merge(cls, parts: Sequence["Sample"], size: int) -> "Sample":
        """Merge samples of disjoint rows into one sample of at most `size` rows."""
        parts = [part for part in parts if len(part)] or parts[:1]
        keys = stack([part.keys for part in parts])
        chosen = smallest_keys(keys, size)

        def merged(arrays: list[Array | None]) -> Array | None:
            return None if arrays[0] is None else stack(arrays)[chosen]

        return cls(
            keys=keys[chosen],
            X=rows_of_stack([part.X for part in parts], chosen),
            y=merged([part.y for part in parts]),
            weights=merged([part.weights for part in parts]),
            groups=merged([part.groups for part in parts]),
            numbers=merged([part.numbers for part in parts]),
        )

    @classmethod
    def merge_stratified(cls, parts: Sequence["Sample"], size: int) -> "Sample":
        """Merge stratified samples, as made by `of_classes`."""
        joined = cls.merge(parts, sum(map(len, parts)))
        assert joined.y is not None
        return joined.take(first_of_each_class(joined.y, size)) if size else joined

    @classmethod
    def of_labelled(cls, block: Block, size: int, seed: int, n_labelled: int = 0) -> Self:
        """The block's part of a sample of `size` labelled rows among `n_labelled` or more."""
        keys = row_keys(block.first + block.labels.positions, seed)
        return cls._of_labels(block, keys, _sampled(keys, size, n_labelled))

    @classmethod
    def of_classes(cls, block: Block, size: int, seed: int) -> Self:
        """The block's part of a stratified sample of about `size` rows, or of none for 0."""
        if not size:
            return cls._of_labels(block, keys=np.empty(0), chosen=np.arange(0))
        keys = row_keys(block.first + block.labels.positions, seed)
        order = np.argsort(keys)
        chosen = order[first_of_each_class(block.labels.values[order], size)]
        return cls._of_labels(block, keys, chosen)

    @classmethod
    def _of_labels(cls, block: Block, keys: Array, chosen: Array) -> Self:
        """The sample of the `chosen` among the block's labelled rows, which have these `keys`."""
        labels = block.labels
        rows = labels.positions[chosen]
        return cls(
            keys=keys[chosen],
            X=block.X[rows],
            y=labels.values[chosen],
            weights=labels.weights[chosen],
            numbers=block.first + rows if block.numbers is None else block.numbers[rows],
        )

    def starting_with(self, others: "Sample", size: int) -> "Sample":
        """The union of both samples, reordered so that its first `size` rows include all `others`.

        If `others` has more than `size` rows, they all come first. Rows that move up get negative
        keys, and are no longer a uniform sample.
        """
        own = self.take(np.flatnonzero(~np.isin(self.keys, others.keys)))
        moves_up = np.arange(len(own)) < size - len(others)
        parts = [
            replace(others, keys=others.keys - 1),
            replace(own, keys=np.where(moves_up, own.keys - 1, own.keys)),
        ]
        return Sample.merge(parts, len(others) + len(own))


@dataclass(frozen=True)
class Thinning:
    """A cap on the rows in use: every labelled row, and a stratified `n_chosen` of all `n_rows`."""

    n_rows: int
    n_chosen: int
    seed: int

    def positions(self, block: Block) -> Array:
        """The ascending positions, within the block, of the rows that are kept."""
        stop = block.first + len(block)
        chosen = stratified_rows(
            block.first, stop, n_rows=self.n_rows, n_chosen=self.n_chosen, seed=self.seed
        )
        return np.union1d(chosen - block.first, block.labels.positions)


@dataclass(frozen=True)
class Survey:
    """The result of the first pass: counts, column statistics and samples of the rows in use.

    `used` counts those rows for each block, by the block's first row. `sample` is drawn from all of
    them, and `labelled` from those with labels. `stratified`, if it was asked for, has a few rows
    of every class. `columns` is None for sparse rows. The labels are described by `classes`, or by
    `targets` if they are real values. A learner adds the `fingerprints` of labelled rows, as given,
    and their `trace`, and says in words what `groups` it found among them.

    `marks` counts all that looks like a missing-value mark, and `columns` leaves that out until the
    survey is `compressed` by its `extremes`. If some labels are wild, `label_limits`, which is
    (2, n_targets), has the range that all are clipped to.
    """

    used: Counter[int]
    n_labelled: int
    n_missing: int
    columns: ColumnStats | None
    classes: ClassCounts | None
    targets: ColumnStats | None
    sample: Sample
    labelled: Sample
    stratified: Sample
    marks: MarkCounts
    extremes: Extremes | None = None
    label_limits: Array | None = None
    fingerprints: Array | None = None
    groups: str | None = None
    trace: Trace | None = None

    @property
    def n_rows(self) -> int:
        return self.used.total()

    @property
    def has_all_labels(self) -> bool:
        """Whether the labelled sample holds every labelled row."""
        return len(self.labelled) == self.n_labelled

    @property
    def has_flat_labels(self) -> bool:
        """Whether `y` is (n_rows,), and not (n_rows, n_targets)."""
        return self.labelled.y is not None and self.labelled.y.ndim == 1

    def compressed(self) -> "Survey":
        """The survey with its `extremes` found and applied. The `marks` left count as missing."""
        samples = self.sample.X, self.labelled.X
        extremes = Extremes.of(*samples)
        places, values = np.reshape(list(self.marks), (-1, 2)).T
        is_missing = extremes.are_marks(values, places.astype(int))
        marks = Counter(dict(compress(self.marks.items(), is_missing)))
        columns = self.columns
        if columns:
            sample, labelled = (extremes(X[:SAMPLE_ROWS]) for X in samples)
            seen = stack([sample, labelled]) if len(sample) < self.n_rows else sample
            columns = columns.including(self.marks - marks)
            columns = columns.clipped(extremes.low, extremes.high, seen)
        return replace(
            self,
            n_missing=self.n_missing + marks.total(),
            columns=columns,
            sample=replace(self.sample, X=extremes(self.sample.X)),
            labelled=replace(self.labelled, X=extremes(self.labelled.X)),
            stratified=replace(self.stratified, X=extremes(self.stratified.X)),
            marks=marks,
            extremes=extremes,
        )

    def flagging(self, columns: Array) -> "Survey":
        """The `compressed` survey of dense rows, with a missing indicator for these `columns`."""
        assert self.columns
        assert self.extremes
        sample, labelled, stratified = (
            replace(one, X=with_indicators(one.X, columns))
            for one in (self.sample, self.labelled, self.stratified)
        )
        indicators = stack([one.X[:, -len(columns) :] for one in (sample, labelled)])
        return replace(
            self,
            columns=self.columns.beside(ColumnStats.of(indicators)),
            sample=sample,
            labelled=labelled,
            stratified=stratified,
            extremes=replace(self.extremes, flagged=columns),
        )


@dataclass(frozen=True)
class SurveyPass:
    """The first pass of a fit, which gives a `Survey` of data with `n_rows` rows.

    `sample_size` and `labelled_size` are the most rows in its two uniform samples. With a
    `stratified_size`, it also takes about that many rows evenly from the classes. `n_labelled` is
    the number of labels if they have been counted, which keeps the blocks' results small.
    """

    n_rows: int
    sample_size: int
    labelled_size: int
    count_classes: bool
    seed: int
    thinning: Thinning | None = None
    stratified_size: int = 0
    n_labelled: int = 0

    @property
    def labelled_seed(self) -> int:
        """The seed of the labelled sample's keys."""
        return self.seed + 1

    def block(self, block: Block) -> Survey:
        if self.thinning:
            positions = self.thinning.positions(block)
            X = block.X[positions]
            n_missing = int(np.isnan(X.data if sparse.issparse(X) else X).sum())
        else:
            positions = np.arange(len(block))
            X = block.X
            n_missing = block.n_missing
        keys = row_keys(block.first + positions, self.seed)
        n_rows = self.thinning.n_chosen if self.thinning else self.n_rows
        chosen = _sampled(keys, self.sample_size, n_rows)
        unmarked, marks = without_marks(X)
        targets = None
        if len(block.labels) and not self.count_classes:
            targets = ColumnStats.of(block.labels.values.reshape(len(block.labels), -1))
        return Survey(
            used=Counter({block.first: len(positions)}),
            n_labelled=len(block.labels),
            n_missing=n_missing,
            columns=None if sparse.issparse(X) else ColumnStats.of(unmarked),
            marks=marks,
            classes=ClassCounts.of(block.labels) if self.count_classes else None,
            targets=targets,
            sample=Sample(keys[chosen], X[chosen]),
            labelled=Sample.of_labelled(
                block, self.labelled_size, self.labelled_seed, self.n_labelled
            ),
            stratified=Sample.of_classes(block, self.stratified_size, self.labelled_seed),
        )

    def merge(self, parts: Sequence[Survey]) -> Survey:
        columns = [part.columns for part in parts if part.columns]
        classes = [part.classes for part in parts if part.classes]
        targets = [part.targets for part in parts if part.targets]
        return Survey(
            used=sum((part.used for part in parts), Counter()),
            n_labelled=sum(part.n_labelled for part in parts),
            n_missing=sum(part.n_missing for part in parts),
            columns=ColumnStats.merge(columns) if columns else None,
            marks=sum((part.marks for part in parts), Counter()),
            classes=ClassCounts.merge(classes) if classes else None,
            targets=ColumnStats.merge(targets) if targets else None,
            sample=Sample.merge([part.sample for part in parts], self.sample_size),
            labelled=Sample.merge([part.labelled for part in parts], self.labelled_size),
            stratified=Sample.merge_stratified(
                [part.stratified for part in parts], self.stratified_size
            ),
        )

    def thinned_rows(self, survey: Survey) -> "ThinnedRows":
        """The filter that gives later passes the same rows as `survey` used."""
        new_firsts = {}
        if self.thinning:
            n_before = 0
            for first, n_used in sorted(survey.used.items()):
                new_firsts[first] = n_before
                n_before += n_used
        return ThinnedRows(self.thinning, new_firsts)


@dataclass(frozen=True)
class ThinnedRows:
    """A filter that cuts a block down to the rows that the survey used, numbered without gaps.

    `new_firsts` maps each block's first row number to its number after thinning.
    """

    thinning: Thinning | None
    new_firsts: dict[int, int]

    def __call__(self, block: Block) -> Block:
        if not self.thinning:
            return block
        positions = self.thinning.positions(block)
        labels = replace(block.labels, positions=np.searchsorted(positions, block.labels.positions))
        return Block(self.new_firsts.get(block.first, 0), block.X[positions], labels)


@dataclass(frozen=True)
class Gathered:
    """Samples of the labelled and of the unlabelled rows, and the count of all labelled rows.

    Invalid rows are left out of all three, and `n_lost` counts their labels.
    """

    n_labelled: int
    labelled: Sample
    unlabelled: Sample
    n_lost: int = 0


@dataclass(frozen=True)
class GatherPass:
    """The pass that takes one sample of the labelled rows and another of the unlabelled rows.

    The size of sparse rows is not known in advance, so their samples are also cut at about
    `most_bytes` (half of that if unlabelled), but keep at least `fewest` rows. `n_labelled` and
    `n_unlabelled` are the numbers of such rows, or 0 if they are not known.
    """

    labelled_size: int
    unlabelled_size: int
    most_bytes: int
    fewest: int
    seed: int
    n_labelled: int = 0
    n_unlabelled: int = 0

    def block(self, block: Block) -> Gathered:
        n_given = len(block.labels)
        block = block.with_valid_labels()
        positions = block.unlabelled_positions()
        keys = row_keys(block.first + positions, self.seed)
        chosen = _sampled(keys, self.unlabelled_size, self.n_unlabelled)
        rows = positions[chosen]
        return self._gathered(
            n_labelled=len(block.labels),
            labelled=Sample.of_labelled(block, self.labelled_size, self.seed, self.n_labelled),
            unlabelled=Sample(keys[chosen], block.X[rows], numbers=block.first + rows),
            n_lost=n_given - len(block.labels),
        )

    def merge(self, parts: Sequence[Gathered]) -> Gathered:
        return self._gathered(
            n_labelled=sum(part.n_labelled for part in parts),
            labelled=Sample.merge([part.labelled for part in parts], self.labelled_size),
            unlabelled=Sample.merge([part.unlabelled for part in parts], self.unlabelled_size),
            n_lost=sum(part.n_lost for part in parts),
        )

    def _gathered(
        self, *, n_labelled: int, labelled: Sample, unlabelled: Sample, n_lost: int
    ) -> Gathered:
        return Gathered(
            n_labelled=n_labelled,
            labelled=labelled.within(self.most_bytes, self.fewest),
            unlabelled=unlabelled.within(self.most_bytes // 2, self.fewest),
            n_lost=n_lost,
        )
