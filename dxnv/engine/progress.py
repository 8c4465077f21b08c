"""Who hears how a pass is going, and can stop it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

Listener = Callable[[str, int, int], None]
"""Hears a pass's title, how many of its blocks are done, and their total, or 0 if unknown."""

_listeners: ContextVar[tuple[Listener, ...]] = ContextVar("listeners", default=())
_guard: ContextVar[Callable[[], None] | None] = ContextVar("guard", default=None)


@contextmanager
def reporting(listener: Listener | None) -> Iterator[None]:
    """Adds a listener to those there are. None silences them all."""
    token = _listeners.set((*_listeners.get(), listener) if listener else ())
    try:
        yield
    finally:
        _listeners.reset(token)


@contextmanager
def guarded_by(guard: Callable[[], None]) -> Iterator[None]:
    """`guard` is called often while passes run, and stops them by raising."""
    token = _guard.set(guard)
    try:
        yield
    finally:
        _guard.reset(token)


def is_heard() -> bool:
    return bool(_listeners.get())


def checkpoint() -> None:
    if guard := _guard.get():
        guard()


def report(title: str, done: int, total: int) -> None:
    checkpoint()
    for listener in _listeners.get():
        listener(title, done, total)
