"""Expanding a path, folder or pattern into files, and detecting each one's container format."""

import re
import zipfile
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import cached_property, partial
from glob import has_magic

from dxnv.formats.description import Table
from dxnv.formats.read_options import ReadOptions
from dxnv.formats.tables.delimited import DelimitedTable
from dxnv.formats.tables.parquet import ParquetTable
from dxnv.formats.tables.workbooks import Sheet, WorkbookTable, is_workbook, read_sheets
from dxnv.formats.text import ZIP_MAGIC, open_bytes, reporting_damage, zip_members
from dxnv.formats.text_chunks import first_lines
from dxnv.formats.unread import refuse_unread_file, refuse_versioned_table
from dxnv.storage.listings import Listing, checked_afterwards, refuse_changes
from dxnv.storage.locations import exists, is_file, opened, size_of

TUDATASET_EDGES = "_A.txt"
"""How the name of a TUDataset's edge list ends."""

_START_BYTES = 2**12
"""Enough of a file to recognise its format by."""


@dataclass(frozen=True)
class File:
    """One input file, or the folder of a TUDataset, and the options for reading it.

    `folders` are those between it and the folder or pattern that the user named. They may be Hive
    partitions, such as `year=2024`. `listing` is the listing that found it.
    """

    location: str
    reading: ReadOptions
    folders: tuple[str, ...] = ()
    listing: Listing | None = field(default=None, repr=False, compare=False)

    @property
    def size(self) -> int:
        return size_of(self.location)

    @cached_property
    def head(self) -> tuple[bytes, list[str]]:
        """Its first bytes, and the names of its members if it is a zip archive."""
        with opened(self.location) as (fs, path), reporting_damage(self.location):
            if size := min(size_of(self.location), _START_BYTES):
                start = fs.cat_file(path, start=0, end=size)
            else:  # A web server need not tell the size.
                with fs.open(path, "rb") as file:
                    start = file.read(_START_BYTES)
            if not start.startswith(ZIP_MAGIC):
                return start, []
            with fs.open(path, "rb") as file:
                return start, zip_members(zipfile.ZipFile(file))

    @cached_property
    def container(self) -> str:
        """One of "tudataset", "parquet", "workbook", "numpy" and "text". Raises for any other."""
        if not is_file(self.location):
            return "tudataset"
        start, members = self.head
        if start.startswith(b"PAR1"):
            return "parquet"
        if is_workbook(start, members):
            return "workbook"
        if start.startswith(b"\x93NUMPY") or any(name.endswith(".npy") for name in members):
            return "numpy"
        if any(name.endswith(TUDATASET_EDGES) for name in members):
            return "tudataset"
        if self.reading.format != "csv":
            with open_bytes(self.location) as file:
                refuse_unread_file(self.location, file.read(_START_BYTES))
        return "text"

    @cached_property
    def lines(self) -> list[str]:
        """Its first lines, or none if it is not text."""
        return first_lines(self.location, self.reading) if self.container == "text" else []

    @cached_property
    def _sheets(self) -> list[Sheet]:
        return read_sheets(self.location)

    def table(self, expected: Sequence[str] = ()) -> Table:
        """Open it as a table. Column names that are `expected` help to recognise a header."""
        reading = self.reading
        if reading.format == "parquet" or (self.container == "parquet" and reading.format != "csv"):
            return ParquetTable(self.location, self.folders, expected)
        named = [*reading.target, reading.id, reading.smiles, *reading.drop, *expected]
        names = [name for name in named if name]
        if reading.format == "excel" or (self.container == "workbook" and reading.format != "csv"):
            return WorkbookTable(self.location, self._sheets, reading, names)
        return DelimitedTable(self.location, reading, names)


def _natural_sort_key(name: str) -> list[str | int]:
    """A sort key that puts part.2 before part.10."""
    return [int(part) if at % 2 else part for at, part in enumerate(re.split(r"(\d+)", name))]


def files_of(location: str, reading: ReadOptions) -> list[File]:
    """The file at `location`, the files in that folder, or those that match that pattern.

    The folder of a TUDataset counts as one file.
    """
    listing = Listing.of(location)
    paths = [entry.path for entry in listing.entries if entry.parts]
    if listing.root == location and any(path.endswith(TUDATASET_EDGES) for path in paths):
        return [File(location, reading, listing=listing)]
    if paths:
        refuse_versioned_table(listing.root, ["/" + "/".join(one.parts) for one in listing.entries])
    entries = sorted(set(listing.visible()), key=lambda one: _natural_sort_key("/".join(one.parts)))
    if not entries:
        if not has_magic(location) and not exists(location):
            raise FileNotFoundError(f"{location} does not exist.")
        raise FileNotFoundError(f"There are no files in, or like, {location}.")
    return [File(listing.location_of(one), reading, one.parts[:-1], listing) for one in entries]


def unchanged(files: Iterable[File]) -> AbstractContextManager[None]:
    """A context for reading `files`, which fails if any has changed since it was found."""
    listings = {file.listing.location: file.listing for file in files if file.listing}
    return checked_afterwards(partial(refuse_changes, listings.values()))
