"""Joining label files to the right rows, of the data and of any unlabelled set.

A *match* is a Series of a source's rows, indexed by the positions of their labels in the file.
Labels for a cube or a raster are joined by `grid_labels.py`.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from dxnv._messages import UserError, missing_column_message, warn
from dxnv.data.dataset import Dataset
from dxnv.data.grid_labels import GridJoin, grid_label_options
from dxnv.data.id_matching import IdMatch, refuse_changed_ids
from dxnv.data.label_objects import HeldLabels
from dxnv.data.unanswered import with_unanswered
from dxnv.formats.columns.missing import kept_words
from dxnv.formats.columns.roles import find_column
from dxnv.formats.description import Description, Table
from dxnv.formats.discovery import File, files_of, unchanged
from dxnv.formats.geo_files import without_sidecars
from dxnv.formats.grids.gridded import GriddedSource
from dxnv.formats.label_files import LABEL, ROW, LabelFile, LabelOverlay, label_table
from dxnv.formats.read_options import NONE, ReadOptions, option
from dxnv.numerics.randomness import fingerprints
from dxnv.storage.readers import Reader

_KEY_NAMES = (ROW, "id")

_COMPARED_ROWS = 20
"""Enough rows to show that the ids which two sets share are of the same items."""

_MOST_CHANCE = 1e-3
"""Row numbers are the data's if those of a larger second set would so seldom all be that low."""


def _label_files(reading: ReadOptions) -> list[File | HeldLabels]:
    found: list[File | HeldLabels] = []
    for path in reading.labels:
        held = reading.held_labels.get(path)
        found += [held] if held else without_sidecars(files_of(path, reading))
    return found


def label_options(reading: ReadOptions, data: Description) -> set[str]:
    """The reading options that apply to the files `reading.labels`, as labels of `data`."""
    given = [one for one in _label_files(reading) if isinstance(one, File) or one.is_frame]
    files = [one if isinstance(one, File) else one.as_file(reading) for one in given]
    if isinstance(data, GriddedSource):
        usable = {name for file in files for name in grid_label_options(file)}
    else:
        usable = {name for file in files for name in label_table(file, _KEY_NAMES).options}
    return {"labels", *usable} - {"id", "groups", "time", "keep", "drop"}


def with_label_files(
    sources: Sequence[Dataset], reading: ReadOptions, *, classes: bool = False
) -> list[Dataset]:
    """The data and any unlabelled set, with the files `reading.labels` laid over their labels.

    A later file's label replaces an earlier one. With `classes`, numbers that share a grid cell
    give it their mode instead of their mean.
    """
    sources = list(sources)
    reading = reading.inheriting(sources[0].options)
    is_wanted = not sources[0].groups and reading.groups != NONE
    on_grids = GridJoin(reading, classes, groups=reading.groups if is_wanted else None)
    files = _label_files(reading)
    stored = sources[0].stored
    assert stored
    known = [*stored.names, *stored.beside, *sources[0].options.get("text", [])]
    with unchanged(file for file in files if isinstance(file, File)):
        for file in files:
            options, y = sources[0].options, sources[0].labels
            own = reading.inheriting(kept_words(y.classes if y else None))
            if isinstance(file, HeldLabels):
                sources, targets = _join_held(replace(on_grids, reading=own), file, sources)
            elif sources[0].gridded:
                sources, targets = replace(on_grids, reading=own)(file, sources)
            else:
                sources, targets = _join_by_key(own, file, sources)
            target = reading.target or options.get("target", targets)
            sources[0] = replace(sources[0], options=options | {"target": target})
            known += [*targets, *target]
    if files and reading.requires("text"):
        named = [name for name in reading.text if not name.lstrip("-").isdigit()]
        for name in (one for one in named if not find_column(one, [*{*known}], "")):
            message = missing_column_message(sources[0].name, name, known)
            raise UserError(f"{message} It was named by {option('text')}.")
    return sources


def with_row_labels(
    data: Dataset, reading: ReadOptions, target: str, labels: Mapping[int, str]
) -> Dataset:
    """`data` with `labels` by row number, as a file's column `target` would give them."""
    if not any(labels.values()):
        return data
    reading = reading.inheriting(kept_words(data.labels.classes if data.labels else None))
    reading = replace(reading, target=[target], labels=[], id=None)
    frame = pd.DataFrame({ROW: list(labels), target: list(labels.values())})
    (data,), _ = _join_by_key(
        reading, HeldLabels(frame, "the labels", None).as_file(reading), [data]
    )
    return replace(data, options={"target": [target]} | data.options)


def _join_held(
    on_grids: GridJoin, held: HeldLabels, sources: list[Dataset]
) -> tuple[list[Dataset], list[str]]:
    """Join an object as a file. An array, or rows that an index gives, label only the data."""
    reading, (data, *others) = on_grids.reading, sources
    if held.is_frame:
        file = held.as_file(reading)
        if data.gridded:
            return on_grids(file, sources)
        if _key_positions(file.table(), sources, reading):
            return _join_by_key(reading, file, sources)
        frame = held.by_index(sources)
        if ROW not in frame:
            return _join_by_key(reading, held.as_file(reading, frame), sources)
    else:
        on_grids.refuse_groups(f"What was given as {held.name} is an array")
        if data.gridded and (band := held.as_band(data.gridded)):
            names = [str(held.value.name or LABEL)]
            data = on_grids.with_bands(data, band, names, held.name, has_own_mark=True)
            return [data, *others], names
        frame = held.by_row(data, reading.target)
        reading = replace(reading, target=[*frame.columns.drop(ROW)])
    (data,), targets = _join_by_key(reading, held.as_file(reading, frame), [data])
    return [data, *others], targets


def _join_by_key(
    reading: ReadOptions, file: File, sources: list[Dataset]
) -> tuple[list[Dataset], list[str]]:
    """The sources with a file's labels, joined by id or row number; and its targets' names."""
    labels, sources = read_by_key(reading, file, sources), list(sources)
    labels.refuse_unfilled()
    if not len(labels.values):
        return [with_unanswered(sources[0], labels, reading), *sources[1:]], labels.targets
    values = labels.values_like(sources[0].labels)
    for at, match in _matches(labels, sources).items():
        labels.refuse_conflicts(match)
        source = with_unanswered(sources[at], labels, reading) if len(match) else sources[at]
        # The data always gets a reader of labels, even an empty one, to give their dtype.
        if len(match) or not at or source.labels:
            rows = match.to_numpy(np.int64)
            y = LabelOverlay(rows, values[match.index], len(source), source.labels)
            sources[at] = replace(source, labels=y)
    return sources, labels.targets


def read_by_key(reading: ReadOptions, file: File, sources: list[Dataset]) -> LabelFile:
    """The labels of a file, with their ids or row numbers."""
    data, table = sources[0], label_table(file, _KEY_NAMES)
    keys = _key_positions(table, sources, reading)
    if not keys:
        raise UserError(
            f"{table.location} does not say which rows its labels are for. It needs a column "
            f"{ROW!r} with row numbers from 0. For ids, name the data's with {option('id')}."
        )
    assert data.stored
    columns = {*data.decisions, *data.stored.names, *data.stored.beside}
    return LabelFile.read(
        table, keys, reading, is_text=data.has_text_labels, is_dense=data.is_dense, columns=columns
    )


def _key_positions(table: Table, sources: list[Dataset], reading: ReadOptions) -> dict[str, int]:
    """The table's columns that say which rows its labels are for, or none if they do not."""
    id_names = [*filter(None, [reading.id, *(one.options.get("id") for one in sources)]), "id"]
    keys = {
        key: at
        for key, names in {"id": id_names, ROW: [ROW]}.items()
        for name in reversed(names)  # The first one that the table has wins.
        for at in find_column(name, table.names, table.location)
    }
    return keys if ROW in keys or ("id" in keys and any(one.ids for one in sources)) else {}


def _matches(labels: LabelFile, sources: list[Dataset]) -> dict[int, pd.Series]:
    """For each source, by its position, the rows that the labels are for."""
    has_ids = "id" in labels.keys and any(source.ids for source in sources)
    matches = _by_id(labels, sources) if has_ids else _by_row_number(labels, sources)
    return {at: matches.get(at, pd.Series(np.arange(0))) for at in range(len(sources))}


def _by_id(labels: LabelFile, sources: list[Dataset]) -> dict[int, pd.Series]:
    """Give each label to the likeliest source that has its id, and report the others.

    Two sets may use the same ids. A label then goes to the one that has its id at its row number,
    or else to the one with more of the file's ids.
    """
    found = {at: IdMatch.of(labels, one.ids) for at, one in enumerate(sources) if one.ids}
    fits = {at: (one.rows.index.nunique(), one.agrees.sum()) for at, one in found.items()}
    agrees = np.any([one.agrees for one in found.values()], axis=0)
    if len(fits) > 1 and fits[0] == fits[1]:
        shared = found[0].rows.index.intersection(found[1].rows.index)
        unsure = shared[found[0].agrees[shared] == found[1].agrees[shared]]
        if len(unsure) and not _are_same_rows(
            sources, [one.rows[unsure] for one in found.values()]
        ):
            _refuse_either(labels, sources, "Its ids are in both. For other rows, use other ids")
    missed = np.ones(len(labels.values), bool)
    matches = {}
    for at in sorted(fits, key=fits.__getitem__, reverse=True):
        match = found[at]
        matches[at] = match.rows[(missed & (match.agrees | ~agrees))[match.rows.index]]
        taken = np.isin(np.arange(len(missed)), matches[at].index)
        match.check(labels, taken, sources[at].name)
        missed &= ~taken
    if agrees[~missed].all():  # Nothing shows that the row numbers are out of date.
        for at, match in found.items():
            for label in np.flatnonzero(missed & ~pd.isna(match.own))[:1]:
                match.refuse(labels, label, sources[at].name)
    refuse_changed_ids(labels, missed)
    labels.report_misses(missed, "have an id that is not in the data", "Check the ids.")
    return matches


def _are_same_rows(sources: list[Dataset], matches: list[pd.Series]) -> bool:
    """Whether both sets have equal features in the first of their matched rows."""
    hashes = []
    for source, match in zip(sources, matches, strict=True):
        if not (source.stored and (X := source.stored.X)):
            return False
        hashes.append([fingerprints(X[row : row + 1])[0] for row in match.iloc[:_COMPARED_ROWS]])
    return hashes[0] == hashes[1]


def _by_row_number(labels: LabelFile, sources: list[Dataset]) -> dict[int, pd.Series]:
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
        chance = min(len(data) / len(other), 1) ** len(rows)
        if chance > _MOST_CHANCE or (data.labels and not pd.isna(data.labels.take(rows)).all()):
            _refuse_either(labels, sources, f"Its rows could count either. {fix.rstrip('.')}")
    if "id" in labels.keys and data.labels:
        reason = f"It has ids, but the data has none to check them by. {fix}"
        if not pd.isna(data.labels.take(rows)).all():
            raise UserError(
                f"It is not certain that {labels.table.location} labels {data.name}. {reason}"
            )
        warn(f"{labels.table.location} was taken to label {data.name}. {reason}")
    return {0: pd.Series(rows)}


def _has_own_labels(y: Reader | None) -> bool:
    """Whether `y` has labels that are not from a label file."""
    while isinstance(y, LabelOverlay):
        y = y.base
    return y is not None


def _refuse_either(labels: LabelFile, sources: list[Dataset], reason: str) -> None:
    """Refuse a file that fits both sets, unless the data was evidently given to be labelled."""
    data, other = sources
    if _has_own_labels(data.labels):
        raise UserError(
            f"It is not certain whether {labels.table.location} labels {data.name} or "
            f"{other.name}. {reason}; or first join the file to its set, by `dxnv import --labels`."
        )
