"""Finding the labelled rows in any form of `y`."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from dxnv._messages import UserError
from dxnv.numerics.blocks import HOW_TO_DECLARE, Block, Labels
from dxnv.numerics.matrices import Array, stack
from dxnv.numerics.survey.marks import look_like_marks, mark_floors
from dxnv.numerics.targets import ClassCounts

_LARGEST_TARGET = 1e38
"""Just under the largest float32, which rasters use to mark no data. A larger target overflows."""
_MIXED_MESSAGE = "y mixes text and numbers. Give every label in one of the two."


@dataclass(frozen=True)
class LabelFormat:
    """How to read `y`: as class names if `classes` is true, and else as real targets.

    NaN, None, blank text and masked entries mean that a row has no label. So does the value
    `unlabelled`, such as -1, if one is given: as a number or as text.
    """

    classes: bool
    unlabelled: Any = None

    def read(self, y: Array, weights: Array | None, first: int = 0) -> Labels:
        """Find and check the labels in `y`. A row of weight zero counts as unlabelled.

        `y` is (n_rows,) or (n_rows, n_targets), and `weights` is (n_rows,). The result's positions
        count within `y`. Errors number its rows from `first`.
        """
        if y.dtype.kind in "STU":
            y = (y.astype(str) if y.dtype.kind == "S" else y).astype(object)
        present = self._present(y)
        if present.ndim == 2:
            _check_all_targets_or_none(present, first)
            present = present[:, 0]
        if weights is not None:
            weights = np.ma.filled(weights.astype(np.float64), np.nan)
            _check_weights(weights, present, first)
            present &= weights > 0
        positions = np.flatnonzero(present)
        values = self._converted(np.ma.getdata(y)[positions], first + positions)
        label_weights = np.ones(len(positions)) if weights is None else weights[positions]
        return Labels(positions, values, label_weights)

    def _present(self, y: Array) -> Array:
        """A mask of `y`'s shape, which is True for the entries that are labels."""
        values = np.ma.getdata(y)
        if values.dtype.kind in "biuf":
            present = values == values  # False for NaN.
        elif values.dtype.kind == "O":
            import pandas as pd

            present = ~pd.isna(values)
            distinct = pd.unique(values[present])
            blanks = [one for one in distinct if isinstance(one, str) and not one.strip()]
            for blank in blanks:
                present[present] = values[present] != blank
        else:
            complex_data = " Complex data not supported." if values.dtype.kind == "c" else ""
            raise UserError(f"y must hold real numbers or text, not {y.dtype}.{complex_data}")
        if self.unlabelled is not None:
            for marker in _as_number_and_text(self.unlabelled):
                present[present] = values[present] != marker
        return present & ~np.ma.getmaskarray(y)

    def _converted(self, values: Array, rows: Array) -> Array:
        """The labels as `Labels.values`, once checked. `rows` numbers them for errors."""
        if not values.size:
            return np.empty(values.shape)
        if values.dtype.kind == "O":
            values = _from_objects(values)
        if isinstance(values.flat[0], str):
            if not self.classes:
                raise UserError(
                    f"y holds text, such as {values.flat[0]!r} at row {rows[0]}, but a "
                    "regressor needs numbers. Use a classifier."
                )
            return values
        if values.dtype.kind not in "biuf":
            raise UserError(f"Unknown label type: y holds {type(values.flat[0]).__name__}.")
        infinite = np.isinf(values).reshape(len(values), -1).any(axis=1)
        if infinite.any():
            raise UserError(
                f"y holds infinity at row {rows[infinite.argmax()]}. Mark a row as unlabelled "
                "with NaN."
            )
        if not self.classes:
            values = values.astype(np.float64)
            _refuse_marks(values.reshape(len(values), -1), rows)
            _check_magnitudes(values, rows)
            return values
        if values.dtype.kind == "f":
            _check_whole_numbers(values, rows)
        return values


@dataclass(frozen=True)
class LabelPass:
    """The pass that collects all labels by global row number, or None if they exceed `most`."""

    most: int

    def block(self, block: Block) -> Labels | None:
        labels = block.labels
        return self.merge([Labels(block.first + labels.positions, labels.values, labels.weights)])

    def merge(self, parts: Sequence[Labels | None]) -> Labels | None:
        found = [part for part in parts if part is not None]
        if len(found) < len(parts) or sum(map(len, found)) > self.most:
            return None
        if len({part.values.dtype.kind == "O" for part in found if len(part)}) > 1:
            raise UserError(_MIXED_MESSAGE)
        return Labels(
            stack([part.positions for part in found]),
            stack([part.values for part in found]),
            stack([part.weights for part in found]),
        )


@dataclass(frozen=True)
class LabelCount:
    """The number of labelled rows, and their classes if they have any."""

    n_labelled: int
    classes: ClassCounts | None


@dataclass(frozen=True)
class LabelCountPass:
    """The pass that counts the labels, and with `classes` those of each class."""

    classes: bool

    def count(self, labels: Labels) -> LabelCount:
        return LabelCount(len(labels), ClassCounts.of(labels) if self.classes else None)

    def block(self, block: Block) -> LabelCount:
        return self.count(block.labels)

    def merge(self, parts: Sequence[LabelCount]) -> LabelCount:
        classes = [part.classes for part in parts if part.classes]
        n_labelled = sum(part.n_labelled for part in parts)
        return LabelCount(n_labelled, ClassCounts.merge(classes) if classes else None)


def _as_number_and_text(marker: Any) -> list[Any]:
    """The forms that `marker` may take in `y`: for -1, the number, "-1" and "-1.0"."""
    if isinstance(marker, str):
        for number_type in int, float:
            with suppress(ValueError):
                return [marker, number_type(marker)]
    elif isinstance(marker, Real) and not isinstance(marker, bool):
        text = str(marker).removesuffix(".0")
        return [marker, text, f"{text}.0"]
    return [marker]


def _from_objects(values: Array) -> Array:
    """An object array of labels as numbers, or as text with one shared string for each class."""
    import pandas as pd

    codes, distinct = pd.factorize(values.ravel())
    is_text = [isinstance(value, str) for value in distinct]
    if any(is_text) and not all(is_text):
        raise UserError(_MIXED_MESSAGE)
    distinct = np.array(distinct.tolist())
    if distinct.dtype.kind in "SU":
        distinct = distinct.astype(str).astype(object)
    return distinct[codes].reshape(values.shape)


def _check_all_targets_or_none(present: Array, first: int) -> None:
    partial = present.any(axis=1) & ~present.all(axis=1)
    if partial.any():
        raise UserError(
            f"Row {first + partial.argmax()} of y has some targets but not all. "
            "Give it every target, or none."
        )


def _check_weights(weights: Array, present: Array, first: int) -> None:
    """Refuse a negative, infinite or missing weight, but only on a row that has a label."""
    wrong = present & ~((weights >= 0) & (weights < np.inf))
    if wrong.any():
        raise UserError(
            f"sample_weight is {weights[wrong.argmax()]} at row {first + wrong.argmax()}. "
            "Weights must be finite and not negative."
        )


def _refuse_marks(values: Array, rows: Array) -> None:
    """Refuse a missing-value mark, such as -9999, unless other labels come near it."""
    is_mark = look_like_marks(values)
    if not is_mark.any():
        return
    others = np.where(is_mark, np.nan, values)
    highest = np.fmax.reduce(others, axis=0, initial=0)
    is_mark &= (values < mark_floors(others)) | (values > 2 * highest)
    if is_mark.any():
        at = tuple(np.argwhere(is_mark)[0])
        raise UserError(
            f"y holds {values[at]:g} at row {rows[at[0]]} (counting from 0), which is a usual "
            f"mark for a missing value, and is far from the other labels. {HOW_TO_DECLARE} If it "
            "is a true value, rescale y."
        )


def _check_magnitudes(values: Array, rows: Array) -> None:
    too_large = np.argwhere(np.abs(values) >= _LARGEST_TARGET)
    if len(too_large):
        at = tuple(too_large[0])
        raise UserError(
            f"y holds {values[at]:g} at row {rows[at[0]]} (counting from 0), which is too large to "
            f"fit. If it is a true value, rescale y. {HOW_TO_DECLARE}"
        )


def _check_whole_numbers(values: Array, rows: Array) -> None:
    fractional = values % 1 != 0
    if fractional.any():
        at = fractional.argmax()
        raise UserError(
            f"Unknown label type: y is continuous ({values[at]:g} at row {rows[at]}), but a "
            "classifier needs whole numbers or text. Use a regressor."
        )
