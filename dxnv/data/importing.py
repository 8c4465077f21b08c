"""Importing users' files of any format into a dataset or a graph store."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import count
from typing import Any, Self

import pyarrow as pa

from dxnv._messages import UserError
from dxnv.data.file_formats import FORMATS, FileFormat, format_of
from dxnv.data.in_place import open_in_place
from dxnv.data.label_join import with_label_files
from dxnv.data.objects import HeldFile
from dxnv.engine.progress import report
from dxnv.formats.columns.missing import kept_words
from dxnv.formats.columns.table_encoder import TableEncoder
from dxnv.formats.columns.target_columns import TargetColumns
from dxnv.formats.description import ReferenceSchema, Table
from dxnv.formats.discovery import File, files_of, unchanged
from dxnv.formats.read_options import ReadOptions, option
from dxnv.storage.graph_store import GRAPH_STORE_KIND
from dxnv.storage.staging import Destination
from dxnv.storage.stores import is_store
from dxnv.storage.writers import StoreWriter, rows_per_chunk, writing

_MOST_SNIFFED_FILES = 5
"""Bounds the files that are opened to find their format, since there may be thousands."""


@dataclass(frozen=True)
class Files:
    """Files of one format, whose rows are concatenated. Iterating opens each as a table.

    They are read so that their columns become the same features as those of the `reference`.
    """

    files: list[File]
    format: FileFormat
    reading: ReadOptions
    reference: ReferenceSchema

    @classmethod
    def find(
        cls,
        locations: Sequence[str],
        reading: ReadOptions,
        reference: ReferenceSchema | None = None,
    ) -> Self:
        """Expand paths, folders and patterns into files, and find the format that they share."""
        reference = reference or ReferenceSchema()
        reading = reading.inheriting(reference.options)
        for location in locations:
            if is_store(location):
                raise UserError(f"{location} is a zarr store already, and needs no import.")
        files = [file for location in locations for file in files_of(location, reading)]
        return cls.of(files, reading, reference)

    @classmethod
    def of(cls, files: list[File], reading: ReadOptions, reference: ReferenceSchema) -> Self:
        """Detect the format that `files` share. `reading` must already inherit the reference's."""
        sizes = {file.location: file.size for file in files}
        # The largest file stands for all those with its suffix, since a part may have no rows.
        by_size = sorted(files, key=lambda file: sizes[file.location])
        by_suffix = {file.location.rpartition(".")[2]: file for file in by_size}
        sniffed = [*by_suffix.values()][:_MOST_SNIFFED_FILES]
        is_rows = reference.n_features is not None
        formats = {reading.format or format_of(file, is_rows=is_rows): file for file in sniffed}
        if len(formats) > 1:
            listed = ", and ".join(f"{file.location} is {name}" for name, file in formats.items())
            raise UserError(
                f"The files are of several formats: {listed}. Name only some, or pass "
                f"{option('format')}."
            )
        (name,) = formats
        if isinstance(files[0], HeldFile) and name != "smiles":
            opener: Any = HeldFile.table
            return cls(files, replace(FORMATS[name], open=opener), reading, reference)
        if name not in ("edges", "tudataset"):  # An empty edge list is a graph, and keeps its row.
            files = [file for file in files if sizes[file.location] or file.head[0]] or files
        return cls(files, FORMATS[name], reading, reference)

    @property
    def kind(self) -> str:
        """The kind of store that they are imported to."""
        return GRAPH_STORE_KIND if self.format.has_graphs else "dataset"

    @property
    def n_bytes(self) -> int:
        return sum(file.size for file in self.files)

    @property
    def parsing_cost(self) -> int:
        """The work that parsing them gives workers, as a number of bytes of rows."""
        return self.n_bytes * self.format.worker_cost

    @cached_property
    def first(self) -> Table:
        """The first table that shows all the columns."""
        expected = self.reference.encoding.names if self.reference.encoding else []
        tables = (self.format.open(file, expected) for file in self.files)
        first = next(tables)
        return next((one for one in tables if not one.is_vague), first) if first.is_vague else first

    def __iter__(self) -> Iterator[Table]:
        for file in self.files:
            is_first = file.location == self.first.location
            yield self.first if is_first else self.format.open(file, self.first.names)

    def encoder(self) -> TableEncoder:
        return TableEncoder(self.first, self, self.reading.for_own_columns(), self.reference)

    def write(
        self,
        output: Destination,
        attributes: dict[str, str] | None = None,
        labels: ReadOptions | None = None,
    ) -> None:
        """Import the files to the store `output`, adding `attributes` and any label files."""
        encoder = self.encoder()
        blocks = count()  # Their number is known only at the end.
        if not self.format.has_graphs:
            encoder.tick = lambda: report("Importing", next(blocks), 0)
        with writing(output) as store, unchanged(self.files):
            store.attributes |= attributes or {}
            encoder.tick()
            self.format.write(store, encoder)
            if n_blocks := next(blocks):
                report("Importing", n_blocks, n_blocks)
            encoder.conclude()
            encoder.write_beside(store)
            if labels and labels.labels:
                _add_labels(store, labels, self.first.location)


def _add_labels(store: StoreWriter, reading: ReadOptions, name: str) -> None:
    """Rewrite the store's `y` with the label files' labels merged into it."""
    store.finish()
    (source,) = with_label_files([replace(open_in_place(store.location), name=name)], reading)
    y, names = source.with_labels().labels, source.options["target"]
    targets = TargetColumns(names, ReadOptions(), is_text=y.dtype.kind == "O")
    size = rows_per_chunk(y.row_bytes)
    for start in range(0, len(source), size):
        columns = y[start : start + size].reshape(-1, len(names)).T
        targets.add([pa.array(column) for column in columns], str)
    targets.conclude()
    store.discard("y")
    targets.write(store)
    options = ReadOptions(**source.options).inheriting(kept_words(targets.classes))
    store.attributes["reading"] = targets.remembering(options).remembered()
    store.attributes["columns"] = list((source.decisions | targets.describe()).items())
