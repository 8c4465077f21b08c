"""Writing a cloud-optimised GeoTIFF from windows of any shape, in bounded memory.

A compressed tile can be written only once, so the windows first go to an uncompressed file. GDAL
then copies that, with compression and overviews. It does not report every failure to write, so the
copy is read back before it replaces anything.
"""

import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import rasterio
import rasterio.shutil
from rasterio._err import CPLE_BaseError
from rasterio.errors import NotGeoreferencedWarning, RasterioError
from rasterio.windows import Window

from dxnv._messages import ignoring, warn
from dxnv.formats.geo.map_grid import MapGrid
from dxnv.formats.geo_files import VIEWER_SUFFIXES
from dxnv.formats.grids.gridded import Region
from dxnv.numerics.matrices import Array
from dxnv.storage.locations import opened, remove
from dxnv.storage.permissions import copy_permissions
from dxnv.storage.staging import PARTIAL, Destination
from dxnv.storage.urls import is_url

_CACHE_BYTES = 2**25
"""GDAL's cache of tiles while a map is written. By default it takes 5% of the machine's memory."""

_TILE_SIDE = 256
"""A tile has all the bands, so a smaller one than COG's usual 512 suits many classes."""

_SIDECAR = ".aux.xml"
"""Where GDAL puts a CRS that GeoTIFF's keys cannot hold, such as a rotated pole."""

_COG_OPTIONS = {
    "blocksize": _TILE_SIDE,
    "compress": "deflate",  # Every reader has it.
    "level": 1,
    "predictor": "yes",
    "resampling": "nearest",  # Classes must not be averaged.
    "bigtiff": "if_safer",
    "num_threads": 2,
}


def write_geotiff(
    output: Destination,
    grid: MapGrid,
    windows: Iterable[tuple[Region, Array]],
    *,
    names: Sequence[str],
    dtype: np.dtype[Any],
    nodata: float,
    tags: Mapping[str, str],
) -> None:
    """Write `windows`, each (n_bands, height, width), as the bands with these `names`."""
    height, width = grid.shape
    profile = {
        "height": height,
        "width": width,
        "count": len(names),
        "dtype": dtype,
        "nodata": nodata,
        "crs": grid.crs.to_wkt() if grid.crs else None,
        "transform": grid.transform,
        "photometric": "minisblack",
        "interleave": "band",
        "tiled": True,
    }
    with ExitStack() as afterwards, output.staged() as staging, _folder_beside(output) as folder:
        plain, packed = os.path.join(folder, "plain.tif"), os.path.join(folder, "packed.tif")
        try:
            with rasterio.Env(GDAL_CACHEMAX=_CACHE_BYTES, GDAL_PAM_ENABLED=True):
                with ignoring(NotGeoreferencedWarning):
                    dataset = rasterio.open(plain, "w", "GTiff", **profile)
                with dataset:
                    dataset.descriptions = names
                    dataset.update_tags(**tags)
                    checksum = 0
                    for region, values in windows:
                        dataset.write(values, window=Window.from_slices(*region))
                        checksum += _checksum(values)
                rasterio.shutil.copy(plain, packed, driver="COG", **_COG_OPTIONS)
                _verify(packed, grid, checksum)
        except (RasterioError, CPLE_BaseError) as error:
            raise OSError(
                f"Cannot write {output.location}: {error.__cause__ or error}. Check that there is "
                f"room in {os.path.dirname(folder)}, for the map without compression too."
            ) from error
        _move(packed, staging)
        if has_sidecar := os.path.exists(packed + _SIDECAR):
            sidecar = replace(output, location=output.location + _SIDECAR, overwrite=True)
            if os.path.exists(output.location):
                copy_permissions(output.location, packed + _SIDECAR)
            _move(packed + _SIDECAR, afterwards.enter_context(sidecar.staged()))
    for suffix in *VIEWER_SUFFIXES, ".msk":  # These would show the map that has been replaced.
        if not (has_sidecar and suffix == _SIDECAR):
            remove(output.location + suffix)
    if has_sidecar:
        warn(
            f"A GeoTIFF cannot hold the CRS of {output.location}, so it is in {sidecar.location}, "
            "where GDAL and QGIS find it. Keep the two files together."
        )


def _checksum(values: Array) -> int:
    """The sum of the values' bits, which does not depend on how they are cut into windows."""
    if values.dtype.kind == "f":  # GDAL need not keep the sign of NaN or of 0.
        values = np.where(np.isnan(values), np.nan, values + 0)
    return int(values.view(f"u{values.itemsize}").sum(dtype=np.uint64))


def _verify(path: str, grid: MapGrid, checksum: int) -> None:
    """Raise unless the map at `path` is on the disk, with its CRS, its values and its overviews."""
    with open(path, "r+b") as file:
        os.fsync(file.fileno())  # A network file system may report a full disk only now.
    with ignoring(NotGeoreferencedWarning):
        dataset = rasterio.open(path)
    with dataset:
        if grid.crs and not dataset.crs:
            raise RasterioError("its CRS was not written")
        if (_checksum_of(dataset) - checksum) % 2**64:
            raise RasterioError("not all of it was written")
        n_overviews = len(dataset.overviews(1))
    for level in range(n_overviews):
        with ignoring(NotGeoreferencedWarning):
            overview = rasterio.open(path, overview_level=level)
        with overview:
            _checksum_of(overview)


def _checksum_of(dataset: Any) -> int:
    return sum(_checksum(dataset.read(window=tile)) for _, tile in dataset.block_windows(1))


def _move(file: str, location: str) -> None:
    with opened(location, "write") as (fs, path):
        move = fs.put_file if is_url(location) else os.replace
        move(file, path)


def _folder_beside(output: Destination) -> TemporaryDirectory[str]:
    """A temporary folder that GDAL can write to: beside a local output, or else this machine's."""
    folder, name = os.path.split(output.location)
    return TemporaryDirectory(prefix=name + PARTIAL, dir=None if is_url(folder) else folder)
