"""Hashes of rows' ids, groups and cells, which are the same in every file that has those."""

from numbers import Real

import numpy as np
import pandas as pd
from scipy import sparse

from dxnv.data.dataset import Dataset
from dxnv.formats.read_options import NONE
from dxnv.numerics.graph_arrays import hashed
from dxnv.numerics.matrices import Array
from dxnv.numerics.randomness import row_keys
from dxnv.numerics.survey.sampling import Sample
from dxnv.numerics.survey.trace import CELLS, Trace

_MOST_KEYS = 25_000
"""As many as a model has fingerprints."""
_MOST_NUMBERS = 1000
"""Enough row numbers to recognise the training data from a sample of it."""
_COLUMNS = {"ids": "ids", "groups": "groups", "scaffolds": "groups"}
_OFFSET = 0.3
"""Added before rounding down, as cells' centres often lie at whole or half steps from 0."""


def trace_of(data: Dataset, sample: Sample, kind: str | None) -> Trace:
    """The trace of a `sample` of the labelled rows, whose groups are of this `kind`."""
    if kind and is_map(data):
        kind = CELLS
    keys = group_keys(data, sample.numbers[:_MOST_KEYS], kind)
    highest = None
    if data.encoding and sparse.issparse(sample.X):
        highest = sample.X.nanmax(axis=0).toarray().ravel()
    elif data.encoding:
        highest = np.fmax.reduce(sample.X)
    return Trace(
        numbers=sample.numbers[: _MOST_NUMBERS if keys is None else _MOST_KEYS],
        kind=NONE if data.options.get("groups") == NONE else kind,
        keys=None if keys is None else keys[:, 0],
        highest=highest,
    )


def is_map(data: Dataset) -> bool:
    return all(one.gridded and one.gridded.map_dims for one in data.labelled_sets)


def group_keys(data: Dataset, numbers: Array, kind: str | None) -> Array | None:
    """The keys, (n_rows, n_keys), that would relate these rows to a trace of this `kind`.

    A row's own key is first, and a cell's neighbours' follow. None if `data` has no such groups.
    """
    if kind == CELLS:
        return _cell_keys(data, numbers) if is_map(data) else None
    names = data.column_at(_COLUMNS[kind], numbers) if kind in _COLUMNS else None
    if names is None:
        return None
    keys = hashed(name if isinstance(name, Real) else str(name) for name in names)
    return np.where(pd.isna(names) | (names == ""), np.uint64(0), keys)[:, None]


def _cell_keys(data: Dataset, numbers: Array) -> Array:
    """Cells are counted from the origin of the coordinates, so cropping a scene changes no key."""
    cells, first = np.empty((2, len(numbers)), np.int64), 0
    for one in data.labelled_sets:
        grid = one.gridded
        assert grid
        is_own = (numbers >= first) & (numbers < first + len(one))
        indices = grid.grid.indices_of(numbers[is_own] - first)[grid.map_axes]
        for axis, dim in enumerate(grid.map_dims or ()):
            centres = grid.coordinate(dim).astype(float)
            step = np.ptp(centres) / (len(centres) - 1) if len(centres) > 1 else 1.0
            cells[axis, is_own] = np.floor(centres[indices[axis]] / step + _OFFSET)
        first += len(one)
    shifts = [(down, across) for down in (0, -1, 1) for across in (0, -1, 1)]
    around = [((cells[0] + down) << 32) + cells[1] + across for down, across in shifts]
    return np.column_stack([row_keys(one, seed=0).view(np.uint64) for one in around])
