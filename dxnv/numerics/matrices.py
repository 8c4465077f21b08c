"""Helpers for the two kinds of matrix that hold rows in memory: C-ordered floats, and CSR."""

import math
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray
from scipy import sparse

Array: TypeAlias = NDArray[Any]
Matrix: TypeAlias = Any
"""A two-dimensional array or a `csr_array`. SciPy ships no types to name the second by."""

SPARSE_ENTRY_BYTES = 16
"""The most that an entry of a sparse row takes: a value and an index."""

_CACHE_LINE_BYTES = 64
_HEADROOM = 1e3
"""Results stay this many times below overflow, since scores are yet to be scaled and summed."""


def float_type(dtype: DTypeLike) -> np.dtype[Any]:
    """The smaller of float32 and float64 that holds `dtype`'s values."""
    return np.dtype(np.float32 if np.can_cast(dtype, np.float32) else np.float64)


def as_matrix(X: Any) -> Matrix:
    """`X` as the compiled loops take it: C-ordered floats, or CSR in canonical format.

    Masked entries become NaN.
    """
    dtype = float_type(X.dtype)
    if sparse.issparse(X):
        X = sparse.csr_array(X, dtype=dtype)
        if not X.has_canonical_format:
            X = X.copy()
            X.sum_duplicates()
        return X
    if np.ma.isMaskedArray(X):
        X = np.ma.filled(X.astype(dtype), np.nan)
    return np.ascontiguousarray(X, dtype=dtype)


def as_dense(X: Matrix) -> Array:
    return X.toarray() if sparse.issparse(X) else X


def dense_columns(X: Matrix, columns: Array) -> Array:
    """`X[:, columns]` as a dense array. A sparse matrix's width costs nothing."""
    if not sparse.issparse(X):
        return np.asarray(X.take(columns, axis=1))
    distinct, order = np.unique(columns, return_inverse=True)
    entries = X.tocoo()
    is_wanted = np.isin(entries.col, distinct)
    out = np.zeros((X.shape[0], len(distinct)), X.dtype)
    places = np.searchsorted(distinct, entries.col[is_wanted])
    out[entries.row[is_wanted], places] = entries.data[is_wanted]
    return out.take(order, axis=1)


def squared_norms(vectors: Matrix) -> Array:
    """The squared Euclidean norm of each row, in float64."""
    return np.asarray((vectors * vectors).sum(axis=1), dtype=np.float64)


def rows_holding(X: Matrix, n_values: int) -> int:
    """The number of rows like `X`'s that hold `n_values` stored values, and at least 1."""
    per_row = X.nnz / max(X.shape[0], 1) if sparse.issparse(X) else X.shape[1]
    return max(int(n_values / max(per_row, 1)), 1)


def read_only(array: Array) -> Array:
    """A read-only view, because numba compiles once for writable arrays and again for these."""
    view = array.view()
    view.flags.writeable = False
    return view


def aligned(shape: tuple[int, ...], dtype: DTypeLike) -> Array:
    """Zeros that start on a cache line. Vector loops and small products run far faster on them."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.zeros(size + _CACHE_LINE_BYTES, np.uint8)
    start = -memory.ctypes.data % _CACHE_LINE_BYTES
    return memory[start : start + size].view(dtype).reshape(shape)


def zero_overflows(results: Array) -> Array:
    """Set the rows of `results` (rows x outputs) that have overflowed to 0, in place.

    An extreme input overflows an unbounded kernel. 0 is what a bounded kernel gives for that input.
    """
    largest = np.finfo(results.dtype).max / _HEADROOM
    # NaN fails the comparisons too.
    if results.size and not (results.min() > -largest and results.max() < largest):
        results[~(np.abs(results) < largest).all(axis=1)] = 0
    return results


def summed(parts: Sequence[Matrix]) -> Matrix:
    """The sum of `parts`, which are not changed. They may be large, so it allocates only once."""
    total = parts[0] + parts[1] if len(parts) > 1 else parts[0]
    for part in parts[2:]:
        total += part
    return total


def stack(parts: Sequence[Matrix]) -> Matrix:
    """The rows of all `parts`, in order. Parts without rows do not affect the result's type."""
    parts = [part for part in parts if part.shape[0]] or parts[:1]
    if sparse.issparse(parts[0]):
        return sparse.vstack(parts, format="csr")
    return np.concatenate(parts)


def take_rows(X: Matrix, rows: Array | slice) -> Matrix:
    """`X[rows]`. A slice of most of the rows shares their memory, even if they are sparse."""
    if not (sparse.issparse(X) and isinstance(rows, slice) and rows.step is None):
        return X[rows]
    start, stop, _ = rows.indices(X.shape[0])
    indptr = X.indptr[start : max(start, stop) + 1]
    entries = slice(indptr[0], indptr[-1])
    return sparse.csr_array(
        (X.data[entries], X.indices[entries], indptr - indptr[0]), (len(indptr) - 1, X.shape[1])
    )


def rows_of_stack(parts: Sequence[Matrix], rows: Array) -> Matrix:
    """`stack(parts)[rows]`, without a copy of the rows that are left out."""
    if sparse.issparse(parts[0]):
        ascending, places = np.unique(rows, return_inverse=True)
        starts = np.cumsum([0] + [part.shape[0] for part in parts[:-1]])
        by_part = np.split(ascending, np.searchsorted(ascending, starts[1:]))
        chosen = zip(parts, by_part, starts, strict=True)
        return stack([part[own - start] for part, own, start in chosen])[places]
    out = np.empty((len(rows), *parts[0].shape[1:]), np.result_type(*parts))
    start = 0
    for part in parts:
        inside = (rows >= start) & (rows < start + len(part))
        out[inside] = part[rows[inside] - start]
        start += len(part)
    return out
