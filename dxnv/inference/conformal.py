"""Conformal quantiles of held-out scores, in which each group of related rows counts once.

See Dunn, Wasserman and Ramdas, "Distribution-free prediction sets for two-layer hierarchical
models", JASA 118, 2023. An unrelated row is a group of its own.
"""

import numpy as np
from scipy.special import ndtri

from dxnv.numerics.matrices import Array

_MIRRORED_GROUPS = 5
"""The weight, in groups, of the scores' mirror image. A few scores cannot show a skew."""


def related_rows(groups: Array | None) -> list[Array]:
    """The ascending positions of the rows of each group of several. A sole group has no entry."""
    if groups is None:
        return []
    sizes = np.bincount(groups)
    codes = np.flatnonzero((sizes > 1) & (sizes < len(groups)))
    return [np.flatnonzero(groups == code) for code in codes]


def ranks_of(weights: Array, margin: float = 0.5) -> Array:
    """The chance that a new score is below each of some sorted scores, which have these `weights`.

    A new score adds the weight `margin` beyond each end. The i-th of `n` unrelated rows then has
    `i / (n + 1)`.
    """
    totals = np.cumsum(weights, axis=0)
    return (totals - weights / 2 + margin) / (totals[-1] + 2 * margin)


def ranked_scores(scores: Array, weights: Array) -> tuple[Array, Array]:
    """Signed `scores`, (n_rows, n_targets), and their mirror image, sorted; and their ranks."""
    mirrored = min(_MIRRORED_GROUPS / weights.sum(), 0.5)
    scores = np.vstack([scores, -scores])
    weights = np.r_[(1 - mirrored) * weights, mirrored * weights]
    order = np.argsort(scores, axis=0, kind="stable")
    return np.take_along_axis(scores, order, axis=0), ranks_of(
        weights[order], margin=(1 - mirrored) / 2
    )


def signed_quantiles(scores: Array, ranks: Array, level: float) -> Array:
    """The ends of an interval with equal tails, (2, n_targets), from `ranked_scores`.

    Past the most extreme score, an end moves as a normal distribution's would.
    """
    tails = np.array([1 - level, 1 + level]) / 2
    ends = []
    for own_scores, own_ranks in zip(scores.T, ranks.T, strict=True):
        growth = np.maximum(ndtri(tails) / ndtri(own_ranks[[0, -1]]), 1)
        ends.append(np.interp(tails, own_ranks, own_scores) * growth)
    return np.transpose(ends)


def symmetric_quantiles(sizes: Array, level: float) -> Array:
    """An interval's half-width, (n_targets,), from the sorted absolute scores of an older store."""
    count = len(sizes)
    rank = int(np.ceil((count + 1) * level - 1e-9))
    if rank <= count:
        return sizes[max(rank, 1) - 1]
    return sizes[-1] * ndtri((1 + level) / 2) / ndtri(1 - 0.5 / (count + 1))
