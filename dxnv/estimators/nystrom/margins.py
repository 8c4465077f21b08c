"""The ranking pass, which finds the distinct labelled rows that a first model fits worst."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import DTypeLike

from dxnv.inference.predictors import Expansion
from dxnv.numerics.blocks import Block
from dxnv.numerics.kernels.bases import batches, scaled
from dxnv.numerics.matrices import Array, Matrix, stack
from dxnv.numerics.randomness import fingerprints, row_keys
from dxnv.numerics.targets import ClassCoding, Coding

RANKINGS = ("margin", "margin-sampled")
"""The landmark selections that this pass serves."""

NO_VALIDATION_ROWS = -1.0
"""A `last_validation_key` below every row's key, so that all rows are ranked."""

_LEAST_LOSS = 1e-12
"""Added to every loss, so that rows of zero loss still fill any places left, in random order."""
_FEWEST_BATCH_ROWS = 1024
"""The fewest rows scaled and hashed at a time, which bounds the steps if many are copies."""


def hinge_residuals(outputs: Array, targets: Array, coding: Coding) -> Array:
    """One minus each row's margin under its own class's output; for regression, its error's norm.

    `outputs` and `targets` are (n_rows, n_outputs), and the result is (n_rows,). It is not clipped,
    so a row beyond the margin has a negative one.
    """
    if not isinstance(coding, ClassCoding):
        return np.linalg.norm(outputs - targets, axis=1)
    # Two classes share one output, whose sign the target gives. More have an output each.
    own_class = targets if len(coding) == 1 else targets > 0
    return 1 - (own_class * outputs).sum(axis=1)


@dataclass(frozen=True)
class RankedRows:
    """Candidate landmarks. Those that `best` returns are distinct, and sorted best first.

    `points` is (n_rows, n_columns), already scaled, and the other arrays are (n_rows,). The lowest
    of the `priorities` is the best. The random `keys` settle ties, and `hashes` identify copies.
    """

    priorities: Array
    keys: Array
    hashes: Array
    points: Matrix

    def __len__(self) -> int:
        return len(self.priorities)

    @classmethod
    def best(cls, parts: Sequence["RankedRows"], count: int) -> "RankedRows":
        """The `count` best distinct rows among all the `parts`."""
        priorities = stack([part.priorities for part in parts])
        keys = stack([part.keys for part in parts])
        hashes = stack([part.hashes for part in parts])
        points = stack([part.points for part in parts])
        order = np.lexsort((keys, priorities))
        _, first_copies = np.unique(hashes[order], return_index=True)
        kept = order[np.sort(first_copies)[:count]]
        return cls(
            priorities=priorities[kept], keys=keys[kept], hashes=hashes[kept], points=points[kept]
        )

    def top_points(self, count: int) -> Matrix:
        """The `count` best points, in a random order that rounding in priorities cannot change."""
        return self.points[np.argsort(self.keys[:count])]


@dataclass(frozen=True)
class MarginPass:
    """A pass that keeps, for each of `rankings`, the `count` rows that `model` fits worst.

    `key_seed` gives each row the random key that it had in the labelled sample. Rows with keys up
    to `last_validation_key` are held out for validation, and are not ranked.
    """

    rankings: tuple[str, ...]
    count: int
    model: Expansion
    coding: Coding
    dtype: DTypeLike
    key_seed: int
    last_validation_key: float = NO_VALIDATION_ROWS

    def block(self, block: Block) -> dict[str, RankedRows]:
        residuals, weights = self._residuals_and_weights(block)
        keys = row_keys(block.first + block.labels.positions, self.key_seed)
        eligible = (weights > 0) & (keys > self.last_validation_key)
        positions = block.labels.positions[eligible]
        residuals = residuals[eligible]
        keys = keys[eligible]
        losses = weights[eligible] * (np.maximum(residuals, 0) ** 2 + _LEAST_LOSS)
        # The smallest of exponential variates over losses are a sample without replacement, in
        # proportion to loss. Another seed keeps the variates independent of the keys.
        exponentials = -np.log1p(-row_keys(block.first + positions, self.key_seed + 2))
        priorities = {"margin": -residuals, "margin-sampled": exponentials / losses}
        return {
            name: self._shortlist(block.X, positions, priorities=priorities[name], keys=keys)
            for name in self.rankings
        }

    def merge(self, parts: Sequence[dict[str, RankedRows]]) -> dict[str, RankedRows]:
        return {
            name: RankedRows.best([part[name] for part in parts], self.count)
            for name in self.rankings
        }

    def _residuals_and_weights(self, block: Block) -> tuple[Array, Array]:
        """Each labelled row's hinge residual, and its sample weight times its class's weight."""
        labels = block.labels
        residuals = np.empty(len(labels))
        weights = np.empty(len(labels))
        n_dense_columns = block.X.shape[1] if isinstance(block.X, np.ndarray) else 1
        for span in batches(len(labels), n_dense_columns + len(self.coding)):
            targets = self.coding.encode(labels.values[span], labels.weights[span])
            outputs = self.model(block.X[labels.positions[span]], self.dtype)
            residuals[span] = hinge_residuals(outputs, targets.values, self.coding)
            weights[span] = targets.weights
        return residuals, weights

    def _shortlist(self, X: Matrix, positions: Array, priorities: Array, keys: Array) -> RankedRows:
        """The best distinct rows of `X[positions]`.

        Rows are scaled and hashed in batches, best first, only until enough of them are distinct.
        """

        def rows_at(batch: Array) -> RankedRows:
            points = scaled(X[positions[batch]], self.model.basis.scaling)
            hashes = fingerprints(points)
            return RankedRows(priorities[batch], keys=keys[batch], hashes=hashes, points=points)

        order = np.argsort(priorities)
        batch_size = max(2 * self.count, _FEWEST_BATCH_ROWS)
        best = RankedRows.best([rows_at(order[:batch_size])], self.count)
        for start in range(batch_size, len(order), batch_size):
            batch = order[start : start + batch_size]
            if len(best) == self.count and priorities[batch[0]] > best.priorities[-1]:
                break
            best = RankedRows.best([best, rows_at(batch)], self.count)
        return best
