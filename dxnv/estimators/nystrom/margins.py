"""A pass that finds the distinct labelled rows which a first model fits worst."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from dxnv.numerics.bases import batches, scaled
from dxnv.numerics.blocks import Block
from dxnv.numerics.matrices import Array, Matrix, stack
from dxnv.numerics.predictors import Expansion
from dxnv.numerics.randomness import fingerprints, row_keys
from dxnv.numerics.targets import ClassCoding, Coding

RANKINGS = ("margin", "margin-sampled")

# Rows that cost nothing still fill the places that others leave, in random order.
_LEAST_LOSS = 1e-12


def shortfalls(outputs: Array, targets: Array, coding: Coding) -> Array:
    """One minus each row's margin under its own class's output; or the size of its residual."""
    if not isinstance(coding, ClassCoding):
        return np.linalg.norm(outputs - targets, axis=1)
    own = targets if len(coding) == 1 else targets > 0
    return 1 - (own * outputs).sum(axis=1)


@dataclass(frozen=True)
class Ranked:
    """Distinct scaled rows, best first. A row's random key settles ties."""

    ranks: Array
    keys: Array
    hashes: Array
    points: Matrix

    def __len__(self) -> int:
        return len(self.ranks)

    @classmethod
    def best(cls, parts: Sequence["Ranked"], count: int) -> "Ranked":
        columns = zip(*((p.ranks, p.keys, p.hashes, p.points) for p in parts), strict=True)
        ranks, keys, hashes, points = map(stack, columns)
        order = np.lexsort((keys, ranks))
        firsts = np.sort(np.unique(hashes[order], return_index=True)[1])
        kept = order[firsts[:count]]
        return cls(ranks[kept], keys[kept], hashes[kept], points[kept])

    def first(self, count: int) -> Matrix:
        """The best points, in a random order that rounding in the ranks cannot change."""
        return self.points[np.argsort(self.keys[:count])]


@dataclass(frozen=True)
class MarginPass:
    """The block and merge steps. Rows whose key is at most `held_out` are passed over."""

    rankings: tuple[str, ...]
    count: int
    model: Expansion
    coding: Coding
    dtype: Any
    key_seed: int
    held_out: float = -1.0

    def block(self, block: Block) -> dict[str, Ranked]:
        labels = block.labels
        shortfall, weights = np.empty((2, len(labels)))
        width = block.X.shape[1] if isinstance(block.X, np.ndarray) else 1
        for span in batches(len(labels), width + len(self.coding)):
            targets = self.coding.encode(labels.values[span], labels.weights[span])
            outputs = self.model(block.X[labels.positions[span]], self.dtype)
            shortfall[span] = shortfalls(outputs, targets.values, self.coding)
            weights[span] = targets.weights
        keys = row_keys(block.first + labels.positions, self.key_seed)
        eligible = (weights > 0) & (keys > self.held_out)
        rows, keys, shortfall = labels.positions[eligible], keys[eligible], shortfall[eligible]
        # Exponential clocks: the first to ring are a weighted sample without replacement.
        clocks = -np.log1p(-row_keys(block.first + rows, self.key_seed + 2))
        losses = weights[eligible] * (np.maximum(shortfall, 0) ** 2 + _LEAST_LOSS)
        ranks = {"margin": -shortfall, "margin-sampled": clocks / losses}
        return {name: self._shortlist(block.X, rows, ranks[name], keys) for name in self.rankings}

    def _shortlist(self, X: Matrix, rows: Array, ranks: Array, keys: Array) -> Ranked:
        """Reads down the ranking only until it has found enough distinct rows."""
        order, step = np.argsort(ranks), max(2 * self.count, 1024)
        parts: list[Ranked] = []
        for top in range(0, max(len(order), 1), step):
            chosen = order[top : top + step]
            if parts and len(parts[0]) == self.count and ranks[chosen[0]] > parts[0].ranks[-1]:
                break
            points = scaled(X[rows[chosen]], self.model.basis.scaling)
            batch = Ranked(ranks[chosen], keys[chosen], fingerprints(points), points)
            parts = [Ranked.best([*parts, batch], self.count)]
        return parts[0]

    def merge(self, parts: Sequence[dict[str, Ranked]]) -> dict[str, Ranked]:
        return {
            name: Ranked.best([part[name] for part in parts], self.count) for name in self.rankings
        }
