"""A GeoPackage, GeoJSON or shapefile as a table of attributes, with a shape for each row."""

from collections.abc import Iterator
from typing import Any

import pyarrow as pa
import pyogrio
import shapely
from pyogrio.errors import DataLayerError, DataSourceError

from dxnv._messages import UserError, matches, silenced
from dxnv.formats.cubes.gridded import WGS84
from dxnv.formats.description import Place
from dxnv.formats.geo.map_grid import parsed_crs
from dxnv.formats.read_options import ReadOptions, option
from dxnv.formats.tables.arrow_table import ArrowTable
from dxnv.storage.locations import opened
from dxnv.storage.urls import is_url

_FALLBACK_GEOMETRY_NAME = "wkb_geometry"
"""What GDAL calls the column of shapes, in a format that gives it no name."""


class VectorTable(ArrowTable):
    """A vector file's layer of labels, in memory.

    For GeoJSON, WGS 84 is only the `default_crs`, since many such files hold other coordinates
    without declaring them.
    """

    def __init__(self, location: str, reading: ReadOptions) -> None:
        with opened(location) as (fs, path):
            source = fs.cat_file(path) if is_url(location) else path
        try:
            with silenced():  # pyogrio warns that it drops heights and measures.
                layer = _choose_layer(source, location, reading)
                driver = pyogrio.read_info(source, layer=layer)["driver"]
                is_shapefile = driver == "ESRI Shapefile"
                encoding = reading.encoding if is_shapefile else None
                facts, table = pyogrio.read_arrow(source, layer=layer, encoding=encoding)
            table.validate(full=True)
            geometry = facts["geometry_name"] or _FALLBACK_GEOMETRY_NAME
            self.shapes = shapely.from_wkb(table[geometry].to_numpy(), on_invalid="fix")
        except (pa.ArrowInvalid, UnicodeError) as error:
            raise UserError(
                f"The text in {location} is not in the encoding that it states. Name the true one "
                f"with {option('encoding')}, such as cp1252."
            ) from error
        except (DataLayerError, DataSourceError, NotImplementedError, OSError) as error:
            raise UserError(f"GDAL cannot read {location}: {error}") from error
        stated = parsed_crs(facts["crs"])
        if stated and stated.name.startswith("Undefined"):  # A GeoPackage must name one.
            stated = None
        if driver.startswith("GeoJSON") and facts["crs"] in (WGS84, "EPSG:4979"):
            self.default_crs = WGS84
        elif stated:
            self.crs = facts["crs"]
        self.options = (*ArrowTable.options, "encoding") if is_shapefile else ArrowTable.options
        self._table = table.drop_columns(geometry)
        super().__init__(location, self._table.schema, ())

    def _read(self, fields: list[int], n_rows: int) -> Iterator[pa.RecordBatch]:
        yield from self._table.select(fields).to_batches(n_rows)

    def place_from(self, first_row: int) -> Place:
        return lambda row: f"feature {first_row + row + 1} of {self.location}"


def _choose_layer(source: Any, location: str, reading: ReadOptions) -> str:
    """The only layer that has geometries or, among several, the only one with the target column."""
    layers = [name for name, geometry in pyogrio.list_layers(source) if geometry]
    if not layers:
        raise UserError(f"{location} has no points or polygons.")
    likely = layers
    if len(layers) > 1 and reading.target:
        fields = {name: list(pyogrio.read_info(source, layer=name)["fields"]) for name in layers}
        likely = [name for name in layers if all(matches(reading.target, fields[name]))]
    if len(likely) != 1:
        raise UserError(
            f"{location} has the layers {', '.join(map(repr, layers))}. Name a column that only "
            f"one has with {option('target')}, or save one layer as a file of its own."
        )
    return str(likely[0])
