"""Fingerprints that show whether a file or a store has changed, without reading its data."""

import hashlib
import os
from collections.abc import Iterator
from glob import has_magic
from typing import Any, NamedTuple

from fsspec import AbstractFileSystem

from dxnv.storage.locations import exists, is_url, opened

_METADATA_FILES = ("zarr.json", ".zarray", ".zattrs", ".zgroup")
_VERSION_KEYS = ("ETag", "etag", "mtime", "LastModified", "created")
"""What object stores call a file's version, best first. An ETag outlasts an identical upload."""


class _FileEntry(NamedTuple):
    name: str
    size: int
    version: Any


def content_fingerprint(location: str) -> str:
    """A hash of each file's name, size and modification time or ETag, and of local zarr metadata.

    `location` is a file, a folder or a glob pattern.
    """
    digest = hashlib.sha256()
    is_local = not is_url(location)
    with opened(location) as (fs, path):
        roots = [path] if exists(location) or not has_magic(path) else fs.glob(path)
        files: list[_FileEntry] = []
        for root in roots:
            files += _local_files(root) if is_local else _remote_files(fs, root)
        for name, size, version in sorted(files):
            digest.update(repr((name.removeprefix(path), size, str(version))).encode())
            if is_local and name.endswith(_METADATA_FILES):
                digest.update(fs.cat_file(name))
    return digest.hexdigest()


def _local_files(path: str) -> Iterator[_FileEntry]:
    if os.path.isfile(path):
        paths = [path]
    else:
        # fsspec's own listing would not follow a link to an array that is kept elsewhere.
        walk = os.walk(path, followlinks=True)
        paths = [os.path.join(folder, name) for folder, _, names in walk for name in names]
    for name in paths:
        status = os.stat(name)
        yield _FileEntry(name, status.st_size, status.st_mtime_ns)


def _remote_files(fs: AbstractFileSystem, path: str) -> Iterator[_FileEntry]:
    for name, info in fs.find(path, detail=True).items():
        version = next((info[key] for key in _VERSION_KEYS if info.get(key)), None)
        yield _FileEntry(name, info["size"], version)
