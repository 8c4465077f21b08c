"""A grid's georeferencing, and reprojection from one CRS to another."""

import math
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, NamedTuple, Self

import numpy as np
from pyproj import CRS, Transformer
from pyproj.exceptions import ProjError
from rasterio import Affine

from dxnv._messages import UserError
from dxnv.formats.grids.gridded import WGS84, GriddedSource, Projection, Region
from dxnv.formats.read_options import option
from dxnv.numerics.matrices import Array

_SAME_PLACE = 0.03
"""Cells match if they are within this share of a cell, which allows for coordinates in float32."""

_SPREAD = np.indices((5, 5)).reshape(2, -1).T / 4
"""The points at which two grids are compared, as shares of the width and the height."""

_METRES = {
    r"m|met(er|re)s?": 1,
    r"km|kilomet(er|re)s?": 1000,
    r"ft|f(oo|ee)t|international_f(oo|ee)t": 0.3048,
    r"us[ _]survey[ _]f(oo|ee)t|us-ft|ftus|foot_us": 1200 / 3937,
}
"""The length of each unit that CF coordinates have, by its spellings."""

_FARTHEST_ORIGIN = 4e7
"""A false easting or northing is less than this many metres, the Earth's circumference."""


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


@lru_cache(maxsize=16)
def _transformer(source: CRS, target: CRS) -> Transformer:
    return Transformer.from_crs(source, target, always_xy=True)


def reprojected(x: Array, y: Array, source: CRS, target: CRS) -> tuple[Array, Array]:
    """Points reprojected to `target`, with longitude as x. Invalid ones become NaN."""
    if is_same_crs(source, target):
        return x, y
    try:
        transformer = _transformer(source, target)
    except ProjError as error:
        raise UserError(
            f"Cannot reproject coordinates from {crs_name(source)} to {crs_name(target)}: {error}"
        ) from error
    points = np.array(transformer.transform(x.tolist(), y.tolist()))
    points[:, ~np.isfinite(points).all(axis=0)] = np.nan
    return points[0], points[1]


def _crs_and_unit(source: GriddedSource) -> tuple[CRS | None, float]:
    """The CRS of `source`, and how many of that CRS's units make one unit of its coordinates."""
    stated = source.crs
    if not stated:
        return None, 1
    if not (crs := parsed_crs(stated)):
        raise UserError(
            f"{source.location} states no CRS that PROJ knows, so it cannot be placed. Replace "
            "the one that it states, with rioxarray's `write_crs`."
        )
    factors = {_in_crs_units(units, crs, source) for units in source.map_units() if units}
    if len(factors) > 1:
        raise UserError(f"{source.location} has x and y in different units. Give them the same.")
    unit = factors.pop() if factors else 1
    if isinstance(stated, dict) and unit != 1:
        # CF gives these in the coordinates' unit, but many files have metres.
        keys = "false_easting", "false_northing"
        origin = {key: float(stated[key]) * unit for key in keys if key in stated}
        if all(abs(metres) < _FARTHEST_ORIGIN for metres in origin.values()):
            crs = parsed_crs(stated | origin)
    return crs, unit


def _in_crs_units(units: str, crs: CRS, source: GriddedSource) -> float:
    """How many of the units of `crs` make one of these CF `units`, such as "km" or "100 m"."""
    count, name = re.findall(r"(\d+\.?\d*)?\s*(.*)", units.strip().lower())[0]
    name = re.sub(r"[ _](east|north)$|^(unknown|none)$", "", name)
    metres = [length for pattern, length in _METRES.items() if re.fullmatch(pattern, name)]
    if name.startswith("rad") and (height := crs.to_cf().get("perspective_point_height")):
        metres = [height]  # A geostationary satellite's scan angles.
    if not name or not (crs.is_geographic or crs.is_projected):
        return 1
    if crs.is_geographic and not metres and not name.startswith("rad"):
        return 1
    if crs.is_projected and metres:
        factor = float(count or 1) * metres[0] / crs.axis_info[0].unit_conversion_factor
        return 1 if math.isclose(factor, 1, rel_tol=1e-5) else factor  # "ft" may be either foot.
    raise UserError(
        f"{source.location} has coordinates in {units!r}, which do not suit its CRS, "
        f"{crs_name(crs)}. Correct that CRS, or their attribute `units`."
    )


def projection_onto(source: GriddedSource, stated: str) -> Projection:
    """The projection of labels in the CRS `stated` into that of `source`."""
    crs, (target, unit) = parsed_crs(stated), _crs_and_unit(source)
    if not crs:
        raise UserError(f"{option('crs')} must be a CRS such as EPSG:32633, not {stated!r}.")
    if not target:
        raise UserError(
            f"{source.location} states no CRS that PROJ knows, so labels in {crs_name(crs)} cannot "
            "be placed on it. Give it one, with `rio edit-info --crs` or rioxarray's `write_crs`; "
            f"or give a table in its own coordinates, {', '.join(source.dims)}."
        )

    def project(x: Array, y: Array) -> tuple[Array, Array]:
        x, y = reprojected(x, y, crs, target)
        return x / unit, y / unit

    return project


def in_degrees(source: GriddedSource, x: Array, y: Array) -> tuple[Array, Array] | None:
    """Points in the CRS of `source` as longitudes and latitudes, or None if that is impossible."""
    try:
        crs, unit = _crs_and_unit(source)
        return reprojected(x * unit, y * unit, crs, CRS(WGS84)) if crs else None
    except UserError:
        return None


class Extent(NamedTuple):
    """The rows from `top` up to `bottom` and the columns from `left` up to `right` of a grid."""

    top: int
    left: int
    bottom: int
    right: int

    @classmethod
    def around(cls, extents: Sequence["Extent"]) -> Self:
        tops, lefts, bottoms, rights = zip(*extents, strict=True)
        return cls(min(tops), min(lefts), max(bottoms), max(rights))

    def __and__(self, other: "Extent") -> "Extent":
        return Extent(*map(max, self[:2], other[:2]), *map(min, self[2:], other[2:]))

    @property
    def shape(self) -> tuple[int, int]:
        return max(self.bottom - self.top, 0), max(self.right - self.left, 0)

    @property
    def area(self) -> int:
        return math.prod(self.shape)

    def counted_from(self, outer: "Extent") -> "Extent":
        """The same cells, with the corner of `outer` as row 0 and column 0."""
        return Extent(*(own - start for own, start in zip(self, 2 * outer[:2], strict=True)))

    def within(self, outer: "Extent") -> Region:
        """Its slices of an array that covers `outer`."""
        top, left, bottom, right = self.counted_from(outer)
        return slice(top, bottom), slice(left, right)

    def middle(self, side: int) -> "Extent":
        """Its central cells, at most `side` each way."""
        top, left = (self.top + self.bottom - side) // 2, (self.left + self.right - side) // 2
        return self & Extent(top, left, top + side, left + side)


class Placement(NamedTuple):
    """The `extent` of a grid that a raster covers. A step is -1 if they run in opposite ways."""

    extent: Extent
    row_step: int
    column_step: int

    def window(self, part: Extent) -> Region:
        """The raster's own rows and columns for a `part` of the extent."""
        axes = zip(part.within(self.extent), self.extent.shape, self[1:], strict=True)
        return tuple(
            span if step > 0 else slice(size - span.stop, size - span.start)
            for span, size, step in axes
        )


@dataclass(frozen=True)
class MapGrid:
    """The shape (height, width), geotransform and CRS of the regular grid at `location`.

    The transform gives the grid's own coordinates, each unit of which is `unit` of the CRS's.
    """

    location: str
    shape: tuple[int, int]
    transform: Affine
    crs: CRS | None
    unit: float = 1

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
        return cls(source.location, (height, width), transform, *_crs_and_unit(source))

    def in_crs_units(self) -> Self:
        """The same grid, as a raster would state it."""
        transform = Affine(*(self.unit * term for term in self.transform[:6]))
        return replace(self, transform=transform, unit=1)

    def in_cells(self, x: Array, y: Array) -> Array:
        """Points as (n_points, 2) fractional columns and rows, counted from the grid's corner."""
        at = self.transform
        return np.column_stack([(x - at.c) / at.a, (y - at.f) / at.e])

    def part(self, extent: Extent) -> Self:
        """The grid of the cells within `extent`, which may reach past this one."""
        at = self.transform
        left, top = at.c + at.a * extent.left, at.f + at.e * extent.top
        return replace(self, shape=extent.shape, transform=Affine(at.a, 0, left, 0, at.e, top))

    def __str__(self) -> str:
        at, (height, width) = self.transform, self.shape
        return (
            f"{width:,} x {height:,} pixels of {at.a:.8g} x {at.e:.8g} from ({at.c:.12g}, "
            f"{at.f:.12g}), in {crs_name(self.crs)}"
        )

    def _cells_of(self, other: "MapGrid", points: Array, turn: float = 0) -> Array:
        """`points` (n_points, 2) in the columns and rows of `other`, in those of this grid.

        A grid that states no CRS is taken to have the other's. Points that have no place are NaN.
        """
        at = other.transform
        x, y = at.c + at.a * points[:, 0], at.f + at.e * points[:, 1]
        if self.crs and other.crs and not is_same_crs(self.crs, other.crs):
            pair = [crs.to_2d() for crs in (other.crs, self.crs)]
            if pair[0].ellipsoid == pair[1].ellipsoid:
                # A TOWGS84 clause is one of several ways to WGS 84, and moves no pixel.
                pair = [(crs.is_bound and crs.source_crs) or crs for crs in pair]
            try:
                x, y = reprojected(x, y, *pair)
            except UserError:
                return np.full(points.shape, np.nan)
        return self.in_cells(x + turn, y)

    def placement(self, other: "MapGrid", turn: float = 0) -> Placement | None:
        """Where the cells of `other` lie among these, or None unless each is one of them.

        This goes by where they are on the ground, however the CRS is worded. `turn` is added to x.
        """
        if self.transform.is_identity != other.transform.is_identity:
            return None  # Only one is georeferenced.
        sides = np.array(other.shape[::-1])
        points = 0.25 + _SPREAD * (sides - 0.5)
        cells = self._cells_of(other, points, turn)
        steps = np.sign(cells[-1] - cells[0])
        corner = np.round(cells[0] - steps * points[0])
        if not (steps.all() and np.abs(corner + steps * points - cells).max() <= _SAME_PLACE):
            return None
        ends = np.sort([corner, corner + steps * sides], axis=0)[:, ::-1]
        return Placement(Extent(*map(int, ends.ravel())), int(steps[1]), int(steps[0]))

    def extent_around(self, other: "MapGrid") -> Extent | None:
        """The cells of this grid, or of its continuation, that `other` covers."""
        cells = self._cells_of(other, _SPREAD * other.shape[::-1])[:, ::-1]
        ends = np.floor(cells.min(axis=0) + _SAME_PLACE), np.ceil(cells.max(axis=0) - _SAME_PLACE)
        return Extent(*map(int, np.ravel(ends))) if np.isfinite(ends).all() else None

    def warp_options(self) -> list[str]:
        """The options of gdalwarp that give this grid."""
        at, (height, width) = self.transform, self.shape
        x, y = sorted([at.c, at.c + at.a * width]), sorted([at.f, at.f + at.e * height])
        words = ["-te", *(f"{edge:.15g}" for edge in (x[0], y[0], x[1], y[1]))]
        words += ["-ts", str(width), str(height)]
        if not self.crs:
            return words
        crs = self.crs.to_2d()
        authority = crs.to_authority(min_confidence=100)
        return ["-t_srs", ":".join(authority) if authority else shlex.quote(crs.to_wkt()), *words]
