"""Finding which labels are related, so that `splits.py` can hold them out together."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from dxnv._messages import UserError
from dxnv.data.dataset import Dataset
from dxnv.data.group_keys import trace_of
from dxnv.engine.rows import Rows
from dxnv.formats.read_options import NONE, SCAFFOLD, option
from dxnv.inference.repeats import repeats
from dxnv.numerics.matrices import Array, Matrix
from dxnv.numerics.survey.plots import cut_up, touching
from dxnv.numerics.survey.sampling import Sample, Survey

_FEWEST_PLOTS = 5
"""Fewer plots are cut up, so that each of five folds gets one."""
_GROUPS_PER_CLASS = 2
"""With fewer groups for each class on average, holding one out would mostly hold out its class."""
_MOST_LABELLED_SHARE = 1 / 3
"""Up to this share of labelled rows, a sample of all rows stands for the unlabelled ones."""

Relate = Callable[[Survey, Rows], Survey]
"""Gives a survey of these rows the groups of its labelled sample."""


@dataclass(frozen=True)
class Groups:
    """The group of each row of a labelled sample, as `codes` that count from 0.

    `kind` is "groups", "scaffolds", "ids", "polygons", "plots" or "repeats". A row that is related
    to no other is a group of its own. Its length is the number of groups.
    """

    kind: str
    codes: Array

    def __len__(self) -> int:
        return int(self.codes.max()) + 1

    def __str__(self) -> str:
        noun = "sets of near copies" if self.kind == "repeats" else self.kind
        return f"{len(self):,} {noun}"


def find_groups(
    data: Dataset,
    sample: Sample,
    *,
    n_labelled: int,
    n_rows: int,
    are_classes: bool = False,
    unlabelled: Matrix | None = None,
) -> Groups | None:
    """The groups in a uniform `sample` of the labelled rows of `data`, or None if there are none.

    The user's own groups come first, then repeated ids, then a map's plots or else near copies.
    Of the `n_rows` rows that have data, `n_labelled` have a label. `unlabelled` is a sample of the
    others.
    """
    name = data.options.get("groups")
    if name == NONE or not len(sample):
        return None
    assert sample.y is not None
    if (named := data.column_at("groups", sample.numbers)) is not None:
        if pd.isna(named).any():
            raise UserError(
                "Some labelled rows have no group. Give each of them one, or if the rows are "
                f"independent, set {option('groups')} to {NONE!r}."
            )
        return Groups("scaffolds" if name == SCAFFOLD else "groups", pd.factorize(named)[0])

    fewest = _GROUPS_PER_CLASS * len(pd.unique(sample.y)) if are_classes else 2
    found = None
    if (ids := data.column_at("ids", sample.numbers)) is not None:
        ids[ids == ""] = None
        found = _if_related("ids", ids, fewest)
    if not found and all(one.gridded and one.gridded.map_dims for one in data.labelled_sets):
        return _plots(data, sample, n_labelled, n_rows, max(fewest, _FEWEST_PLOTS))
    if not found:
        subjects = repeats(
            sample.X,
            sample.y,
            are_classes=are_classes,
            sampled_share=len(sample) / n_labelled,
            unlabelled=sample.X[:0] if unlabelled is None else unlabelled,
        )
        found = None if subjects is None else _if_related("repeats", subjects, fewest)
    return found


def with_groups(data: Dataset, n_rows: int, survey: Survey, rows: Rows) -> Survey:
    """A `Relate` for a fit to `data`, which has `n_rows` valid rows. A survey may read fewer."""
    sample = survey.labelled
    numbered = replace(sample, numbers=rows.parts[0].origins.of_rows(sample.numbers))
    is_mostly_unlabelled = survey.n_labelled <= _MOST_LABELLED_SHARE * survey.n_rows
    groups = find_groups(
        data,
        numbered,
        n_labelled=survey.n_labelled,
        n_rows=n_rows,
        are_classes=survey.classes is not None,
        unlabelled=survey.sample.X if is_mostly_unlabelled else None,
    )
    survey = replace(survey, trace=trace_of(data, numbered, groups.kind if groups else None))
    if not groups or len(groups) in (1, len(sample)):
        return survey
    among = "" if survey.has_all_labels else f", among {len(sample):,} sampled labels"
    return replace(survey, labelled=replace(sample, groups=groups.codes), groups=f"{groups}{among}")


def _codes(keys: Array) -> Array:
    """A code for each distinct key, and one of its own for each missing key."""
    codes = pd.factorize(keys)[0]
    return np.where(codes < 0, codes.max() + np.cumsum(codes < 0), codes)


def _if_related(kind: str, keys: Array, fewest: int) -> Groups | None:
    groups = Groups(kind, _codes(keys))
    return groups if min(fewest, len(keys)) <= len(groups) < len(keys) else None


def _plots(
    data: Dataset, sample: Sample, n_labelled: int, n_rows: int, fewest: int
) -> Groups | None:
    """Each cell's polygon, or for a cell that shares none, those that it touches."""
    cells, first, top = np.empty((len(sample), 2), np.int64), 0, 0
    for one in data.labelled_sets:
        grid = one.gridded
        assert grid
        is_own = (sample.numbers >= first) & (sample.numbers < first + len(one))
        cells[is_own] = grid.grid.indices_of(sample.numbers[is_own] - first)[grid.map_axes].T + top
        sides = np.take(grid.grid.shape, grid.map_axes)
        first, top = first + len(one), top + 2 * sides.max()  # A second map lies far away.
        n_layers = len(one) // sides.prod()

    keys = data.column_at("polygons", sample.numbers)
    keys = np.full(len(sample), np.nan) if keys is None else keys
    kind = "plots" if np.isnan(keys).any() else "polygons"
    # A polygon of one cell is no more than a point.
    is_loose = np.isnan(keys) | ~pd.Series(keys).duplicated(keep=False).to_numpy()
    if is_loose.any():
        n_loose = round(n_labelled * is_loose.mean())
        plots = touching(cells[is_loose], n_labelled=n_loose, n_rows=n_rows, n_layers=n_layers)
        if plots is not None:
            keys[is_loose], kind = -1 - plots, "plots"
    return _if_related(kind, cut_up(_codes(keys), cells, fewest), fewest)
