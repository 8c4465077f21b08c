"""A few rows from a few places in a large dataset, so that the first items need no whole pass."""

import numpy as np

from dxnv.data.dataset import Dataset
from dxnv.data.graphs import Graphs
from dxnv.engine.empty_rows import has_data
from dxnv.numerics.matrices import Array, stack

_LARGE_ROWS = 100_000
_LARGE_BYTES = 2**27
"""A pass over less than both takes a second or so."""
_N_PLACES = 8
_ROWS_PER_PLACE = 500
_LONGEST_PLACE = 20_000
"""The rows that those are spread over. More would reach further chunks of ids and texts."""


def is_large(data: Dataset) -> bool:
    return len(data) > _LARGE_ROWS or data.n_bytes > _LARGE_BYTES


def glimpse_of(data: Dataset) -> tuple[Dataset, Array]:
    """Rows of evenly spaced blocks, in memory with any labels; and their numbers in `data`."""
    assert data.stored
    if isinstance(data.X, Graphs):
        size = _ROWS_PER_PLACE
        starts = np.arange(0, len(data), size)
    else:
        size, reader = min(data.X.chunks[0][0], _LONGEST_PLACE), data.stored.X
        starts = np.cumsum([0, *data.X.chunks[0][:-1]])
        if reader and reader.starts is not None:
            starts = reader.starts
    starts = np.unique(starts[((np.arange(_N_PLACES) + 0.5) / _N_PLACES * len(starts)).astype(int)])
    stops = np.minimum(starts + size, [*starts[1:], len(data)])
    step = max(size // _ROWS_PER_PLACE, 1)
    spans = [
        slice(start, stop, step)
        for start, stop in zip(starts.tolist(), stops.tolist(), strict=True)
    ]
    numbers = np.r_[tuple(spans)]
    y = stack([data.labels[span] for span in spans]) if data.labels else None
    if isinstance(data.X, Graphs):
        X = data.X[numbers]
        return Dataset(X, y, valid=X.valid), numbers
    X = stack([data.X[span].compute() for span in spans])
    return Dataset(X, y, valid=has_data(X) if data.gridded else None), numbers
