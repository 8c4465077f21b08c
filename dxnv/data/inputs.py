"""`Input`: data that the user has named, and the checks that precede a slow import."""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

from dxnv._messages import UserError, listed_columns, silenced
from dxnv.data.dataset import Dataset
from dxnv.data.importing import Files
from dxnv.data.in_place import files_at, open_in_place
from dxnv.data.label_join import label_options, with_label_files
from dxnv.data.objects import Held, HeldFile, path_or_held
from dxnv.data.scanning import open_row_groups
from dxnv.engine.empty_rows import has_data
from dxnv.formats.cubes.xarrays import HeldCube, is_stacked
from dxnv.formats.description import Description, ReferenceSchema, SeekableTable
from dxnv.formats.geo_files import rasters_among
from dxnv.formats.read_options import DIALECT_OPTIONS, NONE, ReadOptions, option
from dxnv.storage.locations import PathLike, absolute, child
from dxnv.storage.scratch import Scratch
from dxnv.storage.staging import Destination

Connect = Callable[[int], AbstractContextManager[Any]]
"""Takes the data's size in bytes, and returns a context that activates a suitable cluster."""


@dataclass(frozen=True, eq=False)
class Input:
    """Data before it is opened: a store or rasters, or `files`, most of which need an import.

    Attributes
    ----------
    source
        A path, pattern or URL, or a list of those to import; or any object that `read` takes.
    options
        The reading options as the user gave them.
    reference
        The columns to match. Without one, an `unlabelled` set must match the data.
    has_classes
        Whether numeric labels that share a grid's cell give it their mode, and not their mean.
    connect
        Gives the cluster to open it and compute on.
    scratch
        How the names of its temporary folders start. None is this machine's temporary folder.
    """

    source: Any
    options: ReadOptions
    reference: ReferenceSchema | None = None
    unlabelled: Any = None
    has_classes: bool = False
    connect: Connect = nullcontext
    scratch: str | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "source", path_or_held(self.source))
        if self.unlabelled is not None:
            object.__setattr__(self, "unlabelled", path_or_held(self.unlabelled, "unlabelled"))

    @cached_property
    def _locations(self) -> list[str]:
        if isinstance(self.source, Held | HeldCube):
            return []
        return [*map(absolute, self.source if isinstance(self.source, list) else [self.source])]

    @property
    def location(self) -> str:
        """What messages call it."""
        return self._locations[0] if self._locations else self.source.location

    @property
    def paths(self) -> list[str]:
        """Everything that it reads, which no output may replace."""
        return [
            *self._locations,
            *(self._second.paths if self._second else ()),
            *self.label_paths,
        ]

    @property
    def label_paths(self) -> list[str]:
        return [one for one in self.options.labels if one not in self.options.held_labels]

    @cached_property
    def reading(self) -> ReadOptions:
        """`options`, with those that the `reference` remembers."""
        return self.options.inheriting(self.reference.options if self.reference else {})

    @cached_property
    def files(self) -> Files | None:
        reference = self.reference or ReferenceSchema()
        if isinstance(self.source, HeldCube):
            return None
        if isinstance(self.source, Held):
            file = HeldFile(self.location, self.reading, held=self.source, reference=reference)
            return Files.of([file], self.reading, reference)
        if isinstance(self.source, list):
            return Files.find(self._locations, self.reading, reference)
        found = files_at(self.location, self.reading)
        is_imported = found and not rasters_among(found)
        return Files.of(found, self.reading, reference) if is_imported else None

    @property
    def is_read_in_order(self) -> bool:
        """Whether it is a table of columns that cannot be read in place, such as a CSV file."""
        first = self.files.first if self.files else None
        return bool(
            first and not (first.has_block or isinstance(first, SeekableTable) or self._has_cells)
        )

    @property
    def _has_cells(self) -> bool:
        return isinstance(self.source, Held) and is_stacked(self.source.value)

    @cached_property
    def _second(self) -> "Input | None":
        if self.unlabelled is None:
            return None
        return Input(self.unlabelled, self.options.for_other_data(), self.reference)

    @cached_property
    def _preview(self) -> Dataset:
        # The store is opened again for the work itself, and gives its warnings then.
        with silenced():
            return self.open(None)

    @property
    def description(self) -> Description:
        """The description of the store, or of the first file, without importing anything."""
        described = self.files.first if self.files else self._preview.stored
        assert described
        return described

    @property
    def n_bytes(self) -> int:
        """The size of both sets, with the cost of parsing them, from which a cluster is chosen."""
        files = self.files
        own = files.n_bytes + files.parsing_cost if files else self._preview.n_bytes
        return own + (self._second.n_bytes if self._second else 0)

    @cached_property
    def label_options(self) -> ReadOptions:
        """The options for the label files. Any option that applies to nothing is refused."""
        sources = [one.description for one in (self, self._second) if one]
        has_model = self.reference is not None
        has_files = bool(self.files and self._locations)
        return checked_options(self.reading, sources, has_files=has_files, has_model=has_model)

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
            return open_in_place(
                self.location if self._locations else self.source, self.reading, self.reference
            )
        # The import has applied every option.
        kept = self.files.encoder().roles.kept_names if self.reading.keep else []
        reading = ReadOptions(
            groups=self.reading.groups, keep=kept, is_labelled=self.reading.is_labelled
        ).allowing_absent("groups")
        data = replace(open_in_place(imported, reading), name=self.location)
        return replace(data, valid=has_data(data.X)) if self._has_cells else data

    def check_options(self) -> None:
        """Refuse an option that applies to none of its files."""
        _ = self.label_options

    @contextmanager
    def opened(self) -> Iterator[Dataset]:
        """`read` it on a suitable cluster, for the length of a job."""
        self.check_options()
        with self.connect(self.n_bytes), ExitStack() as stack:
            yield self.read(stack)

    def read(self, stack: ExitStack) -> Dataset:
        """Both sets, with the label files joined. Temporary folders last as long as the `stack`."""
        self.check_options()
        sets = [self._opened(stack)]
        if self._second:
            like = self.reference or sets[0].reference
            sets.append(replace(self._second, reference=like, scratch=self.scratch)._opened(stack))
        data, *others = with_label_files(sets, self.label_options, classes=self.has_classes)
        return replace(data, unlabelled=others[0] if others else None)

    def _opened(self, stack: ExitStack) -> Dataset:
        """Open this set alone. Its import, or a cube's copies, last as long as the `stack`."""
        if self.files and (in_place := open_row_groups(self.files, self.location)):
            return in_place
        if self.files:
            scratch = self.scratch or f"{absolute(tempfile.gettempdir())}/dxnv-"
            location = child(stack.enter_context(Scratch.at(scratch)).location, "data.zarr")
            self.files.write(Destination(location, self.files.kind, overwrite=False))
            return self.open(location)
        data = self.open(None)
        if data.gridded and self.scratch:
            stack.enter_context(data.gridded.copies.at(self.scratch))
        return data

    def save(self, path: PathLike, *, overwrite: bool, others: Sequence[str] = ()) -> str:
        """Import it, and return the store's location. That may not replace it, nor the `others`."""
        if self._second:
            raise UserError("A store holds one set. Read the unlabelled rows alone, and save them.")
        if isinstance(self.source, HeldCube):
            raise UserError("A grid is read in place. Save it with xarray's `to_zarr`.")
        files = self.files or Files.find(self._locations, self.reading)  # This refuses a store.
        labels = checked_options(self.reading, [files.first], has_files=True)
        inputs = [*self.paths, *others]
        output = Destination.claim(path, files.kind, overwrite=overwrite, inputs=inputs)
        # Most formats are parsed in this process, and give a cluster nothing to do.
        with self.connect(files.parsing_cost):
            files.write(output, labels=labels)
        return output.location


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
    if sources[0].has_graphs and reading.time != NONE:
        usable.discard("time")  # A date would have to be a feature.
    if reading.labels and reading.is_labelled:
        usable |= label_options(for_labels, sources[0])
    if not has_model and len(sources) == 1:
        usable.discard("by_position")  # There is nothing to match.
    for name in reading.given():
        if name not in usable:
            use = "" if reading.is_labelled else ", which is only predicted"
            raise UserError(f"{option(name)} does not apply to {sources[0].location}{use}.")
    return for_labels
