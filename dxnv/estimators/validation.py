"""Checking the form of inputs without reading lazy ones. Values are checked block by block."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.exceptions import DataConversionWarning
from sklearn.utils.validation import check_array

from dxnv._messages import warn
from dxnv.engine.arrays import as_dask, as_objects, empty_like, is_lazy, is_sparse
from dxnv.engine.frames import Encoded, encoded_frame, encoding_of, realigned
from dxnv.engine.graphs import Graphs
from dxnv.formats.columns.feature_encoding import Encoding
from dxnv.formats.tables.dataframes import is_numeric


def checked_rows(estimator: Any, X: Any, *, reset: bool, name: str = "X") -> Any:
    """`X` as the engine takes it. Its columns are recorded if `reset`, else matched or counted.

    An array given to a model that has an encoding must hold the encoded features.
    """
    if isinstance(X, Graphs):
        raise ValueError(
            f"{name} holds graphs, but {type(estimator).__name__} takes rows of numbers. A model "
            "for graphs starts with WeisfeilerLehman(n_features=2**24)."
        )
    form = empty_like(X) if is_lazy(X) else X
    is_table = isinstance(form, pd.DataFrame) and (
        _is_named(form) or not all(map(is_numeric, form.dtypes))
    )
    if reset:
        _record_encoding(estimator, X, form if is_table else None)
    encoding = getattr(estimator, "encoding_", None)
    if isinstance(X, Encoded):
        X = realigned(X.X, X.encoding, encoding, X.name) if encoding else X.X
    elif is_table:
        X = encoded_frame(X, encoding or _as_numbers(form), name)
    X = _checked_matrix(estimator, X, name)
    if reset and not encoding:
        estimator.n_features_in_ = X.shape[1]
    if X.shape[1] != (width := encoding.width if encoding else estimator.n_features_in_):
        hint = " Its columns were encoded, so pass a frame with their names." * (
            width != estimator.n_features_in_
        )
        raise ValueError(
            f"{name} has {X.shape[1]} features, but {type(estimator).__name__} is expecting "
            f"{width} features as input.{hint}"
        )
    return X


def _is_named(frame: pd.DataFrame) -> bool:
    return any(isinstance(name, str) for name in frame.columns)


def _record_encoding(estimator: Any, X: Any, frame: pd.DataFrame | None) -> None:
    for name in "encoding_", "feature_names_in_", "reading_":
        vars(estimator).pop(name, None)
    if isinstance(X, Encoded):
        estimator.encoding_, names = X.encoding, X.encoding.names
    elif frame is not None:
        estimator.encoding_ = encoding_of(X, "X")
        names = estimator.encoding_.source
    else:
        return
    estimator.feature_names_in_, estimator.n_features_in_ = np.array(names, object), len(names)


def _as_numbers(frame: pd.DataFrame) -> Encoding:
    """For a model that was fitted to an array, and so knows its columns only by their order."""
    return Encoding.of_numbers([str(column) for column in frame.columns])


def _checked_matrix(estimator: Any, X: Any, name: str) -> Any:
    if is_lazy(X):
        X = as_dask(X) if X.ndim else X
        if X.ndim != 2 or X.dtype.kind not in "biuf" or not X.shape[1] > 0:
            raise ValueError(
                f"{name} must be rows x columns of real numbers, but has {X.ndim} dimensions, of "
                f"type {X.dtype}. Reshape a single column with {name}[:, None]."
            )
        return X
    if np.ma.isMaskedArray(X):
        X = np.ma.filled(X.astype(np.result_type(X.dtype, np.float32)), np.nan)
    options = {"ensure_all_finite": False, "ensure_min_samples": int(name == "X")}
    X = check_array(X, accept_sparse="csr", estimator=estimator, input_name=name, **options)
    return X.astype(np.float64) if X.dtype.kind == "O" else X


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
        warn(
            "A column-vector y was passed when a 1d array was expected. Pass y.ravel().",
            DataConversionWarning,
        )
        values = values[:, 0]
    if not 1 <= values.ndim <= most_dimensions or 0 in values.shape[1:]:
        expected = "a 1d array" + " or rows x targets" * (most_dimensions > 1)
        raise ValueError(f"{name} should be {expected}, but has shape {values.shape}.")
    return values
