"""The files that GDAL reads for a raster, through any VRTs, and the limits on what they declare."""

import math
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from html import unescape
from typing import Any

import numpy as np
from rasterio.enums import Interleaving

from dxnv._messages import UserError
from dxnv.formats.geo.gdal_files import Folders, files_of, open_raster

_MOST_BANDS = 20_000
"""Fifty years of days. rasterio takes time by the square of the bands to read a window."""

_MOST_BLOCK_BYTES = 10**9
"""GDAL decodes a whole strip or tile at once, and needs a few times its size."""

_MOST_VRT_LEVELS = 8
_MOST_VRT_SOURCES = 10**6
"""VRTs that each use the next many times would otherwise never finish a read."""

_MOST_OPENED_SOURCES = 256
"""Of a VRT with more files than this, only those named .vrt are opened, to keep opening quick."""


class _OverLimitError(UserError):
    """Unlike a source that GDAL cannot open, this need not wait until the source is read."""


@dataclass(frozen=True)
class Parts:
    """What lies behind one raster.

    Attributes
    ----------
    files
        The other files that it reads, at any depth.
    strip
        The height and the width of the largest compressed strip among them all.
    block_rows
        The most rows that GDAL decodes at once. It streams one strip of bytes row by row.
    n_sources
        The most files that one band reads, each counted as often as it is used.
    n_levels
        How many VRTs lie within one another.
    """

    files: list[str] = field(default_factory=list)
    strip: tuple[int, int] = (0, 0)
    block_rows: int = 1
    n_sources: int = 1
    n_levels: int = 0

    @classmethod
    def of(cls, dataset: Any, location: str, folders: Folders) -> "Parts":
        """Those of the rasterio `dataset` at `location`. Raises if any is over a limit."""
        known: dict[str, Parts] = {}

        def explore(dataset: Any, trail: list[str]) -> "Parts":
            _refuse_huge(dataset, trail[-1])
            files = files_of(dataset, trail[-1])
            if dataset.driver != "VRT":
                return cls([*files.values()], _strip(dataset), dataset.block_shapes[0][0])
            is_circular = bool({*trail} & {*files.values()})
            _refuse_nested(location, math.inf if is_circular else len(trail), 0)
            for file in files.values():
                is_opened = len(files) <= _MOST_OPENED_SOURCES or file.lower().endswith(".vrt")
                if is_opened and file not in known:
                    known[file] = cls()
                    try:
                        with open_raster(file, folders) as source:
                            known[file] = explore(source, [*trail, file])
                    except _OverLimitError:
                        raise
                    except UserError:
                        pass  # A raw band's file is no raster, and a damaged one fails when read.
            inner = {name: known.get(file, cls()) for name, file in files.items()}
            weights = {os.path.basename(name): one.n_sources for name, one in inner.items()}
            n_sources = max(
                sum(weights.get(os.path.basename(name), 1) for name in _names(dataset, band))
                for band in dataset.indexes
            )
            parts = [cls(), *inner.values()]
            n_levels = 1 + max(one.n_levels for one in parts)
            _refuse_nested(location, n_levels, n_sources)
            return cls(
                list(dict.fromkeys([*files.values(), *(at for one in parts for at in one.files)])),
                max((one.strip for one in parts), key=math.prod),
                max(one.block_rows for one in parts),
                n_sources=max(n_sources, *(one.n_sources for one in parts)),
                n_levels=n_levels,
            )

        return explore(dataset, [location])


def _names(vrt: Any, band: int) -> Iterator[str]:
    """The file name of each source of a VRT's band."""
    for source in vrt.tags(band, ns="vrt_sources").values():
        yield from map(unescape, re.findall("([^>]*)</SourceFilename>", source))


def _strip(dataset: Any) -> tuple[int, int]:
    """The shape of a TIFF's compressed strips, or zeros if it has none."""
    rows, columns = dataset.block_shapes[0]
    if not dataset.compression or columns < dataset.width or dataset.driver != "GTiff":
        return 0, 0
    # GDAL shows one tall strip of bytes as blocks of a row, of which only the first has an offset.
    offsets = [dataset.get_tag_item(f"BLOCK_OFFSET_0_{row}", "TIFF", 1) for row in (0, 1)]
    is_whole = rows == 1 and offsets[0] and not offsets[1]
    return dataset.height if is_whole else min(rows, dataset.height), dataset.width


def _refuse_nested(location: str, n_levels: float, n_sources: int) -> None:
    if n_levels > _MOST_VRT_LEVELS or n_sources > _MOST_VRT_SOURCES:
        raise _OverLimitError(
            f"{location} has a VRT that refers to itself, or is over the limit of "
            f"{_MOST_VRT_LEVELS} levels of VRTs or {_MOST_VRT_SOURCES:,} sources for a band. Give "
            "the rasters themselves, as a folder or a pattern."
        )


def _refuse_huge(dataset: Any, location: str) -> None:
    if not dataset.count or any("complex" in name for name in dataset.dtypes):
        raise UserError(f"{location} has no bands, or has bands of complex numbers.")
    if dataset.count > _MOST_BANDS:
        raise _OverLimitError(
            f"{location} has {dataset.count:,} bands, and the limit is {_MOST_BANDS:,}."
        )
    n_bytes = max(map(math.prod, dataset.block_shapes)) * np.dtype(dataset.dtypes[0]).itemsize
    if dataset.interleaving == Interleaving.pixel:
        n_bytes *= dataset.count
    if n_bytes > _MOST_BLOCK_BYTES:
        raise _OverLimitError(
            f"{location} is stored in strips or tiles of {n_bytes:,} bytes, and the limit is "
            f"{_MOST_BLOCK_BYTES:,}. Copy it with `gdal_translate -co TILED=YES -co "
            "INTERLEAVE=BAND OLD.tif NEW.tif`."
        )
