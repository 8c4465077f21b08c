"""Predictions as a map: which bands a GeoTIFF of them has, and the numbers of its classes."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from dxnv._messages import UserError
from dxnv.engine.progress import report
from dxnv.formats.description import Description
from dxnv.formats.geo_files import GEOTIFF_SUFFIXES, require_geo
from dxnv.formats.grids.gridded import GriddedSource, Region
from dxnv.numerics.matrices import Array
from dxnv.storage.readers import ArrayReader
from dxnv.storage.staging import Destination, refuse_overlap
from dxnv.storage.stores import Store

_OUTPUTS = ("prediction", "probability", "std", "lower", "upper", "novelty")
"""The arrays that predictions may have, in the order of their bands."""

_WHOLE_NUMBER = re.compile(r"0|-?[1-9]\d{0,14}")
"""A class that a band can hold as it is. Float64 is exact up to 15 digits."""

_LARGEST_IN_FLOAT32 = 2**24
"""Up to this, float32 holds every whole number."""

Block = tuple[int, dict[str, Array]]
"""A block of whole tiles: the number of its first row, and its rows of each output."""


def is_map(output: Destination) -> bool:
    return output.location.lower().endswith(GEOTIFF_SUFFIXES)


def check_mappable(data: Description, name: str) -> Any:
    """Return the `MapGrid` of `data`, or raise if its predictions cannot be the map `name`."""
    use = f"Writing {name}"
    if not isinstance(data, GriddedSource):
        raise UserError(
            f"{use} needs a raster or a cube, and {data.location} is neither. Write .zarr, "
            ".parquet or .csv."
        )
    require_geo(use)
    from dxnv.formats.geo.map_grid import MapGrid

    data.refuse_layers(use)
    refuse_overlap(name, data.all_parts)
    return MapGrid.of(data, use).in_crs_units()


def class_numbers(classes: Sequence[Any]) -> dict[str, int]:
    """Each class's number on a map: itself if all are whole numbers, or else its position."""
    names = [str(name) for name in classes]
    are_numbers = all(map(_WHOLE_NUMBER.fullmatch, names))
    return {name: int(name) if are_numbers else at for at, name in enumerate(names)}


@dataclass(frozen=True)
class MapBands:
    """The bands of a GeoTIFF of predictions.

    `shapes` has the shape of one row of each output, and `level` is that of any interval.
    """

    shapes: Mapping[str, tuple[int, ...]]
    classes: list[Any]
    level: float | None

    @property
    def names(self) -> list[str]:
        """The bands' names, which match the columns of a table of predictions."""
        names = []
        for name, shape in self.shapes.items():
            suffixes = (self.classes or range(shape[0])) if shape else []
            names += [f"{name}_{suffix}" for suffix in suffixes] or [name]
        return names

    @cached_property
    def _numbers(self) -> list[int]:
        return list(class_numbers(self.classes).values())

    @cached_property
    def dtype(self) -> np.dtype[Any]:
        """The type that all bands share. Classes alone get the smallest with room for `nodata`."""
        numbers = self._numbers or [0]
        if self.classes and len(self.shapes) == 1:
            for name in "uint8", "uint16", "int32":
                if np.iinfo(name).min <= min(numbers) and max(numbers) < np.iinfo(name).max:
                    return np.dtype(name)
        return np.dtype("float32" if np.abs(numbers).max() <= _LARGEST_IN_FLOAT32 else "float64")

    @property
    def nodata(self) -> float:
        return np.nan if self.dtype.kind == "f" else np.iinfo(self.dtype).max

    @property
    def tags(self) -> dict[str, str]:
        """The file's metadata: each class's name by its number, or an interval's level."""
        if self.classes:
            names = {number: name for name, number in class_numbers(self.classes).items()}
            return {"classes": json.dumps(names, ensure_ascii=False)}
        return {} if self.level is None else {"level": str(self.level)}

    def values(self, arrays: dict[str, Array]) -> Array:
        """The bands (n_bands, n_rows) of some rows of the arrays, which have classes as codes."""
        if self.classes:  # The code -1, for no prediction, indexes `nodata`.
            numbers = np.array([*self._numbers, self.nodata], self.dtype)
            arrays = arrays | {"prediction": numbers[arrays["prediction"]]}
        columns = [arrays[name].reshape(len(arrays[name]), -1).T for name in self.shapes]
        return np.concatenate(columns, dtype=self.dtype)


def write_map(
    data: GriddedSource, bands: MapBands, blocks: Iterable[Block], output: Destination
) -> None:
    """Write a GeoTIFF on the grid of `data`, from `blocks` that cover it."""
    map_grid = check_mappable(data, output.location)
    from dxnv.formats.geo.geotiff_export import write_geotiff

    def windows() -> Iterator[tuple[Region, Array]]:
        for first, arrays in blocks:
            values = bands.values(arrays)
            for rows, region in data.grid.covering(first, first + values.shape[1]):
                sides = [span.stop - span.start for span in region]
                tile = values[:, rows.start - first : rows.stop - first].reshape(-1, *sides)
                tile = np.moveaxis(tile, np.add(data.map_axes, 1), [1, 2])
                window = tuple(region[axis] for axis in data.map_axes)
                yield window, tile.reshape(tile.shape[:3])
        report("Compressing the map", 0, 1)

    write_geotiff(
        output,
        map_grid,
        windows(),
        names=bands.names,
        dtype=bands.dtype,
        nodata=bands.nodata,
        tags=bands.tags,
    )
    report("Compressing the map", 1, 1)


def map_from_store(location: str, data: GriddedSource, output: Destination) -> None:
    """Write a GeoTIFF of the stored predictions for `data`, which are at `location`."""
    store = Store.open(location)
    readers = {name: ArrayReader(store.array(name)) for name in _OUTPUTS if name in store.names()}
    n_dims = len(data.dims)
    shapes = {name: reader.shape[n_dims:] for name, reader in readers.items()}
    level: Any = store.array("lower").attrs["level"] if "lower" in readers else None

    def blocks() -> Iterator[Block]:
        for rows, region in data.grid.covering(0, data.X.shape[0]):
            report("Writing the map", rows.start, data.X.shape[0])
            tiles = {name: reader[region] for name, reader in readers.items()}
            yield rows.start, {name: tiles[name].reshape(-1, *shapes[name]) for name in shapes}
        report("Writing the map", data.X.shape[0], data.X.shape[0])

    bands = MapBands(shapes, store.classes("prediction") or [], level)
    write_map(data, bands, blocks(), output)
