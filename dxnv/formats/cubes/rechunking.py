"""Rechunking a cube's variable through a temporary copy, if its chunks cut across the tiles.

With one chunk for each time step, every tile would decode the whole variable. Instead, the first
task that needs a *slab* of whole chunks copies it to a scratch file, in one piece for each tile.
The others then read only their own pieces. The copy keeps the stored type, without compression.
"""

import math
import random
import threading
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
from xarray import Variable
from xarray.backends import BackendArray
from xarray.core import indexing

from dxnv._messages import warn
from dxnv.formats.cubes.decoding import in_memory
from dxnv.formats.grids.copy_folder import CopyFolder
from dxnv.formats.grids.grid import GridIndex
from dxnv.formats.grids.gridded import Region
from dxnv.numerics.matrices import Array
from dxnv.storage.locations import child, exists
from dxnv.storage.scratch import Scratch

_MOST_REREADS = 2
"""No copy is made up to this ratio of values decoded to values used, as it would save nothing."""

_SLAB_BYTES = 2**25
"""Smaller chunks are joined up to this size, so that a tile has few pieces."""

_LOCKS = [threading.Lock() for _ in range(64)]
"""A slab's name picks one of these, so that two threads do not both copy it."""


def suited_to_tiles(
    stored: Variable, name: str, dims: tuple[str, ...], grid: GridIndex, folder: CopyFolder
) -> Variable | None:
    """A lazy variable that reads `stored` through a copy, or None if a copy would save nothing.

    `grid` lies over `dims`. `name` must tell the variable from any other in the `folder`.
    """
    chunks = dict(zip(stored.dims, stored.encoding["chunks"], strict=True))
    n_decoded = 1
    for dim, size, side in zip(dims, grid.shape, grid.tile, strict=True):
        tiles = _cut(slice(0, size), side)
        if dim in chunks:
            n_decoded *= sum(_length(_widened(span, chunks[dim], size)) for span in tiles)
        else:
            n_decoded *= len(tiles)
    if n_decoded <= _MOST_REREADS * math.prod(grid.shape):
        return None
    tile_sides = dict(stored.sizes) | dict(zip(dims, grid.tile, strict=True))
    tile = tuple(tile_sides[dim] for dim in stored.dims)
    folder.prepare()
    array = _CopiedArray(stored, name, tile=tile, slab=_slab_shape(stored, tile), folder=folder)
    return Variable(stored.dims, indexing.LazilyIndexedArray(array), stored.attrs)


def _slab_shape(stored: Variable, tile: tuple[int, ...]) -> tuple[int, ...]:
    """Whole chunks, joined along each axis until they span a tile or fill `_SLAB_BYTES`."""
    slab = list(map(min, stored.encoding["chunks"], stored.shape))
    for axis in reversed(range(len(slab))):
        n_that_fit = _SLAB_BYTES // (stored.dtype.itemsize * math.prod(slab))
        slab[axis] *= max(min(n_that_fit, math.ceil(tile[axis] / slab[axis])), 1)
    return tuple(slab)


@dataclass(frozen=True)
class _CopiedArray(BackendArray):
    """A lazy xarray backend array that reads `stored` from the scratch copy.

    `tile` and `slab` are shapes along the variable's own axes. A *piece* is the intersection of a
    tile and a slab.
    """

    stored: Variable
    name: str
    tile: tuple[int, ...]
    slab: tuple[int, ...]
    folder: CopyFolder

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.stored.shape)

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(self.stored.dtype)

    def __getitem__(self, key: indexing.ExplicitIndexer) -> Any:
        support = indexing.IndexingSupport.BASIC
        return indexing.explicit_indexing_adapter(key, self.shape, support, self._read_tile)

    def _read_tile(self, key: Region) -> Array:
        spans = zip(key, self.shape, strict=True)
        tile = tuple(slice(*span.indices(size)[:2]) for span, size in spans)
        try:
            return self._from_copy(tile, self.folder.scratch)
        except OSError as error:
            # The copy only saves time. If the cube itself is at fault, this raises again.
            values = np.asarray(in_memory(self.stored[tile]).values)
            warn(
                "A cube's chunks are being decoded again for each block of cells, which is slow, "
                f"since their temporary copy failed. {error} In Python, the variable TMPDIR says "
                "where the copy goes. A cube that is chunked along its grid needs none."
            )
            return values

    def _from_copy(self, region: Region, scratch: Scratch) -> Array:
        values = np.empty(_shape(region), self.dtype)
        tiles = product(*map(_cut, region, self.tile))
        parts = [part for tile in tiles for part in product(*map(_cut, tile, self.slab))]
        # In shuffled order, concurrent tasks copy different slabs instead of waiting for one.
        random.Random(str(region)).shuffle(parts)
        for part in parts:
            tile, slab = (
                map(_widened, part, sides, self.shape) for sides in (self.tile, self.slab)
            )
            piece = tuple(map(_overlap, tile, slab))
            whole = self._read_piece(piece, scratch).reshape(_shape(piece))
            values[_within(part, region)] = whole[_within(part, piece)]
        return values

    def _read_piece(self, piece: Region, scratch: Scratch) -> Array:
        slab = tuple(map(_widened, piece, self.slab, self.shape))
        name = "-".join([self.name, *(str(span.start) for span in slab)])
        number = 0
        for span, outer, side in zip(piece, slab, self.tile, strict=True):
            first, last = outer.start // side, (outer.stop - 1) // side
            number = number * (last - first + 1) + span.start // side - first
        try:
            return scratch.read(name, number, self.dtype)
        except FileNotFoundError:
            with _LOCKS[hash(name) % len(_LOCKS)]:
                if not exists(child(scratch.location, name)):
                    scratch.write(name, *self._in_pieces(slab))
            return scratch.read(name, number, self.dtype)

    def _in_pieces(self, slab: Region) -> tuple[Array, Array]:
        """The slab's values, one piece after another in C order, and the size of each piece."""
        values = in_memory(self.stored[slab]).values
        pieces = [values[_within(piece, slab)] for piece in product(*map(_cut, slab, self.tile))]
        joined = np.concatenate(pieces, axis=None, dtype=self.dtype)
        return joined, np.array([piece.size for piece in pieces])


def _cut(span: slice, step: int) -> list[slice]:
    """`span`, cut at the multiples of `step`."""
    starts = range(span.start - span.start % step, span.stop, step)
    return [slice(max(start, span.start), min(start + step, span.stop)) for start in starts]


def _widened(span: slice, step: int, size: int) -> slice:
    """`span`, widened to multiples of `step`, along an axis of this `size`."""
    return slice(span.start - span.start % step, min(span.stop + -span.stop % step, size))


def _overlap(one: slice, other: slice) -> slice:
    return slice(max(one.start, other.start), min(one.stop, other.stop))


def _length(span: slice) -> int:
    return int(span.stop - span.start)


def _shape(region: Region) -> tuple[int, ...]:
    return tuple(map(_length, region))


def _within(inner: Region, outer: Region) -> Region:
    """The region `inner`, counted from the corner of `outer`."""
    pairs = zip(inner, outer, strict=True)
    return tuple(slice(span.start - base.start, span.stop - base.start) for span, base in pairs)
