"""The fitted FaLK model: local SVMs, cell by cell, and the routing of queries to them."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from numpy.typing import DTypeLike

from dxnv.estimators.falk.neighbours import leaves_of, nearest
from dxnv.estimators.falk.partition import Partition, as_points, order_by_cell
from dxnv.estimators.falk.svm import LocalSVMs, Routes
from dxnv.inference.predictors import Router
from dxnv.numerics.jit import compiled, use_widest_vectors
from dxnv.numerics.kernels.fused import BLOCK, distances
from dxnv.numerics.kernels.vectors import entry, if_less, load, new_buffer, store, zeros
from dxnv.numerics.kernels.warping import Warp
from dxnv.numerics.matrices import Array, zero_overflows
from dxnv.numerics.solvers.additive import Additive
from dxnv.numerics.survey.scaling import Scaling

ROUTINGS = ("blend", "point", "centre")

LEAST_RADIUS = 1e-15
"""A floor on the radius, which is 0 for a neighbourhood of copies of its centre."""

_BLENDED_MODELS = 3
"""The models that a blend mixes. Each one adds an SVM's evaluation to every query."""

_LEAST_RATIO = 1e-12
"""Keeps a model's weight finite for a query at its very centre."""

_GREATEST_RATIO = 1e30
"""Keeps the weights above zero for a query that is far from every centre."""

_QUERY_ROWS = 2**16
"""The most queries that are routed at once, which bounds the memory for their routes."""


@dataclass(frozen=True)
class Cell:
    """The local models that answer the queries in one cell of the partition.

    `points` and `owners` are empty unless routing is by point.
    """

    centres: Array  # (n_models, n_columns)
    radii: Array  # (n_models,), squared
    support_vectors: Array  # (n_vectors, n_columns): the table that `svms.supports` refers to
    points: Array  # (n_rows, n_columns): the cell's training rows
    owners: Array  # (n_rows,): the model in whose neighbourhood each of those ranks best
    svms: LocalSVMs

    def route(self, queries: Array, routing: str) -> Routes:
        """The models that answer each of `queries`, with weights that sum to 1."""
        return routes_among(self.centres, self.radii, self.points, self.owners, queries, routing)


def routes_among(
    centres: Array, radii: Array, points: Array, owners: Array, queries: Array, routing: str
) -> Routes:
    """`Cell.route`, given the cell's fields, so that it can run before the cell is trained."""
    if routing == "point":
        return Routes(owners[nearest(leaves_of(points), queries, 1)], np.ones((len(queries), 1)))
    if routing == "centre":
        models, _ = best_centres(queries, centres, np.ones_like(radii), 1)
        return Routes(models, np.ones((len(queries), 1)))
    models, ratios = best_centres(queries, centres, radii, min(_BLENDED_MODELS, len(radii)))
    # The ratios are squared, so this is the inverse fourth power of distance over radius.
    weights = np.clip(ratios, _LEAST_RATIO, _GREATEST_RATIO, dtype=np.float64) ** -2
    return Routes(models, weights / weights.sum(axis=1, keepdims=True))


def best_centres(queries: Array, centres: Array, radii: Array, count: int) -> tuple[Array, Array]:
    """For each query, the `count` centres of least distance over radius, and those ratios.

    `queries` is (n_queries, n_columns), `centres` (n_centres, n_columns) and `radii` (n_centres,).
    Both results are (n_queries, count), best first. `count` is at most `_BLENDED_MODELS`.
    """
    chosen = np.empty((len(queries), count), np.int32)
    ratios = np.empty((len(queries), count), np.float32)
    padded = np.pad(centres, ((0, -len(centres) % BLOCK), (0, 0)))
    sizes = centres.shape[1], len(padded), 2 * _BLENDED_MODELS
    buffers = tuple(new_buffer(size, np.float32) for size in sizes)
    _rank_centres(queries, padded, (1 / radii).astype(np.float32), buffers, chosen, ratios)
    return chosen, ratios


@compiled
def _rank_centres(
    queries: Array,
    centres: Array,
    inverse_radii: Array,
    buffers: tuple[Array, Array, Array],
    chosen: Array,
    ratios: Array,
) -> None:
    """Fill `chosen` and `ratios` with the results of `best_centres`, a query in each SIMD lane.

    The `buffers` have a vector for each column, each of the padded `centres`, and each result.
    """
    use_widest_vectors()
    columns, values, best = buffers
    n_lanes = columns.shape[1]
    for top in range(0, len(queries), n_lanes):
        count = min(n_lanes, len(queries) - top)
        for lane in range(count):
            for k in range(len(columns)):
                columns[k, lane] = entry(queries, top + lane, k)
        distances(centres, 0, centres.shape, columns, values, np.bool_(False))
        # An insertion into the three least ratios and their centres' numbers, without a branch.
        first = second = third = zeros(values) + np.inf
        at_first = at_second = at_third = zeros(values)
        for centre in range(len(inverse_radii)):
            ratio, at = load(values, centre) * inverse_radii[centre], zeros(values) + centre
            at_third = if_less(ratio, second, at_second, if_less(ratio, third, at, at_third))
            at_second = if_less(ratio, first, at_first, if_less(ratio, second, at, at_second))
            at_first = if_less(ratio, first, at, at_first)
            third = np.minimum(np.maximum(ratio, second), third)
            second = np.minimum(np.maximum(ratio, first), second)
            first = np.minimum(ratio, first)
        for row, vector in enumerate((first, second, third, at_first, at_second, at_third)):
            store(best, row, vector)
        for lane in range(count):
            for rank in range(chosen.shape[1]):
                ratios[top + lane, rank] = best[rank, lane]
                chosen[top + lane, rank] = best[_BLENDED_MODELS + rank, lane]


class Cells(ABC):
    """A fitted model's cells by number, whether in memory or in a store."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def __getitem__(self, number: int) -> Cell: ...

    @property
    def groups(self) -> Array | None:
        """Each cell's group number, ascending from 0; or None if all cells fit in memory."""
        return None

    def release(self, group: int) -> None:  # noqa: B027
        """Free the memory of a group's cells, if they can be read again."""

    def discard(self) -> None:  # noqa: B027
        """Remove the cells' store, if they have one."""

    def uncached(self) -> "Cells":
        """The same cells, which take no memory after their use if they can be read again."""
        return self


@dataclass(frozen=True)
class HeldCells(Cells):
    """Cells that are held in memory."""

    cells: tuple[Cell, ...]

    def __len__(self) -> int:
        return len(self.cells)

    def __getitem__(self, number: int) -> Cell:
        return self.cells[number]


@dataclass(frozen=True)
class LocalModels:
    """FaLK's decision function: it finds each row's cell, and evaluates the local models there.

    The models score each of `n_scores` classes or targets, and the last `n_outputs` scores are
    returned. The two differ only for two classes, where the second class's score is enough. Any
    `additive` stage is added to the scores.
    """

    scaling: Scaling | Warp
    partition: Partition
    cells: Cells
    routing: str
    degree: int
    coef0: float
    n_scores: int
    n_outputs: int
    smoothness: float | None = None
    additive: Additive | None = None

    @property
    def router(self) -> Router | None:
        """The router that regroups queries by cell, or None if all cells fit in memory."""
        groups = self.cells.groups
        if groups is None:
            return None
        return Router(
            partial(self._groups_of, groups),
            n_groups=int(groups[-1]) + 1,
            release=self.cells.release,
        )

    def _groups_of(self, groups: Array, X: Array) -> Array:
        return groups[self.partition.cells_of(as_points(X, self.scaling))]

    def once(self, X: Array) -> Array:
        """The scores, without keeping any stored cell in memory."""
        return replace(self, cells=self.cells.uncached())(X, np.float32)

    def __call__(self, X: Array, dtype: DTypeLike) -> Array:
        """The scores of `X`, (n_rows, n_outputs). Kernels are in float32, whatever `dtype` is.

        Only the cells that hold some row of `X` are loaded, and each only once.
        """
        points = as_points(X, self.scaling)
        out = np.empty((len(X), self.n_outputs))
        cell_numbers = self.partition.cells_of(points)
        order = order_by_cell(cell_numbers, len(self.cells))
        rows_by_cell = np.split(order, np.cumsum(np.bincount(cell_numbers))[:-1])
        for number, rows in enumerate(rows_by_cell):
            if not rows.size:
                continue
            cell = self.cells[number]
            for batch in np.array_split(rows, math.ceil(len(rows) / _QUERY_ROWS)):
                queries = points[batch]
                routes = cell.route(queries, self.routing)
                scores = cell.svms.scores(
                    queries, routes, cell.support_vectors, kernel=self, n_scores=self.n_scores
                )
                out[batch] = scores[:, -self.n_outputs :]
        if self.additive:
            out += self.additive(X)
        return zero_overflows(out)
