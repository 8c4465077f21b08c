"""Applying a function to every row, as `predict` and `transform` do. Lazy input stays lazy."""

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
"""Maps rows, and the float type for their kernel tiles, to a result for each row."""

_MOST_RESULT_BLOCKS = 2
"""A chunk is split if its results would take more than this many times `BLOCK_BYTES`."""


def map_rows(X: Any, function: RowFunction, row_shape: tuple[int, ...], dtype: DTypeLike) -> Any:
    """`function` of every row, as an array (n_rows, *row_shape) of `dtype`.

    That is a NumPy array for `X` in memory, and else a dask array.
    """
    if arrays.is_lazy(X):
        return _map_lazily(arrays.as_dask(X), function, row_shape, np.dtype(dtype))
    out = np.empty((X.shape[0], *row_shape), dtype)
    rows = Rows.of(X)
    rows.reduce(_FillPass(function, rows.tile_type, out), "Predicting")
    return out


@dataclass(frozen=True)
class _FillPass:
    """A pass over rows in memory, whose threads write their results straight into `out`."""

    function: RowFunction
    tile_type: DTypeLike
    out: Array

    def block(self, block: Block) -> None:
        self.out[block.first : block.first + len(block)] = self.function(block.X, self.tile_type)

    def merge(self, parts: Sequence[None]) -> None:
        return None


@dataclass(frozen=True)
class _MapJob:
    """What the tasks of a lazy map share. `starts` has each chunk's first row, NaN if unknown."""

    function: RowFunction
    tile_type: DTypeLike
    starts: Array


def _map_lazily(
    X: da.Array, function: RowFunction, row_shape: tuple[int, ...], dtype: np.dtype[Any]
) -> da.Array:
    # Narrower results are counted as float64.
    result_row_bytes = max(dtype.itemsize, 8) * math.prod(row_shape)
    most_rows = max(_MOST_RESULT_BLOCKS * arrays.BLOCK_BYTES // result_row_bytes, 1)
    if not math.isnan(X.shape[0]) and max(X.chunks[0]) > most_rows:
        X = _split_chunks(X, most_rows)
    job = _MapJob(function, tile_type(X.shape[0], X.dtype), starts=np.cumsum([0, *X.chunks[0]]))
    results = da.map_blocks(
        _map_block,
        execution.constant(job),
        X,
        chunks=(X.chunks[0], row_shape or (1,)),
        meta=np.empty((0, 0), dtype),
    )
    if row_shape:
        return results
    # dask copies a block to drop an axis, so it is dropped from the results and not from `X`.
    return results.map_blocks(np.ravel, drop_axis=1, meta=np.empty(0, dtype))


def _split_chunks(X: da.Array, most_rows: int) -> da.Array:
    """`X` with each chunk cut on its own, so that no new chunk needs two of the old."""
    sizes = []
    for size in X.chunks[0]:
        sizes += [min(most_rows, size - start) for start in range(0, size, most_rows)]
    return X.rechunk({0: tuple(sizes)})


def _map_block(shared: execution.Sealed[_MapJob], X: Matrix, block_id: Any = None) -> Array:
    """The task for one chunk. Its result always has two axes."""
    job = shared.value
    X = as_matrix(X)
    start = job.starts[block_id[0]]
    count_missing(X, "X", None if math.isnan(start) else int(start))  # To refuse infinity.
    with one_blas_thread():
        results = job.function(X, job.tile_type)
    return results[:, None] if results.ndim == 1 else results
