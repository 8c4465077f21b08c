"""Rows without any data, as a cube has over the sea or under clouds."""

from typing import Any

import dask
import dask.array as da
import numpy as np

from dxnv.engine.execution import chained, tree_reduce
from dxnv.numerics.matrices import Array


def _has_data(X: Array) -> Any:
    return ~np.isnan(X).all(axis=1)


def has_data(X: da.Array) -> da.Array:
    return X.map_blocks(_has_data, drop_axis=1, meta=np.empty(0, bool))


def _counts(present: Array, y: Array | None = None) -> list[tuple[int, int]]:
    import pandas as pd

    lost = 0 if y is None else (~pd.isna(y[~present])).any(axis=tuple(range(1, y.ndim))).sum()
    return [(int(present.sum()), int(lost))]


def _where(values: Array, present: Array) -> Array:
    return values if present.all() else values[present]


def without_gaps(X: da.Array, y: da.Array | None) -> tuple[da.Array, da.Array | None, int]:
    """The rows that have data, their labels, and how many labels the others had. One pass."""
    present = has_data(X)
    blocks = [array.to_delayed().ravel() for array in (present, y) if array is not None]
    tasks = [dask.delayed(_counts)(*chunks) for chunks in zip(*blocks, strict=True)]
    sizes, lost = zip(*tree_reduce(tasks, chained, "Finding empty cells"), strict=True)

    def kept(array: da.Array) -> Any:
        axes = "ij"[: array.ndim]
        return da.blockwise(
            _where, axes, array, axes, present, "i", adjust_chunks={"i": sizes}, meta=array._meta
        )

    if sizes == X.chunks[0]:
        return X, y, 0
    return kept(X), None if y is None else kept(y), sum(lost)
