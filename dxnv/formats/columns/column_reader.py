"""Parsing one column of a table, batch by batch, and learning its encoding as features."""

from collections import Counter
from collections.abc import Collection, Sequence, Sized
from copy import copy
from dataclasses import replace
from typing import NoReturn, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dxnv._messages import UserError
from dxnv.formats.columns.arrow_types import kind_of, numbers_of
from dxnv.formats.columns.dates import Dates, days_of
from dxnv.formats.columns.feature_encoding import BOOLEAN, CATEGORY, DATE, NUMBER, TIME, Column
from dxnv.formats.columns.id_columns import is_id_name
from dxnv.formats.columns.missing import MISSING, MISSING_AMONG_NUMBERS, Marks
from dxnv.formats.columns.numbers import Numbers, PlainNumbers, as_floats, as_mask, is_among
from dxnv.formats.columns.text_columns import Texts
from dxnv.formats.description import Place, Table
from dxnv.formats.read_options import ReadOptions, option
from dxnv.formats.text import excerpt
from dxnv.numerics.matrices import Array
from dxnv.numerics.spellings import usual_spellings, warn_of_spellings

MOST_CATEGORIES = 100_000
"""Bounds the memory that counting a column's distinct values takes."""

KEPT_CATEGORIES = 256
"""The commonest values get a one-hot feature each. This bounds the width that a column adds."""

_FEWEST_UNIQUE = 5
"""The fewest rows in which all-distinct text is taken for ids. In fewer, it may be chance."""

_MOSTLY_UNIQUE = 0.9
"""Text that is distinct in over this share of its rows is names or ids, and not categories."""

BOOLEAN_WORDS = {"false", "no", "true", "yes"}

_PARSED_AS = {BOOLEAN: CATEGORY, TIME: DATE}
"""Booleans are parsed as categories and times as dates. `column` tells them apart at the end."""


class ColumnReader:
    """Parses one column, batch after batch, and infers its kind and its categories.

    The first values decide the kind, and later ones must fit it.

    Parameters
    ----------
    known
        The column's encoding in a model, which then fixes the kind and the categories.
    is_text
        Whether the user said that it holds categories.
    is_target
        Whether it is a target. A target is never read as dates, and a few words among its numbers
        are an error rather than classes.
    undecided
        The words for missing values that stay as they are among classes, for the caller to judge.

    Attributes
    ----------
    kind
        NUMBER, DATE or CATEGORY; or None while every value has been missing.
    fits_float32
        Whether every batch came as floats of at most 32 bits.
    is_unique_text
        Whether it has so many distinct values that it is left out, and need not be read further.
    n_present, n_unseen
        The number of values that are not missing, and of those that are no `known` category.
    has_empty_cells
        Whether a cell was empty, in a column of categories or before its kind was known.
    marks_found
        The words and the user's marks that were read as missing.
    """

    def __init__(
        self,
        name: str,
        reading: ReadOptions,
        known: Column | None = None,
        *,
        is_text: bool = False,
        is_target: bool = False,
        undecided: Collection[str] = (),
    ) -> None:
        self.name = name
        self._reading = reading
        self._known = known
        self._is_text = is_text
        self._is_target = is_target
        self.kind = CATEGORY if is_text else None
        if known:
            self.kind = _PARSED_AS.get(known.kind, known.kind)
        self.fits_float32 = True
        self.is_unique_text = False
        self.n_present = 0
        self.n_unseen = 0
        self._n_rows = 0
        self._category_counts: Counter[str] = Counter()
        self._usual: dict[str, str] = {}
        self._has_times = False
        self._day_first = reading.day_first
        self._marks = Marks.of(reading)
        self._undecided = undecided
        self._may_be_id = is_id_name(name) and not (known or is_target)
        self._ids = np.empty(0)
        self._n_ids = 0
        self.has_empty_cells = False
        self.marks_found: set[str | float] = set()
        self._clean_cache: dict[str, str | None] = {}
        self.begin(None)

    def begin(self, table: Table | None) -> None:
        """Start on a new table, and take its decimal separator and its words for missing values."""
        self._decimal = self._reading.decimal
        self._table_decimal = table.decimal if table else None
        self._may_group_by_points = bool(table and table.may_group_by_points)
        known = self._known or Column(self.name)
        kept = {*self._reading.not_missing, *known.all_categories}
        has_nulls = table is None or table.is_typed
        words = () if has_nulls and known.kind != BOOLEAN else MISSING
        self._missing_words = [word for word in words if word not in kept]

    def settled(self) -> Self:
        """A copy that reads any further rows alike, on any thread, and counts only those."""
        reader = copy(self)
        column = self._known or self._is_target or self.column()
        reader._known = column if isinstance(column, Column) else None
        reader._category_counts, reader._usual, reader._clean_cache = Counter(), {}, {}
        reader.marks_found, reader._may_be_id, reader._ids = set(), False, np.empty(0)
        return reader

    @property
    def needs_distinct_values(self) -> bool:
        """Whether even a column of numbers must be seen value by value, to learn its encoding."""
        return self._may_be_id or self.kind not in (None, NUMBER)

    @property
    def marked_numbers(self) -> Sequence[float]:
        return self._marks.numbers

    @property
    def has_decimal_comma(self) -> bool:
        return self.kind == NUMBER and self._decimal == ","

    @property
    def _default_decimal(self) -> str:
        """The decimal separator that the table's own parser uses."""
        return self._table_decimal or "."

    @property
    def _is_point_ambiguous(self) -> bool:
        """Whether 1.200 could mean either 1.2 or 1200 in this table."""
        return self._may_group_by_points and not self._table_decimal

    @property
    def takes_numbers(self) -> bool:
        """Whether the table's own parser would read this column's numbers correctly."""
        return self.kind == NUMBER and self._has_default_decimal

    @property
    def _has_default_decimal(self) -> bool:
        if self._decimal is None:
            return not self._is_point_ambiguous
        return self._decimal == self._default_decimal

    def read(
        self,
        array: pa.Array,
        place: Place,
        counts: Array | None = None,
        plain: PlainNumbers | None = None,
    ) -> Array | Texts:
        """Parse the next batch. With `counts`, each value stands for that many rows.

        `plain` is the batch as it was parsed already, with the table's decimal separator.
        """
        values = plain.values if plain and self._accept_plain(plain) else self._parse(array, place)
        if isinstance(values, Texts):
            self._count_texts(values, place, counts)
        else:
            values = self._without_marks(values, array.type)
            self._count_numbers(values, place, counts)
        self._n_rows += len(array) if counts is None else int(counts.sum())
        return values

    def _accept_plain(self, plain: PlainNumbers) -> bool:
        """Whether the fast path's numbers equal those of `_parse`. If so, update the state."""
        if plain.has_mark and not self._has_default_decimal:
            return False
        if self.kind is None and np.isnan(plain.values).all():
            return False
        self.kind = NUMBER
        self.fits_float32 = False
        if plain.has_mark:
            self._decimal = self._default_decimal
        return True

    def _without_marks(self, values: Array, arrow_type: pa.DataType) -> Array:
        if not self._marks:
            return values
        if self.kind == DATE:
            days = Dates.of(pa.array(self._marks.words)).read(self._day_first)
            return np.where(np.isin(values, days), np.nan, values)
        stored = arrow_type.to_pandas_dtype() if pa.types.is_floating(arrow_type) else None
        is_mark = self._marks.found_in(values, stored)
        self.marks_found.update(np.unique(values[is_mark]).tolist())
        return np.where(is_mark, np.nan, values)

    def _parse(self, array: pa.Array, place: Place) -> Array | Texts:
        if pa.types.is_dictionary(array.type):
            self.kind = self.kind or CATEGORY
            self._is_text = True
            array = array.dictionary_decode()
        kind = kind_of(array.type)
        self.fits_float32 &= pa.types.is_floating(array.type) and array.type.bit_width < 64
        if array.null_count == len(array):
            self.has_empty_cells = True
            return np.full(len(array), np.nan)
        if pa.types.is_boolean(array.type) and self.kind == NUMBER:
            return as_floats(array)
        if kind != CATEGORY and self.kind in (None, kind):
            self.kind = kind
            # The table's parser has used its separator, so later text must be read alike.
            if self._decimal is None and not self._is_point_ambiguous:
                self._decimal = self._default_decimal
            return days_of(array) if kind == DATE else numbers_of(array)
        return self._parse_texts(self._clean_with_cache(Texts.of(array)), place)

    def _clean_with_cache(self, texts: Texts) -> Texts:
        """`_clean`, cached for a column of few categories, which recur in every batch."""
        if self.kind != CATEGORY or len(texts.values) > KEPT_CATEGORIES:
            return self._clean(texts)
        given = texts.values.to_pylist()
        if all(value in self._clean_cache for value in given):
            values = pa.array([self._clean_cache[value] for value in given], pa.string())
            return Texts(values, texts.indices)
        texts = self._clean(texts)
        if len(self._clean_cache) < KEPT_CATEGORIES:
            self._clean_cache.update(zip(given, texts.values.to_pylist(), strict=True))
        return texts

    def _clean(self, texts: Texts) -> Texts:
        """The texts with missing marks set to null and, except in a target, in Unicode NFC."""
        if not self._is_target:  # macOS may write an accented letter as two code points.
            texts = Texts(pc.utf8_normalize(texts.values, "NFC"), texts.indices)
        is_empty = as_mask(pc.equal(texts.values, ""))
        self.has_empty_cells |= bool(is_empty.any())
        words = [word for word in self._missing_words if word not in self._undecided]
        is_mark = as_mask(pc.is_in(texts.values, pa.array(words, pa.string())))
        is_mark |= is_among(texts.values, self._marks.words)
        self.marks_found.update(texts.values.filter(is_mark).to_pylist())
        return texts.without(is_empty | is_mark)

    def _infer_kind(self, texts: Texts, place: Place) -> None:
        undecided = [word for word in self._missing_words if word in self._undecided]
        is_undecided = as_mask(pc.is_in(texts.values, pa.array(undecided, pa.string())))
        certain = texts.without(is_undecided)
        self.kind = infer_kind(certain, self._reading.not_missing, is_target=self._is_target)
        if self.kind is None:
            self.marks_found.update(texts.values.filter(is_undecided).to_pylist())
        if self.kind == CATEGORY and not self._is_target and are_vectors(certain):
            row, text = texts.first_of(certain.present)
            raise UserError(
                f"The column {self.name!r} holds lists of numbers as text, such as {excerpt(text)} "
                f"on {place(row)}. To learn from them, as from embeddings, make them arrays, and "
                f"save the frame as Parquet: `frame[{self.name!r}].str.strip('[]')"
                ".str.replace(',', ' ').map(lambda text: np.array(text.split(), float))`. Or leave "
                f"the column out with {option('drop')}."
            )

    def _parse_texts(self, texts: Texts, place: Place) -> Array | Texts:
        if self.kind is None:
            self._infer_kind(texts, place)
        if self.kind == CATEGORY:
            return texts
        if self.kind is None:
            return np.full(len(texts.indices), np.nan)
        if self.kind == DATE:
            values = self._parse_dates(texts, place)
        else:
            values = self._parse_numbers(texts, place)
        wrong = np.isnan(values) & texts.present & ~is_among(texts.values, MISSING_AMONG_NUMBERS)
        if wrong.any():
            row, text = texts.first_of(wrong)
            self._refuse(place(row), excerpt(text), f"is not a {self.kind} like the others")
        return values[texts.indices]

    def _parse_numbers(self, texts: Texts, place: Place) -> Array:
        """Parse `texts.values` as numbers. The first batch to show a decimal separator fixes it."""
        numbers = Numbers.of(texts.values)
        n_points, n_commas = numbers.votes()
        if self._decimal is None and n_points + n_commas:
            self._decimal = "," if n_commas > n_points else "."
        if self._decimal is None and numbers.ambiguous.any():
            has_comma = numbers.ambiguous & as_mask(pc.match_substring(texts.values, ","))
            if not self._table_decimal and (has_comma.any() or self._may_group_by_points):
                row, text = texts.first_of(numbers.ambiguous)
                raise UserError(
                    f"In the column {self.name!r}, the separator in {text!r} on {place(row)} could "
                    "be for decimals or thousands. Name the decimal separator with "
                    f"{option('decimal')}."
                )
            self._decimal = self._default_decimal
        return numbers.read(self._decimal == ",")

    def _parse_dates(self, texts: Texts, place: Place) -> Array:
        """Parse `texts.values` as days. The first batch to show day or month first fixes that."""
        dates = Dates.of(texts.values)
        if dates.lack_century.any():
            row, text = texts.first_of(dates.lack_century)
            raise UserError(
                f"In the column {self.name!r}, {text!r} on {place(row)} could be in this century "
                "or the last. Write the years with four digits."
            )
        n_month_first, n_day_first = dates.votes()
        if self._day_first is None and n_month_first + n_day_first:
            self._day_first = n_day_first >= n_month_first
        if self._day_first is None and dates.ambiguous.any():
            self._day_first = self._known.day_first if self._known else None
            if self._day_first is None:
                row, text = texts.first_of(dates.ambiguous)
                raise UserError(
                    f"In the column {self.name!r}, {text!r} on {place(row)} could have the day or "
                    "the month first. Say which with --day-first or --month-first (data.day_first)."
                )
        return dates.read(self._day_first)

    def _refuse(self, where: str, value: str, fault: str) -> NoReturn:
        hint = "" if self._known else f"; or if the column holds categories, {option('text')}"
        raise UserError(
            f"In the column {self.name!r}, the value on {where} is {value}, which {fault}. "
            f"Correct it; or if it means missing, pass {option('missing')}{hint}."
        )

    def _count_numbers(self, values: Array, place: Place, counts: Array | None) -> None:
        finite = np.isfinite(values)
        if not finite.all() and (infinite := np.isinf(values)).any():
            self._refuse(place(int(infinite.argmax())), "infinity", "is not a finite number")
        self.n_present += int(np.count_nonzero(finite) if counts is None else counts[finite].sum())
        if self.kind == DATE and (values % 1 > 0).any():
            self._has_times = True
        if self._may_be_id and self._n_ids < MOST_CATEGORIES:
            present = values[finite][:MOST_CATEGORIES]
            self._may_be_id = self.kind == NUMBER and not (present % 1).any()
            self._ids = np.union1d(self._ids, present)
            self._n_ids += len(present) if counts is None else counts[finite][: len(present)].sum()

    def _count_texts(self, texts: Texts, place: Place, counts: Array | None) -> None:
        tally = np.bincount(texts.indices, weights=counts, minlength=len(texts.values))
        tally = tally.astype(int)[texts.present]
        self.n_present += int(tally.sum())
        if self._known:
            self._count_unseen(texts, self._known, place, counts)
            return
        if self.is_unique_text:
            return
        for name, count in zip(texts.values.drop_null().to_pylist(), tally.tolist(), strict=True):
            self._category_counts[name] += count
        if len(self._category_counts) > MOST_CATEGORIES:
            if self._is_target or not self._is_mostly_unique(self._category_counts, self.n_present):
                raise UserError(
                    f"The column {self.name!r} has over {MOST_CATEGORIES:,} categories, which is "
                    f"the limit, by {place(len(texts.indices) - 1)}. Leave it out with "
                    f"{option('drop')}."
                )
            self.is_unique_text = True
            self._category_counts = Counter()

    def _count_unseen(
        self, texts: Texts, known: Column, place: Place, counts: Array | None
    ) -> None:
        unseen = np.isnan(texts.mapped(known.codes_of)) & texts.present[texts.indices]
        if known.kind == BOOLEAN and unseen.any():
            row = int(unseen.argmax())
            text = texts.values[texts.indices[row]].as_py()
            self._refuse(place(row), excerpt(text), "is neither true nor false")
        self.n_unseen += int(np.sum(unseen if counts is None else counts[unseen]))

    def _is_mostly_unique(self, distinct: Sized, n_values: int) -> bool:
        """Whether nearly every row has its own value, as with names and ids."""
        if len(distinct) > KEPT_CATEGORIES and len(distinct) > _MOSTLY_UNIQUE * n_values:
            return True
        return len(distinct) == n_values >= _FEWEST_UNIQUE and not self._is_text

    def _spellings(self) -> dict[str, str]:
        """The spelling that stands for each category. It is the same for any order of the rows."""
        if len(self._usual) != len(self._category_counts):  # Most batches bring no new one.
            self._usual = usual_spellings(dict.fromkeys(self._category_counts, 1))
        return self._usual

    def _categories(self) -> Counter[str]:
        """The count of each category, over all its spellings."""
        usual = self._spellings()
        counts: Counter[str] = Counter()
        for name, count in self._category_counts.items():
            counts[usual[name]] += count
        return counts

    def column(self) -> Column | str:
        """The column's encoding, by the values so far; or the reason why it is left out."""
        if self._known:
            return self._known
        if self.kind is None or not self.n_present:
            return "it is empty"
        if self.kind == DATE:
            return Column(self.name, TIME if self._has_times else DATE, day_first=self._day_first)
        if self.kind == NUMBER:
            is_id = self._may_be_id and self._is_mostly_unique(self._ids, self._n_ids)
            return "it is an id, with another number in each row" if is_id else Column(self.name)
        if self.is_unique_text or self._is_mostly_unique(self._category_counts, self.n_present):
            return "its text differs from row to row"
        counts = self._categories()
        if all(name.casefold() in BOOLEAN_WORDS for name in counts):
            return Column(self.name, BOOLEAN)
        ranked = sorted(counts, key=lambda name: (-counts[name], name))
        column = Column(self.name, CATEGORY, sorted(ranked[:KEPT_CATEGORIES]))
        return replace(column, ranked=ranked) if len(ranked) > KEPT_CATEGORIES else column

    def conclude(self) -> None:
        """After a feature's last batch: name joined spellings, and refuse numbers among text."""
        column = self.column()
        if self._known or isinstance(column, str) or column.kind != CATEGORY:
            return
        warn_of_spellings(self._spellings(), f"the column {self.name!r}")
        counts = self._category_counts
        texts = Texts(pa.array(list(counts), pa.string()), np.arange(len(counts)))
        kind = infer_kind(texts, (), is_target=False, counts=np.array(list(counts.values())))
        if kind == NUMBER and not self._is_text:
            word = list(counts)[Numbers.of(texts.values).found.argmin()]
            self._refuse("its first rows", excerpt(word), "is not a number like the later ones")

    def describe(self) -> str:
        """A summary of the column for the user, such as "number, decimal comma, 3 missing"."""
        column = self.column()
        if isinstance(column, str):
            return f"left out: {column}"
        facts = [column.kind]
        if column.categories is not None:
            facts.append(f"{len(column.all_categories):,} values")
        if self.has_decimal_comma:
            facts.append("decimal comma")
        if self.kind == DATE and self._day_first is not None:
            facts.append("day first" if self._day_first else "month first")
        if n_missing := self._n_rows - self.n_present:
            facts.append(f"{n_missing:,} missing")
        if self.n_unseen:
            facts.append(f"{self.n_unseen:,} unseen")
        return ", ".join(facts)


_MOST_NUMBERED_CATEGORIES = 20
"""Up to this many distinct integers may be categories along with words, as in 1, 2 and "3+"."""

_MOST_NUMBERS_AMONG_WORDS = 5
"""A column that is mostly words needs more distinct numbers than this to count as numeric."""

_VOTING_TEXTS = 20
"""Enough to tell a column of vectors by."""

_BOUND = r"^[<>≤≥~]"
"""The start of a censored or approximate measurement, such as <0.01."""

_NUMBER = r"(np\.\w+\()?[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?\)?"
_FRACTION = r"(np\.\w+\()?[-+]?\d*\.\d+([eE][-+]?\d+)?\)?"
_VECTOR = (
    rf"^(\w+\()?[\[{{]+\s*{_FRACTION}([,;\s]+{_NUMBER}){{2}}"
    rf"|^(\w+\()?[\[{{(]*\s*{_NUMBER}([,;|\s]+({_NUMBER}|\.\.\.)){{7,}}[\s,]*([\]}})]|$)"
)
"""A printed list of numbers. It takes more numbers to tell one if it has no square brackets."""


def are_vectors(texts: Texts) -> bool:
    """Whether most of a column's distinct texts are lists of numbers, such as embeddings."""
    values = texts.values.drop_null()[:_VOTING_TEXTS]
    return bool(2 * as_mask(pc.match_substring_regex(values, _VECTOR)).sum() > len(values))


def infer_kind(
    texts: Texts, not_missing: Sequence[str], *, is_target: bool, counts: Array | None = None
) -> str | None:
    """NUMBER, DATE or CATEGORY, as most rows suggest; or None if all rows might be missing.

    A target is never a DATE, and for it the words in `not_missing` count as values. With
    `counts`, each text stands for that many rows.
    """
    kept = not_missing if is_target else []
    is_blank = is_among(texts.values, MISSING_AMONG_NUMBERS) & ~is_among(texts.values, kept)
    filled = texts.present & ~is_blank
    if not filled.any():
        # A word such as "none" is then a category, though a dash is not.
        return CATEGORY if as_mask(pc.utf8_is_alpha(texts.values)).any() else None
    counts = np.bincount(texts.indices, counts, len(filled))
    if _is_numeric(texts, filled, counts, is_target=is_target):
        return NUMBER
    n_dates = 0 if is_target else counts[Dates.of(texts.values).found].sum()
    return DATE if 2 * n_dates > counts[filled].sum() else CATEGORY


def _is_numeric(texts: Texts, filled: Array, counts: Array, *, is_target: bool) -> bool:
    """Whether the column holds numbers, so that any word in it is an error and not a category.

    `filled` masks the distinct values that are not missing, and `counts` has the rows of each.
    """
    numbers = Numbers.of(texts.values)
    is_number = numbers.found & filled
    n_numbers = is_number.sum()
    n_words = (filled & ~is_number).sum()
    if not n_words:
        return True
    needs_comma = np.isnan(numbers.usual) & is_number
    has_fractions = ((np.floor(numbers.usual) < numbers.usual) | needs_comma).any()
    are_measurements = (
        n_numbers > _MOST_NUMBERED_CATEGORIES
        or has_fractions
        or (is_target and n_numbers > 2 * n_words)
    )
    # Error messages, such as #DIV/0!, may fill most rows, but there are few distinct ones.
    n_messages = n_words - as_mask(pc.match_substring_regex(texts.values, _BOUND)).sum()
    words_are_messages = n_numbers > max(_MOST_NUMBERS_AMONG_WORDS, 2 * n_messages)
    is_mostly_numbers = 2 * counts[is_number].sum() >= counts[filled].sum()
    return bool(are_measurements and (words_are_messages or is_mostly_numbers))
