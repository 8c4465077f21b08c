"""The one numba decorator.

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
    """Called in a compiled function, lets its loops use AVX-512, which LLVM avoids on Intel."""

    def generate(context: Any, builder: Any, *_: Any) -> Any:
        # llvmlite's own `add` knows only the attributes without a value.
        set.add(builder.function.attributes, '"prefer-vector-width"="512"')
        return context.get_dummy_value()

    return numba.void(), generate


class _Watcher(event.Listener):
    def __init__(self, notify: Callable[[], None]) -> None:
        self._once = cache(notify)

    def on_start(self, _: Any) -> None:
        self._once()

    def on_end(self, _: Any) -> None:
        pass


def on_first_compilation(notify: Callable[[], None]) -> AbstractContextManager[Any]:
    """Within this, `notify` is called once if a function is not found in the cache."""
    return event.install_listener("numba:compile", _Watcher(notify))
