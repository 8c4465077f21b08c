"""One GeoTIFF or VRT: its bands' metadata, and reading a window of them."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import product
from typing import Any, NamedTuple, Self

import numpy as np
from rasterio.enums import ColorInterp, MaskFlags
from rasterio.windows import Window

from dxnv._messages import UserError
from dxnv.formats.columns.missing import Marks
from dxnv.formats.geo.gdal_files import Folders, files_of, open_raster, world_file
from dxnv.formats.geo.map_grid import MapGrid, parsed_crs
from dxnv.formats.geo.raster_parts import Parts
from dxnv.formats.geo_files import VIEWER_SUFFIXES
from dxnv.formats.grids.grid import refuse_huge_grid, refuse_long_axis
from dxnv.formats.grids.gridded import Region
from dxnv.formats.read_options import ReadOptions
from dxnv.numerics.matrices import Array
from dxnv.storage.listings import Listing, checked_afterwards, refuse_changes
from dxnv.storage.urls import is_url

_ALPHA_NAME = re.compile(r"alpha|mask|transparen|opacity", re.IGNORECASE)
_EMPTY_NAME = re.compile(r"(band|layer)?[ _]?\d*", re.IGNORECASE)
"""A description that says nothing of its band."""

_LARGEST_EXACT_NODATA = 2**20
"""GDAL allows for rounding in any other nodata than a whole number up to about this size."""

_SAMPLED_FILES, _SAMPLED_WINDOWS, _SAMPLED_SIDE = 8, 5, 128
"""An alpha band is judged in this many files, by this many windows each way, of this side."""


class Plane(NamedTuple):
    """The stored values of the band with this number, or else its GDAL mask."""

    number: int
    is_mask: bool = False


@dataclass(frozen=True)
class Band:
    """One band of a raster, numbered from 1. Its values are `stored * scale + offset`.

    A pixel is missing if its stored value is among the file's `marks` or the `user_marks`, or where
    any of the planes `masks` is 0. Those are GDAL's masks, and alpha bands.
    """

    number: int
    description: str
    dtype: np.dtype[Any]
    scale: float
    offset: float
    marks: Array
    user_marks: Array
    masks: tuple[Plane, ...]

    @classmethod
    def all_of(cls, dataset: Any, reading: ReadOptions) -> list[Self]:
        """The bands of a rasterio dataset."""
        texts = [(text or "").strip() for text in dataset.descriptions]
        alphas = [
            at + 1
            for at, colour in enumerate(dataset.colorinterp)
            if colour == ColorInterp.alpha and dataset.count > 1
            if _ALPHA_NAME.search(texts[at]) or _EMPTY_NAME.fullmatch(texts[at])
        ]
        user_marks, own_reading = Marks.of(reading), replace(reading, missing=[])
        facts = dataset.dtypes, dataset.scales, dataset.offsets, dataset.nodatavals
        bands = []
        for number, text, flags, name, scale, offset, nodata in zip(
            dataset.indexes, texts, dataset.mask_flag_enums, *facts, strict=True
        ):
            dtype = np.dtype(name)
            marks = Marks.of(own_reading, [] if nodata is None or np.isnan(nodata) else [nodata])
            is_rounded = any(abs(one) > _LARGEST_EXACT_NODATA or one % 1 for one in marks.numbers)
            masks = []
            if MaskFlags.per_dataset in flags and MaskFlags.alpha not in flags:
                masks.append(Plane(1, is_mask=True))
            elif not flags or (MaskFlags.nodata in flags and is_rounded):
                masks.append(Plane(number, is_mask=True))  # No flag means a mask of its own.
            if alphas:
                masks.append(Plane(next((at for at in alphas if at >= number), alphas[-1])))
            numbers = marks.numbers_as(dtype), user_marks.numbers_as(dtype)
            bands.append(cls(number, text, dtype, scale, offset, *numbers, tuple(masks)))
        return bands

    @property
    def is_alpha(self) -> bool:
        return Plane(self.number) in self.masks

    @property
    def is_packed(self) -> bool:
        return (self.scale, self.offset) != (1, 0)

    def as_labels(self) -> Self:
        """A copy that keeps the user's marks as values, since they may be classes."""
        return self if self.is_packed else replace(self, user_marks=np.empty(0))

    def decode(self, stored: Mapping[Plane, Array], out: Array) -> None:
        """Write the `stored` values into the floats `out`, with NaN for those that are missing."""
        values = stored[Plane(self.number)]
        with np.errstate(over="ignore"):  # A nodata near the largest float may be scaled past it.
            out[:] = values * np.float64(self.scale) + self.offset if self.is_packed else values
        for mark in *self.marks, *self.user_marks:
            out[values == mark] = np.nan
        for mask in self.masks:
            out[~(stored[mask] > 0)] = np.nan


def planes_of(bands: Sequence[Band]) -> list[Plane]:
    """The planes that are needed to decode these bands."""
    return sorted({plane for band in bands for plane in (Plane(band.number), *band.masks)})


def read_planes(dataset: Any, planes: Sequence[Plane], region: Region) -> dict[Plane, Array]:
    """A window of these planes of a rasterio dataset."""
    window, dtypes = Window.from_slices(*region), dataset.dtypes
    stored: dict[Plane, Array] = {}
    numbers = [plane.number for plane in planes if not plane.is_mask]
    for dtype in {dtypes[number - 1] for number in numbers}:  # Those of a VRT may differ.
        alike = [number for number in numbers if dtypes[number - 1] == dtype]
        stored |= dict(zip(map(Plane, alike), dataset.read(alike, window=window), strict=True))
    masks = [plane for plane in planes if plane.is_mask]
    return stored | {mask: dataset.read_masks(mask.number, window=window) for mask in masks}


@dataclass(frozen=True)
class RasterFile:
    """A raster file's grid and bands. `chunks` is the shape of the blocks that it is stored in.

    `named` are the local files that it names itself, such as a VRT's sources or a mask. `versions`
    has listings, taken on opening, of the files that give its values. Each read checks that they
    have not changed.
    """

    location: str
    map_grid: MapGrid
    bands: list[Band]
    chunks: tuple[int, int]
    parts: Parts
    named: list[str]
    versions: list[Listing]
    folders: Folders

    @classmethod
    def of(cls, location: str, reading: ReadOptions, folders: Folders | None = None) -> Self:
        folders = folders or Folders()
        versions = [Listing.of(location)]
        with open_raster(location, folders) as dataset:
            refuse_huge_grid(dataset.shape, location)
            refuse_long_axis(max(dataset.shape), location)
            parts = Parts.of(dataset, location, folders)
            if dataset.driver == "GTiff" and (pages := dataset.subdatasets):
                raise UserError(
                    f"{location} has {len(pages):,} pages, each an image of its own. Give each a "
                    f"file with `gdal_translate -sds {_as_argument(location)} page.tif`, and then "
                    'give the pattern "page_*.tif", or the one page that you want.'
                )
            transform, is_local = dataset.transform, not is_url(location)
            if transform.is_identity and not is_local and (world := world_file(location, folders)):
                parts, transform = replace(parts, files=[*parts.files, world[0]]), world[1]
            is_by_points = transform.is_identity and (dataset.gcps[0] or dataset.rpcs)
            crs = parsed_crs(dataset.crs and dataset.crs.to_wkt(version="WKT2_2019"))
            named = _without_views([*files_of(dataset, location).values()]) if is_local else []
            versions += map(Listing.of, _without_views(parts.files) if is_local else [])
            file = cls(
                location,
                MapGrid(location, dataset.shape, transform, crs),
                Band.all_of(dataset, reading),
                chunks=dataset.block_shapes[0],
                parts=parts,
                named=named,
                versions=versions,
                folders=Folders() if is_local else folders.only([location, *parts.files]),
            )
        if transform.b or transform.d or is_by_points:
            raise UserError(
                f"{location} is not north-up: it is rotated, or georeferenced by control points. "
                f"Put it on a plain grid with {file.warp_advice()}"
            )
        return file

    @property
    def all_parts(self) -> list[str]:
        """Every file that GDAL reads for its values and its place, itself first."""
        return [self.location, *(one for one in self.parts.files if not one.endswith(".ovr"))]

    def band(self, number: int) -> Band:
        return next(band for band in self.bands if band.number == number)

    @contextmanager
    def opened(self, *, is_streamed: bool = False) -> Iterator[Any]:
        """The rasterio dataset. Threads cannot share one, and closing it frees GDAL's cache."""
        is_placed = self.map_grid.transform.e < 0 and not is_url(self.location)
        with (
            checked_afterwards(lambda: refuse_changes(self.versions)),
            open_raster(
                self.location, self.folders, is_placed=is_placed, is_streamed=is_streamed
            ) as dataset,
        ):
            yield dataset

    def stored(self, planes: Sequence[Plane], region: Region) -> dict[Plane, Array]:
        """A window of these planes, as they are stored."""
        with self.opened() as dataset:
            return read_planes(dataset, planes, region)

    def _warp_options(self) -> str:
        """The options with which gdalwarp keeps its values, and fills no gap with zeros."""
        (file,) = with_true_alpha([self])
        dtype = np.result_type(np.float32, *{band.dtype for band in file.bands})
        alpha = "" if any(band.is_alpha for band in file.bands) else " -nosrcalpha"
        return f"-ot {dtype.name.title()} -dstnodata nan{alpha}"

    def join_advice(self) -> str:
        """The command that joins it with other tiles. Of several files, gdalwarp keeps no scale."""
        if any(band.is_packed for band in self.bands):
            return "gdalbuildvrt -addalpha mosaic.vrt FILES"
        return f"gdalwarp {self._warp_options()} FILES mosaic.tif"

    def warp_advice(self, grid: MapGrid | None = None) -> str:
        """The end of a sentence, with the command that puts it on `grid` or an upright one."""
        words = [*(grid.warp_options() if grid else []), self._warp_options()]
        return (
            f"`gdalwarp {' '.join(words)} {_as_argument(self.location)} aligned.tif`, and put "
            "aligned.tif in its place. That keeps classes as they are. For measurements, add "
            "`-r bilinear`."
        )


def _as_argument(location: str) -> str:
    """A raster's location in a command of GDAL's, whose programs do not take fsspec's URLs."""
    if is_url(location):
        return "LOCAL_COPY.tif"
    return f'"{location}"' if " " in location else location


def _without_views(files: list[str]) -> list[str]:
    return [name for name in files if not name.endswith(VIEWER_SUFFIXES)]


def with_true_alpha(tiles: Sequence[RasterFile]) -> list[RasterFile]:
    """The `tiles` of one image, with any band that is only called alpha made an ordinary one.

    GDAL calls the last of four bands of bytes alpha unless told otherwise, even if it is infrared.
    Where its description does not tell, a true alpha band is mostly opaque where it is not 0.
    """
    doubted = {
        band.number
        for tile in tiles
        for band in tile.bands
        if band.is_alpha and not _ALPHA_NAME.search(band.description)
    }
    false = set()
    for number in doubted:
        sampled = tiles[:: -(-len(tiles) // _SAMPLED_FILES)]
        values = np.concatenate([_sample(tile, Plane(number)) for tile in sampled])
        visible = values[values > 0]
        opaque = visible.max(initial=0)
        if values.dtype == np.uint8 and opaque > 1:
            opaque = np.iinfo(np.uint8).max
        if 2 * np.count_nonzero(visible == opaque) < len(visible):
            false.add(Plane(number))

    def unmasked(band: Band) -> Band:
        return replace(band, masks=tuple(mask for mask in band.masks if mask not in false))

    return [replace(one, bands=[*map(unmasked, one.bands)]) if false else one for one in tiles]


def _sample(file: RasterFile, plane: Plane) -> Array:
    """The values in small windows that are spread over the file."""
    spans = []
    for size in file.map_grid.shape:
        step = -(-size // _SAMPLED_WINDOWS)
        side = min(step, _SAMPLED_SIDE)
        starts = range((step - side) // 2, size, step)
        spans.append([slice(start, min(start + side, size)) for start in starts])
    with file.opened() as dataset:
        windows = [read_planes(dataset, [plane], region)[plane] for region in product(*spans)]
    return np.concatenate(windows, axis=None)
