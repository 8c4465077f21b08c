"""The numba decorator that every compiled function uses.

numba's cache does not notice a change to a callee in another file, so a compiled function calls
only compiled functions of its own file.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import cache
from typing import Any

import numba
from numba.core import event
from numba.extending import intrinsic

# Everything in fastmath that helps loops to vectorise, without its assumption of no NaN.
_OPTIONS = {"nogil": True, "error_model": "numpy", "fastmath": {"contract", "reassoc", "nsz"}}


def compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile `function` on first use, and cache it on disk if any folder is writable."""
    try:
        return numba.njit(cache=True, **_OPTIONS)(function)
    except RuntimeError:
        return numba.njit(**_OPTIONS)(function)


@intrinsic
def use_widest_vectors(_: Any) -> Any:
    """Let the calling compiled function's loops use AVX-512, which LLVM avoids on Intel."""

    def generate(context: Any, builder: Any, *_: Any) -> Any:
        # llvmlite's own `add` knows only the attributes without a value.
        set.add(builder.function.attributes, '"prefer-vector-width"="512"')
        return context.get_dummy_value()

    return numba.void(), generate


class _CompilationListener(event.Listener):
    def __init__(self, notify: Callable[[], None]) -> None:
        self._notify_once = cache(notify)

    def on_start(self, _: Any) -> None:
        self._notify_once()

    def on_end(self, _: Any) -> None:
        pass


def on_first_compilation(notify: Callable[[], None]) -> AbstractContextManager[Any]:
    """A context that calls `notify` once, when numba first compiles a function not in its cache."""
    return event.install_listener("numba:compile", _CompilationListener(notify))
