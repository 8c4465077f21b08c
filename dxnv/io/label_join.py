"""Joining label files to the right rows, of the data and of any unlabelled set."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from dxnv._messages import UserError, warn
from dxnv.formats.columns.feature_encoding import BOOLEAN, Column
from dxnv.formats.cubes.points import find_coordinate_columns, match_by_point, merge_by_grid_cell
from dxnv.formats.description import Table
from dxnv.formats.discovery import files_of
from dxnv.formats.label_files import (
    ROW,
    LabelFile,
    LabelOverlay,
    MatchedRows,
    find_id_and_row_columns,
    match_by_id,
    read_labels,
    refuse_conflicts,
    row_numbers,
)
from dxnv.formats.read_options import ReadOptions, option
from dxnv.io.datasets import Source, read_at
from dxnv.numerics.matrices import Array

_LISTED_MISSES = 3
"""Unmatched labels that a message gives as examples."""

Matches = dict[int, MatchedRows]
"""The rows that a file's labels match, by the source's position, likeliest source first."""


def label_tables(reading: ReadOptions) -> list[Table]:
    """The tables that `reading.labels` names."""
    files = [file for location in reading.labels for file in files_of(location, reading)]
    return [file.table([ROW, "id"]) for file in files]


def with_label_files(
    sources: Sequence[Source], reading: ReadOptions, *, classes: bool = False
) -> list[Source]:
    """The data and any unlabelled set, with the files `reading.labels` laid over their labels.

    A later file's label replaces an earlier one. With `classes`, numbers that share a cube's grid
    cell give it their mode instead of their mean.
    """
    sources = list(sources)
    reading = reading.inheriting(sources[0].options)
    id_names = [*filter(None, [reading.id, *(one.options.get("id") for one in sources)]), "id"]
    for table in label_tables(reading):
        data = sources[0]
        if data.cube:
            join_positions = find_coordinate_columns(table, data.cube)
        else:
            join_positions = find_id_and_row_columns(table, id_names)
            _refuse_unjoinable(table, join_positions, sources, id_names[0])
        is_text = bool(data.labels and data.labels.dtype.kind == "O")
        labels = read_labels(table, join_positions, reading, is_text=is_text)
        values = _like_earlier(labels, data)
        # The data gets labels in any case, if only empty ones, which show their kind.
        matches = {0: MatchedRows(np.arange(0), np.arange(0))} | _match(labels, sources, reading)
        for at, matched in matches.items():
            source = sources[at]
            rows, found = matched.rows, values[matched.labels]
            if source.cube:
                rows, found = merge_by_grid_cell(rows, found, classes=classes)
            else:
                refuse_conflicts(labels, matched)
            sources[at] = replace(
                source, labels=LabelOverlay(rows, found, len(source), source.labels)
            )
        options = (
            {"target": labels.targets}
            | data.options
            | ({"target": reading.target} if reading.target else {})
        )
        sources[0] = replace(sources[0], options=options)
    return sources


def _refuse_unjoinable(
    table: Table, positions: dict[str, int], sources: list[Source], id_name: str
) -> None:
    has_ids = any(source.ids for source in sources)
    if ROW not in positions and not (has_ids and "id" in positions):
        ids = f"{id_name!r}, or " if has_ids else ""
        hint = "" if has_ids else f" To join by an id, name the data's with {option('id')}."
        raise UserError(
            f"{table.location} does not say which rows its labels are for. It needs a column {ids}"
            f"{ROW!r} with row numbers counted from 0.{hint}"
        )


def _like_earlier(labels: LabelFile, data: Source) -> Array:
    """The file's labels, which must be of the kind that the data's are. Text may spell booleans."""
    values = labels.values
    if not data.labels:
        return values
    if data.has_boolean_labels and values.dtype.kind == "O":
        codes = Column("", BOOLEAN).codes_of([str(value) for value in values])
        if np.isnan(codes).any():
            place = labels.place(int(np.isnan(codes).argmax()))
            raise UserError(f"The label on {place} is neither true nor false, as the others are.")
        values = (codes > 0).astype(object if data.labels.dtype.kind == "O" else float)
    are_classes = values.dtype.kind == "O"
    if data.labels.shape[1:] != values.shape[1:] or (data.labels.dtype.kind == "O") != are_classes:
        raise UserError(
            f"The labels in {labels.table.location} are not of the same kind as the earlier ones: "
            "both must be classes, or the same number of numbers."
        )
    return values


def _match(labels: LabelFile, sources: list[Source], reading: ReadOptions) -> Matches:
    """Give each label to the likeliest source that has a row for it, and report the others."""
    if sources[0].cube:
        matches = {
            at: match_by_point(labels, one.cube, reading)
            for at, one in enumerate(sources)
            if one.cube
        }
        fault = f"are not near any cell of {sources[0].name}"
        hint = f"Check that they use its coordinates, or widen {option('tolerance')}."
    elif "id" in labels.join_columns and any(source.ids for source in sources):
        matches = _by_id(labels, sources)
        fault, hint = "have an id that is not in the data", "Check the ids."
    else:
        return _by_row_number(labels, sources)
    missed = np.ones(len(labels.values), bool)
    kept = {}
    for at, matched in matches.items():
        is_new = missed[matched.labels]
        missed[matched.labels] = False
        if is_new.any():
            kept[at] = MatchedRows(matched.rows[is_new], matched.labels[is_new])
    if missed.any():
        listed = ", ".join(labels.place(at) for at in np.flatnonzero(missed)[:_LISTED_MISSES])
        message = f"{missed.sum():,} of {len(missed):,} labels {fault}, such as {listed}. {hint}"
        if missed.all():
            raise UserError(message)
        warn(f"{message} They were left out.")
    return kept


def _by_id(labels: LabelFile, sources: list[Source]) -> Matches:
    """Match by id. Two sets may use the same ids, so the one that fits the whole file comes first.

    It fits best if it has the ids at the file's row numbers, as the one that `suggest` read does.
    """
    matches = {at: match_by_id(labels, one.ids) for at, one in enumerate(sources) if one.ids}
    rows = row_numbers(labels) if ROW in labels.join_columns else np.full(len(labels.values), -1)
    fits = {
        at: (len(np.unique(one.labels)), int((rows[one.labels] == one.rows).sum()))
        for at, one in matches.items()
    }
    if (
        len(fits) > 1
        and fits[0] == fits[1]
        and fits[0][0]
        and not np.setdiff1d(matches[1].labels, matches[0].labels).size
    ):
        doubt = f"Its ids are in both {sources[0].name} and {sources[1].name}."
        fix = "If those are different rows, give them different ids."
        _doubt(labels, sources[0], matches[0].rows if fits[0][1] else rows[:0], doubt, fix)
    return {at: matches[at] for at in sorted(fits, key=fits.__getitem__, reverse=True)}


def _by_row_number(labels: LabelFile, sources: list[Source]) -> Matches:
    """Match by row number, in the first source that is long enough."""
    rows = row_numbers(labels)
    n_rows = max(map(len, sources))
    if (wrong := (rows < 0) | (rows >= n_rows)).any():
        first = int(wrong.argmax())
        raise UserError(
            f"The row on {labels.place(first)} is {labels.texts(ROW)[first]!r}, but "
            f"the data has the rows 0 to {n_rows - 1:,}."
        )
    possible = [at for at, source in enumerate(sources) if rows.max() < len(source)]
    data = sources[0]
    fix = f"Name a column of ids with {option('id')}, here and for `dxnv suggest`."
    if possible == [1]:
        warn(
            f"{labels.table.location} has rows beyond {data.name}, so it labels {sources[1].name}."
        )
    elif len(possible) > 1:
        _doubt(labels, data, rows, f"Its rows could count {data.name} or {sources[1].name}.", fix)
    elif "id" in labels.join_columns:
        _doubt(labels, data, rows, f"It has ids, but {data.name} has none to check them by.", fix)
    return {possible[0]: MatchedRows(rows, np.arange(len(rows)))}


def _doubt(labels: LabelFile, data: Source, rows: Array, doubt: str, fix: str) -> None:
    """Where a file may be for other rows than the data's: refuse to replace labels, or else warn.

    Data without any labels leaves no doubt, since it was given to be labelled.
    """
    if data.labels is None:
        return
    if not pd.isna(read_at(data.labels, rows)).all():
        raise UserError(
            f"It is not certain which rows {labels.table.location} labels. {doubt} {fix}"
        )
    warn(f"{labels.table.location} was taken to label {data.name}. {doubt} {fix}")
