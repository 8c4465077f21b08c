"""Joining labels to a cube or a raster: points, polygons, or a raster on the same grid."""

from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
import pandas as pd

from dxnv._messages import UserError, missing_column_message, silenced, warn
from dxnv.data.dataset import Dataset
from dxnv.data.unanswered import with_unanswered
from dxnv.formats.columns.label_marks import LabelMarks
from dxnv.formats.columns.missing import as_labels
from dxnv.formats.columns.roles import find_column
from dxnv.formats.description import Table
from dxnv.formats.discovery import File
from dxnv.formats.geo_files import GEO_PACKAGES, is_raster, is_vector, require_geo
from dxnv.formats.grids.gridded import GriddedSource
from dxnv.formats.grids.points import (
    COORDINATE_NAMES,
    Locator,
    Placed,
    coordinate_positions,
    merge_by_place,
)
from dxnv.formats.label_files import LABEL, LabelFile, LabelOverlay, label_table, refuse_other_kind
from dxnv.formats.read_options import POLYGON, ReadOptions, option
from dxnv.numerics.matrices import Array
from dxnv.storage.readers import MappedReader, Reader

_GROUPS = "the groups"
"""The key of a label file's column of groups, chosen not to clash with a dimension's name."""


def _table_of(file: File) -> Table:
    if not is_vector(file):
        return label_table(file, COORDINATE_NAMES)
    require_geo(f"Reading {file.location}", GEO_PACKAGES)
    from dxnv.formats.geo.vector_files import VectorTable

    return VectorTable(file)


def grid_label_options(file: File) -> list[str]:
    """The reading options that apply to a grid's label file, besides the grid's own."""
    if is_raster(file):
        return []
    table = _table_of(file)
    return [*table.options, "tolerance", *([] if table.crs else ["crs"])]


@dataclass(frozen=True)
class GridJoin:
    """Joins label files, one at a time, to a job's cubes or rasters.

    Attributes
    ----------
    classes
        Whether numeric labels that share a cell give it their mode, instead of their mean.
    groups
        The name of the files' column of groups, if one is wanted.
    group_codes
        The code of each group seen so far, which all the files share.
    """

    reading: ReadOptions
    classes: bool
    groups: str | None
    group_codes: dict[str, int] = field(default_factory=dict)

    def __call__(self, file: File, sources: list[Dataset]) -> tuple[list[Dataset], list[str]]:
        """The sources with the file's labels, and the names of its targets."""
        if is_raster(file):
            return self._join_raster(file.location, sources[0], sources[1:])
        table = _table_of(file)
        labels = self.read(table, sources[0])
        labels.refuse_unfilled()
        sources = [
            with_unanswered(one, labels, self.reading) if one.gridded else one for one in sources
        ]
        data = sources[0]
        assert data.gridded
        if not len(labels.values):
            return sources, labels.targets
        values = labels.values_like(data.labels)
        is_named = _GROUPS in labels.keys or (self.groups == POLYGON and table.shapes is not None)
        missed = np.ones(len(values), bool)
        for at, source in enumerate(sources):
            if not source.gridded or not missed.any():
                continue
            placed = Locator(labels, source.gridded, self.reading).place()
            placed.indices[:, ~missed] = -1  # An earlier source has these.
            missed &= placed.missed
            # The data always gets a reader of labels, even an empty one, to give their dtype.
            if source is data or not placed.missed.all():
                _warn_of_conflicts(labels, placed, source.gridded)
                lay = partial(_laid_over, source.gridded, placed)
                source = replace(source, labels=lay(source.labels, values, classes=self.classes))
                if is_named or placed.with_shapes.size:
                    codes = self._groups_of(labels)
                    role = "groups" if is_named else "polygons"
                    codes = codes if is_named else np.where(placed.are_points, np.nan, codes)
                    with silenced():
                        laid = lay(getattr(source, role), codes, classes=True, keeps_ties=True)
                    source = replace(source, **{role: laid})  # type: ignore[arg-type]
                sources[at] = source
        if missed.any():
            Locator(labels, data.gridded, self.reading).report_misses(missed, data.name)
        return sources, labels.targets

    def read(self, table: Table, data: Dataset) -> LabelFile:
        """The labels of a table, with their coordinates and any groups."""
        assert data.gridded
        keys = coordinate_positions(table, data.gridded)
        if self.groups:
            found = find_column(self.groups, table.names, table.location)
            is_polygon = self.groups == POLYGON and table.shapes is not None
            if not (found or is_polygon) and self.reading.requires("groups"):
                message = missing_column_message(table.location, self.groups, table.names)
                raise UserError(f"{message} It was named by {option('groups')}.")
            keys |= {_GROUPS: found[0]} if found else {}
        if table.shapes is not None and not (table.crs or self.reading.crs or table.default_crs):
            warn(
                f"{table.location} states no CRS, and is taken to be in that of {data.name}. If it "
                f"is not, name it with {option('crs')}."
            )
        return LabelFile.read(table, keys, self.reading, is_text=data.has_text_labels)

    def _groups_of(self, labels: LabelFile) -> Array:
        """A code for each label's group, or else its shape. A name is one group in every file."""
        if _GROUPS in labels.keys:
            names = labels.texts(_GROUPS)
        else:
            names = [labels.place(at) for at in range(len(labels.values))]
        if "" in names:
            raise UserError(
                f"The label on {labels.place(names.index(''))} has no {self.groups!r}. Give each "
                "label a group."
            )
        codes = self.group_codes
        return np.array([codes.setdefault(name, len(codes)) for name in names], float)

    def _join_raster(
        self, location: str, data: Dataset, others: list[Dataset]
    ) -> tuple[list[Dataset], list[str]]:
        """Join a raster of labels. It labels only the data, and must be on the data's grid."""
        self.refuse_groups(f"{location} is a raster")
        require_geo(f"Reading the raster {location}")
        from dxnv.formats.geo.raster_files import RasterFile
        from dxnv.formats.geo.rasters import label_bands

        assert data.gridded
        bands = label_bands(RasterFile.of(location, self.reading), data.gridded, self.reading)
        names = [band.description or LABEL for _, band in bands.bands]
        has_own_mark = any(len(band.marks) or band.masks for _, band in bands.bands)
        return [
            self.with_bands(data, bands, names, location, has_own_mark=has_own_mark),
            *others,
        ], names

    def refuse_groups(self, reason: str) -> None:
        """Refuse labels that have no columns, for this `reason`, if one is wanted for groups."""
        if self.groups and self.reading.requires("groups"):
            raise UserError(
                f"{reason}, and has no column {self.groups!r} for {option('groups')}. Use --blocks "
                "(evaluate.blocks), or a band of the data."
            )

    def with_bands(
        self, data: Dataset, bands: Reader, names: list[str], location: str, *, has_own_mark: bool
    ) -> Dataset:
        """`data` with the labels in `bands`, which have these `names` and a value for each cell."""
        assert data.gridded
        is_text = data.has_text_labels or bool(
            {*names, *self.reading.target} & {*self.reading.text}
        )
        marks = LabelMarks.of(names[0], self.reading).of_array(
            bands, data.gridded.X, data.X.chunks[0], has_own_mark=has_own_mark
        )
        y = MappedReader(partial(as_labels, [marks], is_text=is_text), bands)
        refuse_other_kind(y, data.labels, location)
        return replace(data, labels=_over(data.labels, y))


def _layers(placed: Placed, source: GriddedSource, chosen: Array) -> Array:
    """The `chosen` labels' indices (n_other_axes, n_chosen) along the axes besides the map's."""
    return np.delete(placed.indices, source.map_axes, axis=0)[:, chosen]


def _warn_of_conflicts(labels: LabelFile, placed: Placed, source: GriddedSource) -> None:
    chosen = placed.with_shapes
    if len(chosen) < 2:
        return
    from dxnv.formats.geo.shape_labels import conflicts, first_copies

    chosen = chosen[np.unique(first_copies(placed.shapes[chosen], _layers(placed, source, chosen)))]
    table = pd.DataFrame(labels.values[chosen])
    codes = table.groupby(list(table), dropna=False).ngroup().to_numpy()
    pairs, are_all = conflicts(placed.shapes[chosen], codes, _layers(placed, source, chosen))
    if pairs.size:
        example = " and ".join(map(labels.place, chosen[pairs[:, 0]]))
        count = f"{pairs.shape[1]:,}" if are_all else f"at least {pairs.shape[1]:,}"
        warn(
            f"Polygons with different labels overlap in {count} places, such as {example}. There, "
            "the smaller one counts."
        )


def _laid_over(
    source: GriddedSource,
    placed: Placed,
    base: Reader | None,
    values: Array,
    *,
    classes: bool,
    keeps_ties: bool = False,
) -> Reader:
    """A reader of `base`, with `values` in the cells where their labels were `placed`.

    A point overrides a polygon that covers its cell's centre, which overrides one within the cell.
    """
    merge = partial(merge_by_place, classes=classes, keeps_ties=keeps_ties)

    def in_single_cells(are_chosen: Array, under: Reader | None) -> Reader:
        rows = source.grid.rows_of(placed.indices[:, are_chosen])
        return LabelOverlay(*merge(rows, values[are_chosen]), source.X.shape[0], under)

    are_points = ~placed.missed & placed.are_points
    if (are_points == ~placed.missed).all():
        return in_single_cells(are_points, base)
    from dxnv.formats.geo.shape_labels import ShapeReader, first_copies

    # This labels no row, but joins the polygons' classes to those of `base`.
    y: Reader = LabelOverlay(np.full(len(values), -1), values, source.X.shape[0], base)
    y = in_single_cells(~placed.missed & ~are_points & pd.isna(placed.shapes), y)
    if (chosen := placed.with_shapes).size:
        firsts = first_copies(placed.shapes[chosen], _layers(placed, source, chosen))
        chosen, merged = merge(chosen[firsts], values[chosen], are_cells=False)
    if chosen.size:
        shapes = ShapeReader(
            source.grid,
            y.shape,
            y.dtype,
            shapes=placed.shapes[chosen],
            values=merged,
            map_axes=source.map_axes,
            layers=_layers(placed, source, chosen),
        )
        y = _over(y, shapes)
    return in_single_cells(are_points, y) if are_points.any() else y


def _over(base: Reader | None, top: Reader) -> Reader:
    """A reader of the labels in `top`, falling back to `base` where `top` has none."""
    return MappedReader(_later_or_earlier, base, top) if base else top


def _later_or_earlier(earlier: Array, later: Array) -> Array:
    return np.where(pd.isna(later), earlier, later)
