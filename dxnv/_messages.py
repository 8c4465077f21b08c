"""`UserError`, the wording that error messages share, and warnings."""

import inspect
import os
import threading
import unicodedata
import warnings
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from difflib import get_close_matches
from importlib import import_module
from typing import Any

_MOST_LISTED_COLUMNS = 20
"""Keeps a message about a wide table readable."""
_MOST_LISTED_ITEMS = 5
"""Likewise for longer items, such as a column with the reason why it was left out."""
_PACKAGE_FOLDER = os.path.dirname(__file__) + os.sep

# One process may drive several runs at once, and Python's warning filters are common to them all.
_warning_listener: ContextVar[Callable[[str], None] | None] = ContextVar("listener", default=None)
_FILTERS_LOCK = threading.Lock()
_is_silenced: ContextVar[bool] = ContextVar("silenced", default=False)


class UserError(ValueError):
    """Input or settings that cannot be used. The message names the cause and the fix.

    Commands print this, and any `OSError`, without a traceback. Any other exception, a plain
    `ValueError` included, is taken for a fault in dxnv.
    """


def unknown(what: str, name: str, choices: Collection[str]) -> str:
    """The message for a `name` that is not among `choices`. It offers the closest, or them all."""
    if close := get_close_matches(name.lower(), choices, n=1):
        return f"Unknown {what} {name!r}. Did you mean {close[0]!r}?"
    return f"Unknown {what} {name!r}. Choose from: {', '.join(choices)}."


def plain_spelling(text: str) -> str:
    """`text` without what varies with the typist: case, spacing, Unicode form and a full stop."""
    words = unicodedata.normalize("NFKC", text).casefold().split()
    return " ".join(words).lstrip("'").removesuffix(".")


def matches(wanted: Sequence[str], names: Sequence[str]) -> list[list[int]]:
    """For each wanted name, its positions in `names`.

    Where a name has no exact match, its `plain_spelling` will do.
    """
    exact = defaultdict(list)
    for position, name in enumerate(names):
        exact[name].append(position)
    loose = defaultdict(list)
    if not all(name in exact for name in wanted):
        for position, name in enumerate(names):
            loose[plain_spelling(name)].append(position)
    return [exact[name] or loose[plain_spelling(name)] for name in wanted]


def missing_column_message(
    place: str, name: str, names: Sequence[str], likely: Collection[str] | None = None
) -> str:
    """The message for a column that is not among `names`. It offers a close, `likely` one."""
    if close := get_close_matches(name, names if likely is None else likely, n=1):
        return f"{place} has no column {name!r}. Did you mean {close[0]!r}?"
    others = f"; it has {listed_columns(names)}" if names else ""
    return f"{place} has no column {name!r}{others}."


def listed_columns(names: Sequence[str]) -> str:
    """The first few of these column `names`, each quoted, and a count of the rest."""
    n_more = len(names) - _MOST_LISTED_COLUMNS
    first = ", ".join(map(repr, names[:_MOST_LISTED_COLUMNS]))
    return f"{first}, and {n_more:,} more" if n_more > 0 else first


def listed(items: Sequence[str]) -> str:
    """The first few `items`, and a count of the rest."""
    n_more = len(items) - _MOST_LISTED_ITEMS
    return "; ".join(items[:_MOST_LISTED_ITEMS]) + (f"; and {n_more:,} more" if n_more > 0 else "")


def readable(value: object) -> str:
    """A value as text. A number gets thousands separators, or four significant digits."""
    if isinstance(value, float):
        return f"{value:,.0f}" if 1e4 <= abs(value) < 1e12 else f"{value:.4g}"
    return f"{value:,}" if type(value) is int else str(value)


def install_hint(extra: str, package: str) -> str:
    """The sentence that says how to install `package`, which is in dxnv's optional `extra`."""
    return f'Run `pip install {package}`, or in the project\'s folder `pip install ".[{extra}]"`.'


def require_extra(need: str, extra: str, packages: Sequence[str]) -> None:
    """Raise unless these `packages` of an optional `extra` import. `need` names the operation."""
    for package in packages:
        try:
            import_module(package)
        except ImportError as error:
            if not (isinstance(error, ModuleNotFoundError) and error.name == package):
                raise OSError(
                    f"{need} needs {package}, which is installed but fails to import: {error}"
                ) from error
            hint = install_hint(extra, " ".join(packages))
            raise OSError(f"{need} needs the extra `{extra}`. {hint}") from error


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Issue a warning that points at the user's own line: the first frame outside dxnv."""
    if _is_silenced.get():
        return
    _tell_listener(message, category)
    frame = inspect.currentframe()
    level = 1
    while frame and frame.f_code.co_filename.startswith(_PACKAGE_FOLDER):
        frame = frame.f_back
        level += 1
    warnings.warn(message, category, stacklevel=level)


@contextmanager
def silenced() -> Iterator[None]:
    """Drop this thread's warnings. Those of other threads still reach their listeners."""
    token = _is_silenced.set(True)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        _is_silenced.reset(token)


@contextmanager
def ignoring(category: type[Warning]) -> Iterator[None]:
    """Drop a library's warnings of this `category`, around a short call that tasks may make.

    Threads take turns, since they share the warning filters and would restore each other's.
    """
    with _FILTERS_LOCK, warnings.catch_warnings(action="ignore", category=category):
        yield


@contextmanager
def hearing_warnings(listener: Callable[[str], None]) -> Iterator[None]:
    """Pass the text of this thread's user warnings to `listener`, perhaps more than once.

    It hears dxnv's whatever the filters say, and those of other libraries if they are shown.
    """
    # The relay stays, since threads that each put back what they found would remove one another's.
    if not isinstance(warnings.showwarning, _Relay):
        warnings.showwarning = _Relay(warnings.showwarning)
    token = _warning_listener.set(listener)
    try:
        yield
    finally:
        _warning_listener.reset(token)


def _tell_listener(message: Warning | str, category: type[Warning]) -> None:
    listener = _warning_listener.get()
    if listener and issubclass(category, UserWarning) and not _is_silenced.get():
        listener(str(message))


class _Relay:
    """A `warnings.showwarning` that tells the thread's listener, and then calls `show`."""

    def __init__(self, show: Callable[..., None]) -> None:
        self._show = show

    def __call__(
        self, message: Warning | str, category: type[Warning], *place: Any, **options: Any
    ) -> None:
        _tell_listener(message, category)
        self._show(message, category, *place, **options)
