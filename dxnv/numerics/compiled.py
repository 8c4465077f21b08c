"""The one numba decorator.

numba's cache does not notice a change to a callee in another file, so a compiled function calls
only compiled functions of its own file.
"""

from collections.abc import Callable
from typing import Any

import numba

# Everything in fastmath that helps loops to vectorise, without its assumption of no NaN.
_OPTIONS = {"nogil": True, "error_model": "numpy", "fastmath": {"contract", "reassoc", "nsz"}}


def compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile `function` on first use, and cache it on disk if any folder is writable."""
    try:
        return numba.njit(cache=True, **_OPTIONS)(function)
    except RuntimeError:
        return numba.njit(**_OPTIONS)(function)
