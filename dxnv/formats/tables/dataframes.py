"""Data frames of any library as tables, through narwhals and Arrow."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, Self

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
import pyarrow as pa

from dxnv._messages import UserError
from dxnv.formats.columns.arrow_types import as_text, kind_of
from dxnv.formats.columns.column_summaries import (
    ColumnSummary,
    as_batch,
    summary_of,
    unread_summary,
)
from dxnv.formats.columns.feature_encoding import BOOLEAN, NUMBER, Encoding, find_features
from dxnv.formats.columns.id_columns import is_id_name
from dxnv.formats.columns.table_encoder import TableEncoder
from dxnv.formats.description import Batch, Place, ReferenceSchema, Table, default_name
from dxnv.formats.read_options import ReadOptions
from dxnv.formats.tables.arrow_table import ArrowTable
from dxnv.numerics.matrices import Array

Frame = Any
"""A narwhals `DataFrame`."""

_WITHIN_FLOAT32 = (nw.Float32, nw.Int16, nw.UInt16, nw.Int8, nw.UInt8, nw.Boolean)

_TYPED_ROWS = 1000
"""Enough rows to show the length of a column's lists."""


def as_frame(X: Any) -> Frame | None:
    """`X` as a narwhals frame in memory, or None if it is no data frame."""
    try:
        frame = nw.from_native(X, pass_through=True)
    except nw.exceptions.DuplicateError as error:
        if any(isinstance(name, str) for name in X.columns):
            raise UserError(f"Several columns have one name. Rename them. {error}") from None
        return None  # pandas numbers the columns, and so `concat` repeats them.
    if isinstance(frame, nw.DataFrame | nw.LazyFrame):
        return frame.collect() if isinstance(frame, nw.LazyFrame) else frame
    # Such as Arrow's record batches, and xarray's arrays with named columns.
    return as_frame(X.to_pandas()) if hasattr(X, "to_pandas") and len(X.shape) == 2 else None


def is_numeric(dtype: Any) -> bool:
    """Whether a narwhals dtype holds floats, integers or booleans."""
    return bool(dtype.is_float() or dtype.is_integer() or dtype == nw.Boolean)


def _to_arrow(series: Any) -> pa.Array:
    try:
        array = series.to_arrow()
    except (pa.ArrowException, OverflowError):  # Python objects of several types.
        return as_text(pd.Series(series.to_list()))
    return array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array


class _FrameTable(ArrowTable):
    """A data frame as a `Table`. `name` stands for it in messages."""

    def __init__(self, frame: Frame, name: str, expected: Sequence[str] = ()) -> None:
        self._index: Any = nw.maybe_get_index(frame)
        arrays = [_to_arrow(series) for series in frame.iter_columns()]
        self._rows = pa.record_batch(arrays, [str(column) for column in frame.columns])
        super().__init__(name, self._rows.schema, expected)

    def _read(self, fields: list[int], n_rows: int) -> Iterator[pa.RecordBatch]:
        rows = self._rows.select(fields)
        return (rows.slice(start, n_rows) for start in range(0, len(rows), n_rows))

    def place_from(self, first_row: int) -> Place:
        if self._index is None:
            return super().place_from(first_row)
        return lambda row: f"the row of {self.location} with index {self._index[first_row + row]}"


class PartedTable(ArrowTable):
    """The frames that `parts` yields as one `Table`, which reads as their Parquet file would.

    So a pandas index that has a name is a column, but not a feature.
    """

    may_have_totals = True

    def __init__(
        self, parts: Callable[[], Iterator[Frame]], name: str, expected: Sequence[str]
    ) -> None:
        self._parts = parts
        first = next(filter(len, parts()), None)
        if first is None:
            raise UserError(f"There are no rows in {name}.")
        columns = _columns_and_index(first)
        schema = pa.schema([(str(one.name), _to_arrow(one).type) for one in columns])
        super().__init__(name, schema, expected)
        index = range(len(self.names) - len(columns) + len(first.columns), len(self.names))
        self.left_out = dict.fromkeys(index, "it is the data frame's index")

    def _read(self, fields: list[int], n_rows: int) -> Iterator[pa.RecordBatch]:
        for part in self._parts():
            columns = _columns_and_index(part)
            rows = pa.record_batch({str(at): _to_arrow(columns[at]) for at in fields})
            yield from (rows.slice(start, n_rows) for start in range(0, len(rows), n_rows))


def _columns_and_index(frame: Frame) -> list[Any]:
    """A frame's columns, and then each level of its index that has a name of its own."""
    index: Any = nw.maybe_get_index(frame)
    names = [one for one in getattr(index, "names", ()) if one not in (None, *frame.columns)]
    levels = [index.get_level_values(name).to_series() for name in names]
    return [*frame.iter_columns(), *(nw.from_native(one, series_only=True) for one in levels)]


def item_names(frame: Frame) -> list[str]:
    """A frame's column names, with one for each item of a column of lists."""
    if all(map(is_numeric, frame.schema.dtypes())):
        return [str(column) for column in frame.columns]
    return _FrameTable(frame.head(_TYPED_ROWS), "X").names


def needs_values(frame: Frame) -> bool:
    """Whether a frame's encoding depends on its values, and not only on its columns' types."""
    names = map(str, frame.columns)
    return not all(map(is_numeric, frame.schema.dtypes())) or any(map(is_id_name, names))


class FrameSummary(Table):
    """A frame's distinct values and their counts, which are enough to learn its encoding from.

    A numeric column's encoding depends only on its type, so its values are replaced by a single 1,
    unless it is named like an id.
    """

    def __init__(self, native: Any, name: str) -> None:
        self.location = name
        frame: Frame = as_frame(native)
        dtypes = frame.schema.dtypes()
        if all(map(is_numeric, dtypes)):
            self.names = [str(column) for column in frame.columns]
            values = [pa.array([True if one == nw.Boolean else 0.0]) for one in dtypes]
            ids = {at: _to_arrow(frame[:, at]) for at in _id_positions(self.names) if len(frame)}
            self.summaries = [_summary(dict(enumerate(values)) | ids, self.names)]
        else:
            table = _FrameTable(frame, name)
            self.names = table.names
            batches = table.batches(range(len(self.names)), set())
            self.summaries = [_summary(batch.columns, self.names) for batch in batches]

    def batches(self, wanted: Sequence[int], numeric: set[int]) -> Iterator[Batch]:
        return (as_batch(one, lambda _: f"a row of {self.location}") for one in self.summaries)


def _id_positions(names: Sequence[str]) -> list[int]:
    return [at for at, name in enumerate(names) if is_id_name(name)]


def _summary(arrays: dict[int, pa.Array], names: Sequence[str]) -> dict[int, ColumnSummary]:
    return {
        at: unread_summary(pa.float64(), n_rows=1, n_nulls=0)
        if kind_of(array.type) == NUMBER and not is_id_name(names[at])
        else summary_of(array)
        for at, array in arrays.items()
    }


def learn_encoding(partitions: Iterable[FrameSummary], name: str) -> Encoding:
    """The encoding of the frame `name`, from the summary of each of its partitions."""
    partitions = (partition for partition in partitions if partition.summaries)
    first = next(partitions, None)
    if first is None:
        raise UserError(f"{name} has no rows.")
    encoder = TableEncoder(first, chain([first], partitions), ReadOptions(), ReferenceSchema())
    for _ in encoder.batches():
        pass
    encoder.conclude()
    return encoder.schema().encoding


@dataclass(frozen=True)
class FrameEncoder:
    """Turns a frame, or each of its partitions, into features by a known encoding.

    With `is_plain`, the columns at `positions` are the features already, and need no parsing.
    `name` stands for the frame in messages.
    """

    encoding: Encoding
    positions: list[int]
    dtype: type[np.floating[Any]]
    is_plain: bool
    name: str

    @classmethod
    def of(cls, form: Frame, encoding: Encoding, name: str) -> Self:
        """The encoder for frames that have the columns and dtypes of `form`."""
        names = [str(one) or default_name(at) for at, one in enumerate(form.columns)]
        # The items of a list are all in one column of the frame.
        lists = {f"{one}[" for one in set(names) - set(encoding.names)}
        stems = [(one, one[: one.rfind("[") + 1]) for one in encoding.names]
        wanted = [stem[:-1] if stem in lists else one for one, stem in stems]
        positions = find_features(wanted, names, name)
        dtypes = np.array(form.schema.dtypes(), object)[positions]
        kinds = [BOOLEAN if dtype == nw.Boolean else NUMBER for dtype in dtypes]
        pairs = zip(encoding.columns, kinds, strict=True)
        is_plain = all(map(is_numeric, dtypes)) and all(
            one.kind in (NUMBER, kind) for one, kind in pairs
        )
        is_single = is_plain and all(dtype in _WITHIN_FLOAT32 for dtype in dtypes)
        dtype = np.float32 if is_single else np.float64
        return cls(encoding, positions, dtype, is_plain=is_plain, name=name)

    def __call__(self, native: Any) -> Array:
        """The features of a frame, as (n_rows, encoding.n_features)."""
        frame: Frame = as_frame(native)
        if not len(frame):
            return np.empty((0, self.encoding.n_features), self.dtype)
        if self.is_plain:
            frame = frame[:, self.positions]
            floats = nw.Float32 if self.dtype == np.float32 else nw.Float64
            if any(dtype != floats for dtype in frame.schema.dtypes()):
                frame = frame.select(nw.all().cast(floats))
            if frame.implementation.is_pandas():  # narwhals would leave pd.NA among objects.
                return np.asarray(frame.to_native().to_numpy(self.dtype, na_value=np.nan))
            return np.asarray(frame.to_numpy(), self.dtype)
        table = _FrameTable(frame, self.name, self.encoding.names)
        encoder = TableEncoder(table, [table], ReadOptions(), ReferenceSchema(self.encoding))
        batches = encoder.batches()
        parts = [X for one in batches for X in one.matrices(self.encoding, self.dtype, len(frame))]
        encoder.conclude()
        return np.concatenate(parts)
