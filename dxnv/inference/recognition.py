"""Recognising the rows that a model was fitted to, and their near copies, among other rows.

Unrelated rows may be equal or close too, as in a table of few categories. So a match counts only
if there are more than chance would give.
"""

from dataclasses import replace

import numpy as np
from scipy.special import betainc

from dxnv.inference.coverage import squared_distances
from dxnv.numerics.kernels.bases import Landmarks, batches
from dxnv.numerics.matrices import Array, Matrix
from dxnv.numerics.survey.sampling import Sample
from dxnv.numerics.survey.trace import REPEATS, Trace

_FEWEST_IN_PLACE = 20
"""If this many training rows are found under their own row numbers, that is no chance."""
_N_PERMUTATIONS = 100
_PLAIN_DEVIATIONS = 3.5
"""An overlap is no chance at this many standard deviations above its permutation mean."""
_PROBES = 2000
"""The rows that are tested for near copies. The others are measured only if these have some."""
_RATIOS = 0.7 ** np.geomspace(1, 40, 16)
"""The limits that are tried on a row's distance to the nearest known row, over that to the next."""
_MOST_POWER = 4
"""To be safe, a limit's chance is doubled, and its power is half the dimension, up to this."""
_SIGNIFICANCE = 1e-4
"""The level of the test at each limit."""
_MARGIN = 3.0
"""The limit that fits best is widened by up to this factor, to take in the least exact copies."""
_COMPARED_PAIRS = 300
_REPEATS_QUANTILE = 0.95
"""The share of that many pairs of repeats that lie within the reach of a repeat."""


def are_equal_by_chance(known: Array, trace: Trace, hashes: Array, numbers: Array) -> bool:
    """Whether rows with these `hashes` and `numbers` equal `known` ones only as new draws would.

    It is a permutation test of the overlap between the two collections of fingerprints.
    """
    codes = np.unique(np.r_[known, hashes], return_inverse=True)[1]
    sizes = np.bincount(codes)
    n_known = np.bincount(codes[: len(known)], minlength=len(sizes))
    n_others = sizes - n_known
    if max(n_known.max(), n_others.max()) == 1 or (n_known == n_others).all():
        return False
    _, theirs, ours = np.intersect1d(trace.numbers, numbers, return_indices=True)
    is_in_place = len(ours) >= _FEWEST_IN_PLACE and (known[theirs] == hashes[ours]).all()
    if is_in_place or trace.kind == REPEATS:
        return False
    shared = sizes[sizes > 1]
    draws = np.random.default_rng(0).multivariate_hypergeometric(
        np.r_[shared, np.sum(sizes == 1)], len(known), _N_PERMUTATIONS
    )[:, :-1]
    usual = np.minimum(draws, shared - draws).sum(axis=1)
    overlap = np.minimum(n_known, n_others).sum()
    return bool(overlap <= usual.mean() + _PLAIN_DEVIATIONS * usual.std())


def near_copies(X: Matrix, known: Landmarks, reach: float) -> Array:
    """A mask of the rows, in random order, that are near copies of `known` ones, or within `reach`.

    A copy is far nearer to one known row than to the next. For new draws, the ratio of those two
    distances is under r with a chance of r to the power of the dimension (Facco et al., Scientific
    Reports 7, 2017). Evenly spread rows raise that chance, and so do clusters.
    """
    if len(known) < 3 or not X.shape[0]:
        return np.zeros(X.shape[0], bool)
    probes = known.with_landmarks(X[:_PROBES]).points
    n_probes = probes.shape[0]
    distances, own = _smallest(probes, known.points, 2), _spacings(known.points)
    dimension = min(_dimension(own), _dimension(_spacings(probes)), X.shape[1])
    power = np.clip(dimension / 2, 1, _MOST_POWER)
    n_close, n_own = ((one[:, :1] < _RATIOS * one[:, 1:]).sum(axis=0) for one in (distances, own))
    n_usual = np.maximum(n_own, 2 * _RATIOS**power * len(known))
    # The chance that so many of all the close rows are among the probes.
    chances = betainc(np.maximum(n_close, 1), n_usual, n_probes / (n_probes + len(known)))
    excess = np.where(chances < _SIGNIFICANCE, n_close / n_probes - n_usual / len(known), 0)
    best = _RATIOS[excess.argmax()] if excess.max() > 0 else 0.0
    limit = min(_MARGIN * best, np.sqrt(best))
    if not (limit or reach):
        return np.zeros(X.shape[0], bool)
    if X.shape[0] > n_probes:
        distances = _smallest(known.with_landmarks(X).points, known.points, 2)
    return np.asarray(distances[:, 0] < np.maximum(limit * distances[:, 1], reach))


def _spacings(points: Matrix) -> Array:
    """Each point's distances to the two nearest others, (n_points, 2)."""
    return _smallest(points, points, 3)[:, 1:] if points.shape[0] > 2 else np.empty((0, 2))


def _dimension(spacings: Array) -> float:
    """The intrinsic dimension, by maximum likelihood. It is infinite where nothing tells it."""
    nearest, second = spacings[spacings[:, 0] > 0].T
    total = np.log(second / nearest).sum()
    return float(len(nearest) / total) if total else np.inf


def _smallest(points: Matrix, others: Matrix, count: int) -> Array:
    squares = np.empty((points.shape[0], count))
    for span in batches(points.shape[0], others.shape[0]):
        to_all = squared_distances(points[span], others)
        squares[span] = np.partition(to_all, range(count), axis=1)[:, :count]
    return np.sqrt(squares)


def with_reach(trace: Trace, sample: Sample, space: Landmarks) -> Trace:
    """A trace of repeats, with the distance in `space` that nearly all their pairs lie within."""
    if trace.kind != REPEATS or sample.groups is None:
        return trace
    order = np.argsort(sample.groups, kind="stable")
    firsts = np.flatnonzero(np.diff(sample.groups[order]) == 0)
    if not firsts.size:
        return trace
    firsts = firsts[:: 1 + len(firsts) // _COMPARED_PAIRS]
    one, other = (space.with_landmarks(sample.X[order[at]]).points for at in (firsts, firsts + 1))
    squares = squared_distances(one, other).diagonal()
    return replace(trace, reach=float(np.sqrt(np.quantile(squares, _REPEATS_QUANTILE))))
