"""The outputs that a model can give, and their computation for one block of rows."""

import math
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from dxnv._messages import UserError
from dxnv.inference.predictors import Classification, Predictor, Regression, Router, router_of
from dxnv.numerics.blocks import Block
from dxnv.numerics.matrices import Array, Matrix

Answers = dict[str, Array]
"""Named arrays, each with an entry for each row that a model was asked about."""

RowTypes = dict[str, np.dtype[Any]]
"""The type of one row of each answer, which includes its shape."""

IS_NOVEL = "is_novel"
"""The answer of a `NoveltyWatch`, which is counted and never written."""
_ERRORS = frozenset(["std", "lower", "upper"])
"""The outputs that need a model of the errors."""
_MOST_ERROR_ROWS = 2**16
"""Errors are found for so many rows at once, since each takes several float64 copies of its row."""


@dataclass(frozen=True)
class RequestedOutputs:
    """The outputs that are wanted besides the prediction. `level` is an interval's coverage."""

    probability: bool = False
    std: bool = False
    level: float | None = None
    novelty: bool = False

    @property
    def names(self) -> list[str]:
        """The names of all the output's arrays, in order."""
        has_interval = self.level is not None
        wanted = {"prediction": True, "probability": self.probability, "std": self.std}
        wanted |= {"lower": has_interval, "upper": has_interval, "novelty": self.novelty}
        return [name for name, is_wanted in wanted.items() if is_wanted]

    def check(self, *, is_classifier: bool) -> None:
        """Raise a `UserError` if such a model cannot give these outputs."""
        if self.probability and not is_classifier:
            raise UserError("Probabilities need a classifier, and this model is a regressor.")
        if is_classifier and _ERRORS.intersection(self.names):
            raise UserError(
                "A std or an interval needs a regressor. For a classifier, ask for probabilities."
            )
        if self.level is not None:
            check_level(self.level)


@dataclass(frozen=True)
class Placed:
    """The `answers` for every row of the block that starts at row `first`."""

    first: int
    answers: Answers
    n_missing: int


@dataclass(frozen=True)
class Answered:
    """A `block`, with a model's `answers` for its rows at `positions`, or for all if that is None.

    `n_missing` counts the NaN in those rows.
    """

    block: Block
    positions: Array | None
    n_missing: int
    answers: Answers

    def placed(self) -> Placed:
        """The answers in their rows' places. The other rows get NaN, None or the class code -1."""
        arrays = dict(self.answers)
        for name, values in self.answers.items() if self.positions is not None else ():
            blank = {"f": np.nan, "O": None}.get(values.dtype.kind, -1)
            arrays[name] = np.full((len(self.block), *values.shape[1:]), blank, values.dtype)
            arrays[name][self.positions] = values
        return Placed(self.block.first, arrays, self.n_missing)


@dataclass(frozen=True)
class NoveltyWatch:
    """Tests the `novelty` of a `share` of any rows, evenly spaced."""

    novelty: Callable[[Matrix], Array]
    share: float

    def __call__(self, X: Matrix) -> Array:
        """For each row, 1 if it is novel, 0 if it is not, and -1 if it was not tested."""
        marks = np.full(X.shape[0], -1, np.int8)
        if count := min(math.ceil(self.share * len(marks)), len(marks)):
            rows = (2 * np.arange(count) + 1) * len(marks) // (2 * count)
            marks[rows] = self.novelty(X[rows]) > 1
        return marks


@dataclass(frozen=True)
class BlockPredictor:
    """Computes the outputs with these `names` for any rows, with kernels in `dtype`.

    A regressor has "prediction", "std", and "lower" and "upper" at a `level`. A classifier has
    "prediction" as codes, "class", "score" and "probability". Either has "novelty", given that.
    A `watch` adds the answer `IS_NOVEL`.
    """

    predictor: Predictor
    names: Collection[str]
    dtype: DTypeLike
    level: float | None = None
    novelty: Callable[[Matrix, DTypeLike], Array] | None = None
    watch: NoveltyWatch | None = None

    def __post_init__(self) -> None:
        if _ERRORS.intersection(self.names) and not getattr(self.predictor, "error_model", None):
            raise UserError(
                "This model was fitted by an earlier dxnv, which kept none of its errors. For a "
                "std or an interval, fit it again."
            )

    @property
    def router(self) -> Router | None:
        return None if set(self.names) == {"novelty"} else router_of(self.predictor)

    @property
    def row_types(self) -> RowTypes:
        return {name: np.dtype(self._row_type(name)) for name in self.names}

    def _row_type(self, name: str) -> Any:
        predictor = self.predictor
        if name == "novelty":
            return float
        if isinstance(predictor, Regression):
            return float, predictor.row_shape
        if name in ("score", "probability"):
            return float, predictor.score_shape if name == "score" else predictor.classes.shape
        return predictor.classes.dtype if name == "class" else np.int32

    @property
    def row_bytes(self) -> int:
        return answer_bytes(self.row_types)

    def __call__(self, X: Matrix) -> Answers:
        if isinstance(self.predictor, Regression):
            found = self._of_regression(self.predictor, X)
        else:
            found = self._of_classification(self.predictor, X)
        if self.novelty:
            found["novelty"] = self.novelty(X, self.dtype)
        watched = {IS_NOVEL: self.watch(X)} if self.watch else {}
        return {name: found[name] for name in self.names} | watched

    def _of_classification(self, classification: Classification, X: Matrix) -> Answers:
        found = {}
        if "probability" in self.names:
            found["probability"] = classification.probabilities(X, self.dtype)
            if "prediction" in self.names:
                found["prediction"] = found["probability"].argmax(axis=1)
        elif "prediction" in self.names:
            found["prediction"] = classification.codes(X, self.dtype)
        if "class" in self.names:
            found["class"] = classification.predict(X, self.dtype)
        if "score" in self.names:
            found["score"] = classification.scores(X, self.dtype)
        return found

    def _of_regression(self, regression: Regression, X: Matrix) -> Answers:
        if not _ERRORS.intersection(self.names):
            is_wanted = "prediction" in self.names
            return {"prediction": regression.predict(X, self.dtype)} if is_wanted else {}
        if X.shape[0] > (size := _MOST_ERROR_ROWS) and not self.router:
            starts = range(0, X.shape[0], size)
            parts = [self._of_regression(regression, X[at : at + size]) for at in starts]
            return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        errors, shape = regression.error_model, (X.shape[0], *regression.row_shape)
        assert errors is not None
        compressed, predictions = regression.outputs(X, self.dtype)
        spread = errors.spread(compressed, regression.limited(predictions), self.dtype, raw=X)
        found = {"prediction": predictions, "std": spread.std}
        if self.level is not None:
            below, above = errors.margins(spread, self.level)
            found["lower"] = regression.limited(predictions - below)
            found["upper"] = regression.limited(predictions + above)
        return {name: values.reshape(shape) for name, values in found.items()}


def answer_bytes(row_types: RowTypes) -> int:
    """The size of all one row's answers. Narrower values are counted as float64."""
    return sum(max(one.base.itemsize, 8) * int(np.prod(one.shape)) for one in row_types.values())


def check_level(level: Any) -> float:
    """An interval's `level` as a float. It must be a number strictly between 0 and 1."""
    is_number = isinstance(level, int | float | np.floating) and not isinstance(level, bool)
    if not is_number or not 0 < level < 1:
        raise UserError(f"An interval's level must be between 0 and 1, such as 0.9, not {level!r}.")
    return float(level)
