"""Matrices `W` that turn a positive semi-definite `A` into the identity: `W.T @ A @ W = I`."""

import numpy as np
from scipy.linalg import lapack

from dxnv.numerics.matrices import Array

CUT_OFF = 1e-7
"""Below this share of the largest eigenvalue, float32 tiles carry more rounding than signal."""
_JITTER = 1e-8


def _spectrum(matrix: Array, cut_off: float) -> tuple[Array, Array]:
    eigenvalues, eigenvectors = np.linalg.eigh(matrix)
    kept = eigenvalues > cut_off * max(eigenvalues[-1], 0)
    return eigenvalues[kept], eigenvectors[:, kept]


def truncated_whitening(matrix: Array, cut_off: float = CUT_OFF) -> Array:
    """One column for each direction above the cut-off."""
    eigenvalues, eigenvectors = _spectrum(matrix, cut_off)
    return eigenvectors / np.sqrt(eigenvalues)


def inverse_root(matrix: Array, cut_off: float = CUT_OFF) -> Array:
    """The symmetric whitening, which stays square when directions are cut off."""
    eigenvalues, eigenvectors = _spectrum(matrix, cut_off)
    return (eigenvectors / np.sqrt(eigenvalues)) @ eigenvectors.T


def inverse_factor(matrix: Array) -> Array | None:
    """The inverse of the upper Cholesky factor; None if `matrix` is not positive definite."""
    if not matrix.size:
        return matrix
    factor, failed = lapack.dpotrf(matrix.T, lower=True)
    return None if failed else lapack.dtrtri(factor, lower=True, overwrite_c=True)[0].T


def steady_inverse_factor(matrix: Array) -> Array | None:
    """`inverse_factor` of a matrix that may be singular, whose diagonal it raises in place."""
    size = np.trace(matrix) or 1.0
    for share in 4e-15, 1e-12, 1e-9, 1e-6:
        matrix[np.diag_indices_from(matrix)] += share * size
        if (root := inverse_factor(matrix)) is not None:
            return root
    return None


def ridged_whitening(matrix: Array, ridge: float) -> Array:
    """The whitening of `matrix + ridge * I`, by Cholesky: a tenth of an eigendecomposition."""
    matrix = matrix + ridge * np.eye(len(matrix))
    whitening = inverse_factor(matrix)
    return truncated_whitening(matrix) if whitening is None else whitening


def feature_whitening(gram: Array) -> Array:
    """From basis values to Nyström features, up to a rotation.

    A jitter damps the directions that a cut-off would drop. Unlike a cut-off it is continuous, so
    rounding never changes the number of features.
    """
    return ridged_whitening(gram, _JITTER * (np.abs(gram).sum(axis=1).max() or 1.0))
