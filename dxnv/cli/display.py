"""What a command prints: results on stdout; progress, notices, warnings and errors on stderr.

A notice is what dxnv logs at the level INFO, here or on a worker. Users' text is never markup, and
a command goes on when its streams have lost their reader.
"""

import json
import logging
import os
import sys
import time
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from functools import cache, partial
from typing import Any, TextIO

from dxnv._display import as_lines, joining_long_runs, printable
from dxnv.engine.progress import Listener
from dxnv.storage.credentials import without_secrets

_SECONDS_BETWEEN_LINES = 10
"""Shows that a long pass is alive, without flooding a log file."""
_TOPIC = "dxnv-notices"
"""The topic of the scheduler's events under which workers publish their notices."""

_logger = logging.getLogger("dxnv")
_shown_warnings: set[str] = set()
"""What this command has warned of. Python's own record is reset whenever a filter changes."""


def tell(message: str) -> None:
    """Print a message on stderr, as one line."""
    print(printable(message.strip().replace("\n", " ")), file=sys.stderr)


def show(facts: Mapping[str, Any], *, as_json: bool) -> None:
    """Print a command's result on stdout, as JSON or as aligned lines of keys and values."""
    print(json.dumps(facts, indent=2) if as_json else "\n".join(as_lines(_worded("", facts))))


def show_table(text: str) -> None:
    """Print CSV text on stdout. Control characters are escaped only for a terminal."""
    lines = map(printable, text.split("\n")) if sys.stdout.isatty() else [text]
    print("\n".join(lines), end="")


def _worded(key: str, value: Any) -> Any:
    """A fact that JSON gives in full, as it is printed."""
    if key == "decisions":
        return joining_long_runs(value)
    if key == "class_counts":
        return [f"{name}: {count:,}" for name, count in value.items()]
    if key == "stages":
        warned = [text for stage in value.values() for text in stage.get("warnings", [])]
        texts = {name: _stage_text(stage) for name, stage in value.items()}
        return texts | {"warnings": _worded("warnings", warned)}
    if isinstance(value, Mapping):
        return {name: _worded(str(name), one) for name, one in value.items()}
    if key == "warnings" and isinstance(value, list):
        return list(filter(_is_new_warning, value))
    if key.endswith("_bytes") and isinstance(value, int):
        return f"{value / 1e6:,.0f} MB"
    # A seed has no thousands separators, so that it can be copied.
    return str(value) if key in ("seed", "random_state") and value is not None else value


def _stage_text(stage: Mapping[str, Any]) -> str:
    text = str(stage["state"])
    if "seconds" in stage:
        text += f" in {stage['seconds']:g} s"
    if passes := stage.get("passes"):
        text += f", at most {passes} {'passes' if passes > 1 else 'pass'}"
    return text


class _ProgressLog:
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
def progress() -> Iterator[Listener]:
    """A listener that draws a bar for each pass on a terminal, and elsewhere writes lines."""
    if not sys.stderr.isatty():
        yield _ProgressLog()
        return
    from rich.console import Console
    from rich.progress import Progress, TimeElapsedColumn

    # The time taken replaces rich's last column, the time remaining.
    columns = *Progress.get_default_columns()[:-1], TimeElapsedColumn()
    with Progress(*columns, console=Console(stderr=True), redirect_stdout=False) as bars:

        def listen(title: str, done: int, total: int) -> None:
            if not done:
                bars.add_task(title, total=total or None)
            bars.update(bars.task_ids[-1], completed=done, total=total or None)

        yield listen


def _is_new_warning(text: str) -> bool:
    """Whether `text` has yet to be shown. From now on it counts as shown."""
    is_new = text not in _shown_warnings
    _shown_warnings.add(text)
    return is_new


@contextmanager
def showing_warnings() -> Iterator[None]:
    """The context of a command, in which each distinct warning is printed once, as one line."""

    def show_warning(message: Warning | str, *_: Any) -> None:
        if _is_new_warning(str(message)):
            tell(f"warning: {message}")

    _shown_warnings.clear()
    with warnings.catch_warnings():
        warnings.showwarning = show_warning  # type: ignore[assignment]
        yield


class _NoticeHandler(logging.Handler):
    """Passes each distinct message to `deliver`, once."""

    def __init__(self, deliver: Callable[[str], None]) -> None:
        super().__init__()
        self._deliver_once = cache(deliver)

    def emit(self, record: logging.LogRecord) -> None:
        self._deliver_once(record.getMessage())


@contextmanager
def showing_notices() -> Iterator[None]:
    """The context of a command, in which each distinct notice is printed once."""
    handler, level = _NoticeHandler(tell), _logger.level
    _logger.addHandler(handler)
    _logger.setLevel(logging.INFO)
    try:
        yield
    finally:
        _logger.setLevel(level)
        _logger.removeHandler(handler)


def relay_notices(client: Any) -> None:
    """Log the notices of a dask client's workers in this process too, for as long as it is open.

    `Client.forward_logging` would echo each notice for ever if a worker shares this process.
    """
    client.subscribe_topic(_TOPIC, _log_event)
    client.run(_publish_notices, on_error="ignore")


def _log_event(event: tuple[float, str]) -> None:
    _, message = event
    _logger.info(message)


def _publish_notices(dask_worker: Any) -> None:
    # An earlier command may have used this worker.
    if not any(isinstance(handler, _NoticeHandler) for handler in _logger.handlers):
        _logger.addHandler(_NoticeHandler(partial(dask_worker.log_event, _TOPIC)))
        _logger.setLevel(logging.INFO)


class _Tolerant:
    """An unbuffered view of `stream`, which drops all text once a write has raised `ignored`."""

    def __init__(self, stream: TextIO, ignored: type[OSError]) -> None:
        self._stream = stream
        self._ignored = ignored

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        try:
            self._stream.write(text)
            self._stream.flush()
        except OSError as error:
            # Python flushes what is left at exit, and workers inherit the descriptor.
            with open(os.devnull, "w") as nowhere:
                os.dup2(nowhere.fileno(), self._stream.fileno())
            if not isinstance(error, self._ignored):
                raise
        return len(text)

    def flush(self) -> None:
        self.write("")


class _Masked(_Tolerant):
    """A stream that also hides credentials, whichever library's message or log has them."""

    def write(self, text: str) -> int:
        super().write(without_secrets(text))
        return len(text)


@contextmanager
def ignoring_closed_streams() -> Iterator[None]:
    """The context of a command, which goes on when nobody reads its stdout or stderr.

    Progress may be lost for any reason. A result that cannot be written to a file is an error.
    """
    with open(os.devnull, "w") as nowhere:
        # Python has None for a stream that was closed before it started.
        results: Any = _Tolerant(sys.stdout or nowhere, BrokenPipeError)
        progress: Any = _Masked(sys.stderr or nowhere, OSError)
        with redirect_stdout(results), redirect_stderr(progress):
            try:
                yield
            finally:
                progress.flush()
