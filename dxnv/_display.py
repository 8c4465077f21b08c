"""Facts as aligned lines for a terminal, and as a table for a notebook. Users' text stays text."""

from collections.abc import Iterator, Mapping
from html import escape
from itertools import groupby
from typing import Any

from dxnv._messages import readable

_MOST_ITEMS = 20
"""Items of a list that are shown, to keep its line short. JSON has them all."""


def printable(text: str) -> str:
    """`text` with control characters escaped, so that no label or path can drive the terminal."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def as_text(value: object) -> str:
    """A value on one line. A long list is cut short."""
    if isinstance(value, list):
        more = f", and {len(value) - _MOST_ITEMS:,} more" if len(value) > _MOST_ITEMS else ""
        return printable(", ".join(map(str, value[:_MOST_ITEMS]))) + more
    return printable(readable(value))


def _with_values(facts: Mapping[Any, Any]) -> dict[str, Any]:
    return {printable(str(key)): value for key, value in facts.items() if value not in ([], None)}


def as_lines(facts: Mapping[Any, Any], indent: str = "") -> Iterator[str]:
    """A line for each fact that has a value. A nested mapping is indented under its key."""
    facts = _with_values(facts)
    width = max(map(len, facts), default=0)
    for key, value in facts.items():
        if key == "warnings" and isinstance(value, list):
            yield from (f"{indent}warning: {as_text(text)}" for text in value)
        elif key == "notes" and isinstance(value, list):
            for at, note in enumerate(value):
                yield f"{indent}{'' if at else key:<{width}}  {as_text(note)}"
        elif isinstance(value, Mapping):
            yield f"{indent}{key}"
            yield from as_lines(value, indent + "  ")
        else:
            yield f"{indent}{key:<{width}}  {as_text(value)}"


def as_html(facts: Mapping[Any, Any]) -> str:
    """The same as a table. Its classes keep a notebook from reading $ signs as mathematics."""
    rows = []
    for key, value in _with_values(facts).items():
        cell = as_html(value) if isinstance(value, Mapping) else escape(as_text(value))
        style = 'style="text-align: left; vertical-align: top"'
        rows.append(f"<tr><th {style}>{escape(key)}</th><td {style}>{cell}</td></tr>")
    return f'<table class="tex2jax_ignore mathjax_ignore">{"".join(rows)}</table>'


def joining_long_runs(decisions: Mapping[str, str]) -> dict[str, str]:
    """The columns' `decisions`, with one entry for each long run of equal ones: an embedding's."""
    joined = {}
    for decision, run in groupby(decisions, decisions.__getitem__):
        names = list(run)
        if len(names) > _MOST_ITEMS:
            joined[f"{names[0]} to {names[-1]}"] = f"{decision} ({len(names):,} columns)"
        else:
            joined |= dict.fromkeys(names, decision)
    return joined


def first_items(facts: Mapping[str, Any]) -> dict[str, Any]:
    """A mapping's first items, and the number of the others."""
    items = list(facts.items())
    rest = {"and others": len(items) - _MOST_ITEMS} if len(items) > _MOST_ITEMS else {}
    return dict(items[:_MOST_ITEMS]) | rest


class Shown:
    """A value that shows its `facts` in a terminal and in a notebook."""

    def facts(self) -> dict[str, Any]:
        """What a user wants to know of it."""
        raise NotImplementedError

    def __repr__(self) -> str:
        return "\n".join([type(self).__name__, *as_lines(self.facts(), "  ")])

    def _repr_html_(self) -> str:
        return f"<strong>{type(self).__name__}</strong>{as_html(self.facts())}"
