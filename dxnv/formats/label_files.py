"""Reading labels from a file of their own, and matching them to rows by id or row number."""

import re
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from dxnv._messages import UserError, matches, warn
from dxnv.formats.columns.roles import find_column
from dxnv.formats.columns.target_columns import TargetColumns
from dxnv.formats.description import Place, Table
from dxnv.formats.read_options import ReadOptions, option
from dxnv.numerics.matrices import Array
from dxnv.storage.readers import Reader, SpanReader

ROW = "row"
"""The name of a label file's column of row numbers."""

LABEL = "label"
"""The name of a label file's column of labels, where that is not the target's own."""

_SCANNED_ROWS = 2**20
"""Bounds how many of the data's ids are in memory while the labels are matched to them."""

_WHOLE_FLOAT = r"^(-?\d+)\.0$"
"""An integer id as a spreadsheet or pandas may have saved it."""


@dataclass(frozen=True)
class LabelFile:
    """The rows of a label file that have a label, in memory.

    `join_columns` say which row of the data each label is for: by id, row number or coordinates.
    `values` is (n_labels,) or (n_labels, n_targets). `place` takes a position among the labels.
    """

    table: Table
    targets: list[str]
    join_columns: dict[str, pa.Array]
    values: Array
    place: Place

    def texts(self, role: str) -> list[str]:
        """A join column as trimmed text."""
        texts = self.join_columns[role].cast(pa.string()).to_pylist()
        return [re.sub(_WHOLE_FLOAT, r"\1", (text or "").strip()) for text in texts]


class MatchedRows(NamedTuple):
    """The result of a join: row `rows[i]` of the data gets label `labels[i]` of the file."""

    rows: Array
    labels: Array


def read_labels(
    table: Table, join_positions: dict[str, int], reading: ReadOptions, *, is_text: bool
) -> LabelFile:
    """Read a table's labels, and its join columns, which are at `join_positions`."""
    positions = _label_positions(table, join_positions, reading)
    names = [table.names[at] for at in positions]
    targets = TargetColumns(names, reading, is_text=is_text or any(matches(names, reading.text)))
    for reader in targets.readers:
        reader.begin(table)
    batches = list(table.batches(sorted({*positions, *join_positions.values()}), set()))
    for batch in batches:
        targets.add([batch.columns[at] for at in positions], batch.place)
    values = targets.values()
    if values is None:
        raise UserError(f"{table.location} has no labels. Fill some in, or leave the file out.")
    for doubt in targets.readers[0].doubts():
        warn(doubt)
    labelled = np.flatnonzero(~pd.isna(values).reshape(len(values), -1).all(axis=1))
    starts = np.cumsum([0, *(batch.n_rows for batch in batches)])

    def place(label: int) -> str:
        row = labelled[label]
        number = int(np.searchsorted(starts, row, side="right")) - 1
        return batches[number].place(int(row - starts[number]))

    join_columns = {
        name: pa.concat_arrays([batch.columns[at] for batch in batches]).take(labelled)
        for name, at in join_positions.items()
    }
    return LabelFile(table, names, join_columns, values=values[labelled], place=place)


def _label_positions(
    table: Table, join_positions: dict[str, int], reading: ReadOptions
) -> list[int]:
    """The columns of labels: the targets' own, or else one named `label`, or the only other one."""
    found = [find_column(name, table.names, table.location) for name in reading.target]
    if found and all(found):
        return [at for positions in found for at in positions]
    others = [
        at for at, name in enumerate(table.names) if name and at not in join_positions.values()
    ]
    # Only `label` may stand in for a target that the user has just named.
    stand_ins = [] if "target" in reading.given() else others
    positions = matches([LABEL], table.names)[0] or stand_ins
    if len(positions) == 1:
        return positions
    wanted = reading.target[found.index([])] if reading.target else None
    fault = f"has no column {wanted!r}" if wanted else "does not show which column has the labels"
    raise UserError(f"{table.location} {fault}. Name it with {option('target')}.")


def find_id_and_row_columns(table: Table, id_names: list[str]) -> dict[str, int]:
    """The positions of a column of ids, under one of `id_names`, and of one of row numbers."""
    candidates = [(ROW, ROW), *(("id", name) for name in reversed(id_names))]
    return {
        role: at
        for role, name in candidates
        for at in find_column(name, table.names, table.location)[:1]
    }


def row_numbers(labels: LabelFile) -> Array:
    """The file's row numbers, with -1 for text that is none. 18 digits always fit in int64."""
    texts = labels.texts(ROW)
    return np.array([int(text) if re.fullmatch(r"\d{1,18}", text) else -1 for text in texts])


def match_by_id(labels: LabelFile, ids: Reader) -> MatchedRows:
    """An inner join, in one scan of the data's ids."""
    are_integers = ids.dtype.kind in "iu"
    wanted = pd.DataFrame({"id": labels.texts("id"), "label": range(len(labels.values))})
    wanted = wanted[wanted["id"] != ""]
    if are_integers:
        wanted = wanted[wanted["id"].str.fullmatch(r"-?\d{1,18}")].astype({"id": np.int64})
    found = []
    for start in range(0, ids.shape[0], _SCANNED_ROWS):
        block = pd.Series(ids[start : start + _SCANNED_ROWS], name="id")
        if not are_integers:
            block = block.astype(str).str.replace(_WHOLE_FLOAT, r"\1", regex=True)
        block.index += start
        found.append(block[block.isin(wanted["id"])].reset_index().merge(wanted, on="id"))
    pairs = pd.concat(found)
    return MatchedRows(pairs["index"].to_numpy(np.int64), pairs["label"].to_numpy(np.int64))


def refuse_conflicts(labels: LabelFile, matched: MatchedRows) -> None:
    """Raise if the file gives one row two different labels."""
    order = np.argsort(matched.rows, kind="stable")
    rows = matched.rows[order]
    positions = matched.labels[order]
    values = labels.values.reshape(len(labels.values), -1)[positions]
    conflicts = (rows[1:] == rows[:-1]) & (values[1:] != values[:-1]).any(axis=1)
    if conflicts.any():
        at = conflicts.argmax()
        first = labels.place(positions[at])
        second = labels.place(positions[at + 1])
        raise UserError(f"One row has two different labels, on {first} and on {second}.")


class LabelOverlay(SpanReader):
    """A reader of `y` that has `values` in these `rows`, and elsewhere the labels of `base`.

    Without a `base`, the other rows are unlabelled.
    """

    def __init__(self, rows: Array, values: Array, n_rows: int, base: Reader | None) -> None:
        self._positions, firsts = np.unique(rows, return_index=True)
        self._values = values[firsts]
        self._base = base
        self.shape = (n_rows, *values.shape[1:])
        self.dtype = values.dtype
        self.chunk_rows = base.chunk_rows if base else 1

    def _rows(self, start: int, stop: int) -> Array:
        if self._base:
            y = np.array(self._base[start:stop], self.dtype)
        else:
            y = np.full((stop - start, *self.shape[1:]), None, self.dtype)
        span = slice(*np.searchsorted(self._positions, [start, stop]))
        y[self._positions[span] - start] = self._values[span]
        return y
