"""The kernel-tile routine: rows against a bank of basis functions, one cached tile at a time.

Every kernel is a function (its *form*) of one *argument* per row and basis function. For dense
rows the arguments of a tile come from one GEMM on `[x, 1, x.x]`; for sparse rows, from an
inverted index. Each tile is then turned into kernel values and spent while it is still in cache,
so no rows x landmarks array exists unless the caller asks for one.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial
from scipy import sparse

from dxnv.numerics.columns import Scaling
from dxnv.numerics.compiled import compiled
from dxnv.numerics.matrices import Array, Matrix, as_dense, read_only

# The forms, as functions of the argument t.
POWER = 0  # t ** degree
DECAY = 1  # 2 ** -t
MATERN = 2  # (a polynomial in r of this degree) * exp(-r), with r = sqrt(t)
COSINE = 3  # t / |x|
TANIMOTO = 4  # t / (x.x + l.l - t)
WAVE = 5  # cos(2 pi t)

TILE_ROWS = 256
PANEL_COLUMNS = 512
# Beyond this, a squared norm would overflow float32.
_LARGEST_SINGLE = 1e15
# Decay stops here, because smaller values would make slow subnormal products.
_DEEPEST_DECAY = 60.0


class Bank(NamedTuple):
    """Basis functions. The argument of function j at row x is

    `slope * measure(x, vectors[j]) + offsets[j] + curvature * size(x)`,

    where `measure` is the dot product and `size` the squared norm. With `manhattan`, the argument
    is `slope` times the L1 distance.
    """

    form: int
    degree: int
    vectors: Matrix
    slope: float
    offsets: Array
    curvature: float = 0.0
    manhattan: bool = False


class Sink(NamedTuple):
    """Where kernel values go.

    With no `weights`, row i is added to `out[slots[i]]`, times `signs[i]`. With `weights`
    (outputs x functions), its products with them are added to `out[i]`.
    """

    out: Array
    slots: Array
    signs: Array
    weights: Array


class _Form(NamedTuple):
    kind: int
    degree: int
    manhattan: bool
    squared_norms: Array


def _interpolant(function: Any, degree: int, low: float, high: float) -> tuple[np.float32, ...]:
    series = Chebyshev.interpolate(function, degree, domain=[low, high])
    return tuple(series.convert(kind=Polynomial).coef.astype(np.float32))


_EXP2 = _interpolant(np.exp2, 5, -0.5, 0.5)
_COS = _interpolant(lambda square: np.cos(2 * np.pi * np.sqrt(square)), 6, 0.0, 0.25)


@compiled
def _exp2_single(t: np.float32) -> np.float32:
    """2 ** t for t in [-126, 0], in a form that vectorises; libm's does not."""
    whole = np.rint(t)
    f = t - whole
    c = _EXP2
    fraction = c[0] + f * (c[1] + f * (c[2] + f * (c[3] + f * (c[4] + f * c[5]))))
    return fraction * np.int32((np.int32(whole) + np.int32(127)) << np.int32(23)).view(np.float32)


@compiled
def _decay(values: Array) -> None:
    zero, deepest = values.dtype.type(0), values.dtype.type(_DEEPEST_DECAY)
    for j in range(values.size):
        t = -min(max(values[j], zero), deepest)
        values[j] = _exp2_single(np.float32(t)) if values.itemsize == 4 else np.exp2(t)


@compiled
def _matern(values: Array, degree: int) -> None:
    cast = values.dtype.type
    zero, one, furthest = cast(0), cast(1), cast(_DEEPEST_DECAY * np.log(2))
    linear, quadratic, to_base_2 = cast(degree >= 1), cast((degree >= 2) / 3), cast(-1 / np.log(2))
    for j in range(values.size):
        r = min(np.sqrt(max(values[j], zero)), furthest)
        values[j] = one + r * (linear + r * quadratic)
        values[j] *= _exp2_single(np.float32(r * to_base_2)) if values.itemsize == 4 else np.exp(-r)


@compiled
def _wave(values: Array) -> None:
    c = _COS
    for j in range(values.size):
        turn = values[j] - np.rint(values[j])
        if values.itemsize == 4:
            s = turn * turn
            values[j] = c[0] + s * (
                c[1] + s * (c[2] + s * (c[3] + s * (c[4] + s * (c[5] + s * c[6]))))
            )
        else:
            values[j] = np.cos(2 * np.pi * turn)


@compiled
def _activate(form: _Form, values: Array, size: float, left: int) -> None:
    """Turn one row's arguments, for functions from `left` on, into kernel values in place."""
    if form.kind == DECAY:
        _decay(values)
    elif form.kind == MATERN:
        _matern(values, form.degree)
    elif form.kind == WAVE:
        _wave(values)
    elif form.kind == COSINE:
        inverse = 1 / np.sqrt(size) if size > 0 else 0.0
        for j in range(values.size):
            values[j] *= inverse
    elif form.kind == TANIMOTO:
        squared_norms = form.squared_norms[left:]
        for j in range(values.size):
            union = size + squared_norms[j] - values[j]
            values[j] = values[j] / union if union > 0 else 0
    elif form.degree == 2:
        for j in range(values.size):
            values[j] *= values[j]
    elif form.degree == 3:
        for j in range(values.size):
            values[j] *= values[j] * values[j]
    elif form.degree != 1:
        for j in range(values.size):
            values[j] **= form.degree


@compiled
def _spend(sink: Sink, values: Array, row: int, left: int) -> None:
    if sink.weights.shape[0] == 0:
        target, sign = sink.out[sink.slots[row], left:], sink.signs[row]
        for j in range(values.size):
            target[j] += sign * values[j]
    for output in range(sink.weights.shape[0]):
        weights = sink.weights[output, left:]
        total = 0.0
        for j in range(values.size):
            total += weights[j] * values[j]
        sink.out[row, output] += total


@compiled
def _manhattan(rows: Array, panel: Array, tile: Array) -> None:
    """L1 distances, times the slope that the panel holds in its last row."""
    for i in range(rows.shape[0]):
        distances = tile[i]
        distances[:] = 0
        for k in range(rows.shape[1] - 2):
            x, coordinates = rows[i, k], panel[k]
            for j in range(distances.size):
                distances[j] += np.abs(x - coordinates[j])
        for j in range(distances.size):
            distances[j] *= panel[-1, j]


@compiled
def _dense_tiles(X: Array, scaling: Array, panels: Array, form: _Form, sink: Sink) -> None:
    n_rows, n_columns = X.shape
    n_functions, width = form.squared_norms.size, panels.shape[2]
    mean, centre, inverse_scale = scaling[0], scaling[1], scaling[2]
    largest = _LARGEST_SINGLE if panels.itemsize == 4 else 1e150
    buffer = np.empty((TILE_ROWS, n_columns + 2), panels.dtype)
    tile = np.empty((TILE_ROWS, width), panels.dtype)
    for top in range(0, n_rows, TILE_ROWS):
        height = min(TILE_ROWS, n_rows - top)
        for i in range(height):
            raw, row = X[top + i], buffer[i]
            size = 0.0
            for k in range(n_columns):
                value = raw[k] if raw[k] == raw[k] else mean[k]
                value = min(max((value - centre[k]) * inverse_scale[k], -largest), largest)
                row[k] = value
                size += value * value
            row[n_columns], row[n_columns + 1] = 1, size
        for p in range(panels.shape[0]):
            if form.manhattan:
                _manhattan(buffer[:height], panels[p], tile[:height])
            else:
                np.dot(buffer[:height], panels[p], tile[:height])
            left = p * width
            for i in range(height):
                values = tile[i, : min(width, n_functions - left)]
                _activate(form, values, buffer[i, n_columns + 1], left)
                _spend(sink, values, top + i, left)


class _Csr(NamedTuple):
    indptr: Array
    indices: Array
    data: Array


class _InvertedIndex(NamedTuple):
    """For each column that any basis function uses: those functions, and their entries."""

    columns: Array
    postings: _Csr
    offsets: Array
    slope: float
    curvature: float


@compiled
def _sparse_rows(X: _Csr, index: _InvertedIndex, form: _Form, sink: Sink) -> None:
    postings = index.postings
    values = np.empty_like(index.offsets)
    for row in range(X.indptr.size - 1):
        values[:] = 0
        size = 0.0
        for entry in range(X.indptr[row], X.indptr[row + 1]):
            x = X.data[entry]
            if x != x:
                continue
            size += np.abs(x) if form.manhattan else x * x
            at = np.searchsorted(index.columns, X.indices[entry])
            if at == index.columns.size or index.columns[at] != X.indices[entry]:
                continue
            for posting in range(postings.indptr[at], postings.indptr[at + 1]):
                other = postings.data[posting]
                # The L1 distance is the sum of the two norms, corrected where both have entries.
                values[postings.indices[posting]] += (
                    np.abs(x - other) - np.abs(x) - np.abs(other) if form.manhattan else x * other
                )
        for j in range(values.size):
            values[j] = index.slope * values[j] + index.offsets[j] + index.curvature * size
        _activate(form, values, size, 0)
        _spend(sink, values, row, 0)


def squared_norms(vectors: Matrix) -> Array:
    return np.asarray((vectors * vectors).sum(axis=1), dtype=np.float64)


def _panels(bank: Bank, dtype: Any) -> Array:
    """The GEMM's right-hand side, cut into equal panels that keep a tile within the cache."""
    n_functions, n_columns = bank.vectors.shape
    n_panels = -(-n_functions // PANEL_COLUMNS)
    width = -(-n_functions // (16 * n_panels)) * 16
    right = np.zeros((n_panels * width, n_columns + 2), dtype)
    right[:n_functions, :-2] = bank.vectors if bank.manhattan else bank.slope * bank.vectors
    right[:n_functions, -2] = bank.offsets
    right[:n_functions, -1] = bank.slope if bank.manhattan else bank.curvature
    return np.ascontiguousarray(right.reshape(n_panels, width, -1).transpose(0, 2, 1))


def _plain_csr(X: Matrix) -> _Csr:
    return _Csr(X.indptr.astype(np.int64), X.indices.astype(np.int64), X.data.astype(np.float64))


def _inverted_index(bank: Bank) -> _InvertedIndex:
    entries = sparse.coo_array(bank.vectors)
    columns, compact = np.unique(entries.col, return_inverse=True)
    postings = sparse.csr_array(
        (entries.data, (compact, entries.row)), shape=(len(columns), entries.shape[0])
    )
    offsets, curvature = bank.offsets, bank.curvature
    if bank.manhattan:
        offsets, curvature = bank.slope * abs(bank.vectors).sum(axis=1), bank.slope
    return _InvertedIndex(
        columns.astype(np.int64),
        _plain_csr(postings),
        offsets.astype(np.float64),
        float(bank.slope),
        float(curvature),
    )


def run_tiles(X: Matrix, scaling: Scaling | None, bank: Bank, sink: Sink, dtype: Any) -> None:
    """Evaluate `bank` on every row of `X` in `dtype` tiles, and add the results to `sink`.

    With a `scaling` the rows are treated as dense, and without one as sparse, whichever way they
    come. Sparse rows are always evaluated in float64: nothing centres them, and the index lookups
    cost more than the arithmetic.
    """
    form = _Form(bank.form, bank.degree, bank.manhattan, squared_norms(bank.vectors))
    if scaling is None:
        rows = _plain_csr(sparse.csr_array(X))
        _sparse_rows(rows, _inverted_index(bank), form, sink)
        return
    table = np.array([scaling.mean, scaling.centre, 1 / scaling.scale])
    panels = _panels(bank, dtype)
    if not sparse.issparse(X):
        _dense_tiles(read_only(X), table, panels, form, sink)
        return
    for top in range(0, X.shape[0], TILE_ROWS):
        span = slice(top, top + TILE_ROWS)
        out = sink.out[span] if len(sink.weights) else sink.out
        part = Sink(out, sink.slots[span], sink.signs[span], sink.weights)
        _dense_tiles(read_only(as_dense(X[span])), table, panels, form, part)
