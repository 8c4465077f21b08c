"""Writing columns to CSV and Parquet, a batch at a time."""

from collections.abc import Iterable, Mapping
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv, parquet

from dxnv.formats.text import NUMBER
from dxnv.numerics.matrices import Array
from dxnv.storage.locations import filesystem
from dxnv.storage.staging import Destination

TABLE_SUFFIXES = (".csv", ".parquet")

_FORMULA = r"^(\s*[=+\-@]|[\t\r])"


def _as_text(column: Any) -> Any:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    if not pa.types.is_string(column.type):
        return column
    is_number = pc.match_substring_regex(column, f"^{NUMBER.pattern}$")
    risky = pc.and_not(pc.match_substring_regex(column, _FORMULA), is_number)
    return pc.if_else(risky, pc.binary_join_element_wise("'", column, ""), column)


def as_csv(batch: Mapping[str, Array], *, header: bool = True) -> bytes:
    columns = [_as_text(column) for column in pa.table(dict(batch)).columns]
    if len(columns) == 1 and columns[0].null_count:
        # A missing value alone on a line would be a blank line, which readers skip.
        columns = [columns[0].cast(pa.string()).fill_null("")]
    table = pa.table(columns, _as_text(pa.array(list(batch))).to_pylist())
    csv.write_csv(
        table, content := pa.BufferOutputStream(), csv.WriteOptions(include_header=header)
    )
    return bytes(content.getvalue())


def as_records(batch: Mapping[str, Array]) -> list[dict[str, Any]]:
    """Rows of values that JSON can hold."""
    columns = {
        name: one.astype(str) if one.dtype.kind in "mM" else one for name, one in batch.items()
    }
    return list(pa.table(columns).to_pylist())


def write_table(output: Destination, batches: Iterable[Mapping[str, Array]]) -> None:
    """Write one or more `batches` of the same named columns. Masked entries are left empty."""
    with output.staged() as location:
        fs, path = filesystem(location)
        with fs.open(path, "wb") as file:
            if output.location.lower().endswith(".csv"):
                for number, batch in enumerate(batches):
                    file.write(as_csv(batch, header=not number))
                return
            tables = (pa.table(dict(batch)) for batch in batches)
            with parquet.ParquetWriter(file, (first := next(tables)).schema) as writer:
                writer.write_table(first)
                for table in tables:
                    writer.write_table(table)
