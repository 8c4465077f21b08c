"""Recognising rasters, vector files and their sidecar files, without importing GDAL."""

import re
from collections.abc import Sequence
from importlib import import_module

from dxnv._messages import listed, require_extra, warn
from dxnv.formats.discovery import File
from dxnv.formats.unread import RASTER_START, VECTOR_START
from dxnv.storage.locations import is_file

GEOTIFF_SUFFIXES = (".tif", ".tiff")

VIEWER_SUFFIXES = (".aux.xml", ".ovr")
"""The sidecar files that a GIS writes when it displays a raster: statistics and overviews."""

_SHAPEFILE_PARTS = (".shx", ".dbf", ".prj", ".cpg")
"""The files beside a `.shp` that hold its index, attributes, CRS and encoding."""

_RASTER_PACKAGES = ("rasterio", "pyproj")
GEO_PACKAGES = (*_RASTER_PACKAGES, "pyogrio", "shapely")
"""The packages of the extra `geo`."""

_RASTER_SUFFIXES = (*GEOTIFF_SUFFIXES, ".vrt")
_VECTOR_SUFFIXES = (".gpkg", ".geojson", ".shp")
_SIDECAR_SUFFIXES = (
    *VIEWER_SUFFIXES,
    *_SHAPEFILE_PARTS,
    *(".msk", ".tfw", ".qml", ".qix", ".qmd", ".sbn", ".sbx", ".shp.xml", ".tif.xml"),
    *(".gpkg-wal", ".gpkg-shm"),
)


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
    if file.location.lower().endswith(_RASTER_SUFFIXES):
        return True
    return _is_readable(file) and bool(re.match(RASTER_START, file.head[0]))


def is_vector(file: File) -> bool:
    """Whether `file` is a GeoPackage, GeoJSON or a shapefile, which may be zipped."""
    if file.location.lower().endswith(_VECTOR_SUFFIXES):
        return True
    start, members = file.head
    has_shapefile = any(name.lower().endswith(".shp") for name in members)
    return has_shapefile or bool(re.match(VECTOR_START, start))


def without_sidecars(files: list[File]) -> list[File]:
    """`files` without sidecar files, such as `.prj`, if any is a raster or a vector file."""
    names = [file.location.lower() for file in files]
    if not any(name.endswith((*_RASTER_SUFFIXES, *_VECTOR_SUFFIXES)) for name in names):
        return files
    return [file for file in files if not file.location.lower().endswith(_SIDECAR_SUFFIXES)]


def shapefile_parts(location: str) -> list[str]:
    """The sidecar files of the shapefile at `location`, or none for any other file."""
    stem, suffix = location[:-4], location[-4:]
    endings = {".shp": _SHAPEFILE_PARTS, ".SHP": [one.upper() for one in _SHAPEFILE_PARTS]}
    return [stem + ending for ending in endings.get(suffix, ())]


def rasters_among(files: list[File]) -> list[str]:
    """The locations of the rasters among the `files` of a path, folder or pattern."""
    if len(files) == 1:
        return [file.location for file in files if is_raster(file)]
    return [file.location for file in files if file.location.lower().endswith(_RASTER_SUFFIXES)]


def stack_of(files: list[File], labels: Sequence[str]) -> list[str]:
    """The rasters to stack as bands: all but the `labels`. Warns of files that are not rasters."""
    rasters = rasters_among(files)
    stack = [location for location in rasters if location not in labels] or rasters
    others = {file.location for file in without_sidecars(files)} - {*rasters, *labels}
    if others:
        warn(f"Left out of the stack, since they are not rasters: {listed(sorted(others))}.")
    return stack
