"""The base class of tables with typed Arrow columns: Parquet, data frames and vector files."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence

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

    def number_type(self, at: int) -> pa.DataType | None:
        """The type of the column at this position, if that is plain integers or floats."""
        field = self._items[at][0]
        own = self._schema[field].type
        own = getattr(own, "value_type", own) if self._lengths.get(field) else own
        return own if pa.types.is_integer(own) or pa.types.is_floating(own) else None

    def batches(self, wanted: Sequence[int], numeric: set[int]) -> Iterator[Batch]:
        return self.with_features(wanted, {}, np.empty((0, 0)))

    def with_features(
        self, wanted: Sequence[int], copied: Mapping[int, int], form: Array
    ) -> Iterator[Batch]:
        """`batches`, each with a new `block` of rows like those of `form`, if that has columns.

        `copied` gives the feature for some columns that have a `number_type`, by their positions.
        Those are filled in, with no work for each item of a list. The others are left to fill.
        """
        parsed = {self._items[at][0] for at in wanted}
        copies: dict[int, list[tuple[int, int]]] = defaultdict(list)
        for at, feature in copied.items():
            copies[self._items[at][0]].append((self._items[at][1], feature))
        spans = {at: [*map(_as_index, np.transpose(pairs))] for at, pairs in copies.items()}
        fields = sorted({*parsed, *copies})
        n_rows = max(_BATCH_VALUES // max(len(wanted), form.shape[1], 1), _FEWEST_BATCH_ROWS)
        first_row = 0
        for batch in filter(len, self._read(fields, n_rows)):
            place = self.place_from(first_row)
            arrays = dict(zip(fields, batch.columns, strict=True))
            items = {at: self._by_item(at, plain(arrays[at]), place) for at in sorted(parsed)}
            columns = {at: items[self._items[at][0]][self._items[at][1]] for at in wanted}
            block = np.empty((len(batch), form.shape[1]), form.dtype) if form.shape[1] else None
            for at, (taken, features) in spans.items():
                assert block is not None
                block[:, features] = self._as_matrix(at, arrays[at], place)[:, taken]
            yield Batch(columns, len(batch), place, block)
            first_row += len(batch)

    def _as_matrix(self, field: int, array: pa.Array, place: Place) -> Array:
        """A field of numbers, or of lists of them, as (n_rows, n_items) with NaN for a null."""
        if not (length := self._lengths.get(field)):
            return np.asarray(array.to_numpy(zero_copy_only=False))[:, None]
        is_present = self._checked_lengths(field, array, place) > 0
        values: Array = array.flatten().to_numpy(zero_copy_only=False).reshape(-1, length)
        if is_present.all():
            return values
        matrix = np.full((len(array), length), np.nan)
        matrix[is_present] = values
        return matrix

    def _checked_lengths(self, field: int, lists: pa.Array, place: Place) -> Array:
        """The lengths of a field's `lists`, each of which must be the usual one or 0."""
        length = self._lengths[field]
        lengths: Array = pc.list_value_length(lists).fill_null(0).to_numpy()
        if (wrong := (lengths != length) & (lengths != 0)).any():
            raise UserError(
                f"The list {self._schema[field].name!r} in {place(int(wrong.argmax()))} does not "
                f"have {length} values, as others do. Lists must be equally long, or be left out "
                f"with {option('drop')}."
            )
        return lengths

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
        lengths = self._checked_lengths(field, lists, place)
        starts = np.cumsum(lengths, dtype=np.int64) - length
        is_missing = np.tile(lengths == 0, length) if not lengths.all() else None
        order = pa.array(np.add.outer(np.arange(length), starts).ravel(), mask=is_missing)
        values = lists.flatten().take(order)
        return [values[item * len(lists) : (item + 1) * len(lists)] for item in range(length)]


def _as_index(positions: Array) -> Array | slice:
    """Consecutive `positions` as a slice, which NumPy copies by far faster."""
    return slice(positions[0], positions[-1] + 1) if (np.diff(positions) == 1).all() else positions
