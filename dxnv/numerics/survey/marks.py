"""Missing-value marks: well-known numbers, such as -9999, that stand for "no data"."""

from collections import Counter
from typing import TypeAlias

import numpy as np
from scipy import sparse

from dxnv.numerics.blocks import count_beyond
from dxnv.numerics.matrices import Array, Matrix

MarkCounts: TypeAlias = Counter[tuple[int, float]]
"""The number of times that each mark occurs, by column and value."""

_NINES = (-999, -999.25, -999.9, -999.99, -9999, -9999.9, -9999.99, -99999, -999999, -9999999)
"""Positive nines are left out, since they often cap a value. -999.25 is the mark of well logs."""
_MARKS = np.array([*_NINES, -32767, -32768, -(2**31), -1e20, 1e20], np.float32)
"""They are compared as float32, which may have held them. 1e20 is the mark of climate models."""
_ROUNDED_MARKS = ((9.969e36, 9.97e36), (3.399e38, 3.403e38), (1.7e308, np.finfo(float).max))
"""NetCDF's fill value and the limits of the float types, of either sign, as files round them."""
_LEAST_MAGNITUDE = 999
"""No mark is nearer to 0."""
_LEAST_POSITIVE = 1e19
"""No positive mark is smaller."""
_MARGIN = 1.5
"""A mark is over this many times as far below 0 as other values, to allow for an unseen tail."""


@np.errstate(over="ignore")
def look_like_marks(values: Array) -> Array:
    """Whether each of the float `values`, of any shape, equals a well-known mark."""
    found = (values <= -_LEAST_MAGNITUDE) | (values >= _LEAST_POSITIVE)
    if found.any():
        suspects = values[found].astype(np.float64)
        is_mark = np.isin(suspects.astype(np.float32), _MARKS)
        for least, most in _ROUNDED_MARKS:
            is_mark |= (np.abs(suspects) >= least) & (np.abs(suspects) <= most)
        found[found] = is_mark
    return found


def mark_floors(others: Array) -> Array:
    """For each column, the level below which a value that looks like a mark is one.

    `others`, (n_rows, n_columns), has the columns' true values, and NaN for the rest.
    """
    lowest = np.fmin.reduce(others, axis=0, initial=0).astype(np.float64)
    return np.minimum(_MARGIN * lowest, 1 - _LEAST_MAGNITUDE)


def without_marks(X: Matrix) -> tuple[Matrix, MarkCounts]:
    """`X` with NaN for all that looks like a mark, and their counts. `X` itself is not changed."""
    if not count_beyond(X, _LEAST_MAGNITUDE):
        return X, Counter()
    entries = np.flatnonzero(look_like_marks(X.data if sparse.issparse(X) else X))
    if not entries.size:
        return X, Counter()
    X = X.copy()
    values = X.data if sparse.issparse(X) else X.reshape(-1)
    columns = X.indices[entries] if sparse.issparse(X) else entries % X.shape[1]
    counts: MarkCounts = Counter()
    for mark in np.unique(values[entries]).tolist():
        sizes = np.bincount(columns[values[entries] == mark])
        counts.update({(at, mark): int(sizes[at]) for at in np.flatnonzero(sizes).tolist()})
    values[entries] = np.nan
    return X, counts
