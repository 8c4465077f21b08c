"""A solver for small support vector machines: SMO with second-order pair selection.

The method is that of Fan, Chen and Lin (2005), on signed dual coefficients `b`. It maximises
`targets @ b - epsilon * |b|.sum() - b @ K @ b / 2`, with `b.sum() == 0` and each `b` within its
bounds. That covers classification, where `epsilon` is 0, and regression.

Each step raises one coefficient, `i`, and lowers another, `j`, by the same amount. `gradient` is
that of the smooth terms alone. The objective's slope is `gradient + rise` just above a coefficient,
and `gradient + fall` just below it. In shapes, `size` is the number of rows after padding.
"""

from typing import NamedTuple

import numpy as np

from dxnv.numerics.jit import compiled, use_widest_vectors
from dxnv.numerics.kernel_tiles import decay
from dxnv.numerics.matrices import Array

TOLERANCE = 1e-3
"""The solver stops when no pair of coefficients violates optimality by more than this."""

_CACHE_VALUES = 2**24
"""Bounds the kernel cache at 67 MB, which holds the whole matrix for up to 4,096 rows."""

_LEAST_CURVATURE = 1e-7
"""Keeps a step finite where two rows are identical, or the kernel is not positive definite."""

_BLOCKED = 1e30
"""A slope that keeps a coefficient at its bound, or in the padding, from being selected."""

_BASE_STEPS = 10_000
"""The steps that any problem may take before the solver gives up on it."""

_STEPS_PER_ROW = 300
"""The further steps that each row allows. With the above, it bounds the time for one machine."""


class LocalKernel(NamedTuple):
    """A local model's kernel: RBF if `degree` is 0, and else `(gamma * x.z + coef0) ** degree`."""

    gamma: float
    degree: int
    coef0: float


@compiled
def kernel_row(kernel: LocalKernel, point: Array, columns: Array, out: Array) -> None:
    """Write into `out` the kernel between `point` and each of n other points.

    `point` is (n_columns,), the others are transposed in `columns` (n_columns, n), and `out` is
    (n,). All are float32.
    """
    use_widest_vectors()
    for j in range(out.size):
        out[j] = 0
    for k in range(point.size):
        x, column = point[k], columns[k]
        if kernel.degree:
            for j in range(out.size):
                out[j] += x * column[j]
        else:
            for j in range(out.size):
                out[j] += (x - column[j]) * (x - column[j])
    if kernel.degree:
        for j in range(out.size):
            out[j] = (kernel.gamma * out[j] + kernel.coef0) ** kernel.degree
        return
    rate = np.float32(kernel.gamma / np.log(2))
    for j in range(out.size):
        out[j] *= rate
    decay(out)


@compiled
def cache_for(n_points: int) -> Array:
    """A flat float32 buffer for the kernel rows of any problem of up to `n_points` rows."""
    size = padded(n_points)
    return np.empty(max(min(size * size, _CACHE_VALUES), 3 * size), np.float32)


@compiled
def padded(count: int) -> int:
    """`count`, rounded up to a length that vector loops run through without a remainder."""
    return (count + 63) // 64 * 64


class _RowCache(NamedTuple):
    """Rows of the kernel matrix, computed on first use and evicted in rotation."""

    kernel: LocalKernel
    points: Array  # (n_points, n_columns)
    members: Array  # (n,): the problem's rows, as positions in `points`
    columns: Array  # (n_columns, size): those rows, transposed
    values: Array  # (n_slots, size)
    slot_of: Array  # (n,): where each row is cached, or -1
    row_in: Array  # (n_slots,): the row that each slot holds, or -1
    next_slot: Array  # (1,): an array, because a tuple's fields cannot be assigned


@compiled
def _cached_row(cache: _RowCache, i: int, spared: int) -> Array:
    """Row `i` of the kernel matrix, (size,). A miss writes to `cache`, but keeps `spared`."""
    if cache.slot_of[i] < 0:
        slot = cache.next_slot[0]
        if cache.row_in[slot] == spared:
            slot = (slot + 1) % len(cache.row_in)
        if cache.row_in[slot] >= 0:
            cache.slot_of[cache.row_in[slot]] = -1
        cache.slot_of[i] = slot
        cache.row_in[slot] = i
        cache.next_slot[0] = (slot + 1) % len(cache.row_in)
        kernel_row(cache.kernel, cache.points[cache.members[i]], cache.columns, cache.values[slot])
    return cache.values[cache.slot_of[i]]


@compiled
def _sort_key(value: np.float32, position: int) -> np.int64:
    """An integer that sorts as `value` does, with `position` in its low 32 bits.

    Unlike an argmax, a maximum of these vectorises.
    """
    bits = np.float32(value).view(np.int32)
    return np.int64(np.int32(bits ^ ((bits >> 31) & 0x7FFFFFFF))) << 32 | position


@compiled
def _update_and_select_first(
    gradient: Array, rise: Array, step: np.float32, row_i: Array, row_j: Array
) -> int:
    """Apply the last step to `gradient`, and return the coefficient that gains most by rising.

    All arrays are (size,). `row_i` and `row_j` are the kernel rows of the pair that moved.
    """
    use_widest_vectors()
    best = np.int64(-(2**63))
    for k in range(gradient.size):
        gradient[k] -= step * (row_i[k] - row_j[k])
        best = max(best, _sort_key(gradient[k] + rise[k], k))
    return int(best & 0xFFFFFFFF)


@compiled
def _select_second(
    gradient: Array, fall: Array, slope_i: np.float32, diagonal: Array, row_i: Array, i: int
) -> int:
    """The coefficient whose fall, as `i` rises, gains most; or -1 if the optimum is reached.

    All arrays are (size,). `diagonal` and `row_i` are those of the kernel matrix.
    """
    use_widest_vectors()
    best = np.int64(0)
    violations = np.int32(0)
    diagonal_i = diagonal[i]
    for j in range(gradient.size):
        gap = max(slope_i - gradient[j] - fall[j], np.float32(0))
        curvature = max(
            diagonal_i + diagonal[j] - row_i[j] - row_i[j], np.float32(_LEAST_CURVATURE)
        )
        # A gain is never negative, so its bits sort without the help of `_sort_key`.
        best = max(best, np.int64(np.float32(gap * gap / curvature).view(np.int32)) << 32 | j)
        violations = np.int32(violations + np.int32(gap > np.float32(TOLERANCE)))
    return int(best & 0xFFFFFFFF) if violations else -1


@compiled
def _slopes(b: float, lower: float, upper: float, epsilon: float) -> tuple[float, float]:
    """A coefficient's `rise` and `fall`: what the tube and the bounds add to its gradient."""
    if b >= upper:
        rise = -_BLOCKED
    elif b >= 0:
        rise = -epsilon
    else:
        rise = epsilon

    if b <= lower:
        fall = _BLOCKED
    elif b <= 0:
        fall = epsilon
    else:
        fall = -epsilon
    return rise, fall


@compiled
def solve(
    kernel: LocalKernel,
    points: Array,
    members: Array,
    targets: Array,
    lower: Array,
    upper: Array,
    epsilon: float,
    cache: Array,
) -> tuple[Array, float, bool]:
    """Solve one SVM's dual. Returns the coefficients (n,), the bias, and whether it converged.

    The problem's rows are `points[members]`, where `points` is float32 (n_points, n_columns).
    `members`, `targets` and the bounds `lower` and `upper` are (n,). Only `cache`, which comes from
    `cache_for`, is written to. The bias is NaN if the kernel overflowed.
    """
    n = len(members)
    size = padded(n)
    columns = np.zeros((points.shape[1], size), np.float32)
    gradient = np.zeros(size, np.float32)
    diagonal = np.ones(size, np.float32)
    rise = np.full(size, -_BLOCKED, np.float32)
    fall = np.full(size, _BLOCKED, np.float32)
    for i in range(n):
        square = 0.0
        for k in range(points.shape[1]):
            columns[k, i] = points[members[i], k]
            square += columns[k, i] * columns[k, i]
        if kernel.degree:
            diagonal[i] = (kernel.gamma * square + kernel.coef0) ** kernel.degree
        gradient[i] = targets[i]
        rise[i], fall[i] = _slopes(0.0, lower[i], upper[i], epsilon)
    n_slots = min(size, cache.size // size)
    rows = _RowCache(
        kernel=kernel,
        points=points,
        members=members,
        columns=columns,
        values=cache[: n_slots * size].reshape(n_slots, size),
        slot_of=np.full(n, -1),
        row_in=np.full(n_slots, -1),
        next_slot=np.zeros(1, np.int64),
    )

    b = np.zeros(n)
    converged = False
    # No step has been taken yet, so any finite rows will do.
    i = _update_and_select_first(gradient, rise, step=np.float32(0), row_i=diagonal, row_j=diagonal)
    for _ in range(_BASE_STEPS + _STEPS_PER_ROW * n):
        if i >= n:  # Only overflow lets the padding win.
            return b, np.nan, False
        row_i = _cached_row(rows, i, spared=i)
        slope_i = gradient[i] + rise[i]
        j = _select_second(gradient, fall, slope_i=slope_i, diagonal=diagonal, row_i=row_i, i=i)
        if not 0 <= j < n:
            converged = True
            break
        row_j = _cached_row(rows, j, spared=i)
        curvature = max(diagonal[i] + diagonal[j] - 2.0 * row_i[j], _LEAST_CURVATURE)
        # The tube has a kink at zero, which a step may reach but not cross.
        ceiling = upper[i] if b[i] >= 0 else 0.0
        floor = lower[j] if b[j] <= 0 else 0.0
        step = min((slope_i - gradient[j] - fall[j]) / curvature, ceiling - b[i], b[j] - floor)
        b[i] = ceiling if step == ceiling - b[i] else b[i] + step
        b[j] = floor if step == b[j] - floor else b[j] - step
        for moved in i, j:
            rise[moved], fall[moved] = _slopes(b[moved], lower[moved], upper[moved], epsilon)
        i = _update_and_select_first(
            gradient, rise, step=np.float32(step), row_i=row_i, row_j=row_j
        )

    return b, _bias(gradient[:n], rise, fall), converged


@compiled
def _bias(gradient: Array, rise: Array, fall: Array) -> float:
    """The bias: the free coefficients' mean slope, or else the middle of what the others allow.

    `gradient` is (n,), and `rise` and `fall` are (size,).
    """
    total, n_free = 0.0, 0
    least, most = -np.inf, np.inf
    for i in range(len(gradient)):
        least = max(least, gradient[i] + rise[i])
        most = min(most, gradient[i] + fall[i])
        if rise[i] == fall[i]:
            total = total + gradient[i] + rise[i]
            n_free += 1
    return total / n_free if n_free else (least + most) / 2
