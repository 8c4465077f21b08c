"""`Part`: one matrix of a `Rows`, in memory or lazy, as one task for each block."""

import math
from collections.abc import Callable, Container, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import accumulate, pairwise
from typing import Any, Self

import dask
import dask.array as da
import numpy as np
from dask.delayed import Delayed

from dxnv._messages import UserError
from dxnv.engine import arrays
from dxnv.engine.blas import one_blas_thread
from dxnv.engine.execution import Sealed, constant, delayed_calls, tree_reduce
from dxnv.engine.labels import LabelFormat, LabelPass
from dxnv.engine.progress import reporting
from dxnv.engine.runs import runs_of
from dxnv.engine.streaming import computed
from dxnv.numerics.blocks import Block, ColumnNames, Labels, count_missing
from dxnv.numerics.kernels.warping import Warp
from dxnv.numerics.matrices import Array, Matrix, as_matrix
from dxnv.numerics.survey.extremes import Extremes, compressed
from dxnv.storage.readers import Reader

Step = Callable[[Block], Any]
"""What a pass computes from one block."""
Merge = Callable[[Sequence[Any]], Any]
"""Combines the results of blocks, which come in the rows' order."""

_LABEL_ARRAYS = ("y", "sample_weight")
_MOST_HELD_LABELS = 100_000
"""Bounds the labels of a lazy `y` that are kept in memory, and then sent with every pass."""
_PROBED_SHARE = 1 / 16
"""The share of a lazy `y` that is read first. If it has too many labels, the rest is not read."""


@dataclass(frozen=True)
class Origins:
    """The map from a sampled part's row numbers to those of the user's matrix.

    Chunk i has the part's rows from `starts[i]` up to `starts[i + 1]`. In the user's matrix, it
    starts at row `firsts[i]`.
    """

    starts: Array
    firsts: Array

    def of_rows(self, rows: Any) -> Any:
        """The user's numbers for these rows of the part."""
        chunks = np.searchsorted(self.starts[:-1], rows, "right") - 1
        return self.firsts[chunks] + rows - self.starts[chunks]

    def pieces(self, start: int, stop: int) -> Iterator[tuple[slice, int]]:
        """For each chunk in rows [start, stop): its slice of them, and its original first row."""
        inside = self.starts[slice(*np.searchsorted(self.starts, [start + 1, stop]))]
        for top, bottom in pairwise([start, *inside.tolist(), stop]):
            yield slice(top - start, bottom - start), int(self.of_rows(top))


@dataclass(frozen=True)
class Part:
    """A matrix `X`, cut into blocks of `sizes` rows. `name` is the user's name for it, for errors.

    `row_arrays` have one entry for each row, and are cut into the same blocks. They are `y`,
    `sample_weight`, and the optional arrays of a `Block`. If the first two are in memory, they
    are read at once and kept as `labels` instead.

    `names` are those of the columns, for errors. The rows go through any `extremes`, and then any
    `warp`. Real labels are clipped to any `label_limits`, (2, n_targets).

    `given` is `X` before it was cut into blocks. `origins` maps rows to the user's row numbers
    for errors. The two differ once `only` has dropped some chunks.
    """

    name: str
    X: Matrix | da.Array
    sizes: tuple[int, ...]
    row_arrays: dict[str, Any]
    labels: Labels
    label_format: LabelFormat | None
    names: ColumnNames
    given: Matrix | da.Array
    origins: Origins
    extremes: Extremes | None = None
    label_limits: Array | None = None
    warp: Warp | None = None

    @classmethod
    def of(
        cls,
        name: str,
        X: Any,
        row_arrays: dict[str, Any],
        label_format: LabelFormat | None = None,
        *,
        names: ColumnNames = None,
    ) -> "Part":
        """Check the arrays' lengths, and choose the blocks. Arrays that are None are dropped."""
        lazy = arrays.is_lazy(X)
        if lazy:
            X = arrays.as_dask(X)
        row_arrays = _prepare_row_arrays(row_arrays, X if lazy else None)
        row_arrays = arrays.with_known_sizes({"X": X, **row_arrays})
        X = row_arrays.pop("X")
        check_lengths(name, X.shape[0], row_arrays)

        labels = Labels.none()
        labels_are_lazy = any(arrays.is_lazy(row_arrays.get(key)) for key in _LABEL_ARRAYS)
        if label_format and "y" in row_arrays and not labels_are_lazy:
            # Only the labelled rows then travel to workers, and those are usually few.
            labels = label_format.read(row_arrays.pop("y"), row_arrays.pop("sample_weight", None))

        uncut = cls(
            name,
            X,
            sizes=(),
            row_arrays=row_arrays,
            labels=labels,
            label_format=label_format,
            names=names,
            given=X,
            origins=Origins(starts=np.array([0, X.shape[0]]), firsts=np.array([0])),
        )
        if lazy:
            return uncut._in_chunks_of(arrays.coalesced(X))
        return uncut.in_blocks_of(arrays.block_rows(X.shape[0], arrays.row_bytes(X)))

    @cached_property
    def lazy(self) -> bool:
        return isinstance(self.X, da.Array)

    @property
    def n_rows(self) -> int:
        return sum(self.sizes)

    def in_blocks_of(self, size: int) -> Self:
        """The same part in blocks of `size` rows, of which the last may be shorter."""
        sizes = arrays.split_sizes([self.X.shape[0]], size)
        if self.lazy:
            return self._in_chunks_of(arrays.rechunked(self.X, sizes))
        return replace(self, sizes=sizes)

    def in_stored_chunks(self) -> Self:
        """For a lazy part: the same part with a block for each of its `chunk_sizes`."""
        return self._in_chunks_of(self._stored_chunks)

    def _in_chunks_of(self, X: da.Array) -> Self:
        """The same part with a rechunked `X`, whose chunks become the blocks of every array."""
        row_arrays = {key: arrays.alongside(array, X) for key, array in self.row_arrays.items()}
        return replace(self, X=X, sizes=X.chunks[0], row_arrays=row_arrays)

    def without_labels(self) -> Self:
        return replace(self, row_arrays=_without_labels(self.row_arrays), labels=Labels.none())

    def without_columns(self) -> Self:
        """The same part with an `X` of no columns, for a pass that reads only the labels."""
        return replace(self, X=arrays.from_reader(_NoColumns(self.n_rows), sizes=self.sizes))

    def with_labels_read(self) -> Self:
        """For a lazy part: the same part with its labels in memory, found without reading `X`.

        It is unchanged if there are too many labels, or if `y` comes from the same chunks as `X`.
        """
        label_arrays = [self.row_arrays[key] for key in _LABEL_ARRAYS if key in self.row_arrays]
        if not label_arrays or any(arrays.share_tasks(self.X, array) for array in label_arrays):
            return self
        steps = LabelPass(_MOST_HELD_LABELS)
        tasks = self.without_columns().merged_tasks(steps.block, steps.merge, offset=0)
        n_probed = math.floor(_PROBED_SHARE * len(tasks))
        labels: Labels | None = Labels.none()
        if n_probed:
            with reporting(None):
                labels = tree_reduce(tasks[:n_probed], steps.merge, "Finding labels")
        if labels is not None:
            rest = tree_reduce(tasks[n_probed:], steps.merge, "Finding labels")
            labels = steps.merge([labels, rest])
        return self if labels is None else replace(self.without_labels(), labels=labels)

    @cached_property
    def _stored_chunks(self) -> da.Array:
        return arrays.in_stored_chunks(self.given)

    @property
    def chunk_sizes(self) -> Array:
        """For a lazy part: the rows in each stored chunk, or else in each that the user gave."""
        return np.array(self._stored_chunks.chunks[0])

    def only(self, numbers: Array) -> Self:
        """The part restricted to these ascending chunk numbers, with its rows renumbered.

        There must be no `row_arrays`, and no label in any other chunk.
        """
        assert not self.row_arrays
        sizes = self.chunk_sizes
        old_starts = (np.cumsum(sizes) - sizes)[numbers]
        starts = np.append(0, np.cumsum(sizes[numbers]))
        label_chunks = np.searchsorted(old_starts, self.labels.positions, "right") - 1
        positions = self.labels.positions + (starts[:-1] - old_starts)[label_chunks]
        X = self._stored_chunks.blocks[numbers.tolist()]
        cut = replace(
            self,
            given=X,
            labels=replace(self.labels, positions=positions),
            origins=Origins(starts, firsts=self.origins.of_rows(old_starts)),
        )
        return cut._in_chunks_of(arrays.coalesced(X))

    def calls(self, step: Step, offset: int) -> list[Callable[[], Any]]:
        """For a part in memory: a function for each block, which runs `step` on it.

        `offset` is the global number of the part's first row.
        """
        read = partial(self._job(step, offset).read, self.X, self.row_arrays)
        return [partial(read, number) for number in range(len(self.sizes))]

    def merged_tasks(
        self,
        step: Step,
        merge: Merge,
        offset: int,
        *,
        skipped: Container[int] = (),
        most_blocks: int | None = None,
    ) -> list[Delayed]:
        """Tasks that run `step` on the blocks that are not `skipped`, in order.

        Where stored arrays are read as they are, a task may take a run of up to `most_blocks`
        blocks. It then reads them in turn, and gives the `merge` of their results.
        """
        numbers = [at for at in range(len(self.sizes)) if at not in skipped]
        X = arrays.reader_of(self.X)
        readers = {key: arrays.reader_of(array) for key, array in self.row_arrays.items()}
        if not (X and all(readers.values())):
            tasks = self.tasks(step, offset)
            return [tasks[at] for at in numbers]
        job = self._job(step, offset)
        runs = runs_of(numbers, job.starts, [X, *filter(None, readers.values())], most_blocks)
        read = partial(job.read, X, readers)
        return delayed_calls(partial(_run_in_turn, read, merge, runs), len(runs))

    def tasks(self, step: Step, offset: int) -> list[Delayed]:
        """A task for each block, which runs `step` on it. dask fuses it with the block's read."""
        if not self.lazy:
            # With dask's `delayed_pure` set, calls of one name would otherwise share a key.
            calls = self.calls(step, offset)
            return [dask.delayed(call, name="block", pure=False)() for call in calls]
        is_1d = {key: array.ndim == 1 for key, array in self.row_arrays.items()}
        matrices = [
            arrays.as_one_column(array) if is_1d[key] else array
            for key, array in self.row_arrays.items()
        ]
        results = da.map_blocks(
            _run_lazy,
            constant(self._job(step, offset)),
            self.X,
            *matrices,
            is_1d=is_1d,
            chunks=(1, 1),
            meta=np.empty((0, 0), object),
        )
        return list(results.to_delayed().flat)

    def _job(self, step: Step, offset: int) -> "_Job":
        bare = replace(self, X=None, given=None, row_arrays={})
        return _Job(step, bare, offset, starts=tuple(accumulate(self.sizes, initial=0)))


@dataclass(frozen=True)
class _Job:
    """All that a part's tasks need besides their chunks, so its `part` has no `X` or `row_arrays`.

    Block i has the part's rows from `starts[i]` up to `starts[i + 1]`.
    """

    step: Step
    part: Part
    offset: int
    starts: tuple[int, ...]

    def read(self, X: Any, row_arrays: dict[str, Any], number: int) -> Any:
        """`run` block `number` of arrays in memory, or of readers."""
        span = slice(self.starts[number], self.starts[number + 1])
        return self.run(number, X[span], {key: array[span] for key, array in row_arrays.items()})

    def run(self, number: int, X: Matrix, row_arrays: dict[str, Array]) -> Any:
        """Make block `number` from its chunks, and run the step on it."""
        part, start = self.part, self.starts[number]
        X = compressed(as_matrix(X), part.extremes)
        self._check_sizes(number, {part.name: X, **row_arrays})
        if part.label_format and "y" in row_arrays:
            labels = part.label_format.read(row_arrays["y"], row_arrays.get("sample_weight"), start)
        else:
            labels = part.labels.between(start, start + X.shape[0])
        if part.label_limits is not None and len(labels):
            labels = replace(labels, values=np.clip(labels.values, *part.label_limits))
        block = Block(
            first=self.offset + start,
            X=part.warp(X, X.dtype) if part.warp else X,
            labels=labels,
            n_missing=self._count_missing(X, start),
            **_without_labels(row_arrays),
        )
        with one_blas_thread():
            return self.step(block)

    def _count_missing(self, X: Matrix, start: int) -> int:
        """`count_missing` for the block from row `start` on. Its error names the user's row."""
        part = self.part
        if len(part.origins.firsts) == 1:
            return count_missing(X, part.name, int(part.origins.firsts[0]) + start, part.names)
        pieces = part.origins.pieces(start, start + X.shape[0])
        return sum(count_missing(X[span], part.name, first, part.names) for span, first in pieces)

    def _check_sizes(self, number: int, chunks: dict[str, Matrix]) -> None:
        """Refuse chunks that differ from their declared sizes.

        dask trusts those sizes, and wrong ones would pair rows with the labels of other rows.
        """
        start, stop = self.starts[number : number + 2]
        for name, chunk in chunks.items():
            if chunk.shape[0] != stop - start:
                first = self.part.origins.of_rows(start)
                raise UserError(
                    f"The chunks of {_argument_name(name)} from row {first} on hold "
                    f"{chunk.shape[0]} rows, but declare {stop - start}. Correct the sizes with "
                    ".compute_chunk_sizes()."
                )


class _NoColumns(Reader):
    def __init__(self, n_rows: int) -> None:
        self.shape, self.dtype = (n_rows, 0), np.dtype(np.float32)

    def _rows(self, start: int, stop: int) -> Matrix:
        return np.empty((stop - start, 0), self.dtype)


def _run_in_turn(read: Callable[[int], Any], merge: Merge, runs: list[list[int]], at: int) -> Any:
    first, *others = runs[at]
    result = read(first)
    for number in others:
        result = merge([result, read(number)])
    return result


def _run_lazy(
    job: Sealed[_Job], X: Matrix, *chunks: Array, is_1d: dict[str, bool], block_id: Any = None
) -> Any:
    """The task for one block of a lazy part. `chunks` are those of the arrays named in `is_1d`."""
    row_arrays = {
        key: chunk[:, 0] if is_1d[key] else chunk for key, chunk in zip(is_1d, chunks, strict=True)
    }
    return job.value.run(block_id[0], X, row_arrays)


def _prepare_row_arrays(row_arrays: dict[str, Any], lazy_X: da.Array | None) -> dict[str, Any]:
    """The arrays that are not None. Lazy ones become dask arrays, or without `lazy_X` are read."""
    given = {
        key: arrays.as_dask(array, lazy_X) if arrays.is_lazy(array) else array
        for key, array in row_arrays.items()
        if array is not None
    }
    if lazy_X is None and any(map(arrays.is_lazy, given.values())):
        given = computed(given)
    return given


def check_lengths(name: str, n_rows: int, row_arrays: dict[str, Any]) -> None:
    """Refuse `row_arrays` that lack an entry for each of the rows of the matrix `name`."""
    for key, array in row_arrays.items():
        if array.shape[0] != n_rows:
            argument = _argument_name(key)
            raise UserError(
                f"{name} and {argument} differ in length: {name} has {n_rows} rows and {argument} "
                f"has {array.shape[0]}. Give {argument} one entry for each row."
            )


def _without_labels(row_arrays: dict[str, Any]) -> dict[str, Any]:
    return {key: array for key, array in row_arrays.items() if key not in _LABEL_ARRAYS}


def _argument_name(key: str) -> str:
    """The user's name for an array. CCA takes its second view as `y`."""
    return "y" if key == "second_view" else key
