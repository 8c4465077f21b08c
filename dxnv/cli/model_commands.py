"""The commands that fit and use models."""

from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from dxnv._messages import UserError
from dxnv.cli.display import show, show_table, with_intervals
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
    reading: "ReadOptions",
    computing: Computing,
    overwrite: Overwrite = False,
    as_json: AsJson = False,
) -> None:
    """Fit a model to data, and save it."""
    from sklearn.base import is_classifier

    from dxnv.data.opening import Inputs
    from dxnv.estimators.registry import build
    from dxnv.jobs import fitting as jobs
    from dxnv.jobs.summaries import model_summary
    from dxnv.storage.staging import PARTIAL, Destination

    parameters = parse_settings(settings or [])
    features = {name: parameters.pop(name) for name in jobs.GRAPH_SETTINGS if name in parameters}
    learner = build(method, parameters)
    inputs = [path for path in [data, unlabeled, *reading.labels] if path]
    output = Destination.claim(model, "model", overwrite=overwrite, inputs=inputs)
    given = Inputs(data, reading, unlabelled=unlabeled)
    given.data.with_labels()
    with (
        computing.connect(given.n_bytes),
        given.opened(output.location + PARTIAL, classes=is_classifier(learner)) as (source, others),
    ):
        fitted = jobs.fit(learner, source, others, output=output, features=features)
    facts = {"path": output.location, **model_summary(fitted)}
    if given.data.files and source.decisions:
        facts["decisions"] = source.decisions
    show(facts, as_json=as_json)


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
    from dxnv.data.opening import Inputs
    from dxnv.inference.block_prediction import RequestedOutputs
    from dxnv.jobs import fitting as jobs
    from dxnv.jobs.maps import check_mappable, class_numbers, is_map
    from dxnv.jobs.models import load, reference_of
    from dxnv.jobs.predictions import claim_predictions
    from dxnv.jobs.row_tables import Top, check_model_goal, claim_table
    from dxnv.numerics.targets import class_names
    from dxnv.storage.staging import PARTIAL

    best = Top.of(top, goal, label)
    claim = claim_table if best else claim_predictions
    output = claim(out, overwrite=overwrite, inputs=[model, data])
    fitted = load(model)
    if best:
        check_model_goal(fitted, best.goal, best.label)
    given = Inputs(data, replace(reading.without_labels(), keep=keep or []), reference_of(fitted))
    if is_map(output):
        check_mappable(given.data.description, output.location)
    requested = RequestedOutputs(probability=probability, std=std, level=interval, novelty=novelty)
    scratch = output.location + PARTIAL
    with computing.connect(given.n_bytes), given.opened(scratch) as (source, _):
        n_rows = jobs.predict(fitted, source, output, requested, best)
    facts: dict[str, Any] = {"path": output.location, "rows": n_rows}
    if is_map(output) and hasattr(fitted, "classes_"):
        numbers = class_numbers(class_names(fitted.classes_))
        if any(name != str(number) for name, number in numbers.items()):
            facts["classes"] = numbers
    show(facts, as_json=as_json)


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
            help="Cross-validate with each group in one fold: a column, `scaffold` or `polygon`.",
        ),
    ] = None,
    blocks: Annotated[
        float | None,
        Option(
            metavar="SIZE",
            help="Cross-validate with each square of a map, of this side, in one fold.",
        ),
    ] = None,
    out: Annotated[
        str | None,
        Option(
            "--output",
            "-o",
            metavar="FILE",
            help="Write the labels, the most doubtful first, to a .csv, .xlsx or .parquet.",
        ),
    ] = None,
    unlabeled: Unlabeled = None,
    reading: "ReadOptions",
    computing: Computing,
    overwrite: Overwrite = False,
    as_json: AsJson = False,
) -> None:
    """Score a model on labelled rows, and find doubtful labels."""
    from sklearn.base import is_classifier

    from dxnv.data.opening import Inputs
    from dxnv.jobs import fitting as jobs
    from dxnv.jobs.label_layout import check_blocks
    from dxnv.jobs.models import load, reference_of
    from dxnv.jobs.row_tables import claim_table

    if unlabeled and not (folds or groups or blocks or out):
        raise UserError("--unlabeled is for cross-validation. Add --folds, or leave it out.")
    inputs = [path for path in [model, data, unlabeled, *reading.labels] if path]
    output = claim_table(out, overwrite=overwrite, inputs=inputs) if out else None
    fitted = load(model)
    given = Inputs(data, replace(reading, groups=groups), reference_of(fitted), unlabeled)
    given.data.with_labels()
    check_blocks(blocks, groups, given.data.description)
    with (
        computing.connect(given.n_bytes),
        given.opened(computing.scratch(model), classes=is_classifier(fitted)) as (source, others),
    ):
        evaluation = jobs.evaluate(
            fitted, source, others, folds=folds, groups=groups, blocks=blocks, output=output
        )
    show(evaluation.record() | ({"path": output.location} if output else {}), as_json=as_json)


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
    reading: "ReadOptions",
    computing: Computing,
    overwrite: Overwrite = False,
    as_json: AsJson = False,
) -> None:
    """List the rows to label next, as a CSV to fill in and give back with --labels.

    For the first batch, there is no model yet: dxnv suggest DATA
    """
    from dxnv.data.opening import Inputs
    from dxnv.formats.tables.table_export import as_csv, as_records
    from dxnv.jobs import row_tables
    from dxnv.jobs.models import load, reference_of
    from dxnv.storage.locations import absolute
    from dxnv.storage.stores import is_store, kind_of

    inputs = [path for path in [model, data, *reading.labels] if path]
    output = row_tables.claim_table(out, overwrite=overwrite, inputs=inputs) if out else None
    if data is None:  # The one argument is the data.
        row_tables.check_model_goal(None, goal, label)
        if is_store(absolute(model)) and kind_of(absolute(model)) == "model":
            raise UserError(f"{model} is a model. Name the DATA to suggest rows of after it.")
        fitted = None
        given = Inputs(model, reading.allowing_absent("target"))
    else:
        fitted = load(model)
        row_tables.check_model_goal(fitted, goal, label)
        given = Inputs(data, reading, reference_of(fitted))
    with computing.connect(given.n_bytes), given.opened(computing.scratch(model)) as (source, _):
        if fitted is None:
            columns = row_tables.first_suggestions(source, count, goal)
        else:
            columns = row_tables.suggestions(fitted, source, count, goal, label)
    if output:
        row_tables.write_suggestions(output, columns, fitted, source)
        first_column = next(iter(columns.values()))
        show({"path": output.location, "rows": len(first_column)}, as_json=as_json)
    elif as_json:
        show({"suggestions": as_records(columns)}, as_json=True)
    else:
        show_table(as_csv(columns).decode())


@_reads_and_computes
def estimate(
    model: Model,
    data: Data,
    *,
    level: Annotated[float, Option(help="The interval's confidence level.")] = 0.95,
    unlabeled: Unlabeled = None,
    reading: "ReadOptions",
    computing: Computing,
    as_json: AsJson = False,
) -> None:
    """Estimate the mean over all rows, or each class's share, from randomly chosen labels."""
    from sklearn.base import is_classifier

    from dxnv.data.opening import Inputs
    from dxnv.inference.block_prediction import check_level
    from dxnv.jobs import fitting as jobs
    from dxnv.jobs.models import load, reference_of

    check_level(level)
    fitted = load(model)
    given = Inputs(data, reading, reference_of(fitted), unlabeled)
    given.data.with_labels()
    with (
        computing.connect(given.n_bytes),
        given.opened(computing.scratch(model), classes=is_classifier(fitted)) as (source, others),
    ):
        facts = jobs.estimate(fitted, source, others, level)._record()
    if not as_json:
        facts |= {"estimate": with_intervals(facts), "total": with_intervals(facts["total"])}
        del facts["lower"], facts["upper"]
    show(facts, as_json=as_json)
