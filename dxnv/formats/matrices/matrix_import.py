"""Writing NumPy and LIBSVM files as a dataset, a block of rows at a time."""

import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
import pyarrow as pa
from scipy import sparse

from dxnv._messages import warn
from dxnv.formats.columns.id_columns import IdColumn
from dxnv.formats.columns.target_columns import TargetColumns
from dxnv.formats.discovery import File
from dxnv.formats.matrices.libsvm import read_libsvm
from dxnv.formats.matrices.npy import Arrays, open_arrays
from dxnv.formats.read_options import ReadOptions, option
from dxnv.formats.tables.table import MOST_COLUMNS, find_all, numbered
from dxnv.formats.tables.table_import import ReferenceSchema, Tick
from dxnv.numerics.matrices import Matrix
from dxnv.storage.writers import Appender, CsrAppender, StoreWriter, rows_per_chunk

_DENSE_SHARE = 1 / 3


def _row_of(location: str, first: int, row: int) -> str:
    return f"row {first + row} of {location}"


@dataclass(frozen=True)
class _Picks:
    """The labels are arrays `apart`, or columns `within` the matrix, which are then `removed`."""

    apart: list[str]
    within: list[int]
    removed: list[int]
    ids: str | None

    @classmethod
    def of(cls, arrays: Arrays, reading: ReadOptions, reference: ReferenceSchema) -> Self:
        streams, width = arrays.streams, arrays.shape[1]
        # A matrix that is as wide as the features wanted has no other columns.
        names = [] if arrays.is_sparse or width == reference.width else numbered(width)

        def columns(key: str) -> list[int]:
            wanted = [name for name in getattr(reading, key) if name not in streams]
            required = key not in reading.inherited
            return find_all(wanted, names, arrays.location, required=required)

        within = columns("target")
        apart = [name for name in reading.target or ["y"] if name in streams]
        ids = reading.id if reading.id in streams else None
        if reading.id and not ids and "id" not in reading.inherited:
            raise ValueError(f"{arrays.location} has no array {reading.id!r}.")
        for name in filter(None, [*apart, ids]):
            if streams[name].shape[:1] != arrays.shape[:1]:
                raise ValueError(f"{streams[name].place} does not have one entry for each row.")
        return cls(apart * reading.is_labelled, within, within + columns("drop"), ids)

    def labels(self, arrays: Arrays, rows: Matrix) -> list[Any]:
        count = rows.shape[0]
        blocks = [arrays.streams[name].take(count).reshape(count, -1) for name in self.apart]
        blocks += [rows[:, self.within]] if self.within else []
        return [pa.array(column) for block in blocks for column in block.T]


def write_arrays(
    store: StoreWriter,
    files: Sequence[File],
    reading: ReadOptions,
    reference: ReferenceSchema,
    tick: Tick,
) -> None:
    """The target is another array of an `.npz`, by default `y`; or a column, by its number."""
    reading.refuse_others(files[0].location, "target", "drop", "id", "missing")
    X: Any = None
    targets, ids, forms = None, None, set()
    for file in files:
        with open_arrays(file.location) as arrays:
            picks, first = _Picks.of(arrays, reading, reference), 0
            for rows in arrays.blocks():
                labels = picks.labels(arrays, rows)
                forms.add((rows.shape[1], rows.dtype, arrays.is_sparse, len(labels), picks.ids))
                if len(forms) > 1:
                    raise ValueError(
                        f"{file.location} differs from {files[0].location} in its columns, their "
                        "type, its labels or its ids."
                    )
                if labels:
                    targets = targets or TargetColumns(numbered(len(labels)), reading)
                    targets.add(labels, partial(_row_of, file.location, first))
                if picks.ids:
                    (ids := ids or IdColumn()).add(
                        pa.array(arrays.streams[picks.ids].take(rows.shape[0]))
                    )
                rows = np.delete(rows, picks.removed, axis=1) if picks.removed else rows
                (X := X or _appender(store, rows)).append(rows)
                first += rows.shape[0]
                tick()
    X.finish()
    if ids:
        ids.write(store, "id")
    if targets:
        targets.write(store)
    target = picks.apart + [f"column_{at + 1}" for at in picks.within]
    store.attributes["reading"] = replace(reading, target=target).remembered()


def _appender(store: StoreWriter, rows: Matrix) -> Appender | CsrAppender:
    if sparse.issparse(rows):
        return CsrAppender(store, "X", rows.shape[1])
    return Appender(store, "X", rows_per_chunk(rows.itemsize * rows.shape[1]))


def write_libsvm(
    store: StoreWriter,
    files: Sequence[File],
    reading: ReadOptions,
    reference: ReferenceSchema,
    tick: Tick,
) -> None:
    """The rows wait in a temporary file, since only the last can settle their width."""
    place = files[0].location
    reading.refuse_others(place, "first_index")
    targets, n_rows, n_entries, stop, has_zero = TargetColumns(["y"], reading), 0, 0, 0, False
    with tempfile.TemporaryFile() as spool:
        n_blocks = 0
        for file in files:
            first = n_rows
            for rows, y in read_libsvm(file.location):
                targets.add([pa.array(y)], partial(_row_of, file.location, n_rows - first))
                for part in rows.data, rows.indices, rows.indptr:
                    np.save(spool, part)
                n_rows, n_entries, n_blocks = n_rows + len(y), n_entries + rows.nnz, n_blocks + 1
                stop, has_zero = max(stop, rows.shape[1]), has_zero or (rows.indices == 0).any()
                tick()
        start = int(not has_zero) if reading.first_index is None else reading.first_index
        if not n_entries:
            raise ValueError(f"{place} has no index:value pairs.")
        if start and has_zero:
            raise ValueError(
                f"{place} has the index 0, but its columns were to count from 1. Pass 0 as "
                f"{option('first_index')}, for this file and for the one that was fitted."
            )
        width = reference.width or stop - start
        if stop - start > width:
            warn(
                f"{place} has indices up to {stop - 1:,}. Those above {width + start - 1:,} are "
                "not among the features wanted, and were left out."
            )
        is_sparse = n_entries < _DENSE_SHARE * n_rows * width or width > MOST_COLUMNS
        is_sparse = is_sparse if reference.is_sparse is None else reference.is_sparse
        spool.seek(0)
        X: Any = None
        for _ in range(n_blocks):
            data, indices, indptr = (np.load(spool) for _ in range(3))
            rows = sparse.csr_array(
                (data, indices - start, indptr), (len(indptr) - 1, max(width, stop - start))
            )
            rows.resize(rows.shape[0], width)
            size = rows.shape[0] if is_sparse else rows_per_chunk(8 * width)
            for top in range(0, rows.shape[0], size or 1):
                block = rows if is_sparse else rows[top : top + size].toarray()
                X = X or _appender(store, block)
                X.append(block)
    X.finish()
    targets.write(store)
    store.attributes["reading"] = {"first_index": start}
