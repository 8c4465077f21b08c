"""Reading NumPy's `.npy` and `.npz`, and SciPy's sparse `.npz`, a block of rows at a time."""

import math
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import IO

import numpy as np
from numpy.lib import format as npy
from scipy import sparse

from dxnv._messages import UserError
from dxnv.numerics.matrices import Array, Matrix
from dxnv.storage.locations import opened
from dxnv.storage.writers import rows_per_chunk

_ENTRY_BYTES = 16
"""The most that a sparse matrix takes for each entry: its value and its column."""

_POINTER_BYTES = 8


class ArrayStream:
    """One `.npy` array, whose rows are taken in order. Nothing in it is ever unpickled.

    `place` is how messages call it. Any temporary file lasts until `stack` is closed.
    """

    def __init__(self, file: IO[bytes], place: str, stack: ExitStack) -> None:
        self.place = place
        try:
            if npy.read_magic(file) == (1, 0):
                header = npy.read_array_header_1_0(file)
            else:
                header = npy.read_array_header_2_0(file)
        except ValueError as error:
            raise UserError(f"{place} is not a NumPy array: {error}.") from None
        self.shape, self._is_fortran, self.dtype = header
        if self.dtype.kind not in "biufSU":
            raise UserError(f"{place} holds {self.dtype}. Save plain numbers, or use Parquet.")
        if self._is_fortran and isinstance(file, zipfile.ZipExtFile):
            # Seeking back in an archive would decompress it again from the start.
            copy = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
            shutil.copyfileobj(file, copy)
            copy.seek(0)
            file = copy
        self._file = file
        self._data_offset = file.tell()
        self._n_taken = 0

    def _read_values(self, count: int) -> Array:
        """The next `count` values in the file, in native byte order."""
        content = self._file.read(count * self.dtype.itemsize)
        if len(content) < count * self.dtype.itemsize:
            raise OSError(f"{self.place} is cut short, from row {self._n_taken} on or later.")
        return np.frombuffer(content, self.dtype).astype(self.dtype.newbyteorder("="), copy=False)

    def take(self, count: int) -> Array:
        """The next `count` rows, or as many as are left. A scalar counts as one row."""
        n_rows = self.shape[0] if self.shape else 1
        row_shape = self.shape[1:]
        count = min(count, n_rows - self._n_taken)
        if self._is_fortran and len(self.shape) == 2:
            rows = np.empty((count, *row_shape), self.dtype.newbyteorder("="))
            for column in range(self.shape[1]):
                first_value = column * n_rows + self._n_taken
                self._file.seek(self._data_offset + first_value * self.dtype.itemsize)
                rows[:, column] = self._read_values(count)
        else:
            rows = self._read_values(count * math.prod(row_shape)).reshape(count, *row_shape)
        self._n_taken += count
        return rows


@dataclass(frozen=True)
class NumpyFile:
    """An open `.npy` or `.npz` file, which holds a matrix of this `shape`.

    `streams` has the matrix as "X", or else as the parts of CSR; and the file's other arrays.
    """

    location: str
    streams: dict[str, ArrayStream]
    shape: tuple[int, ...]

    @property
    def is_sparse(self) -> bool:
        return "X" not in self.streams

    def blocks(self) -> Iterator[Matrix]:
        """The matrix, about a stored chunk of rows at a time."""
        return self._sparse_blocks() if self.is_sparse else self._dense_blocks()

    def _dense_blocks(self) -> Iterator[Array]:
        n_rows, n_columns = self.shape
        X = self.streams["X"]
        block_rows = rows_per_chunk(X.dtype.itemsize * n_columns)
        for _ in range(0, n_rows, block_rows):
            yield X.take(block_rows)

    def _sparse_blocks(self) -> Iterator[Matrix]:
        data, indices, indptr = (self.streams[name] for name in ("data", "indices", "indptr"))
        block_rows = rows_per_chunk(_ENTRY_BYTES * data.shape[0] // self.shape[0] + _POINTER_BYTES)
        pointers = indptr.take(1)
        for _ in range(0, self.shape[0], block_rows):
            pointers = np.append(pointers[-1], indptr.take(block_rows))
            n_entries = int(pointers[-1] - pointers[0])
            parts = data.take(n_entries), indices.take(n_entries), pointers - pointers[0]
            rows = sparse.csr_array(parts, shape=(len(pointers) - 1, self.shape[1]))
            rows.check_format(full_check=True)
            yield rows


@contextmanager
def open_numpy(location: str) -> Iterator[NumpyFile]:
    """Open an `.npy` or `.npz` file, whatever its name."""
    with ExitStack() as stack:
        fs, path = stack.enter_context(opened(location))
        file = stack.enter_context(fs.open(path, "rb"))
        is_archive = file.read(2) == b"PK"
        file.seek(0)
        try:
            streams = {}
            if is_archive:
                archive = zipfile.ZipFile(file)
                for name in archive.namelist():
                    stream = ArrayStream(archive.open(name), f"{name} in {location}", stack)
                    streams[name.removesuffix(".npy")] = stream
            else:
                streams["X"] = ArrayStream(file, location, stack)
            yield _find_matrix(location, streams)
        except (zipfile.BadZipFile, zlib.error, EOFError) as error:
            raise OSError(f"{location} is cut short or damaged: {error}.") from error


def _find_matrix(location: str, streams: dict[str, ArrayStream]) -> NumpyFile:
    """The matrix is SciPy's sparse one, or `X`, or the only two-dimensional array besides `y`."""
    if {"format", "shape", "data"} <= set(streams):
        if streams["format"].take(1).astype(str)[0] != "csr":
            raise UserError(f"The sparse matrix in {location} is not CSR. Save it after .tocsr().")
        shape = tuple(streams["shape"].take(2).tolist())
    else:
        matrices = [name for name, one in streams.items() if len(one.shape) == 2 and name != "y"]
        if "X" not in streams and len(matrices) == 1:
            streams["X"] = streams.pop(matrices[0])
        if "X" not in streams:
            raise UserError(
                f"{location} holds {', '.join(streams) or 'nothing'}. Name the rows X, "
                "and the labels y."
            )
        shape = streams["X"].shape
        if len(shape) != 2 or streams["X"].dtype.kind not in "biuf":
            raise UserError(
                f"{streams['X'].place} must be rows x columns of numbers, but has shape {shape} "
                f"and type {streams['X'].dtype}."
            )
    if 0 in shape:
        raise UserError(f"{location} has no rows, or no columns.")
    return NumpyFile(location, streams, shape)
