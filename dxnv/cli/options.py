"""The options that several commands share."""

import tomllib
from typing import Annotated, Any

from typer import Argument, Option

Data = Annotated[
    str, Argument(metavar="DATA", help="A store, a cube or files: a path, pattern or URL.")
]
Model = Annotated[str, Argument(metavar="MODEL", help="A saved model.")]
Unlabeled = Annotated[
    str | None, Option("--unlabeled", metavar="DATA", help="More rows, without labels.")
]
Scheduler = Annotated[
    str | None, Option(metavar="ADDRESS", help="Compute on this dask scheduler's workers.")
]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace an earlier output.")]
Pipeline = Annotated[str, Argument(metavar="PIPELINE", help="A pipeline's TOML file.")]
RunFolder = Annotated[str, Argument(metavar="RUN", help="A run's folder: a path or a URL.")]
DryRun = Annotated[
    bool, Option("--dry-run", help="Only print the stages, passes and projected memory.")
]
AsJson = Annotated[bool, Option("--json", help="Print the result as JSON.")]

_PYTHON_WORDS = {"none": None, "null": None, "true": True, "false": False}


def parse_settings(settings: list[str]) -> dict[str, Any]:
    """`NAME=VALUE` pairs. A value is TOML or None; anything else is text."""
    parsed = {}
    for setting in settings:
        name, equals, text = (part.strip() for part in setting.partition("="))
        if not (name and equals):
            raise ValueError(f"--set takes NAME=VALUE, such as n_components=500, not {setting!r}.")
        parsed[name] = _PYTHON_WORDS.get(text.lower(), _parse_value(text))
    return parsed


def _parse_value(text: str) -> Any:
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        pass
    try:
        return float(text)  # TOML has no `.5` or `5.`.
    except ValueError:
        return text
