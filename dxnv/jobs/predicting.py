"""`dxnv.predict`: every row's prediction, or the best rows, as a table, a store or a map."""

from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

from numpy.typing import DTypeLike

from dxnv._display import Shown
from dxnv._messages import UserError
from dxnv.data.inputs import Input
from dxnv.data.references import reference_of, steps_of
from dxnv.formats.description import Description
from dxnv.formats.read_options import ReadOptions
from dxnv.formats.tables.table_export import write_table
from dxnv.inference.block_prediction import BlockPredictor, NoveltyWatch, RequestedOutputs
from dxnv.inference.predictors import Classification, Predictor, router_of
from dxnv.inference.shortlist import Goal
from dxnv.jobs.arguments import as_source, claimed, loaded, opened
from dxnv.jobs.maps import check_mappable, class_numbers, is_map
from dxnv.jobs.predictions import claim_predictions, classes_of, write_predictions
from dxnv.jobs.row_tables import claim_table
from dxnv.jobs.stored_learners import StoredLearner
from dxnv.jobs.streamed_predictions import write_streamed
from dxnv.storage.limits import check_count
from dxnv.storage.locations import is_path
from dxnv.storage.staging import Destination

if TYPE_CHECKING:
    from dxnv.estimators.fitted import Fitted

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
    # A saved learner is applied without its estimator where it can be, which saves an import.
    path, stored = model, StoredLearner.at(model) if is_path(model) and not best else None
    model = stored or loaded(model)
    fitted = stored or _fitted_of(model)
    requested = RequestedOutputs(probability=probability, std=std, level=interval, novelty=novelty)
    requested.check(is_classifier=isinstance(fitted.predictor, Classification))
    sought = Goal.of(fitted.predictor, best.goal, best.label) if best else None
    kept = ReadOptions.of({"keep": keep}).keep if keep else []
    outputs_for = partial(_outputs, fitted, requested)

    if isinstance(data, Input):
        options = replace(data.options.without_labels(), keep=kept or data.options.keep)
        data = replace(data, options=options, reference=reference_of(model))
        if data.files and not best and _may_stream(model, fitted.predictor, data, output):
            data.check_options()
            with data.connect(0):  # Parsing, which is most of the work, stays in this process.
                n_rows = write_streamed(outputs_for, data.files, output, data.location)
            return Written(output.location, n_rows)
        if stored and data.files and data.files.first.has_block:
            model, stored = loaded(path), None  # Only the estimator knows if it takes sparse rows.

    def check(described: Description) -> None:
        if is_map(output):
            check_mappable(described, output.location)

    with (
        opened(data, model, beside=output, check=check, keep=kept) as dataset,
        ExitStack() as stack,
    ):
        features = dataset.alone
        if not (stored and stored.takes(features)):
            from dxnv.estimators.fitted import features_of
            from dxnv.jobs.fitting import with_store

            features = stack.enter_context(with_store(features, output))
            features = features_of(loaded(path) if stored else model, features)
        rows = features.rows()
        outputs = outputs_for(rows.tile_type, len(rows))
        if best and sought:
            from dxnv.jobs.top_rows import best_rows

            columns = best_rows(replace(outputs, watch=None), features, best.count, sought)
            write_table(output, columns)
            return Written(output.location, len(next(iter(columns.values()))))
        write_predictions(outputs, features, rows, output)
    numbers = class_numbers(classes_of(fitted.predictor)) if is_map(output) else {}
    are_renumbered = any(name != str(number) for name, number in numbers.items())
    return Written(output.location, len(rows), numbers if are_renumbered else None)


def _fitted_of(model: Any) -> "Fitted":
    from dxnv.estimators.fitted import learner_of

    fitted: Fitted = learner_of(model).fitted_
    return fitted


def _outputs(
    fitted: "Fitted | StoredLearner", requested: RequestedOutputs, dtype: DTypeLike, n_rows: int
) -> BlockPredictor:
    """The `requested` outputs, with a watch on the novelty of a few of `n_rows` or more rows."""
    novelty = fitted.novelty
    if requested.novelty and not isinstance(fitted, StoredLearner):
        fitted.checked_novelty()
    return BlockPredictor(
        fitted.predictor,
        requested.names,
        dtype,
        level=requested.level,
        novelty=novelty if requested.novelty else None,
        watch=NoveltyWatch(novelty, _WATCHED_ROWS / max(n_rows, 1)) if novelty else None,
    )


def _may_stream(model: Any, predictor: Predictor, data: Input, output: Destination) -> bool:
    """Whether each batch of a table that is read in order can be predicted and written by itself.

    A workbook's size must be known first, and a model in parts needs its rows regrouped.
    """
    is_learner = len(steps_of(model)) == 1 and data.reference and data.reference.encoding
    is_appended = not (is_map(output) or output.location.lower().endswith(".xlsx"))
    return bool(is_learner and not router_of(predictor) and is_appended and data.is_read_in_order)
