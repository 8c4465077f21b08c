"""Reading labels from a file of their own, and matching them to rows by id or row number."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from dxnv._messages import UserError, matches, warn
from dxnv.formats.columns.target_columns import TargetColumns
from dxnv.formats.discovery import files_of
from dxnv.formats.read_options import ReadOptions, option
from dxnv.formats.tables.table import Place, Table, find
from dxnv.numerics.matrices import Array
from dxnv.storage.readers import Reader, SpanReader
from dxnv.storage.writers import rows_per_chunk

ROW = "row"
"""The name of a label file's column of row numbers."""

LABEL = "label"
"""The name of a label file's column of labels, where that is not the target's own."""

_SCANNED_ROWS = 2**20
"""Bounds how many of the data's ids are in memory while the labels are matched to them."""

_LISTED_MISSES = 3
"""Unmatched labels that a message gives as examples."""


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

    def report_misses(self, missed: Array, fault: str, hint: str) -> None:
        """Warn of the labels that matched no row, or raise if none matched."""
        if not missed.any():
            return
        listed = ", ".join(self.place(at) for at in np.flatnonzero(missed)[:_LISTED_MISSES])
        message = f"{missed.sum():,} of {len(missed):,} labels {fault}, such as {listed}. {hint}"
        if missed.all():
            raise UserError(message)
        warn(f"{message} They were left out.")


class MatchedRows(NamedTuple):
    """The result of a join: row `rows[i]` of the data gets label `labels[i]` of the file."""

    rows: Array
    labels: Array


def label_tables(reading: ReadOptions) -> list[Table]:
    """The tables that `reading.labels` names. Each one's dialect is sniffed for itself."""
    plain = ReadOptions(target=reading.target, id=reading.id, missing=reading.missing)
    files = [file for location in reading.labels for file in files_of(location)]
    return [file.table(plain, [ROW, "id"]) for file in files]


def read_labels(
    table: Table, join_positions: dict[str, int], reading: ReadOptions, *, is_text: bool
) -> LabelFile | None:
    """Read a table's labels, and its join columns, which are at `join_positions`.

    Returns None if no row has a label, as in a list of suggestions that is not filled in yet.
    """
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
        return None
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
    return LabelFile(
        table=table, targets=names, join_columns=join_columns, values=values[labelled], place=place
    )


def _label_positions(
    table: Table, join_positions: dict[str, int], reading: ReadOptions
) -> list[int]:
    """The columns of labels: the targets' own, or else one named `label`, or the only other one."""
    found = [find(name, table.names, table.location, required=False) for name in reading.target]
    if found and None not in found:
        return [at for at in found if at is not None]
    others = [
        at
        for at, name in enumerate(table.names)
        if at not in join_positions.values() and name not in ("", ROW, "id")
    ]
    positions = matches([LABEL], table.names)[0] or others
    # Only `label` may stand in for a target that the user has just named.
    user_named_target = reading.target and "target" not in reading.inherited
    if len(positions) == 1 and (
        not user_named_target or table.names[positions[0]].lower() == LABEL
    ):
        return positions
    wanted = reading.target[found.index(None)] if reading.target else None
    fault = f"has no column {wanted!r}" if wanted else "does not show which column has the labels"
    raise UserError(f"{table.location} {fault}. Name it with {option('target')}.")


def find_id_or_row_column(table: Table, reading: ReadOptions, *, has_ids: bool) -> dict[str, int]:
    """The column to join on, as `{"id": position}` or `{"row": position}`.

    An id is preferred if the data `has_ids`, since it survives a change in the rows' order.
    """
    candidates = [("id", reading.id), ("id", "id"), (ROW, ROW)] if has_ids else [(ROW, ROW)]
    for role, name in candidates:
        at = find(name, table.names, table.location, required=False) if name else None
        if at is not None:
            return {role: at}
    ids = f"{reading.id or 'id'!r}, or " if has_ids else ""
    hint = "" if has_ids else f" To join by an id, name the data's with {option('id')}."
    raise UserError(
        f"{table.location} does not say which rows its labels are for. It needs a column {ids}"
        f"{ROW!r} with row numbers counted from 0.{hint}"
    )


def match_by_id_or_row(labels: LabelFile, ids: Reader | None, n_rows: int) -> MatchedRows:
    """Match labels to the data's rows, by the column that `find_id_or_row_column` found."""
    ((role, column),) = labels.join_columns.items()
    texts = [_original_id(text or "") for text in column.cast(pa.string()).to_pylist()]
    if role == ROW or ids is None:
        return _match_by_row_number(labels, texts, n_rows)
    return _match_by_id(labels, texts, ids, n_rows)


def _original_id(text: str) -> str:
    """Without the .0 that a spreadsheet adds to an integer, or dxnv's apostrophe on a formula."""
    return re.sub(r"^'(?=\s*[=+\-@])|^(-?\d+)\.0$", r"\1", text.strip())


def _match_by_row_number(labels: LabelFile, texts: list[str], n_rows: int) -> MatchedRows:
    # 18 digits always fit in int64.
    rows = np.array([int(text) if re.fullmatch(r"\d{1,18}", text) else -1 for text in texts])
    wrong = (rows < 0) | (rows >= n_rows)
    if wrong.any():
        first = int(wrong.argmax())
        raise UserError(
            f"The row on {labels.place(first)} is {texts[first]!r}, but "
            f"the data has the rows 0 to {n_rows - 1:,}."
        )
    return MatchedRows(rows, np.arange(len(rows)))


def _match_by_id(labels: LabelFile, texts: list[str], ids: Reader, n_rows: int) -> MatchedRows:
    """An inner join, in one scan of the data's ids."""
    are_integers = ids.dtype.kind in "iu"
    wanted = pd.DataFrame({"id": texts, "label": range(len(texts))})
    wanted = wanted[wanted["id"] != ""]
    if are_integers:
        wanted = wanted[wanted["id"].str.fullmatch(r"-?\d{1,18}")].astype({"id": np.int64})
    found = []
    for start in range(0, n_rows, _SCANNED_ROWS):
        block = pd.Series(ids[start : start + _SCANNED_ROWS], name="id")
        if not are_integers:
            block = block.astype(str).str.replace(r"^(-?\d+)\.0$", r"\1", regex=True)
        block.index += start
        found.append(block[block.isin(wanted["id"])].reset_index().merge(wanted, on="id"))
    pairs = pd.concat(found)
    missed = ~np.isin(np.arange(len(texts)), pairs["label"])
    labels.report_misses(missed, "have an id that is not in the data", "Check the ids.")
    return MatchedRows(pairs["index"].to_numpy(np.int64), pairs["label"].to_numpy(np.int64))


def refuse_conflicts(labels: LabelFile, matched: MatchedRows) -> None:
    """Raise if the file gives one row two different labels."""
    order = np.argsort(matched.rows, kind="stable")
    rows = matched.rows[order]
    positions = matched.labels[order]
    values = labels.values[positions].reshape(len(rows), -1)
    conflicts = (rows[1:] == rows[:-1]) & (values[1:] != values[:-1]).any(axis=1)
    if conflicts.any():
        at = conflicts.argmax()
        first = labels.place(positions[at])
        second = labels.place(positions[at + 1])
        raise UserError(f"One row has two different labels, on {first} and on {second}.")


class LabelOverlay(SpanReader):
    """A reader of `y` that has `values` in the sorted `rows`, and elsewhere the labels of `base`.

    Without a `base`, the other rows are unlabelled.
    """

    def __init__(self, rows: Array, values: Array, n_rows: int, base: Reader | None) -> None:
        self._positions = rows
        self._values = values
        self._base = base
        self.shape = (n_rows, *values.shape[1:])
        self.dtype = values.dtype
        self.chunk_rows = base.chunk_rows if base else 1
        are_classes = self.dtype.kind == "O"
        if base and (base.shape[1:] != self.shape[1:] or (base.dtype.kind == "O") != are_classes):
            raise UserError(
                "The labels in the file are not of the same kind as the earlier ones: both must "
                "be classes, or the same number of numbers."
            )

    def _rows(self, start: int, stop: int) -> Array:
        if self._base:
            y = np.array(self._base[start:stop], self.dtype)
        else:
            y = np.full((stop - start, *self.shape[1:]), None, self.dtype)
        span = slice(*np.searchsorted(self._positions, [start, stop]))
        y[self._positions[span] - start] = self._values[span]
        return y


def chunk_slices(y: Reader) -> Sequence[slice]:
    """Slices that cover the rows of `y`, each the size of a stored chunk."""
    size = rows_per_chunk(y.row_bytes)
    return [slice(start, start + size) for start in range(0, y.shape[0], size)]
