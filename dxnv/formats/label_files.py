"""Reading a label file, matching its rows to the data's, and overlaying its labels on `y`."""

import re
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
import pyarrow as pa

from dxnv._messages import UserError, listed, listed_columns, matches, warn
from dxnv.formats.columns.feature_encoding import BOOLEAN, Column
from dxnv.formats.columns.roles import find_column
from dxnv.formats.columns.target_columns import TargetColumns
from dxnv.formats.description import Place, Table
from dxnv.formats.read_options import ReadOptions, option
from dxnv.numerics.matrices import Array
from dxnv.storage.readers import Reader

ROW = "row"
"""The name of a label file's column of row numbers."""

LABEL = "label"
"""The name of a label file's column of labels, where that is not the target's own."""

DOUBT = "doubt"
_MODEL_OUTPUT = re.compile(rf"{DOUBT}_?|(prediction|probability)(_.*)?")
"""The columns that dxnv writes beside the labels, to help whoever fills them in."""

_SCANNED_ROWS = 2**20
"""Bounds how many of the data's ids are in memory while the labels are matched to them."""

_WHOLE_FLOAT = r"^(-?\d+)\.0$"
"""An integer id as a spreadsheet or pandas may have saved it."""


@dataclass(frozen=True)
class LabelFile:
    """The rows of a label file that have a label, in memory.

    `keys` are the join columns: "id", "row" or a cube's coordinates. `key_names` are their names in
    the table. `values` is (n_labels,) or (n_labels, n_targets), and `lines` (n_labels,) has each
    label's row in the table. `place` names a label for a message, given its index.
    """

    table: Table
    targets: list[str]
    keys: dict[str, pa.Array]
    key_names: dict[str, str]
    values: Array
    lines: Array
    place: Place

    @classmethod
    def read(
        cls, table: Table, key_positions: dict[str, int], reading: ReadOptions, *, is_text: bool
    ) -> Self:
        """Read a table's labels, and its keys, which are at `key_positions`."""
        positions = _label_positions(table, set(key_positions.values()), reading)
        names = [table.names[at] for at in positions]
        targets = TargetColumns(
            names, reading, is_text=is_text or any(matches(names, reading.text))
        )
        for reader in targets.readers:
            reader.begin(table)
        batches = list(table.batches(sorted({*positions, *key_positions.values()}), set()))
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
            number = int(np.searchsorted(starts, labelled[label], side="right")) - 1
            return batches[number].place(int(labelled[label] - starts[number]))

        keys = {
            key: pa.concat_arrays([batch.columns[at] for batch in batches]).take(labelled)
            for key, at in key_positions.items()
        }
        return cls(
            table=table,
            targets=names,
            keys=keys,
            key_names={key: table.names[at] for key, at in key_positions.items()},
            values=values[labelled],
            lines=labelled,
            place=place,
        )

    def values_like(self, y: Reader | None) -> Array:
        """The labels, checked to be of the same kind as `y`. For a boolean `y`, text is parsed."""
        values = self.values
        if y and y.classes and isinstance(y.classes[0], bool):
            codes = Column("", BOOLEAN).codes_of([str(value) for value in values])
            values = codes if np.isnan(codes).any() else (codes > 0).astype(object)
        refuse_other_kind(values, y, self.table.location)
        return values

    def report_misses(self, missed: Array, fault: str, hint: str) -> None:
        """Warn of the labels in the mask `missed`, which match no row. Raise if all are missed."""
        if missed.any():
            places = listed([self.place(at) for at in np.flatnonzero(missed)[:3]])
            message = (
                f"{missed.sum():,} of {len(missed):,} labels {fault}, such as {places}. {hint}"
            )
            if missed.all():
                raise UserError(message)
            warn(f"{message} They were left out.")

    def texts(self, key: str) -> list[str]:
        """The join column `key` as trimmed text, with 12.0 written as 12."""
        texts = self.keys[key].cast(pa.string()).to_pylist()
        return [re.sub(_WHOLE_FLOAT, r"\1", (text or "").strip()) for text in texts]

    def row_numbers(self) -> Array:
        """Each label's row number, or -1 if it has none. 18 digits always fit in int64."""
        texts = self.texts(ROW) if ROW in self.keys else [""] * len(self.values)
        return np.array([int(text) if re.fullmatch(r"\d{1,18}", text) else -1 for text in texts])

    def rows_with_ids(self, ids: Reader) -> pd.Series:
        """The data's row numbers that match each label's id, indexed by label. Reads `ids` once."""
        are_integers = ids.dtype.kind in "iu"
        wanted = pd.DataFrame({"id": self.texts("id")}).query("id != ''").reset_index(names="label")
        if are_integers:
            wanted = wanted[wanted["id"].str.fullmatch(r"-?\d{1,18}")].astype({"id": np.int64})
        found = []
        for start in range(0, ids.shape[0], _SCANNED_ROWS):
            block = pd.Series(ids[start : start + _SCANNED_ROWS], name="id")
            if not are_integers:
                block = block.astype(str).str.replace(_WHOLE_FLOAT, r"\1", regex=True)
            block.index += start
            found.append(block[block.isin(wanted["id"])].reset_index().merge(wanted, on="id"))
        return pd.concat(found).set_index("label")["index"]

    def refuse_conflicts(self, rows: pd.Series) -> None:
        """Raise if two different labels are for one of these `rows`, which are indexed by label."""
        labels = pd.DataFrame(self.values[rows.index], rows.index).assign(row=rows.to_numpy())
        distinct = labels.drop_duplicates().sort_values("row", kind="stable")
        if clash := distinct.index[distinct.duplicated("row", keep=False)].tolist():
            places = f"on {self.place(clash[0])} and on {self.place(clash[1])}"
            raise UserError(f"One row has two different labels, {places}.")


def refuse_other_kind(new: Array | Reader, y: Reader | None, location: str) -> None:
    """Raise unless the `new` labels, from `location`, are of the kind of any earlier `y`."""
    if y and (y.shape[1:], y.dtype.kind == "O") != (new.shape[1:], new.dtype.kind == "O"):
        raise UserError(
            f"The labels in {location} are not of the same kind as the earlier ones: both must be "
            "classes, or true and false, or the same number of numbers."
        )


def _label_positions(table: Table, keys: set[int], reading: ReadOptions) -> list[int]:
    """The positions of the label columns: the targets, or `label`, or the only other column."""
    names = table.names
    found = [find_column(name, names, table.location) for name in reading.target]
    if found and all(found):
        return [at for positions in found for at in positions]
    others = sorted({at for at, name in enumerate(names) if name not in ("", ROW, "id")} - keys)
    others = [at for at in others if not _MODEL_OUTPUT.fullmatch(names[at])] or others
    # If the user gave the target by name, and not by number, only `label` may replace it.
    is_named = not all(name.lstrip("-").isdigit() for name in reading.given().get("target", []))
    positions = matches([LABEL], names)[0] or ([] if is_named else others)
    if len(positions) == 1:
        return positions
    wanted = reading.target[found.index([])] if reading.target else None
    fault = f"has no column {wanted!r}" if wanted else "does not show which column has the labels"
    raise UserError(
        f"{table.location} {fault}. Name it with {option('target')}. "
        f"It has {listed_columns(names)}."
    )


class LabelOverlay(Reader):
    """A reader of `y` that has `values` in these `rows`, and elsewhere any labels of `base`."""

    def __init__(self, rows: Array, values: Array, n_rows: int, base: Reader | None) -> None:
        self._positions, firsts = np.unique(rows, return_index=True)
        self._values = values[firsts]
        self._base = base
        self.shape = (n_rows, *values.shape[1:])
        self.dtype = values.dtype
        if base:
            self.chunk_rows, self.classes = base.chunk_rows, base.classes

    def _rows(self, start: int, stop: int) -> Array:
        y = np.empty((stop - start, *self.shape[1:]), self.dtype)
        y[:] = self._base[start:stop] if self._base else None
        span = slice(*np.searchsorted(self._positions, [start, stop]))
        y[self._positions[span] - start] = self._values[span]
        return y
