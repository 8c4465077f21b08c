"""The one prediction pass: a function of every row, as a reduction, a stream or an array."""

import math
import sys
from collections.abc import Callable, Container, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import dask.array as da
import numpy as np
from numpy.typing import DTypeLike

from dxnv._messages import warn
from dxnv.engine import arrays, execution
from dxnv.engine.memory import check_this_process
from dxnv.engine.parts import Merge, Part
from dxnv.engine.regrouping import Regrouping
from dxnv.engine.rows import Rows, tile_type
from dxnv.inference.block_prediction import Answered, Answers, Placed, RowTypes, answer_bytes
from dxnv.numerics.blocks import Block, ColumnNames, Labels, count_missing
from dxnv.numerics.kernels.bases import batches
from dxnv.numerics.matrices import Array, Matrix, as_matrix, float_type

_MOST_DIRECT_ROWS = 16
"""Up to this many rows in memory are mapped directly, as a pass would cost more than the work."""
_MOST_RESULT_BLOCKS = 2
"""A chunk is split if its results would take more than this many times `BLOCK_BYTES`."""
_NO_LABELS = Labels.none()
_COUNT_MISSING = partial(count_missing, name="X")


@dataclass(frozen=True)
class RowMap:
    """A pass that applies `function` to some rows of each block, and gives its answers to `step`.

    A `function` that loads its model in parts has a `router`, and the rows are then regrouped.

    Attributes
    ----------
    select
        Gives the positions of the rows to ask about, or None for all.
    keeps_rows
        Whether `step` needs the block's `X`, which regrouping must then spill twice.
    count_missing
        Counts those rows' NaN and refuses infinity, given the first one's number if known.
    """

    function: Callable[[Matrix], Answers]
    step: Callable[[Answered], Any]
    select: Callable[[Block], Array | None] = Block.valid_positions
    keeps_rows: bool = False
    count_missing: Callable[..., int] = _COUNT_MISSING

    def regrouping(self, X: Any) -> Regrouping | None:
        """The regrouping of the rows `X`, or None if `function` has no `router`."""
        if not (router := getattr(self.function, "router", None)):
            return None
        no_answers = self.function(as_matrix(arrays.empty_like(X))).values()
        n_bytes = sum(one.itemsize * math.prod(one.shape[1:]) for one in no_answers)
        block_rows = arrays.block_rows(sys.maxsize, max(arrays.row_bytes(X), n_bytes))
        return Regrouping(self._ask, self.function, self.step, router, block_rows=block_rows)

    def reduce(
        self,
        rows: Rows,
        merge: Merge,
        title: str,
        *,
        result_bytes: int = 0,
        skipped: Container[int] = (),
        row_values: int = 0,
    ) -> Any:
        """The merged results of all the blocks whose numbers are not `skipped`.

        With `row_values`, the values that a row takes to answer, `step` may get a block in parts.
        """
        if regrouping := self.regrouping(rows.parts[0].X):
            rows = rows.in_equal_blocks(8 * row_values) if row_values else rows
            return regrouping.reduce(rows, merge, title, skipped)
        block = partial(self._in_parts, merge, row_values) if row_values else self
        return rows.reduce(_Pass(block, merge), title, result_bytes, skipped)

    def stream(self, rows: Rows, title: str, row_bytes: int) -> Iterator[Any]:
        """Each block's result, of `row_bytes` for a row, in order. Few are held at a time."""
        regrouping = self.regrouping(rows.parts[0].X)
        if regrouping:
            return regrouping.stream(rows, title)
        return rows.stream(self, title, row_bytes * rows.block_rows)

    def __call__(self, block: Block) -> Any:
        return self._at(block, self.select(block))

    def _at(self, block: Block, positions: Array | None) -> Any:
        X, asked = self._asked(block, positions)
        asked.answers.update(self.function(X))
        return self.step(asked)

    def _in_parts(self, merge: Merge, row_values: int, block: Block) -> Any:
        positions = self.select(block)
        assert positions is not None
        results: list[Any] = []
        for span in [*batches(len(positions), row_values)] or [slice(0)]:
            results = [merge([*results, self._at(block, positions[span])])]
        return results[0]

    def _asked(self, block: Block, positions: Array | None) -> tuple[Matrix, Answered]:
        if positions is not None and len(positions) == len(block):
            positions = None
        X = block.X if positions is None else block.X[positions]
        n_missing = self.count_missing(X, first=block.first if positions is None else None)
        return X, Answered(block, positions, n_missing, {})

    def _ask(self, block: Block) -> tuple[Matrix, Answered]:
        X, asked = self._asked(block, self.select(block))
        if not self.keeps_rows:
            asked = replace(asked, block=replace(block, X=np.empty((len(block), 0))))
        return X, asked


@dataclass(frozen=True)
class _Pass:
    block: Callable[[Block], Any]
    merge: Merge


def map_rows(
    X: Any,
    function: Callable[[Matrix], Answers],
    row_types: RowTypes,
    *,
    valid: Any = None,
    name: str = "X",
    names: ColumnNames = None,
    quiet: bool = False,
    eager: bool = False,
) -> dict[str, Any]:
    """The answers for every `valid` row: NumPy arrays if `eager` or `X` is in memory, else dask's.

    Unless `quiet`, missing values get a warning: at once, or when a lazy chunk that holds some is
    computed. Messages call the matrix `name`, and its columns `names`.
    """
    count = partial(count_missing, name=name, names=names)
    is_lazy = arrays.is_lazy(X)
    if is_lazy and not eager:
        row_map = RowMap(function, _ChunkStep(name, quiet), count_missing=count)
        return _map_lazily(arrays.as_dask(X), valid, row_map, row_types)
    if is_lazy:
        check_this_process(X.shape[0] * answer_bytes(row_types), "write them with dxnv.predict")
    out = {key: np.empty(X.shape[0], row_type) for key, row_type in row_types.items()}
    row_map = RowMap(function, Answered.placed, count_missing=count)
    if X.shape[0] <= _MOST_DIRECT_ROWS and not is_lazy:
        n_missing = _fill(out, row_map(Block(0, as_matrix(X), _NO_LABELS, valid=valid)))
    else:
        rows = Rows((Part.of(name, X, {"valid": valid}, names=names),))
        rows = rows.in_equal_blocks(answer_bytes(row_types))
        if is_lazy:
            blocks = row_map.stream(rows, "Predicting", answer_bytes(row_types))
            n_missing = sum(_fill(out, one) for one in blocks)
        else:  # The threads of this pass share `out`.
            row_map = replace(row_map, step=lambda answered: _fill(out, answered.placed()))
            n_missing = row_map.reduce(rows, sum, "Predicting")
    if not quiet:
        warn_of_imputed(n_missing, name)
    return out


def transformed(
    X: Any, function: Callable[[Matrix, Any], Array], n_features: int, **options: Any
) -> Any:
    """`map_rows` for a transformer's `function` of rows and of the float type for kernel tiles."""
    features = partial(_features, function, tile_type(X.shape[0], X.dtype))
    row_types = {"features": np.dtype((float_type(X.dtype), (n_features,)))}
    return map_rows(X, features, row_types, **options)["features"]


def _features(function: Callable[[Matrix, Any], Array], dtype: DTypeLike, X: Matrix) -> Answers:
    return {"features": function(X, dtype)}


def warn_of_imputed(count: int, place: str) -> None:
    """Warn if the rows that a fitted model was given, which are in `place`, had any NaN."""
    if count:
        warn(f"{count:,} missing values (NaN) in {place} were imputed, as in the fit.")


def _fill(out: Answers, placed: Placed) -> int:
    for key, values in placed.answers.items():
        out[key][placed.first : placed.first + len(values)] = values
    return placed.n_missing


@dataclass(frozen=True)
class _ChunkStep:
    """The step of a lazy map. `warned` has the one chunk that gives a warning in this process."""

    name: str
    quiet: bool
    warned: dict[str, int] = field(default_factory=dict)

    def __call__(self, answered: Answered) -> Answers:
        chunk = answered.block.first
        if (
            answered.n_missing
            and not self.quiet
            and self.warned.setdefault("chunk", chunk) == chunk
        ):
            warn_of_imputed(answered.n_missing, f"a chunk of {self.name}")
        return answered.placed().answers


def _map_lazily(X: da.Array, valid: Any, row_map: RowMap, row_types: RowTypes) -> dict[str, Any]:
    if math.isnan(X.shape[0]):
        # Chunks of unknown size are told apart by their numbers, which messages must not cite.
        starts = np.arange(X.numblocks[0])
        row_map = replace(row_map, count_missing=partial(_without_first, row_map.count_missing))
    else:
        most_rows = max(_MOST_RESULT_BLOCKS * arrays.BLOCK_BYTES // answer_bytes(row_types), 1)
        X = arrays.split_chunks(X, most_rows) if max(X.chunks[0]) > most_rows else X
        starts = np.cumsum([0, *X.chunks[0]])
    regrouping = row_map.regrouping(X)
    run = execution.constant(
        partial(_run_chunk, regrouping.send if regrouping else row_map, starts)
    )
    masks = [] if valid is None else [arrays.as_one_column(arrays.alongside(valid, X))]
    chunks, meta = ((1,) * X.numblocks[0], (1,)), np.empty((0, 0), object)
    answers = da.map_blocks(_chunk_task, run, X, *masks, chunks=(1, 1), meta=meta)
    if regrouping:  # Computing any one chunk then computes its round.
        rounds = regrouping.rounds(list(answers.to_delayed().flat), X.chunks[0])
        answers = arrays.from_blocks([task for one in rounds for task in one.results], chunks, meta)
    return {
        key: da.blockwise(
            partial(_answer_named, key),
            "ik"[: 1 + row_type.ndim],
            answers,
            "ij",
            adjust_chunks={"i": X.chunks[0]},
            new_axes=dict(zip("k", row_type.shape, strict=False)),
            meta=np.empty((0,) * (1 + row_type.ndim), row_type.base),
        )
        for key, row_type in row_types.items()
    }


def _without_first(count: Callable[..., int], X: Matrix, first: int | None) -> int:
    return count(X, first=None)


def _chunk_task(run: Any, X: Matrix, valid: Array | None = None, block_id: Any = None) -> Any:
    return execution.apply(run, block_id[0], X, None if valid is None else valid[:, 0])


def _run_chunk(
    step: Callable[[Block], Any], starts: Array, number: int, X: Matrix, valid: Array | None
) -> Any:
    return step(Block(int(starts[number]), as_matrix(X), _NO_LABELS, valid=valid))


def _answer_named(key: str, blocks: list[Answers]) -> Array:
    return blocks[0][key]
