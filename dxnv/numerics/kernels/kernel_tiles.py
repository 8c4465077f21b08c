"""The tile routine, which evaluates basis functions at rows, one cache-sized tile at a time.

Every kernel is a scalar function (its *profile*) of one *argument* for each row and basis function.
A *panel* is a run of basis functions, and a *tile* is up to `TILE_ROWS` rows by one panel. For
dense rows, the arguments of a tile come from one GEMM on `[x, 1, x.x]`; for sparse rows, from an
inverted index. Each tile is then turned into kernel values and accumulated while it is still in
cache, so no rows x landmarks array exists unless the caller asks for one.
"""

import math
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike
from scipy import sparse

from dxnv.numerics.jit import compiled, subroutine, use_widest_vectors
from dxnv.numerics.kernels.kernel_profiles import (
    DECAY,
    MATERN,
    Profile,
    apply_other_profile,
    decay,
    matern,
)
from dxnv.numerics.matrices import Array, Matrix, aligned, as_dense, read_only, squared_norms
from dxnv.numerics.survey.scaling import Scaling

TILE_ROWS = 192
"""The rows in a tile. With `PANEL_COLUMNS`, few enough that the tile stays in cache."""
PANEL_COLUMNS = 128
"""The most basis functions in a tile. For rows of up to 38 columns, the tile's product is then
small enough for OpenBLAS to skip packing, which doubles its speed."""

# Panel sizes are multiples of this, so that each row of a tile starts on a cache line.
_PANEL_STEP = 16
# A panel's fixed cost is about that of this many more basis functions.
_PANEL_OVERHEAD = 8
# Rows that must be converted are taken about this many values at a time, which stay in cache.
_CONVERTED_VALUES = 2**16
LARGEST_SINGLE = 1e15
"""Scaled values are clipped to this in float32. Beyond it, a squared norm would overflow."""
LARGEST_DOUBLE = 1e150
"""The same bound for float64."""


class KernelParameters(NamedTuple):
    """A set of basis functions, in the terms of the tile routine.

    Function j is the `profile`, of this `degree` if it has one, at the argument

    `slope * dot(x, vectors[j]) + offsets[j] + curvature * dot(x, x)`.

    `vectors` is functions x columns. With `manhattan`, the argument is `slope` times the L1
    distance between `x` and `vectors[j]`.

    For sparse rows, a `minmax_share` of each function is instead the min-max kernel with its
    vector: the sum of the smaller of each two entries, over the sum of the larger. Any sparse
    `column_weights`, (1, n_columns), multiply `x` and the vectors in the dot products alone.
    """

    profile: int
    degree: int
    vectors: Matrix
    slope: float
    offsets: Array
    curvature: float = 0.0
    manhattan: bool = False
    minmax_share: float = 0.0
    column_weights: Matrix = None


class Accumulator(NamedTuple):
    """The array `out` that kernel values are added to, and how: into buckets, or by weights.

    The arrays of the unused mode are empty, so that numba sees one type for both modes.
    """

    out: Array
    buckets: Array
    signs: Array
    weights: Array

    @classmethod
    def into_buckets(cls, out: Array, *, buckets: Array, signs: Array) -> "Accumulator":
        """Add the values at row i, times `signs[i]`, to the first columns of `out[buckets[i]]`."""
        return cls(out, buckets=buckets, signs=signs, weights=np.empty((0, 0)))

    @classmethod
    def weighted(cls, out: Array, *, weights: Array) -> "Accumulator":
        """Add `values @ weights.T` to `out` (rows x outputs). `weights` is outputs x functions."""
        return cls(out, buckets=np.arange(0), signs=np.empty(0), weights=weights)


@subroutine
def _add_to_buckets(accumulator: Accumulator, tile: Array, top: int, left: int, count: int) -> None:
    """Add the first `count` columns of `tile` (rows x panel size) to `accumulator.out`.

    The tile's corner is at row `top` and function `left`.
    """
    use_widest_vectors()
    out, buckets, signs, _ = accumulator
    # An unsigned index cannot count from the end, and so needs no test in the loop.
    start, n_functions = np.uint64(left), np.uint64(count)
    for i in range(len(tile)):
        bucket, sign = buckets[top + i], signs[top + i]
        for j in range(n_functions):
            out[bucket, start + j] += sign * tile[i, j]


@subroutine
def _add_weighted(out: Array, top: int, tile: Array, weights: Array, sums: Array) -> None:
    """Add `tile @ weights.T` to the rows of `out` from `top` on.

    `tile` is rows x panel size, and `weights` outputs x panel size. Only the sums within one tile
    are in the tile's precision. They go through `sums` (rows x outputs).
    """
    if len(weights) > 1:
        np.dot(tile, weights.T, sums)
        for i in range(len(tile)):
            for output in range(len(weights)):
                out[top + i, output] += sums[i, output]
    else:
        totals = sums.reshape(len(tile))
        np.dot(tile, weights[0], totals)
        for i in range(len(tile)):
            out[top + i, 0] += totals[i]


@subroutine
def _manhattan_distances(rows: Array, panel: Array, tile: Array) -> None:
    """Fill `tile` (rows x panel size) with L1 distances, times the slope.

    `rows` is rows x (columns + 2). `panel` is (columns + 2) x panel size, with the slope last.
    """
    use_widest_vectors()
    for i in range(rows.shape[0]):
        distances = tile[i]
        for j in range(distances.size):
            distances[j] = 0
        for k in range(rows.shape[1] - 2):
            x = rows[i, k]
            coordinates = panel[k]
            for j in range(distances.size):
                distances[j] += np.abs(x - coordinates[j])
        for j in range(distances.size):
            distances[j] *= panel[-1, j]


@subroutine
def _load_rows(X: Array, scaling: Array, rows: Array, row_norms: Array) -> None:
    """Fill `rows` (rows x (columns + 2)) with `[x, 1, x.x]`, and `row_norms` with `x.x`.

    `x` is a row of `X` (rows x columns), imputed and scaled in float64. `scaling` is 3 x columns:
    the mean, the centre and the inverse scale.
    """
    use_widest_vectors()
    largest = LARGEST_SINGLE if rows.itemsize == 4 else LARGEST_DOUBLE
    mean, centre, inverse_scale = scaling[0], scaling[1], scaling[2]
    for i in range(len(X)):
        squared_norm = 0.0
        for k in range(X.shape[1]):
            # Loading both first makes the test for NaN a select, not a branch.
            raw, imputed = X[i, k], mean[k]
            value = ((raw if raw == raw else imputed) - centre[k]) * inverse_scale[k]
            value = min(max(value, -largest), largest)
            rows[i, k] = value
            squared_norm += value * value
        rows[i, -2] = 1
        rows[i, -1] = squared_norm
        row_norms[i] = squared_norm


class _Buffers(NamedTuple):
    """The working space of `_dense_tiles`. All but the norms have the tiles' type."""

    rows: Array  # TILE_ROWS x (columns + 2)
    row_norms: Array  # (TILE_ROWS,)
    tile: Array  # TILE_ROWS x panel size
    values: Array  # the same memory, flattened


@compiled
def _dense_tiles(
    X: Array,
    scaling: Array,
    panels: Array,
    buffers: _Buffers,
    profile: Profile,
    function_norms: Array | None,
    sums: Array | None,
    accumulator: Accumulator,
) -> None:
    """Add the kernel values of dense `X` (rows x columns) to `accumulator.out`.

    `scaling` is as in `_load_rows`, `panels` comes from `_panels`, and `accumulator` from
    `_by_panel`. `function_norms` (functions,) are squared. They are None for `DECAY` and `MATERN`,
    so that numba leaves the other profiles out. Likewise, `sums` (`TILE_ROWS` x outputs) is working
    space for weights, and None for buckets.
    """
    panel_size = panels.shape[2]
    for top in range(0, len(X), TILE_ROWS):
        height = min(TILE_ROWS, len(X) - top)
        rows, tile = buffers.rows[:height], buffers.tile[:height]
        values = buffers.values[: tile.size]
        _load_rows(X[top : top + height], scaling, rows, buffers.row_norms)
        for p in range(len(panels)):
            panel, left = panels[p], p * panel_size
            if profile.manhattan:
                _manhattan_distances(rows, panel, tile)
            else:
                np.dot(rows, panel, tile)
            if profile.kind == DECAY:
                decay(values, values.dtype.type(1))
            elif profile.kind == MATERN:
                matern(values, profile.degree)
            elif function_norms is not None:
                norms = function_norms[left:]
                apply_other_profile(profile, values, panel_size, buffers.row_norms, norms)
            if sums is not None:
                _add_weighted(accumulator.out, top, tile, accumulator.weights[p], sums[:height])
            else:
                count = min(panel_size, profile.n_functions - left)
                _add_to_buckets(accumulator, tile, top, left, count)


class _Csr(NamedTuple):
    """A CSR matrix as the compiled loops take it, in int64 and float64."""

    indptr: Array
    indices: Array
    data: Array


class _InvertedIndex(NamedTuple):
    """Sparse basis functions, indexed by column.

    `columns` are those with a weight or an entry, sorted. `postings` (columns x functions) holds
    the functions' entries, and `l1_norms` their absolute sums. `squared_weights` has an entry for
    each of those columns, and a last for any other. The rest is as in `KernelParameters`.
    """

    columns: Array
    postings: _Csr
    l1_norms: Array
    squared_weights: Array
    offsets: Array
    slope: float
    curvature: float
    minmax_share: float


@subroutine
def _position(columns: Array, column: int) -> int:
    """Where `column` is in the sorted `columns`, or -1. `searchsorted` is slow to compile."""
    low, high = 0, len(columns)
    while low < high:
        middle = (low + high) >> 1
        if columns[middle] < column:
            low = middle + 1
        else:
            high = middle
    return low if low < len(columns) and columns[low] == column else -1


@compiled
def _sparse_rows(
    X: _Csr,
    index: _InvertedIndex,
    profile: Profile,
    function_norms: Array,
    accumulator: Accumulator,
) -> None:
    """Add the kernel values of sparse `X` (rows x columns) to `accumulator.out`.

    Each tile is one row by all the functions, so `accumulator` has one panel. `function_norms`
    (functions,) are squared.
    """
    postings, weights = index.postings, accumulator.weights[0]
    n_functions = profile.n_functions
    tile = np.empty((1, n_functions))
    row_norms = np.empty(1)
    values = tile[0]
    overlaps = np.empty(n_functions)
    share = index.minmax_share
    for row in range(X.indptr.size - 1):
        for j in range(n_functions):
            values[j] = overlaps[j] = 0
        norm = 0.0  # L1 with `manhattan`, and otherwise squared L2.
        l1_norm = 0.0
        for entry in range(X.indptr[row], X.indptr[row + 1]):
            x = X.data[entry]
            if x != x:  # NaN counts as 0.
                continue
            at = _position(index.columns, X.indices[entry])
            weighted = x * index.squared_weights[at]
            norm += abs(x) if profile.manhattan else weighted * x
            l1_norm += abs(x)
            if at < 0:
                continue
            for posting in range(postings.indptr[at], postings.indptr[at + 1]):
                other, function = postings.data[posting], np.uint64(postings.indices[posting])
                # The L1 distance is the sum of the two norms, corrected where both have entries.
                values[function] += (
                    abs(x - other) - abs(x) - abs(other) if profile.manhattan else weighted * other
                )
                if share:
                    overlaps[function] += max(min(x, other), 0.0)
        for j in range(n_functions):
            values[j] = index.slope * values[j] + index.offsets[j] + index.curvature * norm
        if profile.kind == DECAY:
            decay(values, 1.0)
        elif profile.kind == MATERN:
            matern(values, profile.degree)
        else:
            row_norms[0] = norm
            apply_other_profile(profile, values, n_functions, row_norms, function_norms)
        if share:
            for j in range(n_functions):
                union = l1_norm + index.l1_norms[j] - overlaps[j]
                values[j] += share * ((overlaps[j] / union if union > 0 else 1.0) - values[j])
        if not weights.size:
            _add_to_buckets(accumulator, tile, row, 0, n_functions)
        for output in range(len(weights)):
            total = 0.0
            for j in range(n_functions):
                total += values[j] * weights[output, j]
            accumulator.out[row, output] += total


def _panels(parameters: KernelParameters, dtype: DTypeLike) -> Array:
    """The GEMM's right-hand side, as panels x (columns + 2) x panel size.

    The panels are equal, and small enough to keep a tile in cache. Zeros pad the last.
    """
    n_functions, n_columns = parameters.vectors.shape

    def cost(size: int) -> int:
        return (size + _PANEL_OVERHEAD) * math.ceil(n_functions / size)

    panel_size = min(range(PANEL_COLUMNS, 0, -_PANEL_STEP), key=cost)
    n_panels = math.ceil(n_functions / panel_size)
    by_function = np.zeros((n_panels * panel_size, n_columns + 2), dtype)
    by_function[:n_functions, -2] = parameters.offsets
    if parameters.manhattan:
        by_function[:n_functions, :-2] = parameters.vectors
        by_function[:n_functions, -1] = parameters.slope
    else:
        by_function[:n_functions, :-2] = parameters.slope * parameters.vectors
        by_function[:n_functions, -1] = parameters.curvature
    panels = aligned((n_panels, n_columns + 2, panel_size), dtype)
    panels[:] = by_function.reshape(n_panels, panel_size, -1).transpose(0, 2, 1)
    return panels


def _by_panel(
    accumulator: Accumulator, *, n_panels: int, panel_size: int, dtype: DTypeLike
) -> Accumulator:
    """The accumulator with its weights as panels x outputs x panel size."""
    weights = aligned((n_panels, len(accumulator.weights), panel_size), dtype)
    for p in range(n_panels):
        part = accumulator.weights[:, p * panel_size : (p + 1) * panel_size]
        weights[p, :, : part.shape[1]] = part
    return accumulator._replace(weights=weights)


def _plain_csr(X: Matrix, *, copy: bool = True) -> _Csr:
    """The arrays of CSR `X`. Copying makes them writable, so that numba compiles one version."""
    return _Csr(
        indptr=X.indptr.astype(np.int64, copy=copy),
        indices=X.indices.astype(np.int64, copy=copy),
        data=X.data.astype(np.float64, copy=copy),
    )


def _inverted_index(parameters: KernelParameters) -> _InvertedIndex:
    vectors = sparse.csr_array(parameters.vectors)
    weights = parameters.column_weights
    used = vectors.indices if weights is None else np.r_[vectors.indices, weights.indices]
    columns, positions = np.unique(used, return_inverse=True)
    positions, weighted = np.split(positions, [len(vectors.indices)])
    squared_weights = np.full(len(columns) + 1, 1.0 if weights is None else 0.0)
    if weights is not None:
        squared_weights[weighted] = weights.data**2
    shape = (vectors.shape[0], len(columns))
    postings = sparse.csr_array((vectors.data, positions, vectors.indptr), shape).tocsc()
    l1_norms = np.asarray(abs(vectors).sum(axis=1), np.float64)
    if parameters.manhattan:
        offsets = parameters.slope * l1_norms
        curvature = parameters.slope
    else:
        offsets = parameters.offsets
        curvature = parameters.curvature
    return _InvertedIndex(
        columns=columns.astype(np.int64),
        postings=_plain_csr(postings, copy=False),
        l1_norms=l1_norms,
        squared_weights=squared_weights,
        offsets=offsets.astype(np.float64),
        slope=float(parameters.slope),
        curvature=float(curvature),
        minmax_share=float(parameters.minmax_share),
    )


def run_tiles(
    X: Matrix,
    scaling: Scaling | None,
    parameters: KernelParameters,
    *,
    accumulator: Accumulator,
    dtype: DTypeLike,
) -> None:
    """Evaluate the basis functions on `X` in `dtype` tiles, and accumulate the values.

    With a `scaling` the rows are treated as dense, and without one as sparse, whichever way they
    come. Sparse rows are always evaluated in float64: nothing centres them, and the index lookups
    cost more than the arithmetic.
    """
    profile = Profile(
        kind=parameters.profile,
        degree=parameters.degree,
        manhattan=parameters.manhattan,
        n_functions=len(parameters.offsets),
    )
    if scaling is None:
        _run_sparse(X, parameters, profile, accumulator)
    else:
        _run_dense(X, scaling, parameters, profile=profile, accumulator=accumulator, dtype=dtype)


def _run_sparse(
    X: Matrix, parameters: KernelParameters, profile: Profile, accumulator: Accumulator
) -> None:
    rows = _plain_csr(sparse.csr_array(X))
    accumulator = _by_panel(
        accumulator, n_panels=1, panel_size=profile.n_functions, dtype=np.float64
    )
    norms = squared_norms(parameters.vectors)
    _sparse_rows(rows, _inverted_index(parameters), profile, norms, accumulator)


def _run_dense(
    X: Matrix,
    scaling: Scaling,
    parameters: KernelParameters,
    *,
    profile: Profile,
    accumulator: Accumulator,
    dtype: DTypeLike,
) -> None:
    panels = _panels(parameters, dtype)
    n_panels, _, panel_size = panels.shape
    accumulator = _by_panel(accumulator, n_panels=n_panels, panel_size=panel_size, dtype=dtype)
    tile = aligned((TILE_ROWS, panel_size), dtype)
    buffers = _Buffers(
        rows=np.empty((TILE_ROWS, X.shape[1] + 2), dtype),
        row_norms=np.empty(TILE_ROWS),
        tile=tile,
        values=tile.reshape(-1),
    )
    n_outputs = accumulator.weights.shape[1]
    is_exponential = parameters.profile in (DECAY, MATERN)
    dense_tiles = partial(
        _dense_tiles,
        scaling=np.array([scaling.mean, scaling.centre, 1 / scaling.scale]),
        panels=panels,
        buffers=buffers,
        profile=profile,
        function_norms=None if is_exponential else squared_norms(parameters.vectors),
        sums=np.empty((TILE_ROWS, n_outputs), dtype) if n_outputs else None,
    )
    # numba compiles again for each dtype and layout, so other rows are converted in batches.
    row_type = np.result_type(X.dtype, dtype)
    if not sparse.issparse(X) and X.dtype == row_type and X.flags.c_contiguous:
        dense_tiles(read_only(X), accumulator=accumulator)
        return
    step = TILE_ROWS * max(_CONVERTED_VALUES // buffers.rows.size, 1)
    for top in range(0, X.shape[0], step):
        span = slice(top, top + step)
        part = accumulator._replace(
            out=accumulator.out[span] if accumulator.weights.size else accumulator.out,
            buckets=accumulator.buckets[span],
            signs=accumulator.signs[span],
        )
        converted = np.ascontiguousarray(as_dense(X[span]), row_type)
        dense_tiles(read_only(converted), accumulator=part)
