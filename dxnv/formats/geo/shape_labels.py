"""Rasterising labelled polygons, one tile at a time.

Shapes here are in pixel coordinates: x is a fractional column, and y a fractional row.
"""

from dataclasses import dataclass

import numpy as np
import shapely
from rasterio import Affine
from rasterio.errors import NotGeoreferencedWarning
from rasterio.features import rasterize

from dxnv._messages import UserError, ignoring
from dxnv.formats.geo.map_grid import MapGrid, projection_onto
from dxnv.formats.grids.gridded import GriddedSource, Projection, Region, TileReader
from dxnv.numerics.matrices import Array

_MOST_SEARCHED_CELLS = 2**20
"""A polygon whose bounding box has more cells than this is assumed to contain a cell's centre."""

_ACROSS_THE_SEAM = 350 / 360, 1 - 1e-8
"""An edge that spans such a share of all longitudes goes the short way, as in GDAL.

One that spans them all is the side of a polygon around the world.
"""

_LONGEST_EDGE = 1e7
"""A projection may have torn an edge that spans more metres than this, a quarter of the equator."""

_NEIGHBOURS, _INTERSECTED, _QUERIED = 64, 5, 64
"""The search for overlaps stops after this many neighbours, and intersections, for each shape.

It queries the neighbours of this many shapes at a time.
"""


def points_and_others(shapes: Array) -> tuple[Array, Array]:
    """The positions of the single points among `shapes`, and of the others that are not empty."""
    n_coordinates = shapely.get_num_coordinates(shapes)
    return np.flatnonzero(n_coordinates == 1), np.flatnonzero(n_coordinates > 1)


def columns_in_a_turn(source: GriddedSource, grid: MapGrid) -> float | None:
    """How many columns go once around the Earth, if x is longitude or in proportion to it."""
    assert source.map_dims
    if source.is_longitude(source.map_dims[1]):
        return 360 / abs(grid.transform.a)
    if not (grid.crs and grid.crs.is_projected and grid.crs.geodetic_crs):
        return None
    project = projection_onto(source, grid.crs.geodetic_crs.to_wkt())
    x, _ = project(np.array([10.0, 11, 10, 11]), np.array([0.0, 0, 60, 60]))
    at_equator, in_north = np.abs(x[1::2] - x[::2])
    return 360 * at_equator / abs(grid.transform.a) if np.isclose(at_equator, in_north) else None


def on_grid(shapes: Array, grid: MapGrid, project: Projection, turn: float | None) -> Array:
    """Each shape, reprojected to pixel coordinates and clipped to the grid; or None if outside.

    Columns repeat after `turn`, if that is given. An edge is *torn* if it should cross that seam,
    but spans the map instead.
    """
    points, owners = shapely.get_coordinates(shapes, return_index=True)
    cells = grid.in_cells(*project(*points.T))
    is_unplaced = ~np.isfinite(cells).all(axis=1)
    cells[is_unplaced] = 0
    longest = turn / 2 if turn else _LONGEST_EDGE / abs(grid.transform.a * grid.unit)
    edges = np.flatnonzero((np.abs(np.diff(cells[:, 0])) > longest) & (np.diff(owners) == 0))
    edges = edges[~np.isin(owners[edges], owners[is_unplaced])]
    starts, ends = cells[edges, 0], cells[edges + 1, 0]
    middles = grid.in_cells(*project(*((points[edges] + points[edges + 1]) / 2).T))[:, 0]
    spans = np.abs(ends - starts)
    shares = spans / turn if turn else np.abs(points[edges, 0] - points[edges + 1, 0]) / 360
    is_torn = np.abs(middles - (starts + ends) / 2) > spans / 4
    is_torn |= (shares > _ACROSS_THE_SEAM[0]) & (shares < _ACROSS_THE_SEAM[1])
    torn = edges[is_torn]
    if turn:
        steps = np.zeros(len(cells))
        steps[torn + 1] = np.sign(starts - ends)[is_torn]
        turns = steps.cumsum()
        turns -= turns[np.searchsorted(owners, owners)]
        _refuse_open_rings(np.c_[owners, points], turns, owners[torn])
        cells[:, 0] += turn * turns
    shapes = shapely.set_coordinates(shapely.force_2d(shapes), cells)
    shapes[owners[is_unplaced]] = None
    shapes = shapely.make_valid(shapes, method="structure")
    if not turn:
        parts = _clipped(shapes, grid)
        if torn.size:  # The step from a ring's repeated first vertex only leads to the next ring.
            firsts = np.unique(np.c_[owners, points], axis=0, return_index=True)[1]
            torn = np.intersect1d(torn, firsts)
        if shapely.is_geometry(parts[owners[torn]]).any():
            raise UserError(
                f"A polygon of the labels crosses the edge of the projection of {grid.location}, "
                "which is usually at 180 degrees. Split it there into two."
            )
        return parts
    # Once a shape starts within the first turn, what lies past that turn belongs at its start.
    n_turns = np.floor(np.nan_to_num(shapely.bounds(shapes)[:, 0]) / turn)
    parts, rest = (_clipped(_shifted(shapes, -turn * n), grid) for n in (n_turns, n_turns + 1))
    has_both = shapely.is_geometry(parts) & shapely.is_geometry(rest)
    parts[has_both] = shapely.union(parts[has_both], rest[has_both])
    return np.where(shapely.is_geometry(parts), parts, rest)


def _refuse_open_rings(vertices: Array, turns: Array, suspects: Array) -> None:
    """Raise if a ring comes back to its first vertex a turn later. `vertices` are (owner, x, y)."""
    chosen = np.c_[vertices, turns][np.isin(vertices[:, 0], suspects)]
    if len(np.unique(chosen, axis=0)) > len(np.unique(chosen[:, :-1], axis=0)):
        raise UserError(
            "A polygon of the labels goes around a pole, and so has no outline on a grid of "
            "longitudes. Draw it in longitude and latitude, from -180 to 180 and up to the pole."
        )


def _shifted(shapes: Array, columns: Array) -> Array:
    points, owners = shapely.get_coordinates(shapes, return_index=True)
    points[:, 0] += columns[owners]
    return np.asarray(shapely.set_coordinates(shapes.copy(), points))


def _clipped(shapes: Array, grid: MapGrid) -> Array:
    height, width = grid.shape
    parts = shapely.intersection(shapes, shapely.box(0, 0, width, height))
    # A polygon that only touches the grid's edge leaves a line there.
    is_lost = shapely.is_empty(parts) | ((shapely.area(shapes) > 0) & (shapely.area(parts) == 0))
    return np.where(is_lost, np.array(None), parts)


def _rasterized(shapes: Array, rows: slice, columns: slice) -> Array:
    """For each cell of a window, the position of the last shape that covers it, or -1."""
    with ignoring(NotGeoreferencedWarning):  # rasterio changes the filters as it rasterizes.
        positions = rasterize(
            zip(shapes, range(len(shapes)), strict=True),
            out_shape=(rows.stop - rows.start, columns.stop - columns.start),
            transform=Affine.translation(columns.start, rows.start),
            fill=-1,
            dtype="int32",
        )
    return np.asarray(positions)


def inner_points(shapes: Array) -> Array:
    """A point (n_shapes, 2) within each shape."""
    return np.asarray(shapely.get_coordinates(shapely.point_on_surface(shapes)))


def are_within_a_cell(shapes: Array) -> Array:
    """A mask of the polygons that contain no cell's centre, and so would rasterise to nothing."""
    centres = np.floor(inner_points(shapes)) + 0.5
    are_small = (shapely.area(shapes) > 0) & ~shapely.contains_xy(shapes, *centres.T)
    for at in np.flatnonzero(are_small):
        left, top, right, bottom = (int(edge) for edge in shapes[at].bounds)
        is_searched = (right - left + 1) * (bottom - top + 1) <= _MOST_SEARCHED_CELLS
        window = slice(top, bottom + 1), slice(left, right + 1)
        are_small[at] = is_searched and _rasterized(shapes[at : at + 1], *window).max() < 0
    return are_small


def first_copies(shapes: Array, layers: Array) -> Array:
    """For each shape, the position of the first that is the same and in the same layer.

    `layers` (n_other_axes, n_shapes) has their indices along any other axes.
    """
    keys = zip(shapely.to_wkb(shapely.normalize(shapes)), *layers, strict=True)
    firsts: dict[object, int] = {}
    return np.array([firsts.setdefault(key, at) for at, key in enumerate(keys)])


def conflicts(shapes: Array, labels: Array, layers: Array) -> tuple[Array, bool]:
    """Pairs (2, n_pairs) of shapes that overlap by half a cell or more, and differ in label.

    Also whether those are all, since the search takes only linear time. `labels` are codes, and
    `layers` is as for `first_copies`.
    """
    tree, n_shapes = shapely.STRtree(shapes), len(shapes)
    rivals, n_neighbours, stop = [], 0, 0
    while stop < n_shapes and n_neighbours < _NEIGHBOURS * n_shapes:
        start, stop = stop, stop + _QUERIED
        first, second = pairs = tree.query(shapes[start:stop]) + np.array([[start], [0]])
        is_rival = (labels[first] != labels[second]) & (first < second)
        rivals.append(pairs[:, is_rival & (layers[:, first] == layers[:, second]).all(axis=0)])
        n_neighbours += len(first)
    pairs = np.hstack(rivals)
    is_complete = stop >= n_shapes and pairs.shape[1] <= _INTERSECTED * n_shapes
    pairs = pairs[:, : _INTERSECTED * n_shapes]
    return pairs[:, shapely.area(shapely.intersection(*shapes[pairs])) >= 0.5], is_complete


@dataclass(frozen=True)
class ShapeReader(TileReader):
    """A reader that rasterises `shapes`: a cell gets the value of the shape around its centre.

    Other cells get NaN, or None among text. Where shapes overlap, the smaller one counts.
    `map_axes` are the grid's axes of rows and of columns, and `layers` is as for `first_copies`.
    """

    shapes: Array
    values: Array
    map_axes: list[int]
    layers: Array

    def _read_tile(self, region: Region, tile: Array) -> None:
        tile[:] = None
        rows, columns = (region[axis] for axis in self.map_axes)
        left, top, right, bottom = shapely.bounds(self.shapes).T
        is_near = (right >= columns.start) & (left <= columns.stop)
        is_near &= (bottom >= rows.start) & (top <= rows.stop)
        near = np.flatnonzero(is_near)
        near = near[np.argsort(-shapely.area(self.shapes[near]), kind="stable")]

        corner = [span.start for axis, span in enumerate(region) if axis not in self.map_axes]
        maps = np.moveaxis(tile, self.map_axes, [-3, -2])
        values = self.values.reshape(len(self.values), -1)
        for layer in np.ndindex(maps.shape[:-3]):
            chosen = near[(np.add(corner, layer) == self.layers[:, near].T).all(axis=1)]
            if chosen.size:
                positions = _rasterized(self.shapes[chosen], rows, columns)
                maps[layer][positions >= 0] = values[chosen[positions[positions >= 0]]]
