"""The short way from a frame of a few rows, or a dict, to its features: cell by cell, in Python.

It takes only plain values under their exact names. Anything else is left to `FrameEncoder`, which
has all the rules and the messages, but takes milliseconds to set up.
"""

import math
from typing import Any

import numpy as np
import pandas as pd

from dxnv.formats.columns.feature_encoding import BOOLEAN, CATEGORY, NUMBER, Column, Encoding
from dxnv.numerics.matrices import Array

_MOST_ROWS = 16
"""With more rows, `FrameEncoder` is about as quick."""
_SECONDS_PER_DAY = 86_400


def features_of_few(X: Any, encoding: Encoding) -> Array | None:
    """The features of `X`, (n_rows, encoding.n_features); or None if it must go the long way."""
    dtype: Any = np.float64
    if type(X) is dict and any(np.isscalar(value) for value in X.values()):
        names, rows = list(X), [list(X.values())]
    elif type(X) is pd.DataFrame and 0 < len(X) <= _MOST_ROWS and X.columns.is_unique:
        values = X.to_numpy()
        if values.dtype.kind not in "biufO":
            return None
        names, rows = X.columns.tolist(), values.tolist()
        dtype = np.float32 if values.dtype == np.float32 else dtype
    else:
        return None
    try:
        records = [_cells(names, row) for row in rows]
        codes = [[_code(cells[one.name], one) for cells in records] for one in encoding.columns]
    except (KeyError, OverflowError):
        return None
    by_column = np.array(codes, float)
    if encoding.are_numbers:
        return np.ascontiguousarray(by_column.T, dtype)
    return encoding.expand(list(by_column), np.float64)


def _cells(names: list[Any], row: list[Any]) -> dict[Any, Any]:
    """A row's values by name, with one for each item of a list."""
    cells: dict[Any, Any] = {}
    for name, value in zip(names, row, strict=True):
        if isinstance(value, list | np.ndarray) and np.ndim(value) == 1:
            cells |= {f"{name}[{at}]": item for at, item in enumerate(np.asarray(value).tolist())}
        else:
            cells[name] = value
    return cells


def _code(value: Any, column: Column) -> float:
    """A value's code in its `column`. Raises `KeyError` unless that is plain."""
    kind = column.kind
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return math.nan
    if kind == NUMBER and isinstance(value, int | float) and math.isfinite(value):
        return value
    if kind == BOOLEAN and isinstance(value, bool):
        return value
    if kind == CATEGORY and type(value) in (str, int):
        return column.exact_codes[str(value)]
    if kind not in (NUMBER, BOOLEAN, CATEGORY) and isinstance(value, pd.Timestamp):
        return float(value.timestamp()) / _SECONDS_PER_DAY
    raise KeyError(value)
