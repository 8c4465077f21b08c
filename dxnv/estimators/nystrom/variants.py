"""The Nyström variants. Each is a space for the landmarks' weights, with a norm on it."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import block_diag

from dxnv.numerics.bases import Basis
from dxnv.numerics.matrices import Array
from dxnv.numerics.whitening import inverse_root

VARIANTS = ("standard", "ensemble", "randomized")

_EXPERTS = 5
_OVERSAMPLING, _POWER_STEPS = 10, 2


@dataclass(frozen=True)
class WeightSpace:
    """Weights are `directions @ c`, or just `c`, and their squared norm is `c @ metric @ c`."""

    directions: Array | None
    metric: Array

    @classmethod
    def of(cls, basis: Basis, variant: str, seed: int) -> "WeightSpace":
        if variant == "ensemble":
            return cls(None, _ensemble_metric(basis))
        if variant == "randomized":
            eigenvalues, eigenvectors = _leading(basis.gram(), max(len(basis) // 2, 1), seed)
            return cls(eigenvectors, np.diag(eigenvalues))
        return cls(None, basis.gram())

    def weights(self, coefficients: Array) -> Array:
        return coefficients if self.directions is None else self.directions @ coefficients

    def coordinates(self, values: Array) -> Array:
        return values if self.directions is None else values @ self.directions

    def mixing(self) -> Array:
        """From basis values to features whose dot products approximate the kernel."""
        return self.weights(inverse_root(self.metric))


def _ensemble_metric(basis: Basis) -> Array:
    """The mean of several smaller approximations (Kumar, Mohri and Talwalkar 2009)."""
    count = min(_EXPERTS, len(basis))
    edges = [len(basis) * expert // count for expert in range(count + 1)]
    return count * block_diag(*(basis.take(span).gram() for span in map(slice, edges, edges[1:])))


def _leading(gram: Array, rank: int, seed: int) -> tuple[Array, Array]:
    """The top eigenpairs, by randomized subspace iteration (Li, Kwok and Lu 2010)."""
    width = min(rank + _OVERSAMPLING, len(gram))
    span = np.random.default_rng(seed).standard_normal((len(gram), width))
    for _ in range(_POWER_STEPS + 1):
        span = np.linalg.qr(gram @ span)[0]
    eigenvalues, rotation = np.linalg.eigh(span.T @ gram @ span)
    eigenvectors = span @ rotation[:, : -rank - 1 : -1]
    # Fix the sign that the decomposition leaves open.
    signs = np.sign(eigenvectors[np.abs(eigenvectors).argmax(axis=0), range(rank)])
    return np.maximum(eigenvalues[: -rank - 1 : -1], 0), eigenvectors * signs
