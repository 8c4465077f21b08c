"""Training exact kernel ridge regression on each of many neighbourhoods.

The results are packed as `LocalSVMs`, in which every row is a support vector. A regression has a
machine for each target, and a classification a one-versus-rest machine for each class present.
"""

import numpy as np
from scipy.linalg import lapack

from dxnv._messages import UserError
from dxnv.estimators.falk.partition import points_of
from dxnv.estimators.falk.smo import Polynomial, kernel_row
from dxnv.estimators.falk.svm import LocalSVMs, Routes
from dxnv.estimators.falk.svm_training import Questions, SVMSettings, TrainedBatch, UntrainedModels
from dxnv.numerics.jit import compiled
from dxnv.numerics.kernels.kernels import OVERFLOW_MESSAGE
from dxnv.numerics.matrices import Array
from dxnv.numerics.solvers.lapack import factorise

_PENALTY_STEP = 4.0
"""If the Cholesky factorisation fails in float32, the penalty is raised by this factor."""
_LEAST_PENALTY = 1e-7
"""The least penalty that is raised from, as a share of the kernel's largest diagonal value."""


def train_ridges(
    settings: SVMSettings, examples: Array, models: UntrainedModels, questions: Questions | None
) -> TrainedBatch:
    """Train the `models`, with leave-one-out scores for `questions` about their own rows."""
    size = models.neighbourhoods.shape[1]
    gram = np.zeros((size, size), np.float32)
    held_out = np.full((len(questions.rows), questions.n_scores) if questions else (0, 0), np.nan)
    parts, n_raised = [], 0
    for model, rows in enumerate(models.neighbourhoods):
        outputs, targets = _targets(examples["targets"][rows], settings)
        biases = targets.mean(axis=0)
        if not np.ptp(targets, axis=0).any():
            parts.append(_packed(rows[:0], outputs, biases, np.empty((0, len(outputs)))))
            continue
        points = examples["point"][rows] - models.origins[model]
        penalties = 1 / (settings.C * examples["weight"][rows].astype(float))
        added = _factorise(gram, points, models.gammas[model], penalties, settings)
        n_raised += added is not penalties
        coefficients, _ = lapack.spotrs(gram.T, targets - biases)
        parts.append(_packed(rows, outputs, biases, coefficients))
        if questions is None:
            continue
        asked = np.flatnonzero(questions.models == model)
        found, places = np.nonzero(questions.rows[asked, None] == rows)
        if places.size:
            errors = coefficients[places] / _inverse_diagonal(gram, places)[:, None]
            # The exact fit is the targets less these residuals. The model's own is added below.
            residuals = added[places, None] * coefficients[places]
            held_out[np.ix_(asked[found], outputs)] = residuals - errors

    svms = LocalSVMs(
        origins=models.origins,
        gammas=models.gammas,
        **{name: np.concatenate([part[name] for part in parts]) for name in parts[0]},
    )
    if not np.isfinite(svms.coefficients).all():
        raise UserError("y is too large for local ridge regression's float32. Rescale y.")
    if questions:
        # Starting from the model's own scores keeps their float32 rounding, which is most of the
        # error where labels have no noise.
        asked = np.flatnonzero(~np.isnan(held_out).all(axis=1))
        routes = Routes(questions.models[asked, None], np.ones((len(asked), 1)))
        held_out[asked] += svms.scores(
            questions.points[asked], routes, points_of(examples), settings, questions.n_scores
        )
    # An automatic penalty is only a guess, so raising it needs no warning.
    return TrainedBatch(svms, 0 if settings.relative_C else n_raised, held_out)


def _targets(labels: Array, settings: SVMSettings) -> tuple[Array, Array]:
    """The outputs that a neighbourhood has machines for, and their targets, (size, n_machines)."""
    if not settings.classification:
        return np.arange(labels.shape[1]), labels
    classes = np.unique(labels).astype(int)
    return classes, np.where(labels == classes, 1.0, -1.0)


def _packed(rows: Array, outputs: Array, biases: Array, coefficients: Array) -> dict[str, Array]:
    """One model's part of each array of `LocalSVMs`. `coefficients` is (n_rows, n_machines)."""
    n_rows, n_machines = coefficients.shape
    return {
        "n_supports": np.array([n_rows], np.int32),
        "supports": rows,
        "n_machines": np.array([n_machines], np.int32),
        "positive_classes": outputs.astype(np.int32),
        "negative_classes": np.full(n_machines, -1, np.int32),
        "biases": biases,
        "n_terms": np.full(n_machines, n_rows, np.int32),
        "support_indices": np.tile(np.arange(n_rows, dtype=np.int32), n_machines),
        "coefficients": coefficients.T.astype(np.float32).ravel(),
    }


def _factorise(
    gram: Array, points: Array, gamma: float, penalties: Array, settings: SVMSettings
) -> Array:
    """Write the Cholesky factor of the kernel plus `penalties` into `gram`'s lower triangle.

    Returns `penalties`, or the higher ones that it took.
    """
    polynomial = Polynomial.of(settings.degree, settings.coef0)
    columns = np.ascontiguousarray(points.T)
    while True:
        _fill_gram(gram, points, columns, gamma, polynomial, settings.smoothness)
        largest = gram.diagonal().max()
        if not np.isfinite(largest):
            raise UserError(OVERFLOW_MESSAGE)
        gram[np.diag_indices(len(gram))] += penalties.clip(max=np.finfo(np.float32).max / 2)
        if factorise(gram):
            return penalties
        penalties = _PENALTY_STEP * np.maximum(penalties, _LEAST_PENALTY * (largest or 1.0))


@compiled
def _fill_gram(
    gram: Array,
    points: Array,
    columns: Array,
    gamma: float,
    polynomial: Polynomial | None,
    smoothness: float | None,
) -> None:
    """Fill the lower triangle of `gram`, (size, size). `columns` is `points` transposed."""
    for i in range(len(points)):
        kernel_row(gamma, polynomial, smoothness, points[i], columns, gram[i, : i + 1])


def _inverse_diagonal(cholesky: Array, places: Array) -> Array:
    """Some entries of the inverse's diagonal, from the factor in `cholesky`'s lower triangle."""
    units = np.zeros((len(cholesky), len(places)), np.float32, order="F")
    units[places, np.arange(len(places))] = 1
    solved, _ = lapack.strtrs(cholesky.T, units, trans=1, overwrite_b=True)
    return np.einsum("ij,ij->j", solved, solved)
