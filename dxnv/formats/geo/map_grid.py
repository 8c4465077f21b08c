"""A grid's georeferencing, and reprojection from one CRS to another."""

from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np
from pyproj import CRS, Transformer
from pyproj.exceptions import ProjError
from rasterio import Affine

from dxnv._messages import UserError
from dxnv.formats.cubes.gridded import WGS84, GriddedSource, Projection
from dxnv.formats.read_options import option
from dxnv.numerics.matrices import Array

_SAME_PLACE = 1e-3
"""Two grids match if their corners are within this share of a cell, which allows for rounding."""


def parsed_crs(stated: str | dict[str, Any] | None) -> CRS | None:
    """The CRS of any text that PROJ knows, or of CF attributes. None if it is not understood."""
    if not stated:
        return None
    try:
        return CRS.from_cf(stated) if isinstance(stated, dict) else CRS(stated)
    except (ProjError, KeyError):  # CF attributes may lack a parameter.
        return None


def crs_name(crs: CRS | None) -> str:
    """A CRS in a few words, for a message."""
    if crs is None:
        return "no CRS"
    authority = crs.to_authority()
    return ":".join(authority) if authority else crs.name


def is_same_crs(first: CRS | None, second: CRS | None) -> bool:
    if first is None or second is None:
        return first is second
    return first.equals(second, ignore_axis_order=True)


def reprojected(x: Array, y: Array, source: CRS, target: CRS) -> tuple[Array, Array]:
    """Points reprojected to `target`, with longitude as x. Invalid ones become NaN."""
    if is_same_crs(source, target):
        return x, y
    try:
        transformer = Transformer.from_crs(source, target, always_xy=True)
    except ProjError as error:
        raise UserError(
            f"Cannot reproject coordinates from {crs_name(source)} to {crs_name(target)}: {error}"
        ) from error
    points = np.array(transformer.transform(x.tolist(), y.tolist()))
    points[:, ~np.isfinite(points).all(axis=0)] = np.nan
    return points[0], points[1]


def projection_onto(source: GriddedSource, stated: str) -> Projection:
    """The projection of labels in the CRS `stated` into that of `source`."""
    crs, target = parsed_crs(stated), parsed_crs(source.crs)
    if not crs:
        raise UserError(f"{option('crs')} must be a CRS such as EPSG:32633, not {stated!r}.")
    if not target:
        raise UserError(
            f"{source.location} states no CRS that PROJ knows, so labels in {crs_name(crs)} cannot "
            "be placed on it. Give it one, with `rio edit-info --crs` or rioxarray's `write_crs`; "
            f"or give a table in its own coordinates, {', '.join(source.dims)}."
        )
    return partial(reprojected, source=crs, target=target)


def in_degrees(source: GriddedSource, x: Array, y: Array) -> tuple[Array, Array] | None:
    """Points in the CRS of `source` as longitudes and latitudes, or None if that is impossible."""
    crs = parsed_crs(source.crs)
    try:
        return reprojected(x, y, crs, CRS(WGS84)) if crs else None
    except UserError:
        return None


@dataclass(frozen=True)
class MapGrid:
    """The shape (height, width), geotransform and CRS of the regular grid at `location`."""

    location: str
    shape: tuple[int, int]
    transform: Affine
    crs: CRS | None

    @classmethod
    def of(cls, source: GriddedSource, use: str) -> Self:
        """The grid of `source`, which must be regular. `use` names the operation, for the error."""
        if not source.transform:
            raise UserError(
                f"{use} needs cells that are evenly spaced in x and in y, and those of "
                f"{source.location} are not. Its dimensions are {', '.join(source.dims)}."
            )
        height, width = (source.grid.shape[axis] for axis in source.map_axes)
        transform = Affine(*source.transform)
        return cls(source.location, (height, width), transform, parsed_crs(source.crs))

    def in_cells(self, x: Array, y: Array) -> Array:
        """Points as (n_points, 2) fractional columns and rows, counted from the grid's corner."""
        at = self.transform
        return np.column_stack([(x - at.c) / at.a, (y - at.f) / at.e])

    @property
    def _corners(self) -> tuple[Array, Array]:
        """The x and the y of its first corner and of its last."""
        at, (height, width) = self.transform, self.shape
        return at.c + at.a * np.array([0, width]), at.f + at.e * np.array([0, height])

    def __str__(self) -> str:
        at, (height, width) = self.transform, self.shape
        return (
            f"{width:,} x {height:,} pixels of {at.a:.8g} x {at.e:.8g} from ({at.c:.12g}, "
            f"{at.f:.12g}), in {crs_name(self.crs)}"
        )

    def refuse_other(self, other: "MapGrid") -> None:
        """Raise unless `other` has the same shape, extent and CRS, and say how to align it."""
        offsets = self.in_cells(*other._corners) - self.in_cells(*self._corners)
        is_aligned = other.shape == self.shape and np.abs(offsets).max() <= _SAME_PLACE
        if is_aligned and is_same_crs(self.crs, other.crs):
            return
        raise UserError(
            f"{other.location} is not on the grid of {self.location}. It has {other}, against "
            f"{self}. Align it with `rio warp {other.location} aligned.tif --like "
            f"{self.location}`, which keeps classes as they are. For measurements, add "
            "`--resampling bilinear`."
        )
