"""Raster files on one grid as a source, read in place, with a row for each pixel."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dxnv._messages import UserError, matches, missing_column_message, warn
from dxnv.formats.columns.feature_encoding import Encoding
from dxnv.formats.columns.roles import find_column, numbered
from dxnv.formats.description import ReferenceSchema, refuse_wide
from dxnv.formats.geo.gdal_files import Folders
from dxnv.formats.geo.map_grid import Extent, MapGrid
from dxnv.formats.geo.mosaic import Layer, Piece, arranged, band_names, refuse_unaligned
from dxnv.formats.geo.raster_files import Band, Plane, RasterFile
from dxnv.formats.geo.strips import StripCopy, has_long_strips
from dxnv.formats.grids.copy_folder import CopyFolder
from dxnv.formats.grids.grid import GridIndex, refuse_huge_grid
from dxnv.formats.grids.gridded import GRID_OPTIONS, GriddedSource, Region, TileReader, Transform
from dxnv.formats.read_options import ReadOptions, option
from dxnv.numerics.matrices import Array
from dxnv.storage.writers import StoreWriter

_GRID_MAPPING = "spatial_ref"
"""The name that rioxarray gives the variable that holds a CRS."""

_FEWEST_MOSAIC_ROWS = 128
"""A task reads at least this many rows of a mosaic, since a lower window would span more files."""


@dataclass(frozen=True)
class RasterReader(TileReader):
    """A reader of `bands` as columns. Each comes with the position of its layer among `layers`.

    `map_axes` are the grid's axes of rows and of columns. Any other axis has one cell.
    """

    layers: list[Layer]
    bands: list[tuple[int, Band]]
    copies: CopyFolder
    map_axes: Sequence[int] = (0, 1)

    def __post_init__(self) -> None:
        files = (piece.file for layer in self.layers for piece in layer.pieces)
        if any(has_long_strips(file, self.grid.tile) for file in files):
            self.copies.prepare()

    def _read_tile(self, region: Region, tile: Array) -> None:
        rows, columns = (region[axis] for axis in self.map_axes)
        extent = Extent(rows.start, columns.start, rows.stop, columns.stop)
        # Filling whole bands and transposing once is quicker than filling the tile with strides.
        planes = np.empty((len(self.bands), *extent.shape), self.dtype)
        for number in sorted({number for number, _ in self.bands}):
            chosen = [at for at, (layer, _) in enumerate(self.bands) if layer == number]
            positions = [self.bands[at][1].number - 1 for at in chosen]
            self.layers[number].read(positions, extent, [planes[at] for at in chosen], self._stored)
        np.moveaxis(tile, self.map_axes, [-3, -2])[:] = planes.transpose(1, 2, 0)

    def _stored(
        self, file: RasterFile, planes: Sequence[Plane], window: Region
    ) -> Mapping[Plane, Array]:
        if has_long_strips(file, self.grid.tile):
            n_rows = self.grid.tile[self.map_axes[0]]
            return StripCopy(file, self.copies, n_rows).stored(planes, window)
        return file.stored(planes, window)


class Raster(GriddedSource):
    """The bands of the files at `locations`, stacked in that order. Any band may be the target.

    An alpha band is a feature only if the user names it, or the `reference` has it.
    """

    X: RasterReader
    dims = map_dims = ("y", "x")
    package = "rasterio"
    options = GRID_OPTIONS

    def __init__(
        self,
        location: str,
        locations: Sequence[str],
        reading: ReadOptions,
        reference: ReferenceSchema | None = None,
    ) -> None:
        self.location = location
        self.copies = CopyFolder()
        folders = Folders()
        files = [RasterFile.of(one, reading, folders) for one in locations]
        self.parts = [part for file in files for part in (file.location, *file.named)]
        self.all_parts = [part for file in files for part in file.all_parts]
        self.map_grid, layers = arranged(files, location)
        self._bands = [(at, band) for at, layer in enumerate(layers) for band in layer.bands]
        self.beside = band_names(layers)
        refuse_wide(len(self.beside), location)
        self.has_header = len(layers) > 1 or any(band.description for _, band in self._bands)

        features = self._choose_bands(reading, reference or ReferenceSchema())
        self.names = [self.beside[at] for at in features]
        self.encoding = Encoding.of_numbers(self.names) if self.has_header else None
        bands = [self._bands[at] for at in features]
        types = {
            piece.file.bands[band.number - 1].dtype
            for at, band in bands
            for piece in layers[at].pieces
        }
        dtype = np.result_type(np.float32, *types)
        main = max(layers, key=lambda layer: len(layer.bands))
        rows, columns = main.pieces[0].file.chunks
        if len(main.pieces) > 1:
            rows *= math.ceil(_FEWEST_MOSAIC_ROWS / rows)
        sides, row_bytes = self.map_grid.shape, dtype.itemsize * len(bands)
        refuse_huge_grid(sides, location, row_bytes)
        self.grid = GridIndex.for_tasks(sides, (rows, columns), row_bytes)
        shape = (math.prod(sides), len(bands))
        self.X = RasterReader(self.grid, shape, dtype, layers, bands, self.copies)

    def _choose_bands(self, reading: ReadOptions, reference: ReferenceSchema) -> list[int]:
        """The positions of the bands that are features."""
        names = self.beside
        others = [*reading.target, *reading.drop, *filter(None, [reading.groups])]
        unwanted = {at for found in matches(others, names) for at in found}
        found = [find_column(name, names, self.location) for name in reading.variables]
        if [] in found and reading.requires("variables"):
            message = missing_column_message(
                self.location, reading.variables[found.index([])], names
            )
            raise UserError(f"{message} It was named by {option('variables')}.")
        is_named = found and all(found)
        chosen = [at for one in found for at in one] if is_named else range(len(names))
        features = [at for at in chosen if at not in unwanted]
        known = reference.encoding
        if not is_named and len(features) != (known.n_features if known else reference.n_features):
            needed = known.names if known and self.has_header else []
            features = [
                at for at in features if not self._bands[at][1].is_alpha or names[at] in needed
            ]
        if not features:
            raise UserError(f"{self.location} has no band left to learn from.")
        return features

    def reader(self, name: str) -> RasterReader:
        at, band = self._bands[self.beside.index(name)]
        return replace(
            self.X,
            shape=self.X.shape[:1],
            dtype=np.dtype(float),
            layers=[self.X.layers[at].as_labels()],
            bands=[(0, band)],
        )

    @property
    def crs(self) -> str | None:
        return self.map_grid.crs.to_wkt() if self.map_grid.crs else None

    @property
    def transform(self) -> Transform:
        return tuple(self.map_grid.transform)[:6]

    def is_longitude(self, dim: str) -> bool:
        return dim == "x" and bool(self.map_grid.crs and self.map_grid.crs.is_geographic)

    def _origin_and_step(self, dim: str) -> tuple[float, float]:
        at = self.map_grid.transform
        return (at.c, at.a) if dim == "x" else (at.f, at.e)

    def coordinate(self, dim: str) -> Array:
        origin, step = self._origin_and_step(dim)
        return origin + step * (np.arange(self.grid.shape[self.dims.index(dim)]) + 0.5)

    def cells_holding(self, dim: str, points: Array) -> Array:
        origin, step = self._origin_and_step(dim)
        cells = np.floor((points - origin) / step)
        is_inside = (cells >= 0) & (cells < self.grid.shape[self.dims.index(dim)])
        return np.where(is_inside, cells, -1).astype(np.int64)

    def write_coordinates(self, store: StoreWriter) -> dict[str, Any]:
        for dim, size in zip(self.dims, self.grid.shape, strict=True):
            store.add(dim, (size,), float, size, dims=(dim,)).write(0, self.coordinate(dim))
        store.is_consolidated = True
        attributes = {"GeoTransform": " ".join(map(repr, self.map_grid.transform.to_gdal()))}
        if self.crs:
            attributes["crs_wkt"] = self.crs
        store.add(_GRID_MAPPING, (), np.uint8, (), attributes, dims=())
        return {"grid_mapping": _GRID_MAPPING, "coordinates": _GRID_MAPPING}


def label_bands(file: RasterFile, source: GriddedSource, reading: ReadOptions) -> RasterReader:
    """A reader of a label raster that lies on any part of the grid of `source`, in its row order.

    It reads the file's only band, or those that `reading.target` names or numbers.
    """
    use = f"Taking labels from {file.location}"
    grid = MapGrid.of(source, use).in_crs_units()
    source.refuse_layers(use)
    whole = Extent(0, 0, *grid.shape)
    # The labels may use longitudes of -180 to 180 and the grid 0 to 360, or the reverse.
    turns = (0, -360, 360) if grid.crs and grid.crs.is_geographic else (0,)
    places = [place for turn in turns if (place := grid.placement(file.map_grid, turn))]
    if not places or (grid.transform.is_identity and places[0].extent != whole):
        refuse_unaligned(file, grid, whole)
    layer = Layer.of("", [Piece(file, place) for place in places]).as_labels()
    if not layer.overlapping(whole):
        warn(
            f"{file.location} gives no labels, as it lies outside {source.location}. It has "
            f"{file.map_grid}, against {grid}."
        )
    names = [band.description for band in layer.bands]
    positions = [at for at, band in enumerate(layer.bands) if not band.is_alpha]
    if len(positions) != 1:
        found = [
            find_column(name, names, file.location) or numbered(name, len(names), from_start=True)
            for name in reading.target
        ]
        if not (found and all(found)):
            raise UserError(
                f"{file.location} has {len(names)} bands. Name that of the labels with "
                f"{option('target')}, by its description or its number."
            )
        positions = [at for one in found for at in one]
    n_rows = source.X.shape[0]
    return RasterReader(
        source.grid,
        (n_rows, len(positions)) if len(positions) > 1 else (n_rows,),
        np.dtype(float),
        layers=[layer],
        bands=[(0, layer.bands[at]) for at in positions],
        copies=source.copies,
        map_axes=source.map_axes,
    )
