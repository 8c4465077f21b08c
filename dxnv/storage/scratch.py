"""Temporary files through which workers exchange records, as in a shuffle.

A file starts with a table of each group's offset, size and checksum, so that one group can be read
alone. The groups' records follow.
"""

import secrets
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Self

import numpy as np

from dxnv.numerics.matrices import Array
from dxnv.storage.locations import child, exists, opened, remove
from dxnv.storage.permissions import make_private_folder
from dxnv.storage.small_files import write_atomically

_MARKER_FILE = "scratch"
"""An empty file in the folder. A worker that cannot see it does not share this storage."""
_ENTRY_BYTES = 3 * 8
"""One group's entry in the table: three little-endian int64."""


@dataclass(frozen=True)
class Scratch:
    """A temporary folder that all workers can see, and no other user."""

    location: str

    @classmethod
    @contextmanager
    def at(cls, prefix: str) -> Iterator[Self]:
        """Make a new folder, whose location starts with `prefix`, and remove it afterwards."""
        scratch = cls(prefix + secrets.token_hex(4))
        make_private_folder(scratch.location)
        try:
            write_atomically(child(scratch.location, _MARKER_FILE), b"")
            yield scratch
        finally:
            with suppress(OSError):
                remove(scratch.location)

    def write(self, name: str, records: Array, counts: Array) -> None:
        """Write the file `name`. This is safe to repeat, even while others read it.

        `records` is (n_records,), sorted by group. `counts`, (n_groups,), has the groups' sizes.
        """
        if not exists(child(self.location, _MARKER_FILE)):
            raise OSError(
                f"A worker cannot see {self.location}. Use a store that all workers share."
            )
        body = records.view(np.uint8).data
        table_bytes = _ENTRY_BYTES * len(counts)
        bounds = np.cumsum([0, *counts]) * records.itemsize
        table = [
            (table_bytes + start, stop - start, zlib.crc32(body[start:stop]))
            for start, stop in pairwise(bounds)
        ]
        write_atomically(child(self.location, name), np.array(table, "<i8").tobytes(), body)

    def read(self, name: str, group: int, dtype: np.dtype[Any]) -> Array:
        """The records of one `group` in the file `name`, verified by their checksum."""
        with opened(child(self.location, name)) as (fs, path):
            entry = fs.cat_file(path, start=_ENTRY_BYTES * group, end=_ENTRY_BYTES * (group + 1))
            if len(entry) == _ENTRY_BYTES:
                start, size, checksum = np.frombuffer(entry, "<i8").tolist()
                body = fs.cat_file(path, start=start, end=start + size) if size else b""
                if len(body) == size and zlib.crc32(body) == checksum:
                    return np.frombuffer(bytearray(body), dtype)
        raise OSError(f"The scratch file {path} is damaged. Fit again.")

    def discard(self, name: str) -> None:
        remove(child(self.location, name))
