"""Active learning: choosing the rows to label next.

One pass draws a pool of unlabelled rows by uncertainty sampling. Greedy variance reduction then
picks from the pool.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import DTypeLike

from dxnv.numerics.bases import batches
from dxnv.numerics.blocks import Block
from dxnv.numerics.matrices import Array, Matrix, stack
from dxnv.numerics.predictors import Predictor, Regression
from dxnv.numerics.randomness import fingerprints, row_keys
from dxnv.numerics.sampling import smallest_keys
from dxnv.numerics.uncertainty import PosteriorVariance

MOST_SUGGESTED = 2000
"""Bounds the pool, whose covariance matrix is held in memory."""
_SMALLEST_POOL = 1500
"""A larger pool represents the rows better, at a cost that grows with its square."""
_POOLED_PER_SUGGESTION = 2
"""Leaves the greedy step a choice when many rows are asked for."""


def pool_size(n_suggestions: int) -> int:
    """The number of rows to draw, from which `n_suggestions` are picked."""
    return max(_SMALLEST_POOL, _POOLED_PER_SUGGESTION * n_suggestions)


def margin_uncertainty(predictor: Predictor, X: Matrix, dtype: DTypeLike) -> Array:
    """Each row's second-highest class probability over its highest. For a regressor, all ones."""
    uncertainties = np.ones(X.shape[0])
    if not isinstance(predictor, Regression):
        for span in batches(X.shape[0], len(predictor.classes)):
            second, first = np.sort(predictor.probabilities(X[span], dtype), axis=1)[:, -2:].T
            uncertainties[span] = second / first
    return np.maximum(uncertainties, 1e-12)


@dataclass(frozen=True)
class Pool:
    """Candidate rows for labelling, in the order of their random `keys`.

    `X` is (n_rows, n_columns), and the other arrays are (n_rows,). `row_numbers` are global.
    """

    keys: Array
    X: Matrix
    row_numbers: Array
    uncertainties: Array

    def __len__(self) -> int:
        return len(self.keys)

    def take(self, positions: Array) -> "Pool":
        return Pool(
            keys=self.keys[positions],
            X=self.X[positions],
            row_numbers=self.row_numbers[positions],
            uncertainties=self.uncertainties[positions],
        )


@dataclass(frozen=True)
class PoolPass:
    """A pass that samples `size` unlabelled rows, in proportion to their margin uncertainty.

    It skips rows that are not valid, and copies of the rows that the model was fitted to.
    """

    predictor: Predictor
    size: int
    fitted_fingerprints: Array
    dtype: DTypeLike
    seed: int

    def block(self, block: Block) -> Pool:
        eligible = np.ones(len(block), bool) if block.valid is None else block.valid.copy()
        eligible[block.labels.positions] = False
        positions = np.flatnonzero(eligible)
        uncertainties = margin_uncertainty(
            self.predictor, block.X if eligible.all() else block.X[positions], self.dtype
        )
        # Weighted sampling without replacement, by the keys of Efraimidis and Spirakis (2006).
        keys = -np.log1p(-row_keys(block.first + positions, self.seed)) / uncertainties
        drawn = smallest_keys(keys, self.size + len(self.fitted_fingerprints))
        was_fitted = np.isin(fingerprints(block.X[positions[drawn]]), self.fitted_fingerprints)
        kept = drawn[~was_fitted][: self.size]
        return Pool(
            keys=keys[kept],
            X=block.X[positions[kept]],
            row_numbers=block.first + positions[kept],
            uncertainties=uncertainties[kept],
        )

    def merge(self, parts: Sequence[Pool]) -> Pool:
        joined = Pool(
            keys=stack([part.keys for part in parts]),
            X=stack([part.X for part in parts]),
            row_numbers=stack([part.row_numbers for part in parts]),
            uncertainties=stack([part.uncertainties for part in parts]),
        )
        return joined.take(smallest_keys(joined.keys, self.size))


def greedy_variance_reduction(pool: Pool, variance: PosteriorVariance, count: int) -> Array:
    """The numbers of up to `count` rows, each the one that most lowers the pool's variance.

    The variance is the posterior's, given the rows chosen before, and is summed with the
    uncertainties as weights. That prefers rows which stand for many others, and never a near copy
    of one already chosen.
    """
    _, firsts, n_copies = np.unique(fingerprints(pool.X), return_index=True, return_counts=True)
    order = np.argsort(firsts)
    distinct = pool.take(firsts[order])
    weights = n_copies[order] * distinct.uncertainties

    # The covariance given the rows chosen so far is C = covariance - cholesky.T @ cholesky. It is
    # never formed: only its diagonal, `variances`, and `squares = C**2 @ weights` are updated.
    explained = variance.explained(distinct.X)
    covariance = variance.known.with_landmarks(distinct.X).gram() - explained @ explained.T
    variances = np.diag(covariance).copy()
    squares = np.einsum("ij,ij,j->i", covariance, covariance, weights)
    cholesky = np.zeros((min(count, len(distinct)), len(distinct)))
    chosen: list[int] = []
    for step in range(len(cholesky)):
        reductions = squares / (np.maximum(variances, 0) + variance.noise)
        reductions[chosen] = -np.inf
        best = int(reductions.argmax())
        chosen.append(best)

        # A label at `best` subtracts outer(column, column) from C.
        earlier = cholesky[:step]
        column = covariance[best] - earlier[:, best] @ earlier
        column /= np.sqrt(max(variances[best], 0) + variance.noise)
        weighted = weights * column
        cross_term = covariance @ weighted - (earlier @ weighted) @ earlier
        squares += column * (column * (weights @ column**2) - 2 * cross_term)
        variances -= column**2
        cholesky[step] = column
    return distinct.row_numbers[chosen]
