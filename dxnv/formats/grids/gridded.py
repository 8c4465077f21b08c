"""The base classes of cubes and rasters, whose rows are grid cells, read one tile at a time."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from dxnv._messages import UserError
from dxnv.formats.columns.dates import days_of
from dxnv.formats.description import StoredSource
from dxnv.formats.grids.copy_folder import CopyFolder
from dxnv.formats.grids.grid import GridIndex
from dxnv.formats.read_options import option
from dxnv.numerics.matrices import Array
from dxnv.storage.readers import Reader
from dxnv.storage.writers import StoreWriter

LONGITUDE_NAMES = ("longitude", "lon", "long", "lng")
LATITUDE_NAMES = ("latitude", "lat")
EAST_NAMES = ("x", "easting", "east")
NORTH_NAMES = ("y", "northing", "north")

WGS84 = "EPSG:4326"
"""The CRS of longitudes and latitudes, unless something says otherwise."""

GRID_OPTIONS = (
    *("target", "groups", "time", "drop", "text", "missing", "not_missing"),
    *("variables", "by_position"),
)
"""The options that apply to any gridded source."""

Region = tuple[slice, ...]

Projection = Callable[[Array, Array], tuple[Array, Array]]
"""A function that reprojects x and y from another CRS to a grid's."""

Transform = tuple[float, float, float, float, float, float]
"""An affine map from a column and a row to x and y, in the order that rasterio uses."""


def as_numbers(coordinates: Array) -> Array:
    """Coordinates as floats, with times in days."""
    if coordinates.dtype.kind != "M":
        return coordinates.astype(float)
    return days_of(pa.array(coordinates.ravel())).reshape(coordinates.shape)


def _coordinates_at(grid: GridIndex, axes: dict[str, Array], rows: Array) -> dict[str, Array]:
    coordinates = {}
    for (dim, axis), indices in zip(axes.items(), grid.indices_of(rows), strict=True):
        values = axis[indices]
        coordinates[dim] = values.astype(str) if values.dtype.kind in "OST" else values
    return coordinates


@dataclass(frozen=True)
class TileReader(Reader):
    """A reader of the cells of a `grid` as rows. A subclass reads one tile.

    `shape` is (n_grid_cells, n_features), or (n_grid_cells,) for a target.
    """

    grid: GridIndex
    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    def _rows(self, start: int, stop: int) -> Array:
        tiles = list(self.grid.covering(start, stop)) if stop > start else []
        offset, end = (tiles[0][0].start, tiles[-1][0].stop) if tiles else (start, stop)
        out = np.empty((end - offset, *self.shape[1:]), self.dtype)
        for rows, region in tiles:
            sides = [span.stop - span.start for span in region]
            self._read_tile(
                region, out[rows.start - offset : rows.stop - offset].reshape(*sides, -1)
            )
        return out[start - offset : stop - offset]

    def window(self, region: Region) -> Array:
        """The values of any `region`, in its shape and then along an axis of features."""
        out = np.empty((*(span.stop - span.start for span in region), *self.shape[1:]), self.dtype)
        self._read_tile(region, out)
        return out

    def _read_tile(self, region: Region, tile: Array) -> None:
        """Fill `tile`, which has the shape of the `region` and then an axis of features."""
        raise NotImplementedError


class GriddedSource(StoredSource):
    """A source with a row for each cell of a `grid` over the dimensions `dims`.

    `map_dims` are its y and its x, if it has them.
    `package` is the library that workers need to read it, and `copies` their folder for temporary
    copies. `all_parts` are all the files that it reads, through any VRTs. `parts` are those among
    them that it names directly, without the sidecars that a GIS writes.
    """

    X: TileReader
    dims: tuple[str, ...]
    map_dims: tuple[str, str] | None
    grid: GridIndex
    package: str
    copies: CopyFolder
    parts: Sequence[str] = ()
    all_parts: Sequence[str] = ()

    @property
    def crs(self) -> str | dict[str, Any] | None:
        """Its coordinate reference system as it states it: text, or a dict of CF attributes."""
        raise NotImplementedError

    @property
    def transform(self) -> Transform | None:
        """The affine geotransform, or None unless cells are evenly spaced along the `map_dims`."""
        raise NotImplementedError

    def coordinate(self, dim: str) -> Array:
        """The coordinates of the cells' centres along a dimension."""
        raise NotImplementedError

    def cells_holding(self, dim: str, points: Array) -> Array | None:
        """The index along `dim` of each point's cell, or -1. None if cell bounds are unknown."""
        raise NotImplementedError

    def write_coordinates(self, store: StoreWriter) -> dict[str, Any]:
        """Write the coordinates and the CRS. Returns the CF attributes that point to them."""
        raise NotImplementedError

    def map_units(self) -> list[str]:
        """The units that the `map_dims` state, which need not be those of the `crs`."""
        return []

    @property
    def other_dims(self) -> list[str]:
        """The dimensions that are not `map_dims`, such as time."""
        return [dim for dim in self.dims if dim not in (self.map_dims or ())]

    @property
    def map_axes(self) -> list[int]:
        """The positions of the `map_dims` among the `dims`."""
        return [self.dims.index(dim) for dim in self.map_dims or ()]

    @property
    def has_degrees(self) -> bool:
        """Whether the `map_dims` are latitude and longitude, and are named so."""
        return False

    def is_longitude(self, dim: str) -> bool:
        """Whether the coordinates along `dim` repeat every 360 degrees."""
        raise NotImplementedError

    def refuse_layers(self, use: str) -> None:
        """Raise if the grid has several layers, such as dates. `use` names the operation."""
        for dim, size in zip(self.dims, self.grid.shape, strict=True):
            if size > 1 and dim in self.other_dims:
                raise UserError(
                    f"{use} needs a single map, but {self.location} has one for each {dim}. To "
                    f"make features of those, add {dim} to {option('feature_dim')} in the fit."
                )

    @property
    def coordinates_at(self) -> Callable[[Array], dict[str, Array]]:
        """The function from rows to their cells' coordinates by dimension. Workers can take it."""
        return partial(_coordinates_at, self.grid, {dim: self.coordinate(dim) for dim in self.dims})
