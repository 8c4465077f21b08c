"""Label propagation on an anchor graph (Liu, He and Chang, ICML 2010).

The sparse matrix Z, (n_rows, n_anchors), holds each row's affinities to its nearest anchors, which
sum to 1. CCA between two independent draws of an anchor for each row gives the graph's smooth
directions. It needs only ZᵀZ, which one pass sums.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import Self

import numpy as np
from numpy.typing import DTypeLike
from scipy import sparse

from dxnv.numerics.jit import compiled
from dxnv.numerics.kernels.warping import Warp
from dxnv.numerics.matrices import Array, Matrix, read_only, squared_norms
from dxnv.numerics.solvers.normal_equations import Examples
from dxnv.numerics.solvers.ridge import Ridge

N_NEAREST = 8
"""The nearest anchors that each row is joined to. More give a smoother and denser graph."""
_BATCH_ROWS = 2**15
"""Bounds the warped rows, and the rows of Z, that are held at once."""
_TILE_ROWS = 256
"""Bounds the dense rows x anchors array of distances."""
_PENALTY_FLOORS = (1e-1, 1e-2, 1e-3)
"""Candidate additions to the penalty `(1 - c) / c`, which is 0 at a correlation `c` of 1."""
_PENALTY_STRENGTHS = (3e-1, 3e-2, 3e-3)
"""Candidate ratios of the noise variance to the prior variance of the scores."""


@compiled
def _fill_affinities(products: Array, norms: Array, nearest: Array, values: Array) -> None:
    """Find each row's nearest anchors, and its affinities to them.

    products : (n_rows, n_anchors), `-2 * row @ anchor`
    norms : (n_anchors,), the anchors' squared norms. A row's own would cancel, so it is left out.
    nearest : (n_rows, N_NEAREST), written with the anchors' numbers
    values : (n_rows, N_NEAREST), written with the affinities

    An affinity falls to zero at the distance of the next anchor, so Z is continuous in the row.
    """
    distances = np.empty(N_NEAREST + 1)
    anchors = np.empty(N_NEAREST + 1, np.int64)
    for i in range(len(products)):
        for rank in range(N_NEAREST + 1):
            distances[rank], anchors[rank] = np.inf, 0
        for j in range(norms.size):
            distance = products[i, j] + norms[j]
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


@compiled
def _add_scores(nearest: Array, affinities: Array, values: Array, out: Array) -> None:
    """`out += Z @ values`, for the rows of Z that `_fill_affinities` wrote."""
    for i in range(len(out)):
        for rank in range(N_NEAREST):
            anchor, affinity = nearest[i, rank], affinities[i, rank]
            for k in range(out.shape[1]):
                out[i, k] += affinity * values[anchor, k]


@dataclass(frozen=True)
class Anchors:
    """The anchors of an anchor graph, in the space that `warp` maps rows to.

    `points` is (n_anchors, n_columns). They are distinct, and more than `N_NEAREST`.
    """

    warp: Warp
    points: Array

    @cached_property
    def _squared_norms(self) -> Array:
        return squared_norms(self.points)

    def nearest(self, X: Matrix, dtype: DTypeLike) -> Iterator[tuple[slice, Array, Array]]:
        """Batches of rows, with their nearest anchors and affinities, (batch_rows, N_NEAREST)."""
        anchors = self.points.astype(dtype, copy=False).T
        norms = self._squared_norms.astype(dtype)
        for start in range(0, X.shape[0], _BATCH_ROWS):
            span = slice(start, start + _BATCH_ROWS)
            minus_twice_rows = -2 * self.warp(X[span], dtype)
            nearest = np.empty((len(minus_twice_rows), N_NEAREST), np.int32)
            values = np.empty(nearest.shape)
            for top in range(0, len(nearest), _TILE_ROWS):
                tile = slice(top, top + _TILE_ROWS)
                _fill_affinities(
                    minus_twice_rows[tile] @ anchors, norms, nearest[tile], values[tile]
                )
            yield span, nearest, values

    def affinities(self, X: Matrix, dtype: DTypeLike) -> Iterator[Matrix]:
        """Z for the rows of `X`, in CSR batches of shape (batch_rows, n_anchors)."""
        for _, nearest, values in self.nearest(X, dtype):
            indptr = np.arange(0, values.size + 1, N_NEAREST, dtype=np.int32)
            yield sparse.csr_array(
                (values.ravel(), nearest.ravel(), indptr), shape=(len(nearest), len(self.points))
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
        ridge = Ridge(features, examples.targets)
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
        scores = np.zeros((X.shape[0], self.n_outputs))
        values = read_only(np.ascontiguousarray(self.values))
        for span, nearest, affinities in self.anchors.nearest(X, dtype):
            _add_scores(nearest, affinities, values, scores[span])
        return scores


@dataclass(frozen=True)
class AnchorGraphFit:
    """A fitted anchor graph, and its leave-one-out predictions, (n_examples, n_outputs)."""

    model: AnchorGraphModel
    held_out: Array
