"""Numbering the cells of a grid as rows, one rectangular tile after another."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Self

import numpy as np

from dxnv.numerics.matrices import Array


@dataclass(frozen=True)
class GridIndex:
    """Tiles follow each other in C order, and so do the cells within each."""

    shape: tuple[int, ...]
    tile: tuple[int, ...]

    @classmethod
    def of(cls, shape: tuple[int, ...], chunks: tuple[int, ...], wanted: int, most: int) -> Self:
        """Tiles of whole chunks, with about `wanted` cells and at `most` so many.

        They span the later axes if they can, since the rows are then simply in C order.
        """
        tile = [min(pair) for pair in zip(shape, chunks, strict=True)]
        for axis in range(len(tile)):
            if (size := math.prod(tile)) > 2 * most:
                tile[axis] = max(tile[axis] // -(-size // (2 * most)), 1)
        for axis in reversed(range(len(tile))):
            factor = max((most if axis else wanted) // math.prod(tile), 1)
            tile[axis] = min(tile[axis] * factor, shape[axis])
        return cls(shape, tuple(tile))

    @cached_property
    def _sides(self) -> list[Array]:
        pairs = zip(self.shape, self.tile, strict=True)
        return [np.diff(np.r_[0:size:step, size]) for size, step in pairs]

    @property
    def _counts(self) -> tuple[int, ...]:
        return tuple(map(len, self._sides))

    @cached_property
    def starts(self) -> Array:
        """Each tile's first row, and then the number of rows."""
        return np.r_[0, np.cumsum(reduce(np.multiply.outer, self._sides))]

    def region(self, number: int) -> tuple[slice, ...]:
        corner = np.multiply(np.unravel_index(number, self._counts), self.tile).tolist()
        sides = zip(corner, self.tile, self.shape, strict=True)
        return tuple(slice(start, min(start + step, size)) for start, step, size in sides)

    def covering(self, start: int, stop: int) -> Iterator[tuple[slice, tuple[slice, ...]]]:
        """The rows and the region of each tile that holds any of these rows."""
        first = int(np.searchsorted(self.starts, start, side="right")) - 1
        for number in range(first, int(np.searchsorted(self.starts, stop))):
            yield slice(*self.starts[number : number + 2].tolist()), self.region(number)

    def rows_of(self, cells: Array) -> Array:
        """`cells` is axes x cells."""
        tiles, within = np.divmod(cells, np.array(self.tile)[:, None])
        offsets = np.zeros(cells.shape[1], np.int64)
        for sides, tile, at in zip(self._sides, tiles, within, strict=True):
            offsets = offsets * sides[tile] + at
        return self.starts[np.ravel_multi_index(tuple(tiles), self._counts)] + offsets

    def cells_of(self, rows: Array) -> Array:
        numbers = np.searchsorted(self.starts, rows, side="right") - 1
        tiles, offsets = np.unravel_index(numbers, self._counts), rows - self.starts[numbers]
        cells = np.empty((len(self.shape), len(rows)), np.int64)
        for axis in reversed(range(len(self.shape))):
            offsets, within = np.divmod(offsets, self._sides[axis][tiles[axis]])
            cells[axis] = tiles[axis] * self.tile[axis] + within
        return cells
