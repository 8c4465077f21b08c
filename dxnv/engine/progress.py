"""Progress reports from passes, and their cancellation."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

Listener = Callable[[str, int, int], None]
"""Called with a pass's title, how many of its blocks are done, and their total, or 0 if unknown."""

_listeners: ContextVar[tuple[Listener, ...]] = ContextVar("listeners", default=())
_guard: ContextVar[Callable[[], None] | None] = ContextVar("guard", default=None)


@contextmanager
def reporting(listener: Listener | None) -> Iterator[None]:
    """Send progress to `listener`, as well as to the current listeners. None silences them all."""
    token = _listeners.set((*_listeners.get(), listener) if listener else ())
    try:
        yield
    finally:
        _listeners.reset(token)


@contextmanager
def guarded_by(guard: Callable[[], None]) -> Iterator[None]:
    """Have `guard` called often while passes run. It cancels them by raising."""
    token = _guard.set(guard)
    try:
        yield
    finally:
        _guard.reset(token)


def has_listeners() -> bool:
    return bool(_listeners.get())


def checkpoint() -> None:
    """Give the guard, if there is one, a chance to cancel the work."""
    if guard := _guard.get():
        guard()


def report(title: str, done: int, total: int) -> None:
    """Tell every listener how far a pass is. Each report is also a `checkpoint`."""
    checkpoint()
    for listener in _listeners.get():
        listener(title, done, total)
