"""Reading NumPy's `.npy` and `.npz`, and SciPy's sparse `.npz`, a block of rows at a time."""

import io
import math
import shutil
import sys
import tempfile
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import IO, Any

import numpy as np
import pyarrow as pa
from numpy.lib import format as npy

from dxnv._messages import UserError
from dxnv.formats.columns.arrow_types import plain
from dxnv.formats.description import MOST_COLUMNS, Batch, SeekableTable, default_names
from dxnv.formats.discovery import File
from dxnv.formats.text import DamagedError, reporting_damage
from dxnv.numerics.matrices import SPARSE_ENTRY_BYTES, Array, Matrix
from dxnv.storage.limits import MOST_ROW_VALUES, check_shape, check_size
from dxnv.storage.locations import opened
from dxnv.storage.readers import check_pointers, checked_csr
from dxnv.storage.writers import rows_per_chunk

_POINTER_BYTES = 8
_CSR_PARTS = ("data", "indices", "indptr", "format", "shape", "_is_array")
_MOST_ROW_BYTES = 8 * MOST_ROW_VALUES
"""The widest row of float64. It also bounds text, whose items may have any length."""
_MOST_HEADER_BYTES = 2**14
"""Above NumPy's own limit, which it applies only after reading all that a header declares."""
_READ_AHEAD_BYTES = 2**16
"""For a remote file. fsspec's own default would fetch several row groups along with each one."""
_MOST_ARRAYS = 1000
"""In one `.npz`. They are all open at once."""
_MOST_BESIDE = 10 * MOST_COLUMNS
"""The columns of the other arrays of an `.npz`, each of which gets a name."""


def _read_header(file: IO[bytes], place: str) -> tuple[Any, ...]:
    """An array's shape, whether it is in Fortran order, and its type. `file` moves to its data."""
    start = io.BytesIO(file.read(_MOST_HEADER_BYTES))
    try:
        is_first_version = npy.read_magic(start) == (1, 0)
        read = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
        header = read(start)
    except Exception as error:  # The header is Python's syntax, whose parser has many exceptions.
        cause = str(error)[:200] or "its header is nested too deeply"
        raise UserError(f"{place} is not a NumPy array: {cause}.") from None
    file.seek(start.tell())
    return header


class ArrayStream:
    """A sequential reader of one `.npy` array's rows. It never unpickles anything.

    `place` names the array in messages, and `n_bytes` is the size of its `file`. Any temporary file
    lasts until `stack` is closed.
    """

    def __init__(self, file: IO[bytes], n_bytes: int, place: str, stack: ExitStack) -> None:
        self.place = place
        self.shape, self._is_fortran, self.dtype = _read_header(file, place)
        if self.dtype.kind not in "biufSU" or not self.dtype.itemsize:
            raise UserError(f"{place} holds {self.dtype}. Save plain numbers, or use Parquet.")
        check_shape(self.shape, place)
        self.row_size = math.prod(self.shape[1:])
        row_bytes = self.row_size * self.dtype.itemsize
        check_size(place, row_bytes, "bytes in a row", _MOST_ROW_BYTES, "Keep fewer columns.")
        if math.prod(self.shape) * self.dtype.itemsize > n_bytes - file.tell():
            raise DamagedError(
                f"{place} is cut short: it is too small for its shape, {self.shape}."
            )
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
            raise DamagedError(f"{self.place} is cut short, from row {self._n_taken} on or later.")
        return np.frombuffer(content, self.dtype).astype(self.dtype.newbyteorder("="), copy=False)

    def skip_to(self, row: int) -> None:
        self._n_taken = row
        self._file.seek(self._data_offset + row * self.row_size * self.dtype.itemsize)

    def take(self, count: int) -> Array:
        """The next `count` rows, or as many as are left. A scalar counts as one row."""
        n_rows = self.shape[0] if self.shape else 1
        row_shape = self.shape[1:]
        count = min(count, n_rows - self._n_taken)
        if self._is_fortran:
            rows = np.empty((count, self.row_size), self.dtype.newbyteorder("="))
            for column in range(self.row_size):
                first_value = column * n_rows + self._n_taken
                self._file.seek(self._data_offset + first_value * self.dtype.itemsize)
                rows[:, column] = self._read_values(count)
            rows = rows.reshape(count, *row_shape, order="F")
        else:
            rows = self._read_values(count * self.row_size).reshape(count, *row_shape)
        self._n_taken += count
        return rows


class NumpyTable(SeekableTable):
    """An `.npy` or `.npz` file, whatever its name, as a `Table`.

    Its matrix is SciPy's sparse one, or `X`, or the only two-dimensional array besides `y`. The
    other arrays are beside it, and `y` is the target.
    """

    has_header = False
    has_block = True

    def __init__(self, file: File, expected: object = None) -> None:
        self.location = file.location
        with self._open() as streams:
            self._matrix = self._find_matrix(streams)
            self._shape = self._checked_shape(streams)
            dtype = streams[self._matrix or "data"].dtype.newbyteorder("=")
            self.form, self._row_bytes = (
                np.empty((0, self._shape[1]), dtype),
                self._shape[1] * dtype.itemsize,
            )
            self.is_seekable = not file.head[0].startswith(b"PK")
            matrix_parts = [self._matrix] if self._matrix else _CSR_PARTS
            widths = {
                name: min(stream.row_size, MOST_COLUMNS)
                for name, stream in streams.items()
                if name not in matrix_parts
            }
            what, advice = "columns beside its matrix", "Save only the arrays that you need."
            check_size(self.location, sum(widths.values()), what, _MOST_BESIDE, advice)
            # For each column beside the matrix: its array, and its place within that.
            self._items = {
                f"{name}[{item}]" if width > 1 else name: (name, item)
                for name, width in widths.items()
                for item in range(width)
            }
        self.names = default_names(self._shape[1]) if self._matrix else []
        self.beside = list(self._items)
        if y := [column for column, (name, _) in self._items.items() if name == "y"]:
            self.declared, self.remembered = {"target": y}, {"target": ["y"]}

    @contextmanager
    def _open(self) -> Iterator[dict[str, ArrayStream]]:
        location = self.location
        with opened(location) as (fs, path), ExitStack() as stack, reporting_damage(location):
            file = stack.enter_context(fs.open(path, "rb", block_size=_READ_AHEAD_BYTES))
            parts = {"X": (file, fs.size(path) or sys.maxsize)}  # A web server may give no size.
            if file.read(2) == b"PK":
                archive = zipfile.ZipFile(file)
                members = archive.infolist()
                check_size(location, len(members), "arrays", _MOST_ARRAYS, "Stack them as X.")
                parts = {
                    one.filename.removesuffix(".npy"): (archive.open(one), one.file_size)
                    for one in members
                }
            file.seek(0)
            yield {one: ArrayStream(*parts[one], f"{one} in {location}", stack) for one in parts}

    def _find_matrix(self, streams: dict[str, ArrayStream]) -> str | None:
        """The name of the dense matrix, or None for a sparse one."""
        if {"format", "shape", "data"} <= set(streams):
            is_csr = streams["format"].take(1).tolist() in ([b"csr"], ["csr"])
            if not (is_csr and {"indices", "indptr"} <= set(streams)):
                raise UserError(f"{self.location} is not CSR. Save it after .tocsr().")
            return None
        matrices = [name for name, one in streams.items() if len(one.shape) == 2 and name != "y"]
        if "X" not in streams and len(matrices) != 1:
            raise UserError(
                f"{self.location} holds {', '.join(streams) or 'nothing'}. Name the rows X, "
                "and the labels y."
            )
        return "X" if "X" in streams else matrices[0]

    def _checked_shape(self, streams: dict[str, ArrayStream]) -> tuple[int, ...]:
        values = streams[self._matrix or "data"]
        shape = values.shape if self._matrix else tuple(streams["shape"].take(3).tolist())
        if len(shape) != 2 or 0 in shape or values.dtype.kind not in "biuf":
            raise UserError(
                f"{values.place} must be rows x columns of numbers, but has shape {shape} and "
                f"type {values.dtype}."
            )
        if not self._matrix:
            check_shape(shape, self.location, is_sparse=True)
            fitting = [values.shape[:1], values.shape[:1], (shape[0] + 1,)]
            if [streams[name].shape for name in _CSR_PARTS[:3]] != fitting or not values.shape:
                raise UserError(f"The arrays of {self.location} do not fit its shape, {shape}.")
        return shape

    def row_groups(self) -> list[range]:
        rows, size = range(self._shape[0]), rows_per_chunk(self._row_bytes)
        return [rows[first : first + size] for first in rows[::size]]

    def declared_column(self, at: int) -> tuple[pa.DataType, int]:
        return pa.from_numpy_dtype(self.form.dtype), 0

    def batches(self, wanted: Sequence[int], numeric: set[int]) -> Iterator[Batch]:
        n_own = len(self.names)
        items = {at: self._items[self.beside[at - n_own]] for at in wanted if at >= n_own}
        with self._open() as streams:
            others = {name: streams[name] for name, _ in items.values()}
            for stream in others.values():
                if stream.shape[:1] != self._shape[:1]:
                    raise UserError(f"{stream.place} does not have one entry for each row.")
            first_row = self.span.start if self.span else 0
            for rows in self._blocks(streams):
                count = rows.shape[0]
                taken = {name: one.take(count).reshape(count, -1) for name, one in others.items()}
                columns = {at: pa.array(rows[:, at]) for at in wanted if at < n_own}
                for at, (name, item) in items.items():
                    columns[at] = plain(pa.array(taken[name][:, item]))
                yield Batch(columns, count, self.place_from(first_row), block=rows)
                first_row += count

    def _blocks(self, streams: dict[str, ArrayStream]) -> Iterator[Matrix]:
        """The matrix, about a stored chunk of rows at a time."""
        n_rows, n_columns = self._shape
        if self._matrix:
            X = streams[self._matrix]
            rows, size = self.span or range(n_rows), rows_per_chunk(self._row_bytes)
            X.skip_to(rows.start)
            yield from (X.take(min(size, rows.stop - first)) for first in rows[::size])
            return
        data, indices, indptr = (streams[name] for name in _CSR_PARTS[:3])
        block_rows = rows_per_chunk(SPARSE_ENTRY_BYTES * data.shape[0] // n_rows + _POINTER_BYTES)
        pointers = indptr.take(1)
        for _ in range(0, n_rows, block_rows):
            pointers = np.append(pointers[-1], indptr.take(block_rows))
            check_pointers(pointers, f"The rows of {self.location}")
            n_entries = int(pointers[-1] - pointers[0])
            parts = data.take(n_entries), indices.take(n_entries), pointers - pointers[0]
            yield checked_csr(parts, n_columns, f"The rows of {self.location}")
