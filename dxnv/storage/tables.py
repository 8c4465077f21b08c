"""Writing columns to CSV and Parquet, a batch at a time."""

from collections.abc import Iterable, Mapping
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv, parquet

from dxnv.numerics.matrices import Array
from dxnv.storage.files.text import NUMBER
from dxnv.storage.locations import filesystem
from dxnv.storage.outputs import Output

TABLE_SUFFIXES = (".csv", ".parquet")

_FORMULA = r"^(\s*[=+\-@]|[\t\r])"


def _as_text(column: Any) -> Any:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    if not pa.types.is_string(column.type):
        return column
    is_number = pc.match_substring_regex(column, f"^{NUMBER.pattern}$")
    risky = pc.and_not(pc.match_substring_regex(column, _FORMULA), is_number)
    return pc.if_else(risky, pc.binary_join_element_wise("'", column, ""), column)


def _for_csv(table: Any) -> Any:
    columns = [_as_text(column) for column in table.columns]
    if len(columns) == 1 and columns[0].null_count:
        # A missing value alone on a line would be a blank line, which readers skip.
        columns = [columns[0].cast(pa.string()).fill_null("")]
    return pa.table(columns, _as_text(pa.array(table.column_names)).to_pylist())


def write_table(output: Output, batches: Iterable[Mapping[str, Array]]) -> None:
    """Write one or more `batches` of the same named columns. Masked entries are left empty."""
    tables = (pa.table(dict(batch)) for batch in batches)
    with output.staged() as location:
        fs, path = filesystem(location)
        with fs.open(path, "wb") as file:
            if output.location.lower().endswith(".csv"):
                for number, table in enumerate(tables):
                    content = pa.BufferOutputStream()
                    csv.write_csv(
                        _for_csv(table), content, csv.WriteOptions(include_header=not number)
                    )
                    file.write(content.getvalue())
                return
            with parquet.ParquetWriter(file, (first := next(tables)).schema) as writer:
                writer.write_table(first)
                for table in tables:
                    writer.write_table(table)
