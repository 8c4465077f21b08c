"""Parquet files as tables, alone or as the parts of a folder."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet

from dxnv._messages import UserError
from dxnv.formats.columns.feature_encoding import find_features
from dxnv.formats.description import refuse_wide
from dxnv.formats.read_options import option
from dxnv.formats.tables.arrow_table import ArrowTable
from dxnv.formats.text import reporting_damage
from dxnv.storage.locations import opened

_BUFFER_BYTES = 2**16
"""Each column's read buffer. Without one, Arrow reads a column's whole row group at once."""

_BATCH_TEXT_BYTES = 2**26
"""Bounds a batch's texts, which may be far larger once read than in the file."""

_LONG_TEXT_BYTES = 2**16
"""A longer text may be repeated only so often: see `_MOST_REPEATED_BYTES`."""

_MOST_REPEATED_BYTES = 2**30
"""What the repeats of long texts may add to a row group. A file stores each text only once."""

_PROBED_ROWS = 256
"""The first batch of a row group brings all its dictionary, however few its rows."""

_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


class ParquetTable(ArrowTable):
    """A Parquet file as a `Table`.

    Each Hive partition `name=value` among `folders` adds a constant column, after the file's own.
    """

    may_have_totals = True

    def __init__(self, location: str, folders: Sequence[str], expected: Sequence[str]) -> None:
        self.location = location
        self._metadata: Any = None
        with self._open() as file:
            schema, self._metadata = file.schema_arrow, file.metadata
            self.is_vague = not file.metadata.num_rows
        index = (schema.pandas_metadata or {}).get("index_columns", [])
        pairs = (map(unquote, folder.split("=", 1)) for folder in folders if "=" in folder)
        self._partitions = {name: value for name, value in pairs if name not in schema.names}
        partition_fields = [(name, pa.string()) for name in self._partitions]
        super().__init__(location, pa.schema([*schema, *partition_fields]), expected)
        reason = "it is the data frame's index"
        self.left_out = {at: reason for at, name in enumerate(self.names) if name in index}

    @contextmanager
    def _open(self, as_dictionaries: Sequence[str] = ()) -> Iterator[pa.parquet.ParquetFile]:
        with opened(self.location) as (fs, path), fs.open(path, "rb") as file:
            try:
                with reporting_damage(f"The Parquet file {self.location}"):
                    # In nanoseconds, Spark's dates after 2262 would overflow.
                    yield pa.parquet.ParquetFile(
                        file,
                        metadata=self._metadata,
                        read_dictionary=as_dictionaries,
                        buffer_size=_BUFFER_BYTES,
                        pre_buffer=False,
                        coerce_int96_timestamp_unit="us",
                    )
            except pa.ArrowNotImplementedError as error:
                raise UserError(f"pyarrow cannot read {self.location}: {error}") from error

    def _most_text_bytes(self, names: list[str]) -> int:
        """About the most bytes of text in a row of these columns. Refuses any that are too large.

        A few bytes of a file may declare a huge list, or repeat a long text in every row.
        """
        wanted, metadata = set(names), self._metadata
        columns = map(metadata.schema.column, range(metadata.num_columns))
        chosen = {
            at: one
            for at, one in enumerate(columns)
            if (one.path in wanted and one.physical_type == "BYTE_ARRAY")
            or (one.max_repetition_level and one.path.rsplit(".", 2)[0] in wanted)
        }
        if not chosen:
            return 0
        texts = [one.path for one in chosen.values() if one.path in wanted]
        most = 0
        with self._open(as_dictionaries=texts) as file:
            for number in range(metadata.num_row_groups):
                group = metadata.row_group(number)
                chunks = [group.column(at) for at in chosen if group.num_rows]
                for chunk in chunks:
                    refuse_wide(chunk.num_values // group.num_rows, self.location)
                most = max(most, sum(self._longest(file, number, chunk) for chunk in chunks))
        return most

    def _longest(self, file: pa.parquet.ParquetFile, group: int, chunk: Any) -> int:
        """About the size of the longest text in a column's `chunk` of a row group."""
        name, n_stored = chunk.path_in_schema, chunk.total_uncompressed_size
        is_text = name in self._schema.names
        if not (is_text and chunk.has_dictionary_page):
            return int(n_stored // chunk.num_values)
        longest = n_read = 0
        for batch in file.iter_batches(_PROBED_ROWS, row_groups=[group], columns=[name]):
            if not pa.types.is_dictionary(batch[0].type):
                break
            lengths = pc.binary_length(batch[0].dictionary)
            longest = pc.max(lengths).as_py() or 0
            if longest <= _LONG_TEXT_BYTES:
                break
            n_read += pc.sum(lengths.take(batch[0].indices)).as_py() or 0
            if n_read > n_stored + _MOST_REPEATED_BYTES:
                raise UserError(
                    f"The column {name!r} repeats long texts that would take over "
                    f"{_MOST_REPEATED_BYTES // 2**30} GB, which is the limit for a row group of "
                    f"{self.location}. Leave it out with {option('drop')}."
                )
        return longest

    def _read(self, fields: list[int], n_rows: int) -> Iterator[pa.RecordBatch]:
        all_names = self._schema.names  # Arrow makes this list anew each time.
        names = [all_names[at] for at in fields]
        find_features(names, all_names, self.location)  # Arrow reads by name.
        stored = [name for name in names if name not in self._partitions]
        text_bytes = self._most_text_bytes(stored)
        n_rows = min(n_rows, _BATCH_TEXT_BYTES // (text_bytes + 1) + 1)
        with self._open() as file:
            for batch in file.iter_batches(n_rows, columns=stored):
                for name in names[len(stored) :]:
                    value = self._partitions[name].replace(_HIVE_NULL, "")
                    batch = batch.append_column(name, pa.repeat(value, len(batch)))
                yield batch.select(names)
