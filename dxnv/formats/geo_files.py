"""Recognising rasters, vector files and their sidecar files, without importing GDAL."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from importlib import import_module

import pyarrow.parquet

from dxnv._messages import listed, require_extra, warn
from dxnv.formats.discovery import File, files_of
from dxnv.formats.text import reporting_damage
from dxnv.formats.unread import RASTER_START, VECTOR_START
from dxnv.storage.locations import is_file, opened, parent
from dxnv.storage.urls import around_path, is_url

GEOTIFF_SUFFIXES = (".tif", ".tiff")

VIEWER_SUFFIXES = (".aux.xml", ".ovr")
"""The sidecar files that a GIS writes when it displays a raster: statistics and overviews."""

_VECTOR_PARTS = {
    ".shp": (".shx", ".dbf", ".prj", ".cpg"),
    ".tab": (".dat", ".map", ".id", ".ind"),
    ".mif": (".mid",),
    ".gml": (".xsd", ".gfs"),
    ".gpkg": (".gpkg-wal",),
}
"""By a vector file's suffix, those of the files beside it that GDAL reads too."""

_RASTER_PACKAGES = ("rasterio", "pyproj")
GEO_PACKAGES = (*_RASTER_PACKAGES, "pyogrio", "shapely")
"""The packages of the extra `geo`."""

_RASTER_SUFFIXES = (*GEOTIFF_SUFFIXES, ".vrt", ".jp2", ".img")
_VECTOR_SUFFIXES = (
    *(".gpkg", ".geojson", ".geojsonl", ".geojsons", ".topojson", ".shp", ".fgb", ".kml", ".kmz"),
    *(".gml", ".gpx", ".gdb", ".mif", ".sqlite", ".dxf", ".dgn", ".gmt", ".e00", ".pbf", ".mvt"),
    *(".pmtiles", ".vct", ".vfk", ".sxf", ".thf", ".pix", ".000", ".pol", ".pnt"),
)
_UNLIKE_A_TABLE = rb"(?i)(\xef\xbb\xbf)?\s*(<[?\w]|\{\s*\"|!table|SQLite format 3|fgb\x03)"
"""How the other vector formats start: XML, JSON, MapInfo and more, under any name."""
_SIDECAR_SUFFIXES = (
    *VIEWER_SUFFIXES,
    *_VECTOR_PARTS[".shp"],
    *(
        ".msk",
        ".tfw",
        ".tifw",
        ".wld",
        ".qml",
        ".qix",
        ".qmd",
        ".sbn",
        ".sbx",
        ".shp.xml",
        ".tif.xml",
    ),
    *(".gpkg-wal", ".gpkg-shm", ".gpkg-journal"),
)
_IN_GEODATABASE = re.compile(r"(?i)(?<=\.gdb)/.*")


def has_geo(packages: Sequence[str] = _RASTER_PACKAGES) -> bool:
    """Whether these `packages` of the extra can be imported."""
    try:
        for package in packages:
            import_module(package)
    except ImportError:
        return False
    return True


def require_geo(need: str, packages: Sequence[str] = _RASTER_PACKAGES) -> None:
    """Raise an install hint if any of `packages` is missing. `need` names the operation."""
    require_extra(need, "geo", packages)


def _is_readable(file: File) -> bool:
    return file.reading.format is None and is_file(file.location)


def is_raster(file: File) -> bool:
    """Whether `file` is a GeoTIFF or a VRT, by its name or else its content."""
    if file.location.lower().endswith(".vrt") and _is_readable(file):
        return b"<OGRVRTDataSource" not in file.head[0]
    if file.location.lower().endswith(_RASTER_SUFFIXES):
        return True
    return _is_readable(file) and bool(re.match(RASTER_START, file.head[0]))


def is_vector(file: File) -> bool:
    """Whether a grid's label `file` is for GDAL, or is GeoParquet. Otherwise it is a table."""
    if file.location.lower().removesuffix(".gz").endswith(_VECTOR_SUFFIXES):
        return True
    start, members = file.head
    is_by_start = re.match(VECTOR_START, start) or re.match(_UNLIKE_A_TABLE, start)
    return bool(is_by_start or vectors_among(members) or geoparquet_metadata(file))


def geoparquet_metadata(file: File) -> bytes | None:
    """The JSON that describes a GeoParquet file's shapes, or None for any other file."""
    if not (is_file(file.location) and file.head[0].startswith(b"PAR1")):
        return None
    damage = reporting_damage(f"The Parquet file {file.location}")
    with opened(file.location) as (fs, path), fs.open(path, "rb") as stream, damage:
        return (pyarrow.parquet.read_metadata(stream).metadata or {}).get(b"geo")


def vectors_among(names: Sequence[str]) -> list[str]:
    """The vector files among these paths. A file geodatabase is its folder."""
    paths = dict.fromkeys(_IN_GEODATABASE.sub("", name) for name in names)
    # A `.tab` by itself is a table with tabs between its columns.
    return [
        path
        for path in paths
        if path.lower().endswith(_VECTOR_SUFFIXES)
        or any(map(paths.__contains__, vector_parts(path)))
    ]


def without_sidecars(files: list[File]) -> list[File]:
    """`files` without those that belong to a raster or a vector file, such as a `.prj`."""
    files = list({one.location: one for one in map(_whole_geodatabase, files)}.values())
    names = [file.location for file in files]
    vectors = vectors_among(names)
    if not vectors and not any(name.lower().endswith(_RASTER_SUFFIXES) for name in names):
        return files
    parts = {part for name in vectors for part in vector_parts(name)}
    files = [file for file in files if file.location not in parts]
    return [file for file in files if not file.location.lower().endswith(_SIDECAR_SUFFIXES)]


def _whole_geodatabase(file: File) -> File:
    """`file`, or the folder of the file geodatabase that it is in."""
    folder = parent(file.location)
    return replace(file, location=folder) if _path_of(folder).lower().endswith(".gdb") else file


def _path_of(location: str) -> str:
    """`location` without any archive that it is in."""
    return "".join(around_path(location)[:2]) if is_url(location) else location


def vector_parts(location: str) -> list[str]:
    """The sidecar files that the vector file at `location` may have."""
    path = _path_of(location)
    stem, suffix = os.path.splitext(path)
    endings = _VECTOR_PARTS.get(suffix.lower(), ())
    archive = location.removeprefix(path)
    return [stem + (one.upper() if suffix.isupper() else one) + archive for one in endings]


def rasters_among(files: list[File]) -> list[str]:
    """The locations of the rasters among the `files` of a path, folder or pattern."""
    if len(files) == 1:
        return [file.location for file in files if is_raster(file)]
    return [file.location for file in files if file.location.lower().endswith(_RASTER_SUFFIXES)]


def stack_of(files: list[File], label_paths: Sequence[str]) -> list[str]:
    """The rasters to stack as bands: all but the labels. Warns of files that are not rasters."""
    rasters = rasters_among(files)
    labels: set[str] = set()
    for path in label_paths:  # Each may be a folder or a pattern.
        with suppress(FileNotFoundError):
            labels |= {file.location for file in without_sidecars(files_of(path, files[0].reading))}
    stack = [location for location in rasters if location not in labels] or rasters
    others = {file.location for file in without_sidecars(files)} - {*rasters, *labels}
    if others:
        warn(f"Left out of the stack, since they are not rasters: {listed(sorted(others))}.")
    return stack
