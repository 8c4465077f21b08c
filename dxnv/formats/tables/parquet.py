"""Parquet files as tables, alone or as the parts of a folder."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet

from dxnv._messages import UserError
from dxnv.formats.columns.numbers import as_mask
from dxnv.formats.tables.table import Batch, Place, refuse_wide
from dxnv.numerics.matrices import Array
from dxnv.storage.locations import opened

_BATCH_VALUES = 2**20
"""Rows x columns of a batch, which trades the overhead of each against memory."""

_FEWEST_BATCH_ROWS = 256
"""Spreads the fixed cost of each column over enough rows, in a very wide table."""

_BUFFER_BYTES = 2**16
"""Each column's read buffer. Without one, Arrow reads a column's whole row group at once."""

_SNIFFED_LISTS = 64
"""Rows that show the length of a column's lists."""

_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


class _Source(NamedTuple):
    """Where a column is in the file: a field of its schema, and for a list, which item."""

    field: str
    item: int | None

    @property
    def name(self) -> str:
        return self.field if self.item is None else f"{self.field}[{self.item}]"


class ParquetTable:
    """A Parquet file as a `Table`.

    A column of equally long lists, such as embeddings, counts as one column for each item. Each
    Hive partition `name=value` among `folders` adds a constant column, after the file's own.
    """

    has_header = True
    may_group_by_points = False
    decimal: str | None = None

    def __init__(self, location: str, folders: Sequence[str] = ()) -> None:
        self.location = location
        self._sources: list[_Source] = []
        self._list_lengths: dict[str, int] = {}
        with self._open() as file:
            for field in file.schema_arrow:
                if _is_list(field.type):
                    length = _list_length(file, field.name)
                    refuse_wide(length, location)
                    self._list_lengths[field.name] = length
                    self._sources += [_Source(field.name, item) for item in range(length)]
                else:
                    self._sources.append(_Source(field.name, None))
        names = [source.name for source in self._sources]
        pairs = (map(unquote, folder.split("=", 1)) for folder in folders if "=" in folder)
        self._partitions = {name: value for name, value in pairs if name not in names}
        self.names = [*names, *self._partitions]
        refuse_wide(len(self.names), location)

    @contextmanager
    def _open(self) -> Iterator[pa.parquet.ParquetFile]:
        with opened(self.location) as (fs, path), fs.open(path, "rb") as file:
            try:
                yield pa.parquet.ParquetFile(file, buffer_size=_BUFFER_BYTES, pre_buffer=False)
            except (pa.ArrowInvalid, pa.ArrowNotImplementedError, OSError) as error:
                # A fault of the file system has an errno or a cause, and damage has neither.
                if getattr(error, "errno", None) or error.__cause__:
                    raise
                raise OSError(f"{self.location} is cut short, or not Parquet: {error}") from error

    def batches(self, wanted: Sequence[int], numeric: set[int]) -> Iterator[Batch]:
        sources = [self._sources[at] for at in wanted if at < len(self._sources)]
        fields = list(dict.fromkeys(source.field for source in sources))
        batch_rows = max(_BATCH_VALUES // max(len(wanted), 1), _FEWEST_BATCH_ROWS)
        first_row = 0
        with self._open() as file:
            for batch in file.iter_batches(batch_rows, columns=fields):
                place = partial(self._place, first_row)
                lists = {
                    name: self._as_matrix(batch[name], name, place)
                    for name in fields
                    if name in self._list_lengths
                }
                columns = {at: self._column(at, batch, lists) for at in wanted}
                yield Batch(columns, len(batch), place)
                first_row += len(batch)

    def _as_matrix(self, lists: pa.Array, name: str, place: Place) -> Array:
        """A column of lists as (n_rows, length)."""
        length = self._list_lengths[name]
        fits = as_mask(pc.equal(pc.list_value_length(lists), length))
        if not fits.all():
            raise UserError(
                f"The list {name!r} in {place(int(fits.argmin()))} does not have {length} values, "
                "as others do. Lists must be equally long, or be left out with --drop."
            )
        return lists.flatten().to_numpy(zero_copy_only=False).reshape(-1, length)

    def _column(self, at: int, batch: pa.RecordBatch, lists: dict[str, Array]) -> pa.Array:
        if at >= len(self._sources):
            value = self._partitions[self.names[at]]
            return pa.repeat("" if value == _HIVE_NULL else value, len(batch))
        field, item = self._sources[at]
        return batch[field] if item is None else pa.array(lists[field][:, item])

    def _place(self, first_row: int, row: int) -> str:
        return f"row {first_row + row} of {self.location}"


def _is_list(arrow_type: pa.DataType) -> bool:
    return (
        pa.types.is_list(arrow_type)
        or pa.types.is_large_list(arrow_type)
        or pa.types.is_fixed_size_list(arrow_type)
    )


def _list_length(file: pa.parquet.ParquetFile, field: str) -> int:
    """The length of the longest among a field's first lists, or 0 if it has none."""
    first = next(file.iter_batches(_SNIFFED_LISTS, columns=[field]), None)
    if not first:
        return 0
    return pc.max(pc.list_value_length(first[0])).as_py() or 0
