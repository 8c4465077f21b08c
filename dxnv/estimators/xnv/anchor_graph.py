"""A row-normalised local view, which lets labels spread along the unlabelled rows.

Each row is shared among its nearest anchors, as in the anchor graphs of Liu, He and Chang (ICML
2010). CCA between two independent draws from those shares gives the graph's smooth directions, and
one pass gives all that it needs.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product
from typing import Any, Self

import numpy as np
from scipy import sparse

from dxnv.estimators.xnv.warping import Warp
from dxnv.numerics.jit import compiled
from dxnv.numerics.matrices import Array, Matrix
from dxnv.numerics.normal_equations import Examples
from dxnv.numerics.ridge import Ridge

NEAREST = 8
_BATCH_ROWS, _TILE_ROWS = 2**15, 256
_FLOORS, _STRENGTHS = (1e-1, 1e-2, 1e-3), (3e-1, 3e-2, 3e-3)


@compiled
def _share(distances: Array, offsets: Array, nearest: Array, shares: Array) -> None:
    """A share falls to zero at the first anchor that gets none, so no row's shares jump."""
    best, where = np.empty(NEAREST + 1), np.zeros(NEAREST + 1, np.int64)
    for i in range(len(distances)):
        best[:] = np.inf
        for j in range(offsets.size):
            distance = distances[i, j] + offsets[j]
            if distance < best[NEAREST]:
                at = NEAREST
                while at and distance < best[at - 1]:
                    best[at], where[at] = best[at - 1], where[at - 1]
                    at -= 1
                best[at], where[at] = distance, j
        total = 0.0
        for at in range(NEAREST):
            nearest[i, at] = where[at]
            shares[i, at] = (best[NEAREST] - best[at]) ** 2 + 1e-30
            total += shares[i, at]
        for at in range(NEAREST):
            shares[i, at] /= total


@dataclass(frozen=True)
class Anchors:
    """More than `NEAREST` distinct `points`, in the space that `warp` maps rows to."""

    warp: Warp
    points: Array

    def shares(self, X: Matrix, dtype: Any) -> Iterator[Matrix]:
        """Sparse rows x anchors, a batch at a time. Each row sums to 1."""
        panel, offsets = (
            (-2 * self.points.T).astype(dtype),
            (self.points**2).sum(axis=1).astype(dtype),
        )
        for start in range(0, X.shape[0], _BATCH_ROWS):
            points = self.warp(X[start : start + _BATCH_ROWS], dtype)
            nearest, shares = (np.empty((len(points), NEAREST), kind) for kind in (np.int32, float))
            for top in range(0, len(points), _TILE_ROWS):
                span = slice(top, top + _TILE_ROWS)
                _share(points[span] @ panel, offsets, nearest[span], shares[span])
            parts = (
                shares.ravel(),
                nearest.ravel(),
                np.arange(0, shares.size + 1, NEAREST, dtype=np.int32),
            )
            yield sparse.csr_array(parts, shape=(len(points), len(self.points)))

    def links(self, X: Matrix, dtype: Any) -> Array:
        """How much each two anchors share the same rows. Those of blocks add up."""
        links = np.zeros((len(self.points),) * 2)
        for shares in self.shares(X, dtype):
            links += (shares.T @ shares).toarray()
        return links

    def fit(self, links: Array, examples: Examples) -> tuple["AnchorGraphModel", Array]:
        """Canonical ridge, with its penalty squared; and the leave-one-out predictions."""
        degrees = links.sum(axis=1) + 1e-9 * links.sum()
        correlations, directions = np.linalg.eigh(links / np.sqrt(np.outer(degrees, degrees)))
        directions /= np.sqrt(degrees / degrees.sum())[:, None]
        correlations = correlations.clip(1e-6, 1)
        features = sparse.vstack(list(self.shares(examples.X, np.float64))) @ directions
        ridge, fits = Ridge(features, examples.targets.values, examples.targets.weights), []
        for floor, strength in product(_FLOORS, _STRENGTHS):
            penalties = ((1 - correlations) / correlations + floor) ** 2
            fits.append(ridge.solve(penalties * (1 / penalties).sum() * strength / len(features)))
        fit = min(filter(None, fits), key=lambda fit: round(fit.loss, 9))
        return AnchorGraphModel(self, directions @ fit.coefficients + fit.intercept), fit.held_out


@dataclass(frozen=True)
class AnchorGraphModel:
    """A row's scores are those of its anchors, by their shares."""

    anchors: Anchors
    values: Array

    @property
    def n_outputs(self) -> int:
        return int(self.values.shape[1])

    def times(self, factor: float) -> Self:
        return replace(self, values=self.values * factor)

    def __call__(self, X: Matrix, dtype: Any) -> Array:
        parts = [shares @ self.values for shares in self.anchors.shares(X, dtype)]
        return np.concatenate([self.values[:0], *parts])
