"""Whitening: matrices `W` with `W.T @ A @ W = I`, for a positive semi-definite `A`."""

import numpy as np

from dxnv.numerics.matrices import Array
from dxnv.numerics.solvers.lapack import factorise, invert_triangle

CUT_OFF = 1e-7
"""Below this share of the largest eigenvalue, float32 tiles carry more rounding than signal."""

# The jitter for Nyström features, as a share of a bound on the Gram matrix's largest eigenvalue.
_FEATURE_JITTER = 1e-8
# Jitters to add in turn, as shares of the trace. They start near float64's rounding, so that a
# matrix is changed no more than Cholesky needs.
_CHOLESKY_JITTERS = (4e-15, 1e-12, 1e-9, 1e-6)


def _leading_eigenpairs(matrix: Array, cut_off: float) -> tuple[Array, Array]:
    eigenvalues, eigenvectors = np.linalg.eigh(matrix)
    kept = eigenvalues > cut_off * max(eigenvalues[-1], 0)
    return eigenvalues[kept], eigenvectors[:, kept]


def truncated_whitening(matrix: Array, cut_off: float = CUT_OFF) -> Array:
    """PCA whitening, with a column for each eigenvalue above `cut_off` times the largest."""
    eigenvalues, eigenvectors = _leading_eigenpairs(matrix, cut_off)
    return eigenvectors / np.sqrt(eigenvalues)


def inverse_root(matrix: Array, cut_off: float = CUT_OFF) -> Array:
    """The inverse square root: the symmetric whitening, still square if directions are cut off."""
    eigenvalues, eigenvectors = _leading_eigenpairs(matrix, cut_off)
    return (eigenvectors / np.sqrt(eigenvalues)) @ eigenvectors.T


def inverse_cholesky(matrix: Array) -> Array | None:
    """The inverse of the upper Cholesky factor; None if `matrix` is not positive definite."""
    if not matrix.size:
        return matrix
    factor = np.ascontiguousarray(np.tril(matrix.T), float)
    if not factorise(factor):
        return None
    invert_triangle(factor)
    return factor.T


def jittered_inverse_cholesky(matrix: Array) -> Array | None:
    """`inverse_cholesky` of a matrix that may be singular. It adds jitter to `matrix` in place."""
    trace = np.trace(matrix) or 1.0
    for jitter in _CHOLESKY_JITTERS:
        matrix[np.diag_indices_from(matrix)] += jitter * trace
        whitening = inverse_cholesky(matrix)
        if whitening is not None:
            return whitening
    return None


def ridged_whitening(matrix: Array, ridge: float) -> Array:
    """The whitening of `matrix + ridge * I`.

    It uses Cholesky where that succeeds, at a tenth of the cost of an eigendecomposition.
    """
    matrix = matrix + ridge * np.eye(len(matrix))
    whitening = inverse_cholesky(matrix)
    return truncated_whitening(matrix) if whitening is None else whitening


def feature_whitening(gram: Array) -> Array:
    """The matrix that turns basis values into Nyström features, up to a rotation.

    A jitter damps the directions that a cut-off would drop. Unlike a cut-off it is continuous, so
    rounding never changes the number of features.
    """
    eigenvalue_bound = np.abs(gram).sum(axis=1).max() or 1.0
    return ridged_whitening(gram, _FEATURE_JITTER * eigenvalue_bound)
