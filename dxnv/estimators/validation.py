"""Input validation: the shapes, types and columns of `X`, `y` and sample weights.

Lazy arrays are not read here. Their values are checked block by block, during a pass.
"""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.exceptions import DataConversionWarning
from sklearn.utils.validation import check_array

from dxnv._messages import UserError, matches, warn
from dxnv.data.dataset import Dataset
from dxnv.data.graphs import Graphs
from dxnv.engine.arrays import alongside, as_dask, as_objects, empty_like, is_lazy, is_sparse
from dxnv.engine.empty_rows import has_data
from dxnv.engine.frames import encoded_frame, encoding_of, realigned
from dxnv.formats.columns.feature_encoding import NUMBER, Encoding
from dxnv.formats.columns.missing import Marks
from dxnv.formats.columns.total_rows import MOST_SHEET_ROWS, sums_the_rest
from dxnv.formats.read_options import ReadOptions
from dxnv.formats.tables.dataframes import Frame, as_frame, is_numeric, item_names

_FIRST_ROWS = 100
"""The rows that show whether a series holds vectors. Some may be missing."""


def checked_rows(
    estimator: BaseEstimator, data: Dataset, *, reset: bool, name: str, is_array: bool
) -> Dataset:
    """`data`, with its `X` as a NumPy, CSR or dask matrix of numbers. A data frame is encoded.

    With `reset`, as in `fit`, the columns are recorded on `estimator`. Otherwise they are matched
    to the recorded ones by name, or else counted. `name` is what errors call `X`, and `is_array`
    whether the user gave that and not a `Dataset`.

    An array given to a model that has an encoding must hold the encoded features.
    """
    if isinstance(data.X, Graphs):
        raise UserError(
            f"{name} holds graphs, but this {type(estimator).__name__} takes rows of numbers. "
            "WeisfeilerLehman(n_features=2**24) makes rows of graphs."
        )
    X, valid = _framed_if_vectors(data.X), data.valid
    frame = _frame_of(X)
    needs_encoding = frame is not None and _needs_encoding(frame, estimator, reset=reset)
    if needs_encoding and not is_lazy(X):
        X = frame
    if reset:
        _record_columns(estimator, data, X if needs_encoding else None, is_array=is_array)
    encoding = getattr(estimator, "encoding_", None)
    if data.encoding and encoding and not data.encoding.has_features_of(encoding):
        X = realigned(X, data.encoding, encoding, data.name)
        # A cell may have data only in bands that the model does not use.
        valid = None if valid is None else alongside(valid, X) & has_data(X)
    elif needs_encoding:
        # A model that was fitted to an array knows no names, and takes each column as a number.
        X = encoded_frame(X, encoding or Encoding.of_numbers(item_names(frame)), name)
    X = _checked_matrix(estimator, X, name)
    if reset and not encoding:
        estimator.n_features_in_ = X.shape[1]
    n_expected = encoding.n_features if encoding else estimator.n_features_in_
    if X.shape[1] != n_expected:
        message = (
            f"{name} has {X.shape[1]} features, but {type(estimator).__name__} is expecting "
            f"{n_expected} features as input."
        )
        if n_expected != estimator.n_features_in_:
            message += " Its columns were encoded, so pass a frame with their names."
        raise UserError(message)
    if not (reset or data.origin):
        X = without_marks(X, estimator)
    if X is data.X and encoding is data.encoding:
        return data
    return replace(data, X=X, valid=valid, encoding=encoding)


def without_marks(X: Any, estimator: BaseEstimator) -> Any:
    """Encoded rows, with NaN for the numbers that were declared missing in the fitted data."""
    options = getattr(estimator, "reading_", {})
    if not (options.get("missing") and hasattr(estimator, "encoding_")):
        return X
    marks, spans = Marks.of(ReadOptions().inheriting(options)), estimator.encoding_.spans()
    is_number = np.concatenate([[one.kind == NUMBER] * (at.stop - at.start) for one, at in spans])
    blanked = partial(marks.applied_to, columns=is_number)
    return X.map_blocks(blanked) if is_lazy(X) else blanked(X)


def as_records(X: Any, estimator: BaseEstimator | None) -> Any:
    """Dicts as a frame. For a fitted `estimator`, likewise a series of one row, or SMILES."""
    if hasattr(estimator, "graph_features_"):
        names = [getattr(estimator, "reading_", {}).get("smiles", "smiles")]
        if isinstance(X, list | tuple) and X and all(isinstance(one, str) for one in X):
            X = {names[0]: X}
    else:
        names = getattr(getattr(estimator, "encoding_", None), "names", [])
    if isinstance(X, pd.Series) and names and X.index.inferred_type == "string":
        stems = {name.partition("[")[0] for name in names}
        X = X.to_dict() if any(matches([*stems], [*X.index])) else X
    elif isinstance(X, pd.Series) and not names and X.dtype.kind in "biuf":
        X = X.to_numpy()[None] if 1 < len(X) == getattr(estimator, "n_features_in_", 0) else X
    if isinstance(X, dict) and not is_sparse(X):
        is_one_row = any(np.ndim(value) == 0 for value in X.values())
        return pd.DataFrame([X] if is_one_row else X)
    return pd.DataFrame(X) if isinstance(X, list) and X and isinstance(X[0], dict) else X


def _framed_if_vectors(X: Any) -> Any:
    """A series of vectors, such as embeddings, as a frame of that one column."""
    if type(X) is np.ndarray and X.dtype.kind == "O" and X.ndim == 1:
        series = pd.Series(X)
    elif hasattr(X, "to_frame") and len(X.shape) == 1 and not is_lazy(X):
        series = X
    else:
        return X
    has_vectors = any(np.ndim(item) == 1 for item in series.head(_FIRST_ROWS))
    return series.to_frame() if has_vectors else X


def without_total(X: Any, y: Any, sample_weight: Any) -> tuple[Any, Any, Any]:
    """A frame's features `X` and its targets, less a last row that holds the sums of the others."""
    given = X, y, sample_weight
    if y is None or any(map(is_lazy, given)) or not 0 < X.shape[0] <= MOST_SHEET_ROWS:
        return given
    targets = checked_column(y, "y", most_dimensions=2)
    if targets.dtype.kind not in "iuf" or len(targets) != len(X):
        return given
    targets = np.ma.filled(targets.astype(float), np.nan).reshape(len(X), -1)
    # The targets alone rule out nearly every frame, at little cost.
    if not (sums_the_rest(np.tile(targets, 2)) and sums_the_rest(np.c_[X, targets])):
        return given
    warn("The last row of X and y was left out, since it is the total of the others.")
    weights = None if sample_weight is None else np.asarray(sample_weight)[:-1]
    return X[:-1], targets[:-1].reshape(-1, *np.shape(y)[1:]), weights


def column_names(values: Any, known: list[str] | None = None) -> list[str] | None:
    """A data frame's column names, if it has any. `known` is as for `_is_named`."""
    frame = _frame_of(values)
    return _names(frame) if frame is not None and _is_named(frame, known) else None


def by_name(values: Any, names: list[str], name: str) -> Any:
    """A frame's numeric columns with these `names`, in that order. An array stays as it is."""
    if column_names(values, names) in (None, names):
        return values
    frame = values if is_lazy(values) else as_frame(values)
    return encoded_frame(frame, Encoding.of_numbers(names), name)


def _frame_of(X: Any) -> Frame | None:
    """`X` as a frame, without its rows if it is lazy. None if it is no data frame."""
    return None if _is_plain(X) else as_frame(empty_like(X) if is_lazy(X) else X)


def _is_plain(X: Any) -> bool:
    """Whether `X` is a numeric NumPy matrix. Full checks would take longer than a prediction."""
    return type(X) is np.ndarray and X.ndim == 2 and X.dtype.kind in "iuf" and X.size > 0


def _names(frame: Frame) -> list[str]:
    return [str(name) for name in frame.columns]


def _is_named(frame: Frame, known: list[str] | None) -> bool:
    """Whether a frame's headers are names. `known` has the names from `fit`, and is None in `fit`.

    Numeric headers, such as wavelengths, count as names in `fit` unless they are 0, 1, 2... After
    `fit`, they count only if they include all the `known` names.
    """
    if any(isinstance(name, str) for name in frame.columns):
        return True
    if known is None:
        return frame.columns != list(range(len(frame.columns)))
    return bool(known) and set(known) <= set(_names(frame))


def _needs_encoding(frame: Frame, estimator: BaseEstimator, *, reset: bool) -> bool:
    """Whether a frame has named or non-numeric columns. Any other is treated as an array."""
    known = estimator.encoding_.names if hasattr(estimator, "encoding_") else []
    is_named = _is_named(frame, None if reset else known)
    return is_named or not all(map(is_numeric, frame.schema.values()))


def _record_columns(estimator: BaseEstimator, data: Dataset, frame: Any, *, is_array: bool) -> None:
    """Forget the columns of any earlier fit, and record those of `data`, or of its `frame`."""
    for attribute in "encoding_", "feature_names_in_", "reading_":
        vars(estimator).pop(attribute, None)
    if data.stored:
        estimator.reading_ = data.options
    if data.encoding:
        estimator.encoding_ = data.encoding
        names = data.encoding.features if is_array else data.encoding.names
    elif frame is not None:
        estimator.encoding_ = encoding_of(frame, "X")
        names = estimator.encoding_.source
    else:
        return
    estimator.feature_names_in_ = np.array(names, dtype=object)
    estimator.n_features_in_ = len(names)


def _checked_matrix(estimator: BaseEstimator, X: Any, name: str) -> Any:
    """`X` as a two-dimensional NumPy, CSR or dask array of real numbers, which may be NaN."""
    if _is_plain(X):
        return X
    if is_lazy(X):
        X = as_dask(X) if X.ndim else X
        if X.ndim != 2 or X.dtype.kind not in "biuf" or not X.shape[1] > 0:
            raise UserError(
                f"{name} must be rows x columns of real numbers, but has {X.ndim} dimensions, of "
                f"type {X.dtype}. Reshape a single column with {name}[:, None]."
            )
        return X
    if np.ma.isMaskedArray(X):
        X = np.ma.filled(X.astype(np.result_type(X.dtype, np.float32)), np.nan)
    X = check_array(
        X,
        accept_sparse="csr",
        ensure_all_finite=False,
        ensure_min_samples=1 if name == "X" else 0,  # X_unlabeled may be empty.
        estimator=estimator,
        input_name=name,
    )
    return X.astype(np.float64) if X.dtype.kind == "O" else X


def checked_column(values: Any, name: str, *, most_dimensions: int = 1) -> Any:
    """`y` or sample weights as a NumPy or dask array. Missing entries stay recognisable."""
    if is_sparse(values):
        raise UserError(f"{name} is sparse. Convert it, or its chunks, with .toarray().")
    if hasattr(values, "__arrow_c_stream__") or hasattr(values, "__arrow_c_array__"):
        values = values.to_pandas() if hasattr(values, "to_pandas") else values
    if is_lazy(values):
        values = as_dask(values) if values.ndim else values
    elif isinstance(values, pd.Series | pd.DataFrame | pd.api.extensions.ExtensionArray):
        dtypes = values.dtypes if isinstance(values, pd.DataFrame) else [values.dtype]
        is_native = all(isinstance(dtype, np.dtype) and dtype.kind != "O" for dtype in dtypes)
        values = values.to_numpy() if is_native else as_objects(values)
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
        expected = "a 1d array or rows x targets" if most_dimensions > 1 else "a 1d array"
        raise UserError(f"{name} should be {expected}, but has shape {values.shape}.")
    return values
