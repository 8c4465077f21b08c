"""Noticing that a file or a store has changed, without reading its data."""

import hashlib
import os
from collections.abc import Iterator
from glob import has_magic
from typing import Any

from dxnv.storage.locations import exists, is_url, opened

_METADATA = ("zarr.json", ".zarray", ".zattrs", ".zgroup")


def _listing(fs: Any, path: str, *, local: bool) -> Iterator[tuple[str, int, Any]]:
    """Each file's name, size and version. An ETag outlasts a new upload of the same bytes."""
    if not local:
        for name, info in fs.find(path, detail=True).items():
            versions = map(info.get, ("ETag", "etag", "mtime", "LastModified", "created"))
            yield name, info["size"], next(filter(None, versions), None)
        return
    # fsspec's own listing would not follow a link to an array that is kept elsewhere.
    walk = os.walk(path, followlinks=True)
    inside = [os.path.join(folder, name) for folder, _, names in walk for name in names]
    for name in [path] if os.path.isfile(path) else inside:
        facts = os.stat(name)
        yield name, facts.st_size, facts.st_mtime_ns


def content_fingerprint(location: str) -> str:
    """A hash of a store's metadata, and of each file's name, size and modification time or ETag."""
    digest, local = hashlib.sha256(), not is_url(location)
    with opened(location) as (fs, path):
        roots = [path] if exists(location) or not has_magic(path) else fs.glob(path)
        files = (one for root in roots for one in _listing(fs, root, local=local))
        for name, size, version in sorted(files):
            digest.update(repr((name.removeprefix(path), size, str(version))).encode())
            if local and name.endswith(_METADATA):
                digest.update(fs.cat_file(name))
    return digest.hexdigest()
