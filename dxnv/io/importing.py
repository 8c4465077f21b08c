"""Importing users' files of any format into a dataset or a graph store."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import pyarrow as pa

from dxnv._messages import UserError
from dxnv.engine.progress import report
from dxnv.formats.columns.target_columns import TargetColumns
from dxnv.formats.discovery import File, files_of
from dxnv.formats.label_files import chunk_slices
from dxnv.formats.label_join import with_label_files
from dxnv.formats.read_options import ReadOptions, option
from dxnv.formats.tables.table_import import ReferenceSchema
from dxnv.io.file_formats import FORMATS, FileFormat, format_of
from dxnv.storage.graph_store import GRAPH_STORE_KIND
from dxnv.storage.staging import Destination
from dxnv.storage.stores import is_store
from dxnv.storage.writers import StoreWriter, writing

_MOST_SNIFFED_FILES = 5
"""Bounds the files that are opened to find their format, since there may be thousands."""


@dataclass(frozen=True)
class Files:
    """Files of one format, whose rows follow each other."""

    files: list[File]
    format: FileFormat
    reading: ReadOptions

    @classmethod
    def find(cls, locations: Sequence[str], reading: ReadOptions) -> Self:
        """Expand paths, folders and patterns into files, and find the format that they share."""
        for location in locations:
            if is_store(location):
                raise UserError(f"{location} is a zarr store already, and needs no import.")
        files = [file for location in locations for file in files_of(location)]
        # One file stands for all those with its suffix.
        by_suffix = {file.location.rpartition(".")[2]: file for file in files}
        sniffed = [files[0], *by_suffix.values()][:_MOST_SNIFFED_FILES]
        formats = {reading.format or format_of(file, reading): file for file in sniffed}
        if len(formats) > 1:
            listed = ", and ".join(f"{file.location} is {name}" for name, file in formats.items())
            raise UserError(
                f"The files are of several formats: {listed}. Name only some, or pass "
                f"{option('format')}."
            )
        (name,) = formats
        return cls(files, FORMATS[name], reading)

    @property
    def kind(self) -> str:
        """The kind of store that they become."""
        return GRAPH_STORE_KIND if self.format.graph_reader else "dataset"

    @property
    def n_bytes(self) -> int:
        """Their size, weighted by the cost of parsing so that it compares with bytes of rows."""
        return sum(file.size for file in self.files) * (self.format.worker_cost or 1)

    def write(
        self,
        output: Destination,
        reference: ReferenceSchema | None = None,
        attributes: dict[str, str] | None = None,
    ) -> None:
        """Import the files as the store `output`, which also gets these `attributes`.

        With a `reference`, the columns become the same features as in that earlier data.
        """
        reference = reference or ReferenceSchema()
        reading = self.reading.inheriting(reference.options)
        if reading.labels:
            # The target may be a column of the label files alone.
            reading = reading.optional("target")
        with writing(output) as store:
            store.attributes |= attributes or {}
            if self.format.graph_reader:
                self.format.graph_reader(self.files, reading).write(store)
            else:
                self._write_rows(store, reading, reference)
            if reading.labels:
                _add_labels(store, self.reading.inheriting(store.attributes.get("reading", {})))

    def _write_rows(
        self, store: StoreWriter, reading: ReadOptions, reference: ReferenceSchema
    ) -> None:
        """Write a dataset and report progress. The number of blocks is known only at the end."""
        assert self.format.write_rows is not None
        n_blocks = 0

        def count_block() -> None:
            nonlocal n_blocks
            n_blocks += 1
            report("Importing", n_blocks, 0)

        report("Importing", 0, 0)
        self.format.write_rows(store, self.files, reading, reference, count_block)
        report("Importing", n_blocks, n_blocks)


def _add_labels(store: StoreWriter, reading: ReadOptions) -> None:
    """Rewrite the store's `y`, with the labels from the label files among its own."""
    n_rows = store.reader("valid" if store.holds("valid") else "X").shape[0]
    ids = store.reader("id") if store.holds("id") else None
    own_labels = store.reader("y") if store.holds("y") else None
    y, names = with_label_files(own_labels, reading, n_rows, ids=ids)
    assert y is not None
    targets = TargetColumns(names, ReadOptions(), is_text=y.dtype.kind == "O")
    for span in chunk_slices(y):
        targets.add([pa.array(column) for column in y[span].reshape(-1, len(names)).T], str)
    store.discard("y")
    targets.write(store)
    store.attributes["reading"] = replace(reading, target=names).remembered()
    decisions = dict(store.attributes.get("columns", [])) | targets.describe()
    store.attributes["columns"] = list(decisions.items())
