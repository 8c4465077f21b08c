"""Tables of chosen rows: suggestions to label, the top predictions, and doubtful labels."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.pipeline import Pipeline

from dxnv._messages import UserError
from dxnv.data.dataset import Dataset
from dxnv.engine.memory import MemoryEstimate
from dxnv.engine.rows import Rows
from dxnv.estimators.graph_pipeline import FittedModel, final_learner
from dxnv.estimators.learners import Learner
from dxnv.estimators.suggestions import check_count, shortlist
from dxnv.formats.geo_files import has_geo
from dxnv.formats.grids.gridded import GriddedSource
from dxnv.formats.grids.points import DEGREES
from dxnv.formats.label_files import DOUBT, LABEL, ROW
from dxnv.formats.read_options import option
from dxnv.formats.tables.table_export import TABLE_SUFFIXES, write_table
from dxnv.inference.block_prediction import BlockPredictor, RequestedOutputs
from dxnv.inference.predictors import Regression
from dxnv.inference.shortlist import LEARN, Goal, ShortlistPass
from dxnv.jobs.cross_validation import Scored
from dxnv.jobs.label_review import review_labels
from dxnv.jobs.predictions import classes_of, kept_columns, table_columns
from dxnv.jobs.suggesting import FirstBatch
from dxnv.numerics.matrices import Array
from dxnv.numerics.survey.sampling import Sample
from dxnv.numerics.targets import class_names
from dxnv.storage.locations import PathLike
from dxnv.storage.staging import TABLE, Destination

Columns = dict[str, Array]

RANDOM = "random"
"""The goal of a random sample, which needs no model."""


def claim_table(path: str, *, overwrite: bool, inputs: Iterable[PathLike]) -> Destination:
    """The destination for one of these tables."""
    if not path.lower().endswith(TABLE_SUFFIXES):
        raise UserError(
            f"The output {path} is a table of rows, so it must end in .csv, .xlsx or .parquet."
        )
    return Destination.claim(path, TABLE, overwrite=overwrite, inputs=inputs, is_editable=True)


@dataclass(frozen=True)
class Top:
    """A request for only the `count` best rows: by their predictions, or by the class `label`."""

    count: int
    goal: str
    label: Any

    @classmethod
    def of(cls, count: int | None, goal: str | None, label: Any) -> "Top | None":
        """The request that these options make, or None for all the rows."""
        if count is None:
            if goal is not None or label is not None:
                raise UserError(
                    "A goal or a class ranks the rows for --top (predict.top). Add that."
                )
            return None
        if goal not in (None, "max", "min"):
            raise UserError(f"The goal of --top (predict.top) is 'max' or 'min', not {goal!r}.")
        return cls(check_count(count, "--top (predict.top)"), goal or "max", label)


def check_model_goal(model: FittedModel | None, goal: str, label: Any) -> None:
    """Refuse a goal or class that does not suit `model`, or needs one, before any slow import."""
    if goal == RANDOM and (model is not None or label is not None):
        raise UserError("Random rows take no model and no class. Leave those out.")
    if model is None and (goal not in (LEARN, RANDOM) or label is not None):
        raise UserError(
            "Without a model, the goal is 'learn' or 'random', and there is no class to seek. "
            "Label a first batch, and fit a model to that."
        )
    while isinstance(model, Pipeline):
        model = model[-1]
    if isinstance(model, Learner):
        Goal.of(model.predictor_, goal, label)


def best_rows(model: FittedModel, data: Dataset, top: Top, requested: RequestedOutputs) -> Columns:
    """The `top` rows in order, labelled or not. Only they get the `requested` outputs."""
    learner, X = final_learner(model, data.rows)
    goal = Goal.of(learner.predictor_, top.goal, top.label)
    assert goal
    rows = Rows.of(X, valid=data.valid, names=learner._column_names)
    coverage = learner._coverage() if requested.novelty else None
    block_predictor = BlockPredictor(learner.predictor_, requested, rows.tile_type, coverage)
    kept = kept_columns(data, block_predictor, [ROW, _value_name(learner, goal)])
    steps = ShortlistPass(learner.predictor_, goal, top.count, rows.tile_type)
    output_bytes = min(top.count, len(rows)) * block_predictor.row_bytes
    besides = MemoryEstimate(here=2 * output_bytes, hint="lower --top")
    best = shortlist(rows, steps, "Ranking rows", besides, data.name).rows
    columns = _identifiers(data, best.numbers)
    columns |= {name: reader.take(best.numbers) for name, reader in kept.items()}
    columns |= table_columns(block_predictor.answer(best.X), classes_of(learner.predictor_))
    # The values that ranked the rows, which a second prediction might round otherwise.
    return columns | _ranking_column(learner, goal, best)


def first_suggestions(data: Dataset, count: int, goal: str, seed: int = 0) -> Columns:
    """The first `count` rows to label, as a table with an empty column for each target."""
    rows = FirstBatch(seed).rows_of(
        data.rows, count, y=data.y, valid=data.valid, is_random=goal == RANDOM
    )
    return _to_fill_in(_identifiers(data, rows), data.options.get("target") or [LABEL])


def suggestions(
    model: FittedModel, data: Dataset, count: int, goal: str = LEARN, label: Any = None
) -> Columns:
    """The next `count` rows to label by `model`, with an empty column for each target.

    For the goals "max" and "min", the table also has the value that ranked each row.
    """
    learner, X = final_learner(model, data.rows)
    sought = Goal.of(learner.predictor_, goal, label)
    rows = learner._suggest(X, count, sought, y=data.y, valid=data.valid)
    columns = _identifiers(data, rows.numbers)
    names = _target_names(learner)
    if sought:
        columns |= _apart_from(names, _ranking_column(learner, sought, rows))
    return _to_fill_in(columns, names)


def write_suggestions(
    output: Destination, columns: Columns, model: FittedModel | None, data: Dataset
) -> None:
    """Write a table of suggestions. A workbook offers the known classes for its last column."""
    classes = data.labels.classes if data.labels else None
    if model is not None:
        classes = class_names(np.asarray(getattr(model, "classes_", [])))
    write_table(output, [columns], {list(columns)[-1]: classes} if classes else None)


def write_doubts(
    output: Destination, learner: Learner, rows: Rows, scored: Scored, sources: Sequence[Dataset]
) -> None:
    """Write the labelled `rows` with their held-out predictions, the most doubtful first.

    Row numbers run on through the `sources`: the data, then any second set that has labels.
    """
    review = review_labels(learner, rows, scored)
    columns = _identifiers_among(sources, review.numbers)
    labels = review.labels
    classes = [] if scored.classes is None else class_names(scored.classes)
    if classes and labels.dtype.kind == "f":
        labels = labels.astype(np.int64)
    names = _target_names(learner, sources[0].options.get("target"))
    names = [LABEL] if names[0] in columns and len(names) == 1 else names
    columns |= dict(zip(names, labels.reshape(len(labels), -1).T, strict=True))
    found = table_columns({"prediction": review.predictions}, classes) | {DOUBT: review.doubts}
    choices = {names[0]: classes} if classes else None
    write_table(output, [columns | _apart_from(names, found)], choices)


def check_identifiable(sources: Sequence[Dataset]) -> None:
    """Refuse labelled sets whose rows one table could not tell apart."""
    data, *others = sources
    for other in others:
        if not (data.ids and other.ids) and not (data.gridded and other.gridded):
            raise UserError(
                f"Both {data.name} and {other.name} have labels, so a row's number would not say "
                f"which it is in. Name a column of ids with {option('id')}."
            )


def _identifiers(data: Dataset, rows: Array) -> Columns:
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


def _identifiers_among(sources: Sequence[Dataset], numbers: Array) -> Columns:
    """`_identifiers` for row numbers that run on from the data into a second set."""
    data, *others = sources
    if not others:
        return _identifiers(data, numbers)
    is_other = numbers >= len(data)
    first = _identifiers(data, numbers[~is_other])
    second = _identifiers(others[0], numbers[is_other] - len(data))
    order = np.argsort(np.argsort(is_other, kind="stable"))
    columns = {}
    for name in filter(second.__contains__, first):
        parts = [first[name], second[name]]
        if "O" in (part.dtype.kind for part in parts):  # One set's ids may all be whole numbers.
            parts = [part.astype(str) for part in parts]
        columns[name] = np.concatenate(parts)[order]
    return columns


def _value_name(learner: Learner, goal: Goal) -> str:
    """The name of the column of the values that `goal` ranks by."""
    if goal.code is not None:
        return f"probability_{classes_of(learner.predictor_)[goal.code]}"
    assert isinstance(learner.predictor_, Regression)
    return "prediction" if learner.predictor_.flat else "prediction_0"


def _ranking_column(learner: Learner, goal: Goal, rows: Sample) -> Columns:
    return {_value_name(learner, goal): goal.keys(rows.keys)}


def _apart_from(targets: Collection[str], columns: Columns) -> Columns:
    """`columns`, renamed where a target has their name, so that none is read back as labels."""
    return {f"{name}_" if name in targets else name: values for name, values in columns.items()}


def _to_fill_in(columns: Columns, targets: list[str]) -> Columns:
    """`columns`, with an empty column for each target for the user to fill in."""
    n_rows = len(next(iter(columns.values())))
    return columns | {
        LABEL if name in columns else name: np.ma.masked_all(n_rows) for name in targets
    }


def _target_names(learner: Learner, names: list[str] | None = None) -> list[str]:
    """These `names`, or those that the targets had in the training files, or else default ones."""
    predictor = learner.predictor_
    n_targets = predictor.expansion.n_outputs if isinstance(predictor, Regression) else 1
    names = names or getattr(learner, "reading_", {}).get("target", [])
    if names and len(names) == n_targets:
        return names
    return [LABEL] if n_targets == 1 else [f"{LABEL}_{number}" for number in range(n_targets)]
