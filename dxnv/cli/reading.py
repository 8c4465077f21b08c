"""The options that say how to read DATA."""

from contextlib import suppress
from typing import Annotated, Any

from typer import Option


def _columns(text: str, metavar: str = "COLUMN") -> Any:
    return Option(metavar=metavar, help=f"{text} Repeatable.")


def reading_options(
    target: Annotated[
        list[str] | None, _columns("The labels, by name, or by number from 1 (-1 is the last).")
    ] = None,
    labels: Annotated[
        list[str] | None, _columns("More labels, joined by id, row number or coordinates.", "FILE")
    ] = None,
    id: Annotated[str | None, Option(metavar="COLUMN", help="Carried to the predictions.")] = None,
    drop: Annotated[list[str] | None, _columns("Left out.")] = None,
    text: Annotated[
        list[str] | None, _columns("Read as categories, though it has numbers.")
    ] = None,
    missing: Annotated[
        list[str] | None, _columns("A further value that means missing.", "VALUE")
    ] = None,
    smiles: Annotated[
        str | None, Option(metavar="COLUMN", help="Molecules, if the column is not named so.")
    ] = None,
    format: Annotated[
        str | None,
        Option(metavar="NAME", help="csv, parquet, libsvm, numpy, smiles, edges or tudataset."),
    ] = None,
    delimiter: Annotated[
        str | None, Option(metavar="MARK", help="A character, tab or space.")
    ] = None,
    decimal: Annotated[str | None, Option(metavar="MARK", help="A point or a comma.")] = None,
    header: Annotated[
        bool | None, Option("--header/--no-header", help="Whether the first row has names.")
    ] = None,
    skip_lines: Annotated[int | None, Option(metavar="N", help="Lines above the table.")] = None,
    day_first: Annotated[
        bool | None, Option("--day-first/--month-first", help="How to read 01/02/2024.")
    ] = None,
    first_index: Annotated[
        int | None, Option(metavar="N", help="Whether LIBSVM counts from 0 or 1.")
    ] = None,
    variables: Annotated[list[str] | None, _columns("A cube's features.", "NAME")] = None,
    feature_dim: Annotated[
        str | None, Option(metavar="NAME", help="The cube's dimension that holds features.")
    ] = None,
    tolerance: Annotated[
        list[str] | None, _columns("How far a point may be from a cell's centre.", "[DIM=]DISTANCE")
    ] = None,
) -> Any:
    given = dict(locals())
    from dxnv.storage.files.reading import Reading
    from dxnv.storage.locations import absolute

    given |= {"labels": list(map(absolute, labels or [])), "tolerance": _tolerance(tolerance or [])}
    return Reading(**{name: value for name, value in given.items() if value is not None})


def _tolerance(texts: list[str]) -> float | dict[str, float] | None:
    parts = [text.rpartition("=") for text in texts]
    with suppress(ValueError):
        distances = {dim: float(distance) for dim, _, distance in parts}
        if "" not in distances or len(texts) == 1:
            return distances.get("", distances or None)
    raise ValueError("--tolerance takes one distance, or DIM=DISTANCE for each dimension.")
