"""One matrix of rows, in memory or lazy, as a list of tasks."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import accumulate
from typing import Any, Self

import dask
import dask.array as da
import numpy as np

from dxnv.engine import arrays
from dxnv.engine.blas import one_blas_thread
from dxnv.engine.execution import constant
from dxnv.engine.labels import LabelFormat
from dxnv.numerics.blocks import Block, Labels, count_missing
from dxnv.numerics.matrices import as_matrix

Step = Callable[[Block], Any]

_LABEL_COLUMNS = ("y", "sample_weight")


def _without_labels(columns: dict[str, Any]) -> dict[str, Any]:
    return {key: column for key, column in columns.items() if key not in _LABEL_COLUMNS}


def _argument_name(key: str) -> str:
    """The user's name for a column. CCA takes its second view as `y`."""
    return "y" if key == "second_view" else key


@dataclass(frozen=True)
class _Job:
    """All that a task needs besides its chunks. `labels` are those given in memory."""

    step: Step
    name: str
    offset: int
    starts: tuple[int, ...]
    labels: Labels
    label_format: LabelFormat | None

    def run(self, number: int, X: Any, columns: dict[str, Any]) -> Any:
        start, X = self.starts[number], as_matrix(X)
        self._check_sizes(number, {self.name: X, **columns})
        if self.label_format and "y" in columns:
            labels = self.label_format.read(columns["y"], columns.get("sample_weight"), start)
        else:
            labels = self.labels.between(start, start + X.shape[0])
        n_missing = count_missing(X, self.name, start)
        block = Block(self.offset + start, X, labels, n_missing, **_without_labels(columns))
        with one_blas_thread():
            return self.step(block)

    def _check_sizes(self, number: int, chunks: dict[str, Any]) -> None:
        """dask trusts declared sizes, and wrong ones would pair rows with others' labels."""
        start, stop = self.starts[number : number + 2]
        for name, chunk in chunks.items():
            if chunk.shape[0] != stop - start:
                raise ValueError(
                    f"The chunks of {_argument_name(name)} from row {start} on hold "
                    f"{chunk.shape[0]} rows, but declare {stop - start}. Correct the sizes with "
                    ".compute_chunk_sizes()."
                )


def _run_lazy(job: Any, X: Any, *chunks: Any, flat: dict[str, bool], block_id: Any = None) -> Any:
    columns = {
        name: chunk[:, 0] if is_flat else chunk
        for (name, is_flat), chunk in zip(flat.items(), chunks, strict=True)
    }
    return job.value.run(block_id[0], X, columns)


def _as_column(chunk: Any) -> Any:
    return chunk[:, None]


@dataclass(frozen=True)
class Part:
    """`columns` run row for row with `X`, in the same blocks: y, weights and a `Block`'s others."""

    name: str
    X: Any
    sizes: tuple[int, ...]
    columns: dict[str, Any]
    labels: Labels
    label_format: LabelFormat | None

    @classmethod
    def of(
        cls, name: str, X: Any, columns: dict[str, Any], label_format: LabelFormat | None = None
    ) -> "Part":
        lazy = arrays.is_lazy(X)
        X = arrays.as_dask(X) if lazy else X
        columns = {
            key: arrays.as_dask(column, X if lazy else None) if arrays.is_lazy(column) else column
            for key, column in columns.items()
            if column is not None
        }
        if not lazy and any(map(arrays.is_lazy, columns.values())):
            (columns,) = dask.compute(columns)
        columns = arrays.with_known_sizes({"X": X, **columns})
        X = columns.pop("X")
        for key, column in columns.items():
            if column.shape[0] != X.shape[0]:
                key = _argument_name(key)
                raise ValueError(
                    f"{name} and {key} differ in length: {name} has {X.shape[0]} rows and {key} "
                    f"has {column.shape[0]}. Give {key} one entry for each row."
                )
        labels = Labels.none()
        given = [columns[key] for key in _LABEL_COLUMNS if key in columns]
        # Of labels in memory only the labelled rows travel, and those are usually few.
        if label_format and "y" in columns and not any(map(arrays.is_lazy, given)):
            labels = label_format.read(columns.pop("y"), columns.pop("sample_weight", None))
        part = cls(name, X, (), columns, labels, label_format)
        if lazy:
            return part._with_blocks(arrays.coalesced(X))
        return part.in_blocks_of(arrays.block_rows(X.shape[0], arrays.row_bytes(X)))

    @cached_property
    def lazy(self) -> bool:
        return isinstance(self.X, da.Array)

    def _with_blocks(self, X: da.Array) -> Self:
        columns = {
            key: da.asanyarray(column).rechunk((X.chunks[0], *column.shape[1:]))
            if arrays.is_lazy(column)
            else da.from_array(column, (X.chunks[0], *column.shape[1:]), name=False)
            for key, column in self.columns.items()
        }
        return replace(self, X=X, sizes=X.chunks[0], columns=columns)

    def in_blocks_of(self, size: int) -> Self:
        if self.lazy:
            return self._with_blocks(self.X.rechunk({0: size}))
        whole, rest = divmod(self.X.shape[0], size)
        return replace(self, sizes=(size,) * whole + (rest,) * (rest > 0 or not whole))

    def without_labels(self) -> Self:
        return replace(self, columns=_without_labels(self.columns), labels=Labels.none())

    def _job(self, step: Step, offset: int) -> _Job:
        starts = tuple(accumulate(self.sizes, initial=0))
        return _Job(step, self.name, offset, starts, self.labels, self.label_format)

    def calls(self, step: Step, offset: int) -> list[Callable[[], Any]]:
        """For rows in memory: a function for each block."""
        job = self._job(step, offset)

        def run(number: int) -> Any:
            span = slice(*job.starts[number : number + 2])
            columns = {key: column[span] for key, column in self.columns.items()}
            return job.run(number, self.X[span], columns)

        return [partial(run, number) for number in range(len(self.sizes))]

    def tasks(self, step: Step, offset: int) -> list[Any]:
        """A delayed result for each block. dask fuses each with the read of its chunks."""
        if not self.lazy:
            # With dask's `delayed_pure` set, calls of one name would otherwise share a key.
            calls = self.calls(step, offset)
            return [dask.delayed(call, name="block", pure=False)() for call in calls]
        flat = {key: column.ndim == 1 for key, column in self.columns.items()}
        columns = [
            column.map_blocks(_as_column, new_axis=1, meta=np.empty((0, 0), column.dtype))
            if flat[key]
            else column
            for key, column in self.columns.items()
        ]
        job = constant(self._job(step, offset))
        results = da.map_blocks(
            _run_lazy,
            job,
            self.X,
            *columns,
            flat=flat,
            chunks=(1, 1),
            meta=np.empty((0, 0), object),
        )
        return list(results.to_delayed().flat)
