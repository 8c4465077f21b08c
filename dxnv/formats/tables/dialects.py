"""Sniffing a delimited file's dialect from its first lines: delimiter, titles, header, decimals."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Self

import numpy as np
import pyarrow as pa

from dxnv._messages import UserError, matches, warn
from dxnv.formats.columns.dates import Dates
from dxnv.formats.columns.missing import MISSING_AMONG_NUMBERS
from dxnv.formats.columns.numbers import Numbers, is_among
from dxnv.formats.columns.text_columns import Texts
from dxnv.formats.description import MOST_COLUMNS, default_names, refuse_wide
from dxnv.formats.read_options import ReadOptions, option
from dxnv.formats.text import LONGEST_LINE, excerpt
from dxnv.formats.text_chunks import first_lines
from dxnv.numerics.matrices import Array

_DELIMITERS = "\t;|,"
"""The comma is last, since it also occurs within numbers and text."""

_QUOTED = re.compile(r'"[^"]*+"')

_CODE_FENCE = "```"
"""The lines around a table that was copied from a chat or a README. They count as blank."""

_TYPED_ROWS = 20
"""The rows whose numbers and dates settle a tie between delimiters."""

_FEWEST_ROWS_FOR_RANGE = 5
"""With fewer rows, a column's range is too uncertain to tell whether its first row is a header."""

_OUTLYING_SHARE = 0.75
"""A first row might be a header if more than this share of it is far from the columns' ranges."""


@dataclass(frozen=True)
class Record:
    """One row of a delimited file: its trimmed fields, and the lines that it takes up."""

    first_line: int
    last_line: int
    fields: list[str]


def parse_records(
    text: str, delimiter: str, first_line: int = 1, *, strict: bool = False
) -> Iterator[Record]:
    """The records of `text` that are not blank, by Python's CSV parser.

    The second argument of a `csv.Error` is the line that the faulty record starts on.
    """
    csv.field_size_limit(max(csv.field_size_limit(), LONGEST_LINE))
    source = io.StringIO(text, newline=None)
    lines = (line.strip(" \t\n") + "\n" for line in source) if delimiter == " " else source
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)
    start = first_line
    try:
        for row in reader:
            fields = list(map(str.strip, row))
            if any(fields) and not (len(fields) == 1 and fields[0].startswith(_CODE_FENCE)):
                yield Record(start, first_line + reader.line_num - 1, fields)
            start = first_line + reader.line_num
    except csv.Error as error:
        raise csv.Error(str(error), start) from None


def _usual_field_count(rows: Sequence[Record]) -> tuple[int, int]:
    """The commonest number of fields, the larger on a tie, and how many rows have it."""
    counts = Counter(len(row.fields) for row in rows)
    usual = max(counts, key=lambda n_fields: (counts[n_fields], n_fields), default=0)
    return usual, counts[usual]


def _refuse_wide_lines(lines: Sequence[str], delimiters: str, location: str) -> None:
    """Refuse a table that is too wide by counting delimiters, since parsing it would take long."""
    for line in lines:
        if len(line) > MOST_COLUMNS:
            bare = _QUOTED.sub("", line)
            # With a decimal comma, the earlier delimiter is the true one.
            count = next(filter(None, map(bare.count, delimiters)), 0) or len(bare.split()) - 1
            refuse_wide(count + 1, location)


def _break_tie(rows: dict[str, list[Record]], location: str) -> str:
    """Of delimiters that split the `rows` equally well, the one that sets numbers apart."""

    def n_typed(delimiter: str) -> int:
        last = rows[delimiter][-_TYPED_ROWS:]
        return int(_Sample.of(last, _usual_field_count(last)[0], ()).is_typed.sum())

    first, *others = rows
    best = max(others, key=n_typed)
    if first == "\t" or n_typed(first) >= max(n_typed(best), 1):
        return first
    if n_typed(best) and not n_typed(first):
        return best
    raise UserError(
        f"The cells of {location} could be separated by {first!r} or by {best!r}. Say which with "
        f"{option('delimiter')}."
    )


def _sniff_delimiter(text: str, location: str) -> str:
    """The delimiter that splits most rows into the same number of fields."""

    @cache
    def records(delimiter: str) -> list[Record]:
        return list(parse_records(text, delimiter)) if delimiter in text else []

    def n_agreeing(delimiter: str) -> int:
        n_fields, n_rows = _usual_field_count(records(delimiter))
        return n_rows if n_fields > 1 else 0

    if most := max(map(n_agreeing, _DELIMITERS)):
        tied = {one: records(one) for one in _DELIMITERS if n_agreeing(one) == most}
        return _break_tie(tied, location) if len(tied) > 1 else next(iter(tied))
    # Names and dates contain spaces too, so a space is the delimiter only between numbers.
    rows = records(" ")
    last = rows[-1].fields if rows else []
    if len(last) > 1 and Numbers.of(pa.array(last)).found.sum() > 1 and n_agreeing(" "):
        return " "
    return ";"  # There is one column, whose commas must not split it.


@dataclass(frozen=True)
class _Sample:
    """A file's first rows, and what each of their fields holds.

    The arrays are (n_rows, n_columns). A field is *typed* if it is a number or a date, and a *word*
    if it is neither typed nor missing. `values` has the numbers, and NaN elsewhere. `numbers` has
    each distinct field once.
    """

    rows: Sequence[Record]
    numbers: Numbers
    values: Array
    is_typed: Array
    is_word: Array

    @classmethod
    def of(cls, rows: Sequence[Record], n_columns: int, missing: Sequence[str]) -> Self:
        fields = []
        for row in rows:
            fields += (row.fields + [""] * n_columns)[:n_columns]
        texts = Texts.of(pa.array(fields, pa.string()))
        numbers = Numbers.of(texts.values)
        is_typed = numbers.found
        is_typed[~numbers.found] = Dates.of(texts.values.filter(~numbers.found)).alike
        is_word = ~is_typed & ~is_among(texts.values, [*MISSING_AMONG_NUMBERS, *missing])
        values = np.where(np.isnan(numbers.usual), numbers.other, numbers.usual)
        indices = texts.indices.reshape(-1, n_columns)
        return cls(
            rows=rows,
            numbers=numbers,
            values=values[indices],
            is_typed=is_typed[indices],
            is_word=is_word[indices],
        )

    def typed_columns(self, start: int) -> Array:
        """A mask of the columns that have more typed fields than words, from row `start` on."""
        return self.is_typed[start:].sum(axis=0) > self.is_word[start:].sum(axis=0)

    def decimal(self) -> str | None:
        """The decimal separator, if the numbers show one and only one."""
        shown = [mark for mark, count in zip(".,", self.numbers.votes(), strict=True) if count]
        return shown[0] if len(shown) == 1 else None


@dataclass(frozen=True)
class Dialect:
    """How a delimited file was written.

    The data starts after `skip_lines` lines. `titles` are the skipped lines that were detected as
    neither data nor header.
    """

    delimiter: str
    names: list[str]
    has_header: bool
    skip_lines: int
    titles: list[str]
    decimal: str | None

    @classmethod
    def sniff(cls, location: str, reading: ReadOptions, expected: Sequence[str] = ()) -> Self:
        """Infer all that `reading` leaves open. A first row with an `expected` name is a header."""
        n_skipped = reading.skip_lines or 0
        lines = first_lines(location, reading, n_skipped)
        _refuse_wide_lines(lines, reading.delimiter_character or _DELIMITERS, location)
        text = "".join(lines)
        delimiter = reading.delimiter_character or _sniff_delimiter(text, location)
        rows = list(parse_records(text, delimiter, n_skipped + 1))
        return cls.of(rows, delimiter, location, reading, expected)

    @classmethod
    def of(
        cls,
        rows: Sequence[Record],
        delimiter: str,
        location: str,
        reading: ReadOptions,
        expected: Sequence[str],
    ) -> Self:
        """Find the titles, the header and the decimal separator in a table's first `rows`."""
        if not rows:
            raise UserError(f"{location} has no rows.")
        n_columns, _ = _usual_field_count(rows)
        refuse_wide(n_columns, location)
        sample = _Sample.of(rows, n_columns, reading.missing)

        top = _count_titles(sample, n_columns) if reading.skip_lines is None else 0
        titles = [delimiter.join(row.fields).strip(delimiter) for row in rows[:top]]
        has_header = reading.header
        if has_header is None:
            has_header = _is_header(sample, top, expected, location)
        if has_header:
            body = rows[top + 1 :]
            names = _column_names(rows[top].fields, body, n_columns)
            skip_lines = rows[top].last_line
            # A row of dashes underlines the names, or says that there are no units.
            if body and not "".join(body[0].fields).strip("-=: "):
                titles.append(delimiter.join(body[0].fields))
                skip_lines = body[0].last_line
        else:
            names = default_names(n_columns)
            skip_lines = rows[top].first_line - 1
        return cls(
            delimiter=delimiter,
            names=names,
            has_header=has_header,
            skip_lines=skip_lines,
            titles=titles,
            decimal=reading.decimal or sample.decimal(),
        )

    def warn_of_titles(self, location: str) -> None:
        # A line such as "sep=;" only tells Excel the delimiter.
        titles = [title for title in self.titles if not title.startswith("sep=")]
        if titles:
            lines, were = ("lines", "were") if len(titles) > 1 else ("line", "was")
            warn(
                f"{len(titles)} {lines} above the table in {location}, from {excerpt(titles[0])} "
                f"on, {were} left out. To choose, pass {option('skip_lines')}."
            )


def _count_titles(sample: _Sample, n_columns: int) -> int:
    """The number of title rows above the header, or above the data if there is no header.

    A title has fewer filled fields than a header, and no numbers in the table's numeric columns.
    """
    rows = sample.rows
    typed = sample.typed_columns(len(rows) // 2)
    is_data = sample.is_typed[:, typed].sum(axis=1) > sample.is_word[:, typed].sum(axis=1)
    n_filled = [sum(map(bool, row.fields)) for row in rows]
    for at, row in enumerate(rows[:-1]):
        spans_table = len(row.fields) >= n_columns
        if is_data[at] and (spans_table or not sample.is_word[at, 0]):
            return at
        next_is_like_header = not is_data[at + 1] and sample.is_word[at + 1, typed].any()
        if next_is_like_header and (n_filled[at + 1] > n_filled[at] or n_columns == 1):
            continue
        fills_only_first = n_filled[at] == 1 and bool(row.fields[0]) and n_columns > 1
        # In a table of text alone, only an empty or narrow row can be told from the header.
        is_one_short = len(row.fields) == n_columns - 1 and typed.any()
        if (spans_table or is_one_short) and not fills_only_first:
            if spans_table or not next_is_like_header:
                return at
        elif 2 * n_filled[at] > n_columns and is_data[at + 1]:
            return at
    return len(rows) - 1


def _is_header(sample: _Sample, top: int, expected: Sequence[str], location: str) -> bool:
    """Whether row `top`, the table's first, holds the columns' names."""
    fields = sample.rows[top].fields
    typed = sample.typed_columns(top + 1)
    words = [field for field, is_word in zip(fields, sample.is_word[top], strict=False) if is_word]
    if any(matches(expected, words)) or sample.is_word[top, typed].any():
        return True
    if typed.any():
        return _is_header_of_numbers(sample, top, typed, location)
    body = sample.rows[top + 1 :]
    if set(expected) & set(default_names(len(fields))):
        return False  # The earlier table had no header either.
    if not body:
        return not sample.is_typed[top].any()
    # In a table of only text, a first row whose values recur below is data, not a header.
    for row in body:
        if any(name and name == field for name, field in zip(fields, row.fields, strict=False)):
            return False
    return True


def _is_header_of_numbers(sample: _Sample, top: int, typed: Array, location: str) -> bool:
    """Whether the numbers in row `top` are column names, such as pandas' 0, 1, 2.

    Raises if that is uncertain, as with rising years or wavelengths.
    """
    first = sample.values[top]
    below = sample.values[top + 1 :]
    numeric = typed & ~np.isnan(first) & ~np.isnan(below).all(axis=0)
    names = first[numeric]
    values = below[:, numeric]
    if len(names) < 2 or not (np.diff(names) > 0).all():
        return False
    all_have_fractions = (values % 1 > 0).any(axis=0).all()
    if np.array_equal(names, np.arange(len(names))) and all_have_fractions:
        return True
    low, high = np.nanmin(values, axis=0), np.nanmax(values, axis=0)
    # Outside a column's range by more than the length of that range.
    outlying = (names < 2 * low - high) | (names > 2 * high - low)
    if len(values) >= _FEWEST_ROWS_FOR_RANGE and outlying.mean() > _OUTLYING_SHARE:
        row = sample.rows[top]
        raise UserError(
            f"Line {row.first_line} of {location}, {excerpt(' '.join(row.fields))}, could be names "
            "or data. Say which with --header or --no-header (data.header)."
        )
    return False


def _column_names(header: list[str], body: Sequence[Record], n_columns: int) -> list[str]:
    """The names in a header, without a leading `#`, and with "" for a column that it leaves out.

    A header is one field short if rows end in a delimiter, or start with a row name as R's do.
    """
    names = [header[0].removeprefix("#").strip() or header[0], *header[1:]]
    if names[0] == "#" and len(names) == n_columns + 1:
        return names[1:]
    if len(names) == n_columns - 1:
        if not any(row.fields[-1] for row in body if len(row.fields) == n_columns):
            return [*names, ""]
        n_row_names = len({row.fields[0] for row in body})
        _, n_regular_rows = _usual_field_count(body)
        if len(body) > 2 and n_row_names == n_regular_rows == len(body):
            return ["", *names]
    return names
