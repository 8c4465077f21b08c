"""Reading one column of a table, batch after batch, and deciding what kind it is."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dxnv.formats.columns.dates import Dates, days_of
from dxnv.formats.columns.feature_encoding import (
    BOOLEAN,
    CATEGORY,
    DATE,
    NUMBER,
    TIME,
    TRUTHS,
    Column,
)
from dxnv.formats.columns.numbers import MISSING, NO_NUMBER, Numbers, flags, floats, is_among
from dxnv.formats.read_options import ReadOptions, option
from dxnv.formats.tables.table import Table
from dxnv.formats.text import excerpt
from dxnv.numerics.matrices import Array

MOST_CATEGORIES, KEPT_CATEGORIES = 100_000, 256
_FEWEST_UNIQUE, _MOSTLY_UNIQUE = 5, 0.9
_MOST_NUMBERED_CATEGORIES = 20

Place = Callable[[int], str]


@dataclass(frozen=True)
class Texts:
    """Row i holds `values[indices[i]]`. The values are trimmed, and null where missing."""

    values: Any
    indices: Array

    @classmethod
    def of(cls, array: Any, missing: list[str]) -> "Texts":
        coded = array.cast(pa.string()).fill_null("").dictionary_encode()
        values = pc.utf8_trim_whitespace(coded.dictionary)
        values = pc.if_else(is_among(values, [*MISSING, *missing]), None, values)
        return cls(values, coded.indices.to_numpy())

    @property
    def present(self) -> Array:
        return flags(self.values.is_valid())

    def first_of(self, chosen: Array) -> tuple[int, str]:
        """The first row whose value is among the `chosen`, and that value."""
        row = int(chosen[self.indices].argmax())
        return row, self.values[self.indices[row]].as_py()

    def mapped(self, codes_of: Callable[[list[str]], Array]) -> Array:
        codes = np.full(len(self.values), np.nan)
        codes[self.present] = codes_of(self.values.drop_null().to_pylist())
        return codes[self.indices]


ColumnValues = Array | Texts
"""Numbers or days, with NaN where missing; or text."""


class ColumnReader:
    """The first values decide the kind, unless a model's column, `known`, has. Later ones must fit.

    A `strict` column, as a target is, holds no dates, and no word among its numbers passes as one
    more category.
    """

    def __init__(
        self,
        name: str,
        reading: ReadOptions,
        known: Column | None = None,
        *,
        is_text: bool = False,
        strict: bool = False,
    ) -> None:
        self.name, self._reading, self._known, self._strict = name, reading, known, strict
        kinds = {BOOLEAN: CATEGORY, TIME: DATE}
        self.kind = kinds.get(known.kind, known.kind) if known else CATEGORY if is_text else None
        self._is_text, self._has_times, self.is_single = is_text, False, True
        self._day_first = reading.day_first
        self.counts: Counter[str] = Counter()
        self.n_present = self.n_rows = self.n_unseen = 0
        self.is_unique = False
        missing = Numbers.of(pa.array(reading.missing, pa.string()))
        self._missing_numbers = missing.read(reading.decimal)
        self.begin(None)

    def begin(self, table: Table | None) -> None:
        """A new table, whose other columns may show its decimal mark."""
        self._decimal, self._usual = self._reading.decimal, table.decimal if table else None
        self._doubts_points = bool(table and table.doubts_points)

    @property
    def takes_numbers(self) -> bool:
        """Whether a parser that knows only the table's usual decimal mark reads it rightly."""
        doubtful = self._doubts_points and not (self._usual or self._decimal)
        agrees = self._decimal in (None, self._usual or ".")
        return self.kind == NUMBER and agrees and not doubtful

    def read(self, array: Any, place: Place, counts: Array | None = None) -> ColumnValues:
        cells = self._cells(array, place)
        if isinstance(cells, Texts):
            self._count(cells, place, counts)
        else:
            if self._missing_numbers.size:
                cells = np.where(np.isin(cells, self._missing_numbers), np.nan, cells)
            finite = np.isfinite(cells)
            if not finite.all() and (infinite := np.isinf(cells)).any():
                self._refuse(place, int(infinite.argmax()), "infinity", "is not a finite number")
            self.n_present += int(
                np.count_nonzero(finite) if counts is None else counts[finite].sum()
            )
            self._has_times |= self.kind == DATE and bool((cells % 1 > 0).any())
        self.n_rows += len(array) if counts is None else int(counts.sum())
        return cells

    def _cells(self, array: Any, place: Place) -> ColumnValues:
        if pa.types.is_dictionary(array.type):
            self.kind, self._is_text = self.kind or CATEGORY, True
            array = array.dictionary_decode()
        kind = _kind_of(array.type)
        if kind is None:
            raise ValueError(
                f"The column {self.name!r} holds {array.type}, from {place(0)} on, which cannot be "
                f"a feature. Leave it out with {option('drop')}."
            )
        self.is_single &= pa.types.is_floating(array.type) and array.type.bit_width < 64
        if array.null_count == len(array):
            return np.full(len(array), np.nan)
        if pa.types.is_boolean(array.type) and self.kind == NUMBER:
            return floats(array)
        if kind != CATEGORY and self.kind in (None, kind):
            self.kind = kind
            values = days_of(array) if kind == DATE else _numbers_of(array)
            if self._decimal is None and (self._usual or not self._doubts_points):
                self._decimal = self._usual or "."
            return values
        texts = Texts.of(array, self._reading.missing)
        self.kind = self.kind or self._decide(texts, place)
        if self.kind == CATEGORY:
            return texts
        if self.kind is None:
            return np.full(len(array), np.nan)
        values = self._days(texts, place) if self.kind == DATE else self._numbers(texts, place)
        if (wrong := np.isnan(values) & texts.present & ~is_among(texts.values, NO_NUMBER)).any():
            row, text = texts.first_of(wrong)
            self._refuse(place, row, excerpt(text), f"is not a {self.kind} like the others")
        return values[texts.indices]

    def _decide(self, texts: Texts, place: Place) -> str | None:
        filled = texts.present & ~is_among(texts.values, NO_NUMBER)
        if not filled.any():
            return CATEGORY if flags(pc.utf8_is_alpha(texts.values)).any() else None
        counts, numbers = (
            np.bincount(texts.indices, minlength=len(filled)),
            Numbers.of(texts.values),
        )
        found = numbers.found & filled
        n_numbers, n_words = found.sum(), (filled & ~found).sum()
        fractions = (numbers.point % 1 > 0) | (np.isnan(numbers.point) & found)
        measured = n_numbers > _MOST_NUMBERED_CATEGORIES or fractions.any()
        measured |= self._strict and n_numbers > 2 * n_words
        if not n_words or (measured and 2 * counts[found].sum() >= counts[filled].sum()):
            return NUMBER
        dates = Dates.of(texts.values)
        real = ~(np.isnan(dates.day_first) & np.isnan(dates.month_first))
        return (
            DATE if 2 * counts[real].sum() > counts[filled].sum() and not self._strict else CATEGORY
        )

    def _numbers(self, texts: Texts, place: Place) -> Array:
        numbers = Numbers.of(texts.values)
        if self._decimal is None and any((votes := numbers.votes()).values()):
            self._decimal = max(votes, key=votes.__getitem__)
        if self._decimal is None and numbers.ambiguous.any():
            commas = numbers.ambiguous & flags(pc.match_substring(texts.values, ","))
            if not self._usual and (commas.any() or self._doubts_points):
                row, text = texts.first_of(numbers.ambiguous)
                raise ValueError(
                    f"In the column {self.name!r}, the mark in {text!r} on {place(row)} could be "
                    f"for decimals or thousands. Name the decimal mark with {option('decimal')}."
                )
            self._decimal = self._usual or "."
        return numbers.read(self._decimal)

    def _days(self, texts: Texts, place: Place) -> Array:
        dates = Dates.of(texts.values)
        if self._day_first is None:
            self._day_first = dates.shown_order()
        if self._day_first is None and dates.ambiguous.any():
            self._day_first = self._known.day_first if self._known else None
            if self._day_first is None:
                row, text = texts.first_of(dates.ambiguous)
                raise ValueError(
                    f"In the column {self.name!r}, {text!r} on {place(row)} could have the day or "
                    "the month first. Say which with --day-first or --month-first (data.day_first)."
                )
        return dates.read(self._day_first)

    def _refuse(self, place: Place, row: int, value: str, fault: str) -> NoReturn:
        hint = "" if self._known else f"; or if the column holds categories, {option('text')}"
        raise ValueError(
            f"In the column {self.name!r}, the value on {place(row)} is {value}, which {fault}. "
            f"Correct it; or if it means missing, pass {option('missing')}{hint}."
        )

    def _count(self, texts: Texts, place: Place, counts: Array | None) -> None:
        tally = np.bincount(texts.indices, counts, len(texts.values)).astype(int)[texts.present]
        names = texts.values.drop_null().to_pylist()
        self.n_present += int(tally.sum())
        if self._known:
            unseen = np.isnan(texts.mapped(self._known.codes_of)) & texts.present[texts.indices]
            if self._known.kind == BOOLEAN and unseen.any():
                row = int(unseen.argmax())
                text = texts.values[texts.indices[row]].as_py()
                self._refuse(place, row, excerpt(text), "is neither true nor false")
            self.n_unseen += int(unseen.sum())
            return
        if self.is_unique:
            return
        for name, count in zip(names, tally.tolist(), strict=True):
            self.counts[name] += count
        if len(self.counts) > MOST_CATEGORIES:
            if self._strict or not self._differs_throughout():
                raise ValueError(
                    f"The column {self.name!r} has over {MOST_CATEGORIES:,} categories, which is "
                    f"the limit, by {place(len(texts.indices) - 1)}. Leave it out with "
                    f"{option('drop')}."
                )
            self.is_unique, self.counts = True, Counter()

    def _differs_throughout(self) -> bool:
        distinct = len(self.counts)
        nearly = distinct > KEPT_CATEGORIES and distinct > _MOSTLY_UNIQUE * self.n_present
        return nearly or (distinct == self.n_present >= _FEWEST_UNIQUE and not self._is_text)

    def column(self) -> Column | str:
        """What has been seen so far; or why the column is left out."""
        if self._known:
            return self._known
        if self.kind is None or not self.n_present:
            return "it is empty"
        if self.kind == DATE:
            return Column(self.name, TIME if self._has_times else DATE, day_first=self._day_first)
        if self.kind == NUMBER:
            return Column(self.name)
        if self.is_unique or self._differs_throughout():
            return "its text differs from row to row"
        if all(name.casefold() in TRUTHS for name in self.counts):
            return Column(self.name, BOOLEAN)
        ranked = sorted(self.counts, key=lambda name: (-self.counts[name], name))
        return Column(self.name, CATEGORY, sorted(ranked[:KEPT_CATEGORIES]))

    def describe(self) -> str:
        if isinstance(column := self.column(), str):
            return f"left out: {column}"
        facts = [column.kind]
        if column.categories is not None:
            kept, seen = len(column.categories), len(self.counts)
            facts += [
                f"the {kept} commonest of {seen:,} values" if seen > kept else f"{kept} values"
            ]
        facts += ["decimal comma"] * (self.kind == NUMBER and self._decimal == ",")
        if self.kind == DATE and self._day_first is not None:
            facts += ["day first" if self._day_first else "month first"]
        counts = {"missing": self.n_rows - self.n_present, "unseen": self.n_unseen}
        return ", ".join(facts + [f"{count:,} {name}" for name, count in counts.items() if count])


def coded(cells: ColumnValues, column: Column) -> Array:
    return cells.mapped(column.codes_of) if isinstance(cells, Texts) else cells


def _kind_of(kind: Any) -> str | None:
    """Text may turn out to be of any kind."""
    types = pa.types
    if types.is_timestamp(kind) or types.is_date(kind):
        return DATE
    if (
        types.is_integer(kind)
        or types.is_floating(kind)
        or types.is_decimal(kind)
        or types.is_temporal(kind)
    ):
        return NUMBER
    texts = (
        types.is_string,
        types.is_large_string,
        types.is_string_view,
        types.is_boolean,
        types.is_null,
    )
    return CATEGORY if any(test(kind) for test in texts) else None


def _numbers_of(array: Any) -> Array:
    """A duration or a time of day counts in days."""
    if pa.types.is_time(array.type):
        ticks = array.cast(pa.int32() if array.type.bit_width == 32 else pa.int64())
    elif pa.types.is_duration(array.type):
        ticks = array
    else:
        return floats(array)
    return days_of(ticks.cast(pa.int64()).cast(pa.timestamp(array.type.unit)))
