"""Checking the form of inputs without reading lazy ones. Values are checked block by block."""

import warnings
from typing import Any

import numpy as np
import pandas as pd
from sklearn.exceptions import DataConversionWarning
from sklearn.utils.validation import validate_data

from dxnv.engine.arrays import as_dask, as_objects, empty_like, is_lazy, is_sparse
from dxnv.engine.graphs import Graphs


def checked_rows(estimator: Any, X: Any, *, reset: bool, name: str = "X") -> Any:
    """`X` as the engine takes it. Its columns are recorded if `reset`, else compared."""
    if isinstance(X, Graphs):
        raise ValueError(
            f"{name} holds graphs, but {type(estimator).__name__} takes rows of numbers. A model "
            "for graphs starts with WeisfeilerLehman(n_features=2**24)."
        )
    lazy = is_lazy(X)
    form = empty_like(X) if lazy else X
    if isinstance(form, pd.DataFrame):
        _refuse_other_columns(form, name, lazy=lazy)
    elif lazy and (X.ndim != 2 or form.dtype.kind not in "biuf" or not X.shape[1] > 0):
        raise ValueError(
            f"{name} must be rows x columns of real numbers, but has {X.ndim} dimensions, of "
            f"type {form.dtype}. Reshape a single column with {name}[:, None]."
        )
    elif np.ma.isMaskedArray(X):
        form = np.ma.filled(X.astype(np.result_type(X.dtype, np.float32)), np.nan)
    try:
        form = validate_data(
            estimator,
            form,
            reset=reset,
            skip_check_array=lazy,
            accept_sparse="csr",
            ensure_all_finite=False,
            ensure_min_samples=int(name == "X"),
        )
    except ValueError as error:
        if name == "X":
            raise
        raise ValueError(f"{name} does not fit X: {error}") from error
    if not lazy:
        return form.astype(np.float64) if form.dtype.kind == "O" else form
    return as_dask(X)


def _refuse_other_columns(frame: pd.DataFrame, name: str, *, lazy: bool) -> None:
    for column, dtype in frame.dtypes.items():
        if dtype.kind in "biuf":
            continue
        held = pd.api.types.infer_dtype(frame[column]) if dtype == "object" and not lazy else ""
        if held not in ("floating", "integer", "mixed-integer-float", "boolean", "decimal"):
            raise ValueError(
                f"Column {column!r} of {name} holds {dtype}, not numbers. Encode it or drop it."
            )


def checked_column(values: Any, name: str, *, most_dimensions: int = 1) -> Any:
    """`y` or weights as a NumPy or dask array. Missing entries stay recognisable."""
    if is_sparse(values):
        raise ValueError(f"{name} is sparse. Convert it, or its chunks, with .toarray().")
    if is_lazy(values):
        values = as_dask(values) if values.ndim else values
    elif isinstance(values, pd.Series | pd.DataFrame | pd.api.extensions.ExtensionArray):
        types = values.dtypes if isinstance(values, pd.DataFrame) else [values.dtype]
        plain = all(isinstance(dtype, np.dtype) and dtype.kind != "O" for dtype in types)
        values = values.to_numpy() if plain else as_objects(values)
    elif isinstance(values, list | tuple) and np.asarray(values).dtype.kind == "U":
        # NumPy would turn NaN among text into the text "nan".
        values = np.array(values, dtype=object)
    elif not np.ma.isMaskedArray(values):
        values = np.asarray(values)
    if name == "y" and most_dimensions == 1 and values.shape[1:] == (1,):
        warnings.warn(
            "A column-vector y was passed when a 1d array was expected. Pass y.ravel().",
            DataConversionWarning,
            stacklevel=4,
        )
        values = values[:, 0]
    if not 1 <= values.ndim <= most_dimensions or 0 in values.shape[1:]:
        expected = "a 1d array" + " or rows x targets" * (most_dimensions > 1)
        raise ValueError(f"{name} should be {expected}, but has shape {values.shape}.")
    return values
