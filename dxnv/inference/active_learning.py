"""Active learning: choosing which rows of a pool in memory to label next."""

import numpy as np
from scipy import sparse

from dxnv.inference.coverage import nearest, squared_distances
from dxnv.inference.uncertainty import PosteriorVariance
from dxnv.numerics.kernels.bases import Landmarks, batches
from dxnv.numerics.matrices import Array, Matrix
from dxnv.numerics.randomness import fingerprints, first_copies
from dxnv.numerics.survey.sampling import Sample

MOST_SUGGESTED = 2000
"""The most rows in one batch. It bounds the pool, whose pairwise values are held in memory."""
_SMALLEST_POOL = 1500
"""A larger pool represents the rows better, at a cost that grows with its square."""
_POOLED_PER_SUGGESTION = 2
"""Leaves the greedy step a choice when many rows are asked for."""
_FAR_CANDIDATES = 500
"""The rows furthest from the random pool that are added to it, to reach small clusters."""
_N_TRIALS = 6
"""k-means++ draws for each pick. More give more central rows, which is worse for regression."""
_CLEAR_LEAD = 2.0
"""A candidate with this many times the best draw's gain is picked instead, as in a new cluster."""
_SMALL_CLUSTER_SHARE = 0.1
"""The last share of a batch, in which small isolated clusters are picked first."""
_ISOLATION = 6.0
"""A cluster is isolated if its squared distance from the batch is over this times the mean."""
_FEWEST_MEMBERS = 2
"""A small cluster must have more rows than this, so that lone outliers do not count."""
_LEAST_CHANCE = 1e-30
"""Added to each sampling weight, so that a draw is possible when all distances are zero."""


def pool_size(n_suggestions: int) -> int:
    """The number of rows to draw, from which `n_suggestions` are picked."""
    return max(_SMALLEST_POOL, _POOLED_PER_SUGGESTION * n_suggestions)


def working_bytes(n_suggestions: int) -> int:
    """The memory of either selection method: a few matrices over all pairs in the pool."""
    return 4 * 8 * pool_size(n_suggestions) ** 2


def greedy_variance_reduction(pool: Sample, variance: PosteriorVariance, count: int) -> Array:
    """Greedy variance reduction: the positions of up to `count` rows of the pool.

    Each pick most lowers the weighted sum of the pool's posterior variances, given the earlier
    picks. That prefers rows which represent many others, and avoids near copies of a chosen row.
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
    are drawn in proportion to their cost, and the one that lowers the total most is chosen. Rows
    that are all NaN are skipped.
    """
    usable = np.arange(X.shape[0])
    if not sparse.issparse(X):
        usable = np.flatnonzero(~np.isnan(X).all(axis=1))
    if not usable.size or not count:
        return np.arange(0)
    X = X[usable]
    points = covered.with_landmarks(X).points

    # Each candidate is weighted by the share of all rows that it is the nearest candidate to.
    distinct = first_copies(X)
    first, others = np.split(distinct, [pool_size(count)])
    owners, gaps = nearest(points, points[first])
    far = others[np.argsort(-gaps[others].round(9), kind="stable")[:_FAR_CANDIDATES]]
    if far.size:
        far_owners, far_gaps = nearest(points, points[far])
        owners = np.where(far_gaps < gaps, len(first) + far_owners, owners)
    candidates = np.r_[first, far]
    pool = points[candidates]
    weights = np.bincount(owners, minlength=len(candidates)) / len(usable)

    distances = squared_distances(pool, pool)
    if len(covered):
        remaining = nearest(pool, covered.points)[1]
    else:
        remaining = np.full(len(candidates), distances.max())

    def gains_at(rows: Array) -> Array:
        """For each candidate, how much choosing it would lower the cost of these `rows`."""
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
            # A lone row's gain is its own distance. A cluster member's adds the other members'.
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
