"""The additive stage of local ridge regression: a global model whose residuals the local ones fit.

It captures sharp steps in single columns, which a kernel smooths over, and it pools all regions.
"""

from dataclasses import replace

import numpy as np

from dxnv.numerics.matrices import Array, stack
from dxnv.numerics.solvers.additive import HIGHEST_PENALTY, Additive, Hats
from dxnv.numerics.solvers.metric_descent import LocalKernel, Patch, nearest_rows
from dxnv.numerics.solvers.metric_learning import with_unit_weights
from dxnv.numerics.solvers.normal_equations import Examples
from dxnv.numerics.solvers.penalised import Fold, Validated
from dxnv.numerics.targets import Targets

_N_PATCHES = 100
"""The neighbourhoods of validation rows on which the additive model's weight is chosen."""


def additive_stage(
    training: Examples, validation: Examples, *, points: Array, kernel: LocalKernel
) -> Additive:
    """Fit an additive model to the coded targets, shrunk by the weight that suits local models.

    `points` has the scaled training rows, followed by the scaled validation rows.
    """
    hats = Hats.for_rows(training.X)
    fold = Fold(replace(training, targets=with_unit_weights(training.targets)), validation)
    best = Validated.of([hats], [fold], highest=HIGHEST_PENALTY, is_logistic=False)
    model = hats.model(best.solutions[0])
    parts = training.targets, validation.targets
    weights = stack([part.weights for part in parts])
    both = np.hstack(
        [stack([part.values for part in parts]), stack([model(training.X), model(validation.X)])]
    )
    targets = Targets(both, weights / weights.mean())
    return model.times(_stage_weights(points, targets, kernel, n_training=len(training.X)))


def _stage_weights(points: Array, both: Targets, kernel: LocalKernel, n_training: int) -> Array:
    """For each output, the additive model's weight in [0, 1] that minimises validation error.

    `both` has the targets, followed by the additive model's outputs. Ridge regression is linear in
    its targets, so the local error under weight `w` is `error(targets) - w * error(outputs)`, and
    `w` has a closed form.
    """
    n_outputs = both.values.shape[1] // 2
    cross, squares = np.zeros(n_outputs), np.zeros(n_outputs)
    centres = range(n_training, min(len(points), n_training + _N_PATCHES))
    for rows in nearest_rows(points, iter(centres)):
        weights = both.weights[rows].astype(points.dtype)
        if patch := Patch.solved(points[rows], weights, kernel):
            of_targets, of_model = np.hsplit(patch.errors(both.values[rows]), 2)
            weights *= rows >= n_training
            cross += weights @ (of_targets * of_model)
            squares += weights @ of_model**2
        if len(rows) == len(points):
            break  # Every other patch would be the same.
    return (cross / np.where(squares > 0, squares, 1)).clip(0, 1)
