"""Joining labelled points to the grid cells of a cube."""

import numpy as np
import pandas as pd
import pyarrow as pa

from dxnv._messages import UserError, unknown, warn
from dxnv.formats.columns.dates import days_of
from dxnv.formats.columns.feature_encoding import DATE, NUMBER, Column
from dxnv.formats.columns.type_inference import ColumnReader
from dxnv.formats.cubes.cube import Cube
from dxnv.formats.label_files import LabelFile
from dxnv.formats.read_options import ReadOptions
from dxnv.numerics.matrices import Array

_LONGITUDE = ("lon", "longitude", "long", "lng")
_ALIASES = (_LONGITUDE, ("lat", "latitude"), ("time", "date", "datetime"))

_EDGE_SLACK = 1e-3
"""Widens each grid cell by this share, so that rounding does not lose a point on its edge."""


def coordinate_names(cube: Cube) -> dict[str, list[str]]:
    """For each dimension, the names that its column may have in a table of points."""
    aliases = {name: names for names in _ALIASES for name in names}
    return {dim: [dim, *aliases.get(dim.lower(), ())] for dim in cube.dims}


def _tolerance(reading: ReadOptions, cube: Cube, dim: str) -> float | None:
    """The user's tolerance along `dim`. A single number applies to every dimension but time."""
    given = reading.tolerance
    if not isinstance(given, dict):
        is_time = cube.coordinate(dim).dtype.kind == "M"
        return None if is_time else given
    if unknown_dims := given.keys() - set(cube.dims):
        raise UserError(unknown("dimension in the tolerance", next(iter(unknown_dims)), cube.dims))
    return given.get(dim)


def _nearest(centres: Array, points: Array, tolerance: float | None) -> Array:
    """The index of the centre nearest to each point along one axis, or -1 if that is too far.

    Without a `tolerance`, a point is too far if it is outside every grid cell.
    """
    order = np.argsort(centres, kind="stable")
    centres = centres[order]
    midpoints = (centres[1:] + centres[:-1]) / 2
    nearest = np.searchsorted(midpoints, points).clip(max=len(centres) - 1)
    farthest: Array | float
    if tolerance is not None:
        farthest = tolerance
    elif len(centres) > 1:
        steps = np.diff(centres)
        # The shorter side, so that a gap in the coordinates is not taken for a long grid cell.
        shorter_steps = np.minimum(np.r_[steps[0], steps], np.r_[steps, steps[-1]])
        lengths = np.maximum(shorter_steps, np.median(steps))
        farthest = lengths[nearest] / 2 * (1 + _EDGE_SLACK)
    else:
        farthest = np.inf
    return np.where(np.abs(points - centres[nearest]) <= farthest, order[nearest], -1)


def _containing(bounds: Array, points: Array) -> Array:
    """The index of the cell whose CF `bounds` (n_cells, 2) hold each point, or -1.

    A point on the border between two cells is in the later one.
    """
    lower, upper = np.sort(bounds, axis=1).T
    order = np.argsort(lower, kind="stable")
    cells = order[(np.searchsorted(lower[order], points, side="right") - 1).clip(min=0)]
    return np.where((lower[cells] <= points) & (points <= upper[cells]), cells, -1)


def _as_numbers(coordinates: Array) -> Array:
    """Coordinates as floats, with times in days."""
    if coordinates.dtype.kind != "M":
        return coordinates.astype(float)
    return days_of(pa.array(coordinates.ravel())).reshape(coordinates.shape)


def _indices_along(labels: LabelFile, cube: Cube, dim: str, reading: ReadOptions) -> Array:
    """Each point's index along one dimension of the grid, or -1 if it has none."""
    centres = cube.coordinate(dim)
    if dim not in labels.keys:  # It has a length of 1.
        return np.zeros(len(labels.values), np.int64)
    if centres.dtype.kind not in "Miuf":  # Names, as of stations, must match exactly.
        return np.asarray(pd.Index(centres.astype(str)).get_indexer(labels.texts(dim)))
    is_time = centres.dtype.kind == "M"
    reader = ColumnReader(dim, reading, Column(dim, DATE if is_time else NUMBER))
    reader.begin(labels.table)
    points = np.asarray(reader.read(labels.keys[dim], labels.place))
    centres = _as_numbers(centres)
    if dim.lower() in _LONGITUDE:
        # Longitudes may run from -180 to 180 in one, and from 0 to 360 in the other.
        middle = (centres.min() + centres.max()) / 2
        wrapped = (points - middle + 180) % 360 + middle - 180
        points = np.where(np.abs(points - middle) > 180, wrapped, points)
    tolerance = _tolerance(reading, cube, dim)
    nearest = _nearest(centres, points, tolerance)
    bounds = cube.dataset[dim].encoding.get("bounds")
    if bounds not in cube.dataset.variables:
        return nearest
    cells = _containing(_as_numbers(cube.dataset[bounds].transpose(dim, ...).values), points)
    return cells if tolerance is None else np.where((cells < 0) | (nearest < 0), nearest, cells)


def match_by_point(labels: LabelFile, cube: Cube, reading: ReadOptions) -> pd.Series:
    """The row of each point's grid cell, indexed by the labels that have one."""
    indices = np.array([_indices_along(labels, cube, dim, reading) for dim in cube.dims])
    missed = indices.min(axis=0) < 0
    return pd.Series(cube.grid.rows_of(indices[:, ~missed]), np.flatnonzero(~missed))


def merge_by_grid_cell(rows: Array, values: Array, *, classes: bool) -> tuple[Array, Array]:
    """The distinct `rows`, each with the mean of its points' `values`, or their commonest class."""
    distinct = np.unique(rows)
    if len(distinct) == len(rows):
        return rows, values
    groups = pd.DataFrame(values).groupby(rows)
    is_class = classes or values.dtype.kind == "O"
    merged = groups.agg(lambda group: group.mode()[0]) if is_class else groups.mean()
    warn(
        f"{len(rows):,} points fall in only {len(distinct):,} cells. Those that share one give it "
        f"their {'commonest class' if is_class else 'mean'}."
    )
    return distinct, merged.to_numpy(values.dtype).reshape(-1, *values.shape[1:])
