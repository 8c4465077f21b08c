"""File operations on *locations*: strings that are either absolute paths or fsspec URLs."""

import os
import re
import shutil
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from fsspec import AbstractFileSystem
from fsspec.implementations.local import LocalFileSystem

from dxnv._messages import UserError
from dxnv.storage.errors import RefusedError, StorageError, failure, rewording_errors
from dxnv.storage.urls import CHAIN, around_path, is_cache, is_on_web, is_url, open_url, source_of

if TYPE_CHECKING:
    from zarr.abc.store import Store as ZarrStore

PathLike: TypeAlias = str | os.PathLike[str]

DESKTOP_FILES = re.compile(r"\.DS_Store|\._.*|Thumbs\.db|desktop\.ini")
"""The files that macOS and Windows leave in a folder by themselves."""
_PASSWORD = re.compile(r"://[^/]*:.*@")
_QUERY = re.compile(r"\?(.*&)?[^/]*=|https?://.*\?.*=", re.IGNORECASE)
"""Except over HTTP, a `?` with no `=` before the next `/` is a wildcard: `year=202?/month=1`."""


def absolute(path: PathLike, base: PathLike = ".") -> str:
    """`path` as an absolute location, which does not depend on a worker's working directory."""
    location = os.fspath(path).removeprefix("file://")
    if not location:
        raise UserError("A path is empty.")
    if "\0" in location:
        raise UserError("A path holds a null character. Remove it.")
    if not is_url(location):
        return os.path.realpath(Path(base) / os.path.expanduser(location))
    *outer, source = location.split(CHAIN)
    if source.startswith("file://") and all(map(is_cache, outer)):
        return absolute(source, base)  # A local file needs no cache.
    links = [
        _checked_url(link) if is_url(link) or is_cache(link) else f"{link}://" for link in outer
    ]
    return CHAIN.join([*links, absolute(source, base) if outer else _checked_url(source)])


def _checked_url(url: str) -> str:
    if _PASSWORD.search(url) or _QUERY.search(url):
        raise UserError(
            f"The {url.partition('://')[0]} URL holds a password or a query, which would "
            "end up in logs and run files. Put credentials in the environment instead."
        )
    protocol, separator, path = url.partition("://")
    return protocol + separator + path.rstrip("/")


def child(location: str, name: str) -> str:
    if not is_url(location):
        return os.path.join(location, name)
    caches, link, archive = around_path(location)
    return caches + link + ("" if link.endswith("://") else "/") + name + archive


def parent(location: str) -> str:
    if not is_url(location):
        return os.path.dirname(location)
    caches, link, archive = around_path(location)
    protocol, separator, path = link.rpartition("://")
    return caches + protocol + separator + path.rpartition("/")[0] + archive


def filesystem(location: str) -> tuple[AbstractFileSystem, str]:
    """The fsspec file system that holds `location`, and the path within it."""
    return open_url(location) if is_url(location) else (LocalFileSystem(), location)


@contextmanager
def opened(location: str, verb: str = "read") -> Iterator[tuple[AbstractFileSystem, str]]:
    """`filesystem(location)`, with failures in the `with` body reworded to name the location."""
    if verb != "read" and is_url(location) and (around_path(location)[2] or is_on_web(location)):
        raise UserError(
            f"Cannot {verb} {location}: an archive or a web server can only be read. Choose "
            "another output."
        )
    action = f"{verb} {location}"
    with rewording_errors(action):
        try:
            yield filesystem(location)
        except NotImplementedError as error:
            if verb == "read":
                raise
            raise failure(action, NotImplementedError("its file system is read-only")) from error


def info_of(location: str) -> dict[str, Any]:
    """fsspec's `info` for `location`, or an empty dict if it does not exist.

    Any other failure is raised, whereas fsspec's `exists` and `isfile` would return False.
    """
    try:
        with opened(location) as (fs, path):
            return dict(fs.info(path if is_url(location) else os.path.realpath(path)))
    except FileNotFoundError as error:
        # fsspec reports every failure of a web server as an absent file.
        cause = error.__cause__
        if cause and is_on_web(source_of(location)) and getattr(cause, "status", None) != 404:
            raise failure(f"read {location}", cause) from error
    except StorageError as error:
        if not isinstance(error.__cause__, NotADirectoryError):
            raise
    return {}


def exists(location: str) -> bool:
    return bool(info_of(location))


def is_file(location: str) -> bool:
    return info_of(location).get("type") == "file"


def size_of(location: str) -> int:
    """A file's size in bytes, or 0 if it does not exist."""
    return int(info_of(location).get("size") or 0)


def is_folder_marker(path: str) -> bool:
    """Whether `path` is an empty object that S3's console or Hadoop creates to mark a folder."""
    return path.endswith(("/", "_$folder$"))


def names_in(folder: str) -> list[str]:
    """The sorted names in `folder`. The list is empty if the folder does not exist."""
    with opened(folder) as (fs, path), suppress(FileNotFoundError):
        if not is_url(folder):
            return sorted(os.listdir(path))
        # Some file systems end a real folder's name with a slash.
        paths = {name.rstrip("/") for name in fs.ls(path, detail=False)} - {path}
        return sorted(name.rpartition("/")[2] for name in paths if not is_folder_marker(name))
    return []


def listed_names(folder: str) -> list[str]:
    """`names_in(folder)`, or an empty list if listing is denied or the folder is on the web."""
    if is_on_web(folder) or not (is_url(folder) or os.access(folder, os.R_OK)):
        return []
    with suppress(RefusedError):
        return names_in(folder)
    return []


def make_folder(location: str) -> None:
    """Make the folder and its parents, except in an object store, which would make a bucket."""
    with opened(location, "write") as (fs, path):
        if not fs.async_impl:
            fs.makedirs(path, exist_ok=True)


def remove(location: str) -> None:
    """Remove a file or a whole folder, if it exists."""
    with opened(location, "remove") as (fs, path), suppress(FileNotFoundError):
        kind = info_of(location).get("type")
        if kind == "file":
            fs.rm_file(path)
        elif not is_url(location):
            shutil.rmtree(path)
        elif kind:
            fs.rm(path, recursive=True)
            refuse_survivors(location, files_below(fs, path))


def files_below(fs: AbstractFileSystem, path: str) -> set[str]:
    """The files in a remote folder at any depth, as paths within it such as "/X/c/0"."""
    return {name.removeprefix(path) for name in fs.find(path) if not is_folder_marker(name)}


def refuse_survivors(folder: str, names: Collection[str]) -> None:
    """Raise if any deleted `names` still exist. s3fs ignores S3's errors in a bulk delete."""
    if names:
        raise StorageError(
            f"Cannot remove {folder}{min(names)}: the server did not delete it. Check the "
            "permission s3:DeleteObject, and any retention rule."
        )


def zarr_store(location: str, *, read_only: bool = False) -> "Path | ZarrStore":
    """`location` as a store for zarr, which would take a string with `::` in it for a URL."""
    if not is_url(location):
        return Path(location)
    from dxnv.storage.url_store import UrlStore

    return UrlStore(location, read_only=read_only)
