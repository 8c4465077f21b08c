"""Forward selection by orthogonal least squares (Chen, Cowan and Grant 1991)."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.linalg import blas

from dxnv.numerics.matrices import Array

_UPDATED_VALUES = 2**15
"""The covariances are updated this many at a time, so that the products stay in the cache."""


class Selected(NamedTuple):
    """The functions chosen so far, best first, with the `factor` and `coefficients` of their fit.

    Their least-squares weights solve the triangular `factor[:, positions] @ w = coefficients`.
    """

    positions: Array
    factor: Array
    coefficients: Array


def forward_selection(
    gram: Array,
    cross: Array,
    count: int,
    *,
    prices: Array | float = 1.0,
    least_share: float = 0.0,
    tie_share: float = 0.0,
) -> Iterator[Selected]:
    """Add up to `count` functions, one at a time, for the normal equations `gram @ w = cross`.

    `gram` is (n_functions, n_functions), and `cross` is (n_functions, n_outputs). This is a
    Cholesky factorisation whose next pivot takes most from the squared error for its price.

    A function is passed over as linearly dependent once only `least_share` of its squared norm
    remains. Of the gains within `tie_share` of the best, the first wins.
    """
    # These two describe each function's part that is orthogonal to those already chosen.
    squared_norms = np.diag(gram).copy()
    covariances = np.array(cross.T, float, order="C")
    least_norms = least_share * squared_norms
    positions = np.empty(count, np.intp)
    factor = np.empty((count, len(gram)))
    coefficients = np.empty((count, len(covariances)))
    n_updated = max(_UPDATED_VALUES // len(gram), 1)
    for step in range(count):
        is_free = squared_norms > least_norms
        if not is_free.any():
            return
        squares = np.einsum("ij,ij->j", covariances, covariances)
        gains = np.where(is_free, squares / np.where(is_free, squared_norms, 1) / prices, -1)
        positions[step] = best = (gains >= gains.max() * (1 - tie_share)).argmax()
        pivot = np.sqrt(squared_norms[best])
        factor[step] = (gram[best] - factor[:step, best] @ factor[:step]) / pivot
        factor[step, best] = pivot
        coefficients[step] = covariances[:, best] / pivot
        if tie_share:
            # BLAS is four times as fast but rounds otherwise, which only near ties would show.
            blas.dger(-1.0, factor[step], coefficients[step], a=covariances.T, overwrite_a=True)
        else:
            for top in range(0, len(covariances), n_updated):
                outputs = slice(top, top + n_updated)
                covariances[outputs] -= np.outer(coefficients[step, outputs], factor[step])
        squared_norms -= factor[step] ** 2
        squared_norms[best] = 0
        yield Selected(positions[: step + 1], factor[: step + 1], coefficients[: step + 1])
