"""A solver for small support vector machines: SMO with second-order pair selection.

The method is that of Fan, Chen and Lin (2005), on signed dual coefficients `b`. It maximises
`targets @ b - epsilon * |b|.sum() - b @ K @ b / 2`, with `b.sum() == 0` and each `b` within its
bounds. That covers classification, where `epsilon` is 0, and regression.

Each step raises one coefficient, `i`, and lowers another, `j`, by the same amount. `gradient` is
that of the smooth terms alone. The objective's slope is `gradient + rise` just above a coefficient,
and `gradient + fall` just below it. In shapes, `size` is the number of rows after padding.
"""

import math
from typing import NamedTuple, Self

import numpy as np

from dxnv.numerics.jit import compiled, subroutine, use_widest_vectors
from dxnv.numerics.kernels.kernel_profiles import decay, mixed_matern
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
"""The further steps allowed for each row. With `_BASE_STEPS`, it bounds one machine's time."""


_LOG_2 = math.log(2)


class Polynomial(NamedTuple):
    """The kernel `(gamma * x.z + coef0) ** degree`.

    None in its place means the RBF kernel, and numba then compiles that alone.
    """

    degree: int
    coef0: float

    @classmethod
    def of(cls, degree: int, coef0: float) -> Self | None:
        """The polynomial, or None for a `degree` of 0, which stands for the RBF kernel."""
        return cls(int(degree), float(coef0)) if degree else None


@subroutine
def kernel_row(
    gamma: float,
    polynomial: Polynomial | None,
    smoothness: float | None,
    point: Array,
    columns: Array,
    out: Array,
) -> None:
    """Write into `out` the kernel between `point` and each of n other points.

    `point` is (n_columns,), the others are transposed in `columns` (n_columns, n or more), and
    `out` is (n,). All are float32. With a `smoothness`, the kernel is `mixed_matern`.
    """
    use_widest_vectors()
    n = len(out)
    for j in range(n):
        out[j] = 0
    for k in range(len(point)):
        x = point[k]
        if polynomial is not None:
            for j in range(n):
                out[j] += x * columns[k, j]
        else:
            for j in range(n):
                difference = x - columns[k, j]
                out[j] += difference * difference
    if polynomial is not None:
        for j in range(n):
            out[j] = (gamma * out[j] + polynomial.coef0) ** polynomial.degree
    elif smoothness is not None:
        mixed_matern(out, np.float32(gamma), np.float32(smoothness))
    else:
        decay(out, np.float32(gamma / _LOG_2))


class Problems(NamedTuple):
    """SVM dual problems, concatenated. An *entry* is one row in one problem."""

    starts: Array  # (n_problems + 1,): each problem's first entry
    # For each problem.
    origins: Array  # (n_problems, n_columns): subtracted from points before the kernel is applied
    gammas: Array
    epsilons: Array
    # For each entry.
    rows: Array  # positions in the table of points
    targets: Array
    lower: Array  # the coefficient's bounds
    upper: Array


class Solutions(NamedTuple):
    """The solutions of `Problems`. A bias is NaN if the kernel overflowed, and 0 with no rows."""

    coefficients: Array  # (n_entries,)
    biases: Array  # (n_problems,)
    converged: Array  # (n_problems,)


def solve(problems: Problems, points: Array, polynomial: Polynomial | None) -> Solutions:
    """Solve `problems`, whose rows are in `points`: float32, of shape (n_points, n_columns)."""
    n_rows = problems.starts[1:] - problems.starts[:-1]
    solutions = Solutions(
        coefficients=np.zeros(len(problems.rows)),
        biases=np.zeros(len(n_rows)),
        converged=n_rows == 0,
    )
    # Vector loops run through a multiple of 64 without a remainder.
    sizes = (n_rows + 63) // 64 * 64
    largest = int(sizes.max())
    if largest:
        n_slots = max(min(largest, _CACHE_VALUES // largest), 3)
        _solve(problems, sizes, points, polynomial, (n_slots, largest), solutions)
    return solutions


@subroutine
def _claim_slot(slot_of: Array, row_in: Array, last_slot: int, row: int, spared: int) -> int:
    """Give `row` of the kernel matrix the cache's next slot in rotation, but keep row `spared`.

    `slot_of`, (size,), says where each row is cached, and `row_in`, (n_slots,), which row each slot
    holds. Both have -1 for none, and are written to.
    """
    slot = last_slot
    while slot == last_slot or row_in[slot] == spared:
        slot = slot + 1 if slot + 1 < len(row_in) else 0
    if row_in[slot] >= 0:
        slot_of[row_in[slot]] = -1
    slot_of[row] = slot
    row_in[slot] = row
    return slot


@subroutine
def _sort_key(value: np.float32, position: int) -> np.int64:
    """An integer that sorts as `value` does, with `position` in its low 32 bits.

    Unlike an argmax, a maximum of these vectorises.
    """
    bits = np.float32(value).view(np.int32)
    return np.int64(np.int32(bits ^ ((bits >> 31) & 0x7FFFFFFF))) << 32 | position


@subroutine
def _update_and_select_first(
    gradient: Array, rise: Array, step: np.float32, row_i: Array, row_j: Array
) -> np.int64:
    """Apply the last step to `gradient`, and return the coefficient that gains most by rising.

    All arrays are (size,). `row_i` and `row_j` are the kernel rows of the pair that moved.
    """
    use_widest_vectors()
    best = np.int64(-(2**63))
    for k in range(len(gradient)):
        gradient[k] -= step * (row_i[k] - row_j[k])
        best = max(best, _sort_key(gradient[k] + rise[k], k))
    return best & 0xFFFFFFFF


@subroutine
def _select_second(
    gradient: Array, fall: Array, slope_i: np.float32, diagonal: Array, row_i: Array, i: int
) -> np.int64 | int:
    """Second-order selection of `j`, the coefficient to lower as `i` rises; -1 at the optimum.

    All arrays are (size,). `diagonal` and `row_i` are those of the kernel matrix.
    """
    use_widest_vectors()
    best = np.int64(0)
    violations = np.int32(0)
    diagonal_i = diagonal[i]
    for j in range(len(gradient)):
        gap = max(slope_i - gradient[j] - fall[j], np.float32(0))
        curvature = max(
            diagonal_i + diagonal[j] - row_i[j] - row_i[j], np.float32(_LEAST_CURVATURE)
        )
        # A gain is never negative, so its bits sort without the help of `_sort_key`.
        best = max(best, np.int64(np.float32(gap * gap / curvature).view(np.int32)) << 32 | j)
        violations = np.int32(violations + np.int32(gap > np.float32(TOLERANCE)))
    return best & 0xFFFFFFFF if violations else -1


@subroutine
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
def _solve(
    problems: Problems,
    sizes: Array,
    points: Array,
    polynomial: Polynomial | None,
    cache_shape: tuple[int, int],
    solutions: Solutions,
) -> None:
    """`solve` into `solutions`. `sizes` are the problems' rows after padding.

    Rows of the kernel matrix are computed on first use, and kept in a cache of (n_slots, largest
    size). This is one long function because each level of calls compiles its callees again.
    """
    starts, origins, gammas, epsilons, rows, targets, lower, upper = problems
    b = solutions.coefficients
    n_columns = points.shape[1]
    n_slots, largest = cache_shape
    cache = np.empty(cache_shape, np.float32)
    slot_of, row_in = np.empty(largest, np.int64), np.empty(n_slots, np.int64)
    shifted = np.empty((largest, n_columns), np.float32)
    columns = np.empty((n_columns, largest), np.float32)
    vectors = np.empty((4, largest), np.float32)
    for problem in range(len(sizes)):
        first, size = starts[problem], sizes[problem]
        n = starts[problem + 1] - first
        if n == 0:
            continue
        gamma, epsilon = gammas[problem], epsilons[problem]
        gradient, diagonal, rise, fall = vectors[0, :size], vectors[1], vectors[2], vectors[3]
        for i in range(size):
            slot_of[i] = -1
            gradient[i], diagonal[i], rise[i], fall[i] = 0, 1, -_BLOCKED, _BLOCKED
            if i >= n:
                for k in range(n_columns):
                    columns[k, i] = 0
                continue
            entry, square = first + i, 0.0
            for k in range(n_columns):
                x = points[rows[entry], k] - origins[problem, k]
                shifted[i, k] = columns[k, i] = x
                square += x * x
            if polynomial is not None:
                diagonal[i] = (gamma * square + polynomial.coef0) ** polynomial.degree
            gradient[i] = targets[entry]
            rise[i], fall[i] = _slopes(0.0, lower[entry], upper[entry], epsilon)
        for slot in range(n_slots):
            row_in[slot] = -1
        slot = n_slots - 1

        # No step has been taken yet, so any finite rows will do.
        step, row_i, row_j = 0.0, diagonal, diagonal
        steps_left = _BASE_STEPS + _STEPS_PER_ROW * n
        while True:
            i = _update_and_select_first(gradient, rise, np.float32(step), row_i, row_j)
            if i >= n or steps_left == 0:  # Only overflow lets the padding win.
                break
            steps_left -= 1
            if slot_of[i] < 0:
                slot = _claim_slot(slot_of, row_in, slot, i, i)
                kernel_row(gamma, polynomial, None, shifted[i], columns, cache[slot, :size])
            row_i = cache[slot_of[i]]
            slope_i = gradient[i] + rise[i]
            j = _select_second(gradient, fall, slope_i, diagonal, row_i, i)
            if not 0 <= j < n:
                solutions.converged[problem] = True
                break
            if slot_of[j] < 0:
                slot = _claim_slot(slot_of, row_in, slot, j, i)
                kernel_row(gamma, polynomial, None, shifted[j], columns, cache[slot, :size])
            row_j = cache[slot_of[j]]
            curvature = max(diagonal[i] + diagonal[j] - 2.0 * row_i[j], _LEAST_CURVATURE)
            b_i, b_j = b[first + i], b[first + j]
            # The tube has a kink at zero, which a step may reach but not cross.
            ceiling = upper[first + i] if b_i >= 0 else 0.0
            floor = lower[first + j] if b_j <= 0 else 0.0
            step = (slope_i - gradient[j] - fall[j]) / curvature
            step = min(min(step, ceiling - b_i), b_j - floor)
            b[first + i] = ceiling if step == ceiling - b_i else b_i + step
            b[first + j] = floor if step == b_j - floor else b_j - step
            for moved in i, j:
                entry = first + moved
                rise[moved], fall[moved] = _slopes(b[entry], lower[entry], upper[entry], epsilon)
        solutions.biases[problem] = _bias(gradient, rise, fall, n) if i < n else np.nan


@subroutine
def _bias(gradient: Array, rise: Array, fall: Array, n: int) -> float:
    """The bias: the free coefficients' mean slope, or with none the middle of its feasible range.

    The arrays are (size,), and `n` is the number of rows before padding.
    """
    total, n_free = 0.0, 0
    least, most = -np.inf, np.inf
    for i in range(n):
        least = max(least, np.float64(gradient[i] + rise[i]))
        most = min(most, np.float64(gradient[i] + fall[i]))
        if rise[i] == fall[i]:
            total = total + gradient[i] + rise[i]
            n_free += 1
    return total / n_free if n_free else (least + most) / 2
