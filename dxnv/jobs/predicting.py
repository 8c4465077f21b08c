"""`dxnv.predict`: every row's prediction, or the best rows, as a table, a store or a map."""

from dataclasses import dataclass, replace
from typing import Any

from numpy.typing import DTypeLike
from sklearn.base import is_classifier

from dxnv._display import Shown
from dxnv._messages import UserError
from dxnv.data.dataset import Dataset
from dxnv.data.inputs import Input
from dxnv.data.references import reference_of
from dxnv.engine.memory import MemoryEstimate
from dxnv.estimators.fitted import Fitted, features_of, is_learner, learner_of
from dxnv.estimators.suggestions import check_count, shortlist
from dxnv.formats.description import Description
from dxnv.formats.label_files import ROW
from dxnv.formats.read_options import ReadOptions
from dxnv.formats.tables.table_export import write_table
from dxnv.inference.block_prediction import BlockPredictor, NoveltyWatch, RequestedOutputs
from dxnv.inference.predictors import router_of
from dxnv.inference.shortlist import Goal, ShortlistPass
from dxnv.jobs.arguments import as_source, claimed, loaded, opened
from dxnv.jobs.fitting import with_store
from dxnv.jobs.maps import check_mappable, class_numbers, is_map
from dxnv.jobs.predictions import (
    claim_predictions,
    classes_of,
    kept_columns,
    table_columns,
    write_predictions,
)
from dxnv.jobs.row_tables import Columns, claim_table, identifiers, ranking_column, ranking_name
from dxnv.jobs.streamed_predictions import write_streamed
from dxnv.storage.staging import Destination

_WATCHED_ROWS = 200
"""The rows whose novelty is always tested. They tell a majority from the usual few."""


@dataclass(frozen=True, repr=False)
class Written(Shown):
    """Predictions for `n_rows` at `path`. On a map, `classes` has any renumbered classes."""

    path: str
    n_rows: int
    classes: dict[str, int] | None = None

    def facts(self) -> dict[str, Any]:
        classes = {"classes": self.classes} if self.classes else {}
        return {"path": self.path, "rows": self.n_rows, **classes}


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


def predict(
    model: Any,
    data: Any,
    out: Any,
    *,
    probability: bool = False,
    std: bool = False,
    interval: float | None = None,
    novelty: bool = False,
    keep: str | list[str] | None = None,
    top: int | None = None,
    goal: str | None = None,
    label: Any = None,
    overwrite: bool = False,
) -> Written:
    """Write a prediction for every row, or for the best rows, as `dxnv predict` does.

    It reads the data once. A row without data keeps its place, and gets no prediction. A
    warning says if most rows are novel.

    Parameters
    ----------
    model : a fitted model, or the path of a saved one
    data : a `Dataset`, or anything that `read` takes
    out : path or URL
        Its suffix chooses a store (.zarr), a table (.parquet, .csv, .xlsx) or a map (.tif).
    probability, std, novelty : bool, default=False
        Also write each class's probability, the error's standard deviation, or the novelty.
    interval : float, optional
        Also write a prediction interval at this level, such as 0.9.
    keep : str or list of str, optional
        Columns of the data to copy to the output.
    top : int, optional
        Write only this many rows, the best first, as a table.
    goal, label
        For `top`: "max" or "min", and for a classifier the class whose probability ranks the rows.
    overwrite : bool, default=False

    Returns
    -------
    result
        With the attributes `path` and `n_rows`.
    """
    best, data = Top.of(top, goal, label), as_source(data)
    output = claimed(claim_table if best else claim_predictions, out, model, data, overwrite)
    model = loaded(model)
    fitted = learner_of(model).fitted_
    requested = RequestedOutputs(probability=probability, std=std, level=interval, novelty=novelty)
    requested.check(is_classifier=is_classifier(model))
    sought = Goal.of(fitted.predictor, best.goal, best.label) if best else None
    if isinstance(data, Input):
        data = replace(data, options=data.options.without_labels())

    def check(described: Description) -> None:
        if is_map(output):
            check_mappable(described, output.location)

    def outputs_for(dtype: DTypeLike, n_rows: int) -> BlockPredictor:
        watch = fitted.novelty and NoveltyWatch(fitted.novelty, _WATCHED_ROWS / max(n_rows, 1))
        return replace(fitted.outputs(requested.names, dtype, requested.level), watch=watch)

    kept = ReadOptions.of({"keep": keep}).keep if keep else []
    if isinstance(data, Input) and not best:
        options = replace(data.options, keep=kept or data.options.keep)
        given = replace(data, options=options, reference=reference_of(model))
        if given.files and _may_stream(model, given, output):
            given.check_options()
            with given.connect(0):  # Parsing, which is most of the work, stays in this process.
                n_rows = write_streamed(outputs_for, given.files, output, given.location)
            return Written(output.location, n_rows)
    with (
        opened(data, model, beside=output, check=check, keep=kept) as dataset,
        with_store(dataset.alone, output) as dataset,
    ):
        features = features_of(model, dataset)
        if best and sought:
            columns = _best_rows(fitted, features, best.count, sought, requested)
            write_table(output, columns)
            return Written(output.location, len(next(iter(columns.values()))))
        rows = features.rows()
        write_predictions(outputs_for(rows.tile_type, len(rows)), features, rows, output)
    numbers = class_numbers(classes_of(fitted.predictor)) if is_map(output) else {}
    are_renumbered = any(name != str(number) for name, number in numbers.items())
    return Written(output.location, len(rows), numbers if are_renumbered else None)


def _may_stream(model: Any, data: Input, output: Destination) -> bool:
    """Whether each batch of a table that is read in order can be predicted and written by itself.

    A workbook's size must be known first, and a model in parts needs its rows regrouped.
    """
    is_whole = is_learner(model) and hasattr(model, "encoding_") and not router_of(model.predictor_)
    is_appended = not (is_map(output) or output.location.lower().endswith(".xlsx"))
    return is_whole and is_appended and data.is_read_in_order


def _best_rows(
    fitted: Fitted, data: Dataset, count: int, goal: Goal, requested: RequestedOutputs
) -> Columns:
    """The best rows in order, labelled or not. Only they get the `requested` outputs."""
    rows, ranked_by = data.rows(), ranking_name(fitted.predictor, goal)
    outputs = fitted.outputs(requested.names, rows.tile_type, requested.level)
    kept = kept_columns(data, outputs, [ROW, ranked_by])
    steps = ShortlistPass(fitted.predictor, goal, count, rows.tile_type)
    besides = MemoryEstimate(here=2 * min(count, len(rows)) * outputs.row_bytes, hint="lower --top")
    best = shortlist(rows, steps, "Ranking rows", besides, data.name).rows
    columns = identifiers(data, best.numbers)
    columns |= {name: reader.take(best.numbers) for name, reader in kept.items()}
    columns |= table_columns(outputs(best.X), classes_of(fitted.predictor))
    # The values that ranked the rows, which a second prediction might round otherwise.
    return columns | ranking_column(fitted.predictor, goal, best.keys)
