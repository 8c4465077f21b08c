"""Parquet files, alone or as the parts of a folder."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet

from dxnv.formats.columns.numbers import flags
from dxnv.formats.tables.table import Batch, refuse_wide
from dxnv.storage.locations import opened

_BATCH_CELLS, _BUFFER_BYTES = 2**20, 2**16
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


def _is_list(kind: Any) -> bool:
    return (
        pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind)
    )


class Parquet:
    """A column of equally long lists, such as embeddings, counts as that many columns.

    So does each `name=value` in `folders`, which are those between the dataset's and the file.
    """

    has_header, doubts_points = True, False
    decimal: str | None = None

    def __init__(self, location: str, folders: Sequence[str] = ()) -> None:
        self.location, self.names = location, list[str]()
        self._sources: list[tuple[str, int | None]] = []
        self._lengths: dict[str, int] = {}
        with self._open() as file:
            schema = file.schema_arrow
            for field in schema:
                if _is_list(field.type):
                    first = next(file.iter_batches(64, columns=[field.name]), None)
                    longest = first and pc.max(pc.list_value_length(first[0])).as_py()
                    self._lengths[field.name] = length = longest or 0
                    refuse_wide(length, location)
                    self._sources += [(field.name, at) for at in range(length)]
                else:
                    self._sources.append((field.name, None))
        self.names = [name if at is None else f"{name}[{at}]" for name, at in self._sources]
        pairs = (map(unquote, folder.split("=", 1)) for folder in folders if "=" in folder)
        self._constants = {name: value for name, value in pairs if name not in self.names}
        self.names += self._constants
        refuse_wide(len(self.names), location)

    @contextmanager
    def _open(self) -> Iterator[Any]:
        with opened(self.location) as (fs, path), fs.open(path, "rb") as file:
            try:
                yield pa.parquet.ParquetFile(file, buffer_size=_BUFFER_BYTES, pre_buffer=False)
            except (pa.ArrowInvalid, pa.ArrowNotImplementedError, OSError) as error:
                if getattr(error, "errno", None) or error.__cause__:
                    raise
                raise OSError(f"{self.location} is cut short, or not Parquet: {error}") from error

    def batches(self, wanted: Sequence[int], numeric: set[int]) -> Iterator[Batch]:
        fields = list(
            dict.fromkeys(self._sources[at][0] for at in wanted if at < len(self._sources))
        )
        first, size = 0, max(_BATCH_CELLS // max(len(wanted), 1), 256)
        with self._open() as file:
            for batch in file.iter_batches(size, columns=fields):
                place = partial(self._place, first)
                lists = {
                    name: self._flat(batch[name], name, place)
                    for name in fields
                    if name in self._lengths
                }
                columns = {at: self._column(at, batch, lists) for at in wanted}
                yield Batch(columns, len(batch), place)
                first += len(batch)

    def _flat(self, lists: Any, name: str, place: Any) -> Any:
        length = self._lengths[name]
        if not (fits := flags(pc.equal(pc.list_value_length(lists), length))).all():
            raise ValueError(
                f"The list {name!r} in {place(int(fits.argmin()))} does not have {length} values, "
                "as others do. Lists must be equally long, or be left out with --drop."
            )
        return lists.flatten().to_numpy(zero_copy_only=False).reshape(-1, length)

    def _column(self, at: int, batch: Any, lists: dict[str, Any]) -> Any:
        if at >= len(self._sources):
            value = self._constants[self.names[at]]
            return pa.repeat("" if value == _HIVE_NULL else value, len(batch))
        name, item = self._sources[at]
        return batch[name] if item is None else pa.array(lists[name][:, item])

    def _place(self, first: int, row: int) -> str:
        return f"row {first + row} of {self.location}"
