"""The commands that fit and use models."""

from dataclasses import replace
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from dxnv._messages import UserError
from dxnv.cli.computing import Computing
from dxnv.cli.display import show, show_table
from dxnv.cli.options import (
    AsJson,
    Data,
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


@_reads_and_computes
def fit(
    method: Annotated[
        str, Argument(metavar="METHOD", help="{auto,xnv,nystrom,falk}-{regressor,classifier}.")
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

    from dxnv.estimators.registry import build
    from dxnv.io import jobs
    from dxnv.io.inputs import Inputs
    from dxnv.io.summaries import model_summary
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
    out: Annotated[str, Argument(metavar="OUT", help="A .zarr, .parquet or .csv to write.")],
    *,
    probability: Annotated[
        bool, Option("--probability", help="Also write each class's probability.")
    ] = False,
    std: Annotated[
        bool, Option("--std", help="Also write each error's standard deviation.")
    ] = False,
    interval: Annotated[
        float | None, Option(metavar="LEVEL", help="Also write bounds at this level, such as 0.9.")
    ] = None,
    reading: "ReadOptions",
    computing: Computing,
    overwrite: Overwrite = False,
    as_json: AsJson = False,
) -> None:
    """Write a prediction for every row."""
    from dxnv.io import jobs
    from dxnv.io.inputs import Inputs
    from dxnv.io.models import load, reference_of
    from dxnv.io.predictions import claim_predictions
    from dxnv.numerics.predictors import RequestedOutputs
    from dxnv.storage.staging import PARTIAL

    output = claim_predictions(out, overwrite=overwrite, inputs=[model, data])
    fitted = load(model)
    given = Inputs(data, reading.without_labels(), reference_of(fitted))
    requested = RequestedOutputs(probability=probability, std=std, level=interval)
    scratch = output.location + PARTIAL
    with computing.connect(given.n_bytes), given.opened(scratch) as (source, _):
        n_rows = jobs.predict(fitted, source, output, requested)
    show({"path": output.location, "rows": n_rows}, as_json=as_json)


@_reads_and_computes
def evaluate(
    model: Model,
    data: Data,
    *,
    folds: Annotated[
        int | None, Option(min=2, help="Cross-validate the model's settings on DATA instead.")
    ] = None,
    groups: Annotated[
        str | None,
        Option(metavar="NAME", help="Cross-validate, keeping this column's groups whole."),
    ] = None,
    unlabeled: Unlabeled = None,
    reading: "ReadOptions",
    computing: Computing,
    as_json: AsJson = False,
) -> None:
    """Score a model on labelled rows."""
    from sklearn.base import is_classifier

    from dxnv.io import jobs
    from dxnv.io.inputs import Inputs
    from dxnv.io.models import load, reference_of

    if unlabeled and not (folds or groups):
        raise UserError("--unlabeled is for cross-validation. Add --folds, or leave it out.")
    fitted = load(model)
    given = Inputs(data, replace(reading, groups=groups), reference_of(fitted), unlabeled)
    given.data.with_labels()
    with (
        computing.connect(given.n_bytes),
        given.opened(computing.scratch(model), classes=is_classifier(fitted)) as (source, others),
    ):
        if folds or groups:
            evaluation = jobs.cross_validate(fitted, source, others, folds=folds, groups=groups)
        else:
            evaluation = jobs.score(fitted, source)
    show(evaluation.record(), as_json=as_json)


@_reads_and_computes
def suggest(
    model: Model,
    data: Data,
    *,
    count: Annotated[int, Option("-n", help="How many rows to suggest.")] = 50,
    out: Annotated[
        str | None,
        Option("--output", "-o", metavar="FILE", help="A .csv to write, instead of printing."),
    ] = None,
    reading: "ReadOptions",
    computing: Computing,
    overwrite: Overwrite = False,
    as_json: AsJson = False,
) -> None:
    """List the rows to label next, as a CSV to fill in and give back with --labels."""
    from dxnv.formats.tables.table_export import as_csv, as_records, write_table
    from dxnv.io.inputs import Inputs
    from dxnv.io.jobs import suggestions
    from dxnv.io.models import load, reference_of
    from dxnv.storage.staging import TABLE, Destination

    if out and not out.lower().endswith(".csv"):
        raise UserError(f"The output {out} must end in .csv.")
    inputs = [model, data, *reading.labels]
    output = Destination.claim(out, TABLE, overwrite=overwrite, inputs=inputs) if out else None
    fitted = load(model)
    given = Inputs(data, reading, reference_of(fitted))
    with computing.connect(given.n_bytes), given.opened(computing.scratch(model)) as (source, _):
        columns = suggestions(fitted, source, count)
    if output:
        write_table(output, [columns])
        first_column = next(iter(columns.values()))
        show({"path": output.location, "rows": len(first_column)}, as_json=as_json)
    elif as_json:
        show({"suggestions": as_records(columns)}, as_json=True)
    else:
        show_table(as_csv(columns).decode())
