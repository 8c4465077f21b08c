"""The fused loop: from dense raw rows to weighted sums of kernel values, in one SIMD loop.

Each SIMD lane holds one row. So a few rows at a time are transformed, compared with every landmark
and summed without leaving the first-level cache, however few the columns and landmarks are.
"""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import DTypeLike

from dxnv.numerics.jit import compiled, subroutine, use_widest_vectors
from dxnv.numerics.kernels.kernel_profiles import DECAY, DEEPEST_DECAY, MATERN
from dxnv.numerics.kernels.kernel_tiles import LARGEST_DOUBLE, LARGEST_SINGLE, KernelParameters
from dxnv.numerics.kernels.vectors import (
    absolute,
    entry,
    exp2_negative,
    floor,
    if_nan,
    interpolate,
    load,
    load_row,
    load_two,
    new_buffer,
    prefetch,
    rounded_for,
    sqrt,
    store,
    transpose,
    zeros,
)
from dxnv.numerics.matrices import Array, as_matrix, read_only

BLOCK = 4
"""The landmarks, or outputs, whose sums are held in registers. Both are padded to a multiple."""
_PANEL = 128
"""Landmarks whose values are held at once. Summing by panels also keeps the rounding small."""
_MOST_COORDINATES = 2**20
"""The most landmarks x columns. Larger sets fall out of cache, and are faster with BLAS."""
_LOG_2 = math.log(2)


@dataclass(frozen=True)
class InputTransform:
    """The map applied before the kernel: `((x - centre) * slopes + curve(x)) @ mixing`.

    NaN counts as `imputed`, and the first term is clipped to `largest`. Column k's curve has the
    values `curves[k]` at even steps of `s / (1 + |s|)`, for `s = (x - median) * inverse_spread`.
    """

    imputed: Array
    centre: Array
    slopes: Array
    largest: float = math.inf
    median: Array | float = 0.0
    inverse_spread: Array | float = 0.0
    curves: Array | None = None
    mixing: Array | None = None


class _Inputs(NamedTuple):
    """An `InputTransform` for the compiled loop. An array that is None there has no rows here.

    `linear` and `quantile` are the `_affine_terms` of the first term and of `s`. `curves` is
    (n_columns, n_steps + 1), and `mixing` is transposed and padded.
    """

    linear: Array
    quantile: Array
    largest: float
    curves: Array
    mixing: Array


class _Functions(NamedTuple):
    """`KernelParameters` and weights for the compiled loop, whose landmarks and outputs are padded.

    `landmarks` is (n_landmarks, n_columns + 2): the factors of `[x, 1, x.x]`, or with `manhattan`
    their own coordinates. `weights` is (n_outputs, n_landmarks). The last two fields are as in
    `apply_matern`.
    """

    landmarks: Array
    weights: Array
    is_triangular: bool
    manhattan: bool
    slope: float
    is_matern: bool
    linear: float
    quadratic: float


@subroutine
def _load_columns(X: Array, top: int, raw: Array) -> None:
    """Fill `raw` (columns x lanes) with the rows from `top` on. Spare lanes repeat the last row."""
    n_columns, n_lanes = raw.shape
    n_in_blocks = n_columns - n_columns % 4 if top + n_lanes <= len(X) else 0
    for lane in range(0, n_lanes, 8):
        for k in range(0, n_in_blocks, 4):
            transpose(X, top + lane, k, raw, lane)
    for k in range(n_in_blocks, n_columns):
        for lane in range(n_lanes):
            raw[np.uint64(k), lane] = entry(X, min(top + lane, len(X) - 1), k)


@subroutine
def _affine(x: Any, terms: Array, k: int, largest: float, points: Array) -> Any:
    """Apply column `k`'s `_affine_terms` to the vector `x`, impute NaN, and clip."""
    value = (x - entry(terms, k, 0)) * entry(terms, k, 1) + entry(terms, k, 2)
    value = if_nan(rounded_for(points, value), entry(terms, k, 3))
    return np.minimum(np.maximum(value, -largest), largest)


@subroutine
def _load_points(
    X: Array, top: int, inputs: _Inputs, raw: Array, positions: Array, points: Array
) -> None:
    """Fill the buffer `points` with the columns of the rows from `top` on, before any mixing.

    `raw` and the buffer `positions` are scratch space.
    """
    use_widest_vectors()
    linear, quantile, largest, curves, _ = inputs
    n_steps, n_lanes = curves.shape[1] - 1, raw.shape[1]
    _load_columns(X, top, raw)
    for k in range(len(raw)):
        prefetch(X, top + n_lanes, k * n_lanes)
        x = load_row(raw, k, points)
        store(points, k, _affine(x, linear, k, largest, points))
        if len(curves):
            s = _affine(x, quantile, k, largest, points)
            store(positions, k, (s / (absolute(s) + 1.0) + 1.0) * (n_steps / 2))
    # In a loop of their own, the lookups do not wait for the divisions.
    for k in range(len(curves)):
        position = load(positions, k)
        step = np.minimum(floor(position), n_steps - 1.0)
        store(points, k, load(points, k) + interpolate(curves, k, step, position - step))


@subroutine
def multiply(
    matrix: Array,
    corner: tuple[int, int],
    shape: tuple[int, int],
    source: Array,
    out: Array,
    is_triangular: bool,
) -> None:
    """`out = part @ source` for two buffers, and the part of `matrix` at `corner` of `shape`.

    The part's height is a multiple of `BLOCK`; or it is 1, and its width is even. The zeros above
    the diagonal are skipped if `matrix` `is_triangular`.
    """
    use_widest_vectors()
    top, left = corner
    if shape[0] == 1:
        a = b = zeros(out)
        for k in range(0, shape[1], 2):
            a += load(source, k) * entry(matrix, top, left + k)
            b += load(source, k + 1) * entry(matrix, top, left + k + 1)
        store(out, 0, a + b)
        return
    for i in range(0, shape[0], BLOCK):
        a = b = c = d = zeros(out)
        width = min(shape[1], top + i + BLOCK - left) if is_triangular else shape[1]
        for k in range(width):
            x = load(source, k)
            a += x * entry(matrix, top + i, left + k)
            b += x * entry(matrix, top + i + 1, left + k)
            c += x * entry(matrix, top + i + 2, left + k)
            d += x * entry(matrix, top + i + 3, left + k)
        store(out, i, a)
        store(out, i + 1, b)
        store(out, i + 2, c)
        store(out, i + 3, d)


@subroutine
def distances(
    landmarks: Array, top: int, shape: tuple[int, int], points: Array, out: Array, manhattan: bool
) -> None:
    """Fill the buffer `out` with the distances from the buffer `points` to some `landmarks`.

    Those are the part of `shape` from row `top` on, whose height is a multiple of `BLOCK`. The
    distances are L1 if `manhattan`, and else squared.
    """
    use_widest_vectors()
    for i in range(0, shape[0], BLOCK):
        a = b = c = d = zeros(out)
        for k in range(shape[1]):
            x = load(points, k)
            p, q = x - entry(landmarks, top + i, k), x - entry(landmarks, top + i + 1, k)
            r, s = x - entry(landmarks, top + i + 2, k), x - entry(landmarks, top + i + 3, k)
            if manhattan:
                a, b, c, d = a + absolute(p), b + absolute(q), c + absolute(r), d + absolute(s)
            else:
                a, b, c, d = a + p * p, b + q * q, c + r * r, d + s * s
        store(out, i, a)
        store(out, i + 1, b)
        store(out, i + 2, c)
        store(out, i + 3, d)


@subroutine
def apply_decay(values: Array, count: int, slope: float) -> None:
    """Replace an even `count` of vectors `t` in a buffer by `2 ** -(slope * t)`."""
    use_widest_vectors()
    for j in range(0, count, 2):
        t = np.minimum(np.maximum(load_two(values, j) * slope, 0.0), DEEPEST_DECAY)
        store(values, j, exp2_negative(t))


@subroutine
def apply_matern(values: Array, count: int, terms: tuple[float, float, float, float]) -> None:
    """Likewise by `(1 + linear * r + quadratic * r ** 2) * 2 ** -(rate * r)`.

    `r` is `sqrt(slope * t)`.
    """
    use_widest_vectors()
    slope, linear, quadratic, rate = terms
    for j in range(0, count, 2):
        r = np.minimum(sqrt(absolute(load_two(values, j) * slope)), DEEPEST_DECAY / rate)
        store(values, j, (r * (r * quadratic + linear) + 1.0) * exp2_negative(r * rate))


@compiled
def _weighted_sums(
    X: Array,
    inputs: _Inputs,
    functions: _Functions,
    raw: Array,
    buffers: tuple[Array, ...],
    out: Array,
    squared: bool,
    least: bool,
) -> None:
    """Fill `out` (rows x outputs) with the sums, or its one column with their `squared` norm.

    With `least`, that column has each row's least argument of the profile instead.
    """
    use_widest_vectors()
    positions, unmixed, points, values, sums, totals = buffers
    landmarks, weights, is_triangular, manhattan, slope, is_matern, linear, quadratic = functions
    n_columns, n_outputs, n_lanes = landmarks.shape[1] - 2, len(weights), points.shape[1]
    zero = zeros(points)
    dense = np.bool_(False)  # A literal would compile a second version of `multiply`.
    for top in range(0, len(X), n_lanes):
        _load_points(X, top, inputs, raw, positions, unmixed)
        if len(inputs.mixing):
            multiply(inputs.mixing, (0, 0), inputs.mixing.shape, unmixed, points, dense)
        if not manhattan:
            norm = zero
            for k in range(n_columns):
                norm += load(points, k) * load(points, k)
            store(points, n_columns, zero + 1.0)
            store(points, n_columns + 1, norm)

        for first in range(0, len(landmarks), _PANEL):
            count = min(_PANEL, len(landmarks) - first)
            if manhattan:
                distances(landmarks, first, (count, n_columns), points, values, manhattan)
            else:
                multiply(landmarks, (first, 0), (count, n_columns + 2), points, values, dense)
            if least:
                lowest = load(totals if first else values, 0)
                for j in range(count):
                    lowest = np.minimum(load(values, j), lowest)
                store(totals, 0, lowest)
                continue
            if is_matern:
                apply_matern(values, count, (1.0, linear, quadratic, 1.0))
            else:
                apply_decay(values, count, slope)
            multiply(weights, (0, first), (n_outputs, count), values, sums, is_triangular)
            for j in range(n_outputs):
                store(totals, j, load(sums, j) + (load(totals, j) if first else zero))

        if squared:
            norm = zero
            for j in range(n_outputs):
                norm += load(totals, j) * load(totals, j)
            store(totals, 0, norm)
        for j in range(out.shape[1]):
            for lane in range(min(n_lanes, len(X) - top)):
                out[np.uint64(top + lane), j] = entry(totals, j, lane)


@np.errstate(over="ignore", invalid="ignore")
def _affine_terms(origin: Any, slopes: Any, imputed: Array, dtype: DTypeLike) -> Array:
    """The terms that compute `(x - origin) * slopes` in `dtype`, as (n_columns, 4).

    A row holds `a`, `b` and `c` of `(x - a) * b + c`, and then the result for NaN. `c` corrects for
    the rounding of `a`, so that a large origin costs no precision even in float32.
    """
    rounded = np.asarray(origin, dtype)
    terms = rounded, slopes, (rounded - np.float64(origin)) * slopes, (imputed - origin) * slopes
    return np.ascontiguousarray(np.column_stack(np.broadcast_arrays(*terms)), dtype)


def _padded(
    matrix: Array, dtype: DTypeLike, *, axes: tuple[int, ...] = (0,), mode: Any = "constant"
) -> Array:
    """A C-ordered copy, padded up to a multiple of `BLOCK` along the `axes`, as by `np.pad`."""
    padding = [(0, -size % BLOCK if axis in axes else 0) for axis, size in enumerate(matrix.shape)]
    return np.ascontiguousarray(np.pad(matrix, padding, mode), dtype)


@dataclass(frozen=True)
class FusedSums:
    """The function from raw dense rows to `kernel values @ weights`, ready for the fused loop.

    `inputs` has the input transform for each float type that the rows may have.
    """

    inputs: dict[DTypeLike, _Inputs]
    functions: _Functions
    n_outputs: int

    @staticmethod
    def suits(parameters: KernelParameters) -> bool:
        """Whether the fused loop supports these functions, and is faster than tiles for them."""
        is_small = parameters.manhattan or parameters.vectors.size <= _MOST_COORDINATES
        return parameters.profile in (DECAY, MATERN) and is_small

    @classmethod
    def of(
        cls,
        transform: InputTransform,
        parameters: KernelParameters,
        weights: Array,
        dtype: DTypeLike,
    ) -> Self:
        """Prepare the sums with `weights` (functions x outputs), to be computed in `dtype`."""
        nothing = np.empty((0, 0))
        curves = nothing if transform.curves is None else transform.curves
        imputed = transform.imputed
        largest = LARGEST_SINGLE if np.dtype(dtype) == np.float32 else LARGEST_DOUBLE
        inputs: dict[DTypeLike, _Inputs] = {}
        for row_type in np.float32, np.float64:
            precision = np.result_type(row_type, dtype)
            inputs[row_type] = _Inputs(
                linear=_affine_terms(transform.centre, transform.slopes, imputed, precision),
                quantile=_affine_terms(
                    transform.median, transform.inverse_spread, imputed, precision
                ),
                largest=min(transform.largest, largest),
                curves=np.ascontiguousarray(curves, dtype),
                mixing=_padded(nothing if transform.mixing is None else transform.mixing.T, dtype),
            )
        vectors, manhattan = parameters.vectors, parameters.manhattan
        is_matern = parameters.profile == MATERN
        landmarks = np.column_stack(
            [
                vectors if manhattan else parameters.slope * vectors,
                parameters.offsets,
                np.full(len(vectors), parameters.curvature),
            ]
        )
        functions = _Functions(
            landmarks=_padded(
                landmarks / _LOG_2**2 if is_matern else landmarks, dtype, mode="edge"
            ),
            weights=_padded(weights.T, dtype, axes=(0, 1) if weights.shape[1] > 1 else (1,)),
            is_triangular=not np.tril(weights, -1).any(),
            manhattan=manhattan,
            slope=float(parameters.slope) if manhattan else 1.0,
            is_matern=is_matern,
            linear=_LOG_2 if parameters.degree >= 1 else 0.0,
            quadratic=_LOG_2**2 / 3 if parameters.degree >= 2 else 0.0,
        )
        return cls(inputs, functions, n_outputs=weights.shape[1])

    def __call__(self, X: Array, *, squared: bool = False, least: bool = False) -> Array:
        """The float64 sums, as rows x outputs. For the options, see `_weighted_sums`."""
        X = read_only(as_matrix(X))
        inputs, functions = self.inputs[X.dtype.type], self.functions
        # The loop checks no index.
        assert len(inputs.linear) == X.shape[1] >= functions.landmarks.shape[1] - 2
        assert len(functions.landmarks) == functions.weights.shape[1]
        n_points, n_sums = X.shape[1] + BLOCK, len(functions.weights)
        memory = new_buffer(2 * n_points + 2 * n_sums + _PANEL, functions.weights.dtype)
        points, spare = memory[:n_points], memory[n_points : 2 * n_points]
        positions, unmixed = (points, spare) if len(inputs.mixing) else (spare, points)
        sums, totals = memory[-n_sums:], memory[-2 * n_sums : -n_sums]
        values = memory[2 * n_points :][:_PANEL]
        buffers = (positions, unmixed, points, values, sums, totals)
        out = np.empty((len(X), 1 if squared else self.n_outputs))
        raw = np.empty((X.shape[1], points.shape[1]), X.dtype)
        _weighted_sums(X, inputs, functions, raw, buffers, out, squared, least)
        return out
