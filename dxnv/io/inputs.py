"""DATA as a command or a pipeline names it: a store to read in place, or files to import first."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Self

from dxnv._messages import UserError
from dxnv.formats.graphs.smiles_tables import smiles_table
from dxnv.formats.read_options import ReadOptions, option
from dxnv.formats.tables.table import find
from dxnv.formats.tables.table_import import ReferenceSchema
from dxnv.formats.text import excerpt
from dxnv.io.datasets import Source
from dxnv.io.importing import Files
from dxnv.io.models import load, reference_of
from dxnv.storage.locations import PathLike, absolute, child
from dxnv.storage.scratch import Scratch
from dxnv.storage.staging import Destination
from dxnv.storage.stores import is_store, kind_of


@dataclass(frozen=True)
class Input:
    """Data that the user has named, before it is opened: a store, or files to import.

    `files` is None for a store. Label files are joined on opening, and are not imported.
    """

    location: str
    reading: ReadOptions
    files: Files | None

    @classmethod
    def of(cls, path: PathLike, reading: ReadOptions) -> Self:
        """Find out whether `path` names a store or files. Nothing is imported yet."""
        location = absolute(path)
        if is_store(location) or location.endswith(".zarr"):
            return cls(location, reading, files=None)
        for_import = _without_label_files(reading) if reading.labels else reading
        return cls(location, reading, files=Files.find([location], for_import))

    @property
    def n_bytes(self) -> int:
        """The data's size, from which a cluster is chosen."""
        if self.files:
            return self.files.n_bytes
        # The store is opened again for the work itself, and gives its warnings then.
        with warnings.catch_warnings(action="ignore"):
            return Source.open(self.location, _without_label_files(self.reading)).n_bytes

    def with_labels(self) -> Self:
        """This input. A table that will give no labels is refused before its slow import."""
        if self.files and self.files.format.is_table and not self.reading.labels:
            table = smiles_table(self.files.files[0], self.reading)
            if not self.reading.target:
                raise UserError(
                    f"Name the column of labels in {self.location} with {option('target')}, or "
                    f"their file with {option('labels')}. It has {excerpt(', '.join(table.names))}."
                )
            if table.has_header:
                for name in self.reading.target:
                    find(name, table.names, table.location)  # Raises if there is no such column.
        return self

    def open(
        self, imported: str | None, reference: ReferenceSchema | None, *, classes: bool
    ) -> Source:
        """Open the store itself, or for files the store `imported` that they were written to.

        A store inherits the options of `reference`. `classes` is as for `Source.open`.
        """
        if not self.files or not imported:
            reading = self.reading.inheriting(reference.options if reference else {})
            return Source.open(self.location, reading, classes=classes)
        # The import has applied every option but those that join the label files.
        for_join = ReadOptions(
            target=self.reading.target if self.reading.labels else [],
            labels=self.reading.labels,
            missing=self.reading.missing,
            inherited=self.reading.inherited,
        )
        return replace(Source.open(imported, for_join), name=self.location)

    @contextmanager
    def opened(
        self, scratch: str, reference: ReferenceSchema | None = None, *, classes: bool = False
    ) -> Iterator[Source]:
        """Open the data for the length of a `with` block.

        Files are imported to a temporary store, in a folder whose location starts with `scratch`.
        """
        if not self.files:
            yield self.open(None, reference, classes=classes)
            return
        with Scratch.at(scratch) as folder:
            location = child(folder.location, "data.zarr")
            output = Destination(location, self.files.kind, overwrite=False)
            self.files.write(output, reference)
            yield self.open(output.location, reference, classes=classes)


def _without_label_files(reading: ReadOptions) -> ReadOptions:
    """Options for the data alone, whose target may then be absent."""
    return replace(reading, labels=[]).optional("target")


def reference_at(path: PathLike) -> ReferenceSchema:
    """How files must be read to match the dataset, graph store or model at `path`."""
    location = absolute(path)
    if kind_of(location) == "model":
        return reference_of(load(location))
    return Source.open(location).reference
