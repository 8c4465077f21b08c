"""Reading a label file, matching its rows to the data's, and overlaying its labels on `y`."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from dxnv._messages import UserError, listed, listed_columns, matches, warn
from dxnv.formats.columns.arrow_types import kind_of
from dxnv.formats.columns.feature_encoding import BOOLEAN, CATEGORY, Column
from dxnv.formats.columns.label_marks import LabelMarks
from dxnv.formats.columns.missing import Marks, as_labels
from dxnv.formats.columns.numbers import Numbers, as_mask, is_among
from dxnv.formats.columns.roles import find_column
from dxnv.formats.columns.target_columns import TargetColumns
from dxnv.formats.columns.total_rows import Totals
from dxnv.formats.description import Place, Table
from dxnv.formats.discovery import File
from dxnv.formats.read_options import ReadOptions, option
from dxnv.formats.resaved import is_same_date, is_same_number
from dxnv.formats.tables.unsplit import UNSPLIT_HEADER, UnsplitTable
from dxnv.numerics.matrices import Array
from dxnv.storage.readers import MappedReader, Reader

ROW = "row"
"""The name of a label file's column of row numbers."""

LABEL = "label"
"""The name of a label file's column of labels, where that is not the target's own."""

CANNOT_TELL = "?"
CANNOT_TELL_WORDS = (
    CANNOT_TELL,
    "cannot tell",
    "can't tell",
    "can\N{RIGHT SINGLE QUOTATION MARK}t tell",
)
"""What stands in place of a label for a row that someone has looked at, and could not label."""

DOUBT = "doubt"
REVIEWED = "reviewed"
_MODEL_OUTPUT = re.compile(rf"(?i){DOUBT}_?|{REVIEWED}|(prediction|probability)(_.*)?")
"""The columns that dxnv writes beside the labels, to help whoever fills them in."""

_LARGEST_ROW = 2**53
"""Larger numbers are not exact as floats."""


def label_table(file: File, expected: Sequence[str] = ()) -> Table:
    """Open a label file as a table. Column names that are `expected` help to find its header."""
    if file.lines and UNSPLIT_HEADER.fullmatch(file.lines[0]) and not file.reading.delimiter:
        as_cells = replace(file.reading, delimiter=";", header=False, skip_lines=0)
        return UnsplitTable(replace(file, reading=as_cells).table())
    return file.table([*expected, LABEL])


def whole_numbers(texts: pa.Array) -> Array:
    """Texts as numbers, or NaN. As they should be whole, 1.200 is taken for 1200 and not 1.2."""
    numbers = Numbers.of(texts)
    has_decimals = as_mask(pc.match_substring(texts, "e", ignore_case=True))
    has_decimals = has_decimals | as_mask(pc.match_substring_regex(texts, "[.,]000$")).all()
    readings = numbers.usual, numbers.other
    return np.where(has_decimals, np.fmin(*readings), np.fmax(*readings))


def without_point(ids: pa.Array) -> pa.Array:
    """Ids as trimmed text, with 12.0 written as 12, as a spreadsheet or pandas may have had it."""
    if pa.types.is_floating(ids.type):  # Arrow would give a long one an exponent.
        ids = pa.array(
            [None if one != one else repr(one) for one in ids.fill_null(np.nan).tolist()]
        )
    texts = pc.utf8_trim_whitespace(ids.cast(pa.string()).fill_null(""))
    return pc.replace_substring_regex(texts, r"^(-?\d+)\.0$", r"\1")


def cannot_tell(cells: pa.Array, name: str, reading: ReadOptions) -> Array:
    """A mask of those `cells` of the label column `name` that say "cannot tell"."""
    if kind_of(cells.type) != CATEGORY:
        return np.zeros(len(cells), bool)
    texts = pc.utf8_trim_whitespace(cells.cast(pa.string()))
    classes = LabelMarks.of(name, reading).reading.not_missing
    return np.asarray(is_among(texts, CANNOT_TELL_WORDS) & ~is_among(texts, classes))


@dataclass(frozen=True)
class LabelFile:
    """The rows of a label file that have a label, in memory.

    `keys` are the join columns: "id", "row" or a cube's coordinates. `key_names` are their names in
    the table. `values` is (n_labels,) or (n_labels, n_targets), and `lines` (n_labels,) has each
    label's row in the table. `place` names a label for a message, given its index.

    `unanswered` has any other rows of the table. Its values are True for "cannot tell".
    """

    table: Table
    targets: list[str]
    keys: dict[str, pa.Array]
    key_names: dict[str, str]
    values: Array
    lines: Array
    place: Place
    unanswered: "LabelFile | None" = None

    @classmethod
    def read(
        cls,
        table: Table,
        key_positions: dict[str, int],
        reading: ReadOptions,
        *,
        is_text: bool,
        is_dense: bool = True,
        columns: Collection[str] = (),
    ) -> Self:
        """Read a table's labels, and its keys, which are at `key_positions`.

        `is_text` and `is_dense` describe the data's labels and its features. The table may have
        copies of some of its `columns`.
        """
        positions = _label_positions(table, set(key_positions.values()), reading, columns)
        names = [table.names[at] for at in positions]
        targets = TargetColumns(
            names, reading, is_text=is_text or any(matches(names, reading.text))
        )
        targets.begin(table)
        totals = Totals(table)
        wanted = sorted({*positions, *key_positions.values()})
        batches = [one for one in map(totals.without, table.batches(wanted, set())) if one.n_rows]
        totals.report()
        is_unsure = np.zeros(0, bool)
        for batch in batches:
            cells = [batch.columns[at] for at in positions]
            marks = [cannot_tell(*pair, reading) for pair in zip(cells, names, strict=True)]
            mask = np.any(marks, axis=0)
            others = pa.array(np.arange(batch.n_rows), mask=mask)
            targets.add([one.take(others) if mask.any() else one for one in cells], batch.place)
            is_unsure = np.r_[is_unsure, mask]
        targets.conclude(features_have_zeros=is_dense, is_label_file=True)
        values = targets.values()
        values = np.full(len(is_unsure), np.nan) if values is None else values
        is_blank = pd.isna(values).all(axis=tuple(range(1, values.ndim)))
        starts = np.cumsum([0, *(batch.n_rows for batch in batches)])
        keys = {
            key: pa.concat_arrays([batch.columns[at] for batch in batches] or [pa.nulls(0)])
            for key, at in key_positions.items()
        }

        def of_lines(lines: Array, values: Array) -> Any:
            def place(label: int) -> str:
                number = int(np.searchsorted(starts, lines[label], side="right")) - 1
                return batches[number].place(int(lines[label] - starts[number]))

            return cls(
                table=table,
                targets=names,
                keys={key: column.take(lines) for key, column in keys.items()},
                key_names={key: table.names[at] for key, at in key_positions.items()},
                values=values[lines],
                lines=lines,
                place=place,
            )

        unanswered = of_lines(np.flatnonzero(is_blank), is_unsure) if is_blank.any() else None
        return replace(of_lines(np.flatnonzero(~is_blank), values), unanswered=unanswered)

    def refuse_unfilled(self) -> None:
        if not (len(self.values) or (self.unanswered and self.unanswered.values.any())):
            raise UserError(
                f"{self.table.location} has no labels. Fill some in, or leave the file out."
            )

    def values_like(self, y: Reader | None) -> Array:
        """The labels, with each class that the earlier labels `y` have written as they have it."""
        values = self.values
        if y and y.shape[1:] != values.shape[1:]:
            refuse_other_kind(values, y, self.table.location)
        if not y or values.dtype.kind != "O":
            return values
        codes, classes = pd.factorize(values)
        known = y.classes if y.dtype.kind == "O" else None
        if y.dtype.kind != "O" and all(str(one).lower() in ("true", "false") for one in classes):
            return Column("", BOOLEAN).codes_of([str(one) for one in classes])[codes]
        return np.array(_as_known(list(classes), known or []), object)[codes]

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
        return list(without_point(self.keys[key]).to_pylist())

    def row_numbers(self) -> Array:
        """Each label's row number, or -1 if it has none."""
        if ROW not in self.keys:
            return np.full(len(self.values), -1)
        rows = whole_numbers(without_point(self.keys[ROW]))
        is_whole = (rows >= 0) & (rows < _LARGEST_ROW) & (rows == np.floor(rows))
        return np.where(is_whole, rows, -1).astype(np.int64)

    def refuse_conflicts(self, rows: pd.Series) -> None:
        """Raise if two different labels are for one of these `rows`, which are indexed by label."""
        labels = pd.DataFrame(self.values[rows.index], rows.index).assign(row=rows.to_numpy())
        distinct = labels.drop_duplicates().sort_values("row", kind="stable")
        if clash := distinct.index[distinct.duplicated("row", keep=False)].tolist():
            places = f"on {self.place(clash[0])} and on {self.place(clash[1])}"
            raise UserError(f"One row has two different labels, {places}.")


def _are_booleans(classes: list[Any] | None) -> bool:
    return bool(classes) and all(isinstance(one, bool) for one in classes or ())


def _as_known(classes: list[Any], known: list[Any]) -> list[Any]:
    """A later file's `classes`, each replaced by the `known` class that it stands for, if any."""
    truths = Column("", BOOLEAN).codes_of([str(one) for one in (*known, *classes)])
    if known and not np.isnan(truths).any():
        by_truth = dict(zip(truths.tolist(), known, strict=False))
        are_booleans = _are_booleans(known)
        pairs = zip(truths[len(known) :].tolist(), classes, strict=True)
        return [bool(code) if are_booleans else by_truth.get(code, str(one)) for code, one in pairs]
    texts = [str(one) for one in classes]
    absent = sorted({str(one) for one in known} - set(texts))
    # Only such classes can have been changed into something that is spelt otherwise.
    fragile = [one for one in absent if re.fullmatch(r"\d+[-/.]\d+", one)]

    def original(text: str) -> str:
        found = [one for one in fragile if is_same_number(one, text) or is_same_date(one, text)]
        return found[0] if len(found) == 1 and text not in known else text

    return [original(text) for text in texts]


def refuse_other_kind(new: Array | Reader, y: Reader | None, location: str) -> None:
    """Raise unless the `new` labels, from `location`, are of the kind of any earlier `y`."""
    if y and (y.shape[1:], y.dtype.kind == "O") != (new.shape[1:], new.dtype.kind == "O"):
        raise UserError(
            f"The labels in {location} are not of the same kind as the earlier ones: both must be "
            "classes, or true and false, or the same number of numbers."
        )


def _label_positions(
    table: Table, keys: set[int], reading: ReadOptions, columns: Collection[str]
) -> list[int]:
    """The positions of the targets, or `label`, or the only column not of the data's `columns`."""
    names = table.names
    found = [find_column(name, names, table.location) for name in reading.target]
    if found and all(found):
        return [at for positions in found for at in positions]
    others = sorted(
        {at for at, name in enumerate(names) if name.lower() not in ("", ROW, "id")} - keys
    )
    others = [at for at in others if not _MODEL_OUTPUT.fullmatch(names[at])] or others
    others = [at for at in others if names[at] not in columns] or others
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


def _as_words(y: Array) -> Array:
    """Labels that are numbers, or true and false, as text."""
    if y.dtype.kind == "O":
        return np.where(pd.isna(y), y, y.astype(str).astype(object))
    return as_labels([Marks([], [])], y, is_text=True)


class LabelOverlay(Reader):
    """A reader of `y` that has `values` in these `rows`, and elsewhere any labels of `base`."""

    def __init__(self, rows: Array, values: Array, n_rows: int, base: Reader | None) -> None:
        self._positions, firsts = np.unique(rows, return_index=True)
        self._values = values[firsts]
        self.base = base
        self._earlier = base
        self.shape = (n_rows, *values.shape[1:])
        self.dtype = values.dtype
        self.chunk_rows, self.classes = (base.chunk_rows, base.classes) if base else (1, None)
        if self.dtype.kind == "O":
            classes = [*(self.classes or ()), *pd.unique(values[pd.notna(values)])]
            if not _are_booleans(classes):
                if base and (base.dtype.kind != "O" or _are_booleans(base.classes)):
                    self._earlier = MappedReader(_as_words, base)  # A word has joined them.
                classes = [str(one) for one in classes]
            self.classes = sorted(set(classes))

    def _rows(self, start: int, stop: int) -> Array:
        y = np.empty((stop - start, *self.shape[1:]), self.dtype)
        y[:] = self._earlier[start:stop] if self._earlier else None
        span = slice(*np.searchsorted(self._positions, [start, stop]))
        y[self._positions[span] - start] = self._values[span]
        return y
