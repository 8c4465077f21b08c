"""Many small support vector models, trained and evaluated in compiled loops.

A *model* serves one neighbourhood. It has a *machine* for each pair of the classes found there, or
for each target of a regression. Its machines share its support vectors.
"""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, NamedTuple

import numpy as np

from dxnv.estimators.falk.smo import LocalKernel, cache_for, kernel_row, solve
from dxnv.numerics.jit import compiled, use_widest_vectors
from dxnv.numerics.kernels import OVERFLOW
from dxnv.numerics.matrices import Array

UNANIMOUS = 2.0
"""The score of a class that is alone in its neighbourhood: well beyond a margin of 1."""

_QUERIES = 64


class SVMSettings(NamedTuple):
    """A value marked `local` is relative to its neighbourhood.

    That is, `gamma` is divided by the columns' total variance there, and `C` and `epsilon` are
    multiplied by the target's spread there. With `centred`, the kernel's origin is the centre.
    """

    classes: bool
    degree: int
    coef0: float
    centred: bool
    gamma: float
    local_gamma: bool
    C: float
    local_C: bool
    epsilon: float
    local_epsilon: bool


@dataclass(frozen=True)
class LocalSVMs:
    """Models end to end. Each `n_` array counts the entries that follow, for each of its own.

    A binary SVM scores for the class or target in `positive_classes`, and against that in
    `negative_classes`, or -1 if it has none. `supports` are rows of some table of points, and
    `support_indices` count within a model's supports.
    """

    origins: Array
    gammas: Array
    n_supports: Array
    supports: Array
    n_machines: Array
    positive_classes: Array
    negative_classes: Array
    biases: Array
    n_terms: Array
    support_indices: Array
    coefficients: Array

    @classmethod
    def join(cls, parts: Sequence["LocalSVMs"]) -> "LocalSVMs":
        names = [field.name for field in fields(cls)]
        return cls(*(np.concatenate([getattr(part, name) for part in parts]) for name in names))

    def compacted(self, points: Array) -> tuple["LocalSVMs", Array]:
        """The same models, over a table of their support vectors alone."""
        used = np.zeros(len(points), bool)
        used[self.supports] = True
        renumbered = np.cumsum(used, dtype=np.int32) - np.int32(1)
        return replace(self, supports=renumbered[self.supports]), points[used]

    def scores(
        self,
        points: Array,
        degree: int,
        coef0: float,
        queries: Array,
        models: Array,
        shares: Array,
        n_scores: int,
    ) -> Array:
        """For each query, the sum of its `models`' scores, each times its share.

        A class's score is its worst against any other, so a class that beats all others wins.
        """
        order = np.argsort(models, axis=None)
        starts = np.searchsorted(models.ravel()[order], np.arange(len(self.gammas) + 1))
        out = np.zeros((len(queries), n_scores))
        asked = _Asked(queries, starts, order // models.shape[1], shares.ravel()[order])
        arrays = tuple(getattr(self, field.name) for field in fields(self))
        _evaluate(_Arrays(*arrays), points, degree, coef0, asked, out)
        return out


_Arrays = NamedTuple("_Arrays", [(field.name, Array) for field in fields(LocalSVMs)])  # type: ignore[misc]


class _Asked(NamedTuple):
    """Entries `starts[m]` to `starts[m + 1]` of `rows` and `shares` are those of model `m`."""

    queries: Array
    starts: Array
    rows: Array
    shares: Array


def train(
    settings: SVMSettings, examples: Array, centres: Array, neighbourhoods: Array
) -> tuple[LocalSVMs, int]:
    """A model for each row of `neighbourhoods`; and how many machines stopped short of the optimum.

    `examples` are records of `point`, `targets` and `weight`.
    """
    origins = centres if settings.centred else np.zeros_like(centres)
    columns = examples["point"], examples["targets"], examples["weight"]
    *arrays, unfinished = _train(settings, *columns, origins, np.ascontiguousarray(neighbourhoods))
    svms = LocalSVMs(origins, *arrays)
    if not np.isfinite(svms.biases).all():
        raise ValueError(OVERFLOW)
    return svms, unfinished


class _Machine(NamedTuple):
    """`members` are positions in the neighbourhood."""

    positive: int
    negative: int
    bias: float
    members: Array
    coefficients: Array
    converged: bool


@compiled
def _classify(
    kernel: LocalKernel, points: Array, targets: Array, bounds: Array, cache: Array
) -> list[_Machine]:
    codes = [int(targets[0, 0])]
    for code in targets[:, 0]:
        if int(code) not in codes:
            codes.append(int(code))
    if len(codes) == 1:
        return [_Machine(codes[0], -1, UNANIMOUS, np.zeros(0, np.int64), np.zeros(0), True)]
    svms = []
    for at, positive in enumerate(codes):
        for negative in codes[:at]:
            members, count = np.empty(len(points), np.int64), 0
            for row in range(len(points)):
                members[count] = row
                count += targets[row, 0] == positive or targets[row, 0] == negative
            signs, lower, upper = np.empty(count), np.zeros(count), np.zeros(count)
            for i, row in enumerate(members[:count]):
                if targets[row, 0] == positive:
                    signs[i], upper[i] = 1, bounds[row]
                else:
                    signs[i], lower[i] = -1, -bounds[row]
            members = members[:count]
            b, bias, converged = solve(kernel, points, members, signs, lower, upper, 0.0, cache)
            svms.append(_Machine(positive, negative, bias, members, b, converged))
    return svms


@compiled
def _regress(
    settings: SVMSettings,
    kernel: LocalKernel,
    points: Array,
    targets: Array,
    bounds: Array,
    cache: Array,
) -> list[_Machine]:
    svms, members = [], np.arange(len(points))
    for target in range(targets.shape[1]):
        # The solver's tolerance is absolute, so it gets targets of unit spread.
        mean, spread = targets[:, target].mean(), targets[:, target].std()
        spread = spread if spread > 1e-12 * abs(mean) else max(abs(mean), 1.0)
        standard = (targets[:, target] - mean) / spread
        upper = bounds / (1.0 if settings.local_C else spread)
        epsilon = settings.epsilon / (1.0 if settings.local_epsilon else spread)
        b, bias, done = solve(kernel, points, members, standard, -upper, upper, epsilon, cache)
        svms.append(_Machine(target, -1, mean + bias * spread, members, b * spread, done))
    return svms


@compiled
def _gather(points: Array, rows: Array, origin: Array) -> tuple[Array, float]:
    """The rows about `origin`, and the sum of their columns' variances."""
    local = np.empty((len(rows), len(origin)), np.float32)
    sums, squares = np.zeros(len(origin)), 0.0
    for i in range(len(rows)):
        for k in range(len(origin)):
            local[i, k] = points[rows[i], k] - origin[k]
            deviation = np.float64(local[i, k]) - local[0, k]
            sums[k] += deviation
            squares += deviation * deviation
    return local, squares / len(rows) - ((sums / len(rows)) ** 2).sum()


@compiled
def _integers() -> list[np.int32]:
    """An empty list whose type numba knows."""
    return [np.int32(0)][:0]


@compiled
def _train(
    settings: SVMSettings,
    points: Array,
    targets: Array,
    weights: Array,
    origins: Array,
    neighbourhoods: Array,
) -> Any:
    n_models, size = neighbourhoods.shape
    cache, unfinished = cache_for(size), 0
    bounds, wanted = np.empty(size), np.empty((size, targets.shape[1]))
    gammas, counts = np.empty(n_models), np.zeros((2, n_models), np.int32)
    supports, positive_classes, negative_classes = _integers(), _integers(), _integers()
    n_terms, support_indices = _integers(), _integers()
    biases, coefficients = [0.0][:0], [np.float32(0)][:0]
    for model, rows in enumerate(neighbourhoods):
        local, variance = _gather(points, rows, origins[model])
        relative = settings.local_gamma and variance > 1e-30
        gammas[model] = settings.gamma / (variance if relative else 1.0)
        kernel = LocalKernel(gammas[model], settings.degree, settings.coef0)
        for i, row in enumerate(rows):
            bounds[i] = settings.C * weights[row]
            for target in range(targets.shape[1]):
                wanted[i, target] = targets[row, target]
        if settings.classes:
            svms = _classify(kernel, local, wanted, bounds, cache)
        else:
            svms = _regress(settings, kernel, local, wanted, bounds, cache)
        place_of = np.full(size, -1, np.int32)
        for machine in svms:
            earlier = len(support_indices)
            for term, member in enumerate(machine.members):
                if machine.coefficients[term] == 0:
                    continue
                if place_of[member] < 0:
                    place_of[member] = counts[0, model]
                    counts[0, model] += 1
                    supports.append(rows[member])
                support_indices.append(place_of[member])
                coefficients.append(np.float32(machine.coefficients[term]))
            positive_classes.append(np.int32(machine.positive))
            negative_classes.append(np.int32(machine.negative))
            biases.append(machine.bias)
            n_terms.append(np.int32(len(support_indices) - earlier))
            unfinished += not machine.converged
        counts[1, model] = len(svms)
    return (
        gammas,
        counts[0],
        np.array(supports),
        counts[1],
        np.array(positive_classes),
        np.array(negative_classes),
        np.array(biases),
        np.array(n_terms),
        np.array(support_indices),
        np.array(coefficients),
        unfinished,
    )


@compiled
def _starts(counts: Array) -> Array:
    starts = np.zeros(len(counts) + 1, np.int64)
    for at, count in enumerate(counts):
        starts[at + 1] = starts[at] + count
    return starts


@compiled
def _evaluate(
    models: Any, points: Array, degree: int, coef0: float, asked: _Asked, out: Array
) -> None:
    """Takes a model's queries a tile at a time, so that every loop runs across queries."""
    use_widest_vectors()
    supports, svms = _starts(models.n_supports), _starts(models.n_machines)
    terms, n_columns = _starts(models.n_terms), points.shape[1]
    columns, point = np.zeros((n_columns, _QUERIES), np.float32), np.empty(n_columns, np.float32)
    values = np.empty((models.n_supports.max(), _QUERIES), np.float32)
    scores, total = np.empty((out.shape[1], _QUERIES)), np.empty(_QUERIES)
    for model, origin in enumerate(models.origins):
        kernel = LocalKernel(models.gammas[model], degree, coef0)
        for top in range(asked.starts[model], asked.starts[model + 1], _QUERIES):
            count = min(_QUERIES, asked.starts[model + 1] - top)
            for q in range(count):
                for k in range(n_columns):
                    columns[k, q] = asked.queries[asked.rows[top + q], k] - origin[k]
            for place in range(models.n_supports[model]):
                for k in range(n_columns):
                    point[k] = points[models.supports[supports[model] + place], k] - origin[k]
                kernel_row(kernel, point, columns, values[place])
            scores[:] = np.inf
            for machine in range(svms[model], svms[model + 1]):
                total[:] = models.biases[machine]
                for term in range(terms[machine], terms[machine + 1]):
                    coefficient, place = models.coefficients[term], models.support_indices[term]
                    for q in range(_QUERIES):
                        total[q] += coefficient * values[place, q]
                positive, negative = (
                    models.positive_classes[machine],
                    models.negative_classes[machine],
                )
                for q in range(count):
                    scores[positive, q] = min(scores[positive, q], total[q])
                    if negative >= 0:
                        scores[negative, q] = min(scores[negative, q], -total[q])
            for q in range(count):
                # A class that the neighbourhood lacks scores below all that it has.
                absent, row, share = -UNANIMOUS, asked.rows[top + q], asked.shares[top + q]
                for code in range(len(scores)):
                    absent = min(absent, scores[code, q])
                for code in range(len(scores)):
                    out[row, code] += share * (
                        scores[code, q] if scores[code, q] < np.inf else absent
                    )
