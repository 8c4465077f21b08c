"""The additive stage of local ridge regression: a global model whose residuals the local ones fit.

It catches a column's sharp steps, which a kernel smooths over, and it learns from rows everywhere.
"""

import numpy as np
from scipy.linalg import solve

from dxnv.numerics.additive import Additive, Ramps
from dxnv.numerics.bases import batches
from dxnv.numerics.matrices import Array, stack
from dxnv.numerics.metric_descent import LocalKernel, Patch, nearest_rows
from dxnv.numerics.normal_equations import Examples
from dxnv.numerics.ridge import NormalEquations
from dxnv.numerics.targets import Targets

_MOST_KNOTS = 100
"""The most knots in one column."""
_MOST_RAMPS = 800
"""Columns of more than two values share about so many knots. The cost grows with its square."""
_PENALTIES = (1000.0, 100.0, 10.0, 1.0, 0.1)
"""Ridge penalties against the summed squared error, the smoothest first."""
_N_PATCHES = 100
"""The patches around validation rows, on which the stage's weight is chosen."""


def additive_stage(
    training: Examples, validation: Examples, *, points: Array, kernel: LocalKernel, mean: Array
) -> Additive:
    """An additive model of the coded targets, times the weight at which it helps local models most.

    `points` are those of the training rows, and then of the validation rows.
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
    """Half follow the rows, and half the distinct values, which resolves a column of mostly 0."""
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
    """For each output, the weight from 0 to 1 that gives the validation rows their least error.

    `both` has the targets, and then the additive model's outputs. Ridge regression is linear in its
    targets, so the error under a weight is that of the first less the weight times the second's.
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
