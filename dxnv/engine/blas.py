"""One BLAS thread for each task.

Tasks already fill the cores, and only workers started by a nanny limit BLAS themselves. The limit
is global to the process, so the first task to arrive sets it and the last to leave restores it.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import scipy.linalg  # noqa: F401  The controller sees only loaded libraries, and numba uses this.
from threadpoolctl import ThreadpoolController

_LARGE_MATRIX = 1500

_lock = threading.Lock()
_users = 0
_limiter: Any = None


@cache
def _controller() -> Any:
    return ThreadpoolController()


def _give_up_control() -> None:
    """Once a thread has set OpenBLAS's limit, newer threadpoolctl silently ignores all others."""
    for library in _controller().lib_controllers:
        if hasattr(library, "clear_controlling_thread"):
            library.clear_controlling_thread()


def _arrive() -> None:
    global _users, _limiter
    with _lock:
        if not _users:
            _limiter = _controller().limit(limits=1, user_api="blas")
            _give_up_control()
        _users += 1


def _leave() -> None:
    global _users
    with _lock:
        _users -= 1
        if not _users:
            _limiter.restore_original_limits()
            _give_up_control()


@contextmanager
def one_blas_thread() -> Iterator[None]:
    _arrive()
    try:
        yield
    finally:
        _leave()


@contextmanager
def blas_threads_for(size: int) -> Iterator[None]:
    """Within `one_blas_thread`, gives the threads back for matrices large enough to gain."""
    if size < _LARGE_MATRIX:
        yield
        return
    _leave()
    try:
        yield
    finally:
        _arrive()
