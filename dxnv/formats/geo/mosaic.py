"""Arranging raster files on one grid: those side by side are tiles, and the others are layers."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from pathlib import PurePosixPath
from typing import NoReturn, Self

import numpy as np

from dxnv._messages import UserError, warn
from dxnv.formats.geo.map_grid import Extent, MapGrid, Placement
from dxnv.formats.geo.raster_files import Band, Plane, RasterFile, planes_of, with_true_alpha
from dxnv.formats.grids.gridded import Region
from dxnv.numerics.matrices import Array

_COMPARED_SIDE, _COMPARED_BANDS = 256, 16
"""Files that overlap are compared in a window of this side, in their first bands."""

_COMPARED_EDGES = 8
"""Of tiles that overlap only along their edges, this many pairs are compared."""

_MOST_GAPS, _MOST_EMPTY_PIXELS = 100, 10**9
"""A mosaic is refused if its gaps are this many times its tiles, and over this many pixels too."""

Stored = Callable[[RasterFile, Sequence[Plane], Region], Mapping[Plane, Array]]
"""A function that reads as `RasterFile.stored` does."""


@dataclass(frozen=True)
class Piece:
    """A file, and where it lies on a grid."""

    file: RasterFile
    place: Placement

    def read(
        self,
        positions: Sequence[int],
        extent: Extent,
        outs: Sequence[Array],
        stored: Stored = RasterFile.stored,
    ) -> None:
        """Decode the bands at these `positions`, within an `extent` of the grid, into `outs`."""
        bands = [self.file.bands[at] for at in positions]
        values = stored(self.file, planes_of(bands), self.place.window(extent))
        for band, out in zip(bands, outs, strict=True):
            band.decode(values, out[:: self.place.row_step, :: self.place.column_step])


@dataclass(frozen=True)
class Layer:
    """Some bands of a grid, from one file or from tiles that each list them in the same order.

    `stem` tells it from the other layers, as the name of a file does.
    """

    stem: str
    pieces: list[Piece]

    @classmethod
    def of(cls, stem: str, pieces: Sequence[Piece]) -> Self:
        files = with_true_alpha([piece.file for piece in pieces])
        order = [band.description for band in files[0].bands]
        for at, file in enumerate(files):
            if [band.description for band in file.bands] != order:
                unused = defaultdict(list)
                for band in file.bands:
                    unused[band.description].append(band)
                files[at] = replace(file, bands=[unused[text].pop(0) for text in order])
        return cls(stem, [Piece(file, one.place) for file, one in zip(files, pieces, strict=True)])

    @property
    def bands(self) -> list[Band]:
        return self.pieces[0].file.bands

    @property
    def extent(self) -> Extent:
        return Extent.around([piece.place.extent for piece in self.pieces])

    @cached_property
    def _extents(self) -> Array:
        return np.array([piece.place.extent for piece in self.pieces])

    def as_labels(self) -> Self:
        """A copy with each band `as_labels`."""
        pieces = [
            Piece(replace(one.file, bands=[*map(Band.as_labels, one.file.bands)]), one.place)
            for one in self.pieces
        ]
        return replace(self, pieces=pieces)

    def overlapping(self, extent: Extent) -> list[Piece]:
        top, left, bottom, right = self._extents.T
        has_rows = (top < extent.bottom) & (bottom > extent.top)
        has_columns = (left < extent.right) & (right > extent.left)
        return [self.pieces[at] for at in np.flatnonzero(has_rows & has_columns)]

    def read(
        self, positions: Sequence[int], extent: Extent, outs: Sequence[Array], stored: Stored
    ) -> None:
        """As `Piece.read`. Where tiles overlap, the last that has a value counts, as in GDAL."""
        pieces = self.overlapping(extent)
        if len(pieces) == 1 and pieces[0].place.extent & extent == extent:
            pieces[0].read(positions, extent, outs, stored)
            return
        for out in outs:
            out[:] = np.nan
        for piece in pieces:
            shared = piece.place.extent & extent
            planes = np.empty((len(outs), *shared.shape), outs[0].dtype)
            piece.read(positions, shared, list(planes), stored)
            for plane, out in zip(planes, outs, strict=True):
                np.copyto(out[shared.within(extent)], plane, where=~np.isnan(plane))


def arranged(files: Sequence[RasterFile], location: str) -> tuple[MapGrid, list[Layer]]:
    """The grid that the files at `location` cover together, and their layers on it."""
    grid, pieces = _on_one_grid(files)
    whole = Extent(0, 0, *grid.shape)
    n_covered = sum(extent.area for extent in {piece.place.extent for piece in pieces})
    if whole.area > max(_MOST_GAPS * n_covered, _MOST_EMPTY_PIXELS):
        raise UserError(
            f"The tiles of {location} lie too far apart for one mosaic, which would have {grid}. "
            "Give one group of neighbours at a time."
        )
    layers = [Layer.of(stem, tiles) for stem, tiles in _by_layer(pieces, whole)]
    for layer in layers:
        if layer.extent != whole:
            _refuse_partial(layer, layers, grid)
        _check_overlaps(layer, grid)
    return grid, layers


def _on_one_grid(files: Sequence[RasterFile]) -> tuple[MapGrid, list[Piece]]:
    """The smallest grid that holds all the files, and their places on it."""
    first = files[0].map_grid
    # The finest grid leads, so that the advice is never to resample detail away.
    grids = [file.map_grid for file in files if file.map_grid.crs == first.crs]
    finest = min(abs(grid.transform.determinant) for grid in grids)
    leader = next(grid for grid in grids if abs(grid.transform.determinant) < 1.01 * finest)
    stated = [file.map_grid.crs for file in files if file.map_grid.crs]
    leader = replace(leader, crs=leader.crs or next(iter(stated), None))
    places = [leader.placement(file.map_grid) for file in files]
    extents = [place.extent for place in places if place]
    whole = Extent.around(extents)
    pieces = []
    for file, place in zip(files, places, strict=True):
        if not place:
            own = leader.extent_around(file.map_grid) or whole
            is_alike = any(_texts(file) == _texts(one) for one in compress(files, places))
            is_beside = 2 * (own & whole).area < min(own.area, whole.area)
            is_tile = own in extents or (is_alike and is_beside)
            refuse_unaligned(file, leader, own if is_tile else whole)
        pieces.append(Piece(file, place._replace(extent=place.extent.counted_from(whole))))
    # A vertical datum belongs to one layer's heights, and not to a map of them all.
    crs = min(stated, key=lambda crs: crs.is_compound) if stated else None
    return replace(leader.part(whole), crs=crs), pieces


def refuse_unaligned(file: RasterFile, grid: MapGrid, extent: Extent) -> NoReturn:
    """Raise for a file that is not on `grid`, and say how to resample it to this `extent` of it."""
    raise UserError(
        f"{file.location} is not on the grid of {grid.location}. It has {file.map_grid}, against "
        f"{grid}. {_how_to_align(file, grid.part(extent))}"
    )


def _how_to_align(file: RasterFile, grid: MapGrid) -> str:
    for one in file.map_grid, grid:
        if one.transform.is_identity:
            return f"{one.location} has no georeferencing to align it by."
    return f"Align it with {file.warp_advice(grid)}"


def _refuse_partial(layer: Layer, layers: Sequence[Layer], grid: MapGrid) -> NoReturn:
    """Raise for a layer that does not span the grid, as whole parts of the scene would lack it."""
    other = next(one for one in layers if one.extent != layer.extent)
    # The scene has more tiles or bands, or else comes first. The other is cut or widened to it.
    pair = [one for one in reversed(layers) if one is layer or one is other]
    odd, scene = sorted(pair, key=lambda one: (len(one.pieces), len(one.bands)))
    file, wanted = odd.pieces[0].file, grid.part(scene.extent)
    message = (
        f"{file.location} is not on the grid of {scene.pieces[0].file.location}. Its bands span "
        f"{grid.part(odd.extent)}, against {wanted}. To be a mosaic, every tile needs the same "
        "bands, with the same descriptions."
    )
    if len(odd.pieces) == 1:
        message += f" To be stacked, it needs the same extent. {_how_to_align(file, wanted)}"
    raise UserError(message)


def _check_overlaps(layer: Layer, grid: MapGrid) -> None:
    """Raise if two tiles mostly overlap and differ there, as two dates of one place do.

    Where they differ only along their edges, they are a mosaic, with a warning.
    """
    n_unchecked = _COMPARED_EDGES
    for piece in layer.pieces:
        extent = piece.place.extent
        if not (others := [one for one in layer.overlapping(extent) if one is not piece]):
            continue
        other = max(others, key=lambda one: (one.place.extent & extent).area)
        shared = other.place.extent & extent
        pair = f"{piece.file.location} and {other.file.location}"
        if 2 * shared.area > extent.area:
            matches = _matches(piece, other, shared)
            if not (matches.size and matches.all()):
                raise UserError(
                    f"{pair} cover mostly the same ground, with other values and other extents: "
                    f"{piece.file.map_grid}, against {other.file.map_grid}. If they are tiles of "
                    f"one image, join them with `{piece.file.join_advice()}`, and give that. If "
                    "they are different bands or dates, the first must span the whole scene. "
                    f"{_how_to_align(piece.file, grid)}"
                )
        elif n_unchecked:
            n_unchecked -= 1
            if not _matches(piece, other, shared).all():
                n_unchecked = 0
                warn(
                    f"{pair} are read as tiles of a mosaic, and differ where they overlap. There, "
                    "the later one by name counts."
                )


def _matches(first: Piece, second: Piece, shared: Extent) -> Array:
    """Whether each value is equal, of those that both have in the middle of the `shared` extent."""
    window = shared.middle(_COMPARED_SIDE)
    positions = range(min(len(first.file.bands), _COMPARED_BANDS))
    values = np.empty((2, len(positions), *window.shape), np.float32)
    for piece, planes in zip((first, second), values, strict=True):
        piece.read(positions, window, list(planes))
    return np.asarray((values[0] == values[1])[~np.isnan(values).any(axis=0)])


def _by_layer(pieces: Sequence[Piece], whole: Extent) -> list[tuple[str, list[Piece]]]:
    """Each layer's stem and tiles.

    A file that spans the grid is a layer. Tiles belong together if their bands have the same
    descriptions. Where those leave a choice, what differs among the paths at one place decides:
    `red` for `red_0_1.tif` beside `nir_0_1.tif`, or for `red/0_1.tif` beside `nir/0_1.tif`.
    """
    by_extent = defaultdict(list)
    for piece in pieces:
        by_extent[piece.place.extent].append(piece.file)
    stems, keys = {}, {}
    for extent, files in by_extent.items():
        own = _stems(files) if extent == whole else _distinct_words(files)
        texts = [_texts(file) for file in files]
        counts = Counter(texts)
        for file, stem, text in zip(files, own, texts, strict=True):
            is_told = counts[text] == 1 and any(text)
            stems[file.location] = stem
            keys[file.location] = file.location if extent == whole else (text, is_told or stem)
    layers = defaultdict(list)
    for piece in pieces:
        layers[keys[piece.file.location]].append(piece)
    return [(stems[tiles[0].file.location], tiles) for tiles in layers.values()]


def _texts(file: RasterFile) -> tuple[str, ...]:
    return tuple(sorted(band.description for band in file.bands))


def _path(file: RasterFile) -> PurePosixPath:
    return PurePosixPath(file.location.replace("\\", "/"))


def _stems(files: Sequence[RasterFile]) -> list[str]:
    stems = [_path(file).stem for file in files]
    if len(set(stems)) < len(stems):  # As with a folder for each date.
        return [f"{_path(file).parent.name}/{_path(file).stem}" for file in files]
    return stems


def _distinct_words(files: Sequence[RasterFile]) -> list[str]:
    """For each file, the words of its path that not all the others have."""
    words = [Counter(re.findall(r"[^\W_]+", str(_path(one).with_suffix("")))) for one in files]
    common = words[0].copy()
    for one in words:
        common &= one
    return ["_".join((one - common).elements()) for one in words]


def band_names(layers: Sequence[Layer]) -> list[str]:
    """Each band's name: its description or, if that is not unique in a stack, its layer's stem."""
    if len(layers) == 1:
        return [band.description or f"band_{band.number}" for band in layers[0].bands]
    counts = Counter(text for one in layers for text in {band.description for band in one.bands})
    names = []
    for layer in layers:
        stem = layer.stem or "band"
        for band in layer.bands:
            if band.description and counts[band.description] == 1:
                names.append(band.description)
            elif len(layer.bands) == 1:
                names.append(stem)
            else:
                names.append(f"{stem}[{band.description or band.number}]")
    return names
