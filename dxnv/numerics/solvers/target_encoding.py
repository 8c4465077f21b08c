"""Target encoding: replacing a code, such as a district's, by the shrunk mean of its rows' targets.

A code is a whole number whose order means nothing: a category's rank, or a postcode that was read
as a number. See Micci-Barreca, SIGKDD Explorations 3, 2001.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from dxnv.numerics.blocks import Block
from dxnv.numerics.matrices import Array, Matrix, dense_columns
from dxnv.numerics.targets import Coding, Targets

_FEWEST_CODES = 16
"""A column with fewer values is resolved by an additive model's knots."""
_MOST_FRACTIONS = 0.1
"""This share of a column of codes may not be whole, since extreme values have been compressed."""
_LEAST_Z = 3.0
"""Adjacent codes must differ in their targets by this many standard errors beyond chance."""
_PRIOR_ROWS = (0.5, 100.0)
"""Bounds the number of rows that the overall mean counts for, in each code's mean."""
_MOST_ENCODINGS = 32
"""Bounds the pairs of a column and an output that are encoded."""
_MOST_CODES = 200_000
"""Bounds a pass's result. Beyond the lowest this many codes, only the sample's labels count."""


def _keys(codes: Array) -> Array:
    """The codes as float64, with infinity for NaN, which is then a code like any other."""
    return np.where(np.isnan(codes), np.inf, codes.astype(float))


@dataclass(frozen=True)
class CodeSums:
    """The sorted distinct `codes`, with the total `weights` and weighted `sums` of their rows."""

    codes: Array
    weights: Array
    sums: Array

    @classmethod
    def of(cls, codes: Array, values: Array, weights: Array) -> Self:
        return cls.merge([cls(_keys(codes), weights, weights * values)])

    @classmethod
    def merge(cls, parts: Sequence[Self], most: int | None = None) -> Self:
        """The sums over all `parts`, for the `most` lowest codes."""
        codes, at = np.unique(np.concatenate([part.codes for part in parts]), return_inverse=True)
        weights = np.bincount(at, np.concatenate([part.weights for part in parts]), len(codes))
        sums = np.bincount(at, np.concatenate([part.sums for part in parts]), len(codes))
        return cls(codes[:most], weights[:most], sums[:most])

    def without(self, part: Self) -> Self:
        """The sums without those of some of their rows."""
        rest = self.merge([self, type(self)(part.codes, -part.weights, -part.sums)])
        is_left = rest.weights > 1e-9 * rest.weights.max(initial=0)
        return type(self)(rest.codes[is_left], rest.weights[is_left], rest.sums[is_left])


@dataclass(frozen=True)
class TargetEncoding:
    """The `effects` of the sorted `codes` of a `column`. Any other code has an effect of 0."""

    column: int
    codes: Array
    effects: Array

    def __call__(self, codes: Array) -> Array:
        if not len(self.codes):
            return np.zeros(len(codes))
        keys = _keys(codes)
        at = np.searchsorted(self.codes, keys).clip(max=len(self.codes) - 1)
        return np.where(self.codes[at] == keys, self.effects[at], 0)


@dataclass(frozen=True)
class Encoder:
    """How a `column` is encoded by one `output`, whose overall mean counts for `prior_weight`.

    `others` has the sums of any labelled rows outside the sample.
    """

    column: int
    output: int
    prior_weight: float
    others: CodeSums | None = None

    def sums(self, codes: Array, targets: Targets) -> CodeSums:
        return CodeSums.of(codes, targets.values[:, self.output], targets.weights)

    def fit(
        self, codes: Array, targets: Targets, folds: Sequence[Array]
    ) -> tuple[TargetEncoding, Array]:
        """The encoding for new rows, and these rows' own effects, each from the other `folds`."""
        total = CodeSums.merge([self.sums(codes, targets), *([self.others] if self.others else [])])
        mean = total.sums.sum() / total.weights.sum()

        def encoding(sums: CodeSums) -> TargetEncoding:
            effects = (sums.sums - mean * sums.weights) / (sums.weights + self.prior_weight)
            return TargetEncoding(self.column, sums.codes, effects)

        out_of_fold = np.zeros(len(codes))
        for rows in folds:
            rest = total.without(self.sums(codes[rows], targets.take(rows)))
            out_of_fold[rows] = encoding(rest)(codes[rows])
        return encoding(total), out_of_fold


def find_encoders(X: Matrix, targets: Targets) -> list[Encoder]:
    """Encoders for the dense columns of whole numbers in which adjacent values are unalike.

    The variance of the codes' effects is estimated from the differences between adjacent codes'
    mean targets, so a smooth trend hardly counts.
    """
    if not isinstance(X, np.ndarray):
        return []
    unit = targets.weights.mean()
    found = []
    for column in np.flatnonzero((np.floor(X) < X).mean(axis=0) <= _MOST_FRACTIONS).tolist():
        if not _FEWEST_CODES <= len(np.unique(X[:, column])) < len(X):
            continue
        for output, values in enumerate(targets.values.T):
            sums = CodeSums.of(X[:, column], values / (values.std() or 1.0), targets.weights / unit)
            precisions = 1 / (1 / sums.weights[1:] + 1 / sums.weights[:-1])
            excess = precisions @ (precisions * np.diff(sums.sums / sums.weights) ** 2 - 1)
            # Adjacent differences share a mean, which raises their squares' variance from 2 to 3.
            z = float(excess / np.sqrt(3 * precisions @ precisions))
            if z > _LEAST_Z:
                variance = excess / (2 * precisions @ precisions)
                prior_rows = float(np.clip(1 / variance - 1, *_PRIOR_ROWS))
                found.append((-round(z, 6), Encoder(column, output, unit * prior_rows)))
    return [encoder for _, encoder in sorted(found, key=lambda pair: pair[0])[:_MOST_ENCODINGS]]


@dataclass(frozen=True)
class CodeSumPass:
    """The pass that gives each of the `encoders` its sums over all the labelled rows."""

    encoders: Sequence[Encoder]
    coding: Coding

    def block(self, block: Block) -> list[CodeSums]:
        labels = block.labels
        targets = self.coding.encode(labels.values, labels.weights)
        return [one.sums(block.X[labels.positions, one.column], targets) for one in self.encoders]

    def merge(self, parts: Sequence[list[CodeSums]]) -> list[CodeSums]:
        return [CodeSums.merge(each, _MOST_CODES) for each in zip(*parts, strict=True)]


@dataclass(frozen=True)
class Inputs:
    """A map from dense or sparse rows to dense ones: some `columns`, and then some `encodings`."""

    columns: Array
    encodings: Sequence[TargetEncoding] = ()

    def __len__(self) -> int:
        return len(self.columns) + len(self.encodings)

    def __call__(self, X: Matrix) -> Array:
        plain = dense_columns(X, self.columns)
        if not self.encodings:
            return plain
        codes = dense_columns(X, np.array([one.column for one in self.encodings])).T
        return np.column_stack([plain, *map(TargetEncoding.__call__, self.encodings, codes)])

    def take(self, positions: Array) -> "Inputs":
        """The map to only the inputs at these ascending `positions`."""
        n_plain = len(self.columns)
        encodings = [self.encodings[at - n_plain] for at in positions[positions >= n_plain]]
        return Inputs(self.columns[positions[positions < n_plain]], encodings)
