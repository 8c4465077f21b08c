"""A temporary copy of a raster whose compressed strips are far larger than a task's window.

Each window would decode its whole strip, so the time would grow by the square of the size. Instead,
the first task that needs a plane copies all of it, without compression and in its stored type.
"""

import hashlib
import math
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import rasterio
from rasterio.enums import Interleaving

from dxnv._messages import warn
from dxnv.formats.geo.raster_files import Plane, RasterFile, read_planes
from dxnv.formats.grids.copy_folder import CopyFolder
from dxnv.formats.grids.gridded import Region
from dxnv.numerics.matrices import Array
from dxnv.storage.locations import child, exists

_MOST_REREADS = 3
"""No copy is made up to this ratio of a strip's pixels to a window's, as it would save nothing."""

_SLAB_VALUES = 2**24
"""This many are decoded at once. Each plane's share is a file, in groups of a window's rows."""

_CACHE_BYTES = 2**25
"""GDAL's cache while it copies. By default it would fill 5% of the machine's memory."""

_LOCKS = [threading.Lock() for _ in range(64)]
"""A file's location picks one of these, so that two threads do not both copy it."""


def has_long_strips(file: RasterFile, window: Sequence[int]) -> bool:
    """Whether windows of this shape are read faster from a copy of the file."""
    return math.prod(file.parts.strip) > _MOST_REREADS * math.prod(window)


@dataclass(frozen=True)
class StripCopy:
    """The copy of a `file` in a `folder`, for windows of `n_rows` rows."""

    file: RasterFile
    folder: CopyFolder
    n_rows: int

    @property
    def _slab_rows(self) -> int:
        row_values = self.file.map_grid.shape[1] * len(self.file.bands)
        wanted = max(self.file.parts.block_rows, _SLAB_VALUES / row_values)
        return math.ceil(wanted / self.n_rows) * self.n_rows

    def _name(self, plane: Plane, row: int) -> str:
        key = self.file.location, self.n_rows, plane, row // self._slab_rows
        return hashlib.sha256(repr(key).encode()).hexdigest()[:32]

    def stored(self, planes: Sequence[Plane], region: Region) -> dict[Plane, Array]:
        """As `RasterFile.stored`."""
        rows, columns = region
        try:
            if self._lacking(planes, rows.stop - 1):
                with _LOCKS[hash(self.file.location) % len(_LOCKS)]:
                    self._copy(self._lacking(planes, self.file.map_grid.shape[0] - 1))
            return {plane: self._read(plane, rows)[:, columns] for plane in planes}
        except OSError as error:
            # The copy only saves time. If the raster itself is at fault, this raises again.
            values = self.file.stored(planes, region)
            warn(
                f"The strips of {self.file.location} are being decoded again for each window, "
                f"which is slow, since their temporary copy failed. {error} In Python, the "
                "variable TMPDIR says where the copy goes. A tiled GeoTIFF needs none."
            )
            return values

    def _lacking(self, planes: Sequence[Plane], row: int) -> list[Plane]:
        """Those of the `planes` that have not been copied as far as this row."""
        folder = self.folder.scratch.location
        return [plane for plane in planes if not exists(child(folder, self._name(plane, row)))]

    def _read(self, plane: Plane, rows: slice) -> Array:
        dtype = np.dtype(np.uint8) if plane.is_mask else self.file.band(plane.number).dtype
        starts = range(rows.start - rows.start % self.n_rows, rows.stop, self.n_rows)
        groups = [
            self.folder.scratch.read(
                self._name(plane, row), row % self._slab_rows // self.n_rows, dtype
            )
            for row in starts
        ]
        values = np.concatenate(groups).reshape(-1, self.file.map_grid.shape[1])
        return values[rows.start - starts[0] : rows.stop - starts[0]]

    def _copy(self, planes: list[Plane]) -> None:
        if not planes:
            return
        with (
            rasterio.Env(GDAL_CACHEMAX=_CACHE_BYTES),
            self.file.opened(is_streamed=True) as dataset,
        ):
            # A strip can only be decoded forwards, so planes that do not share strips take turns.
            is_shared = dataset.interleaving == Interleaving.pixel
            together = [plane for plane in planes if is_shared and not plane.is_mask]
            for batch in [together, *([plane] for plane in planes if plane not in together)]:
                for top in range(0, dataset.height, self._slab_rows):
                    self._copy_slab(dataset, batch, top)

    def _copy_slab(self, dataset: Any, planes: list[Plane], top: int) -> None:
        bottom = min(top + self._slab_rows, dataset.height)
        counts = np.diff(np.r_[top : bottom : self.n_rows, bottom]) * dataset.width
        region = slice(top, bottom), slice(0, dataset.width)
        for plane, values in read_planes(dataset, planes, region).items():
            self.folder.scratch.write(self._name(plane, top), values.ravel(), counts)
