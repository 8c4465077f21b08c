"""The command that serves the labelling page."""

from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from dxnv.cli import display
from dxnv.cli.options import Computing, Data, Overwrite, reading_options, with_options

if TYPE_CHECKING:
    from dxnv.formats.read_options import ReadOptions


@with_options(reading=reading_options, computing=Computing)
def label(
    data: Data,
    label_file: Annotated[
        str,
        Argument(metavar="LABELS", help="The .csv, .xlsx or .parquet of labels, new or begun."),
    ],
    *,
    show: Annotated[
        list[str] | None,
        Option(
            metavar="COLUMN",
            help="A column of text, picture paths or SMILES to show. Repeatable.",
            show_default="all text",
        ),
    ] = None,
    model: Annotated[
        str | None, Option(metavar="OUT", help="Where to save the latest model.")
    ] = None,
    port: Annotated[
        int, Option(min=0, max=65535, metavar="N", help="The port.", show_default="a free one")
    ] = 0,
    no_browser: Annotated[
        bool, Option("--no-browser", help="Only print the page's address.")
    ] = False,
    reading: "ReadOptions",
    computing: Computing,
    overwrite: Overwrite = False,
) -> None:
    """Label in the browser, while a model learns and chooses the next items. Ctrl-C ends it."""
    from dxnv.page.labelling import label

    saved = label(
        computing.input(data, reading, beside=model or label_file),
        label_file,
        show=show or [],
        model=model,
        overwrite=overwrite,
        port=port,
        opens_browser=not no_browser,
        announce=_announce,
    )
    display.show(saved, as_json=False)


def _announce(address: str) -> None:
    display.tell("Label at this address, and press Ctrl-C here when you are done.")
    print(address, flush=True)
