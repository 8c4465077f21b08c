"""The numba decorators that every compiled function uses, and the first-use compilation notice.

numba's cache does not notice a change to a callee in another file. `docs/architecture.md` says what
to do about that, and how to keep compiling short.
"""

import hashlib
import logging
import multiprocessing
import pickle
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numba
from numba.core import event
from numba.core.caching import FunctionCache, IndexDataCacheFile
from numba.core.runtime import rtsys
from numba.core.serialize import dumps
from numba.extending import intrinsic, register_jitable

from dxnv._version import __version__


class _CheckedFiles(IndexDataCacheFile):
    """One function's index and data files. An entry that is not the one asked for is a miss."""

    def __init__(self, folder: str, name: str, source_stamp: Any) -> None:
        # With dxnv's version, an upgrade is noticed even if it changes only a callee's file.
        self._origin = (source_stamp, numba.__version__, __version__)
        super().__init__(folder, f"{name}.checked", self._origin)

    def save(self, key: Any, data: Any) -> None:
        entry = dumps((self._origin, key, data))
        super().save(key, (hashlib.sha256(entry).digest(), entry))

    def load(self, key: Any) -> Any:
        stored = super().load(key)
        if stored is None:
            return None
        checksum, entry = stored
        if hashlib.sha256(entry).digest() != checksum:
            return None
        origin, stored_key, data = pickle.loads(entry)
        return data if (origin, stored_key) == (self._origin, key) else None


class CheckedCache(FunctionCache):
    """The cache of one compiled function. Raises `RuntimeError` if no folder is writable.

    numba's own raises on any fault, and numbers its files without a lock, so two writers can leave
    one signature's code under another's name. Here each entry carries its key and a checksum, and a
    fault only causes a recompilation.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        source_stamp = self._impl.locator.get_source_stamp()
        self._cache_file = _CheckedFiles(self.cache_path, self._impl.filename_base, source_stamp)

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        # Unpickling a damaged file can raise anything.
        with suppress(Exception):
            # numba would first import all that it can compile, which takes half a second. Loops
            # that are compiled already need only its runtime.
            rtsys.initialize(target_context)
            return self._load_overload(sig, target_context)
        # Saving reads the index too, so a damaged one would otherwise never be replaced.
        with suppress(OSError):
            self.flush()
        return None

    def save_overload(self, sig: Any, data: Any) -> None:
        with suppress(Exception):
            super().save_overload(sig, data)


# Everything in fastmath that helps loops to vectorise, without its assumption of no NaN.
_FASTMATH = {"contract", "reassoc", "nsz"}
_OPTIONS = {"nogil": True, "error_model": "numpy", "fastmath": _FASTMATH, "no_cfunc_wrapper": True}

_NOTICE = "Compiling loops for this machine, which only a first use has to wait for."
_logger = logging.getLogger(__name__)


def compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile `function` on first use, and cache it on disk if any folder is writable."""
    dispatcher = numba.njit(**_OPTIONS)(function)
    with suppress(OSError, RuntimeError):
        # `cache=True` sets this same attribute, and offers no choice of class.
        dispatcher._cache = CheckedCache(function)
    return dispatcher


def subroutine(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile `function` for calls from compiled code only, which saves compiling a wrapper.

    It is cached as part of its callers. Called from Python, it is not compiled.
    """
    return register_jitable(**_OPTIONS)(function)


@intrinsic
def use_widest_vectors(_: Any) -> Any:
    """Let the calling compiled function's loops use AVX-512, which LLVM avoids on Intel."""

    def generate(context: Any, builder: Any, *_: Any) -> Any:
        # llvmlite's own `add` knows only the attributes without a value.
        set.add(builder.function.attributes, '"prefer-vector-width"="512"')
        return context.get_dummy_value()

    return numba.void(), generate


def _is_interactive() -> bool:
    """Whether a person is watching this process, in a terminal or a notebook."""
    if multiprocessing.parent_process():
        return False  # Workers share their parent's terminal, and would each repeat the notice.
    try:
        return "ipykernel" in sys.modules or sys.stderr.isatty()
    except (AttributeError, ValueError):  # stderr has been replaced, or closed.
        return False


class _Announcer(event.Listener):
    """Gives a notice, once, when numba compiles a function of dxnv that was not in its cache.

    The notice is logged if logging is set up, and otherwise printed in an interactive session. It
    is never a warning, which some programs turn into an error.
    """

    def __init__(self) -> None:
        self._has_spoken = False

    def on_start(self, compilation: Any) -> None:
        module = compilation.data["dispatcher"].py_func.__module__ or ""
        if self._has_spoken or not module.startswith("dxnv."):
            return
        self._has_spoken = True
        if _logger.isEnabledFor(logging.INFO) and _logger.hasHandlers():
            _logger.info(_NOTICE)
        elif _is_interactive():
            with suppress(OSError):
                print(f"dxnv: {_NOTICE}", file=sys.stderr)

    def on_end(self, _: Any) -> None:
        pass


_announcer = _Announcer()
event.register("numba:compile", _announcer)
