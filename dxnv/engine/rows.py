"""`Rows`, a data set as blocks of rows, and the passes that estimators run over it.

A pass is a map-reduce that reads every row once. The estimator supplies a `Pass`: `block` computes
a result from one block, and `merge` combines results. `Rows.reduce` runs it in the same way for
arrays in memory, zarr arrays and dask collections, and knows nothing of kernels::

    class CountLabels:
        def block(self, block):
            return len(block.labels)

        def merge(self, parts):
            return sum(parts)

    rows = Rows.of(X, y, LabelFormat(classes=False))
    n_labels = rows.reduce(CountLabels(), "Counting labels")

`parts.py` turns each matrix into one task per block, and `execution.py` runs the tasks.
`chunk_sample.py` gives a smaller `Rows`, for a pass that need not read everything.
"""

import math
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Protocol, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from dxnv._messages import UserError
from dxnv.engine import arrays, execution
from dxnv.engine.clusters.cluster import ready_client
from dxnv.engine.labels import LabelCountPass, LabelFormat
from dxnv.engine.memory import (
    BlockSizes,
    DataShape,
    MemoryEstimate,
    check_job,
    local_threads,
    release_free_memory,
)
from dxnv.engine.parts import Part, Step
from dxnv.engine.streaming import stream
from dxnv.numerics.blocks import Block, ColumnNames
from dxnv.numerics.kernels.warping import Warp
from dxnv.numerics.matrices import float_type
from dxnv.numerics.survey.sampling import Survey

Result = TypeVar("Result")

_UNLABELLED = "X_unlabeled"
_MOST_FLOAT64_ROWS = 100_000
"""Up to this many float64 rows stay float64 throughout. More trade precision for speed."""
_FEWEST_ROWS_TO_SPLIT = 4000
"""Fewer rows than this are not worth the overhead of a task for each core."""
_MOST_BLOCKS_PER_CORE_TO_JOIN = 2
"""More blocks than this are not joined into one for each core, which bounds a block's memory."""
_LARGE_SAMPLE_BYTES = 2**22
"""A larger labelled sample is worth a pass that first counts the labels."""


class Pass(Protocol[Result]):
    """A map-reduce over blocks of rows. Both methods must be pure, as dask may repeat a task."""

    def block(self, block: Block) -> Result:
        """The result for one block."""

    def merge(self, parts: Sequence[Result]) -> Result:
        """Combine the results of neighbouring runs of rows, which come in the rows' order."""


def tile_type(n_rows: float, dtype: DTypeLike) -> type[np.floating[Any]]:
    """The float type for kernel tiles: float64 for small float64 data, else float32."""
    small = n_rows <= _MOST_FLOAT64_ROWS  # False for an unknown number, which is NaN.
    return np.float64 if small and float_type(dtype) == np.float64 else np.float32


@dataclass(frozen=True)
class Rows:
    """A data set as blocks of rows, over which passes run.

    It has one or two `parts`: `X` with its labels, and then `X_unlabeled`. Rows are numbered
    through both. A lazy part runs on the active dask client, or on threads if there is none. A
    part in memory always runs on threads, where its data already is.
    """

    parts: tuple[Part, ...]

    @classmethod
    def of(
        cls,
        X: Any,
        y: Any = None,
        label_format: LabelFormat | None = None,
        *,
        sample_weight: Any = None,
        second_view: Any = None,
        numbers: Any = None,
        valid: Any = None,
        X_unlabeled: Any = None,
        valid_unlabeled: Any = None,
        names: ColumnNames = None,
    ) -> "Rows":
        """Cut the arrays, each of which may be in memory or lazy, into blocks.

        `X` is (n_rows, n_features), and `X_unlabeled` has further rows of the same features, with
        any mask `valid_unlabeled`. The other arrays have one entry for each row of `X`.
        `label_format` turns `y` and `sample_weight` into each `Block`'s labels; the rest reach it
        under their own names. Errors call the columns by their `names`.
        """
        row_arrays = {
            "y": y,
            "sample_weight": sample_weight,
            "second_view": second_view,
            "numbers": numbers,
            "valid": valid,
        }
        parts = [Part.of("X", X, row_arrays, label_format, names=names)]
        if X_unlabeled is not None:
            parts.append(Part.of(_UNLABELLED, X_unlabeled, {"valid": valid_unlabeled}, names=names))
            if arrays.is_sparse(parts[0].X) != arrays.is_sparse(parts[1].X):
                raise UserError("X and X_unlabeled must be both dense or both sparse.")
        if parts[0].n_rows == 0:
            raise UserError("X has no rows.")
        return cls(tuple(part for part in parts if part.n_rows > 0))

    def __len__(self) -> int:
        return sum(part.n_rows for part in self.parts)

    @property
    def is_sparse(self) -> bool:
        return arrays.is_sparse(self.parts[0].X)

    @property
    def row_bytes(self) -> int:
        """The estimated size of one row in memory."""
        return max(arrays.row_bytes(part.X) for part in self.parts)

    @property
    def block_rows(self) -> int:
        """The number of rows in the largest block."""
        return max(max(part.sizes) for part in self.parts)

    @property
    def tile_type(self) -> type[np.floating[Any]]:
        """The float type for kernel tiles of these rows."""
        return tile_type(len(self), np.result_type(*(part.X.dtype for part in self.parts)))

    def reduce(
        self, steps: Pass[Result], title: str, result_bytes: int = 0, skipped: Container[int] = ()
    ) -> Result:
        """Run one pass over all rows, and return its merged result.

        `title` labels the progress. Give `result_bytes` if a block's result may be large. Blocks
        whose numbers within their part are `skipped` are not even read.
        """
        results = []
        for part, offset in self._parts_with_offsets():
            if not (part.lazy or skipped) and len(part.sizes) == 1:
                # A single block in memory is spared dask's overhead.
                (only_block,) = part.calls(steps.block, offset)
                results.append(only_block())
            elif tasks := part.merged_tasks(steps.block, steps.merge, offset, skipped=skipped):
                result = execution.tree_reduce(
                    tasks,
                    steps.merge,
                    f"{title}, unlabelled" if part.name == _UNLABELLED else title,
                    in_process=not part.lazy,
                    result_bytes=result_bytes,
                )
                results.append(result)
        release_free_memory(result_bytes)
        return results[0] if len(results) == 1 else steps.merge(results)

    def stream(self, step: Step, title: str, result_bytes: int | None = None) -> Iterator[Any]:
        """Run one pass, and yield each block's result in order, holding only a few at a time.

        Unless `result_bytes` says less, a result is taken to be as large as a block.
        """
        most_blocks = max(arrays.BLOCK_BYTES // (result_bytes or arrays.BLOCK_BYTES), 1)
        listed = partial(execution.listed, step)
        for part, offset in self._parts_with_offsets():
            tasks = part.merged_tasks(listed, execution.chained, offset, most_blocks=most_blocks)
            for results in stream(tasks, title, in_process=not part.lazy):
                yield from results

    @property
    def shape(self) -> DataShape:
        """The shape as far as it is known without reading: lazy labels count as none."""
        part = self.parts[0]
        y = part.row_arrays.get("y", part.labels.values)
        return DataShape(
            n_rows=len(self),
            n_columns=part.X.shape[1],
            row_bytes=self.row_bytes,
            n_labelled=len(part.labels),
            n_classes=2 if part.label_format and part.label_format.classes else 0,
            n_targets=math.prod(y.shape[1:]),
            is_sparse=self.is_sparse,
        )

    def counted_shape(self, *, may_read_X: bool = False) -> DataShape:
        """`shape` with the labels counted. If `y` cannot be read alone, that needs `may_read_X`."""
        part = self.parts[0]
        counting = LabelCountPass(classes=self.shape.n_classes > 0)
        if "y" not in part.row_arrays:
            count = counting.count(part.labels)
        elif not any(arrays.share_tasks(part.X, array) for array in part.row_arrays.values()):
            count = Rows((part.without_columns(),)).reduce(counting, "Finding labels")
        elif may_read_X:
            count = self.without_X_unlabeled().reduce(counting, "Finding labels")
        else:
            return self.shape
        return self.shape.with_labels(count.n_labelled, count.classes)

    def n_labelled_for_sample(self, size: int) -> int:
        """The number of labels, or 0 if a sample of `size` is too small to be worth counting them.

        Given the count, each block returns only its share of the sample. With 0, each returns up to
        `size` rows.
        """
        is_large = min(size, len(self)) * self.row_bytes > _LARGE_SAMPLE_BYTES
        return self.counted_shape().n_labelled if is_large and len(self.parts[0].sizes) > 1 else 0

    def blocks(self, shape: DataShape) -> BlockSizes:
        """The size and number of the blocks, for rows of this `shape`."""
        count = max(len(part.sizes) for part in self.parts)
        return BlockSizes(shape.block_bytes(self.block_rows), count)

    def check_memory(self, estimate: MemoryEstimate, shape: DataShape | None = None) -> None:
        """Refuse a job whose tasks or driver cannot fit. `shape` is what a survey has found."""
        is_lazy = any(part.lazy for part in self.parts)
        check_job(estimate, self.blocks(shape or self.shape), ready_client() if is_lazy else None)

    def with_labels_read(self) -> "Rows":
        """The same rows with their labels in memory, if those are few and can be read alone."""
        return Rows(tuple(part.with_labels_read() if part.lazy else part for part in self.parts))

    def without_labels(self) -> "Rows":
        """The same rows, for a pass that need not read `y`."""
        return Rows(tuple(part.without_labels() for part in self.parts))

    def cleaned(self, survey: Survey) -> "Rows":
        """The same rows, with marks and extreme values treated as in the cleaned `survey`."""
        limits: dict[str, Any] = {"extremes": survey.extremes, "label_limits": survey.label_limits}
        return Rows(tuple(replace(part, **limits) for part in self.parts))

    def warped(self, warp: Warp) -> "Rows":
        """The same rows, with `warp` applied to every block."""
        return Rows(tuple(replace(part, warp=warp) for part in self.parts))

    def without_X_unlabeled(self) -> "Rows":
        """All rows of `X`, labelled or not, for a pass that has no use for `X_unlabeled`."""
        return Rows(self.parts[:1])

    def in_equal_blocks(self, output_row_bytes: int) -> "Rows":
        """The same rows in blocks of one size, so that each block fills one chunk of an output.

        The last block may be shorter. Blocks shrink if their output would exceed `BLOCK_BYTES`.
        """
        most_rows = max(arrays.BLOCK_BYTES // output_row_bytes, 1)
        size = min(self.block_rows, most_rows)
        return Rows(tuple(part.in_blocks_of(size) for part in self.parts))

    def one_block_per_core(self) -> "Rows":
        """The same rows, with each part in memory cut into one block for each core.

        This suits a pass whose blocks are costly and whose results are large. Parts that are
        lazy, very small or very large keep their blocks.
        """
        n_cores = local_threads()
        parts = []
        for part in self.parts:
            too_small = part.n_rows < _FEWEST_ROWS_TO_SPLIT
            too_large = len(part.sizes) > _MOST_BLOCKS_PER_CORE_TO_JOIN * n_cores
            if part.lazy or too_small or too_large:
                parts.append(part)
            else:
                parts.append(part.in_blocks_of(math.ceil(part.n_rows / n_cores)))
        return Rows(tuple(parts))

    def _parts_with_offsets(self) -> Iterator[tuple[Part, int]]:
        """Each part, with the global number of its first row."""
        offset = 0
        for part in self.parts:
            yield part, offset
            offset += part.n_rows
