"""The standard, ensemble and randomized Nyström variants.

Each is a space for the landmarks' weights, with a norm on it, so one ridge solver serves them all.
"""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy.linalg import block_diag

from dxnv.numerics.kernels.bases import Basis
from dxnv.numerics.matrices import Array
from dxnv.numerics.solvers.whitening import inverse_root

VARIANTS = ("standard", "ensemble", "randomized")

_EXPERTS = 5
"""The approximations that an ensemble averages. With more, each would have fewer landmarks."""
_OVERSAMPLING = 10
"""The randomized SVD's extra directions beyond its rank, which improve the last ones kept."""
_POWER_STEPS = 2
"""Power iterations of the randomized SVD. Each adds accuracy, for a product and a QR."""


@dataclass(frozen=True)
class WeightSpace:
    """The weights that a variant allows on the basis functions, and the norm that ridge penalises.

    For coefficients `c`, the weights are `directions @ c`, or just `c` if `directions` is None.
    Their squared norm is `c @ metric @ c`. `directions` is (n_functions, rank), and `metric` is
    (rank, rank).
    """

    directions: Array | None
    metric: Array

    @classmethod
    def of(cls, basis: Basis, variant: str, *, seed: int, least_rank: int = 1) -> "WeightSpace":
        """The space of one of the `VARIANTS`.

        Only "randomized" uses the `seed`. It keeps half of the directions, or `least_rank` of them
        if that is more.
        """
        if variant == "ensemble":
            return cls(None, _ensemble_metric(basis))
        if variant == "randomized":
            rank = min(max(len(basis) // 2, least_rank), len(basis))
            eigenvalues, eigenvectors = _top_eigenpairs(basis.gram(), rank, seed)
            return cls(eigenvectors, np.diag(eigenvalues))
        return cls(None, basis.gram())

    def weights(self, coefficients: Array) -> Array:
        """Weights on the basis functions, (n_functions, k), from coefficients, (rank, k)."""
        return coefficients if self.directions is None else self.directions @ coefficients

    def coordinates(self, values: Array) -> Array:
        """Basis values, (n_rows, n_functions), projected on the directions: (n_rows, rank)."""
        return values if self.directions is None else values @ self.directions

    def mixing(self) -> Array:
        """The (n_functions, rank) matrix that turns basis values into Nyström features."""
        return self.weights(inverse_root(self.metric))


def _ensemble_metric(basis: Basis) -> Array:
    """The block-diagonal metric of ensemble Nyström (Kumar, Mohri and Talwalkar 2009).

    It gives the mean of several approximations, each from its own share of the landmarks.
    """
    n_experts = min(_EXPERTS, len(basis))
    edges = [len(basis) * expert // n_experts for expert in range(n_experts + 1)]
    experts = [basis.take(slice(start, stop)) for start, stop in pairwise(edges)]
    return n_experts * block_diag(*(expert.gram() for expert in experts))


def _top_eigenpairs(gram: Array, rank: int, seed: int) -> tuple[Array, Array]:
    """The top eigenpairs of `gram`, by randomized subspace iteration (Li, Kwok and Lu 2010).

    The eigenvalues are (rank,), largest first, and the eigenvectors are (len(gram), rank).
    """
    n_directions = min(rank + _OVERSAMPLING, len(gram))
    subspace = np.random.default_rng(seed).standard_normal((len(gram), n_directions))
    for _ in range(_POWER_STEPS + 1):
        subspace = np.linalg.qr(gram @ subspace)[0]
    eigenvalues, rotation = np.linalg.eigh(subspace.T @ gram @ subspace)
    largest_first = slice(None, -rank - 1, -1)
    eigenvectors = subspace @ rotation[:, largest_first]
    # The decomposition leaves each vector's sign open, so make its largest entry positive.
    signs = np.sign(eigenvectors[np.abs(eigenvectors).argmax(axis=0), range(rank)])
    return np.maximum(eigenvalues[largest_first], 0), eigenvectors * signs
