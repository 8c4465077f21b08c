"""CSV, TSV and their kin.

Arrow parses each passage on its own thread. One that it refuses goes to Python's slower parser,
which takes padding and blank rows, and knows the line of a fault.
"""

import csv
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from dxnv._messages import warn
from dxnv.formats.columns.numbers import MISSING
from dxnv.formats.read_options import ReadOptions, option
from dxnv.formats.tables.dialects import Dialect, Record, records
from dxnv.formats.tables.table import Batch
from dxnv.formats.text import as_text, excerpt
from dxnv.formats.text_chunks import TextChunk, in_parallel, passages


class Delimited:
    def __init__(self, location: str, reading: ReadOptions, expected: Sequence[str] = ()) -> None:
        self.location, self._dialect = location, Dialect.of(location, reading, expected)
        self.names, self.has_header = self._dialect.names, self._dialect.has_header
        self.decimal = self._dialect.decimal
        self.doubts_points = self._dialect.delimiter == ";"
        words = [*MISSING, *reading.missing]
        self._missing = sorted({one for word in words for one in (word, word.upper())})

    def batches(self, wanted: Sequence[int], numeric: set[int]) -> Iterator[Batch]:
        dialect = self._dialect
        if titles := [title for title in dialect.titles if not title.startswith("sep=")]:
            warn(
                f"{len(titles)} line{'s' * (len(titles) > 1)} above the table in {self.location}, "
                f"from {excerpt(titles[0])} on, were left out. To choose, pass "
                f"{option('skip_lines')}."
            )
        texts = passages(self.location, dialect.delimiter, dialect.skip, len(self.names))
        parsed = in_parallel(partial(self._parse, wanted, numeric), texts)
        return (batch for batch in parsed if batch.n_rows)

    def _parse(self, wanted: Sequence[int], numeric: set[int], passage: TextChunk) -> Batch:
        place, table = partial(self._place, passage), None
        if passage.flush:
            text = passage.text if passage.text.isascii() else as_text(passage.text).encode()
            for numbers in [frozenset(numeric), frozenset()][not numeric :]:
                with suppress(pa.ArrowInvalid):
                    table = self._quickly(text, numbers)
                    break
        if table is None or _may_have_blank_rows(table):
            rows = [self._checked(record) for record in self._records(passage)]
            columns = {at: pa.array([row[at] for row in rows], pa.string()) for at in wanted}
            return Batch(columns, len(rows), place)
        return Batch({at: table.column(at).combine_chunks() for at in wanted}, len(table), place)

    def _quickly(self, text: bytes, numbers: frozenset[int]) -> Any:
        names = [str(at) for at in range(len(self.names))]
        types = {
            name: pa.float64() if at in numbers else pa.string() for at, name in enumerate(names)
        }
        return pa.csv.read_csv(
            pa.BufferReader(text),
            pa.csv.ReadOptions(column_names=names, use_threads=False, block_size=len(text) + 1),
            pa.csv.ParseOptions(delimiter=self._dialect.delimiter, newlines_in_values=True),
            pa.csv.ConvertOptions(
                check_utf8=False,
                column_types=types,
                null_values=self._missing,
                decimal_point=self.decimal or ".",
            ),
        )

    def _records(self, passage: TextChunk) -> Iterator[Record]:
        delimiter, text = self._dialect.delimiter, as_text(passage.text)
        if delimiter != " ":
            text = re.sub(f'" +(?=[{re.escape(delimiter)}\r\n])', '"', text)
        try:
            yield from records(text, delimiter, passage.line, strict=True)
        except csv.Error as error:
            raise ValueError(
                f"Line {error.args[1]} of {self.location} is malformed: a quoted cell is never "
                "closed, or has text after its closing quote. If it is the last, the file may be "
                "cut short."
            ) from None

    def _checked(self, record: Record) -> list[str]:
        cells, width = record.cells, len(self.names)
        needed = (
            max((at + 1 for at, name in enumerate(self.names) if name), default=width)
            if len(cells) < width
            else 0
        )
        if len(cells) < needed or any(cells[width:]):
            raise ValueError(
                f"Line {record.line} of {self.location} has {len(cells)} fields, where the table "
                f"has {width}: {excerpt(self._dialect.delimiter.join(cells))}. Correct it; or if "
                f"the file was misread, pass {option('delimiter')} or {option('skip_lines')}."
            )
        return cells + [""] * (width - len(cells))

    def _place(self, passage: TextChunk, row: int) -> str:
        return f"line {next(islice(self._records(passage), row, None)).line} of {self.location}"


def _may_have_blank_rows(table: Any) -> bool:
    blank = None
    for column in table.itercolumns():
        is_text = pa.types.is_string(column.type)
        empty = pc.equal(pc.utf8_trim_whitespace(column), "") if is_text else column.is_null()
        blank = empty if blank is None else pc.and_(blank, empty)
        if not pc.any(blank).as_py():
            return False
    return True
