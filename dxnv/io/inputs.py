"""DATA as a command or a pipeline names it: a store to read in place, or files to import first."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Self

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
    """`files` is None for a store. Label files are joined on opening, and are not imported."""

    location: str
    reading: ReadOptions
    files: Files | None

    @classmethod
    def of(cls, path: PathLike, reading: ReadOptions) -> Self:
        location = absolute(path)
        if is_store(location) or location.endswith(".zarr"):
            return cls(location, reading, None)
        own = replace(reading, labels=[]).optional("target") if reading.labels else reading
        return cls(location, reading, Files.find([location], own))

    @property
    def n_bytes(self) -> int:
        return self.files.n_bytes if self.files else self._quietly_opened().n_bytes

    def _quietly_opened(self) -> Source:
        with warnings.catch_warnings(action="ignore"):
            return Source.open(self.location, replace(self.reading, labels=[]).optional("target"))

    def with_labels(self) -> Self:
        """Refuses a table that will give no labels, before the time is spent to import it."""
        if self.files and self.files.format.is_table and not self.reading.labels:
            table = smiles_table(self.files.files[0], self.reading)
            if not self.reading.target:
                raise ValueError(
                    f"Name the column of labels in {self.location} with {option('target')}, or "
                    f"their file with {option('labels')}. It has {excerpt(', '.join(table.names))}."
                )
            for name in self.reading.target if table.has_header else ():
                find(name, table.names, table.location)
        return self

    def open(
        self, imported: str | None, reference: ReferenceSchema | None, *, classes: bool
    ) -> Source:
        """Files must have been written to `imported`."""
        if not self.files or not imported:
            return Source.open(
                self.location,
                self.reading.inheriting(reference.options if reference else {}),
                classes=classes,
            )
        reading = self.reading
        joining = ReadOptions(
            reading.target if reading.labels else [],
            labels=reading.labels,
            missing=reading.missing,
            inherited=reading.inherited,
        )
        return replace(Source.open(imported, joining), name=self.location)

    @contextmanager
    def opened(
        self, scratch: str, reference: ReferenceSchema | None = None, *, classes: bool = False
    ) -> Iterator[Source]:
        """Files are imported for the while, into a folder whose location starts with `scratch`."""
        if not self.files:
            yield self.open(None, reference, classes=classes)
            return
        with Scratch.at(scratch) as folder:
            output = Destination(
                child(folder.location, "data.zarr"), self.files.kind, overwrite=False
            )
            self.files.write(output, reference)
            yield self.open(output.location, reference, classes=classes)


def reference_at(path: PathLike) -> ReferenceSchema:
    """Of a dataset, a graph store or a model."""
    location = absolute(path)
    return (
        reference_of(load(location))
        if kind_of(location) == "model"
        else Source.open(location).reference
    )
