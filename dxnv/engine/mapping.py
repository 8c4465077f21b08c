"""Giving every row a result: at once for rows in memory, lazily for lazy ones."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import dask.array as da
import numpy as np
from numpy.typing import DTypeLike

from dxnv.engine import arrays, execution
from dxnv.engine.blas import one_blas_thread
from dxnv.engine.rows import Rows, tile_type
from dxnv.numerics.blocks import Block, count_missing
from dxnv.numerics.matrices import Array, Matrix, as_matrix

RowFunction = Callable[[Matrix, Any], Array]
"""Maps rows, and the type for their tiles, to a result for each row."""


def map_rows(X: Any, function: RowFunction, row_shape: tuple[int, ...], dtype: DTypeLike) -> Any:
    """`function` on every row: a NumPy array for `X` in memory, else a dask array."""
    if arrays.is_lazy(X):
        return _map_lazily(arrays.as_dask(X), function, row_shape, np.dtype(dtype))
    out = np.empty((X.shape[0], *row_shape), dtype)
    rows = Rows.of(X)
    rows.reduce(_Filling(function, rows.tile_type, out), "Predicting")
    return out


@dataclass(frozen=True)
class _Filling:
    function: RowFunction
    dtype: Any
    out: Array

    def block(self, block: Block) -> None:
        self.out[block.first : block.first + len(block)] = self.function(block.X, self.dtype)

    def merge(self, parts: Sequence[None]) -> None:
        return None


@dataclass(frozen=True)
class _Mapping:
    function: RowFunction
    dtype: Any
    starts: Array


def _map_block(mapping: Any, X: Any, block_id: Any = None) -> Array:
    X, start = as_matrix(X), mapping.value.starts[block_id[0]]
    count_missing(X, "X", None if math.isnan(start) else int(start))
    with one_blas_thread():
        results = mapping.value.function(X, mapping.value.dtype)
    return results[:, None] if results.ndim == 1 else results


def _map_lazily(
    X: da.Array, function: RowFunction, row_shape: tuple[int, ...], dtype: np.dtype[Any]
) -> da.Array:
    most = max(2 * arrays.BLOCK_BYTES // (max(dtype.itemsize, 8) * math.prod(row_shape)), 1)
    if not math.isnan(X.shape[0]) and max(X.chunks[0]) > most:
        sizes = (min(most, size - at) for size in X.chunks[0] for at in range(0, size, most))
        X = X.rechunk({0: tuple(sizes)})
    mapping = _Mapping(function, tile_type(X.shape[0], X.dtype), np.cumsum([0, *X.chunks[0]]))
    results = da.map_blocks(
        _map_block,
        execution.constant(mapping),
        X,
        chunks=(X.chunks[0], row_shape or (1,)),
        meta=np.empty((0, 0), dtype),
    )
    if row_shape:
        return results
    # dask copies a block to drop an axis, so it is dropped from the results and not from `X`.
    return results.map_blocks(np.ravel, drop_axis=1, meta=np.empty(0, dtype))
