"""The kernel-tile routine: rows against a bank of basis functions, one cached tile at a time.

Every kernel is a function (its *form*) of one *argument* per row and basis function. For dense
rows the arguments of a tile come from one GEMM on `[x, 1, x.x]`; for sparse rows, from an
inverted index. Each tile is then turned into kernel values and spent while it is still in cache,
so no rows x landmarks array exists unless the caller asks for one.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial
from scipy import sparse

from dxnv.numerics.jit import compiled, use_widest_vectors
from dxnv.numerics.matrices import Array, Matrix, aligned, as_dense, read_only
from dxnv.numerics.scaling import Scaling

# The forms, as functions of the argument t.
POWER = 0  # t ** degree
DECAY = 1  # 2 ** -t
MATERN = 2  # (a polynomial in r of this degree) * exp(-r), with r = sqrt(t)
COSINE = 3  # t / |x|
TANIMOTO = 4  # t / (x.x + l.l - t)
FOURIER = 5  # cos(2 pi t)

# A tile stays in cache, and for rows of up to 38 columns its product is small enough for
# OpenBLAS to skip packing, which doubles its speed.
TILE_ROWS = 192
PANEL_COLUMNS = 128
# Beyond this, a squared norm would overflow float32.
_LARGEST_SINGLE = 1e15
# Decay stops here, because smaller values would make slow subnormal products.
_DEEPEST_DECAY = 60.0


class KernelParameters(NamedTuple):
    """Basis functions. The argument of function j at row x is

    `slope * measure(x, vectors[j]) + offsets[j] + curvature * size(x)`,

    where `measure` is the dot product and `size` the squared norm. With `manhattan`, the argument
    is `slope` times the L1 distance.
    """

    profile: int
    degree: int
    vectors: Matrix
    slope: float
    offsets: Array
    curvature: float = 0.0
    manhattan: bool = False


class Accumulator(NamedTuple):
    """Where kernel values go.

    With no `weights`, row i is added to `out[buckets[i]]`, times `signs[i]`. With `weights`
    (outputs x functions), its products with them are added to `out[i]`.
    """

    out: Array
    buckets: Array
    signs: Array
    weights: Array


class _Profile(NamedTuple):
    kind: int
    degree: int
    manhattan: bool
    squared_norms: Array


def _interpolant(function: Any, degree: int, low: float, high: float) -> tuple[np.float32, ...]:
    series = Chebyshev.interpolate(function, degree, domain=[low, high])
    return tuple(series.convert(kind=Polynomial).coef.astype(np.float32))


_HALVING = _interpolant(lambda t: 0.5**t, 5, -0.5, 0.5)
_COS = _interpolant(lambda square: np.cos(2 * np.pi * np.sqrt(square)), 6, 0.0, 0.25)


@compiled
def _halved(t: Any) -> Any:
    """2 ** -t for t in [0, 126]. In float32 it is a form that vectorises; libm's does not."""
    if isinstance(t, np.float32):
        whole = np.rint(t)
        f, c = t - whole, _HALVING
        fraction = c[0] + f * (c[1] + f * (c[2] + f * (c[3] + f * (c[4] + f * c[5]))))
        exponent = np.int32((np.int32(127) - np.int32(whole)) << np.int32(23))
        return fraction * exponent.view(np.float32)
    return np.exp2(-t)


@compiled
def decay(values: Array) -> None:
    """`2 ** -values`, in place."""
    use_widest_vectors()
    zero, deepest = values.dtype.type(0), values.dtype.type(_DEEPEST_DECAY)
    for j in range(values.size):
        values[j] = _halved(min(max(values[j], zero), deepest))


@compiled
def _matern(values: Array, degree: int) -> None:
    use_widest_vectors()
    cast = values.dtype.type
    zero, one, furthest = cast(0), cast(1), cast(_DEEPEST_DECAY * np.log(2))
    linear, quadratic, to_base_2 = cast(degree >= 1), cast((degree >= 2) / 3), cast(1 / np.log(2))
    for j in range(values.size):
        r = min(np.sqrt(max(values[j], zero)), furthest)
        values[j] = (one + r * (linear + r * quadratic)) * _halved(r * to_base_2)


@compiled
def _fourier_features(values: Array) -> None:
    use_widest_vectors()
    c = _COS
    for j in range(values.size):
        turn = values[j] - np.rint(values[j])
        if isinstance(turn, np.float32):
            s = turn * turn
            values[j] = c[0] + s * (
                c[1] + s * (c[2] + s * (c[3] + s * (c[4] + s * (c[5] + s * c[6]))))
            )
        else:
            values[j] = np.cos(2 * np.pi * turn)


@compiled
def _activate(profile: _Profile, tile: Array, sizes: Array, left: int) -> None:
    """Turn a tile's arguments, for functions from `left` on, into kernel values in place."""
    values = tile.reshape(-1)
    if profile.kind == DECAY:
        decay(values)
    elif profile.kind == MATERN:
        _matern(values, profile.degree)
    elif profile.kind == FOURIER:
        _fourier_features(values)
    elif profile.kind == COSINE:
        for i in range(len(tile)):
            inverse = 1 / np.sqrt(sizes[i]) if sizes[i] > 0 else 0.0
            for j in range(tile.shape[1]):
                tile[i, j] *= inverse
    elif profile.kind == TANIMOTO:
        squared_norms = profile.squared_norms[left : left + tile.shape[1]]
        for i in range(len(tile)):
            for j in range(squared_norms.size):
                union = sizes[i] + squared_norms[j] - tile[i, j]
                tile[i, j] = tile[i, j] / union if union > 0 else 0
    elif profile.degree == 2:
        for j in range(values.size):
            values[j] *= values[j]
    elif profile.degree == 3:
        for j in range(values.size):
            values[j] *= values[j] * values[j]
    elif profile.degree != 1:
        for j in range(values.size):
            values[j] **= profile.degree


@compiled
def _add_to_buckets(accumulator: Accumulator, tile: Array, top: int, left: int, count: int) -> None:
    """Add in the first `count` columns of a tile whose corner is at row `top`, function `left`."""
    use_widest_vectors()
    out, buckets, signs, _ = accumulator
    # An unsigned index cannot count from the end, and so needs no test in the loop.
    start, width = np.uint64(left), np.uint64(count)
    for i in range(len(tile)):
        bucket, sign = buckets[top + i], signs[top + i]
        for j in range(width):
            out[bucket, start + j] += sign * tile[i, j]


@compiled
def _weigh(out: Array, tile: Array, weights: Array) -> None:
    """`out += tile @ weights.T`. Only the sums within one tile are in the tile's precision."""
    if len(weights) > 1:
        out += np.dot(tile, weights.T)
        return
    for i, total in enumerate(np.dot(tile, weights[0])):
        out[i, 0] += total


@compiled
def _manhattan(rows: Array, panel: Array, tile: Array) -> None:
    """L1 distances, times the slope that the panel holds in its last row."""
    use_widest_vectors()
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
def _load_rows(X: Array, scaling: Array, rows: Array, sizes: Array) -> None:
    """Fill `rows` with `[x, 1, x.x]`, imputing and scaling in float64."""
    use_widest_vectors()
    largest = _LARGEST_SINGLE if rows.itemsize == 4 else 1e150
    mean, centre, inverse_scale = scaling[0], scaling[1], scaling[2]
    for i in range(len(X)):
        size = 0.0
        for k in range(X.shape[1]):
            raw, filler = X[i, k], mean[k]
            value = ((raw if raw == raw else filler) - centre[k]) * inverse_scale[k]
            value = min(max(value, -largest), largest)
            rows[i, k] = value
            size += value * value
        rows[i, -2], rows[i, -1], sizes[i] = 1, size, size


@compiled
def _dense_tiles(
    X: Array,
    scaling: Array,
    panels: Array,
    space: Array,
    profile: _Profile,
    accumulator: Accumulator,
) -> None:
    buffer, sizes = np.empty((TILE_ROWS, X.shape[1] + 2), panels.dtype), np.empty(TILE_ROWS)
    width = panels.shape[2]
    for top in range(0, len(X), TILE_ROWS):
        height = min(TILE_ROWS, len(X) - top)
        rows, tile = buffer[:height], space[:height]
        _load_rows(X[top : top + height], scaling, rows, sizes)
        for p in range(len(panels)):
            if profile.manhattan:
                _manhattan(rows, panels[p], tile)
            else:
                np.dot(rows, panels[p], tile)
            left = p * width
            _activate(profile, tile, sizes, left)
            if accumulator.weights.size:
                _weigh(accumulator.out[top : top + height], tile, accumulator.weights[p])
            else:
                _add_to_buckets(
                    accumulator, tile, top, left, min(width, profile.squared_norms.size - left)
                )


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
def _sparse_rows(
    X: _Csr, index: _InvertedIndex, profile: _Profile, accumulator: Accumulator
) -> None:
    postings = index.postings
    tile, sizes = np.empty((1, index.offsets.size)), np.empty(1)
    values = tile[0]
    for row in range(X.indptr.size - 1):
        values[:] = 0
        size = 0.0
        for entry in range(X.indptr[row], X.indptr[row + 1]):
            x = X.data[entry]
            if x != x:
                continue
            size += np.abs(x) if profile.manhattan else x * x
            at = np.searchsorted(index.columns, X.indices[entry])
            if at == index.columns.size or index.columns[at] != X.indices[entry]:
                continue
            for posting in range(postings.indptr[at], postings.indptr[at + 1]):
                other = postings.data[posting]
                # The L1 distance is the sum of the two norms, corrected where both have entries.
                values[postings.indices[posting]] += (
                    np.abs(x - other) - np.abs(x) - np.abs(other)
                    if profile.manhattan
                    else x * other
                )
        for j in range(values.size):
            values[j] = index.slope * values[j] + index.offsets[j] + index.curvature * size
        sizes[0] = size
        _activate(profile, tile, sizes, 0)
        if accumulator.weights.size:
            _weigh(accumulator.out[row : row + 1], tile, accumulator.weights[0])
        else:
            _add_to_buckets(accumulator, tile, row, 0, values.size)


def squared_norms(vectors: Matrix) -> Array:
    return np.asarray((vectors * vectors).sum(axis=1), dtype=np.float64)


def _panels(parameters: KernelParameters, dtype: Any) -> Array:
    """The GEMM's right-hand side, cut into equal panels that keep a tile within the cache."""
    n_functions, n_columns = parameters.vectors.shape
    # A panel costs about as much as eight more columns, and the last one is padded.
    width = min(
        range(PANEL_COLUMNS, 0, -16), key=lambda size: (size + 8) * math.ceil(n_functions / size)
    )
    n_panels = math.ceil(n_functions / width)
    right = np.zeros((n_panels * width, n_columns + 2), dtype)
    right[:n_functions, :-2] = (
        parameters.vectors if parameters.manhattan else parameters.slope * parameters.vectors
    )
    right[:n_functions, -2] = parameters.offsets
    right[:n_functions, -1] = parameters.slope if parameters.manhattan else parameters.curvature
    panels = aligned((n_panels, n_columns + 2, width), dtype)
    panels[:] = right.reshape(n_panels, width, -1).transpose(0, 2, 1)
    return panels


def _by_panel(accumulator: Accumulator, n_panels: int, width: int, dtype: Any) -> Accumulator:
    """The sink with its weights as panels x outputs x functions."""
    weights = aligned((n_panels, len(accumulator.weights), width), dtype)
    for p in range(n_panels):
        part = accumulator.weights[:, p * width : (p + 1) * width]
        weights[p, :, : part.shape[1]] = part
    return accumulator._replace(weights=weights)


def _plain_csr(X: Matrix) -> _Csr:
    return _Csr(X.indptr.astype(np.int64), X.indices.astype(np.int64), X.data.astype(np.float64))


def _inverted_index(parameters: KernelParameters) -> _InvertedIndex:
    entries = sparse.coo_array(parameters.vectors)
    columns, compact = np.unique(entries.col, return_inverse=True)
    postings = sparse.csr_array(
        (entries.data, (compact, entries.row)), shape=(len(columns), entries.shape[0])
    )
    offsets, curvature = parameters.offsets, parameters.curvature
    if parameters.manhattan:
        offsets, curvature = (
            parameters.slope * abs(parameters.vectors).sum(axis=1),
            parameters.slope,
        )
    return _InvertedIndex(
        columns.astype(np.int64),
        _plain_csr(postings),
        offsets.astype(np.float64),
        float(parameters.slope),
        float(curvature),
    )


def run_tiles(
    X: Matrix,
    scaling: Scaling | None,
    parameters: KernelParameters,
    accumulator: Accumulator,
    dtype: Any,
) -> None:
    """Evaluate the basis functions on `X` in `dtype` tiles, and accumulate the values.

    With a `scaling` the rows are treated as dense, and without one as sparse, whichever way they
    come. Sparse rows are always evaluated in float64: nothing centres them, and the index lookups
    cost more than the arithmetic.
    """
    profile = _Profile(
        parameters.profile,
        parameters.degree,
        parameters.manhattan,
        squared_norms(parameters.vectors),
    )
    if scaling is None:
        rows = _plain_csr(sparse.csr_array(X))
        _sparse_rows(
            rows,
            _inverted_index(parameters),
            profile,
            _by_panel(accumulator, 1, len(parameters.offsets), float),
        )
        return
    table = np.array([scaling.mean, scaling.centre, 1 / scaling.scale])
    panels = _panels(parameters, dtype)
    accumulator = _by_panel(accumulator, len(panels), panels.shape[2], dtype)
    space = aligned((TILE_ROWS, panels.shape[2]), dtype)
    if not sparse.issparse(X):
        _dense_tiles(read_only(X), table, panels, space, profile, accumulator)
        return
    for top in range(0, X.shape[0], TILE_ROWS):
        span = slice(top, top + TILE_ROWS)
        out = accumulator.out[span] if accumulator.weights.size else accumulator.out
        part = Accumulator(
            out, accumulator.buckets[span], accumulator.signs[span], accumulator.weights
        )
        _dense_tiles(read_only(as_dense(X[span])), table, panels, space, profile, part)
