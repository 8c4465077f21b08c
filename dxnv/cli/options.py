"""The arguments and options that several commands share."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import wraps
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from dxnv._messages import UserError
from dxnv.cli.display import progress, relay_notices, tell
from dxnv.storage.limits import limited_toml

if TYPE_CHECKING:
    from dxnv.data.inputs import Input
    from dxnv.formats.read_options import ReadOptions

DATA_HELP = "A store, a cube, rasters or files: a path, pattern or URL."
Data = Annotated[str, Argument(metavar="DATA", help=DATA_HELP)]
Model = Annotated[str, Argument(metavar="MODEL", help="A saved model.")]
Unlabeled = Annotated[
    str | None, Option("--unlabeled", metavar="DATA", help="More rows, without labels.")
]
Keep = Annotated[
    list[str] | None, Option(metavar="COLUMN", help="A column to copy to the output. Repeatable.")
]
Scheduler = Annotated[
    str | None, Option(metavar="ADDRESS", help="Compute on this dask scheduler's workers.")
]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace an earlier output.")]
Pipeline = Annotated[str, Argument(metavar="PIPELINE", help="A pipeline's TOML file.")]
RunPath = Annotated[str, Argument(metavar="RUN", help="A run's folder: a path or a URL.")]
DryRun = Annotated[
    bool, Option("--dry-run", help="Only print the stages, passes and projected memory.")
]
AsJson = Annotated[bool, Option("--json", help="Print the result as JSON.")]

_PYTHON_WORDS = {"none": None, "null": None, "true": True, "false": False}


def parse_settings(settings: list[str]) -> dict[str, Any]:
    """The parameters in `--set NAME=VALUE` options. A value is TOML or None, or else text."""
    parsed = {}
    for setting in settings:
        name, equals, text = (part.strip() for part in setting.partition("="))
        if not (name and equals):
            raise UserError(f"--set takes NAME=VALUE, such as n_components=500, not {setting!r}.")
        parsed[name] = _PYTHON_WORDS.get(text.lower(), _parse_value(name, text))
    return parsed


def _parse_value(name: str, text: str) -> Any:
    try:
        return limited_toml(f"value = {text}", f"--set {name}")["value"]
    except UserError:
        raise
    except ValueError:  # No TOML, or an integer with more digits than Python converts.
        pass
    try:
        return float(text)  # TOML has no `.5` or `5.`.
    except ValueError:
        return text


Command = Callable[..., None]


def with_options(**groups: Callable[..., Any]) -> Callable[[Command], Command]:
    """A decorator that gives a command whole groups of shared options.

    With `with_options(reading=reading_options)`, typer sees the parameters of `reading_options` in
    place of the command's parameter `reading`. The command then gets that function's result as
    `reading`. typer never sees the replaced parameter, so its annotation may be a string that
    names a type which `--help` does not import.
    """

    def decorate(command: Command) -> Command:
        members = {name: inspect.signature(group).parameters for name, group in groups.items()}
        parameters: list[inspect.Parameter] = []
        for name, parameter in inspect.signature(command).parameters.items():
            if name in groups:
                parameters.extend(members[name].values())
            else:
                parameters.append(parameter)
        # Only among keyword-only parameters may one without a default follow one with a default.
        parameters = [one.replace(kind=inspect.Parameter.KEYWORD_ONLY) for one in parameters]

        @wraps(command)
        def call(**given: Any) -> None:
            for name, group in groups.items():
                options = {key: given.pop(key) for key in members[name]}
                given[name] = group(**options)
            command(**given)

        call.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        call.__annotations__ = {one.name: one.annotation for one in parameters}
        return call

    return decorate


def _repeatable(text: str, metavar: str = "COLUMN") -> Any:
    return Option(metavar=metavar, help=f"{text} Repeatable.")


def reading_options(
    target: Annotated[
        list[str] | None,
        _repeatable("The column of labels: a name, or a number from 1 (-1 is the last)."),
    ] = None,
    labels: Annotated[
        list[str] | None,
        _repeatable("A file of labels, by id, row number or place on a map.", "FILE"),
    ] = None,
    id: Annotated[
        str | None, Option(metavar="COLUMN", help="The column that identifies each row.")
    ] = None,
    drop: Annotated[list[str] | None, _repeatable("A column to leave out.")] = None,
    text: Annotated[
        list[str] | None, _repeatable("A column of numbers to read as categories.")
    ] = None,
    missing: Annotated[
        list[str] | None, _repeatable("A further value that means missing.", "[TARGET=]VALUE")
    ] = None,
    not_missing: Annotated[
        list[str] | None,
        _repeatable("A value such as NA that does not mean missing.", "[TARGET=]VALUE"),
    ] = None,
    smiles: Annotated[
        str | None,
        Option(metavar="COLUMN", help="The column of molecules, if its name lacks 'smiles'."),
    ] = None,
    format: Annotated[
        str | None,
        Option(
            metavar="NAME", help="csv, parquet, excel, libsvm, numpy, smiles, edges or tudataset."
        ),
    ] = None,
    encoding: Annotated[
        str | None, Option(metavar="NAME", help="The encoding of text files, such as cp1251.")
    ] = None,
    delimiter: Annotated[
        str | None, Option(metavar="MARK", help="Between cells: a character, tab or space.")
    ] = None,
    decimal: Annotated[
        str | None, Option(metavar="MARK", help="The decimal mark: a point or a comma.")
    ] = None,
    header: Annotated[
        bool | None, Option("--header/--no-header", help="Whether the first row has names.")
    ] = None,
    skip_lines: Annotated[
        int | None, Option(metavar="N", help="Lines to skip above the table.")
    ] = None,
    day_first: Annotated[
        bool | None, Option("--day-first/--month-first", help="How to read 01/02/2024.")
    ] = None,
    first_index: Annotated[
        int | None, Option(metavar="N", help="Whether LIBSVM counts from 0 or 1.")
    ] = None,
    variables: Annotated[
        list[str] | None, _repeatable("A cube's variables or a raster's bands to use.", "NAME")
    ] = None,
    feature_dim: Annotated[
        list[str] | None, _repeatable("A cube's dimension that holds features.", "NAME")
    ] = None,
    by_position: Annotated[
        bool | None, Option("--by-position", help="Match bands and dates in order, not by name.")
    ] = None,
    crs: Annotated[
        str | None,
        Option("--crs", metavar="CRS", help="The CRS of the labels, such as EPSG:32633."),
    ] = None,
    tolerance: Annotated[
        list[str] | None,
        _repeatable("How far a point may be from a cell's centre.", "[DIM=]DISTANCE"),
    ] = None,
) -> "ReadOptions":
    """The options for reading files, as a group for `with_options`."""
    given = dict(locals())  # This comes first, while the parameters are the only local names.
    from dxnv.data.file_formats import check_format
    from dxnv.formats.read_options import ReadOptions, one_or_several
    from dxnv.storage.locations import absolute

    check_format(format)
    given["labels"] = [absolute(path) for path in labels or []]
    given["feature_dim"] = one_or_several(feature_dim)
    given["tolerance"] = _parse_tolerance(tolerance) if tolerance else None
    return ReadOptions(**{name: value for name, value in given.items() if value is not None})


def _parse_tolerance(texts: list[str]) -> float | dict[str, float]:
    """One distance for all dimensions, or from `DIM=DISTANCE` pairs one for each."""
    parts = [text.rpartition("=") for text in texts]
    with suppress(ValueError):
        distances = {dim: float(distance) for dim, _, distance in parts}
        if "" not in distances:
            return distances
        if len(texts) == 1:
            return distances[""]
    raise UserError("--tolerance takes one distance, or DIM=DISTANCE for each dimension.")


class Computing:
    """A command's cluster. The constructor's parameters are its options, checked at once."""

    def __init__(
        self,
        scheduler: Scheduler = None,
        workers: Annotated[
            int | None, Option(min=1, help="Workers of a local cluster.", show_default="one a core")
        ] = None,
        memory_limit: Annotated[
            str | None, Option(metavar="SIZE", help="Memory for each local worker, such as 2GB.")
        ] = None,
    ) -> None:
        from dxnv.engine.clusters.cluster import Cluster

        self._cluster = Cluster(scheduler, workers, memory_limit)

    @contextmanager
    def connect(self, data_bytes: int) -> Iterator[None]:
        """Join or start a cluster that suits `data_bytes` of data, and show progress."""
        from dxnv.engine.clusters.cluster import active_client
        from dxnv.engine.progress import reporting

        with self._cluster.connect(data_bytes) as place:
            tell(f"Computing on {place}.")
            if client := active_client():
                relay_notices(client)
            with progress() as listener, reporting(listener):
                yield

    def input(
        self,
        source: Any,
        reading: "ReadOptions",
        *,
        unlabelled: str | None = None,
        beside: str = "",
    ) -> "Input":
        """A command's data, to be opened on this cluster.

        With a scheduler, temporary folders lie `beside` a path that other machines can see too.
        """
        from dxnv.data.inputs import Input
        from dxnv.storage.locations import absolute
        from dxnv.storage.staging import PARTIAL

        scratch = absolute(beside) + PARTIAL if beside and self._cluster.address else None
        return Input(source, reading, unlabelled=unlabelled, connect=self.connect, scratch=scratch)
