"""Labels from files of their own, laid over whatever labels the rows have."""

import numpy as np

from dxnv.formats.cubes.cube import Cube
from dxnv.formats.cubes.points import coordinates_of, one_for_each_cell, rows_by_point
from dxnv.formats.label_files import (
    Placed,
    key_of,
    label_tables,
    read_labels,
    refuse_conflicts,
    rows_by_key,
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
    """The labels, and the names of the targets. A later file's label replaces an earlier one."""
    names = reading.target
    for table in label_tables(reading):
        keys = coordinates_of(table, cube) if cube else key_of(table, reading, has_ids=bool(ids))
        labels = read_labels(table, keys, reading, is_text=bool(y and y.dtype.kind == "O"))
        if labels is None:
            raise ValueError(
                f"{table.location} has no labels. Fill some in, or leave the file out."
            )
        if cube:
            rows, chosen = rows_by_point(labels, cube, reading)
            rows, values = one_for_each_cell(rows, labels.values[chosen], classes=classes)
        else:
            rows, chosen = rows_by_key(labels, ids, n_rows)
            refuse_conflicts(labels, rows, chosen)
            values = labels.values[chosen]
        rows, firsts = np.unique(rows, return_index=True)
        y, names = Placed(rows, values[firsts], n_rows, y), names or labels.targets
    return y, names
