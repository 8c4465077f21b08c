"""A vector file as a table of attributes, with a shape for each row."""

import hashlib
import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import count
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pyogrio.raw
import shapely
from pyogrio.errors import DataLayerError, DataSourceError

from dxnv._messages import UserError, listed_columns, matches, silenced
from dxnv.formats.description import Place
from dxnv.formats.discovery import File
from dxnv.formats.geo.map_grid import parsed_crs
from dxnv.formats.geo_files import geoparquet_metadata, vector_parts, vectors_among
from dxnv.formats.grids.gridded import WGS84
from dxnv.formats.read_options import ReadOptions, option
from dxnv.formats.tables.arrow_table import ArrowTable
from dxnv.formats.text import reporting_damage
from dxnv.numerics.matrices import Array
from dxnv.storage.errors import RefusedError
from dxnv.storage.locations import child, is_file, names_in, opened
from dxnv.storage.urls import is_url

_SHAPEFILE = "ESRI Shapefile"

_URL_MARKS = re.compile("[!;]")
"""pyogrio cuts a path at these, as if it were a URL, so such a file is copied as a URL is."""

_OPEN_OPTIONS = {"WRITE_GFS": "NO", "DOWNLOAD_SCHEMA": "NO"}
"""For GML, GDAL would write a schema beside the file, and fetch any that it names."""


@dataclass(frozen=True)
class _Layer:
    """One layer's attributes and `shapes` (n_features,). `driver` is GDAL's name for its format."""

    name: str
    driver: str
    attributes: pa.Table
    shapes: Array
    crs: str | None


class VectorTable(ArrowTable):
    """A vector file's layer of labels, in memory.

    For GeoJSON, WGS 84 is only the `default_crs`, since many such files hold other coordinates
    without declaring them.
    """

    shapes: Array

    def __init__(self, file: File) -> None:
        metadata = geoparquet_metadata(file)
        layer = _geoparquet_layer(file.location, metadata) if metadata else _layer_of_labels(file)
        if not layer.attributes.num_columns:
            raise UserError(f"{file.location} has no attributes. A shapefile's are in its .dbf.")
        stated = parsed_crs(layer.crs)
        if layer.driver.startswith("GeoJSON") and layer.crs in (WGS84, "EPSG:4979"):
            self.default_crs = WGS84
        elif stated and not stated.name.startswith("Undefined"):  # A GeoPackage must name one.
            self.crs = layer.crs
        if layer.driver == _SHAPEFILE:
            self.options = (*ArrowTable.options, "encoding")
        self._table, self.shapes = layer.attributes, layer.shapes
        super().__init__(file.location, self._table.schema, ())

    def digest(self) -> str:
        """A hash of what was read, whichever files it came from."""
        digest = hashlib.sha256(repr((self.crs, self._table.to_pydict())).encode())
        for shape in shapely.to_wkb(self.shapes):
            digest.update(shape or b"\0")
        return digest.hexdigest()

    def _read(self, fields: list[int], n_rows: int) -> Iterator[pa.RecordBatch]:
        yield from self._table.select(fields).to_batches(n_rows)

    def place_from(self, first_row: int) -> Place:
        return lambda row: f"feature {first_row + row + 1} of {self.location}"


def _layer_of_labels(file: File) -> _Layer:
    """The only layer that has shapes or, among several, the only one with values of the target."""
    location, reading = file.location, file.reading
    try:
        # pyogrio warns of measures that it drops, and of open options that a driver lacks.
        with _local_path(location) as path, silenced():
            found = [one for source in _datasets(file, path) for one in _layers_in(source)]
            if not found:
                raise UserError(f"{location} has no points or polygons.")
            with_target = [one for one in found if all(matches(reading.target, [*one["fields"]]))]
            layers = [_read_layer(one, reading) for one in with_target or found]
    except UnicodeError as error:
        raise UserError(
            f"The text in {location} is not in the encoding that it states. Name the true one "
            f"with {option('encoding')}, such as cp1252."
        ) from error
    except (DataLayerError, DataSourceError, shapely.errors.GEOSException) as error:
        reason = str(error).partition(";")[0].rstrip(".")
        raise UserError(
            f"GDAL cannot read {location}: {reason}. Labels need a table, such as CSV, or a "
            "vector file with all its sidecar files, such as a shapefile's .shx and .dbf."
        ) from error
    layers = [layer for layer in layers if _has_labels(layer, reading)] or layers[:1]
    first = layers[0]
    if first.driver.endswith("KML"):  # Its layers are only the folders that hold its places.
        attributes = [layer.attributes for layer in layers]
        joined = pa.concat_tables(attributes, promote_options="permissive")
        shapes = np.concatenate([layer.shapes for layer in layers])
        return _Layer(first.name, first.driver, joined, shapes, first.crs)
    if len(layers) > 1 and first.name != "waypoints":  # A GPX file's others are the way there.
        raise UserError(
            f"{location} has the layers {listed_columns([layer.name for layer in layers])}. Name a "
            f"column that only one has with {option('target')}, or save one layer as a file of its "
            "own."
        )
    return first


@contextmanager
def _local_path(location: str) -> Iterator[str]:
    """A path for GDAL. A URL is copied through fsspec, with its sidecars or its folder's files."""
    if not (is_url(location) or _URL_MARKS.search(location)):
        yield location
        return
    with TemporaryDirectory(prefix="dxnv-") as folder:

        def fetch(part: str, into: str) -> str:
            with opened(part) as (fs, path):
                copy = os.path.join(into, _URL_MARKS.sub("_", os.path.basename(path)))
                fs.get_file(path, copy)
            return copy

        if is_file(location):
            for part in vector_parts(location):
                # S3 refuses an absent file to those who may not list its folder.
                with suppress(FileNotFoundError, RefusedError):
                    fetch(part, folder)
            yield fetch(location, folder)
        else:
            os.mkdir(geodatabase := os.path.join(folder, "labels.gdb"))
            for name in names_in(location):
                fetch(child(location, name), geodatabase)
            yield geodatabase


def _datasets(file: File, path: str) -> list[str]:
    """GDAL's names for the file at `path`, or for each vector file within it if it is a zip."""
    if members := vectors_among(sorted(file.head[1]) if os.path.isfile(path) else []):
        return [f"/vsizip/{{{path}}}/{member}" for member in members]
    return [f"/vsigzip/{path}" if path.endswith(".gz") else path]


def _layers_in(source: str) -> Iterator[dict[str, Any]]:
    """pyogrio's description of each layer that has shapes. Its `list_layers` takes no options."""
    for number in count():
        try:
            facts = pyogrio.read_info(source, layer=number, **_OPEN_OPTIONS)
        except DataLayerError as error:
            if type(error) is DataLayerError:  # There are no more layers.
                return
            raise
        if facts["geometry_type"] and facts["features"]:  # An unknown count is -1.
            yield facts | {"source": source, "number": number}


def _read_layer(facts: dict[str, Any], reading: ReadOptions) -> _Layer:
    # Unlike `read_arrow`, this makes polygons of curves, and gives a coded domain's own codes.
    found, _, shapes, columns = pyogrio.raw.read(
        facts["source"],
        layer=facts["number"],
        encoding=reading.encoding if facts["driver"] == _SHAPEFILE else None,
        force_2d=True,
        datetime_as_string=True,
        **_OPEN_OPTIONS,
    )
    if facts["driver"] == _SHAPEFILE and None in shapes:
        _refuse_short_shapefile(facts["source"])
    arrays = []
    for values, dtype in zip(columns, found["dtypes"], strict=True):
        array = pa.array(values, from_pandas=True)
        # Whole numbers and booleans come as floats if any is null.
        is_widened = values.dtype.kind == "f" and dtype.startswith(("int", "bool"))
        arrays.append(array.cast(dtype, safe=False) if is_widened else array)
    return _Layer(
        facts["layer_name"],
        facts["driver"],
        pa.table(arrays, names=list(found["fields"])),
        shapely.from_wkb(shapes, on_invalid="fix"),
        found["crs"],
    )


def _refuse_short_shapefile(path: str) -> None:
    """Refuse a .shp that is shorter than its header says. GDAL gives its lost shapes as blank."""
    if path.lower().endswith(".shp") and os.path.isfile(path):
        n_words = int(np.fromfile(path, ">u4", count=1, offset=24)[0])
        if os.path.getsize(path) < 2 * n_words:
            raise DataLayerError("its .shp is cut short")


def _has_labels(layer: _Layer, reading: ReadOptions) -> bool:
    """Whether the layer has any features, and a value in each column of the target that it has."""
    targets = [at for one in matches(reading.target, layer.attributes.column_names) for at in one]
    n_empty = max((layer.attributes[at].null_count for at in targets), default=0)
    return n_empty < len(layer.shapes)


def _geoparquet_layer(location: str, metadata: bytes) -> _Layer:
    """A GeoParquet file, which the GDAL in pyogrio's wheels cannot read."""
    with opened(location) as (fs, path), fs.open(path, "rb") as file, reporting_damage(location):
        table = pa.parquet.ParquetFile(file).read()
    try:
        geo = json.loads(metadata)
        facts = geo["columns"][geo["primary_column"]]
        shapes = _decoded(table[geo["primary_column"]].combine_chunks(), facts["encoding"])
        boxes = [corner[0] for corner in facts.get("covering", {}).get("bbox", {}).values()]
    except (KeyError, TypeError, ValueError, shapely.errors.GEOSException) as error:
        raise UserError(f"{location} is not valid GeoParquet: {error!r}.") from error
    crs = facts.get("crs", "OGC:CRS84")
    names = [name for name in table.column_names if name not in (*geo["columns"], *boxes)]
    stated = json.dumps(crs) if isinstance(crs, dict) else crs
    return _Layer("", "Parquet", table.select(names), shapes, stated)


def _decoded(column: pa.Array, encoding: str) -> Array:
    """The shapes in a column of WKB, or of GeoArrow's nested lists of x and y."""
    if encoding == "WKB":
        return np.asarray(shapely.from_wkb(column.to_numpy(False), on_invalid="fix"))
    items = column
    offsets: list[Array] = []
    while not pa.types.is_struct(items.type):
        offsets.insert(0, items.offsets.to_numpy())
        items = items.values
    points = np.column_stack([items.field(axis).to_numpy(False) for axis in "xy"])
    shapes = shapely.from_ragged_array(
        shapely.GeometryType[encoding.upper()], points, offsets or None
    )
    return np.where(column.is_null(), np.array(None), shapes)
