"""pandas frames as tables, so that they are encoded exactly as files are."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from dxnv.formats.columns.feature_encoding import BOOLEAN, NUMBER, Column, Encoding
from dxnv.formats.columns.table_encoder import TableEncoder
from dxnv.formats.read_options import ReadOptions
from dxnv.formats.tables.table import Batch
from dxnv.numerics.matrices import Array


def is_numeric(dtype: Any) -> bool:
    """Whether a NumPy or pandas dtype holds numbers or booleans."""
    return bool(dtype.kind in "biuf")


def _to_arrow(series: pd.Series) -> pa.Array:
    try:
        array = pa.array(series, from_pandas=True)
    except (pa.ArrowInvalid, pa.ArrowTypeError):  # Text and numbers are mixed.
        texts = series.astype(str).where(series.notna(), None)
        array = pa.array(texts, pa.string(), from_pandas=True)
    return array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array


class ValueCounts(NamedTuple):
    """Each column's distinct values, and how often each occurs, by the column's position."""

    values: dict[int, pa.Array]
    counts: dict[int, Array]


def distinct_values(frame: pd.DataFrame) -> ValueCounts:
    """A summary of a frame that is enough to learn its encoding from.

    A numeric column's dtype says all that is needed, so one placeholder stands for its values.
    """
    values = {}
    counts = {}
    for at, dtype in enumerate(frame.dtypes):
        if is_numeric(dtype):
            values[at] = pa.array([True if dtype.kind == "b" else 0.0])
            counts[at] = np.ones(1, int)
            continue
        array = _to_arrow(frame.iloc[:, at])
        if pa.types.is_nested(array.type) or pa.types.is_null(array.type):
            values[at] = array
            counts[at] = np.ones(len(array), int)
        else:
            tally = pc.value_counts(array)
            values[at] = tally.field("values")
            counts[at] = tally.field("counts").to_numpy()
    return ValueCounts(values, counts)


@dataclass
class _FrameTable:
    """A `Table` of batches that were made from a frame, each with all its columns."""

    location: str
    names: list[str]
    source: Iterable[Batch]
    has_header: bool = True
    decimal: str | None = None
    may_group_by_points: bool = False

    def batches(self, wanted: Sequence[int], numeric: set[int]) -> Iterator[Batch]:
        return iter(self.source)


def _column_names(frame: pd.DataFrame) -> list[str]:
    return [str(name) for name in frame.columns]


def learn_encoding(form: pd.DataFrame, summaries: Iterable[ValueCounts], name: str) -> Encoding:
    """The encoding of a frame, from the `distinct_values` of each of its partitions.

    `form` is any frame with its columns, perhaps empty. `name` is how messages call it.
    """

    def batches() -> Iterator[Batch]:
        for values, counts in summaries:
            yield Batch(values, n_rows=1, place=lambda _: f"a row of {name}", counts=counts)

    table = _FrameTable(name, _column_names(form), batches())
    encoder = TableEncoder(table, ReadOptions())
    for _ in encoder.read(table):
        pass
    encoder.conclude()
    return encoder.schema().encoding


@dataclass(frozen=True)
class FrameEncoder:
    """Turns a frame, or each of its partitions, into features by a known encoding.

    `positions` are those of the encoding's columns in the frame. It `is_plain` if they are all
    numbers or booleans already, and so need no parsing. `name` is how messages call the frame.
    """

    encoding: Encoding
    positions: list[int]
    dtype: np.dtype[Any]
    is_plain: bool
    name: str

    @classmethod
    def of(cls, form: pd.DataFrame, encoding: Encoding, name: str) -> "FrameEncoder":
        """The encoder for frames that have the columns and dtypes of `form`."""
        table = _FrameTable(name, _column_names(form), source=())
        positions = list(TableEncoder(table, ReadOptions(), encoding).roles.features.values())
        dtypes = list(form.dtypes.iloc[positions])
        is_plain = all(
            _is_own_feature(column, dtype)
            for column, dtype in zip(encoding.columns, dtypes, strict=True)
        )
        if is_plain and all(isinstance(dtype, np.dtype) for dtype in dtypes):
            dtype = np.result_type(np.float32, *set(dtypes))
        else:
            dtype = np.dtype(np.float64)
        return cls(encoding, positions, dtype=dtype, is_plain=is_plain, name=name)

    def __call__(self, frame: pd.DataFrame) -> Array:
        """The features of `frame`, as (n_rows, encoding.n_features)."""
        frame = frame.iloc[:, self.positions]
        if self.is_plain:
            return np.asarray(frame.to_numpy(self.dtype, na_value=np.nan))
        if not len(frame):
            return np.empty((0, self.encoding.n_features), self.dtype)

        def place(row: int) -> str:
            return f"the row of {self.name} with index {frame.index[row]}"

        columns = {at: _to_arrow(frame.iloc[:, at]) for at in range(frame.shape[1])}
        table = _FrameTable(self.name, self.encoding.names, [Batch(columns, len(frame), place)])
        (parsed,) = TableEncoder(table, ReadOptions(), self.encoding).read(table)
        return next(parsed.matrices(self.encoding, self.dtype, len(frame)))


def _is_own_feature(column: Column, dtype: Any) -> bool:
    """Whether values of this NumPy or pandas dtype are the column's feature as they stand."""
    if column.kind == NUMBER:
        return is_numeric(dtype)
    return column.kind == BOOLEAN and dtype.kind == "b"
