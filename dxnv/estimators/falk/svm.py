"""Trained local SVMs, packed into flat arrays, and their decision function.

A *model* serves one neighbourhood. It has a *machine*, which is one binary SVM or one SVR, for each
pair of the classes found there, or for each target of a regression. A model's machines share its
support vectors. A *term* is one support vector's coefficient in one machine. Local ridge
regressions are packed in the same way.
"""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import NamedTuple, Protocol, Self

import numpy as np

from dxnv.estimators.falk.smo import Polynomial, kernel_row
from dxnv.numerics.graph_arrays import prefix_sums
from dxnv.numerics.jit import compiled, use_widest_vectors
from dxnv.numerics.matrices import Array, aligned

UNANIMOUS = 2.0
"""The score of a class that is alone in its neighbourhood: well beyond a margin of 1."""

_TILE_QUERIES = 64
"""The queries that a model scores at once. More lengthen the vector loops, but need more cache."""


class Routes(NamedTuple):
    """The models that answer each query, and their weights. Both are (n_queries, n_asked)."""

    models: Array
    weights: Array


class KernelForm(Protocol):
    """The kernel that all local models share, as the settings and the fitted model both give it."""

    @property
    def degree(self) -> int: ...
    @property
    def coef0(self) -> float: ...
    @property
    def smoothness(self) -> float | None: ...


@dataclass(frozen=True)
class LocalSVMs:
    """Many local models, concatenated in flat arrays.

    The points themselves are in a separate table, because neighbourhoods overlap.
    """

    # An entry for each model.
    origins: Array  # (n_models, n_columns): subtracted from points before the kernel is applied
    gammas: Array
    n_supports: Array
    # An entry for each support vector of each model: its row in the table of points.
    supports: Array
    # An entry for each model.
    n_machines: Array
    # An entry for each machine.
    positive_classes: Array  # the class or target that it scores for
    negative_classes: Array  # the class that it scores against, or -1 if it has none
    biases: Array
    n_terms: Array
    # An entry for each term.
    support_indices: Array  # counted within the model's own supports
    coefficients: Array

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        """The models of all `parts`, which must share a table of points."""
        if len(parts) == 1:
            return parts[0]
        names = [field.name for field in fields(cls)]
        return cls(*(np.concatenate([getattr(part, name) for part in parts]) for name in names))

    @property
    def n_bytes(self) -> int:
        return sum(getattr(self, field.name).nbytes for field in fields(self))

    def compacted(self, points: Array) -> tuple[Self, Array]:
        """The models renumbered for a table of only their support vectors, and that table."""
        used = np.zeros(len(points), bool)
        used[self.supports] = True
        renumbered = np.cumsum(used, dtype=np.int32) - np.int32(1)
        return replace(self, supports=renumbered[self.supports]), points[used]

    def scores(
        self, queries: Array, routes: Routes, points: Array, kernel: KernelForm, n_scores: int
    ) -> Array:
        """The decision function, (n_queries, n_scores): a weighted sum over each query's models.

        `queries` is (n_queries, n_columns), and `points` is the table that `supports` refers to. A
        class's score is its worst against any other, so a class that beats all others wins.
        """
        order = np.argsort(routes.models, axis=None)
        by_model = _QueriesByModel(
            queries=queries,
            starts=np.searchsorted(routes.models.ravel()[order], np.arange(len(self.gammas) + 1)),
            rows=order // routes.models.shape[1],
            weights=routes.weights.ravel()[order],
        )
        out = np.zeros((len(queries), n_scores))
        models = _Models(
            origins=self.origins,
            gammas=self.gammas,
            support_starts=prefix_sums(self.n_supports),
            supports=self.supports,
            machine_starts=prefix_sums(self.n_machines),
            positive_classes=self.positive_classes,
            negative_classes=self.negative_classes,
            biases=self.biases,
            term_starts=prefix_sums(self.n_terms),
            support_indices=self.support_indices,
            coefficients=self.coefficients,
            most_supports=int(self.n_supports.max()),
        )
        tile = aligned((points.shape[1], _TILE_QUERIES), np.float32)
        polynomial = Polynomial.of(kernel.degree, kernel.coef0)
        _add_scores(out, models, by_model, points, polynomial, kernel.smoothness, tile)
        return out


class _Models(NamedTuple):
    """`LocalSVMs` for compiled code, with the offsets of runs in place of their lengths."""

    origins: Array
    gammas: Array
    support_starts: Array
    supports: Array
    machine_starts: Array
    positive_classes: Array
    negative_classes: Array
    biases: Array
    term_starts: Array
    support_indices: Array
    coefficients: Array
    most_supports: int


class _QueriesByModel(NamedTuple):
    """`Routes`, inverted. Model `m` has the `rows` and `weights` from `starts[m]` to the next."""

    queries: Array  # (n_queries, n_columns)
    starts: Array  # (n_models + 1,)
    rows: Array  # (n_queries * n_asked,): positions in `queries`
    weights: Array  # (n_queries * n_asked,)


@compiled
def _add_scores(
    out: Array,
    models: _Models,
    by_model: _QueriesByModel,
    points: Array,
    polynomial: Polynomial | None,
    smoothness: float | None,
    tile: Array,
) -> None:
    """Add each model's weighted scores for its queries to `out`, (n_queries, n_scores).

    `points` is (n_points, n_columns). A model takes its queries a tile at a time, so that every
    inner loop runs across queries. `tile`, (n_columns, `_TILE_QUERIES`), starts as zeros.
    """
    use_widest_vectors()
    origins, gammas, support_starts, supports, machine_starts = models[:5]
    positives, negatives, biases, term_starts, indices, coefficients, most_supports = models[5:]
    queries, starts, rows, weights = by_model
    n_columns, n_scores = points.shape[1], out.shape[1]
    vector = np.empty(n_columns, np.float32)
    kernel_values = np.empty((most_supports, _TILE_QUERIES), np.float32)
    scores = np.empty((n_scores, _TILE_QUERIES))
    decision = np.empty(_TILE_QUERIES)
    for model in range(len(gammas)):
        gamma, origin = gammas[model], origins[model]
        stop, first_support = starts[model + 1], support_starts[model]
        for first in range(starts[model], stop, _TILE_QUERIES):
            count = min(_TILE_QUERIES, stop - first)
            for q in range(count):
                row = rows[first + q]
                for k in range(n_columns):
                    tile[k, q] = queries[row, k] - origin[k]
                for code in range(n_scores):
                    scores[code, q] = np.inf

            for support in range(first_support, support_starts[model + 1]):
                point = supports[support]
                for k in range(n_columns):
                    vector[k] = points[point, k] - origin[k]
                values = kernel_values[support - first_support]
                kernel_row(gamma, polynomial, smoothness, vector, tile, values)

            for machine in range(machine_starts[model], machine_starts[model + 1]):
                bias, positive, negative = biases[machine], positives[machine], negatives[machine]
                for q in range(_TILE_QUERIES):
                    decision[q] = bias
                for term in range(term_starts[machine], term_starts[machine + 1]):
                    coefficient, index = coefficients[term], indices[term]
                    for q in range(_TILE_QUERIES):
                        decision[q] += coefficient * kernel_values[index, q]
                for q in range(count):
                    scores[positive, q] = min(scores[positive, q], decision[q])
                    if negative >= 0:
                        scores[negative, q] = min(scores[negative, q], -decision[q])

            for q in range(count):
                row, weight = rows[first + q], weights[first + q]
                # A class that the neighbourhood lacks scores no higher than any that it has.
                absent = -UNANIMOUS
                for code in range(n_scores):
                    absent = min(absent, scores[code, q])
                for code in range(n_scores):
                    score = scores[code, q]
                    out[row, code] += weight * (score if score < np.inf else absent)
