"""Fitted models, and the predictions, probabilities and losses that they give."""

from dataclasses import dataclass, replace
from typing import Any, Protocol, Self

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import expit, log_softmax, softmax

from dxnv.numerics.bases import Basis, batches
from dxnv.numerics.blocks import Block, count_missing
from dxnv.numerics.matrices import Array, Matrix
from dxnv.numerics.targets import ClassCoding, Coding, RealCoding, Targets

_ROUNDING_ALLOWED = 1e-3


class Scorer(Protocol):
    """Gives `n_outputs` real values for each row, computing kernels in `dtype` where it can."""

    @property
    def n_outputs(self) -> int: ...

    def __call__(self, X: Matrix, dtype: Any) -> Array: ...


class Uncertainty(Protocol):
    """A model of a regressor's errors."""

    def std(self, X: Matrix, dtype: Any) -> Array:
        """The error's standard deviation, as rows x targets."""

    def conformal_quantile(self, level: float) -> Array:
        """For each target, the standard deviations either side that hold this share of rows."""


@dataclass(frozen=True)
class Expansion:
    """`basis(x) @ weights + intercept`.

    `needs_float64` marks weights so large, with opposite signs, that they would turn float32's
    rounding into more than a thousandth of the targets' spread.
    """

    basis: Basis
    weights: Array
    intercept: Array
    needs_float64: bool

    @classmethod
    def of(cls, basis: Basis, weights: Array, intercept: Array, values: Array) -> Self:
        """For targets of about unit spread. `values` are the basis values at typical rows."""
        sizes = np.sqrt((values**2).mean(axis=0))[:, None]
        rounding = np.finfo(np.float32).eps * np.linalg.norm(sizes * weights, axis=0).max()
        return cls(basis, weights, intercept, bool(rounding > _ROUNDING_ALLOWED))

    @property
    def n_outputs(self) -> int:
        return len(self.intercept)

    def times(self, factor: float) -> Self:
        return replace(self, weights=self.weights * factor, intercept=self.intercept * factor)

    def decoded(self, coding: RealCoding) -> Self:
        intercept = self.intercept * coding.scale + coding.mean
        return replace(self, weights=self.weights * coding.scale, intercept=intercept)

    def __call__(self, X: Matrix, dtype: Any) -> Array:
        dtype = np.float64 if self.needs_float64 else dtype
        outputs = self.basis.combine(X, self.weights, dtype)
        outputs += self.intercept
        return outputs


@dataclass(frozen=True)
class Ensemble:
    """The sum of its members, whose weights are already in them."""

    members: list[Any]

    @property
    def n_outputs(self) -> int:
        return int(self.members[0].n_outputs)

    def decoded(self, coding: RealCoding) -> Self:
        share = replace(coding, mean=coding.mean / len(self.members))
        return replace(self, members=[member.decoded(share) for member in self.members])

    def __call__(self, X: Matrix, dtype: Any) -> Array:
        outputs = self.members[0](X, dtype)
        for member in self.members[1:]:
            outputs += member(X, dtype)
        return np.asarray(outputs)


@dataclass(frozen=True)
class FeatureMap:
    """`basis(x) @ mixing`, where `mixing` is a matrix or a number."""

    basis: Basis
    mixing: Array | float

    @property
    def width(self) -> int:
        return self.mixing.shape[1] if isinstance(self.mixing, np.ndarray) else len(self.basis)

    def __call__(self, X: Matrix, dtype: Any) -> Array:
        features = np.empty((X.shape[0], self.width), X.dtype)
        for span in batches(X.shape[0], len(self.basis)):
            features[span] = np.dot(self.basis.values(X[span], dtype), self.mixing)
        return features


@dataclass(frozen=True)
class Regression:
    """Predictions in the shape that `y` had: a vector, or a column for each target."""

    expansion: Scorer
    flat: bool
    error_model: Uncertainty | None = None

    @property
    def row_shape(self) -> tuple[int, ...]:
        return () if self.flat else (self.expansion.n_outputs,)

    def predict(self, X: Matrix, dtype: Any) -> Array:
        return self.expansion(X, dtype).reshape(X.shape[0], *self.row_shape)

    def std(self, X: Matrix, dtype: Any) -> Array:
        assert self.error_model is not None
        return self.error_model.std(X, dtype).reshape(X.shape[0], *self.row_shape)

    def conformal_quantile(self, level: float) -> Array:
        assert self.error_model is not None
        return self.error_model.conformal_quantile(level).reshape(self.row_shape)


def per_class(scores: Array) -> Array:
    """A column for every class, also where two classes share one."""
    return np.hstack([-scores, scores]) if scores.shape[1] == 1 else scores


@dataclass(frozen=True)
class Classification:
    """The class with the highest score wins; probabilities are a softmax of the scores."""

    expansion: Scorer
    classes: Array
    inverse_temperature: float

    @classmethod
    def calibrated(
        cls, expansion: Scorer, classes: Array, held_out: Array, targets: Targets
    ) -> Self:
        """Choose the softmax's sharpness by the log loss of leave-one-out scores.

        The truth is smoothed as in Platt (1999), so a few separable labels give no certainty.
        """
        scores, member = per_class(held_out), per_class(targets.values) > 0
        truth = (member * len(member) + 2 / len(classes)) / (len(member) + 2)

        def loss(power: float) -> float:
            losses = -(truth * log_softmax(np.exp(power) * scores, axis=1)).sum(axis=1)
            return float(np.average(losses, weights=targets.weights))

        best = minimize_scalar(loss, bounds=(-3, 5), method="bounded", options={"xatol": 1e-8})
        return cls(expansion, classes, float(np.exp(best.x)))

    @property
    def score_shape(self) -> tuple[int, ...]:
        return () if len(self.classes) == 2 else self.classes.shape

    def scores(self, X: Matrix, dtype: Any) -> Array:
        return self.expansion(X, dtype).reshape(X.shape[0], *self.score_shape)

    def probabilities(self, X: Matrix, dtype: Any) -> Array:
        scores = self.inverse_temperature * per_class(self.expansion(X, dtype))
        return softmax(scores, axis=1) if len(scores) else scores

    def codes(self, X: Matrix, dtype: Any) -> Array:
        codes = np.empty(X.shape[0], np.int32)
        for span in batches(X.shape[0], len(self.classes)):
            codes[span] = per_class(self.expansion(X[span], dtype)).argmax(axis=1)
        return codes

    def predict(self, X: Matrix, dtype: Any) -> Array:
        return self.classes[self.codes(X, dtype)]


Predictor = Regression | Classification


_SOFTNESS = 0.05


def row_losses(outputs: Array, targets: Targets, coding: Coding) -> Array:
    """Squared errors; or mistakes, smoothed so that near misses add less noise."""
    if not isinstance(coding, ClassCoding):
        return ((outputs - targets.values) ** 2).mean(axis=1)
    scores, own = per_class(outputs), per_class(targets.values) > 0
    leads = scores[own] - np.where(own, -np.inf, scores).max(axis=1)
    return expit(-leads / (_SOFTNESS * np.abs(leads).mean() or 1.0))


@dataclass(frozen=True)
class RequestedOutputs:
    """What to give besides the prediction. `level` is that of an interval."""

    probability: bool = False
    std: bool = False
    level: float | None = None

    @property
    def names(self) -> list[str]:
        """Of the further arrays that a regressor gives."""
        return ["std"] * self.std + ["lower", "upper"] * (self.level is not None)

    def check(self, *, is_classifier: bool, has_error_model: bool) -> None:
        if self.probability and not is_classifier:
            raise ValueError("Probabilities need a classifier, and this model is a regressor.")
        if self.names and not has_error_model:
            hint = "For a classifier, ask for probabilities." if is_classifier else "Fit one."
            raise ValueError(f"A std or an interval needs an xnv-regressor. {hint}")
        if self.level is not None:
            check_level(self.level)


@dataclass(frozen=True)
class Predicted:
    arrays: dict[str, Array]
    n_missing: int


@dataclass(frozen=True)
class BlockPredictor:
    """A row that is not valid gets NaN, or the class code -1."""

    predictor: Predictor
    requested: RequestedOutputs
    dtype: Any

    def __post_init__(self) -> None:
        has_error_model = (
            isinstance(self.predictor, Regression) and self.predictor.error_model is not None
        )
        is_classifier = not isinstance(self.predictor, Regression)
        self.requested.check(is_classifier=is_classifier, has_error_model=has_error_model)

    @property
    def row_shapes(self) -> dict[str, tuple[int, ...]]:
        if isinstance(self.predictor, Regression):
            return dict.fromkeys(["prediction", *self.requested.names], self.predictor.row_shape)
        shapes = {"probability": self.predictor.classes.shape} if self.requested.probability else {}
        return {"prediction": (), **shapes}

    def _arrays(self, X: Matrix) -> dict[str, Array]:
        if isinstance(self.predictor, Regression):
            arrays = {"prediction": (values := self.predictor.predict(X, self.dtype))}
            if self.requested.names:
                arrays["std"] = self.predictor.std(X, self.dtype)
            if self.requested.level is not None:
                margins = arrays["std"] * self.predictor.conformal_quantile(self.requested.level)
                arrays |= {"lower": values - margins, "upper": values + margins}
            return {name: arrays[name] for name in self.row_shapes}
        if not self.requested.probability:
            return {"prediction": self.predictor.codes(X, self.dtype)}
        probabilities = self.predictor.probabilities(X, self.dtype)
        return {"prediction": probabilities.argmax(axis=1), "probability": probabilities}

    def __call__(self, block: Block) -> Predicted:
        if (valid := block.valid) is None or valid.all():
            return Predicted(self._arrays(block.X), block.n_missing)
        X, arrays = block.X[np.flatnonzero(valid)], {}
        for name, values in self._arrays(X).items():
            nothing = np.nan if values.dtype.kind == "f" else -1
            arrays[name] = np.full((len(block), *values.shape[1:]), nothing, values.dtype)
            arrays[name][valid] = values
        return Predicted(arrays, count_missing(X, "X", None))


def check_level(level: Any) -> float:
    if (
        isinstance(level, bool)
        or not isinstance(level, int | float | np.floating)
        or not 0 < level < 1
    ):
        raise ValueError(
            f"An interval's level must be between 0 and 1, such as 0.9, not {level!r}."
        )
    return float(level)
