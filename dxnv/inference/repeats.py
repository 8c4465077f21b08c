"""Finding repeated measurements: rows that are near copies of each other, and have like labels.

A row's near copies are far closer to it than any other row is. So its neighbours' distances, in
order, have a *gap*: a ratio of one to the next that independent rows seldom give.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from scipy.stats import rankdata

from dxnv.inference.coverage import nearest, neutral_space, squared_distances
from dxnv.numerics.kernels.bases import Landmarks, batches
from dxnv.numerics.matrices import Array, Matrix
from dxnv.numerics.survey.extremes import Extremes
from dxnv.numerics.survey.scaling import ColumnStats

_PROBES = 200
"""The rows whose neighbours are examined first. Most data needs no more than this."""
_MOST_NEIGHBOURS = 200
"""The neighbours that are examined. Larger clusters are kinds of row, and not subjects."""
_FEWEST_SUBJECTS = 15
"""So are clusters that hold more than one in this many rows."""
_REPEATED_SHARE = 0.5
"""The least share of all labelled rows that must have a copy. Fewer mislead little."""
_FEWEST_REPEATED = 20
"""With fewer probes that have a copy, the gaps could be chance."""
_TIMES_CHANCE = 4
"""A gap is so wide that independent rows have one this many times less often than is required."""
_LEAST_GAP = 1.6
"""The least such ratio, however many dimensions the rows fill."""
_NEARNESS = 0.35
"""The greatest distance of a copy, as a share of the typical distance between rows."""
_ROUNDING = 1e-4
"""Rows are equal within this share of the typical distance."""
_LIKE_LABELS = 0.6
"""Copies' labels must differ by under this share of what the next nearest rows' labels do."""
_FEWEST_DIFFERENCES = 3
"""Clusters are cells of a table if the next row differs in fewer features than this."""
_LEAST_NOISE = 0.003
"""A column that copies share exactly is taken to vary by this share of its deviation."""
_RADIUS_RANK = 0.75
"""The quantile of the distances between copies that sets how near a further copy must be."""
_RADIUS_MARGIN = 1.3
"""Multiplies that distance, since the copies that show a gap are the nearer ones."""
_FAMILIAR_SHARE = 0.5
"""Clusters are kinds of row, too, if this share of the unlabelled rows falls in them."""
_FEWEST_BATCHED = 32
"""Distances to all rows are taken for at least this many at once, to keep the product fast."""


@dataclass(frozen=True)
class _Neighbours:
    """Some rows' nearest others, (n_rows, count), nearest first, with the distances to them.

    `typical` is the usual distance between any two rows.
    """

    positions: Array
    distances: Array
    typical: float

    @classmethod
    def of(cls, points: Matrix, rows: Array, count: int) -> Self:
        to_probes = squared_distances(points[rows], points[:_PROBES])
        typical = float(np.sqrt(np.median(to_probes))) or 1.0
        positions, squares = np.empty((len(rows), count), np.intp), np.empty((len(rows), count))
        for span in batches(len(rows), 2 * points.shape[0], fewest=_FEWEST_BATCHED):
            to_all = squared_distances(points[rows[span]], points)
            to_all[np.arange(len(to_all)), rows[span]] = np.inf
            positions[span] = np.argpartition(to_all, count, axis=1)[:, :count]
            squares[span] = np.take_along_axis(to_all, positions[span], axis=1)
        order = np.argsort(squares, axis=1, kind="stable")
        distances = np.sqrt(np.sort(squares, axis=1)).clip(min=_ROUNDING * typical)
        return cls(np.take_along_axis(positions, order, axis=1), distances, typical)

    def gap(self, chance: float) -> float:
        """The ratio that independent rows reach with this `chance`, for their intrinsic dimension.

        In `d` dimensions, twice as many neighbours reach `2 ** (1 / d)` times as far.
        """
        # A step between categories can inflate one doubling, so the lesser of two is taken.
        reaches = self.distances[:, self.distances.shape[1] // np.array([4, 2, 1]) - 1]
        growth = np.median(reaches[:, 1:] / reaches[:, :-1], axis=0).min()
        return max(float(chance ** -np.log2(growth)), _LEAST_GAP)

    def n_copies(self, gap: float, most: int) -> Array:
        """For each row, the neighbours before its widest gap, of at `most` that many; or 0."""
        near, far = self.distances[:, :-1][:, :most], self.distances[:, 1:][:, :most]
        ratios = np.where(near <= _NEARNESS * self.typical, far / near, 0)
        return np.where(ratios.max(axis=1) >= gap, ratios.argmax(axis=1) + 1, 0)


def repeats(
    X: Matrix, y: Array, *, are_classes: bool, sampled_share: float, unlabelled: Matrix
) -> Array | None:
    """The subject of each row of `X`, or None if the rows are no repeated measurements.

    `X` is a uniform sample of `sampled_share` of the labelled rows, in random order. `unlabelled`
    is a sample of the other rows, and may be empty.
    """
    rows = np.arange(X.shape[0])
    if len(rows) < 2 * _FEWEST_SUBJECTS:
        return None
    extremes = Extremes.of(X[:_PROBES])
    X, unlabelled = extremes(X), extremes(unlabelled[:_PROBES])
    probes, most = rows[:_PROBES], len(rows) // _FEWEST_SUBJECTS
    fewest = max(_REPEATED_SHARE * sampled_share * len(probes), _FEWEST_REPEATED)
    count = min(len(rows) // 4, _MOST_NEIGHBOURS)

    # Take the space in which most probes have a gap.
    trials = []
    for space in _spaces(X[:_PROBES]):
        neighbours = _Neighbours.of(space.with_landmarks(X).points, probes, count)
        gap = neighbours.gap(chance=fewest / len(probes) / _TIMES_CHANCE)
        trials.append((space, neighbours, gap, neighbours.n_copies(gap, most)))
    space, neighbours, gap, n_copies = max(trials, key=lambda trial: np.count_nonzero(trial[-1]))
    probes, n_copies = probes[n_copies > 0], n_copies[n_copies > 0]
    if len(probes) < fewest:
        return None

    # Rule out clusters that new rows will fall in too, or that would mislead no validation.
    copies, others = (neighbours.positions[probes, at] for at in (n_copies - 1, n_copies))
    of_copies, of_others = _label_differences(y, probes, [copies, others], are_classes=are_classes)
    if of_copies >= _LIKE_LABELS * of_others:
        return None
    to_copies, to_others = (np.median(_n_differences(X, probes, one)) for one in (copies, others))
    if to_others < _FEWEST_DIFFERENCES and to_copies < X.shape[1]:
        return None
    points = space.with_landmarks(X).points
    if isinstance(X, np.ndarray) and _is_one_category_apart(X, points, probes, copies, others):
        return None
    if unlabelled.shape[0] >= _FEWEST_REPEATED:
        _, squares = nearest(space.with_landmarks(unlabelled).points, points)
        radius = np.median(neighbours.distances[probes, n_copies]) / gap
        if np.mean(squares <= radius**2) >= _FAMILIAR_SHARE:
            return None

    if isinstance(points, np.ndarray):
        points = points if are_classes else np.column_stack([points, rankdata(y, axis=0)])
        points = _in_units_of_noise(points, probes, copies)
    return _subjects(points, probes, copies, gap=gap, count=count, most=most)


def _in_units_of_noise(points: Array, rows: Array, copies: Array) -> Array:
    """The points, with each column divided by its usual difference between `rows` and `copies`."""
    noise = np.sqrt(np.mean((points[rows] - points[copies]) ** 2, axis=0))
    noise = np.maximum(noise, _LEAST_NOISE * points.std(axis=0))
    return (points - points.mean(axis=0)) / np.where(noise > 0, noise, 1)


def _subjects(
    points: Matrix, known: Array, copies: Array, *, gap: float, count: int, most: int
) -> Array:
    """Each row's subject, as the number of its first row. The rows `known` have these `copies`.

    Where subjects lie close together, a row has no gap. It then takes the neighbours that are as
    near as copies usually are, since joining two subjects does far less harm than splitting one.
    """
    rows = np.arange(points.shape[0])
    squares = squared_distances(points[known], points[copies]).diagonal()
    radius = _RADIUS_MARGIN * np.sqrt(np.quantile(squares, _RADIUS_RANK))
    subjects = []
    for span in batches(len(rows), 2 * len(rows)):
        found = _Neighbours.of(points, rows[span], count)
        is_copy = np.arange(count) < found.n_copies(gap, most)[:, None]
        is_copy[:, :most] |= found.distances[:, :most] <= radius
        subjects.append(np.where(is_copy, found.positions, len(rows)).min(axis=1))
    firsts = np.minimum(np.concatenate(subjects), rows)
    return firsts[firsts]


def _spaces(sample: Matrix) -> Iterator[Landmarks]:
    """Ranks suit noise that grows with the value, and standardising suits noise that does not."""
    space = neutral_space(sample)
    yield space
    if isinstance(sample, np.ndarray):
        scaling = ColumnStats.of(sample).scaling(centre=True, scale=True)
        yield Landmarks(scaling, space.kernel, sample[:0])


def _label_differences(
    y: Array, rows: Array, partners: list[Array], *, are_classes: bool
) -> list[float]:
    """For each of the `partners`, the mean difference of their labels from those of `rows`."""
    if are_classes:
        codes = pd.factorize(y)[0]
        return [float(np.mean(codes[rows] != codes[others])) for others in partners]
    ranks = rankdata(y, axis=0)
    return [float(np.mean((ranks[rows] - ranks[others]) ** 2)) for others in partners]


def _is_one_category_apart(
    X: Array, points: Array, rows: Array, copies: Array, others: Array
) -> bool:
    """Whether one category makes the gap: in all else, `others` are as near `rows` as `copies`."""
    is_binary = ColumnStats.of(X).are_binary()
    if np.median(_n_differences(X[:, is_binary], rows, others)) >= _FEWEST_DIFFERENCES:
        return False
    near, far = (
        np.linalg.norm((points[rows] - points[one])[:, ~is_binary], axis=1)
        for one in (copies, others)
    )
    return bool(np.mean(far < _LEAST_GAP * near) > 1 / 2)


def _n_differences(X: Matrix, rows: Array, others: Array) -> Array:
    if isinstance(X, np.ndarray):
        return (np.abs(X[rows] - X[others]) > 0).sum(axis=1)  # NaN differs from nothing.
    return np.asarray((X[rows] != X[others]).sum(axis=1))
