"""Writing users' tables as a dataset, a block of rows at a time."""

import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

import numpy as np

from dxnv.formats.columns.feature_encoding import Encoding
from dxnv.formats.columns.table_encoder import Parsed, TableEncoder, TableSchema
from dxnv.formats.discovery import File
from dxnv.formats.read_options import ReadOptions
from dxnv.formats.tables.table import Table
from dxnv.storage.writers import Appender, StoreWriter, rows_per_chunk

_HEAD_CELLS = 2**22

Tick = Callable[[], None]
"""Called after each block, for progress."""


@dataclass(frozen=True)
class ReferenceSchema:
    """How earlier data became features. `options` are the remembered ones of its `ReadOptions`."""

    encoding: Encoding | None = None
    options: dict[str, Any] = field(default_factory=dict)
    width: int | None = None
    is_sparse: bool | None = None


def write_tables(
    store: StoreWriter,
    files: Sequence[File],
    reading: ReadOptions,
    reference: ReferenceSchema,
    tick: Tick,
) -> None:
    """One read, if the first rows show every category and kind; else a second."""
    expected = reference.encoding.names if reference.encoding else []
    first = files[0].table(reading, expected)

    def parts(encoder: TableEncoder) -> Iterator[Parsed]:
        later: Iterator[Table] = (file.table(reading, first.names) for file in files[1:])
        for table in chain([first], later):
            for parsed in encoder.read(table):
                tick()
                yield parsed

    encoder = TableEncoder(first, reading, reference.encoding)
    stream, head, n_cells = parts(encoder), [], 0
    while n_cells < _HEAD_CELLS and (parsed := next(stream, None)):
        head.append(parsed)
        n_cells += parsed.n_rows * len(first.names)
    if not head:
        raise ValueError(f"{first.location} has no rows.")
    layout = encoder.layout()
    is_whole = _write(
        store, layout, chain(_drained(head), stream), lambda: encoder.layout() == layout
    )
    for _ in stream:
        pass
    encoder.conclude()
    if not is_whole:
        layout = encoder.layout()
        with warnings.catch_warnings(action="ignore"):
            _write(
                store, layout, parts(TableEncoder(first, reading, layout.encoding)), lambda: True
            )
    if encoder.targets:
        encoder.targets.write(store)
    for name, keys in encoder.keys.items():
        keys.write(store, name)
    store.attributes |= {"encoding": layout.encoding.record(), "reading": encoder.remembered()}
    store.attributes["columns"] = list(encoder.decisions().items())
    if "groups" in encoder.keys:
        store.attributes["groups"] = encoder.roles.names[encoder.roles.beside["groups"]]


def _drained(parts: list[Parsed]) -> Iterator[Parsed]:
    while parts:
        yield parts.pop(0)


def _write(
    store: StoreWriter, layout: TableSchema, parts: Iterable[Parsed], holds: Callable[[], bool]
) -> bool:
    """Gives up, and returns False, once the layout no longer `holds`."""
    if not layout.encoding.columns:
        return False
    row_bytes = np.dtype(layout.dtype).itemsize * layout.encoding.width
    X = Appender(store, "X", size := rows_per_chunk(row_bytes))
    for parsed in parts:
        if not holds():
            store.discard("X")
            return False
        for matrix in parsed.matrices(layout.encoding, layout.dtype, size):
            X.append(matrix)
    X.finish()
    return True
