"""Joining label files to the right rows, of the data and of any unlabelled set.

A *match* is a Series of a source's rows, indexed by the positions of their labels in the file.
Labels for a cube or a raster are joined by `grid_labels.py`.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from dxnv._messages import UserError, warn
from dxnv.formats.columns.roles import find_column
from dxnv.formats.cubes.gridded import GriddedSource
from dxnv.formats.description import Description, Table
from dxnv.formats.discovery import File, files_of, unchanged
from dxnv.formats.geo_files import without_sidecars
from dxnv.formats.label_files import ROW, LabelFile, LabelOverlay
from dxnv.formats.read_options import ReadOptions, option
from dxnv.io.datasets import Source
from dxnv.io.grid_labels import GridJoin, grid_label_options
from dxnv.numerics.matrices import Array

_KEY_NAMES = (ROW, "id")


def _label_files(reading: ReadOptions) -> list[File]:
    return [file for path in reading.labels for file in without_sidecars(files_of(path, reading))]


def label_options(reading: ReadOptions, data: Description) -> set[str]:
    """The reading options that apply to the files `reading.labels`, as labels of `data`."""
    files = _label_files(reading)
    if isinstance(data, GriddedSource):
        usable = {name for file in files for name in grid_label_options(file)}
    else:
        usable = {name for file in files for name in file.table(_KEY_NAMES).options}
    return {"labels", *usable} - {"id", "groups", "keep", "drop"}


def with_label_files(
    sources: Sequence[Source], reading: ReadOptions, *, classes: bool = False
) -> list[Source]:
    """The data and any unlabelled set, with the files `reading.labels` laid over their labels.

    A later file's label replaces an earlier one. With `classes`, numbers that share a grid cell
    give it their mode instead of their mean.
    """
    sources = list(sources)
    reading = reading.inheriting(sources[0].options)
    groups = None if sources[0].groups else reading.groups
    on_grids = GridJoin(reading, classes, groups)
    files = _label_files(reading)
    with unchanged(files):
        for file in files:
            options = sources[0].options
            join = on_grids if sources[0].gridded else partial(_join_by_key, reading)
            sources, targets = join(file, sources)
            target = reading.target or options.get("target", targets)
            sources[0] = replace(sources[0], options=options | {"target": target})
    return sources


def _join_by_key(
    reading: ReadOptions, file: File, sources: list[Source]
) -> tuple[list[Source], list[str]]:
    """The sources with a file's labels, joined by id or row number; and its targets' names."""
    data, sources = sources[0], list(sources)
    table = file.table(_KEY_NAMES)
    keys = _key_positions(table, sources, reading)
    labels = LabelFile.read(table, keys, reading, is_text=data.has_text_labels)
    values = labels.values_like(data.labels)
    for at, match in _matches(labels, sources).items():
        labels.refuse_conflicts(match)
        source = sources[at]
        # The data always gets a reader of labels, even an empty one, to give their dtype.
        if len(match) or source is data:
            rows = match.to_numpy(np.int64)
            y = LabelOverlay(rows, values[match.index], len(source), source.labels)
            sources[at] = replace(source, labels=y)
    return sources, labels.targets


def _key_positions(table: Table, sources: list[Source], reading: ReadOptions) -> dict[str, int]:
    """The table's columns that say which rows its labels are for."""
    id_names = [*filter(None, [reading.id, *(one.options.get("id") for one in sources)]), "id"]
    keys = {
        key: at
        for key, names in {"id": id_names, ROW: [ROW]}.items()
        for name in reversed(names)  # The first one that the table has wins.
        for at in find_column(name, table.names, table.location)
    }
    if not (ROW in keys or ("id" in keys and any(one.ids for one in sources))):
        raise UserError(
            f"{table.location} does not say which rows its labels are for. It needs a column "
            f"{ROW!r} with row numbers from 0. For ids, name the data's with {option('id')}."
        )
    return keys


def _matches(labels: LabelFile, sources: list[Source]) -> dict[int, pd.Series]:
    """Give each label to the likeliest source that has a row for it, and report the others."""
    has_ids = "id" in labels.keys and any(source.ids for source in sources)
    candidates = _by_id(labels, sources) if has_ids else _by_row_number(labels, sources)
    missed = np.ones(len(labels.values), bool)
    matches = {0: pd.Series(np.arange(0))}
    for at, match in candidates.items():
        matches[at] = match[missed[match.index]]
        missed[match.index] = False
    labels.report_misses(missed, "have an id that is not in the data", "Check the ids.")
    return matches


def _by_id(labels: LabelFile, sources: list[Source]) -> dict[int, pd.Series]:
    """Match by id, the likeliest source first, since two sets may use the same ids.

    That is the source with more of the file's ids. A tie goes to the one whose row numbers agree
    with the file's, which `suggest` wrote.
    """
    matches = {at: labels.rows_with_ids(one.ids) for at, one in enumerate(sources) if one.ids}
    rows = labels.row_numbers()
    matches = {at: _resolve_shared_ids(one, rows) for at, one in matches.items()}
    fits = {at: (one.index.nunique(), sum(rows[one.index] == one)) for at, one in matches.items()}
    if len(fits) > 1 and fits[0] == fits[1] and matches[0].index.isin(matches[1].index).any():
        reason = f"Its ids are in {sources[1].name} too. For other rows, use other ids."
        _report_ambiguity(
            labels, sources[0], matches[0].to_numpy() if fits[0][1] else rows[:0], reason
        )
    return {at: matches[at] for at in sorted(fits, key=fits.__getitem__, reverse=True)}


def _resolve_shared_ids(match: pd.Series, rows: Array) -> pd.Series:
    """Match labels that share an id, such as repeated measurements, by row number too.

    `rows` has the row number that the file gives each label. A number is ignored if that row has
    another id.
    """
    is_own = pd.Series(rows[match.index] == match.to_numpy(), match.index)
    has_own = is_own.groupby(level=0).transform("any")
    return match[(is_own | ~(has_own & match.duplicated(keep=False))).to_numpy(bool)]


def _by_row_number(labels: LabelFile, sources: list[Source]) -> dict[int, pd.Series]:
    """Match by row number, in the first source that is long enough."""
    data, other = sources[0], sources[-1]
    rows = labels.row_numbers()
    n_rows = max(len(data), len(other))
    if wrong := np.flatnonzero((rows < 0) | (rows >= n_rows)).tolist():
        raise UserError(
            f"The row on {labels.place(wrong[0])} is {labels.texts(ROW)[wrong[0]]!r}, but "
            f"the data has the rows 0 to {n_rows - 1:,}."
        )
    fix = f"Name a column of ids with {option('id')}, here and for `dxnv suggest`."
    if rows.max() >= len(data):
        warn(f"{labels.table.location} has rows beyond {data.name}, so it labels {other.name}.")
        return {1: pd.Series(rows)}
    if other is not data and rows.max() < len(other):
        _report_ambiguity(labels, data, rows, f"Its rows could count {other.name} too. {fix}")
    elif "id" in labels.keys:
        _report_ambiguity(
            labels, data, rows, f"It has ids, but the data has none to check them by. {fix}"
        )
    return {0: pd.Series(rows)}


def _report_ambiguity(labels: LabelFile, data: Source, rows: Array, reason: str) -> None:
    """Handle a label file that may be for other rows than those of `data`.

    This raises if the file would replace existing labels, and otherwise warns. Data without any
    labels gets neither, since it was evidently given to be labelled.
    """
    if data.labels and not pd.isna(data.labels.take(rows)).all():
        raise UserError(
            f"It is not certain that {labels.table.location} labels {data.name}. {reason}"
        )
    if data.labels:
        warn(f"{labels.table.location} was taken to label {data.name}. {reason}")
