"""Reducing Arrow's types to the four that dxnv parses: numbers, times, booleans and text."""

import pandas as pd
import pyarrow as pa

from dxnv.formats.columns.dates import days_of
from dxnv.formats.columns.feature_encoding import CATEGORY, DATE, NUMBER
from dxnv.formats.columns.numbers import as_floats
from dxnv.numerics.matrices import Array


def plain(array: pa.Array) -> pa.Array:
    """`array` without extension or binary types.

    A period becomes its start. Intervals, UUIDs and bytes become text. Any other extension type
    becomes its storage type.
    """
    if pa.types.is_dictionary(array.type):
        return pa.DictionaryArray.from_arrays(array.indices, plain(array.dictionary))
    if isinstance(array.type, pa.BaseExtensionType):
        values = array.to_pandas()
        if isinstance(values.dtype, pd.PeriodDtype):
            return pa.array(values.dt.to_timestamp())
        if isinstance(values.dtype, pd.IntervalDtype):
            return as_text(values)
        return as_text(pd.Series(array.to_pylist())) if array.type == pa.uuid() else array.storage
    if "binary" in str(array.type).partition("<")[0]:
        try:
            return array.cast(pa.binary()).cast(pa.string())  # Impala does not mark its text.
        except pa.ArrowInvalid:
            return pa.array([value and value.hex() for value in array.to_pylist()], pa.string())
    return array.cast(pa.string()) if pa.types.is_string_view(array.type) else array


def as_text(values: pd.Series) -> pa.Array:
    """Any Python objects as Arrow text."""
    return pa.array(
        values.astype(object).map(str).where(values.notna(), None), pa.string(), from_pandas=True
    )


def is_list(arrow_type: pa.DataType) -> bool:
    arrow_type = getattr(arrow_type, "storage_type", arrow_type)
    tests = pa.types.is_list, pa.types.is_large_list, pa.types.is_fixed_size_list
    return any(test(arrow_type) for test in tests)


def kind_of(arrow_type: pa.DataType) -> str | None:
    """NUMBER, DATE or CATEGORY for an Arrow type, or None if it is unsupported.

    Text gives CATEGORY, though `infer_kind` may later find numbers or dates in it.
    """
    types = pa.types
    if types.is_dictionary(arrow_type):
        return kind_of(arrow_type.value_type) and CATEGORY
    if types.is_timestamp(arrow_type) or types.is_date(arrow_type):
        return DATE
    numbers = (types.is_integer, types.is_floating, types.is_decimal, types.is_temporal)
    if any(test(arrow_type) for test in numbers):
        return NUMBER
    texts = (types.is_string, types.is_large_string, types.is_boolean, types.is_null)
    return CATEGORY if any(test(arrow_type) for test in texts) else None


def numbers_of(array: pa.Array) -> Array:
    """An Arrow array of the kind NUMBER as floats. A duration or a time of day counts in days."""
    if pa.types.is_time(array.type):
        ticks = array.cast(pa.int32() if array.type.bit_width == 32 else pa.int64())
    elif pa.types.is_duration(array.type):
        ticks = array
    else:
        return as_floats(array)
    return days_of(ticks.cast(pa.int64()).cast(pa.timestamp(array.type.unit)))
