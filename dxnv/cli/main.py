"""The commands. Each imports what it needs when it runs, so that `--help` answers at once."""

import os
import signal
import sys
import warnings
from typing import Annotated, Any

from typer import Argument, Exit, Option, Typer

from dxnv._version import __version__
from dxnv.cli import runs
from dxnv.cli.computing import connector
from dxnv.cli.display import show, tell
from dxnv.cli.options import (
    AsJson,
    Data,
    MemoryLimit,
    Model,
    Overwrite,
    Scheduler,
    Unlabeled,
    Workers,
    parse_settings,
)
from dxnv.storage.failures import attempting

_INTERRUPTED = 130

app = Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"dxnv {__version__}")
        raise Exit


@app.callback()
def _dxnv(
    version: Annotated[
        bool, Option("--version", callback=_print_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Kernel learning for data that is larger than memory and mostly unlabelled."""


@app.command()
def generate(
    kind: Annotated[str, Argument(metavar="KIND", help="regression, checkerboard or spirals.")],
    store: Annotated[str, Argument(metavar="STORE", help="The dataset to write.")],
    rows: Annotated[int, Option(help="Rows to write.")],
    columns: Annotated[int | None, Option(help="16 for regression by default, else 2.")] = None,
    labels: Annotated[int | None, Option(help="Rows with a label; all by default.")] = None,
    noise: Annotated[float, Option(help="The noise's standard deviation.")] = 0.1,
    seed: Annotated[int, Option(help="Another seed gives new rows of the same problem.")] = 0,
    scheduler: Scheduler = None,
    workers: Workers = None,
    memory_limit: MemoryLimit = None,
    overwrite: Overwrite = False,
    as_json: AsJson = False,
) -> None:
    """Write a synthetic dataset of any size."""
    from dxnv.io.synthetic import Synthetic
    from dxnv.storage.outputs import Output

    connect = connector(scheduler, workers, memory_limit)
    data = Synthetic(kind, rows, columns, labels, noise, seed)
    output = Output.claim(store, "dataset", overwrite=overwrite)
    with connect(data.n_bytes):
        data.write(output)
    facts = {"rows": rows, "columns": data.n_columns, "labels": data.n_labels}
    show({"path": output.location, **facts}, as_json=as_json)


@app.command("import")
def import_(
    files: Annotated[
        list[str],
        Argument(metavar="FILE...", help="TUDataset folders or zips, SMILES tables or edge lists."),
    ],
    store: Annotated[str, Argument(metavar="STORE", help="The graph store to write.")],
    target: Annotated[str | None, Option(metavar="COLUMN", help="A table's labels.")] = None,
    smiles: Annotated[
        str | None, Option(metavar="COLUMN", help="A table's SMILES, if not named so.")
    ] = None,
    format: Annotated[
        str | None, Option(help="edges, smiles or tudataset, if the content does not show it.")
    ] = None,
    scheduler: Scheduler = None,
    workers: Workers = None,
    memory_limit: MemoryLimit = None,
    overwrite: Overwrite = False,
    as_json: AsJson = False,
) -> None:
    """Turn files of graphs or molecules into a graph store."""
    from dxnv.io.graph_files import GraphFiles
    from dxnv.io.summaries import store_summary
    from dxnv.storage.locations import absolute
    from dxnv.storage.outputs import Output

    connect = connector(scheduler, workers, memory_limit)
    source = GraphFiles([absolute(file) for file in files], target, smiles, format)
    output = Output.claim(store, "graphs", overwrite=overwrite, inputs=files)
    with connect(source.n_bytes):
        source.write(output)
    show(store_summary(output.location), as_json=as_json)


@app.command()
def fit(
    method: Annotated[
        str, Argument(metavar="METHOD", help="{xnv,nystrom,falk}-{regressor,classifier}.")
    ],
    data: Data,
    model: Annotated[str, Argument(metavar="MODEL", help="Where to save the model.")],
    unlabeled: Unlabeled = None,
    settings: Annotated[
        list[str] | None,
        Option("--set", metavar="NAME=VALUE", help="A parameter of the estimator; repeatable."),
    ] = None,
    scheduler: Scheduler = None,
    workers: Workers = None,
    memory_limit: MemoryLimit = None,
    overwrite: Overwrite = False,
    as_json: AsJson = False,
) -> None:
    """Fit a model to a dataset, and save it."""
    from dxnv.estimators.methods import build
    from dxnv.io import jobs
    from dxnv.io.datasets import Source
    from dxnv.io.summaries import model_summary
    from dxnv.storage.outputs import Output

    connect = connector(scheduler, workers, memory_limit)
    parameters = parse_settings(settings or [])
    features = {name: parameters.pop(name) for name in jobs.GRAPH_SETTINGS if name in parameters}
    learner = build(method, parameters)
    inputs = filter(None, [data, unlabeled])
    output = Output.claim(model, "model", overwrite=overwrite, inputs=inputs)
    source, others = Source.open(data).with_labels(), Source.open(unlabeled) if unlabeled else None
    with connect(source.n_bytes + (others.n_bytes if others else 0)):
        fitted = jobs.fit(learner, source, others, output, features)
    show({"path": output.location, **model_summary(fitted)}, as_json=as_json)


@app.command()
def predict(
    model: Model,
    data: Data,
    out: Annotated[str, Argument(metavar="OUT", help="A .zarr, .parquet or .csv to write.")],
    probability: Annotated[
        bool, Option("--probability", help="Also write each class's probability.")
    ] = False,
    scheduler: Scheduler = None,
    workers: Workers = None,
    memory_limit: MemoryLimit = None,
    overwrite: Overwrite = False,
    as_json: AsJson = False,
) -> None:
    """Write a prediction for every row of a dataset."""
    from dxnv.io import jobs
    from dxnv.io.datasets import Source
    from dxnv.io.models import load
    from dxnv.io.predictions import claim_predictions

    connect = connector(scheduler, workers, memory_limit)
    output = claim_predictions(out, overwrite=overwrite, inputs=[model, data])
    fitted, source = load(model), Source.open(data)
    with connect(source.n_bytes):
        n_rows = jobs.predict(fitted, source, output, probability=probability)
    show({"path": output.location, "rows": n_rows}, as_json=as_json)


@app.command()
def evaluate(
    model: Model,
    data: Data,
    folds: Annotated[
        int | None, Option(min=2, help="Cross-validate the model's settings on DATA instead.")
    ] = None,
    groups: Annotated[
        str | None,
        Option(metavar="NAME", help="Cross-validate, keeping this array's groups whole."),
    ] = None,
    unlabeled: Unlabeled = None,
    scheduler: Scheduler = None,
    workers: Workers = None,
    memory_limit: MemoryLimit = None,
    as_json: AsJson = False,
) -> None:
    """Score a model on a dataset's labelled rows."""
    from dxnv.io import jobs
    from dxnv.io.datasets import Source
    from dxnv.io.models import load

    connect = connector(scheduler, workers, memory_limit)
    if unlabeled and not (folds or groups):
        raise ValueError("--unlabeled is for cross-validation. Add --folds, or leave it out.")
    fitted, source = load(model), Source.open(data).with_labels()
    others = Source.open(unlabeled) if unlabeled else None
    with connect(source.n_bytes + (others.n_bytes if others else 0)):
        if folds or groups:
            evaluation = jobs.validate(fitted, source, others, folds, groups)
        else:
            evaluation = jobs.score(fitted, source)
    show(evaluation.record(), as_json=as_json)


@app.command()
def inspect(
    path: Annotated[str, Argument(metavar="PATH", help="A dataset, model, predictions or run.")],
    as_json: AsJson = False,
) -> None:
    """Describe a dataset, a model, predictions or a run."""
    from dxnv.pipeline.state import Run
    from dxnv.storage.locations import absolute

    if (found := Run(absolute(path)))._started:
        show(found._summary(), as_json=as_json)
    else:
        from dxnv.io.summaries import store_summary

        show(store_summary(path), as_json=as_json)


for _command in runs.run, runs.submit, runs.status, runs.cancel:
    app.command()(_command)


def _warn(message: Warning | str, *_: Any) -> None:
    tell(f"warning: {message}")


def main(arguments: list[str] | None = None) -> None:
    """A user's error exits with 2 and no traceback, unless DXNV_DEBUG is set."""
    # A batch system's stop signal then cleans up as Ctrl-C does.
    handler = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with warnings.catch_warnings(), attempting("go on"):
            warnings.showwarning = _warn  # type: ignore[assignment]
            app(arguments, prog_name="dxnv")
    except (ValueError, OSError, MemoryError) as error:
        if os.environ.get("DXNV_DEBUG"):
            raise
        tell(f"error: {str(error) or 'This machine ran out of memory.'}")
        sys.exit(2)
    except SystemExit as ending:
        if ending.code == _INTERRUPTED:
            tell(
                "Interrupted. Earlier output is unchanged, and running a pipeline again resumes it."
            )
        raise
    finally:
        signal.signal(signal.SIGTERM, handler)
