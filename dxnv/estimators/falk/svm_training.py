"""Training a local model on each of many neighbourhoods, in one compiled loop.

`svm.py` says what a model, a machine and a term are. In shapes, `size` is a neighbourhood's rows.
"""

from typing import NamedTuple

import numpy as np

from dxnv._messages import UserError
from dxnv.estimators.falk.smo import LocalKernel, cache_for, solve
from dxnv.estimators.falk.svm import UNANIMOUS, LocalSVMs, SVMArrays
from dxnv.numerics.jit import compiled
from dxnv.numerics.kernels import OVERFLOW_MESSAGE
from dxnv.numerics.matrices import Array

_LEAST_VARIANCE = 1e-30
"""Below this, a neighbourhood counts as copies of one point, and gamma is not divided by it."""

_LEAST_SPREAD = 1e-12
"""A target counts as constant if its deviation is within this share of its mean."""


class SVMSettings(NamedTuple):
    """The hyperparameters that all local models share.

    A relative `gamma` is divided by the columns' total variance in each neighbourhood. In a
    regression, a relative `C` or `epsilon` is multiplied by the target's standard deviation there.
    """

    classification: bool
    degree: int  # 0 for the RBF kernel
    coef0: float
    centred: bool  # whether the kernel's origin is the neighbourhood's centre
    gamma: float
    relative_gamma: bool
    C: float
    relative_C: bool
    epsilon: float
    relative_epsilon: bool


class TrainedBatch(NamedTuple):
    """Local models, and the number of their machines that stopped short of the optimum."""

    svms: LocalSVMs
    n_unconverged: int


def train(
    settings: SVMSettings, examples: Array, *, centres: Array, neighbourhoods: Array
) -> TrainedBatch:
    """Train a local model on each neighbourhood.

    `examples` are records of `CellPlan.record`. `centres` is (n_models, n_columns), and
    `neighbourhoods` is (n_models, size), of positions in `examples`.
    """
    arrays, n_unconverged = _train(
        settings,
        points=examples["point"],
        targets=examples["targets"],
        weights=examples["weight"],
        origins=centres if settings.centred else np.zeros_like(centres),
        neighbourhoods=np.ascontiguousarray(neighbourhoods),
    )
    svms = LocalSVMs(**arrays._asdict())
    if not np.isfinite(svms.biases).all():
        raise UserError(OVERFLOW_MESSAGE)
    return TrainedBatch(svms, n_unconverged)


class _Problem(NamedTuple):
    """One neighbourhood's training set and kernel."""

    kernel: LocalKernel
    points: Array  # (size, n_columns), about the kernel's origin
    targets: Array  # (size, n_targets); for classes, one column of codes
    bounds: Array  # (size,): C times each row's weight


class _Machine(NamedTuple):
    """One solved binary SVM or SVR."""

    positive: int
    negative: int
    bias: float
    members: Array  # (n,): the rows that it was trained on, as positions in the neighbourhood
    coefficients: Array  # (n,)
    converged: bool


@compiled
def _train_one_versus_one(problem: _Problem, cache: Array) -> list[_Machine]:
    """A binary SVM for each pair of classes, or a constant for a lone class. Writes to `cache`."""
    kernel, points, targets, bounds = problem
    codes = [int(targets[0, 0])]
    for code in targets[:, 0]:
        if int(code) not in codes:
            codes.append(int(code))
    if len(codes) == 1:
        constant = _Machine(
            positive=codes[0],
            negative=-1,
            bias=UNANIMOUS,
            members=np.zeros(0, np.int64),
            coefficients=np.zeros(0),
            converged=True,
        )
        return [constant]

    machines = []
    for at, positive in enumerate(codes):
        for negative in codes[:at]:
            members = np.empty(len(points), np.int64)
            count = 0
            for row in range(len(points)):
                # Without a branch: every row is written, and those of other classes overwritten.
                members[count] = row
                count += targets[row, 0] == positive or targets[row, 0] == negative
            members = members[:count]
            signs = np.empty(count)
            lower, upper = np.zeros(count), np.zeros(count)
            for i, member in enumerate(members):
                if targets[member, 0] == positive:
                    signs[i] = 1
                    upper[i] = bounds[member]
                else:
                    signs[i] = -1
                    lower[i] = -bounds[member]
            coefficients, bias, converged = solve(
                kernel, points, members, signs, lower=lower, upper=upper, epsilon=0.0, cache=cache
            )
            machine = _Machine(
                positive=positive,
                negative=negative,
                bias=bias,
                members=members,
                coefficients=coefficients,
                converged=converged,
            )
            machines.append(machine)
    return machines


@compiled
def _train_regressors(problem: _Problem, settings: SVMSettings, cache: Array) -> list[_Machine]:
    """An epsilon-insensitive SVR for each target. Writes to `cache`."""
    kernel, points, targets, bounds = problem
    members = np.arange(len(points))
    machines = []
    for target in range(targets.shape[1]):
        # The solver's tolerance is absolute, so it gets targets of unit spread.
        mean, spread = targets[:, target].mean(), targets[:, target].std()
        spread = spread if spread > _LEAST_SPREAD * abs(mean) else max(abs(mean), 1.0)
        standardised = (targets[:, target] - mean) / spread
        upper = bounds / (1.0 if settings.relative_C else spread)
        epsilon = settings.epsilon / (1.0 if settings.relative_epsilon else spread)
        coefficients, bias, converged = solve(
            kernel,
            points,
            members,
            standardised,
            lower=-upper,
            upper=upper,
            epsilon=epsilon,
            cache=cache,
        )
        machine = _Machine(
            positive=target,
            negative=-1,
            bias=mean + bias * spread,
            members=members,
            coefficients=coefficients * spread,
            converged=converged,
        )
        machines.append(machine)
    return machines


@compiled
def _gather(points: Array, rows: Array, origin: Array) -> tuple[Array, float]:
    """`points[rows] - origin`, (size, n_columns), and the sum of its columns' variances.

    `points` is (n_examples, n_columns), `rows` is (size,), and `origin` is (n_columns,).
    """
    shifted = np.empty((len(rows), len(origin)), np.float32)
    sums = np.zeros(len(origin))
    squares = 0.0
    for i in range(len(rows)):
        for k in range(len(origin)):
            shifted[i, k] = points[rows[i], k] - origin[k]
            deviation = np.float64(shifted[i, k]) - shifted[0, k]
            sums[k] += deviation
            squares += deviation * deviation
    return shifted, squares / len(rows) - ((sums / len(rows)) ** 2).sum()


@compiled
def _int32_list() -> list[np.int32]:
    """An empty list. numba infers a list's type from an element, so one is sliced away."""
    return [np.int32(0)][:0]


@compiled
def _train(
    settings: SVMSettings,
    points: Array,
    targets: Array,
    weights: Array,
    origins: Array,
    neighbourhoods: Array,
) -> tuple[SVMArrays, int]:
    """The local models, and the number of their machines that did not converge.

    `points` is (n_examples, n_columns), `targets` (n_examples, n_targets), `weights` (n_examples,),
    `origins` (n_models, n_columns) and `neighbourhoods` (n_models, size). None is written to.
    """
    n_models, size = neighbourhoods.shape
    cache = cache_for(size)
    bounds = np.empty(size)
    own_targets = np.empty((size, targets.shape[1]))

    gammas = np.empty(n_models)
    n_supports = np.zeros(n_models, np.int32)
    supports = _int32_list()
    n_machines = np.zeros(n_models, np.int32)
    positive_classes = _int32_list()
    negative_classes = _int32_list()
    biases = [0.0][:0]
    n_terms = _int32_list()
    support_indices = _int32_list()
    coefficients = [np.float32(0)][:0]
    n_unconverged = 0

    for model, rows in enumerate(neighbourhoods):
        own_points, variance = _gather(points, rows, origins[model])
        relative = settings.relative_gamma and variance > _LEAST_VARIANCE
        gammas[model] = settings.gamma / (variance if relative else 1.0)
        kernel = LocalKernel(gammas[model], settings.degree, settings.coef0)
        for i, row in enumerate(rows):
            bounds[i] = settings.C * weights[row]
            for target in range(targets.shape[1]):
                own_targets[i, target] = targets[row, target]
        problem = _Problem(kernel, own_points, own_targets, bounds)
        if settings.classification:
            machines = _train_one_versus_one(problem, cache)
        else:
            machines = _train_regressors(problem, settings, cache)

        # Only terms that are not zero are kept, and a row is listed once for all the machines.
        support_index_of = np.full(size, -1, np.int32)
        for machine in machines:
            n_earlier_terms = len(support_indices)
            for term, member in enumerate(machine.members):
                if machine.coefficients[term] == 0:
                    continue
                if support_index_of[member] < 0:
                    support_index_of[member] = n_supports[model]
                    n_supports[model] += 1
                    supports.append(rows[member])
                support_indices.append(support_index_of[member])
                coefficients.append(np.float32(machine.coefficients[term]))
            positive_classes.append(np.int32(machine.positive))
            negative_classes.append(np.int32(machine.negative))
            biases.append(machine.bias)
            n_terms.append(np.int32(len(support_indices) - n_earlier_terms))
            if not machine.converged:
                n_unconverged += 1
        n_machines[model] = len(machines)

    arrays = SVMArrays(
        origins=origins,
        gammas=gammas,
        n_supports=n_supports,
        supports=np.array(supports),
        n_machines=n_machines,
        positive_classes=np.array(positive_classes),
        negative_classes=np.array(negative_classes),
        biases=np.array(biases),
        n_terms=np.array(n_terms),
        support_indices=np.array(support_indices),
        coefficients=np.array(coefficients),
    )
    return arrays, n_unconverged
