"""Raster files on one grid as a source, read in place, with a row for each pixel."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import PurePosixPath
from typing import Any

import numpy as np

from dxnv._messages import UserError, matches, missing_column_message
from dxnv.formats.columns.feature_encoding import Encoding
from dxnv.formats.columns.roles import find_column, numbered
from dxnv.formats.cubes.copy_folder import CopyFolder
from dxnv.formats.cubes.grid import GridIndex
from dxnv.formats.cubes.gridded import GRID_OPTIONS, GriddedSource, Region, TileReader, Transform
from dxnv.formats.description import refuse_wide
from dxnv.formats.geo.map_grid import MapGrid
from dxnv.formats.geo.raster_files import Band, RasterFile
from dxnv.formats.read_options import ReadOptions, option
from dxnv.numerics.matrices import Array
from dxnv.storage.writers import StoreWriter

_GRID_MAPPING = "spatial_ref"
"""The name that rioxarray gives the variable that holds a CRS."""


@dataclass(frozen=True)
class RasterReader(TileReader):
    """A reader of `bands` as columns. Each comes with the position of its file among `files`."""

    files: list[RasterFile]
    bands: list[tuple[int, Band]]

    def _read_tile(self, region: Region, tile: Array) -> None:
        # Filling whole bands and transposing once is quicker than filling the tile with strides.
        planes = np.empty((len(self.bands), *tile.shape[:2]), self.dtype)
        for number in sorted({number for number, _ in self.bands}):
            columns = [at for at, (file, _) in enumerate(self.bands) if file == number]
            bands = [self.bands[at][1] for at in columns]
            self.files[number].read(bands, region, [planes[at] for at in columns])
        tile[:] = planes.transpose(1, 2, 0)


class Raster(GriddedSource):
    """The bands of the files at `locations`, stacked in that order. Any band may be the target."""

    X: RasterReader
    dims = ("y", "x")
    package = "rasterio"
    options = GRID_OPTIONS

    def __init__(self, location: str, locations: Sequence[str], reading: ReadOptions) -> None:
        self.location = location
        self.copies = CopyFolder()
        self.files = [RasterFile.of(one, reading) for one in locations]
        self.parts = [listing.location for file in self.files for listing in file.versions]
        self.map_grid = map_grid = self.files[0].map_grid
        for file in self.files[1:]:
            map_grid.refuse_other(file.map_grid)
        self._bands = [(at, band) for at, file in enumerate(self.files) for band in file.bands]
        self.beside = _band_names(self.files)
        refuse_wide(len(self.beside), location)

        features = self._choose_bands(reading)
        self.names = [self.beside[at] for at in features]
        self.has_header = len(self.files) > 1 or any(band.description for _, band in self._bands)
        self.encoding = Encoding.of_numbers(self.names) if self.has_header else None
        bands = [self._bands[at] for at in features]
        dtype = np.result_type(np.float32, *{band.dtype for _, band in bands})
        chunks = max(self.files, key=lambda file: len(file.bands)).chunks
        self.grid = GridIndex.for_tasks(map_grid.shape, chunks, dtype.itemsize * len(bands))
        shape = (math.prod(map_grid.shape), len(bands))
        self.X = RasterReader(self.grid, shape, dtype, self.files, bands)

    def _choose_bands(self, reading: ReadOptions) -> list[int]:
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
        chosen = [at for one in found for at in one] if found and all(found) else range(len(names))
        if features := [at for at in chosen if at not in unwanted]:
            return features
        raise UserError(f"{self.location} has no band left to learn from.")

    def reader(self, name: str) -> RasterReader:
        bands = [self._bands[self.beside.index(name)]]
        return replace(self.X, shape=self.X.shape[:1], dtype=np.dtype(float), bands=bands)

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
    """A reader of a label raster on the grid of `source`, in the same row order as `source`.

    It reads the file's only band, or those that `reading.target` names or numbers.
    """
    use = f"Taking labels from {file.location}"
    MapGrid.of(source, use).refuse_other(file.map_grid)
    source.refuse_layers(use)
    if source.map_axes != sorted(source.map_axes):
        raise UserError(f"{use} needs y before x, among the dimensions of {source.location}.")
    names = [band.description for band in file.bands]
    found = [
        find_column(name, names, file.location) or numbered(name, len(names), from_start=True)
        for name in reading.target
    ]
    if len(names) > 1 and not (found and all(found)):
        raise UserError(
            f"{file.location} has {len(names)} bands. Name that of the labels with "
            f"{option('target')}, by its description or its number."
        )
    positions = [at for one in found for at in one] if len(names) > 1 else [0]
    tile = tuple(source.grid.tile[axis] for axis in source.map_axes)
    n_rows = source.X.shape[0]
    shape = (n_rows, len(positions)) if len(positions) > 1 else (n_rows,)
    bands = [(0, file.bands[at]) for at in positions]
    return RasterReader(GridIndex(file.map_grid.shape, tile), shape, np.dtype(float), [file], bands)


def _band_names(files: Sequence[RasterFile]) -> list[str]:
    """Each band's name: its description or, if that is not unique in a stack, its file's name."""
    if len(files) == 1:
        return [band.description or f"band_{band.number}" for band in files[0].bands]
    n_files = Counter(text for file in files for text in {band.description for band in file.bands})
    paths = [PurePosixPath(file.location.replace("\\", "/")) for file in files]
    stems = [path.stem for path in paths]
    if len(set(stems)) < len(stems):  # As with a folder for each date.
        stems = [f"{path.parent.name}/{path.stem}" for path in paths]
    names = []
    for file, stem in zip(files, stems, strict=True):
        for band in file.bands:
            if band.description and n_files[band.description] == 1:
                names.append(band.description)
            elif len(file.bands) == 1:
                names.append(stem)
            else:
                names.append(f"{stem}[{band.description or band.number}]")
    return names
