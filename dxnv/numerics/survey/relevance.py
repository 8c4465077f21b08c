"""Univariate screening: the columns, and the gaps in them, that are associated with the labels."""

import numpy as np
from scipy import sparse
from scipy.special import chdtri

from dxnv.numerics.matrices import Array, Matrix
from dxnv.numerics.targets import Targets

_FALSE_ALARMS = 0.01
"""The chance that any gap, or any column, is called relevant when none is."""
_FEWEST_GAPS = 3
"""A column gets an indicator only if this many labelled rows lack it, and this many have it."""
_MOST_INDICATORS = 32
"""Bounds the width that missing indicators add to a row."""
_STRIP_VALUES = 2**17
"""Dense columns are screened in strips of about this size, which bounds the memory."""
_BIN_EDGES = (-0.8, 0.0, 0.8)
"""In standard deviations from a column's mean. Four bins can show a trend or a U."""


def _standardised(targets: Targets) -> Array:
    """The targets' weighted deviations from their means, with a variance of 1 or 0."""
    weights = targets.weights
    deviations = (targets.values - np.average(targets.values, 0, weights)) * weights[:, None]
    return deviations / np.maximum(deviations.std(axis=0), 1e-12 * weights.max())


def informative_gaps(X: Array, targets: Targets, n_independent: float) -> Array:
    """The ascending columns of `X` whose being NaN is correlated with some target.

    Of columns that are missing in the same rows, only the first counts. The rows are worth
    `n_independent` independent ones.
    """
    is_missing = np.isnan(X)
    counts = is_missing.sum(axis=0)
    columns = np.flatnonzero(np.minimum(counts, len(X) - counts) >= _FEWEST_GAPS)
    if not columns.size:
        return columns
    columns = columns[np.unique(np.packbits(is_missing[:, columns], 0), True, axis=1)[1]]
    sums = is_missing[:, columns].T @ _standardised(targets)
    correlations = sums / np.sqrt(counts * (len(X) - counts))[columns, None]
    statistics = (n_independent * (correlations**2).max(axis=1)).round(6)
    strongest = np.argsort(-statistics, kind="stable")[:_MOST_INDICATORS]
    is_clear = statistics[strongest] > chdtri(1, _FALSE_ALARMS / correlations.size)
    return np.sort(columns[strongest[is_clear]])


def ranked_columns(X: Matrix, targets: Targets, n_independent: float) -> tuple[Array, int]:
    """The columns that vary, the most relevant first, and how many of them are clearly relevant.

    Relevance is a chi-squared statistic for the targets' means in a few bins of the column, where
    0 and NaN share a bin of their own.
    """
    outputs = _standardised(targets)
    width = X.shape[1] if sparse.issparse(X) else max(_STRIP_VALUES // X.shape[0], 1)
    strips = []
    for left in range(0, X.shape[1], width):
        own, *others = _chi_squared(X[:, left : left + width] if width < X.shape[1] else X, outputs)
        strips.append((left + own, *others))
    columns, statistics, n_degrees = map(np.concatenate, zip(*strips, strict=True))
    statistics *= n_independent / X.shape[0]
    chance = _FALSE_ALARMS / max(len(columns) * targets.values.shape[1], 1)
    ratios = (statistics / chdtri(np.arange(len(_BIN_EDGES) + 1) + 1, chance)[n_degrees - 1]).round(
        6
    )
    order = np.argsort(-ratios, kind="stable")
    order = order[n_degrees[order] > 0]
    return columns[order], int(np.count_nonzero(ratios[order] > 1))


def _chi_squared(X: Matrix, outputs: Array) -> tuple[Array, Array, Array]:
    """The columns that are not all 0, each one's greatest statistic, and its degrees of freedom."""
    entries = sparse.coo_array(X)
    is_known = ~np.isnan(entries.data) & (entries.data != 0)
    rows, values = entries.row[is_known], entries.data[is_known].astype(float)
    columns, places = np.unique(entries.col[is_known], return_inverse=True)
    counts = np.bincount(places)
    values -= (np.bincount(places, values) / counts)[places]
    deviations = np.sqrt(np.bincount(places, values**2) / counts)
    n_bins = len(_BIN_EDGES) + 1
    bins = np.digitize(values / np.maximum(deviations, 1e-300)[places], _BIN_EDGES)
    shape = (len(columns) * n_bins, X.shape[0])
    members = sparse.csr_array((np.ones(len(rows)), (places * n_bins + bins, rows)), shape)

    sizes = np.c_[np.diff(members.indptr).reshape(-1, n_bins), X.shape[0] - counts]
    n_degrees = np.count_nonzero(sizes, axis=1) - 1
    statistics = np.zeros(len(columns))
    for output in outputs.T:
        sums = (members @ output).reshape(-1, n_bins)
        explained = (np.c_[sums, sums.sum(axis=1)] ** 2 / np.maximum(sizes, 1)).sum(axis=1)
        statistics = np.maximum(statistics, explained)
    return columns, statistics, n_degrees
