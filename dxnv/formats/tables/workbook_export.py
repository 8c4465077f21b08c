"""Writing a table as an Excel workbook that is ready to be filled in."""

import io
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from tempfile import TemporaryDirectory
from traceback import clear_frames
from typing import IO, Any

import pyarrow as pa
import pyarrow.compute as pc
import xlsxwriter
from xlsxwriter.exceptions import FileCreateError

from dxnv._messages import UserError

_MOST_ROWS = 2**20
_MOST_COLUMNS = 2**14
_MOST_CHARACTERS = 2**15 - 1
_LARGEST_INTEGER = 10**15 - 1
"""Excel's limits. It keeps 15 digits of a number."""

_COLUMN_WIDTH = 18
"""In characters: enough for most ids and classes."""

_OPTIONS = {"constant_memory": True, "use_zip64": True}


def check_fits(n_rows: int, n_columns: int = 1, n_characters: int = 0) -> None:
    """Refuse a table that is larger than a sheet, or whose longest text is too long for a cell."""
    if n_rows >= _MOST_ROWS or n_columns > _MOST_COLUMNS or n_characters > _MOST_CHARACTERS:
        raise UserError(
            f"A workbook holds at most {_MOST_ROWS - 1:,} rows of {_MOST_COLUMNS:,} cells, with "
            f"{_MOST_CHARACTERS:,} characters in each. Write .csv or .parquet."
        )


def _cells(name: str, column: pa.ChunkedArray) -> pa.ChunkedArray:
    """`column` as numbers, or as text if it has ids or anything else that Excel might change."""
    if pa.types.is_floating(column.type):
        return pc.if_else(pc.is_finite(column), column, None)
    is_small = pa.types.is_integer(column.type) and (
        (pc.max(pc.abs(column)).as_py() or 0) <= _LARGEST_INTEGER
    )
    return column if is_small and name != "id" else column.cast(pa.string())


def write_workbook(
    file: IO[bytes], tables: Iterable[pa.Table], choices: Mapping[str, Sequence[Any]]
) -> None:
    """Write `tables` as one sheet. A column that is named in `choices` gets a drop-down list."""
    content = io.BytesIO()  # After a failed write, xlsxwriter would go on using the file.
    with TemporaryDirectory(prefix="dxnv-") as folder:
        book = xlsxwriter.Workbook(content, _OPTIONS | {"tmpdir": folder})
        sheet = book.add_worksheet("rows")
        as_text = book.add_format({"num_format": "@"})
        tables = iter(tables)
        first = next(tables)
        for at, name in enumerate(first.column_names):
            # What is typed into a cell of this format stays text: 01 or 1-5, for example.
            is_text = any(isinstance(one, str) for one in choices.get(name, ()))
            sheet.set_column(at, at, _COLUMN_WIDTH, as_text if is_text else None)
            sheet.write_string(0, at, name, book.add_format({"bold": True}))
        sheet.freeze_panes(1, 0)
        n_rows = 0
        for table in chain([first], tables):
            columns = list(map(_cells, table.column_names, table.columns))
            texts = [column for column in columns if pa.types.is_string(column.type)]
            longest = max((pc.max(pc.utf8_length(one)).as_py() or 0 for one in texts), default=0)
            check_fits(n_rows + len(table), len(columns), longest)
            for row in zip(*(column.to_pylist() for column in columns), strict=True):
                n_rows += 1
                for at, value in enumerate(row):
                    if isinstance(value, str):
                        sheet.write_string(n_rows, at, value, as_text)
                    elif value is not None:
                        sheet.write_number(n_rows, at, value)
        for name, values in choices.items():
            _add_list(book, sheet, first.column_names.index(name), n_rows, values)
        try:
            book.close()
        except FileCreateError as error:
            clear_frames(error.args[0].__traceback__)  # Closes its archive while that is possible.
            raise error.args[0] from None
    file.write(content.getbuffer())


def _add_list(book: Any, sheet: Any, column: int, n_rows: int, values: Sequence[Any]) -> None:
    """Offer `values` in a column's cells. Any other may still be typed, such as a new class."""
    # A list that is written into the rule itself may have only 255 characters, and no commas.
    listing = book.add_worksheet(f"choices_{column}")
    listing.hide()
    for row, value in enumerate(values):
        (listing.write_string if isinstance(value, str) else listing.write)(row, 0, value)
    source = f"={listing.name}!$A$1:$A${len(values)}"
    rule = {"validate": "list", "source": source, "show_error": False}
    sheet.data_validation(1, column, max(n_rows, 1), column, rule)
