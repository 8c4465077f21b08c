"""Linear models with a quadratic penalty, under the squared or the logistic loss.

A penalty is chosen by walking down a regularisation path for as long as the held-out loss falls.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol, Self

import numpy as np
from scipy import sparse
from scipy.optimize import minimize
from scipy.special import expit, log_softmax

from dxnv.numerics.kernels.bases import batches
from dxnv.numerics.matrices import Array, Matrix
from dxnv.numerics.solvers.normal_equations import Examples
from dxnv.numerics.solvers.whitening import jittered_inverse_cholesky
from dxnv.numerics.targets import Targets

_PENALTY_STEP = 4.0
"""The factor between a path's penalties."""
_MOST_STEPS = 10
"""Bounds a path's length."""
_INTERCEPT_PENALTY = 0.01
"""Keeps the intercept of a class finite where a fold lacks that class."""
_MOST_ITERATIONS = 25
"""Bounds L-BFGS at each penalty. It starts from the last solution, with a good preconditioner."""
_TOLERANCE = 1e-4
"""L-BFGS, and a path, end at a step that lowers the loss by less than this fraction."""
_DENSE_SHARE = 1 / 8
"""A sparse design that is fuller than this is multiplied faster as a dense one."""


def loss_and_gradient(
    outputs: Array, values: Array, weights: Array, *, is_logistic: bool
) -> tuple[float, Array]:
    """The weighted sum of the rows' losses, and its gradient in `outputs`, (n_rows, n_outputs).

    The loss is half the squared error. If it `is_logistic`, `values` are codes of +1 and -1, and it
    is the log loss of the outputs' softmax. A single output stands for `[-output, output]`.
    """
    if not is_logistic:
        gradient = outputs - values
        losses = (gradient**2).sum(axis=1) / 2
    elif outputs.shape[1] == 1:
        margins = 2 * outputs * values
        losses, gradient = np.logaddexp(0, -margins[:, 0]), -2 * values * expit(-margins)
    else:
        logs, is_true = log_softmax(outputs, axis=1), values > 0
        losses, gradient = -logs[is_true], np.exp(logs) - is_true
    return float(weights @ losses), gradient * weights[:, None]


class Space(Protocol):
    """A space of functions, each of which is `design(X) @ coefficients` plus an intercept."""

    def design(self, X: Array) -> Matrix:
        """The basis functions' values, (n_rows, n_functions), dense or sparse."""

    def norm(self) -> Array:
        """The matrix whose quadratic form in the coefficients is penalised."""


class Fold(NamedTuple):
    """Examples to fit to, and others to validate on. Their weights are relative to a penalty."""

    training: Examples
    test: Examples


def outputs_of(design: Matrix, solution: Array) -> Array:
    """The outputs for a `solution`, which is the coefficients with the intercept as a last row."""
    return np.asarray(design @ solution[:-1].astype(design.dtype) + solution[-1])


def _gram(design: Matrix, weights: Array) -> Array:
    """The weighted Gram matrix of the design with a last column of ones, in float64."""
    width = design.shape[1]
    gram = np.zeros((width + 1, width + 1))
    for span in batches(design.shape[0], 2 * (width + 1)):
        roots = np.sqrt(weights[span])
        rows = design[span] * roots[:, None]
        if sparse.issparse(rows):
            rows = rows.toarray() if rows.nnz > _DENSE_SHARE * len(roots) * width else rows.tocsr()
        gram[:-1, :-1] += rows.T @ rows
        gram[-1] += np.append(roots @ rows, roots @ roots)
    gram[:, -1] = gram[-1]
    return gram


def path(
    space: Space, examples: Examples, penalties: Sequence[float], *, is_logistic: bool
) -> Iterator[Array]:
    """The solution, (n_functions + 1, n_outputs), for each of the falling `penalties`."""
    design, targets = space.design(examples.X), examples.targets
    gram, norm = _gram(design, targets.weights), np.pad(space.norm(), (0, 1))
    solution = np.zeros((len(gram), targets.values.shape[1]))
    for penalty in penalties:
        prior = penalty * norm
        if is_logistic:
            prior[-1, -1] = _INTERCEPT_PENALTY
            solution = _logistic(design, targets, gram, prior, start=solution)
        else:
            whitening = jittered_inverse_cholesky(gram + prior)
            assert whitening is not None
            weighted = targets.values * targets.weights[:, None]
            cross = sum(design[at].T @ weighted[at] for at in batches(len(weighted), len(gram)))
            solution = whitening @ (whitening.T @ np.vstack([cross, weighted.sum(axis=0)]))
        yield solution


def _logistic(design: Matrix, targets: Targets, gram: Array, prior: Array, start: Array) -> Array:
    """L-BFGS from `start`, preconditioned by the Hessian for rows of equal curvature."""
    values, weights = targets.values, targets.weights
    if not start.any():
        shares = (weights @ (values > 0) + 0.5) / (weights.sum() + 1)
        start = np.zeros_like(start)
        start[-1] = np.log(shares) if len(shares) > 1 else np.log(shares / (1 - shares)) / 2
    # Where probabilities are calibrated, the gradient's square is an estimate of the curvature.
    slopes = loss_and_gradient(outputs_of(design, start), values, weights, is_logistic=True)[1]
    curvature = ((slopes**2).mean(axis=1) / weights).sum() / weights.sum()
    whitening = jittered_inverse_cholesky(max(curvature, 1e-3) * gram + prior)
    assert whitening is not None

    def objective(step: Array) -> tuple[float, Array]:
        solution = start + whitening @ step.reshape(start.shape)
        outputs, pull = outputs_of(design, solution), prior @ solution
        loss, slopes = loss_and_gradient(outputs, values, weights, is_logistic=True)
        gradient = np.vstack([design.T @ slopes.astype(design.dtype), slopes.sum(axis=0)]) + pull
        return loss + float(np.vdot(solution, pull)) / 2, (whitening.T @ gradient).ravel()

    options = {"maxiter": _MOST_ITERATIONS, "ftol": _TOLERANCE}
    best = minimize(objective, np.zeros(start.size), jac=True, method="L-BFGS-B", options=options)
    return start + whitening @ best.x.reshape(start.shape)


@dataclass(frozen=True)
class Validated:
    """The `penalty` of least held-out `loss`, with each fold's solution and test outputs."""

    penalty: float
    loss: float
    solutions: Sequence[Array]
    outputs: Sequence[Array]
    is_logistic: bool

    @classmethod
    def of(
        cls, spaces: Sequence[Space], folds: Sequence[Fold], *, highest: float, is_logistic: bool
    ) -> Self:
        """Fit each fold in its own space, from the `highest` penalty down."""
        penalties = (highest / _PENALTY_STEP ** np.arange(_MOST_STEPS)).tolist()
        pairs = list(zip(spaces, folds, strict=True))
        paths = [
            path(one, fold.training, penalties, is_logistic=is_logistic) for one, fold in pairs
        ]
        designs = [space.design(fold.test.X) for space, fold in pairs]
        values = np.vstack([fold.test.targets.values for fold in folds])
        weights = np.concatenate([fold.test.targets.validation_weights for fold in folds])
        best = None
        for penalty, *solutions in zip(penalties, *paths, strict=True):
            outputs = list(map(outputs_of, designs, solutions))
            loss = loss_and_gradient(np.vstack(outputs), values, weights, is_logistic=is_logistic)[
                0
            ]
            if best and loss > best.loss * (1 - _TOLERANCE):
                break
            best = cls(penalty, loss, solutions, outputs, is_logistic)
        assert best
        return best

    def refitted(self, space: Space, examples: Examples) -> Array:
        """The solution for other `examples` at this penalty."""
        warm_up = [self.penalty * _PENALTY_STEP] if self.is_logistic else []
        return list(path(space, examples, [*warm_up, self.penalty], is_logistic=self.is_logistic))[
            -1
        ]
