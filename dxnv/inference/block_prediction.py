"""The outputs that a user asks of a model, and their computation for one block of rows."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from dxnv._messages import UserError
from dxnv.inference.predictors import Classification, Predictor, Regression
from dxnv.numerics.blocks import Block
from dxnv.numerics.matrices import Array, Matrix
from dxnv.numerics.survey.screening import Screening


@dataclass(frozen=True)
class RequestedOutputs:
    """The outputs that are wanted besides the prediction. `level` is an interval's coverage."""

    probability: bool = False
    std: bool = False
    level: float | None = None
    novelty: bool = False

    @property
    def names(self) -> list[str]:
        """The names of the arrays that a regressor gives besides "prediction"."""
        names = []
        if self.std:
            names.append("std")
        if self.level is not None:
            names += ["lower", "upper"]
        return names

    def check(self, *, is_classifier: bool, has_error_model: bool = True) -> None:
        """Raise a `UserError` if such a model cannot give these outputs."""
        if self.probability and not is_classifier:
            raise UserError("Probabilities need a classifier, and this model is a regressor.")
        if self.names and is_classifier:
            raise UserError(
                "A std or an interval needs a regressor. For a classifier, ask for probabilities."
            )
        if self.names and not has_error_model:
            raise UserError(
                "This model was fitted by an earlier dxnv, which kept none of its errors. For a "
                "std or an interval, fit it again."
            )
        if self.level is not None:
            check_level(self.level)


@dataclass(frozen=True)
class Predicted:
    """One block's output arrays by name, and the missing and wild values in its rows."""

    arrays: dict[str, Array]
    screening: Screening


@dataclass(frozen=True)
class BlockNote:
    """What is kept of a block while its rows are predicted. `valid` is None if all of them are."""

    first: int
    valid: Array | None
    screening: Screening


@dataclass(frozen=True)
class BlockPredictor:
    """Computes the requested outputs for a block, as `ask`, `answer` and `finish` steps.

    Classes are given as their codes. An invalid row gets NaN, or the class code -1. `coverage`, if
    given, computes the novelty.
    """

    predictor: Predictor
    requested: RequestedOutputs
    dtype: DTypeLike
    coverage: Callable[[Matrix], Array] | None = None

    def __post_init__(self) -> None:
        has_error_model = (
            isinstance(self.predictor, Regression) and self.predictor.error_model is not None
        )
        is_classifier = not isinstance(self.predictor, Regression)
        self.requested.check(is_classifier=is_classifier, has_error_model=has_error_model)

    @property
    def row_shapes(self) -> dict[str, tuple[int, ...]]:
        """The shape of one row of each output array, by name."""
        shapes: dict[str, tuple[int, ...]] = {"prediction": ()}
        if isinstance(self.predictor, Regression):
            shapes = dict.fromkeys(["prediction", *self.requested.names], self.predictor.row_shape)
        elif self.requested.probability:
            shapes["probability"] = self.predictor.classes.shape
        return shapes | ({"novelty": ()} if self.coverage else {})

    @property
    def row_bytes(self) -> int:
        """The size of all one row's outputs, as float64."""
        return 8 * sum(math.prod(shape) for shape in self.row_shapes.values())

    def ask(self, block: Block) -> tuple[Matrix, BlockNote]:
        """The block's valid rows, and what `finish` needs."""
        valid = None if block.valid is None or block.valid.all() else block.valid
        X = block.X if valid is None else block.X[np.flatnonzero(valid)]
        return X, BlockNote(block.first, valid, Screening.of(X))

    def answer(self, X: Matrix) -> dict[str, Array]:
        """The outputs of any rows, by name."""
        if isinstance(self.predictor, Regression):
            arrays = self._regression_arrays(self.predictor, X)
        else:
            arrays = self._class_arrays(self.predictor, X)
        return arrays | ({"novelty": self.coverage(X)} if self.coverage else {})

    def _class_arrays(self, classification: Classification, X: Matrix) -> dict[str, Array]:
        if not self.requested.probability:
            return {"prediction": classification.codes(X, self.dtype)}
        probabilities = classification.probabilities(X, self.dtype)
        return {"prediction": probabilities.argmax(axis=1), "probability": probabilities}

    def _regression_arrays(self, regression: Regression, X: Matrix) -> dict[str, Array]:
        if not self.requested.names:
            return {"prediction": regression.predict(X, self.dtype)}
        predictions, std = regression.apart(regression.with_std(X, self.dtype))
        arrays = {"prediction": predictions}
        if self.requested.std:
            arrays["std"] = std
        if self.requested.level is not None:
            half_lengths = std * regression.conformal_quantile(self.requested.level)
            arrays["lower"] = predictions - half_lengths
            arrays["upper"] = predictions + half_lengths
        return arrays

    def finish(self, note: BlockNote, answers: dict[str, Array]) -> Predicted:
        """The block's outputs, from those of its valid rows."""
        if note.valid is None:
            return Predicted(answers, note.screening)
        arrays = {}
        for name, values in answers.items():
            fill_value = np.nan if values.dtype.kind == "f" else -1
            arrays[name] = np.full((len(note.valid), *values.shape[1:]), fill_value, values.dtype)
            arrays[name][note.valid] = values
        return Predicted(arrays, note.screening)


def check_level(level: Any) -> float:
    """An interval's `level` as a float. It must be a number strictly between 0 and 1."""
    is_number = isinstance(level, int | float | np.floating) and not isinstance(level, bool)
    if not is_number or not 0 < level < 1:
        raise UserError(f"An interval's level must be between 0 and 1, such as 0.9, not {level!r}.")
    return float(level)
