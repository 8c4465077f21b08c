"""A checked version of numba's disk cache, in which any fault only causes a recompilation.

numba raises if it cannot read or write the cache. It also numbers the data files without a lock,
and runs whatever machine code it finds in one. Two writers can thus leave one signature's code
under another's name. Here every entry carries its own key and a checksum.
"""

import hashlib
import pickle
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numba
from numba.core.caching import FunctionCache, IndexDataCacheFile
from numba.core.serialize import dumps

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
    """The cache of one compiled function. Raises `RuntimeError` if no folder is writable."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        source_stamp = self._impl.locator.get_source_stamp()
        self._cache_file = _CheckedFiles(self.cache_path, self._impl.filename_base, source_stamp)

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        # Unpickling a damaged file can raise anything.
        with suppress(Exception):
            return super().load_overload(sig, target_context)
        # Saving reads the index too, so a damaged one would otherwise never be replaced.
        with suppress(OSError):
            self.flush()
        return None

    def save_overload(self, sig: Any, data: Any) -> None:
        with suppress(Exception):
            super().save_overload(sig, data)
