"""The area on the ground of each cell of a map, which varies in degrees and in many projections."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import ndimage

from dxnv.formats.geo_files import require_geo
from dxnv.formats.grids.grid import GridIndex
from dxnv.formats.grids.gridded import GriddedSource
from dxnv.numerics.matrices import Array

_MOST_KNOTS = 257
"""The most cells along an axis that are measured. A projection's scale is smooth between them."""
_RADIUS = 6_378_137.0
"""The equatorial radius of the WGS 84 ellipsoid, in metres."""
_SQUARED_ECCENTRICITY = 0.00669438
"""That of the WGS 84 ellipsoid."""
_PROBE = 0.01
"""The scale is measured over this share of a cell, so that the Earth's curve does not matter."""


@dataclass(frozen=True)
class CellAreas:
    """A function from row numbers of a `grid` to their cells' areas, in square metres.

    `sides` has the cells' lengths along each of the two `map_axes`, in the grid's units. `scales`
    has the square metres in a square of those units, at evenly spaced indices along both axes.
    """

    grid: GridIndex
    map_axes: list[int]
    sides: list[Array]
    scales: Array

    @classmethod
    def of(cls, source: GriddedSource) -> Self | None:
        """The areas of a source's cells, or None if it has no known place on the Earth."""
        if not (source.map_dims and source.crs):
            return None
        sides, knots, steps = [], [], []
        for dim in source.map_dims:
            centres = source.coordinate(dim).astype(float)
            if source.is_longitude(dim):
                centres = np.unwrap(centres, period=360)
            lengths = _cell_lengths(centres)
            indices = np.linspace(0, len(centres) - 1, min(len(centres), _MOST_KNOTS))
            sides.append(lengths)
            knots.append(np.interp(indices, np.arange(len(centres)), centres))
            steps.append(_PROBE * lengths.min())
        y, x = np.meshgrid(*knots, indexing="ij")
        here = _in_space(source, x, y)
        north = (_in_space(source, x, y + steps[0]) - here) / steps[0]
        east = (_in_space(source, x + steps[1], y) - here) / steps[1]
        scales = np.linalg.norm(np.cross(north, east), axis=-1)
        is_off_the_earth = ~(scales > 0)
        if is_off_the_earth.all():
            return None
        nearest = ndimage.distance_transform_edt(
            is_off_the_earth, return_distances=False, return_indices=True
        )
        return cls(source.grid, source.map_axes, sides, scales[tuple(nearest)])

    @property
    def extremes(self) -> tuple[float, float]:
        """Bounds on the smallest area and on the largest."""
        factors = [self.scales, *self.sides]
        least, most = np.prod([(one.min(), one.max()) for one in factors], axis=0)
        return least, most

    def __call__(self, rows: Array) -> Array:
        indices = self.grid.indices_of(rows)[self.map_axes]
        last_cells = np.array([max(len(lengths) - 1, 1) for lengths in self.sides])
        knots = indices * ((np.array(self.scales.shape) - 1) / last_cells)[:, None]
        scales = ndimage.map_coordinates(self.scales, knots, order=1, mode="nearest")
        return np.asarray(scales * self.sides[0][indices[0]] * self.sides[1][indices[1]])


def _cell_lengths(centres: Array) -> Array:
    """Each cell's length along an axis: the shorter step beside it, as the other may be a gap."""
    steps = np.abs(np.diff(centres))
    if not steps.any():
        return np.ones(len(centres))
    steps[steps == 0] = steps[steps > 0].min()
    return np.asarray(np.minimum(np.r_[steps[0], steps], np.r_[steps, steps[-1]]))


def _in_space(source: GriddedSource, x: Array, y: Array) -> Array:
    """Points of the grid as (*x.shape, 3) metres from the Earth's centre, or NaN if not on it."""
    degrees: tuple[Array, Array] | None = x, y
    if not source.has_degrees:
        require_geo(f"Weighing the cells of {source.location} by their area")
        from dxnv.formats.geo.map_grid import in_degrees

        degrees = in_degrees(source, x.ravel(), y.ravel())
    if degrees is None:
        return np.full((*x.shape, 3), np.nan)
    longitudes, latitudes = np.radians(degrees).reshape(2, *x.shape)
    radii = _RADIUS / np.sqrt(1 - _SQUARED_ECCENTRICITY * np.sin(latitudes) ** 2)
    from_axis = radii * np.cos(latitudes)
    heights = radii * (1 - _SQUARED_ECCENTRICITY) * np.sin(latitudes)
    return np.stack([from_axis * np.cos(longitudes), from_axis * np.sin(longitudes), heights], -1)
