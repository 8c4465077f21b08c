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
from scipy import sparse

from dxnv._messages import UserError, matches, missing_column_message, plain_spelling, warn
from dxnv.numerics.matrices import Array, Matrix, as_dense, float_type
from dxnv.numerics.spellings import spelling_key
from dxnv.storage.schema import Stored

# The kinds of column. Models and datasets store these words.
NUMBER = "number"
BOOLEAN = "boolean"
DATE = "date"
TIME = "time"  # A date with a time of day.
CATEGORY = "category"

_BOOLEAN_CODES = {"false": 0.0, "no": 0.0, "0": 0.0, "true": 1.0, "yes": 1.0, "1": 1.0}
_ALIKE_KINDS = ({NUMBER, BOOLEAN}, {DATE, TIME}, {CATEGORY})

_DATE_CYCLES = {"year": 365.2425, "week": 7.0}
_CYCLES = {DATE: _DATE_CYCLES, TIME: _DATE_CYCLES | {"day": 1.0}}
"""For each kind, the periods in days that get a sine and a cosine feature."""


@dataclass(frozen=True)
class Column:
    """How one column of a table becomes features.

    A number or a boolean gives one feature, and `categories` give a one-hot feature each. A date
    gives its days, and a sine and cosine for each cycle. `day_first` is the order of day and month
    in the training data, if that is known.

    A column with more values than it has one-hot `categories` lists them all as `ranked`, the
    commonest first. A last feature is then the value's rank from 1, which target encoding needs.
    """

    name: str
    kind: str = NUMBER
    categories: list[str] | None = None
    day_first: bool | None = None
    ranked: list[str] | None = None

    @property
    def all_categories(self) -> list[str]:
        """The categories, in the order of their codes."""
        return self.ranked or self.categories or []

    @cached_property
    def features(self) -> list[str]:
        """The names of its features."""
        if self.categories is not None:
            one_hot = [f"{self.name}={category}" for category in self.categories]
            return [*one_hot, f"{self.name}:rank"] if self.ranked else one_hot
        names = [self.name]
        for cycle in _CYCLES.get(self.kind, {}):
            names += [f"{self.name}:sin({cycle})", f"{self.name}:cos({cycle})"]
        return names

    @cached_property
    def exact_codes(self) -> dict[str, float]:
        """The code of each category, as the training data spelt it."""
        return {name: float(at) for at, name in enumerate(self.all_categories)}

    @cached_property
    def _codes_by_text(self) -> dict[str, float]:
        if self.kind == BOOLEAN:
            return _BOOLEAN_CODES
        # Reversed, so that the first wins among categories that differ only in spelling.
        pairs = list(reversed(self.exact_codes.items()))
        keys = {spelling_key(name): code for name, code in pairs}
        return keys | {plain_spelling(name): code for name, code in pairs} | self.exact_codes

    def codes_of(self, texts: list[str]) -> Array:
        """Each text's code, or NaN. Without an exact match, another spelling will do."""
        codes = self._codes_by_text

        def code_of(text: str) -> float:
            return codes.get(plain_spelling(text), codes.get(spelling_key(text), np.nan))

        return np.array([codes[text] if text in codes else code_of(text) for text in texts], float)

    @cached_property
    def _one_hot_positions(self) -> Array:
        """For each code, the position of its one-hot feature, or -1."""
        positions = {name: at for at, name in enumerate(self.categories or ())}
        return np.array([positions.get(name, -1) for name in self.all_categories], np.intp)

    def entries(self, codes: Array) -> Array:
        """The rows, positions and values of the features of a category's `codes` that are not 0."""
        rows = np.flatnonzero(~np.isnan(codes))
        known = codes[rows].astype(np.intp)
        positions = self._one_hot_positions[known]
        one_hot = np.array([rows, positions, np.ones_like(rows)])
        if not self.ranked:
            return one_hot
        ranks = [rows, np.full(len(rows), len(self.features) - 1), known + 1]
        return np.hstack([one_hot[:, positions >= 0], ranks])

    def expand(self, codes: Array, out: Array) -> None:
        """Write the features of `codes` (n_rows,) into `out` (n_rows, n_features).

        A category that is missing or unseen gives all zeros.
        """
        if self.kind == CATEGORY:
            rows, positions, values = self.entries(codes)
            out[:] = 0
            out[rows, positions] = values
            return
        out[:, 0] = codes
        for at, period in enumerate(_CYCLES.get(self.kind, {}).values()):
            angles = 2 * np.pi * (codes % period / period)
            out[:, 2 * at + 1] = np.sin(angles)
            out[:, 2 * at + 2] = np.cos(angles)


@dataclass(frozen=True)
class Encoding:
    """How a table becomes a matrix: the features of each of its `columns`, side by side.

    `source` has all the column names of the original table, to name those of a later table that has
    no header.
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
    def features(self) -> list[str]:
        """The names of the features."""
        return [name for column in self.columns for name in column.features]

    @cached_property
    def columns_of_features(self) -> list[str]:
        """For each feature, the name of its column."""
        return [column.name for column in self.columns for _ in column.features]

    @cached_property
    def are_numbers(self) -> bool:
        """Whether every column is a number, and so its own feature."""
        return all(column.kind == NUMBER for column in self.columns)

    def has_features_of(self, other: "Encoding") -> bool:
        """Whether the two give the same matrix."""
        ranks, others = ([one.ranked for one in each.columns] for each in (self, other))
        return self.features == other.features and ranks == others

    @property
    def n_features(self) -> int:
        return len(self.features)

    def spans(self) -> Iterator[tuple[Column, slice]]:
        """Each column, with the slice of its features in the matrix."""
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
        more = f" It lacks {len(lacking):,} in all, such as {lacking[-1]!r}." if lacking[1:] else ""
        spare = set(names) - set(wanted)
        raise UserError(missing_column_message(place, lacking[0], names, spare) + more)
    for name, positions in zip(wanted, found, strict=True):
        refuse_repeated(name, positions, place)
    return [positions[0] for positions in found]


def refuse_repeated(name: str, positions: list[int], place: str) -> None:
    """Raise if the column `name` was found at several `positions`."""
    if len(positions) > 1:
        raise UserError(f"{place} has several columns named {name!r}. Rename one.")


@dataclass(frozen=True)
class Alignment:
    """Converts features from one `Encoding` to another, as `[X, ranks] @ copies + constants`.

    `copies` is a sparse matrix, so that a NaN stays in its own feature. `ranks` has a one-hot block
    for each rank feature. `ranked` gives the position of each, and the width of its block.
    """

    copies: Matrix
    constants: Array
    ranked: dict[int, int]

    @classmethod
    def of(
        cls, given: Encoding, wanted: Encoding, place: str, *, warns: bool = True
    ) -> "Alignment":
        """Match the columns by name. Raises if one is absent, or is of another kind."""
        spans = list(given.spans())
        sources = [spans[at] for at in find_features(wanted.names, given.names, place)]
        entries = [np.empty((3, 0), int)]
        ranked: dict[int, int] = {}
        constants = np.zeros(wanted.n_features, np.float32)
        for (column, span), (other, source) in zip(wanted.spans(), sources, strict=True):
            if not any({column.kind, other.kind} <= kinds for kinds in _ALIKE_KINDS):
                raise UserError(
                    f"The column {column.name!r} of {place} is of the kind {other.kind}, but the "
                    f"model has it as {column.kind}. Import it with --like, naming the model."
                )
            first, codes = source.start, np.arange(min(len(column.features), len(other.features)))
            if other.ranked:
                first = given.n_features + sum(ranked.values())
                ranked[source.stop - 1] = len(other.ranked)
            own = np.array([codes, codes, np.ones_like(codes)])
            if other.categories:
                codes = column.codes_of(other.all_categories)
                own = column.entries(codes)
                if warns and np.isnan(codes).any():
                    warn(
                        f"The column {column.name!r} of {place} has categories that are new, "
                        "and so count as none of the known ones."
                    )
            entries.append(own + np.array([[first], [span.start], [0]]))
            if (column.kind, other.kind) == (TIME, DATE):
                constants[span.stop - 1] = 1  # The cosine of midnight.
        *where, values = np.hstack(entries)
        shape = (given.n_features + sum(ranked.values()), wanted.n_features)
        return cls(sparse.csr_array((values.astype(np.float32), where), shape), constants, ranked)

    def __call__(self, X: Matrix) -> Matrix:
        """(n_rows, given.n_features) features as (n_rows, wanted.n_features)."""
        first = X.shape[1]
        aligned = X.astype(float_type(X.dtype), copy=False) @ self.copies[:first]
        for position, width in self.ranked.items():
            ranks = as_dense(X[:, [position]])[:, 0]
            rows = np.flatnonzero(ranks > 0)
            where = rows, ranks[rows].astype(np.intp) - 1
            one_hot = sparse.csr_array((np.ones(len(rows), np.float32), where), (len(ranks), width))
            aligned += one_hot @ self.copies[first : first + width]
            first += width
        return sparse.csr_array(aligned) if sparse.issparse(X) else aligned + self.constants


STORED_COLUMN = Stored(
    Column, name="name", kind="kind", categories="categories", day_first="day_first"
).adding(ranked="ranked")
STORED_ENCODING = Stored(Encoding, columns="columns", source="source")
