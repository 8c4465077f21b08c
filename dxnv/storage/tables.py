"""Writing columns to CSV and Parquet, a batch at a time."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

import pyarrow as pa
from pyarrow import csv, parquet

from dxnv.numerics.matrices import Array
from dxnv.storage.locations import filesystem
from dxnv.storage.outputs import Output
from dxnv.storage.text import NUMBER

TABLE_SUFFIXES = (".csv", ".parquet")

_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")


def as_written(output: Output, label: Any) -> Any:
    """In CSV, text that a spreadsheet would run as a formula gets a leading apostrophe."""
    risky = isinstance(label, str) and _FORMULA.match(label) and not NUMBER.fullmatch(label)
    return f"'{label}" if risky and output.location.lower().endswith(".csv") else label


def write_table(output: Output, batches: Iterable[Mapping[str, Array]]) -> None:
    """Write one or more `batches` of the same named columns."""
    is_csv = output.location.lower().endswith(".csv")
    tables = (pa.table(dict(batch)) for batch in batches)
    with output.staged() as location:
        fs, path = filesystem(location)
        with fs.open(path, "wb") as file:
            first = next(tables)
            with (csv.CSVWriter if is_csv else parquet.ParquetWriter)(file, first.schema) as writer:
                writer.write_table(first)
                for table in tables:
                    writer.write_table(table)
