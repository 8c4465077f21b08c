"""Weights that make labels, such as suggested ones, stand for all the rows.

Each label counts for the unlabelled rows that are nearest to it (Loog, MLSP 2012). A label that is
held out leaves a gap, so it is still harder to predict than those rows are. For classes, the
weights are therefore post-stratified by the model's confidence.
"""

import numpy as np

from dxnv.inference.coverage import nearest, neutral_space
from dxnv.numerics.matrices import Array, Matrix, stack
from dxnv.numerics.randomness import fingerprints

_N_STRATA = 5
"""Five strata remove about nine tenths of a bias (Cochran, Biometrics 24, 1968)."""
_LEAST_EFFECTIVE_SHARE = 0.2
"""Weights keep this share of the labels' precision. Suggested labels keep 0.4 to 0.8 anyway."""
_ENOUGH_EFFECTIVE = 200
"""Or that of this many labels, which know an accuracy to about 3 points."""
_FLATTENING = 0.9
"""The power that weights are raised to, again and again, until they do."""
_SHAPING_ROWS = 1000
"""The rows of each sample that give the columns' scales."""


def rows_stood_for(labelled: Matrix, others: Matrix, others_per_label: float) -> Array:
    """For each `labelled` row, 1 for itself plus the unlabelled rows that are nearest to it.

    `others` is a sample of those, of which the data has `others_per_label` for each label. Equal
    labelled rows must not decide which of them is nearest, so they share their rows.
    """
    space = neutral_space(stack([others[:_SHAPING_ROWS], labelled[:_SHAPING_ROWS]]))
    _, firsts, codes = np.unique(fingerprints(labelled), return_index=True, return_inverse=True)
    points, known = (space.with_landmarks(X).points for X in (others, labelled[firsts]))
    shares = np.bincount(nearest(points, known)[0], minlength=len(firsts)) / others.shape[0]
    return np.asarray(1 + others_per_label * len(codes) * (shares / np.bincount(codes))[codes])


def post_stratified(weights: Array, strata: Array, others: Array, others_per_label: float) -> Array:
    """The labels' weights, scaled so that each of their `strata` has its share of all the rows.

    `others` has the strata of a sample of the unlabelled rows.
    """
    shares = np.bincount(others, minlength=strata.max() + 1)[strata] / len(others)
    totals = np.bincount(strata)[strata] + others_per_label * len(strata) * shares
    return np.asarray(weights * totals / np.bincount(strata, weights)[strata])


def confidence_strata(probabilities: Array, others: Array) -> tuple[Array, Array]:
    """Strata by the highest probability, of equally many labels: for those, and for `others`."""
    confidences = probabilities.max(axis=1)
    edges = np.quantile(confidences, np.linspace(0, 1, _N_STRATA + 1)[1:-1], method="lower")
    edges = np.unique(edges[edges < confidences.max()])  # So every stratum has a label.
    return np.searchsorted(edges, confidences), np.searchsorted(edges, others.max(axis=1))


def tempered(weights: Array, groups: Array | None) -> Array:
    """The weights, flattened if need be until their effective sample size (Kish) is large enough.

    A score would otherwise rest on the few labels, or `groups`, that stand for most of the rows.
    """
    units = np.arange(len(weights)) if groups is None else np.unique(groups, return_inverse=True)[1]
    totals: Array = np.bincount(units, weights)
    least = min(_LEAST_EFFECTIVE_SHARE * len(totals), _ENOUGH_EFFECTIVE)
    while totals.sum() ** 2 < least * (totals @ totals):
        totals = totals**_FLATTENING
    return np.asarray(weights * (totals / np.bincount(units, weights))[units])
