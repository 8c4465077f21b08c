"""Dropping rows that are all NaN, as a cube's pixels are over the sea or under clouds."""

from dataclasses import dataclass

import dask
import dask.array as da
import numpy as np

from dxnv.engine.execution import chained, tree_reduce
from dxnv.numerics.matrices import Array


def has_data(X: da.Array) -> da.Array:
    """A lazy (n_rows,) mask, which is False for the rows of `X` that are all NaN."""
    return X.map_blocks(_has_data, drop_axis=1, meta=np.empty(0, bool))


def _has_data(X: Array) -> Array | np.bool:
    return ~np.isnan(X).all(axis=1)


def drop_empty_rows(X: da.Array, y: da.Array | None) -> tuple[da.Array, da.Array | None, int]:
    """`X` and `y` without the empty rows, and the number of labels that were dropped with those.

    The arrays stay lazy, but finding their chunk sizes takes one pass.
    """
    present = has_data(X)
    blocks = [array.to_delayed().ravel() for array in (present, y) if array is not None]
    tasks = [dask.delayed(_count_block)(*chunks) for chunks in zip(*blocks, strict=True)]
    counts = tree_reduce(tasks, chained, "Finding empty cells")
    sizes = tuple(count.n_kept_rows for count in counts)
    if sizes == X.chunks[0]:
        return X, y, 0
    kept_X = _kept_rows(X, present, sizes)
    kept_y = None if y is None else _kept_rows(y, present, sizes)
    return kept_X, kept_y, sum(count.n_dropped_labels for count in counts)


@dataclass(frozen=True)
class _BlockCounts:
    n_kept_rows: int
    n_dropped_labels: int


def _count_block(present: Array, y: Array | None = None) -> list[_BlockCounts]:
    import pandas as pd

    n_dropped_labels = 0
    if y is not None:
        target_axes = tuple(range(1, y.ndim))
        is_labelled = (~pd.isna(y[~present])).any(axis=target_axes)
        n_dropped_labels = int(is_labelled.sum())
    return [_BlockCounts(int(present.sum()), n_dropped_labels)]


def _kept_rows(array: da.Array, present: da.Array, sizes: tuple[int, ...]) -> da.Array:
    """`array[present]`, whose chunks are known to have `sizes` rows."""
    axes = "ij"[: array.ndim]
    return da.blockwise(
        _select, axes, array, axes, present, "i", adjust_chunks={"i": sizes}, meta=array._meta
    )


def _select(values: Array, present: Array) -> Array:
    return values if present.all() else values[present]
