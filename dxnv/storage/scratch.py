"""Files of grouped records that workers exchange, and that are removed afterwards.

A file starts with each group's offset and checksum, so that one group can be read alone.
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
from dxnv.storage.locations import child, exists, make_folder, opened, remove
from dxnv.storage.small_files import write_whole

_SIGN = "scratch"
_ENTRY_BYTES = 24


@dataclass(frozen=True)
class Scratch:
    location: str

    @classmethod
    @contextmanager
    def at(cls, prefix: str) -> Iterator[Self]:
        """A new folder, whose location starts with `prefix`."""
        scratch = cls(prefix + secrets.token_hex(4))
        make_folder(scratch.location)
        try:
            write_whole(child(scratch.location, _SIGN), b"")
            yield scratch
        finally:
            with suppress(OSError):
                remove(scratch.location)

    def write(self, name: str, records: Array, counts: Array) -> None:
        """`records` are in the order of their groups. Safe to repeat, also while others read."""
        if not exists(child(self.location, _SIGN)):
            raise OSError(
                f"A worker cannot see {self.location}. Use a store that all workers share."
            )
        body, start = records.view(np.uint8).data, _ENTRY_BYTES * len(counts)
        edges = pairwise(np.cumsum([0, *counts]) * records.itemsize)
        table = [(start + top, stop - top, zlib.crc32(body[top:stop])) for top, stop in edges]
        write_whole(child(self.location, name), np.array(table, "<i8").tobytes(), body)

    def read(self, name: str, group: int, dtype: np.dtype[Any]) -> Array:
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
