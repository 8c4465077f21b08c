"""Rows without data, as a cube's pixels are over the sea or under clouds: finding and dropping."""

from dataclasses import dataclass
from typing import Any

import dask
import dask.array as da
import numpy as np

from dxnv.engine import arrays
from dxnv.engine.execution import chained, tree_reduce
from dxnv.engine.parts import check_lengths
from dxnv.numerics.matrices import Array


def has_data(X: Any) -> Any:
    """A (n_rows,) mask, which is False for rows that are all NaN. It is lazy if `X` is."""
    if isinstance(X, da.Array):
        return X.map_blocks(has_data, drop_axis=1, meta=np.empty(0, bool))
    return ~np.isnan(X).all(axis=1)


def all_valid(X: da.Array) -> da.Array:
    """A lazy mask that is True for every row of `X`."""
    return da.ones(X.shape[0], dtype=bool, chunks=X.chunks[:1])


def row_numbers(X: Any, first: int) -> Any:
    """The numbers of the rows of `X`, from `first` on. They are lazy if `X` is."""
    stop = first + X.shape[0]
    if isinstance(X, da.Array):
        return da.arange(first, stop, chunks=X.chunks[:1])
    return np.arange(first, stop)


def valid_rows_of(
    X: Any, row_arrays: dict[str, Any], valid: Any
) -> tuple[Any, dict[str, Any], int]:
    """The `valid` rows of `X` and of any `row_arrays`, and the number of labels "y" among the rest.

    Lazy arrays stay lazy, but finding their chunk sizes takes one pass.
    """
    given = {key: one for key, one in row_arrays.items() if one is not None} | {"valid": valid}
    given = arrays.with_known_sizes({"X": X, **given})
    X = given.pop("X")
    check_lengths("X", X.shape[0], given)
    if not arrays.is_lazy(X):
        given = {key: np.asanyarray(one) for key, one in given.items()}
        (count,) = _count_block(given["valid"], given.get("y"))
        kept = {key: one[given["valid"]] for key, one in given.items()}
        return X[given["valid"]], kept, count.n_dropped_labels
    aligned = {key: arrays.alongside(one, X) for key, one in given.items()}
    blocks = [aligned[key].to_delayed().ravel() for key in ("valid", "y") if key in aligned]
    tasks = [dask.delayed(_count_block)(*chunks) for chunks in zip(*blocks, strict=True)]
    counts = tree_reduce(tasks, chained, "Finding rows without data")
    sizes = tuple(count.n_kept_rows for count in counts)
    if sizes == X.chunks[0]:
        return X, given, 0
    kept = {key: _kept_rows(one, aligned["valid"], sizes) for key, one in aligned.items()}
    n_lost = sum(count.n_dropped_labels for count in counts)
    return _kept_rows(X, aligned["valid"], sizes), kept, n_lost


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
