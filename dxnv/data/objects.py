"""Python objects as sources: a frame is read as a Parquet file is, and an array as an `.npz`."""

import os
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
import pyarrow as pa
from scipy import sparse

from dxnv._messages import UserError
from dxnv.data.graphs import BLOCK_SIZE, Graphs, are_graphs, as_graphs
from dxnv.engine.arrays import as_dask, block_rows, is_dask_frame, is_lazy, row_bytes
from dxnv.engine.streaming import stream
from dxnv.formats.cubes.xarrays import HeldCube, NamedColumns, is_grid, is_xarray
from dxnv.formats.description import Batch, ReferenceSchema, Table, default_names
from dxnv.formats.discovery import File
from dxnv.formats.tables.dataframes import Frame, PartedTable, as_frame
from dxnv.numerics.matrices import Matrix, as_matrix
from dxnv.storage.errors import ChangedError
from dxnv.storage.locations import is_path
from dxnv.storage.readers import ArrayReader, is_zarr_array


@dataclass(frozen=True, eq=False)
class Held:
    """A frame, an array, a two-dimensional `DataArray` or `Graphs`, which messages call `location`.

    `checksums` are those of an array's blocks, when they were first read.
    """

    value: Any
    location: str
    checksums: dict[int, int] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class HeldFile(File):
    """An object in place of a file. Its `container` is the format whose rules it is read by.

    `shapes` is a `GeoSeries`, for a frame of labels that has one.
    """

    held: Held
    shapes: Any = None
    reference: ReferenceSchema = field(default_factory=ReferenceSchema)

    size = 0  # It needs no cluster to parse it.
    head = b"", []

    @cached_property
    def _value(self) -> Any:
        value = self.held.value
        if not is_xarray(value):
            return value
        columns = NamedColumns.of(value, self.reading, self.reference)
        return columns if columns.names else columns.array.data

    @cached_property
    def container(self) -> str:
        if isinstance(self._value, Graphs):
            return "tudataset"
        return "numpy" if _is_array(self._value) else "parquet"

    def _frames(self) -> Iterator[Frame]:
        value = self._value
        if isinstance(value, NamedColumns):
            parts = parts_of(value.array.data)
            return (as_frame(pd.DataFrame(part, columns=value.names)) for part in parts)
        return map(as_frame, parts_of(value) if is_dask_frame(value) else [value])

    def table(self, expected: Sequence[str] = ()) -> Table:
        if self.container == "parquet":
            table: Table = PartedTable(self._frames, self.location, expected)
        elif self.container == "numpy":
            table = _MatrixTable(replace(self.held, value=self._value))
        else:
            table = _GraphsTable(self._value, self.location)
        if self.shapes is not None:
            table.shapes, table.may_have_totals = self.shapes.to_numpy(), False
            table.crs = self.shapes.crs.to_wkt() if self.shapes.crs else None
        if is_xarray(self.held.value):
            table.options = (*table.options, "feature_dim")
        return table


class _MatrixTable(Table):
    has_header = False
    has_block = True

    def __init__(self, held: Held) -> None:
        self._held, self.location, X = held, held.location, held.value
        if X.ndim != 2 or 0 in X.shape or X.dtype.kind not in "biuf":
            raise UserError(
                f"The rows in {held.location} must be rows x columns of numbers, but have shape "
                f"{X.shape} and type {X.dtype}. For text use a frame, and for a grid xarray."
            )
        self.names = [] if sparse.issparse(X) else default_names(X.shape[1])

    def batches(self, wanted: Sequence[int], numeric: set[int]) -> Iterator[Batch]:
        first_row = 0
        for number, part in enumerate(parts_of(self._held.value)):
            rows: Matrix = as_matrix(part)
            checksum = zlib.crc32(rows.data)
            if self._held.checksums.setdefault(number, checksum) != checksum:
                raise ChangedError(f"The rows in {self.location} have changed. Read them again.")
            columns = {at: pa.array(part[:, at].astype(part.dtype.name)) for at in wanted}
            yield Batch(columns, rows.shape[0], self.place_from(first_row), block=rows)
            first_row += rows.shape[0]


class _GraphsTable(Table):
    has_block = True
    options = ("target", "text", "missing", "not_missing")

    def __init__(self, graphs: Graphs, name: str) -> None:
        self._graphs, self.location = graphs, name
        if (y := graphs[:0].target) is not None:
            self.beside = [f"y[{at}]" for at in range(y.shape[1])] if y.ndim > 1 else ["y"]
            self.declared = {"target": [*self.beside]}

    def batches(self, wanted: Sequence[int], numeric: set[int]) -> Iterator[Batch]:
        for span in self._graphs._blocks(BLOCK_SIZE):
            first_row = span.start - self._graphs._span.start
            y: Any = self._graphs[first_row : first_row + len(span)].target
            columns = {
                at: pa.array(y[:, at] if y.ndim > 1 else y, from_pandas=True) for at in wanted
            }
            block = self._graphs._arrays.span(span.start, span.stop)
            yield Batch(columns, len(span), self.place_from(first_row), block)


def parts_of(X: Any) -> Iterator[Any]:
    """An array's or a dask frame's rows, a block at a time, with only a few blocks in memory."""
    if is_lazy(X):
        tasks = X.to_delayed() if is_dask_frame(X) else [*as_dask(X).to_delayed().flat]
        return stream(tasks, "Reading")
    size = block_rows(X.shape[0], row_bytes(X) if X.ndim == 2 else X.itemsize)
    return (X[start : start + size] for start in range(0, X.shape[0], size))


def _is_array(value: Any) -> bool:
    is_lazy_array = is_lazy(value) and not is_dask_frame(value)
    return isinstance(value, np.ndarray) or sparse.issparse(value) or is_lazy_array


def copied_frame(value: Any) -> Any:
    """Any frame, series or structured array as a frame that later changes cannot reach; or None."""
    if isinstance(value, np.ndarray) and value.dtype.names and value.ndim == 1:
        fields = {name: value[name] for name in value.dtype.names}
        value = pd.DataFrame({key: [*one] if one.ndim > 1 else one for key, one in fields.items()})
    elif hasattr(type(value), "to_frame") and hasattr(value, "name"):
        value = value.to_frame()
    if is_dask_frame(value):
        return value.copy()
    frame = as_frame(value) if hasattr(type(value), "columns") else None
    return None if frame is None else nw.to_native(frame.clone())


def path_or_held(value: Any, role: str = "") -> Any:
    """A path or a list of them as it is, and any object that `read` takes as one to be read.

    `role` is a word that tells it from other objects in messages.
    """
    if is_path(value) or isinstance(value, Held | HeldCube):
        return value
    if isinstance(value, list | tuple) and value and all(map(is_path, value)):
        return list(value)
    if is_zarr_array(value) and os.path.isdir(place := ArrayReader(value).place):
        return place  # This is read in place.
    the = f"the {role}".strip()
    if is_xarray(value):
        name = f"{the} xarray {type(value).__name__}"
        return HeldCube.of(value, name) if is_grid(value) else Held(value.copy(), name)
    if (frame := copied_frame(value)) is not None:
        return Held(frame, f"{the} frame")
    if _is_array(value):
        value = np.asarray(value) if isinstance(value, np.matrix) else value
        return Held(value.tocsr() if sparse.issparse(value) else value, f"{the} array")
    if are_graphs(value):
        return Held(as_graphs(value), f"{the} graphs")
    raise UserError(
        f"dxnv cannot read {the} {type(value).__name__} that it was given. It takes a path, a list "
        "of paths, a data frame, an array, an xarray DataArray or Dataset, or Graphs."
    )
