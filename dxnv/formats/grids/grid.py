"""Numbering the cells of a grid as rows, one rectangular tile after another."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Self

import numpy as np

from dxnv._messages import UserError
from dxnv.numerics.matrices import Array

_TILE_BYTES = 2**25
"""Bounds a tile's features, which one task reads."""

_MOST_CELLS = 2**19
"""Bounds a tile's grid cells where features are few, since tasks also hold values for each row."""

_FEWEST_TILES = 8
"""A smaller grid is still cut into about this many tiles, so that several cores share it."""

_FEWEST_CELLS = 2**14
"""It is not cut finer than this, since each task has a fixed cost."""

_CHUNK_SLACK = 2
"""A chunk up to this many times a tile's limit stays whole, as each part would decode it all."""

_MOST_GRID_CELLS = 10**11
"""All the land of a continent at 10 m. The list of a job's tasks must fit in memory."""

_MOST_GRID_BYTES = 10**13
"""Bounds the tasks where features are many."""

_MOST_COORDINATES = 5 * 10**7
"""The coordinates along an axis are held in memory."""


def refuse_huge_grid(shape: tuple[int, ...], place: str, row_bytes: int = 0) -> None:
    """Raise if a grid has more cells, or more bytes of features, than the limits."""
    n_cells = math.prod(shape)
    if n_cells > _MOST_GRID_CELLS or n_cells * row_bytes > _MOST_GRID_BYTES:
        raise UserError(
            f"{place} has {' x '.join(f'{side:,}' for side in shape)} cells, and the limit is "
            f"{_MOST_GRID_CELLS:,}, or {_MOST_GRID_BYTES // 10**12} TB of features. Give it a "
            "region at a time."
        )


def refuse_long_axis(size: int, place: str) -> None:
    """Raise if an axis has more coordinates than the limit."""
    if size > _MOST_COORDINATES:
        raise UserError(f"{place} is {size:,} cells long, and the limit is {_MOST_COORDINATES:,}.")


@dataclass(frozen=True)
class GridIndex:
    """The mapping between the cells of a grid of this `shape` and row numbers.

    The grid is cut into tiles of the shape `tile`, which are smaller at its far edges. Tiles follow
    each other in C order, and so do the grid cells within each.
    """

    shape: tuple[int, ...]
    tile: tuple[int, ...]

    @classmethod
    def for_tasks(cls, shape: tuple[int, ...], chunks: tuple[int, ...], row_bytes: int) -> Self:
        """Choose tiles of whole `chunks`, each sized for one task, given the bytes in a row."""
        most = max(min(_TILE_BYTES // row_bytes, _MOST_CELLS), 1)
        wanted = min(most, max(math.prod(shape) // _FEWEST_TILES, _FEWEST_CELLS))
        return cls.of(shape, chunks, wanted=wanted, most=most)

    @classmethod
    def of(cls, shape: tuple[int, ...], chunks: tuple[int, ...], wanted: int, most: int) -> Self:
        """Choose tiles of whole `chunks`, with about `wanted` grid cells.

        Tiles grow up to `most` grid cells to span the later axes, since the rows are then simply in
        C order. Only chunks that are far larger than `most` are split.
        """
        tile = [min(size, chunk) for size, chunk in zip(shape, chunks, strict=True)]
        largest = _CHUNK_SLACK * most
        for axis in range(len(tile)):
            n_cells = math.prod(tile)
            if n_cells > largest:
                n_parts = math.ceil(n_cells / largest)
                tile[axis] = max(tile[axis] // n_parts, 1)
        for axis in reversed(range(len(tile))):
            limit = wanted if axis == 0 else most
            factor = max(limit // math.prod(tile), 1)
            tile[axis] = min(tile[axis] * factor, shape[axis])
        return cls(shape, tuple(tile))

    @cached_property
    def _sides(self) -> list[Array]:
        """For each axis, the lengths of the tiles along it."""
        pairs = zip(self.shape, self.tile, strict=True)
        return [np.diff(np.r_[0:size:step, size]) for size, step in pairs]

    @property
    def _n_tiles(self) -> tuple[int, ...]:
        """The number of tiles along each axis."""
        return tuple(map(len, self._sides))

    @property
    def is_in_c_order(self) -> bool:
        """Whether the rows are in the order of the flattened grid."""
        first = next((axis for axis, side in enumerate(self.tile) if side > 1), len(self.tile))
        return self.tile[first + 1 :] == self.shape[first + 1 :]

    @cached_property
    def starts(self) -> Array:
        """The row offsets (n_tiles + 1,): each tile's first row, and then the number of rows."""
        return np.r_[0, np.cumsum(reduce(np.multiply.outer, self._sides))]

    def region(self, number: int) -> tuple[slice, ...]:
        """The slices of the grid that the tile with this number covers."""
        corner = np.multiply(np.unravel_index(number, self._n_tiles), self.tile).tolist()
        axes = zip(corner, self.tile, self.shape, strict=True)
        return tuple(slice(start, min(start + step, size)) for start, step, size in axes)

    def covering(self, start: int, stop: int) -> Iterator[tuple[slice, tuple[slice, ...]]]:
        """The rows and the region of each tile that holds any of the rows `start` to `stop`."""
        first = int(np.searchsorted(self.starts, start, side="right")) - 1
        for number in range(first, int(np.searchsorted(self.starts, stop))):
            yield slice(*self.starts[number : number + 2].tolist()), self.region(number)

    def rows_of(self, indices: Array) -> Array:
        """The rows (n_cells,) of the grid cells at `indices` (n_axes, n_cells)."""
        tiles, within = np.divmod(indices, np.array(self.tile)[:, None])
        offsets = np.zeros(indices.shape[1], np.int64)
        for axis, sides in enumerate(self._sides):
            offsets = offsets * sides[tiles[axis]] + within[axis]
        return self.starts[np.ravel_multi_index(tuple(tiles), self._n_tiles)] + offsets

    def indices_of(self, rows: Array) -> Array:
        """The indices (n_axes, n_rows) of these rows' grid cells: the inverse of `rows_of`."""
        numbers = np.searchsorted(self.starts, rows, side="right") - 1
        tiles = np.unravel_index(numbers, self._n_tiles)
        offsets = rows - self.starts[numbers]
        indices = np.empty((len(self.shape), len(rows)), np.int64)
        for axis in reversed(range(len(self.shape))):
            offsets, within = np.divmod(offsets, self._sides[axis][tiles[axis]])
            indices[axis] = tiles[axis] * self.tile[axis] + within
        return indices
