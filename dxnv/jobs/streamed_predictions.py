"""Predicting a table as it is parsed, so that a CSV file of any size needs no temporary copy."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from dxnv._messages import UserError
from dxnv.data.importing import Files
from dxnv.engine import arrays
from dxnv.engine.blas import one_blas_thread
from dxnv.engine.mapping import RowMap
from dxnv.engine.rows import tile_type
from dxnv.engine.streaming import ordered_map
from dxnv.formats.columns.id_columns import as_ids, id_texts
from dxnv.formats.columns.table_encoder import TableEncoder
from dxnv.formats.discovery import unchanged
from dxnv.formats.tables.table_export import write_encoded
from dxnv.inference.block_prediction import Answered, BlockPredictor
from dxnv.jobs.predictions import (
    CountedParts,
    TablePart,
    array_attributes,
    check_array_names,
    counts_of,
    kept_names,
    warn_of_counts,
)
from dxnv.numerics.blocks import Block, Labels
from dxnv.numerics.matrices import Array
from dxnv.storage.staging import TABLE, Destination
from dxnv.storage.writers import Appender, rows_per_chunk, writing

_BLOCK_SHARE = 1 / 8
"""A block's size, as a share of the usual one, since several are under way in one process."""

Outputs = Callable[[Any, int], BlockPredictor]
"""Gives the function to apply, for a type of kernel tiles and a least number of rows."""


class _NotNumbersError(Exception):
    """A carried column whose first rows were numbers has turned out to hold text."""


@dataclass(frozen=True)
class _Rows:
    """A `block` of features, and its `carried` ids and kept columns by their output names."""

    block: Block
    carried: dict[str, Array]


@dataclass
class _Parsing:
    """Parses `files` into `_Rows`. The carried columns with these `text_roles` are always text."""

    files: Files
    text_roles: set[str] = field(default_factory=set)
    n_rows: int = 0

    def __call__(self, outputs: BlockPredictor) -> Iterator[_Rows]:
        encoder = self.files.encoder()
        encoder.collects, self.n_rows = False, 0
        names, types = _carried_names(encoder, outputs), dict[str, pa.DataType]()
        with unchanged(self.files.files):
            for batch in encoder.batches():
                schema, start = encoder.schema(), 0
                row_bytes = max(8 * schema.encoding.n_features, outputs.row_bytes)
                size = max(int(_BLOCK_SHARE * arrays.BLOCK_BYTES / row_bytes), 1)
                columns = {
                    name: self._typed(role, batch.carried[role], types)
                    for role, name in names.items()
                }
                for X in batch.matrices(schema.encoding, schema.dtype, size):
                    carried = {name: one[start : start + size] for name, one in columns.items()}
                    yield _Rows(Block(self.n_rows, X, Labels.none()), carried)
                    start, self.n_rows = start + size, self.n_rows + len(X)
            if not self.n_rows:
                raise UserError(f"{encoder.first.location} has no rows.")
            encoder.conclude()

    def _typed(self, role: str, array: pa.Array, types: dict[str, pa.DataType]) -> Array:
        """A carried column's values, in the type that its first rows had."""
        if role in self.text_roles or types.get(role) == pa.string():
            return np.asarray(id_texts(array).to_numpy(zero_copy_only=False))
        values = as_ids(array, keeps_floats=role != "id")
        if types.setdefault(role, values.type) != values.type:
            self.text_roles.add(role)
            raise _NotNumbersError
        return np.asarray(values.to_numpy(zero_copy_only=False))


def _carried_names(encoder: TableEncoder, outputs: BlockPredictor) -> dict[str, str]:
    """The output's name for the id and for each kept column, by their keys in `Roles.carried`."""
    roles = encoder.roles
    id_name = roles.names[roles.ids["id"]] if "id" in roles.ids else None
    kept = kept_names(roles.kept_names, id_name, outputs)
    others = {role: roles.names[at] for role, at in roles.carried.items() if role not in roles.ids}
    return ({"id": "id"} if id_name else {}) | {
        key: one for key, one in others.items() if one in kept
    }


def write_streamed(outputs_for: Outputs, files: Files, output: Destination, name: str) -> int:
    """Write the outputs for every row of `files`, which messages call `name`, and count them.

    This starts again if ids that were whole numbers turn to text, since their type is then wrong.
    """
    parsing = _Parsing(files)
    while True:
        with suppress(_NotNumbersError):
            warn_of_counts(_write(outputs_for, parsing, output), name)
            return parsing.n_rows


def _write(outputs_for: Outputs, parsing: _Parsing, output: Destination) -> Array:
    """Parse, predict and write. Returns the sum of the blocks' `counts_of`."""
    blocks, head = parsing(outputs_for(np.float32, 0)), list[_Rows]()
    # A small table is predicted in the same precision as it would be from memory.
    n_known: float = np.nan
    while sum(one.block.X.nbytes for one in head) < arrays.BLOCK_BYTES:
        if not (rows := next(blocks, None)):
            n_known = parsing.n_rows
            break
        head.append(rows)
    outputs = outputs_for(tile_type(n_known, head[0].block.X.dtype), parsing.n_rows)
    part = TablePart(output.location, outputs) if output.kind == TABLE else _arrays
    predict = partial(_predicted, outputs, part)
    every = chain((head.pop(0) for _ in range(len(head))), blocks)
    parts = CountedParts(ordered_map(predict, every, "Predicting", on_threads=True))
    if output.kind == TABLE:
        write_encoded(output, parts)
    else:
        _append(parts, outputs, output)
    return parts.counts


def _predicted(outputs: BlockPredictor, part: Callable[..., Any], rows: _Rows) -> tuple[Array, Any]:
    with one_blas_thread():
        return RowMap(outputs, partial(part, carried=rows.carried))(rows.block)


def _arrays(answered: Answered, carried: dict[str, Array]) -> tuple[Array, dict[str, Array]]:
    check_array_names(carried)
    placed = answered.placed()
    return counts_of(placed), placed.answers | carried


def _append(
    parts: Iterator[dict[str, Array]], outputs: BlockPredictor, output: Destination
) -> None:
    """Write the blocks' arrays to a store, whose length is known only at the end."""
    appenders: dict[str, Appender] = {}
    with writing(output) as store:
        for part in parts:
            for name, values in part.items():
                if name not in appenders:
                    attributes = array_attributes(store, outputs, name)
                    size = rows_per_chunk(outputs.row_bytes)
                    appenders[name] = Appender(store, name, size, attributes)
                appenders[name].append(values)
        for appender in appenders.values():
            appender.finish()
