"""Expanding a path, folder or pattern into files, and detecting each one's container format."""

import os
import re
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from glob import has_magic

from dxnv.formats.description import Table
from dxnv.formats.read_options import ReadOptions
from dxnv.formats.tables.delimited import DelimitedTable
from dxnv.formats.tables.parquet import ParquetTable
from dxnv.formats.text import ZIP_MAGIC, open_bytes, reporting_damage, zip_members
from dxnv.formats.text_chunks import first_lines
from dxnv.formats.unread import refuse_unread_file, refuse_versioned_table
from dxnv.storage.locations import exists, is_file, is_url, opened, size_of

TUDATASET_EDGES = "_A.txt"
"""How the name of a TUDataset's edge list ends."""

_START_BYTES = 2**12
"""Enough of a file to recognise its format by."""


@dataclass(frozen=True)
class File:
    """One input file, or the folder of a TUDataset, and the options for reading it.

    `folders` lead to it from the folder or pattern that the user named. They may be Hive
    partitions, such as `year=2024`.
    """

    location: str
    reading: ReadOptions
    folders: tuple[str, ...] = ()

    @cached_property
    def container(self) -> str:
        """One of "tudataset", "parquet", "numpy" and "text". Any other is refused by its name."""
        if not is_file(self.location):
            return "tudataset"
        with opened(self.location) as (fs, path), reporting_damage(self.location):
            size = min(size_of(self.location), _START_BYTES)
            start = fs.cat_file(path, start=0, end=size) if size else b""
            members = []
            if start.startswith(ZIP_MAGIC):
                with fs.open(path, "rb") as file:
                    members = zip_members(zipfile.ZipFile(file))
        if start.startswith(b"PAR1"):
            return "parquet"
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

    def table(self, expected: Sequence[str] = ()) -> Table:
        """Open it as a table. Column names that are `expected` help to recognise a header."""
        reading = self.reading
        if reading.format == "parquet" or (self.container == "parquet" and reading.format != "csv"):
            return ParquetTable(self.location, self.folders, expected)
        named = [*reading.target, reading.id, reading.smiles, *reading.drop, *expected]
        return DelimitedTable(self.location, reading, [name for name in named if name])


def _natural_sort_key(name: str) -> list[str | int]:
    """A sort key that puts part.2 before part.10."""
    return [int(part) if at % 2 else part for at, part in enumerate(re.split(r"(\d+)", name))]


def _is_hidden(name: str) -> bool:
    """Whether a file or folder is one that writers leave beside the data, such as _SUCCESS."""
    return name.startswith((".", "_")) and "=" not in name


def files_of(location: str, reading: ReadOptions) -> list[File]:
    """The file at `location`, the files in that folder, or those that match that pattern.

    The folder of a TUDataset counts as one file.
    """
    if is_file(location):
        return [File(location, reading)]
    with opened(location) as (fs, path):

        def find(top: str) -> list[str]:
            if is_url(location) or os.path.isfile(top):
                return list(fs.find(top))
            walk = os.walk(top, followlinks=True)  # fsspec takes a linked folder for a file.
            return [f"{folder}/{name}" for folder, _, names in walk for name in names]

        if exists(location):
            root = path
            names = find(path)
            if any(name.endswith(TUDATASET_EDGES) for name in names):
                return [File(location, reading)]
        elif has_magic(path):
            root = re.split(r"[*?[]", path)[0].rpartition("/")[0]
            names = [name for match in fs.glob(path) for name in find(match)]
        else:
            raise FileNotFoundError(f"{location} does not exist.")
        locate = fs.unstrip_protocol if is_url(location) else str
        refuse_versioned_table(locate(root), names)
        files = []
        for name in sorted(set(names), key=_natural_sort_key):
            parts = name.removeprefix(root).strip("/").split("/")
            if not any(map(_is_hidden, parts)):
                files.append(File(locate(name), reading, folders=tuple(parts[:-1])))
    if not files:
        raise FileNotFoundError(f"There are no files in, or like, {location}.")
    return files
