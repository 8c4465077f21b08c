"""Reading Parquet and `.npy` files in place: a `Reader` of their features, labels or ids."""

import threading
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, cast

import numpy as np
import pyarrow as pa

from dxnv._messages import UserError
from dxnv.formats.columns.column_reader import ColumnReader
from dxnv.formats.columns.feature_encoding import NUMBER, Encoding
from dxnv.formats.columns.id_columns import id_texts
from dxnv.formats.columns.matrix_features import MatrixFeatures
from dxnv.formats.columns.roles import Roles
from dxnv.formats.columns.table_encoder import coded
from dxnv.formats.columns.target_columns import LabelParser
from dxnv.formats.description import SeekableTable
from dxnv.formats.tables.arrow_table import ArrowTable
from dxnv.numerics.matrices import Array
from dxnv.storage.errors import ChangedError
from dxnv.storage.listings import Listing, checked_afterwards, refuse_changes
from dxnv.storage.locations import exists
from dxnv.storage.readers import Reader

_TAKEN_ROWS = 2**16
"""The rows that are decoded at once to take a few of them."""
_last = threading.local()

Parse = Callable[[SeekableTable, Roles], Iterator[Array]]
"""Gives some columns of a table, which has these roles, as arrays of consecutive rows."""


@dataclass(frozen=True)
class GroupedFile:
    """A file's row `groups`, the `roles` of its columns, and the `listing` that it must match.

    `open` gives its table. Each process opens it anew, since a footer may be large.
    """

    open: Callable[[], Any]
    groups: list[range]
    roles: Roles
    listing: Listing

    def check(self) -> None:
        """Raise if the file has changed, or is not on this machine."""
        try:
            refuse_changes([self.listing])
        except ChangedError:
            if exists(place := self.listing.location):
                raise
            raise FileNotFoundError(
                f"{place} has been removed, or a worker cannot see it. Read files from storage "
                "that all workers share."
            ) from None

    @property
    def table(self) -> SeekableTable:
        """Its table. Each thread keeps the last that it opened, for the file's next row group."""
        opened = vars(_last)
        if not opened or opened["file"]() is not self:
            opened |= {"table": self.open(), "file": weakref.ref(self)}
        return cast(SeekableTable, opened["table"])


class _Cursor(NamedTuple):
    """A row group's `values` from row `first` on, and the `rest` of its arrays."""

    first: int
    values: Array
    rest: Iterator[Array]


class _Paused(threading.local):
    """Each thread's `cursor` in a half-read row group. Pickling leaves it behind."""

    cursor: _Cursor | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), ()


class RowGroupReader(Reader):
    """A `Reader` of the rows of `files`, as `parse` gives them, which are like those of `form`."""

    chunk_rows = _TAKEN_ROWS
    starts: Array

    def __init__(self, files: list[GroupedFile], parse: Parse, form: Array) -> None:
        self._files, self._parse, self._paused = files, parse, _Paused()
        self._groups = [(at, group) for at, file in enumerate(files) for group in file.groups]
        self._ends = np.cumsum([len(group) for _, group in self._groups])
        self.starts = np.r_[0, self._ends[:-1]]
        self.shape, self.dtype = (int(self._ends[-1]), *form.shape[1:]), form.dtype

    def _rows(self, start: int, stop: int) -> Array:
        out = np.empty((stop - start, *self.shape[1:]), self.dtype)
        row = start
        while row < stop:
            number = int(np.searchsorted(self._ends, row, "right"))
            end = min(stop, int(self._ends[number]))
            with checked_afterwards(self._files[self._groups[number][0]].check):
                self._fill(out[row - start : end - start], number, row)
            row = end
        return out

    def _fill(self, out: Array, number: int, start: int) -> None:
        """Fill `out` with rows of the group with this `number`, from `start` on."""
        first, values, rest = self._cursor_before(number, start)
        stop = start + len(out)
        while True:
            top, bottom = max(first, start), min(first + len(values), stop)
            if top < bottom:
                out[top - start : bottom - start] = values[top - first : bottom - first]
            if bottom == stop:
                break
            first, values = first + len(values), next(rest, values[:0])
            if not len(values):
                place = self._files[self._groups[number][0]].listing.location
                raise UserError(f"{place} is damaged: it has fewer rows than it declares.")
        if stop < self._ends[number]:
            self._paused.cursor = _Cursor(first, values, rest)

    def _cursor_before(self, number: int, row: int) -> _Cursor:
        """A cursor at or before `row` in its group. Any other is dropped, with its buffers."""
        first = int(self.starts[number])
        cursor, self._paused.cursor = self._paused.cursor, None
        if cursor and first <= cursor.first <= row:
            return cursor
        at, group = self._groups[number]
        file, no_rows = self._files[at], np.empty((0, *self.shape[1:]), self.dtype)
        return _Cursor(first, no_rows, self._parse(file.table.only(group), file.roles))


def table_features(
    encoding: Encoding,
    readers: dict[str, ColumnReader],
    form: Array,
    table: SeekableTable,
    roles: Roles,
) -> Iterator[Array]:
    """A `Parse` for the features of a table's columns, given each one's settled reader."""
    assert isinstance(table, ArrowTable)
    copied, parsed = {}, {}
    for column, span in encoding.spans():
        at, reader = roles.features[column.name], readers[column.name]
        if column.kind == NUMBER and not reader.marked_numbers and table.number_type(at):
            copied[at] = span.start
        else:
            parsed[at] = column, span, reader.settled()
            parsed[at][2].begin(table)
    for batch in table.with_features(list(parsed), copied, form):
        for at, (column, span, reader) in parsed.items():
            values = reader.read(batch.columns[at], batch.place)
            column.expand(coded(values, column), batch.block[:, span])
        yield batch.block


def matrix_features(features: MatrixFeatures, table: SeekableTable, _: Roles) -> Iterator[Array]:
    """A `Parse` for the features of a matrix."""
    return (features(batch.block) for batch in table.batches([], set()))


def labels(parser: LabelParser, table: SeekableTable, roles: Roles) -> Iterator[Array]:
    """A `Parse` for the targets."""
    for batch in table.batches(roles.targets, set()):
        yield parser([batch.columns[at] for at in roles.targets], batch.place)


def carried(role: str, dtype: np.dtype[Any], table: SeekableTable, roles: Roles) -> Iterator[Array]:
    """A `Parse` for the column that has this key in `Roles.carried`."""
    at = roles.carried[role]
    for batch in table.batches([at], set()):
        array = batch.columns[at]
        array = id_texts(array) if dtype.kind == "O" else array.cast(pa.from_numpy_dtype(dtype))
        yield array.to_numpy(zero_copy_only=False)
