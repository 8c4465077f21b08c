"""File operations on *locations*: strings that are either absolute paths or fsspec URLs."""

import os
import re
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from fnmatch import fnmatch
from glob import has_magic
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias
from urllib.parse import urlsplit

import fsspec
from fsspec import AbstractFileSystem
from fsspec.implementations.local import LocalFileSystem

from dxnv._messages import UserError, install_hint
from dxnv.storage.errors import rewording_errors

if TYPE_CHECKING:
    from zarr.storage import FsspecStore

PathLike: TypeAlias = str | os.PathLike[str]

# Other machines write too, so a remembered listing would be wrong.
_UNCACHED = {"use_listings_cache": False}
_PASSWORD = re.compile(r"://[^/]*:.*@")
_QUERY = re.compile(r"\?(.*&)?[^/]*=|https?://.*\?.*=", re.IGNORECASE)
"""Except over HTTP, a `?` with no `=` before the next `/` is a wildcard: `year=202?/month=1`."""


def is_url(location: str) -> bool:
    return "://" in location


def absolute(path: PathLike, base: PathLike = ".") -> str:
    """`path` as a location, which means the same to every worker, whatever its working folder."""
    location = os.fspath(path).removeprefix("file://")
    if not location:
        raise UserError("A path is empty.")
    if "\0" in location:
        raise UserError("A path holds a null character. Remove it.")
    if is_url(location):
        if _PASSWORD.search(location) or _QUERY.search(location):
            raise UserError(
                f"The {location.partition('://')[0]} URL holds a password or a query, which would "
                "end up in logs and run files. Put credentials in the environment instead."
            )
        return location.rstrip("/")
    return os.path.realpath(Path(base) / os.path.expanduser(location))


def child(location: str, name: str) -> str:
    return f"{location}/{name}" if is_url(location) else os.path.join(location, name)


def parent(location: str) -> str:
    return location.rpartition("/")[0] if is_url(location) else os.path.dirname(location)


def filesystem(location: str) -> tuple[AbstractFileSystem, str]:
    """The fsspec file system that holds `location`, and the path within it."""
    if not is_url(location):
        return LocalFileSystem(), location
    if re.match(r"(local)?://[^/]", location):
        # fsspec would start this from the working folder, and zarr from the root.
        raise UserError(f"Cannot use the URL {location}. Give a path, with no :// in it.")
    try:
        if location.startswith("http"):
            _ = urlsplit(location).port  # Raises for a malformed host or port.
        return fsspec.url_to_fs(location, **_UNCACHED)
    except ImportError as error:
        hint = install_hint("s3", "s3fs") if location.startswith("s3") else str(error)
        raise OSError(f"Cannot reach {location} without a further package. {hint}") from error
    except (AttributeError, TypeError, ValueError) as error:
        raise UserError(
            f"Cannot use the URL {location}: {str(error).rstrip('.')}. Give a path, or a URL such "
            "as s3://bucket/name."
        ) from error


@contextmanager
def opened(location: str, verb: str = "read") -> Iterator[tuple[AbstractFileSystem, str]]:
    """`filesystem(location)`, with failures in the `with` body reworded to name the location."""
    with rewording_errors(f"{verb} {location}"):
        yield filesystem(location)


def _info(location: str) -> dict[str, Any]:
    """fsspec's facts about `location`, which are empty if nothing is there.

    Other failures are raised, whereas fsspec's `isfile` and the like take them to mean no.
    """
    with opened(location) as (fs, path), suppress(FileNotFoundError, NotADirectoryError):
        return dict(fs.info(path if is_url(location) else os.path.realpath(path)))
    return {}


def exists(location: str) -> bool:
    return bool(_info(location))


def is_file(location: str) -> bool:
    return _info(location).get("type") == "file"


def size_of(location: str) -> int:
    """A file's size in bytes, or 0 if it does not exist."""
    return int(_info(location).get("size") or 0)


def names_in(folder: str) -> list[str]:
    """The sorted names in `folder`. The list is empty if the folder does not exist."""
    with opened(folder) as (fs, path), suppress(FileNotFoundError):
        paths = fs.ls(path, detail=False) if is_url(folder) else os.listdir(path)
        return sorted(name.rstrip("/").rpartition("/")[2] for name in paths)
    return []


def make_folder(location: str) -> None:
    """Make the folder and its parents, except in an object store, which would make a bucket."""
    with opened(location, "write") as (fs, path):
        if not fs.async_impl:
            fs.makedirs(path, exist_ok=True)


def remove(location: str) -> None:
    """Remove a file or a whole folder, if it exists."""
    with opened(location, "remove") as (fs, path), suppress(FileNotFoundError):
        if is_file(location):
            fs.rm_file(path)
        elif not is_url(location):
            shutil.rmtree(path)
        elif exists(location):
            fs.rm(path, recursive=True)


def zarr_store(location: str, *, read_only: bool = False) -> "Path | FsspecStore":
    """`location` as a store for zarr, which would take a string with `::` in it for a URL."""
    if not is_url(location):
        return Path(location)
    from zarr.storage import FsspecStore

    return FsspecStore.from_url(location, _UNCACHED, read_only=read_only)


def contains(outer: str, inner: str) -> bool:
    """Whether `inner` is `outer`, or lies within it."""
    outer_parts = Path(outer).parts
    return Path(inner).parts[: len(outer_parts)] == outer_parts


def refuse_overlap(output: str, inputs: Iterable[str]) -> None:
    """Refuse an output that is an input, lies in one, contains one, or matches its pattern."""
    for source in inputs:
        if has_magic(source) and fnmatch(output, source):
            raise UserError(f"The output {output} matches the input {source}. Choose another.")
        if source == output:
            relation = "is"
        elif contains(source, output):
            relation = "lies in"
        elif contains(output, source):
            relation = "contains"
        else:
            continue
        raise UserError(
            f"The output {output} {relation} the input {source}. Choose another output path."
        )


def refuse_wildcards(output: str) -> None:
    """Refuse a URL with wildcards in its path.

    fsspec would expand them when it removes the output, and take the neighbours too.
    """
    if not is_url(output):
        return
    host_and_path = output.partition("://")[2]
    path = host_and_path.partition("/")[2]
    if re.search(r"[*?[]", path):
        raise UserError(f"The output {output} has *, ? or [ in its name. Choose another.")
