"""Limiting BLAS to one thread while tasks run.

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

_SMALLEST_THREADED_SIZE = 1500
"""Matrices with a shorter side than this are too small to gain from BLAS's threads."""

_lock = threading.Lock()
_n_holders = 0
_limiter: Any = None


@cache
def _controller() -> ThreadpoolController:
    return ThreadpoolController()


def _give_up_control() -> None:
    """Let any thread change the limit next.

    Once a thread has set OpenBLAS's limit, newer threadpoolctl silently ignores all others.
    """
    for library in _controller().lib_controllers:
        if hasattr(library, "clear_controlling_thread"):
            library.clear_controlling_thread()


def _acquire_limit() -> None:
    global _n_holders, _limiter
    with _lock:
        if not _n_holders:
            _limiter = _controller().limit(limits=1, user_api="blas")
            _give_up_control()
        _n_holders += 1


def _release_limit() -> None:
    global _n_holders
    with _lock:
        _n_holders -= 1
        if not _n_holders:
            _limiter.restore_original_limits()
            _give_up_control()


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Limit BLAS to one thread. Uses may nest, and may overlap in different threads."""
    _acquire_limit()
    try:
        yield
    finally:
        _release_limit()


@contextmanager
def blas_threads_for(size: int) -> Iterator[None]:
    """Within `one_blas_thread`, lift the limit for work on large `size` x `size` matrices."""
    if size < _SMALLEST_THREADED_SIZE:
        yield
        return
    _release_limit()
    try:
        yield
    finally:
        _acquire_limit()
