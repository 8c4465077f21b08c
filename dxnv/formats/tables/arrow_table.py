"""The base class of tables with typed Arrow columns: Parquet, data frames and vector files."""

from collections.abc import Collection, Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dxnv._messages import UserError
from dxnv.formats.columns.arrow_types import is_list, kind_of, plain
from dxnv.formats.description import Batch, Place, Table, refuse_wide
from dxnv.formats.read_options import COLUMN_OPTIONS, option
from dxnv.numerics.matrices import Array

_BATCH_VALUES = 2**20
"""Rows x columns of a batch, which trades the overhead of each against memory."""

_FEWEST_BATCH_ROWS = 256
"""Spreads the fixed cost of each column over enough rows, in a very wide table."""


class ArrowTable(Table):
    """A `Table` of the fields of a `schema`, which a subclass reads by `_read`.

    A field of equally long lists, such as embeddings, counts as one column for each item. If all
    its lists are empty or null, their length is taken from the `expected` column names.
    """

    options: Collection[str] = (*COLUMN_OPTIONS, "decimal", "day_first")

    def __init__(self, location: str, schema: pa.Schema, expected: Sequence[str]) -> None:
        self.location = location
        self.names: list[str] = []
        self._schema = schema
        self._items: list[tuple[int, int]] = []  # Each column's field, and item of a list.
        self._lengths: dict[int, int] = {}
        for at, field in enumerate(schema):
            if is_list(field.type):
                length = self._list_length(at)
                self.is_vague = self.is_vague or not length
                length = length or sum(name.startswith(f"{field.name}[") for name in expected)
                refuse_wide(len(self.names) + length, location)
                self._lengths[at] = length
            items = range(self._lengths.get(at, 0))
            self._items += [(at, item) for item in items or [0]]
            self.names += [f"{field.name}[{item}]" for item in items] or [field.name]
        refuse_wide(len(self.names), location)

    def _read(self, fields: list[int], n_rows: int) -> Iterator[pa.RecordBatch]:
        """The `fields`, in that order, in batches of at most `n_rows` rows."""
        raise NotImplementedError

    def _list_length(self, field: int) -> int:
        """The length of a field's first lists, or 0 if it has none, or they are nested further."""
        list_type = self._schema[field].type
        if kind_of(getattr(list_type, "storage_type", list_type).value_type):
            for batch in self._read([field], _FEWEST_BATCH_ROWS):
                if length := pc.max(pc.list_value_length(plain(batch[0]))).as_py():
                    return int(length)
        return 0

    def batches(self, wanted: Sequence[int], numeric: set[int]) -> Iterator[Batch]:
        fields = sorted({self._items[at][0] for at in wanted})
        n_rows = max(_BATCH_VALUES // max(len(wanted), 1), _FEWEST_BATCH_ROWS)
        first_row = 0
        for batch in filter(len, self._read(fields, n_rows)):
            place = self.place_from(first_row)
            arrays = zip(fields, batch.columns, strict=True)
            items = {at: self._by_item(at, plain(array), place) for at, array in arrays}
            columns = {at: items[self._items[at][0]][self._items[at][1]] for at in wanted}
            yield Batch(columns, len(batch), place)
            first_row += len(batch)

    def _by_item(self, field: int, lists: pa.Array, place: Place) -> list[pa.Array]:
        """An array for each item of a field's `lists`, if it has any. An empty list is missing."""
        length = self._lengths.get(field)
        name = self._schema[field].name
        if not length:
            if kind_of(lists.type):
                return [lists]
            if lists.null_count == len(lists):
                return [pa.nulls(len(lists))]
            raise UserError(
                f"The column {name!r} holds {lists.type}, from {place(0)} on, which dxnv cannot "
                f"use. Leave it out with {option('drop')}."
            )
        lengths: Array = pc.list_value_length(lists).fill_null(0).to_numpy()
        if (wrong := (lengths != length) & (lengths != 0)).any():
            raise UserError(
                f"The list {name!r} in {place(int(wrong.argmax()))} does not have {length} values, "
                f"as others do. Lists must be equally long, or be left out with {option('drop')}."
            )
        starts = np.cumsum(lengths, dtype=np.int64) - length
        is_missing = np.tile(lengths == 0, length) if not lengths.all() else None
        order = pa.array(np.add.outer(np.arange(length), starts).ravel(), mask=is_missing)
        values = lists.flatten().take(order)
        return [values[item * len(lists) : (item + 1) * len(lists)] for item in range(length)]
