"""`dxnv.suggest`: the rows to label next, with a model or without, and the table to fill in."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dxnv._messages import UserError
from dxnv.data.dataset import Dataset
from dxnv.data.inputs import Input
from dxnv.data.unanswered import skipped_as_labelled
from dxnv.estimators.first_batch import FirstBatch
from dxnv.estimators.fitted import features_of, learner_of
from dxnv.estimators.suggestions import suggested
from dxnv.formats.label_files import LABEL
from dxnv.formats.read_options import ReadOptions
from dxnv.formats.tables.table_export import write_table
from dxnv.inference.shortlist import LEARN, Goal
from dxnv.jobs.arguments import as_rows, as_source, claimed, loaded, opened
from dxnv.jobs.predictions import classes_of
from dxnv.jobs.row_tables import (
    Columns,
    apart_from,
    check_kept,
    claim_table,
    identifiers,
    kept_among,
    ranking_column,
    target_names,
)
from dxnv.numerics.matrices import Array, Matrix
from dxnv.storage.locations import is_path
from dxnv.storage.stores import is_store, kind_of

RANDOM = "random"
"""The goal of a random sample, which needs no model."""


@dataclass(frozen=True)
class Suggestions:
    """Suggested `rows`, by their positions and as a `table`, which is written at any `path`.

    `X` has their features, as a learner takes them.
    """

    rows: Array
    X: Matrix
    table: Columns
    path: str | None


def suggest(
    X: Any,
    n: int = 50,
    *,
    model: Any = None,
    goal: str = LEARN,
    label: Any = None,
    output: Any = None,
    keep: str | list[str] | None = None,
    overwrite: bool = False,
    random_state: Any = None,
) -> Array:
    """Choose the rows to label next, as `dxnv suggest` does. It reads the data once.

    Without a model they are spread over all the data, small clusters included. Rows that have a
    label or no data are skipped, and so are those that a label file left unanswered.

    Parameters
    ----------
    X : a `Dataset`, a path, rows of any kind that `fit` takes, or graphs
    n : int, default=50
        At most 2,000 for the goal "learn". Fewer are returned if `X` has too few distinct rows.
    model : a fitted model or the path of a saved one, optional
    goal, label
        As for a model's `suggest`. Without a model, "random" draws a sample for `estimate`.
    output : path or URL, optional
        A .csv, .xlsx or .parquet for the table to fill in, with the rows' ids or coordinates.
    keep : str or list of str, optional
        Columns of the data to copy to that table.
    overwrite : bool, default=False
    random_state : int, generator or None, default=None
        Only without a model. With an integer, the rows do not depend on chunks or workers. None
        gives the command's rows for a `Dataset`, a path or any `output`, and otherwise new ones.

    Returns
    -------
    rows : ndarray of int
        Positions in `X`, the most useful first. Only the goal "random" gives a random sample.

    Examples
    --------
    >>> import numpy as np
    >>> import dxnv
    >>> X = np.random.default_rng(0).normal(size=(3000, 2))
    >>> X[:15] += 30
    >>> bool(dxnv.suggest(X, 10, random_state=0).min() < 15)
    True
    """
    check_kept(keep, output)
    options = {"goal": goal, "label": label, "keep": keep, "random_state": random_state}
    return suggestions(X, n, model=model, output=output, overwrite=overwrite, **options).rows


def check_goal_without_model(goal: str, label: Any, *, has_model: bool) -> None:
    """Refuse a goal or a class that needs a model and has none, or the reverse."""
    if goal == RANDOM and (has_model or label is not None):
        raise UserError("Random rows take no model and no class. Leave those out.")
    if not has_model and (goal not in (LEARN, RANDOM) or label is not None):
        raise UserError(
            "Without a model, the goal is 'learn' or 'random', and there is no class to seek. "
            "Label a first batch, and fit a model to that."
        )


def suggestions(
    X: Any,
    n: int,
    *,
    model: Any = None,
    goal: str = LEARN,
    label: Any = None,
    output: Any = None,
    keep: str | list[str] | None = None,
    overwrite: bool = False,
    random_state: Any = None,
) -> Suggestions:
    """`suggest`, with the table. For the goals "max" and "min", that has each row's value too."""
    check_goal_without_model(goal, label, has_model=model is not None)
    if model is not None and random_state is not None:
        raise UserError("A model suggests by its own seed. Leave out random_state.")
    is_source = output or is_path(X) or isinstance(X, Input | Dataset)
    data = as_source(X) if is_source else as_rows(X, None, model)
    destination = output and claimed(claim_table, output, model, data, overwrite)
    model = loaded(model)
    if isinstance(data, Input) and model is None:
        if is_store(data.location) and kind_of(data.location) == "model":
            raise UserError(
                f"{data.location} is a model. Name the DATA to suggest rows of after it."
            )
        data = replace(data, options=data.options.allowing_absent("target"))  # It is to fill in.
    if random_state is None and (isinstance(data, Input) or data.origin):
        random_state = 0
    learner = None if model is None else learner_of(model)
    sought = learner and Goal.of(learner.predictor_, goal, label)
    with opened(data, model, keep=ReadOptions.of({"keep": keep}).keep) as dataset:
        candidates, values = skipped_as_labelled(dataset.alone), {}
        if learner is None:
            chosen = FirstBatch(random_state).rows_of(candidates, n, is_random=goal == RANDOM)
            names = dataset.options.get("target") or [LABEL]
            classes = getattr(dataset.labels, "classes", None)
        else:
            chosen = suggested(learner.fitted_, features_of(model, candidates), n, sought)
            names, classes = target_names(learner), classes_of(learner.predictor_)
            if sought:
                values = ranking_column(learner.predictor_, sought, chosen.keys)
        rows = np.asarray(chosen.numbers)
        table = _to_fill_in(dataset, rows, apart_from(names, values), names)
    if destination:
        write_table(destination, table, {list(table)[-1]: classes} if classes else None)
    return Suggestions(rows, chosen.X, table, destination.location if destination else None)


def _to_fill_in(data: Dataset, rows: Array, values: Columns, targets: list[str]) -> Columns:
    """The table of these `rows` and their `values`, with an empty column for each target."""
    columns = identifiers(data, rows)
    columns |= kept_among([data], rows, [*columns, *values, *targets]) | values
    return columns | {
        LABEL if name in columns else name: np.ma.masked_all(len(rows)) for name in targets
    }
