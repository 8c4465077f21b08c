"""The message for a name that is not among the choices."""

from collections.abc import Collection
from difflib import get_close_matches


def unknown(what: str, name: str, choices: Collection[str]) -> str:
    if close := get_close_matches(name.lower(), choices, n=1):
        return f"Unknown {what} {name!r}. Did you mean {close[0]!r}?"
    return f"Unknown {what} {name!r}. Choose from: {', '.join(choices)}."
