"""Covering one cell with neighbourhoods, which reach into a halo of rows from the cells around it.

As in `neighbours.py`, distances and radii are squared. A *ratio* is a distance over a radius.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dxnv.estimators.falk.held_out import train_models
from dxnv.estimators.falk.neighbours import (
    Cover,
    box_distances,
    cover,
    relative_distances,
    spatial_order,
)
from dxnv.estimators.falk.partition import points_of, take_examples
from dxnv.estimators.falk.routing import LEAST_RADIUS, Cell, routes_among
from dxnv.estimators.falk.svm import LocalSVMs, Routes
from dxnv.estimators.falk.svm_training import Questions, SVMSettings, TrainedBatch
from dxnv.numerics.matrices import Array

_MOST_HALO_CELLS = 16
"""Bounds the other cells that a task reads for a halo."""

_HALO_NEIGHBOURHOODS = 20
"""A halo's size limit in neighbourhoods. A full cell's size is the limit if that is more."""

_HALO_VOLUME = 4
"""The factor by which the rough cover's balls grow in volume, as the final centres will differ."""

_LEAST_HALO_RATIO = 1.5
"""The least growth of a squared radius. In many columns, more volume hardly lengthens it."""


@dataclass(frozen=True)
class SpatialSort:
    """The shuffle's last step: puts a cell's examples in `spatial_order`, and summarises them.

    A summary is (3, n_columns): the minimum, mean and maximum of each column.
    """

    seed: int

    def __call__(self, number: int, examples: Array) -> tuple[Array, Array]:
        # Ties in distance fall to position, so copies of a row are shuffled first.
        order = np.random.default_rng([self.seed, number]).permutation(len(examples))
        points = points_of(examples)[order]
        columns = np.ascontiguousarray(points.T)
        summary = np.array([columns.min(axis=1), columns.mean(axis=1), columns.max(axis=1)])
        return take_examples(examples, order[spatial_order(points)]), summary


class CellWithHalo(NamedTuple):
    """A cell's `n_own` examples, followed by its halo."""

    examples: Array
    n_own: int


@dataclass(frozen=True)
class CoveredCell:
    """A cell's `n_own` examples followed by its halo, with a `cover` of its own examples."""

    examples: Array
    n_own: int
    cover: Cover

    def route(self, queries: Array, routing: str) -> Routes:
        """The routes that the fitted cell will give `queries`."""
        points = points_of(self.examples[: self.n_own])
        radii = np.maximum(self.cover.radii, LEAST_RADIUS)
        centres = points[self.cover.centres]
        return routes_among(centres, radii, points, self.cover.owners, queries, routing)

    def train(
        self, settings: SVMSettings, batch: int, n_batches: int, questions: Questions | None
    ) -> TrainedBatch | None:
        """Train one of `n_batches` equal runs of the neighbourhoods; None if it is empty."""
        n_models = len(self.cover.centres)
        span = slice(n_models * batch // n_batches, n_models * (batch + 1) // n_batches)
        if span.start == span.stop:
            return None
        return train_models(
            settings,
            self.examples,
            centres=self.examples["point"][self.cover.centres[span]],
            neighbourhoods=self.cover.neighbourhoods[span],
            questions=questions and questions._replace(models=questions.models - span.start),
        )

    def assemble(self, batches: Sequence[LocalSVMs], routing: str) -> Cell:
        """The fitted cell, from all its batches in order, with only the rows that it needs."""
        points = points_of(self.examples)
        svms, support_vectors = LocalSVMs.join(batches).compacted(points)
        n_kept = self.n_own if routing == "point" else 0
        return Cell(
            centres=points[self.cover.centres],
            radii=np.maximum(self.cover.radii, LEAST_RADIUS),
            support_vectors=support_vectors,
            points=points[:n_kept].copy(),
            owners=self.cover.owners[:n_kept].copy(),
            svms=svms,
        )


@dataclass(frozen=True)
class CellIndex:
    """The examples of all cells, with the bounding boxes that tell which cells are near."""

    read: Callable[[int], Array]  # gives a cell's examples, by its number
    summaries: Array  # (n_cells, 3, n_columns), from `SpatialSort`
    cell_size: int

    def __len__(self) -> int:
        return len(self.summaries)

    def covered(self, number: int, n_neighbours: int, coverage: float) -> CoveredCell:
        """Load a cell with its halo, and cover its own rows with neighbourhoods."""
        examples, n_own = self.with_halo(number, n_neighbours)
        size = min(n_neighbours, len(examples))
        # One neighbourhood of all the rows is one global SVM; more would only repeat it.
        n_inner = size if size == len(examples) else max(round(coverage * size), 1)
        found = cover(points_of(examples), n_to_cover=n_own, n_neighbours=size, n_inner=n_inner)
        return CoveredCell(examples, n_own, found)

    def with_halo(self, number: int, n_neighbours: int) -> CellWithHalo:
        """Load a cell, and the rows of other cells that its neighbourhoods are likely to reach.

        The halo is the rows inside the enlarged balls of a rough cover of the cell alone. A halo of
        fixed width would take in nearly all rows from about eight columns up.
        """
        own = self.read(number)
        if len(self) == 1:
            return CellWithHalo(own, len(own))
        points = points_of(own)
        size = min(n_neighbours, len(own))
        rough = cover(points, n_to_cover=len(own), n_neighbours=size, n_inner=size)
        centres = points[rough.centres]
        radii = np.maximum(rough.radii, LEAST_RADIUS)
        if size < n_neighbours:
            limit = np.inf  # The cell cannot fill one neighbourhood, so its radii are too short.
        else:
            limit = max(_HALO_VOLUME ** (2 / points.shape[1]), _LEAST_HALO_RATIO)
        most_rows = max(self.cell_size, _HALO_NEIGHBOURHOODS * n_neighbours)

        halo = own[:0]
        halo_ratios = np.empty(0, np.float32)
        for other, least_ratios in self._nearest_cells(number, centres, radii):
            reaching = least_ratios < limit
            if not reaching.any():
                continue
            examples = self.read(other)
            ratios = relative_distances(
                points_of(examples), centres[reaching], radii[reaching], limit
            )
            rows = np.flatnonzero(ratios < limit)
            halo = np.concatenate([halo, take_examples(examples, rows)])
            halo_ratios = np.concatenate([halo_ratios, ratios[rows]])
            if len(halo) > most_rows:
                kept = np.sort(np.argsort(halo_ratios, kind="stable")[:most_rows])
                halo = take_examples(halo, kept)
                halo_ratios = halo_ratios[kept]
                limit = float(halo_ratios.max())
        return CellWithHalo(np.concatenate([own, halo], dtype=own.dtype), len(own))

    def _nearest_cells(self, number: int, centres: Array, radii: Array) -> list[tuple[int, Array]]:
        """The nearest other cells, each with a lower bound on its rows' ratio to every centre."""
        lows, means, highs = np.ascontiguousarray(self.summaries.transpose(1, 2, 0))
        least_ratios = box_distances(lows, highs, centres) / radii[:, None]
        # Boxes that some ball reaches all tie, and are told apart by their means.
        between_means = ((means - means[:, [number]]) ** 2).sum(axis=0)
        order = np.lexsort((between_means, np.maximum(least_ratios.min(axis=0), 1)))
        others = order[order != number][:_MOST_HALO_CELLS]
        return [(int(other), least_ratios[:, other]) for other in others]
