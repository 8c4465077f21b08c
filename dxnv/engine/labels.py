"""Finding the labelled rows in any form of `y`."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from dxnv.numerics.blocks import Labels
from dxnv.numerics.matrices import Array


@dataclass(frozen=True)
class LabelFormat:
    """NaN, None, empty text and masked entries mark unlabelled rows, as does `unlabelled`."""

    classes: bool
    unlabelled: Any = None

    def read(self, y: Array, weights: Array | None, first: int = 0) -> Labels:
        """The labels of rows `first` onwards. A row of weight zero counts as unlabelled."""
        present = self._present(y)
        if present.ndim == 2:
            if (partial := present.any(axis=1) & ~present.all(axis=1)).any():
                raise ValueError(
                    f"Row {first + partial.argmax()} of y has some targets but not all. "
                    "Give it every target, or none."
                )
            present = present[:, 0]
        if weights is not None:
            weights = np.ma.filled(weights.astype(np.float64), np.nan)
            if (wrong := present & ~((weights >= 0) & (weights < np.inf))).any():
                raise ValueError(
                    f"sample_weight is {weights[wrong.argmax()]} at row {first + wrong.argmax()}. "
                    "Weights must be finite and not negative."
                )
            present &= weights > 0
        positions = np.flatnonzero(present)
        values = self._typed(np.ma.getdata(y)[positions], first + positions)
        return Labels(
            positions, values, np.ones(len(positions)) if weights is None else weights[positions]
        )

    def _present(self, y: Array) -> Array:
        values = np.ma.getdata(y)
        if values.dtype.kind in "biuf":
            present = values == values
        elif values.dtype.kind in "OSTU":
            import pandas as pd

            values = values.astype(str if values.dtype.kind == "S" else object, copy=False)
            present = ~pd.isna(values)
            present[present] = values[present] != ""
        else:
            complex_data = " Complex data not supported." * (values.dtype.kind == "c")
            raise ValueError(f"y must hold real numbers or text, not {y.dtype}.{complex_data}")
        if self.unlabelled is not None:
            present[present] = values[present] != self.unlabelled
        return present & ~np.ma.getmaskarray(y)

    def _typed(self, values: Array, rows: Array) -> Array:
        """Numbers, or fixed-width text: never objects, which compare slowly and store badly."""
        if values.dtype.kind in "OT" and values.size:
            import pandas as pd

            codes, distinct = pd.factorize(values.astype(object).ravel())
            if len({isinstance(value, str) for value in distinct}) > 1:
                raise ValueError("y mixes text and numbers. Give every label in one of the two.")
            values = np.array(distinct.tolist())[codes].reshape(values.shape)
        if not values.size:
            return np.empty(values.shape)
        if values.dtype.kind in "SU":
            if not self.classes:
                raise ValueError(
                    f"y holds text, such as {values.flat[0].item()!r} at row {rows[0]}, but a "
                    "regressor needs numbers. Use a classifier."
                )
            return values.astype(str)
        if values.dtype.kind not in "biuf":
            raise ValueError(f"Unknown label type: y holds {type(values.flat[0]).__name__}.")
        if (infinite := np.isinf(values).reshape(len(values), -1).any(axis=1)).any():
            raise ValueError(
                f"y holds infinity at row {rows[infinite.argmax()]}. Mark a row as unlabelled "
                "with NaN."
            )
        if not self.classes:
            return values.astype(np.float64)
        if values.dtype.kind == "f" and (fractional := values % 1 != 0).any():
            at = fractional.argmax()
            raise ValueError(
                f"Unknown label type: y is continuous ({values[at]:g} at row {rows[at]}), but a "
                "classifier needs whole numbers or text. Use a regressor."
            )
        return values
