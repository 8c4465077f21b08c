"""Paths and URLs."""

import os
import re
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from fnmatch import fnmatch
from glob import has_magic
from pathlib import Path
from typing import Any, TypeAlias

import fsspec
from fsspec.implementations.local import LocalFileSystem

from dxnv._messages import install
from dxnv.storage.errors import attempting

PathLike: TypeAlias = str | os.PathLike[str]

# Other machines write too, so a remembered listing would be wrong.
_UNCACHED = {"use_listings_cache": False}
_CREDENTIALS = re.compile(r"://[^/]*:.*@|\?.*=")


def is_url(location: str) -> bool:
    return "://" in location


def absolute(path: PathLike, base: PathLike = ".") -> str:
    """A location that means the same to every worker, whatever its working folder."""
    location = os.fspath(path).removeprefix("file://")
    if not location:
        raise ValueError("A path is empty.")
    if is_url(location):
        if _CREDENTIALS.search(location):
            raise ValueError(
                f"A {location.partition('://')[0]} URL holds a password or a query, which would "
                "end up in logs and run files. Put credentials in the environment instead."
            )
        return location.rstrip("/")
    return os.path.realpath(Path(base) / os.path.expanduser(location))


def child(location: str, name: str) -> str:
    return f"{location}/{name}" if is_url(location) else os.path.join(location, name)


def parent(location: str) -> str:
    return location.rpartition("/")[0] if is_url(location) else os.path.dirname(location)


def filesystem(location: str) -> tuple[Any, str]:
    """The fsspec file system that holds `location`, and the path within it."""
    if not is_url(location):
        return LocalFileSystem(), location
    try:
        return fsspec.url_to_fs(location, **_UNCACHED)
    except ImportError as error:
        hint = install("s3", "s3fs") if location.startswith("s3") else str(error)
        raise OSError(f"Cannot reach {location} without a further package. {hint}") from error


@contextmanager
def opened(location: str, verb: str = "read") -> Iterator[tuple[Any, str]]:
    """`filesystem`, for a block whose failures should name the location."""
    with attempting(f"{verb} {location}"):
        yield filesystem(location)


def _info(location: str) -> dict[str, Any]:
    """fsspec's `isfile` and the like take any failure to mean no."""
    with opened(location) as (fs, path), suppress(FileNotFoundError, NotADirectoryError):
        return dict(fs.info(path if is_url(location) else os.path.realpath(path)))
    return {}


def exists(location: str) -> bool:
    return bool(_info(location))


def is_file(location: str) -> bool:
    return _info(location).get("type") == "file"


def size_of(location: str) -> int:
    return int(_info(location).get("size") or 0)


def names_in(folder: str) -> list[str]:
    """None are in a folder that does not exist."""
    with opened(folder) as (fs, path), suppress(FileNotFoundError):
        paths = fs.ls(path, detail=False) if is_url(folder) else os.listdir(path)
        return sorted(name.rstrip("/").rpartition("/")[2] for name in paths)
    return []


def make_folder(location: str) -> None:
    """Object stores have no folders, and theirs would answer by making a bucket."""
    with opened(location, "write") as (fs, path):
        if not fs.async_impl:
            fs.makedirs(path, exist_ok=True)


def remove(location: str) -> None:
    with opened(location, "remove") as (fs, path), suppress(FileNotFoundError):
        if is_file(location):
            fs.rm_file(path)
        elif not is_url(location):
            shutil.rmtree(path)
        elif exists(location):
            fs.rm(path, recursive=True)


def zarr_store(location: str, *, read_only: bool = False) -> Any:
    """What to hand to zarr, which would take a string with `::` in it for a URL."""
    if not is_url(location):
        return Path(location)
    from zarr.storage import FsspecStore

    return FsspecStore.from_url(location, _UNCACHED, read_only=read_only)


def contains(outer: str, inner: str) -> bool:
    outer_parts = Path(outer).parts
    return Path(inner).parts[: len(outer_parts)] == outer_parts


def refuse_overlap(output: str, inputs: Iterable[str]) -> None:
    for source in inputs:
        if has_magic(source) and fnmatch(output, source):
            raise ValueError(f"The output {output} matches the input {source}. Choose another.")
        if contains(source, output) or contains(output, source):
            relation = (
                "is" if source == output else "lies in" if contains(source, output) else "contains"
            )
            raise ValueError(
                f"The output {output} {relation} the input {source}. Choose another output path."
            )


def refuse_wildcards(output: str) -> None:
    """fsspec would expand them when it removes the output, and take the neighbours too."""
    if is_url(output) and re.search(r"[*?[]", output.partition("://")[2].partition("/")[2]):
        raise ValueError(f"The output {output} has *, ? or [ in its name. Choose another.")
