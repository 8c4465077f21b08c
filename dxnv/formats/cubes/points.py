"""Finding the grid cells of labelled points and polygons, in whatever CRS they were given."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from dxnv._messages import UserError, unknown, warn
from dxnv.formats.columns.column_reader import ColumnReader
from dxnv.formats.columns.feature_encoding import DATE, NUMBER, Column
from dxnv.formats.columns.roles import find_column
from dxnv.formats.cubes.gridded import (
    EAST_NAMES,
    LATITUDE_NAMES,
    LONGITUDE_NAMES,
    NORTH_NAMES,
    WGS84,
    GriddedSource,
    Projection,
    as_numbers,
)
from dxnv.formats.description import Table
from dxnv.formats.geo_files import require_geo
from dxnv.formats.label_files import LabelFile
from dxnv.formats.read_options import ReadOptions, option
from dxnv.numerics.matrices import Array

_ALIASES = (LONGITUDE_NAMES, LATITUDE_NAMES, EAST_NAMES, NORTH_NAMES, ("time", "date", "datetime"))

DEGREES = ("longitude", "latitude")
_PLANAR = ("x", "y")
"""The keys of the two pairs of coordinate columns that a label file may have."""

Pair = tuple[str, str]

_EDGE_SLACK = 1e-3
"""Widens each grid cell by this share, so that rounding does not lose a point on its edge."""


def _own_pair(source: GriddedSource) -> Pair:
    """The keys of the grid's own coordinates: longitude and latitude, or x and y."""
    return DEGREES if source.has_degrees else _PLANAR


def _unchanged(x: Array, y: Array) -> tuple[Array, Array]:
    return x, y


def coordinate_positions(table: Table, source: GriddedSource) -> dict[str, int]:
    """The positions of the table's coordinate columns, by a pair's key or a dimension's name."""
    aliases = {name: names for names in _ALIASES for name in names}
    dims = {dim: dim for dim in source.other_dims}
    wanted: dict[str, tuple[str, ...]] = {}
    if source.map_dims and table.shapes is None:
        dims |= dict(zip(_own_pair(source), source.map_dims[::-1], strict=True))
        wanted = {key: aliases[key] for key in (*_PLANAR, *DEGREES)}
    wanted |= {key: (dim, *aliases.get(key.lower(), ())) for key, dim in dims.items()}
    found = {
        key: at
        for key, names in wanted.items()
        for name in reversed(names)
        for at in find_column(name, table.names, table.location)
    }
    has_pair = any(set(pair) <= found.keys() for pair in (_PLANAR, DEGREES))
    needed = source.other_dims if has_pair else dims
    sizes = dict(zip(source.dims, source.grid.shape, strict=True))
    if lacking := [dims[key] for key in needed if key not in found and sizes[dims[key]] > 1]:
        others = ", or longitude and latitude in place of the map's" if source.map_dims else ""
        raise UserError(
            f"{table.location} has no column {lacking[0]!r}. Its labels need the coordinates of "
            f"{source.location}: {', '.join(source.dims)}{others}."
        )
    return found


@dataclass(frozen=True)
class Placed:
    """The grid cells of labels.

    `indices` (n_dims, n_labels) has each label's cell, with a -1 if it is off the grid. `shapes`
    (n_labels,) has None for a label of one cell, and otherwise its geometry in pixel coordinates.
    """

    indices: Array
    shapes: Array

    @property
    def missed(self) -> Array:
        return np.asarray(self.indices.min(axis=0) < 0)

    @property
    def with_shapes(self) -> Array:
        """The positions of the labels that are on the grid, and have shapes."""
        return np.flatnonzero(~self.missed & pd.notna(self.shapes))


@dataclass(frozen=True)
class Locator:
    """Finds the cells of `labels` on the grid of `source`. `is_swapped` exchanges their x and y."""

    labels: LabelFile
    source: GriddedSource
    reading: ReadOptions
    is_swapped: bool = False

    def place(self) -> Placed:
        """The labels' cells. Of two pairs of coordinates, the first that hits the grid is used."""
        indices = np.zeros((len(self.source.dims), len(self.labels.values)), np.int64)
        for axis, dim in enumerate(self.source.dims):
            if dim in self.source.other_dims and dim in self.labels.keys:
                indices[axis] = self._indices_by_key(dim)
        placed = Placed(indices, np.full(indices.shape[1], None))
        if self.labels.table.shapes is not None:
            return self._place_shapes(placed)
        for keys, crs in self._pairs():
            x, y = (
                self._numbers(key, dim) for key, dim in zip(keys, self._east_north, strict=True)
            )
            indices[self.source.map_axes] = self._map_indices(*self._projection(crs)(x, y))
            if not placed.missed.all():
                break
        return placed

    @property
    def _east_north(self) -> tuple[str, ...]:
        return (self.source.map_dims or ())[::-1]

    def _pairs(self) -> Iterator[tuple[Pair, str | None]]:
        """The table's pairs of coordinates, the likelier first. A CRS of None is the grid's own."""
        if not self.source.map_dims:
            return
        own = _own_pair(self.source)
        pairs = [pair for pair in (_PLANAR, DEGREES) if set(pair) <= self.labels.keys.keys()]
        pairs = pairs or [own]  # A grid that is one cell wide needs no coordinate along that.
        if self.reading.crs:
            yield pairs.pop(0), self.reading.crs
        for pair in sorted(pairs, key=lambda pair: pair != own):
            yield pair, WGS84 if pair == DEGREES and pair != own else None

    def _projection(self, crs: str | None) -> Projection:
        """The function that gives the grid's own x and y, for those in `crs`."""
        project: Projection = _unchanged
        if crs:
            require_geo(f"Reprojecting the labels of {self.labels.table.location}")
            from dxnv.formats.geo.map_grid import projection_onto

            project = projection_onto(self.source, crs)
        return (lambda x, y: project(y, x)) if self.is_swapped else project

    def _place_shapes(self, placed: Placed) -> Placed:
        """Place a vector file's labels. A polygon that holds no cell's centre counts as a point."""
        from dxnv.formats.geo import shape_labels
        from dxnv.formats.geo.map_grid import MapGrid

        table = self.labels.table
        assert table.shapes is not None
        if not self.source.map_dims:
            raise UserError(f"{self.source.location} has no x and y to place {table.location} by.")
        project = self._projection(table.crs or self.reading.crs or table.default_crs)
        shapes = table.shapes[self.labels.lines]
        points, others = shape_labels.points_and_others(shapes)
        cells = np.full((2, len(shapes)), -1)
        cells[:, points] = self._map_indices(*project(*shape_labels.inner_points(shapes[points]).T))
        if others.size:
            grid = MapGrid.of(self.source, f"Placing the polygons of {table.location}")
            parts = shape_labels.on_grid(shapes[others], grid, project)
            others, parts = others[pd.notna(parts)], parts[pd.notna(parts)]
            inner = shape_labels.inner_points(parts)[:, ::-1].astype(np.int64)
            cells[:, others] = np.minimum(inner, np.array(grid.shape) - 1).T
            parts[shape_labels.are_within_a_cell(parts)] = None
            placed.shapes[others] = parts
        placed.indices[self.source.map_axes] = cells
        return placed

    def _numbers(self, key: str, dim: str) -> Array:
        """The labels' coordinates along `dim`. Without that column, all get its only cell's."""
        centres = self.source.coordinate(dim)
        if key not in self.labels.keys:
            return np.full(len(self.labels.values), float(centres[0]))
        kind = DATE if centres.dtype.kind == "M" else NUMBER
        name = self.labels.key_names[key]
        reader = ColumnReader(name, self.reading, Column(name, kind))
        reader.begin(self.labels.table)
        return np.asarray(reader.read(self.labels.keys[key], self.labels.place), float)

    def _indices_by_key(self, dim: str) -> Array:
        centres = self.source.coordinate(dim)
        if centres.dtype.kind not in "Miuf":  # Names, as of stations, must match exactly.
            return np.asarray(pd.Index(centres.astype(str)).get_indexer(self.labels.texts(dim)))
        return self._indices_along(dim, self._numbers(dim, dim))

    def _map_indices(self, x: Array, y: Array) -> Array:
        """The rows and the columns (2, n_points) of points in the grid's own CRS."""
        east, north = self._east_north
        return np.array([self._indices_along(north, y), self._indices_along(east, x)])

    def _indices_along(self, dim: str, points: Array) -> Array:
        """Each point's index along one dimension of the grid, or -1 if it has none."""
        centres = as_numbers(self.source.coordinate(dim))
        if self.source.is_longitude(dim):
            # The labels may use -180 to 180 and the grid 0 to 360, or the reverse.
            middle = (centres.min() + centres.max()) / 2
            wrapped = (points - middle + 180) % 360 + middle - 180
            points = np.where(np.abs(points - middle) > 180, wrapped, points)
        tolerance = self._tolerance(dim)
        nearest = _nearest(centres, points, tolerance)
        cells = self.source.cells_holding(dim, points)
        if cells is None:
            return nearest
        return cells if tolerance is None else np.where((cells < 0) | (nearest < 0), nearest, cells)

    def _tolerance(self, dim: str) -> float | None:
        """The user's tolerance along `dim`. A single number applies to every dimension but time."""
        given, dims = self.reading.tolerance, self.source.dims
        if not isinstance(given, dict):
            return None if self.source.coordinate(dim).dtype.kind == "M" else given
        if unknown_dims := given.keys() - set(dims):
            raise UserError(unknown("dimension in the tolerance", next(iter(unknown_dims)), dims))
        return given.get(dim)

    def likely_cause(self, missed: Array) -> str:
        """A hint for the user on why the labels in the mask `missed` are off the grid."""
        if not self.source.map_dims:
            return f"Check that they use its coordinates, or widen {option('tolerance')}."
        n_if_swapped = (missed & ~replace(self, is_swapped=True).place().missed).sum()
        if 2 * n_if_swapped >= missed.sum():
            return (
                "Their coordinates are probably swapped: with longitude and latitude, or x and y, "
                f"the other way round, {n_if_swapped:,} of them lie on the grid."
            )
        centres = {dim: self.source.coordinate(dim) for dim in self._east_north}
        spans = [f"{dim} {one.min():.9g} to {one.max():.9g}" for dim, one in centres.items()]
        return (
            f"Its cells' centres span {' and '.join(spans)}. If the labels have other coordinates, "
            f"name their CRS with {option('crs')}. For near misses, widen {option('tolerance')}."
        )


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
