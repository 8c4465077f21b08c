"""Expanding a path, folder or pattern into files, and detecting each one's container format."""

import re
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from glob import has_magic

from dxnv.formats.matrices.libsvm import is_libsvm
from dxnv.formats.read_options import ReadOptions
from dxnv.formats.tables.delimited import DelimitedTable
from dxnv.formats.tables.dialects import first_lines
from dxnv.formats.tables.parquet import ParquetTable
from dxnv.formats.tables.table import Table
from dxnv.formats.text import ZIP_MAGIC, zip_members
from dxnv.storage.locations import exists, is_file, is_url, opened, size_of

TUDATASET_EDGES = "_A.txt"
"""How the name of a TUDataset's edge list ends."""

_PARQUET_MAGIC = b"PAR1"
_NUMPY_MAGIC = b"\x93NUMPY"


@dataclass(frozen=True)
class File:
    """One input file, or the folder of a TUDataset.

    `folders` lead to it from the folder or pattern that the user named. They may be Hive
    partitions, such as `year=2024`.
    """

    location: str
    folders: tuple[str, ...] = ()

    @property
    def size(self) -> int:
        return size_of(self.location)

    def _first_bytes(self) -> bytes:
        with opened(self.location) as (fs, path):
            return bytes(fs.cat_file(path, start=0, end=min(8, self.size))) if self.size else b""

    def _zip_members(self) -> list[str]:
        with opened(self.location) as (fs, path), fs.open(path, "rb") as file:
            try:
                return zip_members(zipfile.ZipFile(file))
            except zipfile.BadZipFile as error:
                raise OSError(f"{self.location} is not a whole zip file: {error}.") from error

    @cached_property
    def container(self) -> str:
        """One of "tudataset", "parquet", "numpy", "libsvm" and "csv", by content alone."""
        if not is_file(self.location):
            return "tudataset"
        start = self._first_bytes()
        if start.startswith(_PARQUET_MAGIC):
            return "parquet"
        if start.startswith(_NUMPY_MAGIC):
            return "numpy"
        if start.startswith(ZIP_MAGIC):
            names = self._zip_members()
            if any(name.endswith(".npy") for name in names):
                return "numpy"
            if any(name.endswith(TUDATASET_EDGES) for name in names):
                return "tudataset"
        return "libsvm" if is_libsvm(first_lines(self.location)) else "csv"

    def table(self, reading: ReadOptions, expected: Sequence[str] = ()) -> Table:
        """Open it as a table. Column names that are `expected` help to recognise a header."""
        if reading.format == "parquet" or self._first_bytes().startswith(_PARQUET_MAGIC):
            return ParquetTable(self.location, self.folders)
        named = [*reading.target, reading.id, reading.smiles, *reading.drop, *expected]
        return DelimitedTable(self.location, reading, [name for name in named if name])


def _natural_sort_key(name: str) -> list[str | int]:
    """A sort key that puts part.2 before part.10."""
    return [int(part) if at % 2 else part for at, part in enumerate(re.split(r"(\d+)", name))]


def _is_hidden(name: str) -> bool:
    """Whether a file or folder is one that writers leave beside the data, such as _SUCCESS."""
    return name.startswith((".", "_")) and "=" not in name


def files_of(location: str) -> list[File]:
    """The file at `location`, the files in that folder, or those that match that pattern.

    The folder of a TUDataset counts as one file.
    """
    if is_file(location):
        return [File(location)]
    with opened(location) as (fs, path):
        if exists(location):
            root = path
            names = fs.find(path)
            if any(name.endswith(TUDATASET_EDGES) for name in names):
                return [File(location)]
        elif has_magic(path):
            root = re.split(r"[*?[]", path)[0].rpartition("/")[0]
            names = [name for match in fs.glob(path) for name in fs.find(match)]
        else:
            raise FileNotFoundError(f"{location} does not exist.")
        files = []
        for name in sorted(set(names), key=_natural_sort_key):
            parts = name.removeprefix(root).strip("/").split("/")
            if not any(map(_is_hidden, parts)):
                full_name = fs.unstrip_protocol(name) if is_url(location) else name
                files.append(File(full_name, folders=tuple(parts[:-1])))
    if not files:
        raise FileNotFoundError(f"There are no files in, or like, {location}.")
    return files
