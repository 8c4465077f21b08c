"""Writing NumPy and LIBSVM files as a dataset, a block of rows at a time."""

import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import IO, Self

import numpy as np
import pyarrow as pa
from scipy import sparse

from dxnv._messages import UserError, warn
from dxnv.formats.columns.id_columns import IdColumn
from dxnv.formats.columns.target_columns import TargetColumns
from dxnv.formats.discovery import File
from dxnv.formats.matrices.libsvm import read_libsvm
from dxnv.formats.matrices.npy import NumpyFile, open_numpy
from dxnv.formats.read_options import ReadOptions, option
from dxnv.formats.tables.table import MOST_COLUMNS, default_names, find_columns
from dxnv.formats.tables.table_import import ReferenceSchema, Tick
from dxnv.numerics.matrices import Matrix
from dxnv.storage.writers import Appender, CsrAppender, StoreWriter, rows_per_chunk

_DENSE_SHARE = 1 / 3
"""LIBSVM rows with this share of their values set are stored dense, trading space for speed."""


def _row_of(location: str, first_row: int, row: int) -> str:
    return f"row {first_row + row} of {location}"


class _MatrixAppender:
    """Appends rows to `X`, which is dense or CSR as the first of them are."""

    def __init__(self, store: StoreWriter) -> None:
        self._store = store
        self._appender: Appender | CsrAppender | None = None

    def append(self, rows: Matrix) -> None:
        if self._appender is None:
            n_columns = rows.shape[1]
            if sparse.issparse(rows):
                self._appender = CsrAppender(self._store, "X", n_columns)
            else:
                chunk_rows = rows_per_chunk(rows.itemsize * n_columns)
                self._appender = Appender(self._store, "X", chunk_rows)
        self._appender.append(rows)

    def finish(self) -> None:
        assert self._appender is not None
        self._appender.finish()


@dataclass(frozen=True)
class _ArrayRoles:
    """Where a NumPy file has its labels and ids: in other arrays, or in the matrix's columns.

    `removed_columns` are not features: they are targets, or were dropped.
    """

    target_arrays: list[str]
    target_columns: list[int]
    removed_columns: list[int]
    id_array: str | None

    @classmethod
    def of(cls, file: NumpyFile, reading: ReadOptions, reference: ReferenceSchema) -> Self:
        streams = file.streams
        n_columns = file.shape[1]
        # A matrix that is as wide as the features wanted has no other columns.
        names = (
            [] if file.is_sparse or n_columns == reference.n_features else default_names(n_columns)
        )

        def columns(role: str, wanted: list[str]) -> list[int]:
            wanted = [name for name in wanted if name not in streams]
            return find_columns(
                wanted, names, file.location, required=role not in reading.inherited
            )

        target_columns = columns("target", reading.target)
        target_arrays = [name for name in reading.target or ["y"] if name in streams]
        id_array = reading.id if reading.id in streams else None
        if reading.id and not id_array and "id" not in reading.inherited:
            raise UserError(f"{file.location} has no array {reading.id!r}.")
        for name in [*target_arrays, id_array]:
            if name and streams[name].shape[:1] != file.shape[:1]:
                raise UserError(f"{streams[name].place} does not have one entry for each row.")
        return cls(
            target_arrays=target_arrays if reading.is_labelled else [],
            target_columns=target_columns,
            removed_columns=target_columns + columns("drop", reading.drop),
            id_array=id_array,
        )

    @property
    def target_names(self) -> list[str]:
        return self.target_arrays + [f"column_{at + 1}" for at in self.target_columns]

    def take_labels(self, file: NumpyFile, rows: Matrix) -> list[pa.Array]:
        """An array for each target, with the labels of `rows`, which are the file's next block."""
        count = rows.shape[0]
        blocks = [file.streams[name].take(count).reshape(count, -1) for name in self.target_arrays]
        if self.target_columns:
            blocks.append(rows[:, self.target_columns])
        return [pa.array(column) for block in blocks for column in block.T]


def write_arrays(
    store: StoreWriter,
    files: Sequence[File],
    reading: ReadOptions,
    reference: ReferenceSchema,
    tick: Tick,
) -> None:
    """Write NumPy files as one dataset.

    The target is another array of an `.npz`, by default `y`; or a column, by its number.
    """
    reading.refuse_unusable(files[0].location, "target", "drop", "id", "missing")
    X = _MatrixAppender(store)
    targets = None
    ids = None
    structures = set()
    for file in files:
        with open_numpy(file.location) as arrays:
            roles = _ArrayRoles.of(arrays, reading, reference)
            first_row = 0
            for rows in arrays.blocks():
                n_rows, n_columns = rows.shape
                labels = roles.take_labels(arrays, rows)
                structures.add(
                    (n_columns, rows.dtype, arrays.is_sparse, len(labels), roles.id_array)
                )
                if len(structures) > 1:
                    raise UserError(
                        f"{file.location} differs from {files[0].location} in its columns, their "
                        "type, its labels or its ids."
                    )
                if labels:
                    targets = targets or TargetColumns(default_names(len(labels)), reading)
                    targets.add(labels, partial(_row_of, file.location, first_row))
                if roles.id_array:
                    ids = ids or IdColumn()
                    ids.add(pa.array(arrays.streams[roles.id_array].take(n_rows)))
                if roles.removed_columns:
                    rows = np.delete(rows, roles.removed_columns, axis=1)
                X.append(rows)
                first_row += n_rows
                tick()
    X.finish()
    if ids:
        ids.write(store, "id")
    if targets:
        targets.write(store)
    store.attributes["reading"] = replace(reading, target=roles.target_names).remembered()


class _SparseSpool:
    """CSR blocks that wait in a file, and what they have shown of the whole matrix.

    `index_stop` is one more than the largest column index.
    """

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._n_blocks = 0
        self.n_rows = 0
        self.n_entries = 0
        self.index_stop = 0
        self.has_index_zero = False

    def add(self, rows: Matrix) -> None:
        for part in rows.data, rows.indices, rows.indptr:
            np.save(self._file, part)
        self._n_blocks += 1
        self.n_rows += rows.shape[0]
        self.n_entries += rows.nnz
        self.index_stop = max(self.index_stop, rows.shape[1])
        self.has_index_zero = self.has_index_zero or bool((rows.indices == 0).any())

    def blocks(self, first_index: int, n_columns: int) -> Iterator[Matrix]:
        """The blocks again, with `first_index` as column 0, and cut or padded to `n_columns`."""
        self._file.seek(0)
        n_uncut = max(n_columns, self.index_stop - first_index)
        for _ in range(self._n_blocks):
            data, indices, indptr = (np.load(self._file) for _ in range(3))
            n_rows = len(indptr) - 1
            rows = sparse.csr_array((data, indices - first_index, indptr), shape=(n_rows, n_uncut))
            rows.resize(n_rows, n_columns)
            yield rows


def write_libsvm(
    store: StoreWriter,
    files: Sequence[File],
    reading: ReadOptions,
    reference: ReferenceSchema,
    tick: Tick,
) -> None:
    """Write LIBSVM files as one dataset.

    The rows wait in a temporary file, since only the last can settle their number of columns.
    """
    place = files[0].location
    reading.refuse_unusable(place, "first_index")
    targets = TargetColumns(["y"], reading)
    X = _MatrixAppender(store)
    with tempfile.TemporaryFile() as temporary:
        # Pass 1 parses the text.
        spool = _SparseSpool(temporary)
        for file in files:
            first_row = 0
            for rows, y in read_libsvm(file.location):
                targets.add([pa.array(y)], partial(_row_of, file.location, first_row))
                spool.add(rows)
                first_row += len(y)
                tick()
        if not spool.n_entries:
            raise UserError(f"{place} has no index:value pairs.")

        first_index = _first_index(spool, reading, place)
        n_found = spool.index_stop - first_index
        n_columns = reference.n_features or n_found
        if n_found > n_columns:
            warn(
                f"{place} has indices up to {spool.index_stop - 1:,}. Those above "
                f"{n_columns + first_index - 1:,} are not among the features wanted, and were left "
                "out."
            )
        is_sparse = reference.is_sparse
        if is_sparse is None:
            is_mostly_zero = spool.n_entries < _DENSE_SHARE * spool.n_rows * n_columns
            is_sparse = is_mostly_zero or n_columns > MOST_COLUMNS

        # Pass 2 writes X from the spool.
        dense_rows = rows_per_chunk(np.dtype(np.float64).itemsize * n_columns)
        for rows in spool.blocks(first_index, n_columns):
            if not is_sparse:
                for start in range(0, rows.shape[0], dense_rows):
                    X.append(rows[start : start + dense_rows].toarray())
            elif rows.shape[0]:
                X.append(rows)
    X.finish()
    targets.write(store)
    store.attributes["reading"] = {"first_index": first_index}


def _first_index(spool: _SparseSpool, reading: ReadOptions, place: str) -> int:
    """The index of a LIBSVM file's first column: as the user said, or else 1 unless a 0 appears."""
    if reading.first_index is None:
        return 0 if spool.has_index_zero else 1
    if reading.first_index == 1 and spool.has_index_zero:
        raise UserError(
            f"{place} has the index 0, but its columns were to count from 1. Pass 0 as "
            f"{option('first_index')}, for this file and for the one that was fitted."
        )
    return reading.first_index
