"""Calibrating a classifier's scores as probabilities, for complete rows and for those with NaN."""

from dataclasses import dataclass, replace
from itertools import product
from typing import NamedTuple, Self

import numpy as np
from scipy.optimize import minimize, minimize_scalar
from scipy.special import log_softmax, softmax

from dxnv.inference.imputation import Imputation, Probing, missing_values
from dxnv.numerics.matrices import Array, Matrix
from dxnv.numerics.targets import Targets, group_shares

_PRIOR_ROWS = 2
"""Calibration smooths the true classes by this many pseudo-counts, as in Platt (1999)."""
_LOG_INVERSE_TEMPERATURE_BOUNDS = (-3, 5)
"""These keep the temperature finite."""
_TOLERANCE = 1e-8
"""The search for the temperature stops at this precision. It is cheap, so it can be tight."""
_INTERCEPT_PRIOR = 2.0
"""The prior standard deviation of a class's intercept, in log odds."""
_SLOPE_PRIOR = 0.5
"""The same for the logarithm of a class's slope."""
_LEAST_GAIN = 0.5
"""Each free slope or intercept must raise the log posterior by this, which chance would reach."""
_Z_BOUNDS = (-8, 8)
"""Keeps the search from overflowing. They are in prior standard deviations."""
_MOST_ITERATIONS = 30
"""Bounds the search for the slopes and intercepts."""
_ONSETS = (1.0, 1.5, 2.5)
"""The values that are tried for `Softening.onset`. A higher one spares rows that lose little."""
_POWERS = np.geomspace(0.25, 16, 10)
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


@dataclass(frozen=True)
class Rescaling:
    """Vector scaling (Guo et al. 2017): `slopes` and `intercepts` for scores, each (n_outputs,).

    Least squares gives a rare class scores that vary too little, which no temperature can mend.
    """

    slopes: Array
    intercepts: Array


def rescaled(scores: Array, rescaling: Rescaling | None) -> Array:
    """`scores`, (n_rows, n_outputs), after any `rescaling`. They are changed in place."""
    if rescaling:
        scores *= rescaling.slopes
        scores += rescaling.intercepts
    return scores


class Softmax(NamedTuple):
    """Probabilities as the softmax of rescaled scores times `inverse_temperature`.

    `rescaling` is None unless the labels give evidence for one.
    """

    inverse_temperature: float
    rescaling: Rescaling | None

    @classmethod
    def of(
        cls, held_out: Array, targets: Targets, class_weights: Array | None, *, rescales: bool
    ) -> "Softmax":
        """The calibration that minimises the log loss of `held_out` scores, (n_rows, n_outputs).

        The rows are weighted so that the classes' totals match any `class_weights`. Labels are
        smoothed as in Platt (1999), so that a few separable ones give no certainty.
        """
        scores, is_true = per_class(held_out), per_class(targets.values) > 0
        weights = targets.validation_weights
        held_out_weights = weights @ is_true
        has_every_class = bool(held_out_weights.all())
        if has_every_class and class_weights is not None:
            # Held-out rows may have too few of a rare class, which intercepts would learn.
            weights = weights * (class_weights / held_out_weights)[is_true.argmax(axis=1)]
        n_groups = group_shares(targets.groups, len(scores)).sum()
        prior = _PRIOR_ROWS / scores.shape[1]
        truth = np.where(is_true, n_groups + prior, prior) / (n_groups + _PRIOR_ROWS)
        loss = _LogLoss(scores, truth, weights * n_groups / weights.sum())
        plain = minimize_scalar(
            lambda logarithm: loss.of(log_softmax(np.exp(logarithm) * scores, axis=1)),
            bounds=_LOG_INVERSE_TEMPERATURE_BOUNDS,
            method="bounded",
            options={"xatol": _TOLERANCE},
        )
        better = loss.rescaled(plain.x, plain.fun) if rescales and has_every_class else None
        return better or cls(float(np.exp(plain.x)), None)


class _LogLoss(NamedTuple):
    """The weighted log loss of `scores` for the probabilities `truth`, both (n_rows, n_classes)."""

    scores: Array
    truth: Array
    weights: Array

    def of(self, log_probabilities: Array) -> float:
        return float(-self.weights @ (self.truth * log_probabilities).sum(axis=1))

    def rescaled(self, log_inverse_temperature: float, plain_loss: float) -> Softmax | None:
        """The best calibration with a `Rescaling`, if it is clearly better than this plain one.

        The search's variables are that logarithm, then each class's intercept and log slope over
        their priors. Slopes turn about the classes' mean scores.
        """
        weights, n_classes = self.weights, self.scores.shape[1]
        # Two classes share one score, whose slope is the temperature.
        slope_prior, n_free = (0, 1) if n_classes == 2 else (_SLOPE_PRIOR, 2 * (n_classes - 1))
        centres = weights @ self.scores / weights.sum()
        centred = self.scores - centres

        def penalised(variables: Array) -> tuple[float, Array]:
            sharpness, (shifts, turns) = np.exp(variables[0]), np.split(variables[1:], 2)
            varying = centred * (sharpness * np.exp(slope_prior * turns))
            constant = sharpness * centres + _INTERCEPT_PRIOR * shifts
            log_probabilities = log_softmax(varying + constant, axis=1)
            excess = np.exp(log_probabilities) - self.truth
            by_constant, by_slope = weights @ excess, weights @ (excess * varying)
            gradient = np.r_[
                by_slope.sum() + sharpness * centres @ by_constant,
                _INTERCEPT_PRIOR * by_constant + shifts,
                slope_prior * by_slope + turns,
            ]
            return self.of(log_probabilities) + float(variables[1:] @ variables[1:]) / 2, gradient

        best = minimize(
            penalised,
            np.r_[log_inverse_temperature, np.zeros(2 * n_classes)],
            jac=True,
            method="L-BFGS-B",
            bounds=[_LOG_INVERSE_TEMPERATURE_BOUNDS, *[_Z_BOUNDS] * (2 * n_classes)],
            options={"maxiter": _MOST_ITERATIONS},
        )
        if plain_loss - best.fun < _LEAST_GAIN * n_free:
            return None
        # The search magnifies rounding, which differs with the chunks that the data came in.
        variables = best.x.round(2)
        sharpness, (shifts, turns) = float(np.exp(variables[0])), np.split(variables[1:], 2)
        slopes = np.exp(slope_prior * turns)
        intercepts = _as_outputs(centres * (1 - slopes) + _INTERCEPT_PRIOR * shifts / sharpness)
        return Softmax(sharpness, Rescaling(slopes[-len(intercepts) :], intercepts))


@dataclass(frozen=True)
class Softening:
    """Shrinks the scores of a row with NaN towards `prior`, the scores of the classes' shares.

    `imputation` gives the part of the scores' variance that a row has lost, and `usual` is the mean
    part that the labelled rows had lost. With `lost` beyond that, a row keeps
    `(1 - lost ** onset) ** power` of its own scores. Those are first moved by `lost` times the gap
    from `empty`, the scores of a row of means, which is often a far surer case than a real row.
    """

    imputation: Imputation
    prior: Array
    empty: Array
    usual: float
    onset: float
    power: float

    @classmethod
    def of(cls, probing: Probing, calibration: Softmax, class_weights: Array, X: Array) -> Self:
        """The softening under which blanked probes best predict the whole ones' probabilities.

        `class_weights` has each class's total weight, and `X` has labelled rows.
        """
        sharpness, rescaling = calibration
        # All classes' changes count as one output's, which has a total of 1.
        scale = np.sqrt(((probing.whole - probing.empty) ** 2).mean()) or 1.0
        changes = probing.changes.reshape(len(probing.starts), -1, 1) / scale
        imputation = Imputation.of(probing.starts, changes, totals=np.ones(1))
        shares = np.maximum(class_weights / class_weights.sum(), _LEAST_SHARE)
        prior = _as_outputs(np.log(shares)) / sharpness
        empty = rescaled(probing.empty[None].copy(), rescaling)[0]
        blanked = rescaled(probing.blanked.copy(), rescaling)
        truth = softmax(sharpness * per_class(rescaled(probing.whole.copy(), rescaling)), axis=1)

        unshaped = cls(imputation, prior, empty, usual=0.0, onset=1.0, power=1.0)
        lost = unshaped._lost(probing.masks)

        def loss(softening: Self) -> float:
            scores = softening._shrunk(blanked, lost)
            losses = -truth * log_softmax(sharpness * per_class(scores), axis=1)
            return round(float(losses.sum()), 6)

        shapes = product(_ONSETS, _POWERS.tolist())
        best = min(
            (replace(unshaped, onset=onset, power=power) for onset, power in shapes), key=loss
        )
        return replace(best, usual=float(best._lost(np.isnan(X)).mean()))

    def _lost(self, is_missing: Array) -> Array:
        everything = self.imputation.variances_without(np.ones((1, is_missing.shape[1]), bool))
        return (self.imputation.variances_without(is_missing) / (everything[0, 0] or 1)).clip(0, 1)

    def _shrunk(self, scores: Array, lost: Array) -> Array:
        further = np.maximum(lost - self.usual, 0) / max(1 - self.usual, _LEAST_SHARE)
        own = scores - self.prior - further * (self.empty - self.prior)
        return self.prior + (1 - further**self.onset) ** self.power * own

    def apply(self, X: Matrix, scores: Array) -> None:
        """Shrink the `scores` of the rows `X`, (n_rows, n_outputs), in place."""
        if missing := missing_values(X):
            rows, is_missing = missing
            scores[rows] = self._shrunk(scores[rows], self._lost(is_missing))
