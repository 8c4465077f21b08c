"""Covering one cell with neighbourhoods, which reach into the cells around it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from dxnv.estimators.falk.neighbours import Cover, box_distances, cover, remoteness, spatial_order
from dxnv.estimators.falk.partition import pick
from dxnv.estimators.falk.routing import LEAST_RADIUS, Cell
from dxnv.estimators.falk.svm import LocalSVMs, SVMSettings, train
from dxnv.numerics.matrices import Array

_MOST_VISITS = 16
_HALO_NEIGHBOURHOODS = 20


def points_of(examples: Array) -> Array:
    return np.ascontiguousarray(examples["point"])


@dataclass(frozen=True)
class Arranging:
    """Puts a cell's examples in the order that searches like, and outlines them.

    An outline is the least, mean and most value of each column.
    """

    seed: int

    def __call__(self, number: int, examples: Array) -> tuple[Array, Array]:
        # Ties in distance fall to position, so copies of a row are shuffled first.
        order = np.random.default_rng([self.seed, number]).permutation(len(examples))
        points = points_of(examples)[order]
        columns = np.ascontiguousarray(points.T)
        outline = np.array([columns.min(axis=1), columns.mean(axis=1), columns.max(axis=1)])
        return pick(examples, order[spatial_order(points)]), outline


@dataclass(frozen=True)
class Covered:
    """A cell's own `n_own` examples, then those borrowed from other cells; and their cover."""

    examples: Array
    n_own: int
    cover: Cover

    def train(
        self, settings: SVMSettings, batch: int, n_batches: int
    ) -> tuple[LocalSVMs, int] | None:
        count = len(self.cover.centres)
        span = slice(count * batch // n_batches, count * (batch + 1) // n_batches)
        if span.start == span.stop:
            return None
        centres = self.examples["point"][self.cover.centres[span]]
        return train(settings, self.examples, centres, self.cover.neighbourhoods[span])

    def cell(self, batches: Sequence[LocalSVMs], routing: str) -> Cell:
        points, kept = points_of(self.examples), slice(self.n_own if routing == "point" else 0)
        svms, vectors = LocalSVMs.join(batches).compacted(points)
        centres, radii = points[self.cover.centres], np.maximum(self.cover.radii, LEAST_RADIUS)
        rows, owners = points[kept].copy(), self.cover.owners[kept].copy()
        return Cell(centres, radii, vectors, rows, owners, svms)


@dataclass(frozen=True)
class CellIndex:
    """All cells: `read` gives one's examples, and `outlines` has an outline of each."""

    read: Callable[[int], Array]
    outlines: Array
    cell_size: int

    def covered(self, number: int, n_neighbours: int, coverage: float) -> Covered:
        examples, n_own = self.surroundings(number, n_neighbours)
        count = min(n_neighbours, len(examples))
        # One neighbourhood of all the rows is one global machine; more would only repeat it.
        inner = count if count == len(examples) else max(round(coverage * count), 1)
        return Covered(examples, n_own, cover(points_of(examples), n_own, count, inner))

    def surroundings(self, number: int, n_neighbours: int) -> tuple[Array, int]:
        """A cell's examples, then a halo of others; and the number of its own.

        The halo is what a rough cover of the cell would reach, if its borders were open. A halo
        of fixed width would take in nearly all rows from about eight columns up.
        """
        own = self.read(number)
        if len(self.outlines) == 1:
            return own, len(own)
        points, count = points_of(own), min(n_neighbours, len(own))
        rough = cover(points, len(own), count, count)
        centres, radii = points[rough.centres], np.maximum(rough.radii, LEAST_RADIUS)
        # The true centres lie elsewhere, so each ball is given four times its volume.
        limit = max(4 ** (2 / points.shape[1]), 1.5) if count == n_neighbours else np.inf
        most = max(self.cell_size, _HALO_NEIGHBOURHOODS * n_neighbours)
        halo, ratios = own[:0], np.empty(0, np.float32)
        for other, gaps in self._around(number, centres, radii):
            if not (near := gaps < limit).any():
                continue
            examples = self.read(other)
            found = remoteness(points_of(examples), centres[near], radii[near], limit)
            rows = np.flatnonzero(found < limit)
            halo, ratios = np.concatenate([halo, pick(examples, rows)]), np.r_[ratios, found[rows]]
            if len(halo) > most:
                kept = np.sort(np.argsort(ratios, kind="stable")[:most])
                halo, ratios = pick(halo, kept), ratios[kept]
                limit = float(ratios.max())
        return np.concatenate([own, halo], dtype=own.dtype), len(own)

    def _around(self, number: int, centres: Array, radii: Array) -> list[tuple[int, Array]]:
        """The nearest other cells, each with the least ratio that it can have to each centre."""
        lows, means, highs = (np.ascontiguousarray(part.T) for part in self.outlines.swapaxes(0, 1))
        gaps = np.array([box_distances(lows, highs, centre) for centre in centres]) / radii[:, None]
        # Boxes that touch are told apart by their means.
        apart = ((means - means[:, [number]]) ** 2).sum(axis=0)
        order = np.lexsort((apart, np.maximum(gaps.min(axis=0), 1)))
        return [(int(other), gaps[:, other]) for other in order[order != number][:_MOST_VISITS]]
