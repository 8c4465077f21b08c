"""Applying a function to every row, as `predict` and `transform` do. Lazy input stays lazy."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import dask.array as da
import numpy as np
from numpy.typing import DTypeLike

from dxnv._messages import warn
from dxnv.engine import arrays, execution
from dxnv.engine.parts import Part
from dxnv.engine.regrouping import Answers, Regrouping, at_once, reduce_routed
from dxnv.engine.rows import Rows, tile_type
from dxnv.inference.predictors import Router
from dxnv.numerics.blocks import Block, ColumnNames, count_missing
from dxnv.numerics.matrices import Array, Matrix, as_matrix
from dxnv.numerics.survey.screening import Screening

RowFunction = Callable[[Matrix, Any], Array]
"""Maps rows, and the float type for their kernel tiles, to a result for each row."""

_MOST_DIRECT_ROWS = 16
"""Up to this many rows in memory are mapped directly, as a pass would cost more than the work."""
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
    find_router: Callable[[], Router | None] = lambda: None,
) -> Any:
    """`function` of every row, as an array (n_rows, *row_shape) of `dtype`.

    That is a NumPy array for `X` in memory, and else a dask array. Unless `quiet`, missing and wild
    values get a warning each: at once, or when a lazy chunk that holds some is computed. Messages
    call the matrix `name`, and its columns `names`. If `function` loads its model in parts,
    `find_router` returns the `Router` that regroups the rows. It is not called for very few rows.
    """
    is_lazy = arrays.is_lazy(X)
    X = arrays.as_dask(X) if is_lazy else X
    row_map = _RowMap(function, tile_type(X.shape[0], X.dtype), name, names=names, quiet=quiet)
    if is_lazy:
        return _map_lazily(X, row_map, row_shape, np.dtype(dtype), find_router())
    out = np.empty((X.shape[0], *row_shape), dtype)
    if X.shape[0] <= _MOST_DIRECT_ROWS:
        X = as_matrix(X)
        screening = row_map.screen(X, first=0)
        out[:] = function(X, row_map.tile_type)
    else:
        rows = Rows((Part.of(name, X, {}, names=names),)).in_equal_blocks(out[:1].nbytes)
        screening = reduce_routed(rows, _FillPass(row_map, out), find_router(), "Predicting")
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
        """Refuse infinity in the block that starts at row `first`, and find values to warn of."""
        if self.quiet:
            count_missing(X, self.name, first, self.names)
            return Screening()
        return Screening.of(X, self.name, first, self.names)

    def answer(self, X: Matrix) -> Answers:
        return {"results": self.function(X, self.tile_type)}


@dataclass(frozen=True)
class _FillPass:
    """A pass over rows in memory, whose threads write their results straight into `out`."""

    row_map: _RowMap
    out: Array

    def block(self, block: Block) -> Screening:
        return at_once(self, block)

    def ask(self, block: Block) -> tuple[Matrix, tuple[int, Screening]]:
        return block.X, (block.first, self.row_map.screen(block.X, block.first))

    def answer(self, X: Matrix) -> Answers:
        return self.row_map.answer(X)

    def finish(self, note: tuple[int, Screening], answers: Answers) -> Screening:
        first, screening = note
        self.out[first : first + len(answers["results"])] = answers["results"]
        return screening

    def merge(self, parts: Sequence[Screening]) -> Screening:
        return Screening.merge(parts)


@dataclass(frozen=True)
class _MapJob:
    """The `Queries` steps of a lazy map, which take (chunk number, rows).

    `starts` has each chunk's first row, or NaN if that is unknown. `warned` maps each kind of
    warning to the chunk that gave it, so that a process gives it only once.
    """

    row_map: _RowMap
    starts: Array
    warned: dict[str, int] = field(default_factory=dict)

    def ask(self, chunk: tuple[int, Matrix]) -> tuple[Matrix, None]:
        number, X = chunk
        first = None if math.isnan(self.starts[number]) else int(self.starts[number])
        screening = self.row_map.screen(X, first)
        place = f"a chunk of {self.row_map.name}"
        for kind, message in screening.warnings(place, self.row_map.names).items():
            if self.warned.setdefault(kind, number) == number:
                warn(f"{message} Other chunks may have more.")
        return X, None

    def answer(self, X: Matrix) -> Answers:
        return self.row_map.answer(X)

    def finish(self, note: None, answers: Answers) -> Array:
        """The chunk's results, which always have two axes."""
        results = answers["results"]
        return results[:, None] if results.ndim == 1 else results


def _map_lazily(
    X: da.Array,
    row_map: _RowMap,
    row_shape: tuple[int, ...],
    dtype: np.dtype[Any],
    router: Router | None,
) -> da.Array:
    # Narrower results are counted as float64.
    result_row_bytes = max(dtype.itemsize, 8) * math.prod(row_shape)
    most_rows = max(_MOST_RESULT_BLOCKS * arrays.BLOCK_BYTES // result_row_bytes, 1)
    if not math.isnan(X.shape[0]) and max(X.chunks[0]) > most_rows:
        X = arrays.split_chunks(X, most_rows)
    job = _MapJob(row_map, starts=np.cumsum([0, *X.chunks[0]]))
    chunks = (X.chunks[0], row_shape or (1,))
    meta = np.empty((0, 0), dtype)
    if router:
        results = _map_regrouped(X, Regrouping.of(X, job, router), chunks, meta)
    else:
        step = execution.constant(partial(at_once, job))
        results = da.map_blocks(_map_block, step, X, chunks=chunks, meta=meta)
    if row_shape:
        return results
    # `map_blocks` would copy each block of `X` to drop an axis, so the results lose theirs later.
    return da.blockwise(_only_column, "i", results, "ij", meta=np.empty(0, dtype))


def _map_regrouped(X: da.Array, regrouping: Regrouping, chunks: Any, meta: Array) -> da.Array:
    """The results for `X`, in these `chunks`. Computing any one of them computes its round."""
    send = execution.constant(regrouping.send)
    sent = da.map_blocks(_map_block, send, X, chunks=(1, 1), meta=np.empty((0, 0), object))
    rounds = regrouping.rounds(list(sent.to_delayed().flat), X.chunks[0])
    return arrays.from_blocks([task for one in rounds for task in one.results], chunks, meta)


def _only_column(blocks: list[Array]) -> Array:
    return blocks[0][:, 0]


def _map_block(step: execution.Sealed[Callable[..., Any]], X: Matrix, block_id: Any = None) -> Any:
    """The task that runs `step` on one numbered chunk."""
    return execution.apply(step, (block_id[0], as_matrix(X)))
