"""Writing columns to CSV, Parquet and Excel, a batch at a time."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv, parquet

from dxnv.numerics.matrices import Array
from dxnv.storage.locations import filesystem
from dxnv.storage.staging import Destination

TABLE_SUFFIXES = (".csv", ".parquet", ".xlsx")

_NUMBER = r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"

_FORMULA = r"('*(\s*[=+\-@]|[\t\r]))"
"""The start of text that a spreadsheet would run as a formula, after any escaping apostrophes."""


def _escape_formulas(column: pa.Array) -> pa.Array:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    if not pa.types.is_string(column.type):
        return column
    is_number = pc.match_substring_regex(column, _NUMBER)
    risky = pc.and_not(pc.match_substring_regex(column, f"^{_FORMULA}"), is_number)
    return pc.if_else(risky, pc.binary_join_element_wise("'", column, ""), column)


def unescaped(column: pa.Array) -> pa.Array:
    """The inverse of `_escape_formulas`, so that what dxnv writes reads back the same."""
    if not pa.types.is_string(column.type):
        return column
    return pc.replace_substring_regex(column, f"^'{_FORMULA}", r"\1")


def as_csv(batch: Mapping[str, Array], *, header: bool = True) -> bytes:
    """Named columns as CSV that is safe to open in a spreadsheet."""
    columns = [_escape_formulas(column) for column in pa.table(dict(batch)).columns]
    if len(columns) == 1 and columns[0].null_count:
        # A missing value alone on a line would be a blank line, which readers skip.
        columns = [columns[0].cast(pa.string()).fill_null("")]
    names = _escape_formulas(pa.array(list(batch))).to_pylist()
    content = pa.BufferOutputStream()
    csv.write_csv(pa.table(columns, names), content, csv.WriteOptions(include_header=header))
    return bytes(content.getvalue())


def as_records(batch: Mapping[str, Array]) -> list[dict[str, Any]]:
    """Named columns as a dict for each row, of values that JSON can hold."""
    columns = {
        name: one.astype(str) if one.dtype.kind in "mM" else one for name, one in batch.items()
    }
    return list(pa.table(columns).to_pylist())


def check_table_size(output: Destination, n_rows: int) -> None:
    """Refuse more rows than the format of `output` holds, before they are computed."""
    if output.location.lower().endswith(".xlsx"):
        from dxnv.formats.tables.workbook_export import check_fits

        check_fits(n_rows)


def encoded(location: str, batch: Mapping[str, Array], *, is_first: bool) -> bytes | pa.Table:
    """Named columns, ready to be appended to the table at `location`. Masked entries are empty."""
    if location.lower().endswith(".csv"):
        return as_csv(batch, header=is_first)
    return pa.table(dict(batch))


def write_table(
    output: Destination,
    columns: Mapping[str, Array],
    choices: Mapping[str, Sequence[Any]] | None = None,
) -> None:
    """Write named `columns`. `choices` has the values that a workbook offers for some, by name."""
    write_encoded(output, iter([encoded(output.location, columns, is_first=True)]), choices)


def write_encoded(
    output: Destination, parts: Iterator[Any], choices: Mapping[str, Sequence[Any]] | None = None
) -> None:
    """Write one or more `encoded` parts of a table, in order."""
    with output.staged() as location:
        fs, path = filesystem(location)
        with fs.open(path, "wb") as file:
            write_parts(file, output.location, parts, choices)


def write_parts(
    file: Any, name: str, parts: Iterator[Any], choices: Mapping[str, Sequence[Any]] | None = None
) -> None:
    """As `write_encoded`, to an open `file` in the format that its `name` ends with."""
    if name.lower().endswith(".csv"):
        for content in parts:
            file.write(content)
    elif name.lower().endswith(".xlsx"):
        from dxnv.formats.tables.workbook_export import write_workbook

        write_workbook(file, parts, choices or {})
    else:
        first = next(parts)
        # Building a dictionary of floats takes most of the time, and seldom saves space.
        coded = [one.name for one in first.schema if not pa.types.is_floating(one.type)]
        with parquet.ParquetWriter(file, first.schema, use_dictionary=coded) as writer:
            for table in chain([first], parts):
                writer.write_table(table)
