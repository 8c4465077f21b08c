"""NumPy's `.npy` and `.npz`, and SciPy's sparse `.npz`, a block of rows at a time."""

import math
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.lib import format as npy
from scipy import sparse

from dxnv.numerics.matrices import Array, Matrix
from dxnv.storage.locations import opened
from dxnv.storage.writers import rows_per_chunk


class Stream:
    """One array, whose rows are taken in order. Nothing in it is ever unpickled."""

    def __init__(self, file: Any, place: str, stack: ExitStack) -> None:
        self.place, self._taken = place, 0
        try:
            read = (
                npy.read_array_header_1_0
                if npy.read_magic(file) == (1, 0)
                else npy.read_array_header_2_0
            )
            self.shape, self._by_column, self.dtype = read(file)
        except ValueError as error:
            raise ValueError(f"{place} is not a NumPy array: {error}.") from None
        if self.dtype.kind not in "biufSU":
            raise ValueError(f"{place} holds {self.dtype}. Save plain numbers, or use Parquet.")
        if self._by_column and isinstance(file, zipfile.ZipExtFile):
            # Seeking back in an archive would unpack it again from the start.
            copy = tempfile.TemporaryFile()  # noqa: SIM115
            shutil.copyfileobj(file, file := stack.enter_context(copy))
            file.seek(0)
        self._file, self._start = file, file.tell()

    def _values(self, count: int) -> Array:
        content = self._file.read(count * self.dtype.itemsize)
        if len(content) < count * self.dtype.itemsize:
            raise OSError(f"{self.place} is cut short, from row {self._taken} on or later.")
        return np.frombuffer(content, self.dtype).astype(self.dtype.newbyteorder("="), copy=False)

    def take(self, count: int) -> Array:
        count = min(count, (self.shape or (1,))[0] - self._taken)
        if self._by_column and len(self.shape) == 2:
            rows = np.empty((count, self.shape[1]), self.dtype.newbyteorder("="))
            for column in range(self.shape[1]):
                self._file.seek(
                    self._start + (column * self.shape[0] + self._taken) * self.dtype.itemsize
                )
                rows[:, column] = self._values(count)
        else:
            rows = self._values(count * math.prod(self.shape[1:])).reshape(count, *self.shape[1:])
        self._taken += count
        return rows


@dataclass(frozen=True)
class Arrays:
    """`streams` has "X", or a sparse matrix's parts; and whatever else the file holds."""

    location: str
    streams: dict[str, Stream]
    shape: tuple[int, ...]

    @property
    def is_sparse(self) -> bool:
        return "X" not in self.streams

    def blocks(self) -> Iterator[Matrix]:
        if not self.is_sparse:
            X = self.streams["X"]
            size = rows_per_chunk(X.dtype.itemsize * self.shape[1])
            yield from (X.take(size) for _ in range(0, self.shape[0], size))
            return
        data, indices, indptr = (self.streams[name] for name in ("data", "indices", "indptr"))
        size, pointers = rows_per_chunk(16 * data.shape[0] // self.shape[0] + 8), indptr.take(1)
        for _ in range(0, self.shape[0], size):
            pointers = np.append(pointers[-1], indptr.take(size))
            count = int(pointers[-1] - pointers[0])
            parts = data.take(count), indices.take(count), pointers - pointers[0]
            rows = sparse.csr_array(parts, shape=(len(pointers) - 1, self.shape[1]))
            rows.check_format(full_check=True)
            yield rows


@contextmanager
def open_arrays(location: str) -> Iterator[Arrays]:
    with ExitStack() as stack:
        fs, path = stack.enter_context(opened(location))
        file = stack.enter_context(fs.open(path, "rb"))
        is_archive = file.read(2) == b"PK"
        file.seek(0)
        try:
            if is_archive:
                archive = zipfile.ZipFile(file)
                streams = {
                    name.removesuffix(".npy"): Stream(
                        archive.open(name), f"{name} in {location}", stack
                    )
                    for name in archive.namelist()
                }
            else:
                streams = {"X": Stream(file, location, stack)}
            yield _arranged(location, streams)
        except (zipfile.BadZipFile, zlib.error, EOFError) as error:
            raise OSError(f"{location} is cut short or damaged: {error}.") from error


def _arranged(location: str, streams: dict[str, Stream]) -> Arrays:
    if {"format", "shape", "data"} <= set(streams):
        if streams["format"].take(1).astype(str)[0] != "csr":
            raise ValueError(f"The sparse matrix in {location} is not CSR. Save it after .tocsr().")
        shape = tuple(streams["shape"].take(2).tolist())
    else:
        matrices = [name for name, one in streams.items() if len(one.shape) == 2 and name != "y"]
        if "X" not in streams and len(matrices) == 1:
            streams["X"] = streams.pop(matrices[0])
        if "X" not in streams:
            raise ValueError(
                f"{location} holds {', '.join(streams) or 'nothing'}. Name the rows X, "
                "and the labels y."
            )
        shape = streams["X"].shape
        if len(shape) != 2 or streams["X"].dtype.kind not in "biuf":
            raise ValueError(
                f"{streams['X'].place} must be rows x columns of numbers, but has shape {shape} "
                f"and type {streams['X'].dtype}."
            )
    if 0 in shape:
        raise ValueError(f"{location} has no rows, or no columns.")
    return Arrays(location, streams, shape)
