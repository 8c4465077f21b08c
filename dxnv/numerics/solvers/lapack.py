"""LAPACK's Cholesky routines, called through ctypes, because SciPy's wrappers hold the GIL."""

import ctypes
from functools import cache
from typing import Any

from numba.extending import get_cython_function_address

from dxnv.numerics.matrices import Array

_PREFIXES = {"float32": "s", "float64": "d"}


@cache
def _routine(name: str, n_arguments: int) -> Any:
    address = get_cython_function_address("scipy.linalg.cython_lapack", name)
    return ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * n_arguments)(address)


def _in_lower_triangle(name: str, matrix: Array, *flags: bytes) -> bool:
    assert matrix.flags.c_contiguous
    size, status = ctypes.byref(ctypes.c_int(len(matrix))), ctypes.c_int()
    routine = _routine(_PREFIXES[matrix.dtype.name] + name, 5 + len(flags))
    # To Fortran, which reads columns, it is the upper triangle.
    routine(b"U", *flags, size, matrix.ctypes.data, size, ctypes.byref(status))
    return status.value == 0


def factorise(matrix: Array) -> bool:
    """Put the Cholesky factor in a matrix's lower triangle. False if there is none."""
    return _in_lower_triangle("potrf", matrix)


def invert_triangle(matrix: Array) -> None:
    """Replace a matrix's lower triangle by its inverse."""
    _in_lower_triangle("trtri", matrix, b"N")


def invert_factorised(matrix: Array) -> None:
    """Replace the factor that `factorise` left by the lower triangle of the matrix's inverse."""
    _in_lower_triangle("potri", matrix)
