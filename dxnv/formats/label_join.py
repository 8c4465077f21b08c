"""Laying the labels from label files over those that the rows already have."""

import numpy as np

from dxnv._messages import UserError
from dxnv.formats.cubes.cube import Cube
from dxnv.formats.cubes.points import find_coordinate_columns, match_by_point, merge_by_grid_cell
from dxnv.formats.label_files import (
    LabelOverlay,
    find_id_or_row_column,
    label_tables,
    match_by_id_or_row,
    read_labels,
    refuse_conflicts,
)
from dxnv.formats.read_options import ReadOptions
from dxnv.storage.readers import Reader


def with_label_files(
    y: Reader | None,
    reading: ReadOptions,
    n_rows: int,
    *,
    ids: Reader | None = None,
    cube: Cube | None = None,
    classes: bool = False,
) -> tuple[Reader | None, list[str]]:
    """`y` with the labels of the files `reading.labels` laid over it, and the targets' names.

    A later file's label replaces an earlier one. Labels are joined to a `cube` by coordinates, and
    otherwise by `ids` or row number. With `classes`, numbers that share a grid cell give it their
    mode instead of their mean.
    """
    names = reading.target
    for table in label_tables(reading):
        if cube:
            join_positions = find_coordinate_columns(table, cube)
        else:
            join_positions = find_id_or_row_column(table, reading, has_ids=bool(ids))
        is_text = bool(y and y.dtype.kind == "O")
        labels = read_labels(table, join_positions, reading, is_text=is_text)
        if labels is None:
            raise UserError(f"{table.location} has no labels. Fill some in, or leave the file out.")
        if cube:
            matched = match_by_point(labels, cube, reading)
            rows, values = merge_by_grid_cell(
                matched.rows, labels.values[matched.labels], classes=classes
            )
        else:
            matched = match_by_id_or_row(labels, ids, n_rows)
            refuse_conflicts(labels, matched)
            rows = matched.rows
            values = labels.values[matched.labels]
        rows, firsts = np.unique(rows, return_index=True)
        y = LabelOverlay(rows, values[firsts], n_rows, base=y)
        names = names or labels.targets
    return y, names
