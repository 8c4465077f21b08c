"""One GeoTIFF or VRT: its bands' metadata, and reading a window of them."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import rasterio
from rasterio.enums import MaskFlags
from rasterio.errors import NotGeoreferencedWarning, RasterioError
from rasterio.windows import Window

from dxnv._messages import UserError, ignoring
from dxnv.formats.columns.missing import Marks
from dxnv.formats.cubes.gridded import Region
from dxnv.formats.geo.map_grid import MapGrid, parsed_crs
from dxnv.formats.geo_files import VIEWER_SUFFIXES
from dxnv.formats.read_options import ReadOptions
from dxnv.numerics.matrices import Array
from dxnv.storage.change_detection import checked_afterwards, refuse_changes
from dxnv.storage.listings import Listing
from dxnv.storage.locations import absolute, opened
from dxnv.storage.urls import is_url

_IN_MEMORY_LOCK = threading.Lock()
"""fsspec gives all readers of a `memory://` file the same object, and so they must take turns."""


@contextmanager
def _open(location: str, *, is_georeferenced: bool = False) -> Iterator[Any]:
    """Open the file with rasterio. A URL is read through fsspec, and not by GDAL's own drivers."""
    with (
        opened(location) as (fs, path),
        _IN_MEMORY_LOCK if fs.protocol == "memory" else nullcontext(),
    ):
        opener = fs if is_url(location) else None
        try:
            with nullcontext() if is_georeferenced else ignoring(NotGeoreferencedWarning):
                dataset = rasterio.open(path, opener=opener)
            with dataset:
                yield dataset
        except RasterioError as error:
            raise UserError(f"GDAL cannot read {location}: {error.__cause__ or error}") from error


@dataclass(frozen=True)
class Band:
    """One band of a raster, numbered from 1. Its values are `stored * scale + offset`.

    A pixel is missing if its stored value is among the `marks`, or if it is hidden by the GDAL mask
    of the band numbered `masked_as`.
    """

    number: int
    description: str
    dtype: np.dtype[Any]
    scale: float
    offset: float
    marks: Array
    masked_as: int | None

    @classmethod
    def all_of(cls, dataset: Any, reading: ReadOptions) -> list[Self]:
        """The bands of a rasterio dataset."""
        flags = dataset.mask_flag_enums
        has_alpha = MaskFlags.alpha in flags[0]
        # GDAL takes the last of four bands for alpha unless told otherwise, even if it is infrared.
        is_alpha_data = has_alpha and (dataset.descriptions[-1] or "alpha").lower() != "alpha"
        facts = dataset.descriptions, dataset.dtypes, dataset.scales, dataset.offsets
        bands = []
        for at, (text, name, scale, offset, nodata) in enumerate(
            zip(*facts, dataset.nodatavals, strict=True)
        ):
            dtype = np.dtype(name)
            marks = Marks.of(reading, [] if nodata is None or np.isnan(nodata) else [nodata])
            if is_alpha_data:
                masked_as = None
            elif MaskFlags.per_dataset in flags[0]:
                masked_as = 1
            else:
                masked_as = None if flags[at] else at + 1  # No flag means a mask of its own.
            text = (text or "").strip()
            bands.append(
                cls(at + 1, text, dtype, scale, offset, marks.numbers_as(dtype), masked_as)
            )
        return bands

    def decode(self, stored: Array, mask: Array | None, out: Array) -> None:
        """Write the `stored` values into the floats `out`, with NaN for those that are missing."""
        is_packed = (self.scale, self.offset) != (1, 0)
        out[:] = stored * np.float64(self.scale) + self.offset if is_packed else stored
        for mark in self.marks:
            out[stored == mark] = np.nan
        if mask is not None:
            out[mask == 0] = np.nan


@dataclass(frozen=True)
class RasterFile:
    """A raster file's grid and bands. `chunks` is the shape of the blocks that it is stored in.

    `versions` has listings, taken on opening, of the file and any that it refers to, such as a
    VRT's sources. Each read checks that they have not changed.
    """

    location: str
    map_grid: MapGrid
    bands: list[Band]
    chunks: tuple[int, int]
    versions: list[Listing]

    @classmethod
    def of(cls, location: str, reading: ReadOptions) -> Self:
        versions = [Listing.of(location)]
        with _open(location) as dataset:
            transform = dataset.transform
            is_by_points = transform.is_identity and (dataset.gcps[0] or dataset.rpcs)
            if transform.b or transform.d or is_by_points:
                raise UserError(
                    f"{location} is not north-up: it is rotated, or georeferenced by control "
                    f"points. Put it on a plain grid with `gdalwarp {location} upright.tif`."
                )
            if not dataset.count or any("complex" in name for name in dataset.dtypes):
                raise UserError(f"{location} has no bands, or has bands of complex numbers.")
            if not is_url(location):
                versions += [Listing.of(absolute(name)) for name in _referred_to(dataset)]
            crs = parsed_crs(dataset.crs and dataset.crs.to_wkt(version="WKT2_2019"))
            map_grid = MapGrid(location, dataset.shape, transform, crs)
            bands = Band.all_of(dataset, reading)
            return cls(location, map_grid, bands, dataset.block_shapes[0], versions)

    def read(self, bands: Sequence[Band], region: Region, outs: Sequence[Array]) -> None:
        """Decode a window of these `bands` into their `outs`.

        The file is opened anew, since threads cannot share it, and closing it frees GDAL's cache.
        """
        window = Window.from_slices(*region)
        is_georeferenced = self.map_grid.transform.e < 0
        with (
            checked_afterwards(lambda: refuse_changes(self.versions)),
            _open(self.location, is_georeferenced=is_georeferenced) as dataset,
        ):
            masks = {
                number: dataset.read_masks(number, window=window)
                for number in {band.masked_as for band in bands} - {None}
            }
            for dtype in {band.dtype for band in bands}:  # Those of a VRT may differ.
                alike = [at for at, band in enumerate(bands) if band.dtype == dtype]
                stored = dataset.read([bands[at].number for at in alike], window=window)
                for at, values in zip(alike, stored, strict=True):
                    bands[at].decode(values, masks.get(bands[at].masked_as), outs[at])


def _referred_to(dataset: Any) -> list[str]:
    """The other local files that give a dataset its values, such as a VRT's sources or a mask."""
    local = [name for name in dataset.files[1:] if not name.startswith("/vsi")]
    return [name for name in local if not name.endswith(VIEWER_SUFFIXES)]
