"""Writing users' tables as a dataset, a block of rows at a time."""

import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

import numpy as np

from dxnv._messages import UserError
from dxnv.formats.columns.feature_encoding import Encoding
from dxnv.formats.columns.table_encoder import ParsedBatch, TableEncoder, TableSchema
from dxnv.formats.discovery import File
from dxnv.formats.read_options import ReadOptions
from dxnv.storage.writers import Appender, StoreWriter, rows_per_chunk

_HEAD_VALUES = 2**22
"""Values that are held in memory before writing starts. More make a second read less likely."""

Tick = Callable[[], None]
"""Called after each block, for progress."""


@dataclass(frozen=True)
class ReferenceSchema:
    """How earlier data became features, so that new data can become the same ones.

    `options` are the remembered ones of its `ReadOptions`.
    """

    encoding: Encoding | None = None
    options: dict[str, Any] = field(default_factory=dict)
    n_features: int | None = None
    is_sparse: bool | None = None


def write_tables(
    store: StoreWriter,
    files: Sequence[File],
    reading: ReadOptions,
    reference: ReferenceSchema,
    tick: Tick,
) -> None:
    """Write tables as one dataset.

    This takes one pass if the first rows show every column's kind and categories, and else two.
    """
    expected = reference.encoding.names if reference.encoding else []
    first = files[0].table(reading, expected)

    def read_files(encoder: TableEncoder) -> Iterator[ParsedBatch]:
        later = (file.table(reading, first.names) for file in files[1:])
        for table in chain([first], later):
            for batch in encoder.read(table):
                tick()
                yield batch

    # Pass 1 writes X by the schema of the first rows, for as long as later ones agree with it.
    encoder = TableEncoder(first, reading, reference.encoding)
    batches = read_files(encoder)
    head = _take_head(batches, n_columns=len(first.names))
    if not head:
        raise UserError(f"{first.location} has no rows.")
    schema = encoder.schema()
    is_written = _write_features(
        store, schema, chain(_drained(head), batches), is_valid=lambda: encoder.schema() == schema
    )
    for _ in batches:  # Even if X was given up, the encoder must see every row.
        pass
    encoder.conclude()

    if not is_written:
        # Pass 2 writes X by the final schema. Its warnings would repeat those of pass 1.
        schema = encoder.schema()
        with warnings.catch_warnings(action="ignore"):
            batches = read_files(TableEncoder(first, reading, schema.encoding))
            _write_features(store, schema, batches, is_valid=lambda: True)

    if encoder.targets:
        encoder.targets.write(store)
    for role, column in encoder.id_columns.items():
        column.write(store, role)
    store.attributes |= {"encoding": schema.encoding.record(), "reading": encoder.remembered()}
    store.attributes["columns"] = list(encoder.decisions().items())
    if "groups" in encoder.id_columns:
        store.attributes["groups"] = encoder.roles.names[encoder.roles.ids["groups"]]


def _take_head(batches: Iterator[ParsedBatch], n_columns: int) -> list[ParsedBatch]:
    head = []
    n_values = 0
    while n_values < _HEAD_VALUES and (batch := next(batches, None)):
        head.append(batch)
        n_values += batch.n_rows * n_columns
    return head


def _drained(batches: list[ParsedBatch]) -> Iterator[ParsedBatch]:
    """Empty the list while yielding from it, so that each batch is freed once it is written."""
    while batches:
        yield batches.pop(0)


def _write_features(
    store: StoreWriter,
    schema: TableSchema,
    batches: Iterable[ParsedBatch],
    is_valid: Callable[[], bool],
) -> bool:
    """Write `X` and return True; or discard it and return False, once `schema` is not valid."""
    if not schema.encoding.columns:
        return False
    chunk_rows = rows_per_chunk(np.dtype(schema.dtype).itemsize * schema.encoding.n_features)
    X = Appender(store, "X", chunk_rows)
    for batch in batches:
        if not is_valid():
            store.discard("X")
            return False
        for matrix in batch.matrices(schema.encoding, schema.dtype, chunk_rows):
            X.append(matrix)
    X.finish()
    return True
