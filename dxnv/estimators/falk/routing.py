"""A fitted set of local models, cell by cell, and the routing of queries to them."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np

from dxnv.estimators.falk.neighbours import best_centres, leaves_of, nearest
from dxnv.estimators.falk.partition import Partition, as_points
from dxnv.estimators.falk.svm import LocalSVMs
from dxnv.numerics.matrices import Array
from dxnv.numerics.scaling import Scaling

ROUTINGS = ("blend", "point", "centre")
LEAST_RADIUS = 1e-15
"""Stands in for the radius of a neighbourhood that is all copies of its centre."""

_BLENDED = 3
_QUERY_ROWS = 2**16


@dataclass(frozen=True)
class Cell:
    """The models that answer for one cell. `vectors` is the table of their support vectors.

    `rows` and their `owners`, the models that rank them best, are empty unless routing is by point.
    """

    centres: Array
    radii: Array
    vectors: Array
    rows: Array
    owners: Array
    svms: LocalSVMs

    def route(self, queries: Array, routing: str) -> tuple[Array, Array]:
        """The models that answer each query, and their shares."""
        whole = np.ones((len(queries), 1))
        if routing == "point":
            return self.owners[nearest(leaves_of(self.rows), queries, 1)], whole
        if routing == "centre":
            return best_centres(queries, self.centres, np.ones_like(self.radii), 1)[0], whole
        count = min(_BLENDED, len(self.radii))
        models, ratios = best_centres(queries, self.centres, self.radii, count)
        # A model counts by the inverse fourth power of distance over radius.
        shares = np.clip(ratios, 1e-12, 1e30, dtype=np.float64) ** -2
        return models, shares / shares.sum(axis=1, keepdims=True)


class Cells(ABC):
    """A model's cells, wherever they are kept."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def __getitem__(self, number: int) -> Cell: ...


@dataclass(frozen=True)
class HeldCells(Cells):
    cells: tuple[Cell, ...]

    def __len__(self) -> int:
        return len(self.cells)

    def __getitem__(self, number: int) -> Cell:
        return self.cells[number]


@dataclass(frozen=True)
class LocalModels:
    """Scores a row for each of `n_scores` classes or targets, and gives the last `n_outputs`."""

    scaling: Scaling
    partition: Partition
    cells: Cells
    routing: str
    degree: int
    coef0: float
    n_scores: int
    n_outputs: int

    def __call__(self, X: Array, dtype: Any) -> Array:
        """Only the cells that hold some row of `X` are loaded, and each only once."""
        points, out = as_points(X, self.scaling), np.empty((len(X), self.n_outputs))
        homes = self.partition.cells_of(points)
        order = np.argsort(homes.astype(np.min_scalar_type(len(self.cells))), kind="stable")
        for number, rows in enumerate(np.split(order, np.cumsum(np.bincount(homes))[:-1])):
            if not rows.size:
                continue
            cell = self.cells[number]
            for batch in np.array_split(rows, -(-len(rows) // _QUERY_ROWS)):
                queries = points[batch]
                models, shares = cell.route(queries, self.routing)
                scores = cell.svms.scores(
                    cell.vectors, self.degree, self.coef0, queries, models, shares, self.n_scores
                )
                out[batch] = scores[:, -self.n_outputs :]
        return out
