"""The additive stage of local ridge regression: a global model whose residuals the local ones fit.

It captures sharp steps in single columns, which a kernel smooths over, and it pools all regions.
"""

import numpy as np
from scipy.linalg import solve

from dxnv.numerics.kernels.bases import batches
from dxnv.numerics.matrices import Array, stack
from dxnv.numerics.solvers.additive import Additive, Ramps
from dxnv.numerics.solvers.metric_descent import LocalKernel, Patch, nearest_rows
from dxnv.numerics.solvers.normal_equations import Examples
from dxnv.numerics.solvers.ridge import NormalEquations
from dxnv.numerics.targets import Targets

_MOST_KNOTS = 100
"""The most knots in one column."""
_MOST_RAMPS = 800
"""The total knots that non-binary columns share, roughly. The cost grows with its square."""
_PENALTIES = (1000.0, 100.0, 10.0, 1.0, 0.1)
"""Ridge penalties against the summed squared error, the smoothest first."""
_N_PATCHES = 100
"""The neighbourhoods of validation rows on which the additive model's weight is chosen."""


def additive_stage(
    training: Examples, validation: Examples, *, points: Array, kernel: LocalKernel, mean: Array
) -> Additive:
    """Fit an additive model to the coded targets, shrunk by the weight that suits local models.

    `points` has the scaled training rows, followed by the scaled validation rows.
    """
    model = _best_additive(training, validation, mean)
    parts = training.targets, validation.targets
    weights = stack([part.weights for part in parts])
    both = np.hstack(
        [stack([part.values for part in parts]), stack([model(training.X), model(validation.X)])]
    )
    targets = Targets(both, weights / weights.mean())
    return model.times(_stage_weights(points, targets, kernel, n_training=len(training.X)))


def _knots(column: Array, count: int) -> Array:
    """Up to `count` knots: half at quantiles of the values, and half at those of distinct values.

    The second half resolves a column that is mostly 0.
    """
    distinct = np.unique(column)
    if len(distinct) <= count:
        return distinct
    shares = np.linspace(0, 1, count // 2)
    return np.r_[np.quantile(column, shares, method="nearest"), np.quantile(distinct, shares)]


def _best_additive(training: Examples, validation: Examples, mean: Array) -> Additive:
    """Ridge regression on ramps, with the penalty that does best on the `validation` rows."""
    columns = np.where(np.isnan(training.X), mean, training.X).T
    n_many_valued = sum(len(np.unique(column)) > 2 for column in columns)
    count = int(np.clip(_MOST_RAMPS // max(n_many_valued, 1), 4, _MOST_KNOTS))
    ramps = Ramps.at([_knots(column, count) for column in columns], mean)
    equations = _normal_equations(ramps, training)
    # The more ramps a column has, the less each should rise.
    strengths = np.sqrt(np.bincount(ramps.columns)[ramps.columns]) / len(training.X)

    def fitted(penalty: float) -> Additive:
        system = equations.gram + np.diag(penalty * strengths)
        coefficients = solve(system, equations.cross, assume_a="pos")
        intercept = equations.target_mean - equations.feature_mean @ coefficients
        return ramps.model(coefficients, intercept)

    def error(model: Additive) -> float:
        squares = ((model(validation.X) - validation.targets.values) ** 2).sum(axis=1)
        return float(squares @ validation.targets.weights)

    return min(map(fitted, _PENALTIES), key=error)


def _normal_equations(ramps: Ramps, examples: Examples) -> NormalEquations:
    """The weighted normal equations of the ramp features, summed in batches of rows."""
    width = len(ramps.columns) + 1
    targets = examples.targets
    products = np.zeros((width, width + targets.values.shape[1]))
    for span in batches(len(examples.X), 2 * width):
        roots = np.sqrt(targets.weights[span])[:, None]
        design = np.hstack([ramps(examples.X[span]) * roots, roots])
        products[:, :width] += design.T @ design
        products[:, width:] += design.T @ (targets.values[span] * roots)
    return NormalEquations.from_products(products, origin=np.zeros(width - 1))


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
