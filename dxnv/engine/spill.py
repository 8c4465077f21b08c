"""Spilling task results to temporary files until another task needs them."""

import pickle
import tempfile
import threading
import weakref
from typing import Generic, TypeVar

from dxnv.storage.errors import StorageError

Value = TypeVar("Value")

_FILE_BYTES = 2**27
"""Values share a file up to this size, which keeps the open files few."""


class _SpillFile:
    """An unnamed temporary file, which is deleted with its last value or with its process."""

    def __init__(self) -> None:
        self.file = tempfile.TemporaryFile()  # noqa: SIM115
        self.n_bytes = 0
        weakref.finalize(self, self.file.close)


_files: weakref.WeakSet[_SpillFile] = weakref.WeakSet()
_lock = threading.Lock()


class Spilled(Generic[Value]):
    """A value in a temporary file of this process.

    If dask moves it to another worker, its bytes go along, into a file there. So workers need not
    share any storage.
    """

    def __init__(self, value: Value) -> None:
        self.__setstate__(pickle.dumps(value, pickle.HIGHEST_PROTOCOL))

    def load(self) -> Value:
        return pickle.loads(self.__getstate__())

    def __setstate__(self, content: bytes) -> None:
        try:
            with _lock:
                with_room = (one for one in _files if one.n_bytes < _FILE_BYTES)
                self._home = home = next(with_room, None) or _SpillFile()
                _files.add(home)
                self._start, self._n_bytes = home.n_bytes, len(content)
                home.n_bytes += len(content)
                home.file.seek(self._start)
                home.file.write(content)
                home.file.flush()
        except OSError as error:
            raise StorageError(
                f"Cannot write a temporary file: {error}. Free some space, or name another folder "
                "in the variable TMPDIR, on every machine that computes."
            ) from error

    def __getstate__(self) -> bytes:
        with _lock:
            self._home.file.seek(self._start)
            return self._home.file.read(self._n_bytes)

    def __sizeof__(self) -> int:
        """The pickled size, by which dask places tasks and limits each transfer."""
        return self._n_bytes
