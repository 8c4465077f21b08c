"""Excel and OpenDocument workbooks as tables, read by calamine.

A sheet's cells become the text that a CSV file would hold, so both follow the same rules.
"""

import io
import re
import zipfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from itertools import islice
from typing import Any

import pyarrow as pa
import python_calamine as calamine

from dxnv._messages import UserError, listed_columns, matches, warn
from dxnv.formats.description import Batch, Table
from dxnv.formats.read_options import COLUMN_OPTIONS, ReadOptions
from dxnv.formats.tables.dialects import Dialect, Record
from dxnv.formats.text import ZIP_MAGIC, DamagedError, reporting_damage
from dxnv.storage.limits import check_size
from dxnv.storage.locations import opened

_XLS_MAGIC = b"\xd0\xcf\x11\xe0"
_OPEN_DOCUMENT = "content.xml"

_MOST_BYTES = 2**31
"""Of an unpacked workbook, since a sheet is read whole. A million rows of 50 numbers take less."""

_MOST_EMPTY_CELLS = 10_000_000
"""Between a sheet's first and last values. Each takes 32 bytes, as a full one does."""

_DECLARED_CORNER = re.compile(rb'<dimension ref="[A-Z]+\d+:([A-Z]{1,3})(\d{1,7})"')
_FULL_CELL = re.compile(rb'<c r="([A-Z]{1,3})(\d{1,7})"[^>/]*>')

_BATCH_CELLS = 2**18
"""Bounds the cells that are held as Python objects, and those that decide a column's kind."""

_SNIFFED_ROWS = 1000
"""As many as show a delimited file's titles and header."""

_HEADER_ROWS = 30
"""A sheet's header is looked for among this many rows, to allow for titles."""


def is_workbook(start: bytes, members: Sequence[str]) -> bool:
    """Whether a file with these first bytes, and these `members` if zipped, is a workbook."""
    parts = {"xl/workbook.xml", "xl/workbook.bin", _OPEN_DOCUMENT}
    return start.startswith(_XLS_MAGIC) or not parts.isdisjoint(members)


def _text(cell: Any, decimal: str) -> str:
    if isinstance(cell, timedelta):
        cell /= timedelta(days=1)
    if isinstance(cell, float):
        return repr(cell).removesuffix(".0").replace(".", decimal)
    return str(cell).strip()


@dataclass(frozen=True)
class Sheet:
    """A sheet in memory. `merges` are its merged ranges, as their first and last (row, column)."""

    cells: calamine.CalamineSheet
    merges: list[tuple[tuple[int, int], tuple[int, int]]]

    @property
    def size(self) -> int:
        return self.cells.height * self.cells.width

    def rows(self, after: int = 0) -> Iterator[tuple[int, list[Any]]]:
        """Each row that is not blank, with its number from 1. Merged rows all get their value."""
        first_column = (self.cells.start or (0, 0))[1]
        starting = defaultdict(list)
        for (top, column), (bottom, _) in self.merges:
            if bottom > top and 0 <= column - first_column < self.cells.width:
                starting[top].append((column - first_column, bottom))
        merged: list[tuple[int, int, Any]] = []
        for number, row in enumerate(self.cells.iter_rows()):
            is_blank = all(isinstance(cell, str) and not cell.strip() for cell in row)
            merged = [one for one in merged if one[1] >= number]
            for column, _, value in merged:
                row[column] = value
            merged += [(column, bottom, row[column]) for column, bottom in starting.get(number, ())]
            if number >= after and not is_blank:
                yield number + 1, row

    def records(self, count: int, after: int = 0) -> list[Record]:
        """The first `count` rows, as text."""
        rows = islice(self.rows(after), count)
        return [Record(number, number, [_text(cell, ".") for cell in row]) for number, row in rows]


def _n_cells_up_to(letters: bytes, row: bytes) -> int:
    """The size of the range from A1 to the cell with these column `letters`, in this `row`."""
    from xlsxwriter.utility import xl_cell_to_rowcol

    return int(row) * (xl_cell_to_rowcol(f"{letters.decode()}1")[1] + 1)


def _refuse_stray_cells(archive: zipfile.ZipFile, location: str) -> None:
    """Refuse an .xlsx sheet whose values lie so far apart that the gap would fill the memory."""
    for member in archive.infolist():
        if not member.filename.startswith("xl/worksheets/"):
            continue
        with archive.open(member) as file:
            start = file.read(io.DEFAULT_BUFFER_SIZE)
            corner = _DECLARED_CORNER.search(start)
            # A full cell takes over 20 bytes. The declared range includes those with only a style.
            most = _MOST_EMPTY_CELLS + member.file_size // 20
            if not corner or _n_cells_up_to(*corner.groups()) <= most:
                continue
            cells = _FULL_CELL.findall(start + file.read())
        letters = max((cell[0] for cell in cells), key=lambda one: (len(one), one), default=b"A")
        if cells and _n_cells_up_to(letters, cells[-1][1]) > most:
            raise UserError(
                f"A sheet of {location} reaches column {letters.decode()} and row "
                f"{int(cells[-1][1]):,}, and so has over {_MOST_EMPTY_CELLS:,} empty cells, which "
                "is the limit. Delete the stray cells beyond its table, or save it as CSV."
            )


def read_sheets(location: str) -> list[Sheet]:
    """A workbook's visible sheets that are not empty."""
    with opened(location) as (fs, path), reporting_damage(location):
        content = fs.cat_file(path)
        has_merges = True
        if content.startswith(ZIP_MAGIC):
            archive = zipfile.ZipFile(io.BytesIO(content))
            n_bytes = sum(member.file_size for member in archive.infolist())
            check_size(location, n_bytes, "bytes once unpacked", _MOST_BYTES, "Save it as CSV.")
            _refuse_stray_cells(archive, location)
            has_merges = _OPEN_DOCUMENT not in archive.namelist()
    sheets = []
    try:
        book = calamine.load_workbook(io.BytesIO(content))
        for one in book.sheets_metadata:
            is_cells = one.typ == calamine.SheetTypeEnum.WorkSheet
            if is_cells and one.visible == calamine.SheetVisibleEnum.Visible:
                cells = book.get_sheet_by_name(one.name, load_merged_cells=has_merges)
                sheets.append(Sheet(cells, cells.merged_cell_ranges if has_merges else []))
    except calamine.CalamineError as error:
        raise DamagedError(
            f"{location} cannot be read as a workbook: {error}. Save its table as CSV."
        ) from None
    return [sheet for sheet in sheets if sheet.size]


def _sheet_of_table(sheets: list[Sheet], expected: Sequence[str], location: str) -> Sheet:
    """The sheet whose header has most of the `expected` names, and of those the largest."""
    if not sheets:
        raise UserError(f"{location} has no rows.")

    def n_names(sheet: Sheet) -> int:
        rows = sheet.records(_HEADER_ROWS)
        return max((sum(map(bool, matches(expected, row.fields))) for row in rows), default=0)

    return max(sheets, key=lambda sheet: (n_names(sheet), sheet.size))


class WorkbookTable(Table):
    """The table on one of a workbook's `sheets`. Names that are `expected` help to find it."""

    is_typed = False
    may_have_totals = True
    options = (*COLUMN_OPTIONS, "decimal", "header", "skip_lines", "day_first")

    def __init__(
        self, location: str, sheets: list[Sheet], reading: ReadOptions, expected: Sequence[str]
    ) -> None:
        self.location = location
        self._sheet = _sheet_of_table(sheets, expected, location)
        self._others = [sheet for sheet in sheets if sheet is not self._sheet]
        n_rows = min(_SNIFFED_ROWS, _BATCH_CELLS // self._sheet.cells.width)
        rows = self._sheet.records(n_rows, after=reading.skip_lines or 0)
        self._dialect = Dialect.of(rows, ",", location, reading, expected)
        self.names = self._dialect.names
        self.has_header = self._dialect.has_header
        self.decimal = self._dialect.decimal

    def _report_other_sheets(self) -> None:
        """Name the sheets that are left out, and refuse one that has more of the same table."""
        names = [name for name in self.names if name]
        for sheet in self._others:
            if any(all(matches(names, row.fields)) for row in sheet.records(_HEADER_ROWS)):
                raise UserError(
                    f"The sheets {self._sheet.cells.name!r} and {sheet.cells.name!r} of "
                    f"{self.location} have the same columns. Put all the rows on one sheet, and "
                    "hide or delete the other."
                )
        if self._others:
            others = listed_columns([sheet.cells.name for sheet in self._others])
            warn(f"The sheet {self._sheet.cells.name!r} of {self.location} was read, not {others}.")

    def batches(self, wanted: Sequence[int], numeric: set[int]) -> Iterator[Batch]:
        self._report_other_sheets()
        self._dialect.warn_of_titles(self.location)
        rows = self._sheet.rows(after=self._dialect.skip_lines)
        while part := list(islice(rows, _BATCH_CELLS // self._sheet.cells.width)):
            numbers, cells = zip(*part, strict=True)
            by_column = list(zip(*cells, strict=True))
            columns = {at: self._column(by_column[at], is_numeric=at in numeric) for at in wanted}
            yield Batch(columns, len(part), partial(self._place, numbers))

    def _column(self, cells: Sequence[Any], *, is_numeric: bool) -> pa.Array:
        if is_numeric and set(map(type, cells)) == {float}:
            return pa.array(cells, pa.float64())
        return pa.array([_text(cell, self.decimal or ".") for cell in cells], pa.string())

    def _place(self, numbers: Sequence[int], row: int) -> str:
        return f"line {numbers[row]} of {self.location}"
