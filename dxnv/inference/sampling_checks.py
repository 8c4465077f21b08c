"""Tests of whether labelled rows are a random sample, by comparing them with unlabelled ones."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial.distance import cdist
from scipy.stats import rankdata

from dxnv.inference.coverage import neutral_space, squared_distances
from dxnv.numerics.matrices import Array, Matrix, stack

_MOST_LABELS = 500
MOST_OTHERS = 1000
"""The most labelled and unlabelled rows in a test, which holds all their pairwise distances."""
_FEWEST_ROWS = 10
"""With fewer rows on either side, there is too little to compare."""
_MOST_OUTPUTS = 10
"""Bounds the classes or targets that are tested, since each may raise a false alarm."""
_N_PERMUTATIONS = 200
_RANK_DEVIATIONS = 4.2
"""Chance puts a mean rank this many standard deviations out about once in 40,000 samples."""
_SPACING_DEVIATIONS = 5
"""The threshold for distances between neighbours, whose means have longer tails."""
_EVEN_DEVIATIONS = 4
"""The threshold for an even spread is lower, as chance rarely spaces rows evenly."""
_ROUNDING = 1e-6
"""A statistic that varies less than this is constant."""


@dataclass(frozen=True)
class Probe:
    """Rows in random order, with `predictions` (n_rows, n_outputs) by models not fitted to them.

    On a map they have `places`, (n_rows, 2).
    """

    X: Matrix
    predictions: Array
    places: Array | None = None

    def __len__(self) -> int:
        return len(self.predictions)

    def take(self, rows: Array | slice) -> "Probe":
        places = None if self.places is None else self.places[rows]
        return Probe(self.X[rows], self.predictions[rows], places)


def sampling_faults(labelled: Probe, others: Probe, grouped_share: float = 0) -> list[str]:
    """Test whether the `labelled` rows are a random sample. Returns a phrase for each failure.

    If labels come in groups, `labelled` has one row of each, and `grouped_share` is the share of
    all rows that have a label.
    """
    labelled, others = labelled.take(slice(_MOST_LABELS)), others.take(slice(MOST_OTHERS))
    count = len(labelled)
    if min(count, len(others)) < _FEWEST_ROWS:
        return []
    X = stack([labelled.X, others.X])
    points = neutral_space(X).with_landmarks(X).points
    distances = np.sqrt(squared_distances(points, points), dtype=np.float32)
    outputs = stack([labelled.predictions, others.predictions])
    # The others come from few groups too, the more so the more are labelled.
    threshold = _RANK_DEVIATIONS / np.sqrt(1 - grouped_share)

    faults = []
    if _rank_gap(np.c_[outputs[:, :_MOST_OUTPUTS], outputs.max(axis=1)], count) > threshold:
        faults.append("their predictions are unlike those of the other rows")
    if _rank_gap(distances.mean(axis=1, keepdims=True), count) > threshold:
        faults.append("their features are more typical, or less so, than those of the other rows")
    map_evenness = 0.0
    if labelled.places is not None and others.places is not None:
        places = stack([labelled.places, others.places])
        spacing, _, map_evenness = _spread(cdist(places, places).astype(np.float32), count)
        if spacing < -_SPACING_DEVIATIONS or _rank_gap(places, count) > threshold:
            faults.append("they are crowded into parts of the map")
    # The others have neighbours from their own groups, which the labelled rows then lack.
    if not grouped_share:
        spacing, gap, evenness = _spread(distances, count)
        if max(-spacing, gap) > _SPACING_DEVIATIONS:
            faults.append("their features are more alike than chance allows")
        # A regular grid of points is a fair sample, and spreads smooth features evenly too.
        is_even = max(-gap, evenness) > _EVEN_DEVIATIONS or spacing > _SPACING_DEVIATIONS
        if is_even and map_evenness < max(evenness, _EVEN_DEVIATIONS):
            faults.append("they are spread more evenly than chance allows, as suggested rows are")
    return faults


def _rank_gap(columns: Array, count: int) -> float:
    """The most standard deviations by which the first `count` rows differ from the rest.

    Each of the `columns` is tested for its location (Wilcoxon) and its scale (Ansari-Bradley).
    """
    ranks = rankdata(columns, axis=0) / (len(columns) + 1)
    scores = np.c_[ranks, np.abs(ranks - 0.5)]
    errors = scores.std(axis=0) * np.sqrt(1 / count - 1 / len(scores)) + _ROUNDING
    return float(np.max(np.abs(scores[:count].mean(axis=0) - scores.mean(axis=0)) / errors))


def _spread(distances: Array, count: int) -> list[float]:
    """A permutation test of the first `count` rows, in standard deviations from chance.

    It gives their spacing, the gap from the other rows to them, and their evenness, which combines
    the two: rows from `suggest` are far from each other and near the rest.
    """
    distances = distances.clip(max=np.median(distances))  # So that no outlier decides.
    np.fill_diagonal(distances, np.inf)

    def statistics(order: Array) -> list[float]:
        to_chosen = distances[order[:count]].min(axis=0)
        return [to_chosen[order[:count]].mean(), to_chosen[order[count:]].mean()]

    def standardised(values: Array) -> Array:
        return np.asarray((values - values[1:].mean(axis=0)) / (values[1:].std(axis=0) + _ROUNDING))

    rng, rows = np.random.default_rng(0), np.arange(len(distances))
    orders = [rows, *(rng.permutation(rows) for _ in range(_N_PERMUTATIONS))]
    spacings, gaps = standardised(np.array([statistics(order) for order in orders], float)).T
    return [spacings[0], gaps[0], standardised(spacings - gaps)[0]]
