"""Parquet files as tables, alone or as the parts of a folder."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet

from dxnv._messages import UserError
from dxnv.formats.columns.feature_encoding import find_features
from dxnv.formats.description import Place, SeekableTable, refuse_wide
from dxnv.formats.read_options import option
from dxnv.formats.tables.arrow_table import ArrowTable
from dxnv.formats.text import reporting_damage
from dxnv.storage.locations import opened
from dxnv.storage.urls import is_url

_BUFFER_BYTES = 2**16
"""Each column's read buffer. Without one, Arrow reads a column's whole row group at once."""

_REMOTE_BUFFER_BYTES = 2**24
"""The columns of a remote file share buffers of this size, since each read is a request."""

_JOINED_BYTES = 2**23
"""Small row groups are read together, until they hold this much."""

_BATCH_TEXT_BYTES = 2**26
"""Bounds a batch's texts, which may be far larger once read than in the file."""

_LONG_TEXT_BYTES = 2**16
"""A longer text may be repeated only so often: see `_MOST_REPEATED_BYTES`."""

_MOST_REPEATED_BYTES = 2**30
"""What the repeats of long texts may add to a row group. A file stores each text only once."""

_PROBED_ROWS = 256
"""The first batch of a row group brings all its dictionary, however few its rows."""

_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


class ParquetTable(ArrowTable, SeekableTable):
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

    @cached_property
    def _groups(self) -> list[Any]:
        """The metadata of each row group."""
        return [*map(self._metadata.row_group, range(self._metadata.num_row_groups))]

    @cached_property
    def _starts(self) -> list[int]:
        """The first row of each row group, and then the number of rows."""
        return [*accumulate((group.num_rows for group in self._groups), initial=0)]

    @property
    def _numbers(self) -> range:
        """The numbers of the row groups in `span`."""
        if self.span is None:
            return range(self._metadata.num_row_groups)
        return range(*(bisect_left(self._starts, row) for row in (self.span.start, self.span.stop)))

    def row_groups(self) -> list[range]:
        cuts, n_bytes = {0, self._starts[-1]}, 0
        for group, stop in zip(self._groups, self._starts[1:], strict=True):
            n_bytes += max(group.total_byte_size, group.num_rows * len(self.names))
            if n_bytes >= _JOINED_BYTES:
                cuts.add(stop)
                n_bytes = 0
        return [range(*ends) for ends in pairwise(sorted(cuts))]

    @cached_property
    def _leaves(self) -> dict[str, int]:
        """The position in a row group of each column, by its path."""
        schema = self._metadata.schema
        return {schema.column(at).path: at for at in range(len(schema))}

    def declared_column(self, at: int) -> tuple[pa.DataType, int] | None:
        if (own := self.number_type(at)) is None:
            return None
        if (leaf := self._leaves.get(self.names[at])) is None:
            return own, 0  # It is an item of a list.
        counts = [group.column(leaf).statistics for group in self._groups if group.num_rows]
        if not all(one is not None and one.has_null_count for one in counts):
            return own, sum(batch.columns[at].null_count for batch in self.batches([at], set()))
        # Without a least value, a row group has only nulls and NaN.
        return own, sum(
            one.null_count + (0 if one.has_min_max else one.num_values) for one in counts
        )

    def is_whole_column(self, at: int) -> bool:
        return self.names[at] in self._leaves

    def place_from(self, first_row: int) -> Place:
        return super().place_from(first_row + (self.span.start if self.span else 0))

    @contextmanager
    def _open(
        self, as_dictionaries: Sequence[str] = (), n_columns: int = 1
    ) -> Iterator[pa.parquet.ParquetFile]:
        shared_bytes = _REMOTE_BUFFER_BYTES if is_url(self.location) else 0
        # fsspec's own read-ahead would be thrown away each time that Arrow turns to another column.
        with opened(self.location) as (fs, path), fs.open(path, "rb", cache_type="none") as file:
            try:
                with reporting_damage(f"The Parquet file {self.location}"):
                    # In nanoseconds, Spark's dates after 2262 would overflow.
                    yield pa.parquet.ParquetFile(
                        file,
                        metadata=self._metadata,
                        read_dictionary=as_dictionaries,
                        buffer_size=max(shared_bytes // n_columns, _BUFFER_BYTES),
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
            for number in self._numbers:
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
        # A task that reads a `span` runs beside others, which fill the cores.
        options = {"row_groups": list(self._numbers), "use_threads": self.span is None}
        with self._open(n_columns=len(stored) or 1) as file:
            for batch in file.iter_batches(n_rows, columns=stored, **options):
                for name in names[len(stored) :]:
                    value = self._partitions[name].replace(_HIVE_NULL, "")
                    batch = batch.append_column(name, pa.repeat(value, len(batch)))
                yield batch.select(names)
