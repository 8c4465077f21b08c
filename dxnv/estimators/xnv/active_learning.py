"""Choosing rows to label: a pass draws a pool of doubtful ones, and a greedy step picks from it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from dxnv.estimators.xnv.uncertainty import PosteriorVariance
from dxnv.numerics.bases import batches
from dxnv.numerics.blocks import Block
from dxnv.numerics.matrices import Array, Matrix
from dxnv.numerics.predictors import Predictor, Regression
from dxnv.numerics.randomness import fingerprints, row_keys
from dxnv.numerics.sampling import Sample, lowest

MOST_SUGGESTED = 2000
_FEWEST_POOLED = 1500


def pool_size(count: int) -> int:
    return max(_FEWEST_POOLED, 2 * count)


def margin_uncertainty(predictor: Predictor, X: Matrix, dtype: Any) -> Array:
    """The second class's odds against the first's. A regressor doubts all rows alike."""
    found = np.ones(X.shape[0])
    if not isinstance(predictor, Regression):
        for span in batches(X.shape[0], len(predictor.classes)):
            second, first = np.sort(predictor.probabilities(X[span], dtype), axis=1)[:, -2:].T
            found[span] = second / first
    return np.maximum(found, 1e-12)


@dataclass(frozen=True)
class PoolPass:
    """A pass that samples unlabelled rows in proportion to their doubt.

    In the sample, `y` holds the rows' numbers and `weights` their doubts. Copies of `known`
    fingerprints are left out, as are rows that are not valid.
    """

    predictor: Predictor
    size: int
    known: Array
    dtype: Any
    seed: int

    def block(self, block: Block) -> Sample:
        is_open = np.ones(len(block), bool) if block.valid is None else block.valid.copy()
        is_open[block.labels.positions] = False
        rows = np.flatnonzero(is_open)
        weights = margin_uncertainty(
            self.predictor, block.X if is_open.all() else block.X[rows], self.dtype
        )
        # The keys of Efraimidis and Spirakis (2006).
        keys = -np.log1p(-row_keys(block.first + rows, self.seed)) / weights
        best = lowest(keys, self.size + len(self.known))
        best = best[~np.isin(fingerprints(block.X[rows[best]]), self.known)][: self.size]
        return Sample(keys[best], block.X[rows[best]], block.first + rows[best], weights[best])

    def merge(self, parts: Sequence[Sample]) -> Sample:
        return Sample.merge(parts, self.size)


def greedy_variance_reduction(pool: Sample, variance: PosteriorVariance, count: int) -> Array:
    """Row numbers. Each in turn is the one whose label would most lower the pool's variance.

    That prefers rows which stand for many others, and never a near copy of one already chosen.
    """
    _, firsts, copies = np.unique(fingerprints(pool.X), return_index=True, return_counts=True)
    order = np.argsort(firsts)
    pool, copies = pool.take(firsts[order]), copies[order]
    assert pool.y is not None
    assert pool.weights is not None
    explained = variance.explained(pool.X)
    covariance = variance.known.placed(pool.X).gram() - explained @ explained.T
    weights, variances = copies * pool.weights, np.diag(covariance).copy()
    reach, chosen = np.einsum("ij,ij,j->i", covariance, covariance, weights), list[int]()
    factors = np.zeros((min(count, len(pool)), len(pool)))
    for step in range(len(factors)):
        gains = reach / (np.maximum(variances, 0) + variance.noise)
        gains[chosen] = -np.inf
        chosen.append(best := int(gains.argmax()))
        earlier = factors[:step]
        column = covariance[best] - earlier[:, best] @ earlier
        column /= np.sqrt(max(variances[best], 0) + variance.noise)
        pulled = covariance @ (weights * column) - (earlier @ (weights * column)) @ earlier
        reach += column * (column * (weights @ column**2) - 2 * pulled)
        variances -= column**2
        factors[step] = column
    return pool.y[chosen]
