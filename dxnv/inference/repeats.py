"""Finding repeated measurements: rows that are near copies of each other, and have like labels.

Near copies are far closer to each other than to any other row. So there is a radius within which
most rows have a neighbour, and beyond which they have none for a while.
"""

import numpy as np
import pandas as pd
from scipy.stats import rankdata

from dxnv.inference.coverage import nearest, neutral_space, squared_distances
from dxnv.numerics.kernels.bases import batches
from dxnv.numerics.matrices import Array, Matrix
from dxnv.numerics.survey.plots import linked

_PROBES = 400
"""The rows whose distances to all the others are examined. Most data needs no more than this."""
_MOST_COPIES = 200
"""The most near copies of one row. Larger clusters are taken for kinds of row, not for subjects."""
_FEWEST_SUBJECTS = 15
"""Likewise for fewer clusters than this."""
_FEWEST_REPEATED = 20
"""With fewer probes that have a copy, a gap could be chance."""
_REPEATED_SHARE = 0.5
"""The least share of all labelled rows that must have a copy. Fewer mislead little."""
_RADII = 0.4 * 1.2 ** -np.arange(48.0)
"""The radii that are tried, as shares of the typical distance. The last holds only rounding."""
_GAP = 1.5
"""The gap reaches from the radius to this many times the radius."""
_MOST_IN_GAP = 0.15
"""The most probes that have a neighbour in the gap, as a share of those that have a copy."""
_LIKE_LABELS = 0.7
"""Copies' labels must differ by under this share of what the next nearest rows' labels do."""
_FEWEST_DIFFERENCES = 3
"""Equal rows are separate draws from a few categories if the next row differs in fewer features."""
_FAMILIAR_SHARE = 0.5
"""Clusters are kinds of row, too, if this share of the unlabelled rows falls in them."""


def repeats(
    X: Matrix, y: Array, *, are_classes: bool, sampled_share: float, unlabelled: Matrix
) -> Array | None:
    """The subject of each row of `X`, or None if the rows are no repeated measurements.

    `X` is a uniform sample of `sampled_share` of the labelled rows, in random order. `unlabelled`
    is a sample of the other rows, and may be empty.
    """
    n_rows = X.shape[0]
    if n_rows < 2 * _FEWEST_SUBJECTS:
        return None
    space = neutral_space(X[:_PROBES])
    points = space.with_landmarks(X).points
    neighbours, distances, typical = _nearest_to_probes(points)
    radius = _copy_radius(distances, typical * _RADII, sampled_share)
    if radius is None:
        return None

    n_copies = (distances <= radius).sum(axis=1)
    probes = np.flatnonzero((n_copies > 0) & (n_copies < distances.shape[1]))
    copies, others = neighbours[probes, 0], neighbours[probes, n_copies[probes]]
    of_copies, of_others = _label_differences(y, probes, [copies, others], are_classes=are_classes)
    if of_copies >= _LIKE_LABELS * of_others:
        return None
    are_equal = np.median(_n_differences(points, probes, copies)) == 0
    if are_equal and np.median(_n_differences(points, probes, others)) < _FEWEST_DIFFERENCES:
        return None
    if unlabelled.shape[0] >= _FEWEST_REPEATED:
        _, squares = nearest(space.with_landmarks(unlabelled[:_PROBES]).points, points)
        if np.mean(squares <= radius**2) >= _FAMILIAR_SHARE:
            return None

    # Joining each row to its first copy is enough, and takes no memory for the pairs.
    firsts = [
        (squared_distances(points[span], points) <= radius**2).argmax(axis=1)
        for span in batches(n_rows, n_rows)
    ]
    return linked(n_rows, np.arange(n_rows), np.concatenate(firsts))


def _nearest_to_probes(points: Matrix) -> tuple[Array, Array, float]:
    """The first rows' nearest others in order, the distances to those, and a typical distance."""
    n_rows = points.shape[0]
    n_probes, count = min(n_rows, _PROBES), min(n_rows // _FEWEST_SUBJECTS + 1, _MOST_COPIES)
    neighbours, squares = np.empty((n_probes, count), np.intp), np.empty((n_probes, count))
    for span in batches(n_probes, 2 * n_rows):
        probes = np.arange(n_probes)[span]
        to_all = squared_distances(points[probes], points)
        typical = float(np.sqrt(to_all.mean()))
        to_all[np.arange(len(probes)), probes] = np.inf
        neighbours[span] = np.argpartition(to_all, count, axis=1)[:, :count]
        squares[span] = np.take_along_axis(to_all, neighbours[span], axis=1)
    order = np.argsort(squares, axis=1, kind="stable")
    return np.take_along_axis(neighbours, order, axis=1), np.sqrt(np.sort(squares, axis=1)), typical


def _copy_radius(distances: Array, radii: Array, sampled_share: float) -> float | None:
    """The largest of the `radii` that holds enough copies and is followed by a gap, if any."""
    fewest = max(_REPEATED_SHARE * sampled_share * len(distances), _FEWEST_REPEATED)
    for radius in radii:
        is_within, is_near = distances <= radius, distances <= _GAP * radius
        if is_within[:, 0].sum() < fewest:
            break
        n_repeated = (is_within[:, 0] & ~is_near[:, -1]).sum()
        n_in_gap = (is_near & ~is_within).any(axis=1).sum()
        if n_repeated >= fewest and n_in_gap <= _MOST_IN_GAP * n_repeated:
            return float(radius)
    return None


def _label_differences(
    y: Array, rows: Array, partners: list[Array], *, are_classes: bool
) -> list[float]:
    """For each of the `partners`, the mean difference of their labels from those of `rows`."""
    if are_classes:
        codes = pd.factorize(y)[0]
        return [float(np.mean(codes[rows] != codes[others])) for others in partners]
    ranks = rankdata(y, axis=0)
    return [float(np.mean((ranks[rows] - ranks[others]) ** 2)) for others in partners]


def _n_differences(points: Matrix, rows: Array, others: Array) -> Array:
    return np.asarray((points[rows] != points[others]).sum(axis=1))
