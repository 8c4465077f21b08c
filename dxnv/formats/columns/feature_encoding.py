"""How a table's named columns become a matrix of features.

A table is first *coded*, with one number for each value: itself, 0 or 1, days since 1970, or a
category's position. NaN is missing. The codes are then expanded into features.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from dxnv._messages import UserError, matches, missing_column_message
from dxnv.numerics.matrices import Array
from dxnv.storage.schema import Stored

# The kinds of column. Models and datasets store these words.
NUMBER = "number"
BOOLEAN = "boolean"
DATE = "date"
TIME = "time"  # A date with a time of day.
CATEGORY = "category"

BOOLEAN_CODES = {"false": 0.0, "no": 0.0, "true": 1.0, "yes": 1.0}

_DATE_CYCLES = {"year": 365.2425, "week": 7.0}
_CYCLES = {DATE: _DATE_CYCLES, TIME: _DATE_CYCLES | {"day": 1.0}}
"""For each kind, the periods in days that get a sine and a cosine feature."""


@dataclass(frozen=True)
class Column:
    """How one column of a table becomes features.

    A number or a boolean gives one feature, and `categories` give a one-hot feature each. A date
    gives its days, and a sine and cosine for each cycle. `day_first` is how the dates that it was
    learned from were written, if they showed it.
    """

    name: str
    kind: str = NUMBER
    categories: list[str] | None = None
    day_first: bool | None = None

    @cached_property
    def features(self) -> list[str]:
        """The names of its features."""
        if self.categories is not None:
            return [f"{self.name}={category}" for category in self.categories]
        names = [self.name]
        for cycle in _CYCLES.get(self.kind, {}):
            names += [f"{self.name}:sin({cycle})", f"{self.name}:cos({cycle})"]
        return names

    @cached_property
    def _codes_by_text(self) -> dict[str, float]:
        if self.kind == BOOLEAN:
            return BOOLEAN_CODES | {"0": 0.0, "1": 1.0}
        exact = {name: float(at) for at, name in enumerate(self.categories or ())}
        # Reversed, so that the first wins among categories that differ only in case.
        caseless = {name.casefold(): code for name, code in reversed(exact.items())}
        return caseless | exact

    def codes_of(self, texts: list[str]) -> Array:
        """Each text's code, or NaN. Another letter case will do, if nothing matches exactly."""
        find = self._codes_by_text.get
        return np.array([find(text, find(text.casefold(), np.nan)) for text in texts], float)

    def expand(self, codes: Array, out: Array) -> None:
        """Write the features of `codes` (n_rows,) into `out` (n_rows, n_features).

        A category that is missing, rare or unseen gives all zeros.
        """
        if self.kind == CATEGORY:
            rows = np.flatnonzero(~np.isnan(codes))
            out[:] = 0
            out[rows, codes[rows].astype(np.intp)] = 1
            return
        out[:, 0] = codes
        for at, period in enumerate(_CYCLES.get(self.kind, {}).values()):
            angles = 2 * np.pi * (codes % period / period)
            out[:, 2 * at + 1] = np.sin(angles)
            out[:, 2 * at + 2] = np.cos(angles)

    def contract(self, features: Array) -> Array:
        """The codes that gave these features: the inverse of `expand`."""
        if self.kind != CATEGORY:
            return features[:, 0]
        return np.where(features.any(axis=1), features.argmax(axis=1), np.nan)

    def recode(self, other: "Column", codes: Array) -> Array:
        """This column's codes for the values to which `other` gave `codes`."""
        if other.kind == CATEGORY and self.kind in (CATEGORY, BOOLEAN):
            lookup = np.append(self.codes_of(other.categories or []), np.nan)  # Index -1 is NaN.
            return lookup[np.nan_to_num(codes, nan=-1).astype(np.intp)]
        return codes

    def can_recode(self, other: "Column") -> bool:
        """Whether the two columns' kinds are alike enough for `recode`."""
        alike = [{NUMBER, BOOLEAN}, {DATE, TIME}, {CATEGORY}]
        return any({self.kind, other.kind} <= kinds for kinds in alike)


@dataclass(frozen=True)
class Encoding:
    """How a table becomes a matrix: the features of each of its `columns`, side by side.

    `source` names all the columns of the first table, so that a later one may lack a header.
    """

    columns: list[Column]
    source: list[str]

    @classmethod
    def of_numbers(cls, names: list[str]) -> "Encoding":
        """The encoding in which each named column is one feature, as it stands."""
        return cls([Column(name) for name in names], names)

    @classmethod
    def from_record(cls, record: dict[str, Any], place: str) -> "Encoding":
        """The inverse of `record`. `place` names the dataset, for errors."""
        place = f"The encoding of {place}"
        columns = [STORED_COLUMN.restore(column, place) for column in record.get("columns", [])]
        return replace(STORED_ENCODING.restore(record, place), columns=columns)

    def record(self) -> dict[str, Any]:
        """The JSON that a dataset keeps."""
        columns = [STORED_COLUMN.record(column) for column in self.columns]
        return STORED_ENCODING.record(self) | {"columns": columns}

    @property
    def names(self) -> list[str]:
        """The names of the columns, not of the features."""
        return [column.name for column in self.columns]

    @property
    def n_features(self) -> int:
        """The number of features."""
        return sum(len(column.features) for column in self.columns)

    def spans(self) -> Iterator[tuple[Column, slice]]:
        """Each column, and where its features are in the matrix."""
        start = 0
        for column in self.columns:
            stop = start + len(column.features)
            yield column, slice(start, stop)
            start = stop

    def expand(self, codes: list[Array], dtype: DTypeLike) -> Array:
        """The features (n_rows, n_features), from an array of codes (n_rows,) for each column."""
        # Filling whole columns and transposing once is quicker than filling C order with strides.
        out = np.empty((len(codes[0]), self.n_features), dtype, order="F")
        for (column, span), values in zip(self.spans(), codes, strict=True):
            column.expand(values, out[:, span])
        return np.ascontiguousarray(out)


@dataclass(frozen=True)
class Alignment:
    """Turns features that were made by one encoding into those of `wanted`.

    For each wanted column, `sources` has the given column of that name, and its features' span.
    """

    wanted: Encoding
    sources: list[tuple[Column, slice]]

    @classmethod
    def of(cls, given: Encoding, wanted: Encoding, place: str) -> "Alignment":
        """Match the columns by name. Raises if one is absent, or is of another kind."""
        spans = list(given.spans())
        sources = []
        for column, found in zip(wanted.columns, matches(wanted.names, given.names), strict=True):
            if len(found) != 1:
                raise UserError(
                    f"{missing_column_message(place, column.name, given.names)} The model needs "
                    "it; if the import left it out, import with --like."
                )
            other, span = spans[found[0]]
            if not column.can_recode(other):
                raise UserError(
                    f"The column {column.name!r} of {place} is of the kind {other.kind}, but the "
                    f"model has it as {column.kind}. Import it with --like, naming the model."
                )
            sources.append((other, span))
        return cls(wanted, sources)

    def __call__(self, X: Array) -> Array:
        """(n_rows, given.n_features) features as (n_rows, wanted.n_features)."""
        codes = [
            column.recode(other, other.contract(X[:, span]))
            for column, (other, span) in zip(self.wanted.columns, self.sources, strict=True)
        ]
        return self.wanted.expand(codes, X.dtype)


STORED_COLUMN = Stored(
    Column, name="name", kind="kind", categories="categories", day_first="day_first"
)
STORED_ENCODING = Stored(Encoding, columns="columns", source="source")
