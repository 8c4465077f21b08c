"""Listing the files that a path, a folder or a pattern names, and noticing when they change."""

import hashlib
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from glob import has_magic
from typing import Any, NamedTuple, Self

from fsspec import AbstractFileSystem

from dxnv.storage.errors import ChangedError, RefusedError
from dxnv.storage.locations import (
    DESKTOP_FILES,
    child,
    info_of,
    is_folder_marker,
    listed_names,
    opened,
    parent,
)
from dxnv.storage.urls import is_on_web, is_url

ZARR_NODE_FILES = ("zarr.json", ".zgroup", ".zarray")
"""The files that make a folder a zarr group or array, in format 3 or 2."""
_ZARR_METADATA = (*ZARR_NODE_FILES, ".zattrs")
"""The files that describe one group or array."""
ALL_ZARR_METADATA = (*_ZARR_METADATA, ".zmetadata")
"""Those, and format 2's consolidated metadata."""
_VERSION_KEYS = ("ETag", "etag", "mtime", "LastModified", "created", "Last-Modified", "CRC")
"""Keys of a file's version in fsspec's `info`, best first. An identical upload keeps its ETag."""
_DATASET_PARTS = ("", "X/", "X/data/", "y/", "id/")
"""A dataset's folders with metadata. If it cannot be listed, only that metadata is checked."""


class Entry(NamedTuple):
    """A listed file. `path` is its fsspec path, and `parts` its path from the listing's root."""

    path: str
    parts: tuple[str, ...]
    size: int | None
    version: Any


@dataclass(frozen=True)
class Listing:
    """The files at `location`.

    `root` is the location itself or, for a pattern, the folder above its first wildcard.
    """

    location: str
    root: str
    entries: list[Entry]

    @classmethod
    def of(cls, location: str) -> Self:
        """List a file, a folder or a pattern. There are no entries if nothing is there."""
        info: dict[str, Any] = {}
        with suppress(RefusedError):
            info = info_of(location)
        root = location
        with opened(location) as (fs, path):
            top = path
            if not is_url(location):
                top = path.replace(os.sep, "/")  # As fsspec's `glob` spells it.
            if not info and has_magic(path):
                while has_magic(top):
                    top, root = top.rpartition("/")[0], parent(root)
                matches = fs.glob(path)
            elif is_url(location) and (files := _without_listing(location, path, info)):
                return cls(location, root, [_entry(*file, top) for file in files.items()])
            else:
                matches = [path] if info or info_of(location) else []  # Raises if access is denied.
            if is_url(location):
                entries = [one for match in matches for one in _remote(fs, match, top)]
            else:
                entries = [one for match in matches for one in _local(match, top)]
        return cls(location, root, entries)

    def visible(self) -> list[Entry]:
        """The entries that hold data: all but folder markers and hidden files like .DS_Store."""
        is_store = any(entry.parts[0] in _ZARR_METADATA for entry in self.entries if entry.parts)
        return [
            entry
            for entry in self.entries
            if not is_folder_marker(entry.path)
            and not any(_is_hidden(part, is_store=is_store) for part in entry.parts)
        ]

    def by_file(self) -> dict[str, "Listing"]:
        """For each file's location, the listing that it would have had alone."""
        entries = {self.location_of(entry): entry._replace(parts=()) for entry in self.entries}
        return {place: Listing(place, place, [entry]) for place, entry in entries.items()}

    def location_of(self, entry: Entry) -> str:
        """The entry's full location, with the same host and any archive as the listing."""
        location = self.root
        for part in entry.parts:
            location = child(location, part)
        return location


def _is_hidden(name: str, *, is_store: bool) -> bool:
    """Whether `name` is like .DS_Store or _SUCCESS. In a zarr store, `_name` may be an array."""
    if name in ALL_ZARR_METADATA and is_store:
        return False
    marks = (".",) if is_store else (".", "_")
    return bool(DESKTOP_FILES.fullmatch(name)) or (name.startswith(marks) and "=" not in name)


def _without_listing(location: str, path: str, info: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """fsspec's `info` by path, for one remote file or the metadata of an unlistable store."""
    found = {}
    if (not info or is_on_web(location)) and not listed_names(location):
        for part in _DATASET_PARTS:
            for name in _ZARR_METADATA:
                with suppress(RefusedError):
                    if facts := info_of(child(location, part + name)):
                        found[f"{path}/{part}{name}"] = facts
            if not found:
                break  # Without metadata at its root, it is not a store.
    return found or ({path: info} if info.get("type") == "file" else {})


def _parts(path: str, top: str) -> tuple[str, ...]:
    return tuple(re.findall("[^/]+", path.removeprefix(top)))


def _entry(path: str, info: Mapping[str, Any], top: str) -> Entry:
    version = next((info[key] for key in _VERSION_KEYS if info.get(key)), None)
    return Entry(path, _parts(path, top), size=info.get("size"), version=version)


def _remote(fs: AbstractFileSystem, path: str, top: str) -> Iterator[Entry]:
    # A web server's index page does not give its files' sizes or versions.
    found = {path: fs.info(path)} if is_on_web(path) else fs.find(path, detail=True)
    return (_entry(name, info, top) for name, info in found.items())


def _local(path: str, top: str) -> Iterator[Entry]:
    if os.path.isfile(path):
        paths = [path]
    else:
        # fsspec's own listing would take a linked folder for a file.
        walk = os.walk(path, followlinks=True)
        paths = [folder + os.sep + name for folder, _, names in walk for name in names]
    for name in paths:
        parts = _parts(name.replace(os.sep, "/"), top)
        try:
            status = os.stat(name)
        except FileNotFoundError:  # A broken link, or a file that has just been removed.
            yield Entry(name, parts, size=None, version=None)
        else:
            yield Entry(name, parts, size=status.st_size, version=status.st_mtime_ns)


def content_fingerprint(location: str, *, with_hidden: bool = False) -> str:
    """A hash of each file's name, size and modification time or ETag, and of local zarr metadata.

    `location` is a file, a folder or a glob pattern. `with_hidden` includes hidden files, which is
    needed to compare with the fingerprints in a run from dxnv 0.1.0.
    """
    listing = Listing.of(location)
    digest = hashlib.sha256()
    with opened(location) as (fs, path):
        for entry in sorted(listing.entries if with_hidden else listing.visible()):
            facts = entry.path.removeprefix(path), entry.size, str(entry.version)
            digest.update(repr(facts).encode())
            if not is_url(location) and entry.path.endswith(_ZARR_METADATA):
                digest.update(fs.cat_file(entry.path))
    return digest.hexdigest()


@contextmanager
def checked_afterwards(check: Callable[[], None]) -> Iterator[None]:
    """Call `check` after the body, even if that raises.

    If the input has changed, that is the likely cause of the body's error, and is reported instead.
    """
    try:
        yield
    except Exception:
        check()
        raise
    check()


def refuse_changes(listings: Iterable[Listing]) -> None:
    """Raise if a listed file has since been changed or removed. New files make no difference."""
    for listing in listings:
        now = set(Listing.of(listing.location).entries)
        for entry in listing.visible():
            # SQLite's readers write to this index, of a GeoPackage that is open elsewhere.
            if entry not in now and not entry.path.endswith("-shm"):
                raise ChangedError(
                    f"{listing.location_of(entry)} changed while it was being read, so old and new "
                    "rows may be mixed. Read it again once it is complete."
                )
