"""A solver for small support vector machines: SMO with second-order pair selection.

The method is that of Fan, Chen and Lin (2005), on signed coefficients `b`. It maximises
`targets @ b - epsilon * |b|.sum() - b @ K @ b / 2`, with `b.sum() == 0` and each `b` within its
bounds. That covers classification, where `epsilon` is 0, and regression.
"""

from typing import NamedTuple

import numpy as np

from dxnv.numerics.jit import compiled, use_widest_vectors
from dxnv.numerics.kernel_tiles import decay
from dxnv.numerics.matrices import Array

TOLERANCE = 1e-3
_CACHE_VALUES = 2**24
_LEAST_CURVATURE = 1e-7
_BLOCKED = 1e30


class LocalKernel(NamedTuple):
    """RBF if `degree` is 0, and else `(gamma * x.z + coef0) ** degree`."""

    gamma: float
    degree: int
    coef0: float


@compiled
def kernel_row(kernel: LocalKernel, point: Array, columns: Array, out: Array) -> None:
    """The kernel between `point` and each of the points that are the columns of `columns`."""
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
    """Room for the kernel rows of any problem of up to `n_points`."""
    size = padded(n_points)
    return np.empty(max(min(size * size, _CACHE_VALUES), 3 * size), np.float32)


@compiled
def padded(count: int) -> int:
    """A length that vector loops run through without a remainder."""
    return (count + 63) // 64 * 64


class _Rows(NamedTuple):
    """Kernel rows, computed on first use. `turn` holds the next slot to fill."""

    kernel: LocalKernel
    points: Array
    members: Array
    columns: Array
    values: Array
    slots: Array
    owners: Array
    turn: Array


@compiled
def _row(rows: _Rows, i: int, spared: int) -> Array:
    if rows.slots[i] < 0:
        slot = rows.turn[0]
        if rows.owners[slot] == spared:
            slot = (slot + 1) % len(rows.owners)
        if rows.owners[slot] >= 0:
            rows.slots[rows.owners[slot]] = -1
        rows.slots[i], rows.owners[slot], rows.turn[0] = slot, i, (slot + 1) % len(rows.owners)
        kernel_row(rows.kernel, rows.points[rows.members[i]], rows.columns, rows.values[slot])
    return rows.values[rows.slots[i]]


@compiled
def _tagged(value: np.float32, position: int) -> np.int64:
    """An integer that sorts as `value` does. Unlike an argmax, a maximum of these vectorises."""
    bits = np.float32(value).view(np.int32)
    return np.int64(np.int32(bits ^ ((bits >> 31) & 0x7FFFFFFF))) << 32 | position


@compiled
def _steepest(gradient: Array, rise: Array, step: np.float32, up: Array, down: Array) -> int:
    """Apply the last step to the gradient, and find the coefficient that gains most by rising."""
    use_widest_vectors()
    best = np.int64(-(2**63))
    for j in range(gradient.size):
        gradient[j] -= step * (up[j] - down[j])
        best = max(best, _tagged(gradient[j] + rise[j], j))
    return int(best & 0xFFFFFFFF)


@compiled
def _partner(
    gradient: Array, fall: Array, top: np.float32, diagonal: Array, row: Array, i: int
) -> int:
    """The coefficient whose fall, as `i` rises, gains most; or -1 if the optimum is reached."""
    use_widest_vectors()
    best, violations, own = np.int64(0), np.int32(0), diagonal[i]
    for j in range(gradient.size):
        gap = max(top - gradient[j] - fall[j], np.float32(0))
        curvature = max(own + diagonal[j] - row[j] - row[j], np.float32(_LEAST_CURVATURE))
        best = max(best, np.int64(np.float32(gap * gap / curvature).view(np.int32)) << 32 | j)
        violations = np.int32(violations + np.int32(gap > np.float32(TOLERANCE)))
    return int(best & 0xFFFFFFFF) if violations else -1


@compiled
def _slopes(b: float, lower: float, upper: float, epsilon: float) -> tuple[float, float]:
    """What the tube and the bounds add to a coefficient's gradient, upwards and downwards."""
    rise = -_BLOCKED if b >= upper else -epsilon if b >= 0 else epsilon
    fall = _BLOCKED if b <= lower else epsilon if b <= 0 else -epsilon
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
    """The coefficients, the bias, and whether the optimum was reached.

    The problem's rows are `points[members]`, in float32.
    """
    n, size = len(members), padded(len(members))
    columns = np.zeros((points.shape[1], size), np.float32)
    gradient, diagonal = np.zeros(size, np.float32), np.ones(size, np.float32)
    rise, fall = np.full(size, -_BLOCKED, np.float32), np.full(size, _BLOCKED, np.float32)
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
    values = cache[: n_slots * size].reshape(n_slots, size)
    rows = _Rows(
        kernel,
        points,
        members,
        columns,
        values,
        np.full(n, -1),
        np.full(n_slots, -1),
        np.zeros(1, np.int64),
    )

    b, converged = np.zeros(n), False
    i = _steepest(gradient, rise, np.float32(0), diagonal, diagonal)
    for _ in range(10_000 + 300 * n):
        if i >= n:  # Only overflow lets the padding win.
            return b, np.nan, False
        up, top = _row(rows, i, i), gradient[i] + rise[i]
        j = _partner(gradient, fall, top, diagonal, up, i)
        if not 0 <= j < n:
            converged = True
            break
        down = _row(rows, j, i)
        curvature = max(diagonal[i] + diagonal[j] - 2.0 * up[j], _LEAST_CURVATURE)
        # The tube has a kink at zero, which a step may reach but not cross.
        ceiling, floor = upper[i] if b[i] >= 0 else 0.0, lower[j] if b[j] <= 0 else 0.0
        step = min((top - gradient[j] - fall[j]) / curvature, ceiling - b[i], b[j] - floor)
        b[i] = ceiling if step == ceiling - b[i] else b[i] + step
        b[j] = floor if step == b[j] - floor else b[j] - step
        for moved in i, j:
            rise[moved], fall[moved] = _slopes(b[moved], lower[moved], upper[moved], epsilon)
        i = _steepest(gradient, rise, np.float32(step), up, down)

    return b, _bias(gradient[:n], rise, fall), converged


@compiled
def _bias(gradient: Array, rise: Array, fall: Array) -> float:
    """The mean that the free coefficients ask for; or the middle of what the others allow."""
    total, n_free, least, most = 0.0, 0, -np.inf, np.inf
    for i in range(len(gradient)):
        least, most = max(least, gradient[i] + rise[i]), min(most, gradient[i] + fall[i])
        if rise[i] == fall[i]:
            total, n_free = total + gradient[i] + rise[i], n_free + 1
    return total / n_free if n_free else (least + most) / 2
