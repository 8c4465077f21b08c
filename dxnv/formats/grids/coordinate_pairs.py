"""A table's two pairs of coordinates: how each was rounded, and whether the two agree."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from dxnv.formats.grids.gridded import Projection
from dxnv.numerics.matrices import Array

_DECIMALS = range(9, -7, -1)
"""The roundings that are recognised, from nine decimal places to whole millions."""


@dataclass(frozen=True)
class Points:
    """Points in a grid's own x and y. Both arrays are (2, n_points), with NaN for no point.

    `slack` is how far rounding in the table may have moved each.
    """

    positions: Array
    slack: Array

    @classmethod
    def of(cls, given: Array, project: Projection) -> Self:
        """The points whose coordinates (2, n_points) a table gives."""
        positions = np.array(project(*given))
        half_x, half_y = (_rounding_steps(values) / 2 for values in given)
        moved = project(given[0] + half_x, given[1]), project(given[0], given[1] + half_y)
        return cls(positions, np.abs(np.array(moved) - positions).sum(axis=0))

    @property
    def are_given(self) -> Array:
        return np.asarray(np.isfinite(self.positions).all(axis=0))

    def in_cells(self, sides: Array) -> Array:
        """Each point's slack (n_points,), in cells of these `sides` (2, 1)."""
        return np.asarray((self.slack / sides).max(axis=0))

    def contradict(self, other: "Points", sides: Array, *, is_longitude: bool) -> Array:
        """A mask of the points that are further from the `other` than rounding and a cell allow."""
        gaps = self.positions - other.positions
        if is_longitude:
            gaps[0] = (gaps[0] + 180) % 360 - 180
        return np.asarray((np.abs(gaps) > self.slack + other.slack + sides).any(axis=0))


def _rounding_steps(values: Array) -> Array:
    """The place value of each number's last digit. Whole tens count only if all are tens."""
    steps = np.zeros(len(values))
    for decimals in _DECIMALS:
        steps[np.isclose(values.round(decimals), values, rtol=1e-14, atol=0)] = 10.0**-decimals
    shared = steps[np.isfinite(values)].min(initial=np.inf)
    return np.minimum(steps, max(shared, 1))
