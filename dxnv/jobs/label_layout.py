"""Where labels lie on a map: squares for spatial cross-validation.

Neighbouring pixels are alike, so a fold that holds one out and trains on the next is too easy
(Roberts et al., Ecography 40, 2017).
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.spatial import KDTree

from dxnv._messages import UserError, readable
from dxnv.data.dataset import Dataset
from dxnv.formats.description import Description
from dxnv.formats.grids.gridded import GriddedSource
from dxnv.numerics.matrices import Array
from dxnv.numerics.survey.sampling import Gathered

BLOCKS = "--blocks (evaluate.blocks)"

_SIDE_IN_GAPS = 2
"""The suggested side of a square, in median distances from a cell to the nearest label."""
_SIDE_SHARES = (1 / 10, 1 / 4)
"""Bounds on that side, as shares of the labels' extent, to cut few clusters yet leave folds."""


def check_blocks(size: float | None, data: Description, *, has_groups: bool) -> None:
    """Refuse a `--blocks` size for spatial cross-validation that cannot be used on `data`."""
    if size is None:
        return
    if not 0 < size < math.inf:
        raise UserError(f"{BLOCKS} is the side of a square, and so must be above 0, not {size}.")
    if has_groups:
        raise UserError(f"Give either {BLOCKS} or --groups (evaluate.groups).")
    if not (isinstance(data, GriddedSource) and data.map_dims):
        raise UserError(
            f"{BLOCKS} needs a raster, or a cube with two coordinates of numbers, and "
            f"{data.location} is neither. For other data, use --groups (evaluate.groups)."
        )


def _positions(source: GriddedSource, rows: Array) -> Array:
    """The y and x (n_rows, 2) of these rows' cells."""
    indices = source.grid.indices_of(rows)[source.map_axes]
    pairs = zip(source.map_dims or (), indices, strict=True)
    return np.column_stack([source.coordinate(dim)[at].astype(float) for dim, at in pairs])


@dataclass(frozen=True)
class Layout:
    """The positions (n_rows, 2) of a map's `labelled` rows and of a sample of its `unlabelled`.

    `corner` is where the grid starts, and `steps` are the sides of a cell, signed as its axes run.
    """

    labelled: Array
    unlabelled: Array
    corner: Array
    steps: Array

    @classmethod
    def of(cls, gathered: Gathered, sources: Sequence[Dataset]) -> Self | None:
        """The layout of rows that were `gathered` from these sources, if those are maps."""
        grids = [one.gridded for one in sources if one.gridded and one.gridded.map_dims]
        if len(grids) < len(sources):
            return None

        def positions(numbers: Array) -> Array:
            found, first = np.full((len(numbers), 2), np.nan), 0
            for grid in grids:
                is_own = (numbers >= first) & (numbers < first + grid.X.shape[0])
                found[is_own] = _positions(grid, numbers[is_own] - first)
                first += grid.X.shape[0]
            return found[~np.isnan(found[:, 0])]  # The others are of a set without labels.

        centres = [grids[0].coordinate(dim).astype(float) for dim in grids[0].map_dims or ()]
        steps = np.array([np.median(np.diff(one)) if len(one) > 1 else 1.0 for one in centres])
        corner = np.array([one[0] for one in centres]) - steps / 2
        labelled = positions(gathered.labelled.numbers)
        return cls(labelled, positions(gathered.unlabelled.numbers), corner=corner, steps=steps)

    def squares(self, side: float, groups: Array | None) -> Array:
        """For each labelled row, the number of its square. Squares start at the grid's corner.

        Any `groups` stay whole, each in the square of its centre.
        """
        cell = float(np.abs(self.steps).max())
        if side <= cell:
            raise UserError(
                f"{BLOCKS} is in the grid's own units, in which a cell is {readable(cell)} long. "
                f"Squares of {side:g} would hold one each. Try {self._likely_side():g}."
            )
        places = self.labelled
        if groups is not None:
            sums = np.column_stack([np.bincount(groups, axis) for axis in places.T])
            places = sums[groups] / np.bincount(groups)[groups, None]
        indices = np.floor((places - self.corner) * np.sign(self.steps) / side)
        squares = np.unique(indices, axis=0, return_inverse=True)[1].ravel()
        if not squares.any():
            raise UserError(
                f"All the labels lie in one square of {side:g}, so none can be held out. {BLOCKS} "
                f"is in the grid's own units, in which the labels span {readable(self._extent)}."
            )
        return squares

    @property
    def _extent(self) -> float:
        return float(np.ptp(self.labelled, axis=0).max())

    def _gap(self) -> float:
        """The median distance from an unlabelled cell to the nearest label."""
        distances = KDTree(self.labelled).query(self.unlabelled)[0]
        return float(np.median(distances)) if len(distances) else 0.0

    def _likely_side(self) -> float:
        """A round side for squares that keeps most clusters whole."""
        side = np.clip(_SIDE_IN_GAPS * self._gap(), *np.multiply(_SIDE_SHARES, self._extent))
        return float(f"{max(side, 3 * np.abs(self.steps).max()):.1g}")
