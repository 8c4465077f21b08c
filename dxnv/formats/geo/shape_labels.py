"""Rasterising labelled polygons, one tile at a time.

Shapes here are in pixel coordinates: x is a fractional column, and y a fractional row.
"""

from dataclasses import dataclass

import numpy as np
import shapely
from rasterio import Affine
from rasterio.errors import NotGeoreferencedWarning
from rasterio.features import rasterize

from dxnv._messages import ignoring
from dxnv.formats.cubes.gridded import Projection, Region, TileReader
from dxnv.formats.geo.map_grid import MapGrid
from dxnv.numerics.matrices import Array

_MOST_SEARCHED_CELLS = 2**20
"""A polygon whose bounding box has more cells than this is assumed to contain a cell's centre."""


def points_and_others(shapes: Array) -> tuple[Array, Array]:
    """The positions of the single points among `shapes`, and of the others that are not empty."""
    n_coordinates = shapely.get_num_coordinates(shapes)
    return np.flatnonzero(n_coordinates == 1), np.flatnonzero(n_coordinates > 1)


def on_grid(shapes: Array, grid: MapGrid, project: Projection) -> Array:
    """Each shape, reprojected to pixel coordinates and clipped to the grid; or None if outside."""
    points, owners = shapely.get_coordinates(shapes, return_index=True)
    cells = grid.in_cells(*project(*points.T))
    shapes = shapely.set_coordinates(shapely.force_2d(shapes), np.nan_to_num(cells))
    shapes[owners[np.isnan(cells).any(axis=1)]] = None
    shapes = shapely.make_valid(shapes, method="structure")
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


def conflicts(shapes: Array, labels: Array, layers: Array) -> Array:
    """The pairs (2, n_pairs) of shapes that overlap by half a cell or more, and differ in label.

    `labels` are codes. `layers` (n_other_axes, n_shapes) has their indices along any other axes.
    """
    pairs = shapely.STRtree(shapes).query(shapes)
    first, second = pairs
    is_rival = (labels[first] != labels[second]) & (layers[:, first] == layers[:, second]).all(0)
    pairs = pairs[:, is_rival & (first < second)]
    return np.asarray(pairs[:, shapely.area(shapely.intersection(*shapes[pairs])) >= 0.5])


@dataclass(frozen=True)
class ShapeReader(TileReader):
    """A reader that rasterises `shapes`: a cell gets the value of the shape around its centre.

    Other cells get NaN, or None among text. Where shapes overlap, the smaller one counts.
    `map_axes` are the grid's axes of rows and of columns, and `layers` is as for `conflicts`.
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
