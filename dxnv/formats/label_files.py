"""Labels that come in a file of their own, and are joined to the rows by id, number or position."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from dxnv._messages import matches, warn
from dxnv.formats.columns.target_columns import TargetColumns
from dxnv.formats.columns.type_inference import Place
from dxnv.formats.discovery import files_of
from dxnv.formats.read_options import ReadOptions, option
from dxnv.formats.tables.table import Table, find
from dxnv.numerics.matrices import Array
from dxnv.storage.readers import Reader, SpanReader
from dxnv.storage.writers import rows_per_chunk

ROW, LABEL = "row", "label"
_SCANNED_ROWS = 2**20
_REPORTED = 3


@dataclass(frozen=True)
class LabelFile:
    """The labelled rows of a small table. `keys` are its columns that say which row is meant."""

    table: Table
    targets: list[str]
    keys: dict[str, Any]
    values: Array
    place: Place

    def report_misses(self, missed: Array, fault: str, hint: str) -> None:
        if not missed.any():
            return
        listed = ", ".join(self.place(at) for at in np.flatnonzero(missed)[:_REPORTED])
        message = f"{missed.sum():,} of {len(missed):,} labels {fault}, such as {listed}. {hint}"
        if missed.all():
            raise ValueError(message)
        warn(f"{message} They were left out.")


def label_tables(reading: ReadOptions) -> list[Table]:
    plain = ReadOptions(target=reading.target, id=reading.id, missing=reading.missing)
    files = [file for location in reading.labels for file in files_of(location)]
    return [file.table(plain, [ROW, "id"]) for file in files]


def read_labels(
    table: Table, keys: dict[str, int], reading: ReadOptions, *, is_text: bool
) -> LabelFile | None:
    """None if no row has a label, as in a list of suggestions that is not filled in yet."""
    found = [find(name, table.names, table.location, required=False) for name in reading.target]
    positions = [at for at in found if at is not None]
    if not positions or None in found:
        rest = [
            at
            for at, name in enumerate(table.names)
            if at not in keys.values() and name not in ("", ROW, "id")
        ]
        positions = matches([LABEL], table.names)[0] or rest
        if len(positions) != 1 or (
            reading.target
            and "target" not in reading.inherited
            and table.names[positions[0]].lower() != LABEL
        ):
            wanted = reading.target[found.index(None)] if reading.target else None
            lack = (
                f"has no column {wanted!r}"
                if wanted
                else "does not show which column has the labels"
            )
            raise ValueError(f"{table.location} {lack}. Name it with {option('target')}.")
    names = [table.names[at] for at in positions]
    targets = TargetColumns(names, reading, is_text=is_text or any(matches(names, reading.text)))
    for reader in targets.readers:
        reader.begin(table)
    batches = list(table.batches(sorted({*positions, *keys.values()}), set()))
    for batch in batches:
        targets.add([batch.columns[at] for at in positions], batch.place)
    if (values := targets.values()) is None:
        return None
    rows = np.flatnonzero(~pd.isna(values).reshape(len(values), -1).all(axis=1))
    starts = np.cumsum([0, *(batch.n_rows for batch in batches)])

    def place(at: int) -> str:
        number = int(np.searchsorted(starts, rows[at], side="right")) - 1
        return batches[number].place(int(rows[at] - starts[number]))

    columns = {
        key: pa.concat_arrays([batch.columns[at] for batch in batches]).take(rows)
        for key, at in keys.items()
    }
    return LabelFile(table, names, columns, values[rows], place)


def key_of(table: Table, reading: ReadOptions, *, has_ids: bool) -> dict[str, int]:
    """An id is the safer key, since it survives a change in the rows' order."""
    choices = [("id", reading.id), ("id", "id")] * has_ids + [(ROW, ROW)]
    for key, name in choices:
        if name and (at := find(name, table.names, table.location, required=False)) is not None:
            return {key: at}
    ids = f"{reading.id or 'id'!r}, or " if has_ids else ""
    hint = "" if has_ids else f" To join by an id, name the data's with {option('id')}."
    raise ValueError(
        f"{table.location} does not say which rows its labels are for. It needs a column {ids}"
        f"{ROW!r} with row numbers counted from 0.{hint}"
    )


def _plain(text: str) -> str:
    """A spreadsheet may add .0 to a whole number, and dxnv an apostrophe before a formula."""
    return re.sub(r"^'(?=\s*[=+\-@])|^(-?\d+)\.0$", r"\1", text.strip())


def rows_by_key(labels: LabelFile, ids: Reader | None, n_rows: int) -> tuple[Array, Array]:
    """Rows of the data, and which label each gets."""
    ((key, column),) = labels.keys.items()
    texts = [_plain(text or "") for text in column.cast(pa.string()).to_pylist()]
    if key == ROW or ids is None:
        numbers = np.array([int(text) if re.fullmatch(r"\d{1,18}", text) else -1 for text in texts])
        if (wrong := (numbers < 0) | (numbers >= n_rows)).any():
            raise ValueError(
                f"The row on {labels.place(int(wrong.argmax()))} is {texts[wrong.argmax()]!r}, but "
                f"the data has the rows 0 to {n_rows - 1:,}."
            )
        return numbers, np.arange(len(numbers))
    wanted, found = pd.DataFrame({"key": texts, "label": range(len(texts))}), []
    wanted = wanted[wanted["key"] != ""]
    if ids.dtype.kind in "iu":
        wanted = wanted[wanted["key"].str.fullmatch(r"-?\d{1,18}")].astype({"key": np.int64})
    for top in range(0, n_rows, _SCANNED_ROWS):
        keys = pd.Series(ids[top : top + _SCANNED_ROWS], name="key")
        if ids.dtype.kind not in "iu":
            keys = keys.astype(str).str.replace(r"^(-?\d+)\.0$", r"\1", regex=True)
        keys.index += top
        found.append(keys[keys.isin(wanted["key"])].reset_index().merge(wanted, on="key"))
    pairs = pd.concat(found)
    missed = ~np.isin(np.arange(len(texts)), pairs["label"])
    labels.report_misses(missed, "have an id that is not in the data", "Check the ids.")
    return pairs["index"].to_numpy(np.int64), pairs["label"].to_numpy(np.int64)


def refuse_conflicts(labels: LabelFile, rows: Array, chosen: Array) -> None:
    order = np.argsort(rows, kind="stable")
    values = labels.values[chosen[order]].reshape(len(rows), -1)
    differ = (rows[order][1:] == rows[order][:-1]) & (values[1:] != values[:-1]).any(axis=1)
    if differ.any():
        first, second = (labels.place(at) for at in chosen[order][differ.argmax() :][:2])
        raise ValueError(f"One row has two different labels, on {first} and on {second}.")


class Placed(SpanReader):
    """A reader of `y`: these labels in these rising rows, and elsewhere those of `base`."""

    def __init__(self, rows: Array, values: Array, n_rows: int, base: Reader | None) -> None:
        self._positions, self._values, self._base = rows, values, base
        self.shape, self.dtype = (n_rows, *values.shape[1:]), values.dtype
        self.chunk_rows = base.chunk_rows if base else 1
        kind = self.shape[1:], self.dtype.kind == "O"
        if base and (base.shape[1:], base.dtype.kind == "O") != kind:
            raise ValueError(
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


def chunks_of(y: Reader) -> Sequence[slice]:
    size = rows_per_chunk(y.row_bytes)
    return [slice(top, top + size) for top in range(0, y.shape[0], size)]
