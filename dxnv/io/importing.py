"""Users' files of any format, on their way into a dataset or a graph store."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import count
from typing import Self

import pyarrow as pa

from dxnv.engine.progress import report
from dxnv.formats.columns.target_columns import TargetColumns
from dxnv.formats.discovery import File, files_of
from dxnv.formats.label_files import chunks_of
from dxnv.formats.label_join import with_label_files
from dxnv.formats.read_options import ReadOptions, option
from dxnv.formats.tables.table_import import ReferenceSchema
from dxnv.io.file_formats import FORMATS, FileFormat, format_of
from dxnv.storage.graph_store import KIND
from dxnv.storage.staging import Destination
from dxnv.storage.stores import is_store
from dxnv.storage.writers import StoreWriter, writing

_SNIFFED_FILES = 5


@dataclass(frozen=True)
class Files:
    """Files of one format, whose rows follow each other."""

    files: list[File]
    format: FileFormat
    reading: ReadOptions

    @classmethod
    def find(cls, locations: Sequence[str], reading: ReadOptions) -> Self:
        for location in filter(is_store, locations):
            raise ValueError(f"{location} is a zarr store already, and needs no import.")
        files = [file for location in locations for file in files_of(location)]
        # Looking into each of thousands of parts would take long, so odd suffixes stand for them.
        odd = {file.location.rpartition(".")[2]: file for file in files}.values()
        formats = {
            reading.format or format_of(file, reading): file
            for file in [files[0], *odd][:_SNIFFED_FILES]
        }
        if len(formats) > 1:
            listed = ", and ".join(f"{file.location} is {name}" for name, file in formats.items())
            raise ValueError(
                f"The files are of several formats: {listed}. Name only some, or pass "
                f"{option('format')}."
            )
        return cls(files, FORMATS[next(iter(formats))], reading)

    @property
    def kind(self) -> str:
        return KIND if self.format.graph_reader else "dataset"

    @property
    def n_bytes(self) -> int:
        """The work that they will bring, as the bytes of rows that it equals."""
        return sum(file.size for file in self.files) * (self.format.worker_cost or 1)

    def write(
        self,
        output: Destination,
        reference: ReferenceSchema | None = None,
        attributes: dict[str, str] | None = None,
    ) -> None:
        reference = reference or ReferenceSchema()
        reading = self.reading.inheriting(reference.options)
        reading = reading.optional("target") if reading.labels else reading
        with writing(output) as store:
            store.attributes |= attributes or {}
            if self.format.graph_reader:
                self.format.graph_reader(self.files, reading).write(store)
            else:
                assert self.format.write_rows is not None
                blocks = count(1)
                report("Importing", 0, 0)
                self.format.write_rows(
                    store,
                    self.files,
                    reading,
                    reference,
                    lambda: report("Importing", next(blocks), 0),
                )
                report("Importing", n_blocks := next(blocks) - 1, n_blocks)
            if reading.labels:
                _add_labels(store, self.reading.inheriting(store.attributes.get("reading", {})))


def _add_labels(store: StoreWriter, reading: ReadOptions) -> None:
    """Rewrites `y`, with the labels from other files among its own."""
    n_rows = store.reader("valid" if store.holds("valid") else "X").shape[0]
    ids, own = (store.reader(name) if store.holds(name) else None for name in ("id", "y"))
    y, names = with_label_files(own, reading, n_rows, ids=ids)
    assert y is not None
    targets = TargetColumns(names, ReadOptions(), is_text=y.dtype.kind == "O")
    for span in chunks_of(y):
        targets.add([pa.array(one) for one in y[span].reshape(-1, len(names)).T], str)
    store.discard("y")
    targets.write(store)
    store.attributes["reading"] = replace(reading, target=names).remembered()
    store.attributes["columns"] = list(
        (dict(store.attributes.get("columns", [])) | targets.describe()).items()
    )
