"""Parquet files as tables, alone or as the parts of a folder."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet

from dxnv._messages import UserError
from dxnv.formats.columns.feature_encoding import find_features
from dxnv.formats.tables.arrow_table import ArrowTable
from dxnv.formats.text import reporting_damage
from dxnv.storage.locations import opened

_BUFFER_BYTES = 2**16
"""Each column's read buffer. Without one, Arrow reads a column's whole row group at once."""

_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


class ParquetTable(ArrowTable):
    """A Parquet file as a `Table`.

    Each Hive partition `name=value` among `folders` adds a constant column, after the file's own.
    """

    def __init__(self, location: str, folders: Sequence[str], expected: Sequence[str]) -> None:
        self.location = location
        with self._open() as file:
            schema = file.schema_arrow
            self.is_vague = not file.metadata.num_rows
        index = (schema.pandas_metadata or {}).get("index_columns", [])
        pairs = (map(unquote, folder.split("=", 1)) for folder in folders if "=" in folder)
        self._partitions = {name: value for name, value in pairs if name not in schema.names}
        partition_fields = [(name, pa.string()) for name in self._partitions]
        super().__init__(location, pa.schema([*schema, *partition_fields]), expected)
        reason = "it is the data frame's index"
        self.left_out = {at: reason for at, name in enumerate(self.names) if name in index}

    @contextmanager
    def _open(self) -> Iterator[pa.parquet.ParquetFile]:
        with opened(self.location) as (fs, path), fs.open(path, "rb") as file:
            try:
                with reporting_damage(f"The Parquet file {self.location}"):
                    # In nanoseconds, Spark's dates after 2262 would overflow.
                    yield pa.parquet.ParquetFile(
                        file,
                        buffer_size=_BUFFER_BYTES,
                        pre_buffer=False,
                        coerce_int96_timestamp_unit="us",
                    )
            except pa.ArrowNotImplementedError as error:
                raise UserError(f"pyarrow cannot read {self.location}: {error}") from error

    def _read(self, fields: list[int], n_rows: int) -> Iterator[pa.RecordBatch]:
        all_names = self._schema.names  # Arrow makes this list anew each time.
        names = [all_names[at] for at in fields]
        find_features(names, all_names, self.location)  # Arrow reads by name.
        stored = [name for name in names if name not in self._partitions]
        with self._open() as file:
            for batch in file.iter_batches(n_rows, columns=stored):
                for name in names[len(stored) :]:
                    value = self._partitions[name].replace(_HIVE_NULL, "")
                    batch = batch.append_column(name, pa.repeat(value, len(batch)))
                yield batch.select(names)
