"""The rows that a label file lists without a label, so that they are not suggested again.

"Cannot tell" also removes any earlier label. An empty cell does not.
"""

from contextlib import suppress
from dataclasses import replace

import numpy as np
import pandas as pd

from dxnv._messages import UserError, silenced
from dxnv.data.dataset import Dataset
from dxnv.data.id_matching import IdMatch
from dxnv.formats.grids.points import Locator
from dxnv.formats.label_files import CANNOT_TELL, ROW, LabelFile, LabelOverlay
from dxnv.formats.read_options import ReadOptions
from dxnv.numerics.matrices import Array
from dxnv.storage.readers import Reader

_MOST_LISTED_SHARE = 0.5
"""A file that lists more of the rows is no batch, and its empty cells are yet to be asked for."""


def rows_named(entries: LabelFile, data: Dataset, reading: ReadOptions) -> pd.Series:
    """The rows of `data`, indexed by the `entries` that name them. A polygon names none."""
    if data.gridded and ROW not in entries.keys:
        placed = Locator(entries, data.gridded, reading).place()
        found = np.flatnonzero(placed.are_points & ~placed.missed)
        return pd.Series(data.gridded.grid.rows_of(placed.indices[:, found]), found)
    if "id" in entries.keys and data.ids:
        return IdMatch.of(entries, data.ids).rows.astype(np.int64)
    rows = pd.Series(entries.row_numbers())
    return rows[rows.between(0, len(data) - 1)]


def with_unanswered(data: Dataset, labels: LabelFile, reading: ReadOptions) -> Dataset:
    """`data` with the file's unanswered rows as `skipped`. Its labels are to be joined next."""
    entries = labels.unanswered
    if entries is None:
        return data
    is_batch = len(labels.values) + len(entries.values) <= _MOST_LISTED_SHARE * len(data)
    if not (is_batch or entries.values.any()):
        return data
    rows = pd.Series(np.arange(0))
    # A line without a label may hold anything, such as a note below the table.
    with silenced(), suppress(UserError):
        rows = rows_named(entries, data, reading)
    undecidable = rows[entries.values[rows.index]].to_numpy()
    skipped = np.union1d(data.skipped, rows if is_batch else undecidable).astype(np.int64)
    y = _filled(data, undecidable, None) if data.labels and undecidable.size else data.labels
    return replace(data, labels=y, skipped=skipped)


def skipped_as_labelled(data: Dataset) -> Dataset:
    """`data` with a stand-in label on each `skipped` row, for a pass that seeks unlabelled rows."""
    if not (data.skipped.size and isinstance(data.labels, Reader | None)):
        return data
    stand_in = (getattr(data.labels, "classes", None) or [CANNOT_TELL])[0]
    y = _filled(data, data.skipped, stand_in if data.has_text_labels else 0)
    return replace(data, labels=y, skipped=data.skipped[:0])


def _filled(data: Dataset, rows: Array, value: object) -> Reader:
    y = data.labels
    shape = len(rows), *(y.shape[1:] if y else ())
    values = np.full(shape, value, object if data.has_text_labels else float)
    return LabelOverlay(rows, values, len(data), y)
