"""pandas frames as tables, so that they are encoded exactly as files are."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dxnv.formats.columns.feature_encoding import BOOLEAN, NUMBER, Encoding
from dxnv.formats.columns.table_encoder import TableEncoder
from dxnv.formats.read_options import ReadOptions
from dxnv.formats.tables.table import Batch
from dxnv.numerics.matrices import Array


def is_numeric(dtype: Any) -> bool:
    return bool(dtype.kind in "biuf")


def _arrow(series: Any) -> Any:
    try:
        array = pa.array(series, from_pandas=True)
    except (pa.ArrowInvalid, pa.ArrowTypeError):  # Text and numbers are mixed.
        array = pa.array(
            series.astype(str).where(series.notna(), None), pa.string(), from_pandas=True
        )
    return array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array


def distinct_values(frame: Any) -> tuple[dict[int, Any], dict[int, Array]]:
    """All that deciding an encoding takes: each column's values, and how often each occurs."""
    values, counts = {}, {}
    for at, dtype in enumerate(frame.dtypes):
        if is_numeric(dtype):
            values[at], counts[at] = pa.array([True if dtype.kind == "b" else 0.0]), np.ones(1, int)
            continue
        array = _arrow(frame.iloc[:, at])
        is_flat = not (pa.types.is_nested(array.type) or pa.types.is_null(array.type))
        tally = pc.value_counts(array) if is_flat else None
        values[at] = array if tally is None else tally.field("values")
        counts[at] = np.ones(len(array), int) if tally is None else tally.field("counts").to_numpy()
    return values, counts


@dataclass
class _Frames:
    location: str
    names: list[str]
    source: Callable[[Sequence[int]], Iterable[Batch]]
    has_header: bool = True
    decimal: str | None = None
    doubts_points: bool = False

    def batches(self, wanted: Sequence[int], numeric: set[int]) -> Iterator[Batch]:
        return iter(self.source(wanted))


def names_of(frame: Any) -> list[str]:
    return [str(name) for name in frame.columns]


def learn_encoding(form: Any, summaries: Iterable[Any], name: str) -> Encoding:
    """From the `distinct_values` of each part of a frame that has the columns of `form`."""

    def batches(_: Sequence[int]) -> Iterator[Batch]:
        for values, counts in summaries:
            yield Batch(values, 1, lambda _: f"a row of {name}", counts)

    table = _Frames(name, names_of(form), batches)
    encoder = TableEncoder(table, ReadOptions())
    for _ in encoder.read(table):
        pass
    encoder.conclude()
    return encoder.layout().encoding


@dataclass(frozen=True)
class FrameEncoder:
    """Makes a frame's features. `positions` are those of the encoding's columns in it."""

    encoding: Encoding
    positions: list[int]
    dtype: Any
    is_plain: bool
    name: str

    @classmethod
    def of(cls, form: Any, encoding: Encoding, name: str) -> "FrameEncoder":
        table = _Frames(name, names_of(form), lambda _: ())
        positions = list(TableEncoder(table, ReadOptions(), encoding).roles.features.values())
        types = list(form.dtypes.iloc[positions])
        is_plain = all(
            is_numeric(dtype)
            if column.kind == NUMBER
            else (column.kind, dtype.kind) == (BOOLEAN, "b")
            for column, dtype in zip(encoding.columns, types, strict=True)
        )
        exact = is_plain and all(isinstance(dtype, np.dtype) for dtype in types)
        dtype = np.result_type(np.float32, *set(types)) if exact else np.dtype(np.float64)
        return cls(encoding, positions, dtype, is_plain, name)

    def __call__(self, frame: Any) -> Array:
        frame = frame.iloc[:, self.positions]
        if self.is_plain:
            return np.asarray(frame.to_numpy(self.dtype, na_value=np.nan))
        if not len(frame):
            return np.empty((0, self.encoding.width), self.dtype)

        def place(row: int) -> str:
            return f"the row of {self.name} with index {frame.index[row]}"

        columns = {at: _arrow(frame.iloc[:, at]) for at in range(frame.shape[1])}
        table = _Frames(
            self.name, self.encoding.names, lambda _: [Batch(columns, len(frame), place)]
        )
        (parsed,) = TableEncoder(table, ReadOptions(), self.encoding).read(table)
        return next(parsed.matrices(self.encoding, self.dtype, len(frame)))
