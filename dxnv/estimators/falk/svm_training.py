"""Training local SVMs: setting up each neighbourhood's dual problems, and packing the solutions.

`svm.py` defines a model, a machine and a term. In shapes, `size` is a neighbourhood's rows.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from dxnv._messages import UserError
from dxnv.estimators.falk.smo import Polynomial, Problems, Solutions, solve
from dxnv.estimators.falk.svm import UNANIMOUS, LocalSVMs
from dxnv.numerics.graph_arrays import prefix_sums
from dxnv.numerics.jit import compiled
from dxnv.numerics.kernels.kernels import OVERFLOW_MESSAGE
from dxnv.numerics.matrices import Array

_LEAST_VARIANCE = 1e-30
"""Below this, a neighbourhood counts as copies of one point, and gamma is not divided by it."""

_LEAST_SPREAD = 1e-12
"""A target counts as constant if its deviation is within this share of its mean."""

_ENTRIES_PER_RUN = 2**16
"""Models are trained in runs whose machines have about this many rows, which bounds the memory."""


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
    is_ridge: bool = False  # whether the models are ridge regressions, with a penalty of 1 / C
    smoothness: float | None = None  # for a `LocalKernel`, in place of the RBF kernel


class Questions(NamedTuple):
    """Requests for held-out scores. Each pairs a validation row with a model that must score it."""

    points: Array  # (n_questions, n_columns)
    rows: Array  # positions among the examples, or -1
    folds: Array
    models: Array
    n_scores: int


class TrainedBatch(NamedTuple):
    """Trained local models, and the number of their machines that did not converge.

    A ridge model counts as unconverged if its penalty had to be raised. `held_out`, (n_questions,
    n_scores), has the scores for any `Questions`, and NaN for those about other batches' models.
    """

    svms: LocalSVMs
    n_unconverged: int
    held_out: Array | None = None


class UntrainedModels(NamedTuple):
    """Local models that are yet to be trained."""

    neighbourhoods: Array  # (n_models, size), of positions among the examples
    origins: Array  # (n_models, n_columns)
    gammas: Array  # (n_models,)

    @classmethod
    def of(
        cls, settings: SVMSettings, examples: Array, centres: Array, neighbourhoods: Array
    ) -> "UntrainedModels":
        origins = centres if settings.centred else np.zeros_like(centres)
        neighbourhoods = np.ascontiguousarray(neighbourhoods)
        gammas = np.full(len(origins), float(settings.gamma))
        if settings.relative_gamma:
            variances = _variances(examples["point"], neighbourhoods, origins)
            gammas /= np.where(variances > _LEAST_VARIANCE, variances, 1.0)
        return cls(neighbourhoods, origins=origins, gammas=gammas)

    def take(self, models: Array | slice) -> "UntrainedModels":
        return UntrainedModels(*(field[models] for field in self))

    def runs(self, n_entries: Array) -> Iterator[tuple[slice, "UntrainedModels"]]:
        """Split the models into runs to train together. `n_entries` counts each one's entries."""
        before = prefix_sums(n_entries)
        start = 0
        while start < len(n_entries):
            stop = int(before.searchsorted(before[start] + _ENTRIES_PER_RUN))
            yield slice(start, stop), self.take(slice(start, stop))
            start = stop


def train(settings: SVMSettings, examples: Array, models: UntrainedModels) -> TrainedBatch:
    """Train the `models` as SVMs. `examples` are records of `CellPlan.record`."""
    points = examples["point"]
    set_up = _one_versus_one if settings.classification else _regressions
    polynomial = Polynomial.of(settings.degree, settings.coef0)
    parts, n_unconverged = [], 0
    with np.errstate(over="ignore", invalid="ignore"):  # Overflow shows in the biases.
        for machines in set_up(settings, examples, models):
            solutions = solve(machines.problems, points, polynomial)
            parts.append(_packed(machines, solutions))
            n_unconverged += int(np.count_nonzero(~solutions.converged))
    svms = LocalSVMs.join(parts)
    if not np.isfinite(svms.biases).all():
        raise UserError(OVERFLOW_MESSAGE)
    return TrainedBatch(svms, n_unconverged)


@compiled
def _variances(points: Array, neighbourhoods: Array, origins: Array) -> Array:
    """The sum of the columns' variances in each neighbourhood, (n_models,).

    `points` is (n_examples, n_columns), and the others are as in `UntrainedModels`.
    """
    n_models, size = neighbourhoods.shape
    n_columns = points.shape[1]
    variances, sums = np.empty(n_models), np.empty(n_columns)
    for model in range(n_models):
        # Deviations from one of the rows do not cancel under a large offset.
        first = points[neighbourhoods[model, 0]]
        for k in range(n_columns):
            sums[k] = 0
        squares = 0.0
        for i in range(size):
            row = neighbourhoods[model, i]
            for k in range(n_columns):
                origin = origins[model, k]
                deviation = np.float64(points[row, k] - origin) - (first[k] - origin)
                sums[k] += deviation
                squares += deviation * deviation
        for k in range(n_columns):
            squares -= sums[k] * sums[k] / size
        variances[model] = squares / size
    return variances


class _Machines(NamedTuple):
    """The machines of some `models`, in order, and the `problems` whose solutions they are."""

    models: UntrainedModels
    problems: Problems
    places: Array  # (n_entries,): each entry's position in the flattened neighbourhoods
    # An entry for each machine.
    owners: Array  # its model
    positives: Array
    negatives: Array
    offsets: Array  # its decision is this plus `scales` times that of the solution
    scales: Array


def _regressions(
    settings: SVMSettings, examples: Array, all_models: UntrainedModels
) -> Iterator[_Machines]:
    """An epsilon-insensitive SVR for each model and target."""
    n_models, size = all_models.neighbourhoods.shape
    n_targets = examples["targets"].shape[1]
    for _, models in all_models.runs(np.full(n_models, size * n_targets)):
        owners, positives = np.divmod(np.arange(len(models.gammas) * n_targets), n_targets)
        rows = models.neighbourhoods[owners]
        targets = examples["targets"][rows, positives[:, None]]
        # The solver's tolerance is absolute, so it gets targets of unit spread.
        means, spreads = targets.mean(axis=1), targets.std(axis=1)
        varies = spreads > _LEAST_SPREAD * np.abs(means)
        spreads = np.where(varies, spreads, np.maximum(np.abs(means), 1.0))
        upper = settings.C * examples["weight"][rows].astype(float)
        if not settings.relative_C:
            upper /= spreads[:, None]
        epsilons = np.full(len(owners), float(settings.epsilon))
        if not settings.relative_epsilon:
            epsilons /= spreads
        problems = Problems(
            starts=size * np.arange(len(owners) + 1),
            origins=models.origins[owners],
            gammas=models.gammas[owners],
            epsilons=epsilons,
            rows=rows.ravel(),
            targets=((targets - means[:, None]) / spreads[:, None]).ravel(),
            lower=-upper.ravel(),
            upper=upper.ravel(),
        )
        yield _Machines(
            models,
            problems,
            places=(size * owners[:, None] + np.arange(size)).ravel(),
            owners=owners,
            positives=positives,
            negatives=np.full(len(owners), -1),
            offsets=means,
            scales=spreads,
        )


def _one_versus_one(
    settings: SVMSettings, examples: Array, all_models: UntrainedModels
) -> Iterator[_Machines]:
    """A binary SVM for each pair of a model's classes, or a constant for a lone class."""
    n_models, size = all_models.neighbourhoods.shape
    codes = examples["targets"][:, 0].astype(np.int32)
    n_codes = int(codes.max()) + 1
    classes = np.empty((n_models, min(n_codes, size)), np.int64)
    n_classes = np.zeros(n_models, np.int64)
    _list_classes(codes, all_models.neighbourhoods, np.full(n_codes, -1), classes, n_classes)
    n_entries = size * (n_classes - 1)
    n_machines = np.maximum(n_classes * (n_classes - 1) // 2, 1)
    for span, models in all_models.runs(n_entries):
        owners = np.arange(len(models.gammas)).repeat(n_machines[span])
        pairs = _Pairs(
            positives=np.empty(len(owners), np.int64),
            negatives=np.empty(len(owners), np.int64),
            starts=np.zeros(len(owners) + 1, np.int64),
            places=np.empty(n_entries[span].sum() + 1, np.int64),
            signs=np.empty(n_entries[span].sum() + 1),
        )
        _list_pairs(codes, models.neighbourhoods, classes[span], n_classes[span], pairs)
        places, signs = pairs.places[:-1], pairs.signs[:-1]
        rows = models.neighbourhoods.take(places)
        bounds = settings.C * signs * examples["weight"][rows]
        problems = Problems(
            starts=pairs.starts,
            origins=models.origins[owners],
            gammas=models.gammas[owners],
            epsilons=np.zeros(len(owners)),
            rows=rows,
            targets=signs,
            lower=np.minimum(bounds, 0),
            upper=np.maximum(bounds, 0),
        )
        yield _Machines(
            models,
            problems,
            places=places,
            owners=owners,
            positives=pairs.positives,
            negatives=pairs.negatives,
            offsets=np.where(pairs.negatives < 0, UNANIMOUS, 0.0),
            scales=np.ones(len(owners)),
        )


@compiled
def _list_classes(
    codes: Array, neighbourhoods: Array, last_seen: Array, classes: Array, n_classes: Array
) -> None:
    """Start each row of `classes` with a neighbourhood's `n_classes`, as they first appear.

    `codes` has each example's class. `n_classes` starts as zeros, and `last_seen`, which is working
    space, as -1 for each class.
    """
    for model in range(len(neighbourhoods)):
        for i in range(neighbourhoods.shape[1]):
            code = codes[neighbourhoods[model, i]]
            if last_seen[code] != model:
                last_seen[code] = model
                classes[model, n_classes[model]] = code
                n_classes[model] += 1


class _Pairs(NamedTuple):
    """The one-versus-one pairs of classes and their rows, as in `_Machines` and `Problems`.

    `places` and `signs` end in a spare entry.
    """

    positives: Array
    negatives: Array
    starts: Array
    places: Array
    signs: Array


@compiled
def _list_pairs(
    codes: Array, neighbourhoods: Array, classes: Array, n_classes: Array, pairs: _Pairs
) -> None:
    """Fill `pairs` from `_list_classes`. A lone class is paired with -1, and gets no rows."""
    size = neighbourhoods.shape[1]
    machine, count = 0, 0
    for model in range(len(neighbourhoods)):
        is_lone = n_classes[model] == 1
        for later in range(n_classes[model]):
            for earlier in range(1 if is_lone else later):
                positive = classes[model, later]
                negative = -1 if is_lone else classes[model, earlier]
                for i in range(0 if is_lone else size):
                    # Without a branch: every row is written, and those of other classes replaced.
                    code = codes[neighbourhoods[model, i]]
                    pairs.places[count] = model * size + i
                    pairs.signs[count] = 1.0 if code == positive else -1.0
                    count += (code == positive) | (code == negative)
                pairs.positives[machine], pairs.negatives[machine] = positive, negative
                machine += 1
                pairs.starts[machine] = count


def _packed(machines: _Machines, solutions: Solutions) -> LocalSVMs:
    """The trained models. Terms of zero are dropped, and a model lists a support vector once."""
    models = machines.models
    terms = (solutions.coefficients != 0).nonzero()[0]
    term_starts = terms.searchsorted(machines.problems.starts)
    n_terms = term_starts[1:] - term_starts[:-1]
    places = machines.places[terms]
    is_support = np.zeros(models.neighbourhoods.shape, bool)
    is_support.ravel()[places] = True
    numbers = is_support.cumsum(axis=1, dtype=np.int32)
    coefficients = solutions.coefficients[terms] * machines.scales.repeat(n_terms)
    return LocalSVMs(
        origins=models.origins,
        gammas=models.gammas,
        n_supports=numbers[:, -1].copy(),
        supports=models.neighbourhoods[is_support],
        n_machines=np.bincount(machines.owners).astype(np.int32),
        positive_classes=machines.positives.astype(np.int32),
        negative_classes=machines.negatives.astype(np.int32),
        biases=machines.offsets + machines.scales * solutions.biases,
        n_terms=n_terms.astype(np.int32),
        support_indices=numbers.ravel()[places] - np.int32(1),
        coefficients=coefficients.astype(np.float32),
    )
