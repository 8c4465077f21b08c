"""What the tables of chosen rows share: suggestions, top predictions and doubtful labels."""

from collections.abc import Collection, Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from dxnv._messages import UserError
from dxnv.data.dataset import Dataset
from dxnv.formats.geo_files import has_geo
from dxnv.formats.grids.gridded import GriddedSource
from dxnv.formats.grids.points import DEGREES
from dxnv.formats.label_files import LABEL, ROW
from dxnv.formats.read_options import option
from dxnv.formats.tables.table_export import TABLE_SUFFIXES
from dxnv.inference.predictors import Predictor, Regression
from dxnv.inference.shortlist import Goal
from dxnv.jobs.predictions import classes_of
from dxnv.numerics.matrices import Array
from dxnv.storage.locations import PathLike
from dxnv.storage.staging import TABLE, Destination

if TYPE_CHECKING:
    from dxnv.estimators.learners import Learner

Columns = dict[str, Array]


def claim_table(path: PathLike, *, overwrite: bool, inputs: Iterable[PathLike]) -> Destination:
    """The destination for one of these tables."""
    if not str(path).lower().endswith(TABLE_SUFFIXES):
        raise UserError(
            f"The output {path} is a table of rows, so it must end in .csv, .xlsx or .parquet."
        )
    return Destination.claim(path, TABLE, overwrite=overwrite, inputs=inputs, is_editable=True)


def identifiers(data: Dataset, rows: Array) -> Columns:
    """A grid's cells are identified by their coordinates, and other rows by number and id."""
    columns = data.identifiers(rows)
    return columns | _in_degrees(data.gridded, columns) if data.gridded else {ROW: rows} | columns


def _in_degrees(source: GriddedSource, coordinates: Columns) -> Columns:
    """Longitude and latitude columns for a grid's `coordinates`, if they can be converted."""
    if source.has_degrees or not (source.map_dims and source.crs and has_geo()):
        return {}
    from dxnv.formats.geo.map_grid import in_degrees

    y, x = (coordinates[dim] for dim in source.map_dims)
    return dict(zip(DEGREES, in_degrees(source, x, y) or (), strict=False))


def identifiers_among(sources: Sequence[Dataset], numbers: Array) -> Columns:
    """`identifiers` for row numbers that run on from the data into a second set."""
    data, *others = sources
    if not others:
        return identifiers(data, numbers)
    is_other = numbers >= len(data)
    first = identifiers(data, numbers[~is_other])
    second = identifiers(others[0], numbers[is_other] - len(data))
    order = np.argsort(np.argsort(is_other, kind="stable"))
    columns = {}
    for name in filter(second.__contains__, first):
        parts = [first[name], second[name]]
        if "O" in (part.dtype.kind for part in parts):  # One set's ids may all be whole numbers.
            parts = [part.astype(str) for part in parts]
        columns[name] = np.concatenate(parts)[order]
    return columns


def check_kept(keep: Any, output: Any) -> None:
    if keep and not output:
        raise UserError(f"{option('keep')} names columns for a table. Name its file with --output.")


def kept_among(sources: Sequence[Dataset], numbers: Array, taken: Collection[str]) -> Columns:
    """The `--keep` columns of these rows, which are empty in a second set that lacks them.

    One is renamed if its name is `taken`, or if it would be read back as the labels or their key.
    """
    data, *others = sources
    reserved = {name.lower() for name in (*taken, ROW, "id", LABEL)}
    is_other, columns = numbers >= len(data), {}
    for name, reader in data.kept.items():
        if name == "id" == data.options.get("id"):
            continue
        values = reader.take(numbers[~is_other])
        if is_other.any():
            own, values = values, np.full(len(numbers), "", object)
            values[~is_other] = own.astype(str)
            if second := others[0].kept.get(name):
                values[is_other] = second.take(numbers[is_other] - len(data)).astype(str)
        columns[f"{name}_" if name.lower() in reserved else name] = values
    return columns


def ranking_name(predictor: Predictor, goal: Goal) -> str:
    """The name of the column of the values that `goal` ranks by."""
    if goal.code is not None:
        return f"probability_{classes_of(predictor)[goal.code]}"
    assert isinstance(predictor, Regression)
    return "prediction" if predictor.flat else "prediction_0"


def ranking_column(predictor: Predictor, goal: Goal, keys: Array) -> Columns:
    """The column of values for rows that `goal` ranked by these `keys`, which know no limits."""
    values = np.array(goal.keys(keys))
    if isinstance(predictor, Regression):
        values = predictor.limited(values[:, None])[:, 0]
    return {ranking_name(predictor, goal): values}


def apart_from(targets: Collection[str], columns: Columns) -> Columns:
    """`columns`, renamed where a target has their name, so that none is read back as labels."""
    return {f"{name}_" if name in targets else name: values for name, values in columns.items()}


def target_names(learner: "Learner", names: list[str] | None = None) -> list[str]:
    """These `names`, or those that the targets had in the training files, or else default ones."""
    predictor = learner.predictor_
    n_targets = predictor.expansion.n_outputs if isinstance(predictor, Regression) else 1
    names = names or getattr(learner, "reading_", {}).get("target", [])
    if names and len(names) == n_targets:
        return names
    return [LABEL] if n_targets == 1 else [f"{LABEL}_{number}" for number in range(n_targets)]
