"""Writing the features of users' tables as a dataset's `X`, a block of rows at a time."""

from collections import deque
from collections.abc import Iterable
from dataclasses import replace
from itertools import chain

import numpy as np

from dxnv._messages import UserError, silenced
from dxnv.formats.columns.table_encoder import ParsedBatch, TableEncoder, TableSchema
from dxnv.storage.writers import Appender, StoreWriter, rows_per_chunk

_HEAD_VALUES = 2**22
"""Values to buffer before the schema is fixed. More make a second pass less likely."""


def write_columns(store: StoreWriter, encoder: TableEncoder) -> None:
    """Write the encoded columns.

    This takes one pass if the first rows show every column's kind and categories, and else two.
    """
    # Pass 1 writes X by the schema of the first rows, for as long as later ones agree with it.
    batches = encoder.batches()
    head: deque[ParsedBatch] = deque()
    n_values = 0
    while n_values < _HEAD_VALUES and (batch := next(batches, None)):
        head.append(batch)
        n_values += batch.n_rows * len(encoder.first.names)
    if not head:
        raise UserError(f"{encoder.first.location} has no rows.")
    schema = encoder.schema()
    drained = (head.popleft() for _ in range(len(head)))  # Each is freed once it is written.
    is_written = _write_features(store, schema, chain(drained, batches), encoder)
    for _ in batches:  # Even if X was given up, the encoder must see every row.
        pass

    if not is_written and encoder.schema().encoding.columns:
        # Pass 2 writes X by the final schema. Its warnings would repeat those of pass 1.
        schema = encoder.schema()
        reference = replace(encoder.reference, encoding=schema.encoding)
        again = TableEncoder(encoder.first, encoder.tables, encoder.reading, reference)
        again.tick = encoder.tick
        with silenced():
            _write_features(store, schema, again.batches(), encoder)
    store.attributes["encoding"] = schema.encoding.record()


def _write_features(
    store: StoreWriter, schema: TableSchema, batches: Iterable[ParsedBatch], encoder: TableEncoder
) -> bool:
    """Write `X` and return True; or discard it and return False, once the `schema` changes."""
    if not schema.encoding.columns:
        return False
    chunk_rows = rows_per_chunk(np.dtype(schema.dtype).itemsize * schema.encoding.n_features)
    X = Appender(store, "X", chunk_rows)
    for batch in batches:
        if encoder.schema() != schema:
            store.discard("X")
            return False
        for matrix in batch.matrices(schema.encoding, schema.dtype, chunk_rows):
            X.append(matrix)
    X.finish()
    return True
