"""Everything that is asked of a model for a block of rows, by the names that it is stored under."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from dxnv.numerics.blocks import Block, count_missing
from dxnv.numerics.expansion import Predictor, Regression
from dxnv.numerics.matrices import Array, Matrix
from dxnv.numerics.uncertainty import check_level


@dataclass(frozen=True)
class Wanted:
    """What to give besides the prediction. `level` is that of an interval."""

    probability: bool = False
    std: bool = False
    level: float | None = None

    @property
    def names(self) -> list[str]:
        """Of the further arrays that a regressor gives."""
        return ["std"] * self.std + ["lower", "upper"] * (self.level is not None)

    def check(self, *, is_classifier: bool, has_spread: bool) -> None:
        if self.probability and not is_classifier:
            raise ValueError("Probabilities need a classifier, and this model is a regressor.")
        if self.names and not has_spread:
            cure = "For a classifier, ask for probabilities." if is_classifier else "Fit one."
            raise ValueError(f"A std or an interval needs an xnv-regressor. {cure}")
        if self.level is not None:
            check_level(self.level)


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
        has_spread = isinstance(self.predictor, Regression) and self.predictor.spread is not None
        is_classifier = not isinstance(self.predictor, Regression)
        self.wanted.check(is_classifier=is_classifier, has_spread=has_spread)

    @property
    def row_shapes(self) -> dict[str, tuple[int, ...]]:
        if isinstance(self.predictor, Regression):
            return dict.fromkeys(["prediction", *self.wanted.names], self.predictor.row_shape)
        shapes = {"probability": self.predictor.classes.shape} if self.wanted.probability else {}
        return {"prediction": (), **shapes}

    def _arrays(self, X: Matrix) -> dict[str, Array]:
        if isinstance(self.predictor, Regression):
            arrays = {"prediction": (values := self.predictor.predict(X, self.dtype))}
            if self.wanted.names:
                arrays["std"] = self.predictor.std(X, self.dtype)
            if self.wanted.level is not None:
                margins = arrays["std"] * self.predictor.reach(self.wanted.level)
                arrays |= {"lower": values - margins, "upper": values + margins}
            return {name: arrays[name] for name in self.row_shapes}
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
