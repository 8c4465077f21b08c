"""Calibrating a classifier's scores as probabilities, for complete rows and for those with NaN."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from scipy.optimize import minimize, minimize_scalar
from scipy.special import log_softmax, softmax

from dxnv.inference.conformal import group_codes, group_shares
from dxnv.inference.imputation import Imputation, Probing, missing_values
from dxnv.numerics.matrices import Array, Matrix
from dxnv.numerics.targets import Targets

_PRIOR_ROWS = 2
"""Calibration smooths the true classes by this many pseudo-counts, as in Platt (1999)."""
_LOG_INVERSE_TEMPERATURE_BOUNDS = (-3, 5)
"""These keep the temperature finite."""
_TOLERANCE = 1e-8
"""The search for the temperature stops at this precision. It is cheap, so it can be tight."""
_INTERCEPT_PRIOR = 1.0
"""The prior standard deviation of a class's intercept, in log odds."""
_LEAST_GAIN = 1.0
"""Intercepts must raise the log likelihood by this for each free one: Akaike's criterion."""
_MOST_ITERATIONS = 30
"""Bounds the search for the intercepts."""
_POWERS = np.geomspace(0.25, 8, 11)
"""The values that are tried for `Softening.power`."""
_LEAST_SHARE = 1e-6
"""The prior of a class without weight, whose logarithm must be finite."""


def per_class(scores: Array) -> Array:
    """Scores as rows x classes. The one column of a binary problem becomes `[-score, score]`."""
    return np.hstack([-scores, scores]) if scores.shape[1] == 1 else scores


def _as_outputs(scores: Array) -> Array:
    """The inverse of `per_class`, for one row's scores, up to a constant."""
    scores = scores - scores.mean()
    return scores[1:] if len(scores) == 2 else scores


class Softmax(NamedTuple):
    """Probabilities as the softmax of `(scores + intercepts) * inverse_temperature`.

    `intercepts` is (n_outputs,), or None if the labels give no evidence for any.
    """

    inverse_temperature: float
    intercepts: Array | None

    @classmethod
    def of(cls, held_out: Array, targets: Targets) -> "Softmax":
        """The calibration that minimises the log loss of `held_out` scores, (n_rows, n_outputs).

        Labels are smoothed as in Platt (1999), so that a few separable ones give no certainty.
        """
        scores = per_class(held_out)
        n_classes = scores.shape[1]
        n_groups = group_shares(group_codes(targets)).sum()
        weights = targets.validation_weights * n_groups / targets.validation_weights.sum()
        prior = _PRIOR_ROWS / n_classes
        truth = np.where(per_class(targets.values) > 0, n_groups + prior, prior)
        truth /= n_groups + _PRIOR_ROWS

        def loss(logits: Array) -> tuple[float, Array]:
            log_probabilities = log_softmax(logits, axis=1)
            return float(-weights @ (truth * log_probabilities).sum(axis=1)), log_probabilities

        def penalised_loss(variables: Array) -> tuple[float, Array]:
            scaled, intercepts = np.exp(variables[0]) * scores, variables[1:]
            value, log_probabilities = loss(scaled + intercepts)
            excess = np.exp(log_probabilities) - truth
            pull = intercepts / _INTERCEPT_PRIOR**2
            gradient = np.r_[weights @ (excess * scaled).sum(axis=1), weights @ excess + pull]
            return value + float(pull @ intercepts) / 2, gradient

        plain = minimize_scalar(
            lambda logarithm: loss(np.exp(logarithm) * scores)[0],
            bounds=_LOG_INVERSE_TEMPERATURE_BOUNDS,
            method="bounded",
            options={"xatol": _TOLERANCE},
        )
        shifted = minimize(
            penalised_loss,
            np.r_[plain.x, np.zeros(n_classes)],
            jac=True,
            method="L-BFGS-B",
            bounds=[_LOG_INVERSE_TEMPERATURE_BOUNDS, *[(None, None)] * n_classes],
            options={"maxiter": _MOST_ITERATIONS},
        )
        if plain.fun - shifted.fun < _LEAST_GAIN * (n_classes - 1):
            return cls(float(np.exp(plain.x)), None)
        # The search magnifies rounding, which differs with the chunks that the data came in.
        best = shifted.x.round(3)
        inverse_temperature = float(np.exp(best[0]))
        return cls(inverse_temperature, _as_outputs(best[1:]) / inverse_temperature)


@dataclass(frozen=True)
class Softening:
    """Shrinks the scores of a row with NaN towards `prior`, the scores of the classes' shares.

    `imputation` gives the part of the scores' variance that a row has lost, and `usual` is the mean
    part that the labelled rows had lost. With `lost` beyond that, a row keeps `(1 - lost) ** power`
    of its own scores.
    """

    imputation: Imputation
    prior: Array
    usual: float
    power: float

    @classmethod
    def of(cls, probing: Probing, calibration: Softmax, class_weights: Array, X: Array) -> Self:
        """The softening under which blanked probes best predict the whole ones' probabilities.

        `class_weights` has each class's total weight, and `X` has labelled rows.
        """
        sharpness, intercepts = calibration
        # All classes' changes count as one output's, which has a total of 1.
        scale = np.sqrt(((probing.whole - probing.empty) ** 2).mean()) or 1.0
        changes = probing.changes.reshape(len(probing.starts), -1, 1) / scale
        imputation = Imputation.of(probing.starts, changes, totals=np.ones(1))
        shares = np.maximum(class_weights / class_weights.sum(), _LEAST_SHARE)
        prior = _as_outputs(np.log(shares)) / sharpness
        shift = 0 if intercepts is None else intercepts
        truth = softmax(sharpness * per_class(probing.whole + shift), axis=1)

        def loss(softening: Self) -> float:
            scores = softening._shrunk(probing.blanked + shift, probing.masks)
            losses = -truth * log_softmax(sharpness * per_class(scores), axis=1)
            return round(float(losses.sum()), 6)

        best = min((cls(imputation, prior, 0.0, float(power)) for power in _POWERS), key=loss)
        return replace(best, usual=float(best._lost(np.isnan(X)).mean()))

    def _lost(self, is_missing: Array) -> Array:
        everything = self.imputation.variances_without(np.ones((1, is_missing.shape[1]), bool))
        return (self.imputation.variances_without(is_missing) / max(everything[0, 0], 1)).clip(0, 1)

    def _shrunk(self, scores: Array, is_missing: Array) -> Array:
        kept = np.minimum((1 - self._lost(is_missing)) / max(1 - self.usual, _LEAST_SHARE), 1)
        return self.prior + kept**self.power * (scores - self.prior)

    def apply(self, X: Matrix, scores: Array) -> None:
        """Shrink the `scores` of the rows `X`, (n_rows, n_outputs), in place."""
        if missing := missing_values(X):
            rows, is_missing = missing
            scores[rows] = self._shrunk(scores[rows], is_missing)
