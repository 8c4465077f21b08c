"""Writing the matrices of NumPy and LIBSVM files as a dataset's `X`, a block of rows at a time."""

import tempfile
from collections.abc import Iterator
from itertools import chain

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


def write_libsvm(store: StoreWriter, encoder: TableEncoder) -> None:
    """Write LIBSVM rows as `X`. They are spooled, since the width is known only after the last."""
    place, reference = encoder.first.location, encoder.reference
    with tempfile.TemporaryFile() as spool:
        # Pass 1 parses the text.
        n_blocks = n_rows = n_entries = index_stop = 0
        has_index_zero = False
        for rows in (batch.block for batch in encoder.batches()):
            for part in rows.data, rows.indices, rows.indptr:
                np.save(spool, part)
            n_blocks, n_rows, n_entries = n_blocks + 1, n_rows + rows.shape[0], n_entries + rows.nnz
            index_stop = max(index_stop, rows.shape[1])
            has_index_zero = has_index_zero or 0 in rows.indices
        if not n_entries:
            raise UserError(f"{place} has no index:value pairs.")
        first_index = _first_index(encoder.reading, place, has_index_zero=has_index_zero)
        n_found = index_stop - first_index
        n_columns = reference.n_features or n_found
        if n_found > n_columns:
            warn(
                f"{place} has indices up to {index_stop - 1:,}. Those above "
                f"{n_columns + first_index - 1:,} are not among the features wanted, and were left "
                "out."
            )
        is_sparse = reference.is_sparse
        if is_sparse is None:
            is_sparse = n_entries < _DENSE_SHARE * n_rows * n_columns or n_columns > MOST_COLUMNS

        # Pass 2 writes X from the spool, with `first_index` as column 0.
        def blocks() -> Iterator[Matrix]:
            spool.seek(0)
            for _ in range(n_blocks):
                data, indices, indptr = (np.load(spool) for _ in range(3))
                shape = (len(indptr) - 1, max(n_columns, n_found))
                rows = sparse.csr_array((data, indices - first_index, indptr), shape)
                rows.resize(shape[0], n_columns)
                size = shape[0] if is_sparse else rows_per_chunk(data.itemsize * n_columns)
                for start in range(0, shape[0], size):
                    yield rows if is_sparse else rows[start : start + size].toarray()

        _write_blocks(store, blocks(), place)
    store.attributes["reading"] = {"first_index": first_index}


def _first_index(reading: ReadOptions, place: str, *, has_index_zero: bool) -> int:
    """The index of a LIBSVM file's first column: as the user said, or else 1 unless a 0 appears."""
    if reading.first_index is None:
        return 0 if has_index_zero else 1
    if reading.first_index == 1 and has_index_zero:
        raise UserError(
            f"{place} has the index 0, but its columns were to count from 1. Pass 0 as "
            f"{option('first_index')}, for this file and for the one that was fitted."
        )
    return reading.first_index
