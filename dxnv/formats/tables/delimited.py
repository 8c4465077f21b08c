"""CSV, TSV and other delimited text as tables.

Arrow parses each chunk on its own thread. A chunk that it rejects goes to Python's slower parser,
which accepts padding and blank rows, and reports the line of an error.
"""

import csv
import re
from collections.abc import Iterator, Sequence, Sized
from contextlib import suppress
from functools import partial
from itertools import islice

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from dxnv._messages import UserError
from dxnv.formats.columns.missing import MISSING, Marks
from dxnv.formats.description import Batch, Table
from dxnv.formats.read_options import COLUMN_OPTIONS, DIALECT_OPTIONS, ReadOptions, option
from dxnv.formats.tables.dialects import Dialect, Record, parse_records
from dxnv.formats.tables.table_export import unescaped
from dxnv.formats.text import excerpt
from dxnv.formats.text_chunks import TextChunk, map_on_threads, read_chunks

_BYTES_PER_COLUMN = 2000
"""A wide table gets larger chunks, since each column of each chunk has a fixed cost."""


class DelimitedTable(Table):
    """A delimited text file as a `Table`. Names that are `expected` help to find its header."""

    is_typed = False
    may_have_totals = True
    options = (*COLUMN_OPTIONS, *DIALECT_OPTIONS, "day_first", "encoding")

    def __init__(self, location: str, reading: ReadOptions, expected: Sequence[str] = ()) -> None:
        self.location = location
        self._dialect = Dialect.sniff(location, reading, expected)
        self._reading = reading
        self.names = unescaped(pa.array(self._dialect.names, pa.string())).to_pylist()
        self.has_header = self._dialect.has_header
        self.decimal = self._dialect.decimal
        self.may_group_by_points = self._dialect.delimiter == ";"
        self._null_values = ["", *MISSING, *Marks.of(reading).plain_words]

    def batches(self, wanted: Sequence[int], numeric: set[int]) -> Iterator[Batch]:
        self._dialect.warn_of_titles(self.location)
        chunks = read_chunks(
            self.location,
            self._reading,
            delimiter=self._dialect.delimiter,
            skip_lines=self._dialect.skip_lines,
            size=_BYTES_PER_COLUMN * len(self.names),
        )
        batches = map_on_threads(partial(self._parse, wanted, numeric), chunks)
        return (batch for batch in batches if batch.n_rows)

    def _parse(self, wanted: Sequence[int], numeric: set[int], chunk: TextChunk) -> Batch:
        table = self._try_arrow(chunk.text, numeric) if chunk.tidy_quotes else None
        rows: Sized
        if table is None or _may_have_blank_rows(table):
            rows = [self._checked_fields(record) for record in self._records(chunk)]
            columns = {at: pa.array([row[at] for row in rows], pa.string()) for at in wanted}
        else:
            rows = table
            columns = {at: table.column(at).combine_chunks() for at in wanted}
        if b"'" in chunk.text:
            columns = {at: unescaped(column) for at, column in columns.items()}
        return Batch(columns, len(rows), partial(self._place, chunk))

    def _try_arrow(self, text: bytes, numeric: set[int]) -> pa.Table | None:
        """Parse with the `numeric` columns as numbers, or failing that as text, or return None."""
        # The set is copied, since another thread updates it.
        for numbers in dict.fromkeys([frozenset(numeric), frozenset()]):
            with suppress(pa.ArrowInvalid):
                return self._read_with_arrow(text, numbers)
        return None

    def _read_with_arrow(self, text: bytes, numbers: frozenset[int]) -> pa.Table:
        types = {str(at): "f8" if at in numbers else "string" for at in range(len(self.names))}
        return pa.csv.read_csv(
            pa.BufferReader(text),
            read_options=pa.csv.ReadOptions(
                column_names=list(types), use_threads=False, block_size=len(text) + 1
            ),
            parse_options=pa.csv.ParseOptions(
                delimiter=self._dialect.delimiter, newlines_in_values=True
            ),
            convert_options=pa.csv.ConvertOptions(
                check_utf8=False,
                column_types=types,
                null_values=self._null_values,
                decimal_point=self.decimal or ".",
            ),
        )

    def _records(self, chunk: TextChunk) -> Iterator[Record]:
        delimiter = self._dialect.delimiter
        text = chunk.text.decode()
        if delimiter != " ":
            # The strict parser would refuse padding after a closing quote.
            text = re.sub(f'" +(?=[{re.escape(delimiter)}\r\n])', '"', text)
        try:
            yield from parse_records(text, delimiter, chunk.first_line, strict=True)
        except csv.Error as error:
            raise UserError(
                f"Line {error.args[1]} of {self.location} is malformed: a quoted cell is never "
                "closed, or has text after its closing quote. If it is the last, the file may be "
                "cut short."
            ) from None

    def _checked_fields(self, record: Record) -> list[str]:
        """A record's fields, padded to the number of columns.

        It may lack only unnamed columns at the end, and any extra fields must be empty.
        """
        fields = record.fields
        n_columns = len(self.names)
        is_short = any(self.names[len(fields) :])
        if is_short or any(fields[n_columns:]):
            raise UserError(
                f"Line {record.first_line} of {self.location} has {len(fields)} "
                f"field{'s' if fields[1:] else ''}, where the table has {n_columns}: "
                f"{excerpt(self._dialect.delimiter.join(fields))}. Correct "
                f"it; or if the file was misread, pass {option('delimiter')} or "
                f"{option('skip_lines')}."
            )
        return fields + [""] * (n_columns - len(fields))

    def _place(self, chunk: TextChunk, row: int) -> str:
        record = next(islice(self._records(chunk), row, None))
        return f"line {record.first_line} of {self.location}"


def _may_have_blank_rows(table: pa.Table) -> bool:
    """Whether some row is empty or null in every column. A null may also have been "NA"."""
    blank = None
    for column in table.itercolumns():
        is_text = pa.types.is_string(column.type)
        empty = pc.equal(pc.utf8_trim_whitespace(column), "") if is_text else column.is_null()
        blank = empty if blank is None else pc.and_(blank, empty)
        if not pc.any(blank).as_py():
            return False
    return True
