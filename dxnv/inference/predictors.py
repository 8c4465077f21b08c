"""Fitted models, and the predictions, probabilities and losses that they give."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Protocol, Self

import numpy as np
from numpy.typing import DTypeLike
from scipy.special import expit

from dxnv.inference.probabilities import Rescaling, Softening, per_class, rescaled
from dxnv.inference.uncertainty import ErrorModel
from dxnv.numerics.kernels.bases import Basis, FusedLoops, batches
from dxnv.numerics.matrices import Array, Matrix, zero_overflows
from dxnv.numerics.survey.extremes import Extremes, compressed
from dxnv.numerics.targets import ClassCoding, Coding, RealCoding, Targets

# The most that float32 tiles may add to a prediction, as a share of the targets' deviation.
_ROUNDING_ALLOWED = 1e-3
# The smoothed 0-1 loss falls over this share of the mean absolute margin. More gives a loss with
# less noise, but further from the error rate.
_MARGIN_SMOOTHING = 0.05


class Scorer(Protocol):
    """A fitted function from compressed rows to rows x `n_outputs` real values.

    It computes kernels in `dtype` where it can.
    """

    @property
    def n_outputs(self) -> int: ...

    def __call__(self, X: Matrix, dtype: DTypeLike) -> Array: ...


def scored_once(scorer: Scorer, X: Array) -> Array:
    """The outputs for a few rows during a fit. A scorer's `once` skips what later calls need."""
    once = getattr(scorer, "once", None)
    return np.asarray(once(X) if once else scorer(X, np.float64))


@dataclass(frozen=True)
class Router:
    """Routes rows to the `n_groups` parts of a model that is too large to hold in memory.

    Such a scorer has one as its attribute `router`. `groups_of(X)` gives each row's part,
    (n_rows,). `release(group)` frees a part's memory, until a row needs it again.
    """

    groups_of: Callable[[Array], Array]
    n_groups: int
    release: Callable[[int], None]


@dataclass(frozen=True)
class Expansion:
    """A kernel expansion: `basis(x) @ weights + intercept`.

    `weights` is functions x outputs. `needs_float64` marks weights so large, with opposite signs,
    that they would turn float32's rounding into more than a thousandth of the targets' standard
    deviation.
    """

    basis: Basis
    weights: Array
    intercept: Array
    needs_float64: bool

    @classmethod
    def of(cls, basis: Basis, weights: Array, intercept: Array, values: Array) -> Self:
        """Build an expansion, and set `needs_float64` from an estimate of float32's rounding.

        `values` (rows x functions) are the basis values at typical rows. The targets must have a
        standard deviation of about 1.
        """
        rms_values = np.sqrt((values**2).mean(axis=0))[:, None]
        rounding = np.finfo(np.float32).eps * np.linalg.norm(rms_values * weights, axis=0).max()
        return cls(basis, weights, intercept, needs_float64=bool(rounding > _ROUNDING_ALLOWED))

    @property
    def n_outputs(self) -> int:
        return len(self.intercept)

    def times(self, factor: float) -> Self:
        """The expansion with its outputs multiplied by `factor`."""
        return replace(self, weights=self.weights * factor, intercept=self.intercept * factor)

    def decoded(self, coding: RealCoding) -> Self:
        """The expansion that predicts in the units of `y`, and not standardised targets."""
        intercept = self.intercept * coding.scale + coding.mean
        return replace(self, weights=self.weights * coding.scale, intercept=intercept)

    @cached_property
    def _fused(self) -> FusedLoops:
        return FusedLoops(self.basis, self.weights)

    def __call__(self, X: Matrix, dtype: DTypeLike) -> Array:
        dtype = np.float64 if self.needs_float64 else dtype
        fused = self._fused[dtype] if isinstance(X, np.ndarray) else None
        # The fused loop has only bounded kernels, which cannot overflow.
        outputs = fused(X) if fused else zero_overflows(self.basis.combine(X, self.weights, dtype))
        outputs += self.intercept
        return outputs

    def once(self, X: Array) -> Array:
        """The outputs, without compiling the fused loop."""
        spans = batches(len(X), len(self.basis))
        outputs = np.vstack([self.basis.values(X[span]) @ self.weights for span in spans])
        return zero_overflows(outputs) + self.intercept


@dataclass(frozen=True)
class Ensemble:
    """The sum of several scorers. Each member's stacking weight is already multiplied into it."""

    members: list[Any]

    @property
    def n_outputs(self) -> int:
        return int(self.members[0].n_outputs)

    def decoded(self, coding: RealCoding) -> Self:
        """The ensemble that predicts in the units of `y`. Every member must have `decoded`."""
        # Each member adds back an equal share of the mean.
        share = replace(coding, mean=coding.mean / len(self.members))
        return replace(self, members=[member.decoded(share) for member in self.members])

    def __call__(self, X: Matrix, dtype: DTypeLike) -> Array:
        outputs = self.members[0](X, dtype)
        for member in self.members[1:]:
            outputs += member(X, dtype)
        return np.asarray(outputs)

    def once(self, X: Array) -> Array:
        return np.asarray(sum(scored_once(member, X) for member in self.members))


@dataclass(frozen=True)
class FeatureMap:
    """An explicit feature map: `basis(x) @ mixing`.

    `mixing` is functions x features, or a number that scales every function.
    """

    basis: Basis
    mixing: Array | float
    extremes: Extremes | None = None

    @property
    def n_features(self) -> int:
        """The number of features."""
        return self.mixing.shape[1] if isinstance(self.mixing, np.ndarray) else len(self.basis)

    @np.errstate(over="ignore", invalid="ignore")
    def __call__(self, X: Matrix, dtype: DTypeLike) -> Array:
        features = np.empty((X.shape[0], self.n_features), X.dtype)
        for span in batches(X.shape[0], len(self.basis)):
            rows = compressed(X[span], self.extremes)
            features[span] = np.dot(self.basis.values(rows, dtype), self.mixing)
        return zero_overflows(features)


@dataclass(frozen=True)
class Regression:
    """A fitted regressor, with a model of its errors. Stores older than format 3 may lack that.

    Results have the shape that `y` had: a vector if `flat`, and otherwise rows x targets. They
    stay within any `limits`, (2, n_targets), which are each target's lowest and highest values.
    Raw rows go through `extremes` before `expansion` or `error_model` sees them. A row that this
    changes gets a prediction within `label_range`, which is shaped like `limits`.
    """

    expansion: Scorer
    flat: bool
    error_model: ErrorModel | None = None
    limits: Array | None = None
    extremes: Extremes | None = None
    label_range: Array | None = None

    @property
    def row_shape(self) -> tuple[int, ...]:
        """The shape of one row's prediction."""
        return () if self.flat else (self.expansion.n_outputs,)

    def limited(self, values: Array) -> Array:
        """`values`, (n_rows, n_targets), moved within the limits in place."""
        return values if self.limits is None else values.clip(*self.limits, out=values)

    def outputs(self, raw: Matrix, dtype: DTypeLike) -> tuple[Matrix, Array]:
        """The compressed rows, and their values before any `limits`, (n_rows, n_targets)."""
        X = compressed(raw, self.extremes)
        values = self.expansion(X, dtype)
        if X is not raw and self.label_range is not None:
            # A wide kernel would follow its trend all the way out to a typing error.
            own = X[:, : raw.shape[1]] if X.shape[1] > raw.shape[1] else X
            rows = np.flatnonzero((abs(own - raw) > 0).sum(axis=1))
            values[rows] = values[rows].clip(*self.label_range)
        return X, values

    def predict(self, X: Matrix, dtype: DTypeLike) -> Array:
        return self.limited(self.outputs(X, dtype)[1]).reshape(X.shape[0], *self.row_shape)


@dataclass(frozen=True)
class Classification:
    """A fitted classifier, which predicts the class with the highest score. `classes` is sorted.

    Its scores are the outputs of `expansion` after any `rescaling`. `softening` shrinks those of
    rows with NaN. Its probabilities are the softmax of the scores times `inverse_temperature`.
    Raw rows go through `extremes` first.
    """

    expansion: Scorer
    classes: Array
    inverse_temperature: float
    rescaling: Rescaling | None = None
    softening: Softening | None = None
    extremes: Extremes | None = None

    @property
    def score_shape(self) -> tuple[int, ...]:
        """The shape of one row's scores. Two classes share one score."""
        return () if len(self.classes) == 2 else self.classes.shape

    def _scores(self, X: Matrix, dtype: DTypeLike) -> Array:
        X = compressed(X, self.extremes)
        outputs = rescaled(self.expansion(X, dtype), self.rescaling)
        if self.softening:
            self.softening.apply(X, outputs)
        return outputs

    def scores(self, X: Matrix, dtype: DTypeLike) -> Array:
        """The decision function: rows x classes, or for two classes the second's score alone."""
        return self._scores(X, dtype).reshape(X.shape[0], *self.score_shape)

    def probabilities(self, X: Matrix, dtype: DTypeLike) -> Array:
        """The probabilities, as rows x classes."""
        values = per_class(self._scores(X, dtype))
        values -= values.max(axis=1, keepdims=True)
        values *= self.inverse_temperature
        np.exp(values, out=values)
        values /= values.sum(axis=1, keepdims=True)
        return values

    def margins(self, X: Matrix, dtype: DTypeLike) -> Array:
        """Each row's highest log probability, less its second highest."""
        scores = per_class(self._scores(X, dtype))
        best = np.arange(len(scores)), scores.argmax(axis=1)
        highest, scores[best] = scores[best], -np.inf
        return np.asarray(self.inverse_temperature * (highest - scores.max(axis=1)))

    def codes(self, X: Matrix, dtype: DTypeLike) -> Array:
        """Each row's predicted class, as its position in `classes`."""
        codes = np.empty(X.shape[0], np.int32)
        for span in batches(X.shape[0], len(self.classes)):
            codes[span] = per_class(self._scores(X[span], dtype)).argmax(axis=1)
        return codes

    def predict(self, X: Matrix, dtype: DTypeLike) -> Array:
        return self.classes[self.codes(X, dtype)]

    def allowing_no_class(self) -> Self:
        """The same classifier, whose `classes` have a type that can also hold NaN or None."""
        classes = self.classes
        are_exact = classes.dtype.kind in "iuf" and np.abs(classes).max() < 2**53
        return replace(self, classes=classes.astype(float if are_exact else object))


Predictor = Regression | Classification


def router_of(predictor: Predictor) -> Router | None:
    """The router of a model that is loaded in parts, or None for one that is held whole."""
    router: Router | None = getattr(predictor.expansion, "router", None)
    return router and replace(router, groups_of=partial(_groups_of, router, predictor.extremes))


def _groups_of(router: Router, extremes: Extremes | None, X: Array) -> Array:
    return router.groups_of(compressed(X, extremes))


def row_losses(outputs: Array, targets: Targets, coding: Coding) -> Array:
    """Each row's loss, from `outputs` of rows x outputs: squared error, or a smoothed 0-1 loss.

    The second is a sigmoid of the true class's margin, so that near misses add less noise.
    """
    if not isinstance(coding, ClassCoding):
        return ((outputs - targets.values) ** 2).mean(axis=1)
    scores = per_class(outputs)
    is_true_class = per_class(targets.values) > 0
    margins = scores[is_true_class] - np.where(is_true_class, -np.inf, scores).max(axis=1)
    smoothing = _MARGIN_SMOOTHING * np.abs(margins).mean() or 1.0
    return expit(-margins / smoothing)
