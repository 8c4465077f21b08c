"""Writing the matrices of NumPy and LIBSVM files as a dataset's `X`, a block of rows at a time."""

import tempfile
from collections.abc import Iterator
from itertools import chain
from typing import IO

import numpy as np
from scipy import sparse

from dxnv._messages import UserError, warn
from dxnv.formats.columns.table_encoder import TableEncoder
from dxnv.formats.description import MOST_COLUMNS
from dxnv.formats.read_options import ReadOptions, option
from dxnv.numerics.matrices import Matrix
from dxnv.storage.writers import Appender, CsrAppender, StoreWriter, rows_per_chunk

_DENSE_SHARE = 1 / 3
"""LIBSVM rows with this share of their values set are stored dense, trading space for speed."""


def _write_blocks(store: StoreWriter, blocks: Iterator[Matrix], place: str) -> None:
    """Write `X`, which is dense or CSR as the first of the `blocks` is."""
    first = next(blocks)
    n_columns = first.shape[1]
    if not n_columns:
        raise UserError(f"{place} has no column to learn from.")
    X: Appender | CsrAppender
    if sparse.issparse(first):
        X = CsrAppender(store, "X", n_columns)
    else:
        X = Appender(store, "X", rows_per_chunk(first.itemsize * n_columns))
    for rows in chain([first], blocks):
        if (type(rows), rows.dtype, rows.shape[1]) != (type(first), first.dtype, n_columns):
            raise UserError(f"A later file differs from {place} in its columns, or their type.")
        X.append(rows)
    X.finish()


def write_arrays(store: StoreWriter, encoder: TableEncoder) -> None:
    """Write the matrices as they are."""
    _write_blocks(store, (batch.block for batch in encoder.batches()), encoder.first.location)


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


def write_libsvm(store: StoreWriter, encoder: TableEncoder) -> None:
    """Write LIBSVM rows. They wait in a temporary file, since only the last settle their width."""
    place = encoder.first.location
    reference = encoder.reference
    with tempfile.TemporaryFile() as temporary:
        # Pass 1 parses the text.
        spool = _SparseSpool(temporary)
        for batch in encoder.batches():
            spool.add(batch.block)
        if not spool.n_entries:
            raise UserError(f"{place} has no index:value pairs.")

        first_index = _first_index(spool, encoder.reading, place)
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
        blocks = spool.blocks(first_index, n_columns)
        _write_blocks(store, blocks if is_sparse else _densified(blocks), place)
    store.attributes["reading"] = {"first_index": first_index}


def _densified(blocks: Iterator[Matrix]) -> Iterator[Matrix]:
    for rows in blocks:
        size = rows_per_chunk(rows.dtype.itemsize * rows.shape[1])
        yield from (rows[start : start + size].toarray() for start in range(0, rows.shape[0], size))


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
