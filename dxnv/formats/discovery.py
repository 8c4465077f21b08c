"""From what the user named to the files that it stands for, and their format."""

import re
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from glob import has_magic

from dxnv.formats.matrices.libsvm import is_libsvm
from dxnv.formats.read_options import ReadOptions
from dxnv.formats.tables.delimited import Delimited
from dxnv.formats.tables.dialects import first_lines
from dxnv.formats.tables.parquet import Parquet
from dxnv.formats.tables.table import Table
from dxnv.formats.text import members
from dxnv.storage.locations import exists, is_file, is_url, opened, size_of

EDGES = "_A.txt"
"""How the name of a TUDataset's edge list ends."""


@dataclass(frozen=True)
class File:
    """`folders` lead to it from the folder or pattern that was named."""

    location: str
    folders: tuple[str, ...] = ()

    @property
    def size(self) -> int:
        return size_of(self.location)

    def _start(self) -> bytes:
        with opened(self.location) as (fs, path):
            return bytes(fs.cat_file(path, start=0, end=min(8, self.size))) if self.size else b""

    @cached_property
    def container(self) -> str:
        """One of "tudataset", "parquet", "numpy", "libsvm" and "csv", by content alone."""
        if not is_file(self.location):
            return "tudataset"
        start = self._start()
        if start.startswith((b"PAR1", b"\x93NUMPY")):
            return "parquet" if start.startswith(b"PAR1") else "numpy"
        if start.startswith(b"PK\x03\x04"):
            with opened(self.location) as (fs, path), fs.open(path, "rb") as file:
                try:
                    names = members(zipfile.ZipFile(file))
                except zipfile.BadZipFile as error:
                    raise OSError(f"{self.location} is not a whole zip file: {error}.") from error
            for suffix, found in (".npy", "numpy"), (EDGES, "tudataset"):
                if any(name.endswith(suffix) for name in names):
                    return found
        return "libsvm" if is_libsvm(first_lines(self.location)) else "csv"

    def table(self, reading: ReadOptions, expected: Sequence[str] = ()) -> Table:
        if reading.format == "parquet" or self._start().startswith(b"PAR1"):
            return Parquet(self.location, self.folders)
        named = [*reading.target, reading.id, reading.smiles, *reading.drop, *expected]
        return Delimited(self.location, reading, [name for name in named if name])


def _naturally(name: str) -> list[str | int]:
    """Puts part.2 before part.10."""
    return [int(part) if at % 2 else part for at, part in enumerate(re.split(r"(\d+)", name))]


def files_of(location: str) -> list[File]:
    """A file itself, the files in a folder, or those that match a pattern. A TUDataset is one."""
    if is_file(location):
        return [File(location)]
    with opened(location) as (fs, path):
        if exists(location):
            root, names = path, fs.find(path)
            if any(name.endswith(EDGES) for name in names):
                return [File(location)]
        elif has_magic(path):
            root = re.split(r"[*?[]", path)[0].rpartition("/")[0]
            names = [name for match in fs.glob(path) for name in fs.find(match)]
        else:
            raise FileNotFoundError(f"{location} does not exist.")
        found = []
        for name in sorted(set(names), key=_naturally):
            parts = name.removeprefix(root).strip("/").split("/")
            # Writers leave such files as _SUCCESS and .crc beside the data.
            if not any(part.startswith((".", "_")) and "=" not in part for part in parts):
                found.append(
                    File(fs.unstrip_protocol(name) if is_url(location) else name, tuple(parts[:-1]))
                )
    if not found:
        raise FileNotFoundError(f"There are no files in, or like, {location}.")
    return found
