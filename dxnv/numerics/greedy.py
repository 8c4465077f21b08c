"""Forward selection of the basis functions that lower a ridge regression's loss the most."""

import numpy as np

from dxnv.numerics.matrices import Array

# Below this share of its own size, what is left of a function is rounding.
_SPENT = 1e-10


def forward_selection(matrix: Array, cross: Array, count: int) -> Array:
    """Up to `count` positions, best first, for the normal equations `matrix @ w = cross`.

    This is a Cholesky factorisation whose next pivot is the function with the largest exact gain
    (Chen, Cowan and Grant 1991).
    """
    sizes, cross = np.diag(matrix).copy(), cross.copy()
    least = _SPENT * sizes
    factor = np.empty((count, len(matrix)))
    chosen: list[int] = []
    for step in range(count):
        if not (live := sizes > least).any():
            break
        gains = np.einsum("ij,ij->i", cross, cross) / np.where(live, sizes, 1)
        gains[~live] = -1
        # Copies of a function tie, and rounding must not decide between them.
        best = int((gains >= gains.max() * (1 - 1e-6)).argmax())
        pivot = np.sqrt(sizes[best])
        factor[step] = (matrix[best] - factor[:step, best] @ factor[:step]) / pivot
        cross -= np.outer(factor[step], cross[best] / pivot)
        sizes -= factor[step] ** 2
        sizes[best] = 0
        chosen.append(best)
    return np.array(chosen or [0], dtype=np.intp)
