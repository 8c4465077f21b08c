"""The commands that fit and use models."""

from dataclasses import replace
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

import dxnv
from dxnv.cli.display import show, show_table
from dxnv.cli.options import (
    DATA_HELP,
    AsJson,
    Computing,
    Data,
    Keep,
    Model,
    Overwrite,
    Unlabeled,
    parse_settings,
    reading_options,
    with_options,
)

if TYPE_CHECKING:
    from dxnv.formats.read_options import ReadOptions

_reads_and_computes = with_options(reading=reading_options, computing=Computing)

_Class = Annotated[
    str | None, Option("--class", metavar="NAME", help="Rank by the probability of this class.")
]
_Time = Annotated[
    str | None,
    Option(
        metavar="COLUMN", help="The column that dates the rows, or `none`.", show_default="a date"
    ),
]


@_reads_and_computes
def fit(
    method: Annotated[
        str,
        Argument(
            metavar="METHOD",
            help="{auto,xnv,nystrom,falk}-{regressor,classifier}. Start with auto.",
        ),
    ],
    data: Data,
    model: Annotated[str, Argument(metavar="MODEL", help="Where to save the model.")],
    *,
    unlabeled: Unlabeled = None,
    settings: Annotated[
        list[str] | None,
        Option("--set", metavar="NAME=VALUE", help="A parameter of the estimator; repeatable."),
    ] = None,
    groups: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="Related labels: a column, `scaffold`, `polygon` or `none`.",
            show_default="found",
        ),
    ] = None,
    time: _Time = None,
    reading: "ReadOptions",
    computing: Computing,
    overwrite: Overwrite = False,
    as_json: AsJson = False,
) -> None:
    """Fit a model to data, and save it."""
    from dxnv.estimators.registry import build
    from dxnv.jobs import fitting
    from dxnv.jobs.model_summaries import model_summary

    parameters = parse_settings(settings or [])
    features = {name: parameters.pop(name) for name in fitting.GRAPH_SETTINGS if name in parameters}
    reading = replace(reading, groups=groups, time=time)
    learner, given = build(method, parameters), computing.input(data, reading, unlabelled=unlabeled)
    saved = fitting.fit(learner, given, model, features=features, overwrite=overwrite)
    decisions = {"decisions": saved.decisions} if saved.decisions else {}
    show({"path": saved.path, **model_summary(saved.model), **decisions}, as_json=as_json)


@_reads_and_computes
def predict(
    model: Model,
    data: Data,
    out: Annotated[str, Argument(metavar="OUT", help="A .zarr, .parquet, .csv, .xlsx or .tif.")],
    *,
    probability: Annotated[
        bool, Option("--probability", help="Also write each class's probability.")
    ] = False,
    std: Annotated[
        bool, Option("--std", help="Also write each prediction's standard deviation.")
    ] = False,
    interval: Annotated[
        float | None,
        Option(metavar="LEVEL", help="Also write an interval at this level, such as 0.9."),
    ] = None,
    novelty: Annotated[
        bool,
        Option(
            "--novelty", help="Also write novelty: above 1, a row is unlike every labelled one."
        ),
    ] = False,
    keep: Keep = None,
    top: Annotated[
        int | None, Option(metavar="N", help="Write only the best N rows, in order, as a table.")
    ] = None,
    goal: Annotated[
        str | None,
        Option(
            metavar="max|min",
            help="For --top: whether the highest or the lowest are best.",
            show_default="max",
        ),
    ] = None,
    label: _Class = None,
    reading: "ReadOptions",
    computing: Computing,
    overwrite: Overwrite = False,
    as_json: AsJson = False,
) -> None:
    """Write a prediction for every row, or for the best rows."""
    written = dxnv.predict(
        model,
        computing.input(data, reading),
        out,
        probability=probability,
        std=std,
        interval=interval,
        novelty=novelty,
        keep=keep,
        top=top,
        goal=goal,
        label=label,
        overwrite=overwrite,
    )
    show(written.facts(), as_json=as_json)


@_reads_and_computes
def evaluate(
    model: Model,
    data: Data,
    *,
    folds: Annotated[
        int | None,
        Option(min=2, help="Cross-validate: refit the model's settings to this many folds."),
    ] = None,
    groups: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="Cross-validate by whole groups: a column, `scaffold` or `polygon`. Or `none`.",
            show_default="found",
        ),
    ] = None,
    blocks: Annotated[
        float | None,
        Option(
            metavar="SIZE",
            help="Cross-validate with each square of a map, of this side, in one fold.",
        ),
    ] = None,
    time: _Time = None,
    out: Annotated[
        str | None,
        Option(
            "--output",
            "-o",
            metavar="FILE",
            help="Write the labels, the most doubtful first, to a .csv, .xlsx or .parquet.",
        ),
    ] = None,
    keep: Keep = None,
    unlabeled: Unlabeled = None,
    reading: "ReadOptions",
    computing: Computing,
    overwrite: Overwrite = False,
    as_json: AsJson = False,
) -> None:
    """Score a model on new rows or by cross-validation, and find doubtful labels."""
    given = computing.input(data, reading, unlabelled=unlabeled, beside=model)
    evaluation = dxnv.evaluate(
        model,
        given,
        folds=folds,
        groups=groups,
        blocks=blocks,
        time=time,
        output=out,
        keep=keep,
        overwrite=overwrite,
    )
    show(evaluation.facts(), as_json=as_json)


@_reads_and_computes
def suggest(
    model: Annotated[
        str, Argument(metavar="MODEL", help="A saved model. Leave it out for the first batch.")
    ],
    data: Annotated[str | None, Argument(metavar="DATA", help=DATA_HELP)] = None,
    *,
    count: Annotated[int, Option("-n", help="How many rows to suggest.")] = 50,
    goal: Annotated[
        str,
        Option(
            metavar="learn|max|min|random",
            help="Rows that teach most, the highest or lowest predictions, or a random sample.",
        ),
    ] = "learn",
    label: _Class = None,
    out: Annotated[
        str | None,
        Option(
            "--output",
            "-o",
            metavar="FILE",
            help="Write the table to a .csv, .xlsx or .parquet, instead of printing it.",
        ),
    ] = None,
    keep: Keep = None,
    reading: "ReadOptions",
    computing: Computing,
    overwrite: Overwrite = False,
    as_json: AsJson = False,
) -> None:
    """List the rows to label next, as a CSV to fill in and give back with --labels.

    For the first batch, there is no model yet: dxnv suggest DATA
    """
    from dxnv.formats.tables.table_export import as_csv, as_records
    from dxnv.jobs.suggesting import suggestions

    found = suggestions(
        computing.input(data or model, reading, beside=model),
        count,
        model=model if data else None,
        goal=goal,
        label=label,
        output=out,
        keep=keep,
        overwrite=overwrite,
    )
    if found.path:
        show({"path": found.path, "rows": len(found.rows)}, as_json=as_json)
    elif as_json:
        show({"suggestions": as_records(found.table)}, as_json=True)
    else:
        show_table(as_csv(found.table).decode())


@_reads_and_computes
def estimate(
    model: Model,
    data: Data,
    *,
    level: Annotated[float, Option(help="The interval's confidence level.")] = 0.95,
    groups: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="The units that were drawn at random: a column, `polygon` or `none`.",
            show_default="found",
        ),
    ] = None,
    unlabeled: Unlabeled = None,
    reading: "ReadOptions",
    computing: Computing,
    as_json: AsJson = False,
) -> None:
    """Estimate the mean over all rows, or each class's share, from randomly chosen labels."""
    given = computing.input(data, reading, unlabelled=unlabeled, beside=model)
    result = dxnv.estimate(model, given, level=level, groups=groups)
    show(result.record() if as_json else result.facts(), as_json=as_json)
