"""Missing marks: the values, such as NA or -9999, that stand for a missing value."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import DTypeLike
from scipy import sparse

from dxnv.formats.columns.numbers import Numbers, is_among
from dxnv.formats.read_options import ReadOptions
from dxnv.numerics.matrices import Array, Matrix, float_type

_WORDS = ("?", "#n/a", "<na>", "\\n", "n/a", "na", "nan", "nat", "null")

MISSING = (*_WORDS, *map(str.upper, _WORDS), "NaN", "NaT", "Null")
"""The words that mean missing in any column of untyped text. Case matters, since Na is sodium."""

MISSING_AMONG_NUMBERS = (
    *_WORDS,
    *("", "-", "--", ".", "none", "n.a.", "missing", "\N{EN DASH}", "\N{EM DASH}"),
)
"""The words that mean missing among numbers and dates, in any case. Some are valid categories."""


def kept_words(classes: Iterable[Any] | None) -> dict[str, list[str]]:
    """The `not_missing` option that keeps classes with names such as NA in later text files."""
    return {"not_missing": [name for name in classes or () if name in MISSING]}


@dataclass(frozen=True)
class Marks:
    """Missing marks from the user or the source: `words`, in any letter case, and `numbers`."""

    words: list[str]
    numbers: Sequence[float]

    @classmethod
    def of(
        cls, reading: ReadOptions, declared: Sequence[float] = (), applied: Collection[str] = ()
    ) -> Self:
        """The user's marks and a source's `declared` ones, less those that an import `applied`."""
        words = [word for word in reading.missing if word not in applied]
        kept = _numbers_among(reading.not_missing, reading)
        numbers = [*_numbers_among(words, reading), *(one for one in declared if one not in kept)]
        return cls(words, numbers)

    @property
    def plain_words(self) -> list[str]:
        """The `words` that are no numbers, which a parser of numbers must be told of."""
        is_number = Numbers.of(pa.array([word.strip() for word in self.words], pa.string())).found
        return [word for word, numeric in zip(self.words, is_number, strict=True) if not numeric]

    def __bool__(self) -> bool:
        return bool(self.words or self.numbers)

    def numbers_as(self, dtype: np.dtype[Any]) -> Array:
        """`numbers` as an array, rounded to a float `dtype` so that they equal stored values."""
        with np.errstate(over="ignore"):
            return np.array(self.numbers, dtype if dtype.kind == "f" else float)

    def found_in(self, values: Array, dtype: DTypeLike | None = None) -> Array:
        """A mask of the `values` that are marks. Floats are compared in their stored `dtype`."""
        dtype = np.dtype(dtype or values.dtype)
        if dtype.kind == "O":
            codes, distinct = pd.factorize(values.ravel())
            texts = pa.array([str(value).strip() for value in distinct], pa.string())
            is_mark = np.append(is_among(texts, self.words), False)  # A null has the code -1.
            return is_mark[codes].reshape(values.shape)
        return np.isin(values, self.numbers_as(dtype))

    def applied_to(self, values: Matrix, columns: Array | bool = True) -> Matrix:
        """`values` with NaN, or None among text, for each mark in the mask `columns`.

        A zero in sparse rows is never missing, since it is not stored.
        """
        if sparse.issparse(values):
            values = values.astype(float_type(values.dtype))
            values.data[self.found_in(values.data) & (values.data != 0)] = np.nan
            return values
        is_text = values.dtype.kind == "O"
        if not (self.words if is_text else self.numbers):
            return values
        blank = np.array(None) if is_text else float_type(values.dtype).type(np.nan)
        return np.where(self.found_in(values) & columns, blank, values)


def as_labels(marks: list[Marks], *columns: Array, is_text: bool) -> Array:
    """Stack target columns as `y`, with marks set missing. With `is_text`, numbers become text."""
    parts = [one.applied_to(column) for one, column in zip(marks, columns, strict=True)]
    y = parts[0] if len(parts) == 1 else np.column_stack(parts)
    if is_text and y.ndim == 1 and y.dtype.kind in "iuf":
        return np.asarray(pa.array(y, from_pandas=True).cast(pa.string()), object)
    return y


def _numbers_among(words: list[str], reading: ReadOptions) -> list[float]:
    if not words:
        return []
    values = Numbers.of(pa.array([word.strip() for word in words])).read(reading.decimal == ",")
    return list(values[~np.isnan(values)])
