"""Kernel profiles: the compiled scalar functions that turn distances or products into kernels."""

import math
from typing import Any, NamedTuple

import numpy as np

from dxnv.numerics.jit import subroutine, use_widest_vectors
from dxnv.numerics.kernels.vectors import exp2_coefficients, interpolant
from dxnv.numerics.matrices import Array

# The profiles, as functions of the argument t.
POWER = 0  # t ** degree
DECAY = 1  # 2 ** -t
MATERN = 2  # (a polynomial in r of this degree) * exp(-r), with r = sqrt(t)
COSINE = 3  # t / |x|
TANIMOTO = 4  # t / (x.x + l.l - t)
FOURIER = 5  # cos(2 pi t)

DEEPEST_DECAY = 60.0
"""Decay stops at 2 ** -this, because smaller values would make slow subnormal products."""
_LOG_2 = math.log(2)


class Profile(NamedTuple):
    """The kernel's profile and the number of basis functions, as the compiled loops take them."""

    kind: int
    degree: int
    manhattan: bool
    n_functions: int


# Polynomials that are about as exact as their type: 2 ** -t in t, and cos(2 pi t) in t ** 2.
_EXP2_SINGLE = tuple(exp2_coefficients(32).astype(np.float32))
_EXP2_DOUBLE = tuple(exp2_coefficients(64))
_COS_COEFFICIENTS = tuple(
    interpolant(lambda square: np.cos(2 * np.pi * np.sqrt(square)), 6, 0, 0.25).astype(np.float32)
)


@subroutine
def _exp2_negative(t: Any) -> Any:
    """2 ** -t for t in [0, 126]. It is a polynomial, which vectorises; libm does not."""
    whole = np.rint(t)
    f = t - whole
    if isinstance(t, np.float32):
        c = _EXP2_SINGLE
        fraction = c[0] + f * (c[1] + f * (c[2] + f * (c[3] + f * (c[4] + f * c[5]))))
        # The bits of the float32 2 ** -whole: a bias of 127, above 23 bits of significand.
        exponent = np.int32((np.int32(127) - np.int32(whole)) << np.int32(23))
        return fraction * exponent.view(np.float32)
    d = _EXP2_DOUBLE
    high = d[6] + f * (d[7] + f * (d[8] + f * (d[9] + f * (d[10] + f * (d[11] + f * d[12])))))
    total = d[0] + f * (d[1] + f * (d[2] + f * (d[3] + f * (d[4] + f * (d[5] + f * high)))))
    return total * np.int64((1023 - np.int64(np.int32(whole))) << 52).view(np.float64)


@subroutine
def decay(values: Array, rate: Any) -> None:
    """Replace the vector `values` by `2 ** -(rate * values)`, down to `2 ** -DEEPEST_DECAY`.

    `rate` has the values' type. Negative values count as 0.
    """
    use_widest_vectors()
    zero = values.dtype.type(0)
    deepest = values.dtype.type(DEEPEST_DECAY)
    for j in range(values.size):
        values[j] = _exp2_negative(min(max(rate * values[j], zero), deepest))


@subroutine
def matern(values: Array, degree: int) -> None:
    """Apply the `MATERN` profile to the vector `values`, in place."""
    use_widest_vectors()
    # Constants in the values' own type keep a float32 loop in float32.
    cast = values.dtype.type
    zero, one = cast(0), cast(1)
    furthest = cast(DEEPEST_DECAY * _LOG_2)
    # The polynomial is 1 + r + r ** 2 / 3, cut off at `degree`. Under fastmath, writing these two
    # as conditionals changes the rounding in the loop.
    linear = cast(degree >= 1)
    quadratic = cast((degree >= 2) / 3)
    to_base_2 = cast(1 / _LOG_2)
    for j in range(values.size):
        r = min(np.sqrt(max(values[j], zero)), furthest)
        values[j] = (one + r * (linear + r * quadratic)) * _exp2_negative(r * to_base_2)


@subroutine
def mixed_matern(values: Array, gamma: np.float32, smoothness: np.float32) -> None:
    """Replace the float32 squared distances `values` by `(1 + smoothness * r) * exp(-r)`.

    `r` is `sqrt(gamma * values)`.
    """
    use_widest_vectors()
    furthest, to_base_2 = np.float32(DEEPEST_DECAY * _LOG_2), np.float32(1 / _LOG_2)
    for j in range(values.size):
        r = min(np.sqrt(gamma * values[j]), furthest)
        values[j] = (np.float32(1) + smoothness * r) * _exp2_negative(r * to_base_2)


@subroutine
def _fourier_features(values: Array) -> None:
    """Apply the `FOURIER` profile to the vector `values`, in place."""
    use_widest_vectors()
    c = _COS_COEFFICIENTS
    for j in range(values.size):
        turn = values[j] - np.rint(values[j])
        if isinstance(turn, np.float32):
            s = turn * turn
            values[j] = c[0] + s * (
                c[1] + s * (c[2] + s * (c[3] + s * (c[4] + s * (c[5] + s * c[6]))))
            )
        else:
            values[j] = np.cos(2 * np.pi * turn)


@subroutine
def apply_other_profile(
    profile: Profile, values: Array, width: int, row_norms: Array, function_norms: Array
) -> None:
    """Apply a profile other than `DECAY` and `MATERN` to a flattened tile, in place.

    The tile is rows x `width`. The norms are the squared ones of its rows and of its functions.
    """
    kind, degree = profile.kind, profile.degree
    if kind == FOURIER:
        _fourier_features(values)
    elif kind != POWER:
        for i in range(len(values) // width):
            row, norm = values[i * width : (i + 1) * width], row_norms[i]
            if kind == COSINE:
                inverse = 1 / np.sqrt(norm) if norm > 0 else 0.0
                for j in range(width):
                    row[j] *= inverse
            else:
                for j in range(min(width, len(function_norms))):
                    union = norm + function_norms[j] - row[j]
                    row[j] = row[j] / union if union > 0 else 0
    # The common degrees need no call of `pow`.
    elif degree == 2:
        for j in range(values.size):
            values[j] *= values[j]
    elif degree == 3:
        for j in range(values.size):
            values[j] *= values[j] * values[j]
    elif degree != 1:
        for j in range(values.size):
            values[j] **= degree
