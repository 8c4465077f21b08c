"""Active learning: choosing, among rows in memory, those to label next."""

import numpy as np
from scipy import sparse

from dxnv.numerics.bases import Landmarks, batches
from dxnv.numerics.coverage import nearest, squared_distances
from dxnv.numerics.matrices import Array, Matrix
from dxnv.numerics.randomness import fingerprints, first_copies
from dxnv.numerics.sampling import Sample
from dxnv.numerics.uncertainty import PosteriorVariance

MOST_SUGGESTED = 2000
"""Bounds the pool, whose covariances or distances are held in memory."""
_SMALLEST_POOL = 1500
"""A larger pool represents the rows better, at a cost that grows with its square."""
_POOLED_PER_SUGGESTION = 2
"""Leaves the greedy step a choice when many rows are asked for."""
_FAR_CANDIDATES = 500
"""Rows that join a random pool for being furthest from it, as those of small clusters are."""
_N_TRIALS = 6
"""Rows that are drawn for each choice. More make it more central, which is bad for regression."""
_CLEAR_LEAD = 2.0
"""A row that gains so many times as much as those is taken instead, as a new cluster's does."""
_SMALL_CLUSTER_SHARE = 0.1
"""The last of a batch may go to clusters that are too small to have gained as much as others."""
_ISOLATION = 6.0
"""Such a cluster's squared distance from the batch is over so many times the mean row's."""
_FEWEST_MEMBERS = 2
"""It has more rows than this."""
_LEAST_CHANCE = 1e-30
"""Lets rows be drawn even once all are at no distance."""


def pool_size(n_suggestions: int) -> int:
    """The number of rows to draw, from which `n_suggestions` are picked."""
    return max(_SMALLEST_POOL, _POOLED_PER_SUGGESTION * n_suggestions)


def working_bytes(n_suggestions: int) -> int:
    """The memory of either way to pick: a few arrays with a value for each pair in the pool."""
    return 4 * 8 * pool_size(n_suggestions) ** 2


def greedy_variance_reduction(pool: Sample, variance: PosteriorVariance, count: int) -> Array:
    """The positions of up to `count` rows, each the one that most lowers the pool's variance.

    The variance is the posterior's, given the rows chosen before, and is summed with the
    rows' weights. That prefers rows which stand for many others, and never a near copy
    of one already chosen.
    """
    _, firsts, n_copies = np.unique(fingerprints(pool.X), return_index=True, return_counts=True)
    order = np.argsort(firsts)
    distinct = pool.take(firsts[order])
    assert distinct.weights is not None
    weights = n_copies[order] * distinct.weights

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
    return firsts[order][chosen]


def spread_rows(X: Matrix, covered: Landmarks, count: int, seed: int) -> Array:
    """The positions of up to `count` distinct rows that spread over `X`, which is in random order.

    This is greedy k-means++ (Arthur and Vassilvitskii 2007). The cost is the sum of all rows'
    squared distances to the nearest row that is chosen or is a landmark of `covered`. A few rows
    are drawn by their part in it, and the one that lowers it most is chosen. Rows that are all NaN
    are passed over.
    """
    usable = np.arange(X.shape[0])
    if not sparse.issparse(X):
        usable = np.flatnonzero(~np.isnan(X).all(axis=1))
    if not usable.size or not count:
        return np.arange(0)
    X = X[usable]
    points = covered.with_landmarks(X).points

    # The candidates stand for all rows, each with the weight of those that it is nearest to.
    distinct = first_copies(X)
    first, others = np.split(distinct, [pool_size(count)])
    gaps = nearest(points[others], points[first])[1]
    candidates = np.r_[first, others[np.argsort(-gaps.round(9), kind="stable")[:_FAR_CANDIDATES]]]
    pool = points[candidates]
    weights = np.bincount(nearest(points, pool)[0], minlength=len(candidates)) / len(usable)

    distances = squared_distances(pool, pool)
    if len(covered):
        remaining = nearest(pool, covered.points)[1]
    else:
        remaining = np.full(len(candidates), distances.max())

    def gains_at(rows: Array) -> Array:
        """What choosing each candidate would take from the distances of these candidates."""
        gains = np.zeros(len(candidates))
        for span in batches(len(rows), len(candidates)):
            batch = rows[span]
            gains += weights[batch] @ np.maximum(remaining[batch, None] - distances[batch], 0)
        return gains

    gains = gains_at(np.arange(len(candidates)))
    rng = np.random.default_rng(seed)
    chosen: list[int] = []
    for _ in range(min(count, len(candidates))):
        chances = np.where(np.isinf(gains), 0, weights * remaining + _LEAST_CHANCE)
        drawn = rng.choice(len(gains), _N_TRIALS, p=chances / chances.sum())
        # Two lone neighbours gain the same, and rounding must not decide between them.
        rounded = gains.round(9)
        best = int(drawn[rounded[drawn].argmax()])
        if rounded.max() >= _CLEAR_LEAD * rounded[best]:
            best = int(rounded.argmax())
        if len(chosen) >= (1 - _SMALL_CLUSTER_SHARE) * count:
            # A lone row gains only its own distance, and one of a cluster that of each member.
            is_cluster = gains * len(usable) > _FEWEST_MEMBERS * remaining
            is_missed = is_cluster & (remaining > _ISOLATION * (weights @ remaining))
            if is_missed.any():
                best = int(np.where(is_missed, rounded, -np.inf).argmax())
        chosen.append(best)
        nearer = np.flatnonzero(distances[best] < remaining)
        gains -= gains_at(nearer)
        remaining[nearer] = distances[best, nearer]
        gains += gains_at(nearer)
        gains[best] = -np.inf
    return usable[candidates[chosen]]
