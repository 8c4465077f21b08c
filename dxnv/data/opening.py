"""DATA as a command or a pipeline names it: a store to read in place, or files to import first."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

from dxnv._messages import UserError, listed_columns, silenced
from dxnv.data.dataset import Dataset, files_at
from dxnv.data.importing import Files
from dxnv.data.label_join import label_options, with_label_files
from dxnv.formats.description import Description, ReferenceSchema
from dxnv.formats.geo_files import rasters_among
from dxnv.formats.read_options import DIALECT_OPTIONS, ReadOptions, option
from dxnv.storage.locations import PathLike, absolute, child
from dxnv.storage.scratch import Scratch
from dxnv.storage.staging import Destination


@dataclass(frozen=True)
class Input:
    """Data that the user has named, before it is opened: a store, rasters, or `files` to import."""

    location: str
    reading: ReadOptions
    reference: ReferenceSchema
    files: Files | None

    @classmethod
    def of(
        cls, path: PathLike, reading: ReadOptions, reference: ReferenceSchema | None = None
    ) -> Self:
        """Find out whether `path` names a store or files, to be read like the `reference`."""
        location = absolute(path)
        reference = reference or ReferenceSchema()
        reading = reading.inheriting(reference.options)
        found = files_at(location, reading)
        files = Files.of(found, reading, reference) if found and not rasters_among(found) else None
        return cls(location, reading, reference, files)

    @cached_property
    def _preview(self) -> Dataset:
        # The store is opened again for the work itself, and gives its warnings then.
        with silenced():
            return self.open(None)

    @property
    def description(self) -> Description:
        """The description of the store, or of the first file, without importing anything."""
        return self.files.first if self.files else self._preview.stored

    @property
    def n_bytes(self) -> int:
        """The data's size, from which a cluster is chosen."""
        return self.files.n_bytes if self.files else self._preview.n_bytes

    def with_labels(self) -> Self:
        """Return this input, or refuse files that have no labels before their slow import."""
        if self.files and not self.reading.labels and not self.files.encoder().roles.targets:
            first = self.files.first
            lacking = f", and not {self.reading.target[0]!r}" if self.reading.target else ""
            raise UserError(
                f"Name the column of labels in {self.location} with {option('target')}, or their "
                f"file with {option('labels')}. It has "
                f"{listed_columns([*first.beside, *first.names])}{lacking}."
            )
        return self

    def open(self, imported: str | None) -> Dataset:
        """Open the store itself, or for files the store `imported` that they were written to."""
        if not self.files or not imported:
            return Dataset.open(self.location, self.reading, self.reference)
        # The import has applied every option.
        kept = self.files.encoder().roles.kept_names if self.reading.keep else []
        reading = ReadOptions(
            groups=self.reading.groups, keep=kept, is_labelled=self.reading.is_labelled
        )
        return replace(Dataset.open(imported, reading), name=self.location)

    @contextmanager
    def opened(self, scratch: str) -> Iterator[Dataset]:
        """Open it. Imports and a cube's copies go to a folder whose name starts with `scratch`."""
        if not self.files:
            source = self.open(None)
            with source.gridded.copies.at(scratch) if source.gridded else nullcontext():
                yield source
            return
        with Scratch.at(scratch) as folder:
            location = child(folder.location, "data.zarr")
            self.files.write(Destination(location, self.files.kind, overwrite=False))
            yield self.open(location)


def checked_options(
    reading: ReadOptions,
    sources: Sequence[Description],
    *,
    has_files: bool,
    has_model: bool = False,
) -> ReadOptions:
    """Refuse an option that applies to none of a job's `sources`, nor to its label files.

    Returns the options for the label files. These detect their own dialect, such as the delimiter.
    A dialect option reaches them only if it applies to none of the `sources`.
    """
    usable = {name for source in sources for name in source.options}
    unset: Any = dict.fromkeys(["format", *usable.intersection(DIALECT_OPTIONS)])
    for_labels = replace(reading, **unset).allowing_absent(*usable.intersection(["encoding"]))
    if has_files:
        usable.add("format")
    if reading.labels and reading.is_labelled:
        usable |= label_options(for_labels, sources[0])
    if not has_model and len(sources) == 1:
        usable.discard("by_position")  # There is nothing to match.
    for name in reading.given():
        if name not in usable:
            use = "" if reading.is_labelled else ", which is only predicted"
            raise UserError(f"{option(name)} does not apply to {sources[0].location}{use}.")
    return for_labels


class Inputs:
    """What a command reads: its DATA, any `unlabelled` rows, and the label files for both.

    Both sets must match the `reference`. Without one, the unlabelled set must match the data.
    """

    def __init__(
        self,
        path: PathLike,
        reading: ReadOptions,
        reference: ReferenceSchema | None = None,
        unlabelled: PathLike | None = None,
    ) -> None:
        self.data = Input.of(path, reading, reference)
        self._reference = reference
        self._unlabelled = unlabelled
        self._other_reading = reading.for_other_data()
        inputs = [self.data]
        if unlabelled:
            inputs.append(Input.of(unlabelled, self._other_reading, reference))
        sources = [one.description for one in inputs]
        self._labels = checked_options(
            self.data.reading,
            sources,
            has_files=bool(self.data.files),
            has_model=reference is not None,
        )
        self.n_bytes = sum(one.n_bytes for one in inputs)

    @contextmanager
    def opened(
        self, scratch: str, *, classes: bool = False
    ) -> Iterator[tuple[Dataset, Dataset | None]]:
        """The data, and the unlabelled set or None. `classes` is as for `with_label_files`."""
        with ExitStack() as stack:
            sources = [stack.enter_context(self.data.opened(scratch))]
            if self._unlabelled:
                reference = self._reference or sources[0].reference
                other = Input.of(self._unlabelled, self._other_reading, reference)
                sources.append(stack.enter_context(other.opened(scratch)))
            data, *others = with_label_files(sources, self._labels, classes=classes)
            yield data, others[0] if others else None
