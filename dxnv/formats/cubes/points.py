"""Joining labelled points to the nearest cells of a cube."""

import numpy as np
import pandas as pd
import pyarrow as pa

from dxnv._messages import unknown, warn
from dxnv.formats.columns.dates import days_of
from dxnv.formats.columns.feature_encoding import DATE, NUMBER, Column
from dxnv.formats.columns.type_inference import ColumnReader
from dxnv.formats.cubes.cube import Cube
from dxnv.formats.label_files import LabelFile
from dxnv.formats.read_options import ReadOptions, option
from dxnv.formats.tables.table import Table, find
from dxnv.numerics.matrices import Array

_LONGITUDE = ("lon", "longitude", "long", "lng")
_ALIASES = (_LONGITUDE, ("lat", "latitude"), ("time", "date", "datetime"))


def coordinates_of(table: Table, cube: Cube) -> dict[str, int]:
    """A dimension of one cell needs no column."""
    keys = {}
    for dim, size in zip(cube.dims, cube.shape, strict=True):
        names = [dim, *(name for names in _ALIASES if dim.lower() in names for name in names)]
        found = (find(name, table.names, table.location, required=False) for name in names)
        if (at := next((at for at in found if at is not None), None)) is not None:
            keys[dim] = at
        elif size > 1:
            raise ValueError(
                f"{table.location} has no column {dim!r}. Its points need the cube's own "
                f"coordinates, in the cube's CRS: {', '.join(cube.dims)}."
            )
    return keys


def _tolerance(reading: ReadOptions, cube: Cube, dim: str) -> float | None:
    """One number is for the dimensions of space, and a table gives each its own."""
    if not isinstance(given := reading.tolerance, dict):
        return None if cube.coordinate(dim).dtype.kind == "M" else given
    for name in given.keys() - set(cube.dims):
        raise ValueError(unknown("dimension in the tolerance", name, cube.dims))
    return given.get(dim)


def _nearest(centres: Array, points: Array, tolerance: float | None) -> Array:
    """-1 for a point too far away. By default, that is one outside every cell."""
    order = np.argsort(centres, kind="stable")
    centres = centres[order]
    at = np.searchsorted((centres[1:] + centres[:-1]) / 2, points).clip(max=len(centres) - 1)
    reach: Array | float = np.inf if tolerance is None else tolerance
    if tolerance is None and len(centres) > 1:
        steps = np.diff(centres)
        # The shorter side, so that a gap in the coordinates is not taken for a long cell.
        usual = np.maximum(
            np.minimum(np.r_[steps[0], steps], np.r_[steps, steps[-1]]), np.median(steps)
        )
        reach = usual[at] / 2 * (1 + 1e-3)
    return np.where(np.abs(points - centres[at]) <= reach, order[at], -1)


def _cells_along(labels: LabelFile, cube: Cube, dim: str, reading: ReadOptions) -> Array:
    centres, column = cube.coordinate(dim), labels.keys[dim]
    if centres.dtype.kind not in "Miuf":
        texts = [(text or "").strip() for text in column.cast(pa.string()).to_pylist()]
        return np.asarray(pd.Index(centres.astype(str)).get_indexer(texts))
    is_time = centres.dtype.kind == "M"
    reader = ColumnReader(dim, reading, Column(dim, DATE if is_time else NUMBER))
    reader.begin(labels.table)
    points = np.asarray(reader.read(column, labels.place))
    centres = days_of(pa.array(centres)) if is_time else centres.astype(float)
    if dim.lower() in _LONGITUDE:
        middle = (centres.min() + centres.max()) / 2
        points = np.where(
            np.abs(points - middle) > 180, (points - middle + 180) % 360 + middle - 180, points
        )
    return _nearest(centres, points, _tolerance(reading, cube, dim))


def rows_by_point(labels: LabelFile, cube: Cube, reading: ReadOptions) -> tuple[Array, Array]:
    """Rows of the cube, and which label each gets."""
    zeros = np.zeros(len(labels.values), np.int64)
    cells = np.array(
        [
            _cells_along(labels, cube, dim, reading) if dim in labels.keys else zeros
            for dim in cube.dims
        ]
    )
    missed = cells.min(axis=0) < 0
    hint = f"Check that they use its coordinates, or widen {option('tolerance')}."
    labels.report_misses(missed, f"are not near any cell of {cube.location}", hint)
    return cube.grid.rows_of(cells[:, ~missed]), np.flatnonzero(~missed)


def one_for_each_cell(rows: Array, values: Array, *, classes: bool) -> tuple[Array, Array]:
    """Points that share a cell give it their mean, or their commonest class."""
    if len(distinct := np.unique(rows)) == len(rows):
        return rows, values
    groups = pd.DataFrame(values).groupby(rows)
    is_class = classes or values.dtype.kind == "O"
    merged = groups.agg(lambda some: some.mode()[0]) if is_class else groups.mean()
    warn(
        f"{len(rows):,} points fall in only {len(distinct):,} cells. Those that share one give it "
        f"their {'commonest class' if is_class else 'mean'}."
    )
    return distinct, merged.to_numpy(values.dtype).reshape(-1, *values.shape[1:])
