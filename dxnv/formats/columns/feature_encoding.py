"""How a table's named columns become a matrix of features.

A table is first *coded*, with one number for each cell: itself, 0 or 1, days since 1970, or a
category's position. NaN is missing. The codes are then expanded into features.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from dxnv._messages import absent, matches
from dxnv.numerics.matrices import Array
from dxnv.storage.schema import Stored

NUMBER, BOOLEAN, DATE, TIME, CATEGORY = "number", "boolean", "date", "time", "category"
TRUTHS = {"false": 0.0, "no": 0.0, "true": 1.0, "yes": 1.0}

_CYCLES = {DATE: {"year": 365.2425, "week": 7.0}, TIME: {"year": 365.2425, "week": 7.0, "day": 1.0}}


@dataclass(frozen=True)
class Column:
    """`day_first` is how the dates that it was learned from were written, if they showed it."""

    name: str
    kind: str = NUMBER
    categories: list[str] | None = None
    day_first: bool | None = None

    @cached_property
    def features(self) -> list[str]:
        if self.categories is not None:
            return [f"{self.name}={category}" for category in self.categories]
        cycles = _CYCLES.get(self.kind, ())
        return [
            self.name,
            *(f"{self.name}:{wave}({one})" for one in cycles for wave in ("sin", "cos")),
        ]

    @cached_property
    def _positions(self) -> dict[str, float]:
        if self.kind == BOOLEAN:
            return TRUTHS | {"0": 0.0, "1": 1.0}
        exact = {name: float(at) for at, name in enumerate(self.categories or ())}
        return {name.casefold(): at for name, at in reversed(exact.items())} | exact

    def codes_of(self, texts: list[str]) -> Array:
        """Another letter case will do, if nothing matches exactly."""
        find = self._positions.get
        return np.array([find(text, find(text.casefold(), np.nan)) for text in texts], float)

    def expand(self, codes: Array, out: Array) -> None:
        """A category that is missing, rare or unseen gives all zeros."""
        if self.kind == CATEGORY:
            rows = np.flatnonzero(codes == codes)
            out[:] = 0
            out[rows, codes[rows].astype(np.intp)] = 1
            return
        out[:, 0] = codes
        for at, days in enumerate(_CYCLES.get(self.kind, {}).values()):
            angles = 2 * np.pi * (codes % days / days)
            out[:, 2 * at + 1], out[:, 2 * at + 2] = np.sin(angles), np.cos(angles)

    def contract(self, features: Array) -> Array:
        if self.kind != CATEGORY:
            return features[:, 0]
        return np.where(features.any(axis=1), features.argmax(axis=1), np.nan)

    def recode(self, other: "Column", codes: Array) -> Array:
        """Our codes, from those that `other` gave the same cells."""
        if other.kind == CATEGORY and self.kind in (CATEGORY, BOOLEAN):
            table = np.append(self.codes_of(other.categories or []), np.nan)
            return table[np.nan_to_num(codes, nan=-1).astype(np.intp)]
        return codes

    def can_recode(self, other: "Column") -> bool:
        alike = [{NUMBER, BOOLEAN}, {DATE, TIME}, {CATEGORY}]
        return any({self.kind, other.kind} <= kinds for kinds in alike)


@dataclass(frozen=True)
class Encoding:
    """`source` names all the columns of the first table, so that a later one may lack a header."""

    columns: list[Column]
    source: list[str]

    @classmethod
    def of_numbers(cls, names: list[str]) -> "Encoding":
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
        return [column.name for column in self.columns]

    @property
    def width(self) -> int:
        return sum(len(column.features) for column in self.columns)

    def spans(self) -> Iterator[tuple[Column, slice]]:
        left = 0
        for column in self.columns:
            yield column, slice(left, left := left + len(column.features))

    def expand(self, codes: list[Array], dtype: Any) -> Array:
        # Filling whole columns and turning the result once is quicker than filling it strided.
        out = np.empty((len(codes[0]), self.width), dtype, order="F")
        for (column, span), values in zip(self.spans(), codes, strict=True):
            column.expand(values, out[:, span])
        return np.ascontiguousarray(out)


@dataclass(frozen=True)
class Alignment:
    """Turns features that were made by one encoding into those of `wanted`."""

    wanted: Encoding
    sources: list[tuple[Column, slice]]

    @classmethod
    def of(cls, given: Encoding, wanted: Encoding, place: str) -> "Alignment":
        spans, sources = list(given.spans()), []
        for column, found in zip(wanted.columns, matches(wanted.names, given.names), strict=True):
            if len(found) != 1:
                raise ValueError(
                    f"{absent(place, column.name, given.names)} The model needs it; if the import "
                    "left it out, import with --like."
                )
            sources.append(spans[found[0]])
            if not column.can_recode(other := sources[-1][0]):
                raise ValueError(
                    f"The column {column.name!r} of {place} is of the kind {other.kind}, but the "
                    f"model has it as {column.kind}. Import it with --like, naming the model."
                )
        return cls(wanted, sources)

    def __call__(self, X: Array) -> Array:
        codes = [
            column.recode(other, other.contract(X[:, span]))
            for column, (other, span) in zip(self.wanted.columns, self.sources, strict=True)
        ]
        return self.wanted.expand(codes, X.dtype)


STORED_COLUMN = Stored(
    Column, name="name", kind="kind", categories="categories", day_first="day_first"
)
STORED_ENCODING = Stored(Encoding, columns="columns", source="source")
