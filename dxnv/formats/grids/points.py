"""Finding the grid cells of labelled points and polygons, in whatever CRS they were given."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from dxnv._messages import UserError, unknown, warn
from dxnv.formats.columns.column_reader import ColumnReader
from dxnv.formats.columns.feature_encoding import DATE, NUMBER, Column
from dxnv.formats.columns.roles import find_column
from dxnv.formats.description import Table
from dxnv.formats.geo_files import require_geo
from dxnv.formats.grids.coordinate_pairs import Points
from dxnv.formats.grids.gridded import (
    EAST_NAMES,
    LATITUDE_NAMES,
    LONGITUDE_NAMES,
    NORTH_NAMES,
    WGS84,
    GriddedSource,
    Projection,
    as_numbers,
)
from dxnv.formats.label_files import LabelFile
from dxnv.formats.read_options import ReadOptions, option
from dxnv.numerics.matrices import Array

_ALIASES = (LONGITUDE_NAMES, LATITUDE_NAMES, EAST_NAMES, NORTH_NAMES, ("time", "date", "datetime"))
COORDINATE_NAMES = [name for names in _ALIASES for name in names]

DEGREES = ("longitude", "latitude")
_PLANAR = ("x", "y")
"""The keys of the two pairs of coordinate columns that a label file may have."""

Pair = tuple[str, str]

_EDGE_SLACK = 1e-3
"""Widens each grid cell by this share, so that rounding does not lose a point on its edge."""


def _own_pair(source: GriddedSource) -> Pair:
    """The keys of the grid's own coordinates: longitude and latitude, or x and y."""
    return DEGREES if source.has_degrees else _PLANAR


def _unchanged(x: Array, y: Array) -> tuple[Array, Array]:
    return x, y


def coordinate_positions(table: Table, source: GriddedSource) -> dict[str, int]:
    """The positions of the table's coordinate columns, by a pair's key or a dimension's name."""
    aliases = {name: names for names in _ALIASES for name in names}
    dims = {dim: dim for dim in source.other_dims}
    wanted: dict[str, tuple[str, ...]] = {}
    if source.map_dims and table.shapes is None:
        dims |= dict(zip(_own_pair(source), source.map_dims[::-1], strict=True))
        wanted = {key: aliases[key] for key in (*_PLANAR, *DEGREES)}
    wanted |= {key: (dim, *aliases.get(key.lower(), ())) for key, dim in dims.items()}
    found = {
        key: at
        for key, names in wanted.items()
        for name in reversed(names)
        for at in find_column(name, table.names, table.location)
    }
    has_pair = any(set(pair) <= found.keys() for pair in (_PLANAR, DEGREES))
    needed = source.other_dims if has_pair else dims
    sizes = dict(zip(source.dims, source.grid.shape, strict=True))
    if lacking := [dims[key] for key in needed if key not in found and sizes[dims[key]] > 1]:
        others = ", or longitude and latitude in place of the map's" if source.map_dims else ""
        raise UserError(
            f"{table.location} has no column {lacking[0]!r}. Its labels need the coordinates of "
            f"{source.location}: {', '.join(source.dims)}{others}."
        )
    return found


@dataclass(frozen=True)
class Placed:
    """The grid cells of labels.

    `indices` (n_dims, n_labels) has each label's cell, with a -1 if it is off the grid. `shapes`
    (n_labels,) has None for a label of one cell, and otherwise its geometry in pixel coordinates.
    `are_points` (n_labels,) is False for the latter, and for polygons that are within one cell.
    """

    indices: Array
    shapes: Array
    are_points: Array

    @property
    def missed(self) -> Array:
        return np.asarray(self.indices.min(axis=0) < 0)

    @property
    def with_shapes(self) -> Array:
        """The positions of the labels that are on the grid, and have shapes."""
        return np.flatnonzero(~self.missed & pd.notna(self.shapes))


@dataclass(frozen=True)
class Locator:
    """Finds the cells of `labels` on the grid of `source`. `is_swapped` exchanges their x and y."""

    labels: LabelFile
    source: GriddedSource
    reading: ReadOptions
    is_swapped: bool = False

    def place(self) -> Placed:
        """The labels' cells."""
        indices = np.zeros((len(self.source.dims), len(self.labels.values)), np.int64)
        for axis, dim in enumerate(self.source.dims):
            if dim in self.source.other_dims and dim in self.labels.keys:
                indices[axis] = self._indices_by_key(dim)
        placed = Placed(indices, np.full(indices.shape[1], None), np.ones(indices.shape[1], bool))
        if self.labels.table.shapes is not None:
            return self._place_shapes(placed)
        if self.source.map_dims:
            indices[self.source.map_axes] = self._map_indices(*self._positions())
        return placed

    def _positions(self) -> Array:
        """Each label's x and y (2, n_labels) on the grid, from either pair of coordinates."""
        (keys, crs), *others = self._pairs()
        first = self._points(keys, crs)
        if not others:
            if keys == DEGREES and crs and not self.is_swapped:
                self._warn_of_rounding(first)
            return first.positions
        try:
            second = self._points(*others[0])
        except (UserError, OSError):  # The grid may have no CRS, or the columns may be text.
            is_needed = ~first.are_given & (np.array(self.labels.texts(others[0][0][0])) != "")
            if is_needed.any() or not self._hit(first):
                raise
            return first.positions
        # A pair that never hits the grid is in some other CRS.
        if not self._hit(second) or not self._hit(first):
            return second.positions if self._hit(second) else first.positions
        sides, is_longitude = self._cell_sides, self.source.is_longitude(self._east_north[0])
        differ = first.contradict(second, sides, is_longitude=is_longitude)
        differ &= self._are_on_grid(first) | self._are_on_grid(second)
        if differ.any() and not self.is_swapped:
            names = [
                " and ".join(self.labels.key_names[key] for key in one)
                for one in (keys, others[0][0])
            ]
            raise UserError(
                f"For {differ.sum():,} labels, such as {self.labels.place(int(differ.argmax()))}, "
                f"{names[0]} give another place than {names[1]}. Clear the wrong pair in those "
                "rows, or delete its columns."
            )
        is_rounded = first.in_cells(sides) > np.maximum(second.in_cells(sides), 0.5)
        return np.where(is_rounded | ~first.are_given, second.positions, first.positions)

    def _points(self, keys: Pair, crs: str | None) -> Points:
        return Points.of(self._coordinates(keys), self._projection(crs))

    def _coordinates(self, keys: Pair) -> Array:
        return np.array(list(map(self._numbers, keys, self._east_north)))

    def _are_on_grid(self, points: Points) -> Array:
        return np.asarray(self._map_indices(*points.positions).min(axis=0) >= 0)

    def _hit(self, points: Points) -> bool:
        return bool(self._are_on_grid(points).any())

    @property
    def _cell_sides(self) -> Array:
        """The longest step (2, 1) between cells in x and in y. One cell alone has no bounds."""
        steps = [
            np.abs(np.diff(self.source.coordinate(dim).astype(float))) for dim in self._east_north
        ]
        return np.array([[one.max() if one.size else np.inf] for one in steps])

    def _warn_of_rounding(self, points: Points) -> None:
        """Plots may truly lie at round degrees, so these are used as they stand."""
        slack = points.in_cells(self._cell_sides)[self._are_on_grid(points)]
        is_projected = not self.source.is_longitude(self._east_north[0])
        if is_projected and slack.size and (least := slack.min()) > 1:
            warn(
                f"The longitudes and latitudes in {self.labels.table.location} have few decimals. "
                f"If they were rounded, a label may be {least:,.0f} cells from its place."
            )

    @property
    def _east_north(self) -> tuple[str, ...]:
        return (self.source.map_dims or ())[::-1]

    def _pairs(self) -> Iterator[tuple[Pair, str | None]]:
        """The table's pairs of coordinates, the likelier first. A CRS of None is the grid's own."""
        own = _own_pair(self.source)
        pairs = [pair for pair in (_PLANAR, DEGREES) if set(pair) <= self.labels.keys.keys()]
        pairs = pairs or [own]  # A grid that is one cell wide needs no coordinate along that.
        if self.reading.crs:
            yield pairs.pop(0), self.reading.crs
        for pair in sorted(pairs, key=lambda pair: pair != own):
            yield pair, WGS84 if pair == DEGREES and pair != own else None

    def _projection(self, crs: str | None) -> Projection:
        """The function that gives the grid's own x and y, for those in `crs`."""
        project: Projection = _unchanged
        if crs:
            require_geo(f"Reprojecting the labels of {self.labels.table.location}")
            from dxnv.formats.geo.map_grid import projection_onto

            project = projection_onto(self.source, crs)
        return (lambda x, y: project(y, x)) if self.is_swapped else project

    def _place_shapes(self, placed: Placed) -> Placed:
        """Place a vector file's labels. A polygon that holds no cell's centre counts as a point."""
        from dxnv.formats.geo import shape_labels
        from dxnv.formats.geo.map_grid import MapGrid

        table = self.labels.table
        assert table.shapes is not None
        if not self.source.map_dims:
            raise UserError(f"{self.source.location} has no x and y to place {table.location} by.")
        project = self._projection(table.crs or self.reading.crs or table.default_crs)
        shapes = table.shapes[self.labels.lines]
        points, others = shape_labels.points_and_others(shapes)
        cells = np.full((2, len(shapes)), -1)
        cells[:, points] = self._map_indices(*project(*shape_labels.inner_points(shapes[points]).T))
        if others.size:
            grid = MapGrid.of(self.source, f"Placing the polygons of {table.location}")
            turn = shape_labels.columns_in_a_turn(self.source, grid)
            parts = shape_labels.on_grid(shapes[others], grid, project, turn)
            placed.are_points[others] = False
            others, parts = others[pd.notna(parts)], parts[pd.notna(parts)]
            inner = shape_labels.inner_points(parts)[:, ::-1].astype(np.int64)
            cells[:, others] = np.minimum(inner, np.array(grid.shape) - 1).T
            parts[shape_labels.are_within_a_cell(parts)] = None
            placed.shapes[others] = parts
        placed.indices[self.source.map_axes] = cells
        return placed

    def _numbers(self, key: str, dim: str) -> Array:
        """The labels' coordinates along `dim`. Without that column, all get its only cell's."""
        centres = self.source.coordinate(dim)
        if key not in self.labels.keys:
            return np.full(len(self.labels.values), float(centres[0]))
        kind = DATE if centres.dtype.kind == "M" else NUMBER
        name = self.labels.key_names[key]
        # `--missing 0` is for a scene's fill, and not for the equator or Greenwich.
        marks = [mark for mark in self.reading.missing if mark.strip("-.0") or "0" not in mark]
        reader = ColumnReader(name, replace(self.reading, missing=marks), Column(name, kind))
        reader.begin(self.labels.table)
        return np.asarray(reader.read(self.labels.keys[key], self.labels.place), float)

    def _indices_by_key(self, dim: str) -> Array:
        centres = self.source.coordinate(dim)
        if centres.dtype.kind not in "Miuf":  # Names, as of stations, must match exactly.
            return np.asarray(pd.Index(centres.astype(str)).get_indexer(self.labels.texts(dim)))
        return self._indices_along(dim, self._numbers(dim, dim))

    def _map_indices(self, x: Array, y: Array) -> Array:
        """The rows and the columns (2, n_points) of points in the grid's own CRS."""
        east, north = self._east_north
        return np.array([self._indices_along(north, y), self._indices_along(east, x)])

    def _indices_along(self, dim: str, points: Array) -> Array:
        """Each point's index along one dimension of the grid, or -1 if it has none."""
        centres = as_numbers(self.source.coordinate(dim))
        if self.source.is_longitude(dim):
            # The labels may use -180 to 180 and the grid 0 to 360, or the reverse.
            middle = (centres.min() + centres.max()) / 2
            wrapped = (points - middle + 180) % 360 + middle - 180
            points = np.where(np.abs(points - middle) > 180, wrapped, points)
        tolerance = self._tolerance(dim)
        nearest = _nearest(centres, points, tolerance)
        cells = self.source.cells_holding(dim, points)
        if cells is None:
            return nearest
        return cells if tolerance is None else np.where((cells < 0) | (nearest < 0), nearest, cells)

    def _tolerance(self, dim: str) -> float | None:
        """The user's tolerance along `dim`. A single number applies to every dimension but time."""
        given, dims = self.reading.tolerance, self.source.dims
        if not isinstance(given, dict):
            return None if self.source.coordinate(dim).dtype.kind == "M" else given
        if unknown_dims := given.keys() - set(dims):
            raise UserError(unknown("dimension in the tolerance", next(iter(unknown_dims)), dims))
        return given.get(dim)

    def report_misses(self, missed: Array, name: str) -> None:
        """Report the labels in the mask `missed`, which are not on the grid of this `name`."""
        are_blank = missed & self._are_blank()
        if (are_blank == missed).all():
            self.labels.report_misses(missed, "have blank coordinates", "Fill those in.")
            return
        hint = self._likely_cause(missed & ~are_blank)
        if are_blank.any():
            example = self.labels.place(int(are_blank.argmax()))
            hint = f"{are_blank.sum():,} have blank coordinates, such as {example}. {hint}"
        self.labels.report_misses(missed, f"are not near any cell of {name}", hint)

    def _are_blank(self) -> Array:
        """A mask of the labels that have no shape, no whole pair of coordinates, or no date."""
        are_blank = np.zeros(len(self.labels.values), bool)
        if (shapes := self.labels.table.shapes) is not None:
            are_blank[:] = [not shape for shape in shapes[self.labels.lines]]
        elif self.source.map_dims:
            are_blank[:] = True
            for keys, _ in self._pairs():
                with suppress(UserError):  # A pair that is not used may be text.
                    are_blank &= np.isnan(self._coordinates(keys)).any(axis=0)
        for dim in self.labels.keys.keys() & self.source.other_dims:
            are_blank |= np.array(self.labels.texts(dim)) == ""
        return are_blank

    def _likely_cause(self, missed: Array) -> str:
        """A hint for the user on why the labels in the mask `missed` are off the grid."""
        if not self.source.map_dims:
            return f"Check that they use its coordinates, or widen {option('tolerance')}."
        n_if_swapped = (missed & ~replace(self, is_swapped=True).place().missed).sum()
        if 2 * n_if_swapped >= missed.sum():
            return (
                "Their coordinates are probably swapped: with longitude and latitude, or x and y, "
                f"the other way round, {n_if_swapped:,} of them lie on the grid."
            )
        centres = {dim: self.source.coordinate(dim) for dim in self._east_north}
        spans = [f"{dim} {one.min():.9g} to {one.max():.9g}" for dim, one in centres.items()]
        return (
            f"Its cells' centres span {' and '.join(spans)}. If the labels have other coordinates, "
            f"name their CRS with {option('crs')}. For near misses, widen {option('tolerance')}."
        )


def _nearest(centres: Array, points: Array, tolerance: float | None) -> Array:
    """The index of the centre nearest to each point along one axis, or -1 if that is too far.

    Without a `tolerance`, a point is too far if it is outside every grid cell.
    """
    order = np.argsort(centres, kind="stable")
    centres = centres[order]
    midpoints = (centres[1:] + centres[:-1]) / 2
    nearest = np.searchsorted(midpoints, points).clip(max=len(centres) - 1)
    farthest: Array | float
    if tolerance is not None:
        farthest = tolerance
    elif len(centres) > 1:
        steps = np.diff(centres)
        # The shorter side, so that a gap in the coordinates is not taken for a long grid cell.
        shorter_steps = np.minimum(np.r_[steps[0], steps], np.r_[steps, steps[-1]])
        lengths = np.maximum(shorter_steps, np.median(steps))
        farthest = lengths[nearest] / 2 * (1 + _EDGE_SLACK)
    else:
        farthest = np.inf
    return np.where(np.abs(points - centres[nearest]) <= farthest, order[nearest], -1)


def merge_by_place(
    places: Array, values: Array, *, classes: bool, keeps_ties: bool, are_cells: bool = True
) -> tuple[Array, Array]:
    """The distinct `places`, each with the mean of its labels' `values`, or their commonest class.

    A place with two equally common classes is left out, unless it `keeps_ties`. Places are
    a grid's rows if they `are_cells`, and otherwise stand for polygons.
    """
    distinct, codes = np.unique(places, return_inverse=True)
    if len(distinct) == len(places):
        return places, values
    table = pd.DataFrame(values)
    is_class = classes or values.dtype.kind == "O"
    if is_class:
        merged = np.column_stack([_commonest(codes, table[at], keeps_ties) for at in table])
    else:
        merged = table.groupby(codes).mean().to_numpy()
    is_kept = pd.notna(merged).any(axis=1)
    if are_cells or (table.groupby(codes).nunique() > 1).any(axis=None):
        sharing = (
            "points fall in only {:,} cells" if are_cells else "polygons have only {:,} outlines"
        )
        ties = "" if is_kept.all() else f" {np.sum(~is_kept):,} with a tie were left unlabelled."
        warn(
            f"{len(places):,} {sharing.format(len(distinct))}. Those that share one give it their "
            f"{'commonest class' if is_class else 'mean'}.{ties}"
        )
    return distinct[is_kept], merged[is_kept].astype(values.dtype).reshape(-1, *values.shape[1:])


def _commonest(places: Array, labels: pd.Series, keeps_ties: bool) -> Array:
    """The commonest of the `labels` at each of the `places`, which count from 0; or else None."""
    codes, names = pd.factorize(labels)
    votes = pd.DataFrame({"place": places, "code": codes})[codes >= 0].value_counts(sort=False)
    leaders = votes[votes == votes.groupby("place").transform("max")].index.to_frame(index=False)
    winners = leaders.drop_duplicates("place", keep="first" if keeps_ties else False)
    commonest = np.full(places.max() + 1, None)
    commonest[winners["place"]] = np.asarray(names, object)[winners["code"]]
    return commonest
