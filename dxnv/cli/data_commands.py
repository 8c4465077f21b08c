"""The commands that make and describe stores."""

from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from dxnv.cli.display import show
from dxnv.cli.options import AsJson, Computing, Keep, Overwrite, reading_options, with_options

if TYPE_CHECKING:
    from dxnv.formats.read_options import ReadOptions


@with_options(computing=Computing)
def generate(
    kind: Annotated[str, Argument(metavar="KIND", help="regression, checkerboard or spirals.")],
    store: Annotated[str, Argument(metavar="STORE", help="The dataset to write.")],
    *,
    rows: Annotated[int, Option(help="Rows to write.")],
    columns: Annotated[int | None, Option(help="16 for regression by default, else 2.")] = None,
    labels: Annotated[int | None, Option(help="Rows with a label; all by default.")] = None,
    noise: Annotated[float, Option(help="The noise's standard deviation.")] = 0.1,
    seed: Annotated[int, Option(help="Another seed gives new rows of the same problem.")] = 0,
    computing: Computing,
    overwrite: Overwrite = False,
    as_json: AsJson = False,
) -> None:
    """Write a synthetic dataset of any size."""
    from dxnv.data.synthetic import Synthetic
    from dxnv.storage.staging import Destination

    data = Synthetic(kind, rows, columns=columns, labels=labels, noise=noise, seed=seed)
    output = Destination.claim(store, "dataset", overwrite=overwrite)
    with computing.connect(data.n_bytes):
        data.write(output)
    facts = {"rows": rows, "columns": data.n_columns, "labels": data.n_labels}
    show({"path": output.location, **facts}, as_json=as_json)


@with_options(reading=reading_options, computing=Computing)
def import_(
    files: Annotated[
        list[str],
        Argument(
            metavar="FILE...", help="Tables, matrices, molecules or graphs; or folders or patterns."
        ),
    ],
    store: Annotated[str, Argument(metavar="STORE", help="The dataset or graph store to write.")],
    *,
    like: Annotated[
        str | None,
        Option(metavar="STORE", help="Encode the columns as this dataset or model does."),
    ] = None,
    groups: Annotated[
        str | None, Option(metavar="COLUMN", help="A column that says which labels are related.")
    ] = None,
    keep: Keep = None,
    reading: "ReadOptions",
    computing: Computing,
    overwrite: Overwrite = False,
    as_json: AsJson = False,
) -> None:
    """Turn files into a store, and print what was decided for each column."""
    from dxnv.data.references import reference_of
    from dxnv.jobs.models import model_or_path
    from dxnv.jobs.summaries import store_summary

    given = computing.input(files, replace(reading, groups=groups, keep=keep or []))
    if like:
        given = replace(given, reference=reference_of(model_or_path(like)))
    location = given.save(store, overwrite=overwrite, others=[like] if like else [])
    show(store_summary(location), as_json=as_json)


def inspect(
    path: Annotated[str, Argument(metavar="PATH", help="A path, pattern or URL.")],
    as_json: AsJson = False,
) -> None:
    """Describe a dataset, graphs, a cube, rasters, a model, predictions or a run."""
    from dxnv.storage.errors import RefusedError
    from dxnv.storage.locations import absolute
    from dxnv.storage.stores import Store, is_store, kind_of

    location = absolute(path)
    if is_store(location) and kind_of(location) == "model":
        from dxnv.jobs.model_summaries import stored_model_summary

        return show(stored_model_summary(Store.open(location)), as_json=as_json)
    from dxnv.pipeline.run_folder import RunFolder

    folder, is_run = RunFolder(location), False
    # A bucket that cannot be listed refuses to say that a file is absent.
    with suppress(RefusedError):
        is_run = folder.has_record()
    if is_run:
        return show(folder.summary(), as_json=as_json)
    from dxnv.jobs.summaries import store_summary

    return show(store_summary(path), as_json=as_json)
