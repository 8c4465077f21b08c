"""How the labels for an estimate were sampled: its units, their areas, and the samples refused."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from dxnv._messages import UserError, readable
from dxnv.data.dataset import Dataset
from dxnv.formats.grids.cell_areas import CellAreas
from dxnv.formats.read_options import option
from dxnv.inference.sampling_checks import Probe, sampling_faults
from dxnv.numerics.matrices import Array
from dxnv.numerics.survey.sampling import Sample

_FEWEST_LABELS = 20
"""With fewer labels, the mean error is too far from normal for the interval to hold its level."""
_FEWEST_GROUPS = 15
"""A little lower, as a group's mean is nearer to normal, and some of 20 random plots may touch."""
_FEWEST_DIFFERING = 5
"""If fewer differ from a target's commonest value, they say too little of how large others are."""
_EQUAL_AREAS = 1.01
"""Cells count as equal if the largest is within this factor of the smallest, as in a UTM zone."""
_UNEQUAL_POLYGONS = 3
"""Plots of one design cover about as many cells. Polygons drawn by hand differ by more times."""
_DRAW = "`dxnv suggest DATA --goal random`"


@dataclass(frozen=True)
class RowAreas:
    """A function from global row numbers to areas. Without `maps`, each row's area is 1.

    `firsts` has each map's first row number.
    """

    maps: list[CellAreas]
    firsts: list[int]

    @classmethod
    def of(cls, data: Dataset) -> Self:
        sets = [one for one in (data, data.unlabelled) if one]
        found = [CellAreas.of(one.gridded) if one.gridded else None for one in sets]
        maps = [one for one in found if one]
        extremes = [area for one in maps for area in one.extremes]
        if not maps or max(extremes) <= _EQUAL_AREAS * min(extremes):
            return cls([], [])
        if len(maps) < len(sets):
            raise UserError(
                f"The cells of one set differ in area, and {sets[found.index(None)].name} is no "
                "map with a CRS, so its rows cannot be weighed against them. Estimate each alone."
            )
        return cls(maps, [0, len(data)][: len(maps)])

    def __call__(self, numbers: Array) -> Array:
        areas = np.ones(len(numbers))
        for first, cell_areas in zip(self.firsts, self.maps, strict=True):
            is_own = (numbers >= first) & (numbers < first + cell_areas.grid.starts[-1])
            areas[is_own] = cell_areas(numbers[is_own] - first)
        return areas


def places_of(data: Dataset, numbers: Array) -> Array | None:
    """The row and the column, (n_rows, 2), of each of these cells, if the data is a single map."""
    source = data.gridded
    if not (source and source.map_dims) or data.unlabelled:
        return None
    return source.grid.indices_of(numbers)[source.map_axes].T


def refuse_drawn_polygons(data: Dataset, sample: Sample) -> None:
    """Refuse polygons that seem drawn by hand. They avoid borders, a bias that tests often miss."""
    keys = data.column_at("polygons", sample.numbers)
    if keys is None or np.isnan(keys).all():
        return
    small, large = np.quantile(np.unique(keys[~np.isnan(keys)], return_counts=True)[1], [0.1, 0.9])
    if large > _UNEQUAL_POLYGONS * (small + 1):  # A small plot's cells depend on where it falls.
        raise UserError(
            "The polygons differ widely in size, as those drawn by hand do, and such labels are no "
            f"random sample. Label rows from {_DRAW}, and give only those. If the polygons were "
            f"drawn at random, set {option('groups')} to 'polygon'."
        )


@dataclass(frozen=True)
class Units:
    """What was drawn at random: the groups of a labelled sample, or else its rows.

    `codes` has each row's unit, and `leaders` the position of a random row of each unit. Groups on
    a map `are_plots`.
    """

    codes: Array
    leaders: Array
    are_plots: bool

    @classmethod
    def of(cls, sample: Sample, data: Dataset) -> Self:
        groups = np.arange(len(sample)) if sample.groups is None else sample.groups
        _, leaders, codes = np.unique(groups, return_index=True, return_inverse=True)
        return cls(codes, leaders, are_plots=bool(data.gridded) and len(leaders) < len(codes))

    def __len__(self) -> int:
        return len(self.leaders)

    @property
    def are_groups(self) -> bool:
        return len(self) < len(self.codes)

    @property
    def noun(self) -> str:
        return "plots" if self.are_plots else "groups" if self.are_groups else "labels"

    def refuse_too_few(self) -> None:
        fewest = _FEWEST_GROUPS if self.are_groups else _FEWEST_LABELS
        if len(self) >= fewest:
            return
        hint = f"{_DRAW} draws some."
        if self.are_groups:
            hint = (
                f"Related labels count as one. {_DRAW} draws single rows. If these were drawn one "
                f"by one, set {option('groups')} to 'none'."
            )
        raise UserError(
            f"An estimate needs {fewest} {self.noun} or more, drawn at random, and there "
            f"are {len(self)}. {hint}"
        )

    def refuse_one_value(self, labels: Array) -> None:
        """Refuse targets, (n_rows, n_targets), of which any has nearly always the same value."""
        for column in labels.T:
            values, counts = np.unique(column, return_counts=True)
            commonest = values[counts.argmax()]
            n_differing = len(np.unique(self.codes[column != commonest]))
            if n_differing < _FEWEST_DIFFERING:
                raise UserError(
                    f"Only {n_differing} of the {len(self):,} {self.noun} differ from "
                    f"{readable(float(commonest))}, and {_FEWEST_DIFFERING} are needed to bound "
                    f"what other rows add. Draw more with {_DRAW}. For the share of rows that "
                    "differ, estimate with a classifier."
                )

    def refuse_bias(self, labelled: Probe, others: Probe, labelled_share: float) -> None:
        """Refuse units that are plainly no random sample. `labelled` has all of their rows."""
        grouped_share = labelled_share if self.are_groups else 0
        rng = np.random.default_rng(0)
        # In the sample's own order, large groups come first.
        order = rng.permutation(len(self)) if self.are_groups else np.arange(len(self))
        faults = sampling_faults(labelled.take(self.leaders[order]), others, grouped_share)
        if faults and self.are_groups and not self.are_plots:
            # Groups from a list resemble the other rows only if they are taken by their size.
            sizes = np.bincount(self.codes)[order]
            order = order[rng.random(len(self)) * sizes.max() < sizes]
            faults = sampling_faults(labelled.take(self.leaders[order]), others, grouped_share)
        if faults:
            raise UserError(
                f"The {self.noun} are plainly no random sample: {'; and '.join(faults)}. An "
                f"estimate from them would be biased. Label rows from {_DRAW}, and give only "
                f"those. If they were drawn in clusters, name the clusters with {option('groups')}."
            )
