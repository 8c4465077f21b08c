"""Results on stdout; progress, warnings and errors on stderr. Users' text is never markup."""

import json
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from dxnv._messages import readable

_MOST_ITEMS = 20
_SECONDS_BETWEEN_LINES = 10


def _printable(text: str) -> str:
    """Control characters as escapes, so that no label or path can drive the terminal."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def tell(message: str) -> None:
    print(_printable(message.strip().replace("\n", " ")), file=sys.stderr)


def show(facts: Mapping[str, Any], *, as_json: bool) -> None:
    print(json.dumps(facts, indent=2) if as_json else "\n".join(_lines(facts)))


def show_table(text: str) -> None:
    """As it is, unless a terminal would obey what it holds."""
    lines = map(_printable, text.split("\n")) if sys.stdout.isatty() else [text]
    print("\n".join(lines), end="")


def _lines(facts: Mapping[Any, Any], indent: str = "") -> Iterator[str]:
    facts = {_printable(str(key)): value for key, value in facts.items() if value not in ([], None)}
    width = max(map(len, facts), default=0)
    for key, value in facts.items():
        if isinstance(value, Mapping) and indent and "state" in value:
            yield f"{indent}{key:<{width}}  {_stage(value)}"
            yield from (f"{indent}  warning: {_text(text)}" for text in value.get("warnings", ()))
        elif isinstance(value, Mapping):
            yield f"{indent}{key}"
            yield from _lines(value, indent + "  ")
        else:
            text = str(value) if key in ("seed", "random_state") else _text(value)
            text = f"{value / 1e6:,.0f} MB" if key.endswith("_bytes") else text
            yield f"{indent}{key:<{width}}  {text}"


def _stage(stage: Mapping[str, Any]) -> str:
    passes = stage.get("passes")
    took = f" in {stage['seconds']:g} s" if "seconds" in stage else ""
    reads = f", at most {passes} pass{'es' * (passes > 1)}" if passes else ""
    return _text(stage["state"]) + took + reads


def _text(value: Any) -> str:
    if isinstance(value, list):
        more = f", and {len(value) - _MOST_ITEMS:,} more" if len(value) > _MOST_ITEMS else ""
        return _printable(", ".join(map(str, value[:_MOST_ITEMS]))) + more
    return _printable(readable(value))


class _Lines:
    """Progress for a log file: a line when a pass ends, and now and then during a long one."""

    def __init__(self) -> None:
        self._started = self._told = time.monotonic()

    def __call__(self, title: str, done: int, total: int) -> None:
        now = time.monotonic()
        if not done:
            self._started = self._told = now
        elif done == total or now - self._told > _SECONDS_BETWEEN_LINES:
            self._told = now
            share = f"{done / total:.0%}" if total else f"{done:,} blocks"
            tell(f"{title}: {share} in {now - self._started:.1f} s")


@contextmanager
def progress() -> Iterator[Any]:
    """A listener that draws a bar for each pass on a terminal, and elsewhere writes lines."""
    if not sys.stderr.isatty():
        yield _Lines()
        return
    from rich.console import Console
    from rich.progress import Progress, TimeElapsedColumn

    columns = *Progress.get_default_columns()[:-1], TimeElapsedColumn()
    with Progress(*columns, console=Console(stderr=True), redirect_stdout=False) as bars:

        def listen(title: str, done: int, total: int) -> None:
            if not done:
                bars.add_task(title, total=total or None)
            bars.update(bars.task_ids[-1], completed=done, total=total or None)

        yield listen
