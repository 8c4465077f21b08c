"""Everything that is asked of a model for a block of rows, by the names that it is stored under."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from dxnv.numerics.blocks import Block, count_missing
from dxnv.numerics.expansion import Predictor, Regression
from dxnv.numerics.matrices import Array, Matrix


@dataclass(frozen=True)
class Wanted:
    """What to give besides the prediction. `level` is that of an interval."""

    probability: bool = False
    std: bool = False
    level: float | None = None


@dataclass(frozen=True)
class Predicted:
    arrays: dict[str, Array]
    n_missing: int


@dataclass(frozen=True)
class Outputs:
    """Where a block's companion is False, a row gets NaN, or the class code -1."""

    predictor: Predictor
    wanted: Wanted
    dtype: Any

    def __post_init__(self) -> None:
        if self.wanted.probability and isinstance(self.predictor, Regression):
            raise ValueError("Probabilities need a classifier, and this model is a regressor.")

    @property
    def row_shapes(self) -> dict[str, tuple[int, ...]]:
        if isinstance(self.predictor, Regression):
            return {"prediction": self.predictor.row_shape}
        shapes = {"probability": self.predictor.classes.shape} if self.wanted.probability else {}
        return {"prediction": (), **shapes}

    def _arrays(self, X: Matrix) -> dict[str, Array]:
        if isinstance(self.predictor, Regression):
            return {"prediction": self.predictor.predict(X, self.dtype)}
        if not self.wanted.probability:
            return {"prediction": self.predictor.codes(X, self.dtype)}
        probabilities = self.predictor.probabilities(X, self.dtype)
        return {"prediction": probabilities.argmax(axis=1), "probability": probabilities}

    def __call__(self, block: Block) -> Predicted:
        if (valid := block.companion) is None or valid.all():
            return Predicted(self._arrays(block.X), block.n_missing)
        X, arrays = block.X[np.flatnonzero(valid)], {}
        for name, values in self._arrays(X).items():
            nothing = np.nan if values.dtype.kind == "f" else -1
            arrays[name] = np.full((len(block), *values.shape[1:]), nothing, values.dtype)
            arrays[name][valid] = values
        return Predicted(arrays, count_missing(X, "X", None))
