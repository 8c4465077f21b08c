"""The version of a store or an array at the time it was opened, to compare with after each read.

A writer that replaces a store changes its metadata before any chunk. So if the metadata is still
the same *after* a read, that read had only chunks of the version that was opened.
"""

import itertools
import json
import os
import socket
import time
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Self

import zarr
from zarr.abc.store import Store as ZarrStore
from zarr.core.buffer import default_buffer_prototype
from zarr.core.sync import sync
from zarr.storage import FsspecStore, LocalStore

from dxnv.storage.errors import ChangedError, rewording_errors
from dxnv.storage.integrity import KEY
from dxnv.storage.locations import child, info_of
from dxnv.storage.url_store import UrlStore
from dxnv.storage.urls import source_of

_TIME_KEYS = ("mtime", "LastModified", "Last-Modified", "last_modified", "created")
"""The keys of a file's modification time in fsspec's `info`, best first."""


class _FileState(NamedTuple):
    size: int | None
    etag: str | None
    modified: Any


def _state_of(store: ZarrStore, key: str) -> _FileState:
    """The size, ETag and modification time of a key. All are None if it is absent or unknown."""
    info = {}
    if isinstance(store, LocalStore):
        info = info_of(os.path.join(store.root, key))
    elif isinstance(store, UrlStore):
        info = info_of(source_of(child(store.location, key)))
    elif isinstance(store, FsspecStore):
        with suppress(FileNotFoundError):
            info = sync(store.fs._info(f"{store.path}/{key}"))
    modified = next((info[name] for name in _TIME_KEYS if name in info), None)
    return _FileState(info.get("size"), info.get("ETag", info.get("etag")), modified)


@dataclass(frozen=True)
class StoreVersion:
    """A store's version: the state of its metadata file `key`. Messages call the store `place`.

    `manifest` is set if it identifies one write. The store then counts as unchanged for as long as
    the file has that manifest, even if a user adds attributes.
    """

    store: ZarrStore
    key: str
    place: str
    state: _FileState
    manifest: dict[str, Any] | None = None
    host: str = field(default_factory=socket.gethostname)
    opened: float = field(default_factory=time.time)

    @classmethod
    def of(cls, store: ZarrStore, key: str, place: str) -> Self:
        with rewording_errors(f"read {place}"):
            return cls(store, key, place, _state_of(store, key))

    def check(self) -> None:
        """Raise if the store is no longer this version."""
        with rewording_errors(f"read {self.place}"):
            state = _state_of(self.store, self.key)
            if state == self.state:
                return
            if self.manifest:
                is_same = self._stored_manifest() == self.manifest
            else:
                is_same = state.size == self.state.size and self.is_copy(state.modified)
        if not is_same:
            raise self.error()

    def _stored_manifest(self) -> Any:
        content = sync(self.store.get(self.key, default_buffer_prototype()))
        with suppress(KeyError, TypeError, ValueError, RecursionError):
            return content and json.loads(content.to_bytes())["attributes"][KEY]
        return None

    def is_copy(self, modified: Any) -> bool:
        """Whether this is another host, whose own copy of the file predates the store's opening."""
        is_elsewhere = isinstance(self.store, LocalStore) and socket.gethostname() != self.host
        return is_elsewhere and modified < self.opened

    def error(self) -> ChangedError:
        return ChangedError(
            f"{self.place} has been changed or removed since it was opened, or a worker cannot see "
            "it. Open it again, so that old and new values are not mixed."
        )


@dataclass(frozen=True)
class ArrayVersion:
    """An array's version: that of its store and, on a disk, the modification times of its chunks.

    `folder` is a local array's folder, and `newest` the latest modification time within it.
    """

    array: zarr.Array
    store_version: StoreVersion
    folder: Path | None = None
    newest: float = 0

    @classmethod
    def of(cls, array: zarr.Array, place: str, store_version: StoreVersion | None) -> Self:
        """The current version. Without a `store_version`, the array's own metadata is watched."""
        if store_version is None:
            name = "zarr.json" if array.metadata.zarr_format == 3 else ".zarray"
            store_version = StoreVersion.of(array.store, f"{array.path}/{name}".lstrip("/"), place)
        if isinstance(array.store, LocalStore):
            folder = array.store.root / array.path
            # A folder may be closed to listing. If it is gone, the first read will say so.
            with suppress(PermissionError, FileNotFoundError):
                return cls(array, store_version, folder, newest=_newest_in(str(folder)))
        return cls(array, store_version)

    def check(self, key: Any) -> None:
        """Raise if `array[key]` may have changed since the array was opened."""
        self.store_version.check()
        if self.folder is None:
            return
        for chunk in itertools.product(*self._chunks_of(key)):
            modified = _last_written(self.folder / self.array.metadata.encode_chunk_key(chunk))
            if modified > self.newest and not self.store_version.is_copy(modified):
                raise self.store_version.error()

    def _chunks_of(self, key: Any) -> list[range]:
        """For each axis, the numbers of the chunks or shards that `key` reaches."""
        indices = key if isinstance(key, tuple) else (key,)
        sides = self.array.shards or self.array.chunks
        numbers = []
        for size, side, index in itertools.zip_longest(self.array.shape, sides, indices):
            span = range(size)[index] if isinstance(index, slice) else range(size)
            numbers.append(range(span[0] // side, span[-1] // side + 1) if span else range(0))
        return numbers


def _newest_in(folder: str) -> float:
    """The latest modification time of a folder and all that it holds."""
    times = [os.stat(folder).st_mtime]
    with os.scandir(folder) as entries:
        for entry in entries:
            with suppress(FileNotFoundError):  # A broken link, or a writer's temporary file.
                times.append(_newest_in(entry.path) if entry.is_dir() else entry.stat().st_mtime)
    return max(times)


def _last_written(path: Path) -> float:
    """A chunk's modification time. An absent chunk has its folder's, which shows a removal."""
    try:
        return path.stat().st_mtime
    except FileNotFoundError:
        return _last_written(path.parent)
