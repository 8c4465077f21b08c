"""Applying a function to every row, as `predict` and `transform` do. Lazy input stays lazy."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import dask.array as da
import numpy as np
from numpy.typing import DTypeLike

from dxnv._messages import warn
from dxnv.engine import arrays, execution
from dxnv.engine.blas import one_blas_thread
from dxnv.engine.parts import Part
from dxnv.engine.rows import Rows, tile_type
from dxnv.numerics.blocks import Block, ColumnNames, count_missing
from dxnv.numerics.matrices import Array, Matrix, as_matrix
from dxnv.numerics.screening import Screening

RowFunction = Callable[[Matrix, Any], Array]
"""Maps rows, and the float type for their kernel tiles, to a result for each row."""

_MOST_DIRECT_ROWS = 16
"""So few rows in memory skip the blocks and the limit on BLAS, which would outlast the work."""
_MOST_RESULT_BLOCKS = 2
"""A chunk is split if its results would take more than this many times `BLOCK_BYTES`."""


def map_rows(
    X: Any,
    function: RowFunction,
    row_shape: tuple[int, ...],
    dtype: DTypeLike,
    *,
    name: str = "X",
    names: ColumnNames = None,
    quiet: bool = False,
) -> Any:
    """`function` of every row, as an array (n_rows, *row_shape) of `dtype`.

    That is a NumPy array for `X` in memory, and else a dask array. Unless `quiet`, missing and wild
    values get a warning each: at once, or when a lazy chunk that holds some is computed. Messages
    call the matrix `name`, and its columns `names`.
    """
    is_lazy = arrays.is_lazy(X)
    X = arrays.as_dask(X) if is_lazy else X
    row_map = _RowMap(function, tile_type(X.shape[0], X.dtype), name, names=names, quiet=quiet)
    if is_lazy:
        return _map_lazily(X, row_map, row_shape, np.dtype(dtype))
    out = np.empty((X.shape[0], *row_shape), dtype)
    if X.shape[0] <= _MOST_DIRECT_ROWS:
        X = as_matrix(X)
        screening = row_map.screen(X, first=0)
        out[:] = function(X, row_map.tile_type)
    else:
        rows = Rows((Part.of(name, X, {}, names=names),))
        screening = rows.reduce(_FillPass(row_map, out), "Predicting")
    for message in screening.warnings(name, names).values():
        warn(message)
    return out


@dataclass(frozen=True)
class _RowMap:
    """The arguments of `map_rows` that every block needs, and the float type for kernel tiles."""

    function: RowFunction
    tile_type: DTypeLike
    name: str
    names: ColumnNames
    quiet: bool

    def screen(self, X: Matrix, first: int | None) -> Screening:
        """Check the block that starts at row `first`, and find what to warn of."""
        if self.quiet:
            count_missing(X, self.name, first, self.names)
            return Screening()
        return Screening.of(X, self.name, first, self.names)


@dataclass(frozen=True)
class _FillPass:
    """A pass over rows in memory, whose threads write their results straight into `out`."""

    row_map: _RowMap
    out: Array

    def block(self, block: Block) -> Screening:
        results = self.row_map.function(block.X, self.row_map.tile_type)
        self.out[block.first : block.first + len(block)] = results
        return self.row_map.screen(block.X, block.first)

    def merge(self, parts: Sequence[Screening]) -> Screening:
        return Screening.merge(parts)


@dataclass(frozen=True)
class _MapJob:
    """What the tasks of a lazy map share. `starts` has each chunk's first row, NaN if unknown.

    `warned` has the chunk that gave each kind of warning, so that a process gives it only once.
    """

    row_map: _RowMap
    starts: Array
    warned: dict[str, int] = field(default_factory=dict)


def _map_lazily(
    X: da.Array, row_map: _RowMap, row_shape: tuple[int, ...], dtype: np.dtype[Any]
) -> da.Array:
    # Narrower results are counted as float64.
    result_row_bytes = max(dtype.itemsize, 8) * math.prod(row_shape)
    most_rows = max(_MOST_RESULT_BLOCKS * arrays.BLOCK_BYTES // result_row_bytes, 1)
    if not math.isnan(X.shape[0]) and max(X.chunks[0]) > most_rows:
        X = _split_chunks(X, most_rows)
    job = _MapJob(row_map, starts=np.cumsum([0, *X.chunks[0]]))
    results = da.map_blocks(
        _map_block,
        execution.constant(job),
        X,
        chunks=(X.chunks[0], row_shape or (1,)),
        meta=np.empty((0, 0), dtype),
    )
    if row_shape:
        return results
    # `map_blocks` would copy each block of `X` to drop an axis, so the results lose theirs later.
    return da.blockwise(_only_column, "i", results, "ij", meta=np.empty(0, dtype))


def _only_column(blocks: list[Array]) -> Array:
    return blocks[0][:, 0]


def _split_chunks(X: da.Array, most_rows: int) -> da.Array:
    """`X` with each chunk cut on its own, so that no new chunk needs two of the old."""
    sizes = []
    for size in X.chunks[0]:
        sizes += [min(most_rows, size - start) for start in range(0, size, most_rows)]
    return X.rechunk({0: tuple(sizes)})


def _map_block(shared: execution.Sealed[_MapJob], X: Matrix, block_id: Any = None) -> Array:
    """The task for one chunk. Its result always has two axes."""
    job, number = shared.value, block_id[0]
    row_map = job.row_map
    X = as_matrix(X)
    first = None if math.isnan(job.starts[number]) else int(job.starts[number])
    screening = row_map.screen(X, first)
    for kind, message in screening.warnings(f"a chunk of {row_map.name}", row_map.names).items():
        if job.warned.setdefault(kind, number) == number:
            warn(f"{message} Other chunks may have more.")
    with one_blas_thread():
        results = row_map.function(X, row_map.tile_type)
    return results[:, None] if results.ndim == 1 else results
