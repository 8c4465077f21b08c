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

from dxnv._messages import UserError, matches, missing_column_message, plain_spelling, warn
from dxnv.numerics.matrices import Array, Matrix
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
        # Reversed, so that the first wins among categories that differ only in spelling.
        return {plain_spelling(name): code for name, code in reversed(exact.items())} | exact

    def codes_of(self, texts: list[str]) -> Array:
        """Each text's code, or NaN. Its `plain_spelling` will do, if nothing matches exactly."""
        codes = self._codes_by_text
        found = [
            codes[text] if text in codes else codes.get(plain_spelling(text)) for text in texts
        ]
        return np.array(found, float)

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

    @cached_property
    def names(self) -> list[str]:
        """The names of the columns, not of the features."""
        return [column.name for column in self.columns]

    @cached_property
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


def find_features(wanted: list[str], names: list[str], place: str) -> list[int]:
    """The position among `names` of each `wanted` column. Every source is matched through this."""
    if wanted == names:
        return list(range(len(names)))  # Even if some repeat, as the names of genes may.
    found = matches(wanted, names)
    if lacking := [name for name, positions in zip(wanted, found, strict=True) if not positions]:
        more = (
            f" It lacks {len(lacking) - 1:,} more, such as {lacking[-1]!r}." if lacking[1:] else ""
        )
        spare = set(names) - set(wanted)
        raise UserError(missing_column_message(place, lacking[0], names, spare) + more)
    for name, positions in zip(wanted, found, strict=True):
        if len(positions) > 1:
            raise UserError(f"{place} has several columns named {name!r}. Rename one.")
    return [positions[0] for positions in found]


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
        sources = [spans[at] for at in find_features(wanted.names, given.names, place)]
        for column, (other, _) in zip(wanted.columns, sources, strict=True):
            if not column.can_recode(other):
                raise UserError(
                    f"The column {column.name!r} of {place} is of the kind {other.kind}, but the "
                    f"model has it as {column.kind}. Import it with --like, naming the model."
                )
            if other.categories and (n_new := np.isnan(column.codes_of(other.categories)).sum()):
                warn(
                    f"The column {column.name!r} of {place} has categories that are new or rare "
                    f"({n_new:,} of them), and so count as none of the known ones."
                )
        return cls(wanted, sources)

    def __call__(self, X: Matrix) -> Matrix:
        """(n_rows, given.n_features) features as (n_rows, wanted.n_features)."""
        if all(column.kind in (NUMBER, BOOLEAN) for column in self.wanted.columns):
            return X[:, [span.start for _, span in self.sources]]
        codes = [
            column.recode(other, other.contract(X[:, span]))
            for column, (other, span) in zip(self.wanted.columns, self.sources, strict=True)
        ]
        return self.wanted.expand(codes, X.dtype)


STORED_COLUMN = Stored(
    Column, name="name", kind="kind", categories="categories", day_first="day_first"
)
STORED_ENCODING = Stored(Encoding, columns="columns", source="source")
