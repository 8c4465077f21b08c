"""The wording that error messages share, and `warn`."""

import inspect
import os
import warnings
from collections import defaultdict
from collections.abc import Collection, Sequence
from difflib import get_close_matches

_LISTED = 20


def unknown(what: str, name: str, choices: Collection[str]) -> str:
    if close := get_close_matches(name.lower(), choices, n=1):
        return f"Unknown {what} {name!r}. Did you mean {close[0]!r}?"
    return f"Unknown {what} {name!r}. Choose from: {', '.join(choices)}."


def matches(wanted: Sequence[str], names: Sequence[str]) -> list[list[int]]:
    """The positions of each wanted name: exactly, or failing that in any case and padding."""
    exact, loose = defaultdict(list), defaultdict(list)
    for at, name in enumerate(names):
        exact[name].append(at)
        loose[name.strip().casefold()].append(at)
    return [exact[name] or loose[name.strip().casefold()] for name in wanted]


def absent(place: str, name: str, names: Sequence[str]) -> str:
    if close := get_close_matches(name, names, n=1):
        return f"{place} has no column {name!r}. Did you mean {close[0]!r}?"
    more = f", and {len(names) - _LISTED:,} more" * (len(names) > _LISTED)
    return f"{place} has no column {name!r}; it has {', '.join(map(repr, names[:_LISTED]))}{more}."


def readable(value: object) -> str:
    """A number with thousands marks, or with four significant digits; anything else as text."""
    if isinstance(value, float):
        return f"{value:,.0f}" if 1e4 <= abs(value) < 1e12 else f"{value:.4g}"
    return f"{value:,}" if type(value) is int else str(value)


def install(extra: str, package: str) -> str:
    return f'Run `pip install {package}`, or in the project\'s folder `pip install ".[{extra}]"`.'


_PACKAGE = os.path.dirname(__file__) + os.sep


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_code.co_filename.startswith(_PACKAGE):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)
