"""File operations on *locations*: strings that are either absolute paths or fsspec URLs."""

import os
import re
import shutil
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias, TypeGuard

from fsspec import AbstractFileSystem
from fsspec.implementations.local import LocalFileSystem

from dxnv._messages import UserError
from dxnv.storage.credentials import refuse_credentials
from dxnv.storage.errors import RefusedError, StorageError, failure, rewording_errors
from dxnv.storage.urls import CHAIN, around_path, is_cache, is_on_web, is_url, open_url, source_of

PathLike: TypeAlias = str | os.PathLike[str]

DESKTOP_FILES = re.compile(r"\.DS_Store|\._.*|Thumbs\.db|desktop\.ini|~\$.*")
"""The files that macOS, Windows and an open Excel leave in a folder by themselves."""
_FILE_URL = re.compile("^(file://|local://(?=/))")
_WRITABLE = ("abfs", "abfss", "az", "file", "gcs", "gs", "local", "memory", "s3", "s3a")
"""The protocols that replace a file in one step, and can create one only if it is absent."""
_BUSY_PAUSES = (0.01, 0.02, 0.05, 0.1, 0.2, 0.4, 0.8, 1.6)
"""Seconds to wait before each retry of an operation on a file that another process has open."""


def is_path(value: Any) -> TypeGuard[PathLike]:
    return isinstance(value, str | os.PathLike)


def absolute(path: PathLike, base: PathLike = ".") -> str:
    """`path` as an absolute location, which does not depend on a worker's working directory."""
    location = _FILE_URL.sub("", os.fspath(path))
    if not location:
        raise UserError("A path is empty.")
    if "\0" in location:
        raise UserError("A path holds a null character. Remove it.")
    if not is_url(location):
        return os.path.realpath(Path(base) / os.path.expanduser(location))
    refuse_credentials(location)
    *outer, source = location.split(CHAIN)
    if _FILE_URL.match(source) and all(map(is_cache, outer)):
        return absolute(source, base)  # A local file needs no cache.
    links = [_trimmed(link) if is_url(link) or is_cache(link) else f"{link}://" for link in outer]
    return CHAIN.join([*links, absolute(source, base) if outer else _trimmed(source)])


def _trimmed(url: str) -> str:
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


def writable(location: str) -> str:
    """An output's location without any caches, which would hide what others write there.

    This refuses a file system on which dxnv cannot write safely, without connecting to it.
    """
    if not is_url(location):
        return location
    _, link, archive = around_path(location)
    if archive or is_on_web(link):
        raise UserError(
            f"Cannot write {location}: an archive or a web server can only be read. Choose "
            "another output."
        )
    if is_url(link) and (protocol := link.partition("://")[0]) not in _WRITABLE:
        raise UserError(
            f"Cannot write {location}: dxnv only reads {protocol}:// URLs, where it could not "
            "replace or lock a file in one step. Write to a disk, S3, GCS or Azure, and copy the "
            "output from there."
        )
    return link


@contextmanager
def opened(location: str, verb: str = "read") -> Iterator[tuple[AbstractFileSystem, str]]:
    """`filesystem(location)`, with failures in the `with` body reworded to name the location."""
    with rewording_errors(f"{verb} {location}"):
        yield filesystem(location if verb == "read" else writable(location))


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
        if not is_url(location):
            when_free(partial(os.remove if kind == "file" else shutil.rmtree, path))
        elif kind == "file":
            fs.rm_file(path)
        elif kind:
            fs.rm(path, recursive=True)
            refuse_survivors(location, files_below(fs, path))


def when_free(operation: Callable[[], Any]) -> Any:
    """Call an `operation` on a local file, and try again for a while if it is denied.

    Windows denies replacing or removing a file that is being read, and reading one that is being
    replaced.
    """
    for pause in _BUSY_PAUSES:
        with suppress(PermissionError):
            return operation()
        time.sleep(pause)
    return operation()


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
