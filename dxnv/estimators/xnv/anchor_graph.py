"""Label propagation on an anchor graph (Liu, He and Chang, ICML 2010).

The sparse matrix Z, (n_rows, n_anchors), holds each row's affinities to its nearest anchors, which
sum to 1. CCA between two independent draws of an anchor for each row gives the graph's smooth
directions. It needs only ZᵀZ, which one pass sums.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product
from typing import Self

import numpy as np
from numpy.typing import DTypeLike
from scipy import sparse

from dxnv.estimators.xnv.warping import Warp
from dxnv.numerics.jit import compiled
from dxnv.numerics.matrices import Array, Matrix
from dxnv.numerics.normal_equations import Examples
from dxnv.numerics.ridge import Ridge

N_NEAREST = 8
"""Anchors that a row is joined to. More give a smoother and denser graph."""
_BATCH_ROWS = 2**15
"""Bounds the warped rows, and the rows of Z, that are held at once."""
_TILE_ROWS = 256
"""Bounds the dense rows x anchors array of distances."""
_PENALTY_FLOORS = (1e-1, 1e-2, 1e-3)
"""Tried as additions to `(1 - c) / c`, which is 0 for a perfectly correlated direction."""
_PENALTY_STRENGTHS = (3e-1, 3e-2, 3e-3)
"""Tried as the ratio of the noise's variance to the prior variance of the scores."""


@compiled
def _fill_affinities(products: Array, squared_norms: Array, nearest: Array, values: Array) -> None:
    """Find each row's nearest anchors, and its affinities to them.

    products : (n_rows, n_anchors), `-2 * row @ anchor`
    squared_norms : (n_anchors,), of the anchors. A row's own would cancel, so it is left out.
    nearest : (n_rows, N_NEAREST), written with the anchors' numbers
    values : (n_rows, N_NEAREST), written with the affinities

    An affinity falls to zero at the distance of the next anchor, so Z is continuous in the row.
    """
    distances = np.empty(N_NEAREST + 1)
    anchors = np.zeros(N_NEAREST + 1, np.int64)
    for i in range(len(products)):
        distances[:] = np.inf
        for j in range(squared_norms.size):
            distance = products[i, j] + squared_norms[j]
            if distance < distances[N_NEAREST]:
                rank = N_NEAREST
                while rank and distance < distances[rank - 1]:
                    distances[rank] = distances[rank - 1]
                    anchors[rank] = anchors[rank - 1]
                    rank -= 1
                distances[rank] = distance
                anchors[rank] = j
        total = 0.0
        for rank in range(N_NEAREST):
            nearest[i, rank] = anchors[rank]
            values[i, rank] = (distances[N_NEAREST] - distances[rank]) ** 2 + 1e-30
            total += values[i, rank]
        for rank in range(N_NEAREST):
            values[i, rank] /= total


@dataclass(frozen=True)
class Anchors:
    """The anchors of an anchor graph, in the space that `warp` maps rows to.

    `points` is (n_anchors, n_columns). They are distinct, and more than `N_NEAREST`.
    """

    warp: Warp
    points: Array

    def affinities(self, X: Matrix, dtype: DTypeLike) -> Iterator[Matrix]:
        """Z for the rows of `X`, in CSR batches of shape (batch_rows, n_anchors)."""
        minus_twice_anchors = (-2 * self.points.T).astype(dtype)
        squared_norms = (self.points**2).sum(axis=1).astype(dtype)
        for start in range(0, X.shape[0], _BATCH_ROWS):
            warped = self.warp(X[start : start + _BATCH_ROWS], dtype)
            nearest = np.empty((len(warped), N_NEAREST), np.int32)
            values = np.empty((len(warped), N_NEAREST))
            for top in range(0, len(warped), _TILE_ROWS):
                tile = slice(top, top + _TILE_ROWS)
                _fill_affinities(
                    warped[tile] @ minus_twice_anchors, squared_norms, nearest[tile], values[tile]
                )
            indptr = np.arange(0, values.size + 1, N_NEAREST, dtype=np.int32)
            yield sparse.csr_array(
                (values.ravel(), nearest.ravel(), indptr), shape=(len(warped), len(self.points))
            )

    def adjacency(self, X: Matrix, dtype: DTypeLike) -> Array:
        """ZᵀZ over the rows of `X`, of shape (n_anchors, n_anchors). Those of blocks add up."""
        adjacency = np.zeros((len(self.points), len(self.points)))
        for Z in self.affinities(X, dtype):
            adjacency += (Z.T @ Z).toarray()
        return adjacency

    def fit(self, adjacency: Array, examples: Examples) -> "AnchorGraphFit":
        """Canonical ridge on the graph's eigenvectors, with the canonical penalty squared."""
        degrees = adjacency.sum(axis=1) + 1e-9 * adjacency.sum()
        correlations, directions = np.linalg.eigh(adjacency / np.sqrt(np.outer(degrees, degrees)))
        directions /= np.sqrt(degrees / degrees.sum())[:, None]
        correlations = correlations.clip(1e-6, 1)

        features = sparse.vstack(list(self.affinities(examples.X, np.float64))) @ directions
        ridge = Ridge(features, examples.targets.values, examples.targets.weights)
        fits = []
        for floor, strength in product(_PENALTY_FLOORS, _PENALTY_STRENGTHS):
            penalties = ((1 - correlations) / correlations + floor) ** 2
            if fit := ridge.solve(penalties * (1 / penalties).sum() * strength / len(features)):
                fits.append(fit)
        best = min(fits, key=lambda fit: round(fit.loss, 9))
        model = AnchorGraphModel(self, directions @ best.coefficients + best.intercept)
        return AnchorGraphFit(model, best.held_out)


@dataclass(frozen=True)
class AnchorGraphModel:
    """The model `Z @ values`, where `values` are the anchors' scores, (n_anchors, n_outputs)."""

    anchors: Anchors
    values: Array

    @property
    def n_outputs(self) -> int:
        return int(self.values.shape[1])

    def times(self, factor: float) -> Self:
        """The model whose scores are `factor` times these."""
        return replace(self, values=self.values * factor)

    def __call__(self, X: Matrix, dtype: DTypeLike) -> Array:
        scores = [Z @ self.values for Z in self.anchors.affinities(X, dtype)]
        # The empty first part gives the shape when there are no rows.
        return np.concatenate([self.values[:0], *scores])


@dataclass(frozen=True)
class AnchorGraphFit:
    """A fitted anchor graph, and its leave-one-out predictions, (n_examples, n_outputs)."""

    model: AnchorGraphModel
    held_out: Array
