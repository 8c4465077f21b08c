"""Working out how a delimited file was written, from its first lines."""

import csv
import io
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Self

import numpy as np
import pyarrow as pa

from dxnv._messages import matches
from dxnv.formats.columns.dates import Dates
from dxnv.formats.columns.numbers import MISSING, NO_NUMBER, Numbers, is_among
from dxnv.formats.read_options import ReadOptions
from dxnv.formats.tables.table import numbered, refuse_wide
from dxnv.formats.text import LONGEST_LINE, excerpt, open_text
from dxnv.numerics.matrices import Array

_DELIMITERS = "\t;|,"
_SAMPLE_LINES, _SAMPLE_BYTES, _FEWEST_LINES = 1000, 2**18, 12


@dataclass(frozen=True)
class Record:
    """Trimmed cells, which take up the lines from `line` to `last_line`."""

    line: int
    last_line: int
    cells: list[str]


def records(text: str, delimiter: str, line: int = 1, *, strict: bool = False) -> Iterator[Record]:
    """Blank rows are left out. A `csv.Error` has the line that its record starts on."""
    csv.field_size_limit(max(csv.field_size_limit(), LONGEST_LINE))
    source = io.StringIO(text, newline=None)
    lines = (one.strip(" \t\n") + "\n" for one in source) if delimiter == " " else source
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)
    start = line
    try:
        for cells in reader:
            if any(cells := [cell.strip() for cell in cells]):
                yield Record(start, line + reader.line_num - 1, cells)
            start = line + reader.line_num
    except csv.Error as error:
        raise csv.Error(str(error), start) from None


def first_lines(location: str, skip: int = 0) -> list[str]:
    lines, size = list[str](), 0
    with open_text(location) as file:
        for _ in islice(iter(lambda: file.readline(LONGEST_LINE), ""), skip):
            pass
        while len(lines) < _SAMPLE_LINES and (size < _SAMPLE_BYTES or len(lines) < _FEWEST_LINES):
            if not (line := file.readline(LONGEST_LINE + 1)):
                break
            if "\0" in line:
                raise ValueError(
                    f"{location} is not text: line {len(lines) + 1} has a zero byte. dxnv reads "
                    "CSV, TSV, Parquet, LIBSVM, NumPy and zarr."
                )
            if len(line) > LONGEST_LINE:
                raise ValueError(
                    f"Line {len(lines) + 1} of {location} is longer than "
                    f"{LONGEST_LINE // 2**20} MB, which is the limit."
                )
            lines.append(line)
            size += len(line)
    return lines


def _usual_width(rows: Sequence[Record]) -> tuple[int, int]:
    """The commonest number of cells, the larger on a tie, and how many rows have it."""
    counts = Counter(len(row.cells) for row in rows)
    return max(counts.items(), key=lambda item: item[::-1], default=(0, 0))


def _delimiter_of(text: str) -> str:
    def agreement(mark: str) -> int:
        width, count = _usual_width(list(records(text, mark)) if mark in text else [])
        return count if width > 1 else 0

    if agreement(best := max(_DELIMITERS, key=agreement)):
        return best
    last = list(records(text, " "))[-1:]
    numbers = (
        last and len(last[0].cells) > 1 and Numbers.of(pa.array(last[0].cells)).found.sum() > 1
    )
    # Spaces also stand within names and dates, so only numbers show that they delimit.
    return " " if numbers and agreement(" ") else ";"


@dataclass(frozen=True)
class _Sample:
    """Rows x columns: each cell's number, and whether it is a number or date, or else a word."""

    numbers: Numbers
    values: Array
    typed: Array
    words: Array

    @classmethod
    def of(cls, rows: Sequence[Record], width: int, missing: Sequence[str]) -> Self:
        cells = [cell for row in rows for cell in (row.cells + [""] * width)[:width]]
        numbers = Numbers.of(texts := pa.array(cells, pa.string()))
        typed = numbers.found | Dates.of(texts).found
        words = ~typed & ~is_among(texts, [*MISSING, *NO_NUMBER, *missing])
        values = np.where(np.isnan(numbers.point), numbers.comma, numbers.point)
        return cls(numbers, *(part.reshape(-1, width) for part in (values, typed, words)))

    def typed_columns(self, top: int) -> Array:
        return self.typed[top:].sum(axis=0) > self.words[top:].sum(axis=0)


@dataclass(frozen=True)
class Dialect:
    """The data starts after `skip` lines, of which `titles` hold neither it nor the header."""

    delimiter: str
    names: list[str]
    has_header: bool
    skip: int
    titles: list[str]
    decimal: str | None

    @classmethod
    def of(cls, location: str, reading: ReadOptions, expected: Sequence[str] = ()) -> Self:
        """A row that has one of the `expected` names is the header."""
        skip = reading.skip_lines or 0
        text = "".join(first_lines(location, skip))
        delimiter = reading.separator or _delimiter_of(text)
        if not (rows := list(islice(records(text, delimiter, skip + 1), _SAMPLE_LINES))):
            raise ValueError(f"{location} has no rows.")
        refuse_wide(width := _usual_width(rows)[0], location)
        sample = _Sample.of(rows, width, reading.missing)
        top = 0 if reading.skip_lines is not None else _first_of_table(rows, width, sample)
        has_header = reading.header
        if has_header is None:
            has_header = _is_header(rows, top, sample, expected, location)
        first, titles = (
            rows[top],
            [delimiter.join(row.cells).strip(delimiter) for row in rows[:top]],
        )
        names = _names(first.cells, rows[top + 1 :], width) if has_header else numbered(width)
        marks = [mark for mark, count in sample.numbers.votes().items() if count]
        decimal = reading.decimal or (marks[0] if len(marks) == 1 else None)
        skip = first.last_line if has_header else first.line - 1
        # Dashes under the names are a ruler, or say that the columns have no units.
        if has_header and rows[top + 1 :] and not "".join(rows[top + 1].cells).strip("-=: "):
            skip, titles = rows[top + 1].last_line, [*titles, delimiter.join(rows[top + 1].cells)]
        return cls(delimiter, names, has_header, skip, titles, decimal)


def _first_of_table(rows: Sequence[Record], width: int, sample: _Sample) -> int:
    """A title fills fewer cells than a header, and has no number where the table has them."""
    typed = sample.typed_columns(len(rows) // 2)
    is_data = sample.typed[:, typed].sum(axis=1) > sample.words[:, typed].sum(axis=1)
    filled = [sum(map(bool, row.cells)) for row in rows]
    for top, row in enumerate(rows[:-1]):
        fits = len(row.cells) >= width
        if is_data[top] and (fits or not sample.words[top, 0]):
            return top
        # In a table of text alone, only an empty or narrow row can be told from the header.
        outdone = not is_data[top + 1] and sample.words[top + 1, typed].any()
        if outdone and (filled[top + 1] > filled[top] or width == 1):
            continue
        alone = filled[top] == 1 and bool(row.cells[0]) and width > 1
        if len(row.cells) >= width - 1 and not alone and (fits or typed.any()):
            if fits or not outdone:
                return top
        elif 2 * filled[top] > width and is_data[top + 1]:
            return top
    return len(rows) - 1


def _is_header(
    rows: Sequence[Record], top: int, sample: _Sample, expected: Sequence[str], location: str
) -> bool:
    cells, typed = rows[top].cells, sample.typed_columns(top + 1)
    words = [cell for cell, word in zip(cells, sample.words[top], strict=False) if word]
    if any(matches(expected, words)) or sample.words[top, typed].any():
        return True
    if not typed.any():
        below = (zip(cells, row.cells, strict=False) for row in rows[top + 1 :])
        recurs = any(name == cell != "" for pairs in below for name, cell in pairs)
        return not recurs and not (sample.typed[top].any() and len(rows) == top + 1)
    # The names may be numbers too: pandas' 0, 1, 2, or years or wavelengths.
    numbered_ = (
        typed & ~np.isnan(sample.values[top]) & ~np.isnan(sample.values[top + 1 :]).all(axis=0)
    )
    names, values = sample.values[top, numbered_], sample.values[top + 1 :, numbered_]
    if len(names) < 2 or not (np.diff(names) > 0).all():
        return False
    if np.array_equal(names, np.arange(len(names))) and (values % 1 > 0).any(axis=0).all():
        return True
    low, high = np.nanmin(values, axis=0), np.nanmax(values, axis=0)
    apart = (names < 2 * low - high) | (names > 2 * high - low)
    if len(values) >= 5 and apart.mean() > 0.75:
        raise ValueError(
            f"Line {rows[top].line} of {location}, {excerpt(' '.join(cells))}, could be names "
            "or data. Say which with --header or --no-header (data.header)."
        )
    return False


def _names(cells: list[str], body: Sequence[Record], width: int) -> list[str]:
    """A header is one cell short if rows end in a delimiter, or start with a name as R's do."""
    cells = [cells[0].removeprefix("#").strip() or cells[0], *cells[1:]]
    if cells[0] == "#" and len(cells) == width + 1:
        return cells[1:]
    if len(cells) == width - 1:
        if not any(row.cells[-1] for row in body if len(row.cells) == width):
            return [*cells, ""]
        firsts = [row.cells[0] for row in body]
        if len(set(firsts)) == len(firsts) > 2 and _usual_width(body)[1] == len(body):
            return ["", *cells]
    return cells
