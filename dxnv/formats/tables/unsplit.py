"""A label file that a spreadsheet opened with each whole line in its first column.

That happens where lists are separated by semicolons. The labels are then typed in the next column.
"""

import re
from collections.abc import Iterator, Sequence

import pyarrow as pa

from dxnv._messages import UserError
from dxnv.formats.description import Batch, Table
from dxnv.formats.tables.dialects import parse_records
from dxnv.formats.text import excerpt

UNSPLIT_HEADER = re.compile(r'"*\w+"*(,"*[^;,]+)+;+\s*|"*row"*,[^;]+;[^,]*')
"""The first line of such a file, once it is saved as CSV."""


def _split(line: str) -> list[str]:
    return next((record.fields for record in parse_records(line, ",")), [])


class UnsplitTable(Table):
    """The table in the first column of `cells`, a table that was opened without a header."""

    is_typed = False

    def __init__(self, cells: Table) -> None:
        self._cells = cells
        self.location, self.options, self.decimal = cells.location, cells.options, cells.decimal
        self.names = _split(next(cells.batches([0], set())).columns[0][0].as_py())

    def batches(self, wanted: Sequence[int], numeric: set[int]) -> Iterator[Batch]:
        rows: list[list[str]] = []
        places = []
        for batch in self._cells.batches([0, 1], set()):
            pairs = zip(batch.columns[0].to_pylist(), batch.columns[1].to_pylist(), strict=True)
            for at, (line, typed) in enumerate(pairs):
                fields = _split(line)
                if len(fields) != len(self.names) or (rows and fields[-1] and typed.strip()):
                    raise UserError(
                        f"{self.location} has its table in one column, and {excerpt(line)} on "
                        f"{batch.place(at)} does not fit it. Split that column at its commas."
                    )
                rows.append([*fields[:-1], fields[-1] or typed])
                places.append((batch, at))
        columns = {at: pa.array([row[at] for row in rows[1:]], pa.string()) for at in wanted}
        yield Batch(
            columns, len(rows) - 1, lambda row: places[row + 1][0].place(places[row + 1][1])
        )
