"""Trained local SVMs, packed into flat arrays, and their decision function.

A *model* serves one neighbourhood. It has a *machine*, which is one binary SVM or one SVR, for each
pair of the classes found there, or for each target of a regression. A model's machines share its
support vectors. A *term* is one support vector's coefficient in one machine. Local ridge
regressions are packed in the same way.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import NamedTuple, Protocol, Self

import numpy as np

from dxnv.estimators.falk.partition import order_by_cell
from dxnv.estimators.falk.smo import Polynomial
from dxnv.numerics.graph_arrays import prefix_sums
from dxnv.numerics.jit import compiled, subroutine, use_widest_vectors
from dxnv.numerics.kernels.fused import BLOCK, apply_decay, apply_matern, distances, multiply
from dxnv.numerics.kernels.vectors import entry, load, new_buffer, store, widened, zeros
from dxnv.numerics.matrices import Array

UNANIMOUS = 2.0
"""The score of a class that is alone in its neighbourhood: well beyond a margin of 1."""

_SMALL_COEFFICIENT = 20.0
"""With many scores and no larger coefficient, terms are summed four at a time in float32.

Larger ones cancel each other, and would magnify its rounding.
"""
_LOG_2 = math.log(2)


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

    @cached_property
    def _largest_coefficient(self) -> float:
        return float(max(self.coefficients.max(initial=0), -self.coefficients.min(initial=0)))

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
        order = order_by_cell(routes.models.ravel(), len(self.gammas))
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
            sums_in_fours=n_scores > 2 and self._largest_coefficient <= _SMALL_COEFFICIENT,
        )
        sizes = points.shape[1], int(self.n_supports.max()) + BLOCK
        buffers = tuple(new_buffer(size, np.float32) for size in sizes)
        polynomial = Polynomial.of(kernel.degree, kernel.coef0)
        _add_scores(out, models, by_model, points, polynomial, kernel.smoothness, buffers)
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
    sums_in_fours: bool


class _QueriesByModel(NamedTuple):
    """`Routes`, inverted. Model `m` has the `rows` and `weights` from `starts[m]` to the next."""

    queries: Array  # (n_queries, n_columns)
    starts: Array  # (n_models + 1,)
    rows: Array  # (n_queries * n_asked,): positions in `queries`
    weights: Array  # (n_queries * n_asked,)


@subroutine
def _decide(models: _Models, machine: int, values: Array, out: Array) -> None:
    """Fill `out`, (1, n_lanes), with a machine's decisions, from the buffer of kernel `values`."""
    use_widest_vectors()
    indices, coefficients = models.support_indices, models.coefficients
    start, stop = models.term_starts[machine], models.term_starts[machine + 1]
    total = widened(zeros(values)) + models.biases[machine]
    n_in_fours = (stop - start) // 4 * 4 if models.sums_in_fours else 0
    for term in range(np.uint64(start), np.uint64(start + n_in_fours), np.uint64(4)):
        four = zeros(values)
        for at in range(term, term + np.uint64(4)):
            four += load(values, indices[at]) * coefficients[at]
        total += widened(four)
    for term in range(np.uint64(start + n_in_fours), np.uint64(stop)):
        total += widened(load(values, indices[term]) * coefficients[term])
    store(out, 0, total)


@compiled
def _add_scores(
    out: Array,
    models: _Models,
    by_model: _QueriesByModel,
    points: Array,
    polynomial: Polynomial | None,
    smoothness: float | None,
    buffers: tuple[Array, Array],
) -> None:
    """Add each model's weighted scores for its queries to `out`, (n_queries, n_scores).

    `points` is (n_points, n_columns). This is the fused loop, with one query in each SIMD lane. The
    `buffers` have a vector for each column, and for each of a model's supports.
    """
    use_widest_vectors()
    queries, starts, rows, weights = by_model
    columns, values = buffers
    n_columns, n_scores, n_lanes = points.shape[1], out.shape[1], columns.shape[1]
    supports = np.zeros((len(values), n_columns), np.float32)
    scores = np.empty((n_scores, n_lanes))
    decision = np.empty((1, n_lanes))
    no = np.bool_(False)  # A literal would compile second versions of the fused loop's parts.
    for model in range(len(models.gammas)):
        gamma, origin = np.float64(models.gammas[model]), models.origins[model]
        stop, first_support = starts[model + 1], models.support_starts[model]
        if stop == starts[model]:
            continue
        n_supports = models.support_starts[model + 1] - first_support
        for at in range(n_supports):
            point = models.supports[first_support + at]
            for k in range(n_columns):
                supports[at, k] = entry(points, point, k) - origin[k]
        shape = n_supports + -n_supports % BLOCK, n_columns

        for first in range(starts[model], stop, n_lanes):
            count = min(n_lanes, stop - first)
            for lane in range(count):
                for k in range(n_columns):
                    columns[k, lane] = entry(queries, rows[first + lane], k) - origin[k]
                for code in range(n_scores):
                    scores[code, lane] = np.inf

            if polynomial is not None:
                multiply(supports, (0, 0), shape, columns, values, no)
                for at in range(n_supports):
                    for lane in range(count):
                        base = gamma * values[at, lane] + polynomial.coef0
                        values[at, lane] = base**polynomial.degree
            else:
                distances(supports, 0, shape, columns, values, no)
                if smoothness is not None:
                    apply_matern(values, shape[0], (gamma, smoothness, 0.0, 1 / _LOG_2))
                else:
                    apply_decay(values, shape[0], gamma / _LOG_2)

            for machine in range(models.machine_starts[model], models.machine_starts[model + 1]):
                _decide(models, machine, values, decision)
                positive = models.positive_classes[machine]
                negative = models.negative_classes[machine]
                for lane in range(count):
                    scores[positive, lane] = min(scores[positive, lane], decision[0, lane])
                    if negative >= 0:
                        scores[negative, lane] = min(scores[negative, lane], -decision[0, lane])

            for lane in range(count):
                row, weight = rows[first + lane], weights[first + lane]
                # A class that the neighbourhood lacks scores no higher than any that it has.
                absent = -UNANIMOUS
                for code in range(n_scores):
                    absent = min(absent, scores[code, lane])
                for code in range(n_scores):
                    score = scores[code, lane]
                    out[row, code] += weight * (score if score < np.inf else absent)
