"""Stacked models: weighted sums of other models, with weights from their held-out predictions."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import DTypeLike
from scipy.optimize import minimize

from dxnv.inference.predictors import Router, Scorer, scored_once
from dxnv.numerics.kernels.bases import batches
from dxnv.numerics.matrices import Array, Matrix, take_rows
from dxnv.numerics.solvers.penalised import loss_and_gradient
from dxnv.numerics.solvers.target_encoding import Inputs
from dxnv.numerics.targets import Targets, group_shares

_PRIOR_PRECISION = 4.0
"""Pulls each weight towards an equal share, against the log likelihood of the held-out rows."""
_TOTAL_PRECISION = {False: 100.0, True: 10.0}
"""Pulls their sum towards 1: loosely for classes, where it is the inverse temperature."""
_SMALLEST_WEIGHT = 0.05
"""A member of less weight is dropped, since it costs `predict` as much as any other."""


@dataclass(frozen=True)
class OnInputs:
    """A `scorer` that takes the `inputs` of a row, and not the row itself."""

    inputs: Inputs
    scorer: Scorer

    @property
    def n_outputs(self) -> int:
        return self.scorer.n_outputs

    def __call__(self, X: Matrix, dtype: DTypeLike) -> Array:
        outputs = np.empty((X.shape[0], self.n_outputs))
        for span in batches(X.shape[0], 2 * len(self.inputs)):
            outputs[span] = self.scorer(self.inputs(take_rows(X, span)), dtype)
        return outputs

    def once(self, X: Array) -> Array:
        return scored_once(self.scorer, self.inputs(X))


@dataclass(frozen=True)
class Stack:
    """The `intercept`, plus each member's outputs times its row of `slopes`."""

    members: list[Scorer]
    slopes: Array
    intercept: Array

    @property
    def n_outputs(self) -> int:
        return len(self.intercept)

    @property
    def router(self) -> Router | None:
        """That of the member which is loaded in parts, if one is."""
        return next(filter(None, (getattr(one, "router", None) for one in self.members)), None)

    def __call__(self, X: Matrix, dtype: DTypeLike) -> Array:
        outputs = np.tile(self.intercept, (X.shape[0], 1))
        for member, slopes in zip(self.members, self.slopes, strict=True):
            outputs += slopes * member(X, dtype)
        return outputs

    def once(self, X: Array) -> Array:
        pairs = zip(self.members, self.slopes, strict=True)
        return self.intercept + sum(slopes * scored_once(member, X) for member, slopes in pairs)


def stack_weights(held_out: Sequence[Array], targets: Targets, *, is_logistic: bool) -> Array:
    """The non-negative weights of greatest posterior density, given the members' predictions.

    `held_out` has each member's, (n_rows, n_outputs), which for classes are log probabilities.
    """
    outputs, values = np.stack(held_out, axis=-1), targets.values
    weights = targets.validation_weights
    weights = weights * group_shares(targets.groups, len(values)).sum() / weights.sum()
    if not is_logistic:  # The noise's variance is taken to be the best member's mean squared error.
        squares = [
            np.average(((one - values) ** 2).sum(axis=1), weights=weights) for one in held_out
        ]
        weights = weights / max(min(squares), 1e-24)

    def fitted(kept: Array) -> Array:
        own, equal = outputs[..., kept], np.full(len(kept), 1 / len(kept))

        def objective(shares: Array) -> tuple[float, Array]:
            loss, slopes = loss_and_gradient(own @ shares, values, weights, is_logistic=is_logistic)
            offsets = shares - equal
            pull = _PRIOR_PRECISION * offsets + _TOTAL_PRECISION[is_logistic] * offsets.sum()
            return loss + float(pull @ offsets) / 2, np.tensordot(slopes, own, 2) + pull

        bounds, options = [(0, None)] * len(kept), {"ftol": 1e-13, "gtol": 1e-8}
        return np.asarray(minimize(objective, equal, jac=True, bounds=bounds, options=options).x)

    shares = fitted(np.arange(len(held_out)))
    kept = np.flatnonzero(shares >= min(_SMALLEST_WEIGHT, shares.max()))
    if len(kept) < len(shares):
        shares = np.zeros(len(shares))
        shares[kept] = fitted(kept)
    return shares
