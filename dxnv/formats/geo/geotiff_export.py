"""Writing a cloud-optimised GeoTIFF from windows of any shape, in bounded memory.

A compressed tile can be written only once, so the windows first go to an uncompressed file. GDAL
then copies that, with compression and overviews.
"""

import os
from collections.abc import Iterable, Mapping, Sequence
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import rasterio
import rasterio.shutil
from rasterio._err import CPLE_BaseError
from rasterio.errors import NotGeoreferencedWarning, RasterioError
from rasterio.windows import Window

from dxnv._messages import ignoring
from dxnv.formats.cubes.gridded import Region
from dxnv.formats.geo.map_grid import MapGrid
from dxnv.formats.geo_files import VIEWER_SUFFIXES
from dxnv.numerics.matrices import Array
from dxnv.storage.locations import opened, remove
from dxnv.storage.staging import PARTIAL, Destination
from dxnv.storage.urls import is_url

_CACHE_BYTES = 2**25
"""GDAL's cache of tiles while a map is written. By default it takes 5% of the machine's memory."""

_TILE_SIDE = 256
"""A tile has all the bands, so a smaller one than COG's usual 512 suits many classes."""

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
    with output.staged() as staging, _folder_beside(output) as folder:
        plain, packed = os.path.join(folder, "plain.tif"), os.path.join(folder, "packed.tif")
        try:
            with rasterio.Env(GDAL_CACHEMAX=_CACHE_BYTES):
                with ignoring(NotGeoreferencedWarning):
                    dataset = rasterio.open(plain, "w", "GTiff", **profile)
                with dataset:
                    dataset.descriptions = names
                    dataset.update_tags(**tags)
                    for region, values in windows:
                        dataset.write(values, window=Window.from_slices(*region))
                # rasterio does not report a failure to write the last tiles, as it closes a file.
                if os.path.getsize(plain) < height * width * len(names) * dtype.itemsize:
                    raise RasterioError("not all of it was written")
                rasterio.shutil.copy(plain, packed, driver="COG", **_COG_OPTIONS)
        except (RasterioError, CPLE_BaseError) as error:
            raise OSError(
                f"Cannot write {output.location}: {error.__cause__ or error}. Check that there is "
                f"room in {os.path.dirname(folder)}, for the map without compression too."
            ) from error
        with opened(staging, "write") as (fs, path):
            move = fs.put_file if is_url(staging) else os.replace
            move(packed, path)
    for suffix in VIEWER_SUFFIXES:  # These would show the map that has been replaced.
        remove(output.location + suffix)


def _folder_beside(output: Destination) -> TemporaryDirectory[str]:
    """A temporary folder that GDAL can write to: beside a local output, or else this machine's."""
    folder, name = os.path.split(output.location)
    return TemporaryDirectory(prefix=name + PARTIAL, dir=None if is_url(folder) else folder)
